//! What the runner and a Python worker tell each other: one line of JSON for each.

use std::collections::BTreeMap;

use oneknob_format::records::{Value, VisitStatus};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request<'a> {
    Load(Load<'a>),
    Visit(Order),
}

/// Drops the case before, and imports the functions of this one.
#[derive(Serialize)]
pub struct Load<'a> {
    pub case: &'a str,
    pub path: Option<String>,
    pub entry: &'a str,
    pub kwargs: BTreeMap<&'a str, Value>,
    pub setup: Option<&'a str>,
    /// With the case's keys.
    pub setup_kwargs: BTreeMap<&'a str, Value>,
    pub mutates: bool,
    /// The garbage collector is left on.
    pub gc: bool,
    pub cuda: bool,
}

/// Times some batches, and makes a checked call. The first one of a case prepares it as well.
#[derive(Serialize)]
pub struct Order {
    pub env: BTreeMap<String, String>,
    pub samples: u32,
    pub sample_time_ns: u64,
    pub warmup_ns: u64,
    /// In the visit and in the warm-up, unless a call takes over a second.
    pub min_calls: u32,
    /// Some arm of the case waits for the GPU.
    pub unblocked: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub fault: Option<Fault>,
    /// The worker's process group, the most memory that it has held, and its CPU time so far.
    pub group: i32,
    pub memory: u64,
    pub cpu_ns: u64,
    /// After a load: it has imported something that compiles, which may take minutes.
    pub compiles: bool,
    /// After a load: the interpreter itself, which a shim may have started.
    pub executable: std::path::PathBuf,
    /// For each checked call a file in the worker's directory, unless it gave the same as the last.
    pub results: Vec<Option<String>>,
    /// Without what only the first visit of a case does.
    pub elapsed_ns: u64,
    pub calls: u64,
    pub batch_ns: Vec<u64>,
    pub device_ns: Vec<u64>,
    pub blocked: bool,
    pub waits: bool,
    pub software: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Fault {
    pub status: VisitStatus,
    pub message: String,
    /// Empty for none.
    pub help: String,
    #[serde(default)]
    pub traceback: String,
}
