//! Text with `{{placeholders}}` in it.

use std::fmt;
use std::marker::PhantomData;

use serde_json::{Value as Json, json};

use super::document::{Item, Node};
use super::placeholder::{Placeholder, Use};
use super::problem::{At, Problems, Span, closest};
use super::read::Read;
use super::scalar::{Scalar, Word, Written, spelling};
use super::write::Write;

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Literal(String),
    Slot(Use),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub parts: Vec<Part>,
    /// Quotes keep a list in one word.
    pub quoted: bool,
    pub span: Span,
}

/// One step through a template, for the lexers of commands and scripts.
#[derive(Clone, Copy, PartialEq)]
pub enum Atom<'a> {
    Char(char),
    Slot(&'a Use),
}

impl Template {
    pub fn parse(text: &str, span: Span, problems: &mut Problems) -> Template {
        let mut template = Template { span, ..Template::default() };
        let (mut rest, mut unsearched) = (text, span);
        while let Some(at) = rest.find("{{") {
            template.push_str(&rest[..at]);
            rest = &rest[at..];
            if let Some(after) = rest.strip_prefix("{{{{") {
                template.push_str("{{");
                rest = after;
            } else if rest.starts_with("{{{") {
                template.push_str("{");
                rest = &rest[1..];
            } else {
                let written;
                (written, rest) = rest.split_at(rest.find("}}").map_or(rest.len(), |at| at + 2));
                let span = problems.narrow(unsearched, written);
                if let (Span::Text(_, found), Span::Text(_, end)) = (span, unsearched) {
                    unsearched = if found < end { Span::Text(found, end) } else { unsearched };
                }
                let value = placeholder(written, span, problems);
                template.parts.push(Part::Slot(At { value, span }));
            }
        }
        template.push_str(rest);
        template
    }

    fn push_str(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Literal(literal)) => literal.push_str(text),
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Literal(text.to_owned())),
        }
    }

    pub(super) fn push(&mut self, atom: Atom) {
        match atom {
            Atom::Char(c) => self.push_str(c.encode_utf8(&mut [0; 4])),
            Atom::Slot(slot) => self.parts.push(Part::Slot(slot.clone())),
        }
    }

    pub(super) fn atoms(&self) -> Vec<Atom<'_>> {
        let mut atoms = Vec::new();
        for part in &self.parts {
            match part {
                Part::Literal(text) => atoms.extend(text.chars().map(Atom::Char)),
                Part::Slot(slot) => atoms.push(Atom::Slot(slot)),
            }
        }
        atoms
    }

    /// The text, if it has no placeholders.
    pub fn literal(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// The placeholder that is all of an unquoted word.
    pub fn whole(&self) -> Option<&Use> {
        match &self.parts[..] {
            [Part::Slot(slot)] if !self.quoted => Some(slot),
            _ => None,
        }
    }

    /// Whether a shell would take this word for `NAME=value`.
    pub(super) fn is_assignment(&self) -> bool {
        let Some(Part::Literal(text)) = self.parts.first() else { return false };
        text.split_once('=').is_some_and(|(name, _)| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        })
    }
}

/// As it is written in a manifest.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Literal(text) => f.write_str(&super::escaped(text)),
            Part::Slot(slot) => write!(f, "{{{{{}}}}}", slot.value),
        })
    }
}

/// What stands between the braces.
impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Placeholder::Knob(name) => write!(f, "knob.{name}"),
            Placeholder::Case { key, field: None } => write!(f, "case.{key}"),
            Placeholder::Case { key, field: Some(field) } => write!(f, "case.{key}.{field}"),
            Placeholder::Source(name) => write!(f, "source.{name}"),
            Placeholder::Step(name) => write!(f, "step.{name}"),
            Placeholder::Tool(name) => write!(f, "tool.{name}"),
            Placeholder::Replica => f.write_str("replica"),
            Placeholder::Home => f.write_str("home"),
            Placeholder::Port => f.write_str("port"),
            Placeholder::Output => f.write_str("output"),
            Placeholder::Baseline => f.write_str("baseline"),
            Placeholder::Invalid => Ok(()),
        }
    }
}

impl Write for Template {
    const STANDS_ALONE: bool = true;

    fn write(&self) -> Option<toml_edit::Value> {
        Some(self.to_string().into())
    }
}

const ESCAPE: &str = "write `{{{{` for a literal `{{`";

fn placeholder(written: &str, span: Span, problems: &mut Problems) -> Placeholder {
    let Some(inner) = written[2..].strip_suffix("}}").map(str::trim) else {
        problems.error(span, "this `{{` is never closed", format!("add `}}}}`, or {ESCAPE}"));
        return Placeholder::Invalid;
    };
    let (family, name) = inner.split_once('.').unwrap_or((inner, ""));
    match (family, name.to_owned()) {
        _ if inner == "replica" => Placeholder::Replica,
        _ if inner == "home" => Placeholder::Home,
        _ if inner == "port" => Placeholder::Port,
        _ if inner == "output" => Placeholder::Output,
        _ if inner == "baseline" => Placeholder::Baseline,
        ("knob", name) if !name.is_empty() => Placeholder::Knob(name),
        ("source", name) if !name.is_empty() => Placeholder::Source(name),
        ("step", name) if !name.is_empty() => Placeholder::Step(name),
        ("tool", name) if !name.is_empty() => Placeholder::Tool(name),
        ("case", key) if !key.is_empty() => match key.split_once('.') {
            Some((key, field)) => Placeholder::Case { key: key.into(), field: Some(field.into()) },
            None => Placeholder::Case { key, field: None },
        },
        _ => {
            let shown: String = written.chars().take(80).collect();
            let meant = meant(family, name);
            let help = match &meant {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("start it with knob., case., source., step. or tool., or {ESCAPE}"),
            };
            problems.error(span, format!("unknown placeholder `{shown}`"), help);
            // Going on with what was meant keeps its knob from being called unused.
            meant.map_or(Placeholder::Invalid, |meant| placeholder(&meant, span, problems))
        }
    }
}

fn meant(family: &str, name: &str) -> Option<String> {
    Some(match name {
        "" => format!(
            "{{{{{}}}}}",
            closest(family, ["replica", "home", "port", "output", "baseline"])?
        ),
        _ => {
            let family = closest(family, ["knob", "case", "source", "step", "tool"])?;
            format!("{{{{{family}.{name}}}}}")
        }
    })
}

impl Read for Template {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Template> {
        Some(Template::parse(&spelling::<Word>(node, name, problems)?, node.span, problems))
    }

    fn schema() -> Json {
        Word::shape()
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        for part in &self.parts {
            if let Part::Slot(slot) = part {
                found.push(slot);
            }
        }
    }
}

/// A `T` that may differ by arm or case, and so is parsed once its placeholders are filled in.
#[derive(Clone, Debug)]
pub struct Varying<T> {
    template: Template,
    kind: PhantomData<T>,
}

impl<T> std::ops::Deref for Varying<T> {
    type Target = Template;

    fn deref(&self) -> &Template {
        &self.template
    }
}

impl<T, Text: Into<Template> + AsRef<str>> From<Text> for Varying<T> {
    fn from(text: Text) -> Varying<T> {
        Varying { template: text.into(), kind: PhantomData }
    }
}

impl<T: Scalar> Write for Varying<T> {
    fn write(&self) -> Option<toml_edit::Value> {
        let text = self.template.to_string();
        let is_bare = match T::WRITTEN {
            Written::Quoted => false,
            Written::Word => text.parse::<i64>().is_ok_and(|number| number.to_string() == text),
            Written::Integer | Written::Number | Written::Bool => true,
        };
        text.parse().ok().filter(|_| is_bare).or_else(|| Some(text.into()))
    }
}

impl<T: Scalar> Read for Varying<T> {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        let template = match &node.item {
            Item::String(text) if text.contains("{{") => Template::parse(text, node.span, problems),
            _ => {
                let text = spelling::<T>(node, name, problems)?;
                T::parse_at(&text, node.span, problems)?;
                Template::parse(&text, node.span, problems)
            }
        };
        Some(Varying { template, kind: PhantomData })
    }

    fn schema() -> Json {
        if T::WRITTEN == Written::Word || T::shape() == String::shape() {
            return T::shape();
        }
        json!({ "anyOf": [T::shape(), { "type": "string", "pattern": "\\{\\{" }] })
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.template.collect(found);
    }
}
