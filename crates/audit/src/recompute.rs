//! The comparisons and interactions of one case, worked out from its visits with the audit's own
//! arithmetic.

use std::collections::BTreeMap;
use std::rc::Rc;

use oneknob_format::records::{
    ArmRole, Comparison, Interaction, Pair, Square, Stop, Touch, Verdict,
};

use super::arithmetic::{Ranks, Walsh, spread};
use super::case_visits::CaseVisits;
use super::evidence::Evidence;
use super::findings::{Checked, demand, wrong};
use super::schedule::ranked_pairs;
use super::schedule::{pairs_with, rounds_per_block, squares_with};
use super::series::SeriesView;
use super::totals::{self, Totals};
use super::{effects, gates};

pub struct Recomputer<'a> {
    pub evidence: &'a Evidence,
    /// The pairs that share the error rate of the rankings.
    pub ranked_pairs: u64,
    pub effects: Rc<effects::Due<'a>>,
    ranks: Ranks,
}

/// The centre of some values, its interval, and its one-sided bounds.
pub struct Located {
    pub estimate: f64,
    pub interval: Option<[f64; 2]>,
    bounds: Option<[f64; 2]>,
}

impl<'a> Recomputer<'a> {
    pub fn new(evidence: &'a Evidence) -> Self {
        let (ranked_pairs, effects) = (ranked_pairs(evidence), effects::Due::of(evidence).into());
        Recomputer { evidence, ranked_pairs, effects, ranks: Ranks::default() }
    }

    /// Each series of a case at the look where it ended.
    pub fn endings<'c>(&mut self, course: &'c CaseVisits<'c>) -> Checked<Vec<SeriesView<'c>>> {
        let (looks, m) = (&course.schedule.looks, self.evidence.schedule.m);
        let all = 0..course.schedule.series.len();
        let mut sights =
            Vec::from_iter(all.map(|index| SeriesView { course, index, look: None, m }));
        if looks.is_empty() || !course.failures.is_empty() || self.evidence.ledger.is_void() {
            return Ok(sights);
        }
        let plan = &self.evidence.plan;
        let mut together: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, series) in course.schedule.series.iter().enumerate().filter(|it| !it.1.skipped)
        {
            let alone = series.benchmark.as_ref().filter(|_| plan.replay.stop == Stop::Each);
            together.entry(alone).or_default().push(index);
        }
        let compared = course.schedule.series.iter().filter(|series| series.compared);
        let mut pairs = compared.flat_map(|series| pairs_with(plan, series));
        let only_controls = pairs.all(|pair| pair.role == ArmRole::Control);
        let (timed, mut longest) = (course.rounds().unwrap_or(0), 0);
        for members in together.into_values() {
            let mut ending = None;
            for look in looks.iter().take_while(|look| look.rounds as usize <= timed) {
                members.iter().for_each(|index| sights[*index].look = Some(*look));
                members.iter().try_for_each(|index| is_reported(sights[*index]))?;
                let is_settled = |index: &usize| self.is_settled(sights[*index], only_controls);
                if Some(look) == looks.last() || members.iter().all(is_settled) {
                    ending = Some(look.rounds as usize);
                    break;
                }
            }
            longest = longest.max(ending.ok_or_else(
                || wrong!(MissingVisit => "visits are missing at its end, and no failure explains that"),
            )?);
        }
        demand!(timed == longest, "it goes on after it was decided, in round {longest}");
        Ok(sights)
    }

    fn is_settled(&mut self, view: SeriesView, only_controls: bool) -> bool {
        let (plan, series) = (&self.evidence.plan, view.series());
        let rules = self.evidence.results.rules;
        let mut awaited =
            pairs_with(plan, series).filter(|it| only_controls || it.role != ArmRole::Control);
        !series.compared
            || awaited.all(|pair| {
                let row = self.compare(view, pair);
                !series.is_timed_for(pair)
                    || row.unsliced_disagrees
                    || gates::lets_stop(plan, &row)
                        && (rules < 3 || gates::has_run_enough(plan, series, &row))
            }) && squares_with(plan, series)
                .all(|square| self.interact(view, square).verdict != Verdict::Inconclusive)
    }

    pub fn compare(&mut self, view: SeriesView, pair: &Pair) -> Comparison {
        let Evidence { plan, results, .. } = self.evidence;
        let mut row = Comparison::failed(plan, &view.course.case.id, view.series(), pair);
        let is_timed = view.series().is_timed_for(pair);
        let basis = view.look.filter(|_| is_timed).map(|_| self.fill(&mut row, view));
        if !is_timed && view.course.failures.is_empty() && !self.evidence.ledger.is_void() {
            let is_untouched = view.series().touches.get(&pair.arm) == Some(&Touch::Untouched);
            row.verdict = if is_untouched { Verdict::Untouched } else { Verdict::Inconclusive };
        }
        if results.rules > 1 && pair.role == ArmRole::Variant {
            row.gate = gates::state(&plan.analysis, &row);
        }
        if results.rules == 1 {
            row.loss_bound = None;
        }
        let basis = basis.filter(|_| !row.unsliced_disagrees);
        if let Some(basis) = basis.filter(|_| results.rules > 1 || row.estimate.is_some()) {
            let apart = self.replicas_lie_apart(&basis);
            gates::advise(plan, view.m, apart, &mut row);
        }
        row
    }

    /// Returns what was located: each round's logarithm of the ratio, or else its difference.
    fn fill(&mut self, row: &mut Comparison, view: SeriesView) -> Vec<f64> {
        let Evidence { plan, results, .. } = self.evidence;
        let (ours, theirs, sign) = (view.values(&row.arm), view.values(&row.against), view.sign());
        let differences = beyond(ours, theirs, 0.0);
        let difference = spread(differences.iter().copied()).map_or(0.0, |it| it.median);
        (row.rounds, row.replicas) = (differences.len() as u32, plan.replay.replicas);
        row.difference = Some(difference).filter(|difference| difference.is_finite());
        row.wins = differences.iter().filter(|it| sign * **it < 0.0).count() as u32;
        row.verdict = self.verdict(view, ours, theirs);
        let estimate = |[ours, theirs]: [&[f64]; 2]| {
            Some(libm::exp(Walsh::new(self.blocks(&logs(&quotients(ours, theirs)?)))?.median()))
        };
        let arms = [&row.arm, &row.against];
        row.as_built = estimate(arms.map(|arm| view.course.as_built(view.index, arm)));
        row.unsliced = estimate(arms.map(|arm| view.course.unsliced(view.index, arm)));
        row.unsliced_disagrees = self.unsliced_disagrees(view);
        let Some(ratios) = quotients(ours, theirs).filter(|_| plan.compares_ratios()) else {
            if results.rules > 1 {
                row.difference_interval = self.locate(view, &differences).interval;
                row.excess = plan.analysis.fail_beyond.and_then(|allowed| {
                    let losses =
                        beyond(ours, theirs, sign * allowed).into_iter().map(|it| sign * it);
                    let found = self.locate(view, &Vec::from_iter(losses));
                    Some([found.interval?[0], found.bounds?[1]])
                });
            }
            return differences;
        };
        let range = spread(ratios.iter().copied());
        (row.median_ratio, row.min_ratio) = (range.map(|it| it.median), range.map(|it| it.min));
        row.max_ratio = range.map(|it| it.max);
        let found = self.locate_ratio(view, &ratios);
        (row.estimate, row.interval) = (Some(found.estimate), found.interval);
        row.loss_bound = found.bounds.map(|ends| sign * (ends[usize::from(sign > 0.0)] - 1.0));
        if let Some(totals) = self.totals(view, [ours, theirs], &found) {
            (row.total_ratio, row.total_p) = (Some(totals.ratio), totals.p);
            row.total_interval = totals.interval;
        }
        if row.replicas.is_some() {
            row.replica_ratios = self.units(&logs(&ratios)).into_iter().map(libm::exp).collect();
        }
        logs(&ratios)
    }

    /// Whether each whole round of some pair, or of some arm and the baseline, lies beyond the margin
    /// on the same side of the median of its slices.
    fn unsliced_disagrees(&self, view: SeriesView) -> bool {
        let plan = &self.evidence.plan;
        let is_apart = |(arm, against): (&String, &String)| {
            let whole = |arm| view.course.unsliced(view.index, arm);
            let whole = quotients(whole(arm), whole(against))?;
            let sliced = spread(quotients(view.values(arm), view.values(against))?)?.median;
            let edge = 1.0 + plan.analysis.margin;
            Some(
                whole.iter().all(|it| *it > sliced * edge)
                    || whole.iter().all(|it| *it < sliced / edge),
            )
        };
        let with_baseline = plan.arms.iter().map(|arm| (&arm.name, &plan.arms[0].name));
        let pairs = plan.pairs.iter().map(|pair| (&pair.arm, &pair.against)).chain(with_baseline);
        plan.replay.slice_ns.is_some()
            && !view.series().exact
            && pairs.filter_map(is_apart).any(|it| it)
    }

    pub fn interact(&mut self, view: SeriesView, square: &Square) -> Interaction {
        let [neither, first, second, both] = square.arms.each_ref().map(|arm| view.values(arm));
        let products = |a: &[f64], b: &[f64]| {
            Vec::from_iter(a.iter().zip(b).map(|(a, b)| a.max(0.0) * b.max(0.0)))
        };
        let ratios = quotients(&products(neither, both), &products(first, second));
        let found = ratios.map(|ratios| self.locate_ratio(view, &ratios));
        let interval = found.as_ref().and_then(|found| found.interval);
        Interaction {
            case: view.course.case.id.clone(),
            benchmark: view.series().benchmark.clone(),
            metric: view.series().metric.clone(),
            knobs: square.knobs.clone(),
            arms: square.arms.clone(),
            estimate: found.map(|found| found.estimate),
            interval,
            verdict: view.look.map_or(Verdict::Failed, |_| self.by_ratio(view, interval)),
        }
    }

    pub fn verdict(&mut self, view: SeriesView, ours: &[f64], theirs: &[f64]) -> Verdict {
        let is_exact = self.is_exact(view);
        let by_ratio = !is_exact && self.evidence.plan.compares_ratios();
        if let Some(ratios) = quotients(ours, theirs).filter(|_| by_ratio) {
            let found = self.locate_ratio(view, &ratios);
            return match self.totals(view, [ours, theirs], &found).and_then(|it| it.interval) {
                None => self.by_ratio(view, found.interval),
                of_totals => by_side(view, of_totals, 1.0),
            };
        }
        if self.evidence.results.rules == 1 && !is_exact {
            return Verdict::Inconclusive;
        }
        let margin = self.margin(view);
        let [below, level, above] = [1.0 / (1.0 + margin) - 1.0, 0.0, margin]
            .map(|share| self.locate(view, &beyond(ours, theirs, share)).interval);
        match (below, level, above) {
            (Some([low, _]), _, Some([_, high])) if low >= 0.0 && high <= 0.0 => {
                Verdict::Equivalent
            }
            (_, interval, _) => by_side(view, interval, 0.0),
        }
    }

    /// `found` is where the ratios of these two arms lie.
    pub fn totals(&self, view: SeriesView, arms: [&[f64]; 2], found: &Located) -> Option<Totals> {
        let Evidence { plan, results, .. } = self.evidence;
        (results.rules >= 3)
            .then(|| totals::of(plan, view, arms, (found.estimate, found.interval)))?
    }

    pub fn by_ratio(&self, view: SeriesView, interval: Option<[f64; 2]>) -> Verdict {
        let edge = 1.0 + self.margin(view);
        match interval {
            Some([low, high]) if 1.0 / edge <= low && high <= edge => Verdict::Equivalent,
            _ => by_side(view, interval, 1.0),
        }
    }

    fn margin(&self, view: SeriesView) -> f64 {
        if view.series().exact { 0.0 } else { self.evidence.plan.analysis.margin }
    }

    fn is_exact(&self, view: SeriesView) -> bool {
        view.series().exact && self.evidence.plan.replay.replicas.is_none()
    }

    // `libm` gives the same bits on every host, so a verdict on a knife's edge falls alike.
    pub fn locate_ratio(&mut self, view: SeriesView, ratios: &[f64]) -> Located {
        if self.is_exact(view) {
            return self.locate(view, ratios);
        }
        let found = self.locate(view, &logs(ratios));
        Located {
            estimate: libm::exp(found.estimate),
            interval: found.interval.map(|ends| ends.map(libm::exp)),
            bounds: found.bounds.map(|ends| ends.map(libm::exp)),
        }
    }

    pub fn locate(&mut self, view: SeriesView, rounds: &[f64]) -> Located {
        let units = self.units(rounds);
        let look = view.look.filter(|_| !self.unsliced_disagrees(view));
        let (count, alpha) = (units.len(), look.map_or(0.0, |look| look.alpha));
        let Some(walsh) = Walsh::new(units).filter(|_| !self.is_exact(view)) else {
            let estimate = spread(rounds.iter().copied()).map_or(0.0, |it| it.median);
            return Located {
                estimate,
                interval: Some([estimate; 2]),
                bounds: Some([estimate; 2]),
            };
        };
        let [interval, bounds] = [alpha / view.m.max(1) as f64, f64::min(alpha + alpha, 0.99)]
            .map(|level| self.ranks.critical(count, level).map(|k| walsh.interval(k)));
        Located { estimate: walsh.median(), interval, bounds }
    }

    fn blocks(&self, rounds: &[f64]) -> Vec<f64> {
        let size = rounds_per_block(&self.evidence.plan.replay.order);
        rounds.chunks_exact(size).map(|block| block.iter().sum::<f64>() / size as f64).collect()
    }

    fn units(&self, rounds: &[f64]) -> Vec<f64> {
        let blocks = self.blocks(rounds);
        let Some(replicas) = self.evidence.plan.replay.replicas else { return blocks };
        let mut dealt = vec![Vec::new(); replicas as usize];
        (0..dealt.len())
            .cycle()
            .zip(blocks)
            .for_each(|(replica, block)| dealt[replica].push(block));
        dealt.into_iter().filter_map(|own| Some(spread(own)?.median)).collect()
    }

    /// Whether one replica differs from the next by half as much again as its blocks explain.
    fn replicas_lie_apart(&self, rounds: &[f64]) -> bool {
        let Some(replicas) = self.evidence.plan.replay.replicas.map(|it| it as usize) else {
            return false;
        };
        let (units, blocks) = (self.units(rounds), self.blocks(rounds));
        let between = spread(units.windows(2).map(|two| (two[0] - two[1]).abs()));
        let within = spread(blocks.windows(replicas + 1).map(|it| (it[0] - it[replicas]).abs()));
        let each = (blocks.len() / replicas) as f64;
        between.zip(within).is_none_or(|(a, b)| a.median * each.sqrt() > 1.5 * b.median)
    }
}

/// Until it has ended, a series that gets verdicts must be in every visit.
fn is_reported(view: SeriesView) -> Checked {
    let (series, rounds) = (view.series(), view.look.map_or(0, |look| look.rounds as usize));
    for arm in series.arms.iter().filter(|_| series.compared) {
        let found = view.values(arm).iter().filter(|value| !value.is_nan()).count();
        demand!(found == rounds, "arm {arm} lacks {} before that was decided", series.metric);
    }
    Ok(())
}

fn by_side(view: SeriesView, interval: Option<[f64; 2]>, level: f64) -> Verdict {
    let by_rise =
        |rise: f64| if view.sign() * rise > 0.0 { Verdict::Worse } else { Verdict::Better };
    match interval {
        Some([low, _]) if low > level => by_rise(1.0),
        Some([_, high]) if high < level => by_rise(-1.0),
        _ => Verdict::Inconclusive,
    }
}

/// The ratio in each round, if there are rounds and all have one.
pub fn quotients(ours: &[f64], theirs: &[f64]) -> Option<Vec<f64>> {
    let quotient = |(a, b): (&f64, &f64)| {
        Some(a / b).filter(|ratio| a.min(*b) > 0.0 && *ratio > 0.0 && ratio.is_finite())
    };
    ours.iter().zip(theirs).map(quotient).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
}

/// In each round, how far `ours` lies above `theirs` and a share of its size.
pub fn beyond(ours: &[f64], theirs: &[f64], share: f64) -> Vec<f64> {
    ours.iter().zip(theirs).map(|(a, b)| a - (b + share * b.abs())).collect()
}

fn logs(ratios: &[f64]) -> Vec<f64> {
    ratios.iter().copied().map(libm::log).collect()
}
