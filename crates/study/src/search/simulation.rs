//! Whole searches with the real planner and analysis, and recorded times standing in for the clock.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    Change, Choice, Digest, Failure, Goal, Plan, Results, RunStatus, Trial,
};

use super::trial::{Observed, Request, observe};
use crate::analysis::error_rates::{simulate_cases, traces};
use crate::plan::order;

/// The standard deviation of a build's time between layouts.
const LUCK: f64 = 0.02;

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.roll() as usize % end
    }

    pub fn luck(&mut self) -> f64 {
        let normal: f64 = (0..12).map(|_| self.roll() as f64 / u64::MAX as f64 - 0.5).sum();
        (LUCK * normal).exp()
    }
}

/// How many searches a test of rates makes for each host.
pub fn searches() -> usize {
    std::env::var("ONEKNOB_SEARCHES").map_or(1, |it| it.parse().unwrap())
}

/// A single search is made on the loaded one alone.
pub fn hosts() -> impl Iterator<Item = (&'static str, Vec<f64>)> {
    ["loaded", "idle"].into_iter().zip(traces().into_iter().rev()).take(searches())
}

pub struct Host<'a> {
    /// Empty for a host with no noise, and layouts with no luck.
    trace: &'a [f64],
    clock: usize,
    pub dice: Dice,
    pub built: BTreeSet<Choice>,
}

impl<'a> Host<'a> {
    pub fn new(trace: &'a [f64], seed: usize) -> Host<'a> {
        let mut dice = Dice(seed as u64);
        Host { trace, clock: dice.below(1 << 30), dice, built: BTreeSet::new() }
    }

    pub fn is_exact(&self) -> bool {
        self.trace.is_empty()
    }

    /// Runs a probe. `level` is the true time of a choice in a case, or `None` if it does not build.
    pub fn probe(
        &mut self,
        (request, plan, names): (Request, &Plan, Vec<String>),
        level: impl Fn(&Choice, &str) -> Option<f64>,
        goal: impl Fn(&Results) -> Option<Goal>,
        study: (&[Change], f64),
    ) -> Trial {
        self.built.extend(request.arms.iter().map(|arm| arm.0.clone()));
        let choices = BTreeMap::from_iter(
            names.iter().map(|it| &**it).zip(request.arms.iter().map(|it| &it.0)),
        );
        let (mut lucks, mut broken) = (BTreeMap::new(), BTreeSet::new());
        let mut results = simulate_cases(plan, |case, arm, round| {
            let level = level(choices[arm], &plan.cases[case].id).unwrap_or_else(|| {
                broken.insert(arm.to_owned());
                1.0
            });
            if self.trace.is_empty() {
                return level;
            }
            self.clock += 1;
            let luck = lucks
                .entry((choices[arm], order::replica(plan, round)))
                .or_insert_with(|| self.dice.luck());
            level * *luck * self.trace[self.clock % self.trace.len()]
        });
        for arm in broken {
            results.status = RunStatus::Failed;
            results.failures.push(Failure {
                arm: Some(arm),
                message: "broken".into(),
                ..Failure::default()
            });
        }
        let (path, cohort) = (format!("probe-{}", self.dice.roll()), Digest::of(""));
        let seen =
            Observed { plan, results: &results, names: names.clone(), path, cohort, elapsed_ns: 1 };
        observe((request.aim, request.arms.clone()), seen, goal(&results), study)
    }
}
