//! Copying two arms out of a cohort, and making a visit of one under a profiler.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::cohort::{Cohort, MANIFEST, OUTPUTS, PLAN, RUN, WORK, times};
use oneknob_format::error::{error, fail};
use oneknob_format::privacy;
use oneknob_format::records::{
    Call, CallFrom, Finished, LedgerItem, Plan, RunInfo, Setup, Stage, Subject, Task, TaskId, Visit,
};
use oneknob_runner::capture::reuse::Donor;
use oneknob_runner::exec::ledger::Ledger;
use oneknob_runner::exec::progress::Progress;
use oneknob_runner::exec::study::Study;
use oneknob_runner::measure::Station;
use oneknob_stats as stats;
use serde::{Deserialize, Serialize};

use super::stacks::Stacks;
use super::{Brief, Iteration, Profiler, pace, profiler};

const TAKEN: &str = "taken.json";

/// All that a visit needs beside the plan and the files.
#[derive(Serialize, Deserialize)]
struct Taken {
    brief: Brief,
    info: RunInfo,
    tasks: Vec<Finished>,
}

/// The tasks that the two arms need, and those that these needed.
fn needed<'a>(plan: &'a Plan, brief: &Brief) -> Vec<&'a Task> {
    let cases = plan.cases.iter().filter(|case| case.id == brief.case);
    let replicas = || 1..=brief.replicas.unwrap_or(1);
    let setups = cases.flat_map(|case| replicas().flat_map(|n| case.setups_in(Some(n))));
    let ours = setups.filter(|setup| brief.arms.iter().any(|arm| *arm == setup.arm));
    let mut ids: BTreeSet<&TaskId> = ours.flat_map(|setup| &setup.needs).collect();
    for task in plan.tasks.iter().rev() {
        if ids.contains(&task.id) {
            ids.extend(&task.needs);
        }
    }
    plan.tasks.iter().filter(|task| ids.contains(&task.id)).collect()
}

/// The paths in a copy that visits may write.
pub fn scratch(plan: &Plan, brief: &Brief) -> Vec<String> {
    let steps = needed(plan, brief).into_iter().filter_map(|it| Some((it, plan.step_of(it)?)));
    let theirs =
        steps.flat_map(|(task, step)| step.scratch.iter().map(|it| format!("{}/{it}", task.id)));
    [WORK, OUTPUTS, "logs"].map(str::to_owned).into_iter().chain(theirs).collect()
}

/// Fills `dir` with what the two arms need of their parent, holding each file to its hash.
pub fn take(brief: Brief, dir: &Path) -> Result<()> {
    let path = privacy::unmask(&brief.parent);
    let parent = Donor::open(path.as_ref()).ok().filter(|parent| parent.id == brief.id);
    let parent = parent.context(error!(
        "the cohort {} is no longer at {path}", brief.id.short();
        help: "put it back, or run `oneknob explain` on it where it is now"
    ))?;
    let mut plan: Plan = parent.cohort.read(PLAN)?;
    let mut tasks = Vec::new();
    for Task { id, .. } in needed(&plan, &brief) {
        let done = parent.result(id).with_context(|| format!("the parent does not hold {id}"))?;
        let (from, to) = (parent.cohort.path(id), dir.join(id));
        tree::copy(&from, &done.files, &to, Access::Frozen).context(error!(
            "cannot take {id} from the parent";
            help: "if a pack left files out, `explain` needs the whole cohort"
        ))?;
        times::restore(&to, &done.files, &done.times)?;
        tasks.push(done.clone());
    }
    plan.cases.retain(|case| case.id == brief.case);
    pace::adjust(&mut plan, &brief);
    let copy = Cohort::at(dir)?;
    // The plan's secrets are marks that point into it.
    fs::write(copy.path(MANIFEST), parent.cohort.bytes(MANIFEST)?)?;
    copy.write(PLAN, &plan)?;
    copy.write(TAKEN, &Taken { brief, info: parent.cohort.read(RUN)?, tasks })
}

/// Profiles one visit of an arm in the copy at `dir`.
pub fn visit(dir: &Path, arm: &str, replica: Option<u32>) -> Result<(Brief, Stacks)> {
    let copy = Cohort::at(dir)?;
    let (Taken { brief, info, tasks }, plan) = (copy.read(TAKEN)?, copy.read(PLAN)?);
    let (work, profiles) = (copy.path(WORK), copy.path(WORK).join("profiles"));
    tree::make_empty(&profiles)?;
    let ledger = Ledger::open(&profiles.join("ledger"))?;
    tasks.into_iter().for_each(|task| ledger.learn(LedgerItem::Task(task.into())));
    let mut study = Study::with(copy, plan, info, Progress::new(true), ledger, work, None)?;

    let entry = entry(&study, setup(&study.plan, arm, replica)?)?;
    study.profiler = profiler::wrapper(&brief, &profiles, entry.as_deref())?;
    study.ask_for(&[])?;
    let (case, stage) = (brief.case.as_str().into(), Stage::Replay);
    let mut visit = Visit { stage, case, arm: arm.into(), replica, ..Visit::default() };
    let mut station = Station::open(&study)?;
    let outcome = station.visit(setup(&study.plan, arm, replica)?, 0, &mut visit)?;
    station.stop()?;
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
    let mut stacks = profiler::gather(&brief, &profiles, entry.as_deref())?;
    if let Some(iteration) =
        brief.iteration.as_ref().filter(|_| brief.profiler != Profiler::Callgrind)
    {
        // How many iterations were sampled is unknown, but their shares of one are not.
        stacks.scale(iteration_ns(iteration, &visit)? / stacks.total().max(1.0));
    }
    Ok((brief, stacks))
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
