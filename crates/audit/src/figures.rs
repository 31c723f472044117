//! The figures of one case, held against those in `results.json`.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    ArmRole, ArmValue, Comparison, Effect, Interaction, JointEffect, Offset, Pair, Plan, Presence,
    Ranking, Series, Unmatched, UnmatchedMetric,
};

use super::arithmetic::{agree, all_agree, spread};
use super::case_visits::CaseVisits;
use super::evidence::Evidence;
use super::findings::same_count;
use super::findings::{Checked, Fault, Trouble, demand};
use super::recompute::Recomputer;
use super::schedule::{pairs_with, squares_with};
use super::{effects, groups};
use crate::series::SeriesView;

/// What `results.json` says of one case.
#[derive(Clone, Default)]
pub struct Rows<'a> {
    pub comparisons: Vec<&'a Comparison>,
    pub interactions: Vec<&'a Interaction>,
    pub effects: Vec<&'a Effect>,
    pub joint_effects: Vec<&'a JointEffect>,
    pub rankings: Vec<&'a Ranking>,
    pub arms: Vec<&'a ArmValue>,
    pub unmatched_metrics: Vec<&'a UnmatchedMetric>,
    pub unmatched: Vec<&'a Unmatched>,
    pub offsets: Vec<&'a Offset>,
}

/// Returns how many rows it recomputed.
pub fn check(
    recomputer: &mut Recomputer,
    course: &CaseVisits,
    sights: &[SeriesView],
    stated: &Rows,
) -> Checked<usize> {
    let Evidence { plan, results, .. } = recomputer.evidence;
    let arms = Vec::from_iter(sights.iter().flat_map(arm_values));
    same_count("arm values", stated.arms.len(), arms.len())?;
    stated.arms.iter().zip(&arms).try_for_each(|(stated, ours)| check_arm(stated, ours))?;

    let (mut compared, mut crossed, mut ranked) = (Vec::new(), Vec::new(), Vec::new());
    let mut of_knobs = (Vec::new(), Vec::new());
    for &view in sights.iter().filter(|view| view.series().compared) {
        let (single, joint) = effects::of(recomputer, view);
        of_knobs.0.extend(single);
        of_knobs.1.extend(joint);
        compared.extend(pairs_with(plan, view.series()).map(|it| recomputer.compare(view, it)));
        crossed.extend(squares_with(plan, view.series()).map(|it| recomputer.interact(view, it)));
        ranked.extend(groups::rankings(recomputer, view));
    }
    same_rows("comparisons", stated.comparisons.iter().copied(), &compared, check_comparison)?;
    same_rows("interactions", stated.interactions.iter().copied(), &crossed, check_interaction)?;
    let (single, joint) = of_knobs;
    same_rows("effects", stated.effects.iter().copied(), &single, effects::check_single)?;
    same_rows("joint effects", stated.joint_effects.iter().copied(), &joint, effects::check_joint)?;
    same_rows("rankings", stated.rankings.iter().copied(), &ranked, check_ranking)?;

    demand!(stated.unmatched.iter().copied().eq(&unmatched(plan, course)), "`unmatched` is wrong");
    let metrics = if results.rules > 1 { unmatched_metrics(plan, course) } else { Vec::new() };
    demand!(stated.unmatched_metrics.iter().copied().eq(&metrics), "`unmatched_metrics` is wrong");
    let has_results = sights.iter().any(|view| view.look.is_some());
    let offsets = if has_results { widest_offsets(course) } else { Vec::new() };
    demand!(stated.offsets == offsets, "`offsets` do not follow from its round trips");
    let of_groups = crossed.len() + single.len() + joint.len() + ranked.len();
    Ok(arms.len() + compared.len() + of_groups + offsets.len())
}

fn same_rows<'a, T: 'a>(
    what: &str,
    stated: impl ExactSizeIterator<Item = &'a T>,
    ours: &[T],
    check: fn(&T, &T) -> Checked,
) -> Checked {
    same_count(what, stated.len(), ours.len())?;
    stated.zip(ours).try_for_each(|(stated, ours)| check(stated, ours))
}

fn arm_values(view: &SeriesView) -> Vec<ArmValue> {
    let series = view.series();
    let row = |arm: &String| {
        let found = spread(view.values(arm).iter().copied().filter(|value| !value.is_nan()))?;
        Some(ArmValue {
            case: (&view.course.case.id).into(),
            benchmark: series.benchmark.clone(),
            arm: arm.into(),
            metric: (&series.metric).into(),
            unit: (&series.unit).into(),
            median: found.median,
            min: found.min,
            max: found.max,
        })
    };
    series.arms.iter().filter_map(row).collect()
}

fn unmatched_metrics(plan: &Plan, course: &CaseVisits) -> Vec<UnmatchedMetric> {
    let all = &course.schedule.series;
    let having: BTreeSet<_> = all
        .iter()
        .flat_map(|series| series.arms.iter().map(|arm| (&series.benchmark, arm)))
        .collect();
    let variants = || plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant);
    let pairings = all.iter().flat_map(|series| variants().map(move |pair| (series, pair)));
    let rows = pairings.filter_map(|(series, Pair { arm, against, .. })| {
        let (change, lacking) = match (series.is_of(arm), series.is_of(against)) {
            (true, false) => (Presence::Added, against),
            (false, true) => (Presence::Removed, arm),
            _ => return None,
        };
        let Series { benchmark, metric, .. } = series.clone();
        let (case, arm, against) = (course.case.id.clone(), arm.clone(), against.clone());
        (benchmark.is_none() || having.contains(&(&series.benchmark, lacking)))
            .then_some(UnmatchedMetric { case, benchmark, metric, arm, against, change })
    });
    rows.collect()
}

fn unmatched(plan: &Plan, course: &CaseVisits) -> Vec<Unmatched> {
    let mut having: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for series in course.schedule.series.iter() {
        let Some(benchmark) = &series.benchmark else { continue };
        having.entry(benchmark).or_default().extend(series.arms.iter().map(String::as_str));
    }
    let pairings = having.iter().flat_map(|it| plan.pairs.iter().map(move |pair| (it, pair)));
    let rows = pairings.filter_map(|((benchmark, arms), Pair { arm, against, .. })| {
        let change = match (arms.contains(arm.as_str()), arms.contains(against.as_str())) {
            (true, false) => Presence::Added,
            (false, true) => Presence::Removed,
            _ => return None,
        };
        let (case, benchmark) = (course.case.id.clone(), (*benchmark).to_owned());
        Some(Unmatched { case, benchmark, arm: arm.clone(), against: against.clone(), change })
    });
    rows.collect()
}

fn widest_offsets<'c>(course: &'c CaseVisits) -> Vec<&'c Offset> {
    let mut offsets: Vec<&Offset> = course.offsets.iter().map(|(_, offset)| offset).collect();
    offsets.sort_by_key(|it| (&it.from, &it.to, it.bound[0] - it.bound[1]));
    offsets.dedup_by_key(|it| (&it.from, &it.to));
    offsets
}

/// Each figure with its name, the fault that a wrong one is, and both values.
pub fn same_figures<const N: usize>(
    row: impl Fn() -> String,
    figures: [(&str, Fault, Option<f64>, Option<f64>); N],
) -> Checked {
    let show = |figure: Option<f64>| figure.map_or("null".to_owned(), |it| it.to_string());
    for (name, fault, stated, ours) in figures {
        if !stated.zip(ours).map_or(stated == ours, |(a, b)| agree(a, b)) {
            let (row, stated, ours) = (row(), show(stated), show(ours));
            let message = format!("`{name}` of {row} is {stated}, and the evidence gives {ours}");
            return Err(Trouble::Wrong(fault, message));
        }
    }
    Ok(())
}

fn series_name(benchmark: &Option<String>, metric: &str) -> String {
    benchmark.as_ref().map_or(metric.to_owned(), |benchmark| format!("{metric} of {benchmark}"))
}

fn check_arm(stated: &ArmValue, ours: &ArmValue) -> Checked {
    let row = || format!("arm {} ({})", ours.arm, series_name(&ours.benchmark, &ours.metric));
    let ArmValue { median, min, max, .. } = *stated;
    let named_alike = *stated == ArmValue { median, min, max, ..ours.clone() };
    demand!(named_alike, "the row of {} is not there, or has another unit", row());
    same_figures(
        row,
        [
            ("median", Fault::Median, Some(median), Some(ours.median)),
            ("min", Fault::Other, Some(min), Some(ours.min)),
            ("max", Fault::Other, Some(max), Some(ours.max)),
        ],
    )
}

fn check_comparison(stated: &Comparison, ours: &Comparison) -> Checked {
    fn names(row: &Comparison) -> impl PartialEq {
        (
            &row.case,
            &row.benchmark,
            &row.metric,
            &row.unit,
            row.better,
            row.exact,
            &row.arm,
            &row.against,
            &row.touch,
        )
    }
    let Comparison { arm, against, benchmark, metric, verdict, .. } = ours;
    let row = || format!("{arm} against {against} ({})", series_name(benchmark, metric));
    demand!(names(stated) == names(ours), "the row of {} is not there, or is mislabelled", row());
    let figure =
        |name, fault, of: fn(&Comparison) -> Option<f64>| (name, fault, of(stated), of(ours));
    same_figures(
        row,
        [
            figure("rounds", Fault::Other, |it| Some(it.rounds.into())),
            figure("difference", Fault::Other, |it| it.difference),
            figure("median_ratio", Fault::Ratio, |it| it.median_ratio),
            figure("min_ratio", Fault::Other, |it| it.min_ratio),
            figure("max_ratio", Fault::Other, |it| it.max_ratio),
            figure("wins", Fault::Other, |it| Some(it.wins.into())),
            figure("estimate", Fault::Other, |it| it.estimate),
            figure("interval", Fault::Other, |it| Some(it.interval?[0])),
            figure("interval", Fault::Other, |it| Some(it.interval?[1])),
            figure("total_ratio", Fault::Total, |it| it.total_ratio),
            figure("total_p", Fault::RareRuns, |it| it.total_p),
            figure("total_interval", Fault::RareRuns, |it| Some(it.total_interval?[0])),
            figure("total_interval", Fault::RareRuns, |it| Some(it.total_interval?[1])),
            figure("rounds_needed", Fault::Other, |it| Some(it.rounds_needed? as f64)),
            figure("replicas_needed", Fault::Other, |it| Some(it.replicas_needed? as f64)),
            figure("replicas", Fault::Other, |it| it.replicas.map(f64::from)),
            figure("loss_bound", Fault::LossBound, |it| it.loss_bound),
            figure("excess", Fault::Other, |it| Some(it.excess?[0])),
            figure("excess", Fault::LossBound, |it| Some(it.excess?[1])),
            figure("difference_interval", Fault::Other, |it| Some(it.difference_interval?[0])),
            figure("difference_interval", Fault::Other, |it| Some(it.difference_interval?[1])),
            figure("as_built", Fault::AsBuilt, |it| it.as_built),
            figure("unsliced", Fault::Unsliced, |it| it.unsliced),
            figure("unsliced_disagrees", Fault::Unsliced, |it| {
                it.unsliced_disagrees.then_some(1.0)
            }),
        ],
    )?;
    let alike = all_agree(&stated.replica_ratios, ours.replica_ratios.iter().copied());
    demand!(alike, Replica => "`replica_ratios` of {} are not those of its replicas", row());
    demand!(stated.gate == ours.gate, Gate => "`gate` of {} is wrong", row());
    let claimed = stated.verdict;
    demand!(claimed == *verdict, "`verdict` of {} is {claimed}, and should be {verdict}", row());
    Ok(())
}

fn check_interaction(stated: &Interaction, ours: &Interaction) -> Checked {
    let row = || {
        format!(
            "the interaction in {} ({})",
            ours.arms[3],
            series_name(&ours.benchmark, &ours.metric)
        )
    };
    let Interaction { estimate, interval, .. } = *stated;
    let end = |of: &Interaction, end: usize| Some(of.interval?[end]);
    same_figures(
        row,
        [
            ("estimate", Fault::Interaction, estimate, ours.estimate),
            ("interval", Fault::Other, end(stated, 0), end(ours, 0)),
            ("interval", Fault::Other, end(stated, 1), end(ours, 1)),
        ],
    )?;
    let alike = *stated == Interaction { estimate, interval, ..ours.clone() };
    demand!(alike, "{} is mislabelled, or has another verdict than {}", row(), ours.verdict);
    Ok(())
}

fn check_ranking(stated: &Ranking, ours: &Ranking) -> Checked {
    let alike = *stated == Ranking { comparisons: stated.comparisons.clone(), ..ours.clone() };
    let (group, order, best) = (&ours.group, ours.arms.join(", "), ours.best.join(", "));
    demand!(alike, Ranking => "the ranking of {group} should be {order}, with {best} as the best");
    same_rows(
        "a ranking's comparisons",
        stated.comparisons.iter(),
        &ours.comparisons,
        check_comparison,
    )
}
