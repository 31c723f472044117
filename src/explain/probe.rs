//! Copying two arms out of a cohort, and making a visit of one under a profiler.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::cohort::{Cohort, MANIFEST, OUTPUTS, PLAN, RUN, WORK, times};
use oneknob_format::error::{error, fail};
use oneknob_format::parallel;
use oneknob_format::privacy;
use oneknob_format::records::{
    Call, CallFrom, Finished, LedgerItem, Plan, RunInfo, Setup, Stage, Subject, Task, TaskId,
    TreeEntry, Visit,
};
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::capture::{label, run_steps};
use oneknob_runner::exec::ledger::Ledger;
use oneknob_runner::exec::progress::Progress;
use oneknob_runner::exec::study::Study;
use oneknob_runner::measure::Measurer;
use oneknob_stats as stats;
use serde::{Deserialize, Serialize};

use super::stacks::Stacks;
use super::{Iteration, ProfileSpec, Profiler, pace, profiler};
use oneknob_runner::exec::versions;

const TAKEN: &str = "taken.json";
const PROFILES: &str = "profiles";

/// All that a visit needs beside the plan and the files.
#[derive(Serialize, Deserialize)]
struct Taken {
    spec: ProfileSpec,
    info: RunInfo,
    tasks: Vec<Finished>,
}

/// The tasks that the two arms need, and those that these needed.
fn needed<'a>(plan: &'a Plan, spec: &ProfileSpec) -> Vec<&'a Task> {
    let cases = plan.cases.iter().filter(|case| case.id == spec.case);
    let replicas = || 1..=spec.replicas.unwrap_or(1);
    let setups = cases.flat_map(|case| replicas().flat_map(|n| case.setups_in(Some(n))));
    let ours = setups.filter(|setup| spec.arms.contains(&setup.arm));
    let mut ids: BTreeSet<&TaskId> = ours.flat_map(|setup| &setup.needs).collect();
    for task in plan.tasks.iter().rev() {
        if ids.contains(&task.id) {
            ids.extend(&task.needs);
        }
    }
    plan.tasks.iter().filter(|task| ids.contains(&task.id)).collect()
}

/// The paths in a copy that are not kept: what visits write, and what the parent vouches for.
pub fn scratch() -> [&'static str; 5] {
    [WORK, OUTPUTS, "logs", "sources", "steps"]
}

/// Fills `dir` with what the two arms need of their parent, holding each file to its hash. No step runs
/// again, since it might not give the code that was timed. A layout is linked again from its step.
pub fn take(spec: ProfileSpec, dir: &Path) -> Result<()> {
    let path = privacy::unmask(&spec.parent);
    let parent = EarlierCohort::open(path.as_ref()).ok().filter(|parent| parent.id == spec.id);
    let parent = parent.context(error!(
        "the cohort {} is no longer at {path}", spec.id.short();
        help: "put it back, or run `oneknob explain` on it where it is now"
    ))?;
    let mut plan: Plan = parent.cohort.read(PLAN)?;
    if spec.as_built {
        plan.replay.replicas = None;
        for case in &mut plan.cases {
            (case.setups, case.replicas) = (std::mem::take(&mut case.as_built), Vec::new());
        }
    }
    plan.tasks = needed(&plan, &spec).into_iter().cloned().collect();
    plan.cases.retain(|case| case.id == spec.case);
    pace::adjust(&mut plan, &spec);
    let copy = Cohort::at(dir)?;
    // The plan's secrets are marks that point into it.
    fs::write(copy.path(MANIFEST), parent.cohort.bytes(MANIFEST)?)?;
    copy.write(PLAN, &plan)?;

    let study = open(copy, plan, parent.cohort.read(RUN)?)?;
    let mut lacking: Vec<&Task> = Vec::new();
    for task @ Task { id, .. } in &study.plan.tasks {
        let done = parent.result(id).with_context(|| format!("the parent does not hold {id}"))?;
        if parent.dropped.layouts.contains(id) {
            lacking.push(task);
            continue;
        }
        let is_kept = |file: &TreeEntry| !parent.dropped.has(id, &file.path);
        let files = Vec::from_iter(done.files.iter().filter(|it| is_kept(it)).cloned());
        let dated = done.files.iter().zip(&done.times).filter(|(file, _)| is_kept(file));
        let (from, to) = (parent.cohort.path(id), dir.join(id));
        tree::copy(&from, &files, &to, Access::Frozen).context(error!(
            "cannot take {id} from the parent";
            help: "if a pack left files out, `explain` needs the whole cohort"
        ))?;
        times::restore(&to, &files, &Vec::from_iter(dated.map(|(_, time)| *time)))?;
        study.ledger.learn(LedgerItem::Task(done.clone().into()));
    }
    if !lacking.is_empty() {
        link_again(&study, &parent, &lacking)?;
    }
    let tasks = study.plan.tasks.iter().filter_map(|task| study.ledger.task(&task.id));
    let tasks = tasks.map(|done| Finished::clone(&done));
    study.cohort.write(TAKEN, &Taken { spec, info: study.info.clone(), tasks: tasks.collect() })
}

fn open(copy: Cohort, plan: Plan, info: RunInfo) -> Result<Study> {
    let work = copy.path(WORK);
    tree::make_empty(&work.join(PROFILES))?;
    let ledger = Ledger::open(&work.join(PROFILES).join("ledger"))?;
    Study::with(copy, plan, info, Progress::new(true), ledger, work, None)
}

fn link_again(study: &Study, parent: &EarlierCohort, tasks: &[&Task]) -> Result<()> {
    versions::declare(study)?;
    run_steps(study, tasks, None, None, parallel::cpus())?;
    // Each arm must get the very addresses that it was timed with.
    let is_as_timed = |task: &Task| {
        let [ours, theirs] = [study.ledger.task(&task.id).as_deref(), parent.result(&task.id)]
            .map(|done| Some(done?.receipt.layout.as_ref()?.varied.clone()));
        ours.is_some() && ours == theirs
    };
    match tasks.iter().find(|task| !is_as_timed(task)) {
        Some(task) => fail!(
            "{} was not kept, and cannot be linked again as it was timed", label(task);
            help: "use the tools that the cohort was made with, or make one with `keep = \"all\"`"
        ),
        None => Ok(()),
    }
}

/// Makes the further visits of the copy at `dir` look harder for callers.
pub fn start_unwinding(dir: &Path) -> Result<()> {
    let copy = Cohort::at(dir)?;
    let mut taken: Taken = copy.read(TAKEN)?;
    taken.spec.unwinds = true;
    copy.write(TAKEN, &taken)
}

/// Profiles one visit of an arm in the copy at `dir`.
pub fn visit(dir: &Path, arm: &str, replica: Option<u32>) -> Result<(ProfileSpec, Stacks)> {
    let copy = Cohort::at(dir)?;
    let (Taken { spec, info, tasks }, plan) = (copy.read(TAKEN)?, copy.read(PLAN)?);
    let mut study = open(copy, plan, info)?;
    tasks.into_iter().for_each(|task| study.ledger.learn(LedgerItem::Task(task.into())));
    let profiles = study.work.join(PROFILES);

    let entry = entry(&study, setup(&study.plan, arm, replica)?)?;
    study.profiler = profiler::wrapper(&spec, &profiles, entry.as_deref())?;
    study.ask_for(&[])?;
    let (case, stage) = (spec.case.as_str().into(), Stage::Replay);
    let mut visit = Visit { stage, case, arm: arm.into(), replica, ..Visit::default() };
    let mut measurer = Measurer::open(&study)?;
    let outcome = measurer.visit(setup(&study.plan, arm, replica)?, 0, &mut visit)?;
    measurer.stop()?;
    tree::remove(&study.cohort.path(OUTPUTS))?;
    if let Err(failed) = outcome {
        let mut error = failed.trouble.error.after(format!("under the profiler, arm {arm} "));
        error.message = format!("{}\n{}", error.message, failed.details.message);
        error.message += &profiler::remarks(&profiles)?;
        if study.ledger.tasks().values().any(|done| done.receipt.embeds_path) {
            error =
                error.help("a build names its own path; if the cohort was moved, `rerun` it first");
        }
        return Err(error.into());
    }
    let mut stacks = profiler::gather(&spec, &profiles, entry.as_deref())?;
    if let Some(iteration) =
        spec.iteration.as_ref().filter(|_| spec.profiler != Profiler::Callgrind)
    {
        // How many iterations were sampled is unknown, but their shares of one are not.
        stacks.scale(iteration_ns(iteration, &visit)? / stacks.total().max(1.0));
    }
    Ok((spec, stacks))
}

fn setup<'a>(plan: &'a Plan, arm: &str, replica: Option<u32>) -> Result<&'a Setup> {
    let mut setups = plan.cases.iter().flat_map(|case| case.setups_in(replica));
    setups.find(|setup| setup.arm == arm).with_context(|| format!("there is no arm {arm}"))
}

/// The function that a native visit calls.
fn entry(study: &Study, setup: &Setup) -> Result<Option<String>> {
    let Subject::Entry(entry) = &setup.subject else { return Ok(None) };
    Ok(Some(match &entry.call {
        CallFrom::Manifest(call) => call.entry.clone(),
        CallFrom::File(path) => study.cohort.read::<Call>(path)?.entry,
    }))
}

fn iteration_ns(
    Iteration { benchmark, metric, unit_ns }: &Iteration,
    visit: &Visit,
) -> Result<f64> {
    if let Some(other) = visit.benchmarks.keys().find(|name| Some(*name) != benchmark.as_ref()) {
        fail!(
            "the harness also ran {other}, and one profile cannot tell benchmarks apart";
            help: "after `--`, give the arguments that make it run {} alone; a script can read that \
                   name from the file $ONEKNOB_OPEN",
            benchmark.as_deref().unwrap_or_default()
        );
    }
    let samples = visit.samples_of(benchmark.as_deref(), metric);
    let samples = samples.with_context(|| format!("the harness reported no `{metric}`"))?;
    Ok(stats::mean(samples) * unit_ns)
}
