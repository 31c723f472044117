//! Filling in placeholders for one arm, case and replica.
//!
//! `None` means that a problem has been reported, here or by an earlier stage.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use oneknob_format::records::{
    Case, Command, Invocation, Late, Piece, TaskId, Text, Tool, Value, shell_variable,
};
use petgraph::graph::NodeIndex;

use super::arms::Arms;
use super::fan_out::{Cell, FanOut};
use super::values::words_of;
use crate::manifest::{
    Inside, Manifest, Part, Pattern, Placeholder, Problems, Quoting, Read, Run, Scalar, Script,
    ScriptPart, Span, Template, Use, Varying, limits,
};

pub struct Filler<'a> {
    pub manifest: &'a Manifest,
    pub arms: &'a Arms<'a>,
    pub cases: &'a [Case],
    pub fan_out: FanOut<'a>,
    pub problems: &'a mut Problems,
    pub arm: usize,
    pub case: usize,
    /// From 1; 0 for the steps' own binaries, and in a study without replicas.
    pub replica: u32,
    /// The tasks that have been named since this was last taken.
    pub needs: BTreeSet<TaskId>,
    /// The bytes of text made so far.
    spent: usize,
    /// Compiling a pattern again for every case would take most of the time.
    valid_patterns: HashSet<String>,
}

impl<'a> Filler<'a> {
    pub fn new(
        manifest: &'a Manifest,
        arms: &'a Arms<'a>,
        cases: &'a [Case],
        fan_out: FanOut<'a>,
        problems: &'a mut Problems,
    ) -> Filler<'a> {
        let (needs, valid_patterns) = Default::default();
        let (arm, case, replica, spent) = (0, 0, 0, 0);
        Filler {
            manifest,
            arms,
            cases,
            fan_out,
            problems,
            arm,
            case,
            replica,
            needs,
            spent,
            valid_patterns,
        }
    }

    /// Counts bytes towards the limit on a plan's size.
    pub fn spend(&mut self, bytes: usize) -> Option<()> {
        let was_within = self.spent <= limits::PLAN_BYTES;
        self.spent += bytes;
        if was_within && self.spent > limits::PLAN_BYTES {
            let message = format!("the plan is over the limit of {} MiB", limits::PLAN_BYTES >> 20);
            let help = "each arm and case has a copy of its commands; move long text into a source";
            self.problems.error(Span::Whole, message, help);
        }
        (self.spent <= limits::PLAN_BYTES).then_some(())
    }

    pub fn cell(&self) -> Cell {
        Cell { case: self.case, arm: self.arm, replica: self.replica }
    }

    /// The id of a node's task for this cell, which is thereby planned and needed.
    pub fn task(&mut self, node: NodeIndex) -> TaskId {
        let id = self.fan_out.demand(node, self.cell());
        self.needs.insert(id.clone());
        id
    }

    /// A placeholder's value: one word, or one for each item of a list.
    fn value(&mut self, slot: &Use) -> Option<Vec<Text>> {
        let late = |late| {
            let mut text = Text::default();
            text.push_late(late);
            text
        };
        let value = match &slot.value {
            Placeholder::Knob(name) => {
                let value = self.arms.knob(self.arm, name)?;
                if let Some(templates) = self.arms.templates.get(name.as_str()) {
                    return self.template_knob(value, templates);
                }
                value
            }
            Placeholder::Case { key, field } => self.case_value(slot, key, field.as_deref())?,
            Placeholder::Source(_) | Placeholder::Step(_) => {
                let mut text = late(Late::Cohort);
                text.push_literal(&format!("/{}", self.task(self.fan_out.graph.named_by(slot)?)));
                return Some(vec![text]);
            }
            Placeholder::Tool(name) => return Some(vec![late(Late::Tool(name))]),
            Placeholder::Replica => {
                return Some(vec![Text::literal(&self.replica.max(1).to_string())]);
            }
            Placeholder::Home => return Some(vec![late(Late::Home)]),
            Placeholder::Port => return Some(vec![late(Late::Port)]),
            Placeholder::Output => return Some(vec![late(Late::Output)]),
            Placeholder::Baseline => return Some(vec![late(Late::Baseline)]),
            Placeholder::Invalid => return None,
        };
        let words = words_of(value);
        self.spend(words.iter().map(|word| word.len() + size_of::<Text>()).sum())?;
        Some(words.iter().map(|word| Text::literal(word)).collect())
    }

    fn template_knob(
        &mut self,
        value: &Value,
        templates: &BTreeMap<String, Template>,
    ) -> Option<Vec<Text>> {
        let mut words = Vec::new();
        for word in words_of(value) {
            let template = templates.get(&word)?;
            if template.uses().iter().any(|slot| matches!(slot.value, Placeholder::Knob(_))) {
                return None;
            }
            words.extend(self.words([template])?);
        }
        Some(words)
    }

    pub fn case_value(&mut self, slot: &Use, key: &str, field: Option<&str>) -> Option<&'a Value> {
        let case = &self.cases[self.case];
        let value = match (case.values.get(key), field) {
            (Some(Value::Table(fields)), Some(field)) => fields.get(field),
            (value, None) => value,
            _ => None,
        };
        if value.is_none() {
            let name = field.map_or(key.to_owned(), |field| format!("{key}.{field}"));
            let message = format!("the case `{}` has no `{name}`", case.id);
            self.problems.error(slot.span, message, "give every case a value for it");
        }
        value
    }

    /// One word, in which the items of a list are joined by spaces.
    pub fn text(&mut self, template: &Template) -> Option<Text> {
        let mut text = Some(Text::default());
        // Goes on after a failure, since the next placeholder may have a problem of its own.
        for part in &template.parts {
            let next = match part {
                Part::Literal(literal) => {
                    self.spend(literal.len()).map(|()| Text::literal(literal))
                }
                Part::Slot(slot) => self.value(slot).map(|words| join(&words)),
            };
            text = text.zip(next).map(|(mut text, next)| {
                append(&mut text, &next);
                text
            });
        }
        text
    }

    /// Words, of which one that is just a list becomes several.
    pub fn words<'t>(
        &mut self,
        templates: impl IntoIterator<Item = &'t Template>,
    ) -> Option<Vec<Text>> {
        let expand = |template: &Template| match template.whole() {
            Some(slot) => self.value(slot),
            None => self.spend(size_of::<Text>()).and(self.text(template)).map(|text| vec![text]),
        };
        let words: Vec<_> = templates.into_iter().map(expand).collect();
        Some(words.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Text that must be known before anything runs.
    fn known(&mut self, text: &Text, span: Span) -> Option<String> {
        let known = text.pieces().all(|piece| matches!(piece, Piece::Literal(_)));
        if !known {
            let help = "only knobs and case keys have a value before the run";
            self.problems.error(span, "a path or port cannot stand in this value", help);
        }
        known.then(|| text.to_string())
    }

    pub fn one<T: Scalar>(&mut self, value: Option<&Varying<T>>) -> Option<T> {
        let template = value?;
        let text = self.text(template)?;
        T::parse_at(&self.known(&text, template.span)?, template.span, self.problems)
    }

    pub fn list<T: Scalar>(&mut self, values: &[Varying<T>]) -> Vec<T> {
        let mut list = Vec::new();
        for value in values {
            for word in self.words([&**value]).unwrap_or_default() {
                let known = self.known(&word, value.span);
                list.extend(known.and_then(|word| T::parse_at(&word, value.span, self.problems)));
            }
        }
        list
    }

    /// A value inside a longer pattern stands for itself. One that is all of it is the pattern.
    pub fn patterns(&mut self, patterns: &[Varying<Pattern>]) -> Vec<String> {
        let mut valid = Vec::new();
        for template in patterns {
            for pattern in self.pattern_texts(template).unwrap_or_default() {
                if self.valid_patterns.contains(&pattern)
                    || Pattern::parse_at(&pattern, template.span, self.problems).is_some()
                {
                    self.valid_patterns.insert(pattern.clone());
                    valid.push(pattern);
                }
            }
        }
        valid
    }

    fn pattern_texts(&mut self, template: &Template) -> Option<Vec<String>> {
        if let Some(slot) = template.whole() {
            return self.value(slot)?.iter().map(|word| self.known(word, slot.span)).collect();
        }
        let mut pattern = String::new();
        for part in &template.parts {
            match part {
                Part::Literal(literal) => pattern += literal,
                Part::Slot(slot) => {
                    let text = join(&self.value(slot)?);
                    pattern += &regex::escape(&self.known(&text, slot.span)?);
                }
            }
        }
        self.spend(pattern.len()).map(|()| vec![pattern])
    }

    /// A file that the cohort holds, as a path from the cohort.
    pub fn frozen_path(&mut self, template: &Template) -> Option<String> {
        let text = self.text(template)?;
        let inside = text.cohort_path().and_then(|path| Inside::parse(&path).ok());
        // The first three parts are the task's id.
        let path = inside.map(|inside| inside.0).filter(|path| path.split('/').count() > 3);
        if path.is_none() {
            let written = template.literal().unwrap_or("FILE");
            let name = written.rsplit('/').next().unwrap_or(written);
            let help = format!(
                "the cohort must hold the file, so declare it:\n  [sources.data]\n  path = \
                 {written:?}\nand write \"{{{{source.data}}}}/{name}\" here, with no `..`"
            );
            self.problems.error(template.span, "this is not a file under a source or step", help);
        }
        path
    }

    /// `[env]`, overridden by the `env` of each of `layers` in turn.
    pub fn env(&mut self, layers: &[&Run]) -> BTreeMap<String, Option<Text>> {
        let own = layers.iter().flat_map(|run| &run.env);
        let merged: BTreeMap<_, _> = self.manifest.env.iter().chain(own).collect();
        let filled = merged.into_iter().filter_map(|(name, value)| {
            self.spend(name.len() + 64)?;
            let words = self.words(&value.value)?;
            Some((name.clone(), (!words.is_empty()).then(|| join(&words))))
        });
        filled.collect()
    }

    pub fn timeout(&mut self, layers: &[&Run]) -> Option<u64> {
        let written = layers.iter().rev().find_map(|run| run.timeout.as_ref())?;
        let timeout = self.one(Some(written))?.0;
        if timeout == 0 {
            let help = "give it some time, or remove the key for no limit";
            self.problems.error(written.span, "this timeout is zero", help);
        }
        Some(timeout)
    }

    /// The command of the last of `layers`, with the settings of the others where it has none.
    pub fn command(&mut self, layers: &[&Run]) -> Command {
        let run = layers.last().and_then(|run| self.invocation(run));
        let cwd = layers.iter().rev().find_map(|run| run.cwd.as_ref());
        Command {
            run: run.unwrap_or(Invocation::Argv(Vec::new())),
            cwd: cwd.and_then(|cwd| self.text(cwd)),
            env: self.env(layers),
            timeout_ns: self.timeout(layers),
        }
    }

    fn invocation(&mut self, run: &Run) -> Option<Invocation> {
        let Some(command) = &run.command else {
            let written = run.shell.as_ref()?;
            let of_knob = self.script_of_knob(written);
            return self.script(of_knob.as_ref().unwrap_or(written));
        };
        let argv = self.words(&command.list)?;
        if argv.first().is_none_or(|program| *program == Text::default()) {
            let arm = &self.arms.all[self.arm].planned.name;
            let message = format!("this command names no program in the arm `{arm}`");
            self.problems.error(command.span, message, "its first word must not be empty");
        }
        Some(Invocation::Argv(argv))
    }

    /// A knob in `templates` is manifest text, so if it is all of a script, its value is the script.
    fn script_of_knob(&mut self, written: &Script) -> Option<Script> {
        let [ScriptPart::Slot(slot, _)] = &written.parts[..] else { return None };
        let Placeholder::Knob(name) = &slot.value else { return None };
        let Value::String(text) = self.arms.knob(self.arm, name)? else { return None };
        Some(Script::lex(self.arms.templates.get(name.as_str())?.get(text)?, self.problems))
    }

    fn script(&mut self, written: &Script) -> Option<Invocation> {
        let (mut script, mut values) = (String::new(), Vec::new());
        for part in &written.parts {
            let (slot, quoting) = match part {
                ScriptPart::Code(code) => {
                    script += code;
                    continue;
                }
                ScriptPart::Slot(slot, quoting) => (slot, *quoting),
            };
            let words = self.value(slot).unwrap_or_default();
            let words = if quoting == Quoting::Whole { words } else { vec![join(&words)] };
            let references =
                (values.len()..values.len() + words.len()).map(|index| match quoting {
                    Quoting::Whole | Quoting::Bare => format!("\"${{{}}}\"", shell_variable(index)),
                    Quoting::Double => format!("${{{}}}", shell_variable(index)),
                    Quoting::Single => format!("'\"${{{}}}\"'", shell_variable(index)),
                });
            script += &references.collect::<Vec<_>>().join(" ");
            values.extend(words);
        }
        self.spend(script.len())?;
        let mut seen = HashSet::new();
        let programs =
            written.programs.iter().filter_map(|word| self.words([word])?.into_iter().next());
        let programs = programs.filter(|program| seen.insert(program.clone())).collect();
        Some(Invocation::Shell { script, values, programs })
    }

    /// A tool is the same for all arms and cases, so it gets only the fixed part of `[env]`.
    pub fn tools(&mut self) -> BTreeMap<String, Tool> {
        let manifest = self.manifest;
        let fixed = manifest.env.iter().filter(|(_, value)| value.uses().is_empty());
        let mut tools = BTreeMap::new();
        for (name, tool) in &manifest.tools {
            let version = tool.version.as_ref().map(|version| {
                let own = |name: &str| version.0.env.contains_key(name);
                let mut command = self.command(&[&version.0]);
                command
                    .env
                    .retain(|name, _| own(name) || fixed.clone().any(|(key, _)| key == name));
                command
            });
            let path = tool.path.clone().unwrap_or_default();
            tools.insert(name.clone(), Tool { path, sha256: tool.sha256, version });
        }
        self.needs.clear();
        tools
    }
}

fn append(text: &mut Text, more: &Text) {
    for piece in more.pieces() {
        match piece {
            Piece::Literal(literal) => text.push_literal(literal),
            Piece::Late(late) => text.push_late(late),
        }
    }
}

fn join(words: &[Text]) -> Text {
    let mut joined = Text::default();
    for (index, word) in words.iter().enumerate() {
        joined.push_literal(if index == 0 { "" } else { " " });
        append(&mut joined, word);
    }
    joined
}
