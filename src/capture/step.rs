//! Running one step, and the receipt for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::keep::{Kept, keep};
use super::watched::{Seen, WatchedDesk, outside};
use super::{dating, failed, frozen, label, locks, start_afresh};
use crate::cache::footprint::Footprint;
use crate::cache::key::Miss;
use crate::cache::warm::Warm;
use crate::cohort::format::{Blob, Finished, Named, Receipt, Step, Task, TaskId, Work};
use crate::cohort::tree::{self, Access};
use crate::cohort::{Digest, hash_file, task_log_path};
use crate::error::{Error, error};
use crate::exec::command::Place;
use crate::exec::desk::{Desk, DeskFiles, has_bytes};
use crate::exec::environment::outranked;
use crate::exec::study::Study;
use crate::exec::{blame, patterns, toolbox};
use crate::relink::Recorder;
use crate::sys::disk;
use crate::sys::launcher::{Ending, Process};

/// Tells a step that names a `cwd` where its result belongs.
const RESULT_VARIABLE: &str = "ONEKNOB_OUT";

/// A task that has run, with what it used or why the cache cannot know that.
pub struct Ran {
    pub finished: Finished,
    pub footprint: Result<Footprint, String>,
}

/// One run of a step's command, whose files are still as it left them.
pub struct Attempt {
    pub process: Process,
    pub receipt: Receipt,
    pub problem: Option<Error>,
    pub seen: Seen,
    pub recorder: Option<Recorder>,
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
fn foreseen(study: &Study, step: &Step, process: &Process, dir: &Path) -> Vec<PathBuf> {
    let place = Place { dir, tmp: &study.work, port: None, judged: None };
    let named = study.surroundings.programs(&step.command, process, &place).into_iter();
    outside(study, dir, named.chain(study.surroundings.unnamed_tools().iter().cloned()))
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
    let mut named =
        foreseen(study, step, &process, &dir).into_iter().filter_map(|it| study.tools.name(&it));
    let is_new = |path: &String| {
        footprint.tools.iter().all(|tool| tool.path != *path) && study.tools.hash(path).is_some()
    };
    named.find(is_new).map_or(Ok(()), |path| Err(Miss::Tool(path)))
}

pub fn inputs(study: &Study, task: &Task) -> Named<Digest> {
    let hashed = |need: &TaskId| Some((need.to_string(), study.ledger.task(need)?.receipt.sha256?));
    task.needs.iter().filter_map(hashed).collect()
}

/// What the step starts in.
pub fn source(study: &Study, step: &Step) -> Option<Arc<Finished>> {
    study.ledger.task(step.source.as_ref()?)
}

pub fn copy_source(study: &Study, source: &Finished, dir: &Path) -> Result<()> {
    let from = study.cohort.path(&source.receipt.id);
    tree::copy(&from, &source.files, dir, Access::Writable)?;
    dating::date_copy(study, dir, source)
}

/// Runs a step in its own directory, which is empty. Only `for_cache` is its footprint taken.
pub fn run(
    study: &Study,
    desk: &mut WatchedDesk,
    task: &Task,
    step: &Step,
    for_cache: bool,
) -> Result<Ran> {
    let (dir, unknown) = (study.cohort.path(&task.id), Err(String::new()));
    let attempt = loop {
        if let Some(Err(error)) = source(study, step).map(|it| copy_source(study, &it, &dir)) {
            let receipt =
                Receipt { id: task.id.clone(), inputs: inputs(study, task), ..Receipt::default() };
            let problem = blame(error)?.after("could not start: ");
            let finished = failed(study, task, receipt, problem, &Error::default())?;
            return Ok(Ran { finished, footprint: unknown });
        }
        match attempt(study, desk, task, step, None)? {
            Some(attempt) => break attempt,
            None => start_afresh(study, task)?,
        }
    };
    let footprint =
        if for_cache { attempt.seen.footprint(study, &dir, &attempt.receipt) } else { unknown };
    Ok(Ran { finished: conclude(study, &mut desk.desk, task, step, attempt)?, footprint })
}

/// Runs the command in the `warm` tree, or else in the task's directory. Returns nothing if it has to
/// be run afresh, as [`WatchedDesk::run`] does.
pub fn attempt(
    study: &Study,
    desk: &mut WatchedDesk,
    task: &Task,
    step: &Step,
    warm: Option<&Warm>,
) -> Result<Option<Attempt>> {
    let dir = warm.map_or_else(|| study.cohort.path(&task.id), |warm| warm.tree.clone());
    let process = process(study, step, &dir, &desk.desk.files.tmp);
    let mut receipt = Receipt {
        id: task.id.clone(),
        inputs: inputs(study, task),
        tools: toolbox::of_step(study, &foreseen(study, step, &process, &dir), &process),
        placement: study.placement.clone(),
        ..Receipt::default()
    };
    // The stand-ins may lie elsewhere each time, so they are no part of what the step is known by.
    let (mut started, links) = (process.clone(), warm.map(|warm| warm.beside("links")));
    let record = || Recorder::start(study, &dir, &mut started, links.as_deref());
    let recorder = step.relink.then(record).transpose()?;
    let ran = desk.run(study, |desk| desk.run(&started), |(_, trouble)| trouble.is_some())?;
    let Some(((exit, trouble), mut seen)) = ran else { return Ok(None) };
    let desk = &mut desk.desk;
    disk::open_up(&dir);
    seen.record(study, &process, &dir, &mut receipt);
    receipt.locks = locks::find(&dir, source(study, step).as_deref(), &receipt);
    receipt.cautions.extend(desk.cautions(study, &[0]));
    receipt.cautions.extend(outranked(&step.command.env, &process));
    receipt.elapsed_ns = exit.wall_ns;
    if let Ending::Exited(code) = exit.ending {
        receipt.exit_code = Some(code);
    }
    if exit.leftover {
        receipt.notes.push("it left processes running, which were ended".to_owned());
    }

    let trouble = trouble.map(|trouble| frozen::advise(task, step, &desk.files, trouble.error));
    let spoiled = frozen::spoiled_since(study, task, seen.started, trouble.is_some());
    let problem = match spoiled.or(trouble) {
        Some(problem) => Some(problem),
        // Some commands ignore a failed write.
        None if disk::is_full(&dir) => Some("filled the disk".into()),
        None => misprinted(study, task, step, &desk.files)?,
    };
    Ok(Some(Attempt { process, receipt, problem, seen, recorder }))
}

/// Keeps what the attempt has left in the task's directory, with its logs, or reports its failure.
pub fn conclude(
    study: &Study,
    desk: &mut Desk,
    task: &Task,
    step: &Step,
    Attempt { process, mut receipt, problem, recorder, .. }: Attempt,
) -> Result<Finished> {
    let dir = study.cohort.path(&task.id);
    let resolved = locks::resolved(source(study, step).as_deref(), &receipt);
    let add_links = |mut kept: Kept| {
        if let Some(recorder) = recorder {
            receipt.cautions.extend(recorder.finish(study, task, &mut kept.files)?);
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
        if kept.is_err() { desk.files.explain(study, &process)? } else { Error::default() };
    receipt.stdout = keep_log(study, task, &desk.files.stdout, "stdout")?;
    receipt.stderr = keep_log(study, task, &desk.files.stderr, "stderr")?;
    tree::make_empty(&desk.files.tmp)?;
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
fn misprinted(study: &Study, task: &Task, step: &Step, files: &DeskFiles) -> Result<Option<Error>> {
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
