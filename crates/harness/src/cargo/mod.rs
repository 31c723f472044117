//! What the harnesses that cargo builds have in common.

mod build;
mod workspace;

pub use build::{build, recorded_start};
pub use workspace::{prepare, prepare_bench_targets, takes, workspace_root};
