//! Anything that runs: its words or its script, its directory, its variables and its time limit.

use std::collections::BTreeMap;

use super::document::{Node, duration};
use super::fill::{Part, Scope, joined, parts};
use super::{differs, masks, same};
use crate::audit::findings::{Checked, wrong};
use crate::cohort::format::{Command, Invocation, Named, Text, Value, shell_variable};

/// The last of the tables that has this key.
fn latest<'n>(layers: &[&'n Node], key: &str) -> &'n Node {
    layers.iter().rev().find_map(|layer| layer[key].given()).unwrap_or(&Node::Absent)
}

impl Scope<'_> {
    /// `[env]`, overridden by the `env` of each of `layers` in turn.
    pub fn env(&self, layers: &[&Node]) -> Checked<Named<Option<Text>>> {
        let tables = [self.tasks.root].into_iter().chain(layers.iter().copied());
        let merged: BTreeMap<_, _> = tables.flat_map(|table| table["env"].entries()).collect();
        merged.into_iter().map(|(name, value)| self.variable(name, value)).collect()
    }

    pub fn variable(&self, name: &str, value: &Node) -> Checked<(String, Option<Text>)> {
        let words = self.words(value)?;
        Ok((name.to_owned(), (!words.is_empty()).then(|| joined(&words))))
    }

    pub fn timeout(&self, layers: &[&Node]) -> Checked<Option<u64>> {
        self.one(latest(layers, "timeout"), duration)
    }

    /// The command is that of the last of `layers`, with the settings of the others where it has none.
    pub fn check_command(&self, planned: &Command, layers: &[&Node]) -> Checked {
        same("`env`", &planned.env, &self.env(layers)?)?;
        self.check_all_but_env(planned, layers)
    }

    pub fn check_all_but_env(&self, planned: &Command, layers: &[&Node]) -> Checked {
        same("`cwd`", &planned.cwd, &self.text(latest(layers, "cwd"))?)?;
        same("`timeout`", &planned.timeout_ns, &self.timeout(layers)?)?;
        let (command, shell) = match layers.last().copied().unwrap_or(&Node::Absent) {
            table @ Node::Table(_) => (&table["command"], table["shell"].text()?),
            words => (words, None),
        };
        match (&planned.run, shell) {
            (Invocation::Argv(argv), None) => same("`command`", argv, &self.argv(command)?),
            (Invocation::Shell { script, values, .. }, Some(written)) if !command.is_given() => {
                self.check_script(script, values, written)
            }
            _ => Err(wrong!(Manifest => "one has a `command` where the other has a `shell`")),
        }
    }

    fn argv(&self, written: &Node) -> Checked<Vec<Text>> {
        let Node::Single { text: line, .. } = written else { return self.words(written) };
        let mut argv = Vec::new();
        for word in split(&parts(line)) {
            argv.extend(self.expand(&word)?);
        }
        Ok(argv)
    }

    /// The plan's script must be the manifest's, with references to `values` for its placeholders.
    /// How each is quoted follows from the shell's grammar, and any of the ways is taken.
    fn check_script(&self, script: &str, mut values: &[Text], written: &str) -> Checked {
        let written = match parts(written)[..] {
            // A knob in `templates` that is all of a script is the script.
            [Part::Slot(slot)] if self.is_template(slot) => match self.binding(slot) {
                Some(Value::String(text)) => text,
                _ => written,
            },
            _ => written,
        };
        let (all, mut rest) = (values, script);
        for part in parts(written) {
            let slot = match part {
                Part::Literal(code) => {
                    let after = masks::strip_prefix(code, rest);
                    rest = after.ok_or_else(|| differs("`shell`", script, written))?;
                    continue;
                }
                Part::Slot(slot) => slot,
            };
            let words = self.slot(slot);
            let ways = words.iter().flat_map(|words| references(words, all.len() - values.len()));
            let found = ways.into_iter().find_map(|(reference, words)| {
                Some((rest.strip_prefix(&reference)?, values.strip_prefix(&words[..])?))
            });
            let line = script[..script.len() - rest.len()].rsplit('\n').next();
            let in_comment = line.is_some_and(|line| line.contains('#'));
            match found {
                Some(after) => (rest, values) = after,
                None if in_comment || words.as_ref().is_ok_and(Vec::is_empty) => {}
                None => {
                    let (what, words) = (format!("`{{{{{slot}}}}}` in `shell`"), words?);
                    return Err(differs(what, &values[..words.len().min(values.len())], &words));
                }
            }
        }
        match rest.is_empty() && values.is_empty() {
            true => Ok(()),
            false => Err(differs("`shell`", script, written)),
        }
    }
}

/// Each way in which a script may refer to `words`, with the values that it then has from `first` on.
fn references(words: &[Text], first: usize) -> Vec<(String, Vec<Text>)> {
    let name = |index: usize| format!("${{{}}}", shell_variable(first + index));
    let one = [format!("\"{}\"", name(0)), name(0), format!("'\"{}\"'", name(0))];
    let mut ways = Vec::from(one.map(|reference| (reference, vec![joined(words)])));
    if words.len() > 1 {
        let each = Vec::from_iter((0..words.len()).map(|index| format!("\"{}\"", name(index))));
        ways.push((each.join(" "), words.to_vec()));
    }
    ways
}

/// Splits a line as a shell would. Quotes leave an empty part, so a quoted list stays one word.
fn split<'a>(line: &[Part<'a>]) -> Vec<Vec<Part<'a>>> {
    let atoms = line.iter().flat_map(|part| match *part {
        Part::Literal(text) => text.split_inclusive(|_| true).map(Part::Literal).collect(),
        slot => vec![slot],
    });
    let (mut atoms, mut quote) = (atoms.peekable(), None);
    let mut words = vec![Vec::new()];
    while let Some(atom) = atoms.next() {
        let part = match (atom, quote) {
            (Part::Literal(" " | "\t" | "\n"), None) => {
                words.push(Vec::new());
                continue;
            }
            (Part::Literal(mark @ ("'" | "\"")), _) if quote.is_none_or(|open| open == mark) => {
                quote = quote.xor(Some(mark));
                Part::Literal("")
            }
            (Part::Literal("\\"), None | Some("\"")) => {
                let is_escaped = |next: &Part| {
                    quote.is_none() || matches!(next, Part::Literal("\"" | "\\" | "$" | "`" | "\n"))
                };
                match atoms.next_if(is_escaped) {
                    Some(Part::Literal("\n")) => continue,
                    escaped => escaped.unwrap_or(atom),
                }
            }
            _ => atom,
        };
        words.last_mut().into_iter().for_each(|word| word.push(part));
    }
    words.retain(|word| !word.is_empty());
    words
}
