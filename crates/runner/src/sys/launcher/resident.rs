//! A command that outlives its visits, and is kept off the CPU between them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Exit, Launch, Launcher, sweep, tether};
use crate::sys::usage;

pub struct Resident {
    launcher: Launcher,
    stopped: Stopped,
    /// Of the CPU time that the launcher will report at the end.
    counted_ns: u64,
}

/// Process groups that go on when this is dropped. A stopped process would not end at a SIGTERM.
#[derive(Default)]
struct Stopped(BTreeSet<i32>);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.iter().for_each(|group| _ = sweep::signal(-group, libc::SIGCONT));
    }
}

impl Resident {
    pub fn begin(mut launcher: Launcher, launch: &Launch) -> Result<Resident> {
        launcher.begin(launch)?;
        Ok(Resident { launcher, stopped: Stopped::default(), counted_ns: 0 })
    }

    /// A named pipe to talk to one through, open at both ends so that opening it waits for nobody.
    pub fn pipe(path: &Path) -> Result<File> {
        let open = || {
            let name = CString::new(path.as_os_str().as_bytes())?;
            // SAFETY: the name is a C string that outlives the call.
            if unsafe { libc::mkfifo(name.as_ptr(), 0o600) } != 0 {
                return Err(io::Error::last_os_error());
            }
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
        };
        open().with_context(|| format!("cannot make the pipe {}", path.display()))
    }

    /// Stops all its processes. `group` is the one that it says it is in, and `cpu_ns` what it has
    /// used so far.
    pub fn rest(&mut self, group: i32, cpu_ns: u64) {
        usage::count_as_ours(cpu_ns.saturating_sub(self.counted_ns));
        self.counted_ns = self.counted_ns.max(cpu_ns);
        // The launcher leads a session and a group. In a container, `group` names a stranger.
        let launcher = self.launcher.child.id() as i32;
        // SAFETY: getsid takes any number.
        let is_ours = unsafe { libc::getsid(group) } == launcher;
        let mut groups = BTreeSet::from_iter(is_ours.then_some(group));
        let mut unseen = vec![launcher];
        while let Some(pid) = unseen.pop() {
            unseen.extend(tether::children_of(pid));
            groups.extend(sweep::group_of(pid));
        }
        groups.retain(|group| *group != launcher && sweep::signal(-group, libc::SIGSTOP));
        self.stopped.0.extend(groups);
    }

    pub fn wake(&mut self) {
        self.stopped = Stopped::default();
    }

    /// Ends it, unless it has ended, and tells how it did.
    pub fn stop(mut self) -> Result<Exit> {
        self.wake();
        usage::count_as_ours(self.counted_ns.wrapping_neg());
        self.launcher.stop()
    }
}

/// Becomes readable when the command has ended.
impl AsFd for Resident {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.launcher.socket.as_fd()
    }
}
