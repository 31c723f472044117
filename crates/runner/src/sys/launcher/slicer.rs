//! Running a command in slices: stopping all its processes, handing the turn on, and letting them go again.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::charge::Charge;
use super::ring::{Ring, Turn};
use super::steering::Steering;
use super::tether::Tethers;
use super::threads::{self, Thread};
use super::wait::{TOLD_TO_STOP, Woken, pause};
use super::{Exit, sweep};

/// Between two looks at whether the threads have come to rest.
const REST: Duration = Duration::from_micros(20);

/// Between two looks at whether the command waits, so that a long slice hides no short wait.
const WATCH: Duration = Duration::from_millis(4);

pub struct Slicer<'a> {
    ring: &'a Ring,
    turn: &'a mut Turn,
    length: Duration,
    /// When the present slice began, and how long the command had been stopped before it.
    resumed: Instant,
    last_away: Duration,
    looked: Instant,
    /// All the time for which it has been stopped.
    pub away: Duration,
    charge: Charge,
    steering: Steering,
}

impl<'a> Slicer<'a> {
    /// For a command that was started in this `turn`.
    pub fn new((ring, turn): (&'a Ring, &'a mut Turn), length: Duration, started: Instant) -> Self {
        let steering = Steering::new();
        let (away, last_away, charge) = Default::default();
        Slicer {
            ring,
            turn,
            length,
            resumed: started,
            looked: started,
            last_away,
            away,
            charge,
            steering,
        }
    }

    pub fn due(&self) -> Instant {
        (self.resumed + self.length).min(self.looked + WATCH)
    }

    /// Ends this slice if its time is up, and returns when the next has begun. `None` if the launcher is to stop.
    /// Either way the command runs again.
    pub fn give_way(&mut self, group: i32, tethers: &mut Tethers) -> Option<()> {
        let running = threads::all();
        let waiting = threads::waiting(&running);
        let (mut groups, ended) = (BTreeSet::from([group]), Instant::now());
        if ended < self.resumed + self.length {
            waiting.into_iter().for_each(|cause| self.charge.add_wait(cause, WATCH));
            self.looked = ended;
            return Some(());
        }
        let mut steered = None;
        let mut sit_out = || {
            let stopped = stop(&running, &mut groups, (group, tethers))?;
            let times = [ended - self.resumed, self.last_away];
            let busiest = self.charge.add_slice(times, &running, &stopped, waiting);
            let cpu = busiest.map(|thread| thread.cpu as u32).or(self.turn.cpu);
            self.ring.pass(Turn { cpu, ended: 0 })?;
            *self.turn = Turn { ended: 0, ..self.ring.take()? };
            steered = self.turn.cpu.and_then(|cpu| self.steering.send(busiest, cpu as usize));
            Some(())
        };
        let goes_on = sit_out();
        self.resumed = Instant::now();
        self.looked = self.resumed;
        groups.iter().for_each(|group| _ = sweep::signal(-group, libc::SIGCONT));
        drop(steered);
        self.last_away = self.resumed - ended;
        self.away += self.last_away;
        goes_on
    }

    pub fn fill_in(self, ended: Instant, exit: &mut Exit) {
        self.charge.fill_in(ended.saturating_duration_since(self.resumed), exit);
    }
}

/// Stops every process, and returns their threads once none can run. `groups` gets all that were signalled.
fn stop(
    running: &[Thread],
    groups: &mut BTreeSet<i32>,
    (own, tethers): (i32, &mut Tethers),
) -> Option<Vec<Thread>> {
    let launchers = sweep::group_of(0);
    // A group is tied before it is stopped, so that it cannot be left like that.
    let mut adopt = |threads: &[Thread], groups: &mut BTreeSet<i32>| {
        let found =
            threads.iter().map(|it| it.group).filter(|it| *it > 0 && Some(*it) != launchers);
        let new = Vec::from_iter(found.filter(|group| groups.insert(*group)));
        new.iter().filter(|group| **group != own).for_each(|group| tethers.tie_stray(*group));
        !new.is_empty()
    };
    adopt(running, groups);
    loop {
        groups.iter().for_each(|group| _ = sweep::signal(-group, libc::SIGSTOP));
        let woken = pause(Instant::now() + REST, true);
        if woken == Woken::Runner || TOLD_TO_STOP.load(Ordering::Relaxed) {
            return None;
        }
        let threads = threads::all();
        if !adopt(&threads, groups) && !threads.iter().any(Thread::can_run) {
            return Some(threads);
        }
    }
}
