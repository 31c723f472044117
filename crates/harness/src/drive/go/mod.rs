//! Go's `testing` benchmarks.

mod build;
mod visit;

pub use build::{build, has_benchmark};
pub use visit::visit;
