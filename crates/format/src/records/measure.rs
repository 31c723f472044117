//! The part of `plan.json` that says what a visit runs, reads and checks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Command, Device, Function, TaskId, Text, is_default};

/// The output that holds a command's stdout without the lines of its readings.
pub const PRINTED: &str = "printed";
/// The output that lists the files that a command wrote in `scratch` paths, with their hashes.
pub const SCRATCH: &str = "scratch";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Measure {
    pub kind: Kind,
    /// Where the clock starts and stops: the manifest's words for `reported`, else oneknob's.
    pub boundary: String,
    pub format: Format,
    /// The metrics that get verdicts. Empty when the harness's main ones do.
    pub metrics: Vec<String>,
    /// The benchmarks that the command is asked for, and that get verdicts. Empty when all do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub benchmarks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    /// For `python`: the memory that the interpreters of other replicas may hold meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_memory_bytes: Option<u64>,
}

impl Measure {
    /// Whether the study is about this benchmark. What a command reports for no benchmark always counts.
    pub fn wants(&self, benchmark: Option<&str>) -> bool {
        let is_listed = |name| self.benchmarks.iter().any(|listed| listed == name);
        self.benchmarks.is_empty() || benchmark.is_none_or(is_listed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Process,
    Reported,
    Native,
    Python,
}

impl Kind {
    /// Whether a sample is a batch of calls.
    pub fn calls_in_batches(self) -> bool {
        matches!(self, Kind::Native | Kind::Python)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Lines,
    GoogleBenchmark,
    Go,
    Criterion,
    Libtest,
    PytestBenchmark,
    Jmh,
    Regex,
    ChromeTrace,
    /// The `lines` that `oneknob harness run` writes for a harness with no format of its own here.
    Harness,
}

impl Format {
    pub const ALL: [Format; 10] = {
        use Format::*;
        [
            Lines,
            GoogleBenchmark,
            Go,
            Criterion,
            Libtest,
            PytestBenchmark,
            Jmh,
            Regex,
            ChromeTrace,
            Harness,
        ]
    };
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Metric {
    /// Empty when none was declared.
    pub unit: String,
    pub better: Better,
    /// Every scored sample of an arm and case must be the same, and any difference is a verdict.
    pub exact: bool,
    pub from: MetricOrigin,
    /// How start and end readings become samples.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counter: Counter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Better {
    #[default]
    Lower,
    Higher,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum MetricOrigin {
    /// oneknob measures it: `wall`, `user`, `sys`, `max_rss`, `tsc`, `cycles`, `instructions` or
    /// `device`.
    BuiltIn,
    /// The command reports it.
    #[default]
    Reported,
    /// Each match of this regular expression on stdout or stderr is a sample.
    Pattern(String),
    /// Each event of a trace with this name, on this track if one is given, is a sample.
    Event { name: String, track: Option<String> },
    /// The size of this output in bytes.
    SizeOf(String),
    /// The size in bytes of a file of a step, as built. Each setup's `sized` has the path.
    SizeOfFile,
}

/// A sample is `(end >> shift) - (start >> shift) - overhead` steps, where the subtraction of start
/// wraps if `bits` is given. With a `frequency` and a unit of time, steps become that unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Counter {
    /// The steps that two readings in a row differ by.
    pub overhead: u64,
    /// The width of a raw reading, shifted-out bits included.
    pub bits: Option<u32>,
    pub shift: u32,
    /// Steps a second, after the shift.
    pub frequency: Option<f64>,
    /// The clock of every reading that does not name its own.
    pub clock: Option<String>,
}

/// One arm on one case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Setup {
    pub arm: String,
    pub subject: Subject,
    /// The CPUs that the measured process is pinned to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpus: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Box<Service>>,
    /// Every check of this arm and case, the implicit ones included.
    pub rules: Box<[Rule]>,
    /// By metric, the file of a step or a source whose size it is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sized: BTreeMap<String, String>,
    /// The id of the task that predicts the model's metric.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<TaskId>,
    /// Ids of the tasks that the subject, the service and the rules name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<TaskId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// For `process` and `reported`.
    Program(Program),
    Entry(Entry),
    Function(Function),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Program {
    pub command: Command,
    /// A file; a relative path starts at the command's directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Text>,
    /// Files that the command writes, from its directory. Each is an output by this name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// Runs untimed before each run of the command, in the same directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepare: Option<Box<Command>>,
    /// The same, after each run that succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conclude: Option<Box<Command>>,
    /// Its stdout is /dev/null.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discard_stdout: bool,
    pub exit_codes: Vec<i32>,
    /// The file or directory that a harness leaves its results in, if not the usual place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readings: Option<Text>,
}

/// A function in a shared library.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Entry {
    pub library: Text,
    pub call: CallFrom,
    /// The declared buffers. Only those that the call names are allocated.
    pub buffers: BTreeMap<String, Buffer>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Option<Text>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CallFrom {
    Manifest(Call),
    /// A JSON file that a step made, which holds a call.
    File(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub entry: String,
    pub args: Vec<Arg>,
    /// Buffers beyond the declared ones. Their files start at the directory of the call file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub buffers: BTreeMap<String, Buffer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Arg {
    Integer(i64),
    Buffer(String),
}

/// Has a `file`, or a `dtype` and a `shape`. An input with no file holds zeros.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Buffer {
    pub role: BufferRole,
    /// Its bytes are the payload; of a `.npy` file, those after the header.
    pub file: Option<String>,
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum BufferRole {
    #[default]
    Input,
    Output,
    Inout,
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Dtype {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Dtype::I8 | Dtype::U8 => 1,
            Dtype::F16 | Dtype::Bf16 | Dtype::I16 | Dtype::U16 => 2,
            Dtype::F32 | Dtype::I32 | Dtype::U32 => 4,
            Dtype::F64 | Dtype::I64 | Dtype::U64 => 8,
        }
    }
}

/// A server that runs, untimed, around each visit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Service {
    /// Its timeout is the time that the server has to get ready.
    pub command: Command,
    pub ready: Ready,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpus: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Ready {
    /// When the port accepts a connection.
    Port,
    /// When stdout or stderr matches this regular expression.
    Pattern(String),
    /// When this command, tried again and again, succeeds.
    Command(Command),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Rule {
    pub target: Target,
    pub check: Check,
    pub against: Against,
    /// A failure is a warning, and the visit counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warn: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// `stdout`, a declared file, a buffer or `result`. Checked after every visit.
    Output(String),
    /// A file under a step. Checked with the verify visit.
    Artifact(String),
}

impl Rule {
    /// The name of its target, if that is an output.
    pub fn output(&self) -> Option<&str> {
        match &self.target {
            Target::Output(name) => Some(name),
            Target::Artifact(_) => None,
        }
    }

    /// Whether another arm's rule makes the same kind of check of the same output, whose name may
    /// hold a knob.
    pub fn is_twin_of(&self, other: &Rule) -> bool {
        let is_of_baseline = matches!(self.against, Against::Baseline(_) | Against::SameRound(_));
        std::mem::discriminant(&self.check) == std::mem::discriminant(&other.check)
            && (self.target == other.target || is_of_baseline && self.against == other.against)
    }
}

/// What a target is held against. A check that needs nothing ignores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Against {
    /// The output of this name in the baseline's verify visit.
    Baseline(String),
    /// The output of this name in the baseline's visit of the same round.
    SameRound(String),
    /// The same output in this arm's own verify visit.
    Own,
    /// A file under a source or step: `expected`, or the baseline's artifact.
    File(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Bytes,
    Different,
    /// Nothing is demanded, but that an artifact exists.
    None,
    /// Equal shapes and lengths, and every element finite and within `atol + rtol * |expected|`.
    Numeric {
        atol: f64,
        rtol: f64,
        actual: Encoding,
        expected: Encoding,
    },
    /// A command that exits with 0.
    Checker(Box<Command>),
    /// Regular expressions over bytes, in which `^` and `$` match at every line.
    Patterns {
        contains: Vec<String>,
        lacks: Vec<String>,
    },
    /// At most this many lines of the listing differ: the larger of those removed and added.
    MaxChangedLines(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Little-endian elements with no header.
    Raw(Dtype),
    Npy,
    /// Numbers among other words, which must be equal.
    Text,
    /// Raw, with the type and shape that the visit records for the buffer.
    Buffer,
    /// What a Python function returned: `npy` if it starts as such a file does, and else `text`.
    Returned,
}

impl Encoding {
    /// What a file's extension says: `.npy`, an element type such as `.f32`, or else text.
    pub fn of_name(path: &str) -> Encoding {
        match path.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "npy" => Encoding::Npy,
            extension => {
                serde_json::from_value(extension.into()).map_or(Encoding::Text, Encoding::Raw)
            }
        }
    }
}
