//! What runs on a node: the ordinary stages, against a ledger and a journal of the job's own.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::{self, Cohort, TASKS, VISITS, lines, to_json, write_file};
use oneknob_format::records::{
    ExecutorKind, LedgerItem, LedgerLine, Node, Placement, Record, Schedule, Task, TaskId,
};

use super::batch::{
    Batch, END, Extent, Item, Kind, await_blob, await_file, await_json, await_result,
};
use crate::capture::run_steps;
use crate::exec::ledger::Ledger;
use crate::exec::progress::Progress;
use crate::exec::study::Study;
use crate::exec::versions;
use crate::measure::Measurer;
use crate::replay::journal::Journal;
use crate::replay::{time_cases, verify_cases};
use crate::sys::{host, signals};

/// As the first argument, makes oneknob a job.
pub const ARGUMENT: &str = "__job";

/// How Slurm tells a job which accelerators it has.
pub const DEVICES: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
];

pub const RESTARTS: &str = "SLURM_RESTART_COUNT";

pub fn serve(root: &Path, batch: &str) -> Result<()> {
    // Only the submitter can tell what the first start left undone, and it submits that anew.
    if std::env::var(RESTARTS).is_ok_and(|restarts| restarts != "0") {
        return Ok(());
    }
    signals::watch().context("cannot watch for signals")?;
    let number = told("SLURM_ARRAY_TASK_ID")?;
    let job = format!("{}_{number}", told("SLURM_ARRAY_JOB_ID")?);
    let placement = Placement { job, node: told("SLURMD_NODENAME")? };
    let cohort = Cohort::at(root).with_context(|| format!("cannot find {}", root.display()))?;
    let (batch, number) = (Batch::open(&cohort, batch)?, number.parse()?);
    let items = batch.order.shares.get(number).context("the batch has no such job")?;
    let dir = batch.job_dir(number);
    fs::create_dir(&dir).with_context(|| format!("cannot create {}", dir.display()))?;

    let worked = open(cohort, &batch, &dir, placement).and_then(|study| {
        let worked = work(&study, &batch, items, &dir);
        // What a job finished before it was stopped counts, so its tools are checked then too.
        study.tools.changes().into_iter().try_for_each(|change| study.fail(change))?;
        worked
    });
    write_file(&dir.join(END), &to_json(&Extent::of(&dir))?)?;
    worked
}

fn told(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("this is no job of Slurm's, which sets {name}"))
}

/// The job knows the receipts so far, but no fingerprints: it hashes each tool that it uses, and
/// the submitter holds that against what other jobs found.
fn open(cohort: Cohort, batch: &Batch, dir: &Path, placement: Placement) -> Result<Study> {
    let (root, known) = (cohort.root(), batch.order.known);
    let (plan, info) =
        (await_json(&root.join(cohort::PLAN))?, await_json(&root.join(cohort::RUN))?);
    await_file(&root.join(TASKS), || known.has_arrived(root).then_some(()))?;
    let ledger = Ledger::open(&dir.join(TASKS))?;
    let parse = |line: &[u8]| serde_json::from_slice::<LedgerLine>(line);
    for line in lines::read(cohort.open_file(TASKS)?.take(known.tasks), TASKS, u64::MAX, parse) {
        if let task @ LedgerItem::Task(_) = line?.item {
            ledger.learn(task);
        }
    }
    let node = Node { name: placement.node.clone(), host: host::describe() };
    let (progress, work) = (Progress::new(true), dir.join("work"));
    let mut study =
        Study::with(cohort, plan, info, progress, ledger, work, Some(placement.into()))?;
    study.surroundings.pass(&DEVICES);
    study.record([LedgerItem::Node(node)])?;
    Ok(study)
}

fn work(study: &Study, batch: &Batch, items: &[Item], dir: &Path) -> Result<()> {
    let plan = &study.plan;
    versions::declare(study)?;
    if !study.ledger.failures().is_empty() {
        return Ok(());
    }
    if batch.order.kind.is_steps() {
        let tasks: Vec<&Task> = items.iter().map(|item| &plan.tasks[item.index]).collect();
        await_needs(study, tasks.iter().flat_map(|task| &task.needs).collect())?;
        return run_steps(study, &tasks, None, None, 1);
    }
    crate::run::admit(plan, ExecutorKind::Local)?;
    let setups = items.iter().flat_map(|item| plan.cases[item.index].all_setups());
    await_needs(study, setups.flat_map(|setup| &setup.needs).collect())?;
    let mut journal = recall(study, batch, items, dir)?;
    let is_timed = batch.order.kind == Kind::Replay;
    let schedule: Option<Schedule> =
        is_timed.then(|| await_json(&study.cohort.path(cohort::SCHEDULE))).transpose()?;
    let mut measurer = Measurer::open(study)?;
    let cases = Vec::from_iter(items.iter().map(|item| item.index));
    let visited = match &schedule {
        Some(schedule) => time_cases(&mut measurer, &mut journal, schedule, &cases),
        None => verify_cases(&mut measurer, &mut journal, &cases),
    };
    let visited = visited.and_then(|()| measurer.stop());
    journal.sync().and(visited)
}

/// A journal of the job's own, which knows what the cohort's says of these cases.
fn recall<'a>(study: &'a Study, batch: &Batch, items: &[Item], dir: &Path) -> Result<Journal<'a>> {
    let ours: HashSet<&str> = items.iter().map(|it| &*study.plan.cases[it.index].id).collect();
    let mut journal = Journal::at(&dir.join(VISITS), &study.plan)?;
    let known = study.cohort.open_file(VISITS)?.take(batch.order.known.visits);
    for record in lines::read(known, VISITS, u64::MAX, Record::parse) {
        let record = record?;
        if ours.contains(record.case()) {
            journal.learn(record)?;
        }
    }
    for (path, (_, blob)) in &journal.stored {
        await_blob(&study.cohort.path(path), Some(*blob))?;
    }
    Ok(journal)
}

/// Waits for the files of these tasks, and of all that they need in turn, as through an rpath.
fn await_needs<'a>(study: &'a Study, mut needs: Vec<&'a TaskId>) -> Result<()> {
    let mut unseen: HashMap<_, _> = study.plan.tasks.iter().map(|task| (&task.id, task)).collect();
    while let Some(id) = needs.pop() {
        if let Some((task, done)) = unseen.remove(id).zip(study.ledger.task(id)) {
            await_result(&study.cohort, &done)?;
            needs.extend(&task.needs);
        }
    }
    Ok(())
}
