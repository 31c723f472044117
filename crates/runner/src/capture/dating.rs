//! Which files of a copy are newer than which, so that an incremental build sees every change.
//!
//! A source keeps only the order of its times. Whatever cache came with it is then void in every arm
//! alike, and not just in the one with a patch. A step's result keeps its very times, since the
//! caches in it are the study's own.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use oneknob_format::cohort::times;
use oneknob_format::cohort::tree::{self, Difference};
use oneknob_format::records::{Finished, Work};

use crate::exec::study::Study;

/// Dates the frozen files of a source, whose `times` are so far only their order at its origin.
pub fn date_source(dir: &Path, source: &Finished) -> Result<()> {
    times::renew(dir, &source.files, &ages(source, &HashSet::new()))
}

/// Dates the private copy that a step has of the source or step `from`.
pub fn date_copy(study: &Study, dir: &Path, from: &Finished) -> Result<()> {
    match &from.receipt.source {
        None => times::restore(dir, &from.files, &from.times),
        Some(pinned) => {
            let revised = pinned.commit.as_ref().map(|_| revised(study, from));
            times::renew(dir, &from.files, &ages(from, &revised.unwrap_or_default()))
        }
    }
}

/// What a later patch wrote is newer than what an earlier one did, then comes what is `revised`, and
/// then the rest.
fn ages(source: &Finished, revised: &HashSet<String>) -> Vec<(usize, bool, i64)> {
    let patches = source.receipt.source.iter().flat_map(|pinned| &pinned.patches).zip(1..);
    let patched: HashMap<&String, usize> = patches
        .flat_map(|(patch, number)| patch.changed.iter().map(move |path| (path, number)))
        .collect();
    let times = source.times.iter().copied().chain(std::iter::repeat(0));
    let ages = source.files.iter().zip(times).map(|(file, time)| match patched.get(&file.path) {
        Some(number) => (*number, false, 0),
        None => (0, revised.contains(&file.path), time),
    });
    ages.collect()
}

/// The files that a checkout would rewrite between a source's first revision and this one, or for
/// the first, any other. A commit has no times, and may hold a generated file that is out of date.
fn revised(study: &Study, source: &Finished) -> HashSet<String> {
    let sources = || study.plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_)));
    let name = sources().find(|task| task.id == source.receipt.id).map(|task| &task.name);
    let namesakes = sources().filter(|task| Some(&task.name) == name);
    let mut revised = HashSet::new();
    for (index, other) in namesakes.filter_map(|task| study.ledger.task(&task.id)).enumerate() {
        let differences = tree::differences(&source.files, &other.files).into_iter();
        let changed = differences.filter(|(_, how)| *how == Difference::Changed);
        revised.extend(changed.map(|(path, _)| path.to_owned()));
        if index == 0 && other.receipt.id != source.receipt.id {
            break;
        }
    }
    revised
}
