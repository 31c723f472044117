//! The course of one case: each of its records must be the one that the schedule calls for next.

mod turns;
mod values;

use std::collections::BTreeMap;

use oneknob_format::cohort::VISITS;
use oneknob_format::records::{
    AS_BUILT_ROUNDS, Against, Case, CaseSchedule, Event, Failure, HostUse, Offset, Outputs,
    Reached, Record, Setup, Stage, Subject, UNSLICED_ROUNDS, Visit, VisitStatus,
};

use super::contents::Contents;
use super::evidence::Evidence;
use super::findings::{Checked, Findings, demand};
use super::rules::{self, Trial};
use super::schedule::check_series;
use super::{counters, native, python, reach, samples};

/// The drills need the timed visits of so many rounds.
const OPENING_ROUNDS: usize = 2;

pub struct CaseVisits<'a> {
    evidence: &'a Evidence,
    pub index: usize,
    pub case: &'a Case,
    pub schedule: &'a CaseSchedule,
    /// A record was wrong, so what follows it cannot be judged.
    pub lost: bool,
    attempt: u32,
    pub verified: Vec<Visit>,
    /// Whether the schedule has the series of those visits, once their samples have been given up.
    series: Option<Checked>,
    /// The visits of the latest warm-up.
    warm: usize,
    /// The timed visits that stand.
    timed: usize,
    /// For each arm of one series after another, the value of the visit in each round, or NaN.
    values: Vec<Vec<f64>>,
    /// The same for the latest visits of the steps' own binaries.
    built: Prelude,
    /// The same for the whole rounds of a study in slices.
    unsliced: Prelude,
    /// From rules 3 on: by arm, its outputs as built that its first layout does not repeat.
    unpadded: BTreeMap<usize, Outputs>,
    /// What scored visits measured, each with its round.
    pub offsets: Vec<(u32, Offset)>,
    node: Option<String>,
    pub failures: Vec<Failure>,
    pub host: HostUse,
    /// For rules that look at the baseline's visit of the same round, which may come last.
    round: Option<Box<Round>>,
    opening: Option<Opening>,
    pub reached: Option<Box<Reached>>,
}

/// A few rounds before the scored ones, which start over if they are cut short.
struct Prelude {
    /// The visits that it must have, and those that it has.
    in_all: usize,
    visits: usize,
    values: Vec<Vec<f64>>,
}

impl Prelude {
    fn of(rounds: u32, arms: usize) -> Prelude {
        Prelude { in_all: rounds as usize * arms, visits: 0, values: Vec::new() }
    }

    fn is_whole(&self) -> bool {
        self.visits == self.in_all
    }

    /// The place of the next visit, which claims to be the first or not, and the rounds in all.
    fn due(&self, is_first: bool, arms: usize) -> (usize, usize) {
        (if is_first && !self.is_whole() { 0 } else { self.visits }, self.in_all / arms)
    }

    fn add(&mut self, place: usize) {
        self.visits = place + 1;
        self.values.retain(|_| place > 0);
    }
}

#[derive(Default)]
struct Round {
    baseline: Option<Visit>,
    /// Each with its line and its arm.
    waiting: Vec<(usize, usize, Visit)>,
}

#[derive(Default)]
struct Opening {
    records: Vec<(usize, Record)>,
    /// How many of them were checked in full, before anything failed.
    settled: usize,
    closed: bool,
}

/// A list for a value from each round. Left to grow, a short one would be up to half empty.
pub fn room_for<T>(schedule: &CaseSchedule) -> Vec<T> {
    Vec::with_capacity(schedule.rounds.len().min(64))
}

impl<'a> CaseVisits<'a> {
    pub fn new(evidence: &'a Evidence, index: usize) -> Self {
        let case = &evidence.plan.cases[index];
        let mut rules = case.all_setups().flat_map(|setup| setup.rules.iter());
        let waits = rules.any(|rule| matches!(rule.against, Against::SameRound(_)));
        CaseVisits {
            evidence,
            index,
            case,
            schedule: &evidence.schedule.cases[index],
            lost: false,
            attempt: 0,
            verified: Vec::with_capacity(case.setups.len()),
            series: None,
            warm: 0,
            timed: 0,
            values: Vec::new(),
            built: Prelude::of(AS_BUILT_ROUNDS, case.as_built.len()),
            unsliced: Prelude::of(
                UNSLICED_ROUNDS,
                evidence.plan.replay.slice_ns.map_or(0, |_| case.setups.len()),
            ),
            unpadded: BTreeMap::new(),
            offsets: Vec::new(),
            node: None,
            failures: Vec::new(),
            host: HostUse::default(),
            round: waits.then(Box::default),
            opening: None,
            reached: None,
        }
    }

    pub fn keep_opening(&mut self) {
        self.opening = Some(Opening::default());
    }

    /// The first records of the case, each with its line, if they were kept.
    pub fn opening(&self) -> &[(usize, Record)] {
        self.opening.as_ref().map_or(&[], |opening| &opening.records[..opening.settled])
    }

    fn arms(&self) -> usize {
        self.case.setups.len()
    }

    fn replicas(&self) -> usize {
        self.case.replicas.len() + 1
    }

    /// What a visit that has found its place ran.
    pub fn setup(&self, visit: &Visit, arm: usize) -> &'a Setup {
        match visit.stage {
            Stage::AsBuilt => &self.case.as_built[arm],
            _ => &self.case.setups_in(visit.replica)[arm],
        }
    }

    /// The verify visits of a replica so far, or of a study that has none.
    pub fn verified_in(&self, replica: Option<u32>) -> &[Visit] {
        let before = replica.map_or(0, |replica| replica as usize - 1) * self.arms();
        let own = self.verified.get(before..).unwrap_or_default();
        &own[..own.len().min(self.arms())]
    }

    /// Whether the verify visits still have their samples.
    pub fn has_samples(&self) -> bool {
        self.series.is_none()
    }

    pub fn check_series(&self) -> Checked {
        let check = || {
            check_series(
                &self.evidence.plan,
                self.schedule,
                self.verified_in(None),
                self.reached.as_deref(),
            )
        };
        self.series.clone().unwrap_or_else(check)
    }

    pub fn is_verified(&self) -> bool {
        let is_skipped = self.schedule.is_skipped(&self.evidence.plan);
        self.verified.len() == self.arms() * if is_skipped { 1 } else { self.replicas() }
            && self.verified.iter().all(|visit| visit.status == VisitStatus::Ok)
    }

    /// The rounds that stand, if the last of them is whole.
    pub fn rounds(&self) -> Option<usize> {
        self.timed.is_multiple_of(self.arms()).then(|| self.timed / self.arms())
    }

    pub fn unpadded(&self, arm: usize) -> Option<&Outputs> {
        self.unpadded.get(&arm)
    }

    pub fn take(
        &mut self,
        line: usize,
        record: Record,
        contents: &Contents,
        findings: &mut Findings,
    ) {
        if self.lost {
            return;
        }
        if let Some(opening) = self.opening.as_mut().filter(|opening| !opening.closed) {
            opening.records.push((line, record.clone()));
        }
        let before = findings.len();
        match record {
            Record::Visit(visit) => self.visit(line, *visit, contents, findings),
            Record::Event(event) => match event.event {
                Event::Host(used) => self.host.add(&used),
                Event::Reached(reached) => {
                    findings.note(self.take_reached(reached, contents), || {
                        format!("{VISITS}, line {line}")
                    });
                }
                Event::Abandon(abandon) => {
                    self.settle(contents, findings);
                    findings.note(self.abandon(&abandon), || format!("{VISITS}, line {line}"));
                }
            },
        }
        self.lost = findings.len() > before;
        let is_settled = self.round.as_ref().is_none_or(|round| round.waiting.is_empty());
        let enough = self.timed >= OPENING_ROUNDS * self.arms();
        if let Some(opening) = &mut self.opening {
            if is_settled && self.failures.is_empty() {
                opening.settled = opening.records.len();
            }
            opening.closed |= enough;
        }
    }

    fn take_reached(&mut self, reached: Box<Reached>, contents: &Contents) -> Checked {
        demand!(self.reached.is_none() && self.verified.is_empty(), "it comes too late");
        let reached = self.reached.insert(reached);
        reach::check(self.evidence, &reach::read(self.evidence, self.case, contents)?, reached)
    }

    fn visit(&mut self, line: usize, visit: Visit, contents: &Contents, findings: &mut Findings) {
        let name = || name_of(line, &visit);
        let Some(arm) = findings.note(self.place(&visit), name) else { return };
        let (plan, setup) = (&self.evidence.plan, self.setup(&visit, arm));
        findings.note(samples::check_files(contents, &visit), name);
        findings.note(samples::check_ending(setup, &visit), name);
        if visit.status == VisitStatus::Ok {
            findings.note(samples::check_slices(plan, &visit), name);
            findings.note(samples::check_times(plan, &visit, &self.verified), name);
            findings.note(samples::check_sized_files(&self.evidence.ledger, setup, &visit), name);
            let unpadded = self.unpadded(arm).filter(|_| visit.stage == Stage::Replay);
            findings.note(samples::check_measured(plan, &visit, unpadded), name);
            if visit.stage == Stage::AsBuilt && self.evidence.results.rules >= 3 {
                let mut built = visit.outputs.clone();
                built.retain(|name, _| {
                    self.verified[arm].outputs.get(name) != visit.outputs.get(name)
                });
                self.unpadded.insert(arm, built);
            }
            self.check_subject(arm, &visit, &name, contents, findings);
            if visit.stage >= Stage::AsBuilt {
                findings.note(self.score(arm, &visit), name);
            }
        } else {
            self.failures.push(visit.failure());
        }
        if visit.stage == Stage::Verify {
            self.verified.push(visit.clone());
        }
        // Only a cluster verifies a case again once it has passed.
        if self.has_samples()
            && self.opening.is_none()
            && !self.evidence.on_cluster()
            && self.is_verified()
        {
            self.series = Some(self.check_series());
            self.verified.iter_mut().for_each(|verified| verified.samples = Default::default());
        }
        let Some(round) = &mut self.round else {
            return self.judge(line, arm, &visit, None, contents, findings);
        };
        if visit.position == 0 {
            round.baseline = None;
        }
        if arm == 0 {
            round.baseline = Some(visit.clone());
        }
        round.waiting.push((line, arm, visit));
        if round.baseline.is_some() {
            self.settle(contents, findings);
        }
    }

    fn check_subject(
        &self,
        arm: usize,
        visit: &Visit,
        name: &dyn Fn() -> String,
        contents: &Contents,
        findings: &mut Findings,
    ) {
        let subject = &self.setup(visit, arm).subject;
        if let Subject::Function(_) = subject {
            findings.note(python::check(&self.evidence.plan, visit, &self.verified), name);
            return;
        }
        let Subject::Entry(entry) = subject else {
            let readings = findings.note(counters::check(&self.evidence.plan, visit), name);
            return findings.count("raw_readings", readings.unwrap_or(0));
        };
        let Some(seen) = findings.note(native::seen(visit), name) else { return };
        findings.note(native::check_samples(visit, seen), name);
        findings.note(native::check_guards(seen), name);
        findings.count("guards", 2 * seen.buffers.len());
        findings.note_once(native::check_buffers(contents, entry, visit), name, || {
            format!("the buffers of arm {} on case {}", visit.arm, visit.case)
        });
    }

    /// Applies the rules to the visits that wait for the baseline's.
    fn settle(&mut self, contents: &Contents, findings: &mut Findings) {
        let Some(round) = &mut self.round else { return };
        let waiting = std::mem::take(&mut round.waiting);
        let baseline = self.round.as_ref().and_then(|round| round.baseline.as_ref());
        for (line, arm, visit) in waiting {
            self.judge(line, arm, &visit, baseline, contents, findings);
        }
    }

    fn judge(
        &self,
        line: usize,
        arm: usize,
        visit: &Visit,
        same_round: Option<&Visit>,
        contents: &Contents,
        findings: &mut Findings,
    ) {
        if visit.status == VisitStatus::Ok {
            let verified = self.verified_in(visit.replica);
            let (baseline, own) = (&verified[0], &verified[arm]);
            let same_output = self.evidence.plan.analysis.same_output;
            let trial = Trial { visit, baseline, own, same_round, same_output };
            rules::check(
                contents,
                self.setup(visit, arm),
                trial,
                &|| name_of(line, visit),
                findings,
            );
        }
    }
}

fn name_of(line: usize, visit: &Visit) -> String {
    let Visit { stage, round, arm, case, .. } = visit;
    format!("{VISITS}, line {line} (arm {arm} on case {case}, {stage} round {round})")
}
