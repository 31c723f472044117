//! `plan.json`: everything that a run needs from the manifest, with nothing left to infer.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Command, Measure, Metric, Setup, Subject, TaskId, Verdict, Version, is_default};
use crate::records::Digest;

/// The resolved plan, written before anything runs. A rerun executes these same bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Plan {
    pub schema: Version,
    pub name: String,
    pub question: Option<String>,
    /// What the manifest wants every report to warn of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    /// Benchmarks or modules that the study does not time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// Present in a study of profiles, whose benchmarks are functions and are compared by their
    /// differences alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explains: Option<Explains>,
    /// As declared. A run can lose it, and never gain it.
    pub qualification: Qualification,
    /// Each `--set KEY=VALUE`, as typed.
    pub overrides: Vec<String>,
    /// Each `--case`, as typed.
    pub case_filters: Vec<String>,
    /// Every knob at its baseline value.
    pub knobs: BTreeMap<String, Value>,
    /// The baseline, then variants, controls and references, each group by name.
    pub arms: Vec<Arm>,
    pub pairs: Vec<Pair>,
    /// The sweeps, grids and screens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
    pub measure: Measure,
    /// Declared and built-in metrics. A harness may report further ones.
    pub metrics: BTreeMap<String, Metric>,
    pub replay: Replay,
    pub analysis: Analysis,
    pub host: HostLimits,
    pub slurm: Slurm,
    pub model: Option<Model>,
    /// Variables that commands take from the caller; `*` stands for all. Values are not stored.
    pub pass_env: Vec<String>,
    /// The most that a command may write to one stream or output file. Absent for no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: super::Keep,
    pub tools: BTreeMap<String, Tool>,
    /// In the order in which they are timed.
    pub cases: Vec<Case>,
    /// Sources, then steps. A task comes after all that it needs.
    pub tasks: Vec<Task>,
}

impl Plan {
    /// Whether arms are compared by their ratio, where they have one. The weight of a function in a
    /// profile may well be 0 in one arm, so those are compared by their difference.
    pub fn compares_ratios(&self) -> bool {
        self.explains.is_none()
    }

    /// Whether its replicas are code layouts: its own, or those of the cohort that it explains.
    pub fn has_layouts(&self) -> bool {
        self.explains.as_ref().is_some_and(|it| it.layouts)
            || self.tasks.iter().any(|task| matches!(task.work, Work::Layout(_)))
    }

    /// A copy of all that does not grow with the size of the study.
    pub fn without_cases_and_tasks(&self) -> Plan {
        Plan {
            name: self.name.clone(),
            question: self.question.clone(),
            caveats: self.caveats.clone(),
            left_out: self.left_out.clone(),
            explains: self.explains.clone(),
            overrides: self.overrides.clone(),
            case_filters: self.case_filters.clone(),
            knobs: self.knobs.clone(),
            arms: self.arms.clone(),
            pairs: self.pairs.clone(),
            groups: self.groups.clone(),
            measure: self.measure.clone(),
            metrics: self.metrics.clone(),
            replay: self.replay.clone(),
            analysis: self.analysis.clone(),
            host: self.host.clone(),
            slurm: self.slurm.clone(),
            model: self.model.clone(),
            pass_env: self.pass_env.clone(),
            tools: self.tools.clone(),
            cases: Vec::new(),
            tasks: Vec::new(),
            ..*self
        }
    }

    /// The commands of the steps, and the measured ones with their services.
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        let steps = self.tasks.iter().filter_map(|task| match &task.work {
            Work::Step(step) => Some(&step.command),
            Work::Source(_) | Work::Layout(_) => None,
        });
        let setups = self.cases.iter().flat_map(Case::all_setups);
        steps.chain(setups.flat_map(|setup| {
            let measured = match &setup.subject {
                Subject::Program(program) => Some(&program.command),
                Subject::Entry(_) | Subject::Function(_) => None,
            };
            measured.into_iter().chain(setup.service.as_ref().map(|service| &service.command))
        }))
    }

    /// A directory that the cohort does not hold, and that something runs in or imports from.
    pub fn outside_directory(&self) -> Option<&super::Text> {
        let setups = self.cases.iter().flat_map(Case::all_setups);
        let of_functions = setups.filter_map(|setup| match &setup.subject {
            Subject::Function(function) => Some([&function.path, &function.cwd]),
            _ => None,
        });
        let all = self.commands().map(|command| &command.cwd).chain(of_functions.flatten());
        all.flatten().find(|directory| directory.cohort_path().is_none())
    }

    /// The position of an arm in `arms`, and so in every case's `setups`.
    pub fn arm_index(&self, name: &str) -> Option<usize> {
        self.arms.iter().position(|arm| arm.name == name)
    }

    /// Every knob at the value that it has in an arm.
    pub fn knobs_of(&self, arm: &str) -> BTreeMap<&str, &Value> {
        let named = |name: &str| self.arms.iter().find(|arm| arm.name == name);
        let lineage = std::iter::successors(named(arm), |arm| named(arm.against.as_ref()?));
        let changes = lineage.take(self.arms.len()).flat_map(Arm::changes);
        let changes = changes.map(|change| (&*change.knob, &change.to));
        let mut knobs = BTreeMap::new();
        for (knob, value) in changes.chain(self.knobs.iter().map(|(knob, value)| (&**knob, value)))
        {
            knobs.entry(knob).or_insert(value);
        }
        knobs
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Qualification {
    #[default]
    Diagnostic,
    Qualified,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Explains {
    /// The id of the cohort whose arms are profiled.
    pub cohort: Digest,
    /// The difference between them that it timed, in nanoseconds, if a profile can be set against that.
    pub difference: Option<f64>,
    /// The project's functions whose code differs between them, as far as that cohort shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// Whether the replicas are that cohort's code layouts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layouts: bool,
}

/// The value of a knob or of a case's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Value {
    Bool(bool),
    Integer(i64),
    Float(f64),
    String(String),
    List(Vec<Value>),
    /// A case's value with a `name` and further fields.
    Table(BTreeMap<String, Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::String(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::String(text)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Value {
        Value::List(items.into_iter().map(Into::into).collect())
    }
}

/// For people: a string is quoted, and a table goes by its name.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Bool(flag) => flag.fmt(f),
            Value::Integer(number) => number.fmt(f),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::String(text) => write!(f, "\"{text}\""),
            Value::List(items) => {
                write!(f, "[{}]", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
            }
            Value::Table(fields) => fields.get("name").map_or(Ok(()), |name| name.fmt(f)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Arm {
    pub name: String,
    pub role: ArmRole,
    /// The base of a variant or control.
    pub against: Option<String>,
    /// How a variant differs from its base.
    pub change: Option<Change>,
    /// The same where it turns several knobs at once, as a bundle or an arm of a screen does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bundle: Vec<Change>,
}

impl Arm {
    /// Each knob in which it differs from its base.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.change.iter().chain(&self.bundle)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ArmRole {
    Baseline,
    Variant,
    Control,
    Reference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Change {
    pub knob: String,
    pub from: Value,
    pub to: Value,
}

/// Two arms that are compared. Every ratio is `arm` / `against`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pair {
    pub arm: String,
    pub against: String,
    /// `variant` or `control` for such an arm against its base; else `reference`.
    pub role: ArmRole,
}

/// The arms of a sweep, a grid or a screen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Group {
    pub name: String,
    /// Its base, and then its own in the order written.
    pub arms: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub squares: Vec<Square>,
    /// Its arms are only some of the combinations of its knobs, so they are not ranked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_screen: bool,
}

/// Four arms of a grid, which tell whether two knobs interact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Square {
    pub knobs: [String; 2],
    /// With neither knob turned, with the first, with the second, and with both.
    pub arms: [String; 4],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Case {
    pub id: String,
    pub values: BTreeMap<String, Value>,
    /// One for each arm, in the order of the plan's `arms`. With replicas, those of the first.
    pub setups: Box<[Setup]>,
    /// The same for each further replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Box<[Setup]>>,
    /// With `relink`, the first replica once more, with the steps' own binaries.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub as_built: Box<[Setup]>,
    /// Where benchmarks may be skipped: for each arm, the task that writes its `reach.json`.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub reach: Box<[TaskId]>,
}

impl Case {
    /// The setups of a replica, from 1, or of a study that has none.
    pub fn setups_in(&self, replica: Option<u32>) -> &[Setup] {
        let further =
            replica.and_then(|replica| self.replicas.get(replica.checked_sub(2)? as usize));
        further.unwrap_or(&self.setups)
    }

    /// The setups of every replica, and those as built.
    pub fn all_setups(&self) -> impl Iterator<Item = &Setup> {
        self.setups.iter().chain(self.replicas.iter().flatten()).chain(&self.as_built)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Replay {
    pub order: Order,
    /// Null when `budget_ns` decides.
    pub rounds: Option<u32>,
    /// For each arm and case.
    pub budget_ns: u64,
    /// The fewest rounds that the budget makes, or that an early look comes after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_rounds: Option<u32>,
    /// The most rounds that the budget makes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rounds: Option<u32>,
    /// For each visit: runs of the command, or batches of native calls.
    pub samples: u32,
    /// Unscored visits of each arm before a case; 0 for `native`.
    pub warmup_visits: u32,
    /// `native` and `python`: the time spent on calls before the first sample.
    pub warmup_ns: u64,
    /// `native` and `python`: the least time that one batch of calls takes.
    pub sample_time_ns: u64,
    /// `native` and `python`: the fewest calls in a visit and in its warm-up, unless one call takes
    /// over a second. Absent for other kinds, and in plans of releases whose visits were shorter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_calls: Option<u32>,
    /// From the manifest, or drawn. Below 2^53.
    pub seed: u64,
    pub stop: Stop,
    /// The blocks go through so many in turn, and each is a unit of inference. At least 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip: super::Skip,
    /// The commands of a timed round run at once, and take turns for so long each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Each block is a seeded order and then its reverse.
    Mirrored,
    /// Each round is a seeded order of its own.
    Random,
    /// Every permutation, in lexicographic order over the plan's `arms`.
    All,
    /// These rounds, again and again.
    Listed(Vec<Vec<String>>),
}

impl Order {
    /// Whether chance has no part in it, so that the host may favour an arm.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Order::All | Order::Listed(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Fixed,
    /// A case may end early.
    Decided,
    /// Each benchmark of a case may end early by itself, and need not be reported from then on.
    Each,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Analysis {
    pub confidence: f64,
    pub margin: f64,
    pub fail_if: Vec<Verdict>,
    pub fail_beyond: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub undecided: Undecided,
    /// The gate does not pass if a rule that only warns tells a variant's output from its base's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub same_output: bool,
    /// The ids of the cases that no search may look at before its confirmation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holdout: Vec<String>,
}

impl Analysis {
    pub fn is_gated(&self) -> bool {
        !self.fail_if.is_empty() || self.fail_beyond.is_some()
    }
}

/// Whether a gate that ends undecided fails the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Undecided {
    #[default]
    Pass,
    Fail,
}

/// What a qualified run must stay within, in every case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HostLimits {
    /// The share of all CPU time that other processes may use.
    pub max_other_cpu: f64,
    /// The share of all CPU time that the hypervisor may withhold.
    pub max_steal: f64,
    pub max_swap_pages: u64,
    pub max_throttle_events: u64,
    pub allow_battery: bool,
}

impl Default for HostLimits {
    fn default() -> Self {
        HostLimits {
            max_other_cpu: 0.10,
            max_steal: 0.02,
            max_swap_pages: 0,
            max_throttle_events: 0,
            allow_battery: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Slurm {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub constraint: Option<String>,
    /// The time limit of each job.
    pub time_limit_ns: Option<u64>,
    /// As `sbatch --gpus` takes it.
    pub gpus: Option<String>,
    /// Further arguments of `sbatch`.
    pub args: Vec<String>,
}

/// A prediction for each arm and case: what the task in a setup's `model` printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Model {
    pub metric: String,
    /// The largest residual that counts as agreement, as a fraction of the prediction.
    pub tolerance: f64,
    /// A regular expression whose first group is the number. Without one, all of stdout is.
    pub pattern: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tool {
    /// As written: a name on `PATH`, or a path that starts at `/`, `~` or the manifest.
    pub path: String,
    pub sha256: Option<Digest>,
    pub version: Option<Command>,
}

/// As a tool's path, the oneknob that runs the plan.
pub const SELF: &str = "SELF";

/// One source or step, with the knobs and case keys that reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Task {
    /// Also the directory of its result: `sources/NAME/KEY` or `steps/NAME/KEY`. `KEY` is twelve
    /// hex digits that depend only on `bindings`.
    pub id: TaskId,
    /// The name of the source or step.
    pub name: String,
    /// `knob.K` and `case.K` with their values, `rebuild` with a control arm's name, and the number of
    /// a replica as `replica`, as `layout`, or as `after_layout` where it needs a layout.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bindings: BTreeMap<String, Value>,
    /// Ids of the tasks that must finish first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<TaskId>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Source(Source),
    Step(Step),
    Layout(Layout),
}

/// The result of a step, with each program and library that it linked laid out anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Layout {
    /// The id of the step's own task.
    pub of: TaskId,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Source {
    pub origin: Origin,
    /// Applied in this order. Paths start at the manifest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<String>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub limits: Expansion,
}

/// What a tar may expand to, where that is not the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Expansion {
    /// In bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_entries: Option<u64>,
}

/// Where a source comes from. Paths start at the manifest. In a stored plan the home directory is
/// `~` and a URL has no password.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Path {
        path: String,
        sha256: Option<Digest>,
        exclude: Vec<String>,
    },
    Git {
        repository: String,
        rev: String,
    },
    /// Only `oneknob pin` accepts an archive with no hash.
    Archive {
        location: String,
        sha256: Option<Digest>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Step {
    pub command: Command,
    /// The id of the task whose files the step starts with, in a private copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<TaskId>,
    /// Paths or globs to keep; absent to keep everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Vec<String>>,
    /// Paths that later commands may write, and that are dropped at the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<String>,
    /// Paths or globs of intermediate files, which are not kept. With the cache, it also turns on ccache.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incremental: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclusive: bool,
    /// Its links are recorded, for the layouts that are made of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub relink: bool,
    /// Regular expressions, in which `^` and `$` match at every line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stdout_contains: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stdout_lacks: Vec<String>,
}
