//! The manifest of the study that profiles two arms, from a pilot that picks its functions.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::fail;
use oneknob_format::records::{Comparison, Kind, SELF};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::nanoseconds_in;
use oneknob_report::functions::{COUNTED, SAMPLED};
use oneknob_runner::sys::lock::{Machine, Purpose};
use oneknob_runner::sys::signals;
use oneknob_stats::signed_rank::least_units;
use oneknob_study::manifest::{
    Amount, Arm, Explains, Manifest, Measure, Metric, Put, Run, Step, Tool, at, escaped,
};

use super::stacks::Stacks;
use super::{ProfileSpec, Profiler, probe};

const MOST_FUNCTIONS: usize = 24;
/// A function that takes less of a visit than this is seldom sampled at all.
const LEAST_SHARE: f64 = 0.002;
/// Naming an innocent function sends someone to look in the wrong place.
const CONFIDENCE: f64 = 0.99;
const BLOCKS: u32 = 20;

impl Profiler {
    /// The name and the unit of the one metric. Neither is that of a timing.
    pub fn metric(self) -> (&'static str, &'static str) {
        match self {
            Profiler::Callgrind => ("own_instructions", COUNTED),
            _ => ("own_time", SAMPLED),
        }
    }
}

/// Profiles each arm twice, and writes the manifest of the study. The pilot's samples count for nothing after that,
/// so choosing by them biases no interval.
pub fn manifest(parent: &Sealed, row: &Comparison, mut spec: ProfileSpec) -> Result<Manifest> {
    signals::watch()?;
    let machine = Machine::open()?;
    machine.claim(Purpose::Work, || {})?;
    let dir = tempfile::Builder::new().prefix("oneknob-").tempdir();
    let dir = dir.context("cannot make a temporary directory")?;
    let piloted = pilot(&spec, dir.path());
    tree::remove(dir.path())?;
    let [base, arm, again, base_again] = &piloted?;
    let exact = spec.profiler == Profiler::Callgrind && base == base_again && arm == again;

    // Few replicas give intervals to only a few functions, and those at a lower confidence.
    let units = spec.replicas.unwrap_or(BLOCKS);
    let fits =
        |confidence: f64, most: usize| least_units((1.0 - confidence) / (most + 1) as f64) <= units;
    let theirs = parent.plan.analysis.confidence;
    let confidence = Some(theirs.max(CONFIDENCE)).filter(|it| fits(*it, MOST_FUNCTIONS));
    let confidence = confidence.unwrap_or(theirs);
    let most = (1..=MOST_FUNCTIONS).rev().find(|most| fits(confidence, *most));
    let least_share = if spec.profiler == Profiler::Callgrind { 0.0 } else { LEAST_SHARE };
    spec.functions = suspects([base, base_again], [arm, again], least_share);
    spec.functions.truncate(most.unwrap_or(MOST_FUNCTIONS));
    if spec.functions.is_empty() {
        fail!(
            "the profiler took no sample of either arm";
            help: "give them more work, or count their instructions with --count"
        );
    }
    let blocks = match spec.replicas {
        Some(replicas) if exact => replicas,
        Some(replicas) => replicas * (BLOCKS / replicas).max(1),
        None if exact => 1,
        None => BLOCKS,
    };
    let mut manifest = outline(parent, row, &spec)?;
    let (metric, unit) = spec.profiler.metric();
    let (unit, exact) = (Some(unit.to_owned()), exact.then_some(true));
    manifest.metrics.put(metric, Metric { unit, exact, ..Metric::default() });
    manifest.replay.rounds = Some(at(2 * u64::from(blocks)));
    manifest.replay.replicas = spec.replicas.map(|count| at(count.into()));
    manifest.analysis.confidence = Some(at(Amount(confidence)));
    Ok(manifest)
}

fn pilot(spec: &ProfileSpec, dir: &Path) -> Result<[Stacks; 4]> {
    spec.profiler.admit(dir)?;
    probe::take(ProfileSpec { replicas: None, ..spec.clone() }, dir)?;
    let first = spec.replicas.map(|_| 1);
    let visit = |side: usize| probe::visit(dir, &spec.arms[side], first).map(|(_, stacks)| stacks);
    Ok([visit(0)?, visit(1)?, visit(1)?, visit(0)?])
}

/// The functions that are worth following: first those that seem to differ, then the hottest.
fn suspects(base: [&Stacks; 2], arm: [&Stacks; 2], least_share: f64) -> Vec<String> {
    let mut own: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
    for (side, visits) in [base, arm].into_iter().enumerate() {
        for (name, weight) in visits.into_iter().flat_map(Stacks::own) {
            own.entry(name).or_default()[side] += weight;
        }
    }
    let least = least_share * base.map(Stacks::total).iter().sum::<f64>();
    let mut ranked = Vec::from_iter(own.into_iter().filter(|(_, [a, b])| a.max(*b) >= least));
    // Counts differ by no chance, and samples do.
    let heat = if least_share > 0.0 { 0.25 } else { 1e-9 };
    let worth = |[a, b]: [f64; 2]| (a - b).abs() + heat * a.max(b);
    ranked.sort_by(|a, b| worth(b.1).total_cmp(&worth(a.1)));
    ranked.into_iter().map(|(name, _)| name.to_owned()).collect()
}

fn outline(parent: &Sealed, row: &Comparison, spec: &ProfileSpec) -> Result<Manifest> {
    let probe = |words: &[&str]| {
        let words = ["{{tool.oneknob}}", "probe"].iter().chain(words);
        Run::words(words.copied())
    };
    let of = row.benchmark.as_ref().map(|name| format!("{name} in ")).unwrap_or_default();
    let mut manifest = Manifest {
        name: Some(format!("{}-explained", parent.plan.name)),
        question: Some(format!(
            "Which functions account for the change in {} of {of}case {}, from {} to {}?",
            row.metric, row.case, row.against, row.arm
        )),
        pass_env: parent.plan.pass_env.iter().cloned().map(at).collect(),
        explains: Some(Explains {
            cohort: Some(parent.id),
            difference: timed(parent, row, spec),
            ..Explains::default()
        }),
        ..Manifest::default()
    };
    let setup = parent.setup(&row.case, &row.arm);
    if setup.is_some_and(|setup| setup.service.is_some()) {
        manifest.caveats.push("the command was profiled, and its service was not".to_owned());
    }
    if spec.as_built && spec.profiler != Profiler::Callgrind {
        let caveat = "the programs were profiled as built, in one code layout, since the timed cohort has \
                      not kept the others. To profile those, time with `--set keep=all`";
        manifest.caveats.push(caveat.to_owned());
    }
    manifest.tools.put("oneknob", Tool::at(SELF));
    // The arms of sweeps and grids have names that cannot be written.
    let is_plain =
        |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let names = Some(&spec.arms).filter(|arms| arms.iter().all(is_plain));
    let [base, arm] = names.cloned().unwrap_or(["base", "arm"].map(str::to_owned));
    manifest.knobs.put("arm", escaped(&row.against));
    manifest.arms.put(base, Arm::default());
    let mut variant = Arm::default();
    variant.set.put("arm", escaped(&row.arm));
    manifest.arms.put(arm, variant);

    let run = probe(&["take", &escaped(&serde_json::to_string(spec)?)]);
    let scratch = probe::scratch().map(Into::into).to_vec();
    manifest.steps.put("parent", Step { run, scratch, ..Step::default() });
    let mut visit = vec!["visit", "{{step.parent}}", "--arm={{knob.arm}}"];
    visit.extend(spec.replicas.map(|_| "--replica={{replica}}"));
    let what = match spec.profiler {
        Profiler::Perf => "CPU time in user space, sampled by perf",
        Profiler::Python => "CPU time, sampled inside Python",
        Profiler::Callgrind => "instructions, counted by Callgrind",
    };
    let each = if spec.iteration.is_some() { "iteration" } else { "run of the command" };
    manifest.measure = Measure {
        kind: Some(Kind::Reported),
        boundary: Some(format!(
            "a profile, and no timing: each function's own {what}, for one {each}"
        )),
        run: probe(&visit),
        ..Measure::default()
    };
    Ok(manifest)
}

/// The difference that the parent found, where it is of the same thing as the profile's.
fn timed(parent: &Sealed, row: &Comparison, spec: &ProfileSpec) -> Option<f64> {
    let is_whole = parent.plan.measure.kind == Kind::Process && row.benchmark.is_none();
    let is_alike = spec.profiler != Profiler::Callgrind
        && (spec.iteration.is_some() || is_whole && ["wall", "user"].contains(&&*row.metric));
    Some(row.difference? * nanoseconds_in(&row.unit).filter(|_| is_alike)?)
}
