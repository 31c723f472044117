//! Exit codes, and errors as data. Only the edges turn an error into text: the terminal, and the
//! records of a cohort.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};

/// How a command ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    Done,
    /// A verdict tripped `fail_if` or `fail_beyond`.
    Gate,
    /// Wrong usage or manifest; nothing ran.
    Usage,
    /// A source, step, check or visit failed. Any error of another type ends this way.
    #[default]
    Failed,
    /// A cohort's files are not what oneknob wrote.
    Audit,
    /// A gate or a search ended undecided, and that was to fail.
    Undecided,
    Signal(i32),
}

impl From<Code> for ExitCode {
    fn from(code: Code) -> ExitCode {
        ExitCode::from(match code {
            Code::Done => 0,
            Code::Gate => 1,
            Code::Usage => 2,
            Code::Failed => 3,
            Code::Audit => 4,
            Code::Undecided => 5,
            Code::Signal(signal) => 128 + signal as u8,
        })
    }
}

/// What went wrong, what to do about it, and the exit code that it calls for. It displays as its
/// message alone, so that it can stand inside a longer one; [`Error::rendered`] has the remedies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub help: Vec<String>,
}

impl Error {
    /// Gathers the messages of an error's causes, and the remedies and the code of the one among
    /// them that is an `Error`.
    pub fn of(error: &anyhow::Error) -> Error {
        let typed = error.downcast_ref::<Error>().cloned().unwrap_or_default();
        let code = error.downcast_ref().map_or(typed.code, |it: &Interrupted| Code::Signal(it.0));
        Error { code, message: format!("{error:#}"), help: typed.help }
    }

    pub fn help(mut self, remedy: impl Into<String>) -> Error {
        self.help.push(remedy.into());
        self
    }

    pub fn code(self, code: Code) -> Error {
        Error { code, ..self }
    }

    /// Puts words before the message.
    pub fn after(self, words: impl std::fmt::Display) -> Error {
        Error { message: format!("{words}{}", self.message), ..self }
    }

    /// Rewrites the message and every remedy, as to hide what is private.
    pub fn map(self, rewrite: impl Fn(&str) -> String) -> Error {
        let help = self.help.iter().map(|remedy| rewrite(remedy)).collect();
        Error { message: rewrite(&self.message), help, ..self }
    }

    /// The message, and a line for each remedy.
    pub fn rendered(&self) -> String {
        self.help.iter().fold(self.message.clone(), |text, help| text + "\nhelp: " + help)
    }
}

impl From<String> for Error {
    fn from(message: String) -> Error {
        Error { code: Code::Failed, message, help: Vec::new() }
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Error {
        message.to_owned().into()
    }
}

/// The runner got this signal, and its children have been ended.
#[derive(Debug, thiserror::Error)]
#[error("interrupted by signal {0}")]
pub struct Interrupted(pub i32);

/// Makes an [`Error`]: `error!("cannot read {}", path; help: "name a file")`.
#[macro_export]
macro_rules! error {
    ($text:literal $(, $value:expr)* $(,)? $(; help: $($help:tt)+)?) => {
        $crate::error::Error::from(format!($text $(, $value)*))$(.help(format!($($help)+)))?
    };
}

/// Makes an [`Error`] about a cohort whose files are not what oneknob wrote.
#[macro_export]
macro_rules! damaged {
    ($($error:tt)+) => {
        $crate::error!($($error)+).code($crate::error::Code::Audit)
    };
}

/// Returns an [`Error`] about work that failed.
#[macro_export]
macro_rules! fail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).into())
    };
}

/// Returns an [`Error`] about a request that is refused before anything runs.
#[macro_export]
macro_rules! refuse {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).code($crate::error::Code::Usage).into())
    };
}

pub use {damaged, error, fail, refuse};
