//! The tool that a word or a knob's value stands for, and the version that the run found.

use oneknob_format::records::{Fingerprint, Value};
use oneknob_format::sealed::Sealed;

use super::words::first_line;

/// `gcc 12.2.0` for `"{{tool.gcc}}"` or `"gcc"`, also in a list, and any other value as it is written.
pub fn setting(sealed: &Sealed, value: &Value) -> String {
    let text = match value {
        Value::String(text) => text,
        Value::List(items) => {
            return format!(
                "[{}]",
                Vec::from_iter(items.iter().map(|it| setting(sealed, it))).join(", ")
            );
        }
        _ => return value.to_string(),
    };
    let placeholder = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    let declared = placeholder.and_then(|inner| inner.trim().strip_prefix("tool."));
    let meant = meant(sealed, declared, text);
    let mut versions = meant.filter_map(|tool| tool.version.as_deref());
    let version = versions.next().filter(|first| versions.all(|other| other == *first));
    match (declared, version) {
        (_, Some(version)) => format!("{} {}", declared.unwrap_or(text), number(version)),
        (Some(name), None) => name.to_owned(),
        (None, None) => value.to_string(),
    }
}

/// The tools that were `declared` under a name, or else those that `word` names by path or by file name.
pub fn meant<'a>(
    sealed: &'a Sealed,
    declared: Option<&'a str>,
    word: &'a str,
) -> impl Iterator<Item = &'a Fingerprint> {
    sealed.provenance.tools.iter().filter(move |tool| match declared {
        Some(name) => tool.name.as_deref() == Some(name),
        None => tool.path == word || tool.path.rsplit('/').next() == Some(word),
    })
}

/// The number in what a tool says of its version, or else the whole first line.
fn number(version: &str) -> &str {
    let line = first_line(version);
    let is_number =
        |word: &&str| word.contains('.') && word.split('.').all(|it| it.parse::<u32>().is_ok());
    line.split_whitespace()
        .map(|word| word.trim_start_matches(char::is_alphabetic))
        .find(is_number)
        .unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_its_number_where_it_has_one() {
        assert_eq!(number("gcc (Debian 12.2.0-14) 12.2.0\nCopyright"), "12.2.0");
        assert_eq!(number("Debian clang version 14.0.6"), "14.0.6");
        assert_eq!(number("go version go1.23.1 linux/amd64"), "1.23.1");
        assert_eq!(number("tool, built from a1b2"), "tool, built from a1b2");
    }
}
