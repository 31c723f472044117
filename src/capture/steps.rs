//! Running steps in parallel on this machine, or taking their results from another cohort.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::reuse::Donor;
use super::{commit, discard, label, start_afresh, step};
use crate::cohort::format::{Finished, Receipt, Task, TaskStatus, Work};
use crate::exec::desk::Desk;
use crate::exec::study::Study;
use crate::scheduler::{self, Graph, Job};
use crate::sys::signals;

/// Runs steps whose needs are among them or done.
pub fn run_steps(study: &Study, tasks: &[&Task], donor: Option<&Donor>, jobs: usize) -> Result<()> {
    let steps = Steps { study, donor, desks: AtomicUsize::new(0) };
    scheduler::run(Graph::new(tasks), jobs, study.info.keep_going, &steps)
}

/// Copies the donor's result for a step whose needs are done, or says why that cannot be.
pub fn try_reuse(study: &Study, donor: &Donor, task: &Task) -> Result<Result<Finished, String>> {
    let Work::Step(step) = &task.work else { unreachable!("only steps are reused") };
    start_afresh(study, task)?;
    let (_, ours) = step::prepare(study, task, step, &study.work);
    let miss = match donor.find(task, step, &ours) {
        Err(miss) => miss,
        Ok(found) => match donor.copy(found, study, &task.id) {
            Ok(()) => {
                let Receipt { id, inputs, tools, .. } = ours;
                let reused_from = Some(donor.id);
                let receipt = Receipt {
                    id,
                    inputs,
                    tools,
                    reused_from,
                    placement: None,
                    ..found.receipt.clone()
                };
                return Ok(Ok(Finished { receipt, ..found.clone() }));
            }
            Err(error) => crate::exec::blame(error)?.message,
        },
    };
    discard(study, task)?;
    Ok(Err(miss))
}

/// Like [`try_reuse`], and tells the user how it went.
pub fn reuse_step(study: &Study, donor: &Donor, task: &Task) -> Result<Option<Finished>> {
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
    desks: AtomicUsize,
}

impl Job for Steps<'_> {
    type Worker = Option<Desk>;
    type Outcome = Finished;

    fn run(&self, desk: &mut Option<Desk>, task: &Task) -> Result<Finished> {
        let study = self.study;
        let Work::Step(step) = &task.work else { unreachable!("only steps are queued") };
        signals::check()?;
        if let Some(donor) = self.donor
            && let Some(reused) = reuse_step(study, donor, task)?
        {
            return Ok(reused);
        }
        let desk = match desk {
            Some(desk) => desk,
            None => desk.insert(Desk::open(
                study,
                &format!("job-{}", self.desks.fetch_add(1, Ordering::Relaxed)),
            )?),
        };
        study.progress.working_on(|| label(task));
        start_afresh(study, task)?;
        step::run(study, desk, task, step)
    }

    fn succeeded(finished: &Finished) -> bool {
        finished.receipt.status == TaskStatus::Ok
    }

    fn commit(&self, finished: Vec<Finished>) -> Result<()> {
        commit(self.study, finished)
    }
}
