//! Splitting what `git diff` prints into parts, and making patches of some of them.

use std::sync::LazyLock;

use oneknob_format::records::{By, Choice, Part};
use regex::bytes::Regex;

/// The changes to one file.
struct FileDiff<'d> {
    /// All before the first hunk. For a binary file that is the whole change.
    header: &'d [u8],
    hunks: Vec<Hunk<'d>>,
}

struct Hunk<'d> {
    /// The first line and the number of lines, before and after the change.
    old: [i64; 2],
    new: [i64; 2],
    /// All after the second `@@`.
    rest: &'d [u8],
}

static HUNK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m-u)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@").expect("a fixed pattern")
});

/// Cuts a text before each of these places, of which the first is 0.
fn pieces(text: &[u8], starts: impl Iterator<Item = usize>) -> Vec<&[u8]> {
    let ends = Vec::from_iter(starts.chain([text.len()]));
    ends.windows(2).map(|it| &text[it[0]..it[1]]).collect()
}

fn files(diff: &[u8]) -> Vec<FileDiff<'_>> {
    let starts = |text| {
        let found = memchr::memmem::find_iter(text, b"diff --git ");
        Vec::from_iter(found.filter(|at| *at == 0 || text[at - 1] == b'\n'))
    };
    // A file that becomes a link is listed twice, and is one change.
    let mut firsts = starts(diff);
    firsts.dedup_by_key(|at| diff[*at..].split(|byte| *byte == b'\n').next());
    let file = |text| {
        let is_listed_once = starts(text).len() == 1;
        let hunks = HUNK.find_iter(text).map(|it| it.start()).filter(|_| is_listed_once);
        let all = pieces(text, [0].into_iter().chain(hunks));
        FileDiff {
            header: all[0],
            hunks: all[1..].iter().filter_map(|it| Hunk::parse(it)).collect(),
        }
    };
    pieces(diff, firsts.into_iter()).into_iter().map(file).collect()
}

impl<'d> Hunk<'d> {
    fn parse(text: &'d [u8]) -> Option<Hunk<'d>> {
        let found = HUNK.captures(text)?;
        let number = |at| {
            found.get(at).map_or(Some(1), |it| str::from_utf8(it.as_bytes()).ok()?.parse().ok())
        };
        Some(Hunk {
            old: [number(1)?, number(2)?],
            new: [number(3)?, number(4)?],
            rest: &text[found[0].len()..],
        })
    }

    /// Its first changed line in the new file, how many lines it adds and removes, and git's guess at its function.
    fn describe(&self, file: &str) -> String {
        let text = String::from_utf8_lossy(self.rest);
        let (function, body) = text.split_once('\n').unwrap_or((&text, ""));
        let line =
            self.new[0] + body.lines().take_while(|it| !it.starts_with(['+', '-'])).count() as i64;
        let [added, removed] =
            ['+', '-'].map(|sign| body.lines().filter(|it| it.starts_with(sign)).count());
        format!("{file}:{line} +{added} -{removed} {}", function.trim()).trim_end().to_owned()
    }
}

impl FileDiff<'_> {
    /// The old name and the new, or the one name.
    fn names(&self) -> Vec<String> {
        let header = String::from_utf8_lossy(self.header);
        let after = |start: &str| header.lines().find_map(|line| line.strip_prefix(start));
        if let Some((from, to)) = after("rename from ").zip(after("rename to ")) {
            return vec![unquoted(from), unquoted(to)];
        }
        let both = after("diff --git ").unwrap_or_default();
        let second = unquoted(both.get(both.len() / 2 + 1..).unwrap_or_default());
        vec![second.strip_prefix("b/").unwrap_or(&second).to_owned()]
    }

    fn label(&self) -> String {
        let has = |words: &str| {
            memchr::memmem::find(self.header, format!("\n{words}").as_bytes()).is_some()
        };
        let kinds = [
            ("new file", "new"),
            ("deleted file", "deleted"),
            ("new mode", "mode"),
            ("GIT binary", "binary"),
        ];
        let kinds = Vec::from_iter(kinds.into_iter().filter(|it| has(it.0)).map(|it| it.1));
        let names = self.names().join(" → ");
        if kinds.is_empty() { names } else { format!("{names} ({})", kinds.join(", ")) }
    }

    /// How many parts it is.
    fn count(&self, by: By) -> usize {
        if by == By::Hunk { self.hunks.len().max(1) } else { 1 }
    }
}

/// git puts a name with a quote, a backslash or a control character in quotes.
fn unquoted(name: &str) -> String {
    serde_json::from_str(name).unwrap_or_else(|_| name.trim_matches('"').to_owned())
}

/// The parts of a diff, by hunk or by file. A rename or a new mode comes with any hunk of its file.
pub fn parts(diff: &[u8], by: By) -> Vec<Part> {
    let of_file = |file: &FileDiff| {
        let (names, label) = (file.names(), file.label());
        let is_plain = by == By::Hunk && names == [label.clone()];
        let labels = match file.count(by) > 1 || is_plain && !file.hunks.is_empty() {
            true => file.hunks.iter().map(|hunk| hunk.describe(&label)).collect(),
            false => vec![label],
        };
        Vec::from_iter(labels.into_iter().map(|label| Part {
            files: names.clone(),
            label,
            ..Part::default()
        }))
    };
    files(diff).iter().flat_map(of_file).collect()
}

/// The diff of those parts alone.
pub fn select(diff: &[u8], by: By, choice: &Choice) -> Vec<u8> {
    let (mut patch, mut first) = (Vec::new(), 0);
    for file in files(diff) {
        let own = first..first + file.count(by);
        first = own.end;
        if choice.range(own.clone()).next().is_none() {
            continue;
        }
        patch.extend(file.header);
        // git looks for a hunk at its new line first, where like lines could mislead it.
        let mut missing = 0;
        for (at, Hunk { old, new, rest }) in file.hunks.iter().enumerate() {
            if by == By::Hunk && !choice.contains(&(own.start + at)) {
                missing += new[1] - old[1];
                continue;
            }
            patch.extend(
                format!("@@ -{},{} +{},{} @@", old[0], old[1], new[0] - missing, new[1]).bytes(),
            );
            patch.extend(*rest);
        }
    }
    patch
}
