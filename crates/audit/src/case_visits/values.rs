//! The value that each visit gives to its series.

use oneknob_format::records::{Offset, Stage, Stop, Visit};

use super::{CaseVisits, room_for};
use crate::arithmetic::spread;
use crate::counters;
use crate::findings::{Checked, demand};
use crate::schedule::rounds_per_block;

impl CaseVisits<'_> {
    /// The value of an arm in each round.
    pub fn values(&self, series: usize, arm: &str) -> &[f64] {
        self.column(&self.values, series, arm)
    }

    pub fn as_built(&self, series: usize, arm: &str) -> &[f64] {
        self.column(&self.built.values, series, arm)
    }

    pub fn unsliced(&self, series: usize, arm: &str) -> &[f64] {
        self.column(&self.unsliced.values, series, arm)
    }

    fn column<'v>(&self, all: &'v [Vec<f64>], series: usize, arm: &str) -> &'v [f64] {
        let arm = self.evidence.plan.arm_index(arm);
        arm.and_then(|arm| all.get(series * self.arms() + arm)).map_or(&[], Vec::as_slice)
    }

    pub(super) fn score(&mut self, arm: usize, visit: &Visit) -> Checked {
        let (plan, arms) = (&self.evidence.plan, self.arms());
        let all = match visit.stage {
            Stage::AsBuilt => &mut self.built.values,
            Stage::Unsliced => &mut self.unsliced.values,
            _ => &mut self.values,
        };
        all.resize_with(self.schedule.series.len() * arms, || room_for(self.schedule));
        let first_of_replica =
            visit.replica.map_or(0, |it| it as usize - 1) * rounds_per_block(&plan.replay.order);
        for (series, values) in self.schedule.series.iter().zip(all.chunks_mut(arms)) {
            if !series.is_of(&visit.arm) || series.skipped {
                continue;
            }
            let (benchmark, metric) = (series.benchmark.as_deref(), &series.metric);
            let samples = visit.samples_of(benchmark, metric).unwrap_or_default();
            let Some(found) = spread(samples.iter().copied()) else {
                // Whether its benchmark had ended is checked with the looks.
                let may_have_ended = plan.replay.stop == Stop::Each && visit.stage == Stage::Replay;
                let may_lapse = !series.compared && visit.mentions(benchmark, metric);
                demand!(may_have_ended || may_lapse, "it has no sample of {metric}");
                continue;
            };
            values[arm].resize(visit.round as usize, f64::NAN);
            let earlier =
                values[arm].get(first_of_replica).filter(|_| visit.stage == Stage::Replay);
            let first = earlier.filter(|value| !value.is_nan()).unwrap_or(&found.min);
            let repeats = [found.min, found.max] == [*first; 2];
            demand!(repeats || !series.exact, "{metric} varies, though it is declared exact");
            let mean = samples.iter().sum::<f64>() / samples.len() as f64;
            values[arm].push(match self.evidence.results.rules {
                ..3 => found.median,
                _ => mean.max(found.min).min(found.max),
            });
        }
        if visit.stage != Stage::Replay {
            return Ok(());
        }
        for ((from, to), bound) in counters::bounds(&visit.round_trips)? {
            let (case, from, to) = (visit.case.to_string(), from.to_owned(), to.to_owned());
            let estimate = counters::estimate(bound);
            self.offsets.push((visit.round, Offset { case, from, to, bound, estimate }));
        }
        self.check_node(visit)
    }

    fn check_node(&mut self, visit: &Visit) -> Checked {
        let node = visit.placement.as_ref().map(|placement| &placement.node);
        let on_cluster = self.evidence.on_cluster();
        demand!(node.is_some() == on_cluster, "its placement does not fit the run's executor");
        let Some(node) = node else { return Ok(()) };
        if let Some(first) = &self.node {
            demand!(node == first, "it ran on the node {node}, and its case began on {first}");
        } else {
            let described = self.evidence.ledger.nodes.iter().any(|known| known.name == *node);
            demand!(described, "it ran on the node {node}, of which nothing is on record");
            self.node = Some(node.clone());
        }
        Ok(())
    }
}
