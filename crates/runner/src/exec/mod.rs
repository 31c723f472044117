//! Starting a study's commands: their surroundings, their tools, and the records of what they did.

pub mod command;
pub mod command_runner;
pub mod compile_caches;
pub mod environment;
pub mod git_fence;
pub mod hashed_files;
pub mod ledger;
pub mod outside;
pub mod patterns;
mod pipes;
pub mod progress;
pub mod replaced_tools;
pub mod store;
pub mod study;
pub mod toolbox;
pub mod toolchains;
pub mod versions;

use anyhow::Result;
use oneknob_format::error::Error;

use crate::sys::disk;
use command_runner::Trouble;

/// Why a visit failed, with what to show the user beyond what is recorded.
pub struct Failed {
    pub trouble: Trouble,
    pub details: Error,
}

impl From<Trouble> for Failed {
    fn from(trouble: Trouble) -> Failed {
        Failed { trouble, details: Error::default() }
    }
}

/// The outer error is the runner's own trouble, and the inner one the visit's.
pub type Outcome<T = ()> = Result<Result<T, Failed>>;

/// The words of an error that is the task's fault. A full disk or a signal is not.
pub fn blame(error: anyhow::Error) -> Result<Error> {
    crate::sys::signals::check()?;
    if disk::lacks_room(&error) { Err(error) } else { Ok(Error::of(&error)) }
}
