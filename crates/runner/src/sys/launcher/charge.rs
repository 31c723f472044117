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
/// Short-lived threads ran side by side if so many were ready when a slice ended, on average.
const SIDE_BY_SIDE: f64 = 1.6;
/// Fewer slices give no such average.
const LEAST_SLICES: u64 = 8;
const MOST_FOR_SIGNALS_NS: u64 = 100_000;
/// A thread that is served this much less than the busiest one queues only to look round and sleep
/// again, as a runtime's monitor does. It has no work to do side by side.
const LEAST_SERVED: f64 = 0.25;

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
    /// The slices at whose end a new thread was ready, and the CPUs that such threads could then have used.
    slices_with_new: u64,
    cpus_wanted_with_new: u64,
    /// What it left unused of the slices that ended in a wait, each with a stop, in which the wait went on.
    waits: Waits,
}

/// What one thread did in one slice.
#[derive(Clone, Copy)]
struct Work {
    ran_ns: u64,
    /// With its time in the queue, if it had work to do.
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
        // A parent that has only started a child is ready too, for as long as it queues, so it does not count.
        let new = || running.iter().filter(|it| it.can_run() && !self.before.contains_key(&it.id));
        if new().next().is_some() {
            self.cpus_wanted_with_new += new().count().min(Steering::cpus_of(new())) as u64;
            self.slices_with_new += 1;
        }
        let served = |it: &Thread| it.ran_ns as f64 / (it.ran_ns + it.queued_ns).max(1) as f64;
        let usual = stopped.iter().max_by_key(|it| it.ran_ns).map_or(0.0, served);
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
            let has_work = is_ready && served(thread) >= LEAST_SERVED * usual;
            Work { ran_ns, ready_ns: ran_ns + if has_work { since(|it| it.queued_ns) } else { 0 } }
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

    /// For a wait that was seen in the middle of a slice.
    pub fn add_wait(&mut self, cause: Cause, length: Duration) {
        self.waits.add(cause, length.as_nanos() as u64);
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
        let idle_ns = waiting.map_or(0, |_| span_ns.saturating_sub(ran_ns));
        waiting.into_iter().for_each(|cause| self.waits.add(cause, idle_ns + away));
        self.spans_ns += span_ns - idle_ns;
        width
    }

    /// `last` is the length of the slice in which the command ended.
    pub fn fill_in(&self, last: Duration, exit: &mut Exit) {
        let cpu_ns = self.seen_ns.max((exit.user_ns + exit.sys_ns).saturating_sub(self.signals_ns));
        // What overlapped in a thread's last slice is not seen, but no work outlasts its slices.
        let most_ns = cpu_ns.min(self.spans_ns + last.as_nanos() as u64);
        let worked_ns = (cpu_ns - self.overlap_ns).min(most_ns);
        exit.guessed_ns = most_ns - worked_ns;
        // On an idle machine the slices' length has bounded that. On a busy one it can only be guessed.
        let width = self.cpus_wanted_with_new as f64 / self.slices_with_new.max(1) as f64;
        if width >= SIDE_BY_SIDE && self.slices_with_new >= LEAST_SLICES {
            let unseen_ns = ((cpu_ns - self.seen_ns) as f64 / width) as u64;
            exit.doubtful_ns = worked_ns.saturating_sub(self.seen_ns - self.overlap_ns + unseen_ns);
        }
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

    /// Ten slices of 1000 µs, at whose ends the command has these threads. It takes `cpu_us` in all.
    fn exit_of(threads: impl Fn(u64) -> Vec<Thread>, cpu_us: u64) -> Exit {
        let mut charge = Charge::default();
        for threads in (1..=10).map(threads) {
            charge.add_slice([Duration::from_millis(1); 2], &threads, &threads, None);
        }
        let mut exit = Exit { user_ns: cpu_us * 1000, ..Exit::default() };
        charge.fill_in(Duration::ZERO, &mut exit);
        exit
    }

    #[test]
    fn threads_that_only_wake_to_be_stopped_cost_nothing() {
        let threads = |slice| {
            let parked =
                (2..10).map(|id| Thread::made_up(id, b'S', (slice - 1) * 10_000, 2 * slice));
            parked.chain([Thread::made_up(1, b'R', slice * 500_000, slice)]).collect()
        };
        assert_eq!(exit_of(threads, 5000 + 8 * 90).wall_ns, 5_000_000);
    }

    #[test]
    fn a_thread_that_queues_only_to_sleep_again_shortens_nothing() {
        let thread = |id, ran_ns, slice| {
            let mut thread = Thread::made_up(id, b'R', slice * ran_ns, 5 * slice);
            thread.queued_ns = slice * (1_000_000 - ran_ns);
            thread
        };
        let exit = exit_of(|slice| vec![thread(1, 400_000, slice), thread(2, 10_000, slice)], 4100);
        assert!((4_000_000..=4_100_000).contains(&exit.wall_ns), "{}", exit.wall_ns);
    }

    #[test]
    fn an_overlap_is_a_guess_where_the_threads_had_no_cpus_for_it() {
        let guessed = |ran_ns| {
            let (mut charge, mut exit) = (Charge::default(), Exit::default());
            charge.add([1000, 0], (&[Work { ran_ns, ready_ns: 1000 }; 2], 2), None);
            charge.fill_in(Duration::ZERO, &mut exit);
            exit.guessed_ns
        };
        assert_eq!([1000, 800, 400].map(guessed), [0, 200, 400]);
    }

    #[test]
    fn short_threads_side_by_side_are_in_doubt_unless_they_had_the_cpus() {
        let exit = |cpu_ns, cpus_wanted_with_new| {
            let (spans_ns, slices_with_new) = (10_000, 10);
            let charge =
                Charge { spans_ns, slices_with_new, cpus_wanted_with_new, ..Charge::default() };
            let mut exit = Exit { user_ns: cpu_ns, ..Exit::default() };
            charge.fill_in(Duration::ZERO, &mut exit);
            [exit.wall_ns, exit.doubtful_ns]
        };
        assert_eq!(exit(20_000, 20), [10_000, 0]);
        assert_eq!(exit(8000, 20), [8000, 4000]);
        assert_eq!(exit(8000, 12), [8000, 0]);
    }

    #[test]
    fn threads_that_follow_each_other_add_up_and_a_wait_counts_with_the_stop_that_hides_it() {
        assert_eq!(charged(&[[300, 0], [600, 0]], None), 9000);
        assert_eq!(charged(&[[10, 0]], Some(Cause::Clock)), 40_000);
        assert_eq!(charged(&[[900, 0]], Some(Cause::Disk)), 40_000);
    }
}
