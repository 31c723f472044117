//! The visits of each case: once to verify it, and then round after round to time it.

pub mod journal;
mod leftovers;
mod round;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use oneknob_format::records::{
    AS_BUILT_ROUNDS, Case, CaseSchedule, Event, Plan, Qualification, Reached, Schedule, Series,
    Stage, Subject, UNSLICED_ROUNDS,
};
use oneknob_format::text::count;
use oneknob_study::analysis::judge::Judge;
use oneknob_study::analysis::schedule;
use oneknob_study::plan::order;

use crate::exec::study::Study;
use crate::measure::{Lengths, Measurer};
use crate::reach;
use crate::sys::signals;
use crate::sys::usage::Totals;
use journal::Journal;
use round::{Ended, Round, Visitor};

/// Between blocks, the host is observed and the journal flushed when this much time has passed.
const CHECKPOINT: Duration = Duration::from_secs(1);

/// A qualified run watches the host for this long at least, or the kernel's ticks would hide any load.
const LEAST_WATCH: Duration = Duration::from_millis(500);

const SUSPENDED: &str = "the runner was suspended";
const INTERRUPTED: &str = "the run was interrupted";

/// Visits every arm of these cases once in each replica, and checks all that it made. A replica
/// that has processes of its own goes through all cases, so that it is started once.
pub fn verify_cases(measurer: &mut Measurer, journal: &mut Journal, cases: &[usize]) -> Result<()> {
    let all = measurer.study.plan.replay.replicas.unwrap_or(1);
    for until in if measurer.has_residents() { 1 } else { all }..=all {
        for &case in cases {
            verify_case(measurer, journal, case, until)?;
            if journal.cases[case].has_failed() && !measurer.study.info.keep_going {
                return Ok(());
            }
            measurer.study.progress.advance(u64::from(until == all));
        }
    }
    Ok(())
}

/// Times these cases to their ends: one after another, or a block of each at a time where
/// replicas must be started again for their turns.
pub fn time_cases(
    measurer: &mut Measurer,
    journal: &mut Journal,
    schedule: &Schedule,
    cases: &[usize],
) -> Result<()> {
    let plan = &measurer.study.plan;
    let (mut open, mut until) = (cases.to_vec(), 0);
    while !open.is_empty() {
        until = match measurer.holds_every_replica() {
            true => u32::MAX,
            false => until + order::block_rounds(&plan.replay.order),
        };
        for &case in &open {
            time_case(measurer, journal, schedule, case, until)?;
        }
        open.retain(|&case| Judge::of(plan, schedule, &journal.cases, case).is_open());
    }
    Ok(())
}

/// Verifies a case in the replicas up to `until`.
fn verify_case(
    measurer: &mut Measurer,
    journal: &mut Journal,
    case: usize,
    until: u32,
) -> Result<()> {
    let study = measurer.study;
    let arms: Vec<usize> = (0..study.plan.arms.len()).collect();
    let replicas = study.plan.replay.replicas;
    let mut visitor = Visitor::new(measurer, case);
    let has_heir = find_untouched(study, &mut visitor, journal, case)?;
    study.progress.working_on(|| study.plan.cases[case].id.clone());
    let mut reason = INTERRUPTED;
    signals::was_suspended();
    let visited = |journal: &Journal| journal.cases[case].verified.len();
    let is_due = |journal: &Journal| {
        let history = &journal.cases[case];
        !history.has_failed()
            && !history.is_verified()
            && visited(journal) < until as usize * arms.len()
    };
    while is_due(journal) {
        if visited(journal) % arms.len() != 0 {
            journal.abandon(case, Stage::Verify, 0, reason)?;
        }
        // The first round finds the benchmarks, and the others check those that will be timed.
        let number = (visited(journal) / arms.len()) as u32;
        let series = schedule::untimed_case(&study.plan, "", &journal.cases[case]).series;
        let timed = series.iter().filter(|it| !it.skipped).filter_map(|it| it.benchmark.as_deref());
        let is_narrowed = series.iter().any(|series| series.skipped);
        study.ask_for(&Vec::from_iter(BTreeSet::from_iter(timed.filter(|_| is_narrowed))))?;
        // The first round's length stands for that of a timed one.
        visitor.keep_together(has_heir && number == 0);
        let (stage, replica) = (Stage::Verify, replicas.map(|_| number + 1));
        visitor.round(
            journal,
            &Round { stage, number, replica, arms: &arms, padding: 0, series: &[] },
        )?;
        reason = SUSPENDED;
    }
    Ok(())
}

/// Writes down what the changes reach in a case, and tells its commands which benchmarks they do not.
/// Returns whether the whole suite must run, for an heir.
fn find_untouched(
    study: &Study,
    visitor: &mut Visitor,
    journal: &mut Journal,
    case: usize,
) -> Result<bool> {
    let planned = &study.plan.cases[case];
    if !planned.reach.is_empty() && journal.cases[case].traced.is_none() {
        let mut reached = reach::of_case(study, planned)?;
        study.skip(&[])?;
        // A leak needs a long run to pile up. If a slow first call uses that up, it needs a longer one.
        let (_, needed) =
            take_glances(study, visitor, planned, &mut reached, &[false, true], None)?;
        if let Some(lengths) = needed.share(study)? {
            (reached.is_lengthened, _) =
                take_glances(study, visitor, planned, &mut reached, &[true], Some(&lengths))?;
        }
        journal.append(vec![Event::Reached(reached.into()).into()])?;
    }
    let traced = journal.cases[case].traced.iter();
    let may_skip = !is_lengthened(journal, case);
    let benchmarks = traced.clone().flat_map(|reached| &reached.benchmarks);
    let has_heir =
        leftovers::any_heir(traced.flat_map(|it| it.benchmarks.values().chain([&it.whole])));
    let skipped = benchmarks.filter(|(_, touches)| may_skip && study.plan.skips(touches));
    study.skip(&Vec::from_iter(skipped.map(|(name, _)| name.as_str())))?;
    Ok(has_heir)
}

fn is_lengthened(journal: &Journal, case: usize) -> bool {
    journal.cases[case].traced.iter().any(|reached| reached.is_lengthened)
}

/// Marks the heirs that glances show, and returns whether they showed any, and the lengths that the long
/// ones would have needed.
fn take_glances(
    study: &Study,
    visitor: &mut Visitor,
    case: &Case,
    reached: &mut Reached,
    are_long: &[bool],
    lengths: Option<&Path>,
) -> Result<(bool, Lengths)> {
    let (mut latest, mut needed) = (None, Lengths::default());
    let is_harness = case
        .all_setups()
        .any(|setup| matches!(&setup.subject, Subject::Program(it) if it.command.is_harness_run()));
    let has_found =
        leftovers::mark_heirs(&study.plan, reached, is_harness, are_long, |arm, glance| {
            // On a busy host these can take many minutes.
            if latest < Some((glance.is_long, glance.number)) {
                latest = Some((glance.is_long, glance.number));
                let length = match lengths {
                    Some(_) => "lengthened",
                    None if glance.is_long => "long",
                    None => "short",
                };
                study
                    .progress
                    .working_on(|| format!("{}: {length} glance {}", case.id, glance.number + 1));
            }
            study.ask_for(glance.benchmarks)?;
            let Some(visit) = visitor.glance(arm, glance, lengths)? else { return Ok(None) };
            if glance.is_long {
                needed.learn(study, &visit)?;
            }
            Ok(Some(leftovers::figures(&study.plan, &visit)))
        })?;
    Ok((has_found, needed))
}

/// Warms up and times a verified case, from its first unfinished block to its end, or up to the
/// round `until`.
fn time_case(
    measurer: &mut Measurer,
    journal: &mut Journal,
    schedule: &Schedule,
    case: usize,
    until: u32,
) -> Result<()> {
    let (study, planned) = (measurer.study, &schedule.cases[case]);
    let (plan, progress) = (&study.plan, &study.progress);
    let rounds_left = |journal: &Journal| {
        planned.rounds.len() as u64 - u64::from(journal.cases[case].finished_rounds(plan))
    };
    let round_ns = schedule::round_ns(&journal.cases[case]);
    let at_most = if planned.looks.len() > 1 { "at most " } else { "" };
    progress.working_on(|| {
        format!("{}: {at_most}{}", planned.case, count(rounds_left(journal), "round"))
    });
    measurer.begin_timing(&journal.cases[case])?;
    let block = order::block_rounds(&plan.replay.order);
    let mut visitor = Visitor::new(measurer, case);
    let mut reason = INTERRUPTED;
    // Since when the host has been watched; absent until the arms are warm.
    let mut watched = None;
    signals::was_suspended();
    let mut awaited = None;
    loop {
        let judge = Judge::of(plan, schedule, &journal.cases, case);
        if !judge.is_open() {
            progress.advance(round_ns * rounds_left(journal));
            break;
        }
        if journal.cases[case].finished_rounds(plan) >= until {
            break;
        }
        let series = match awaited.take().filter(|_| !judge.is_at_look()) {
            Some(series) => awaited.insert(series),
            None => {
                awaited.insert(narrow(study, judge, &planned.series, is_lengthened(journal, case))?)
            }
        };
        visitor.keep_together(leftovers::any_heir(series.iter().map(|it| &it.touches)));
        let start = journal.cases[case].finished_rounds(plan);
        if journal.cases[case].has_reached(start) {
            journal.abandon(case, Stage::Replay, start, reason)?;
        }
        reason = SUSPENDED;
        let since = match &watched {
            Some(since) => since,
            None if lead_in(&mut visitor, journal, plan, planned, case, series)? == Ended::Done => {
                watched.insert(Totals::now())
            }
            None => continue,
        };
        let ended = until_trouble(start..start + block, |number| {
            let (arms, padding) = scheduled(plan, planned, number);
            let (stage, replica) = (Stage::Replay, order::replica(plan, number));
            visitor.round(journal, &Round { stage, number, replica, arms: &arms, padding, series })
        })?;
        if ended == Ended::Suspended {
            progress.note(&format!("{SUSPENDED}, so the block that it was in starts again"));
            watched = None;
            continue;
        }
        progress.advance(round_ns * u64::from(block));
        if since.at.elapsed() >= CHECKPOINT {
            checkpoint(journal, since, &planned.case)?;
            watched = Some(Totals::now());
        }
    }
    let Some(since) = watched else { return journal.sync() };
    if plan.qualification == Qualification::Qualified
        && journal.cases.iter().all(|case| case.host.cpu_ns == 0)
    {
        std::thread::sleep(LEAST_WATCH.saturating_sub(since.at.elapsed()));
    }
    checkpoint(journal, &since, &planned.case)
}

/// The series that are still open. Where each benchmark stops by itself, the commands are told.
fn narrow<'a>(
    study: &Study,
    judge: Judge,
    all: &'a [Series],
    is_lengthened: bool,
) -> Result<Vec<&'a Series>> {
    let endings = judge.endings();
    let is_open = |it: &&Series| !it.skipped && endings[&judge.stops_with(it)].is_none();
    let open = Vec::from_iter(all.iter().filter(is_open));
    let has_heir = leftovers::any_heir(open.iter().map(|it| &it.touches));
    let is_narrowed = open.len() < all.len() && !has_heir;
    let names = open.iter().filter_map(|it| it.benchmark.as_deref()).filter(|_| is_narrowed);
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    if !names.is_empty() {
        let (left, of) = (
            names.len(),
            count(all.chunk_by(|a, b| a.benchmark == b.benchmark).count(), "benchmark"),
        );
        study.progress.working_on(|| format!("{}: {left} of {of} still open", judge.schedule.case));
    }
    study.ask_for(&names)?;
    let bystanders = all.iter().filter(|it| has_heir && !is_lengthened && it.skipped);
    study.skip(&Vec::from_iter(bystanders.filter_map(|it| it.benchmark.as_deref())))?;
    Ok(open)
}

/// Warms the arms up. Then come the rounds as built and the whole ones, where they are still to do.
fn lead_in(
    visitor: &mut Visitor,
    journal: &mut Journal,
    plan: &Plan,
    planned: &CaseSchedule,
    case: usize,
    series: &[&Series],
) -> Result<Ended> {
    let (arms, replica) = (Vec::from_iter(0..plan.arms.len()), order::replica(plan, 0));
    let warmed = until_trouble(0..plan.replay.warmup_visits, |number| {
        let stage = Stage::Warmup;
        visitor
            .round(journal, &Round { stage, number, replica, arms: &arms, padding: 0, series: &[] })
    })?;
    let history = &journal.cases[case];
    let as_built = !plan.cases[case].as_built.is_empty() && !history.has_as_built();
    let unsliced = plan.replay.slice_ns.is_some() && !history.has_unsliced();
    let stages =
        [(as_built, Stage::AsBuilt, AS_BUILT_ROUNDS), (unsliced, Stage::Unsliced, UNSLICED_ROUNDS)];
    let mut ended = warmed;
    for (is_due, stage, rounds) in stages {
        if ended == Ended::Done && is_due {
            ended = until_trouble(0..rounds, |number| {
                let (arms, padding) =
                    scheduled(plan, planned, number % planned.rounds.len() as u32);
                let replica = order::replica(plan, number).filter(|_| stage == Stage::Unsliced);
                visitor
                    .round(journal, &Round { stage, number, replica, arms: &arms, padding, series })
            })?;
        }
    }
    Ok(ended)
}

/// The arms of a round, and its padding.
fn scheduled(plan: &Plan, planned: &CaseSchedule, round: u32) -> (Vec<usize>, u32) {
    let arms = planned.rounds[round as usize].iter().filter_map(|arm| plan.arm_index(arm));
    (arms.collect(), planned.padding[(round / order::block_rounds(&plan.replay.order)) as usize])
}

fn until_trouble(rounds: Range<u32>, round: impl FnMut(u32) -> Result<Ended>) -> Result<Ended> {
    rounds.map(round).find(|ended| !matches!(ended, Ok(Ended::Done))).unwrap_or(Ok(Ended::Done))
}

fn checkpoint(journal: &mut Journal, since: &Totals, case: &str) -> Result<()> {
    journal.append(vec![Event::Host(Totals::now().since(since, case)).into()])?;
    journal.sync()
}
