//! What a cohort's files hold. These types are the stored format: their doc comments become the
//! JSON Schemas, and a released field never changes its meaning.
//!
//! Paths are relative to the cohort, with `/` between their parts. Times are in nanoseconds.

mod ablation;
mod bisection;
mod claim;
mod command;
mod digest;
mod effects;
mod gpu;
mod id;
mod journal;
mod kept;
mod ledger;
mod measure;
pub mod older;
mod outside;
mod plan;
mod python;
mod reach;
mod relinked;
mod remark;
mod rerun;
mod results;
mod schedule;
#[cfg(test)]
mod schemas;
mod seal;
mod search;
mod trial;
mod tuning;

pub use ablation::*;
pub use bisection::*;
pub use claim::*;
pub use command::*;
pub use digest::{Digest, Hasher, IdPrefix, hash_file, hash_stream};
pub use effects::*;
pub use gpu::*;
pub use id::TaskId;
pub use journal::*;
pub use kept::*;
pub use ledger::*;
pub use measure::*;
pub use outside::*;
pub use plan::*;
pub use python::*;
pub use reach::*;
pub use relinked::*;
pub use remark::*;
pub use rerun::*;
pub use results::*;
pub use schedule::*;
pub use seal::*;
pub use search::*;
pub use trial::*;
pub use tuning::*;

use serde::{Deserialize, Serialize};

/// The version of the format, which every JSON document carries as `"schema"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u64", try_from = "u64")]
pub struct Version;

impl From<Version> for u64 {
    fn from(_: Version) -> u64 {
        1
    }
}

impl TryFrom<u64> for Version {
    type Error = String;

    fn try_from(version: u64) -> Result<Self, String> {
        match version {
            1 => Ok(Version),
            _ => Err(format!("format {version} needs a newer oneknob; this one reads format 1")),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Gives an enum the names that it has in files, for use in messages and reports.
macro_rules! display_as_stored {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_stored!(
    Agreement,
    ArmRole,
    ArtifactRole,
    Better,
    BufferRole,
    Dtype,
    DrillOutcome,
    ExecutorKind,
    Format,
    Gate,
    Keep,
    Kind,
    Qualification,
    RunStatus,
    Stage,
    TaskStatus,
    Verdict,
    VisitStatus
);
