//! The values of knobs and cases, as text.

use oneknob_format::records::Value;

use crate::manifest::{Problems, Span};

/// One word for a single value, and one for each item of a list. A table stands for its name.
pub fn words_of(value: &Value) -> Vec<String> {
    match value {
        Value::Bool(value) => vec![value.to_string()],
        Value::Integer(number) => vec![number.to_string()],
        Value::Float(number) => vec![format!("{number:?}")],
        Value::String(text) => vec![text.clone()],
        Value::List(items) => items.iter().flat_map(words_of).collect(),
        Value::Table(fields) => fields.get("name").map(words_of).unwrap_or_default(),
    }
}

/// The value as it stands in the name of a case or of a sweep's arm.
pub fn text_of(value: &Value) -> String {
    words_of(value).join(",")
}

/// The value as a manifest would write it.
pub fn show(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::List(items) => {
            format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(", "))
        }
        _ => text_of(value),
    }
}

/// About the bytes that a copy of the value takes.
pub fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 8,
        Value::List(items) => items.iter().map(|item| weight(item) + 24).sum(),
        Value::Table(fields) => fields.iter().map(|(key, field)| key.len() + weight(field)).sum(),
        _ => 8,
    }
}

/// Reports a value that is neither a single one nor a list of single ones.
pub fn check_flat(value: &Value, what: &str, span: Span, problems: &mut Problems) {
    let nested = |value: &Value| matches!(value, Value::List(_) | Value::Table(_));
    if matches!(value, Value::Table(_))
        || matches!(value, Value::List(all) if all.iter().any(nested))
    {
        let help = "write a string, a number, a boolean, or a list of those";
        problems.error(span, format!("{what} holds a table or a list of lists"), help);
    }
}
