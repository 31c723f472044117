//! From the journals to figures and verdicts.

mod clocks;
mod figures;
pub mod history;
mod qualification;
pub mod schedule;
pub mod validity;
mod warnings;

use anyhow::Result;

use crate::exec::study::Study;
use crate::cohort::format::{
    Case, CaseSchedule, Failure, Look, Qualification, Results, RunStatus, Schedule, Version,
};
use history::History;

/// One case with all that is known of it.
struct Timed<'a> {
    case: &'a Case,
    schedule: &'a CaseSchedule,
    history: &'a History,
    /// Absent if the case has no results.
    ending: Option<Look>,
}

pub fn compute(study: &Study, schedule: &Schedule, histories: &[History]) -> Result<Results> {
    let plan = &study.plan;
    let voided = !study.ledger.failures().is_empty();
    let cases = plan.cases.iter().zip(&schedule.cases).zip(histories);
    let cases: Vec<Timed> = cases
        .map(|((case, planned), history)| {
            let ending = history.ending(plan, schedule.m, planned).filter(|_| !voided);
            Timed { case, schedule: planned, history, ending }
        })
        .collect();

    let failures = failures(study, histories);
    let comparisons: Vec<_> =
        cases.iter().flat_map(|case| figures::comparisons(plan, schedule.m, case)).collect();
    let arms: Vec<_> = cases.iter().flat_map(|case| figures::arm_values(plan, case)).collect();
    let mut warnings = qualification::doubts(study, &cases, &comparisons);
    let mut downgrades = Vec::new();
    if plan.qualification == Qualification::Qualified {
        downgrades.extend((!failures.is_empty()).then(|| "the run failed".to_owned()));
        downgrades.extend(warnings.drain(..).map(|doubt| doubt.message));
    }
    warnings.extend(warnings::find(study, schedule, &cases, &comparisons));
    Ok(Results {
        schema: Version,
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
        predictions: figures::predictions(study, &cases)?,
        resolutions: clocks::resolutions(plan, &cases),
        offsets: cases.iter().flat_map(clocks::widest_offsets).collect(),
        comparisons,
        arms,
    })
}

fn failures(study: &Study, histories: &[History]) -> Vec<Failure> {
    let of_run = study
        .ledger
        .failures()
        .into_iter()
        .map(|message| Failure { message, ..Failure::default() });
    let of_tasks = study.plan.tasks.iter().filter_map(|task| {
        let message = study.ledger.task(&task.id)?.receipt.error.clone()?;
        Some(Failure { task: Some(task.id.clone()), message, ..Failure::default() })
    });
    let of_visits = histories.iter().flat_map(|history| history.failures.iter().cloned());
    of_run.chain(of_tasks).chain(of_visits).collect()
}
