//! The report of a tuning. Only confirmed figures are shown as gains.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::records::{Aim, Choice, TuneOutcome, Tuning, Verdict, goal_of};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, percent};

use super::trials::{cohort_of, course, fatal, followed, head, phrase, row, steps, unsteady};
use super::{Story, notes, outcome, table, undecided};
use crate::answer::Answer;
use crate::table::{Row, Table, Tone};
use crate::words;

const MOST_UNUSABLE: usize = 4;

/// The knobs that a choice turns, with their values.
pub fn settings(tuning: &Tuning, choice: &Choice) -> String {
    match choice.is_empty() {
        true => "the baseline".to_owned(),
        false => words::joined(tuning.changes(choice).map(|it| format!("{} = {}", it.knob, it.to))),
    }
}

pub(super) fn story(dir: &SearchDir, tuning: &Tuning) -> Result<Story> {
    let over = match tuning.searched.len() {
        1 => String::new(),
        many => format!(", over {many} cases"),
    };
    let measured = || tuning.confirmation.iter().chain(&tuning.holdout);
    let mut all_notes = unusable(tuning);
    all_notes.extend((!tuning.other_arms.is_empty()).then(|| {
        let names = words::some_of(&tuning.other_arms, 6);
        format!("Not in a screen, a grid or a sweep, and so not searched: {names}. `oneknob run` times such arms")
    }));
    if let Some(first) = tuning.probes.iter().find(|it| it.failure.is_none()) {
        all_notes.extend(notes::of_study(&Sealed::open(&dir.cohort(&first.path, first.cohort)?)?));
    }
    for measured in measured() {
        let (trial, sealed) = cohort_of(dir, measured)?;
        let of_winner = sealed
            .results
            .comparisons
            .iter()
            .filter(|it| trial.arms.get(1).is_some_and(|arm| arm.name == it.arm));
        let losses = notes::listing(of_winner.filter(|it| it.verdict == Verdict::Worse));
        all_notes.extend(losses.map(|losses| format!("The winner is worse in {losses}")));
        all_notes.extend(Vec::from_iter(
            notes::of_confirmation(&sealed).filter(|it| !all_notes.contains(it)),
        ));
    }
    Ok(Story {
        title: format!("tune {}: {}{over}", tuning.name, followed(&tuning.probes)),
        answer: answer(tuning),
        tables: confirmed(tuning),
        course: Some(course(&tuning.probes)),
        steps: steps(&tuning.probes),
        notes: all_notes,
        confirmations: measured().map(|it| it.probe.clone()).collect(),
        lines: tuning.paste.clone().map(|lines| ("To paste into the manifest", lines)),
        ..Story::default()
    })
}

fn answer(tuning: &Tuning) -> Answer {
    let winner =
        words::joined(tuning.winner.iter().map(|(knob, value)| format!("{knob} = {value}")));
    let [confirmed, held_out] = [&tuning.confirmation, &tuning.holdout]
        .map(|it| it.as_ref().map(|it| phrase(&tuning.probes, &it.link)));
    let gain = confirmed.map(|it| format!("{winner} is {it}"));
    let (budget, margin) = ("--budget ran out", percent(tuning.study.margin));
    let confirmations = tuning.probes.iter().filter(|it| it.purpose == Aim::Confirm);
    let gains_together =
        confirmations.filter_map(|it| it.arms.get(1)?.link).any(|it| it.verdict == Verdict::Better);
    let mut links = tuning.probes.iter().flat_map(|it| &it.arms).filter_map(|it| it.link);
    let lacks_ratio = links.any(|it| it.estimate.is_none());
    let text = match (tuning.outcome, gain, held_out) {
        (Some(TuneOutcome::Found), Some(gain), None) => return outcome("Found", format!(": {gain}"), Tone::Good),
        (Some(TuneOutcome::Found), Some(gain), Some(held_out)) => {
            return outcome("Found", format!(": {gain}. On the held-out cases it is {held_out}"), Tone::Good);
        }
        (Some(TuneOutcome::Overfitted), Some(gain), held_out) => {
            let there = held_out.map_or("it fails".to_owned(), |it| format!("it is {it}"));
            return outcome("Overfitted", format!(": on the searched cases {gain}, but on the held-out ones {there}"), Tone::Bad);
        }
        (Some(TuneOutcome::NoGain), ..) => {
            return outcome("No gain", format!(" beyond {margin} in {}", coverage(tuning)), Tone::Plain);
        }
        (_, Some(gain), _) if fatal(&tuning.probes).is_some() => format!("on the searched cases {gain}, but the held-out ones cannot be timed"),
        (_, Some(gain), None) if tuning.is_out_of_budget => format!("on the searched cases {gain}, but {budget} before the held-out ones"),
        (_, Some(gain), _) => format!("on the searched cases {gain}, but the held-out ones neither show nor rule out a gain"),
        _ if tuning.is_out_of_budget => format!("{budget} before a gain was confirmed or ruled out"),
        _ if fatal(&tuning.probes).is_none() && goal_of(&tuning.probes).is_none() => "no combination could be timed".to_owned(),
        _ if fatal(&tuning.probes).is_some() => "a probe failed, and no knob is to blame".to_owned(),
        _ if !unsteady(&tuning.probes).is_empty() => "a combination fails at times, and no other was confirmed. Mend that failure, and search again".to_owned(),
        _ if lacks_ratio => "some value is 0 or less, so there is no mean over the cases. Leave that case out with --case".to_owned(),
        _ if gains_together => format!("some knobs gain together, but not each is proven to gain more than {margin}. A smaller `analysis.margin` or more rounds may keep them"),
        _ => "no gain was confirmed, and one is not ruled out. More rounds or replicas, or another `margin`, may tell".to_owned(),
    };
    undecided(&text)
}

/// How much of the space was timed.
fn coverage(tuning: &Tuning) -> String {
    let arms = || tuning.probes.iter().flat_map(|it| &it.arms);
    let timed =
        BTreeSet::from_iter(arms().filter(|it| it.link.is_some()).map(|it| &it.choice)).len();
    let failed =
        BTreeSet::from_iter(arms().filter(|it| it.unusable.is_some()).map(|it| &it.choice)).len();
    let values = tuning.options.chunk_by(|a, b| a.knob == b.knob).map(|it| it.len() + 1);
    let all = values.fold(1, usize::saturating_mul) - 1;
    let failed =
        if failed > 0 { format!(". {failed} failed, and may gain") } else { String::new() };
    format!("the {timed} of {} that the search timed{failed}", count(all, "combination"))
}

fn confirmed(tuning: &Tuning) -> Vec<Table<'static>> {
    let (Some(confirmation), trials) = (&tuning.confirmation, &tuning.probes) else {
        return Vec::new();
    };
    let held_out = tuning.holdout.iter().map(|it| {
        row(trials, &format!("held out: {}", words::some_of(&tuning.held_out, 3)), &it.link)
    });
    let searched = row(
        trials,
        &format!("searched: {}", words::some_of(&tuning.searched, 3)),
        &confirmation.link,
    );
    let knobs = tuning.winner.iter().map(|(knob, value)| {
        let label = format!("{knob} = {value}");
        match tuning.knobs.get(knob) {
            Some(Some(measured)) => row(trials, &label, &measured.link),
            _ => Row::new(&label, ["", ""], "the others do not build or verify without it"),
        }
    });
    vec![
        table(
            "The winner",
            "against the baseline, on fresh samples",
            head("cases"),
            [searched].into_iter().chain(held_out).collect(),
        ),
        table(
            "Its knobs",
            "the winner against itself with this one turned back",
            head("knob"),
            knobs.collect(),
        ),
    ]
}

/// The combinations that failed, less those that hold a smaller one which failed too.
fn unusable(tuning: &Tuning) -> Vec<String> {
    let arms = tuning.probes.iter().flat_map(|probe| &probe.arms);
    let all =
        BTreeMap::from_iter(arms.filter_map(|arm| Some((&arm.choice, arm.unusable.as_ref()?))));
    let at_times = unsteady(&tuning.probes);
    let name = |(choice, why): &(&&Choice, &&String)| {
        let what =
            if at_times.contains_key(*choice) { "Fails at times" } else { "Cannot be timed" };
        format!("{what}: {}. {why}", settings(tuning, choice))
    };
    let is_least =
        |choice: &Choice| all.keys().all(|other| *other == choice || !other.is_subset(choice));
    let least = Vec::from_iter(all.iter().filter(|it| is_least(it.0)));
    let more = least.len().checked_sub(MOST_UNUSABLE).filter(|more| *more > 0);
    let named = least.iter().take(MOST_UNUSABLE).map(name);
    named
        .chain(more.map(|more| {
            format!("tune.json names {} that cannot be timed", count(more, "other combination"))
        }))
        .collect()
}
