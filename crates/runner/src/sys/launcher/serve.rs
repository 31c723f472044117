//! The launcher's own life: take a request, run it, wait, clean up, reply.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

use super::observer::Observer;
use super::ring::{Ring, Turn};
use super::slicer::Slicer;
use super::spawn::{self, Child};
use super::sweep::{self, Reaper};
use super::tether::Tethers;
use super::wait::{SOCKET, TOLD_TO_STOP, Woken, catch_signals, errno, pause};
use super::wire::{self, Request, Seat};
use super::{ARGUMENT, Ending, Exit, await_bytes};
use crate::sys::usage::cpu_ns;

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// How often a running command's output is held against its limit.
const TICK: Duration = Duration::from_millis(50);

/// How much is kept of output that passed the limit.
const SAMPLE_BYTES: u64 = 64 << 10;

/// Becomes the launcher, never to return, if this process was started as one.
pub fn serve_if_asked() {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let alive = args.next().and_then(|path| File::open(path).ok());
    let _held = alive.inspect(|file| drop(file.lock_shared()));
    // A session of its own keeps it, and the commands, away from the terminal and its signals.
    let _ = rustix::process::setsid();
    catch_signals();
    sweep::adopt_orphans();
    if args.next().is_some_and(|word| word == super::SMALL) {
        super::small::split_mappings();
    }
    // The copy that a fork makes holds only the pages that it goes on to touch, which keeps the
    // floor under every child's peak memory low. The original cleans up if the copy is killed.
    // SAFETY: this process has one thread, and neither copy runs exit handlers.
    unsafe {
        match libc::fork() {
            ..=0 => {
                sweep::adopt_orphans();
                let _ = serve();
            }
            copy => {
                // Whoever kills all that is named oneknob then leaves this one to clean up.
                #[cfg(target_os = "linux")]
                let _ = rustix::thread::set_name(c"knob-sweeper");
                while libc::waitpid(copy, null_mut(), 0) < 0 && errno() == libc::EINTR {}
            }
        }
        Reaper::default().kill_all(None);
        libc::_exit(0);
    }
}

fn serve() -> io::Result<()> {
    // SAFETY: descriptor 0 is open for the life of the process, and is never closed through this.
    let socket = ManuallyDrop::new(unsafe { File::from_raw_fd(SOCKET) });
    let mut bytes = Vec::new();
    let mut tethers = Tethers::new();
    let mut reported_ns = 0;
    loop {
        let mut length = [0; 8];
        await_bytes(&*socket);
        (&*socket).read_exact(&mut length)?;
        bytes.resize(u64::from_ne_bytes(length) as usize, 0);
        (&*socket).read_exact(&mut bytes)?;
        let request = wire::decode(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        let exit = match &request.seat {
            Some(seat) => {
                run_in_turn(&request, seat, &Ring::join(seat)?, &mut tethers).unwrap_or_default()
            }
            None => run(&request, &mut tethers, None),
        };
        let own_ns = cpu_ns(libc::RUSAGE_SELF);
        let used_ns = own_ns.saturating_sub(reported_ns) + exit.user_ns + exit.sys_ns;
        reported_ns = own_ns;
        (&*socket).write_all(&wire::encode_reply(&exit, used_ns))?;
    }
}

/// `None` if the launcher was told to stop.
fn run_in_turn(request: &Request, seat: &Seat, ring: &Ring, tethers: &mut Tethers) -> Option<Exit> {
    let first = if seat.is_first { Turn::default() } else { ring.take()? };
    let mut turn = Turn { ended: 0, ..first };
    let exit = run(request, tethers, Some((ring, &mut turn)));
    (exit.ending != Ending::Stopped).then_some(())?;
    ring.leave(turn).map(|()| exit)
}

/// What interrupts the wait for a command's end.
enum Escort<'a> {
    None,
    Observer(Observer),
    Slicer(Box<Slicer<'a>>),
}

fn run(request: &Request, tethers: &mut Tethers, turns: Option<(&Ring, &mut Turn)>) -> Exit {
    let mut exit = Exit::default();
    let child = match spawn::start(request) {
        Ok(child) => child,
        Err((part, errno)) => return Exit { ending: Ending::NotStarted(part, errno), ..exit },
    };
    tethers.tie(child.pid);
    let mut reaper = Reaper::default();
    let mut escort = match turns.zip(request.seat.as_ref()) {
        Some((turns, seat)) => {
            Escort::Slicer(Slicer::new(turns, seat.length, child.started).into())
        }
        None if request.is_observed => Escort::Observer(Observer::new(child.started)),
        None => Escort::None,
    };
    let (ending, ended) = await_end(request, &child, &mut reaper, tethers, &mut escort);
    (exit.ending, exit.wall_ns) = (ending, (ended - child.started).as_nanos() as u64);
    let by_itself = matches!(ending, Ending::Exited(_) | Ending::Signaled(_));
    // A process that was already on its way out is no leftover.
    exit.leftover = by_itself && !reaper.all_gone_within(Duration::from_millis(2), child.pid);
    match ending {
        // Time to end in peace would be time to fill the disk.
        Ending::Overflowed(_) => reaper.kill_all(Some(child.pid)),
        _ if exit.leftover || !by_itself => reaper.end_all(child.pid, GRACE),
        _ => {}
    }
    let printed = printed(&child);
    [exit.has_stdout, exit.has_stderr] = printed.map(|bytes| bytes > 0);
    if overflows(request, printed) {
        exit.ending = Ending::Overflowed(request.max_output);
        cut_short(request);
    }
    for (count, counter) in exit.counts.iter_mut().zip(&child.counters) {
        *count = counter.read().ok().flatten();
    }
    (exit.user_ns, exit.sys_ns, exit.max_rss) = (reaper.user_ns, reaper.sys_ns, reaper.max_rss);
    match escort {
        Escort::None => {}
        Escort::Observer(observer) => observer.fill_in(&mut exit),
        Escort::Slicer(slicer) => slicer.fill_in(ended, &mut exit),
    }
    exit
}

/// How and when the command ended, or why and when it must.
fn await_end(
    request: &Request,
    child: &Child,
    reaper: &mut Reaper,
    tethers: &mut Tethers,
    escort: &mut Escort,
) -> (Ending, Instant) {
    let mut tick = child.started + TICK;
    // While it waited for its turn, the launcher may have had the signal of the command's end.
    let mut was_away = false;
    loop {
        let (due, away) = match escort {
            Escort::None => (None, Duration::ZERO),
            Escort::Observer(observer) => (Some(observer.due), Duration::ZERO),
            Escort::Slicer(slicer) => (Some(slicer.due()), slicer.away),
        };
        let deadline = request.timeout.and_then(|it| (child.started + away).checked_add(it));
        let woken = match std::mem::take(&mut was_away) {
            true => Woken::Signal,
            false => pause(deadline.into_iter().chain(due).fold(tick, Instant::min), true),
        };
        let now = Instant::now();
        let is_late = deadline.is_some_and(|deadline| now >= deadline);
        if TOLD_TO_STOP.load(Ordering::Relaxed) {
            return (Ending::Stopped, now);
        }
        // After a mere tick, a child that is found to have ended may have done so after `now`.
        let status = (woken != Woken::Time || is_late).then(|| reaper.status_of(child.pid));
        let ending = match status.flatten() {
            Some(status) if libc::WIFEXITED(status) => Ending::Exited(libc::WEXITSTATUS(status)),
            Some(status) => Ending::Signaled(libc::WTERMSIG(status)),
            None if woken == Woken::Runner => Ending::Stopped,
            None if is_late => Ending::TimedOut,
            None if now < tick => match escort {
                Escort::Observer(observer) if now >= observer.due => {
                    observer.look();
                    continue;
                }
                Escort::Slicer(slicer) if now >= slicer.due() => {
                    was_away = true;
                    match slicer.give_way(child.pid, tethers) {
                        Some(()) => continue,
                        None => Ending::Stopped,
                    }
                }
                _ => continue,
            },
            None if overflows(request, printed(child)) => Ending::Overflowed(request.max_output),
            None => {
                tethers.tie_strays(child.pid);
                tick = now + TICK;
                continue;
            }
        };
        return (ending, now);
    }
}

/// The sizes of stdout and stderr.
fn printed(child: &Child) -> [u64; 2] {
    [1, 2].map(|at| rustix::fs::fstat(&child.streams[at]).map_or(0, |file| file.st_size as u64))
}

fn is_too_large(request: &Request, file: &CStr) -> bool {
    rustix::fs::stat(file).is_ok_and(|file| file.st_size as u64 > request.max_output)
}

fn overflows(request: &Request, printed: [u64; 2]) -> bool {
    printed.iter().any(|bytes| *bytes > request.max_output)
        || request.outputs.iter().any(|file| is_too_large(request, file))
}

/// Leaves enough of the logs to show what the command was doing. Its other files are its own.
fn cut_short(request: &Request) {
    for log in [request.stdout, request.stderr].into_iter().filter(|it| is_too_large(request, it)) {
        let opened = rustix::fs::open(log, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        let kept = SAMPLE_BYTES.min(request.max_output);
        let _ = opened.and_then(|log| rustix::fs::ftruncate(log, kept));
    }
}
