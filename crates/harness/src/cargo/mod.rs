//! What the harnesses that cargo builds have in common.

mod build;
mod workspace;

pub use build::{build, recorded_start};
pub use workspace::{has_gated_target, prepare, takes, workspace_root};
