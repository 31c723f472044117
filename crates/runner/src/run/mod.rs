//! Taking a cohort through the stages, from wherever it stands.
//!
//! A new run and a resumed one go the same way: each stage asks the records what is left to do.

mod create;
mod finish;
mod local;
mod place;
mod reopen;
mod reuse;
mod secrets;
mod shrink;
pub mod slurm;

pub use create::{NewCohort, Parentage, create, make_directory, move_under_runs};
pub use finish::exit_code;
pub use place::{RUNS, hide_runs};
pub use reopen::{check_host, reopen, reopen_in_sandbox};
pub use reuse::foresee_reuse;
pub use secrets::{holders_of, holders_of_secrets};
pub use shrink::Sharing;

use std::fs::{self, File};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, SCHEDULE};
use oneknob_format::error::{Code, error};
use oneknob_format::parallel;
use oneknob_format::records::{ArmRole, Audit, Case, ExecutorKind, Plan, RunInfo, Schedule, Task};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;
use oneknob_study::analysis::judge::Judge;
use oneknob_study::analysis::schedule;

use crate::cache::Cache;
use crate::capture::reuse::EarlierCohort;
use crate::capture::{self, frozen};
use crate::exec::progress::Progress;
use crate::exec::study::Study;
use crate::exec::{replaced_tools, versions};
use crate::measure;
use crate::packed::DRIVERS;
use crate::replay::journal::Journal;
use crate::sys::lock::{Machine, Purpose};
use crate::sys::{disk, signals};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Until {
    /// Export the sources and run the steps
    Capture,
    /// Also visit and check every arm and case once
    Verify,
    /// Also do the timing
    Replay,
    /// Also audit and seal, which is all there is
    Audit,
}

/// What may differ each time that a cohort is taken up.
pub struct Settings {
    /// How much may run at once, if the user says.
    pub jobs: Option<usize>,
    pub until: Until,
    pub reuse: Option<EarlierCohort>,
    /// Asked for; some runs do without it.
    pub cache: Option<Cache>,
    pub quiet: bool,
    /// The caller tries arms that may well fail, and says itself which did.
    pub expects_failures: bool,
    pub audit: Auditor,
    /// The caller will plan the study anew on [`TooFewReplicas`].
    pub may_start_over: bool,
}

/// The verify visits have reported more benchmarks than the replicas can give intervals to.
#[derive(Debug, thiserror::Error)]
#[error("so many benchmarks need {0} replicas")]
pub struct TooFewReplicas(pub u32);

/// Audits a cohort before its seal. The runner is handed this, so that neither can use the other's code.
pub type Auditor = fn(&Cohort) -> Audit;

impl Settings {
    fn threads(&self) -> usize {
        self.jobs.unwrap_or_else(parallel::cpus)
    }
}

/// An unsealed cohort that no other runner can write.
pub struct OpenCohort {
    pub cohort: Cohort,
    plan: Plan,
    info: RunInfo,
    /// The tasks of the sources, with the passwords that a stored plan lacks, where they are known.
    typed: Option<Vec<Task>>,
    /// The cohort that this one reruns, while anything is still needed of it.
    parent: Option<EarlierCohort>,
    _lock: File,
}

pub struct Ending {
    pub code: Code,
    /// The results with all other records, unless the run stopped early as `until` asked.
    pub sealed: Option<Sealed>,
}

/// Where steps and visits run. Each method does what it can of its work, records it, and returns
/// an error only for the runner's own trouble, after which the cohort can resume.
pub trait Executor {
    /// Waits for the work that has outlived an earlier runner, and records it.
    fn pick_up(&mut self, _journal: &mut Journal) -> Result<()> {
        Ok(())
    }

    /// Runs steps whose needs are among them or done.
    fn steps(&mut self, tasks: &[&Task], earlier: Option<&EarlierCohort>) -> Result<()>;

    /// Makes the verify visits of these cases.
    fn verify(&mut self, journal: &mut Journal, cases: &[usize]) -> Result<()>;

    /// Times these cases to their ends, with nothing else running beside them.
    fn replay(&mut self, journal: &mut Journal, schedule: &Schedule, cases: &[usize])
    -> Result<()>;
}

/// Refuses a plan that this executor cannot carry out, before a cohort is made for it.
pub fn admit(plan: &Plan, executor: ExecutorKind) -> Result<()> {
    match executor {
        ExecutorKind::Local => {
            measure::unavailable(plan).map_or(Ok(()), |why| Err(why.code(Code::Usage).into()))
        }
        ExecutorKind::Slurm => slurm::check(&plan.slurm),
    }
}

pub fn drive(open: OpenCohort, settings: Settings) -> Result<Ending> {
    let root = open.cohort.root().to_owned();
    let ending = take_through_stages(open, settings);
    // However the run ended, and whatever its commands locked, its owner must be able to delete it.
    disk::open_up(&root);
    ending
}

fn take_through_stages(open: OpenCohort, mut settings: Settings) -> Result<Ending> {
    signals::watch().context("cannot watch for signals")?;
    let OpenCohort { cohort, plan, info, typed, parent, _lock } = open;
    let mut study = Study::open(cohort, plan, info, Progress::new(settings.quiet))?;
    study.progress.expects_failures = settings.expects_failures;
    if study.info.among_packed_tools
        && fs::read_dir(DRIVERS).is_ok_and(|mut it| it.next().is_some())
    {
        study.surroundings.search_first("LD_LIBRARY_PATH", DRIVERS.as_ref());
    }
    if let Some(why) = settings.reuse.as_ref().and_then(|it| it.unlike(&study.plan)) {
        study.progress.note(&format!("no step is reused: {why}"));
        settings.reuse = None;
    }
    let machine = match study.info.executor {
        ExecutorKind::Local => Machine::open()?,
        ExecutorKind::Slurm => Machine::unclaimed(),
    };
    claim(&study, &machine, Purpose::Work)?;
    let cache = settings.cache.take().and_then(|cache| reuse::admit_cache(&study, cache));
    let mut executor: Box<dyn Executor> = match study.info.executor {
        ExecutorKind::Local => {
            Box::new(local::Local::new(&study, &machine, settings.threads(), cache))
        }
        ExecutorKind::Slurm => Box::new(slurm::Slurm::new(&study, settings.jobs)),
    };
    let mut run = Run { journal: Journal::open(&study.cohort, &study.plan)?, study: &study };
    executor.pick_up(&mut run.journal)?;
    finish::drop_unclaimed_outputs(&study, &run.journal)?;

    let schedule = if study.cohort.path(SCHEDULE).exists() {
        study.cohort.read(SCHEDULE)?
    } else {
        let tasks = typed.as_ref().unwrap_or(&study.plan.tasks);
        run.capture(executor.as_mut(), tasks, parent.as_ref(), &settings)?;
        if run.pauses_after(Until::Capture, &settings) {
            return run.pause();
        }
        run.verify(executor.as_mut())?;
        run.fix_schedule(parent.as_ref(), &settings)?
    };
    drop((typed, parent, settings.reuse.take()));
    if run.pauses_after(Until::Capture, &settings) || run.pauses_after(Until::Verify, &settings) {
        return run.pause();
    }
    run.replay(executor.as_mut(), &schedule)?;
    if settings.until == Until::Replay && !run.has_failed() {
        return run.pause();
    }
    drop(executor);
    let draft = finish::conclude(&study, schedule, run.journal)?;
    finish::seal(study, draft, settings.audit)
}

fn claim(study: &Study, machine: &Machine, purpose: Purpose) -> Result<()> {
    let why = match purpose {
        Purpose::Work => "waiting, since another oneknob run of yours is timing",
        Purpose::Timing => "waiting to start timing, since another oneknob run of yours is busy",
    };
    machine.claim(purpose, || study.progress.note(why))
}

struct Run<'a> {
    study: &'a Study,
    journal: Journal<'a>,
}

impl Run<'_> {
    fn is_void(&self) -> bool {
        !self.study.ledger.failures().is_empty()
    }

    fn has_failed(&self) -> bool {
        self.is_void()
            || self.study.ledger.any_task_failed()
            || self.journal.cases.iter().any(|case| case.has_failed())
    }

    /// Whether a failure keeps anything more from starting before the replay.
    fn is_stopped(&self) -> bool {
        self.is_void() || !self.study.info.keep_going && self.has_failed()
    }

    /// A run that has been stopped is sealed instead, since nothing of it could resume.
    fn pauses_after(&self, stage: Until, settings: &Settings) -> bool {
        let is_timing = self.journal.cases.iter().any(|case| case.has_reached(0));
        settings.until == stage && (is_timing || !self.is_stopped())
    }

    fn pause(&self) -> Result<Ending> {
        self.journal.sync()?;
        finish::list_outside(self.study)?;
        Ok(Ending { code: if self.has_failed() { Code::Failed } else { Code::Done }, sealed: None })
    }

    fn capture(
        &self,
        executor: &mut dyn Executor,
        tasks: &[Task],
        parent: Option<&EarlierCohort>,
        settings: &Settings,
    ) -> Result<()> {
        let study = self.study;
        let left = study.plan.tasks.iter().filter(|task| study.ledger.task(&task.id).is_none());
        study.progress.begin("capture", left.count() as u64);
        // A cluster's tools are those on its nodes, and each job sees to them.
        if !self.is_stopped() && study.info.executor == ExecutorKind::Local {
            versions::declare(study)?;
        }
        if !self.is_void() {
            capture::export_sources(study, tasks, parent, settings.threads())?;
        }
        if !self.is_stopped() {
            executor.steps(&capture::pending_steps(study), settings.reuse.as_ref())?;
        }
        Ok(())
    }

    fn verify(&mut self, executor: &mut dyn Executor) -> Result<()> {
        let study = self.study;
        let has_all_it_needs = |case: &Case| {
            let needs = case.all_setups().flat_map(|it| it.needs.iter().chain(&it.model));
            needs.chain(&case.reach).all(|id| study.ledger.succeeded(id))
        };
        let is_due = |&index: &usize| {
            let history = &self.journal.cases[index];
            !history.is_verified()
                && !history.has_failed()
                && has_all_it_needs(&study.plan.cases[index])
        };
        let cases: Vec<usize> = (0..study.plan.cases.len()).filter(is_due).collect();
        if !self.is_stopped() {
            study.progress.begin("verify", cases.len() as u64);
            executor.verify(&mut self.journal, &cases)?;
        }
        if !self.has_failed() {
            let unused = replaced_tools::unused(&study.plan, &study.info, &study.ledger);
            unused.into_iter().try_for_each(|error| study.fail(error))?;
        }
        // A write into a frozen file is often the very reason why something else failed.
        if !self.is_void() {
            frozen::check(study)?;
        }
        self.journal.sync()
    }

    fn fix_schedule(
        &self,
        parent: Option<&EarlierCohort>,
        settings: &Settings,
    ) -> Result<Schedule> {
        let (study, plan, histories) = (self.study, &self.study.plan, &self.journal.cases);
        let mut schedule = schedule::untimed(plan, histories);
        let (m, least) = (schedule.m, schedule::least_rounds(plan, schedule.m));
        let gated = plan.analysis.is_gated();
        let needs_intervals = gated && !histories.iter().all(|case| case.is_skipped);
        // How many benchmarks a harness reports is not known when the manifest is checked.
        if let Some(rounds) = plan.replay.rounds.filter(|rounds| needs_intervals && *rounds < least)
            && !self.is_stopped()
        {
            study.fail(error!(
                "{} cannot give an interval for each of {}, so no gate could trip",
                count(rounds, "round"),
                count(m, "comparison");
                help: "set `rounds` to at least {least}, or leave it out"
            ))?;
        }
        let least = schedule::least_replicas(plan, m);
        if settings.may_start_over
            && plan.replay.replicas.is_some_and(|it| it < least)
            && !self.is_stopped()
        {
            // With the very fewest, one replica that disagrees would leave a benchmark undecided.
            return Err(TooFewReplicas(schedule::least_replicas(plan, m * 40)).into());
        }
        if let Some(replicas) =
            plan.replay.replicas.filter(|replicas| needs_intervals && *replicas < least)
            && !self.is_stopped()
        {
            study.fail(error!(
                "{replicas} replicas cannot give an interval for each of {}, so no gate could trip",
                count(m, "comparison");
                help: "set `replicas` to at least {least}"
            ))?;
        }
        if let Some(pair) = schedule.idle_pairs(plan).find(|pair| pair.role == ArmRole::Variant)
            && gated
            && !self.is_stopped()
        {
            study.fail(error!(
                "{} and {} report no benchmark and metric in common, so no gate could trip",
                pair.arm,
                pair.against;
                help: "name them alike in both arms, as by `cwd` for pytest or `-cpu` for Go"
            ))?;
        }
        if !self.is_stopped() {
            // The parent's rounds may be too few for other settings.
            let parent = parent.filter(|EarlierCohort { plan: theirs, .. }| {
                (&theirs.replay, &theirs.analysis, &theirs.arms, &theirs.measure, &theirs.metrics)
                    == (&plan.replay, &plan.analysis, &plan.arms, &plan.measure, &plan.metrics)
                    && theirs.cases.len() >= plan.cases.len()
            });
            let recorded = parent.map(|parent| parent.cohort.read(SCHEDULE)).transpose()?;
            schedule::add_rounds(&mut schedule, plan, histories, recorded.as_ref());
        }
        study.cohort.write(SCHEDULE, &schedule)?;
        Ok(schedule)
    }

    fn replay(&mut self, executor: &mut dyn Executor, schedule: &Schedule) -> Result<()> {
        let (study, plan, histories) = (self.study, &self.study.plan, &self.journal.cases);
        if self.is_void() || schedule.cases.iter().all(|case| case.rounds.is_empty()) {
            return Ok(());
        }
        let is_open = |&case: &usize| Judge::of(plan, schedule, histories, case).is_open();
        let cases: Vec<usize> = (0..plan.cases.len()).filter(is_open).collect();
        let left_ns = cases.iter().map(|&case| {
            let done = u64::from(histories[case].finished_rounds(plan));
            (schedule.cases[case].rounds.len() as u64 - done) * schedule::round_ns(&histories[case])
        });
        study.progress.begin("replay", left_ns.sum());
        executor.replay(&mut self.journal, schedule, &cases)?;
        self.journal.sync()?;
        frozen::check(study)
    }
}
