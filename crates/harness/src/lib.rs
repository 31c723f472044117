//! Benchmark harnesses: finding a project's benchmarks, building and running them, and reading what
//! they report.
//!
//! Each harness is a folder under `harnesses` that implements [`Harness`], and a line in that module.

mod cargo;
mod cpp;
pub mod detect;
pub mod drive;
pub mod harnesses;
mod interface;
#[cfg(test)]
#[path = "../../../tests/support/mutation.rs"]
mod mutation;
mod others;
pub mod programs;
pub mod project;
pub mod python;
mod python_project;
pub mod readings;
pub mod source_text;

pub use cargo::{recorded_start, workspace_root};
pub use interface::{Edit, Harness, Toolchain};
