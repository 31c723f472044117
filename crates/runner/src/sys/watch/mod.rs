//! Seeing which programs a command starts, and which files they open or test for.
//!
//! A seccomp filter holds each such call until a thread of the runner has read its path. That needs
//! no privilege, sees static programs, and leaves `ptrace` and `LD_PRELOAD` to debuggers and
//! sanitizers. It is no defence against a command that wants to hide.

#[cfg(target_os = "linux")]
pub(super) mod calls;
#[cfg(target_os = "linux")]
mod pipelines;
#[cfg(target_os = "linux")]
mod seccomp;

use std::collections::{BTreeSet, HashSet};
use std::io::{self, PipeWriter};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use super::launcher::{CHILDREN, Launcher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Every program that is started, and every file that is opened or tested for, which costs some microseconds each.
    Files,
    /// Also how each command of a shell's pipeline ends, and which names are made or removed.
    Pipelines,
}

/// A command before a `|` that failed.
#[derive(Debug)]
pub struct FailedHead {
    /// For a part of a script that runs no program of its own, those of its shell.
    pub words: Vec<String>,
    /// `None` if a signal ended it.
    pub exit_code: Option<i32>,
}

/// What a launcher's descendants did. Every path is absolute, and as it was asked for.
#[derive(Debug, Default)]
pub struct Trace {
    pub programs: BTreeSet<PathBuf>,
    /// In the order of their first reads.
    pub readers: Vec<Reader>,
    pub written: HashSet<PathBuf>,
    /// At [`Depth::Pipelines`]: the names that were made or removed in other ways, as by `rename`.
    pub named: HashSet<PathBuf>,
    pub failed_heads: Vec<FailedHead>,
    /// The disk of the launcher's `alive` file was full when a command removed a file.
    pub disk_was_full: bool,
    /// Some call could not be read, so the lists are not whole.
    pub has_gaps: bool,
    /// A setuid program or its like, to which the filter would have denied its rights. The launcher
    /// was stopped before it started, and takes no more commands.
    pub privileged: Option<PathBuf>,
}

/// One thread of one program.
#[derive(Debug, Default)]
pub struct Reader {
    /// The name of the program's file.
    pub program: String,
    /// The words that it was started with, if it is git.
    pub git_words: Vec<String>,
    /// The package that cargo or Go started it for, directly or not.
    pub package: Option<Package>,
    /// What it opened for reading, or tried to, in order.
    pub files: Vec<Arc<Path>>,
    /// What it only asked about, as by `stat`, `access` or `readlink`, or tried to start.
    pub tested: Vec<Arc<Path>>,
    pub written: Vec<Arc<Path>>,
}

impl Reader {
    /// Whether it is git, asked only to describe a repository, as build tools do to stamp a version.
    pub fn only_describes_repository(&self) -> bool {
        const DESCRIBING: &str = "branch config describe ls-files name-rev remote rev-list rev-parse \
                                  shortlog show-ref status submodule symbolic-ref tag update-index";
        const WITHOUT_CONTENTS: &str = "-s --exit-code --name-only --name-status --no-patch --numstat \
                                        --quiet --shortstat --stat";
        let mut words = self.git_words.iter().skip(1).map(String::as_str);
        let command = loop {
            match words.next() {
                Some("-c" | "-C" | "--git-dir" | "--work-tree") => _ = words.next(),
                Some(flag) if flag.starts_with('-') => {}
                command => break command.unwrap_or_default(),
            }
        };
        let is_among = |word: &str, list: &str| list.split(' ').any(|it| it == word);
        match command {
            "diff-files" | "diff-index" | "log" => {
                !words.any(|word| is_among(word, "-p -u --patch"))
            }
            "diff" | "show" => words.any(|word| is_among(word, WITHOUT_CONTENTS)),
            _ => is_among(command, DESCRIBING),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Package {
    Cargo(String),
    Go {
        path: String,
        /// The program's own. Those of Go's compiler tell which entry of Go's cache it makes.
        arguments: Vec<String>,
    },
}

/// Gets each path that a command is about to open or test for. The command waits meanwhile.
pub type Supplier = Box<dyn FnMut(&Path) + Send>;

/// The thread that answers for one launcher's filter.
pub struct Watch {
    log: Arc<Mutex<Log>>,
    /// The thread ends when the pipe is closed.
    thread: Option<(PipeWriter, JoinHandle<()>)>,
}

#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Log {
    trace: Trace,
    /// Indices into the trace's readers, by thread id.
    threads: std::collections::HashMap<u32, usize>,
    /// One copy of each path, since every compiler reads the same headers.
    paths: HashSet<Arc<Path>>,
    stopper: Option<super::launcher::Stopper>,
    supplier: Option<Supplier>,
    alive: PathBuf,
    #[cfg(target_os = "linux")]
    pipelines: Option<pipelines::Pipelines>,
}

impl Watch {
    /// A launcher whose commands are watched. It must be dropped before its watch.
    pub fn launcher(alive: &Path, depth: Depth) -> Result<(Launcher, Watch)> {
        // Without it, a launcher has to open files to find its children, which it cannot do unanswered.
        std::fs::metadata(CHILDREN).context(CHILDREN)?;
        let (ended, end) = io::pipe()?;
        let log = Arc::new(Mutex::new(Log { alive: alive.to_owned(), ..Log::default() }));
        let (filtered, serve) = platform(depth, ended, log.clone())?;
        let watch = Watch { log, thread: Some((end, std::thread::Builder::new().spawn(serve)?)) };
        // A filter belongs to one thread and its children, so the runner's others stay free of it.
        let start = || {
            filtered()
                .map_err(Into::into)
                .and_then(|listener| Launcher::start_watched(alive, listener))
        };
        let launcher = std::thread::scope(|scope| scope.spawn(start).join());
        let launcher = launcher.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        watch.log.lock().unwrap_or_else(PoisonError::into_inner).stopper =
            Some(launcher.stopper()?);
        Ok((launcher, watch))
    }

    /// Lets `supplier` put files in place as they are asked for, until the next [`Watch::take`].
    pub fn supply(&self, supplier: Supplier) {
        self.log.lock().unwrap_or_else(PoisonError::into_inner).supplier = Some(supplier);
    }

    /// All that was seen since the last call.
    pub fn take(&self) -> Trace {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        log.threads.clear();
        log.paths.clear();
        log.supplier = None;
        #[cfg(target_os = "linux")]
        if let Some(pipelines) = &mut log.pipelines {
            log.trace.failed_heads = std::mem::take(pipelines).failures();
        }
        std::mem::take(&mut log.trace)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((end, thread)) = self.thread.take() {
            drop(end);
            let _ = thread.join();
        }
    }
}

#[cfg(target_os = "linux")]
use seccomp::platform;

#[cfg(not(target_os = "linux"))]
type Halves = (fn() -> io::Result<i32>, fn());

#[cfg(not(target_os = "linux"))]
fn platform(_: Depth, _: io::PipeReader, _: Arc<Mutex<Log>>) -> io::Result<Halves> {
    Err(io::ErrorKind::Unsupported.into())
}
