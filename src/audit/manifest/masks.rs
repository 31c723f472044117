//! Text in which a run hid what was private. The audit cannot know what stood there, so a mask
//! matches all that it may have replaced.
//!
//! Masks count only where a run puts them: in overrides, and in the places of sources and tools.

use regex::Regex;
use serde_json::Value;

use crate::privacy::without_credentials;

/// Stands before a mask that counts. No manifest can hold it.
const MARK: char = '\0';

/// Each mask, with a pattern for what it hides.
const MASKS: [(&str, &str); 2] = [("~", r"/(?:[\w.@+-]+/)*?[\w.@+-]+|/.+?"), ("<user>", "[^/]+?")];

pub fn marked(text: &str) -> String {
    let mark = |text: String, (mask, _): &(&str, _)| text.replace(mask, &format!("{MARK}{mask}"));
    MASKS.iter().fold(text.to_owned(), mark)
}

pub fn unmarked(value: &Value) -> String {
    value.to_string().replace("\\u0000", "")
}

/// Whether this may stand for other text than itself.
pub fn may_hide(masked: &str) -> bool {
    masked.contains(MARK) || masked.contains("://")
}

/// Whether `masked` may be what a run made of `text`.
pub fn hides(masked: &str, text: &str) -> bool {
    masked == text || strip(masked, text, "$").is_some()
}

/// What follows the start of `text` that `masked` stands for.
pub fn strip_prefix<'t>(masked: &str, text: &'t str) -> Option<&'t str> {
    text.strip_prefix(masked).or_else(|| strip(masked, text, ""))
}

fn strip<'t>(masked: &str, text: &'t str, end: &str) -> Option<&'t str> {
    let has_credentials = text.contains("://") && without_credentials(text) != text;
    if !masked.contains(MARK) && !has_credentials {
        return None;
    }
    let literal = |text: &str| regex::escape(text).replace("://", "://(?:[!-.0-~]*@)?");
    let mut pieces = masked.split(MARK);
    let mut pattern = format!("(?s)^{}", literal(pieces.next()?));
    for piece in pieces {
        let (mask, hidden) = MASKS.iter().find(|(mask, _)| piece.starts_with(mask))?;
        pattern +=
            &format!("(?:{}|{hidden}){}", regex::escape(mask), literal(&piece[mask.len()..]));
    }
    Some(&text[Regex::new(&(pattern + end)).ok()?.find(text)?.end()..])
}

pub fn same_json(masked: &Value, other: &Value) -> bool {
    match (masked, other) {
        (Value::String(masked), Value::String(text)) => hides(masked, text),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| same_json(a, b))
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.keys().eq(theirs.keys()) && ours.iter().all(|(key, a)| same_json(a, &theirs[key]))
        }
        _ => masked == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_stands_for_what_it_may_hide_and_for_nothing_else() {
        for (masked, text, expected) in [
            ("-I~/x", "-I/home/a b/x", true),
            ("HEAD~1", "HEAD~1", true),
            ("/scratch/<user>/x", "/scratch/me/x", true),
            ("https://host/r", "https://me:secret@host/r", true),
            ("~/x", "/home/me/y", false),
            ("~", "-O3", false),
            ("/scratch/<user>", "/scratch/me/x", false),
            ("https://host/r", "https://me@other/r", false),
        ] {
            assert_eq!(hides(&marked(masked), text), expected, "{masked} and {text}");
        }
        assert!(!hides("~/x", "/home/me/x"));
    }
}
