//! From the journals to figures and verdicts.

mod advice;
#[cfg(test)]
mod caution_tests;
mod clocks;
mod conduct;
mod effects;
#[cfg(test)]
pub mod error_rates;
mod figures;
mod gate;
mod habits;
pub mod history;
pub mod judge;
mod overall;
mod qualification;
mod rankings;
pub mod replication;
#[cfg(test)]
mod rerun_rates;
pub mod schedule;
#[cfg(test)]
mod tests;
pub mod touch;
pub mod validity;
mod warnings;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use oneknob_format::records::{
    Case, CaseSchedule, Comparison, Failure, Finished, Look, Node, OutsideFile, Plan,
    Qualification, RULES, Remark, Results, RunStatus, Schedule, Series, TaskId, Version,
};
use oneknob_format::remarks;

use history::History;
use judge::Judge;

/// All that the results follow from, but for the schedule and the visits.
pub struct Facts<'a> {
    pub plan: &'a Plan,
    /// By id.
    pub tasks: HashMap<TaskId, Arc<Finished>>,
    pub nodes: Vec<Node>,
    /// What has voided the whole run.
    pub failures: Vec<String>,
    /// What each task of the model printed, by its id.
    pub predicted: HashMap<TaskId, f64>,
    /// What was read beyond the cohort.
    pub outside: Vec<OutsideFile>,
    /// The comparisons of the cohort that this one reruns.
    pub parent: Option<Vec<Comparison>>,
    /// One step of the host's monotonic clock.
    pub clock_step_ns: u64,
    pub page_bytes: u64,
}

/// One case with all that is known of it.
struct Timed<'a> {
    case: &'a Case,
    schedule: &'a CaseSchedule,
    history: &'a History,
    judge: Judge<'a>,
    /// In order. As a map they would take ten times the room.
    endings: Box<[(Option<&'a str>, Option<Look>)]>,
    /// Its last look; absent if the case has no results.
    ending: Option<Look>,
    /// Nothing has failed, in the case or in the run as a whole.
    is_sound: bool,
}

impl Timed<'_> {
    /// The look at which a series ended, if the case has results.
    fn look(&self, series: &Series) -> Option<Look> {
        let found = self.endings.binary_search_by_key(&self.judge.stops_with(series), |it| it.0);
        self.ending.and(self.endings[found.ok()?].1).filter(|_| !series.skipped)
    }
}

pub fn compute(facts: &Facts, schedule: &Schedule, histories: &[History]) -> Results {
    let plan = facts.plan;
    let voided = !facts.failures.is_empty();
    let cases = plan.cases.iter().zip(&schedule.cases).zip(histories);
    let cases: Vec<Timed> = cases
        .map(|((case, planned), history)| {
            let judge = Judge { plan, m: schedule.m, schedule: planned, history };
            let endings = judge.endings();
            let is_sound = !voided && !history.has_failed();
            let has_results = is_sound && endings.values().all(Option::is_some);
            let last = endings.values().flatten().copied().max_by_key(|look| look.rounds);
            let ending = last.filter(|_| has_results);
            let endings = endings.into_iter().collect();
            Timed { case, schedule: planned, history, judge, endings, ending, is_sound }
        })
        .collect();

    let failures = failures(facts, histories);
    let comparisons: Vec<_> =
        cases.iter().flat_map(|case| figures::comparisons(plan, case)).collect();
    let arms: Vec<_> = cases.iter().flat_map(|case| figures::arm_values(plan, case)).collect();
    let mut warnings = qualification::doubts(facts, &cases, &comparisons);
    let mut downgrades = Vec::new();
    if plan.qualification == Qualification::Qualified {
        downgrades.extend((!failures.is_empty()).then_some(Remark::RunFailed));
        downgrades.extend(warnings.drain(..).filter_map(|doubt| doubt.remark));
    }
    warnings.extend(warnings::find(facts, schedule, &cases, &comparisons));
    let (effects, joint_effects) = effects::of(plan, &cases);
    Results {
        schema: Version,
        rules: RULES,
        status: if failures.is_empty() { RunStatus::Complete } else { RunStatus::Failed },
        qualification: if downgrades.is_empty() {
            plan.qualification
        } else {
            Qualification::Diagnostic
        },
        downgrades: downgrades.iter().map(remarks::words).collect(),
        downgrade_remarks: downgrades,
        wording: Some(remarks::wording()),
        boundary: plan.measure.boundary.clone(),
        gate: gate::outcome(plan, &cases, &comparisons, &warnings, !failures.is_empty()),
        gates: gate::tripped(&plan.analysis, &comparisons),
        interactions: cases.iter().flat_map(|case| figures::interactions(plan, case)).collect(),
        effects,
        joint_effects,
        rankings: rankings::of(plan, &cases),
        warnings,
        geometric_means: if failures.is_empty() {
            figures::geometric_means(&comparisons)
        } else {
            Vec::new()
        },
        overall: overall::of(plan, &cases, &comparisons, !failures.is_empty()),
        replication: facts.parent.as_ref().map(|parent| {
            let planned: HashSet<&String> = plan.cases.iter().map(|case| &case.id).collect();
            let is_due = |row: &Comparison| planned.contains(&row.case);
            replication::rows(parent, &comparisons, plan.analysis.margin, is_due)
        }),
        failures,
        unmatched: cases.iter().flat_map(|case| figures::unmatched(plan, case)).collect(),
        unmatched_metrics: cases
            .iter()
            .flat_map(|case| figures::unmatched_metrics(plan, case))
            .collect(),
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
