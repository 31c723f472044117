//! `overall` in `results.json`, worked out again from comparisons that are known to be right.

use std::collections::BTreeMap;

use oneknob_format::records::{Better, Comparison, Overall, Verdict};

use super::arithmetic::{Ranks, Walsh, spread};
use super::case_visits::CaseVisits;
use super::evidence::Evidence;
use super::figures::same_figures;
use super::findings::{Checked, Fault, demand, same_count};
use super::schedule::{pairs_with, rounds_per_block};

/// A comparison, with its case and the index of its series there.
type Member<'a> = (&'a Comparison, (&'a CaseVisits<'a>, usize));

pub fn check(evidence: &Evidence, courses: &[CaseVisits], stated: &[Overall]) -> Checked {
    let Evidence { plan, results, .. } = evidence;
    let places = courses.iter().flat_map(|course| {
        let compared = course.schedule.series.iter().enumerate().filter(|(_, it)| it.compared);
        compared.flat_map(move |(index, it)| pairs_with(plan, it).map(move |_| (course, index)))
    });
    let mut groups: BTreeMap<[&String; 3], Vec<Member>> = BTreeMap::new();
    for (row, place) in results.comparisons.iter().zip(places).filter(|_| results.rules >= 3) {
        groups.entry([&row.metric, &row.arm, &row.against]).or_default().push((row, place));
    }
    same_count("rows of `overall`", stated.len(), groups.len())?;
    for (row, (names, members)) in stated.iter().zip(&groups) {
        let subject = || format!("`overall` of {} for {} against {}", names[0], names[1], names[2]);
        let is_named = [&row.metric, &row.arm, &row.against] == *names;
        demand!(
            is_named && row.comparisons as usize == members.len(),
            "{} is not there",
            subject()
        );
        let (estimate, interval, verdict) = match members[..] {
            _ if !results.failures.is_empty() => (None, None, Verdict::Failed),
            _ if !members.iter().any(|(row, _)| row.verdict != Verdict::Untouched) => {
                (None, None, Verdict::Untouched)
            }
            [(only, _)] => (only.change(), only.change_interval(), only.verdict),
            _ => {
                let estimate = mean(members, Comparison::change);
                let interval =
                    estimate.and_then(|it| interval(evidence, members, it, groups.len()));
                (estimate, interval, verdict(evidence, members[0], interval))
            }
        };
        let end = |interval: Option<[f64; 2]>, end: usize| interval.map(|ends| ends[end]);
        same_figures(
            subject,
            [
                ("estimate", Fault::Overall, row.estimate, estimate),
                ("interval", Fault::Overall, end(row.interval, 0), end(interval, 0)),
                ("interval", Fault::Overall, end(row.interval, 1), end(interval, 1)),
            ],
        )?;
        demand!(row.verdict == verdict, Overall => "{} should be {verdict}", subject());
    }
    Ok(())
}

fn mean(members: &[Member], figure: impl Fn(&Comparison) -> Option<f64>) -> Option<f64> {
    let logs = members.iter().map(|(row, _)| figure(row).map(libm::log));
    Some(libm::exp(logs.sum::<Option<f64>>()? / members.len() as f64))
}

fn interval(of: &Evidence, members: &[Member], estimate: f64, groups: usize) -> Option<[f64; 2]> {
    if members.iter().any(|(row, _)| row.exact || row.total_interval.is_some()) {
        let [low, high] = [0, 1].map(|end| mean(members, |row| Some(row.change_interval()?[end])));
        return Some([low?, high?]);
    }
    if members.iter().any(|(row, _)| row.unsliced_disagrees) {
        return None;
    }
    let size = rounds_per_block(&of.plan.replay.order);
    let fewest = members.iter().map(|(row, _)| row.rounds as usize / size).min()?;
    let hands = of.plan.replay.replicas.map_or(fewest, |replicas| replicas as usize);
    let (mut units, mut alpha) = (vec![0.0; hands.min(fewest)], f64::MAX);
    for (row, (course, index)) in members {
        let look = course.schedule.looks.iter().find(|look| look.rounds == row.rounds)?;
        alpha = alpha.min(look.alpha);
        let [ours, theirs] = [&row.arm, &row.against].map(|arm| course.values(*index, arm));
        let rounds = ours.iter().zip(theirs).take(row.rounds as usize);
        let logs = Vec::from_iter(rounds.map(|(ours, theirs)| libm::log(ours / theirs)));
        for (hand, unit) in units.iter_mut().enumerate() {
            let blocks = logs.chunks_exact(size).skip(hand).step_by(hands);
            *unit += spread(blocks.map(|it| it.iter().sum::<f64>() / size as f64))?.median;
        }
    }
    let rank = Ranks::default().critical(units.len(), alpha / groups as f64)?;
    let ends = Walsh::new(units)?.interval(rank);
    let [low, high] = ends.map(|sum| libm::exp(sum / members.len() as f64));
    Some([low.min(estimate), high.max(estimate)])
}

fn verdict(of: &Evidence, (row, (course, index)): Member, interval: Option<[f64; 2]>) -> Verdict {
    let margin = if course.schedule.series[index].exact { 0.0 } else { of.plan.analysis.margin };
    match interval {
        Some([low, high]) if 1.0 / (1.0 + margin) <= low && high <= 1.0 + margin => {
            Verdict::Equivalent
        }
        Some([low, high]) if low > 1.0 || high < 1.0 => {
            if (low > 1.0) == (row.better == Better::Lower) {
                Verdict::Worse
            } else {
                Verdict::Better
            }
        }
        _ => Verdict::Inconclusive,
    }
}
