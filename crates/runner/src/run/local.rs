//! The default executor: everything runs on this machine.

use anyhow::Result;
use oneknob_format::records::{Schedule, Task};

use super::{Executor, claim};
use crate::cache::Cache;
use crate::capture::reuse::Donor;
use crate::capture::run_steps;
use crate::exec::study::Study;
use crate::measure::Station;
use crate::replay::journal::Journal;
use crate::replay::{time_cases, verify_cases};
use crate::sys::lock::{Machine, Purpose};

pub struct Local<'a> {
    study: &'a Study,
    machine: &'a Machine,
    jobs: usize,
    cache: Option<Cache>,
    /// Kept from verify to replay, with the fingerprints that it has taken.
    station: Option<Station<'a>>,
}

impl<'a> Local<'a> {
    pub fn new(
        study: &'a Study,
        machine: &'a Machine,
        jobs: usize,
        cache: Option<Cache>,
    ) -> Local<'a> {
        Local { study, machine, jobs, cache, station: None }
    }

    fn station(&mut self) -> Result<&mut Station<'a>> {
        let station = self.station.take().map_or_else(|| Station::open(self.study), Ok)?;
        Ok(self.station.insert(station))
    }
}

impl Executor for Local<'_> {
    fn steps(&mut self, tasks: &[&Task], donor: Option<&Donor>) -> Result<()> {
        run_steps(self.study, tasks, donor, self.cache.as_ref(), self.jobs)
    }

    fn verify(&mut self, journal: &mut Journal, cases: &[usize]) -> Result<()> {
        verify_cases(self.station()?, journal, cases)
    }

    fn replay(
        &mut self,
        journal: &mut Journal,
        schedule: &Schedule,
        cases: &[usize],
    ) -> Result<()> {
        claim(self.study, self.machine, Purpose::Timing)?;
        time_cases(self.station()?, journal, schedule, cases)?;
        self.station()?.stop()?;
        claim(self.study, self.machine, Purpose::Work)
    }
}
