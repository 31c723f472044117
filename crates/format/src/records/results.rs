//! `results.json`: the figures and verdicts.

use serde::{Deserialize, Serialize};

use super::{Better, Pair, Plan, Qualification, Series, TaskId, Version};

/// Figures and verdicts, all of which follow from the plan, the schedule and the two journals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Results {
    pub schema: Version,
    /// The rules by which these results were worked out, and are audited. Under 1, the default, a
    /// gate has no state and a value of 0 leaves no verdict. Up to 2, a visit's value is the median
    /// of its samples, and there are no totals. Under the present rules, 3, it is their mean.
    #[serde(default = "first_rules")]
    pub rules: u32,
    /// `failed` if a task or a visit failed, or the ledger holds a failure.
    pub status: RunStatus,
    /// The declared one, unless there are `downgrades`.
    pub qualification: Qualification,
    /// Why a run that was declared qualified is not.
    pub downgrades: Vec<String>,
    /// The same as data, from rules 3 on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub downgrade_remarks: Vec<super::Remark>,
    /// Tells the wording of the warnings and downgrades from that of other releases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wording: Option<super::Digest>,
    pub boundary: String,
    pub failures: Vec<Failure>,
    /// Null without `fail_if` and `fail_beyond`.
    #[serde(default)]
    pub gate: Option<Gate>,
    /// One line for each comparison that trips `fail_if` or `fail_beyond`.
    pub gates: Vec<String>,
    pub warnings: Vec<Warning>,
    /// For each metric and pair with two comparisons or more, all with estimates. Empty after any
    /// failure.
    pub geometric_means: Vec<GeometricMean>,
    /// By metric and pair. Empty before rules 3.
    #[serde(default)]
    pub overall: Vec<Overall>,
    /// In a rerun, from rules 3 on: a row for each comparison, and then for each that only its parent
    /// has in these cases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication: Option<Vec<super::Replication>>,
    /// By case, compared series and pair, where both arms have the series.
    pub comparisons: Vec<Comparison>,
    /// By case, compared series and square of a grid.
    #[serde(default)]
    pub interactions: Vec<Interaction>,
    /// By case, compared series, and value of each knob of a grid or a screen. Empty before rules 3.
    #[serde(default)]
    pub effects: Vec<super::Effect>,
    /// The same for each two such knobs.
    #[serde(default)]
    pub joint_effects: Vec<super::JointEffect>,
    /// By case, compared series and sweep or grid, for the cases that were timed to their end.
    #[serde(default)]
    pub rankings: Vec<Ranking>,
    /// By case, series and arm, for the cases that were timed to their end.
    pub arms: Vec<ArmValue>,
    /// Benchmarks that only one arm of a pair has.
    pub unmatched: Vec<Unmatched>,
    /// Metrics that only one of a variant and its base has, of a benchmark that both have.
    #[serde(default)]
    pub unmatched_metrics: Vec<UnmatchedMetric>,
    pub predictions: Vec<Prediction>,
    /// The step of each compared metric's clock, where it is known.
    pub resolutions: Vec<Resolution>,
    /// For each case and pair of clocks, the first scored visit with the widest bound.
    pub offsets: Vec<Offset>,
}

/// The `rules` of the results that this release writes.
pub const RULES: u32 = 3;

fn first_rules() -> u32 {
    1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Complete,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    pub task: Option<TaskId>,
    pub case: Option<String>,
    pub arm: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Warning {
    pub kind: WarningKind,
    pub case: Option<String>,
    /// Whole in itself: it names its case and arm. Its wording may change from release to release.
    pub message: String,
    /// What the message says, as data. Absent before rules 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remark: Option<super::Remark>,
}

/// What a visit or a task noticed, and a reader should know. It becomes a warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Caution {
    pub kind: WarningKind,
    /// It follows the name of the arm or the task, as in "left a process running".
    pub message: String,
    /// Of the command that failed at the head of a pipe, if that is what it tells of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

impl Caution {
    pub fn new(kind: WarningKind, message: impl Into<String>) -> Caution {
        Caution { kind, message: message.into(), exit_code: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    Caveat,
    NothingCompared,
    Control,
    ExitCodes,
    Stderr,
    Unverified,
    IdenticalArtifacts,
    Output,
    NoRatio,
    ClockOffset,
    Abandoned,
    Host,
    UnlikeNodes,
    Source,
    Reused,
    FixedOrder,
    TooFewRounds,
    Tracing,
    Harness,
    Drift,
    TwoModes,
    LayoutNotVaried,
    /// A command failed at the head of a pipe, or names one.
    Pipe,
    /// A variable that a command sets is overridden by another.
    Environment,
    Position,
    /// Something about the GPU bears on the times.
    Device,
    /// A benchmark was skipped, or a part of the project was not timed.
    LeftOut,
    /// The totals of a comparison show a change that its ranks miss.
    RareRuns,
    /// Under `same_output`, a variant's output is not its base's.
    ChangedOutput,
    /// Under a gate, a variant fails at the head of a pipe, and its base does not.
    FailedPipe,
}

impl WarningKind {
    /// Whether a warning of this kind keeps a gate from passing.
    pub fn holds_gate(self) -> bool {
        matches!(self, WarningKind::LeftOut | WarningKind::ChangedOutput | WarningKind::FailedPipe)
    }

    /// How many different messages of this kind are kept, where other kinds keep `usual`. A user
    /// needs the name of each benchmark that was not timed, to mend it or to exclude it.
    pub fn most_kept(self, usual: usize) -> usize {
        if self == WarningKind::LeftOut { 100 } else { usual }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ArmValue {
    pub case: String,
    pub benchmark: Option<String>,
    pub arm: String,
    pub metric: String,
    pub unit: String,
    /// The median of the visits' values.
    pub median: f64,
    /// The least of the visits' values.
    pub min: f64,
    /// The greatest of the visits' values.
    pub max: f64,
}

/// With the verdict `failed`, `rounds` and `wins` are 0 and every figure is null. Where any value is
/// 0 or less, so are the ratios, the estimate and the interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    pub exact: bool,
    pub arm: String,
    pub against: String,
    pub rounds: u32,
    /// The median of `arm` - `against` within each round.
    pub difference: Option<f64>,
    /// Over the ratios within each round.
    pub median_ratio: Option<f64>,
    pub min_ratio: Option<f64>,
    pub max_ratio: Option<f64>,
    /// The rounds in which `arm` is strictly better.
    pub wins: u32,
    /// The Hodges-Lehmann estimate of the ratio; for an exact metric, the ratio.
    pub estimate: Option<f64>,
    /// The signed-rank interval; for an exact metric, the ratio twice. The distribution is exact up
    /// to 200 units, and normal with a continuity correction beyond.
    pub interval: Option<[f64; 2]>,
    /// The sum of `arm`'s values over that of `against`. Where more is better it is the ratio of
    /// their harmonic means, which for rates is the ratio of the total times the other way round.
    #[serde(default)]
    pub total_ratio: Option<f64>,
    /// The one-sided p-value of the sign-flip test of `total_ratio` against `estimate`. Null where
    /// the two agree within the margin, or there is no interval.
    #[serde(default)]
    pub total_p: Option<f64>,
    /// Present where the totals show a change that the ranks miss. The verdict and the gate then
    /// go by this interval of `total_ratio`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_interval: Option<[f64; 2]>,
    pub verdict: Verdict,
    /// Where the gate is undecided for it, or else if it is inconclusive: about how many rounds
    /// would settle that.
    pub rounds_needed: Option<u64>,
    /// In place of `rounds_needed` where the spread is between replicas.
    #[serde(default)]
    pub replicas_needed: Option<u64>,
    /// The one-sided signed-rank bound on the loss, as a fraction like `fail_beyond`; below 0 for a
    /// gain. It has its look's whole error rate, which is not divided by `m`.
    #[serde(default)]
    pub loss_bound: Option<f64>,
    /// What it says to the gate, for a variant against its base.
    #[serde(default)]
    pub gate: Option<Gate>,
    /// The replicas that were its units.
    #[serde(default)]
    pub replicas: Option<u32>,
    /// With `relink`, the ratio of the steps' own binaries. It decides nothing.
    #[serde(default)]
    pub as_built: Option<f64>,
    /// In a study in slices, the ratio in the rounds that were run whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsliced: Option<f64>,
    /// For some pair of arms, the whole rounds of this case and metric all lie more than `margin` to one
    /// side of the sliced `median_ratio`. The row then has no interval, and is inconclusive.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub unsliced_disagrees: bool,
    /// The ratio in each replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replica_ratios: Vec<f64>,
    /// Where there is no ratio: the signed-rank interval of the differences.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference_interval: Option<[f64; 2]>,
    /// Where there is no ratio: the loss past what `fail_beyond` allows, in `unit`. First the near
    /// end of its interval, and then its one-sided bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excess: Option<[f64; 2]>,
    /// Under `replay.skip`: whether and how the change reaches the benchmark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub touch: Option<Box<super::Touch>>,
}

/// How a gate ends, from the least grave to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Passed,
    Undecided,
    Tripped,
}

/// Both times neither, over first times second. Above 1, the two knobs together raise the metric
/// more than their single effects predict. Where a value is 0 or less it has no figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Interaction {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub knobs: [String; 2],
    /// With neither knob turned, with the first, with the second, and with both.
    pub arms: [String; 4],
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

/// The arms of a sweep or a grid, with its base. All pairs of all rankings share an error rate of
/// their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Ranking {
    pub group: String,
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    /// From best to worst, by their estimates against the base, or their totals where rare runs count.
    pub arms: Vec<String>,
    /// Those that are not shown to be worse than some other.
    pub best: Vec<String>,
    /// Against the base, for each arm that is more than one knob away from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UnmatchedMetric {
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub arm: String,
    pub against: String,
    pub change: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    Equivalent,
    Inconclusive,
    Failed,
    /// The change cannot reach the benchmark, so there is no estimate.
    Untouched,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GeometricMean {
    pub metric: String,
    pub arm: String,
    pub against: String,
    /// Of the comparisons' estimates, or of the `total_ratio` of one that has a `total_interval`.
    pub ratio: f64,
    pub comparisons: u32,
}

/// A pair's change in one metric over all cases and benchmarks. These intervals share an error rate
/// of their own. It has no figures after any failure, or if a comparison has no ratio.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Overall {
    pub metric: String,
    pub arm: String,
    pub against: String,
    pub comparisons: u32,
    /// The geometric mean of the ratios that their verdicts go by.
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Unmatched {
    pub case: String,
    pub benchmark: String,
    pub arm: String,
    pub against: String,
    pub change: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// Only `arm` has it.
    Added,
    /// Only `against` has it.
    Removed,
}

/// One for each row of `arms` that has the model's metric and an arm with a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Prediction {
    pub case: String,
    pub benchmark: Option<String>,
    pub arm: String,
    pub metric: String,
    pub unit: String,
    pub predicted: f64,
    pub measured: f64,
    /// `measured` - `predicted`.
    pub residual: f64,
    pub tolerance: f64,
    /// Whether |`residual`| is at most `tolerance` * |`predicted`|.
    pub within: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Resolution {
    pub metric: String,
    /// One step of the clock or counter, in `unit`.
    pub step: f64,
    pub unit: String,
    /// The name of the clock, where it has one.
    pub clock: Option<String>,
    /// Steps a second, declared or measured.
    pub frequency: Option<f64>,
    /// The steps taken off each pair of readings, declared or measured.
    pub overhead: Option<u64>,
}

/// How far clock `to` is ahead of clock `from`, in raw counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Offset {
    pub case: String,
    pub from: String,
    pub to: String,
    /// Proven: the greatest `b2 - a3` and the least `b1 - a0`.
    pub bound: [i128; 2],
    /// The middle of the bound, rounded down. It assumes equal delays both ways.
    pub estimate: i128,
}

impl Comparison {
    /// A row with no figures.
    pub fn failed(plan: &Plan, case: &str, series: &Series, pair: &Pair) -> Comparison {
        Comparison {
            case: case.into(),
            benchmark: series.benchmark.clone(),
            metric: series.metric.as_str().into(),
            unit: series.unit.as_str().into(),
            better: series.better,
            exact: !series.is_noisy(plan),
            arm: pair.arm.as_str().into(),
            against: pair.against.as_str().into(),
            rounds: 0,
            difference: None,
            median_ratio: None,
            min_ratio: None,
            max_ratio: None,
            wins: 0,
            estimate: None,
            interval: None,
            total_ratio: None,
            total_p: None,
            total_interval: None,
            verdict: Verdict::Failed,
            rounds_needed: None,
            replicas_needed: None,
            loss_bound: None,
            gate: None,
            replicas: None,
            as_built: None,
            unsliced: None,
            unsliced_disagrees: false,
            replica_ratios: Vec::new(),
            difference_interval: None,
            excess: None,
            touch: series.touches.get(&pair.arm).cloned().map(Box::new),
        }
    }

    /// The ratio that the verdict goes by: `estimate`, or `total_ratio` where rare runs count.
    pub fn change(&self) -> Option<f64> {
        self.total_interval.and(self.total_ratio).or(self.estimate)
    }

    pub fn change_interval(&self) -> Option<[f64; 2]> {
        self.total_interval.or(self.interval)
    }

    /// Whether rare runs make the arm worse or better than it typically is, if they count.
    pub fn rare_runs(&self) -> Option<Verdict> {
        let raise = self.total_interval.and(self.total_ratio)? > self.estimate?;
        Some(if raise == (self.better == Better::Lower) { Verdict::Worse } else { Verdict::Better })
    }

    /// `loss_bound`, or the far end of the totals' interval where a cost lies in rare runs.
    pub fn greatest_loss(&self) -> Option<f64> {
        let totals = self.total_interval.filter(|_| self.rare_runs() == Some(Verdict::Worse));
        match (totals, self.better) {
            (Some([_, high]), Better::Lower) => Some(high - 1.0),
            (Some([low, _]), Better::Higher) => Some(1.0 - low),
            (None, _) => self.loss_bound,
        }
    }

    /// Whether it was timed to its end, and a value of 0 or less then kept it from a verdict.
    pub fn lacks_ratio(&self) -> bool {
        self.verdict == Verdict::Inconclusive && self.rounds > 0 && self.median_ratio.is_none()
    }
}
