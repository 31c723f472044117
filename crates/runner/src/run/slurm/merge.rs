//! Copying the records of a job that has ended into the cohort's, which only the submitter writes.
//!
//! Merging a job again adds nothing, so the submitter may be killed at any point of it.

use std::collections::HashMap;
use std::fs::File;

use anyhow::Result;
use oneknob_format::cohort::{TASKS, VISITS, lines};
use oneknob_format::error::error;
use oneknob_format::records::{LedgerItem, LedgerLine, Record, Task};

use super::batch::{await_blob, await_result};
use super::queue::Job;
use crate::capture::label;
use crate::exec::study::Study;
use crate::replay::journal::Journal;

/// The lines of one of a job's files. That of a job which was lost may end in anything.
fn read<T>(
    job: &Job,
    name: &'static str,
    parse: fn(&[u8]) -> serde_json::Result<T>,
) -> Result<Vec<T>> {
    let file = File::open(job.batch.job_dir(job.number).join(name)).ok();
    let lines = file.into_iter().flat_map(|file| lines::read(file, name, u64::MAX, parse));
    if job.is_whole { lines.collect() } else { Ok(lines.map_while(Result::ok).collect()) }
}

/// Merges receipts, fingerprints and the node, and returns what they say has failed.
pub fn ledger(study: &Study, job: &Job) -> Result<Vec<String>> {
    let (nodes, tools, known_failures) =
        (study.ledger.nodes(), study.ledger.tools(), study.ledger.failures());
    let (mut new, mut failures, mut place) = (Vec::new(), Vec::new(), String::new());
    for line in read(job, TASKS, |line| serde_json::from_slice::<LedgerLine>(line))? {
        match line.item {
            LedgerItem::Node(node) => {
                place = format!("on node {}", node.name);
                let is_new = nodes.iter().all(|known| known.name != node.name);
                new.extend(is_new.then_some(LedgerItem::Node(node)));
            }
            LedgerItem::Tool(tool) => {
                match tools.iter().find(|it| it.path == tool.path && it.node == tool.node) {
                    None => new.push(LedgerItem::Tool(tool)),
                    Some(before) if before.sha256 != tool.sha256 => {
                        let (path, from, to) =
                            (tool.path, before.sha256.short(), tool.sha256.short());
                        let message =
                            format!("{place}, {path} changed under the run, from {from} to {to}");
                        if !known_failures.contains(&message) {
                            study.fail(message)?;
                        }
                    }
                    Some(_) => {}
                }
            }
            LedgerItem::Task(task) if study.ledger.task(&task.receipt.id).is_none() => {
                await_result(&study.cohort, &task)?;
                failures.extend(task.receipt.error.clone());
                new.push(LedgerItem::Task(task));
            }
            LedgerItem::Outside(part) => {
                new.extend(study.ledger.unknown(*part).map(LedgerItem::Outside))
            }
            LedgerItem::Task(_) | LedgerItem::Dropped(_) => {}
            LedgerItem::Failure(message) => {
                let placed = format!("{place}, {message}");
                if !known_failures.contains(&placed) {
                    failures.push(message);
                    new.push(LedgerItem::Failure(placed));
                }
            }
        }
    }
    study.record(new)?;
    Ok(failures)
}

/// Merges visits, and returns what they say has failed.
pub fn visits(study: &Study, job: &Job, journal: &mut Journal) -> Result<Vec<String>> {
    let mut merged: HashMap<&str, usize> = HashMap::new();
    for item in job.items() {
        let lines = journal.cases[item.index].records.saturating_sub(item.records);
        merged.insert(&study.plan.cases[item.index].id, lines);
    }
    let mut records = read(job, VISITS, Record::parse)?;
    records.retain(|record| match merged.get_mut(record.case()) {
        Some(lines @ 1..) => {
            *lines -= 1;
            false
        }
        _ => true,
    });
    let (mut stored, mut failures) = (HashMap::new(), Vec::new());
    for record in &records {
        if let Record::Visit(visit) = record {
            stored.extend(visit.stored_files());
            failures.extend(visit.error.clone());
        }
    }
    for (path, blob) in stored {
        await_blob(&study.cohort.path(path), Some(blob))?;
    }
    journal.append(records)?;
    Ok(failures)
}

/// Voids the run if a step was run for two arms with two versions of a tool. That is a second
/// change beside the knob, which one machine could not have made unnoticed.
pub fn check_tools_agree(study: &Study) -> Result<()> {
    let mut first: HashMap<_, (&Task, _)> = HashMap::new();
    for task in &study.plan.tasks {
        let Some(done) = study.ledger.task(&task.id) else { continue };
        let case = task.bindings.iter().filter(|(key, _)| key.starts_with("case."));
        let case: Vec<String> = case.map(|(_, value)| value.to_string()).collect();
        for (path, &sha256) in done.receipt.tools.iter() {
            let key = (&task.name, case.clone(), path.to_owned());
            let (other, theirs) = *first.entry(key).or_insert((task, sha256));
            if theirs != sha256 && study.ledger.failures().is_empty() {
                return study.fail(error!(
                    "{} and {} ran with two different {path}, so more than the knob differs",
                    label(other),
                    label(task);
                    help: "keep to nodes with the same software, with `constraint` in [slurm]"
                ));
            }
        }
    }
    Ok(())
}
