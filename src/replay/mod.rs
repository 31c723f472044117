//! The visits of each case: once to verify it, and then round after round to time it.

pub mod journal;
mod round;

use std::time::Duration;

use anyhow::Result;

use crate::analysis::schedule;
use crate::cohort::format::{CaseSchedule, Event, Plan, Qualification, Schedule, Stage};
use crate::measure::Station;
use crate::plan::order;
use crate::sys::signals;
use crate::sys::usage::Totals;
use crate::text::count;
use journal::Journal;
use round::{Ended, Round, Visitor};

/// Between blocks, the host is observed and the journal flushed when this much time has passed.
const CHECKPOINT: Duration = Duration::from_secs(1);

/// A qualified run watches the host for this long at least, or the kernel's ticks would hide any load.
const LEAST_WATCH: Duration = Duration::from_millis(500);

const SUSPENDED: &str = "the runner was suspended";
const INTERRUPTED: &str = "the run was interrupted";

/// Visits every arm of a case once, and checks all that it made.
pub fn verify_case(station: &mut Station, journal: &mut Journal, case: usize) -> Result<()> {
    let study = station.study;
    study.progress.working_on(|| study.plan.cases[case].id.clone());
    let arms: Vec<usize> = (0..study.plan.arms.len()).collect();
    let round = Round { stage: Stage::Verify, number: 0, arms: &arms, padding: 0, series: &[] };
    let mut visitor = Visitor::new(station, case);
    let mut reason = INTERRUPTED;
    signals::was_suspended();
    while !journal.cases[case].has_failed() && !journal.cases[case].is_verified() {
        if !journal.cases[case].verified.is_empty() {
            journal.abandon(case, Stage::Verify, 0, reason)?;
        }
        visitor.round(journal, &round)?;
        reason = SUSPENDED;
    }
    study.progress.advance(1);
    Ok(())
}

/// Warms up and times a verified case, from its first unfinished block to its end.
pub fn time_case(
    station: &mut Station,
    journal: &mut Journal,
    schedule: &Schedule,
    case: usize,
) -> Result<()> {
    let (study, planned) = (station.study, &schedule.cases[case]);
    let (plan, progress) = (&study.plan, &study.progress);
    let rounds_left = |journal: &Journal| {
        planned.rounds.len() as u64 - u64::from(journal.cases[case].finished_rounds(plan))
    };
    let round_ns = schedule::round_ns(&journal.cases[case]);
    let at_most = if planned.looks.len() > 1 { "at most " } else { "" };
    progress.working_on(|| {
        format!("{}: {at_most}{}", planned.case, count(rounds_left(journal), "round"))
    });
    let mut visitor = Visitor::new(station, case);
    let mut reason = INTERRUPTED;
    // Since when the host has been watched; absent until the arms are warm.
    let mut watched = None;
    signals::was_suspended();
    while journal.cases[case].is_open(plan, schedule.m, planned) {
        let start = journal.cases[case].finished_rounds(plan);
        if journal.cases[case].has_reached(start) {
            journal.abandon(case, Stage::Replay, start, reason)?;
        }
        reason = SUSPENDED;
        let since = match &watched {
            Some(since) => since,
            None if warm_up(&mut visitor, journal, plan)? == Ended::Done => {
                watched.insert(Totals::now())
            }
            None => continue,
        };
        if time_block(&mut visitor, journal, plan, planned, start)? == Ended::Suspended {
            progress.note(&format!("{SUSPENDED}, so the block that it was in starts again"));
            watched = None;
            continue;
        }
        progress.advance(round_ns * u64::from(order::block_rounds(&plan.replay.order)));
        if since.at.elapsed() >= CHECKPOINT {
            checkpoint(journal, since, &planned.case)?;
            watched = Some(Totals::now());
        }
    }
    progress.advance(round_ns * rounds_left(journal));
    let Some(since) = watched else { return journal.sync() };
    if plan.qualification == Qualification::Qualified
        && journal.cases.iter().all(|case| case.host.cpu_ns == 0)
    {
        std::thread::sleep(LEAST_WATCH.saturating_sub(since.at.elapsed()));
    }
    checkpoint(journal, &since, &planned.case)
}

fn warm_up(visitor: &mut Visitor, journal: &mut Journal, plan: &Plan) -> Result<Ended> {
    let arms: Vec<usize> = (0..plan.arms.len()).collect();
    until_trouble(0..plan.replay.warmup_visits, |number| {
        visitor.round(
            journal,
            &Round { stage: Stage::Warmup, number, arms: &arms, padding: 0, series: &[] },
        )
    })
}

fn time_block(
    visitor: &mut Visitor,
    journal: &mut Journal,
    plan: &Plan,
    planned: &CaseSchedule,
    start: u32,
) -> Result<Ended> {
    let rounds = order::block_rounds(&plan.replay.order);
    let (padding, series) = (planned.padding[(start / rounds) as usize], &planned.series);
    until_trouble(start..start + rounds, |number| {
        let names = &planned.rounds[number as usize];
        let arms: Vec<usize> = names.iter().filter_map(|arm| plan.arm_index(arm)).collect();
        visitor
            .round(journal, &Round { stage: Stage::Replay, number, arms: &arms, padding, series })
    })
}

fn until_trouble(
    rounds: std::ops::Range<u32>,
    round: impl FnMut(u32) -> Result<Ended>,
) -> Result<Ended> {
    rounds.map(round).find(|ended| !matches!(ended, Ok(Ended::Done))).unwrap_or(Ok(Ended::Done))
}

fn checkpoint(journal: &mut Journal, since: &Totals, case: &str) -> Result<()> {
    journal.append(vec![Event::Host(Totals::now().since(since, case)).into()])?;
    journal.sync()
}

#[cfg(test)]
mod tests;
