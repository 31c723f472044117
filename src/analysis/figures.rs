//! The rows of `results.json` that the audit computes again.

use std::collections::{BTreeMap, BTreeSet};

use super::Facts;
use super::Timed;
use super::schedule::least_rounds;
use crate::cohort::format::{
    ArmRole, ArmValue, Better, Comparison, GeometricMean, Pair, Plan, Prediction, Presence, Series,
    Unmatched, Verdict,
};
use crate::plan::order;
use crate::stats;
use crate::text::{change, percent};

pub(super) fn comparisons(plan: &Plan, m: u64, timed: &Timed) -> Vec<Comparison> {
    let row = |(series, pair): (&Series, &Pair)| {
        let paired =
            timed.ending.and_then(|look| timed.history.compare(plan, m, look, series, pair));
        let ratios = paired.as_ref().and_then(|paired| paired.ratios.as_ref());
        let rounds = timed.ending.map_or(0, |look| look.rounds);
        let verdict = paired.as_ref().map_or(Verdict::Failed, |paired| paired.verdict);
        let needed = ratios.filter(|_| verdict == Verdict::Inconclusive).and_then(|ratios| {
            match ratios.interval {
                Some(interval) => {
                    stats::rounds_to_settle(rounds, ratios.estimate, interval, plan.analysis.margin)
                }
                None => Some(least_rounds(plan, m).into()),
            }
        });
        let cycle = order::cycle_rounds(&plan.replay.order, plan.arms.len());
        Comparison {
            case: timed.case.id.clone(),
            benchmark: series.benchmark.clone(),
            metric: series.metric.clone(),
            unit: series.unit.clone(),
            better: series.better,
            exact: series.exact,
            arm: pair.arm.clone(),
            against: pair.against.clone(),
            rounds,
            difference: paired.as_ref().map(|paired| paired.difference),
            median_ratio: ratios.map(|ratios| ratios.median),
            min_ratio: ratios.map(|ratios| ratios.range[0]),
            max_ratio: ratios.map(|ratios| ratios.range[1]),
            wins: paired.as_ref().map_or(0, |paired| paired.wins),
            estimate: ratios.map(|ratios| ratios.estimate),
            interval: ratios.and_then(|ratios| ratios.interval),
            verdict,
            rounds_needed: needed.and_then(|rounds| rounds.checked_next_multiple_of(cycle.into())),
        }
    };
    timed.schedule.comparisons(plan).map(row).collect()
}

pub(super) fn arm_values(plan: &Plan, timed: &Timed) -> Vec<ArmValue> {
    let mut rows = Vec::new();
    for series in timed.schedule.series.iter().filter(|_| timed.ending.is_some()) {
        for arm in &series.arms {
            let Some(column) =
                plan.arm_index(arm).and_then(|arm| timed.history.column(arm, series))
            else {
                continue;
            };
            let [min, max] = stats::range(&column.medians);
            rows.push(ArmValue {
                case: timed.case.id.clone(),
                benchmark: series.benchmark.clone(),
                arm: arm.clone(),
                metric: series.metric.clone(),
                unit: series.unit.clone(),
                median: stats::median(&column.medians),
                min,
                max,
            });
        }
    }
    rows
}

pub(super) fn geometric_means(comparisons: &[Comparison]) -> Vec<GeometricMean> {
    let mut groups: BTreeMap<_, Vec<Option<f64>>> = BTreeMap::new();
    for row in comparisons {
        groups.entry((&row.metric, &row.arm, &row.against)).or_default().push(row.estimate);
    }
    let means = groups.into_iter().filter_map(|((metric, arm, against), estimates)| {
        let estimates: Vec<f64> = estimates.into_iter().collect::<Option<_>>()?;
        (estimates.len() > 1).then(|| GeometricMean {
            metric: metric.clone(),
            arm: arm.clone(),
            against: against.clone(),
            ratio: stats::geometric_mean(&estimates),
            comparisons: estimates.len() as u32,
        })
    });
    means.collect()
}

pub(super) fn role_of(plan: &Plan, row: &Comparison) -> Option<ArmRole> {
    plan.pairs
        .iter()
        .find(|pair| pair.arm == row.arm && pair.against == row.against)
        .map(|pair| pair.role)
}

/// "wall of case small", with the benchmark if there is one.
pub(super) fn subject(case: &str, benchmark: Option<&str>, metric: &str) -> String {
    let benchmark = benchmark.map(|name| format!("{name} in ")).unwrap_or_default();
    format!("{metric} of {benchmark}case {case}")
}

pub(super) fn gates(plan: &Plan, comparisons: &[Comparison]) -> Vec<String> {
    let tripped = |row: &Comparison| {
        let beyond = plan.analysis.fail_beyond.filter(|limit| match (row.interval, row.better) {
            (Some([low, _]), Better::Lower) => low > 1.0 + limit,
            (Some([_, high]), Better::Higher) => high < 1.0 - limit,
            // Any loss from nothing, or to nothing, is beyond every fraction.
            (None, _) => row.verdict == Verdict::Worse,
        });
        let why = match beyond {
            _ if plan.analysis.fail_if.contains(&row.verdict) => {
                format!("is {}, which `fail_if` lists", row.verdict)
            }
            Some(limit) => {
                format!("loses more than the {} of `fail_beyond`", percent(limit))
            }
            None => return None,
        };
        let size = row.estimate.map(|ratio| format!(" ({})", change(ratio))).unwrap_or_default();
        let subject = subject(&row.case, row.benchmark.as_deref(), &row.metric);
        Some(format!("{subject}: {} against {}{size} {why}", row.arm, row.against))
    };
    comparisons
        .iter()
        .filter(|row| role_of(plan, row) == Some(ArmRole::Variant))
        .filter_map(tripped)
        .collect()
}

pub(super) fn unmatched(plan: &Plan, timed: &Timed) -> Vec<Unmatched> {
    let mut arms_of: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for series in &timed.schedule.series {
        if let Some(benchmark) = &series.benchmark {
            arms_of.entry(benchmark).or_default().extend(&series.arms);
        }
    }
    let mut rows = Vec::new();
    for (benchmark, arms) in arms_of {
        for pair in plan
            .pairs
            .iter()
            .filter(|pair| arms.contains(&pair.arm) != arms.contains(&pair.against))
        {
            rows.push(Unmatched {
                case: timed.case.id.clone(),
                benchmark: benchmark.clone(),
                arm: pair.arm.clone(),
                against: pair.against.clone(),
                change: if arms.contains(&pair.arm) { Presence::Added } else { Presence::Removed },
            });
        }
    }
    rows
}

pub(super) fn predictions(facts: &Facts, cases: &[Timed]) -> Vec<Prediction> {
    let (plan, mut rows) = (facts.plan, Vec::new());
    let Some(model) = &plan.model else { return rows };
    for timed in cases {
        for value in
            arm_values(plan, timed).into_iter().filter(|value| value.metric == model.metric)
        {
            let setup = timed.case.setups.iter().find(|setup| setup.arm == value.arm);
            let task = setup.and_then(|setup| setup.model.as_ref());
            let Some(&predicted) = task.and_then(|task| facts.predicted.get(task)) else {
                continue;
            };
            let ArmValue { case, benchmark, arm, metric, unit, median: measured, .. } = value;
            let (residual, tolerance) = (measured - predicted, model.tolerance);
            let within = residual.abs() <= tolerance * predicted.abs();
            rows.push(Prediction {
                case,
                benchmark,
                arm,
                metric,
                unit,
                predicted,
                measured,
                residual,
                tolerance,
                within,
            });
        }
    }
    rows
}
