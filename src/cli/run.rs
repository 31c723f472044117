//! `oneknob run`, and the flags that `resume` and `rerun` share with it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use oneknob_format::cohort::Cohort;
use oneknob_format::error::Code;
use oneknob_format::privacy;
use oneknob_format::records::{ExecutorKind, RunInfo};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::plain;
use oneknob_report as report;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::run::{self, Ending, NewCohort, OpenCohort, Parentage, Settings, Until};

use super::launch::{drive, new_cohort, resume_line, settings};
use super::load::{Loaded, Selection, load};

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

/// Where the results of steps may come from.
#[derive(clap::Args, Default)]
pub struct Earlier {
    /// Take each step's result from this sealed cohort, where nothing that decides it differs
    #[arg(long, value_name = "COHORT")]
    pub reuse: Option<PathBuf>,
    /// Take steps' results from the cache, keep them there, and build incrementally
    #[arg(long, overrides_with = "no_cache")]
    pub cache: bool,
    /// Neither read nor write the cache, which is the default
    #[arg(long)]
    pub no_cache: bool,
}

/// What is fixed when a cohort is made.
#[derive(clap::Args, Default)]
pub struct New {
    /// Where to write the cohort [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// After a failed step or check, still time the cases that it does not touch
    #[arg(short, long)]
    pub keep_going: bool,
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
pub struct Pace {
    /// How many steps may run at once; timing always runs alone [default: the number of CPUs].
    /// On Slurm, how many jobs may be in the queue [default: 100]
    #[arg(short, long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// Stop after this stage, and leave the cohort for `resume`
    #[arg(long, value_enum, value_name = "STAGE")]
    pub until: Option<Until>,
    /// Show no progress and no notes
    #[arg(short, long)]
    pub quiet: bool,
}

impl Run {
    pub fn run(self) -> Result<Code> {
        let loaded = load(&self.manifest, &self.selection)?;
        let settings = self.pace.settings(&self.earlier)?;
        let (open, path) = run::create(self.new.cohort(loaded, None), self.new.out.as_deref())?;
        carry_out(open, &path, settings)
    }
}

impl New {
    pub fn is_local(&self) -> bool {
        !matches!(self.executor, Some(Executor::Slurm))
    }

    pub fn cohort(&self, loaded: Loaded, parent: Option<Parentage>) -> NewCohort {
        let executor = if self.is_local() { ExecutorKind::Local } else { ExecutorKind::Slurm };
        NewCohort { parent, executor, ..new_cohort(loaded, self.keep_going) }
    }

    /// As another oneknob is to get them, but for `--out`.
    pub fn flags(&self) -> Vec<String> {
        let flags = [(self.keep_going, "--keep-going"), (!self.is_local(), "--executor=slurm")];
        flags.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect()
    }
}

impl Pace {
    /// As another oneknob is to get them.
    pub fn flags(&self) -> Vec<String> {
        let until = self.until.and_then(|stage| stage.to_possible_value());
        let flags = [
            self.jobs.map(|jobs| format!("--jobs={jobs}")),
            until.map(|stage| format!("--until={}", stage.get_name())),
            self.quiet.then(|| "--quiet".to_owned()),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn settings(&self, earlier: &Earlier) -> Result<Settings> {
        Ok(Settings {
            jobs: self.jobs.map(usize::from),
            until: self.until.unwrap_or(Until::Audit),
            reuse: earlier.reuse.as_deref().map(EarlierCohort::open).transpose()?,
            ..settings(earlier.cache, self.quiet)?
        })
    }
}

/// Drives the cohort, which the user knows as `path`, and says how it ended.
pub fn carry_out(open: OpenCohort, path: &Path, settings: Settings) -> Result<Code> {
    let Ending { code, sealed } = finish(open, path, settings)?;
    sealed.iter().try_for_each(|sealed| tell(sealed, path, parent_of(&sealed.run)))?;
    Ok(code)
}

/// Drives the cohort, and says how to go on if it was to stop early.
pub fn finish(open: OpenCohort, path: &Path, settings: Settings) -> Result<Ending> {
    let ending = drive(open, path, settings)?;
    if ending.sealed.is_none() {
        let resume = resume_line(path);
        let _ = writeln!(anstream::stderr(), "Stopped as asked. Go on with {}", plain(&resume));
    }
    Ok(ending)
}

/// Prints what a cohort has in common with its `parent`, if that is at hand, and then its summary.
pub fn tell(sealed: &Sealed, path: &Path, parent: Option<Cohort>) -> Result<()> {
    let reproduction = parent.map(|parent| report::reproduction(&parent, sealed)).transpose()?;
    reproduction.iter().try_for_each(|text| super::print_styled(&format!("{text}\n")))?;
    super::print_styled(&report::summary(sealed, path, None)?)
}

/// The cohort that this one reran, unless it has gone since.
pub fn parent_of(info: &RunInfo) -> Option<Cohort> {
    let parent = Cohort::open(privacy::unmask(info.parent_path.as_ref()?).as_ref()).ok()?;
    (parent.id().ok() == info.parent).then_some(parent)
}
