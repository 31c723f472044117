//! Taking the readings of one visit.
//!
//! Each kind of measurement is a [`Fixture`], and [`start`] is the one place that tells them apart.

mod derived;
mod fitness;
mod gpu;
mod inputs;
mod lengths;
pub mod native;
mod program;
mod python;
mod service;
mod sides;
mod slices;
mod watching;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::cohort;
use oneknob_format::error::{Error, error};
use oneknob_format::privacy::secrets;
use oneknob_format::records::{
    Caution, Keep, Kind, MetricOrigin, Outputs, Plan, Setup, Stage, Subject, Visit, VisitStatus,
};
use oneknob_study::analysis::history::History;

use crate::exec::command_runner::{self, CommandRunner, Trouble};
use crate::exec::store::Store;
use crate::exec::study::Study;
use crate::exec::{Failed, Outcome, compile_caches, environment};
use crate::sys::launcher::{Ending, Exit, Launcher, Process};
use crate::sys::{cpus, perf, signals};
use fitness::Fitness;
pub use lengths::{LENGTHS, Lengths};
use service::Service;
use sides::Sides;
pub use sides::{are_alike, checkout, compiled, is_test_support};
use watching::{Seen, Watching};

/// The variable that tells a harness of a visit that is not scored: `check`, `profile`, `trace` or
/// `long trace`.
pub const PURPOSE: &str = "ONEKNOB_PURPOSE";
/// Set where the benchmarks of a scored visit must share a process.
pub const TOGETHER: &str = "ONEKNOB_TOGETHER";

/// How many interpreters may stay alive beside those of the replica that is being visited.
const MOST_IDLE: usize = 32;

/// One arm, ready to be measured. It is started for the arm's first visit, and lives until the arm
/// needs a setup that it cannot turn to, or the measurer stops.
trait Fixture<'a> {
    /// Takes up the setup of the arm's next visit, if it can serve that.
    fn turn_to(&mut self, setup: &'a Setup) -> bool;

    /// Fills in what one visit observes.
    fn visit(
        &mut self,
        measurer: &mut Measurer<'a>,
        occasion: Occasion,
        visit: &mut Visit,
    ) -> Outcome;

    /// The bytes that it may hold between visits.
    fn memory(&self) -> u64 {
        0
    }

    /// Ends what it keeps running between visits, if anything.
    fn stop(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

fn start<'a>(
    measurer: &mut Measurer<'a>,
    case: &str,
    setup: &'a Setup,
) -> Outcome<Box<dyn Fixture<'a> + 'a>> {
    let unstarted = |why: Error| {
        Ok(Err(Trouble::new(VisitStatus::NotStarted, why.after("could not start: ")).into()))
    };
    let served = setup.service.iter().flat_map(|service| &service.cpus);
    if let Some(why) = cpus::beyond_allocation(setup.cpus.iter().chain(served).copied()) {
        return unstarted(why);
    }
    Ok(Ok(match &setup.subject {
        Subject::Program(program) => Box::new(program::Started::new(measurer, setup, program)),
        Subject::Entry(entry) => match native::Started::new(measurer, case, setup, entry) {
            Ok(started) => Box::new(started),
            Err(why) => return unstarted(Error::of(&why)),
        },
        Subject::Function(function) => {
            Box::new(python::Started::new(measurer, measurer.replica, setup, function)?)
        }
    }))
}

/// What differs between two visits of one setup.
struct Occasion {
    env: Vec<(OsString, OsString)>,
    /// Of the service.
    port: Option<u16>,
}

/// Where visits take place. Every arm gets the same directories.
pub struct Measurer<'a> {
    pub study: &'a Study,
    pub store: Store<'a>,
    runner: CommandRunner,
    /// The built-in metrics that perf events count.
    counters: Vec<(&'a str, perf::Event)>,
    /// Variables for every visit.
    env: Vec<(OsString, OsString)>,
    /// By arm, and by replica where each has a process of its own.
    fixtures: HashMap<(&'a str, Option<u32>), Box<dyn Fixture<'a> + 'a>>,
    /// That of the latest visit, as `fixtures` has it.
    replica: Option<u32>,
    /// Where the Python worker's sources lie, once they do.
    python: Option<PathBuf>,
    /// Whether some arm of the case at hand waits for the GPU, so that none is timed blocked.
    unblocked: bool,
    /// Whether the visits that follow get [`TOGETHER`].
    pub is_together: bool,
    /// The file that [`LENGTHS`] names while the case at hand is timed, if it needs one.
    lengths: Option<PathBuf>,
    gpu: Option<gpu::Watch>,
    sides: Option<Sides<'a>>,
    /// Absent unless the study times commands as a whole.
    fitness: Option<Fitness<'a>>,
    /// For the warm-up. To observe a command takes memory, which would count in the peak of the next one.
    observing: Option<Launcher>,
    /// Last, since every watched launcher must end before its watch.
    watching: Watching,
}

/// The built-in metrics of a plan that need perf events.
fn counters(plan: &Plan) -> Vec<(&str, perf::Event)> {
    let built_in = plan.metrics.iter().filter(|(_, metric)| metric.from == MetricOrigin::BuiltIn);
    built_in.filter_map(|(name, _)| Some((name.as_str(), perf::Event::named(name)?))).collect()
}

/// Says why this host cannot measure what a plan asks for, if it cannot.
pub fn unavailable(plan: &Plan) -> Option<Error> {
    let mut built_in = plan.metrics.iter().filter(|(_, it)| it.from == MetricOrigin::BuiltIn);
    built_in.find_map(|(name, _)| perf::unavailable(name).or_else(|| native::unavailable(name)))
}

impl<'a> Measurer<'a> {
    pub fn open(study: &'a Study) -> Result<Measurer<'a>> {
        let open = study.open_benchmarks().map(|path| ("ONEKNOB_OPEN".into(), path.into()));
        let skipped =
            study.skipped_benchmarks().map(|path| ("ONEKNOB_SKIPPED".into(), path.into()));
        Ok(Measurer {
            study,
            store: Store::new(study),
            runner: CommandRunner::with(Launcher::start_small(&study.alive())?, study, "visit")?,
            counters: counters(&study.plan),
            env: environment::for_caches(study).into_iter().chain(open).chain(skipped).collect(),
            fixtures: HashMap::new(),
            replica: None,
            python: None,
            unblocked: false,
            is_together: false,
            lengths: None,
            gpu: gpu::Watch::begin(study),
            sides: Sides::of(study),
            fitness: Fitness::of(study),
            observing: None,
            watching: Watching::default(),
        })
    }

    /// Makes the visit whose stage, case, arm and round are set, and fills in what it observes.
    pub fn visit(&mut self, setup: &'a Setup, padding: u32, visit: &mut Visit) -> Outcome {
        let may_repeat = visit.stage == Stage::Warmup && self.study.plan.replay.slice_ns.is_some();
        let blank = may_repeat.then(|| visit.clone());
        let mut outcome = self.watched_visit(setup, padding, visit)?;
        // The host may hold any command up once, so it is refused only for what it shows again and again.
        for _ in 0..fitness::RETRIES {
            let is_unfit = outcome.is_ok() && visit.not_for_slices.is_some();
            let Some(blank) = blank.as_ref().filter(|_| is_unfit) else { break };
            visit.clone_from(blank);
            outcome = self.watched_visit(setup, padding, visit)?;
        }
        Ok(outcome.and_then(|()| fitness::admit(self.study, visit)))
    }

    /// Makes a visit in which a harness runs its benchmarks together if it can. Only the file of
    /// `lengths` can make it longer than was asked.
    pub fn glance(
        &mut self,
        setup: &'a Setup,
        is_long: bool,
        lengths: Option<&Path>,
        visit: &mut Visit,
    ) -> Outcome {
        self.lengths = lengths.map(Path::to_owned);
        self.env.push((PURPOSE.into(), if is_long { "long glance" } else { "glance" }.into()));
        let outcome = self.watched_visit(setup, 0, visit);
        self.env.pop();
        self.lengths = None;
        outcome
    }

    fn watched_visit(&mut self, setup: &'a Setup, padding: u32, visit: &mut Visit) -> Outcome {
        let is_first = visit.is_first();
        let has_own_files = self.sides.as_ref().is_some_and(|it| it.differ_in(&visit.case));
        let is_gated_command =
            self.study.plan.analysis.is_gated() && matches!(setup.subject, Subject::Program(_));
        let keeps_used = self.study.plan.keep == Keep::Used;
        self.watch(is_first)?;
        if !self.watching.is_on {
            if is_first {
                self.study.note_use(Err("a visit could not be watched"), None);
                self.fitness.iter().for_each(|fitness| fitness.see_unwatched(visit));
            }
            return self.make_visit(setup, padding, visit);
        }
        let blank = visit.clone();
        let outcome = self.make_visit(setup, padding, visit);
        let Seen::Whole { files, tested, written, failed_heads } = self.watching.take(self.study)
        else {
            self.study.note_use(Err("a visit starts a setuid program"), None);
            signals::check()?;
            self.watch(false)?;
            self.watching.give_up();
            self.runner.files.clear()?;
            *visit = blank;
            self.fitness.iter().for_each(|fitness| fitness.see_unwatched(visit));
            return self.make_visit(setup, padding, visit);
        };
        let Ok(Ok(())) = outcome else { return outcome };
        if let Some(fitness) = &mut self.fitness {
            fitness.see_first(setup, [&files, &tested], &written, visit);
        }
        if keeps_used {
            let (mut used, root) = (self.study.used(), self.study.cohort.root());
            let inside =
                |path: &PathBuf| Some(path.canonicalize().ok()?.strip_prefix(root).ok()?.into());
            used.files.extend(
                files.iter().chain(tested.iter().filter(|it| it.is_file())).filter_map(inside),
            );
            used.setups.insert((visit.case.to_string(), setup.arm.clone()));
        }
        if let Subject::Program(program) = &setup.subject
            && (has_own_files || is_gated_command || keeps_used)
        {
            let logs = visit.logs.iter().map(|log| cohort::visit_log_path(log.sha256));
            let ends =
                logs.filter_map(|log| command_runner::tail(&self.study.cohort.path(log)).ok());
            self.runner.add_failed_heads(failed_heads, &String::from_iter(ends));
            add_cautions(visit, self.runner.cautions(self.study, &program.exit_codes));
        }
        let Some(sides) = self.sides.as_mut().filter(|_| has_own_files) else { return outcome };
        let checked =
            sides.check(&visit.case, setup, files).map(|edited| add_cautions(visit, edited));
        Ok(checked.map_err(|why| Trouble::new(VisitStatus::CheckFailed, why).into()))
    }

    /// Puts the launcher that observes in the place of the usual one, or back.
    fn swap_observing(&mut self) -> Result<()> {
        let other =
            self.observing.take().map_or_else(|| Launcher::start_small(&self.study.alive()), Ok)?;
        self.observing = Some(std::mem::replace(&mut self.runner.launcher, other));
        Ok(())
    }

    fn watch(&mut self, on: bool) -> Result<()> {
        // A process stays watched for life, and so serves no other kind of visit.
        if self.watching.is_on && !on && self.has_residents() {
            self.stop()?;
        }
        if !self.has_residents() || self.fixtures.is_empty() {
            self.watching.forget_others();
        }
        self.watching.turn(on, self.study, &mut self.runner.launcher);
        Ok(())
    }

    /// A command runner for a process that serves visits, which is watched if they are.
    fn open_runner(&mut self, name: &str) -> Result<CommandRunner> {
        let mut runner = CommandRunner::open(self.study, name)?;
        if let Some(watched) =
            self.watching.is_on.then(|| self.watching.launcher(self.study)).flatten()
        {
            runner.launcher = watched;
        }
        Ok(runner)
    }

    fn make_visit(&mut self, setup: &'a Setup, padding: u32, visit: &mut Visit) -> Outcome {
        self.turn_to_replica(visit.replica.filter(|_| self.has_residents()))?;
        let mut fixture = match self.fixture(&visit.case, setup)? {
            Ok(fixture) => fixture,
            Err(failed) => return Ok(Err(failed)),
        };
        let mut env = self.variables(setup, visit, padding);
        if visit.is_check() {
            env.push((PURPOSE.into(), "check".into()));
        }
        let outcome = self.serve(setup, fixture.as_mut(), env, visit);
        self.fixtures.insert((&setup.arm, self.replica), fixture);
        let residents = if self.has_residents() { self.fixtures.len() } else { 0 };
        if let (Some(gpu), Ok(Ok(()))) = (&mut self.gpu, &outcome) {
            gpu.after(self.study, setup, residents, visit)?;
        }
        Ok(complete(self.study, setup, outcome?, visit))
    }

    fn variables(&self, setup: &Setup, visit: &Visit, padding: u32) -> Vec<(OsString, OsString)> {
        let round = if visit.stage == Stage::Replay { visit.round } else { 0 };
        let mut env = self.env.clone();
        env.extend(compile_caches::of_arm(self.study, setup));
        env.extend(self.is_together.then(|| (TOGETHER.into(), "1".into())));
        env.extend(self.lengths.iter().map(|path| (LENGTHS.into(), path.into())));
        env.extend([
            ("ONEKNOB_STAGE".into(), visit.stage.to_string().into()),
            ("ONEKNOB_ROUND".into(), round.to_string().into()),
            ("ONEKNOB_PAD".into(), "x".repeat(padding as usize).into()),
        ]);
        env
    }

    /// Whether each replica has processes that serve all cases, and that cost time to start.
    pub fn has_residents(&self) -> bool {
        self.study.plan.measure.kind == Kind::Python
    }

    /// Whether the replicas can take turns without any being started again.
    pub fn holds_every_replica(&self) -> bool {
        let plan = &self.study.plan;
        let all = plan.arms.len() * plan.replay.replicas.unwrap_or(1) as usize;
        !self.has_residents() || self.fixtures.len() >= all && !self.is_crowded()
    }

    fn is_crowded(&self) -> bool {
        let memory: u64 = self.fixtures.values().map(|fixture| fixture.memory()).sum();
        let most = self.study.plan.measure.idle_memory_bytes.unwrap_or(u64::MAX);
        self.fixtures.len() > MOST_IDLE || memory > most
    }

    /// Where room is short, the replica that is left goes: its next turn is the furthest off.
    fn turn_to_replica(&mut self, replica: Option<u32>) -> Result<()> {
        let left = std::mem::replace(&mut self.replica, replica);
        if left == replica || !self.is_crowded() {
            return Ok(());
        }
        self.fixtures.extract_if(|key, _| key.1 == left).try_for_each(|(_, it)| it.stop())
    }

    /// Prepares to time a case that is verified.
    pub fn begin_timing(&mut self, history: &History) -> Result<()> {
        self.unblocked =
            history.verified.iter().any(|it| it.python.as_ref().is_some_and(|seen| seen.waits));
        let mut lengths = Lengths::default();
        history.verified_in(None).iter().try_for_each(|visit| lengths.learn(self.study, visit))?;
        self.lengths = lengths.share(self.study)?;
        Ok(())
    }

    /// Stops every arm. A later visit starts its own again.
    pub fn stop(&mut self) -> Result<()> {
        self.fixtures.drain().try_for_each(|(_, fixture)| fixture.stop())
    }

    fn fixture(&mut self, case: &str, setup: &'a Setup) -> Outcome<Box<dyn Fixture<'a> + 'a>> {
        if let Some(mut fixture) = self.fixtures.remove(&(setup.arm.as_str(), self.replica)) {
            if fixture.turn_to(setup) {
                return Ok(Ok(fixture));
            }
            fixture.stop()?;
        }
        start(self, case, setup)
    }

    /// Makes a visit, with the setup's service running around it if it has one.
    fn serve(
        &mut self,
        setup: &Setup,
        fixture: &mut dyn Fixture<'a>,
        env: Vec<(OsString, OsString)>,
        visit: &mut Visit,
    ) -> Outcome {
        let Some(service) = &setup.service else {
            return fixture.visit(self, Occasion { env, port: None }, visit);
        };
        let started = std::time::Instant::now();
        let running = match Service::start(self.study, self.open_runner("service")?, service, &env)?
        {
            Ok(running) => running,
            Err(failed) => return Ok(Err(failed)),
        };
        let measured = fixture.visit(self, Occasion { env, port: Some(running.port) }, visit)?;
        let served = running.stop()?;
        visit.elapsed_ns = started.elapsed().as_nanos() as u64;
        // A server that died explains a client that failed.
        Ok(served.and(measured))
    }

    /// A failure of the command that was run last, with the ends of its logs.
    fn failed(&self, process: &Process, trouble: Trouble) -> Result<Failed> {
        Ok(Failed { trouble, details: self.runner.files.explain(self.study, process)? })
    }
}

/// What every visit needs once its commands have ended.
fn complete(
    study: &Study,
    setup: &Setup,
    outcome: Result<(), Failed>,
    visit: &mut Visit,
) -> Result<(), Failed> {
    let kept = keep_secrets(study, visit);
    outcome.and(kept).and_then(|()| add_sized_files(study, setup, visit))
}

/// Keeps secrets out of what a command had a hand in. A name cannot be rewritten, since the audit
/// reads it again from the command's own output.
fn keep_secrets(study: &Study, visit: &mut Visit) -> Result<(), Failed> {
    for caution in &mut visit.cautions {
        caution.message = study.surroundings.impersonal(&caution.message);
    }
    let series = visit.series().flat_map(|(benchmark, metric, _)| [benchmark, Some(metric)]);
    let units = visit.units.iter().flat_map(|(metric, described)| [metric, &described.unit]);
    let readings = visit.readings.values().flatten();
    let clocks = readings.flat_map(|it| [&it.start_clock, &it.end_clock]).flatten();
    let trips = visit.round_trips.iter().flat_map(|trip| [&trip.from, &trip.to]);
    let others = units.chain(clocks).chain(trips).map(String::as_str);
    let Some(name) = series.flatten().chain(others).find(|name| secrets::is_in(name)) else {
        return Ok(());
    };
    let error = error!(
        "reported the name `{}`, which holds a secret", secrets::conceal(name);
        help: "leave it out of the name, which goes into every report"
    );
    (visit.units, visit.readings, visit.round_trips) = Default::default();
    Err(Trouble::new(VisitStatus::BadReading, error).into())
}

fn add_sized_files(study: &Study, setup: &Setup, visit: &mut Visit) -> Result<(), Failed> {
    for (metric, path) in &setup.sized {
        let mut needs = setup.needs.iter().filter_map(|id| study.ledger.task(id));
        let Some(bytes) = needs.find_map(|task| task.size_of(path)) else {
            let error = error!(
                "has no file {path} for the metric {metric}";
                help: "name a regular file that the step keeps in `size_of`, and not a link to one"
            );
            return Err(Trouble::new(VisitStatus::BadReading, error).into());
        };
        visit.samples.insert(metric.clone(), vec![bytes as f64]);
    }
    Ok(())
}

fn add_cautions(visit: &mut Visit, cautions: impl IntoIterator<Item = Caution>) {
    for caution in cautions {
        if !visit.cautions.contains(&caution) {
            visit.cautions.push(caution);
        }
    }
}

/// Notes in a visit how its process ended, unless that was in the usual way.
fn note_ending(visit: &mut Visit, exit: &Exit) {
    visit.elapsed_ns += exit.wall_ns;
    match exit.ending {
        Ending::Exited(code) if code != 0 => visit.exit_code = Some(code),
        Ending::Signaled(signal) => visit.signal = Some(signal),
        _ => {}
    }
}

fn add_outputs(measurer: &Measurer, visit: &mut Visit, outputs: Outputs, first: bool) {
    for (name, metric) in &measurer.study.plan.metrics {
        if let MetricOrigin::SizeOf(output) = &metric.from
            && let Some(blob) = outputs.get(output)
        {
            visit.samples.entry(name.clone()).or_default().push(blob.bytes as f64);
        }
    }
    if first {
        visit.outputs = outputs;
    } else if outputs != visit.outputs && !visit.other_outputs.contains(&outputs) {
        visit.other_outputs.push(outputs);
    }
}
