//! What the reports of `tune` and `ablate` share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::records::{
    Aim, Better, Choice, Comparison, Entrant, Gate, Goal, Link, Measured, Trial, Verdict, goal_of,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::table;
use crate::ratios::change;
use crate::table::{Row, Table, Tone};
use crate::words;

pub fn purpose(aim: Aim) -> &'static str {
    match aim {
        Aim::Survey => "survey",
        Aim::Race => "race",
        Aim::Gate => "gate",
        Aim::Ends => "ends",
        Aim::Narrow => "narrow",
        Aim::Confirm => "confirm",
        Aim::Holdout => "holdout",
    }
}

/// Each kind of probe that was made, with the question that it asks.
pub(super) fn steps(trials: &[Trial]) -> Vec<(&'static str, &'static str)> {
    let question = |aim| match aim {
        Aim::Survey => "Which values of the knobs look promising?",
        Aim::Race => "With fresh samples, which of the best-looking combinations is ahead?",
        Aim::Gate => "Does the whole patch pass the gate?",
        Aim::Ends => "Does the whole patch change anything?",
        Aim::Narrow => "Which groups of parts can be left out, with no change in the result?",
        Aim::Confirm => {
            "With fresh samples, does the choice differ from the base, and does each of its members matter?"
        }
        Aim::Holdout => "Does the winner also gain on the cases that the search never saw?",
    };
    super::steps(trials.iter().map(|it| (purpose(it.purpose), question(it.purpose))))
}

/// "time of parse".
pub fn followed(trials: &[Trial]) -> String {
    match goal_of(trials) {
        Some(Goal { case: Some(case), benchmark, metric, .. }) => {
            words::metric_of(case, benchmark.as_deref(), metric)
        }
        Some(Goal { metric, .. }) => metric.clone(),
        None => "what is measured".to_owned(),
    }
}

/// Whether the search goes by this row. A goal with no case takes in all of them.
pub(super) fn follows(goal: &Goal, row: &Comparison) -> bool {
    let is_of_case = |case| (case, &goal.benchmark) == (&row.case, &row.benchmark);
    goal.metric == row.metric && goal.case.as_ref().is_none_or(is_of_case)
}

pub(super) fn word(trials: &[Trial], verdict: Verdict) -> String {
    let goal = goal_of(trials).filter(|it| it.better == Better::Lower);
    words::direction(verdict, goal.is_some_and(|it| words::is_time(&it.metric, &it.unit)))
}

/// "faster, -5.0% (-6.0% to -4.0%)".
pub(super) fn phrase(trials: &[Trial], link: &Link) -> String {
    match words::figures(link.estimate, link.interval) {
        [estimate, _] if estimate.is_empty() => word(trials, link.verdict),
        [estimate, interval] if interval.is_empty() => {
            format!("{}, {estimate}", word(trials, link.verdict))
        }
        [estimate, interval] => format!("{}, {estimate} ({interval})", word(trials, link.verdict)),
    }
}

pub(super) fn head(label: &str) -> Row<'static> {
    Row::new(label, ["change", "interval"], "verdict")
}

pub(super) fn row(trials: &[Trial], label: &str, link: &Link) -> Row<'static> {
    let [estimate, interval] = words::figures(link.estimate, link.interval);
    Row {
        tone: link.verdict.into(),
        ..Row::new(label, [&estimate, &interval], &word(trials, link.verdict))
    }
}

/// What a probe showed, in one line. A sample that was picked for being good gets no figure.
pub fn finding(trials: &[Trial], trial: &Trial) -> String {
    if let Some(gate) = trial.gate.filter(|_| trial.failure.is_none()) {
        return gate_words(gate).to_owned();
    }
    let is_of_parts = trials.first().is_some_and(|it| it.purpose.is_of_ends());
    let weighs_parts = trial.purpose == Aim::Narrow || is_of_parts && trial.failure.is_some();
    if weighs_parts && fatal(std::slice::from_ref(trial)).is_none() {
        return absences(trials, trial);
    }
    if let Some(failure) = &trial.failure {
        return match trial.arms.iter().filter(|arm| arm.unusable.is_some()).count() {
            0 => failure.clone(),
            many => format!("{} cannot be timed: {failure}", count(many, "arm")),
        };
    }
    let links = || trial.arms.iter().filter_map(|arm| arm.link);
    match (trial.purpose, links().next()) {
        (Aim::Ends | Aim::Confirm | Aim::Holdout, Some(link)) => {
            let figure = link.estimate.map(|ratio| format!("{} ", change(ratio)));
            figure.unwrap_or_default() + &word(trials, link.verdict)
        }
        _ => words::tally(links().map(|link| link.verdict)),
    }
}

pub(super) fn gate_words(gate: Gate) -> &'static str {
    match gate {
        Gate::Passed => "the gate passed",
        Gate::Undecided => "the gate is undecided",
        Gate::Tripped => "the gate tripped",
    }
}

/// What each arm of an ablation's probe lacks, and what that does.
fn absences(trials: &[Trial], trial: &Trial) -> String {
    let one = |arm: &Entrant| {
        let lacked = &trial.arms.get(arm.against?)?.choice - &arm.choice;
        let (first, last) = (lacked.first()? + 1, lacked.last()? + 1);
        let parts = match lacked.len() {
            1 => first.to_string(),
            many if many == last - first + 1 => format!("{first}-{last}"),
            many => format!("{many} of {first}-{last}"),
        };
        let result = arm.link.map(|it| word(trials, it.verdict));
        Some(format!(
            "without {parts}: {}",
            result.or(arm.unusable.as_ref().map(|_| "fails".to_owned()))?
        ))
    };
    words::some_of(trial.arms.iter().filter_map(one), 6)
}

pub(super) fn course(trials: &[Trial]) -> Table<'static> {
    let row = |(trial, number): (&Trial, u32)| {
        let figures = [
            trial.arms.len().to_string(),
            format!("{:.0?}", Duration::from_secs(trial.elapsed_ns.div_ceil(1_000_000_000))),
        ];
        let row = Row::new(
            &format!("{number} {}", purpose(trial.purpose)),
            [&figures[0], &figures[1]],
            &finding(trials, trial),
        );
        Row { tone: if trial.failure.is_some() { Tone::Unsure } else { Tone::Plain }, ..row }
    };
    let built = BTreeSet::from_iter(trials.iter().flat_map(|it| &it.arms).map(|it| &it.choice));
    let about = format!("each probe is a cohort; {} in all", count(built.len(), "different arm"));
    table(
        "The path of the search",
        &about,
        Row::new("probe", ["arms", "time"], "result"),
        trials.iter().zip(1..).map(row).collect(),
    )
}

/// Each choice that has failed, and has also been timed on the same cases, with why it failed.
pub(super) fn unsteady(trials: &[Trial]) -> BTreeMap<&Choice, &String> {
    let arms = || trials.iter().filter(|it| it.purpose != Aim::Holdout).flat_map(|it| &it.arms);
    let failed = arms().filter_map(|arm| Some((&arm.choice, arm.unusable.as_ref()?)));
    failed.filter(|it| arms().any(|arm| arm.choice == *it.0 && arm.link.is_some())).collect()
}

/// The cohort that made a comparison.
pub(super) fn cohort_of<'a>(
    dir: &'a SearchDir,
    measured: &Measured,
) -> Result<(&'a Trial, Sealed)> {
    let trial = dir.search.trials().iter().find(|it| it.path == measured.probe);
    let trial = trial.with_context(|| format!("the search has no probe {}", measured.probe))?;
    Ok((trial, Sealed::open(&dir.cohort(&trial.path, trial.cohort)?)?))
}

/// The last probe, if the search could not go on from its failure.
pub fn fatal(trials: &[Trial]) -> Option<&Trial> {
    let is_blamed = |trial: &Trial| {
        trial.arms.iter().position(|arm| arm.unusable.is_some()).is_some_and(|at| at > 0)
    };
    trials.last().filter(|it| it.failure.is_some() && (it.purpose.is_of_ends() || !is_blamed(it)))
}
