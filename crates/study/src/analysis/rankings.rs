//! The arms of each sweep or grid from best to worst, and those that may be the best.

use oneknob_format::records::{ArmRole, Group, Look, Pair, Plan, Ranking, Series};
use oneknob_stats::Verdict;

use super::Timed;
use super::judge::Judge;

/// Each group with each series that its base and some other of its arms report, and those arms.
fn contests<'a>(
    plan: &'a Plan,
    timed: &'a Timed,
) -> impl Iterator<Item = (&'a Group, &'a Series, Vec<&'a String>)> {
    let series = timed.schedule.series.iter().filter(|series| series.compared);
    series.flat_map(|series| {
        plan.groups.iter().filter(|group| !group.is_screen).filter_map(move |group| {
            let arms = Vec::from_iter(group.arms.iter().filter(|arm| series.is_of(arm)));
            (arms.len() > 1 && *arms[0] == group.arms[0]).then_some((group, series, arms))
        })
    })
}

/// Any two arms of a group are compared, and all those intervals share an error rate of their own.
pub(super) fn of(plan: &Plan, cases: &[Timed]) -> Vec<Ranking> {
    let all = || cases.iter().flat_map(|timed| contests(plan, timed).map(move |it| (timed, it)));
    let noisy = all().filter(|(_, (_, series, _))| series.is_noisy(plan));
    let m = noisy.map(|(_, (.., arms))| (arms.len() * (arms.len() - 1) / 2) as u64).sum();
    let ranked = all().filter_map(|(timed, (group, series, arms))| {
        rank(Judge { m, ..timed.judge }, group, series, &arms, timed.look(series)?)
    });
    ranked.collect()
}

fn rank(
    judge: Judge,
    group: &Group,
    series: &Series,
    arms: &[&String],
    look: Look,
) -> Option<Ranking> {
    let (method, base) = (judge.method(series, look), arms[0]);
    let values = arms.iter().map(|arm| judge.values(arm, series, look));
    let values: Vec<&[f64]> = values.collect::<Option<_>>()?;
    let ratio = |own: &&[f64]| {
        let totals = judge.totals(series, look, [own, values[0]]).filter(|it| it.rare.is_some());
        let typical = || Some(method.ratios(&[(1.0, own), (-1.0, values[0])])?.centre.estimate);
        totals.map(|totals| totals.ratio).or_else(typical)
    };
    let verdict = |ours: &[f64], theirs: &[f64]| {
        let rare = judge.totals(series, look, [ours, theirs]).and_then(|totals| totals.rare);
        rare.map_or_else(|| method.verdict(ours, theirs), |(_, verdict)| verdict)
    };
    let difference = |own: &&[f64]| method.by_differences(own, values[0]).0.estimate;
    let scores: Option<Vec<f64>> = values.iter().map(ratio).collect();
    let scores = scores.unwrap_or_else(|| values.iter().map(difference).collect());
    let mut order = Vec::from_iter(0..arms.len());
    // Adding 0 makes -0 equal to 0, so that ties stay in the order written.
    let loss = |arm: &usize| method.loss_sign() * scores[*arm] + 0.0;
    order.sort_by(|a, b| loss(a).total_cmp(&loss(b)));
    let is_unbeaten = |arm: &&usize| {
        let mut others = order.iter().filter(|other| other != arm);
        others.all(|other| verdict(values[**arm], values[*other]) != Verdict::Worse)
    };
    let is_paired =
        |arm: &String| judge.plan.pairs.iter().any(|it| it.arm == *arm && it.against == *base);
    let far = arms[1..].iter().filter(|arm| !is_paired(arm)).map(|arm| {
        // Such a pair turns several knobs, so no gate sees it.
        let pair = Pair { arm: (*arm).clone(), against: base.clone(), role: ArmRole::Reference };
        judge.comparison(series, &pair, Some(look))
    });
    Some(Ranking {
        group: group.name.clone(),
        case: judge.schedule.case.clone(),
        benchmark: series.benchmark.clone(),
        metric: series.metric.clone(),
        arms: order.iter().map(|arm| arms[*arm].clone()).collect(),
        best: order.iter().filter(is_unbeaten).map(|arm| arms[*arm].clone()).collect(),
        comparisons: far.collect(),
    })
}
