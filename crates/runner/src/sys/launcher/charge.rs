//! The time that a command is charged for its slices: what they would have taken with the CPUs to themselves.
//!
//! That is its CPU time, less what its threads did side by side or were ready to. The time that it spent
//! in the queue for a CPU is left out.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::observer::Waits;
use super::steering::Steering;
use super::threads::Thread;
use super::{Cause, Exit};

/// A slice in which fewer threads than this were busy, on average, has one CPU to be compared on.
const SERIAL: f64 = 1.2;
const MOST_FOR_SIGNALS_NS: u64 = 100_000;

#[derive(Default)]
pub struct Charge {
    slices: u64,
    /// By id, each thread when it was last stopped, and whether it could run just before that.
    before: HashMap<i32, (Thread, bool)>,
    /// The CPU time in which sleeping threads did nothing but stop and go.
    signals_ns: u64,
    /// The length of the slices in which it worked.
    spans_ns: u64,
    /// The CPU time of the threads that lived to the end of a slice, and how much of it overlapped.
    seen_ns: u64,
    overlap_ns: u64,
    /// The slices in which it did nothing but wait, each with the stop before it, in which the wait went on.
    waits: Waits,
}

/// What one thread did in one slice.
#[derive(Clone, Copy)]
struct Work {
    ran_ns: u64,
    /// With its time in the queue, unless it only woke to be stopped.
    ready_ns: u64,
}

impl Charge {
    /// Takes the threads as they were just before the stop, and after it. Returns the one that did
    /// the work, unless several did.
    pub fn add_slice<'t>(
        &mut self,
        [length, away]: [Duration; 2],
        running: &[Thread],
        stopped: &'t [Thread],
        waiting: Option<Cause>,
    ) -> Option<&'t Thread> {
        let ready =
            HashSet::<i32>::from_iter(running.iter().filter(|it| it.can_run()).map(|it| it.id));
        let work = |thread: &Thread| {
            let (before, is_ready) = (self.before.get(&thread.id), ready.contains(&thread.id));
            let since = |count: fn(&Thread) -> u64| {
                count(thread).saturating_sub(before.map_or(0, |it| count(&it.0)))
            };
            let ran_ns = since(|it| it.ran_ns);
            // Each of the two signals wakes it once, and work of its own would have woken it again.
            let has_slept = !is_ready && before.is_some_and(|(_, was_ready)| !was_ready);
            if has_slept && since(|it| it.times_run) <= 2 && ran_ns < MOST_FOR_SIGNALS_NS {
                self.signals_ns += ran_ns;
                return Work { ran_ns: 0, ready_ns: 0 };
            }
            Work { ran_ns, ready_ns: ran_ns + if is_ready { since(|it| it.queued_ns) } else { 0 } }
        };
        let works = Vec::from_iter(stopped.iter().map(work));
        self.before =
            stopped.iter().map(|it| (it.id, (it.clone(), ready.contains(&it.id)))).collect();
        let working = stopped.iter().zip(&works).filter(|(_, work)| work.ready_ns > 0);
        let cpus = Steering::cpus_of(working.map(|(thread, _)| thread));
        let width =
            self.add([length, away].map(|it| it.as_nanos() as u64), (&works, cpus), waiting);
        let busiest = stopped.iter().zip(works).max_by_key(|(_, work)| work.ran_ns);
        busiest.map(|(thread, _)| thread).filter(|_| width < SERIAL)
    }

    /// Returns how many threads could have run side by side, on average.
    fn add(
        &mut self,
        [length, away]: [u64; 2],
        (works, cpus): (&[Work], usize),
        waiting: Option<Cause>,
    ) -> f64 {
        let ran_ns: u64 = works.iter().map(|work| work.ran_ns).sum();
        let ready = || works.iter().map(|work| work.ready_ns);
        // A thread in the queue stops only once it has had a CPU again.
        let span_ns = ready().max().unwrap_or(0).max(length).max(1);
        let width = (ready().sum::<u64>() as f64 / span_ns as f64).min(cpus as f64).max(1.0);
        self.slices += 1;
        self.seen_ns += ran_ns;
        self.overlap_ns += ran_ns - (ran_ns as f64 / width) as u64;
        match waiting.filter(|_| ran_ns < span_ns / 10) {
            Some(cause) => self.waits.add(cause, span_ns + away),
            None => self.spans_ns += span_ns,
        }
        width
    }

    /// `last` is the length of the slice in which the command ended.
    pub fn fill_in(&self, last: Duration, exit: &mut Exit) {
        let cpu_ns = self.seen_ns.max((exit.user_ns + exit.sys_ns).saturating_sub(self.signals_ns));
        // What overlapped in a thread's last slice is not seen, but no work outlasts its slices.
        let worked_ns = (cpu_ns - self.overlap_ns).min(self.spans_ns + last.as_nanos() as u64);
        (exit.waited_ns, exit.waited_for) = (self.waits.total(), self.waits.chief_cause());
        exit.wall_ns = (worked_ns + exit.waited_ns).max(1);
        exit.slices = self.slices + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The charge on two CPUs for ten slices of 1000 ns, in each of which the threads run and queue for so long.
    fn charged(threads: &[[u64; 2]], waiting: Option<Cause>) -> u64 {
        let work =
            |[ran_ns, queued]: &[u64; 2]| Work { ran_ns: *ran_ns, ready_ns: ran_ns + queued };
        let (mut charge, works) = (Charge::default(), Vec::from_iter(threads.iter().map(work)));
        (0..10).for_each(|_| _ = charge.add([1000, 3000], (&works, 2), waiting));
        let mut exit = Exit::default();
        charge.fill_in(Duration::ZERO, &mut exit);
        exit.wall_ns
    }

    #[test]
    fn the_queue_for_a_cpu_is_left_out_unless_the_command_itself_fills_the_cpus() {
        assert_eq!(charged(&[[1000, 0]], None), 10_000);
        assert_eq!(charged(&[[400, 600]], None), 4000);
        assert_eq!(charged(&[[400, 2600]], None), 4000);
        assert_eq!(charged(&[[1000, 0]; 2], None), 10_000);
        assert_eq!(charged(&[[400, 600]; 2], None), 4000);
        assert_eq!(charged(&[[500, 500]; 4], None), 10_000);
    }

    #[test]
    fn threads_that_follow_each_other_add_up_and_a_wait_counts_with_the_stop_before_it() {
        assert_eq!(charged(&[[300, 0], [600, 0]], None), 9000);
        assert_eq!(charged(&[[10, 0]], Some(Cause::Clock)), 40_000);
        assert_eq!(charged(&[[900, 0]], Some(Cause::Disk)), 9000);
    }
}
