//! Spreading a list of independent items over the CPUs.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub fn cpus() -> usize {
    static CPUS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CPUS
}

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

/// Maps `items` in order. No thread outlives the call, so none can disturb a later timing, and a
/// call from within another stays on its thread.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = cpus().min(items.len());
    if threads <= 1 || INSIDE.get() {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let drain = || {
        INSIDE.set(true);
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(taken.map_while(|index| Some((index, work(items.get(index)?)))))
    };
    let mut results = thread::scope(|scope| {
        let all = Vec::from_iter((0..threads).map(|_| scope.spawn(drain)));
        let done = all.into_iter().map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        Vec::from_iter(done.flatten())
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
