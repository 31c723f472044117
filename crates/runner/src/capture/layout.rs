//! Making one layout of a step's result, and the receipt for it.

use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::error::Error;
use oneknob_format::records::{Finished, Layout, Receipt, Step, Task};

use super::keep::is_scratch;
use super::watched::{Seen, WatchedRunner};
use super::{failed, start_afresh, step};
use crate::exec::blame;
use crate::exec::command_runner::CommandRunner;
use crate::exec::study::Study;
use crate::relink::{self, Request};

/// Fills the layout's directory, which is empty.
pub fn run(
    study: &Study,
    runner: &mut WatchedRunner,
    task: &Task,
    layout: &Layout,
) -> Result<(Finished, Seen)> {
    loop {
        match runner.run(
            study,
            task,
            None,
            |runner| link(study, runner, task, layout),
            |_| false,
        )? {
            Some(made) => return Ok(made),
            None => start_afresh(study, task)?,
        }
    }
}

fn link(
    study: &Study,
    runner: &mut CommandRunner,
    task: &Task,
    layout: &Layout,
) -> Result<Finished> {
    let start = std::time::Instant::now();
    let step = study.plan.step_of(task).context("the plan has a layout of no step")?;
    let built = study.ledger.task(&layout.of).context("a layout came before its step")?;
    let siblings = study.plan.siblings(task);
    let receipt = Receipt {
        id: task.id.clone(),
        inputs: step::inputs(study, task),
        placement: study.placement.clone(),
        ..Receipt::default()
    };
    let request = Request { id: &task.id, seed: layout.seed, step, built: &built, siblings };
    let made = relink::make(study, runner, &request).and_then(|made| {
        copy_scratch(step, &study.cohort.path(&layout.of), &study.cohort.path(&task.id))?;
        Ok(made)
    });
    runner.files.clear()?;
    let made = match made {
        Ok(made) => made,
        Err(error) => {
            let problem = blame(error)?.after("could not be linked again: ");
            return failed(study, task, receipt, problem, &Error::default());
        }
    };
    let receipt = Receipt {
        sha256: Some(tree::digest(&made.files)),
        elapsed_ns: start.elapsed().as_nanos() as u64,
        tools: made.tools,
        embeds_path: built.receipt.embeds_path,
        layout: Some(made.relinked.into()),
        cautions: made.cautions,
        ..receipt
    };
    Ok(Finished { receipt, files: made.files, ..Finished::default() })
}

/// Later commands may write to scratch paths, so each layout has its own.
fn copy_scratch(step: &Step, from: &Path, to: &Path) -> Result<()> {
    if step.scratch.is_empty() {
        return Ok(());
    }
    let nodes = tree::walk(from, |path, is_dir| !is_dir && !is_scratch(step, path))?;
    let scratch = nodes.iter().filter(|(path, _)| is_scratch(step, path));
    let entries = scratch.map(|node| tree::inspect(from, node, |_| Ok(())));
    tree::copy(from, &entries.collect::<Result<Vec<_>>>()?, to, Access::Writable)
}
