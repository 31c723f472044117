//! What a reader should know before believing the figures.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Facts;
use super::figures::{and_more, subject};
use super::schedule::least_rounds;
use super::{Timed, clocks};
use crate::cohort::format::{
    ArmRole, Comparison, Format, Order, Pair, Plan, Schedule, Series, Task, TreeEntry, Warning,
    WarningKind, Work,
};
use crate::stats::shape;
use crate::text::{change, count, quantity};

pub(super) fn find(
    facts: &Facts,
    schedule: &Schedule,
    cases: &[Timed],
    comparisons: &[Comparison],
) -> Vec<Warning> {
    let (plan, m) = (facts.plan, schedule.m);
    let timed = || cases.iter().filter_map(|timed| Some((timed, timed.ending?)));
    let mut found = Vec::new();
    let mut general = |kind, message: Option<String>| {
        found.extend(message.map(|message| Warning { kind, case: None, message }))
    };
    for message in identical_builds(facts) {
        general(WarningKind::IdenticalArtifacts, Some(message));
    }
    for Pair { arm, against, .. } in schedule.idle_pairs(plan) {
        let message = format!("{arm} and {against} report no benchmark and metric in common");
        general(WarningKind::NothingCompared, Some(message));
    }
    for message in source_notes(facts) {
        general(WarningKind::Source, Some(message));
    }
    general(WarningKind::NoRatio, without_ratio(comparisons));
    general(WarningKind::Abandoned, abandoned(cases));
    general(WarningKind::UnlikeNodes, unlike_nodes(facts, cases));
    let fixed = "the order is fixed, so a host that changes with time can pass for an effect; \
                 only `mirrored` guards against that";
    let any_timed = timed().next().is_some();
    general(
        WarningKind::FixedOrder,
        (any_timed && m > 0 && plan.replay.order != Order::Mirrored).then(|| fixed.to_owned()),
    );
    let least = least_rounds(plan, m);
    let fewest = timed().map(|(_, look)| look.rounds).min().filter(|rounds| *rounds < least);
    general(
        WarningKind::TooFewRounds,
        fewest.map(|rounds| {
            format!("{rounds} rounds give no interval and so no verdict; that takes {least}")
        }),
    );
    let tracing = "tracing disturbs the program, so these figures are diagnostic";
    general(
        WarningKind::Tracing,
        (plan.measure.format == Format::ChromeTrace).then(|| tracing.to_owned()),
    );

    for timed in cases {
        let case = &timed.case.id;
        let mut warn =
            |kind, message| found.push(Warning { kind, case: Some(case.clone()), message });
        for (arm, warning) in &timed.history.warnings {
            warn(WarningKind::Output, format!("arm {arm} on case {case}: {warning}"));
        }
        if let Some(message) = unlike_endings(plan, timed) {
            warn(WarningKind::ExitCodes, message);
        }
        let series = timed
            .schedule
            .series
            .iter()
            .filter(|it| it.compared && !it.exact && timed.ending.is_some());
        for series in series {
            let subject = subject(case, series.benchmark.as_deref(), &series.metric);
            for (kind, pattern) in patterns(plan, timed, series) {
                warn(kind, format!("{subject}: {pattern}"));
            }
        }
    }
    found.extend(clocks::within_bounds(plan, cases, comparisons));
    found.sort_by_key(|warning| warning.kind);
    found
}

/// What exporting had to say, but for unpinned links, which are a matter of qualification.
fn source_notes(facts: &Facts) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for task in facts.plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_))) {
        let Some(done) = facts.tasks.get(&task.id) else { continue };
        let has_links =
            done.receipt.source.as_ref().is_some_and(|it| !it.unpinned_links.is_empty());
        let others = done.receipt.notes.iter().rev().skip(usize::from(has_links));
        notes.extend(others.map(|note| format!("source {}: {note}", task.name)));
    }
    notes
}

fn without_ratio(comparisons: &[Comparison]) -> Option<String> {
    let rows: Vec<_> = comparisons.iter().filter(|row| row.lacks_ratio()).collect();
    let first = rows.first()?;
    Some(format!(
        "{}{}: a value of 0 or less leaves no ratio, and so no verdict; a count that repeats \
         exactly gets one with `exact = true`",
        subject(&first.case, first.benchmark.as_deref(), &first.metric),
        and_more(rows.len() - 1)
    ))
}

fn abandoned(cases: &[Timed]) -> Option<String> {
    let restarted: Vec<_> = cases.iter().filter(|timed| timed.history.attempt > 0).collect();
    let (first, attempts) = (restarted.first()?, restarted.iter().map(|it| it.history.attempt));
    Some(format!(
        "case {}{} had {} abandoned and made again: {}",
        first.case.id,
        and_more(restarted.len() - 1),
        count(attempts.sum::<u32>(), "attempt"),
        Vec::from_iter(first.history.abandoned.iter().map(String::as_str)).join("; ")
    ))
}

/// A command that gives up early is quick, and `exit_codes` may let that pass.
fn unlike_endings(plan: &Plan, timed: &Timed) -> Option<String> {
    let scored = &timed.history.scored;
    let other = scored.iter().position(|arm| arm.exit_codes != scored[0].exit_codes);
    let [ours, theirs] = [other.filter(|_| timed.ending.is_some())?, 0].map(|arm| {
        let codes = Vec::from_iter(scored[arm].exit_codes.iter().map(i32::to_string)).join(" or ");
        format!("{} with {}", plan.arms[arm].name, if codes.is_empty() { "0" } else { &codes })
    });
    Some(format!("the arms exit differently on case {}: {ours}, and {theirs}", timed.case.id))
}

/// Drift and two modes in the first arm that shows each, and a dependence on position in any pair.
fn patterns(plan: &Plan, timed: &Timed, series: &Series) -> Vec<(WarningKind, String)> {
    let column = |name: &str| timed.history.column(plan.arm_index(name)?, series);
    let arms = || series.arms.iter().filter_map(|arm| Some((arm, column(arm)?)));
    let drift = arms().find_map(|(arm, column)| {
        let moved = change(shape::drift(&column.medians)?);
        Some((
            WarningKind::Drift,
            format!("{arm} drifted by {moved} from the first half of the rounds to the second"),
        ))
    });
    let modes = arms().find_map(|(arm, column)| {
        let [low, high] =
            shape::two_modes(&column.samples)?.map(|mode| quantity(mode, &series.unit));
        Some((WarningKind::TwoModes, format!("{arm} has two modes, near {low} and {high}")))
    });
    let position = |Pair { arm, against, .. }: &Pair| {
        let positions = |name: &str| Some(&timed.history.scored[plan.arm_index(name)?].positions);
        let ratios = column(arm)?.medians.iter().zip(&column(against)?.medians).map(|(a, b)| a / b);
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for (ratio, (ours, theirs)) in ratios.zip(positions(arm)?.iter().zip(positions(against)?)) {
            if ours < theirs { &mut first } else { &mut second }.push(ratio);
        }
        let moved = change(shape::shift(&first, &second, 0.02)?);
        let message = format!(
            "the ratio depends on position: it moves by {moved} when {arm} runs after {against} and not before"
        );
        Some((WarningKind::Position, message))
    };
    drift.into_iter().chain(modes).chain(plan.pairs.iter().filter_map(position)).collect()
}

/// A knob that reaches a step and changes nothing in what it makes was probably not applied.
fn identical_builds(facts: &Facts) -> BTreeSet<String> {
    let plan = facts.plan;
    let tasks: HashMap<&str, &Task> = plan.tasks.iter().map(|task| (&*task.id, task)).collect();
    let mut twins = BTreeSet::new();
    for pair in plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant) {
        let (Some(arm), Some(base)) = (plan.arm_index(&pair.arm), plan.arm_index(&pair.against))
        else {
            continue;
        };
        for case in &plan.cases {
            let own = |of: usize, other: usize| -> BTreeMap<&str, &str> {
                let (of, other) = (&case.setups[of], &case.setups[other]);
                let ids = of
                    .needs
                    .iter()
                    .filter(|id| !other.needs.contains(id) && of.model.as_ref() != Some(id));
                ids.filter_map(|id| Some((&*tasks.get(id.as_str())?.name, id.as_str()))).collect()
            };
            twins.insert((&pair.arm, &pair.against, own(arm, base), own(base, arm)));
        }
    }
    let same = |ours: &str, theirs: &str| {
        let made = |id| made_by(facts, tasks[id]);
        made(ours).is_some_and(|ours| !ours.is_empty() && Some(ours) == made(theirs))
    };
    let identical = twins.iter().filter(|(_, _, ours, theirs)| {
        !ours.is_empty()
            && ours.iter().all(|(name, id)| theirs.get(name).is_some_and(|other| same(id, other)))
    });
    let describe = |(arm, against, ours, _): &(_, _, BTreeMap<&str, &str>, _)| {
        let names = ours.keys().copied().collect::<Vec<_>>().join(" and ");
        format!(
            "{names} came out identical for arms {arm} and {against}, so the knob changed nothing there"
        )
    };
    identical.map(describe).collect()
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
        let is_program =
            |file: &TreeEntry| matches!(file.is, crate::cohort::format::Content::Executable(_));
        if files.iter().any(|file| is_program(file) && !copied(file)) {
            files.retain(|file| !copied(file));
        }
    }
    Some(files)
}

fn unlike_nodes(facts: &Facts, cases: &[Timed]) -> Option<String> {
    let used: BTreeSet<&String> = cases.iter().flat_map(|timed| &timed.history.nodes).collect();
    let mut kinds: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for node in facts.nodes.iter().cloned().filter(|node| used.contains(&node.name)) {
        let (host, gigabytes) =
            (&node.host, (node.host.memory_bytes as f64 / 1073741824.0).round());
        let kind = format!("{} x {}, {gigabytes} GiB, kernel {}", host.cpus, host.cpu, host.kernel);
        kinds.entry(kind).or_default().insert(node.name);
    }
    let listed = kinds.iter().map(|(kind, nodes)| {
        format!("{} ({kind})", Vec::from_iter(nodes.iter().cloned()).join(", "))
    });
    let listed = listed.collect::<Vec<_>>().join("; ");
    (kinds.len() > 1).then(|| {
        format!(
            "cases ran on unlike nodes, so their times do not compare with each other: {listed}"
        )
    })
}
