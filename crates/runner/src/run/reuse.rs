//! Whether a run may use the cache, and telling beforehand what `--reuse` would take.

use std::path::Path;

use anyhow::{Context, Result, bail};
use oneknob_format::cohort::{Cohort, MANIFEST, TASKS};
use oneknob_format::parallel;
use oneknob_format::records::{ExecutorKind, LedgerItem, Plan, Qualification, Work};

use super::create::run_info;
use crate::cache::Cache;
use crate::capture::reuse::EarlierCohort;
use crate::capture::{export_sources, label, try_reuse};
use crate::exec::ledger::Ledger;
use crate::exec::progress::Progress;
use crate::exec::study::{OWN_WORK, Study};

/// Opens the cache, or says why this run does without it.
pub(super) fn admit_cache(study: &Study, cache: Cache) -> Option<Cache> {
    let opened = match () {
        () if study.plan.qualification == Qualification::Qualified => {
            Err("a qualified run builds everything itself".to_owned())
        }
        () if study.info.parent.is_some() => Err("a rerun builds everything again".to_owned()),
        () if study.info.executor != ExecutorKind::Local => {
            Err("it knows nothing of a cluster's nodes".to_owned())
        }
        () => cache.open().map_err(|error| format!("{error:#}")),
    };
    opened.inspect_err(|why| study.progress.note(&format!("the cache is not used: {why}"))).ok()
}

/// A line for each step. The sources are exported to a temporary directory, since only their
/// bytes tell whether a step's inputs are the same. No step runs.
pub fn foresee_reuse(
    plan: Plan,
    manifest: &[u8],
    origin: &Path,
    earlier: &EarlierCohort,
) -> Result<Vec<String>> {
    let dir = tempfile::tempdir().context("cannot create a temporary directory")?;
    let cohort = Cohort::at(dir.path())?;
    let info = run_info(&cohort, &plan, origin);
    let unlike = earlier.unlike(&plan);
    std::fs::write(cohort.path(MANIFEST), manifest)?;
    let (ledger, work) = (Ledger::open(&cohort.path(TASKS))?, cohort.path(OWN_WORK));
    let study = Study::with(cohort, plan, info, Progress::new(true), ledger, work, None)?;
    export_sources(&study, &study.plan.tasks, None, parallel::cpus())?;
    if study.ledger.any_task_failed() {
        bail!("nothing can be said of reuse until every source can be exported");
    }
    let mut lines = Vec::new();
    for task in study.plan.tasks.iter().filter(|task| matches!(task.work, Work::Step(_))) {
        let awaited = task.needs.iter().find(|need| !study.ledger.succeeded(need));
        let awaited = awaited.map(|id| id.name());
        let outcome = match (&unlike, awaited) {
            (Some(why), _) => Err(why.clone()),
            (None, Some(name)) => {
                Err(format!("unless step {name}, run again, gives the same result"))
            }
            (None, None) => try_reuse(&study, earlier, task)?,
        };
        lines.push(match outcome {
            Ok(finished) => {
                study.ledger.learn(LedgerItem::Task(finished.into()));
                format!(
                    "hit   {}: its command, environment, inputs and tools are the same",
                    label(task)
                )
            }
            Err(why) => format!("miss  {}: {why}", label(task)),
        });
    }
    if lines.is_empty() {
        lines.push("the plan has no steps".to_owned());
    }
    Ok(lines)
}
