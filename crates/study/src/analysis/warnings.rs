//! What a reader should know before believing the figures.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use oneknob_format::records::{
    ArmRole, Comparison, Format, Pair, Plan, Schedule, Series, Task, TaskId, TreeEntry, Warning,
    Work,
};
use oneknob_format::remarks;
use oneknob_stats::shape;

use super::schedule::least_rounds;
use super::{Facts, Timed, clocks, conduct, habits};

pub(super) fn find(
    facts: &Facts,
    schedule: &Schedule,
    cases: &[Timed],
    comparisons: &[Comparison],
) -> Vec<Warning> {
    let (plan, m) = (facts.plan, schedule.m);
    let mut found = identical_builds(facts);
    found.extend(schedule.idle_pairs(plan).map(remarks::idle_pair));
    found.extend(remarks::of_manifest(plan));
    found.extend(source_notes(facts));
    found.extend(remarks::of_tasks(plan, |id| Some(&facts.tasks.get(id)?.receipt)));
    found.extend(conduct::warnings(plan, cases));
    found.extend(habits::warnings(facts, cases));
    found.extend(comparisons.iter().filter_map(remarks::rare_runs));
    let without_ratio =
        comparisons.iter().filter(|row| row.lacks_ratio() && plan.compares_ratios());
    found.extend(remarks::no_ratio(&without_ratio.collect::<Vec<_>>()));
    let attempts = cases.iter().map(|it| (&*it.case.id, it.history.attempt, &it.history.abandoned));
    found.extend(remarks::abandoned(&attempts.filter(|it| it.1 > 0).collect::<Vec<_>>()));
    let used: BTreeSet<&String> = cases.iter().flat_map(|timed| &timed.history.nodes).collect();
    found.extend(remarks::unlike_nodes(facts.nodes.iter().filter(|it| used.contains(&it.name))));
    if let Some(fewest) = cases.iter().filter_map(|timed| Some(timed.ending?.rounds)).min() {
        let least = least_rounds(plan, m);
        found.extend((m > 0 && plan.replay.order.is_fixed()).then(remarks::fixed_order));
        found
            .extend((fewest < least).then(|| remarks::too_few_rounds(fewest.into(), least.into())));
    }
    found.extend((plan.measure.format == Format::ChromeTrace).then(remarks::tracing));
    for timed in cases {
        let broken = timed.history.warnings.iter();
        found.extend(broken.map(|(arm, why)| remarks::broken_rule(&timed.case.id, arm, why)));
        let series = timed.schedule.series.iter().filter(|_| timed.ending.is_some());
        for series in series.filter(|it| it.compared && !it.exact && !it.skipped) {
            found.extend(patterns(plan, timed, series));
        }
    }
    found.extend(remarks::dispatch_matters(plan, comparisons));
    found.extend(clocks::within_bounds(plan, cases, comparisons));
    found.sort_by_key(|warning| warning.kind);
    found
}

/// What exporting had to say, but for unpinned links, which are a matter of qualification.
fn source_notes(facts: &Facts) -> Vec<Warning> {
    let mut notes = BTreeSet::new();
    for task in facts.plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_))) {
        let Some(done) = facts.tasks.get(&task.id) else { continue };
        let has_links =
            done.receipt.source.as_ref().is_some_and(|it| !it.unpinned_links.is_empty());
        let others = done.receipt.notes.iter().rev().skip(usize::from(has_links));
        notes.extend(others.map(|note| (&task.name, note)));
    }
    notes.into_iter().map(|(source, note)| remarks::source_note(source, note)).collect()
}

/// Drift and two modes in the first arm that shows each, and a dependence on position in any pair.
fn patterns(plan: &Plan, timed: &Timed, series: &Series) -> Vec<Warning> {
    let case = &timed.case.id;
    let column = |name: &str| timed.history.column(plan.arm_index(name)?, series);
    // Replicas are meant to differ, and the rounds go through them.
    let alike = if plan.replay.replicas.is_none() { &series.arms[..] } else { &[] };
    let arms = || alike.iter().filter_map(|arm| Some((arm, column(arm)?)));
    let drift = arms().find_map(|(arm, column)| {
        let reported = Vec::from_iter(column.values.iter().copied().filter(|it| !it.is_nan()));
        Some(remarks::drift(case, series, arm, shape::drift(&reported)?))
    });
    let modes = arms().find_map(|(arm, column)| {
        Some(remarks::two_modes(case, series, arm, shape::two_modes(&column.samples())?))
    });
    let position = |pair @ Pair { arm, against, .. }: &Pair| {
        let positions = |name: &str| Some(&timed.history.scored[plan.arm_index(name)?].positions);
        let values = column(arm)?.values.iter().zip(&column(against)?.values);
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for ((a, b), (ours, theirs)) in values.zip(positions(arm)?.iter().zip(positions(against)?))
        {
            let ratio = (!a.is_nan() && !b.is_nan()).then(|| a / b);
            if ours < theirs { &mut first } else { &mut second }.extend(ratio);
        }
        Some(remarks::position(case, series, pair, shape::shift(&first, &second, 0.02)?))
    };
    drift.into_iter().chain(modes).chain(plan.pairs.iter().filter_map(position)).collect()
}

/// A knob that reaches a step and changes nothing in what it makes was probably not applied.
fn identical_builds(facts: &Facts) -> Vec<Warning> {
    let plan = facts.plan;
    let tasks: HashMap<&TaskId, &Task> = plan.tasks.iter().map(|task| (&task.id, task)).collect();
    let same = |ours: &TaskId, theirs: &TaskId| {
        let made = |id: &TaskId| made_by(facts, tasks[id]);
        made(ours).is_some_and(|ours| !ours.is_empty() && Some(ours) == made(theirs))
    };
    let mut named = BTreeSet::new();
    for (index, pair) in plan.pairs.iter().enumerate().filter(|it| it.1.role == ArmRole::Variant) {
        let (Some(arm), Some(base)) = (plan.arm_index(&pair.arm), plan.arm_index(&pair.against))
        else {
            continue;
        };
        // Many cases share their builds, and a large one is costly to look through.
        let mut seen = HashSet::new();
        for case in &plan.cases {
            let own = |of: usize, other: usize| -> Box<[&TaskId]> {
                let (of, other) = (&case.setups[of], &case.setups[other]);
                let is_own =
                    |id: &&TaskId| !other.needs.contains(id) && of.model.as_ref() != Some(id);
                of.needs.iter().filter(is_own).filter(|id| tasks.contains_key(id)).collect()
            };
            let (ours, theirs) = (own(arm, base), own(base, arm));
            if ours.is_empty() || !seen.insert((ours.clone(), theirs.clone())) {
                continue;
            }
            let [ours, theirs] = [ours, theirs]
                .map(|ids| BTreeMap::from_iter(ids.iter().map(|id| (&*tasks[id].name, *id))));
            if ours.iter().all(|(name, id)| theirs.get(name).is_some_and(|other| same(id, other))) {
                named.insert((index, Vec::from_iter(ours.into_keys())));
            }
        }
    }
    named.iter().map(|(pair, steps)| remarks::identical_builds(&plan.pairs[*pair], steps)).collect()
}

/// What a task kept, less what it only copied from its source.
fn made_by(facts: &Facts, task: &Task) -> Option<Vec<TreeEntry>> {
    let mut files = facts.tasks.get(&task.id)?.files.clone();
    if let Work::Step(step) = &task.work
        && let Some(source) = step.source.as_ref().and_then(|id| facts.tasks.get(id))
    {
        let copied = |file: &TreeEntry| {
            let found = source.files.binary_search_by(|other| other.path.cmp(&file.path));
            found.is_ok_and(|index| source.files[index] == *file)
        };
        // An interpreted program is its source, so that is left out only beside a built one.
        let is_program = |file: &TreeEntry| file.is_own_program();
        if files.iter().any(|file| is_program(file) && !copied(file)) {
            files.retain(|file| !copied(file));
        }
    }
    Some(files)
}
