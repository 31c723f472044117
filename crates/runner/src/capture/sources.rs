//! Exporting every source, so that bad input is named before anything is built.

use std::time::Instant;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::Error;
use oneknob_format::privacy::secrets;
use oneknob_format::records::{Finished, Origin, Receipt, Source, Task, TaskStatus, Work};

use super::reuse::EarlierCohort;
use super::{commit, dating, failed, label, start_afresh};
use crate::exec::blame;
use crate::exec::study::Study;
use crate::scheduler::{self, Graph, Job};
use crate::source::{Exported, Exporter};
use crate::sys::signals;

/// Exports the sources among `tasks` that have no receipt; for a rerun, from its `parent`.
pub fn export_sources(
    study: &Study,
    tasks: &[Task],
    parent: Option<&EarlierCohort>,
    jobs: usize,
) -> Result<()> {
    let scratch = study.work.join("export");
    tree::make_empty(&scratch)?;
    let mut exporter = Exporter::new(&study.surroundings.origin, &scratch, study.cohort.root());
    let sources = tasks.iter().filter(|task| matches!(task.work, Work::Source(_)));
    let tasks: Vec<Task> = sources.map(with_secrets).collect();
    let mut pending = Vec::new();
    for task in &tasks {
        let Work::Source(source) = &task.work else { continue };
        exporter.expect(source);
        match study.ledger.task(&task.id) {
            None => pending.push(task),
            Some(done) => {
                done.receipt.source.iter().for_each(|pinned| exporter.remember(source, pinned))
            }
        }
    }
    scheduler::run(Graph::new(&pending), jobs, true, &Sources { study, exporter, parent })
}

/// A source's task, with the secrets back in its URL.
fn with_secrets(task: &Task) -> Task {
    let mut task = task.clone();
    if let Work::Source(Source {
        origin: Origin::Git { repository: url, .. } | Origin::Archive { location: url, .. },
        ..
    }) = &mut task.work
    {
        *url = secrets::reveal(url);
    }
    task
}

struct Sources<'a> {
    study: &'a Study,
    exporter: Exporter,
    parent: Option<&'a EarlierCohort>,
}

impl Sources<'_> {
    fn export(&self, task: &Task, source: &Source) -> Result<Finished> {
        let dir = self.study.cohort.path(&task.id);
        let Exported { files, times, pinned, notes } = match self.parent {
            None => self.exporter.export(source, &dir)?,
            Some(parent) => {
                let frozen = parent.result(&task.id).context("the parent does not hold it")?;
                parent.copy(frozen, self.study, &task.id)?;
                let Finished { receipt, files, times, .. } = frozen.clone();
                let pinned = *receipt.source.unwrap_or_default();
                Exported { files, times, pinned, notes: receipt.notes }
            }
        };
        let notes = notes.iter().map(|note| secrets::conceal(note)).collect();
        let (sha256, source) = (Some(tree::digest(&files)), Some(pinned.into()));
        let receipt = Receipt { id: task.id.clone(), sha256, source, notes, ..Receipt::default() };
        let finished = Finished { receipt, files, times, otherwise_as: None };
        dating::date_source(&dir, &finished)?;
        Ok(finished)
    }
}

impl Job for Sources<'_> {
    type Worker = ();
    type Outcome = Finished;

    fn run(&self, (): &mut (), task: &Task) -> Result<Finished> {
        let (study, started) = (self.study, Instant::now());
        let Work::Source(source) = &task.work else { unreachable!("only sources are queued") };
        signals::check()?;
        study.progress.working_on(|| label(task));
        start_afresh(study, task)?;
        let exported = self.export(task, source);
        let elapsed_ns = started.elapsed().as_nanos() as u64;
        let mut finished = match exported {
            Ok(finished) => finished,
            Err(error) => {
                let receipt = Receipt { id: task.id.clone(), elapsed_ns, ..Receipt::default() };
                let problem = blame(error)?.after("failed: ");
                return failed(study, task, receipt, problem, &Error::default());
            }
        };
        for note in &finished.receipt.notes {
            study.progress.note(&format!("{}: {note}", label(task)));
        }
        finished.receipt.elapsed_ns = elapsed_ns;
        Ok(finished)
    }

    fn succeeded(finished: &Finished) -> bool {
        finished.receipt.status == TaskStatus::Ok
    }

    fn commit(&self, finished: Vec<Finished>) -> Result<()> {
        commit(self.study, finished)
    }
}
