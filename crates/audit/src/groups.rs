//! Sweeps and grids: their shape in the plan, and their rankings.

use std::collections::BTreeSet;

use oneknob_format::records::{ArmRole, Group, Pair, Plan, Ranking, Series, Square, Verdict};

use super::evidence::Evidence;
use super::findings::{Checked, demand};
use super::reckon::{Reckoner, Sight, beyond, quotients};

/// The knobs in which two arms differ.
fn turned(plan: &Plan, arm: &str, against: &str) -> Vec<String> {
    let (ours, theirs) = (plan.knobs_of(arm), plan.knobs_of(against));
    let differing = ours.iter().filter(|(knob, value)| theirs.get(*knob) != Some(value));
    differing.map(|(knob, _)| (*knob).to_owned()).collect()
}

/// Returns the edges of all squares, as arm and base.
pub fn check_shape(plan: &Plan) -> Checked<BTreeSet<(&str, &str)>> {
    let mut edges = BTreeSet::new();
    for Group { name, arms, squares } in &plan.groups {
        let known = BTreeSet::from_iter(arms.iter().filter(|arm| plan.arm_index(arm).is_some()));
        demand!(known.len() == arms.len() && arms.len() > 1, "the arms of {name} are not planned");
        for Square { knobs: [one, other], arms: [neither, first, second, both] } in squares {
            for (arm, against, knob) in [
                (first, neither, one),
                (both, second, one),
                (second, neither, other),
                (both, first, other),
            ] {
                let is_new = edges.insert((arm.as_str(), against.as_str()));
                let fits = known.contains(arm) && known.contains(against);
                let turns = || turned(plan, arm, against) == [knob.clone()];
                demand!(
                    fits && (!is_new || turns()),
                    "{arm} against {against} does not turn {knob} alone"
                );
            }
        }
    }
    Ok(edges)
}

/// The arms of each group that report a series, where that is its base and some other.
fn entrants<'p>(
    plan: &'p Plan,
    series: &'p Series,
) -> impl Iterator<Item = (&'p Group, Vec<&'p str>)> {
    let has = |arm: &&String| series.compared && series.is_of(arm);
    let groups = plan.groups.iter().filter(move |group| has(&&group.arms[0]));
    let groups =
        groups.map(move |it| (it, Vec::from_iter(it.arms.iter().filter(has).map(String::as_str))));
    groups.filter(|(_, arms)| arms.len() > 1)
}

/// The pairs that share the error rate of the rankings.
pub fn family(Evidence { plan, schedule, .. }: &Evidence) -> u64 {
    let series = schedule.cases.iter().flat_map(|case| case.series.iter());
    let noisy = series.filter(|series| !series.exact || plan.replay.replicas.is_some());
    let sizes = noisy.flat_map(|series| entrants(plan, series)).map(|(_, arms)| arms.len() as u64);
    sizes.map(|arms| arms * (arms - 1) / 2).sum()
}

pub fn rankings(reckoner: &mut Reckoner, sight: Sight) -> Vec<Ranking> {
    let (plan, series) = (&reckoner.evidence.plan, sight.series());
    let sight = Sight { m: reckoner.ranked_pairs, ..sight };
    let rank = |(group, arms): (&Group, Vec<&str>)| {
        let base = sight.values(arms[0]);
        let by_ratio = arms.iter().all(|arm| quotients(sight.values(arm), base).is_some());
        let mut scored = Vec::from_iter(arms.iter().map(|arm| {
            let own = sight.values(arm);
            let score = match quotients(own, base).filter(|_| by_ratio) {
                Some(ratios) => {
                    let found = reckoner.locate_ratio(sight, &ratios);
                    let totals = reckoner.totals(sight, [own, base], &found);
                    totals.filter(|it| it.interval.is_some()).map_or(found.estimate, |it| it.ratio)
                }
                None => reckoner.locate(sight, &beyond(own, base, 0.0)).estimate,
            };
            (sight.sign() * score + 0.0, (*arm).to_owned())
        }));
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        let order = Vec::from_iter(scored.into_iter().map(|(_, arm)| arm));
        let mut best = order.clone();
        best.retain(|arm| {
            let mut others = order.iter().filter(|other| *other != arm).map(|it| sight.values(it));
            !others.any(|other| reckoner.verdict(sight, sight.values(arm), other) == Verdict::Worse)
        });
        let far = arms[1..].iter().map(|arm| Pair {
            arm: (*arm).to_owned(),
            against: arms[0].to_owned(),
            role: ArmRole::Reference,
        });
        let far = far.filter(|far| {
            !plan.pairs.iter().any(|it| (&it.arm, &it.against) == (&far.arm, &far.against))
        });
        Ranking {
            group: group.name.clone(),
            case: sight.course.case.id.clone(),
            benchmark: series.benchmark.clone(),
            metric: series.metric.clone(),
            arms: order,
            best,
            comparisons: far.map(|pair| reckoner.compare(sight, &pair)).collect(),
        }
    };
    entrants(plan, series).filter(|_| sight.look.is_some()).map(rank).collect()
}
