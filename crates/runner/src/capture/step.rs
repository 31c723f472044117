//! Running one step, and the receipt for it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use oneknob_format::cohort::task_log_path;
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{
    Blob, Digest, Finished, REACH_TASK, Receipt, Step, Task, TaskId, Work, hash_file,
};

use super::keep::{Kept, keep};
use super::namesakes::Namesakes;
use super::watched::{Seen, WatchedRunner, outside};
use super::{dating, failed, frozen, label, locks, start_afresh};
use crate::cache::carryover::{Build, Carryover, Inherited};
use crate::cache::footprint::Footprint;
use crate::cache::key::Miss;
use crate::cache::relocate::Places;
use crate::exec::command::Place;
use crate::exec::command_runner::{CommandRunner, RunDirs, has_bytes};
use crate::exec::environment::outranked;
use crate::exec::study::Study;
use crate::exec::versions;
use crate::exec::{blame, compile_caches, patterns};
use crate::relink::Recorder;
use crate::sys::disk;
use crate::sys::launcher::{Ending, Process};

/// Tells a step that names a `cwd` where its result belongs.
pub const RESULT_VARIABLE: &str = "ONEKNOB_OUT";

/// A task that has run, with what it used or why the cache cannot know that.
pub struct Ran {
    pub finished: Finished,
    pub footprint: Result<Footprint, String>,
}

/// What a step that has to run may take from earlier ones.
pub enum Reuse<'a> {
    Nothing,
    /// Its footprint is then taken, for the cache to store.
    Cache(Option<&'a mut Carryover>),
}

/// One run of a step's command, whose files are still as it left them.
struct Attempt {
    process: Process,
    receipt: Receipt,
    problem: Option<Error>,
    seen: Seen,
    recorder: Option<Recorder>,
}

/// The process of a step that makes its result in `dir`.
pub fn process(study: &Study, step: &Step, dir: &Path, tmp: &Path) -> Process {
    let place = Place { dir, tmp, port: None, judged: None };
    let mut process = study.surroundings.process(&step.command, &place);
    process.env.retain(|(name, _)| name != RESULT_VARIABLE);
    process.env.push((RESULT_VARIABLE.into(), dir.into()));
    process
}

/// The tools that are known to count for a step before it runs.
pub fn foreseen(study: &Study, step: &Step, dir: &Path) -> Vec<PathBuf> {
    let place = Place { dir, tmp: &study.work, port: None, judged: None };
    let process = study.surroundings.process(&step.command, &place);
    let named = study.surroundings.programs(&step.command, &process, &place).into_iter();
    outside(&[study.cohort.root()], named.chain(study.surroundings.unnamed_tools().iter().cloned()))
}

/// Whether a task, if it ran now, would meet what a stored result has met.
pub fn check(study: &Study, task: &Task, footprint: &Footprint) -> Result<(), Miss> {
    let step = study.plan.step_of(task).ok_or(Miss::Unknown)?;
    let dir = study.cohort.path(&task.id);
    let process = process(study, step, &dir, &study.work);
    footprint.check(study, &process)?;
    if matches!(task.work, Work::Layout(_)) {
        return Ok(());
    }
    let mut named = foreseen(study, step, &dir).into_iter().filter_map(|it| study.tools.name(&it));
    let is_new = |path: &String| {
        footprint.tools.iter().all(|tool| tool.path != *path) && study.tools.hash(path).is_some()
    };
    named.find(is_new).map_or(Ok(()), |path| Err(Miss::Tool(path)))
}

pub fn inputs(study: &Study, task: &Task) -> BTreeMap<String, Digest> {
    let hashed = |need: &TaskId| Some((need.to_string(), study.ledger.task(need)?.receipt.sha256?));
    task.needs.iter().filter_map(hashed).collect()
}

/// What the step starts in.
pub fn source(study: &Study, step: &Step) -> Option<Arc<Finished>> {
    study.ledger.task(step.source.as_ref()?)
}

fn copy_source(study: &Study, source: &Finished, dir: &Path) -> Result<()> {
    let from = study.cohort.path(&source.receipt.id);
    tree::copy(&from, &source.files, dir, Access::Writable)?;
    dating::date_copy(study, dir, source)
}

/// Runs a step in its own directory, which is empty.
pub fn run(
    study: &Study,
    runner: &mut WatchedRunner,
    task: &Task,
    step: &Step,
    reuse: Reuse,
) -> Result<Ran> {
    let (dir, unknown) = (study.cohort.path(&task.id), Err(String::new()));
    let (for_cache, mut carryover) = match reuse {
        Reuse::Nothing => (false, None),
        Reuse::Cache(carryover) => (true, carryover),
    };
    let mut attempt = loop {
        // What is taken from a carryover, and what is added to it, depends on the watch.
        carryover = carryover.filter(|_| runner.will_watch(study));
        if let Some(Err(error)) = source(study, step).map(|it| copy_source(study, &it, &dir)) {
            let receipt =
                Receipt { id: task.id.clone(), inputs: inputs(study, task), ..Receipt::default() };
            let problem = blame(error)?.after("could not start: ");
            let finished = failed(study, task, receipt, problem, &Error::default())?;
            return Ok(Ran { finished, footprint: unknown });
        }
        match attempt(study, runner, task, step, carryover.as_deref_mut())? {
            Some(attempt) => break attempt,
            None => start_afresh(study, task)?,
        }
    };
    let own = own_directories(study, carryover.as_deref());
    let inherited = carryover.as_deref().map(|it| hand_on(study, task, it, &mut attempt));
    let Inherited { footprint: earlier, files: carried } = inherited.unwrap_or_default();
    let footprint = match for_cache {
        true => attempt.seen.footprint(study, &own, &attempt.receipt).map(|it| it.with(&earlier)),
        false => unknown,
    };
    let finished = conclude(study, &mut runner.runner, task, step, attempt, &carried)?;
    Ok(Ran { finished, footprint })
}

/// What lies in these is no input of a step.
fn own_directories<'a>(study: &'a Study, carryover: Option<&'a Carryover>) -> Vec<&'a Path> {
    [study.cohort.root()].into_iter().chain(carryover.map(Carryover::dir)).collect()
}

/// Credits an attempt with the tools of the builds that it has drawn on, and adds its own work to theirs.
fn hand_on(study: &Study, task: &Task, carryover: &Carryover, attempt: &mut Attempt) -> Inherited {
    let Attempt { process, receipt, problem, seen, recorder } = attempt;
    let inherited = carryover.inherited(seen.trace.as_ref().ok());
    study.tools.adopt(&inherited.footprint.tools);
    inherited.footprint.note_as_used(study, &task.name);
    for tool in &inherited.footprint.tools {
        receipt.tools.insert(tool.path.clone(), tool.sha256);
    }
    receipt.selectors = study.tools.selectors(receipt.tools.keys().map(String::as_str), process);
    if let (None, Ok(trace)) = (problem, &seen.trace) {
        let own = own_directories(study, Some(carryover));
        let build = Build { study, trace, receipt, recorder: recorder.as_ref() };
        let added = carryover.add(&build, |readers| {
            seen.footprint_of(&readers, study, &own, receipt).map_err(anyhow::Error::msg)
        });
        if let Err(error) = added {
            study
                .progress
                .note(&format!("the dependencies of {} are not cached: {error:#}", label(task)));
        }
    }
    inherited
}

/// Gives a step empty caches for its compilers in the directory `caches`, and turns ccache off. In
/// a cache of the user's, another revision's code could pass for this one's.
fn isolate(process: &mut Process, caches: &Path) {
    let mut ours = compile_caches::under(caches);
    ours.push(("CCACHE_DISABLE".into(), "1".into()));
    process.env.retain(|(name, _)| name != "GOCACHEPROG" && ours.iter().all(|(it, _)| it != name));
    process.env.extend(ours);
}

/// Runs the command. Returns nothing if it has to be run afresh, as [`WatchedRunner::run`] does.
fn attempt(
    study: &Study,
    runner: &mut WatchedRunner,
    task: &Task,
    step: &Step,
    mut carryover: Option<&mut Carryover>,
) -> Result<Option<Attempt>> {
    let dir = study.cohort.path(&task.id);
    let process = process(study, step, &dir, &runner.runner.files.tmp);
    let mut receipt = Receipt {
        id: task.id.clone(),
        inputs: inputs(study, task),
        tools: versions::of_step(study, &foreseen(study, step, &dir), &process),
        placement: study.placement.clone(),
        ..Receipt::default()
    };
    // These directories may lie elsewhere each time, so they are no part of what the step is known by.
    let (mut started, caches) = (process.clone(), runner.runner.files.root.join("caches"));
    tree::make_empty(&caches)?;
    isolate(&mut started, &caches);
    let wants_ccache =
        !step.incremental.is_empty() && !step.command.env.contains_key("CCACHE_DISABLE");
    if let Some((carryover, source)) = carryover.as_deref().zip(source(study, step))
        && wants_ccache
        && let Err(error) = carryover.enable_ccache(&mut started, (&dir, &source.files), &caches)
    {
        study.progress.note(&format!("{} does without ccache: {error:#}", label(task)));
    }
    let record =
        || Recorder::start(study, &dir, &mut started, carryover.as_deref().map(Carryover::dir));
    let recorder = step.relink.then(record).transpose()?;
    let root = study.cohort.root().to_string_lossy().into_owned();
    let places = Places { root, dirs: vec![task.id.to_string()] };
    let supplier = carryover.as_mut().map(|it| it.supplier(places, &runner.runner.files.root));
    let ran = runner.run(
        study,
        task,
        supplier,
        |runner| runner.run(&started),
        |(_, trouble)| trouble.is_some(),
    )?;
    let Some(((exit, trouble), mut seen)) = ran else { return Ok(None) };
    // Whether the measured command uses its own arm's files is for its verify visit to say.
    let built = seen.trace.as_ref().ok().filter(|_| task.name != REACH_TASK);
    let strayed = built.and_then(|it| runner.checkouts.check(study, task, it));
    let own = own_directories(study, carryover.as_deref());
    if let Some(trace) = built.filter(|_| !runner.checkouts.is_empty()) {
        let namesakes = Namesakes { trace, started: seen.started, dir: &dir, own: &own };
        (receipt.installed, receipt.passed_over) = (namesakes.installed(), namesakes.passed_over());
    }
    let runner = &mut runner.runner;
    disk::open_up(&dir);
    seen.record(study, &process, &own, &mut receipt);
    receipt.locks = locks::find(&dir, source(study, step).as_deref(), &receipt);
    receipt.cautions.extend(runner.cautions(study, &[0]));
    receipt.cautions.extend(outranked(&step.command.env, &process));
    receipt.elapsed_ns = exit.wall_ns;
    if let Ending::Exited(code) = exit.ending {
        receipt.exit_code = Some(code);
    }
    if exit.leftover {
        receipt.notes.push("it left processes running, which were ended".to_owned());
    }

    let trouble = trouble.map(|trouble| frozen::advise(task, step, &runner.files, trouble.error));
    let spoiled = frozen::spoiled_since(study, task, seen.started, trouble.is_some());
    let problem = match spoiled.or(trouble).or(strayed) {
        Some(problem) => Some(problem),
        // Some commands ignore a failed write.
        None if disk::is_full(&dir) => Some("filled the disk".into()),
        None => misprinted(study, task, step, &runner.files)?,
    };
    Ok(Some(Attempt { process, receipt, problem, seen, recorder }))
}

/// Keeps what the attempt has left in the task's directory, with its logs, or reports its failure.
fn conclude(
    study: &Study,
    runner: &mut CommandRunner,
    task: &Task,
    step: &Step,
    Attempt { process, mut receipt, problem, recorder, .. }: Attempt,
    carried: &HashSet<Digest>,
) -> Result<Finished> {
    let dir = study.cohort.path(&task.id);
    let resolved = locks::resolved(source(study, step).as_deref(), &receipt);
    let add_links = |mut kept: Kept| {
        if let Some(recorder) = recorder {
            receipt.cautions.extend(recorder.finish(study, task, &mut kept.files, carried)?);
        }
        Ok(kept)
    };
    let kept = match problem {
        Some(problem) => Err(problem),
        None => match keep(step, &resolved, &dir, study.cohort.root()).and_then(add_links) {
            Ok(kept) => Ok(kept),
            Err(error) => Err(blame(error)?.after("failed: ")),
        },
    };
    let details =
        if kept.is_err() { runner.files.explain(study, &process)? } else { Error::default() };
    receipt.stdout = keep_log(study, task, &runner.files.stdout, "stdout")?;
    receipt.stderr = keep_log(study, task, &runner.files.stderr, "stderr")?;
    tree::make_empty(&runner.files.tmp)?;
    let kept = match kept {
        Ok(kept) => kept,
        Err(problem) => return failed(study, task, receipt, problem, &details),
    };
    for note in &receipt.notes {
        study.progress.note(&format!("{}: {note}", label(task)));
    }
    receipt.sha256 = Some(tree::digest(&kept.files));
    receipt.embeds_path = kept.embeds_path;
    Ok(Finished { receipt, files: kept.files, ..Finished::default() })
}

/// What is wrong with the step's stdout, if anything is demanded of it.
fn misprinted(study: &Study, task: &Task, step: &Step, files: &RunDirs) -> Result<Option<Error>> {
    let model = study.plan.model.as_ref().filter(|_| task.name == "model");
    if model.is_none() && step.stdout_contains.is_empty() && step.stdout_lacks.is_empty() {
        return Ok(None);
    }
    let stdout = fs::read(&files.stdout)?;
    let unmet = patterns::unmet(&[&stdout], &step.stdout_contains, &step.stdout_lacks)?;
    let unmet = unmet.map(|unmet| error!("failed: its stdout {unmet}"));
    Ok(unmet.or_else(|| patterns::prediction(model?, &stdout).err()))
}

fn keep_log(study: &Study, task: &Task, log: &Path, stream: &str) -> Result<Option<Blob>> {
    if !has_bytes(log) {
        return Ok(None);
    }
    let path = study.cohort.path(task_log_path(&task.id, stream));
    let store = || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::rename(log, &path)?;
        tree::freeze(&path)?;
        hash_file(&path)
    };
    store().map(Some).with_context(|| format!("cannot store {}", path.display()))
}
