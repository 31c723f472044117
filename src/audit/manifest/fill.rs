//! Placeholders, filled in for one setup or one task.

use super::arms::Knobs;
use super::document::{Node, tidy};
use super::tasks::Tasks;
use super::words_of;
use crate::audit::findings::{Checked, demand, wrong};
use crate::cohort::format::{Late, Named, Piece, Text, Value};

/// More than a whole plan may hold. Values that name values multiply, and filling them must end.
const MOST_BYTES: usize = 1 << 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Part<'a> {
    Literal(&'a str),
    /// What stands between the braces.
    Slot(&'a str),
}

pub fn parts(mut rest: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let slot = rest.strip_prefix("{{").and_then(|inner| inner.split_once("}}"));
        let (part, after) = match slot {
            _ if rest.starts_with("{{{{") => (Part::Literal("{{"), &rest[4..]),
            _ if rest.starts_with("{{{") => (Part::Literal("{"), &rest[1..]),
            Some((name, after)) => (Part::Slot(name.trim()), after),
            None => {
                let end = rest.find("{{").filter(|at| *at > 0).unwrap_or(rest.len());
                (Part::Literal(&rest[..end]), &rest[end..])
            }
        };
        parts.push(part);
        rest = after;
    }
    parts
}

/// Who a placeholder is filled in for.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Setup {
        arm: &'a str,
        knobs: &'a Knobs<'a>,
        case: &'a Named<Value>,
    },
    /// A task knows only its bindings, so one that lacks a knob cannot have used it.
    Task(&'a Named<Value>),
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub tasks: &'a Tasks<'a>,
    pub owner: Owner<'a>,
    /// What `{{replica}}` stands for.
    pub replica: i64,
    /// The replica whose layouts it uses. `None` for the steps' own binaries.
    pub layout: Option<i64>,
}

impl<'a> Scope<'a> {
    /// The value of `knob.NAME` or `case.KEY`.
    pub fn binding(&self, name: &str) -> Option<&'a Value> {
        match (self.owner, name.split_once('.')) {
            (Owner::Task(bindings), _) => bindings.get(name),
            (Owner::Setup { knobs, .. }, Some(("knob", knob))) => {
                knobs.get(knob).or(self.tasks.plan.knobs.get(knob))
            }
            (Owner::Setup { case, .. }, Some(("case", key))) => case.get(key),
            _ => None,
        }
    }

    /// The control for which steps may have run afresh.
    pub fn rebuilder(&self) -> Option<&'a str> {
        match self.owner {
            Owner::Setup { arm, .. } => Some(arm),
            Owner::Task(bindings) => match bindings.get("rebuild") {
                Some(Value::String(arm)) => Some(arm),
                _ => None,
            },
        }
    }

    pub fn is_template(&self, slot: &str) -> bool {
        slot.strip_prefix("knob.").is_some_and(|knob| self.tasks.root["templates"].lists(knob))
    }

    /// One word, or one for each item of a list.
    pub fn slot(&self, slot: &str) -> Checked<Vec<Text>> {
        let late = |late, rest: &str| {
            let mut text = Text::default();
            text.push_late(late);
            text.push_literal(rest);
            Ok(vec![text])
        };
        let value = match slot.split_once('.').unwrap_or((slot, "")) {
            ("replica", "") => return Ok(vec![Text::literal(&self.replica.to_string())]),
            ("home", "") => return late(Late::Home, ""),
            ("port", "") => return late(Late::Port, ""),
            ("output", "") => return late(Late::Output, ""),
            ("baseline", "") => return late(Late::Baseline, ""),
            ("tool", name) => return late(Late::Tool(name), ""),
            (family @ ("source" | "step"), name) => {
                return late(Late::Cohort, &format!("/{}", self.tasks.find(self, family, name)?));
            }
            ("case", key) if key.contains('.') => {
                let (key, field) = key.split_once('.').unwrap_or_default();
                match self.binding(&format!("case.{key}")) {
                    Some(Value::Table(fields)) => fields.get(field),
                    _ => None,
                }
            }
            _ => self.binding(slot),
        };
        let words = value.map(words_of);
        let words = words.ok_or_else(|| wrong!(Manifest => "`{{{{{slot}}}}}` has no value"))?;
        if !self.is_template(slot) {
            return Ok(words.iter().map(|word| Text::literal(word)).collect());
        }
        let mut filled = Vec::new();
        for parts in words.iter().map(|word| parts(word)) {
            let is_knob = |part: &Part| matches!(part, Part::Slot(it) if it.starts_with("knob."));
            demand!(!parts.iter().any(is_knob), "the value of `{slot}` names a knob");
            filled.extend(self.expand(&parts)?);
        }
        Ok(filled)
    }

    /// One word, in which the items of a list are joined by spaces.
    pub fn fill(&self, parts: &[Part]) -> Checked<Text> {
        let (mut text, mut bytes) = (Text::default(), 0);
        for part in parts {
            match part {
                Part::Literal(literal) => text.push_literal(literal),
                Part::Slot(slot) => bytes += append(&mut text, &self.slot(slot)?),
            }
            demand!(bytes <= MOST_BYTES, "the manifest gives more text than a plan can hold");
        }
        Ok(text)
    }

    /// A word that is just a list becomes several.
    pub fn expand(&self, parts: &[Part]) -> Checked<Vec<Text>> {
        match parts {
            [Part::Slot(slot)] => self.slot(slot),
            _ => Ok(vec![self.fill(parts)?]),
        }
    }

    pub fn text(&self, written: &Node) -> Checked<Option<Text>> {
        written.word()?.map(|word| self.fill(&parts(word))).transpose()
    }

    pub fn words(&self, written: &Node) -> Checked<Vec<Text>> {
        let mut words = Vec::new();
        for item in written.items() {
            words.extend(self.expand(&parts(item.word()?.unwrap_or_default()))?);
        }
        Ok(words)
    }

    pub fn string(&self, written: &Node) -> Checked<Option<String>> {
        written.text()?.map(|text| Ok(self.fill(&parts(text))?.to_string())).transpose()
    }

    pub fn one<T>(&self, written: &Node, read: fn(&str) -> Checked<T>) -> Checked<Option<T>> {
        self.string(written)?.as_deref().map(read).transpose()
    }

    pub fn strings(&self, written: &Node) -> Checked<Vec<String>> {
        Ok(self.words(written)?.iter().map(Text::to_string).collect())
    }

    pub fn list<T>(&self, written: &Node, read: fn(&str) -> Checked<T>) -> Checked<Vec<T>> {
        self.strings(written)?.iter().map(|word| read(word)).collect()
    }

    /// A value inside a longer pattern stands for itself. One that is all of it is the pattern.
    pub fn patterns(&self, written: &Node) -> Checked<Vec<String>> {
        let mut patterns = Vec::new();
        for item in written.items() {
            let parts = parts(item.text()?.unwrap_or_default());
            if let [Part::Slot(slot)] = parts[..] {
                patterns.extend(self.slot(slot)?.iter().map(Text::to_string));
                continue;
            }
            let pieces = parts.iter().map(|part| match part {
                Part::Literal(literal) => Ok((*literal).to_owned()),
                slot => Ok(regex::escape(&self.fill(&[*slot])?.to_string())),
            });
            patterns.push(pieces.collect::<Checked<_>>()?);
        }
        Ok(patterns)
    }

    /// A file that the cohort holds, as a path from the cohort.
    pub fn frozen_path(&self, written: &Node) -> Checked<Option<String>> {
        let Some(text) = self.text(written)? else { return Ok(None) };
        let path = text.cohort_path().ok_or_else(|| wrong!("{text} is no file of the cohort"))?;
        tidy(&path).map(Some)
    }
}

/// Adds words with spaces between them, and returns about how many bytes that took.
fn append(text: &mut Text, words: &[Text]) -> usize {
    let mut bytes = 0;
    for (index, word) in words.iter().enumerate() {
        text.push_literal(if index == 0 { "" } else { " " });
        for piece in word.pieces() {
            match piece {
                Piece::Literal(literal) => {
                    bytes += literal.len();
                    text.push_literal(literal);
                }
                Piece::Late(late) => text.push_late(late),
            }
        }
    }
    bytes + words.len()
}

pub fn joined(words: &[Text]) -> Text {
    let mut text = Text::default();
    append(&mut text, words);
    text
}
