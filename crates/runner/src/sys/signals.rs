//! Noticing that the runner is told to stop, or was suspended.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oneknob_format::error::Interrupted;
use signal_hook::consts::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level};

struct Watch {
    signal: Arc<AtomicUsize>,
    continued: Arc<AtomicBool>,
    lifeline: PipeReader,
    writer: PipeWriter,
}

static WATCH: OnceLock<Watch> = OnceLock::new();
static WAS_TOLD: AtomicBool = AtomicBool::new(false);
/// How many [`Tidying`] there are.
static TIDYING: AtomicUsize = AtomicUsize::new(0);

/// While one lasts, no number of signals ends the runner at once, so it can remove what it had begun
/// to write. Its holder must call [`check`] often.
pub struct Tidying(());

pub fn tidying() -> io::Result<Tidying> {
    watch()?;
    TIDYING.fetch_add(1, Ordering::SeqCst);
    Ok(Tidying(()))
}

impl Drop for Tidying {
    fn drop(&mut self) {
        TIDYING.fetch_sub(1, Ordering::SeqCst);
    }
}

/// From now on a signal to stop ends the commands, and [`check`] reports it. A second one ends the
/// runner at once, unless it is [`tidying`].
pub fn watch() -> io::Result<()> {
    if WATCH.get().is_some() {
        return Ok(());
    }
    let (lifeline, writer) = io::pipe()?;
    let signal = Arc::<AtomicUsize>::default();
    // Under nohup a hang-up stays ignored.
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for number in [SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hang_up) {
        let end_if_repeated = move || {
            if WAS_TOLD.swap(true, Ordering::SeqCst) && TIDYING.load(Ordering::SeqCst) == 0 {
                low_level::exit(128 + number);
            }
        };
        // SAFETY: the action uses only atomics and `_exit`, which a signal's handler may.
        unsafe { low_level::register(number, end_if_repeated) }?;
        flag::register_usize(number, signal.clone(), number as usize)?;
        low_level::pipe::register(number, writer.try_clone()?)?;
    }
    let continued = Arc::default();
    flag::register(SIGCONT, Arc::clone(&continued))?;
    // With a handler, a file that outgrows its limit is a failed write and not our death.
    flag::register(SIGXFSZ, Arc::default())?;
    WATCH.get_or_init(|| Watch { signal, continued, lifeline, writer });
    Ok(())
}

pub(super) fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, sigaction only fills in the zeroed struct.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn check() -> Result<(), Interrupted> {
    match WATCH.get().map_or(0, |watch| watch.signal.load(Ordering::SeqCst)) {
        0 => Ok(()),
        signal => Err(Interrupted(signal as i32)),
    }
}

/// Stops the commands after so long, for good, as a signal would.
pub fn stop_after(time: Duration) -> io::Result<()> {
    watch()?;
    let stop = move || {
        std::thread::sleep(time);
        let watch = WATCH.get().expect("set by watch");
        let _ =
            watch.signal.compare_exchange(0, SIGALRM as usize, Ordering::SeqCst, Ordering::SeqCst);
        let _ = (&watch.writer).write(&[0]);
    };
    std::thread::Builder::new().spawn(stop).map(drop)
}

/// Whether it was [`stop_after`] that stopped them.
pub fn is_time_up() -> bool {
    check().is_err_and(|Interrupted(signal)| signal == SIGALRM)
}

/// Whether the runner has been continued, as after Ctrl-Z, since the last call.
pub fn was_suspended() -> bool {
    WATCH.get().is_some_and(|watch| watch.continued.swap(false, Ordering::SeqCst))
}

/// A pipe that becomes readable, for good, when the runner is told to stop or dies.
pub(super) fn lifeline() -> io::Result<PipeReader> {
    watch()?;
    WATCH.get().expect("set by watch").lifeline.try_clone()
}
