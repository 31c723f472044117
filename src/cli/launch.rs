//! Running the study that a command such as `vs` has planned, and getting its results back.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, tree};
use oneknob_format::error::{Code, Error, error};
use oneknob_format::records::ExecutorKind;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain, quantity, shell_word};
use oneknob_runner::cache::Cache;
use oneknob_runner::run::{self, Ending, NewCohort, OpenCohort, Settings, TooFewReplicas, Until};
use oneknob_runner::sys::disk;

use super::load::Loaded;
use super::warn;

/// A run that has come to its end.
pub struct Completed {
    pub code: Code,
    /// Of its cohort, as the user would write it.
    pub path: PathBuf,
    pub sealed: Sealed,
}

/// For a run through all stages.
pub fn settings(cache: bool, quiet: bool) -> Result<Settings> {
    Ok(Settings {
        jobs: None,
        until: Until::Audit,
        reuse: None,
        cache: cache.then(Cache::locate).transpose()?,
        quiet,
        audit: oneknob_audit::before_seal,
        may_start_over: false,
        expects_failures: false,
    })
}

/// For a run on this machine that reruns nothing.
pub fn new_cohort(loaded: Loaded, keep_going: bool) -> NewCohort {
    let Loaded { plan, text: manifest, dir: origin } = loaded;
    NewCohort { plan, manifest, origin, parent: None, executor: ExecutorKind::Local, keep_going }
}

/// Makes a cohort in `out`, or else under `runs/`, and takes it to its seal.
pub fn launch(new_cohort: NewCohort, out: Option<&Path>, settings: Settings) -> Result<Completed> {
    let (open, path) = run::create(new_cohort, out)?;
    let ending = drive(open, &path, settings);
    if ending.as_ref().is_err_and(|error| error.is::<TooFewReplicas>()) {
        // Nothing was timed, and the next attempt needs the place.
        std::fs::read_dir(&path)?.try_for_each(|entry| tree::remove(&entry?.path()))?;
        out.map_or_else(|| std::fs::remove_dir(&path), |_| Ok(()))?;
    }
    let Ending { code, sealed } = ending?;
    Ok(Completed { code, path, sealed: sealed.context("the run stopped before its seal")? })
}

/// The same for commands that run in the current directory and may search it. The cohort is made
/// elsewhere, and comes under `runs/` once it is complete.
pub fn launch_aside(new_cohort: NewCohort, settings: Settings) -> Result<Completed> {
    let aside = tempfile::Builder::new().prefix("oneknob-").tempdir();
    let aside =
        aside.context(error!("cannot make a temporary directory"; help: "name one with --out"))?;
    let aside = aside.keep();
    // This removes the directory only if no cohort was begun in it.
    let mut finished = launch(new_cohort, Some(&aside), settings)
        .inspect_err(|_| drop(std::fs::remove_dir(&aside)))?;
    if matches!(finished.code, Code::Done | Code::Gate | Code::Undecided) {
        match run::move_under_runs(&finished.sealed.cohort, &finished.sealed.plan.name) {
            Ok(path) => (finished.sealed.cohort, finished.path) = (Cohort::at(&path)?, path),
            Err(error) => warn(&plain(&format!("cannot write under runs/: {error:#}"))),
        }
    }
    Ok(finished)
}

/// Drives the cohort, which the user knows as `path`.
pub fn drive(open: OpenCohort, path: &Path, settings: Settings) -> Result<Ending> {
    let quiet = settings.quiet;
    let ending = run::drive(open, settings).map_err(|error| with_remedy(error, path))?;
    if !quiet && ending.sealed.is_some() {
        tell_size("cohort", path);
    }
    Ok(ending)
}

/// Says what a cohort or a search has left on the disk.
pub fn tell_size(what: &str, path: &Path) {
    const MANY_BYTES: u64 = 1_000_000_000;
    let size = quantity(disk::room_taken([path.to_owned()], u64::MAX) as f64, "bytes");
    let mut line = format!("The {what} takes {size}");
    let runs = run::RUNS.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let ours = path.canonicalize().ok();
    let is_earlier = |dir: &PathBuf| dir.canonicalize().ok() != ours;
    if disk::room_taken(runs.map(|it| it.path()).filter(is_earlier), MANY_BYTES) > MANY_BYTES {
        line += ", and earlier runs over 1 GB. `oneknob gc --runs-older-than 7d` removes old ones";
    }
    super::say(&line);
}

pub fn resume_line(path: &Path) -> String {
    format!("`oneknob resume {}`", shell_word(&path.to_string_lossy()))
}

/// Says how to go on with the work in `path` after the runner's own trouble.
pub fn with_remedy(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let told = Error::of(&error);
    let first = match () {
        () if matches!(told.code, Code::Signal(_)) => "",
        () if told.code != Code::Failed || error.is::<TooFewReplicas>() => return error,
        () if disk::lacks_room(&error) => "make room on the disk, and ",
        () => "mend that, and ",
    };
    told.help(format!("finished work is kept; {first}go on with {}", resume_line(path))).into()
}
