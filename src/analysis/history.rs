//! What the journal says of one case, in the form that the statistics need.

use std::collections::{BTreeMap, BTreeSet};

use super::conduct::Conduct;
use crate::cohort::format::{
    ArmRole, CaseSchedule, Event, Failure, Found, HostUse, Look, Offset, Pair, Plan, Record,
    Series, Stage, Verdict, Visit, VisitStatus,
};
use crate::plan::order;
use crate::readings::{self, entry};
use crate::stats::{self, Method, Paired};

#[derive(Default)]
pub struct History {
    pub attempt: u32,
    /// How many lines of the journal are about this case.
    pub records: usize,
    /// The verify visits, in the order of the plan's arms.
    pub verified: Vec<Visit>,
    /// What counts of the replay, by arm.
    pub scored: Vec<Scored>,
    pub failures: Vec<Failure>,
    /// The first warning of a rule, by arm.
    pub warnings: BTreeMap<String, String>,
    /// Why attempts were abandoned.
    pub abandoned: BTreeSet<String>,
    pub conduct: Conduct,
    pub host: HostUse,
    /// The offsets that scored visits measured, each with its round.
    pub offsets: Vec<(u32, Offset)>,
    /// The nodes of a cluster that made scored visits.
    pub nodes: BTreeSet<String>,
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
    /// The value of each visit.
    pub medians: Vec<f64>,
    pub samples: Vec<f64>,
    /// For each visit, the number of samples before it.
    starts: Vec<usize>,
}

impl History {
    pub fn new(plan: &Plan) -> History {
        History {
            scored: plan.arms.iter().map(|_| Scored::default()).collect(),
            verified: Vec::with_capacity(plan.arms.len()),
            ..History::default()
        }
    }

    /// `None` if the record names an arm that the plan does not have.
    pub fn learn(&mut self, plan: &Plan, record: Record) -> Option<()> {
        self.records += 1;
        match record {
            Record::Visit(visit) => self.add(plan.arm_index(&visit.arm)?, *visit),
            Record::Event(line) => match line.event {
                Event::Abandon(abandon) => {
                    self.take_back(abandon.stage, abandon.round);
                    self.abandoned.insert(abandon.reason);
                }
                Event::Host(used) => self.host.add(&used),
            },
        }
        Some(())
    }

    fn add(&mut self, arm: usize, visit: Visit) {
        self.conduct.add(arm, &visit);
        for finding in &visit.checks {
            if let Found::Warning(warning) = &finding.found {
                self.warnings.entry(visit.arm.clone()).or_insert_with(|| warning.clone());
            }
        }
        if visit.status != VisitStatus::Ok {
            self.failures.push(Failure {
                task: None,
                case: Some(visit.case.clone()),
                arm: Some(visit.arm.clone()),
                message: visit.error.clone().unwrap_or_default(),
            });
        }
        match visit.stage {
            Stage::Verify => self.verified.push(visit),
            Stage::Replay if visit.status == VisitStatus::Ok => self.score(arm, &visit),
            Stage::Replay | Stage::Warmup => {}
        }
    }

    fn score(&mut self, arm: usize, visit: &Visit) {
        let scored = &mut self.scored[arm];
        scored.positions.push(visit.position);
        for (benchmark, metric, values) in visit.series().filter(|(.., values)| !values.is_empty())
        {
            let columns = match benchmark {
                Some(name) => entry(&mut scored.benchmarks, name),
                None => &mut scored.plain,
            };
            let column = entry(columns, metric);
            column.medians.push(stats::median(values));
            column.starts.push(column.samples.len());
            column.samples.extend(values);
        }
        for found in readings::offsets(&visit.round_trips).unwrap_or_default() {
            let readings::ClockOffset { from, to, bound, estimate } = found;
            self.offsets.push((
                visit.round,
                Offset { case: visit.case.clone(), from, to, bound, estimate },
            ));
        }
        self.nodes.extend(visit.placement.as_ref().map(|placement| placement.node.clone()));
    }

    fn take_back(&mut self, stage: Stage, round: u32) {
        self.attempt += 1;
        if stage == Stage::Verify {
            return self.verified.clear();
        }
        let kept = round as usize;
        for scored in &mut self.scored {
            scored.positions.truncate(kept);
            let named = scored.benchmarks.values_mut().flat_map(BTreeMap::values_mut);
            for column in scored.plain.values_mut().chain(named) {
                column.samples.truncate(column.starts.get(kept).copied().unwrap_or(usize::MAX));
                column.starts.truncate(kept);
                column.medians.truncate(kept);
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

    /// Whether every arm has passed its verify visit.
    pub fn is_verified(&self) -> bool {
        self.verified.len() == self.scored.len()
            && self.verified.iter().all(|it| it.status == VisitStatus::Ok)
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
        let scored = &self.scored[arm];
        let columns = series
            .benchmark
            .as_ref()
            .map_or(Some(&scored.plain), |name| scored.benchmarks.get(name));
        columns?.get(&series.metric)
    }

    /// Compares a pair on the rounds up to a look, all of which must be there.
    pub fn compare(
        &self,
        plan: &Plan,
        m: u64,
        look: Look,
        series: &Series,
        pair: &Pair,
    ) -> Option<Paired> {
        let values =
            |arm| self.column(plan.arm_index(arm)?, series)?.medians.get(..look.rounds as usize);
        let method = Method {
            block: order::block_rounds(&plan.replay.order) as usize,
            level: look.alpha / m.max(1) as f64,
            margin: plan.analysis.margin,
            better: series.better,
            exact: series.exact,
        };
        Some(stats::compare(values(&pair.arm)?, values(&pair.against)?, &method))
    }

    /// The look at which the case has ended, if it has come to its end without a failure.
    pub fn ending(&self, plan: &Plan, m: u64, schedule: &CaseSchedule) -> Option<Look> {
        let rounds = self.finished_rounds(plan);
        let look = *schedule
            .looks
            .iter()
            .find(|look| look.rounds == rounds)
            .filter(|_| !self.has_failed())?;
        let only_controls =
            schedule.comparisons(plan).all(|(_, pair)| pair.role == ArmRole::Control);
        let mut awaited = schedule
            .comparisons(plan)
            .filter(|(_, pair)| only_controls || pair.role != ArmRole::Control);
        let is_decided = |(series, pair)| {
            self.compare(plan, m, look, series, pair)
                .is_some_and(|it| it.verdict != Verdict::Inconclusive)
        };
        (rounds as usize == schedule.rounds.len() || awaited.all(is_decided)).then_some(look)
    }

    /// Whether the case has rounds that are still to be timed.
    pub fn is_open(&self, plan: &Plan, m: u64, schedule: &CaseSchedule) -> bool {
        !schedule.rounds.is_empty()
            && !self.has_failed()
            && self.ending(plan, m, schedule).is_none()
    }
}
