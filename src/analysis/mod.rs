//! From the journals to figures and verdicts.

mod clocks;
mod conduct;
mod figures;
pub mod history;
mod qualification;
pub mod schedule;
pub mod validity;
mod warnings;

use std::collections::HashMap;
use std::sync::Arc;

use crate::cohort::format::{
    Case, CaseSchedule, Failure, Finished, Look, Node, Plan, Qualification, RULES, Results,
    RunStatus, Schedule, Version,
};
use history::History;

/// All that the results follow from, but for the schedule and the visits.
pub struct Facts<'a> {
    pub plan: &'a Plan,
    /// By id.
    pub tasks: HashMap<String, Arc<Finished>>,
    pub nodes: Vec<Node>,
    /// What has voided the whole run.
    pub failures: Vec<String>,
    /// What each task of the model printed, by its id.
    pub predicted: HashMap<String, f64>,
    /// One step of the host's monotonic clock.
    pub clock_step_ns: u64,
    pub page_bytes: u64,
}

/// One case with all that is known of it.
struct Timed<'a> {
    case: &'a Case,
    schedule: &'a CaseSchedule,
    history: &'a History,
    /// Absent if the case has no results.
    ending: Option<Look>,
}

pub fn compute(facts: &Facts, schedule: &Schedule, histories: &[History]) -> Results {
    let plan = facts.plan;
    let voided = !facts.failures.is_empty();
    let cases = plan.cases.iter().zip(&schedule.cases).zip(histories);
    let cases: Vec<Timed> = cases
        .map(|((case, planned), history)| {
            let ending = history.ending(plan, schedule.m, planned).filter(|_| !voided);
            Timed { case, schedule: planned, history, ending }
        })
        .collect();

    let failures = failures(facts, histories);
    let comparisons: Vec<_> =
        cases.iter().flat_map(|case| figures::comparisons(plan, schedule.m, case)).collect();
    let arms: Vec<_> = cases.iter().flat_map(|case| figures::arm_values(plan, case)).collect();
    let mut warnings = qualification::doubts(facts, &cases, &comparisons);
    let mut downgrades = Vec::new();
    if plan.qualification == Qualification::Qualified {
        downgrades.extend((!failures.is_empty()).then(|| crate::remarks::RUN_FAILED.to_owned()));
        downgrades.extend(warnings.drain(..).map(|doubt| doubt.message));
    }
    warnings.extend(warnings::find(facts, schedule, &cases, &comparisons));
    Results {
        schema: Version,
        rules: RULES,
        status: if failures.is_empty() { RunStatus::Complete } else { RunStatus::Failed },
        qualification: if downgrades.is_empty() {
            plan.qualification
        } else {
            Qualification::Diagnostic
        },
        downgrades,
        boundary: plan.measure.boundary.clone(),
        gates: figures::gates(plan, &comparisons),
        warnings,
        geometric_means: if failures.is_empty() {
            figures::geometric_means(&comparisons)
        } else {
            Vec::new()
        },
        failures,
        unmatched: cases.iter().flat_map(|case| figures::unmatched(plan, case)).collect(),
        predictions: figures::predictions(facts, &cases),
        resolutions: clocks::resolutions(facts, &cases),
        offsets: cases.iter().flat_map(clocks::widest_offsets).collect(),
        comparisons,
        arms,
    }
}

fn failures(facts: &Facts, histories: &[History]) -> Vec<Failure> {
    let of_run =
        facts.failures.iter().cloned().map(|message| Failure { message, ..Failure::default() });
    let of_tasks = facts.plan.tasks.iter().filter_map(|task| {
        let message = facts.tasks.get(&task.id)?.receipt.error.clone()?;
        Some(Failure { task: Some(task.id.clone()), message, ..Failure::default() })
    });
    let of_visits = histories.iter().flat_map(|history| history.failures.iter().cloned());
    of_run.chain(of_tasks).chain(of_visits).collect()
}
