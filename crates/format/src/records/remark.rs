//! What a warning says, as data. Its words are made from this, and may improve from release to release.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Digest, Pair, Text, Value, Verdict, WarningKind};

/// Where several things share a warning, it names the first, and `among` counts them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Remark {
    /// In the manifest's own words.
    Caveat(String),
    /// An entry of the manifest's `left_out`.
    NotTimed(String),
    NothingInCommon(Pair),
    Unverified {
        case: String,
        among: usize,
    },
    /// Each of two arms with its exit codes other than 0.
    UnlikeExits {
        case: String,
        arms: [(String, BTreeSet<i32>); 2],
    },
    /// How often each arm of the pair exited with `code`, in so many `visits`.
    UnlikeRates {
        case: String,
        pair: Pair,
        code: i32,
        times: [usize; 2],
        visits: usize,
    },
    LoneStderr {
        case: String,
        among: usize,
        loud: String,
        quiet: String,
        log: Digest,
    },
    IdenticalBuilds {
        pair: Pair,
        steps: Vec<String>,
    },
    /// A rule that only warns did not hold.
    BrokenRule {
        case: String,
        arm: String,
        why: String,
    },
    NoRatio {
        row: Row,
        among: usize,
    },
    Abandoned {
        case: String,
        among: usize,
        attempts: u64,
        reasons: BTreeSet<String>,
    },
    /// `worst` is the case in which the host went furthest, of the `among` in which it went too far.
    Disturbed {
        excess: Excess,
        worst: Option<String>,
        among: usize,
    },
    CpuUseUnknown {
        case: String,
    },
    /// The nodes of a cluster, by the description of their machines.
    UnlikeNodes(BTreeMap<String, BTreeSet<String>>),
    SourceNote {
        source: String,
        note: String,
    },
    UnpinnedLinks {
        source: String,
        links: Vec<String>,
    },
    UnpinnedDirectory(Text),
    /// The first few of the files that were read and are neither sources nor installed.
    OutsideData {
        files: Vec<String>,
        among: usize,
    },
    FixedOrder,
    TooFewRounds {
        rounds: u64,
        least: u64,
    },
    Tracing,
    RunFailed,
    FailedPipe {
        case: String,
        pair: Pair,
        code: i32,
    },
    ChangedOutput {
        case: String,
        pair: Pair,
        output: String,
    },
    /// What the visits of some arms noted. Only the first of the `all_arms` are named.
    OfVisits {
        arms: Vec<String>,
        all_arms: usize,
        case: String,
        among: usize,
        caution: String,
    },
    /// What tasks noted. `bindings` are those of the first, unless all tasks of that name noted it.
    OfTasks {
        work: String,
        name: String,
        bindings: Option<BTreeMap<String, Value>>,
        among: usize,
        caution: String,
    },
    /// A journal has more cautions of this kind than became warnings.
    MoreCautions {
        journal: String,
        kind: WarningKind,
    },
    OfRow(Row, RowRemark),
}

/// One metric of one case, or of a benchmark in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Row {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub unit: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RowRemark {
    ControlDiffers {
        arm: String,
        against: String,
        verdict: Verdict,
    },
    /// The ratios of the totals and of a typical round.
    RareRuns {
        arm: String,
        against: String,
        total: f64,
        typical: f64,
    },
    WithinOffset {
        arm: String,
        against: String,
        slack: f64,
    },
    Drift {
        arm: String,
        ratio: f64,
    },
    TwoModes {
        arm: String,
        modes: [f64; 2],
    },
    Position {
        pair: Pair,
        ratio: f64,
    },
    /// The verdicts on the GPU and on the host differ.
    Dispatch {
        arm: String,
        against: String,
        device: Verdict,
        host: Verdict,
    },
}

/// How the host went past one of its limits: what it did, and the limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Excess {
    /// A percentage of all CPU time, and a fraction.
    OtherCpu(f64, f64),
    Steal(f64, f64),
    Swap(u64, u64),
    Throttled(u64, u64),
    Battery,
}
