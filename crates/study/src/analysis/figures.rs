//! The rows of `results.json` that the audit computes again.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    ArmRole, ArmValue, Comparison, GeometricMean, Interaction, Pair, Plan, Prediction, Presence,
    Series, Unmatched, UnmatchedMetric,
};
use oneknob_stats as stats;

use super::{Facts, Timed};

pub(super) fn comparisons(plan: &Plan, timed: &Timed) -> Vec<Comparison> {
    let row = |(series, pair): (&Series, _)| match timed.is_sound && !series.is_timed_for(pair) {
        true => timed.judge.untimed(series, pair),
        false => timed.judge.comparison(series, pair, timed.look(series)),
    };
    timed.schedule.comparisons(plan).map(row).collect()
}

pub(super) fn interactions(plan: &Plan, timed: &Timed) -> Vec<Interaction> {
    let row = |(series, square)| timed.judge.interaction(series, square, timed.look(series));
    timed.schedule.squares(plan).map(row).collect()
}

pub(super) fn arm_values(plan: &Plan, timed: &Timed) -> Vec<ArmValue> {
    let mut rows = Vec::new();
    for series in timed.schedule.series.iter() {
        let Some(look) = timed.look(series) else { continue };
        for arm in &series.arms {
            let Some(column) =
                plan.arm_index(arm).and_then(|arm| timed.history.column(arm, series))
            else {
                continue;
            };
            let values = column.values.iter().take(look.rounds as usize).filter(|it| !it.is_nan());
            let values = Vec::from_iter(values.copied());
            if values.is_empty() {
                continue;
            }
            let [min, max] = stats::range(&values);
            rows.push(ArmValue {
                case: (&timed.case.id).into(),
                benchmark: series.benchmark.clone(),
                arm: arm.into(),
                metric: (&series.metric).into(),
                unit: (&series.unit).into(),
                median: stats::median(&values),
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
        groups.entry((&row.metric, &row.arm, &row.against)).or_default().push(row.change());
    }
    let means = groups.into_iter().filter_map(|((metric, arm, against), estimates)| {
        let estimates: Vec<f64> = estimates.into_iter().collect::<Option<_>>()?;
        (estimates.len() > 1).then(|| GeometricMean {
            metric: metric.to_string(),
            arm: arm.to_string(),
            against: against.to_string(),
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

pub(super) fn unmatched(plan: &Plan, timed: &Timed) -> Vec<Unmatched> {
    let mut arms_of: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for series in timed.schedule.series.iter() {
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

pub(super) fn unmatched_metrics(plan: &Plan, timed: &Timed) -> Vec<UnmatchedMetric> {
    let mut rows = Vec::new();
    for of_benchmark in timed.schedule.series.chunk_by(|a, b| a.benchmark == b.benchmark) {
        let has_any = |arm: &str| of_benchmark.iter().any(|series| series.is_of(arm));
        for series in of_benchmark {
            let variants = plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant);
            for Pair { arm, against, .. } in variants {
                let is_added = series.is_of(arm);
                // A whole benchmark that one arm lacks is listed as such.
                if is_added != series.is_of(against)
                    && (series.benchmark.is_none() || has_any(arm) && has_any(against))
                {
                    rows.push(UnmatchedMetric {
                        case: timed.case.id.clone(),
                        benchmark: series.benchmark.clone(),
                        metric: series.metric.clone(),
                        arm: arm.clone(),
                        against: against.clone(),
                        change: if is_added { Presence::Added } else { Presence::Removed },
                    });
                }
            }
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
