//! The effect of each knob of a grid or a screen, and of each two together.

use oneknob_format::records::{Effect, JointEffect, Look, Plan, Series, Term, Terms, Verdict};

use super::Timed;
use super::judge::{Judge, as_stored};

/// An estimate, its interval and its verdict.
type Found = (Option<f64>, Option<[f64; 2]>, Verdict);

pub(super) fn of(plan: &Plan, cases: &[Timed]) -> (Vec<Effect>, Vec<JointEffect>) {
    let terms = Terms::of(plan);
    let single = judged(cases, &terms.single, 1.0).map(|(case, series, term, found)| Effect {
        group: term.group.to_owned(),
        case: case.to_owned(),
        benchmark: series.benchmark.clone(),
        metric: series.metric.clone(),
        knob: term.what.knob.clone(),
        from: term.what.from.clone(),
        to: term.what.to.clone(),
        estimate: found.0,
        interval: found.1,
        verdict: found.2,
    });
    // Each side holds two corners of a square, whose interaction is the ratio of their products.
    let joint = judged(cases, &terms.joint, 2.0).map(|(case, series, term, found)| JointEffect {
        group: term.group.to_owned(),
        case: case.to_owned(),
        benchmark: series.benchmark.clone(),
        metric: series.metric.clone(),
        pairs: term.what.clone(),
        estimate: found.0,
        interval: found.1,
        verdict: found.2,
    });
    (single.collect(), joint.collect())
}

/// Each term in each case and series. They share one error rate.
fn judged<'a, T>(
    cases: &'a [Timed],
    terms: &'a [Term<T>],
    power: f64,
) -> impl Iterator<Item = (&'a str, &'a Series, &'a Term<'a, T>, Found)> {
    let series =
        cases.iter().flat_map(|timed| timed.schedule.series.iter().map(move |it| (timed, it)));
    let rows = series.flat_map(move |(timed, series)| {
        terms.iter().filter(|term| term.applies_to(series)).map(move |term| (timed, series, term))
    });
    let m = rows.clone().filter(|(timed, series, _)| series.is_noisy(timed.judge.plan)).count();
    rows.map(move |(timed, series, term)| {
        let judge = Judge { m: m as u64, ..timed.judge };
        let found = timed.look(series).map_or((None, None, Verdict::Failed), |look| {
            ratio(judge, series, look, term, power).unwrap_or((None, None, Verdict::Inconclusive))
        });
        (&*timed.case.id, series, term, found)
    })
}

fn ratio<T>(
    judge: Judge,
    series: &Series,
    look: Look,
    term: &Term<T>,
    power: f64,
) -> Option<Found> {
    let means = |arms: &[&str]| {
        let values = arms.iter().map(|arm| judge.values(arm, series, look));
        let values: Vec<&[f64]> = values.collect::<Option<_>>()?;
        let mean = |round: usize| {
            let mut all = Vec::from_iter(values.iter().map(|arm| arm[round]));
            // In one order, equal values have exactly equal means, as an exact metric needs.
            all.sort_by(f64::total_cmp);
            (all[0] > 0.0).then(|| oneknob_stats::geometric_mean(&all))
        };
        (0..look.rounds as usize).map(mean).collect::<Option<Vec<f64>>>()
    };
    let (above, below) = (means(&term.above)?, means(&term.below)?);
    let ratios = judge.method(series, look).ratios(&[(power, &above), (-power, &below)])?;
    Some((Some(ratios.centre.estimate), ratios.centre.interval, as_stored(ratios.verdict)))
}
