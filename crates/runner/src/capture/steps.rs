//! Running steps in parallel on this machine, or taking their results from another cohort or from
//! the cache.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use oneknob_format::records::{Finished, Task, TaskStatus, Work};

use super::cached::Caching;
use super::reuse::EarlierCohort;
use super::step::{self, Reuse};
use super::watched::WatchedRunner;
use super::{commit, discard, label, layout, start_afresh};
use crate::cache::Cache;
use crate::exec::study::Study;
use crate::scheduler::{self, Graph, Job};
use crate::sys::signals;

/// Runs steps whose needs are among them or done.
pub fn run_steps(
    study: &Study,
    tasks: &[&Task],
    earlier: Option<&EarlierCohort>,
    cache: Option<&Cache>,
    jobs: usize,
) -> Result<()> {
    let caching = cache.map(|cache| Caching::new(study, cache));
    let steps = Steps { study, earlier, caching, runners: AtomicUsize::new(0) };
    scheduler::run(Graph::new(tasks), jobs, study.info.keep_going, &steps)?;
    steps.caching.iter().for_each(Caching::trim);
    Ok(())
}

/// Copies the earlier cohort's result for a step whose needs are done, or says why that cannot be.
pub fn try_reuse(
    study: &Study,
    earlier: &EarlierCohort,
    task: &Task,
) -> Result<Result<Finished, String>> {
    start_afresh(study, task)?;
    let taken = earlier.take(study, task)?;
    if taken.is_err() {
        discard(study, task)?;
    }
    Ok(taken.map_err(|miss| miss.to_string()))
}

/// Like [`try_reuse`], and tells the user how it went.
pub fn reuse_step(study: &Study, earlier: &EarlierCohort, task: &Task) -> Result<Option<Finished>> {
    // A layout is soon made again from its step.
    if matches!(task.work, Work::Layout(_)) {
        return Ok(None);
    }
    let reused = try_reuse(study, earlier, task)?;
    match &reused {
        Ok(_) => study.progress.working_on(|| format!("{}: reused", label(task))),
        Err(miss) => study.progress.note(&format!("{} is not reused: {miss}", label(task))),
    }
    Ok(reused.ok())
}

struct Steps<'a> {
    study: &'a Study,
    earlier: Option<&'a EarlierCohort>,
    caching: Option<Caching<'a>>,
    runners: AtomicUsize,
}

impl Steps<'_> {
    fn runner<'d>(&self, runner: &'d mut Option<WatchedRunner>) -> Result<&'d mut WatchedRunner> {
        let open = || {
            let name = format!("job-{}", self.runners.fetch_add(1, Ordering::Relaxed));
            WatchedRunner::open(self.study, &name)
        };
        let opened = runner.take().map_or_else(open, Ok)?;
        Ok(runner.insert(opened))
    }
}

impl Job for Steps<'_> {
    type Worker = Option<WatchedRunner>;
    type Outcome = Finished;

    fn run(&self, runner: &mut Option<WatchedRunner>, task: &Task) -> Result<Finished> {
        let study = self.study;
        signals::check()?;
        if let Some(earlier) = self.earlier
            && let Some(reused) = reuse_step(study, earlier, task)?
        {
            return Ok(reused);
        }
        start_afresh(study, task)?;
        if let Some(caching) = &self.caching
            && let Some(cached) = caching.take(task)?
        {
            return Ok(cached);
        }
        let runner = self.runner(runner)?;
        study.progress.working_on(|| label(task));
        match (&task.work, &self.caching) {
            (Work::Step(step), Some(it)) => it.store(task, it.run(runner, task, step)?),
            (Work::Step(step), None) => {
                Ok(step::run(study, runner, task, step, Reuse::Nothing)?.finished)
            }
            (Work::Layout(layout), Some(it)) => it.store(task, it.relink(runner, task, layout)?),
            (Work::Layout(layout), None) => Ok(layout::run(study, runner, task, layout)?.0),
            (Work::Source(_), _) => unreachable!("sources are not queued"),
        }
    }

    fn succeeded(finished: &Finished) -> bool {
        finished.receipt.status == TaskStatus::Ok
    }

    fn commit(&self, finished: Vec<Finished>) -> Result<()> {
        commit(self.study, finished)
    }
}
