//! Looking at a command now and then, to learn how much of its time it waits and what memory it holds.

use std::time::{Duration, Instant};

use super::threads;
use super::{Cause, Exit};

const PERIOD: Duration = Duration::from_micros(900);
/// Fewer looks that find it waiting may be the host's doing.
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
    most_pages: u64,
}

impl Observer {
    pub fn new(started: Instant) -> Observer {
        Observer { due: started + PERIOD, looks: 0, waits: Waits::default(), most_pages: 0 }
    }

    pub fn look(&mut self) {
        let began = Instant::now();
        let threads = threads::all();
        self.looks += 1;
        let sleeper = || threads::has_sleeper(&threads).then_some(Cause::Clock);
        threads::waiting(&threads)
            .or_else(sleeper)
            .into_iter()
            .for_each(|cause| self.waits.add(cause, 1));
        let processes = threads.iter().filter(|thread| thread.id == thread.process);
        self.most_pages = self.most_pages.max(processes.map(|it| it.resident_pages).sum());
        // With many threads a look takes long, and must not crowd them out.
        self.due = Instant::now() + PERIOD.max(began.elapsed() * 4).min(PERIOD * 20);
    }

    pub fn fill_in(&self, exit: &mut Exit) {
        let waits = Some(self.waits.total()).filter(|waits| *waits >= LEAST_WAITS).unwrap_or(0);
        exit.waited_ns = exit.wall_ns / self.looks.max(1) * waits;
        exit.waited_for = self.waits.chief_cause();
        let page_bytes = crate::sys::host::configured(libc::_SC_PAGESIZE);
        exit.total_rss = exit.max_rss.max(self.most_pages * page_bytes);
    }
}
