//! Starting a study's commands: their surroundings, their tools, and the records of what they did.

pub mod command;
pub mod desk;
pub mod ledger;
pub mod patterns;
pub mod progress;
pub mod store;
pub mod study;
pub mod toolbox;

use anyhow::Result;

use crate::sys::disk;
use desk::Trouble;

/// Why a visit failed, with what to show the user beyond what is recorded.
pub struct Failed {
    pub trouble: Trouble,
    pub details: String,
}

impl From<Trouble> for Failed {
    fn from(trouble: Trouble) -> Failed {
        Failed { trouble, details: String::new() }
    }
}

/// The outer error is the runner's own trouble, and the inner one the visit's.
pub type Outcome<T = ()> = Result<Result<T, Failed>>;

/// The words of an error that is the task's fault. A full disk or a signal is not.
pub fn blame(error: anyhow::Error) -> Result<String> {
    crate::sys::signals::check()?;
    if disk::lacks_room(&error) { Err(error) } else { Ok(format!("{error:#}")) }
}

