//! JSON as harnesses really write it, with errors that quote the place.

use std::borrow::Cow;
use std::sync::LazyLock;

use oneknob_format::text::{quote, without_bom};
use regex::bytes::{Captures, Regex};
use serde::de::DeserializeOwned;

use super::Result;

/// Every document in `text`: several runs of a harness may have been appended to one file.
pub fn documents<T: DeserializeOwned>(text: &[u8], harness: &str) -> Result<Vec<T>> {
    let text = quote_non_finite(without_bom(text));
    let parsed: Result<_, _> = serde_json::Deserializer::from_slice(&text).into_iter().collect();
    parsed.map_err(|error| {
        let line = text.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1));
        unreadable(harness, &error, line.unwrap_or_default()).into()
    })
}

/// The message for an error in `line`, which ends at the error's column or later.
pub fn unreadable(harness: &str, error: &serde_json::Error, line: &[u8]) -> String {
    let column = error.column().min(line.len());
    let around = &line[column.saturating_sub(60)..line.len().min(column + 30)];
    format!(
        "{harness}'s results cannot be read at line {}, {}: {}",
        error.line(),
        quote(around),
        reason(error)
    )
}

/// An error without its position.
pub fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let reason = message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason);
    oneknob_format::text::plain(&reason.chars().take(300).collect::<String>()).into_owned()
}

/// Makes strings of the bare `NaN` and `Infinity` that C++ and Python write. They are then errors
/// only where a number is needed.
fn quote_non_finite(text: &[u8]) -> Cow<'_, [u8]> {
    static STRING_OR_BARE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|-?(?:NaN|Infinity)"#).expect("a fixed pattern")
    });
    let holds = |word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
    if !holds("NaN") && !holds("Infinity") {
        return text.into();
    }
    STRING_OR_BARE.replace_all(text, |found: &Captures| match &found[0] {
        string @ [b'"', ..] => string.to_vec(),
        bare => [b"\"", bare, b"\""].concat(),
    })
}
