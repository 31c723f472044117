//! A host's GPUs, and their state during a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Visit;
use crate::records::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gpu {
    /// Tells two cards of one model apart without naming them.
    pub id: Digest,
    pub name: String,
    pub driver: String,
    /// The latest version of CUDA that the driver serves.
    pub cuda: Option<String>,
}

/// One GPU after a block. What its driver does not tell is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GpuState {
    pub sm_mhz: Option<f64>,
    pub memory_mhz: Option<f64>,
    pub celsius: Option<f64>,
    pub watts: Option<f64>,
    /// Why its clocks are held down, as NVML's mask of clock event reasons.
    pub reasons: Option<u64>,
}

impl GpuState {
    /// The reasons that slow it down. Being idle, and clocks that someone has set, are none.
    pub fn throttled_by(&self) -> impl Iterator<Item = &'static str> {
        const SLOWDOWNS: [(u64, &str); 6] = [
            (0x4, "its power cap"),
            (0x8, "a slowdown of its hardware"),
            (0x10, "the other GPUs of its sync boost group"),
            (0x20, "its temperature, through the driver"),
            (0x40, "its temperature, through the hardware"),
            (0x80, "its power supply's brake"),
        ];
        let mask = self.reasons.unwrap_or(0);
        SLOWDOWNS.into_iter().filter(move |(bit, _)| mask & bit != 0).map(|(_, words)| words)
    }
}

/// Versions by name, such as those of `python`, `torch` and `cuda runtime`.
pub type Software = BTreeMap<String, String>;

/// By arm, what these visits found. Versions that differ between cases are listed.
pub fn software_of<'a>(verified: impl Iterator<Item = &'a Visit>) -> BTreeMap<String, Software> {
    let mut arms: BTreeMap<String, Software> = BTreeMap::new();
    for visit in verified {
        for (name, version) in &visit.software {
            let known =
                arms.entry(visit.arm.to_string()).or_default().entry(name.clone()).or_default();
            if !known.split("; ").any(|it| it == version) {
                *known += &format!("{}{version}", if known.is_empty() { "" } else { "; " });
            }
        }
    }
    arms
}
