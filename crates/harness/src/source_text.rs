//! Looking at source code without parsing it.

/// Whether a line that is no `//` comment holds one of these.
pub fn has_code(source: &str, signs: &[&str]) -> bool {
    let mut code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.any(|line| signs.iter().any(|sign| line.contains(sign)))
}

/// Text without its spacing and its lines of comment, so that formatting is no edit.
pub fn squeezed(text: &str) -> String {
    let is_comment =
        |line: &&str| ["//", "# "].iter().any(|mark| line.trim_start().starts_with(mark));
    text.lines().filter(|line| !is_comment(line)).flat_map(str::split_whitespace).collect()
}
