//! One round of visits: each is made, checked and written down.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{
    Against, Case, Plan, Record, Series, Setup, Stage, Visit, VisitStatus,
};
use oneknob_study::analysis::history::History;
use oneknob_study::analysis::validity;
use oneknob_study::plan::order;

use super::journal::Journal;
use super::leftovers::Glance;
use crate::exec::Failed;
use crate::exec::command_runner::Trouble;
use crate::measure::Measurer;
use crate::sys::{disk, signals};
use crate::verify::{Precedents, Verifier};

pub struct Round<'a> {
    pub stage: Stage,
    pub number: u32,
    pub replica: Option<u32>,
    /// Indices into the plan's arms.
    pub arms: &'a [usize],
    pub padding: u32,
    /// What a scored visit must report.
    pub series: &'a [&'a Series],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Done,
    Failed,
    /// The runner was suspended, and the visit that this disturbed is not on record.
    Suspended,
}

/// A visit, and how its commands went.
type Made = (Visit, Result<(), Failed>);

/// Makes the visits of one case.
pub struct Visitor<'v, 'a> {
    measurer: &'v mut Measurer<'a>,
    judge: Verifier<'a>,
    index: usize,
    case: &'a Case,
    /// A rule looks at the baseline's visit of the same round, which may come last.
    deferred: bool,
}

impl<'v, 'a> Visitor<'v, 'a> {
    pub fn new(measurer: &'v mut Measurer<'a>, index: usize) -> Self {
        let case = &measurer.study.plan.cases[index];
        let mut rules = case.all_setups().flat_map(|setup| setup.rules.iter());
        let deferred = rules.any(|rule| matches!(rule.against, Against::SameRound(_)));
        Visitor { judge: Verifier::new(measurer.study), measurer, index, case, deferred }
    }

    pub fn round(&mut self, journal: &mut Journal, round: &Round) -> Result<Ended> {
        self.measurer.study.progress.still_working_on(|| {
            let kind = match round.stage {
                Stage::Verify | Stage::Replay => "round",
                Stage::Warmup | Stage::AsBuilt | Stage::Unsliced => "unscored round",
            };
            format!("{}: {kind} {}", self.case.id, round.number + 1)
        });
        let mut held: Vec<(usize, Visit)> = Vec::new();
        let mut baseline: Option<Visit> = None;
        let mut sliced = self.measure_together(&journal.cases[self.index], round)?.into_iter();
        for (position, &arm) in (0..).zip(round.arms) {
            let history = &journal.cases[self.index];
            let made =
                sliced.next().map_or_else(|| self.measure(history, round, position, arm), Ok)?;
            if signals::was_suspended() {
                return Ok(Ended::Suspended);
            }
            let visit = self.believe(history, round, arm, made)?;
            if arm == 0 && self.deferred {
                baseline = Some(visit.clone());
            }
            held.push((arm, visit));
            if self.deferred && baseline.is_none() {
                continue;
            }
            for (arm, visit) in held.drain(..) {
                self.finish(journal, arm, visit, baseline.as_ref())?;
            }
            // The other arms' verify visits may still tell something, if there is a baseline.
            if journal.cases[self.index].has_failed() && (round.stage != Stage::Verify || arm == 0)
            {
                break;
            }
        }
        Ok(if journal.cases[self.index].has_failed() { Ended::Failed } else { Ended::Done })
    }

    /// A visit that is neither checked nor written down. Nothing if it fails. The replicas
    /// take turns, so that the luck of one layout does not last.
    pub fn glance(
        &mut self,
        arm: &str,
        glance: Glance,
        lengths: Option<&Path>,
    ) -> Result<Option<Visit>> {
        let study = self.measurer.study;
        let replica = study.plan.replay.replicas.map(|all| glance.number % all + 1);
        let arm = study.plan.arm_index(arm).context("a pair names no arm")?;
        let (stage, case) = (Stage::Warmup, self.case.id.as_str().into());
        let setup = self.setup(stage, replica, arm);
        let mut visit = Visit { stage, case, arm: setup.arm.clone(), replica, ..Visit::default() };
        let outcome = self.measurer.glance(setup, glance.is_long, lengths, &mut visit)?;
        signals::check()?;
        Ok(outcome.ok().map(|()| visit))
    }

    /// Whether a harness is to time all that it is asked for in one process.
    pub fn keep_together(&mut self, together: bool) {
        self.measurer.is_together = together;
    }

    fn setup(&self, stage: Stage, replica: Option<u32>, arm: usize) -> &'a Setup {
        &(if stage == Stage::AsBuilt { &self.case.as_built } else { self.case.setups_in(replica) })
            [arm]
    }

    fn blank(&self, history: &History, round: &Round, position: u32, arm: usize) -> Visit {
        Visit {
            stage: round.stage,
            case: self.case.id.as_str().into(),
            arm: self.setup(round.stage, round.replica, arm).arm.clone(),
            replica: round.replica,
            round: round.number,
            position,
            attempt: history.attempt,
            placement: self.measurer.study.placement.clone(),
            ..Visit::default()
        }
    }

    fn measure(
        &mut self,
        history: &History,
        round: &Round,
        position: u32,
        arm: usize,
    ) -> Result<Made> {
        let setup = self.setup(round.stage, round.replica, arm);
        let mut visit = self.blank(history, round, position, arm);
        let outcome = self.measurer.visit(setup, round.padding, &mut visit)?;
        Ok((visit, outcome))
    }

    /// All visits of a round in slices, and none of any other.
    fn measure_together(&mut self, history: &History, round: &Round) -> Result<Vec<Made>> {
        let slice =
            self.measurer.study.plan.replay.slice_ns.filter(|_| round.stage.can_be_sliced());
        let Some(length) = slice.map(Duration::from_nanos) else { return Ok(Vec::new()) };
        let setups = Vec::from_iter(
            round.arms.iter().map(|arm| self.setup(round.stage, round.replica, *arm)),
        );
        let blanks =
            (0..).zip(round.arms).map(|(position, arm)| self.blank(history, round, position, *arm));
        let mut visits = Vec::from_iter(blanks);
        let outcomes =
            self.measurer.visit_together((&setups, length), round.padding, &mut visits)?;
        Ok(visits.into_iter().zip(outcomes).collect())
    }

    /// Holds the samples of a visit against those before it.
    fn believe(
        &self,
        history: &History,
        round: &Round,
        arm: usize,
        (mut visit, outcome): Made,
    ) -> Result<Visit> {
        let study = self.measurer.study;
        history.take_sizes_as_built(&study.plan, arm, &mut visit);
        let believe = |()| {
            let mut own = round.series.iter().filter(|series| series.is_of(&visit.arm));
            let flaw = validity::flaw(&study.plan, study.plan.arms[arm].role, &visit)
                .or_else(|| other_unit(history, &visit))
                .or_else(|| absentee(&study.plan, &visit))
                .or_else(|| newcomer(history, arm, &visit))
                .or_else(|| {
                    own.find_map(|series| inconstancy(&study.plan, history, arm, series, &visit))
                });
            flaw.map_or(Ok(()), |flaw| Err(Trouble::new(VisitStatus::BadReading, flaw).into()))
        };
        if let Err(failed) = outcome.and_then(believe) {
            self.fail(&mut visit, failed)?;
        }
        if round.stage != Stage::Verify {
            visit.units.clear();
        }
        Ok(visit)
    }

    /// Checks the outputs of a visit, and writes it down.
    fn finish(
        &mut self,
        journal: &mut Journal,
        arm: usize,
        mut visit: Visit,
        same_round: Option<&Visit>,
    ) -> Result<()> {
        let verified = journal.cases[self.index].verified_in(visit.replica);
        let setup = self.setup(visit.stage, visit.replica, arm);
        let before = Precedents { baseline: verified.first(), own: verified.get(arm), same_round };
        let checked = match same_round {
            _ if visit.status != VisitStatus::Ok => Ok(()),
            Some(baseline) if baseline.status != VisitStatus::Ok => {
                let why = "could not be checked, since the baseline failed";
                Err(Trouble::new(VisitStatus::CheckFailed, why).into())
            }
            _ => self.judge.check(&mut self.measurer.store, setup, &mut visit, before)?,
        };
        if let Err(failed) = checked {
            self.fail(&mut visit, failed)?;
        }
        self.measurer.store.sync()?;
        self.measurer.study.record([])?;
        journal.append(vec![Record::Visit(visit.into())])
    }

    fn fail(&self, visit: &mut Visit, Failed { trouble, details }: Failed) -> Result<()> {
        let study = self.measurer.study;
        study.rule_out_cancellation()?;
        if disk::is_full(&study.work) {
            // Output that was cut short says nothing about the arm.
            return Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into());
        }
        let when = match visit.stage {
            Stage::Replay => format!("round {}", visit.round),
            stage => stage.to_string(),
        };
        let when =
            visit.replica.iter().fold(when, |when, replica| format!("{when}, replica {replica}"));
        let error =
            trouble.error.after(format!("arm {} on case {} ({when}) ", visit.arm, visit.case));
        let error = match visit.slices.is_some() && trouble.status != VisitStatus::NotForSlices {
            true => error.help(
                "it passed as a whole run, so try it without slices. In them its own timeouts run on, a shell \
                 with job control sees its jobs stop, and its temporary directory has another path",
            ),
            false => error,
        };
        study.progress.failure(&error, &details);
        visit.status = trouble.status;
        visit.error = Some(study.surroundings.account(&error, &details));
        // No time from a failed visit may pass for a sample.
        visit.samples = Default::default();
        visit.benchmarks.clear();
        Ok(())
    }
}

fn other_unit(history: &History, visit: &Visit) -> Option<Error> {
    let measured = |unit: &str| {
        if unit.is_empty() { "with no unit".to_owned() } else { format!("in {unit:?}") }
    };
    visit.units.iter().find_map(|(metric, ours)| {
        let mut earlier =
            history.verified.iter().filter_map(|it| Some((it, it.units.get(metric)?)));
        let (other, theirs) = earlier.find(|(_, theirs)| theirs.unit != ours.unit)?;
        Some(error!(
            "reported `{metric}` {}, and the verify visit of arm {} did {}",
            measured(&ours.unit),
            other.arm,
            measured(&theirs.unit);
            help: "report it in one unit, or declare a `unit` that both convert to"
        ))
    })
}

/// A benchmark that the plan names, and that a verify visit lacks.
fn absentee(plan: &Plan, visit: &Visit) -> Option<Error> {
    let mut wanted = plan.measure.benchmarks.iter().filter(|_| visit.is_first());
    let name = wanted.find(|name| !visit.benchmarks.contains_key(*name))?;
    Some(error!(
        "lacks the benchmark {name}";
        help: "name each in `measure.benchmarks` as a report of the study shows it"
    ))
}

/// A benchmark that the arm's verify visit lacked, and that would so go unreported.
fn newcomer(history: &History, arm: usize, visit: &Visit) -> Option<Error> {
    let known = &history.verified.get(arm)?.benchmarks;
    let name = visit.benchmarks.keys().find(|name| !known.contains_key(*name))?;
    Some(error!(
        "reported the benchmark {name}, which its verify visit did not";
        help: "give each benchmark a name that is the same in every run"
    ))
}

fn inconstancy(
    plan: &Plan,
    history: &History,
    arm: usize,
    series: &Series,
    visit: &Visit,
) -> Option<Error> {
    let name = || match &series.benchmark {
        Some(benchmark) => format!("`{}` of {benchmark}", series.metric),
        None => format!("`{}`", series.metric),
    };
    let Some(values) = visit.samples_of(series.benchmark.as_deref(), &series.metric) else {
        let may_lapse =
            !series.compared && visit.mentions(series.benchmark.as_deref(), &series.metric);
        return (!may_lapse).then(|| error!("reported no {}, which its verify visit did", name()));
    };
    // A value need only repeat within its replica.
    let first_round =
        visit.replica.map_or(0, |it| (it - 1) * order::block_rounds(&plan.replay.order));
    let scored = history.column(arm, series).filter(|_| visit.stage == Stage::Replay);
    let earlier = || scored?.value(first_round);
    let first = series.exact.then(|| earlier().unwrap_or(&values[0]))?;
    let other = values.iter().find(|value| *value != first)?;
    Some(error!(
        "gave {other} for {} after {first}, though it is declared exact",
        name();
        help: "take `exact` off a metric that varies"
    ))
}
