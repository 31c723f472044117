//! The audit of a search: every probe's cohort, and then that each decision follows from them.

mod decisions;
mod drills;

use std::fs;

use anyhow::Result;
use oneknob_format::cohort::search::{PROBES, SEARCH, STUDY, SearchDir};
use oneknob_format::cohort::{self, Cohort};
use oneknob_format::records::{
    Audit, Comparison, Digest, IdPrefix, Plan, Probe, Provenance, Results, RunStatus, Value,
};

/// What a probe's own cohort says, once that has passed its audit.
#[derive(Clone)]
struct Seen {
    /// Each arm with its commit, from the baseline on.
    arms: Vec<(String, String)>,
    /// Each commit that a source was taken from, with its subject.
    subjects: Vec<(String, String)>,
    rows: Vec<Comparison>,
    has_failed: bool,
    confidence: f64,
    seed: u64,
}

impl Seen {
    fn read(cohort: &Cohort, knob: &str) -> Result<Seen> {
        let plan: Plan = cohort.read(cohort::PLAN)?;
        let results: Results = cohort.read(cohort::RESULTS)?;
        let provenance: Provenance = cohort.read(cohort::PROVENANCE)?;
        let arm = |name: &String| match plan.knobs_of(name).get(knob) {
            Some(Value::String(commit)) => (name.clone(), commit.clone()),
            _ => (name.clone(), String::new()),
        };
        let pinned = provenance.sources.into_iter().map(|source| source.pinned);
        Ok(Seen {
            arms: plan.arms.iter().map(|it| arm(&it.name)).collect(),
            subjects: pinned.filter_map(|it| it.commit.zip(it.subject)).collect(),
            has_failed: results.status == RunStatus::Failed,
            rows: results.comparisons,
            confidence: plan.analysis.confidence,
            seed: plan.replay.seed,
        })
    }
}

pub fn audit(dir: &SearchDir, expect: Option<IdPrefix>) -> Result<Audit> {
    let (search, id) = (&dir.search, dir.id()?);
    let mut audit = Audit { problems: check_files(dir), ..Audit::default() };
    if let Some(expected) = expect.filter(|expected| !expected.starts(id)) {
        audit.problems.push(format!("{SEARCH} gives the search the id {id}, and not {expected}"));
    }
    let seen = Vec::from_iter(search.probes.iter().filter_map(|it| examine(dir, it, &mut audit)));
    if audit.problems.is_empty() {
        let faults = decisions::check(search, &seen);
        audit.problems.extend(faults.into_iter().map(|(_, message)| message));
    }
    if audit.problems.is_empty() {
        audit.drills = drills::run(search, &seen, &mut audit.problems);
    }
    audit.checked.insert("probes".to_owned(), search.probes.len() as u64);
    audit.passed = audit.problems.is_empty() && audit.unchecked.is_empty();
    Ok(audit)
}

/// A probe that the record leaves out would hide an answer that did not suit.
fn check_files(dir: &SearchDir) -> Vec<String> {
    let (search, mut problems) = (&dir.search, Vec::new());
    if search.outcome.is_none() {
        return vec!["the search has not ended; `oneknob resume` takes it up".to_owned()];
    }
    if dir.files.bytes(STUDY).ok().map(Digest::of) != search.study.sha256 {
        problems.push(format!("{STUDY} is missing or has changed"));
    }
    for entry in fs::read_dir(dir.files.path(PROBES)).into_iter().flatten().flatten() {
        let path = format!("{PROBES}/{}", entry.file_name().to_string_lossy());
        if search.probes.iter().filter(|probe| probe.path == path).count() != 1 {
            problems.push(format!("{SEARCH} does not list {path} once"));
        }
    }
    problems.sort();
    problems
}

/// Adds the audit of one probe's cohort to the search's.
fn examine(dir: &SearchDir, probe: &Probe, audit: &mut Audit) -> Option<Seen> {
    let mut read = || {
        let cohort = dir.cohort(probe)?;
        let own = super::sealed(&cohort, Some(probe.cohort.into()));
        let placed = |text: String| format!("{}: {text}", probe.path);
        audit.problems.extend(own.problems.into_iter().map(placed));
        audit.unchecked.extend(own.unchecked.into_iter().map(placed));
        audit.attested += own.attested;
        own.checked.into_iter().for_each(|(what, n)| *audit.checked.entry(what).or_default() += n);
        Seen::read(&cohort, &dir.search.study.knob)
    };
    read().map_err(|error| audit.problems.push(format!("{error:#}"))).ok()
}
