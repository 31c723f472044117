//! Two advisory locks: one keeps a user's runs from disturbing each other's timing, and one keeps
//! two runners out of one cohort.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::error::fail;

use super::signals;

/// Names another lock file, or holds [`INHERITED`].
pub const VARIABLE: &str = "ONEKNOB_LOCK";
/// Tells a nested run that the run around it holds the lock.
pub const INHERITED: &str = "inherited";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Builds, checks and hashing, which may overlap each other.
    Work,
    /// Timed visits, which overlap nothing.
    Timing,
}

/// The user's claim on this machine.
pub struct Machine {
    /// The lock, and a turnstile before it so that a steady stream of work cannot starve timing.
    files: Option<[File; 2]>,
}

impl Machine {
    pub fn open() -> Result<Machine> {
        let path = match std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
            Some(value) if value == INHERITED => return Ok(Machine::unclaimed()),
            Some(path) => PathBuf::from(path),
            None => own_directory()?.join("lock"),
        };
        let open = |path: &Path| {
            OpenOptions::new().read(true).append(true).create(true).open(path).with_context(|| {
                format!("cannot open the lock {}; {VARIABLE} can name another", path.display())
            })
        };
        Ok(Machine { files: Some([open(&path)?, open(&path.with_extension("turn"))?]) })
    }

    /// For when someone else keeps the machine free, such as a cluster's scheduler.
    pub fn unclaimed() -> Machine {
        Machine { files: None }
    }

    /// Gives up the present claim and waits for the new one. `waiting` is called if there is a wait.
    pub fn claim(&self, purpose: Purpose, waiting: impl FnOnce()) -> Result<()> {
        let Some([lock, turnstile]) = &self.files else { return Ok(()) };
        let mut waiting = Some(waiting);
        let mut wait = |attempt: &dyn Fn() -> Result<(), TryLockError>| {
            persist(attempt, || waiting.take().map_or((), |waiting| waiting()))
        };
        lock.unlock()?;
        wait(&|| turnstile.try_lock())?;
        let claimed = wait(&|| match purpose {
            Purpose::Work => lock.try_lock_shared(),
            Purpose::Timing => lock.try_lock(),
        });
        turnstile.unlock()?;
        claimed
    }
}

/// Tries until the lock is had. A blocking call would not notice Ctrl-C.
fn persist(
    attempt: &dyn Fn() -> Result<(), TryLockError>,
    mut waiting: impl FnMut(),
) -> Result<()> {
    loop {
        match attempt() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot take a lock"),
            Err(TryLockError::WouldBlock) => waiting(),
        }
        signals::check()?;
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A fixed place, since `TMPDIR` differs between the shells of one user.
fn own_directory() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let path = PathBuf::from(format!("/tmp/oneknob-{user}"));
    let _ = fs::DirBuilder::new().mode(0o700).create(&path);
    if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir() && found.uid() == user) {
        fail!(
            "{} is not a directory of yours",
            path.display();
            help: "set {VARIABLE} to a file to lock"
        );
    }
    Ok(path)
}

/// Takes a file for as long as the returned handle lives, unless another process has it.
pub fn try_exclusive(path: &Path) -> io::Result<Option<File>> {
    let file = OpenOptions::new().append(true).create(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Waits until no process holds a lock on the file, if there is such a file.
pub fn await_release(path: &Path) -> Result<()> {
    match OpenOptions::new().append(true).open(path) {
        Ok(file) => persist(&|| file.try_lock(), || {}),
        Err(_) => Ok(()),
    }
}
