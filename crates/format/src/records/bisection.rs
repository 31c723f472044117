//! `bisect.json`: a search for the commits that changed a metric.

use serde::{Deserialize, Serialize};

use super::{Better, Comparison, Link, Outcome, Studied, Verdict, Version};
use crate::records::Digest;

/// The record of `oneknob bisect`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Bisection {
    pub schema: Version,
    /// Null until the search has ended.
    pub outcome: Option<Outcome>,
    /// In the order of history.
    pub culprits: Vec<Culprit>,
    /// The commits of all `stretches`.
    pub candidates: Vec<String>,
    /// Where a change lies that could not be put down to one commit.
    pub stretches: Vec<Stretch>,
    /// As typed.
    pub range: String,
    pub good: String,
    pub bad: String,
    pub study: Studied,
    pub probes: Vec<Probe>,
    /// Those of the range, and their parents. Each comes after its own parents.
    pub commits: Vec<Commit>,
}

impl Bisection {
    /// What the search follows, which the last probe of the ends has picked.
    pub fn followed(&self) -> Option<&Followed> {
        self.probes.iter().rev().find_map(|probe| probe.followed.as_ref())
    }

    pub fn commit(&self, id: &str) -> Option<&Commit> {
        self.commits.iter().find(|it| it.commit == id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Commit {
    pub commit: String,
    pub subject: String,
    /// Empty for a commit outside the range.
    pub parents: Vec<String>,
}

/// A commit that was confirmed against its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Culprit {
    pub commit: String,
    pub subject: String,
    pub parent: String,
    /// Of the ratio `commit` / `parent`, in the confirming probe. Null where a value is 0 or less.
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// `better` or `worse`.
    pub verdict: Verdict,
    /// The `path` of the confirming probe.
    pub probe: String,
    /// The merge that brought it in, if the search went into one.
    pub merge: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Stretch {
    pub reason: Reason,
    /// The last commit before it.
    pub after: String,
    /// Oldest first, each a child of the one before.
    pub commits: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The change is spread over its commits.
    Drift,
    /// Its commits do not build, fail, or lack the benchmark.
    Unusable,
    /// The probes could not tell.
    Noise,
}

/// One cohort, which times some commits in the same blocks and compares each with the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Probe {
    pub purpose: Purpose,
    /// Oldest first.
    pub commits: Vec<String>,
    /// Of the cohort, from the search's directory.
    pub path: String,
    /// The cohort's id.
    pub cohort: Digest,
    /// Null if the probe has no links.
    pub followed: Option<Followed>,
    /// One for each commit but the first, or none after a failure.
    pub links: Vec<Link>,
    /// The commits that did not build, failed, or lack what is followed.
    pub unusable: Vec<String>,
    /// The first line of what went wrong.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Do the ends of the range differ?
    Ends,
    /// In which part of a stretch does its change lie?
    Split,
    /// Does a suspect differ from its parent, or from the last usable commit before it?
    Confirm,
    /// Does the branch that a merge brought in hold the merge's change?
    Branch,
    /// Is there a change between those that were found?
    Rest,
}

/// One metric of one benchmark and case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Followed {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub unit: String,
    pub better: Better,
}

impl Followed {
    pub fn of(row: &Comparison) -> Followed {
        let Comparison { case, benchmark, metric, unit, better, .. } = row.clone();
        Followed { case, benchmark, metric, unit, better }
    }

    pub fn is(&self, row: &Comparison) -> bool {
        self.case == row.case && self.benchmark == row.benchmark && self.metric == row.metric
    }
}
