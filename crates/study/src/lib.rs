//! From a manifest to a plan, and from a plan and its visits to results. Nothing here reads a file or
//! starts a process.

pub mod analysis;
pub mod manifest;
pub mod plan;
pub mod search;
