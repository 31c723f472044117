//! Benchmark harnesses.

pub mod drive;
#[cfg(test)]
#[path = "../../../tests/support/mutation.rs"]
mod mutation;
pub mod programs;
pub mod python;
pub mod readings;
