//! How a launcher sleeps, and what wakes it.

use std::io;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::sys::signals::is_ignored;

/// The runner's socket, and its lifeline.
pub const SOCKET: i32 = 0;
pub const LIFELINE: i32 = 1;

pub static TOLD_TO_STOP: AtomicBool = AtomicBool::new(false);

pub fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// The signals stay blocked but during [`pause`], so that none can slip in before a wait.
pub fn catch_signals() {
    extern "C" fn wake(signal: i32) {
        TOLD_TO_STOP.fetch_or(signal != libc::SIGCHLD, Ordering::Relaxed);
    }
    extern "C" fn overlook(_: i32) {}
    // SAFETY: the structs are plain data, and the handler only touches an atomic.
    unsafe {
        let mut blocked = zeroed();
        libc::sigemptyset(&mut blocked);
        for signal in [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            let mut action: libc::sigaction = zeroed();
            action.sa_sigaction = wake as *const () as usize;
            action.sa_flags = libc::SA_NOCLDSTOP;
            libc::sigaction(signal, &action, null_mut());
            libc::sigaddset(&mut blocked, signal);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &blocked, null_mut());
        // A command would go on ignoring what is ignored here, but it loses a handler.
        for signal in (1..=64).filter(|signal| is_ignored(*signal)) {
            libc::signal(signal, overlook as *const () as usize);
        }
    }
}

#[derive(PartialEq)]
pub enum Woken {
    Signal,
    /// It spoke, was told to stop or died.
    Runner,
    Time,
    /// The descriptor that was given to [`pause_or_read`].
    Readable,
}

/// Sleeps until a signal comes or `deadline` passes, or with `listen` until the runner stirs.
pub fn pause(deadline: Instant, listen: bool) -> Woken {
    select(deadline, if listen { &[SOCKET, LIFELINE] } else { &[] })
}

/// Listens to the runner and to one more descriptor.
pub fn pause_or_read(deadline: Instant, descriptor: i32) -> Woken {
    select(deadline, &[SOCKET, LIFELINE, descriptor])
}

fn select(deadline: Instant, descriptors: &[i32]) -> Woken {
    let left = deadline.saturating_duration_since(Instant::now());
    // SAFETY: the sets and the time are plain data that outlive the call.
    unsafe {
        let mut time: libc::timespec = zeroed();
        (time.tv_sec, time.tv_nsec) = (left.as_secs() as _, left.subsec_nanos() as _);
        let (mut readable, mut unblocked) = (zeroed(), zeroed());
        libc::sigemptyset(&mut unblocked);
        descriptors.iter().for_each(|descriptor| libc::FD_SET(*descriptor, &mut readable));
        let end = descriptors.last().map_or(0, |highest| highest + 1);
        match libc::pselect(end, &mut readable, null_mut(), null_mut(), &time, &unblocked) {
            ..0 => Woken::Signal,
            0 => Woken::Time,
            1.. if [SOCKET, LIFELINE].iter().any(|it| libc::FD_ISSET(*it, &readable)) => {
                Woken::Runner
            }
            1.. => Woken::Readable,
        }
    }
}
