//! What oneknob does on the machine that `rerun --on` names, in the directory that was made for it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, is_cohort, tree};
use oneknob_format::error::Code;
use oneknob_format::records::Expansion;
use oneknob_format::text::plain;
use oneknob_harness::programs::own_executable;
use serde::{Deserialize, Serialize};

use crate::pack::{self, Omit, Secrets, Tools};

/// The line on stdout after which the pack of the rerun follows.
pub const END_OF_CHATTER: &str = "oneknob: the cohort follows";

const REQUEST: &str = "request.json";
const PARENT: &str = "parent";
const RERUN: &str = "rerun";
const PACK: &str = "pack.tar.zst";
/// The stderr of the runner, which holds a lock on it for as long as it lives.
const LOG: &str = "log";

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Those of `rerun`.
    pub flags: Vec<String>,
    /// The variables in `pass_env` that are set where the rerun was asked for.
    pub variables: Vec<String>,
}

/// On the host of `rerun --on`: take in a cohort, or see its rerun through
#[derive(clap::Subcommand)]
pub enum Step {
    /// Read a request and then a pack from stdin
    Receive,
    /// Start or resume the rerun unless it runs, pass on its progress, and print its pack
    Attend,
}

impl Step {
    pub fn run(self) -> Result<Code> {
        match self {
            Step::Receive => receive().map(|()| Code::Done),
            Step::Attend => attend(),
        }
    }
}

fn receive() -> Result<()> {
    let (mut stdin, mut line) = (io::stdin().lock(), String::new());
    stdin.read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;
    io::copy(&mut stdin, &mut File::create(PACK)?)?;
    let unlimited = Expansion { max_size: Some(u64::MAX), max_entries: Some(u64::MAX) };
    pack::unpack(PACK.as_ref(), unlimited, PARENT.as_ref())?;
    fs::remove_file(PACK)?;
    let unset = Vec::from_iter(
        request.variables.iter().filter(|it| std::env::var_os(it).is_none()).cloned(),
    );
    if !unset.is_empty() {
        crate::cli::warn(&format!(
            "the host does not set {}, which `pass_env` names; give a value with `--set env.NAME=VALUE`",
            plain(&unset.join(", "))
        ));
    }
    Ok(fs::write(REQUEST, line)?)
}

fn attend() -> Result<Code> {
    let is_sealed = || Cohort::at(RERUN.as_ref()).is_ok_and(|cohort| cohort.is_sealed());
    let log = OpenOptions::new().append(true).create(true).open(LOG)?;
    let mut unread = File::open(LOG)?;
    unread.seek(SeekFrom::End(0))?;
    let runner = match is_free(&log)? && !is_sealed() {
        true => Some(start(log)?),
        false => {
            drop(log);
            None
        }
    };
    loop {
        let has_ended = is_free(&unread)?;
        // This fails once the connection is lost, and the runner then goes on alone.
        io::copy(&mut unread, &mut io::stderr())?;
        if has_ended {
            break;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    unread.unlock()?;
    if !is_sealed() {
        let code = runner.map(|mut runner| runner.wait()).transpose()?.and_then(|it| it.code());
        let was_refused = code == Some(2) && !is_cohort(RERUN.as_ref());
        return Ok(if was_refused { Code::Usage } else { Code::Failed });
    }
    if !Path::new(PACK).exists() {
        let cohort = Cohort::open(RERUN.as_ref())?;
        pack::pack(&cohort, Omit::default(), Secrets::Allow, Tools::None, PACK.as_ref())?;
    }
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "\n{END_OF_CHATTER}")?;
    io::copy(&mut File::open(PACK)?, &mut stdout)?;
    Ok(stdout.flush().map(|()| Code::Done)?)
}

/// Takes the lock on the log, unless a runner has it.
fn is_free(log: &File) -> Result<bool> {
    match log.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock the log"),
    }
}

/// The runner inherits the lock with the `log`, and nothing of the connection.
fn start(log: File) -> Result<Child> {
    let Request { flags, .. } = serde_json::from_slice(&fs::read(REQUEST)?)?;
    let (mut command, here) = (Command::new(own_executable()?), std::env::current_dir()?);
    if is_cohort(RERUN.as_ref()) {
        let of_pace = flags.iter().filter(|it| *it == "--quiet" || it.starts_with("--jobs="));
        command.arg("resume").arg(here.join(RERUN)).args(of_pace);
    } else {
        tree::remove(RERUN.as_ref())?;
        command.arg("rerun").arg(here.join(PARENT)).arg("--out").arg(here.join(RERUN)).args(flags);
    }
    // A path in a flag starts at the home directory, as it would in any command over ssh.
    command.current_dir(std::env::home_dir().unwrap_or(here));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
    command.spawn().context("cannot start the runner")
}
