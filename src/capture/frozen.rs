//! Noticing that something changed under the run.

use anyhow::Result;

use super::keep::is_scratch;
use super::label;
use crate::cohort::format::{Task, Work};
use crate::cohort::tree;
use crate::error::{Error, error};
use crate::exec::study::Study;
use crate::parallel;

/// More would bury the first, which is the one to mend.
const MOST_NAMED: usize = 10;

/// Hashes every frozen file and every tool again, and fails the run if one is not what it was.
pub fn check(study: &Study) -> Result<()> {
    let mut changes = Vec::from_iter(study.tools.changes().into_iter().map(Error::from));
    // A large tree spreads over the CPUs by its files, and small ones by being many.
    let is_large = |task: &&Task| {
        let size = |file: &crate::cohort::format::TreeEntry| {
            4096 + file.is.blob().map_or(0, |blob| blob.bytes)
        };
        study.ledger.task(&task.id).is_some_and(|done| {
            done.files.len() > 1 && done.files.iter().map(size).sum::<u64>() > 8 << 20
        })
    };
    let frozen = study.plan.tasks.iter().filter(|task| study.ledger.succeeded(&task.id));
    let (large, small): (Vec<&Task>, Vec<&Task>) = frozen.partition(is_large);
    changes.extend(large.iter().flat_map(|task| changes_in(study, task)));
    changes.extend(parallel::map(&small, |task| changes_in(study, task)).into_iter().flatten());
    changes.into_iter().take(MOST_NAMED).try_for_each(|change| study.fail(change))
}

fn changes_in(study: &Study, task: &Task) -> Vec<Error> {
    let Some(done) = study.ledger.task(&task.id) else { return Vec::new() };
    let (skip, remedy): (&dyn Fn(&str) -> bool, _) = match &task.work {
        Work::Step(step) => {
            (&|path| is_scratch(step, path), "list the path in that step's `scratch`")
        }
        Work::Source(_) => (&|_| false, "give the step a private copy with `source`"),
    };
    let now = match tree::snapshot(&study.cohort.path(&task.id), |path, _| skip(path)) {
        Ok(now) => now,
        Err(error) => {
            return vec![
                Error::of(&error)
                    .after(format!("the frozen {} changed under the run: ", label(task))),
            ];
        }
    };
    let describe = |(path, difference): &(&str, tree::Difference)| {
        error!(
            "{}/{path} was {difference} under the run, in the frozen {}",
            task.id,
            label(task);
            help: "let commands write in their own directories, or {remedy}"
        )
    };
    tree::differences(&done.files, &now).iter().take(MOST_NAMED).map(describe).collect()
}
