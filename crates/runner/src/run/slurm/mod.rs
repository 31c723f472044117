//! The executor that runs steps and cases as jobs of a Slurm cluster, over a shared file system.
//!
//! The submitter hands out what is ready in job arrays, and merges each job's records when it has
//! ended. Whatever a job left undone goes to a new one.

mod batch;
mod client;
pub mod job;
mod merge;
mod queue;

pub use client::check;

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use oneknob_format::cohort::SCHEDULE;
use oneknob_format::records::{Schedule, Stage, Task, TaskId, Work};
use oneknob_study::analysis::judge::Judge;
use oneknob_study::analysis::schedule::round_ns;

use super::Executor;
use crate::capture::reuse::EarlierCohort;
use crate::capture::{commit, reuse_step};
use crate::exec::study::Study;
use crate::replay::journal::Journal;
use crate::scheduler::Graph;
use batch::{Batch, Item, Kind};
use queue::{Job, Queue};

/// How many jobs are in the queue at once, unless `--jobs` says.
const MOST_JOBS: usize = 100;

pub struct Slurm<'a> {
    study: &'a Study,
    most_jobs: usize,
}

impl<'a> Slurm<'a> {
    pub fn new(study: &'a Study, jobs: Option<usize>) -> Slurm<'a> {
        Slurm { study, most_jobs: jobs.unwrap_or(MOST_JOBS) }
    }

    /// Merges a job of steps, and returns those that it left undone.
    fn collect_steps(&self, queue: &mut Queue, job: &Job) -> Result<Vec<Item>> {
        let study = self.study;
        let failures = merge::ledger(study, job)?;
        self.close(queue, job, &failures)?;
        let is_left = |item: &&Item| study.ledger.task(&study.plan.tasks[item.index].id).is_none();
        Ok(job.items().iter().filter(is_left).copied().collect())
    }

    /// Merges a job of cases, which were timed if there is a schedule, and returns those that it
    /// left undone. All their visits are taken back, since the next job may get another node.
    fn collect_cases(
        &self,
        queue: &mut Queue,
        job: &Job,
        journal: &mut Journal,
        schedule: Option<&Schedule>,
    ) -> Result<Vec<Item>> {
        let (study, mut left) = (self.study, Vec::new());
        let failures = [merge::ledger(study, job)?, merge::visits(study, job, journal)?].concat();
        for &Item { index, records, attempt } in job.items() {
            let history = &journal.cases[index];
            let (stage, is_open, has_begun) = match schedule {
                Some(schedule) => {
                    let is_open = Judge::of(&study.plan, schedule, &journal.cases, index).is_open();
                    let has_warmed = history.attempt == attempt && history.records > records;
                    (Stage::Replay, is_open, has_warmed || history.has_reached(0))
                }
                None => {
                    let is_open = !history.is_verified() && !history.has_failed();
                    (Stage::Verify, is_open, !history.verified.is_empty())
                }
            };
            if is_open && has_begun {
                journal.abandon(index, stage, 0, &job.fate())?;
            }
            left.extend(is_open.then(|| case_item(journal, index)));
        }
        journal.sync()?;
        self.close(queue, job, &failures)?;
        Ok(left)
    }

    /// Marks a job as merged, tells what failed in it, and halts the queue if that stops the run.
    fn close(&self, queue: &mut Queue, job: &Job, failures: &[String]) -> Result<()> {
        let study = self.study;
        job.mark_merged()?;
        if !failures.is_empty() {
            // The log tells more than the records do, if it has arrived.
            let log = job.log();
            let said = if log.is_empty() { failures.join("\n") } else { log };
            let said = said.strip_prefix("error: ").unwrap_or(&said);
            study.progress.error(&format!("in {}: {said}", job.label()));
        }
        let goes_on = study.info.keep_going || job.batch.order.kind == Kind::Replay;
        if !failures.is_empty() && !goes_on || !study.ledger.failures().is_empty() {
            queue.halt();
        }
        Ok(())
    }

    /// Verifies cases, or with a schedule times them.
    fn visit(
        &self,
        journal: &mut Journal,
        schedule: Option<&Schedule>,
        cases: &[usize],
    ) -> Result<()> {
        let kind = if schedule.is_some() { Kind::Replay } else { Kind::Verify };
        let mut queue = Queue::new(self.study, self.most_jobs);
        cases.iter().for_each(|&index| queue.add(kind, case_item(journal, index)));
        while let Some(job) = queue.next()? {
            let left = self.collect_cases(&mut queue, &job, journal, schedule)?;
            let weight = |item: &Item| match schedule {
                Some(schedule) => {
                    let rounds = schedule.cases[item.index].rounds.len() as u64;
                    rounds * round_ns(&journal.cases[item.index])
                }
                None => 1,
            };
            let total = |items: &[Item]| items.iter().map(weight).sum::<u64>();
            self.study.progress.advance(total(job.items()) - total(&left));
            queue.retry(&job, left);
        }
        Ok(())
    }
}

fn case_item(journal: &Journal, index: usize) -> Item {
    let history = &journal.cases[index];
    Item { index, records: history.records, attempt: history.attempt }
}

impl Executor for Slurm<'_> {
    fn pick_up(&mut self, journal: &mut Journal) -> Result<()> {
        let study = self.study;
        let mut queue = Queue::new(study, self.most_jobs);
        let batches = Batch::all(&study.cohort)?.into_iter();
        let jobs: usize = batches.map(|batch| queue.follow(batch, false)).sum();
        study.progress.begin("resume", jobs as u64);
        let is_timing = study.cohort.path(SCHEDULE).exists();
        let schedule = is_timing.then(|| study.cohort.read::<Schedule>(SCHEDULE)).transpose()?;
        // What the jobs left undone, the stages will find in the records.
        while let Some(job) = queue.next()? {
            match job.batch.order.kind {
                Kind::Steps | Kind::ExclusiveSteps => self.collect_steps(&mut queue, &job)?,
                Kind::Verify => self.collect_cases(&mut queue, &job, journal, None)?,
                Kind::Replay => self.collect_cases(&mut queue, &job, journal, schedule.as_ref())?,
            };
            study.progress.advance(1);
        }
        Ok(())
    }

    fn steps(&mut self, tasks: &[&Task], earlier: Option<&EarlierCohort>) -> Result<()> {
        let (study, planned) = (self.study, &self.study.plan.tasks);
        let indices: HashMap<&TaskId, usize> =
            planned.iter().enumerate().map(|(index, task)| (&task.id, index)).collect();
        let (mut graph, mut queue) = (Graph::new(tasks), Queue::new(study, self.most_jobs));
        let mut ready = VecDeque::from(graph.roots());
        loop {
            while let Some(task) = ready.pop_front() {
                let reused = earlier.map(|earlier| reuse_step(study, earlier, task)).transpose()?;
                if let Some(reused) = reused.flatten() {
                    commit(study, vec![reused])?;
                    ready.extend(graph.release(&task.id));
                    continue;
                }
                let is_exclusive = matches!(&task.work, Work::Step(step) if step.exclusive);
                let kind = if is_exclusive { Kind::ExclusiveSteps } else { Kind::Steps };
                queue.add(kind, Item { index: indices[&task.id], ..Item::default() });
            }
            let Some(job) = queue.next()? else { return merge::check_tools_agree(study) };
            let left = self.collect_steps(&mut queue, &job)?;
            let ids = job.items().iter().map(|item| &planned[item.index].id);
            for id in ids.filter(|id| study.ledger.succeeded(id)) {
                ready.extend(graph.release(id));
            }
            study.progress.advance((job.items().len() - left.len()) as u64);
            queue.retry(&job, left);
        }
    }

    fn verify(&mut self, journal: &mut Journal, cases: &[usize]) -> Result<()> {
        self.visit(journal, None, cases)
    }

    fn replay(
        &mut self,
        journal: &mut Journal,
        schedule: &Schedule,
        cases: &[usize],
    ) -> Result<()> {
        self.visit(journal, Some(schedule), cases)
    }
}
