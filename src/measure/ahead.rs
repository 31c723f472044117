//! Running brief commands ahead of their visits.
//!
//! Waking the runner between two visits costs a quarter of the shortest command. So where commands
//! are brief and silent, the launcher runs a batch of them, and their visits are made afterwards.

use anyhow::Result;

use super::Station;
use crate::cohort::format::{Kind, MetricOrigin, Order, Setup, Stage, Visit};
use crate::cohort::tree;
use crate::sys::launcher::Batch;

/// Beside a longer command, the runner's work does not count.
const BRIEF_NS: u64 = 20_000_000;

/// The most visits that run ahead at once.
const MOST_VISITS: usize = 20;

/// A scored visit that is yet to be made.
pub struct Coming<'a> {
    pub setup: &'a Setup,
    pub round: u32,
    pub padding: u32,
}

impl Station<'_> {
    /// How many rounds of a case with these verify visits may run ahead.
    pub fn rounds_ahead(&self, verified: &[Visit]) -> u32 {
        let plan = &self.study.plan;
        let is_brief = |visit: &Visit| {
            visit.elapsed_ns < BRIEF_NS
                && visit.exit_code.is_none()
                && visit.stored_files().next().is_none()
        };
        let is_fit = plan.measure.kind == Kind::Process
            && plan.metrics.values().all(|it| !matches!(it.from, MetricOrigin::Pattern(_)))
            && (plan.replay.samples, plan.replay.replicas) == (1, None)
            // The first of a batch finds colder caches, so chance must pick its arm.
            && matches!(plan.replay.order, Order::Mirrored | Order::Random)
            && self.study.profiler.is_empty()
            && self.gpu.is_none()
            && verified.iter().all(is_brief);
        if is_fit { (MOST_VISITS / plan.arms.len()) as u32 } else { 0 }
    }

    /// Runs the commands of the first of these visits, which must be the next to be made. Returns
    /// whether none of them left a trace.
    pub fn run_ahead<'c>(&mut self, coming: impl Iterator<Item = Coming<'c>>) -> Result<bool> {
        let (mut batch, files) = (Batch::default(), &self.desk.files);
        for Coming { setup, round, padding } in coming {
            let Some(fixture) = self.fixtures.get(&(setup.arm.as_str(), None)) else { break };
            let env = self.variables(setup, Stage::Replay, round, padding);
            if batch.is_full() || !fixture.enqueue(setup, files, env, &mut batch)? {
                break;
            }
        }
        if !batch.is_empty() {
            files.clear()?;
            self.ahead = self.desk.launcher.run_batch(batch)?.into();
        }
        Ok(self.ahead.back().is_some_and(|exit| exit.traceless))
    }

    /// Drops what ran ahead of visits that were not made after all.
    pub fn drop_ahead(&mut self) -> Result<()> {
        if self.ahead.drain(..).next().is_some() {
            tree::remove(&self.desk.files.readings())?;
            self.desk.files.clear_logs()?;
        }
        Ok(())
    }
}
