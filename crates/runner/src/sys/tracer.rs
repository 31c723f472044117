//! Following a command with `ptrace`: the paths that its processes use, and the functions that they enter.
//!
//! Each function gets a breakpoint that is taken out when it is first hit, so the command soon runs at
//! its own speed. A [watch](super::watch) cannot serve here, since the step that traces is itself watched.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod paths;

/// A process that writes to this descriptor, which none has, speaks to the [`Observer`].
pub const MESSAGES: i32 = -7453;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It was opened, or that was tried.
    Opened,
    Tested,
    Listed,
    /// It was renamed, or something was renamed to it.
    Moved,
    /// The kernel loaded it as a program or an interpreter.
    Started,
    /// It was opened, and then mapped as code.
    Loaded,
}

pub trait Observer {
    /// The path is absolute, and as it was asked for.
    fn note(&mut self, path: &Path, how: Use);

    /// The offsets in a file at which functions start, in rising order.
    fn breakpoints(&self, file: &Path) -> &[u64];

    fn entered(&mut self, file: &Path, offset: u64);

    /// It made a system call, for which it was stopped twice.
    fn called(&mut self);

    fn message(&mut self, text: &str);

    /// The command did something whose effects cannot be followed.
    fn doubt(&mut self, why: &str);
}

/// Runs a command to its end, and leaves none of its processes. The caller must have no other children.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn follow(
    command: &mut Command,
    timeout: Option<Duration>,
    observer: &mut dyn Observer,
) -> Result<ExitStatus> {
    linux::follow(command, timeout, observer)
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub fn follow(_: &mut Command, _: Option<Duration>, _: &mut dyn Observer) -> Result<ExitStatus> {
    anyhow::bail!("only on Linux on x86-64 can a command be traced")
}
