//! The manifest as a tree of values, with overrides applied.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::masks::marked;
use crate::audit::findings::{Checked, demand, wrong};
use crate::cohort::format::{Named, Value};
use crate::text::{nanoseconds_in, parse_size};

#[derive(Clone)]
pub enum Node {
    Absent,
    Single {
        /// As a knob or a case has it.
        value: Value,
        /// As a command gets it.
        word: String,
        /// As a key that takes text gets it: `--set sources.app.rev=0x12` names no number.
        text: String,
    },
    List(Vec<Node>),
    Table(Named<Node>),
}

impl std::ops::Index<&str> for Node {
    type Output = Node;

    fn index(&self, key: &str) -> &Node {
        match self {
            Node::Table(table) => table.get(key).unwrap_or(&Node::Absent),
            _ => &Node::Absent,
        }
    }
}

impl Node {
    pub fn parse(bytes: &[u8]) -> Checked<Node> {
        let text = str::from_utf8(bytes).map_err(|_| wrong!("the manifest is not UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let table = DeTable::parse(&text);
        let table =
            table.map_err(|error| wrong!("the manifest is not TOML: {}", error.message()))?;
        let root = convert(DeValue::Table(table.into_inner()), false);
        root.ok_or_else(|| wrong!("the manifest has a value that no key takes"))
    }

    /// Applies one `KEY=VALUE`.
    pub fn set(&mut self, setting: &str) -> Checked {
        let misfit = || wrong!("the override `{setting}` does not fit the manifest");
        let mut splits = setting.match_indices('=').map(|(at, _)| setting.split_at(at));
        let split = splits.find_map(|(key, rest)| Some((toml_edit::Key::parse(key).ok()?, rest)));
        let (keys, typed) = split.map(|(keys, rest)| (keys, &rest[1..])).ok_or_else(misfit)?;
        let node = keys.iter().try_fold(self, |node, key| node.child(key.get()));
        let parsed = DeValue::parse(typed).ok().and_then(|it| convert(it.into_inner(), true));
        *node.ok_or_else(misfit)? = match parsed {
            Some(Node::Single { value: Value::Integer(number), .. }) => {
                numeral(Value::Integer(number), typed, true)
            }
            Some(Node::Single { value: Value::Float(number), .. }) => {
                numeral(Value::Float(number), typed, true)
            }
            Some(node) => node,
            None => string(marked(typed)),
        };
        Ok(())
    }

    fn child(&mut self, key: &str) -> Option<&mut Node> {
        match self {
            Node::Table(table) => {
                if !table.contains_key(key) {
                    table.insert(key, Node::Table(Named::default()));
                }
                table.get_mut(key)
            }
            Node::List(items) => match (key.parse::<usize>(), &mut items[..]) {
                (Ok(index), items) => items.get_mut(index),
                (Err(_), [only]) => only.child(key),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn given(&self) -> Option<&Node> {
        Some(self).filter(|_| self.is_given())
    }

    pub fn is_given(&self) -> bool {
        !matches!(self, Node::Absent)
    }

    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self[key].is_given())
    }

    /// One value may stand for a list of one.
    pub fn items(&self) -> &[Node] {
        match self {
            Node::Absent => &[],
            Node::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Node)> {
        let table = if let Node::Table(table) = self { Some(table) } else { None };
        table.into_iter().flatten()
    }

    pub fn value(&self) -> Value {
        match self {
            Node::Single { value, .. } => value.clone(),
            Node::Table(table) => Value::Table(
                table.iter().map(|(key, node)| (key.to_owned(), node.value())).collect(),
            ),
            _ => Value::List(self.items().iter().map(Node::value).collect()),
        }
    }

    /// `None` if the key is absent, as with all that follow.
    pub fn word(&self) -> Checked<Option<&str>> {
        match self {
            Node::Absent => Ok(None),
            Node::Single { word, .. } => Ok(Some(word)),
            _ => Err(wrong!("the manifest has a list or table where one value belongs")),
        }
    }

    pub fn text(&self) -> Checked<Option<&str>> {
        match self {
            Node::Single { text, .. } => Ok(Some(text)),
            _ => self.word(),
        }
    }

    pub fn string(&self) -> Checked<Option<String>> {
        Ok(self.text()?.map(str::to_owned))
    }

    pub fn strings(&self) -> Checked<Vec<String>> {
        self.items().iter().map(|item| Ok(item.string()?.unwrap_or_default())).collect()
    }

    pub fn number<T: FromStr>(&self) -> Checked<Option<T>> {
        self.word()?.map(parse).transpose()
    }

    pub fn flag(&self) -> Checked<bool> {
        Ok(self.word()?.map(parse).transpose()?.unwrap_or(false))
    }

    pub fn choice<T: DeserializeOwned>(&self) -> Checked<Option<T>> {
        self.text()?.map(choose).transpose()
    }

    pub fn duration(&self) -> Checked<Option<u64>> {
        self.text()?.map(duration).transpose()
    }

    /// In bytes.
    pub fn size(&self) -> Checked<Option<u64>> {
        let size = |text| parse_size(text).map_err(|_| wrong!("`{text}` is no size"));
        self.word()?.map(size).transpose()
    }

    pub fn lists(&self, name: &str) -> bool {
        self.items().iter().any(|item| item.text() == Ok(Some(name)))
    }
}

fn string(text: String) -> Node {
    Node::Single { value: Value::String(text.clone()), word: text.clone(), text }
}

/// On a command line, a number that would not print as it was typed is text.
fn numeral(number: Value, typed: &str, overrides: bool) -> Node {
    let (printed, text) = (number.to_string(), typed.to_owned());
    let is_text = overrides && printed != typed;
    let word = if matches!(number, Value::Integer(_)) { printed } else { text.clone() };
    Node::Single { value: if is_text { Value::String(text.clone()) } else { number }, word, text }
}

fn convert(value: DeValue, overrides: bool) -> Option<Node> {
    Some(match value {
        DeValue::String(text) if text.contains('\0') => return None,
        DeValue::String(text) => string(if overrides { marked(&text) } else { text.into_owned() }),
        DeValue::Integer(number) => {
            let value = i64::from_str_radix(number.as_str(), number.radix()).ok()?;
            numeral(Value::Integer(value), &number.to_string(), overrides)
        }
        DeValue::Float(number) => {
            let value = number.as_str().parse().ok().filter(|it: &f64| it.is_finite())?;
            numeral(Value::Float(value), &number.to_string(), overrides)
        }
        DeValue::Boolean(flag) => {
            let text = flag.to_string();
            Node::Single { value: Value::Bool(flag), word: text.clone(), text }
        }
        DeValue::Datetime(_) => return None,
        DeValue::Array(items) => {
            let items = items.into_iter().map(|item| convert(item.into_inner(), overrides));
            Node::List(items.collect::<Option<_>>()?)
        }
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| {
                Some((key.into_inner().into_owned(), convert(value.into_inner(), overrides)?))
            });
            Node::Table(entries.collect::<Option<_>>()?)
        }
    })
}

pub fn parse<T: FromStr>(text: &str) -> Checked<T> {
    text.parse().map_err(|_| wrong!("`{text}` is no value of its key"))
}

/// The value of an enum, by the name that it has in files.
pub fn choose<T: DeserializeOwned>(text: &str) -> Checked<T> {
    serde_json::from_value(text.into()).map_err(|_| wrong!("`{text}` is no value of its key"))
}

/// In nanoseconds.
pub fn duration(text: &str) -> Checked<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = parse(&text[..text.len() - unit.len()])?;
    let unit = match unit.trim() {
        "m" | "min" => 60e9,
        "h" => 3600e9,
        "d" => 86400e9,
        unit => nanoseconds_in(unit).ok_or_else(|| wrong!("`{text}` is no duration"))?,
    };
    Ok((number * unit).round() as u64)
}

/// A relative path without `.` parts or spare slashes.
pub fn tidy(path: &str) -> Checked<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    demand!(!parts.is_empty() && !path.starts_with('/'), "`{path}` is no relative path");
    Ok(parts.join("/"))
}
