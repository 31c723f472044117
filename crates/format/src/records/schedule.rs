//! `schedule.json`: all that is fixed before the first timed visit.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Better, Pair, Plan, Square, Touch, Touches, Version, is_default};

/// The seed, the number of comparisons and every round's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Schedule {
    pub schema: Version,
    pub seed: u64,
    /// The comparisons that share the error rate: over all cases, each compared, inexact series
    /// times the pairs and the squares whose arms all have it. With replicas no series is exact.
    /// What is untouched or skipped does not count.
    pub m: u64,
    /// One for each case of the plan, in its order.
    pub cases: Vec<CaseSchedule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CaseSchedule {
    pub case: String,
    pub series: Vec<Series>,
    /// Where the case may end, in rising order; the last is after all rounds. It ends at the first
    /// look that leaves nothing inconclusive and no gate undecided. Controls count only if there
    /// are no other comparisons.
    pub looks: Vec<Look>,
    /// The arms of each round. Empty for a case that is skipped, or that a failure keeps from being timed.
    pub rounds: Vec<Vec<String>>,
    /// The length of `ONEKNOB_PAD` in each block, or each round of another order: the first four
    /// bytes of the SHA-256 of `seed\0case\0block\0\0`, big-endian, modulo 4096.
    pub padding: Vec<u32>,
}

impl Schedule {
    /// The pairs that have no comparison in any case.
    pub fn idle_pairs<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a Pair> {
        let compared = self.cases.iter().flat_map(|case| case.comparisons(plan));
        let busy: HashSet<_> = compared.map(|(_, pair)| (&pair.arm, &pair.against)).collect();
        plan.pairs.iter().filter(move |pair| !busy.contains(&(&pair.arm, &pair.against)))
    }
}

impl CaseSchedule {
    /// Whether all that it compares is skipped. Only its first replica is then verified.
    pub fn is_skipped(&self, plan: &Plan) -> bool {
        let mut skipped = self.comparisons(plan).map(|(series, _)| series.skipped).peekable();
        skipped.peek().is_some() && skipped.all(|is_skipped| is_skipped)
    }

    /// Each series that gets verdicts, with each pair whose two arms both have it.
    pub fn comparisons<'a>(
        &'a self,
        plan: &'a Plan,
    ) -> impl Iterator<Item = (&'a Series, &'a Pair)> {
        self.series.iter().filter(|series| series.compared).flat_map(|series| {
            let has = |arm: &str| series.is_of(arm);
            let pairs = plan.pairs.iter().filter(move |pair| has(&pair.arm) && has(&pair.against));
            pairs.map(move |pair| (series, pair))
        })
    }

    /// Each series that gets verdicts, with each square whose four arms have it.
    pub fn squares<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = (&'a Series, &'a Square)> {
        self.series.iter().filter(|series| series.compared).flat_map(|series| {
            let squares = plan.groups.iter().flat_map(|group| &group.squares);
            let whole = squares.filter(|it| it.arms.iter().all(|arm| series.is_of(arm)));
            whole.map(move |square| (series, square))
        })
    }
}

/// One metric of one benchmark, as the verify visits found it. An arm whose verify visit failed or
/// never ran is taken to have every series, so that a failure does not shrink `m`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Series {
    pub benchmark: Option<String>,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    pub exact: bool,
    /// Whether it gets verdicts.
    pub compared: bool,
    /// The arms that report it.
    pub arms: Vec<String>,
    /// How each variant's change reaches its benchmark, where that was looked into.
    #[serde(default, skip_serializing_if = "Touches::is_empty")]
    pub touches: Touches,
    /// It is not timed, as the plan's `skip` says of those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: bool,
}

impl Series {
    /// Whether a pair's comparison of it comes from times.
    pub fn is_timed_for(&self, pair: &Pair) -> bool {
        !self.skipped && self.touches.get(&pair.arm) != Some(&Touch::Untouched)
    }

    pub fn is_of(&self, arm: &str) -> bool {
        self.arms.iter().any(|own| own == arm)
    }

    /// Whether it needs an interval. What is exact in each replica may still differ between them.
    pub fn is_noisy(&self, plan: &Plan) -> bool {
        !self.exact || plan.replay.replicas.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Look {
    pub rounds: u32,
    /// This look's part of 1 - confidence, before it is divided by `m`. The early looks share a
    /// tenth equally.
    pub alpha: f64,
}
