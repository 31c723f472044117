//! The comparisons and interactions of one case at a look, and the looks at which it ends.

use std::collections::BTreeMap;

use oneknob_format::records::{
    ArmRole, Better, CaseSchedule, Comparison, Gate, Interaction, Look, Pair, Plan, Schedule,
    Series, Square, Stop, Touch, Verdict,
};
use oneknob_stats as stats;
use oneknob_stats::{Method, Scrutiny, Totals, Units};

use super::history::History;
use super::{advice, gate};
use crate::plan::order;

/// A command that was run n times has shown nothing of a cost that comes once in many more. So an
/// early look passes a gate only after so many runs of each arm,
const RUNS_TO_PASS: u64 = 200;
/// and calls an arm better or equivalent only after so many.
const RUNS_TO_FAVOUR: u64 = 50;

/// One case, with all that its figures follow from.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub plan: &'a Plan,
    /// The intervals that share the error rate.
    pub m: u64,
    pub schedule: &'a CaseSchedule,
    pub history: &'a History,
}

/// The look at which each benchmark ended, and `None` for one that is open. Unless each stops by
/// itself, all stand under the key `None`.
pub type Endings<'a> = BTreeMap<Option<&'a str>, Option<Look>>;

impl<'a> Judge<'a> {
    pub fn of(
        plan: &'a Plan,
        schedule: &'a Schedule,
        histories: &'a [History],
        case: usize,
    ) -> Self {
        Judge { plan, m: schedule.m, schedule: &schedule.cases[case], history: &histories[case] }
    }

    pub(super) fn method(&self, series: &Series, look: Look) -> Method {
        let (analysis, replay) = (&self.plan.analysis, &self.plan.replay);
        let block = order::block_rounds(&replay.order) as usize;
        // No interval is wide enough for an error rate of 0, so nothing of this series gets a verdict.
        let alpha = if self.unsliced_disagrees(series, look) { 0.0 } else { look.alpha };
        Method {
            units: Units { block, replicas: replay.replicas.map(|count| count as usize) },
            level: alpha / self.m.max(1) as f64,
            risk: alpha,
            margin: if series.exact { 0.0 } else { analysis.margin },
            better: match series.better {
                Better::Lower => stats::Better::Lower,
                Better::Higher => stats::Better::Higher,
            },
            exact: !series.is_noisy(self.plan),
        }
    }

    /// Whether the whole rounds of any two arms that are compared all lie clearly to one side of the slices.
    fn unsliced_disagrees(&self, series: &Series, look: Look) -> bool {
        let plan = self.plan;
        let ratios = |[arm, against]: [Option<&[f64]>; 2]| {
            let pairs = arm?.iter().zip(against?);
            pairs.map(|(a, b)| (*a > 0.0 && *b > 0.0).then(|| a / b)).collect::<Option<Vec<f64>>>()
        };
        let disagrees = |arms: [&String; 2]| {
            let whole =
                ratios(arms.map(|arm| self.history.unsliced(plan.arm_index(arm)?, series)))?;
            let sliced = stats::median(&ratios(arms.map(|arm| self.values(arm, series, look)))?);
            let ([least, most], edge) = (stats::range(&whole), 1.0 + plan.analysis.margin);
            Some(least > sliced * edge || most < sliced / edge)
        };
        let paired = plan.pairs.iter().map(|pair| [&pair.arm, &pair.against]);
        let mut all = paired.chain(plan.arms.iter().map(|arm| [&arm.name, &plan.arms[0].name]));
        self.history.has_unsliced()
            && !series.exact
            && all.any(|arms| disagrees(arms) == Some(true))
    }

    /// An arm's value in each round up to a look, all of which must be there.
    pub(super) fn values(&self, arm: &str, series: &Series, look: Look) -> Option<&'a [f64]> {
        let column = self.history.column(self.plan.arm_index(arm)?, series)?;
        column.values.get(..look.rounds as usize)
    }

    /// The totals of two arms' values, if they have a ratio.
    pub(super) fn totals(&self, series: &Series, look: Look, arms: [&[f64]; 2]) -> Option<Totals> {
        let method = self.method(series, look);
        let ratios = method.ratios(&[(1.0, arms[0]), (-1.0, arms[1])])?;
        method.totals(arms, &ratios, self.scrutiny(series))
    }

    /// What repeats exactly has no rare runs.
    fn scrutiny(&self, series: &Series) -> Option<Scrutiny> {
        let analysis = &self.plan.analysis;
        let level = (1.0 - analysis.confidence) / self.m.max(1) as f64;
        (!series.exact).then_some(Scrutiny { level, allowed: analysis.fail_beyond })
    }

    /// With no look, or with rounds missing, its verdict is `failed`.
    pub fn comparison(&self, series: &Series, pair: &Pair, look: Option<Look>) -> Comparison {
        let mut row = Comparison::failed(self.plan, &self.schedule.case, series, pair);
        let between = look.and_then(|look| self.fill(&mut row, series, look));
        if pair.role == ArmRole::Variant {
            row.gate = gate::of_row(&self.plan.analysis, &row);
        }
        if let Some(between_replicas) = between.filter(|_| !row.unsliced_disagrees) {
            advice::add(self.plan, self.m, between_replicas, &mut row);
        }
        row
    }

    /// The row of a pair that needs no times, or whose series is skipped for another pair's sake.
    pub fn untimed(&self, series: &Series, pair: &Pair) -> Comparison {
        let mut row = Comparison::failed(self.plan, &self.schedule.case, series, pair);
        row.verdict = match row.touch.as_deref() {
            Some(Touch::Untouched) => Verdict::Untouched,
            _ => Verdict::Inconclusive,
        };
        Comparison { gate: gate::of_row(&self.plan.analysis, &row), ..row }
    }

    /// Returns whether the spread is between replicas.
    fn fill(&self, row: &mut Comparison, series: &Series, look: Look) -> Option<bool> {
        let method = self.method(series, look);
        let arm = self.values(&row.arm, series, look)?;
        let against = self.values(&row.against, series, look)?;
        let differences = stats::differences(arm, against, 0.0);
        row.rounds = look.rounds;
        row.replicas = self.plan.replay.replicas;
        row.difference = Some(stats::median(&differences));
        row.wins = differences.iter().filter(|it| method.loss_sign() * **it < 0.0).count() as u32;
        row.as_built = self.beside(row, method, |arm| self.history.as_built(arm, series));
        row.unsliced = self.beside(row, method, |arm| self.history.unsliced(arm, series));
        row.unsliced_disagrees = self.unsliced_disagrees(series, look);
        let ratios = method.ratios(&[(1.0, arm), (-1.0, against)]);
        // Functions' differences add up to the whole change, which their ratios do not.
        let Some(ratios) = ratios.filter(|_| self.plan.compares_ratios()) else {
            let (centre, verdict) = method.by_differences(arm, against);
            (row.difference_interval, row.verdict) = (centre.interval, as_stored(verdict));
            let allowed = self.plan.analysis.fail_beyond;
            row.excess = allowed.and_then(|allowed| method.excess(arm, against, allowed));
            return Some(method.units.spread_is_between_replicas(&differences));
        };
        // Two large counts can differ, and yet have a ratio that rounds to 1.
        row.verdict =
            as_stored(if method.exact { method.verdict(arm, against) } else { ratios.verdict });
        [row.min_ratio, row.max_ratio] = ratios.range().map(Some);
        (row.median_ratio, row.loss_bound) = (Some(ratios.median()), method.loss_bound(&ratios));
        (row.estimate, row.interval) = (Some(ratios.centre.estimate), ratios.centre.interval);
        if let Some(totals) = method.totals([arm, against], &ratios, self.scrutiny(series)) {
            (row.total_ratio, row.total_p) = (Some(totals.ratio), totals.p);
            if let Some((interval, verdict)) = totals.rare {
                (row.total_interval, row.verdict) = (Some(interval), as_stored(verdict));
            }
        }
        let logs = ratios.logs();
        if row.replicas.is_some() {
            row.replica_ratios = method.units.of(&logs).into_iter().map(libm::exp).collect();
        }
        Some(method.units.spread_is_between_replicas(&logs))
    }

    /// The estimate from a few rounds that are not scored.
    fn beside(
        &self,
        row: &Comparison,
        method: Method,
        of: impl Fn(usize) -> Option<&'a [f64]>,
    ) -> Option<f64> {
        let values = |arm| of(self.plan.arm_index(arm)?);
        let method = Method { units: Units { replicas: None, ..method.units }, ..method };
        let contrast = [(1.0, values(&row.arm)?), (-1.0, values(&row.against)?)];
        Some(method.ratios(&contrast)?.centre.estimate)
    }

    pub fn interaction(&self, series: &Series, square: &Square, look: Option<Look>) -> Interaction {
        let judged = look.and_then(|look| {
            let weighted = [1.0, -1.0, -1.0, 1.0].into_iter().zip(&square.arms);
            let contrast =
                weighted.map(|(weight, arm)| Some((weight, self.values(arm, series, look)?)));
            Some(self.method(series, look).ratios(&contrast.collect::<Option<Vec<_>>>()?))
        });
        let centre = judged.iter().flatten().next().map(|ratios| ratios.centre);
        Interaction {
            case: self.schedule.case.clone(),
            benchmark: series.benchmark.clone(),
            metric: series.metric.clone(),
            knobs: square.knobs.clone(),
            arms: square.arms.clone(),
            estimate: centre.map(|centre| centre.estimate),
            interval: centre.and_then(|centre| centre.interval),
            verdict: judged.map_or(Verdict::Failed, |ratios| {
                ratios.map_or(Verdict::Inconclusive, |ratios| as_stored(ratios.verdict))
            }),
        }
    }

    /// What a series stops with.
    pub fn stops_with<'s>(&self, series: &'s Series) -> Option<&'s str> {
        series.benchmark.as_deref().filter(|_| self.plan.replay.stop == Stop::Each)
    }

    /// Where each benchmark has ended so far: at the first look that leaves nothing of it open.
    pub fn endings(&self) -> Endings<'a> {
        let Judge { plan, schedule, .. } = *self;
        let timed = schedule.series.iter().filter(|series| !series.skipped);
        let mut endings = Endings::from_iter(timed.map(|it| (self.stops_with(it), None)));
        let rounds = self.history.finished_rounds(plan);
        let only_controls = schedule.comparisons(plan).all(|(_, it)| it.role == ArmRole::Control);
        for look in schedule.looks.iter().take_while(|look| look.rounds <= rounds) {
            let mut ending = endings.clone();
            ending.retain(|_, ended| ended.is_none());
            let early = Some(*look).filter(|look| Some(look) != schedule.looks.last());
            let awaited =
                schedule.comparisons(plan).filter(|it| early.is_some() && it.0.is_timed_for(it.1));
            for (series, pair) in
                awaited.filter(|it| only_controls || it.1.role != ArmRole::Control)
            {
                if ending.contains_key(&self.stops_with(series))
                    && !self.is_settled(series, &self.comparison(series, pair, early))
                {
                    ending.remove(&self.stops_with(series));
                }
            }
            for (series, square) in schedule.squares(plan).filter(|_| early.is_some()) {
                if ending.contains_key(&self.stops_with(series))
                    && self.interaction(series, square, early).verdict == Verdict::Inconclusive
                {
                    ending.remove(&self.stops_with(series));
                }
            }
            endings.extend(ending.into_keys().map(|benchmark| (benchmark, Some(*look))));
        }
        endings
    }

    fn is_settled(&self, series: &Series, row: &Comparison) -> bool {
        let Plan { measure, replay, .. } = self.plan;
        // The visit of a function, or of a harness's benchmark, holds many calls.
        let is_whole_command = series.benchmark.is_none() && !measure.kind.calls_in_batches();
        let least_runs = match (row.gate, row.verdict) {
            _ if series.exact || !is_whole_command => 0,
            (Some(Gate::Passed), _) => RUNS_TO_PASS,
            (None, Verdict::Better | Verdict::Equivalent) => RUNS_TO_FAVOUR,
            _ => 0,
        };
        let runs = u64::from(row.rounds) * u64::from(replay.samples);
        row.unsliced_disagrees || runs >= least_runs && gate::is_settled(self.plan, row)
    }

    /// Whether the rounds so far end at a look, where alone anything can end.
    pub fn is_at_look(&self) -> bool {
        let rounds = self.history.finished_rounds(self.plan);
        self.schedule.looks.iter().any(|look| look.rounds == rounds)
    }

    /// Whether the case has rounds that are still to be timed.
    pub fn is_open(&self) -> bool {
        !self.schedule.rounds.is_empty()
            && !self.history.has_failed()
            && (!self.is_at_look() || self.endings().values().any(Option::is_none))
    }
}

pub fn as_stored(verdict: stats::Verdict) -> Verdict {
    match verdict {
        stats::Verdict::Better => Verdict::Better,
        stats::Verdict::Worse => Verdict::Worse,
        stats::Verdict::Equivalent => Verdict::Equivalent,
        stats::Verdict::Inconclusive => Verdict::Inconclusive,
    }
}
