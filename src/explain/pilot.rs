//! Profiling each arm twice, to choose the functions that the study follows.
//!
//! The pilot's samples count for nothing after that, so choosing by them biases no interval.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use oneknob_report::functions::{CALLERS_MISSING, MOST_MISSING};

use super::project::Project;
use super::stacks::Stacks;
use super::{ProfileSpec, Profiler, probe};

/// A function that takes less of a visit than this is seldom sampled at all.
const LEAST_SHARE: f64 = 0.002;

pub struct Pilot {
    /// Two profiles of the base, and then two of the arm.
    profiles: [Stacks; 4],
    is_counted: bool,
    /// The project's functions, each with whether its code is known to differ.
    ours: BTreeMap<String, bool>,
}

impl Pilot {
    /// Works in `dir`, and sets `spec.unwinds` if the project's functions need that.
    pub fn run(project: &Project, spec: &mut ProfileSpec, dir: &Path) -> Result<Pilot> {
        spec.profiler.admit(dir)?;
        probe::take(ProfileSpec { replicas: None, ..spec.clone() }, dir)?;
        let (arms, replica) = (spec.arms.clone(), spec.replicas.map(|_| 1));
        let visit = |side: usize| probe::visit(dir, &arms[side], replica).map(|(_, stacks)| stacks);
        let mut base = visit(0)?;
        if needs_unwinding(project, spec.profiler, &base) {
            spec.unwinds = true;
            probe::start_unwinding(dir)?;
            base = visit(0)?;
        }
        let [arm, arm_again, base_again] = [visit(1)?, visit(1)?, visit(0)?];
        let profiles = [base, base_again, arm, arm_again];
        let is_counted = spec.profiler == Profiler::Callgrind;
        // Callgrind loses track of callers when Go switches between its stacks.
        let is_confused = is_counted && profiles.iter().any(|it| !it.go_programs().is_empty());
        let ours = if is_confused { BTreeMap::new() } else { project.functions(&profiles)? };
        Ok(Pilot { profiles, is_counted, ours })
    }

    /// Whether each arm's counts were the same both times.
    pub fn is_exact(&self) -> bool {
        let [base, base_again, arm, arm_again] = &self.profiles;
        self.is_counted && base.repeats(base_again) && arm.repeats(arm_again)
    }

    pub fn is_changed(&self, name: &str) -> bool {
        self.ours.get(name) == Some(&true)
    }

    /// The functions whose own part is worth following, the worthiest first.
    pub fn suspects(&self) -> Vec<String> {
        self.ranked(Stacks::own)
    }

    /// Up to `most` series of inclusive parts. [`CALLERS_MISSING`] comes first, since it says how far
    /// the others can be trusted, and it comes alone where they could not be.
    pub fn inclusive(&self, most: usize) -> Vec<String> {
        let is_seen =
            |name: &&String| self.profiles.iter().any(|it| it.inclusive(name) > self.least());
        let changed =
            Vec::from_iter(self.ours.keys().filter(|it| self.is_changed(it)).filter(is_seen));
        // A function that only passes calls on to others of the project's has nothing to tell.
        let mut names = self.ranked(|stacks| stacks.innermost(|name| self.ours.contains_key(name)));
        names.extend(Vec::from_iter(changed.into_iter().filter(|it| !names.contains(it)).cloned()));
        names.sort_by_key(|name| !self.is_changed(name));
        if names.is_empty() || most < 2 {
            return Vec::new();
        }
        if self.profiles.chunks(2).any(lacks_callers) {
            names.clear();
        }
        [CALLERS_MISSING.to_owned()].into_iter().chain(names).take(most).collect()
    }

    /// The least part of one visit that is worth following.
    fn least(&self) -> f64 {
        if self.is_counted { 0.0 } else { LEAST_SHARE * self.profiles[0].total() }
    }

    /// The functions of `parts`: first those that seem to differ, then the hottest.
    fn ranked<'a>(&'a self, parts: impl Fn(&'a Stacks) -> BTreeMap<&'a str, f64>) -> Vec<String> {
        let mut means: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
        for (visit, stacks) in self.profiles.iter().enumerate() {
            for (name, weight) in parts(stacks) {
                means.entry(name).or_default()[visit / 2] += weight / 2.0;
            }
        }
        let least = self.least();
        let mut ranked = Vec::from_iter(means.into_iter().filter(|(_, [a, b])| a.max(*b) >= least));
        // Counts differ by no chance, and samples do.
        let heat = if self.is_counted { 1e-9 } else { 0.25 };
        let worth = |[a, b]: [f64; 2]| (a - b).abs() + heat * a.max(b);
        ranked.sort_by(|a, b| worth(b.1).total_cmp(&worth(a.1)));
        ranked.into_iter().map(|(name, _)| name.to_owned()).collect()
    }
}

fn lacks_callers(profiles: &[Stacks]) -> bool {
    let missing: f64 = profiles.iter().map(|stacks| stacks.inclusive(CALLERS_MISSING)).sum();
    missing > MOST_MISSING * profiles.iter().map(Stacks::total).sum::<f64>()
}

/// Unwinding is slower, so it is only for machine code that the project has built. Outside Go, a chain
/// of frame pointers can look whole and yet pass over any function that was compiled without them.
fn needs_unwinding(project: &Project, profiler: Profiler, first: &Stacks) -> bool {
    let go_programs = first.go_programs();
    let mut files = first.origins().map(|(_, origin)| origin.file.as_str());
    let is_ours = files.any(|it| !go_programs.contains(it) && project.name_of(it).is_some());
    match profiler {
        Profiler::Perf => is_ours,
        Profiler::Callgrind => is_ours && lacks_callers(std::slice::from_ref(first)),
        Profiler::Python => false,
    }
}
