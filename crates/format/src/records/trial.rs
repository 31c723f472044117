//! The probes of `tune` and `ablate`, whose arms are sets of knob values or of a patch's parts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Better, Digest, Gate, Link};

/// The `rules` of the searches that this release makes.
pub const SEARCH_RULES: u32 = 1;

/// Places, from 0, in a tuning's `options` or in an ablation's `parts`.
pub type Choice = BTreeSet<usize>;

/// One cohort of the search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Trial {
    pub purpose: Aim,
    /// The baseline comes first.
    pub arms: Vec<Entrant>,
    /// Of the cohort, from the search's directory.
    pub path: String,
    /// The cohort's id.
    pub cohort: Digest,
    /// Null after a failure.
    pub goal: Option<Goal>,
    /// In a screen, by option: its effect, averaged over the other knobs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub effects: BTreeMap<usize, Link>,
    /// Some arm's output was not the baseline's, under a rule that only warns.
    pub outputs_differ: bool,
    /// That of its cohort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    /// The first line of what went wrong.
    pub failure: Option<String>,
    /// How long the probe took, builds included.
    pub elapsed_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// Which knob values look promising?
    Survey,
    /// Which of the best-looking combinations is ahead on fresh samples?
    Race,
    /// Does the whole patch pass `--fail-beyond`?
    Gate,
    /// Does the whole patch change anything?
    Ends,
    /// Which groups of parts can be left out?
    Narrow,
    /// Does the candidate differ from the base, and from itself less each of its members?
    Confirm,
    /// Does the winner gain on the held-out cases too?
    Holdout,
}

/// An arm of a probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Entrant {
    pub name: String,
    pub choice: Choice,
    /// The place of the arm that it is compared with. Null for the baseline.
    pub against: Option<usize>,
    /// Null for the baseline, and after a failure.
    pub link: Option<Link>,
    /// Why it could not be timed, if the fault is its own.
    pub unusable: Option<String>,
}

/// What a search goes by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Goal {
    /// Null for the geometric mean over all cases and benchmarks.
    pub case: Option<String>,
    pub benchmark: Option<String>,
    pub metric: String,
    pub unit: String,
    pub better: Better,
}

/// A comparison that a search reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Measured {
    #[serde(flatten)]
    pub link: Link,
    /// The `path` of the probe that made it.
    pub probe: String,
}

/// What the last probe that had results went by.
pub fn goal_of(trials: &[Trial]) -> Option<&Goal> {
    trials.iter().rev().find_map(|trial| trial.goal.as_ref())
}

impl Aim {
    /// Whether it times the whole patch on every benchmark.
    pub fn is_of_ends(self) -> bool {
        matches!(self, Aim::Gate | Aim::Ends)
    }
}
