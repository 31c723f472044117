//! Running one step, and the receipt for it.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::keep::keep;
use super::{dating, failed, frozen, label};
use crate::cohort::format::{Blob, Finished, Named, Receipt, Step, Task};
use crate::cohort::tree::{self, Access};
use crate::cohort::{Digest, hash_file, task_log_path};
use crate::error::{Error, error};
use crate::exec::blame;
use crate::exec::command::Place;
use crate::exec::desk::{Desk, DeskFiles, has_bytes};
use crate::exec::environment::outranked;
use crate::exec::patterns;
use crate::exec::study::Study;
use crate::sys::disk;
use crate::sys::launcher::{Ending, Process};

/// Tells a step that names a `cwd` where its result belongs.
const RESULT_VARIABLE: &str = "ONEKNOB_OUT";

/// The process of a step, and a receipt with all that is known before it runs.
pub fn prepare(study: &Study, task: &Task, step: &Step, tmp: &Path) -> (Process, Receipt) {
    let dir = study.cohort.path(&task.id);
    let place = Place { dir: &dir, tmp, port: None, judged: None };
    let mut process = study.surroundings.process(&step.command, &place);
    process.env.retain(|(name, _)| name != RESULT_VARIABLE);
    process.env.push((RESULT_VARIABLE.into(), dir.clone().into()));
    let mut programs = study.surroundings.programs(&step.command, &process, &place);
    programs.extend_from_slice(study.surroundings.unnamed_tools());
    let receipt = Receipt {
        id: task.id.clone(),
        inputs: inputs(study, task),
        tools: study.tools.programs(&programs, &process),
        placement: study.placement.clone(),
        ..Receipt::default()
    };
    (process, receipt)
}

fn inputs(study: &Study, task: &Task) -> Named<Digest> {
    let hashed = |need: &String| Some((need.clone(), study.ledger.task(need)?.receipt.sha256?));
    task.needs.iter().filter_map(hashed).collect()
}

/// Runs a step in its own directory, which is empty.
pub fn run(study: &Study, desk: &mut Desk, task: &Task, step: &Step) -> Result<Finished> {
    let dir = study.cohort.path(&task.id);
    if let Some(source) = step.source.as_ref().and_then(|id| study.ledger.task(id)) {
        let from = study.cohort.path(&source.receipt.id);
        let copied = tree::copy(&from, &source.files, &dir, Access::Writable);
        if let Err(error) = copied.and_then(|()| dating::date_copy(study, &dir, &source)) {
            let receipt =
                Receipt { id: task.id.clone(), inputs: inputs(study, task), ..Receipt::default() };
            return failed(
                study,
                task,
                receipt,
                blame(error)?.after("could not start: "),
                &Error::default(),
            );
        }
    }
    let (process, mut receipt) = prepare(study, task, step, &desk.files.tmp);
    let started = SystemTime::now();
    let (exit, trouble) = desk.run(&process)?;
    disk::open_up(&dir);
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
    let problem = match frozen::spoiled_since(study, task, started, trouble.is_some()).or(trouble) {
        Some(problem) => Some(problem),
        // Some commands ignore a failed write.
        None if disk::is_full(&dir) => Some("filled the disk".into()),
        None => misprinted(study, task, step, &desk.files)?,
    };
    let kept = match problem {
        Some(problem) => Err(problem),
        None => match keep(step, &dir, study.cohort.root()) {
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
