//! The manifest of the study that profiles two arms, from a pilot that picks its functions.

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::fail;
use oneknob_format::records::{Comparison, Kind, SELF};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::nanoseconds_in;
use oneknob_report::functions::{COUNTED, INCLUSIVE, SAMPLED};
use oneknob_runner::sys::lock::{Machine, Purpose};
use oneknob_runner::sys::signals;
use oneknob_stats::signed_rank::least_units;
use oneknob_study::manifest::{
    Amount, Arm, Explains, Manifest, Measure, Metric, Put, Run, Step, Tool, at, escaped,
};

use super::pilot::Pilot;
use super::project::Project;
use super::{ProfileSpec, Profiler, probe};

const MOST_FUNCTIONS: usize = 24;
/// The project's functions, and the series of missing callers.
const MOST_INCLUSIVE: usize = 9;
/// Naming an innocent function sends someone to look in the wrong place.
const CONFIDENCE: f64 = 0.99;
const BLOCKS: u32 = 20;

impl Profiler {
    /// The names of the metrics for a function's own part and for its inclusive one, and their unit.
    /// None is that of a timing.
    pub fn metrics(self) -> ([String; 2], &'static str) {
        let (what, unit) = match self {
            Profiler::Callgrind => ("instructions", COUNTED),
            _ => ("time", SAMPLED),
        };
        ([format!("own_{what}"), format!("{INCLUSIVE}{what}")], unit)
    }
}

/// Runs the pilot, and writes the manifest of the study.
pub fn manifest(parent: &Sealed, row: &Comparison, mut spec: ProfileSpec) -> Result<Manifest> {
    signals::watch()?;
    let machine = Machine::open()?;
    machine.claim(Purpose::Work, || {})?;
    let dir = tempfile::Builder::new().prefix("oneknob-").tempdir();
    let dir = dir.context("cannot make a temporary directory")?;
    let piloted = Pilot::run(&Project::of(parent, &spec), &mut spec, dir.path());
    tree::remove(dir.path())?;
    let pilot = piloted?;
    let exact = pilot.is_exact();

    // Few replicas give intervals to only a few series, and those at a lower confidence.
    let units = spec.replicas.unwrap_or(BLOCKS);
    let fits =
        |confidence: f64, most: usize| least_units((1.0 - confidence) / (most + 1) as f64) <= units;
    let (theirs, wanted) = (parent.plan.analysis.confidence, MOST_FUNCTIONS + MOST_INCLUSIVE);
    let confidence = Some(theirs.max(CONFIDENCE)).filter(|it| fits(*it, wanted));
    let confidence = confidence.unwrap_or(theirs);
    let most = (1..=wanted).rev().find(|most| fits(confidence, *most)).unwrap_or(wanted);
    spec.inclusive = pilot.inclusive(MOST_INCLUSIVE.min(most / 2));
    spec.functions = pilot.suspects();
    spec.functions.truncate(MOST_FUNCTIONS.min(most - spec.inclusive.len()));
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
    let changed = spec.inclusive.iter().filter(|name| pilot.is_changed(name));
    let mut manifest = outline(parent, row, &spec, changed.cloned().collect())?;
    let ([own, inclusive], unit) = spec.profiler.metrics();
    for name in [own].into_iter().chain((!spec.inclusive.is_empty()).then_some(inclusive)) {
        let (unit, exact) = (Some(unit.to_owned()), exact.then_some(true));
        manifest.metrics.put(name, Metric { unit, exact, ..Metric::default() });
    }
    manifest.replay.rounds = Some(at(2 * u64::from(blocks)));
    manifest.replay.replicas = spec.replicas.map(|count| at(count.into()));
    manifest.analysis.confidence = Some(at(Amount(confidence)));
    Ok(manifest)
}

fn outline(
    parent: &Sealed,
    row: &Comparison,
    spec: &ProfileSpec,
    changed: Vec<String>,
) -> Result<Manifest> {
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
            changed,
            layouts: spec.replicas.is_some() && parent.plan.has_layouts(),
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
        boundary: Some(format!("a profile, and no timing: each function's {what}, for one {each}")),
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
