//! Ending the launcher's descendants, and no other process.
//!
//! On Linux every orphan becomes the launcher's child, so its children are all there is to find,
//! even after `setsid`. Elsewhere only the command's process group can be reached.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::CHILDREN;
use super::wait::{errno, pause};
use crate::sys::usage::nanoseconds;

/// The kernel's list of our children. It is opened beforehand, since a watched launcher can open
/// nothing once its runner has died.
static LIST: Mutex<Option<File>> = Mutex::new(None);

pub fn adopt_orphans() {
    *LIST.lock().unwrap_or_else(PoisonError::into_inner) = File::open(CHILDREN).ok();
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Reaps a command's processes, and adds up what they used. Each one's figures take in those that
/// it has waited for.
#[derive(Default)]
pub struct Reaper {
    pub user_ns: u64,
    pub sys_ns: u64,
    pub max_rss: u64,
}

enum Reaped {
    Child { pid: i32, status: i32 },
    NoneYet,
    NoneLeft,
}

impl Reaper {
    fn reap(&mut self) -> Reaped {
        let mut status = 0;
        // SAFETY: rusage is plain data, and both pointers are to locals.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
        };
        match pid {
            1.. => {}
            -1 if errno() != libc::EINTR => return Reaped::NoneLeft,
            _ => return Reaped::NoneYet,
        }
        self.user_ns += nanoseconds(usage.ru_utime);
        self.sys_ns += nanoseconds(usage.ru_stime);
        let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
        self.max_rss = self.max_rss.max(usage.ru_maxrss as u64 * unit);
        Reaped::Child { pid, status }
    }

    /// The wait status of this child, if it has ended.
    pub fn status_of(&mut self, child: i32) -> Option<i32> {
        while let Reaped::Child { pid, status } = self.reap() {
            if pid == child {
                return Some(status);
            }
        }
        None
    }

    fn has_children(&mut self) -> bool {
        loop {
            match self.reap() {
                Reaped::Child { .. } => {}
                Reaped::NoneYet => return true,
                Reaped::NoneLeft => return false,
            }
        }
    }

    /// Reaps what has ended, and waits for a while for the rest.
    pub fn all_gone_within(&mut self, patience: Duration, group: i32) -> bool {
        let deadline = Instant::now() + patience;
        while self.has_children() || !cfg!(target_os = "linux") && signal(-group, 0) {
            let now = Instant::now();
            if now >= deadline {
                return false;
            }
            pause(deadline.min(now + Duration::from_millis(20)), false);
        }
        true
    }

    /// Asks the command's processes to end, and kills those that have not after `grace`.
    pub fn end_all(&mut self, group: i32, grace: Duration) {
        signal_all(Some(group), libc::SIGTERM);
        if !self.all_gone_within(grace, group) {
            self.kill_all(Some(group));
        }
    }

    pub fn kill_all(&mut self, group: Option<i32>) {
        signal_all(group, libc::SIGKILL);
        // Each death hands us that process's own children.
        while self.has_children() {
            signal_all(group, libc::SIGKILL);
            pause(Instant::now() + Duration::from_millis(20), false);
        }
    }
}

pub fn group_of(pid: i32) -> Option<i32> {
    // SAFETY: getpgid takes any number.
    Some(unsafe { libc::getpgid(pid) }).filter(|group| *group > 0)
}

fn signal_all(group: Option<i32>, number: i32) {
    let children = children();
    let (inside, outside): (Vec<i32>, Vec<i32>) =
        children.iter().partition(|child| group.is_some() && group_of(**child) == group);
    // While a child of ours is in the group, its number cannot have passed to a stranger.
    let group = group.filter(|_| !inside.is_empty() || !cfg!(target_os = "linux"));
    for target in group.map(|group| -group).into_iter().chain(outside) {
        signal(target, number);
    }
}

pub fn signal(target: i32, number: i32) -> bool {
    // SAFETY: kill takes any numbers.
    unsafe { libc::kill(target, number) == 0 }
}

pub fn pids(list: &str) -> Vec<i32> {
    list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

pub fn children() -> Vec<i32> {
    let me = std::process::id().to_string();
    let read = |mut file: &File| file.rewind().and_then(|()| io::read_to_string(file)).ok();
    if let Some(list) = LIST.lock().ok().and_then(|file| read(file.as_ref()?)) {
        return pids(&list);
    }
    // Some kernels are built without that list.
    let child = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        (stat.rsplit_once(')')?.1.split_whitespace().nth(1)? == me).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
