//! How many intervals share an error rate, which decides how many rounds or replicas each needs.

use oneknob_format::records::{Plan, Terms};

#[derive(Clone, Copy, Debug, Default)]
pub struct Intervals {
    /// The comparisons, and the squares of grids.
    pub compared: u64,
    /// The largest family: those, the pairs of all rankings, the effects, or the joint effects.
    pub most: u64,
}

impl Intervals {
    /// Before anything has run. A harness with many benchmarks will have more.
    pub fn planned(plan: &Plan, cases: usize) -> Intervals {
        let inexact = |name: &&String| plan.metrics.get(*name).is_none_or(|metric| !metric.exact);
        let listed = &plan.measure.metrics;
        let metrics = if listed.is_empty() { 1 } else { listed.iter().filter(inexact).count() };
        Intervals::of_series(plan, (cases * metrics) as u64)
    }

    /// For so many series in all cases, each of which every arm reports.
    pub fn of_series(plan: &Plan, series: u64) -> Intervals {
        let squares: usize = plan.groups.iter().map(|group| group.squares.len()).sum();
        let ranked = plan.groups.iter().filter(|group| !group.is_screen);
        let ranked = ranked.map(|group| group.arms.len() * (group.arms.len() - 1) / 2).sum();
        let (compared, terms) = (plan.pairs.len() + squares, Terms::of(plan));
        let most = compared.max(ranked).max(terms.single.len()).max(terms.joint.len());
        Intervals { compared: series * compared as u64, most: series * most as u64 }
    }
}
