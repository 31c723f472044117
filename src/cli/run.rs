//! `oneknob run`, `resume` and `rerun`: three ways to come by a cohort and take it to its end.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::cohort::search::is_search;
use oneknob_format::cohort::{self, Cohort};
use oneknob_format::error::{Code, refuse};
use oneknob_format::privacy;
use oneknob_format::records::{ExecutorKind, RunInfo};
use oneknob_format::text::plain;
use oneknob_report as report;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::run::{self, NewCohort, OpenCohort, Settings, Until};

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
        let parent = EarlierCohort::open(&self.cohort)?;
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
    fn start(
        self,
        loaded: Loaded,
        parent: Option<EarlierCohort>,
        settings: Settings,
    ) -> Result<Code> {
        let executor = match self.executor {
            None | Some(Executor::Local) => ExecutorKind::Local,
            Some(Executor::Slurm) => ExecutorKind::Slurm,
        };
        let new_cohort = NewCohort { parent, executor, ..new_cohort(loaded, self.keep_going) };
        let (open, path) = run::create(new_cohort, self.out.as_deref())?;
        carry_out(open, &path, settings)
    }
}

impl Pace {
    fn settings(&self, earlier: &Earlier) -> Result<Settings> {
        Ok(Settings {
            jobs: self.jobs.map(usize::from),
            until: self.until.unwrap_or(Until::Audit),
            reuse: earlier.reuse.as_deref().map(EarlierCohort::open).transpose()?,
            ..settings(earlier.cache, self.quiet)?
        })
    }
}

/// Drives the cohort, which the user knows as `path`, and says how it ended.
fn carry_out(open: OpenCohort, path: &Path, settings: Settings) -> Result<Code> {
    let ending = drive(open, path, settings)?;
    let Some(sealed) = ending.sealed else {
        let resume = resume_line(path);
        let _ = writeln!(anstream::stderr(), "Stopped as asked. Go on with {}", plain(&resume));
        return Ok(ending.code);
    };
    super::print_styled(&report::summary(&sealed, path, None)?)?;
    if let Some(parent) = parent_of(&sealed.run) {
        super::print_styled(&format!("\n{}", report::reproduction(&parent, &sealed)?))?;
    }
    Ok(ending.code)
}

/// The cohort that this one reran, unless it has gone since.
fn parent_of(info: &RunInfo) -> Option<Cohort> {
    let parent = Cohort::open(privacy::unmask(info.parent_path.as_ref()?).as_ref()).ok()?;
    (parent.id().ok() == info.parent).then_some(parent)
}
