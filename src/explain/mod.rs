//! Saying which functions account for a difference.
//!
//! That takes an ordinary study, which [`study`] drafts. Its one step copies two arms' builds out of
//! the parent cohort, and its command makes one of the parent's visits under a profiler and reports
//! each function as a benchmark. [`probe`] does both.

mod choice;
mod go_calls;
mod go_inlining;
mod names;
mod pace;
mod perf;
mod perf_data;
mod pilot;
pub mod probe;
mod profiler;
mod project;
mod stacks;
pub mod study;

pub use choice::{Flags, choose};
pub use profiler::Profiler;

use oneknob_format::records::Digest;
use serde::{Deserialize, Serialize};

/// What is profiled, and how.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProfileSpec {
    /// Where the parent lies, with the home directory as `~`.
    pub parent: String,
    pub id: Digest,
    pub case: String,
    /// The base, and then the arm.
    pub arms: [String; 2],
    pub replicas: Option<u32>,
    /// The steps' own programs are profiled, and no layouts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_built: bool,
    pub profiler: Profiler,
    /// perf's samples a second.
    pub frequency: u32,
    /// The profiler does more to find callers: perf unwinds copies of the stack, and Callgrind keeps
    /// longer chains.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwinds: bool,
    /// Go's inlined functions go by their own names. Studies of earlier releases lack this.
    #[serde(default)]
    pub names_inlined: bool,
    /// Where a harness or a worker decides how often the code runs.
    pub iteration: Option<Iteration>,
    /// Added to the command.
    pub args: Vec<String>,
    /// Those whose own part is reported. They are fixed before the first scored visit.
    pub functions: Vec<String>,
    /// Likewise those that are reported with all that they call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inclusive: Vec<String>,
}

/// The series that tells how long one iteration took.
#[derive(Clone, Serialize, Deserialize)]
pub struct Iteration {
    pub benchmark: Option<String>,
    pub metric: String,
    /// The nanoseconds in its unit.
    pub unit_ns: f64,
}
