//! The first stage: export the sources, run the steps, and freeze what they made.

mod cached;
mod checkouts;
mod dating;
pub mod frozen;
mod keep;
mod layout;
mod locks;
mod namesakes;
pub mod reuse;
mod sources;
mod step;
mod steps;
mod watched;

pub use keep::drop_scratch;
pub use sources::export_sources;
pub use step::RESULT_VARIABLE;
pub use steps::{reuse_step, run_steps, try_reuse};

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::cohort::{task_log_path, times, tree};
use oneknob_format::error::Error;
use oneknob_format::records::{Finished, LedgerItem, Receipt, Task, TaskId, TaskStatus, Work};

use crate::exec::study::Study;

/// "step build (knob.opt = -O2)".
pub fn label(task: &Task) -> String {
    let kind = if matches!(task.work, Work::Source(_)) { "source" } else { "step" };
    let bindings: Vec<String> =
        task.bindings.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    match bindings.is_empty() {
        true => format!("{kind} {}", task.name),
        false => format!("{kind} {} ({})", task.name, bindings.join(", ")),
    }
}

/// The steps that have no receipt, but for those that need something which has failed.
pub fn pending_steps(study: &Study) -> Vec<&Task> {
    let mut possible = std::collections::HashSet::new();
    let steps = study.plan.tasks.iter().filter(|task| !matches!(task.work, Work::Source(_)));
    let pending = steps.filter(|task| {
        let can_have = |need: &TaskId| possible.contains(need) || study.ledger.succeeded(need);
        study.ledger.task(&task.id).is_none()
            && task.needs.iter().all(can_have)
            && possible.insert(&task.id)
    });
    pending.collect()
}

/// Gives a task an empty directory. Whatever an interrupted attempt left has no receipt, and goes.
fn start_afresh(study: &Study, task: &Task) -> Result<()> {
    let dir = study.cohort.path(&task.id);
    match fs::create_dir(&dir) {
        Ok(()) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => discard(study, task)?,
        Err(_) => drop(dir.parent().map(fs::create_dir)),
    }
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))
}

/// Removes the directory and the logs of a task.
pub fn discard(study: &Study, task: &Task) -> Result<()> {
    let logs = ["stdout", "stderr"].map(|stream| task_log_path(&task.id, stream));
    for path in logs.iter().map(String::as_str).chain([task.id.as_str()]) {
        tree::remove(&study.cohort.path(path)).with_context(|| format!("cannot remove {path}"))?;
    }
    Ok(())
}

/// Reports a task that failed, and drops its half-made result. `problem` follows the task's label.
fn failed(
    study: &Study,
    task: &Task,
    receipt: Receipt,
    problem: Error,
    details: &Error,
) -> Result<Finished> {
    study.rule_out_cancellation()?;
    let error = problem.after(label(task) + " ");
    study.progress.failure(&error, details);
    tree::remove(&study.cohort.path(&task.id))
        .with_context(|| format!("cannot remove {}", task.id))?;
    let error = Some(study.surroundings.account(&error, details));
    Ok(Finished {
        receipt: Receipt { status: TaskStatus::Failed, error, ..receipt },
        ..Finished::default()
    })
}

/// Flushes what the tasks made, and only then writes their receipts.
pub fn commit(study: &Study, mut finished: Vec<Finished>) -> Result<()> {
    let mut files: Vec<PathBuf> = Vec::new();
    for Finished { receipt, files: kept, times, .. } in &mut finished {
        let dir = study.cohort.path(&receipt.id);
        *times = times::of(&dir, kept);
        files.extend(kept.iter().map(|entry| dir.join(&entry.path)));
        for (stream, blob) in [("stdout", receipt.stdout), ("stderr", receipt.stderr)] {
            files.extend(blob.map(|_| study.cohort.path(task_log_path(&receipt.id, stream))));
        }
        files.extend((receipt.status == TaskStatus::Ok).then_some(dir));
    }
    study.sync(&files)?;
    study.progress.advance(finished.len() as u64);
    study.record(finished.into_iter().map(|task| LedgerItem::Task(task.into())))
}
