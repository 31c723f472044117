//! `oneknob run`, `resume` and `rerun`: three ways to come by a cohort and take it to its end.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::load::{Loaded, Selection, load};
use crate::cache::Cache;
use crate::capture::reuse::Donor;
use crate::cohort::format::{ExecutorKind, RunInfo};
use crate::cohort::search::is_search;
use crate::cohort::{self, Cohort};
use crate::error::{Code, Error, error, refuse};
use crate::privacy;
use crate::report;
use crate::run::{self, Founding, Held, Settings, Until};
use crate::sys::disk;
use crate::text::{plain, shell_word};

/// Run a study: build, check, time and audit it, and seal the evidence in a cohort
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob run study.toml
  oneknob run study.toml --out runs/first --case 'large*' --set replay.rounds=40
  oneknob run study.toml --cache
  oneknob run study.toml --reuse runs/first
  oneknob run study.toml --executor slurm")]
pub struct Run {
    /// The study's TOML file
    manifest: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    earlier: Earlier,
    #[command(flatten)]
    new: New,
    #[command(flatten)]
    pace: Pace,
}

/// Finish a run that was interrupted, or stopped by --until
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob resume runs/first")]
pub struct Resume {
    /// The directory of an unsealed cohort, or of a search
    cohort: PathBuf,
    #[command(flatten)]
    earlier: Earlier,
    #[command(flatten)]
    pace: Pace,
}

/// Run a sealed cohort again, from its own sources, seed and rounds
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob rerun runs/first --out runs/again")]
pub struct Rerun {
    /// The directory of a sealed cohort, which is only read
    cohort: PathBuf,
    #[command(flatten)]
    new: New,
    #[command(flatten)]
    pace: Pace,
}

/// Where the results of steps may come from.
#[derive(clap::Args, Default)]
struct Earlier {
    /// Take each step's result from this sealed cohort, where nothing that decides it differs
    #[arg(long, value_name = "COHORT")]
    reuse: Option<PathBuf>,
    /// Take steps' results from the cache, keep them there, and build incrementally
    #[arg(long, overrides_with = "no_cache")]
    cache: bool,
    /// Neither read nor write the cache, which is the default
    #[arg(long)]
    no_cache: bool,
}

/// What is fixed when a cohort is made.
#[derive(clap::Args, Default)]
struct New {
    /// Where to write the cohort [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// After a failed step or check, still time the cases that it does not touch
    #[arg(short, long)]
    keep_going: bool,
    /// Where steps and visits run [default: local]
    #[arg(long, value_enum)]
    executor: Option<Executor>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Executor {
    /// On this machine
    Local,
    /// As jobs of a Slurm cluster that shares this file system
    Slurm,
}

#[derive(clap::Args, Default)]
struct Pace {
    /// How many steps may run at once; timing always runs alone [default: the number of CPUs].
    /// On Slurm, how many jobs may be in the queue [default: 100]
    #[arg(short, long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// Stop after this stage, and leave the cohort for `resume`
    #[arg(long, value_enum, value_name = "STAGE")]
    until: Option<Until>,
    /// Show no progress and no notes
    #[arg(short, long)]
    quiet: bool,
}

impl Run {
    pub fn run(self) -> Result<Code> {
        let loaded = load(&self.manifest, &self.selection)?;
        let settings = self.pace.settings(&self.earlier)?;
        self.new.start(loaded, None, settings)
    }
}

/// Runs a plan on this machine, to its end. Its commands run in the current directory and may search
/// it, so with no `out` the cohort is made elsewhere, and comes under `runs/` once it is complete.
pub fn launch(
    loaded: Loaded,
    out: Option<PathBuf>,
    keep_going: bool,
    quiet: bool,
) -> Result<(Code, PathBuf)> {
    let settings = Pace { quiet, ..Pace::default() }.settings(&Earlier::default())?;
    if out.is_some() {
        let (held, path) = New { out, keep_going, executor: None }.found(loaded, None)?;
        return Ok((drive(held, &path, settings)?.code, path));
    }
    let name = loaded.plan.name.clone();
    let aside = tempfile::Builder::new().prefix("oneknob-").tempdir();
    let aside =
        aside.context(error!("cannot make a temporary directory"; help: "name one with --out"))?;
    let (held, path) =
        New { out: Some(aside.path().into()), keep_going, executor: None }.found(loaded, None)?;
    let _ = aside.keep();
    let cohort = held.cohort.clone();
    let code = drive(held, &path, settings)?.code;
    let stays = |error: &_| super::warn(&plain(&format!("cannot write under runs/: {error:#}")));
    let moved = matches!(code, Code::Done | Code::Gate | Code::Undecided)
        .then(|| run::move_under_runs(&cohort, &name).inspect_err(stays).ok());
    Ok((code, moved.flatten().unwrap_or(path)))
}

/// Runs a plan on this machine, to its end, and returns where its cohort lies.
pub fn of_project(
    loaded: Loaded,
    out: Option<PathBuf>,
    cache: bool,
    quiet: bool,
) -> Result<(Code, PathBuf)> {
    let earlier = Earlier { cache, ..Earlier::default() };
    let settings = Pace { quiet, ..Pace::default() }.settings(&earlier)?;
    let (held, path) = New { out, ..New::default() }.found(loaded, None)?;
    Ok((carry_out(held, &path, settings)?, path))
}

/// Runs a plan on this machine, to its end, and leaves it to the caller to tell what it found.
pub fn unreported(loaded: Loaded, out: Option<PathBuf>, quiet: bool) -> Result<(Code, PathBuf)> {
    let settings = Pace { quiet, ..Pace::default() }.settings(&Earlier::default())?;
    let (held, path) = New { out, ..New::default() }.found(loaded, None)?;
    let resume = format!("`oneknob resume {}`", shell_word(&path.to_string_lossy()));
    let ending = run::drive(held, settings).map_err(|error| with_remedy(error, &resume))?;
    Ok((ending.code, path))
}

impl Resume {
    pub fn run(self) -> Result<Code> {
        if is_search(&self.cohort) {
            let Earlier { reuse, cache, no_cache } = &self.earlier;
            if reuse.is_some() || *cache || *no_cache || self.pace.until.is_some() {
                refuse!("a search goes on as it began"; help: "give `resume` no flags but --jobs and --quiet");
            }
            return super::bisect::resume(
                &self.cohort,
                self.pace.jobs.map(usize::from),
                self.pace.quiet,
            );
        }
        let settings = self.pace.settings(&self.earlier)?;
        carry_out(run::reopen(&self.cohort)?, &self.cohort, settings)
    }
}

impl Rerun {
    pub fn run(mut self) -> Result<Code> {
        let parent = Donor::open(&self.cohort)?;
        super::audit::demand_sound(&parent.cohort, &self.cohort, "rerun")?;
        let info: RunInfo = parent.cohort.read(cohort::RUN)?;
        self.new.keep_going |= info.keep_going;
        let loaded = Loaded {
            plan: parent.cohort.read(cohort::PLAN)?,
            text: parent.cohort.bytes(cohort::MANIFEST)?,
            dir: privacy::unmask(&info.origin).into(),
        };
        self.new.start(loaded, Some(parent), self.pace.settings(&Earlier::default())?)
    }
}

impl New {
    fn start(self, loaded: Loaded, parent: Option<Donor>, settings: Settings) -> Result<Code> {
        let (held, path) = self.found(loaded, parent)?;
        carry_out(held, &path, settings)
    }

    fn found(self, loaded: Loaded, parent: Option<Donor>) -> Result<(Held, PathBuf)> {
        let Loaded { plan, text: manifest, dir: origin } = loaded;
        let executor = match self.executor {
            None | Some(Executor::Local) => ExecutorKind::Local,
            Some(Executor::Slurm) => ExecutorKind::Slurm,
        };
        let founding =
            Founding { plan, manifest, origin, parent, executor, keep_going: self.keep_going };
        run::create(founding, self.out.as_deref())
    }
}

impl Pace {
    fn settings(&self, earlier: &Earlier) -> Result<Settings> {
        Ok(Settings {
            jobs: self.jobs.map(usize::from),
            until: self.until.unwrap_or(Until::Audit),
            reuse: earlier.reuse.as_deref().map(Donor::open).transpose()?,
            cache: earlier.cache.then(Cache::locate).transpose()?,
            quiet: self.quiet,
        })
    }
}

fn resume_line(path: &Path) -> String {
    format!("`oneknob resume {}`", shell_word(&path.to_string_lossy()))
}

/// Drives the cohort, which the user knows as `path`.
fn drive(held: Held, path: &Path, settings: Settings) -> Result<run::Ending> {
    run::drive(held, settings).map_err(|error| with_remedy(error, &resume_line(path)))
}

/// The same, and says how it ended.
fn carry_out(held: Held, path: &Path, settings: Settings) -> Result<Code> {
    let ending = drive(held, path, settings)?;
    if !ending.sealed {
        let resume = resume_line(path);
        let _ = writeln!(anstream::stderr(), "Stopped as asked. Go on with {}", plain(&resume));
        return Ok(ending.code);
    }
    let cohort = Cohort::at(path)?;
    super::print_styled(&report::summary(&cohort, path)?)?;
    if let Some(parent) = parent_of(&cohort) {
        super::print_styled(&format!("\n{}", report::reproduction(&parent, &cohort)?))?;
    }
    Ok(ending.code)
}

/// Says how to go on after the runner's own trouble.
pub fn with_remedy(error: anyhow::Error, resume: &str) -> anyhow::Error {
    let told = Error::of(&error);
    let first = match () {
        () if matches!(told.code, Code::Signal(_)) => "",
        () if told.code != Code::Failed => return error,
        () if disk::lacks_room(&error) => "make room on the disk, and ",
        () => "mend that, and ",
    };
    told.help(format!("finished work is kept; {first}go on with {resume}")).into()
}

/// The cohort that this one reran, unless it has gone since.
fn parent_of(cohort: &Cohort) -> Option<Cohort> {
    let info: RunInfo = cohort.read(cohort::RUN).ok()?;
    let parent = Cohort::open(privacy::unmask(&info.parent_path?).as_ref()).ok()?;
    (parent.id().ok() == info.parent).then_some(parent)
}
