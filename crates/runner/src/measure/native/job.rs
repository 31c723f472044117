//! What the runner and its worker tell each other, through two files in the worker's directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oneknob_format::error::Error;
use oneknob_format::records::{Arg, BufferRole, Dtype, NativeSeen, Reading, VisitStatus};
use serde::{Deserialize, Serialize};

pub const JOB: &str = "job.json";
/// Written last, so a worker that leaves none did not finish.
pub const REPORT: &str = "report.json";
/// A link whose target is the `errno` with which the worker could not read or write its own files.
pub const TROUBLE: &str = "trouble";
pub const MOST_ARGS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub library: PathBuf,
    pub entry: String,
    pub args: Vec<Arg>,
    /// Exactly those that `args` name.
    pub buffers: BTreeMap<String, Payload>,
    pub warmup_ns: u64,
    pub sample_time_ns: u64,
    pub samples: u32,
    /// In the timed batches and in the warm-up, unless a call takes over a second.
    pub min_calls: u32,
    /// The built-in metrics to take.
    pub metrics: Vec<String>,
}

/// A buffer with nothing left to infer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub role: BufferRole,
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<u64>>,
    pub bytes: u64,
    /// A file, and where the payload starts in it.
    pub file: Option<(PathBuf, u64)>,
    /// Decides the address. A declared buffer has the same one in every arm.
    pub slot: usize,
    /// Whether the entry may leave elements of this output unwritten.
    pub partial: bool,
}

impl Payload {
    pub fn is_result(&self) -> bool {
        matches!(self.role, BufferRole::Output | BufferRole::Inout)
    }

    pub fn element_bytes(&self) -> usize {
        self.dtype.map_or(1, Dtype::bytes)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Absent if the entry was never called.
    pub seen: Option<NativeSeen>,
    /// The timestamp counter around each batch.
    pub ticks: Vec<Reading>,
    /// The events in each batch, by metric.
    pub counts: BTreeMap<String, Vec<u64>>,
    /// The files that hold the results, by buffer: those of the first batch, then of each batch
    /// that gave others.
    pub results: Vec<BTreeMap<String, PathBuf>>,
    pub fault: Option<Fault>,
}

/// Why a visit failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    pub status: VisitStatus,
    pub why: Error,
}

impl Fault {
    pub fn new(status: VisitStatus, why: impl Into<Error>) -> Fault {
        Fault { status, why: why.into() }
    }

    pub fn not_started(why: impl Into<Error>) -> Fault {
        Fault::new(VisitStatus::NotStarted, why)
    }
}

/// A file's name, for messages: its directory is a hash that tells a reader nothing.
pub fn name_of(path: &Path) -> std::path::Display<'_> {
    path.file_name().map_or(path, Path::new).display()
}
