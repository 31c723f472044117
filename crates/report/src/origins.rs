//! What a visit or a task ran, and with what: the links of a lineage, for `show` and for the page.

use oneknob_format::cohort;
use oneknob_format::records::{
    Against, CallFrom, Command, Digest, Invocation, Receipt, Setup, SourceSummary, Subject, Target,
    Task, TaskId, Text, Work, shell_variable,
};

use super::words::{self, joined, some_of};

const MOST_CHANGED: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Line {
    pub label: &'static str,
    pub text: String,
    /// It follows the text.
    pub hash: Option<Digest>,
}

fn labelled(label: &'static str, texts: impl IntoIterator<Item = String>) -> Vec<Line> {
    texts.into_iter().map(|text| Line { label, text, hash: None }).collect()
}

/// "step build (opt = 2)".
pub fn title(task: &Task) -> String {
    let kind = match task.work {
        Work::Source(_) => "source",
        Work::Step(_) => "step",
        Work::Layout(_) => "layout of",
    };
    format!("{kind} {}", words::task(task))
}

pub fn task(task: &Task, source: Option<&SourceSummary>, receipt: Option<&Receipt>) -> Vec<Line> {
    let mut lines = labelled("from", source.map(words::source));
    match &task.work {
        Work::Source(_) => {}
        Work::Step(step) => {
            lines.extend(command(&step.command));
            lines.extend(labelled("in a copy of", step.source.clone().map(String::from)));
        }
        Work::Layout(layout) => {
            lines.extend(labelled("relinks", [format!("{} with seed {}", layout.of, layout.seed)]));
        }
    }
    let hash = receipt.and_then(|receipt| receipt.sha256);
    let text = joined([words::outcome(receipt)].into_iter().chain(hash.map(|_| "tree".into())));
    lines.push(Line { label: "outcome", text, hash });
    lines.extend(receipt.into_iter().flat_map(received));
    lines
}

fn received(receipt: &Receipt) -> Vec<Line> {
    let patches = receipt.source.iter().flat_map(|pinned| &pinned.patches);
    let patches =
        patches.map(|it| format!("{} changed {}", it.path, some_of(&it.changed, MOST_CHANGED)));
    let mut lines = labelled("patches", patches);
    for (label, files) in [("tools", &receipt.tools), ("locks", &receipt.locks)] {
        lines.extend(files.iter().map(|(path, hash)| Line {
            label,
            text: format!("{path}, sha256"),
            hash: Some(*hash),
        }));
    }
    let logs = [("stdout", receipt.stdout), ("stderr", receipt.stderr)].into_iter();
    let logs = logs.filter_map(|(name, log)| log.map(|_| cohort::task_log_path(&receipt.id, name)));
    lines.extend(labelled("logs", logs));
    lines.extend(labelled("notes", receipt.notes.iter().cloned()));
    lines
}

/// The tasks that a visit comes from. The setup also needs those that only hold the baseline's side of a check.
pub fn needs(setup: &Setup) -> impl Iterator<Item = &TaskId> {
    setup.needs.iter().filter(|need| {
        let holds = |path: &str| cohort::tree::is_under(path, need);
        let mut rules = setup.rules.iter();
        let theirs =
            rules.clone().any(|rule| matches!(&rule.against, Against::File(f) if holds(f)));
        let is_named =
            || named(setup).concat().iter().filter_map(|it| it.cohort_path()).any(|it| holds(&it));
        !theirs
            || is_named()
            || rules.any(|rule| matches!(&rule.target, Target::Artifact(f) if holds(f)))
    })
}

/// What a visit times.
pub fn subject(setup: &Setup) -> Vec<Line> {
    let mut lines = match &setup.subject {
        Subject::Program(program) => {
            let stdin = labelled("stdin", program.stdin.as_ref().map(words::argument));
            [command(&program.command), stdin].concat()
        }
        Subject::Function(function) => {
            let path = labelled("path", function.path.as_ref().map(words::argument));
            let interpreter = labelled("interpreter", [function.interpreter.to_string()]);
            [labelled("call", [function.call()]), interpreter, path].concat()
        }
        Subject::Entry(entry) => {
            let call = match &entry.call {
                CallFrom::Manifest(call) => call.entry.clone(),
                CallFrom::File(path) => format!("as {path} says"),
            };
            [labelled("library", [entry.library.to_string()]), labelled("entry", [call])].concat()
        }
    };
    let service = setup.service.iter().flat_map(|service| command(&service.command));
    lines.extend(service.map(|line| Line { label: "service", ..line }));
    lines
}

pub fn command(command: &Command) -> Vec<Line> {
    let word = words::argument;
    let mut lines = match &command.run {
        Invocation::Argv(argv) => {
            labelled("command", [Vec::from_iter(argv.iter().map(word)).join(" ")])
        }
        Invocation::Shell { script, values, .. } => {
            let values = values.iter().enumerate();
            let values = values.map(|(i, value)| format!("{}={}", shell_variable(i), word(value)));
            [labelled("shell", script.trim().lines().map(str::to_owned)), labelled("with", values)]
                .concat()
        }
    };
    let variables = command.env.iter().map(|(name, value)| match value {
        Some(value) => format!("{name}={}", word(value)),
        None => format!("{name} unset"),
    });
    lines.extend(labelled("env", variables));
    lines.extend(labelled("cwd", command.cwd.as_ref().map(word)));
    lines
}

/// The words of a visit that name a program or a library, and then those that may name its inputs.
pub fn named(setup: &Setup) -> [Vec<&Text>; 2] {
    let (mut programs, mut inputs) = (Vec::new(), Vec::new());
    let mut commands = Vec::from_iter(setup.service.iter().map(|service| &service.command));
    match &setup.subject {
        Subject::Program(program) => {
            commands.insert(0, &program.command);
            inputs.extend(&program.stdin);
        }
        Subject::Entry(entry) => programs.push(&entry.library),
        Subject::Function(function) => {
            programs.push(&function.interpreter);
            inputs.extend(&function.path);
        }
    }
    for command in commands {
        let (first, rest) = match &command.run {
            Invocation::Argv(argv) => argv.split_at(argv.len().min(1)),
            Invocation::Shell { programs, values, .. } => (&programs[..], &values[..]),
        };
        programs.extend(first);
        inputs.extend(rest.iter().chain(command.env.values().flatten()));
    }
    [programs, inputs]
}
