//! Exporting every source, so that bad input is named before anything is built.

use std::time::Instant;

use anyhow::{Context, Result};

use super::reuse::Donor;
use super::{commit, failed, label, start_afresh};
use crate::cohort::format::{Finished, Receipt, Source, Task, TaskStatus, Work};
use crate::cohort::tree;
use crate::error::Error;
use crate::exec::blame;
use crate::exec::study::Study;
use crate::scheduler::{self, Graph, Job};
use crate::source::{Exported, Exporter};
use crate::sys::signals;

/// Exports the sources among `tasks` that have no receipt; for a rerun, from its `parent`.
pub fn export_sources(
    study: &Study,
    tasks: &[Task],
    parent: Option<&Donor>,
    jobs: usize,
) -> Result<()> {
    let scratch = study.work.join("export");
    tree::make_empty(&scratch)?;
    let exporter = Exporter::new(&study.surroundings.origin, &scratch, study.cohort.root());
    let mut pending = Vec::new();
    for task in tasks {
        let Work::Source(source) = &task.work else { continue };
        match study.ledger.task(&task.id) {
            None => pending.push(task),
            Some(done) => {
                done.receipt.source.iter().for_each(|pinned| exporter.remember(source, pinned))
            }
        }
    }
    scheduler::run(Graph::new(&pending), jobs, true, &Sources { study, exporter, parent })
}

struct Sources<'a> {
    study: &'a Study,
    exporter: Exporter,
    parent: Option<&'a Donor>,
}

impl Sources<'_> {
    fn export(&self, task: &Task, source: &Source) -> Result<Exported> {
        let Some(parent) = self.parent else {
            return self.exporter.export(source, &self.study.cohort.path(&task.id));
        };
        let frozen = parent.result(&task.id).context("the parent does not hold it")?;
        parent.copy(frozen, self.study, &task.id)?;
        let pinned = frozen.receipt.source.as_deref().cloned().unwrap_or_default();
        Ok(Exported { files: frozen.files.clone(), pinned, notes: frozen.receipt.notes.clone() })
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
        let receipt = Receipt { id: task.id.clone(), elapsed_ns, ..Receipt::default() };
        let Exported { files, pinned, notes } = match exported {
            Ok(exported) => exported,
            Err(error) => {
                return failed(
                    study,
                    task,
                    receipt,
                    blame(error)?.after("failed: "),
                    &Error::default(),
                );
            }
        };
        for note in &notes {
            study.progress.note(&format!("{}: {note}", label(task)));
        }
        let (sha256, source) = (Some(tree::digest(&files)), Some(pinned.into()));
        Ok(Finished { receipt: Receipt { sha256, source, notes, ..receipt }, files })
    }

    fn succeeded(finished: &Finished) -> bool {
        finished.receipt.status == TaskStatus::Ok
    }

    fn commit(&self, finished: Vec<Finished>) -> Result<()> {
        commit(self.study, finished)
    }
}
