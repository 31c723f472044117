//! Reads the cohorts that oneknob stores.
//!
//! A cohort is a directory with all the evidence of one performance study: its manifest, its plan, every
//! sample, the results, and a provenance file that holds the hash of each other file. Open one with
//! [`Cohort::open`](cohort::Cohort::open), and read it through [`Sealed`](sealed::Sealed), which checks each
//! record against that hash first. The types of the records are in [`records`].
//!
//! ```no_run
#![doc = include_str!("../examples/read_cohort.rs")]
//! ```
//!
//! Every cohort that a release has stored can be read. Reading is no audit: `oneknob audit` also
//! recomputes the figures from the samples.
//!
//! The other modules hold what all parts of oneknob share, and may change in any release.

pub mod cohort;
pub mod counters;
pub mod error;
pub mod parallel;
pub mod privacy;
pub mod records;
pub mod remarks;
pub mod sealed;
pub mod text;
pub mod units;
