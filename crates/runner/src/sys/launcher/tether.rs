//! Having Linux kill a command's processes if the launcher dies, however it dies.
//!
//! When one end of a pipe is closed, the kernel signals the owner of the other. Here the owner of
//! both ends is a process group, the signal is SIGKILL, and only the launcher holds the pipe.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::sweep;

struct Tether([OwnedFd; 2]);

impl Tether {
    fn new() -> Option<Tether> {
        const F_SETSIG: i32 = 10;
        let (reader, writer) = io::pipe().ok().filter(|_| cfg!(target_os = "linux"))?;
        let tether = Tether([reader.into(), writer.into()]);
        tether.set(F_SETSIG, libc::SIGKILL);
        tether.set(libc::F_SETFL, libc::O_ASYNC);
        Some(tether)
    }

    /// The kernel keeps hold of the group itself, so a stranger that gets its number is safe.
    fn tie(&self, group: i32) {
        self.set(libc::F_SETOWN, -group);
    }

    /// On both ends, since either may be closed first.
    fn set(&self, what: i32, value: i32) {
        for end in &self.0 {
            // SAFETY: the descriptor is open, and each of these commands takes a number.
            unsafe { libc::fcntl(end.as_raw_fd(), what, value) };
        }
    }
}

pub struct Tethers {
    /// For the group that a command starts in.
    own: Option<Tether>,
    /// For those that its processes have made since, as `timeout`, Ninja and daemons do.
    strays: Vec<(i32, Tether)>,
    next_search: Instant,
}

impl Tethers {
    pub fn new() -> Tethers {
        Tethers { own: Tether::new(), strays: Vec::new(), next_search: Instant::now() }
    }

    /// Takes up a new command. All processes of the last one are gone.
    pub fn tie(&mut self, group: i32) {
        self.own.iter().for_each(|tether| tether.tie(group));
        self.strays.clear();
    }

    /// Ties the groups that have split off. The command may be timed, so the search rests a
    /// thousand times as long as it takes.
    pub fn tie_strays(&mut self, own: i32) {
        let started = Instant::now();
        if self.own.is_none() || started < self.next_search {
            return;
        }
        self.strays.retain(|(group, _)| sweep::signal(-group, 0));
        let mut unseen = sweep::children();
        while let Some(pid) = unseen.pop() {
            unseen.extend(children_of(pid));
            let group = sweep::group_of(pid).filter(|group| *group != own);
            group.into_iter().for_each(|group| self.tie_stray(group));
        }
        self.next_search = started + (started.elapsed() * 1000).min(Duration::from_secs(2));
    }

    pub fn tie_stray(&mut self, group: i32) {
        if self.strays.iter().all(|(tied, _)| *tied != group)
            && let Some(tether) = Tether::new()
        {
            self.strays.retain(|(group, _)| sweep::signal(-group, 0));
            tether.tie(group);
            self.strays.push((group, tether));
        }
    }
}

pub fn children_of(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| sweep::pids(&list)).collect()
}
