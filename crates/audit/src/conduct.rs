//! What the visits of one case show beside the figures, as far as warnings follow from it.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    Blob, CaseSchedule, Event, Found, Plan, Record, Series, Stage, Visit, VisitStatus,
};
use oneknob_format::remarks::Cautions;

use super::case_visits::room_for;
use super::habits::Habit;

#[derive(Default)]
pub struct Conduct {
    pub attempts: u32,
    /// Why they were abandoned.
    pub reasons: BTreeSet<String>,
    /// By arm, the first rule that only warns and did not hold.
    pub broken_rules: BTreeMap<String, String>,
    pub cautions: Cautions,
    /// By arm, under a gate.
    pub habits: BTreeMap<usize, Habit>,
    /// The nodes of the timed visits.
    pub nodes: BTreeSet<String>,
    /// In the plan's order, once a visit has been timed.
    pub arms: Vec<Timed>,
}

/// The timed visits of one arm. What has a round with it goes when that round is abandoned.
#[derive(Clone, Default)]
pub struct Timed {
    /// In each round.
    pub positions: Vec<u32>,
    /// The codes other than 0, those of abandoned visits included.
    pub codes: BTreeSet<i32>,
    pub exits: Vec<(u32, i32)>,
    /// The first that wrote to stderr.
    pub log: Option<Box<(u32, Blob)>>,
    /// By the series of the schedule, up to the last that is noisy.
    pub samples: Vec<Vec<(u32, f64)>>,
}

/// Whether a series is searched for patterns.
pub fn is_noisy(series: &Series) -> bool {
    series.compared && !series.exact && !series.skipped
}

impl Conduct {
    /// The course of the case sees to it that the record is in its place.
    pub fn take(&mut self, plan: &Plan, schedule: &CaseSchedule, record: &Record) {
        match record {
            Record::Visit(visit) => self.visit(plan, schedule, visit),
            Record::Event(line) => {
                let Event::Abandon(abandon) = &line.event else { return };
                self.attempts = self.attempts.saturating_add(1);
                self.reasons.insert(abandon.reason.clone());
                if abandon.stage == Stage::Replay {
                    self.take_back(abandon.round);
                }
            }
        }
    }

    fn visit(&mut self, plan: &Plan, schedule: &CaseSchedule, visit: &Visit) {
        let Some(arm) = plan.arm_index(&visit.arm) else { return };
        self.cautions.note(arm, visit);
        if visit.status == VisitStatus::Ok && plan.analysis.is_gated() {
            self.habits.entry(arm).or_default().take(visit);
        }
        for finding in &visit.checks {
            let Found::Warning(why) = &finding.found else { continue };
            self.broken_rules.entry(visit.arm.to_string()).or_insert_with(|| why.clone());
        }
        if (visit.stage, visit.status) != (Stage::Replay, VisitStatus::Ok) {
            return;
        }
        self.nodes.extend(visit.placement.iter().map(|placement| placement.node.clone()));
        if self.arms.is_empty() {
            self.arms = vec![Timed::default(); plan.arms.len()];
        }
        let (timed, round) = (&mut self.arms[arm], visit.round);
        timed.positions.push(visit.position);
        timed.codes.extend(visit.exit_code);
        timed.exits.extend(visit.exit_code.map(|code| (round, code)));
        timed.log = timed.log.take().or_else(|| Some((round, *visit.logs.first()?).into()));
        if timed.samples.is_empty() {
            let noisy = schedule.series.iter().rposition(is_noisy).map_or(0, |last| last + 1);
            timed.samples = (0..noisy).map(|_| room_for(schedule)).collect();
        }
        for (series, all) in schedule.series.iter().zip(&mut timed.samples) {
            let samples = visit.samples_of(series.benchmark.as_deref(), &series.metric);
            let samples = samples.filter(|_| is_noisy(series)).unwrap_or_default();
            all.extend(samples.iter().map(|sample| (round, *sample)));
        }
    }

    fn take_back(&mut self, round: u32) {
        for timed in &mut self.arms {
            timed.positions.truncate(round as usize);
            timed.exits.truncate(timed.exits.partition_point(|(at, _)| *at < round));
            timed.log.take_if(|log| log.0 >= round);
            for samples in &mut timed.samples {
                samples.truncate(samples.partition_point(|(at, _)| *at < round));
            }
        }
        if round == 0 {
            self.nodes.clear();
        }
    }
}
