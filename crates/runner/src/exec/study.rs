//! One run of a plan, as every stage sees it.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, MANIFEST, PLAN, TASKS};
use oneknob_format::error::{Error, refuse};
use oneknob_format::privacy::{secrets, unmask};
use oneknob_format::records::{LedgerItem, Placement, Plan, RunInfo, Skip, Stop, Work};

use super::command::Surroundings;
use super::ledger::Ledger;
use super::outside::{OutsideLog, learn_secrets_in};
use super::progress::Progress;
use super::replaced_tools;
use super::toolbox::Toolbox;
use crate::sys::launcher::Process;
use crate::sys::watch::Trace;

/// The file in a work directory that launchers hold a lock on.
pub const ALIVE: &str = "alive";

/// The work directory of the one process that writes the records.
pub const OWN_WORK: &str = "work/here";

pub struct Study {
    pub cohort: Cohort,
    pub plan: Plan,
    pub info: RunInfo,
    pub surroundings: Surroundings,
    pub ledger: Ledger,
    pub tools: Toolbox,
    pub outside: OutsideLog,
    pub progress: Progress,
    /// This process's own directory for what does not last.
    pub work: PathBuf,
    /// Where this process runs, if a cluster started it.
    pub placement: Option<Box<Placement>>,
    /// The words of a profiler that is to start each measured process, if any is.
    pub profiler: Vec<OsString>,
    used: Mutex<Used>,
}

/// What the watched visits of this process have opened, run or asked about in the cohort.
#[derive(Default)]
pub struct Used {
    /// The case and the arm of each.
    pub setups: HashSet<(String, String)>,
    /// By path from the cohort.
    pub files: BTreeSet<PathBuf>,
}

impl Study {
    /// Takes up a cohort as the one process that writes its records.
    pub fn open(cohort: Cohort, plan: Plan, info: RunInfo, progress: Progress) -> Result<Study> {
        let ledger = Ledger::open(&cohort.path(TASKS))?;
        for item in cohort.ledger()? {
            ledger.learn(item?);
        }
        for file in ledger.outside().files.iter().filter(|file| file.private) {
            learn_secrets_in(unmask(&file.path).as_ref());
        }
        let work = cohort.path(OWN_WORK);
        Study::with(cohort, plan, info, progress, ledger, work, None)
    }

    pub fn with(
        cohort: Cohort,
        plan: Plan,
        info: RunInfo,
        progress: Progress,
        ledger: Ledger,
        work: PathBuf,
        placement: Option<Box<Placement>>,
    ) -> Result<Study> {
        let prepare = fs::create_dir_all(&work).and_then(|()| File::create(work.join(ALIVE)));
        prepare.with_context(|| format!("cannot create {}", work.display()))?;
        recall_secrets(&cohort, &plan)?;
        let mut surroundings = Surroundings::new(&cohort, &plan, &info)?;
        let (replaced, dir) = (replaced_tools::undeclared(&plan, &info), work.join("tools"));
        if !replaced.is_empty() {
            replaced_tools::install(&replaced, &dir).context("cannot put the tools on PATH")?;
            surroundings.search_first("PATH", &dir);
        }
        let outside = OutsideLog::new(cohort.root(), &info);
        let node = placement.as_ref().map(|placement| placement.node.clone());
        let tools = Toolbox::new(&cohort, node, &ledger.tools());
        let profiler = Vec::new();
        Ok(Study {
            cohort,
            plan,
            info,
            surroundings,
            ledger,
            tools,
            outside,
            progress,
            work,
            placement,
            profiler,
            used: Mutex::default(),
        })
    }

    pub fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A measured process as it is started: under the profiler if there is one, and then with time
    /// for that.
    pub fn as_started<'p>(&self, process: &'p Process) -> Cow<'p, Process> {
        let Some(profiler) = self.profiler.first().filter(|_| process.program.is_absolute()) else {
            return Cow::Borrowed(process);
        };
        let own = [process.program.clone().into()].into_iter().chain(process.argv[1..].to_vec());
        Cow::Owned(Process {
            program: profiler.into(),
            argv: self.profiler.iter().cloned().chain(own).collect(),
            timeout: process.timeout.map(|limit| limit.saturating_mul(100)),
            ..process.clone()
        })
    }

    /// Frees the plan and the receipts.
    pub fn close(self) -> (Cohort, Progress) {
        (self.cohort, self.progress)
    }

    pub fn alive(&self) -> PathBuf {
        self.work.join(ALIVE)
    }

    /// The file that tells commands which benchmarks are open, where each stops by itself.
    pub fn open_benchmarks(&self) -> Option<PathBuf> {
        let Plan { replay, measure, .. } = &self.plan;
        let is_narrowed = replay.stop == Stop::Each
            || replay.skip != Skip::Nothing
            || !measure.benchmarks.is_empty();
        is_narrowed.then(|| self.work.join("open"))
    }

    /// Asks the commands for these benchmarks, or with none for all that the plan wants.
    pub fn ask_for(&self, open: &[&str]) -> Result<()> {
        let Some(path) = self.open_benchmarks() else { return Ok(()) };
        let wanted = Vec::from_iter(self.plan.measure.benchmarks.iter().map(String::as_str));
        let names = if open.is_empty() { &wanted } else { open };
        write_lines(&path, names)
    }

    /// The file that tells commands which benchmarks will not be timed, and need only be seen to run.
    pub fn skipped_benchmarks(&self) -> Option<PathBuf> {
        (self.plan.replay.skip != Skip::Nothing).then(|| self.work.join("skipped"))
    }

    pub fn skip(&self, benchmarks: &[&str]) -> Result<()> {
        self.skipped_benchmarks().map_or(Ok(()), |path| write_lines(&path, benchmarks))
    }

    /// Appends to the ledger, after any programs and files outside that were used for the first time.
    pub fn record(&self, items: impl IntoIterator<Item = LedgerItem>) -> Result<()> {
        let tools = self.tools.take_new().into_iter().map(LedgerItem::Tool);
        let outside = self.outside.take_new().map(LedgerItem::Outside);
        self.ledger.append(tools.chain(outside).chain(items).collect())
    }

    /// Notes what the commands of a `step`, or else of a visit or a check, used beyond the cohort.
    pub fn note_use(&self, trace: Result<&Trace, &str>, step: Option<&str>) {
        match trace {
            Ok(trace) => self.outside.note_trace(trace, step, &self.tools.hashed_files),
            Err(why) => self.outside.note_gap(&self.surroundings.impersonal(why)),
        }
    }

    /// To be called before a command is blamed for a failure. A cluster ends a job by signalling
    /// its processes one by one, so the command may only have been the first.
    pub fn rule_out_cancellation(&self) -> Result<()> {
        if self.placement.is_some() {
            std::thread::sleep(std::time::Duration::from_secs(1));
            crate::sys::signals::check()?;
        }
        Ok(())
    }

    /// Reports and records something that voids the whole run.
    pub fn fail(&self, error: impl Into<Error>) -> Result<()> {
        let message = &error.into().rendered();
        self.progress.error(message);
        self.record([LedgerItem::Failure(self.surroundings.impersonal(message))])
    }

    /// Returns once these files of the cohort are on the disk, so that a record may vouch for them.
    pub fn sync(&self, files: &[PathBuf]) -> Result<()> {
        let root: &Path = self.cohort.root();
        crate::sys::disk::sync(root, files)
            .with_context(|| format!("cannot flush {}", root.display()))
    }
}

/// Learns the secrets that the plan's commands need and may print.
fn recall_secrets(cohort: &Cohort, plan: &Plan) -> Result<()> {
    // A study that is only foreseen has no records, and its secrets are known from its planning.
    if !cohort.path(PLAN).exists() {
        return Ok(());
    }
    let manifest = cohort.bytes(MANIFEST)?;
    secrets::learn_variables(&plan.pass_env, &manifest);
    let has_marks = secrets::recall(&cohort.bytes(PLAN)?, &manifest);
    let steps =
        plan.tasks.iter().map(|task| &task.work).filter(|it| !matches!(it, Work::Source(_)));
    let setups = plan.cases.iter().map(|case| &case.setups);
    if has_marks {
        let commands = serde_json::to_string(&(Vec::from_iter(steps), Vec::from_iter(setups)))?;
        if secrets::is_marked(&secrets::reveal(&commands)) {
            refuse!(
                "a command needs a secret that was given with --set or written with escapes, and no cohort keeps those";
                help: "start a new run, in which the secret is a variable that `pass_env` names"
            );
        }
    }
    Ok(())
}

pub fn write_lines(path: &std::path::Path, lines: &[impl AsRef<str>]) -> Result<()> {
    let text = String::from_iter(lines.iter().flat_map(|line| [line.as_ref(), "\n"]));
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
