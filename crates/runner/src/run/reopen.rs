//! Taking up an unsealed cohort again, if that can be done soundly.

use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::lines::Appender;
use oneknob_format::cohort::{self, Cohort, tree};
use oneknob_format::error::{damaged, refuse};
use oneknob_format::privacy;
use oneknob_format::records::{Digest, LedgerItem, Plan, RULES, RunInfo};

use super::OpenCohort;
use super::create::location;
use crate::capture::reuse::EarlierCohort;
use crate::exec::command::passed_env_digest;
use crate::exec::study::{ALIVE, OWN_WORK};
use crate::sys::{host, lock};

pub fn reopen(path: &Path) -> Result<OpenCohort> {
    open(path, false)
}

/// For the oneknob that runs among a pack's tools. The one that started it has checked the host.
pub fn reopen_in_sandbox(path: &Path) -> Result<OpenCohort> {
    open(path, true)
}

pub fn check_host(info: &RunInfo, path: &Path) -> Result<()> {
    if host::describe().id != info.host.id {
        refuse!(
            "{} was begun on another host, and times from two hosts do not mix", path.display();
            help: "resume it there, or start a new run here"
        );
    }
    Ok(())
}

fn open(path: &Path, in_sandbox: bool) -> Result<OpenCohort> {
    let (cohort, shown) = (Cohort::open(path)?, path.display());
    let refuse_sealed = || -> Result<()> {
        if cohort.is_sealed() {
            refuse!(
                "{shown} is sealed, and never changes";
                help: "run it again with `oneknob rerun {shown} --out DIR`"
            );
        }
        Ok(())
    };
    refuse_sealed()?;
    let ledger = cohort.path(cohort::TASKS);
    cohort.open_file(cohort::TASKS).map_err(|error| damaged!("{}: {error}", ledger.display()))?;
    let locked = lock::try_exclusive(&ledger).with_context(|| format!("cannot lock {shown}"))?;
    let Some(_lock) = locked else {
        refuse!(
            "another oneknob is writing {shown}";
            help: "wait for it to end, or stop it first"
        );
    };
    // The runner that held the lock may just have finished.
    refuse_sealed()?;

    let mut info: RunInfo = cohort.read(cohort::RUN)?;
    for (name, sha256) in
        [(cohort::PLAN, info.plan_sha256), (cohort::MANIFEST, info.manifest_sha256)]
    {
        if Digest::of(cohort.bytes(name)?) != sha256 {
            let help = "put it back, or run the changed manifest into a new directory";
            return Err(damaged!("{name} has changed since the run began"; help: "{help}").into());
        }
    }
    let plan: Plan = cohort.read(cohort::PLAN)?;
    if info.rules != Some(RULES) {
        refuse!(
            "{shown} was begun by a release of oneknob that times by other rules";
            help: "resume it with that release, or start a new run"
        );
    }
    anyhow::ensure!(info.among_packed_tools == in_sandbox, "{shown} cannot go on in this place");
    if !in_sandbox {
        check_host(&info, path)?;
    }
    if !in_sandbox && passed_env_digest(&plan, &info.started) != info.passed_env {
        refuse!(
            "the variables in `pass_env` are not what they were when the run began";
            help: "give {} the same values again",
            plan.pass_env.join(", ")
        );
    }
    super::admit(&plan, info.executor)?;

    // A killed runner's launchers may still be ending its commands.
    lock::await_release(&cohort.path(OWN_WORK).join(ALIVE))?;
    drop(Appender::open(&ledger)?);
    let moved = location(&cohort) != info.location;
    for item in cohort.ledger()? {
        let LedgerItem::Task(task) = item? else { continue };
        if moved && task.receipt.embeds_path {
            refuse!(
                "{shown} has moved, and {} holds its old path",
                task.receipt.id;
                help: "move it back, and resume there"
            );
        }
    }
    let parent = if cohort.path(cohort::SCHEDULE).exists() { None } else { parent(&info)? };
    for name in [OWN_WORK, cohort::RESULTS, cohort::AUDIT] {
        tree::remove(&cohort.path(name)).with_context(|| format!("cannot remove {name}"))?;
    }
    for name in [
        cohort::RUN,
        cohort::OUTSIDE,
        cohort::SCHEDULE,
        cohort::RESULTS,
        cohort::AUDIT,
        cohort::PROVENANCE,
    ] {
        tree::remove(&cohort::draft_of(&cohort.path(name)))?;
    }
    if moved {
        info.location = location(&cohort);
        cohort.write(cohort::RUN, &info)?;
    }
    Ok(OpenCohort { cohort, plan, info, typed: None, parent, _lock })
}

/// The cohort that this one reruns, which gives it its sources and its rounds.
fn parent(info: &RunInfo) -> Result<Option<EarlierCohort>> {
    let Some(path) = info.parent_path.as_deref().map(privacy::unmask) else { return Ok(None) };
    let path = if info.among_packed_tools { crate::packed::PARENT.to_owned() } else { path };
    let found =
        EarlierCohort::open(path.as_ref()).ok().filter(|earlier| Some(earlier.id) == info.parent);
    if found.is_none() {
        refuse!(
            "this rerun still needs its parent, which is no longer at {path}";
            help: "put the parent back, or rerun it into a new directory"
        );
    }
    Ok(found)
}
