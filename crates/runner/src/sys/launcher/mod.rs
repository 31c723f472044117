//! Starts commands through a small process that owns the clock, the timeout and the clean-up.
//!
//! A child's peak memory counts that of whoever spawned it, and a runner that is killed cannot clean
//! up after itself. So the runner executes itself again as a launcher, which stays small and ends
//! all its descendants when the runner goes away.

mod charge;
mod observer;
mod resident;
mod ring;
mod serve;
mod slicer;
mod small;
mod spawn;
mod steering;
mod sweep;
mod tether;
mod threads;
mod wait;
mod wire;

pub use resident::Resident;
pub use serve::serve_if_asked;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::error::Interrupted;
use oneknob_harness::programs::{find_program, own_executable};
use rustix::event::{PollFd, PollFlags, poll};

use super::{perf, signals, usage};

const ARGUMENT: &str = "__launcher";
/// Its last argument, if it is to keep its resident memory small.
const SMALL: &str = "small";

/// What to run, with nothing left to look up.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// An absolute path.
    pub program: PathBuf,
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub timeout: Option<Duration>,
}

impl Process {
    /// The `PATH` that the process gets.
    pub fn search_path(&self) -> &OsStr {
        let own = self.env.iter().find(|(name, _)| name == "PATH");
        own.map_or("/usr/bin:/bin".as_ref(), |(_, value)| value)
    }

    /// The program that the process would start by this name.
    pub fn find(&self, name: &OsStr) -> Option<PathBuf> {
        find_program(name, self.search_path(), &self.cwd)
    }
}

/// A process with its surroundings.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub process: &'a Process,
    /// Variables beyond the process's own.
    pub extra_env: &'a [(OsString, OsString)],
    pub stdin: Option<&'a Path>,
    /// Must be absent or empty: truncating a file makes ext4 flush it when it is closed.
    pub stdout: &'a Path,
    pub stderr: &'a Path,
    /// Empty for any CPU.
    pub cpus: &'a [u32],
    /// At most two.
    pub counters: &'a [perf::Event],
    /// The bytes that stdout, stderr and each of `outputs` may grow to.
    pub max_output: u64,
    pub outputs: &'a [PathBuf],
    pub manner: Manner<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Manner<'a> {
    #[default]
    Whole,
    /// Whole, and looked at for `waited_ns` and `total_rss`. That disturbs it a little.
    Observed,
    /// In slices of this `length`, as one `among` several commands. Its turns come through the named
    /// pipe `own`, and go on through `next`.
    Sliced { length: Duration, among: u32, is_first: bool, own: &'a Path, next: &'a Path },
}

/// What a command waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Clock,
    Disk,
    Lock,
    Server,
}

impl Cause {
    const ALL: [Cause; 4] = [Cause::Clock, Cause::Disk, Cause::Lock, Cause::Server];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signaled(i32),
    TimedOut,
    /// It wrote more than this many bytes to one place. What it wrote there has been cut short.
    Overflowed(u64),
    /// Ended at our request.
    #[default]
    Stopped,
    /// With the `errno` of the part that failed.
    NotStarted(Part, i32),
}

/// The parts of starting a command that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Directory,
    Stdin,
    Logs,
    Cpus,
    Counters,
    Program,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    pub ending: Ending,
    /// It left processes running, which have been ended.
    pub leftover: bool,
    /// In slices, the time that it is charged for them.
    pub wall_ns: u64,
    /// These three take in every descendant, whether its parent waited for it or not.
    pub user_ns: u64,
    pub sys_ns: u64,
    pub max_rss: u64,
    pub has_stdout: bool,
    pub has_stderr: bool,
    /// For each counter; `None` if the kernel did not keep it running all the time.
    pub counts: [Option<u64>; 2],
    pub slices: u64,
    /// The part of that charge which may be too much, since short-lived threads overlapped unseen.
    pub doubtful_ns: u64,
    /// What was left out of that charge for threads that were ready side by side, but had no CPUs for it.
    pub guessed_ns: u64,
    /// If it was observed or sliced: the part of `wall_ns` in which none of its threads could run.
    pub waited_ns: u64,
    pub waited_for: Cause,
    /// If it was observed: the peak memory of all its processes together.
    pub total_rss: u64,
}

pub struct Launcher {
    child: Child,
    socket: UnixStream,
}

impl Launcher {
    /// The launcher holds a shared lock on `alive` until the last of its descendants is gone.
    pub fn start(alive: &Path) -> Result<Launcher> {
        Launcher::start_as(alive, |_| {})
    }

    /// The same for commands whose peak memory is measured. It takes longer to start.
    pub fn start_small(alive: &Path) -> Result<Launcher> {
        Launcher::start_as(alive, |command| _ = command.arg(SMALL))
    }

    /// The same on a thread whose system calls wait for an answer on the descriptor `listener`.
    ///
    /// Were the runner killed while the new process still had a copy of that, it would wait in
    /// `execve` for ever. It closes the lower ones too, so that no two keep each other waiting.
    pub fn start_watched(alive: &Path, listener: RawFd) -> Result<Launcher> {
        let let_go = move || {
            for descriptor in 3..=listener {
                // SAFETY: `execve` would close these in a moment, and nothing uses them before.
                unsafe {
                    if libc::fcntl(descriptor, libc::F_GETFD) == libc::FD_CLOEXEC {
                        libc::close(descriptor);
                    }
                }
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls.
        Launcher::start_as(alive, |command| unsafe {
            command.pre_exec(let_go);
        })
    }

    fn start_as(alive: &Path, prepare: impl FnOnce(&mut Command)) -> Result<Launcher> {
        let start = || -> io::Result<Launcher> {
            let (socket, theirs) = UnixStream::pair()?;
            let mut command = Command::new(own_executable()?);
            command.arg(ARGUMENT).arg(alive).stdin(OwnedFd::from(theirs));
            prepare(command.stdout(OwnedFd::from(signals::lifeline()?)));
            Ok(Launcher { child: command.spawn()?, socket })
        };
        start().context("cannot start the launcher")
    }

    /// Runs a command to its end. When this returns, none of its processes is left.
    pub fn run(&mut self, launch: &Launch) -> Result<Exit> {
        self.begin(launch)?;
        await_bytes(&self.socket);
        self.end()
    }

    /// Runs commands that take turns, each in its own launcher. After an error, the launchers must be dropped.
    pub fn run_together(launches: &mut [(&mut Launcher, Launch)]) -> Result<Vec<Exit>> {
        // The first starts at once, and must not be left stopped for want of the others.
        launches.iter_mut().rev().try_for_each(|(launcher, launch)| launcher.begin(launch))?;
        let mut exits = vec![None; launches.len()];
        while exits.iter().any(Option::is_none) {
            // Whichever one dies leaves the others waiting for their turns.
            let open = launches.iter().zip(&exits).filter(|(_, exit)| exit.is_none());
            let sockets =
                open.map(|((launcher, _), _)| PollFd::new(&launcher.socket, PollFlags::IN));
            let _ = poll(&mut Vec::from_iter(sockets), None);
            for ((launcher, _), exit) in launches.iter_mut().zip(&mut exits) {
                if exit.is_none() && launcher.has_ended() {
                    *exit = Some(launcher.end()?);
                }
            }
        }
        Ok(exits.into_iter().flatten().collect())
    }

    fn end(&mut self) -> Result<Exit> {
        let exit = self.reply()?;
        if exit.ending == Ending::Stopped {
            // Someone signalled the launcher itself, as a cluster does to end a job.
            return Err(Interrupted(libc::SIGTERM).into());
        }
        Ok(exit)
    }

    /// Starts a command that [`Launcher::stop`] will end.
    pub fn begin(&mut self, launch: &Launch) -> Result<()> {
        let request = wire::encode(launch)?;
        signals::check()?;
        let sent = self.socket.write_all(&request);
        signals::check()?;
        sent.context("the launcher has died")
    }

    /// Whether the command that was begun has ended by itself.
    pub fn has_ended(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut socket, Some(&Default::default())).is_ok_and(|ready| ready > 0)
    }

    /// Ends the command that was begun, unless it has ended, and tells how it did.
    pub fn stop(mut self) -> Result<Exit> {
        self.socket.shutdown(Shutdown::Write)?;
        self.reply()
    }

    pub fn stopper(&self) -> io::Result<Stopper> {
        self.socket.try_clone().map(Stopper)
    }

    fn reply(&mut self) -> Result<Exit> {
        let mut reply = [0; wire::REPLY_BYTES];
        let received = self.socket.read_exact(&mut reply);
        signals::check()?;
        received.context("the launcher has died")?;
        let (exit, cpu_ns) = wire::decode_reply(&reply);
        usage::count_as_ours(cpu_ns);
        Ok(exit)
    }
}

/// A `read` would do, but Linux also wakes that when the other side takes what this one has sent.
fn await_bytes(socket: impl AsFd) {
    let _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], None);
}

/// Lets another thread end a launcher's command, and the launcher with it.
pub struct Stopper(UnixStream);

impl Stopper {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub fn stop(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// The children of the calling thread.
pub(super) const CHILDREN: &str = "/proc/thread-self/children";
