//! The effects of the knobs of grids and screens.

use oneknob_format::records::{Effect, JointEffect, Term, Terms, Verdict};

use super::evidence::Evidence;
use super::figures::same_figures;
use super::findings::{Checked, Fault, demand};
use super::recompute::{Recomputer, quotients};
use super::series::SeriesView;

/// What the rules of a cohort call for, and how many of each kind share an error rate.
#[derive(Default)]
pub struct Due<'p> {
    terms: Terms<'p>,
    sharing: [u64; 2],
}

impl<'p> Due<'p> {
    pub fn of(evidence: &'p Evidence) -> Due<'p> {
        fn count<T>(Evidence { plan, schedule, .. }: &Evidence, terms: &[Term<T>]) -> u64 {
            let series = schedule.cases.iter().flat_map(|case| case.series.iter());
            let noisy = series.filter(|series| !series.exact || plan.replay.replicas.is_some());
            noisy.map(|series| terms.iter().filter(|it| it.applies_to(series)).count() as u64).sum()
        }
        if evidence.results.rules < 3 {
            return Due::default();
        }
        let terms = Terms::of(&evidence.plan);
        Due { sharing: [count(evidence, &terms.single), count(evidence, &terms.joint)], terms }
    }
}

pub fn of(recomputer: &mut Recomputer, view: SeriesView) -> (Vec<Effect>, Vec<JointEffect>) {
    let (due, series) = (recomputer.effects.clone(), view.series());
    let (case, benchmark, metric) = (&view.course.case.id, &series.benchmark, &series.metric);
    let (mut single, mut joint) = (Vec::new(), Vec::new());
    for term in due.terms.single.iter().filter(|term| term.applies_to(series)) {
        let view = SeriesView { m: due.sharing[0], ..view };
        let (estimate, interval, verdict) = judge(recomputer, view, term, 1);
        single.push(Effect {
            group: term.group.to_owned(),
            case: case.clone(),
            benchmark: benchmark.clone(),
            metric: metric.clone(),
            knob: term.what.knob.clone(),
            from: term.what.from.clone(),
            to: term.what.to.clone(),
            estimate,
            interval,
            verdict,
        });
    }
    for term in due.terms.joint.iter().filter(|term| term.applies_to(series)) {
        let view = SeriesView { m: due.sharing[1], ..view };
        let (estimate, interval, verdict) = judge(recomputer, view, term, 2);
        joint.push(JointEffect {
            group: term.group.to_owned(),
            case: case.clone(),
            benchmark: benchmark.clone(),
            metric: metric.clone(),
            pairs: term.what.clone(),
            estimate,
            interval,
            verdict,
        });
    }
    (single, joint)
}

/// `knobs` is how many the term is about.
fn judge<T>(
    recomputer: &mut Recomputer,
    view: SeriesView,
    term: &Term<T>,
    knobs: u8,
) -> (Option<f64>, Option<[f64; 2]>, Verdict) {
    let Some(look) = view.look else { return (None, None, Verdict::Failed) };
    let [above, below] = [&term.above, &term.below].map(|arms| {
        let values = Vec::from_iter(arms.iter().map(|arm| view.values(arm)));
        let in_round = |round: usize| {
            let logs =
                values.iter().map(|own| own.get(round).map_or(f64::NAN, |it| libm::log(*it)));
            let mut logs = Vec::from_iter(logs);
            logs.sort_by(f64::total_cmp);
            libm::exp(logs.iter().sum::<f64>() / logs.len() as f64)
        };
        Vec::from_iter((0..look.rounds as usize).map(in_round))
    });
    let raised =
        |means: Vec<f64>| Vec::from_iter(means.iter().map(|it| libm::pow(*it, knobs.into())));
    let found =
        quotients(&raised(above), &raised(below)).map(|it| recomputer.locate_ratio(view, &it));
    let interval = found.as_ref().and_then(|found| found.interval);
    (found.map(|found| found.estimate), interval, recomputer.by_ratio(view, interval))
}

fn same(
    row: &str,
    fault: Fault,
    [stated, ours]: [(Option<f64>, Option<[f64; 2]>); 2],
    is_otherwise_alike: bool,
) -> Checked {
    let end = |interval: Option<[f64; 2]>, end: usize| Some(interval?[end]);
    same_figures(
        || row.to_owned(),
        [
            ("estimate", fault, stated.0, ours.0),
            ("interval", Fault::Other, end(stated.1, 0), end(ours.1, 0)),
            ("interval", Fault::Other, end(stated.1, 1), end(ours.1, 1)),
        ],
    )?;
    demand!(is_otherwise_alike, "{row} is mislabelled, or has a wrong verdict");
    Ok(())
}

pub fn check_single(stated: &Effect, ours: &Effect) -> Checked {
    let Effect { estimate, interval, .. } = *stated;
    let figures = [(estimate, interval), (ours.estimate, ours.interval)];
    let is_alike = *stated == Effect { estimate, interval, ..ours.clone() };
    same(
        &format!("the effect of {} on {}", ours.knob, ours.metric),
        Fault::Effect,
        figures,
        is_alike,
    )
}

pub fn check_joint(stated: &JointEffect, ours: &JointEffect) -> Checked {
    let JointEffect { estimate, interval, .. } = *stated;
    let figures = [(estimate, interval), (ours.estimate, ours.interval)];
    let is_alike = *stated == JointEffect { estimate, interval, ..ours.clone() };
    same(&format!("a joint effect in {}", ours.group), Fault::JointEffect, figures, is_alike)
}
