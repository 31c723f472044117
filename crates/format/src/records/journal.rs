//! `visits.jsonl`: what every visit observed, in the order that it happened.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Better, BufferRole, Caution, Dtype, GpuState, Placement, PythonSeen, Software, Version,
    is_default,
};
use crate::records::Digest;

/// One line of the journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Record {
    Visit(Box<Visit>),
    Event(EventLine),
}

impl Record {
    /// Nearly every line is a visit, so this is much quicker than an untagged `Deserialize`.
    pub fn parse(line: &[u8]) -> serde_json::Result<Record> {
        serde_json::from_slice(line)
            .map(Record::Visit)
            .or_else(|error| serde_json::from_slice(line).map(Record::Event).map_err(|_| error))
    }

    pub fn case(&self) -> &str {
        match self {
            Record::Visit(visit) => &visit.case,
            Record::Event(line) => match &line.event {
                Event::Abandon(abandon) => &abandon.case,
                Event::Host(used) => &used.case,
                Event::Reached(reached) => &reached.case,
            },
        }
    }
}

impl From<Event> for Record {
    fn from(event: Event) -> Record {
        Record::Event(EventLine { schema: Version, event })
    }
}

/// Samples by metric.
pub type Samples = BTreeMap<String, Vec<f64>>;

/// Stored files by the name of the output.
pub type Outputs = BTreeMap<String, Blob>;

/// One arm on one case, once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Visit {
    pub schema: Version,
    pub stage: Stage,
    pub case: String,
    pub arm: String,
    /// From 1, in a study that has replicas. Each has a verify round; the first has the warm-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<u32>,
    /// From 0 in each stage. Verify and warm-up rounds take the arms in the plan's order.
    pub round: u32,
    /// From 0 in each round.
    pub position: u32,
    /// The number of times that something of this case had been abandoned before.
    pub attempt: u32,
    pub status: VisitStatus,
    pub samples: Samples,
    /// For a harness that names its benchmarks: their samples, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub benchmarks: BTreeMap<String, Samples>,
    /// What a harness says of its own metrics. Kept for verify visits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, Described>,
    /// The raw readings behind each sample of a counter, by metric.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<String, Vec<Reading>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub round_trips: Vec<RoundTrip>,
    /// How long the measured processes ran, with what had to run around them.
    pub elapsed_ns: u64,
    /// In a round in slices, how many its runs had. Its times are then those that it was charged for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slices: Option<u64>,
    /// What it has shown that keeps its command from being timed in slices, as in "waits for a disk".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_for_slices: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// Why the visit failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Each is stored as `outputs/SHA256`, unless it is empty.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: Outputs,
    /// Where a visit ran its command several times: the later outputs that differ from the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_outputs: Vec<Outputs>,
    /// The files that a harness wrote its results to, stored like outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub raw: Vec<Blob>,
    /// What was written to stderr, stored as `logs/visits/SHA256`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Box<NativeSeen>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Box<PythonSeen>>,
    /// The versions of an interpreter, of its frameworks and of CUDA. Kept for the first verify round.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub software: Software,
    /// The GPUs in use, just after the last visit of a block; at most once a second.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuState>,
    /// What checks found that the hashes alone do not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cautions: Vec<Caution>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Box<Placement>>,
}

impl Visit {
    /// Whether it is in the first verify round, which shows what a command reports and how long it takes.
    pub fn is_first(&self) -> bool {
        self.stage == Stage::Verify && self.round == 0
    }

    /// Whether it is in a later verify round, which only shows that a replica works, and so may be brief.
    pub fn is_check(&self) -> bool {
        self.stage == Stage::Verify && self.round > 0
    }

    /// What `results.json` says of it, if it has failed.
    pub fn failure(&self) -> super::Failure {
        // A search would take the arm for one that does not work, and go on without it.
        let may_be_of_slices = self.status == VisitStatus::NotForSlices || self.slices.is_some();
        super::Failure {
            task: None,
            case: Some(self.case.clone()),
            arm: Some(self.arm.clone()).filter(|_| !may_be_of_slices),
            message: self.error.clone().unwrap_or_default(),
        }
    }

    /// Every list of samples, with its benchmark and its metric.
    pub fn series(&self) -> impl Iterator<Item = (Option<&str>, &str, &[f64])> {
        let named = self.benchmarks.iter().map(|(name, samples)| (Some(name.as_str()), samples));
        [(None, &self.samples)].into_iter().chain(named).flat_map(|(benchmark, samples)| {
            samples.iter().map(move |(metric, values)| (benchmark, metric.as_str(), &values[..]))
        })
    }

    pub fn samples_of(&self, benchmark: Option<&str>, metric: &str) -> Option<&[f64]> {
        let samples = benchmark.map_or(Some(&self.samples), |name| self.benchmarks.get(name))?;
        samples.get(metric).map(Vec::as_slice).filter(|values| !values.is_empty())
    }

    /// Whether it names a series, if only to say that it has no finite value.
    pub fn mentions(&self, benchmark: Option<&str>, metric: &str) -> bool {
        let samples = benchmark.map_or(Some(&self.samples), |name| self.benchmarks.get(name));
        samples.is_some_and(|samples| samples.contains_key(metric))
    }

    /// Every file that is stored as an output for this visit.
    pub fn stored_outputs(&self) -> impl Iterator<Item = Blob> {
        let outputs =
            [&self.outputs].into_iter().chain(&self.other_outputs).flat_map(Outputs::values);
        let listings = self.checks.iter().flat_map(|finding| match &finding.found {
            Found::Listing { listing, against, .. } => vec![listing, against],
            Found::Disassembly(listing) => vec![listing],
            _ => Vec::new(),
        });
        outputs.chain(&self.raw).chain(listings).copied().filter(|blob| blob.bytes > 0)
    }

    /// Its stored outputs and logs, each with its path in the cohort.
    pub fn stored_files(&self) -> impl Iterator<Item = (String, Blob)> {
        let outputs = self.stored_outputs().map(|blob| (output_path(blob.sha256), blob));
        outputs.chain(self.logs.iter().map(|log| (visit_log_path(log.sha256), *log)))
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Verify,
    Warmup,
    /// The steps' own binaries, timed before their layouts in the orders of the first rounds. If
    /// that is cut short it starts over.
    AsBuilt,
    /// In a study in slices, the first rounds once more as whole runs. It starts over in the same way.
    Unsliced,
    Replay,
}

impl Stage {
    /// Whether its rounds are made in slices, in a study that has them.
    pub fn can_be_sliced(self) -> bool {
        matches!(self, Stage::AsBuilt | Stage::Replay)
    }
}

/// The rounds of the stage `as_built`.
pub const AS_BUILT_ROUNDS: u32 = 8;
/// The rounds of the stage `unsliced`. By chance, all lie on one side of the truth once in 128 times.
pub const UNSLICED_ROUNDS: u32 = 8;

/// How a visit ended. A case has no visit after one that is not `ok`, but for the rest of that
/// round in the verify stage, or where a rule waits for the baseline's visit of the same round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum VisitStatus {
    #[default]
    Ok,
    /// The command, or a native entry's library, call file or buffer, could not be loaded.
    NotStarted,
    /// With a code that is not among `exit_codes`.
    Exited,
    /// A signal ended it.
    Crashed,
    Timeout,
    /// It wrote more than `max_output_bytes` to one place.
    TooMuchOutput,
    /// It left a process running.
    Leftover,
    /// Its `prepare` or its `conclude` did.
    PrepareFailed,
    ServiceFailed,
    /// A reading is missing, malformed or impossible. A time of 0 or less is, but for the built-in
    /// `user` and `sys`.
    BadReading,
    /// An output file, or an element of an output buffer, was never written.
    MissingOutput,
    /// The library lacks the entry, or something that the entry needs.
    MissingSymbol,
    /// A native entry wrote before or past a buffer.
    BrokenGuard,
    /// A function wrote to one of its inputs.
    ChangedInput,
    /// A rule did not hold.
    CheckFailed,
    /// The study is timed in slices, and the command cannot be. That is no fault of its arm.
    NotForSlices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Blob {
    pub sha256: Digest,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Described {
    pub unit: String,
    pub better: Better,
    /// Whether it gets verdicts when the manifest names no metric.
    pub main: bool,
}

/// A pair of raw counter values. If their clocks differ, the estimate of the offset between them,
/// from this visit's round trips, is first taken off `end`. Where no round trip goes from the start's
/// clock to the end's, the estimate for the other way is added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reading {
    pub start: u64,
    pub end: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_clock: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_clock: Option<String>,
    /// Its sample is among this benchmark's, and not in the visit's `samples`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<String>,
}

/// Clock `from` sends at `a0`; clock `to` receives at `b1` and replies at `b2`; `from` receives at `a3`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RoundTrip {
    pub from: String,
    pub to: String,
    pub a0: u64,
    pub b1: u64,
    pub b2: u64,
    pub a3: u64,
}

/// What the worker of a native visit saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NativeSeen {
    /// The calls in each timed batch.
    pub calls: u64,
    /// The time of each batch. A `wall` sample is this over `calls`.
    pub batch_ns: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tsc: Option<Tsc>,
    /// Every buffer that the call names, after the last call.
    pub buffers: BTreeMap<String, BufferSeen>,
}

/// The CPU's timestamp counter. A `tsc` sample is a batch's reading, less `overhead`, over `calls`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tsc {
    pub overhead: u64,
    /// Ticks a second, measured against the monotonic clock.
    pub frequency: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BufferSeen {
    pub role: BufferRole,
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<u64>>,
    pub bytes: u64,
    /// The hash of an input's payload. Outputs and inouts are among the visit's outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    /// The hash of the 4096 bytes before the payload, which were filled with `(167 * i + 89) % 251`.
    pub guard_before: Digest,
    /// The same for the 4096 bytes after it.
    pub guard_after: Digest,
}

pub const GUARD_BYTES: usize = 4096;

/// What an intact guard holds.
pub fn guard_pattern() -> [u8; GUARD_BYTES] {
    std::array::from_fn(|i| ((167 * i + 89) % 251) as u8)
}

/// The outcome of one rule, bound to the bytes that it judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    /// An index into the setup's `rules`.
    pub rule: u32,
    pub sha256: Digest,
    pub against_sha256: Option<Digest>,
    pub found: Found,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// The checker's receipt. Null if it did not exit by itself.
    ExitCode(Option<i32>),
    Numeric {
        elements: u64,
        /// Those that are out of tolerance or not finite.
        mismatches: u64,
        /// The largest absolute difference between two finite elements.
        max_error: f64,
    },
    /// Both sides as text, stored like outputs: a text file as it is, an object file disassembled.
    /// Recorded for `max_changed_lines`, and for any artifact that has a listing and a counterpart.
    Listing {
        listing: Blob,
        against: Blob,
        changed_lines: u64,
        /// Counting stopped at `changed_lines`, which is past the rule's bound.
        #[serde(default, skip_serializing_if = "super::is_default")]
        at_least: bool,
    },
    /// The listing of machine code in which patterns were searched, stored like an output.
    Disassembly(Blob),
    /// Under `same_output`, the lines in which two outputs differ. The first eight set bits 0 to 7,
    /// and the last eight of the rest set bits 15 down to 8. Line n between them, counted from 0,
    /// sets bit 16 + n modulo 16. A line that only one of them has differs.
    UnlikeLines(u32),
    /// A rule that only warns did not hold, for this reason.
    Warning(String),
}

/// A line that is not a visit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EventLine {
    pub schema: Version,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Abandon(Abandon),
    Host(HostUse),
    Reached(Box<super::Reached>),
}

/// Takes back visits of one case, none of which failed, so that they run again as a new attempt.
/// It covers the earlier visits of `stage` from `round` on, and for `replay` all warm-up visits
/// may be made again. `round` starts an unfinished block, or is 0 where a cluster restarts a case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Abandon {
    pub case: String,
    /// `verify` or `replay`.
    pub stage: Stage,
    pub round: u32,
    /// The attempt that ends here.
    pub attempt: u32,
    pub reason: String,
}

/// What the host did during some blocks of a case, as totals. The records of a case add up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HostUse {
    pub case: String,
    /// The time that passed, times the number of CPUs. 0 where the host does not tell its CPU use.
    pub cpu_ns: u64,
    /// All CPU time that was used, less oneknob's own and that of its commands. Coarse clocks can
    /// make it negative.
    pub other_cpu_ns: i64,
    pub steal_ns: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub swap_pages: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttle_events: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_battery: bool,
}

impl HostUse {
    pub fn add(&mut self, more: &HostUse) {
        self.cpu_ns = self.cpu_ns.saturating_add(more.cpu_ns);
        self.other_cpu_ns = self.other_cpu_ns.saturating_add(more.other_cpu_ns);
        self.steal_ns = self.steal_ns.saturating_add(more.steal_ns);
        self.swap_pages = self.swap_pages.saturating_add(more.swap_pages);
        self.throttle_events = self.throttle_events.saturating_add(more.throttle_events);
        self.on_battery |= more.on_battery;
    }
}

/// The CPU time by which a case or a run may exceed a limit, since the kernel counts in ticks of 10 ms.
pub const HOST_SLACK_NS: f64 = 30e6;

/// The directories of what visits store under its hash.
pub const OUTPUTS: &str = "outputs";

pub const VISIT_LOGS: &str = "logs/visits";

/// Where a visit's output with this hash is stored.
pub fn output_path(sha256: Digest) -> String {
    format!("{OUTPUTS}/{sha256}")
}

/// Where a visit's stderr with this hash is stored.
pub fn visit_log_path(sha256: Digest) -> String {
    format!("{VISIT_LOGS}/{sha256}")
}
