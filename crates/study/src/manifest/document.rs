//! From bytes to a tree of values with spans, and `--set` on that tree.

use std::collections::BTreeMap;

use oneknob_format::text::{shell_word, without_bom};
use toml::de::{DeTable, DeValue};

use super::limits;
use super::problem::{Problems, Span, suggest};

#[derive(Debug)]
pub struct Node {
    pub item: Item,
    pub span: Span,
    /// The key that it stands under; in a list, its own span.
    pub key: Span,
}

#[derive(Debug)]
pub enum Item {
    String(String),
    /// With its spelling, since `--set sources.app.rev=1234e56` means text.
    Integer(i64, String),
    Float(f64, String),
    Bool(bool),
    /// A date or time, which no key takes.
    Date(String),
    List(Vec<Node>),
    Table(BTreeMap<String, Node>),
    /// Already reported.
    Invalid,
}

impl Item {
    pub fn describe(&self) -> &'static str {
        match self {
            Item::String(_) => "a string",
            Item::Integer(..) | Item::Float(..) | Item::Invalid => "a number",
            Item::Bool(_) => "a boolean",
            Item::Date(_) => "a date",
            Item::List(_) => "a list",
            Item::Table(_) => "a table",
        }
    }
}

pub fn parse_with(bytes: &[u8], overrides: &[String], problems: &mut Problems) -> Option<Node> {
    let text = decode(bytes, problems)?;
    problems.text.clone_from(&text);
    let (table, errors) = DeTable::parse_recoverable(&text);
    if !errors.is_empty() {
        report_syntax(&text, &errors, problems);
        return None;
    }
    let item = convert(DeValue::Table(table.into_inner()), Span::Whole, 0, problems);
    let mut root = Node { item, span: Span::Whole, key: Span::Whole };
    overrides.iter().for_each(|setting| apply(&mut root, setting, problems));
    Some(root)
}

fn decode(bytes: &[u8], problems: &mut Problems) -> Option<String> {
    if bytes.len() > limits::MANIFEST_BYTES {
        let limit = limits::MANIFEST_BYTES >> 20;
        let help = "a list in `[[cases]]` or a `sweep` stands for many cases, tasks or arms";
        problems.error(Span::Whole, format!("the manifest is over the limit of {limit} MiB"), help);
        return None;
    }
    let bytes = without_bom(bytes);
    let at = match std::str::from_utf8(bytes) {
        Ok(text) => match text.find('\0') {
            // Otherwise a script in a multi-line string would keep its carriage returns.
            None => return Some(text.replace("\r\n", "\n")),
            Some(at) => at..at + 1,
        },
        Err(error) => error.valid_up_to()..error.valid_up_to() + 3,
    };
    problems.text = String::from_utf8_lossy(bytes).into_owned();
    let help = "save it as UTF-8, which TOML requires, and not as UTF-16 or Latin-1";
    problems.error(at.into(), "the manifest is not UTF-8 text", help);
    None
}

/// Reports the first error of each line, since the parser's later ones there follow from it.
fn report_syntax(text: &str, errors: &[toml::de::Error], problems: &mut Problems) {
    let mut errors: Vec<_> = errors.iter().map(|error| (error.span(), error.message())).collect();
    errors.sort_by_key(|(span, _)| span.as_ref().map(|span| span.start));
    let mut reported_to = None;
    for (span, message) in errors {
        let start = span.as_ref().map_or(0, |span| span.start).min(text.len());
        if reported_to.is_some_and(|end| start <= end) {
            continue;
        }
        let (before, after) = text.as_bytes().split_at(start);
        let first = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        let last = start + memchr::memchr(b'\n', after).unwrap_or(after.len());
        reported_to = Some(last);
        let help = syntax_help(&text[first..last], message);
        problems.error(span.map_or(Span::Whole, Span::from), format!("not TOML: {message}"), help);
    }
}

fn syntax_help(line: &str, message: &str) -> String {
    let invisible = |c: &char| {
        (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    if let Some(c) = line.chars().find(invisible) {
        return format!("this line holds the invisible character U+{:04X}; retype it", c as u32);
    }
    if message.contains("recurs") {
        return format!("the limit is {} levels of nesting", limits::NESTING);
    }
    let help = if line.contains(['“', '”', '‘', '’', '„']) {
        "this line has curly quotes; use straight ones, \" or '"
    } else if line.starts_with("```") {
        "this is the fence of a Markdown block; remove the line"
    } else if line.contains('\r') {
        "save the file with LF or CRLF line endings"
    } else if message.contains("duplicate") {
        "a key or table may stand only once; several cases or rules are `[[cases]]` or `[[verify]]`"
    } else if line.contains('\\') {
        "a backslash starts an escape between double quotes; between single quotes it is itself"
    } else if line.contains('=') {
        "write `key = value`, with text and durations in quotes, as in `timeout = \"30s\"`"
    } else {
        "a line is `key = value`, a `[table]` or a `# comment`; check the quotes and brackets above"
    };
    help.to_owned()
}

fn convert(value: DeValue, span: Span, depth: usize, problems: &mut Problems) -> Item {
    // The spans inside a flag's value would point into the manifest.
    let locate = |range| if matches!(span, Span::Flag(_)) { span } else { Span::from(range) };
    let mut invalid = |message: &str, help: &str| {
        problems.error(span, message, help);
        Item::Invalid
    };
    match value {
        _ if depth > limits::NESTING => {
            let limit = format!("the limit is {} levels of nesting", limits::NESTING);
            invalid("this value is nested too deeply", &limit)
        }
        DeValue::String(text) if text.contains('\0') => {
            invalid("this text holds a NUL character", "remove it; no command can receive one")
        }
        DeValue::String(text) => Item::String(text.into_owned()),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(value) => Item::Integer(value, number.to_string()),
            Err(_) => invalid("this number does not fit in 64 bits", "put it in quotes"),
        },
        DeValue::Float(number) => match number.as_str().parse::<f64>() {
            Ok(value) if value.is_finite() => Item::Float(value, number.to_string()),
            _ => invalid("this number is not finite", "if it is meant as text, put it in quotes"),
        },
        DeValue::Boolean(value) => Item::Bool(value),
        DeValue::Datetime(date) => Item::Date(date.to_string()),
        DeValue::Array(items) => {
            let nodes = items.into_iter().map(|item| {
                let span = locate(item.span());
                Node {
                    item: convert(item.into_inner(), span, depth + 1, problems),
                    span,
                    key: span,
                }
            });
            Item::List(nodes.collect())
        }
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(name, value)| {
                let (key, span) = (locate(name.span()), locate(value.span()));
                let item = convert(value.into_inner(), span, depth + 1, problems);
                (name.into_inner().into_owned(), Node { item, span, key })
            });
            Item::Table(entries.collect())
        }
    }
}

/// Applies one `--set KEY=VALUE`.
fn apply(root: &mut Node, setting: &str, problems: &mut Problems) {
    let span = problems.flag(format!("--set {}", shell_word(setting)));
    let split = setting.match_indices('=').find_map(|(at, _)| {
        Some((toml_edit::Key::parse(&setting[..at]).ok()?, &setting[at + 1..]))
    });
    let Some((keys, value)) = split else {
        let help = "write a dotted key and a value, as in `--set replay.rounds=20`";
        return problems.error(span, "`--set` takes KEY=VALUE", help);
    };
    let keys: Vec<&str> = keys.iter().map(toml_edit::Key::get).collect();
    let fresh = Node { item: flag_value(value, span, problems), span, key: span };
    let mut node = root;
    for (depth, key) in keys.iter().enumerate() {
        match child(node, key, depth == 1 && keys[0] == "knobs", span) {
            Ok(next) => node = next,
            Err(help) => {
                return problems.error(span, format!("cannot set `{}`", keys.join(".")), help);
            }
        }
    }
    *node = fresh;
}

/// A TOML value, or else the text as it stands.
fn flag_value(typed: &str, span: Span, problems: &mut Problems) -> Item {
    let mut misfits = Problems::default();
    let parsed = DeValue::parse(typed).ok().map(toml::Spanned::into_inner);
    match parsed {
        Some(value @ (DeValue::Array(_) | DeValue::Table(_))) => convert(value, span, 0, problems),
        Some(value) => match convert(value, span, 0, &mut misfits) {
            Item::Integer(value, _) => Item::Integer(value, typed.to_owned()),
            Item::Float(value, _) => Item::Float(value, typed.to_owned()),
            Item::Invalid | Item::Date(_) => Item::String(typed.to_owned()),
            item => item,
        },
        None => {
            // A script may start with `[ `, and text with a placeholder.
            let opens =
                |open: &str, other: &str| typed.starts_with(open) && !typed.starts_with(other);
            if opens("[", "[ ") || opens("{", "{{") {
                let help = "for a list or table, put its strings in quotes, as in \
                            `--set 'cases.size=[\"small\", \"large\"]'`; for text, quote all of it";
                problems.warn(span, "this value is not TOML, so it is taken as one string", help);
            }
            Item::String(typed.to_owned())
        }
    }
}

/// The node under `key`, made if need be. A new knob could reach nothing, so it is a slip.
fn child<'a>(
    node: &'a mut Node,
    key: &str,
    is_knob: bool,
    span: Span,
) -> Result<&'a mut Node, String> {
    match &mut node.item {
        Item::Table(table) if is_knob && !table.contains_key(key) => {
            Err(suggest(key, "knobs", table.keys().map(String::as_str)))
        }
        Item::Table(table) => {
            let empty = Node { item: Item::Table(BTreeMap::new()), span, key: span };
            Ok(table.entry(key.to_owned()).or_insert(empty))
        }
        Item::List(items) => match (key.parse::<usize>(), items.len()) {
            (Ok(index), length) if index < length => Ok(&mut items[index]),
            (Err(_), 1) => child(&mut items[0], key, false, span),
            (_, length) => Err(format!(
                "pick one of the list's {length} entries by its number from 0, as in `cases.0.size`"
            )),
        },
        other => Err(format!("what stands before `{key}` is {}, not a table", other.describe())),
    }
}
