//! Noticing that something changed under the run.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use oneknob_format::cohort::tree;
use oneknob_format::error::{Error, error};
use oneknob_format::parallel;
use oneknob_format::records::{Step, Task, TaskId, TreeEntry, Work};

use super::keep::is_scratch;
use super::label;
use crate::exec::command_runner::{RunDirs, tail};
use crate::exec::study::Study;

/// More would bury the first, which is the one to mend.
const MOST_NAMED: usize = 10;

/// Hashes every frozen file and every tool again, and fails the run if one is not what it was.
pub fn check(study: &Study) -> Result<()> {
    // The last check has been passed, and the run was interrupted while it removed files.
    if study.ledger.dropped().is_some() {
        return Ok(());
    }
    let mut changes = Vec::from_iter(study.tools.changes().into_iter().map(Error::from));
    // A large tree spreads over the CPUs by its files, and small ones by being many.
    let is_large = |task: &&Task| {
        let size = |file: &TreeEntry| 4096 + file.is.blob().map_or(0, |blob| blob.bytes);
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

/// Says so if a step that began at `started` has written into something that it needs. After a
/// quick step that succeeded, a large tree is left to [`check`], or many such steps would crawl.
pub fn spoiled_since(
    study: &Study,
    task: &Task,
    started: SystemTime,
    failed: bool,
) -> Option<Error> {
    const FILES_A_SECOND: f64 = 100_000.0;
    let affordable = started.elapsed().unwrap_or_default().as_secs_f64().max(0.05) * FILES_A_SECOND;
    // The clock that stamps files lags by up to a tick.
    let since = started.duration_since(UNIX_EPOCH).ok()?.saturating_sub(Duration::from_millis(10));
    task.needs.iter().find_map(|id| {
        let done =
            study.ledger.task(id).filter(|it| failed || it.files.len() as f64 <= affordable)?;
        let dir = study.cohort.path(id);
        let is_touched = |path: &String| {
            let stamp = |file: std::fs::Metadata| {
                Duration::new(file.ctime() as u64, file.ctime_nsec() as u32)
            };
            dir.join(path).symlink_metadata().map_or(true, |file| stamp(file) >= since)
        };
        let found = tree::walk(&dir, |_, _| false).unwrap_or_default();
        if found.len() == done.files.len() && !found.iter().any(|(path, _)| is_touched(path)) {
            return None;
        }
        let needed = study.plan.tasks.iter().find(|it| it.id == *id)?;
        let change = changes_in(study, needed).into_iter().next()?;
        Some(change.after("failed, since "))
    })
}

/// Adds the likely cause to the failure of a step that may have tried to write a frozen file.
pub fn advise(task: &Task, step: &Step, files: &RunDirs, error: Error) -> Error {
    let names_frozen = task.needs.iter().any(|id| Some(id) != step.source.as_ref());
    match names_frozen && tail(&files.stderr).is_ok_and(|end| end.contains("Permission denied")) {
        true => error.help(
            "sources and the results of other steps are frozen; to build in one, give the step a \
             private copy with `source`",
        ),
        false => error,
    }
}

fn changes_in(study: &Study, task: &Task) -> Vec<Error> {
    let Some(done) = study.ledger.task(&task.id) else { return Vec::new() };
    let (skip, remedy): (&dyn Fn(&str) -> bool, _) = match study.plan.step_of(task) {
        Some(step) => (&|path| is_scratch(step, path), "list the path in that step's `scratch`"),
        None => (&|_| false, "give the step a private copy with `source`"),
    };
    let shared = shared_with_its_step(study, task, &done.files);
    let skip = |path: &str, _| skip(path) || shared.contains(path);
    let now = match tree::snapshot(&study.cohort.path(&task.id), skip) {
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
    let differences = tree::differences(&done.files, &now);
    let own = differences.iter().filter(|(path, _)| !shared.contains(path));
    own.take(MOST_NAMED).map(describe).collect()
}

/// The files of a layout that are still hard links to its step's, and so are checked with those.
fn shared_with_its_step<'a>(
    study: &Study,
    task: &Task,
    files: &'a [TreeEntry],
) -> HashSet<&'a str> {
    let Work::Layout(layout) = &task.work else { return HashSet::new() };
    let identity = |id: &TaskId, path: &str| {
        let file = study.cohort.path(id).join(path).symlink_metadata().ok()?;
        Some((file.dev(), file.ino()))
    };
    let is_shared = |path: &&str| {
        identity(&task.id, path).is_some_and(|ours| Some(ours) == identity(&layout.of, path))
    };
    files.iter().map(|file| file.path.as_str()).filter(is_shared).collect()
}
