//! From a probe's results to its entry in the record.

use std::collections::BTreeMap;

use oneknob_format::records::{
    Aim, Change, Choice, Digest, Effect, Entrant, Failure, Goal, Link, Plan, Presence, Results,
    RunStatus, Trial, Verdict, WarningKind,
};

use crate::search::link;

/// A probe's cohort.
pub struct Observed<'a> {
    pub plan: &'a Plan,
    pub results: &'a Results,
    /// Of the arms, in the request's order.
    pub names: Vec<String>,
    pub path: String,
    pub cohort: Digest,
    pub elapsed_ns: u64,
}

/// The aim and the arms are those of the request. `goal` is `None` if nothing was compared. `options` are those of a tuning, and `margin` is the study's.
pub fn observe(
    (aim, arms): (Aim, Vec<(Choice, Option<usize>)>),
    seen: Observed,
    goal: Option<Goal>,
    (options, margin): (&[Change], f64),
) -> Trial {
    let Observed { plan, results, .. } = seen;
    let has_failed = results.status == RunStatus::Failed;
    let entrant = |((choice, against), name): ((_, Option<usize>), &String)| {
        let failure = results.failures.iter().find(|it| is_blamed(plan, it, name));
        let lacks = || goal.as_ref().and_then(|goal| lacking(results, goal, name));
        let link = goal.as_ref().zip(against).and_then(|(goal, against)| {
            link_of(results, goal, [name, &seen.names[against]], margin)
        });
        let unusable = failure.map(first_line).or_else(|| lacks().filter(|_| !has_failed));
        Entrant { name: name.clone(), choice, against, link, unusable }
    };
    let mut arms = Vec::from_iter(arms.into_iter().zip(&seen.names).map(entrant));
    let lacks_links = arms[1..].iter().any(|arm| arm.link.is_none());
    let failure = (arms.iter().find_map(|arm| arm.unusable.clone()))
        .or(results.failures.first().map(first_line))
        .or(lacks_links.then(|| "the arms have no benchmark in common".to_owned()));
    let goal = goal.filter(|_| failure.is_none());
    if failure.is_some() {
        arms.iter_mut().for_each(|arm| arm.link = None);
    }
    let effects = goal.as_ref().map_or(BTreeMap::new(), |goal| {
        let effects = options.iter().map(|option| effect_of(results, goal, option));
        effects.enumerate().filter_map(|(option, link)| Some((option, link?))).collect()
    });
    Trial {
        purpose: aim,
        arms,
        path: seen.path,
        cohort: seen.cohort,
        goal,
        effects,
        outputs_differ: results.warnings.iter().any(|it| it.kind == WarningKind::Output),
        gate: results.gate,
        failure,
        elapsed_ns: seen.elapsed_ns,
    }
}

fn first_line(failure: &Failure) -> String {
    failure.message.lines().next().unwrap_or_default().to_owned()
}

/// A task's failure falls on every arm whose knobs it was run for.
fn is_blamed(plan: &Plan, failure: &Failure, arm: &str) -> bool {
    let Some(task) = plan.tasks.iter().find(|task| failure.task.as_ref() == Some(&task.id)) else {
        return failure.arm.as_deref() == Some(arm);
    };
    let knobs = plan.knobs_of(arm);
    task.bindings.iter().all(|(name, value)| match name.strip_prefix("knob.") {
        Some(knob) => knobs.get(knob) == Some(&value),
        None => name != "arm" || *value == arm.into(),
    })
}

/// A mean over other benchmarks than its base's would not be the same figure.
fn lacking(results: &Results, goal: &Goal, arm: &str) -> Option<String> {
    let counts = |case: &String, benchmark: Option<&String>| {
        goal.case.as_ref().is_none_or(|it| it == case && goal.benchmark.as_ref() == benchmark)
    };
    let benchmarks =
        results.unmatched.iter().filter(|it| it.arm == arm && it.change == Presence::Removed);
    let benchmarks =
        benchmarks.filter(|it| counts(&it.case, Some(&it.benchmark))).map(|it| &it.benchmark);
    let metrics = results
        .unmatched_metrics
        .iter()
        .filter(|it| it.arm == arm && it.change == Presence::Removed);
    let metrics =
        metrics.filter(|it| it.metric == goal.metric && counts(&it.case, it.benchmark.as_ref()));
    benchmarks
        .chain(metrics.map(|it| &it.metric))
        .next()
        .map(|name| format!("it does not report {name}"))
}

fn link_of(results: &Results, goal: &Goal, pair: [&String; 2], margin: f64) -> Option<Link> {
    let Some(case) = &goal.case else {
        let mut rows = results.overall.iter();
        let row = rows.find(|it| it.metric == goal.metric && [&it.arm, &it.against] == pair)?;
        return Some(Link { estimate: row.estimate, interval: row.interval, verdict: row.verdict });
    };
    let mut rows = results.comparisons.iter().filter(|it| [&it.arm, &it.against] == pair);
    let row = rows.find(|it| {
        it.case == *case && it.benchmark == goal.benchmark && it.metric == goal.metric
    })?;
    Some(link(row, margin))
}

/// Over all cases. Their intervals hold all at once, so the means of their ends make one too.
fn effect_of(results: &Results, goal: &Goal, option: &Change) -> Option<Link> {
    let is_its =
        |it: &&Effect| it.metric == goal.metric && it.knob == option.knob && it.to == option.to;
    let rows = Vec::from_iter(results.effects.iter().filter(is_its));
    let verdict = rows.first()?.verdict;
    let mean = |figure: fn(&Effect) -> Option<f64>| {
        let figures: Option<Vec<f64>> = rows.iter().map(|row| figure(row)).collect();
        figures.map(|figures| oneknob_stats::geometric_mean(&figures))
    };
    Some(Link {
        estimate: mean(|it| it.estimate),
        interval: mean(|it| Some(it.interval?[0]))
            .zip(mean(|it| Some(it.interval?[1])))
            .map(Into::into),
        verdict: if rows.iter().all(|it| it.verdict == verdict) {
            verdict
        } else {
            Verdict::Inconclusive
        },
    })
}
