//! Running steps in parallel on this machine, or taking their results from another cohort or from
//! the cache.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use oneknob_format::records::{Finished, Task, TaskStatus, Work};

use super::cached::Caching;
use super::reuse::Donor;
use super::step::{self, Reuse};
use super::watched::WatchedDesk;
use super::{commit, discard, label, layout, start_afresh};
use crate::cache::Cache;
use crate::exec::study::Study;
use crate::scheduler::{self, Graph, Job};
use crate::sys::signals;

/// Runs steps whose needs are among them or done.
pub fn run_steps(
    study: &Study,
    tasks: &[&Task],
    donor: Option<&Donor>,
    cache: Option<&Cache>,
    jobs: usize,
) -> Result<()> {
    let caching = cache.map(|cache| Caching::new(study, cache));
    let steps = Steps { study, donor, caching, desks: AtomicUsize::new(0) };
    scheduler::run(Graph::new(tasks), jobs, study.info.keep_going, &steps)?;
    steps.caching.iter().for_each(Caching::trim);
    Ok(())
}

/// Copies the donor's result for a step whose needs are done, or says why that cannot be.
pub fn try_reuse(study: &Study, donor: &Donor, task: &Task) -> Result<Result<Finished, String>> {
    start_afresh(study, task)?;
    let taken = donor.take(study, task)?;
    if taken.is_err() {
        discard(study, task)?;
    }
    Ok(taken.map_err(|miss| miss.to_string()))
}

/// Like [`try_reuse`], and tells the user how it went.
pub fn reuse_step(study: &Study, donor: &Donor, task: &Task) -> Result<Option<Finished>> {
    // A layout is soon made again from its step.
    if matches!(task.work, Work::Layout(_)) {
        return Ok(None);
    }
    let reused = try_reuse(study, donor, task)?;
    match &reused {
        Ok(_) => study.progress.working_on(|| format!("{}: reused", label(task))),
        Err(miss) => study.progress.note(&format!("{} is not reused: {miss}", label(task))),
    }
    Ok(reused.ok())
}

struct Steps<'a> {
    study: &'a Study,
    donor: Option<&'a Donor>,
    caching: Option<Caching<'a>>,
    desks: AtomicUsize,
}

impl Steps<'_> {
    fn desk<'d>(&self, desk: &'d mut Option<WatchedDesk>) -> Result<&'d mut WatchedDesk> {
        let open = || {
            let name = format!("job-{}", self.desks.fetch_add(1, Ordering::Relaxed));
            WatchedDesk::open(self.study, &name, self.caching.is_some())
        };
        let opened = desk.take().map_or_else(open, Ok)?;
        Ok(desk.insert(opened))
    }
}

impl Job for Steps<'_> {
    type Worker = Option<WatchedDesk>;
    type Outcome = Finished;

    fn run(&self, desk: &mut Option<WatchedDesk>, task: &Task) -> Result<Finished> {
        let study = self.study;
        signals::check()?;
        if let Some(donor) = self.donor
            && let Some(reused) = reuse_step(study, donor, task)?
        {
            return Ok(reused);
        }
        start_afresh(study, task)?;
        if let Some(caching) = &self.caching
            && let Some(cached) = caching.take(task)?
        {
            return Ok(cached);
        }
        let desk = self.desk(desk)?;
        study.progress.working_on(|| label(task));
        match (&task.work, &self.caching) {
            (Work::Step(step), Some(it)) => it.store(task, it.run(desk, task, step)?),
            (Work::Step(step), None) => {
                Ok(step::run(study, desk, task, step, Reuse::Nothing)?.finished)
            }
            (Work::Layout(layout), Some(it)) => it.store(task, it.relink(desk, task, layout)?),
            (Work::Layout(layout), None) => layout::run(study, &mut desk.desk, task, layout),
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
