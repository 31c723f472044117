//! Carries out a plan: exports the sources, runs the steps, and makes the visits, here or on Slurm.
//!
//! [`run::create`] makes a cohort for a plan, and [`run::drive`] takes it to its seal.

pub mod cache;
pub mod capture;
pub mod exec;
pub mod measure;
#[cfg(test)]
#[path = "../../../tests/support/mutation.rs"]
mod mutation;
pub mod packed;
mod provenance;
pub mod reach;
mod relink;
mod replay;
pub mod run;
mod scheduler;
pub mod source;
pub mod sys;
mod verify;

/// The runner starts its launcher, its workers and its stand-ins for linkers by running the current
/// executable again. This becomes one of those, never to return, if the process was started so.
pub fn serve_if_asked() {
    relink::serve_if_asked();
    sys::launcher::serve_if_asked();
    measure::native::serve_if_asked();
}
