//! From a line that a user typed to the command of a manifest.

use anyhow::Result;

use super::Parameters;
use crate::draft::{Run, literal};
use crate::error::{error, refuse};
use crate::manifest::{Part, Split, Template, Unsplittable, split_words};
use crate::text::plain;

const SHELLS: [&str; 14] = [
    "sh", "bash", "zsh", "dash", "ash", "ksh", "mksh", "yash", "fish", "csh", "tcsh", "nu",
    "elvish", "pwsh",
];

#[derive(Clone, PartialEq)]
pub enum Shell {
    /// None, unless a line needs one.
    AsNeeded,
    None,
    /// The manifest's own `sh -e`, in which a parameter stays one word.
    Strict,
    /// The words before `-c`. A parameter is part of the script's text, as in hyperfine.
    Named(Vec<String>),
}

impl Shell {
    pub fn of(flag: &Option<Option<String>>, none: bool) -> Result<Shell> {
        Ok(match flag.as_ref().map(Option::as_deref) {
            None if none => Shell::None,
            None => Shell::AsNeeded,
            Some(None) => Shell::Strict,
            Some(Some("none")) => Shell::None,
            Some(Some("default")) => Shell::sh(),
            Some(Some(line)) => match shlex::split(line).filter(|words| !words.is_empty()) {
                Some(words) => Shell::Named(words),
                None => refuse!("`{line}` names no shell"; help: "write, say, `--shell=bash`"),
            },
        })
    }

    pub fn sh() -> Shell {
        Shell::Named(vec!["sh".into()])
    }

    /// A shell with options counts, and one with a script to run is a command.
    pub fn is_named_by(word: &str) -> bool {
        let mut words = word.split_whitespace();
        let name = words.next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        ["none", "default"].contains(&word)
            || SHELLS.contains(&name) && words.all(|it| it.starts_with('-') && it != "--version")
    }

    /// `line` as a manifest's command.
    pub fn run(&self, line: &str, parameters: &Parameters) -> Result<Run> {
        if line.trim().is_empty() {
            refuse!("one of the commands is empty"; help: "`true` is a command that does nothing");
        }
        if line.contains("HYPERFINE_ITERATION") {
            refuse!(
                "{line}: no run is told its number, so that all runs do the same work";
                help: "leave it out; the cohort keeps each run's output, and --show-output prints it"
            );
        }
        match self {
            Shell::Strict => Ok(Run::script(parameters.template(line))),
            Shell::Named(shell) => {
                stays_text(line, parameters)?;
                let words = shell.iter().map(|word| literal(word));
                Ok(Run::words(words.chain(["-c".into(), parameters.template(line)]).collect()))
            }
            Shell::AsNeeded if why_needed(line, false).is_some() => {
                Shell::sh().run(line, parameters)
            }
            Shell::AsNeeded | Shell::None => {
                Ok(Run::words(words(line)?.iter().map(|it| parameters.template(it)).collect()))
            }
        }
    }

    /// The words that run a script outside the study.
    pub fn words(&self, line: &str) -> Result<Vec<String>> {
        Ok(match self {
            Shell::None => words(line)?,
            Shell::Strict => ["sh", "-e", "-c", line].map(Into::into).into(),
            Shell::AsNeeded => ["sh", "-c", line].map(Into::into).into(),
            Shell::Named(shell) => [&shell[..], &["-c".into(), line.into()]].concat(),
        })
    }
}

fn split(line: &str) -> Result<Split, Unsplittable> {
    split_words(&Template { parts: vec![Part::Literal(line.into())], ..Template::default() })
}

/// What in the line only a shell can run. `expanding` counts `*`, `~` and `$` too.
pub fn why_needed(line: &str, expanding: bool) -> Option<String> {
    match split(line) {
        Ok(split) => split.unexpanded.filter(|_| expanding).map(|c| format!("`{c}`")),
        Err(Unsplittable::Operator(c)) => Some(format!("`{c}`")),
        Err(Unsplittable::LineBreak) => Some("line break".into()),
        Err(Unsplittable::Assignment) => Some("assignment".into()),
        Err(_) => None,
    }
}

fn words(line: &str) -> Result<Vec<String>> {
    let split = match split(line) {
        Ok(split) => split,
        Err(error @ Unsplittable::OpenQuote(_)) => refuse!("{line}: {error}"; help: "close it"),
        Err(error) => refuse!("{line}: {error}"; help: "leave out -N and --shell=none"),
    };
    if let Some(c) = split.unexpanded {
        let warning = error!(
            "{}: no shell runs this, so its `{c}` is not expanded",
            plain(line);
            help: "pass --shell, or quote it to keep it"
        );
        crate::cli::warn(&warning.rendered());
    }
    Ok(split.words.iter().filter_map(Template::literal).map(Into::into).collect())
}

/// Refuses a value that a shell would take for code.
pub fn stays_text(script: &str, parameters: &Parameters) -> Result<()> {
    for (name, values) in parameters.used_in(script) {
        if let Some(value) =
            values.iter().find(|it| it.contains(|c| "$`;|&<>()'\"\\\n".contains(c)))
        {
            refuse!(
                "the shell would run the value `{value}` of `{name}` as code";
                help: "a bare --shell keeps each value as text; to run it, write it as a command"
            );
        }
    }
    Ok(())
}
