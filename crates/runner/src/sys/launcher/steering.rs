//! Having commands that take turns do so on one CPU, since each CPU of a shared host has a speed of its own.
//!
//! Linux wakes a thread where it last ran, so two commands would keep to a CPU each. Pinning them for
//! good would change how many threads they start, so a thread is pinned only while it is woken.

#[cfg(target_os = "linux")]
pub use linux::Steering;

#[cfg(target_os = "linux")]
mod linux {
    use rustix::process::Pid;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    use crate::sys::launcher::threads::Thread;

    /// Gives a thread, or else the launcher, its CPUs back when it is dropped.
    pub struct Steered(Option<Pid>, CpuSet);

    impl Drop for Steered {
        fn drop(&mut self) {
            let _ = sched_setaffinity(self.0, &self.1);
        }
    }

    pub struct Steering(Steered);

    impl Steering {
        pub fn new() -> Steering {
            Steering(Steered(None, sched_getaffinity(None).unwrap_or_default()))
        }

        /// How many CPUs these threads may use between them.
        pub fn cpus_of<'t>(threads: impl Iterator<Item = &'t Thread>) -> usize {
            let sets = Vec::from_iter(
                threads.filter_map(|it| sched_getaffinity(Pid::from_raw(it.id)).ok()),
            );
            (0..CpuSet::MAX_CPU).filter(|cpu| sets.iter().any(|set| set.is_set(*cpu))).count()
        }

        /// Has a stopped thread wake on this CPU, which the launcher leaves free for it.
        pub fn send(&self, thread: Option<&Thread>, cpu: usize) -> Option<Steered> {
            let (mut others, mut only) = (self.0.1, CpuSet::new());
            (cpu < CpuSet::MAX_CPU).then_some(())?;
            others.unset(cpu);
            only.set(cpu);
            sched_setaffinity(None, &others).ok()?;
            let id = Pid::from_raw(thread.filter(|thread| thread.cpu != cpu)?.id)?;
            let allowed = sched_getaffinity(Some(id)).ok().filter(|cpus| cpus.is_set(cpu))?;
            sched_setaffinity(Some(id), &only).ok()?;
            Some(Steered(Some(id), allowed))
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Steering;

#[cfg(not(target_os = "linux"))]
impl Steering {
    pub fn new() -> Steering {
        Steering
    }

    pub fn cpus_of<'t>(_: impl Iterator<Item = &'t super::threads::Thread>) -> usize {
        1
    }

    pub fn send(&self, _: Option<&super::threads::Thread>, _: usize) -> Option<Steering> {
        None
    }
}
