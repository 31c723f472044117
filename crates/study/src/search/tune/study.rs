//! From a manifest with screens, grids and sweeps to the record of its tuning, and to each probe's manifest.

use oneknob_format::records::{
    Aim, Change, Choice, Goal, Plan, Results, SEARCH_RULES, Skip, Stop, Studied, Tuning, Value,
};

use crate::manifest::{Duration, Manifest, at};
use crate::search::study::{make_probe, seed_of};
use crate::search::trial::{Request, names_in, put_arms};

/// The record before its first probe.
pub fn begin(manifest: &Manifest, plan: &Plan, study: Studied) -> Tuning {
    let arms = std::collections::BTreeSet::from_iter(plan.groups.iter().flat_map(|it| &it.arms));
    let mut options = Vec::new();
    for change in plan.groups.iter().flat_map(|it| &it.arms).flat_map(|arm| changes(plan, arm)) {
        if !options.contains(&change) {
            options.push(change);
        }
    }
    options.sort_by(|a, b| a.knob.cmp(&b.knob));
    let variants = plan.pairs.iter().map(|it| &it.arm);
    let held_out = plan.analysis.holdout.clone();
    let searched = plan.cases.iter().map(|it| it.id.clone()).filter(|it| !held_out.contains(it));
    let mut names = (1..).map(|n| if n == 1 { "tuned".to_owned() } else { format!("tuned-{n}") });
    Tuning {
        rules: SEARCH_RULES,
        name: plan.name.clone(),
        free_name: names.find(|name| !manifest.arms.contains_key(name)).unwrap_or_default(),
        options,
        written_arms: arms.len(),
        other_arms: variants.filter(|name| !arms.contains(name)).cloned().collect(),
        has_rules_for_arms: manifest.verify.iter().any(|rule| rule.arms.is_some()),
        searched: searched.collect(),
        held_out,
        study,
        ..Tuning::default()
    }
}

/// How an arm differs from the baseline.
fn changes(plan: &Plan, arm: &str) -> Vec<Change> {
    let change = |(knob, to): (&str, &Value)| {
        let from = plan.knobs.get(knob).filter(|from| *from != to)?;
        Some(Change { knob: knob.to_owned(), from: from.clone(), to: to.clone() })
    };
    plan.knobs_of(arm).into_iter().filter_map(change).collect()
}

pub fn settings(tuning: &Tuning, choice: &Choice) -> Vec<(String, Value)> {
    tuning.changes(choice).map(|it| (it.knob.clone(), it.to.clone())).collect()
}

/// The first metric that is listed, or else the time, over all cases and benchmarks.
pub fn goal(plan: &Plan, results: &Results) -> Option<Goal> {
    let (listed, rows) = (plan.measure.metrics.first(), &results.comparisons);
    let row = rows.iter().find(|row| row.metric == listed.map_or("time", |it| it));
    let row = row.or(rows.first().filter(|_| listed.is_none()))?;
    let (metric, unit) = (row.metric.clone(), row.unit.clone());
    Some(Goal { case: None, benchmark: None, metric, unit, better: row.better })
}

/// The manifest of the next probe. `plan_of` plans a manifest for that probe's cases.
pub fn probe<E>(
    tuning: &Tuning,
    study: &Manifest,
    request: &Request,
    plan_of: impl Fn(&Manifest) -> Result<Plan, E>,
) -> Result<Manifest, E> {
    let (written, mut probe) = (plan_of(study)?, study.clone());
    put_arms(&mut probe, request, |choice| settings(tuning, choice));
    // The search goes by the mean over all cases, which no single case's early end may bend.
    (probe.replay.skip, probe.replay.stop) = (Skip::Nothing, Stop::Fixed);
    let mut plan = plan_of(&probe)?;
    let names = names_in(&plan, request, |choice| settings(tuning, choice));
    for rule in &study.verify {
        let Some(meant) = &rule.arms else { continue };
        let is_meant = |choice: &Choice| {
            let own = Vec::from_iter(tuning.changes(choice));
            meant.iter().any(|name| answers_to(&written, name, &own))
        };
        let arms = names.iter().zip(&request.arms).filter(|(_, arm)| is_meant(&arm.0));
        let arms = Vec::from_iter(arms.map(|(name, _)| at(name.clone())));
        if !arms.is_empty() {
            let mut rule = rule.clone();
            rule.arms = Some(arms);
            probe.verify.push(rule);
        }
    }
    // Most arms of a long list lose, so they get a short look and the best of them a race.
    if request.aim == Aim::Survey && !request.is_screen && request.arms.len() > 4 {
        plan.replay.budget_ns /= 4;
        plan.replay.rounds = plan.replay.rounds.map(|rounds| rounds / 4);
    }
    make_probe(&mut probe, &plan, request.pace, seed_of(&plan, tuning.probes.len() + 1));
    probe.replay.stop = Stop::Fixed;
    if let Some(left) = tuning.left_ns() {
        let probes_to_come = match request.aim {
            Aim::Holdout => 2,
            Aim::Confirm => 3,
            _ => 4,
        };
        let share = left / probes_to_come / (plan.arms.len() * plan.cases.len()) as u64;
        let replay = &mut probe.replay;
        let own = replay.budget.filter(|_| replay.rounds.is_none()).map_or(u64::MAX, |it| it.0);
        replay.budget = Some(Duration(share.min(own).max(1)));
        replay.max_rounds = replay.rounds.take().or(replay.max_rounds);
    }
    Ok(probe)
}

/// Whether a rule for the arm or the table `name` of the study is for a combination. That of an arm
/// needs all its values, and that of a table any that the table tries.
fn answers_to(study: &Plan, name: &str, own: &[&Change]) -> bool {
    if study.arm_index(name).is_some() {
        let theirs = changes(study, name);
        let is_baseline = study.arms[0].name == name;
        return match theirs.is_empty() {
            true => is_baseline && own.is_empty(),
            false => theirs.iter().all(|change| own.contains(&change)),
        };
    }
    let is_of_table =
        |arm: &str| arm.strip_prefix(name).is_some_and(|it| it.starts_with(['=', ':', '@']));
    let mut tried =
        study.arms.iter().filter(|arm| is_of_table(&arm.name)).flat_map(|arm| arm.changes());
    tried.any(|change| own.iter().any(|it| it.knob == change.knob && it.to == change.to))
}
