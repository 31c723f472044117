//! Fixing the series, the rounds and their orders, from the plan and the verify visits.

use std::collections::BTreeMap;

use oneknob_format::records::{
    Case, CaseSchedule, Plan, Schedule, Series, Version, Visit, VisitStatus,
};
use oneknob_stats::signed_rank::least_units;

use super::history::History;
use super::validity::describe;
use crate::plan::{Intervals, order};

/// About what the runner adds to each visit.
const VISIT_OVERHEAD_NS: u64 = 100_000;
/// A budget makes no more rounds than this, unless `max_rounds` says so.
const MOST_ROUNDS: u64 = 20_000;

/// The series of every case and `m`, with no rounds yet.
pub fn untimed(plan: &Plan, histories: &[History]) -> Schedule {
    let case = |(case, history): (&Case, &History)| untimed_case(plan, &case.id, history);
    let cases: Vec<CaseSchedule> = plan.cases.iter().zip(histories).map(case).collect();
    let paired = cases.iter().flat_map(|case| case.comparisons(plan));
    let paired =
        paired.filter(|(series, pair)| series.is_timed_for(pair)).map(|(series, _)| series);
    let crossed = cases.iter().flat_map(|case| case.squares(plan)).map(|(series, _)| series);
    let inexact = paired.chain(crossed).filter(|series| series.is_noisy(plan));
    Schedule { schema: Version, seed: plan.replay.seed, m: inexact.count() as u64, cases }
}

pub fn untimed_case(plan: &Plan, case: &str, history: &History) -> CaseSchedule {
    let (looks, rounds, padding) = Default::default();
    CaseSchedule { case: case.to_owned(), series: series(plan, history), looks, rounds, padding }
}

/// Gives rounds to each case that is verified, and not skipped. A rerun keeps the number that its `parent` had.
pub fn add_rounds(
    schedule: &mut Schedule,
    plan: &Plan,
    histories: &[History],
    parent: Option<&Schedule>,
) {
    let series = schedule.cases.iter().flat_map(|case| &case.series);
    let series = series.filter(|it| it.compared && it.is_noisy(plan)).count();
    // Rankings and effects have error rates of their own, and may need more rounds than `m` does.
    let m = match plan.groups.is_empty() {
        true => schedule.m,
        false => Intervals::of_series(plan, series as u64).most,
    };
    let before = parent.iter().flat_map(|parent| &parent.cases);
    let before = BTreeMap::from_iter(before.map(|it| (&it.case, it.rounds.len() as u32)));
    let cases = schedule.cases.iter_mut().zip(histories);
    for (case, history) in cases.filter(|(_, history)| history.is_verified() && !history.is_skipped)
    {
        let recorded = before.get(&case.case).copied();
        let rounds = plan.replay.rounds.or(recorded.filter(|rounds| *rounds > 0));
        let rounds = rounds.unwrap_or_else(|| fill_budget(plan, history, m));
        let names = |round| {
            let arms = order::round(plan, &case.case, round).into_iter();
            arms.map(|arm| plan.arms[arm].name.clone()).collect()
        };
        let blocks = rounds / order::block_rounds(&plan.replay.order);
        case.rounds = (0..rounds).map(names).collect();
        case.padding = (0..blocks).map(|block| order::padding(plan, &case.case, block)).collect();
        case.looks = order::looks(plan, rounds, m);
    }
}

/// The fewest rounds that give every comparison an interval.
pub fn least_rounds(plan: &Plan, m: u64) -> u32 {
    let (order, arms) = (&plan.replay.order, plan.arms.len());
    match m {
        _ if plan.replay.replicas.is_some() => order::pass_rounds(plan),
        0 => order::cycle_rounds(order, arms),
        _ => order::least_rounds(order, arms, 1.0 - plan.analysis.confidence, m),
    }
}

/// The same for replicas.
pub fn least_replicas(plan: &Plan, m: u64) -> u32 {
    least_units((1.0 - plan.analysis.confidence) / m.max(1) as f64)
}

/// About how long one round of a case takes.
pub fn round_ns(history: &History) -> u64 {
    // A harness only checks the later replicas, which takes it next to no time.
    let is_harness = history.verified.first().is_some_and(|it| !it.benchmarks.is_empty());
    let visits = if is_harness { history.verified_in(None) } else { &history.verified };
    let total = visits.iter().map(|visit| visit.elapsed_ns + VISIT_OVERHEAD_NS);
    total.sum::<u64>() / visits.last().map_or(1, |last| u64::from(last.round) + 1)
}

fn fill_budget(plan: &Plan, history: &History, m: u64) -> u32 {
    let budget_ns = plan.replay.budget_ns.saturating_mul(plan.arms.len() as u64);
    let most = plan.replay.max_rounds.map_or(MOST_ROUNDS, u64::from);
    let rounds = (budget_ns / round_ns(history).max(1)).min(most) as u32;
    let whole = rounds - rounds % order::pass_rounds(plan);
    let asked = plan.replay.min_rounds.unwrap_or(0).next_multiple_of(order::pass_rounds(plan));
    whole.max(least_rounds(plan, m)).max(asked)
}

fn series(plan: &Plan, history: &History) -> Vec<Series> {
    let verified = history.verified_in(None);
    let passed: Vec<&Visit> =
        verified.iter().filter(|visit| visit.status == VisitStatus::Ok).collect();
    let mut told = BTreeMap::new();
    for visit in &passed {
        for (benchmark, metric, _) in visit.series().filter(|(.., values)| !values.is_empty()) {
            told.entry((benchmark, metric)).or_insert(visit.units.get(metric));
        }
    }
    // With nothing to go on, the case still gets its rows of failed verdicts.
    let unknown = told.is_empty();
    if unknown {
        let named = plan.measure.metrics.iter().map(String::as_str);
        let metrics = named.chain(plan.measure.metrics.is_empty().then_some("time"));
        told.extend(metrics.map(|metric| ((None, metric), None)));
    }
    let one = |((benchmark, metric), told): ((Option<&str>, &str), _)| {
        let described = describe(plan, metric, told);
        let lacks = |arm: &String| {
            passed.iter().any(|it| it.arm == *arm && it.samples_of(benchmark, metric).is_none())
        };
        let touches = history.reached().filter(|_| !unknown).map(|it| it.of(benchmark).clone());
        Series {
            skipped: touches.as_ref().is_some_and(|touches| plan.skips(touches)),
            touches: touches.unwrap_or_default(),
            benchmark: benchmark.map(str::to_owned),
            metric: metric.to_owned(),
            unit: described.unit,
            better: described.better,
            exact: plan.metrics.get(metric).is_some_and(|metric| metric.exact),
            compared: described.main && plan.measure.wants(benchmark) || unknown,
            arms: plan.arms.iter().map(|arm| arm.name.clone()).filter(|arm| !lacks(arm)).collect(),
        }
    };
    let mut series: Vec<Series> = told.into_iter().map(one).collect();
    let listed_at =
        |series: &Series| plan.measure.metrics.iter().position(|name| *name == series.metric);
    series.sort_by_key(|series| (series.benchmark.clone(), !series.compared, listed_at(series)));
    series
}
