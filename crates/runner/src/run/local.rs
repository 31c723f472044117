//! The default executor: everything runs on this machine.

use anyhow::Result;
use oneknob_format::records::{Schedule, Task};

use super::{Executor, claim};
use crate::cache::Cache;
use crate::capture::reuse::EarlierCohort;
use crate::capture::run_steps;
use crate::exec::study::Study;
use crate::measure::Measurer;
use crate::replay::journal::Journal;
use crate::replay::{time_cases, verify_cases};
use crate::sys::lock::{Machine, Purpose};

pub struct Local<'a> {
    study: &'a Study,
    machine: &'a Machine,
    jobs: usize,
    cache: Option<Cache>,
    /// Kept from verify to replay, with the fingerprints that it has taken.
    measurer: Option<Measurer<'a>>,
}

impl<'a> Local<'a> {
    pub fn new(
        study: &'a Study,
        machine: &'a Machine,
        jobs: usize,
        cache: Option<Cache>,
    ) -> Local<'a> {
        Local { study, machine, jobs, cache, measurer: None }
    }

    fn measurer(&mut self) -> Result<&mut Measurer<'a>> {
        let measurer = self.measurer.take().map_or_else(|| Measurer::open(self.study), Ok)?;
        Ok(self.measurer.insert(measurer))
    }
}

impl Executor for Local<'_> {
    fn steps(&mut self, tasks: &[&Task], earlier: Option<&EarlierCohort>) -> Result<()> {
        run_steps(self.study, tasks, earlier, self.cache.as_ref(), self.jobs)
    }

    fn verify(&mut self, journal: &mut Journal, cases: &[usize]) -> Result<()> {
        verify_cases(self.measurer()?, journal, cases)
    }

    fn replay(
        &mut self,
        journal: &mut Journal,
        schedule: &Schedule,
        cases: &[usize],
    ) -> Result<()> {
        claim(self.study, self.machine, Purpose::Timing)?;
        time_cases(self.measurer()?, journal, schedule, cases)?;
        self.measurer()?.stop()?;
        claim(self.study, self.machine, Purpose::Work)
    }
}
