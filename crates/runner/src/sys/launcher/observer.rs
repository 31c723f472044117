//! Looking at a command now and then, to learn how much of its time it waits and what memory it holds.

use std::time::{Duration, Instant};

use super::threads;
use super::{Cause, Exit};

const PERIOD: Duration = Duration::from_micros(900);
/// Fewer looks that find it waiting may be the host's doing, unless it has asked to sleep.
const LEAST_WAITS: u64 = 3;

/// Amounts of waiting, by cause.
#[derive(Default)]
pub struct Waits([u64; Cause::ALL.len()]);

impl Waits {
    pub fn add(&mut self, cause: Cause, amount: u64) {
        self.0[cause as usize] += amount;
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn chief_cause(&self) -> Cause {
        Cause::ALL.into_iter().max_by_key(|cause| self.0[*cause as usize]).unwrap_or_default()
    }
}

pub struct Observer {
    pub due: Instant,
    looks: u64,
    waits: Waits,
    has_slept: bool,
    most_pages: u64,
}

impl Observer {
    pub fn new(started: Instant) -> Observer {
        let (looks, waits, has_slept, most_pages) = Default::default();
        Observer { due: started + PERIOD, looks, waits, has_slept, most_pages }
    }

    pub fn look(&mut self) {
        let began = Instant::now();
        let threads = threads::all();
        self.count(threads::waiting(&threads), threads::has_sleeper(&threads));
        let processes = threads.iter().filter(|thread| thread.id == thread.process);
        self.most_pages = self.most_pages.max(processes.map(|it| it.resident_pages).sum());
        // With many threads a look takes long, and must not crowd them out.
        self.due = Instant::now() + PERIOD.max(began.elapsed() * 4).min(PERIOD * 20);
    }

    fn count(&mut self, waiting: Option<Cause>, has_sleeper: bool) {
        self.looks += 1;
        self.has_slept |= has_sleeper;
        let cause = waiting.or(has_sleeper.then_some(Cause::Clock));
        cause.into_iter().for_each(|cause| self.waits.add(cause, 1));
    }

    pub fn fill_in(&self, exit: &mut Exit) {
        let is_sure = self.has_slept || self.waits.total() >= LEAST_WAITS;
        let waits = if is_sure { self.waits.total() } else { 0 };
        exit.waited_ns = exit.wall_ns / self.looks.max(1) * waits;
        exit.waited_for = self.waits.chief_cause();
        let page_bytes = crate::sys::host::configured(libc::_SC_PAGESIZE);
        exit.total_rss = exit.max_rss.max(self.most_pages * page_bytes);
    }
}

#[test]
fn one_look_at_a_sleeper_is_enough_though_other_waits_need_three() {
    let waited = |looks: [(Option<Cause>, bool); 4]| {
        let mut observer = Observer::new(Instant::now());
        looks.into_iter().for_each(|(waiting, has_sleeper)| observer.count(waiting, has_sleeper));
        let mut exit = Exit { wall_ns: 100, ..Exit::default() };
        observer.fill_in(&mut exit);
        exit.waited_ns
    };
    let [works, waits, sleeps] = [(None, false), (Some(Cause::Disk), false), (None, true)];
    assert_eq!(waited([sleeps, works, works, works]), 25);
    assert_eq!(waited([waits, waits, works, works]), 0);
    assert_eq!(waited([waits, waits, waits, works]), 75);
}
