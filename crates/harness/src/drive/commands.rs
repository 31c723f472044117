//! Starting a build tool or a benchmark, and saying how it failed.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use oneknob_format::error::{error, fail};

/// A build tool in `dir`.
pub fn tool(name: &str, dir: &Path) -> Result<Command> {
    let top = std::env::current_dir()?;
    let dir: PathBuf = top.join(dir).components().collect();
    if !dir.is_dir() {
        fail!("this revision has no directory {}", dir.strip_prefix(&top)?.display());
    }
    let mut command = Command::new(name);
    command.env("PWD", &dir).current_dir(dir);
    Ok(command)
}

fn name_of(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string()
}

pub fn cannot_start(command: &Command) -> oneknob_format::error::Error {
    error!("cannot start {}", name_of(command); help: "check that it is installed, and on PATH")
}

pub fn check(command: &Command, status: ExitStatus) -> Result<()> {
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => fail!("{} exited with {code}", name_of(command)),
        (_, signal) => fail!("{} was ended by signal {}", name_of(command), signal.unwrap_or(0)),
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    check(command, status)
}

pub fn stdout_of(command: &mut Command) -> Result<String> {
    let ended = command.stderr(Stdio::inherit()).output().with_context(|| cannot_start(command))?;
    check(command, ended.status)?;
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

/// The stdout of a run whose results are not the visit's. What it prints is shown only if it fails.
pub fn quietly(command: &mut Command) -> Result<String> {
    let ended = command.output().with_context(|| cannot_start(command))?;
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    if !ended.status.success() {
        print!("{stdout}");
        eprint!("{stderr}");
    }
    check(command, ended.status).map(|()| stdout.into_owned())
}
