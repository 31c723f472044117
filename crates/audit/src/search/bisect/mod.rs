//! The audit of a bisection's decisions.

mod decisions;
mod drills;

pub use decisions::verdict;

use anyhow::Result;
use oneknob_format::cohort::{self, Cohort};
use oneknob_format::records::{
    Audit, Bisection, Comparison, Plan, Provenance, Results, RunStatus, Value,
};

/// What a probe's own cohort says, once that has passed its audit.
#[derive(Clone)]
pub struct Seen {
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
    pub fn read(cohort: &Cohort, knob: &str) -> Result<Seen> {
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

pub fn check(search: &Bisection, seen: &[Seen], audit: &mut Audit) {
    audit.problems.extend(decisions::check(search, seen).into_iter().map(|(_, message)| message));
    if audit.problems.is_empty() {
        audit.drills = drills::run(search, seen, &mut audit.problems);
    }
}
