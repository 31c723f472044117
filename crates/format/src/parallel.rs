//! Spreading a list of independent items over the CPUs.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread;

pub fn cpus() -> usize {
    static CPUS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CPUS
}

/// Maps `items` in order. No thread outlives the call, so none can disturb a later timing, and a
/// call from within another stays on its thread.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if !is_spread(items.len()) {
        return items.iter().map(work).collect();
    }
    let results = Mutex::new(Vec::from_iter(items.iter().map(|_| None)));
    for_each(items.len(), &|index| {
        let result = Some(work(&items[index]));
        results.lock().expect("nothing panics under this lock")[index] = result;
    });
    let results = results.into_inner().expect("nothing panics under this lock");
    results.into_iter().map(|result| result.expect("each index was taken")).collect()
}

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

fn is_spread(count: usize) -> bool {
    cpus().min(count) > 1 && !INSIDE.get()
}

/// Not generic, so that the code which starts threads is compiled once.
fn for_each(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let next = AtomicUsize::new(0);
    let drain = || {
        INSIDE.set(true);
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        taken.take_while(|index| *index < count).for_each(work);
        INSIDE.set(false);
    };
    thread::scope(|scope| {
        let others = Vec::from_iter((1..cpus().min(count)).map(|_| scope.spawn(drain)));
        drain();
        for other in others {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
}
