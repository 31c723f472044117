//! The audit of a search: every probe's cohort, and then that each decision follows from them.

mod bisect;
mod trials;

use std::fs;

use anyhow::Result;
use oneknob_format::cohort::Cohort;
use oneknob_format::cohort::search::{PROBES, SearchDir};
use oneknob_format::records::{Audit, Drill, DrillOutcome, IdPrefix, Search};

pub fn audit(dir: &SearchDir, expect: Option<IdPrefix>) -> Result<Audit> {
    let (id, record) = (dir.id()?, dir.record());
    let mut audit = Audit { problems: check_files(dir), ..Audit::default() };
    if let Some(expected) = expect.filter(|expected| !expected.starts(id)) {
        audit.problems.push(format!("{record} gives the search the id {id}, and not {expected}"));
    }
    if let Search::Bisect(search) = &dir.search {
        let seen =
            examine(dir, |cohort| bisect::Seen::read(cohort, &search.study.knob), &mut audit);
        seen.iter().for_each(|seen| bisect::check(search, seen, &mut audit));
    } else if let Some(seen) = examine(dir, trials::Seen::read, &mut audit) {
        trials::check(dir, seen, &mut audit)?;
    }
    audit.checked.insert("probes".to_owned(), dir.search.cohorts().len() as u64);
    audit.passed = audit.problems.is_empty() && audit.unchecked.is_empty();
    Ok(audit)
}

/// A probe that the record leaves out would hide an answer that did not suit.
fn check_files(dir: &SearchDir) -> Vec<String> {
    if !dir.search.has_ended() {
        return vec!["the search has not ended; `oneknob resume` takes it up".to_owned()];
    }
    let damaged = dir.own_files().into_keys().filter_map(|path| dir.own_file(path).err());
    let (mut problems, cohorts) =
        (Vec::from_iter(damaged.map(|it| it.to_string())), dir.search.cohorts());
    for entry in fs::read_dir(dir.files.path(PROBES)).into_iter().flatten().flatten() {
        let path = format!("{PROBES}/{}", entry.file_name().to_string_lossy());
        if cohorts.iter().filter(|it| it.0 == path).count() != 1 {
            problems.push(format!("{} does not list {path} once", dir.record()));
        }
    }
    problems.sort();
    problems
}

/// Adds the audit of each probe's cohort to the search's. If nothing is wrong so far, it returns what
/// `read` makes of each.
fn examine<T>(
    dir: &SearchDir,
    read: impl Fn(&Cohort) -> Result<T>,
    audit: &mut Audit,
) -> Option<Vec<T>> {
    let mut seen = Vec::new();
    for (path, id) in dir.search.cohorts() {
        let examined = dir.cohort(path, id).and_then(|cohort| {
            let own = super::sealed(&cohort, Some(id.into()));
            let placed = |text: String| format!("{path}: {text}");
            audit.problems.extend(own.problems.into_iter().map(placed));
            audit.unchecked.extend(own.unchecked.into_iter().map(placed));
            audit.attested += own.attested;
            own.checked
                .into_iter()
                .for_each(|(what, n)| *audit.checked.entry(what).or_default() += n);
            read(&cohort)
        });
        seen.extend(examined.map_err(|error| audit.problems.push(format!("{error:#}"))));
    }
    audit.problems.is_empty().then_some(seen)
}

/// `found` is `None` if the search lacks what the drill `needs`, and else holds the audit's complaint, if any.
fn drilled(
    name: &str,
    needs: &str,
    found: Option<Option<String>>,
    problems: &mut Vec<String>,
) -> Drill {
    let (outcome, detail) = match found {
        None => (DrillOutcome::NotApplicable, format!("it needs {needs}")),
        Some(Some(complaint)) => (DrillOutcome::Rejected, complaint),
        Some(None) => {
            problems.push(format!("the audit did not notice the drill `{name}`"));
            (DrillOutcome::Accepted, "the audit did not notice it".to_owned())
        }
    };
    Drill { name: name.to_owned(), outcome, detail }
}
