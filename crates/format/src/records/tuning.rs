//! `tune.json`: a search for the best combination of knobs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Change, Choice, Measured, Studied, Trial, Value, Version};

/// The record of `oneknob tune`. All up to `paste` is its conclusion, and is empty until it has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tuning {
    pub schema: Version,
    /// Tells the way in which this search chose its probes from that of other releases.
    pub rules: u32,
    pub outcome: Option<TuneOutcome>,
    /// The knobs that changed, with their values. Empty unless they were confirmed on the searched cases.
    pub winner: BTreeMap<String, Value>,
    /// The winner against the baseline, on fresh samples.
    pub confirmation: Option<Measured>,
    /// The same on the held-out cases.
    pub holdout: Option<Measured>,
    /// For each knob of the winner, the winner against itself with that knob turned back. Null where
    /// that does not build or verify.
    pub knobs: BTreeMap<String, Option<Measured>>,
    /// The search needed another probe, and had no time left for it.
    pub is_out_of_budget: bool,
    /// The table of an arm that turns the winner's knobs. Null unless the outcome is `found`.
    pub paste: Option<String>,
    /// The study's name.
    pub name: String,
    /// A name that no arm of the study has.
    pub free_name: String,
    /// Each value that a screen, a grid or a sweep gives a knob.
    pub options: Vec<Change>,
    /// How many arms those have in the manifest, with the baseline.
    pub written_arms: usize,
    /// The manifest's other variants, which are not searched.
    pub other_arms: Vec<String>,
    /// Some rule is only for certain arms. It could excuse a combination for what one of its other values
    /// gets wrong, so a combination is left out if any part of it has failed.
    pub has_rules_for_arms: bool,
    /// The ids of the cases that the search goes by.
    pub searched: Vec<String>,
    /// Those that it sees only after its confirmation.
    pub held_out: Vec<String>,
    /// `--budget`.
    pub budget_ns: Option<u64>,
    /// The budget ended a probe that was under way. That probe was removed.
    pub was_cut_short: bool,
    pub study: Studied,
    pub probes: Vec<Trial>,
}

impl Tuning {
    pub fn changes<'a>(&'a self, choice: &'a Choice) -> impl Iterator<Item = &'a Change> {
        choice.iter().filter_map(|option| self.options.get(*option))
    }

    /// What is left of the budget, if there is one.
    pub fn left_ns(&self) -> Option<u64> {
        let spend = |left: u64, probe: &Trial| left.saturating_sub(probe.elapsed_ns);
        let left = self.probes.iter().fold(self.budget_ns?, spend);
        Some(if self.was_cut_short { 0 } else { left })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TuneOutcome {
    /// The winner is confirmed, on the held-out cases too.
    Found,
    /// A gain beyond the margin is ruled out for all that was surveyed.
    NoGain,
    /// The winner gains on the searched cases, and is shown not to on the held-out ones.
    Overfitted,
    Undecided,
}
