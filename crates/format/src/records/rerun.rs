//! What a rerun did otherwise than its parent, and whether the parent's findings held.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Comparison, Verdict};

/// A flag of `rerun` that changed the study.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Deviation {
    /// `--set KEY=VALUE`.
    Set(String),
    /// `--case ID`.
    Case(String),
    /// `--tool NAME=PATH`.
    Tool { name: String, path: String },
}

impl fmt::Display for Deviation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Deviation::Set(setting) => write!(f, "--set {setting}"),
            Deviation::Case(filter) => write!(f, "--case {filter}"),
            Deviation::Tool { name, path } => write!(f, "--tool {name}={path}"),
        }
    }
}

/// One comparison in a rerun and in its parent. The estimates and intervals are those that the
/// verdicts go by. A cohort that lacks the comparison has null for all three of its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Replication {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub arm: String,
    pub against: String,
    pub parent_estimate: Option<f64>,
    pub parent_interval: Option<[f64; 2]>,
    pub parent_verdict: Option<Verdict>,
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Option<Verdict>,
    pub outcome: Agreement,
}

/// How a later finding stands to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    /// One is `better` and the other `worse`.
    Reversed,
    /// The later is `equivalent`, the earlier found a change, and the sizes are shown to differ.
    Vanished,
    /// The same the other way round.
    Appeared,
    /// The change is shown to be smaller than before, by more than the margin.
    Smaller,
    Larger,
    /// Anything else, as where either is `inconclusive` and the sizes are not shown to differ.
    Undecided,
    /// The verdicts agree, and the sizes are not shown to differ by more than the margin.
    Replicated,
}

impl Agreement {
    pub fn differs(self) -> bool {
        self < Agreement::Undecided
    }

    /// Whether all of these agree. `None` if none differs, and some are undecided or there are none.
    pub fn of_all(outcomes: impl IntoIterator<Item = Agreement>) -> Option<bool> {
        let gravest = outcomes.into_iter().min().filter(|it| *it != Agreement::Undecided);
        gravest.map(|outcome| !outcome.differs())
    }
}

/// What tells a comparison from the others: its case, benchmark, metric, arm and base.
pub type ComparisonKey<'a> = (&'a str, Option<&'a str>, &'a str, &'a str, &'a str);

impl Comparison {
    pub fn key(&self) -> ComparisonKey<'_> {
        (&self.case, self.benchmark.as_deref(), &self.metric, &self.arm, &self.against)
    }
}

/// Each comparison with a key that it keeps on another host. Go ends the name of every benchmark
/// with the number of CPUs, as in `-8`, so such an ending is left out if they all have it.
pub fn portable_keys(rows: &[Comparison]) -> Vec<(ComparisonKey<'_>, &Comparison)> {
    fn split(name: &str) -> Option<(&str, u32)> {
        let (bare, cpus) = name.rsplit_once('-').filter(|_| name.contains("Benchmark"))?;
        Some((bare, cpus.parse().ok()?))
    }
    let mut endings =
        rows.iter().filter_map(|row| Some(split(row.benchmark.as_ref()?).map(|it| it.1)));
    let is_shared =
        endings.next().flatten().is_some_and(|first| endings.all(|it| it == Some(first)));
    Vec::from_iter(rows.iter().map(|row| {
        let mut key = row.key();
        key.1 = key.1.map(|name| split(name).filter(|_| is_shared).map_or(name, |it| it.0));
        (key, row)
    }))
}

impl Replication {
    /// `named` is either of the two.
    pub fn of(
        named: &Comparison,
        [parent, ours]: [Option<&Comparison>; 2],
        outcome: Agreement,
    ) -> Replication {
        Replication {
            case: named.case.clone(),
            benchmark: named.benchmark.clone(),
            metric: named.metric.clone(),
            arm: named.arm.clone(),
            against: named.against.clone(),
            parent_estimate: parent.and_then(Comparison::change),
            parent_interval: parent.and_then(Comparison::change_interval),
            parent_verdict: parent.map(|it| it.verdict),
            estimate: ours.and_then(Comparison::change),
            interval: ours.and_then(Comparison::change_interval),
            verdict: ours.map(|it| it.verdict),
            outcome,
        }
    }

    pub fn key(&self) -> ComparisonKey<'_> {
        (&self.case, self.benchmark.as_deref(), &self.metric, &self.arm, &self.against)
    }
}
