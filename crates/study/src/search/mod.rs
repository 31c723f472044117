//! The searches. Each is a pure rule: the record so far goes in, and the next probe or the end comes out.
//!
//! A rule walks its search from the start, and takes each answer from the record. The first question
//! that the record cannot answer is the next probe, so a resumed search needs no other state.

pub mod ablate;
pub mod bisect;
mod observe;
#[cfg(test)]
mod simulation;
pub mod study;
pub mod trial;
pub mod tune;

pub use observe::{link, pick};

/// How much more a probe may spend when it is tried again.
const HARDER: u32 = 4;

pub enum Next<P, E> {
    Probe(P),
    End(E),
}
