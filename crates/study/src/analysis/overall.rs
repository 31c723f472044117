//! The change over all cases: the geometric mean of a pair's ratios, with an interval.

use std::collections::BTreeMap;

use oneknob_format::records::{Comparison, Overall, Plan, Series, Verdict};
use oneknob_stats::signed_rank::Walsh;
use oneknob_stats::{self as stats, Method, Units};

use super::Timed;
use super::judge::as_stored;

/// A comparison, with where its samples are.
type Member<'a> = (&'a Comparison, (&'a Timed<'a>, &'a Series));

pub(super) fn of(
    plan: &Plan,
    cases: &[Timed],
    rows: &[Comparison],
    has_failed: bool,
) -> Vec<Overall> {
    let origins = cases
        .iter()
        .flat_map(|timed| timed.schedule.comparisons(plan).map(move |(series, _)| (timed, series)));
    let mut groups: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for (row, origin) in rows.iter().zip(origins) {
        groups.entry((&row.metric, &row.arm, &row.against)).or_default().push((row, origin));
    }
    let all = groups.len();
    let overall =
        |((metric, arm, against), members): ((&String, &String, &String), Vec<Member>)| {
            let (estimate, interval, verdict) = match members[..] {
                _ if has_failed => (None, None, Verdict::Failed),
                _ if members.iter().all(|(row, _)| row.verdict == Verdict::Untouched) => {
                    (None, None, Verdict::Untouched)
                }
                [(only, _)] => (only.change(), only.change_interval(), only.verdict),
                _ => judge(&members, all).unwrap_or((None, None, Verdict::Inconclusive)),
            };
            let (metric, arm, against) = (metric.clone(), arm.clone(), against.clone());
            let comparisons = members.len() as u32;
            Overall { metric, arm, against, comparisons, estimate, interval, verdict }
        };
    groups.into_iter().map(overall).collect()
}

/// `groups` such means share one error rate. `None` unless every member has a ratio.
fn judge(members: &[Member], groups: usize) -> Option<(Option<f64>, Option<[f64; 2]>, Verdict)> {
    let mean = |figure: &dyn Fn(&Comparison) -> Option<f64>| {
        let figures: Option<Vec<f64>> = members.iter().map(|(row, _)| figure(row)).collect();
        figures.map(|figures| stats::geometric_mean(&figures))
    };
    let estimate = mean(&Comparison::change)?;
    let (timed, series) = members[0].1;
    let method = timed.judge.method(series, timed.look(series)?);
    // Ranks say nothing of a cost in rare runs. The members' own intervals hold all at once, so the
    // means of their ends always make one, if a wide one.
    let interval = match members.iter().any(|(row, _)| row.exact || row.total_interval.is_some()) {
        true => mean(&|row| Some(row.change_interval()?[0]))
            .zip(mean(&|row| Some(row.change_interval()?[1])))
            .map(<[f64; 2]>::from),
        false => over_units(members, method, groups)
            .map(|[low, high]| [low.min(estimate), high.max(estimate)]),
    };
    Some((Some(estimate), interval, as_stored(method.verdict_on(interval))))
}

/// Benchmarks of one visit, and cases of one layout, rise and fall together. So the members are
/// averaged within each unit, and only the units are taken to be independent. Where there are no
/// replicas, each member's blocks are dealt out to as many units as the shortest member has blocks.
fn over_units(members: &[Member], method: Method, groups: usize) -> Option<[f64; 2]> {
    let blocks = members.iter().map(|(row, _)| row.rounds as usize / method.units.block).min()?;
    let units = Units { replicas: method.units.replicas.or(Some(blocks)), ..method.units };
    let (mut sums, mut alpha) = (vec![0.0; units.replicas?.min(blocks)], 1.0_f64);
    for (row, (timed, series)) in members {
        let look = timed.look(series)?;
        let [arm, against] =
            [&row.arm, &row.against].map(|it| timed.judge.values(it, series, look));
        let logs = Vec::from_iter(arm?.iter().zip(against?).map(|(a, b)| libm::log(a / b)));
        sums.iter_mut().zip(units.of(&logs)).for_each(|(sum, unit)| *sum += unit);
        alpha = if row.unsliced_disagrees { 0.0 } else { alpha.min(look.alpha) };
    }
    let ends = Walsh::of(&sums).interval(alpha / groups as f64)?;
    Some(ends.map(|sum| libm::exp(sum / members.len() as f64)))
}
