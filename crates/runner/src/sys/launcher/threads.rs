//! What Linux says of the threads of the launcher's descendants, and whether all of them wait.

use std::fs;

use super::{Cause, sweep};

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    pub process: i32,
    pub id: i32,
    pub group: i32,
    state: u8,
    /// Where it ran last.
    pub cpu: usize,
    /// Those of its whole process.
    pub resident_pages: u64,
    /// Its time on a CPU so far, and its time in the queue for one.
    pub ran_ns: u64,
    pub queued_ns: u64,
    pub times_run: u64,
}

impl Thread {
    fn read(process: i32, id: i32) -> Option<Thread> {
        // In this order, a thread that runs between the two shows in one of them.
        let stat = fs::read(format!("/proc/{process}/task/{id}/stat")).ok()?;
        let times = fs::read_to_string(format!("/proc/{process}/task/{id}/schedstat"));
        Thread::parse(process, id, &String::from_utf8_lossy(&stat), &times.unwrap_or_default())
    }

    fn parse(process: i32, id: i32, stat: &str, times: &str) -> Option<Thread> {
        // The name before these may hold anything.
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        let mut times = times.split_whitespace().map(|number| number.parse().unwrap_or(0));
        Some(Thread {
            process,
            id,
            state: *fields.first()?.as_bytes().first()?,
            group: fields.get(2)?.parse().ok()?,
            resident_pages: fields.get(21)?.parse().ok()?,
            cpu: fields.get(36)?.parse().ok()?,
            ran_ns: times.next().unwrap_or(0),
            queued_ns: times.next().unwrap_or(0),
            times_run: times.next().unwrap_or(0),
        })
    }

    /// Whether it is on a CPU, or in the queue for one.
    pub fn can_run(&self) -> bool {
        self.state == b'R'
    }

    fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    fn has_socket(&self) -> bool {
        let open = fs::read_dir(format!("/proc/{}/fd", self.process)).into_iter().flatten();
        let mut targets = open.flatten().filter_map(|it| fs::read_link(it.path()).ok());
        targets.any(|target| target.to_string_lossy().starts_with("socket:"))
    }

    #[cfg(target_os = "linux")]
    fn sleep(&self) -> Sleep {
        let call = fs::read_to_string(format!("/proc/{}/task/{}/syscall", self.process, self.id));
        let number = call.ok().and_then(|call| call.split_whitespace().next()?.parse().ok());
        match number {
            Some(libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_sync) => Sleep::For(Cause::Disk),
            Some(libc::SYS_flock | libc::SYS_fcntl | libc::SYS_semop | libc::SYS_semtimedop) => {
                Sleep::For(Cause::Lock)
            }
            Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => Sleep::For(Cause::Clock),
            _ if self.state != b'D' => Sleep::Unclear,
            Some(call) if ON_MEMORY_MAPS.contains(&call) => Sleep::InKernel,
            _ => Sleep::For(Cause::Disk),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn sleep(&self) -> Sleep {
        Sleep::Unclear
    }
}

#[derive(PartialEq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
enum Sleep {
    For(Cause),
    /// In a call that can wait for many things.
    Unclear,
    /// Behind a process that holds one of the kernel's locks and is itself in the queue for a CPU.
    InKernel,
}

#[cfg(target_os = "linux")]
const ON_MEMORY_MAPS: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_execve,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];

/// Each process comes after its parent.
pub fn all() -> Vec<Thread> {
    let (mut threads, mut unseen) = (Vec::new(), sweep::children());
    while let Some(process) = unseen.pop() {
        for entry in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            threads.extend(id.and_then(|id| Thread::read(process, id)));
            let children = fs::read_to_string(entry.path().join("children"));
            unseen.extend(sweep::pids(&children.unwrap_or_default()));
        }
    }
    threads
}

/// What the command waited for, if none of its threads could run, and none has run since they were read.
pub fn waiting(threads: &[Thread]) -> Option<Cause> {
    // One may have woken or started another between their readings, so all are read again.
    if threads.iter().any(Thread::can_run) || threads.last()?.has_ended() || all() != threads {
        return None;
    }
    let sleeps = Vec::from_iter(threads.iter().rev().map(Thread::sleep));
    if sleeps.contains(&Sleep::InKernel) {
        return None;
    }
    let plain = |sleep| if let Sleep::For(cause) = sleep { Some(cause) } else { None };
    // With nothing of its own running, only a timeout or a peer can end any other wait.
    let other =
        || if threads.iter().any(Thread::has_socket) { Cause::Server } else { Cause::Clock };
    Some(sleeps.into_iter().find_map(plain).unwrap_or_else(other))
}

/// Whether a whole process only waits for the time to pass, as `sleep` does. The others may work meanwhile,
/// but on a quieter machine they would finish first.
pub fn has_sleeper(threads: &[Thread]) -> bool {
    let is_sleeper = |process: &[Thread]| matches!(process, [only] if only.state == b'S' && only.sleep() == Sleep::For(Cause::Clock));
    threads.chunk_by(|a, b| a.process == b.process).any(is_sleeper)
}

#[cfg(test)]
impl Thread {
    pub fn made_up(id: i32, state: u8, ran_ns: u64, times_run: u64) -> Thread {
        let (process, group, cpu, resident_pages, queued_ns) = Default::default();
        Thread { process, id, group, state, cpu, resident_pages, ran_ns, queued_ns, times_run }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        let fields = String::from_iter((4..=52).map(|field| format!(" {field}")));
        let thread = Thread::parse(1, 2, &format!("2 (a) R (b) S{fields}"), "70 80 9\n").unwrap();
        assert_eq!((thread.can_run(), thread.group, thread.resident_pages), (false, 5, 24));
        assert_eq!((thread.cpu, thread.ran_ns, thread.queued_ns), (39, 70, 80));
    }
}
