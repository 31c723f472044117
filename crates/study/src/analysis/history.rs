//! What the journal says of one case, in the form that the statistics need.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::counters;
use oneknob_format::records::{
    AS_BUILT_ROUNDS, Event, Failure, Found, HostUse, MetricOrigin, Offset, Outputs, Plan, Reached,
    Record, Series, Stage, UNSLICED_ROUNDS, Visit, VisitStatus,
};
use oneknob_stats as stats;

use super::conduct::Conduct;
use super::habits::Habit;
use super::schedule::untimed_case;
use crate::plan::order;

#[derive(Default)]
pub struct History {
    pub attempt: u32,
    /// How many lines of the journal are about this case.
    pub records: usize,
    /// The verify visits, in the order of the plan's arms, for one replica after another.
    pub verified: Vec<Visit>,
    /// What counts of the replay, by arm.
    pub scored: Vec<Scored>,
    /// The same for the steps' own binaries; empty unless they were timed.
    as_built: Vec<Scored>,
    /// The same for the whole rounds of a study in slices.
    unsliced: Vec<Scored>,
    /// By arm, the outputs of its latest visit as built.
    built_outputs: BTreeMap<usize, Outputs>,
    replicas: usize,
    pub failures: Vec<Failure>,
    /// The first warning of a rule, by arm.
    pub warnings: BTreeMap<String, String>,
    /// Why attempts were abandoned.
    pub abandoned: BTreeSet<String>,
    pub conduct: Conduct,
    /// By arm, under a gate.
    pub habits: BTreeMap<usize, Habit>,
    pub host: HostUse,
    /// The offsets that scored visits measured, each with its round.
    pub offsets: Vec<(u32, Offset)>,
    /// The nodes of a cluster that made scored visits.
    pub nodes: BTreeSet<String>,
    /// As the journal has it. [`History::reached`] says whether it counts.
    pub traced: Option<Box<Reached>>,
    /// Its first replica is verified, and nothing of it is to be timed.
    pub is_skipped: bool,
}

/// The scored visits of one arm. The n-th is from round n.
#[derive(Default)]
pub struct Scored {
    pub positions: Vec<u32>,
    plain: BTreeMap<String, Column>,
    benchmarks: BTreeMap<String, BTreeMap<String, Column>>,
}

#[derive(Default)]
pub struct Column {
    /// The mean of each visit; NaN for one that had none, and nothing after the last that had.
    pub(super) values: Vec<f64>,
    /// The samples of each visit that had several, with its round.
    several: Vec<(u32, f64)>,
}

impl Column {
    /// The value of the visit in this round, if it had one.
    pub fn value(&self, round: u32) -> Option<&f64> {
        self.values.get(round as usize).filter(|value| !value.is_nan())
    }

    /// Every sample, in no order.
    pub fn samples(&self) -> Vec<f64> {
        let is_single = |round: u32| self.several.binary_search_by_key(&round, |it| it.0).is_err();
        let single = (0..).zip(&self.values).filter(|(at, it)| !it.is_nan() && is_single(*at));
        single.map(|(_, value)| *value).chain(self.several.iter().map(|it| it.1)).collect()
    }
}

impl History {
    pub fn new(plan: &Plan) -> History {
        History {
            scored: plan.arms.iter().map(|_| Scored::default()).collect(),
            verified: Vec::with_capacity(plan.arms.len()),
            replicas: plan.replay.replicas.unwrap_or(1) as usize,
            ..History::default()
        }
    }

    /// `None` if the record names an arm that the plan does not have.
    pub fn learn(&mut self, plan: &Plan, record: Record) -> Option<()> {
        self.records += 1;
        match record {
            Record::Visit(visit) => {
                let arm = plan.arm_index(&visit.arm)?;
                if plan.analysis.is_gated() && visit.status == VisitStatus::Ok {
                    self.habits.entry(arm).or_default().add(&visit);
                }
                let ends_first_round = visit.is_first() && arm + 1 == plan.arms.len();
                self.add(arm, *visit);
                if ends_first_round && self.traced.is_some() {
                    self.is_skipped = untimed_case(plan, "", self).is_skipped(plan);
                }
            }
            Record::Event(line) => match line.event {
                Event::Abandon(abandon) => {
                    self.take_back(abandon.stage, abandon.round);
                    self.abandoned.insert(abandon.reason);
                }
                Event::Host(used) => self.host.add(&used),
                Event::Reached(reached) => self.traced = Some(reached),
            },
        }
        Some(())
    }

    fn add(&mut self, arm: usize, visit: Visit) {
        self.conduct.add(arm, &visit);
        for finding in &visit.checks {
            if let Found::Warning(warning) = &finding.found {
                self.warnings.entry(visit.arm.to_string()).or_insert_with(|| warning.clone());
            }
        }
        if visit.status != VisitStatus::Ok {
            self.failures.push(visit.failure());
        }
        match visit.stage {
            Stage::Verify => self.verified.push(visit),
            Stage::Replay if visit.status == VisitStatus::Ok => self.score(arm, &visit),
            Stage::AsBuilt if visit.status == VisitStatus::Ok => {
                add_or_start_over(&mut self.as_built, self.scored.len(), arm, &visit);
                self.built_outputs.insert(arm, visit.outputs);
            }
            Stage::Unsliced if visit.status == VisitStatus::Ok => {
                add_or_start_over(&mut self.unsliced, self.scored.len(), arm, &visit);
            }
            Stage::Replay | Stage::AsBuilt | Stage::Unsliced | Stage::Warmup => {}
        }
    }

    fn score(&mut self, arm: usize, visit: &Visit) {
        if (visit.round, visit.position) == (0, 0) {
            // They have served to fix the schedule.
            self.verified.iter_mut().for_each(|verified| verified.samples = BTreeMap::default());
        }
        self.scored[arm].add(visit);
        for found in counters::offsets(&visit.round_trips).unwrap_or_default() {
            let counters::ClockOffset { from, to, bound, estimate } = found;
            self.offsets.push((
                visit.round,
                Offset { case: visit.case.to_string(), from, to, bound, estimate },
            ));
        }
        self.nodes.extend(visit.placement.as_ref().map(|placement| placement.node.clone()));
    }

    fn take_back(&mut self, stage: Stage, round: u32) {
        self.attempt += 1;
        if stage == Stage::Verify {
            self.is_skipped = false;
            return self.verified.clear();
        }
        let kept = round as usize;
        for scored in &mut self.scored {
            scored.positions.truncate(kept);
            let named = scored.benchmarks.values_mut().flat_map(BTreeMap::values_mut);
            for column in scored.plain.values_mut().chain(named) {
                column.several.truncate(column.several.partition_point(|it| it.0 < round));
                column.values.truncate(kept);
            }
        }
        self.conduct.take_back(round);
        self.offsets.retain(|(at, _)| *at < round);
        if round == 0 {
            self.nodes.clear();
        }
    }

    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    /// What the changes reach. Where the arms' outputs differ, the traces have missed something.
    pub fn reached(&self) -> Option<&Reached> {
        let mut findings = self.verified_in(None).iter().flat_map(|visit| &visit.checks);
        let differ = findings.any(|finding| matches!(finding.found, Found::Warning(_)));
        self.traced.as_deref().filter(|_| !differ)
    }

    /// Whether every arm has passed its verify visit.
    pub fn is_verified(&self) -> bool {
        self.verified.len() == self.scored.len() * if self.is_skipped { 1 } else { self.replicas }
            && self.verified.iter().all(|it| it.status == VisitStatus::Ok)
    }

    /// The verify visits of one replica so far, or of a study that has none.
    pub fn verified_in(&self, replica: Option<u32>) -> &[Visit] {
        let mut rounds = self.verified.chunks(self.scored.len());
        rounds.nth(replica.map_or(0, |replica| replica as usize - 1)).unwrap_or_default()
    }

    /// The rounds in the blocks that are finished.
    pub fn finished_rounds(&self, plan: &Plan) -> u32 {
        let rounds = self.scored.iter().map(|arm| arm.positions.len()).min().unwrap_or(0) as u32;
        rounds - rounds % order::block_rounds(&plan.replay.order)
    }

    /// Whether any scored visit is from this round or a later one.
    pub fn has_reached(&self, round: u32) -> bool {
        self.scored.iter().any(|arm| arm.positions.len() > round as usize)
    }

    pub fn column(&self, arm: usize, series: &Series) -> Option<&Column> {
        self.scored[arm].column(series)
    }

    /// An arm's value in each round as built, once all of those are made.
    pub fn as_built(&self, arm: usize, series: &Series) -> Option<&[f64]> {
        Some(&self.as_built.get(arm).filter(|_| self.has_as_built())?.column(series)?.values)
    }

    /// Padding makes a layout larger than any build. So where laying out anew changes an output, its
    /// size in a scored visit is taken from the arm's visits as built.
    pub fn take_sizes_as_built(&self, plan: &Plan, arm: usize, visit: &mut Visit) {
        let Some(built) = self.built_outputs.get(&arm).filter(|_| visit.stage == Stage::Replay)
        else {
            return;
        };
        for (name, metric) in &plan.metrics {
            if let MetricOrigin::SizeOf(output) = &metric.from
                && let Some(blob) = built.get(output)
                // The steps' own binaries are those of the first replica, which is verified first.
                && self.verified[arm].outputs.get(output) != Some(blob)
                && visit.samples.contains_key(name)
            {
                visit.samples.entry(name.clone()).or_default().fill(blob.bytes as f64);
            }
        }
    }

    pub fn has_as_built(&self) -> bool {
        has_all(&self.as_built, AS_BUILT_ROUNDS)
    }

    pub fn has_unsliced(&self) -> bool {
        has_all(&self.unsliced, UNSLICED_ROUNDS)
    }

    /// An arm's value in each whole round, once all of those are made.
    pub fn unsliced(&self, arm: usize, series: &Series) -> Option<&[f64]> {
        Some(&self.unsliced.get(arm).filter(|_| self.has_unsliced())?.column(series)?.values)
    }
}

fn has_all(arms: &[Scored], rounds: u32) -> bool {
    !arms.is_empty() && arms.iter().all(|arm| arm.positions.len() == rounds as usize)
}

/// Adds a visit to a stage that starts over if it is cut short.
fn add_or_start_over(stage: &mut Vec<Scored>, arms: usize, arm: usize, visit: &Visit) {
    if (visit.round, visit.position) == (0, 0) {
        stage.clear();
    }
    stage.resize_with(arms, Scored::default);
    stage[arm].add(visit);
}

impl Scored {
    fn column(&self, series: &Series) -> Option<&Column> {
        let named = |name| self.benchmarks.get(name);
        series.benchmark.as_ref().map_or(Some(&self.plain), named)?.get(&series.metric)
    }

    fn add(&mut self, visit: &Visit) {
        let round = self.positions.len();
        self.positions.push(visit.position);
        for (benchmark, metric, values) in visit.series().filter(|(.., values)| !values.is_empty())
        {
            let columns = match benchmark {
                Some(name) => self.benchmarks.entry(name.to_owned()).or_default(),
                None => &mut self.plain,
            };
            let column = columns.entry(metric.to_owned()).or_default();
            column.values.resize(round, f64::NAN);
            column.values.push(stats::mean(values));
            if values.len() > 1 {
                column.several.extend(values.iter().map(|value| (round as u32, *value)));
            }
        }
    }
}
