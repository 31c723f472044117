//! What each knob of a grid or a screen does, which knobs interact, and what a screen cannot tell.

use std::collections::BTreeSet;

use oneknob_format::records::{Better, Change, Effect, Group, JointEffect, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::answer::{Answer, Rows};
use super::mark::Mark;
use super::table::{Row, Table, Tone};
use super::tools;
use super::words::{self, joined};
use crate::ratios::change;

const MOST_NAMED: usize = 4;

fn setting(change: &Change) -> String {
    format!("{} = {}", change.knob, change.to)
}

fn is_proven(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Better | Verdict::Worse)
}

fn of_group<'a>(sealed: &'a Sealed, group: &'a Group) -> impl Iterator<Item = &'a Effect> {
    sealed.results.effects.iter().filter(|effect| effect.group == group.name)
}

/// The words for a row's case, benchmark and metric, as far as the study has several.
fn subject(
    sealed: &Sealed,
    (case, benchmark, metric): (&str, Option<&str>, &str),
    what: &str,
) -> String {
    let label = words::arm_on(case, benchmark, what);
    match sealed.results.effects.iter().all(|effect| effect.metric == metric) {
        true => label,
        false => format!("{label} ({metric})"),
    }
}

fn word(sealed: &Sealed, effect: &Effect) -> String {
    let like = sealed.results.comparisons.iter().find(|row| row.metric == effect.metric);
    let is_time =
        like.is_some_and(|it| it.better == Better::Lower && words::is_time(&it.metric, &it.unit));
    words::direction(effect.verdict, is_time)
}

fn row(
    label: &str,
    estimate: Option<f64>,
    interval: Option<[f64; 2]>,
    remark: &str,
) -> Row<'static> {
    // The means of both sides differ in their last bits where a knob does exactly nothing.
    let rounded = |ratio: f64| if (ratio - 1.0).abs() < 1e-12 { 1.0 } else { ratio };
    let [shown, spread] = words::figures(estimate.map(rounded), interval.map(|it| it.map(rounded)));
    Row { mark: Mark::new(estimate, interval), ..Row::new(label, [&shown, &spread], remark) }
}

/// One row for each knob, and then the interactions that were proven. Nothing for a cohort that has no effects.
pub fn tables(sealed: &Sealed, group: &Group) -> Vec<Table<'static>> {
    let interval = words::interval_at(sealed.plan.analysis.confidence);
    let single = |it: &Effect| {
        let [from, to] = [&it.from, &it.to].map(|value| tools::setting(sealed, value));
        let turned = format!("{} = {from} → {to}", it.knob);
        let label = subject(sealed, (&it.case, it.benchmark.as_deref(), &it.metric), &turned);
        Row { tone: it.verdict.into(), ..row(&label, it.estimate, it.interval, &word(sealed, it)) }
    };
    let all_joint = sealed.results.joint_effects.iter().filter(|it| it.group == group.name);
    let all_joint = Vec::from_iter(all_joint);
    let joint = |it: &&JointEffect| {
        let pairs = it.pairs.iter().map(|[a, b]| format!("{} with {}", setting(a), setting(b)));
        let pairs = Vec::from_iter(pairs).join(", or ");
        let label = subject(sealed, (&it.case, it.benchmark.as_deref(), &it.metric), &pairs);
        let remark = format!("{} together", it.verdict);
        Row { tone: it.verdict.into(), ..row(&label, it.estimate, it.interval, &remark) }
    };
    let knobs = Table {
        title: format!("{}, what each knob does", group.name),
        about: "averaged over the settings of the others".to_owned(),
        head: Row::new("knob", ["change", &interval], "verdict"),
        rows: of_group(sealed, group).map(single).collect(),
        totals: Vec::new(),
        notes: open_interactions(&all_joint).into_iter().chain(limits(group, &all_joint)).collect(),
    };
    let pairs = Table {
        title: format!("{}, proven interactions", group.name),
        about: "two knobs together, beyond what their single effects predict".to_owned(),
        head: Row::new("knobs", ["change", &interval], "interaction"),
        rows: all_joint.iter().filter(|it| is_proven(it.verdict)).map(joint).collect(),
        totals: Vec::new(),
        notes: Vec::new(),
    };
    [knobs, pairs].into_iter().filter(|table| !table.rows.is_empty()).collect()
}

fn open_interactions(all: &[&JointEffect]) -> Option<String> {
    let open = all.iter().filter(|it| it.verdict == Verdict::Inconclusive).count();
    (open > 0).then(|| {
        format!("{open} of {} neither proven nor ruled out", count(all.len(), "interaction"))
    })
}

/// The effects that a screen cannot tell apart.
fn limits(group: &Group, all: &[&JointEffect]) -> Option<String> {
    let knobs = all.iter().flat_map(|it| it.pairs.iter().flatten()).map(|it| &it.knob);
    let combinations = 1_usize.checked_shl(BTreeSet::from_iter(knobs).len() as u32);
    if !group.is_screen || combinations == Some(group.arms.len()) {
        return None;
    }
    let alike = all.iter().filter(|it| it.pairs.len() > 1).map(|it| {
        let pairs = it.pairs.iter().map(|[a, b]| format!("{}·{}", a.knob, b.knob));
        Vec::from_iter(pairs).join(" = ")
    });
    let alike = BTreeSet::from_iter(alike);
    let mut text =
        "This screen cannot tell a knob's effect from an interaction of three or more others"
            .to_owned();
    if !alike.is_empty() {
        text += &format!(", nor these interactions from each other: {}", words::some_of(alike, 7));
    }
    Some(text)
}

/// For each grid and screen, the knobs that were shown to matter.
pub fn answers(sealed: &Sealed) -> impl Iterator<Item = Answer> {
    sealed.plan.groups.iter().filter_map(|group| {
        let all =
            Vec::from_iter(of_group(sealed, group).filter(|it| it.verdict != Verdict::Failed));
        let tone = all.iter().map(|it| Tone::from(it.verdict)).max()?;
        let mut proven = Vec::from_iter(all.iter().filter(|it| is_proven(it.verdict)));
        let size = |it: &Effect| it.estimate.map_or(0.0, |ratio| ratio.ln().abs());
        proven.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let lead =
            format!("{}: {} of {} proven", group.name, proven.len(), count(all.len(), "effect"));
        let named = proven.iter().take(MOST_NAMED).map(|it| {
            let turned = format!("{} = {}", it.knob, tools::setting(sealed, &it.to));
            let label = subject(sealed, (&it.case, it.benchmark.as_deref(), &it.metric), &turned);
            format!("{label} ({})", it.estimate.map(change).unwrap_or_default())
        });
        let rest = if proven.is_empty() {
            String::new()
        } else {
            format!(". The largest: {}", joined(named))
        };
        Some(Answer::new(&lead, rest, tone).showing(Rows::All))
    })
}
