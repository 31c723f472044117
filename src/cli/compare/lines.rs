//! From a line that a user typed to the command of a manifest.

use anyhow::Result;
use oneknob_format::error::{error, refuse};
use oneknob_format::text::plain;
use oneknob_study::manifest::{
    Part, Run, Split, Template, Unsplittable, escaped_from_home, split_words,
};

use super::Parameters;

const SHELLS: [&str; 14] = [
    "sh", "bash", "zsh", "dash", "ash", "ksh", "mksh", "yash", "fish", "csh", "tcsh", "nu",
    "elvish", "pwsh",
];

/// Words that only a shell can run.
const BUILT_IN: [&str; 16] = [
    "!", ".", ":", "alias", "cd", "command", "eval", "exec", "exit", "export", "read", "set",
    "source", "type", "ulimit", "wait",
];

/// A command as manifest text, which may become a knob's value or a branch of a script.
#[derive(Clone, PartialEq)]
pub enum Line {
    Words(Vec<String>),
    Script(String),
}

impl From<Line> for Run {
    fn from(line: Line) -> Run {
        match line {
            Line::Words(words) => Run::words(words),
            Line::Script(script) => Run::script(script),
        }
    }
}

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

    /// A shell with options for how it runs a script counts. With any other word it is a command.
    pub fn is_named_by(word: &str) -> bool {
        let mut words = word.split_whitespace();
        let name = words.next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let mut takes_name = false;
        let is_option = |word: &str| {
            let letters = word.strip_prefix(['-', '+']).filter(|it| !it.is_empty());
            let is_short = letters.is_some_and(|it| it.chars().all(|c| "efilpuxEoO".contains(c)));
            let is_long = word.starts_with("--no") || ["--posix", "--login"].contains(&word);
            let is_named =
                std::mem::replace(&mut takes_name, is_short && word.ends_with(['o', 'O']));
            is_named || is_short || is_long
        };
        ["none", "default"].contains(&word) || SHELLS.contains(&name) && words.all(is_option)
    }

    /// `line` as a manifest's command.
    pub fn run(&self, line: &str, parameters: &Parameters) -> Result<Line> {
        if line.trim().is_empty() {
            refuse!("one of the commands is empty"; help: "`true` is a command that does nothing");
        }
        if ["$HYPERFINE_ITERATION", "${HYPERFINE_ITERATION"].iter().any(|it| line.contains(it)) {
            refuse!(
                "{line}: no run is told its number, so that all runs do the same work";
                help: "leave it out; the cohort keeps each run's output, and --show-output prints it"
            );
        }
        match self {
            Shell::Strict => Ok(Line::Script(parameters.template(line))),
            Shell::Named(shell) => {
                stays_text(line, parameters)?;
                let words = shell.iter().map(|word| escaped_from_home(word));
                Ok(Line::Words(words.chain(["-c".into(), parameters.template(line)]).collect()))
            }
            Shell::AsNeeded if why_needed(line, false).is_some() => {
                Shell::sh().run(line, parameters)
            }
            Shell::AsNeeded | Shell::None => {
                warn_of_spaced_values(line, parameters);
                Ok(Line::Words(words(line)?.iter().map(|it| parameters.template(it)).collect()))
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

/// What in the line only a shell can run. `expanding` counts `*`, `~`, `$` and their like too.
pub fn why_needed(line: &str, expanding: bool) -> Option<String> {
    match split(line) {
        Ok(Split { words, special, .. }) => {
            let first = words.first().and_then(Template::literal);
            let built_in = first.filter(|it| BUILT_IN.contains(it)).map(|it| format!("`{it}`"));
            built_in.or(special.filter(|_| expanding).map(|c| format!("`{c}`")))
        }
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
    if let Some(c) = split.special {
        let warning = error!(
            "{}: no shell runs this, so its `{c}` is not expanded",
            plain(line);
            help: "pass --shell=sh, or put it in single quotes to keep it"
        );
        crate::cli::warn(&warning.rendered());
    }
    Ok(split.words.iter().filter_map(Template::literal).map(Into::into).collect())
}

pub fn is_one_word(value: &str) -> bool {
    !value.is_empty() && !value.contains(char::is_whitespace)
}

/// hyperfine fills a value in and then splits the line, so there it may be several words, or none.
fn warn_of_spaced_values(line: &str, parameters: &Parameters) {
    for (name, values) in parameters.used_in(line) {
        let is_bare = line.split_whitespace().any(|word| word == format!("{{{name}}}"));
        if let Some(value) = values.iter().find(|it| is_bare && !is_one_word(it)) {
            let warning = error!(
                "the value `{}` of `{name}` is passed as one word",
                plain(value);
                help: "--shell=sh splits it, in place of any -N; '\"{{{name}}}\"' says that it is meant"
            );
            crate::cli::warn(&warning.rendered());
        }
    }
}

/// Refuses a value that a shell would take for code, unless it stands for the whole command.
pub fn stays_text(script: &str, parameters: &Parameters) -> Result<()> {
    let is_part = |(name, _): &&(String, _)| script.trim() != format!("{{{name}}}");
    for (name, values) in parameters.used_in(script).filter(is_part) {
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
