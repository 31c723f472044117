//! A visit of a command, for `process` and `reported`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::cohort::tree;
use oneknob_format::counters;
use oneknob_format::error::{Error, error};
use oneknob_format::records::{
    Kind, MetricOrigin, Outputs, PRINTED, Program, SCRATCH, Samples, Setup, Stage, Visit,
    VisitStatus,
};
use oneknob_harness::harnesses::parser;
use oneknob_harness::readings::{self, Inputs, Readings};

use super::derived::{ScratchFiles, Stamp, is_wanted, stamp};
use super::{Fixture, Measurer, Occasion, add_cautions, add_outputs, inputs, note_ending};
use crate::exec::command::Place;
use crate::exec::command_runner::{Extras, Trouble, has_bytes};
use crate::exec::study::Study;
use crate::exec::{Failed, Outcome, environment, store};
use crate::sys::launcher::{Ending, Exit, Manner, Part, Process};
use crate::sys::perf;

fn leftover() -> Error {
    error!(
        "left a process running, which was ended";
        help: "wait for background jobs. Start a server before oneknob, or make it the [measure.service]"
    )
}

fn unusable(why: Error) -> Trouble {
    Trouble::new(VisitStatus::BadReading, why.after("gave no usable reading: "))
}

/// An arm's command on one case, with nothing left to look up.
pub struct Started<'a> {
    setup: &'a Setup,
    program: &'a Program,
    process: Process,
    prepare: Option<Process>,
    conclude: Option<Process>,
    stdin: Option<PathBuf>,
    declared_readings: Option<PathBuf>,
    readings_file: PathBuf,
    /// The declared outputs, and then wherever else readings are expected.
    written: Vec<PathBuf>,
    /// What tells a harness where and how to report.
    steering: Vec<(OsString, OsString)>,
    /// The directories that each run finds empty.
    fresh: Vec<PathBuf>,
    counters: Vec<perf::Event>,
}

impl<'a> Started<'a> {
    /// Also fingerprints the programs and libraries that the command will use.
    pub fn new(measurer: &Measurer, setup: &'a Setup, program: &'a Program) -> Started<'a> {
        let started = Started::at(measurer, setup, program, None);
        let (study, place) = (measurer.study, measurer.runner.files.place());
        for file in study.surroundings.programs(&program.command, &started.process, &place) {
            study.tools.measured(&file, &started.process);
        }
        let helpers =
            [(&program.prepare, &started.prepare), (&program.conclude, &started.conclude)];
        for helper in helpers {
            let (Some(command), Some(process)) = helper else { continue };
            study.tools.programs(&study.surroundings.programs(command, process, &place), process);
        }
        started
    }

    fn at(measurer: &Measurer, setup: &'a Setup, program: &'a Program, port: Option<u16>) -> Self {
        let (study, place) = (measurer.study, Place { port, ..measurer.runner.files.place() });
        let process = study.surroundings.process(&program.command, &place);
        let locate = |text| process.cwd.join(study.surroundings.fill(text, &place));
        let declared_readings = program.readings.as_ref().map(locate);
        let readings_file = measurer.runner.files.readings();
        let outputs = program.outputs.iter().map(|name| process.cwd.join(name));
        let reports = study.plan.measure.kind == Kind::Reported;
        let steering = parser(study.plan.measure.format)
            .steering(&program.command, &readings_file)
            .into_iter();
        let steering = steering.filter(|(name, _)| !program.command.env.contains_key(*name));
        Started {
            setup,
            program,
            prepare: program.prepare.as_ref().map(|it| study.surroundings.process(it, &place)),
            conclude: program.conclude.as_ref().map(|it| study.surroundings.process(it, &place)),
            stdin: program.stdin.as_ref().map(locate),
            written: outputs
                .chain(declared_readings.clone())
                .chain(reports.then(|| readings_file.clone()))
                .collect(),
            steering: steering
                .map(|(name, value)| (name.into(), value))
                .chain([("ONEKNOB_READINGS".into(), readings_file.clone().into())])
                .collect(),
            // A `cwd` of its own holds for its `prepare` too, and then nothing sees the fresh one.
            fresh: [place.tmp]
                .into_iter()
                .chain((process.cwd == place.dir).then_some(place.dir))
                .map(Path::to_owned)
                .collect(),
            counters: measurer.counters.iter().map(|(_, event)| *event).collect(),
            declared_readings,
            readings_file,
            process,
        }
    }
}

impl<'a> Fixture<'a> for Started<'a> {
    fn turn_to(&mut self, setup: &'a Setup) -> bool {
        std::ptr::eq(self.setup, setup)
    }

    fn visit(
        &mut self,
        measurer: &mut Measurer<'a>,
        occasion: Occasion,
        visit: &mut Visit,
    ) -> Outcome {
        let (plan, Occasion { mut env, port }) = (&measurer.study.plan, occasion);
        if port.is_some() {
            *self = Started::at(measurer, self.setup, self.program, port);
        }
        env.extend_from_slice(&self.steering);
        for sample in 0..plan.replay.samples {
            let outcome = self.once(measurer, &env, sample == 0, visit)?;
            if outcome.is_err() {
                self.clear_up(measurer, visit)?;
                return Ok(outcome);
            }
        }
        Ok(self.conclude_visit(measurer, visit))
    }
}

/// How things stood just before a run.
pub struct Before {
    outputs: Vec<Option<Stamp>>,
    started: readings::Started,
    scratch: Option<ScratchFiles>,
}

impl Started<'_> {
    fn derives(&self, output: &str) -> bool {
        is_wanted(output, self.setup, self.program)
    }

    /// The variables that the command gets beyond those of the visit.
    pub fn steering(&self) -> &[(OsString, OsString)] {
        &self.steering
    }

    pub fn process(&self, study: &Study) -> Cow<'_, Process> {
        study.as_started(&self.process)
    }

    pub fn extras<'e>(&'e self, env: &'e [(OsString, OsString)], manner: Manner<'e>) -> Extras<'e> {
        Extras {
            manner,
            env,
            stdin: self.stdin.as_deref(),
            discard_stdout: self.program.discard_stdout,
            cpus: &self.setup.cpus,
            counters: &self.counters,
            outputs: &self.written,
        }
    }

    /// Runs the command once, and adds its samples and outputs to the visit. It finds the command runner's
    /// logs empty, and unless it fails it leaves them so.
    fn once(
        &self,
        measurer: &mut Measurer,
        env: &[(OsString, OsString)],
        first: bool,
        visit: &mut Visit,
    ) -> Outcome {
        let before = match self.get_ready(measurer, env, visit)? {
            Ok(before) => before,
            Err(failed) => return Ok(Err(failed)),
        };
        let is_observed = visit.stage == Stage::Warmup && measurer.fitness.is_some();
        let extras = self.extras(env, if is_observed { Manner::Observed } else { Manner::Whole });
        let process = self.process(measurer.study);
        if is_observed {
            measurer.swap_observing()?;
        }
        let exit = measurer.runner.run_with(&process, extras, visit.stage == Stage::Verify)?;
        if is_observed {
            measurer.swap_observing()?;
            measurer.fitness.iter_mut().for_each(|fitness| fitness.see_warm_up(&exit, visit));
        }
        self.collect(measurer, (before, &exit), env, first, visit)
    }

    /// Whatever a failed run got as far as writing is not the next command's.
    pub fn clear_up(&self, measurer: &mut Measurer, visit: &mut Visit) -> Result<()> {
        tree::remove(&self.readings_file)?;
        if has_bytes(&measurer.runner.files.stderr) {
            keep_log(measurer, visit)?;
        }
        measurer.runner.files.clear_logs()
    }

    pub fn conclude_visit(&self, measurer: &Measurer, visit: &mut Visit) -> Result<(), Failed> {
        counters::resample(&measurer.study.plan.metrics, visit).map_err(|why| unusable(why).into())
    }

    /// All that comes before a run.
    pub fn get_ready(
        &self,
        measurer: &mut Measurer,
        env: &[(OsString, OsString)],
        visit: &mut Visit,
    ) -> Outcome<Before> {
        let (study, process) = (measurer.study, &self.process);
        self.fresh.iter().try_for_each(|dir| tree::make_empty(dir))?;
        let outputs = &self.written[..self.program.outputs.len()];
        let before: Vec<_> = outputs.iter().map(|output| stamp(output)).collect();
        let unprepared = "was not run, since its `prepare` ";
        if let Err(failed) = self.aside(&self.prepare, unprepared, measurer, env, visit)? {
            return Ok(Err(failed));
        }
        let verifies = visit.stage == Stage::Verify;
        if verifies && let Some(why) = self.stdin.as_deref().and_then(inputs::read_only_once) {
            return Ok(Err(Trouble::new(VisitStatus::NotStarted, why).into()));
        }
        if verifies {
            add_cautions(visit, inputs::pipe_named(process));
            add_cautions(visit, environment::outranked(&self.program.command.env, process));
        }
        let (format, declared) = (study.plan.measure.format, self.declared_readings.as_deref());
        let started = readings::Started::now(parser(format), declared, &process.cwd);
        let scratch = self.derives(SCRATCH).then(|| ScratchFiles::before_run(study, self.setup));
        Ok(Ok(Before { outputs: before, started, scratch }))
    }

    /// All that comes after a run.
    pub fn collect(
        &self,
        measurer: &mut Measurer,
        (Before { outputs: before, started, scratch }, exit): (Before, &Exit),
        env: &[(OsString, OsString)],
        first: bool,
        visit: &mut Visit,
    ) -> Outcome {
        let (study, process) = (measurer.study, &self.process);
        let outputs = &self.written[..self.program.outputs.len()];
        note_ending(visit, exit);
        add_cautions(visit, measurer.runner.cautions(study, &self.program.exit_codes));

        // In a directory that is not fresh, an untouched file is left from some earlier run.
        let unwritten = outputs.iter().zip(&before).position(|(output, before)| {
            let now = stamp(output);
            now.is_none() || now == *before
        });
        let missing = unwritten.map(|index| {
            let name = &self.program.outputs[index];
            Trouble::new(VisitStatus::MissingOutput, format!("did not write the file `{name}`"))
        });
        let trouble = Trouble::with(process, exit, &self.program.exit_codes)
            .or_else(|| exit.leftover.then(|| Trouble::new(VisitStatus::Leftover, leftover())))
            .or(missing);
        let reported = fs::symlink_metadata(&self.readings_file).ok().map(|file| file.len());
        let read = match trouble {
            Some(trouble) => Err(trouble),
            None => self
                .read(measurer, exit, &started, reported.is_some_and(|bytes| bytes > 0))
                .map_err(unusable),
        };
        let readings = match read {
            Ok(readings) => readings,
            Err(trouble) => return Ok(Err(self.failed(measurer, exit, trouble)?)),
        };
        for file in &readings.raw {
            visit.raw.push(measurer.store.copy(file)?);
        }
        if let Some(joined) = &readings.joined {
            visit.raw.push(measurer.store.bytes(joined.as_bytes())?);
        }
        if reported.is_some() {
            tree::remove(&self.readings_file)?;
        }
        add_readings(visit, readings);
        let stored = self.store_outputs(measurer, exit, outputs, scratch)?;
        add_outputs(measurer, visit, stored, first);
        if exit.has_stderr {
            keep_log(measurer, visit)?;
        }
        self.aside(&self.conclude, "ran, but its `conclude` ", measurer, env, visit)
    }

    /// A failure of the command itself, with the advice that fits how it ended.
    fn failed(&self, measurer: &Measurer, exit: &Exit, mut trouble: Trouble) -> Result<Failed> {
        let (study, files) = (measurer.study, &measurer.runner.files);
        let details = match (exit.ending, &self.program.stdin) {
            (Ending::NotStarted(Part::Stdin, _), Some(stdin)) => {
                let stdin = stdin.to_string();
                trouble.error =
                    trouble.error.map(|it| it.replace("`stdin`", &format!("`stdin` {stdin}")));
                files.explain_with(study, &self.process, &[&stdin])?
            }
            _ if trouble.status == VisitStatus::MissingOutput => {
                files.explain_with(study, &self.process, &[])?
            }
            (Ending::Exited(1), _) if trouble.status == VisitStatus::Exited && !exit.has_stderr => {
                files
                    .explain(study, &self.process)?
                    .help("if that is no failure, list it in `exit_codes`, or pass `compare -i`")
            }
            _ => files.explain(study, &self.process)?,
        };
        Ok(Failed { trouble, details })
    }

    /// Runs an untimed command, if there is one. `failure` leads what is said if it fails.
    fn aside(
        &self,
        helper: &Option<Process>,
        failure: &str,
        measurer: &mut Measurer,
        env: &[(OsString, OsString)],
        visit: &mut Visit,
    ) -> Outcome {
        let Some(helper) = helper else { return Ok(Ok(())) };
        let extras = Extras { env, ..Extras::default() };
        let exit = measurer.runner.run_with(helper, extras, visit.stage == Stage::Verify)?;
        add_cautions(visit, measurer.runner.cautions(measurer.study, &[0]));
        visit.elapsed_ns += exit.wall_ns;
        let problem = Trouble::with(helper, &exit, &[0]).map(|trouble| trouble.error);
        if let Some(problem) = problem.or_else(|| exit.leftover.then(leftover)) {
            let message = problem.after(failure);
            return Ok(Err(
                measurer.failed(helper, Trouble::new(VisitStatus::PrepareFailed, message))?
            ));
        }
        measurer.runner.files.clear_logs()?;
        Ok(Ok(tree::remove(&self.readings_file)?))
    }

    /// What the command reported, with what the launcher measured.
    fn read(
        &self,
        measurer: &Measurer,
        exit: &Exit,
        started: &readings::Started,
        reported: bool,
    ) -> Result<Readings, Error> {
        let (plan, files) = (&measurer.study.plan, &measurer.runner.files);
        let has_pattern =
            plan.metrics.values().any(|metric| matches!(metric.from, MetricOrigin::Pattern(_)));
        let mut readings = Readings::default();
        if plan.measure.kind == Kind::Reported || has_pattern || reported {
            readings = readings::read(&Inputs {
                parser: parser(plan.measure.format),
                metrics: &plan.metrics,
                readings_file: &self.readings_file,
                declared: self.declared_readings.as_deref(),
                cwd: &self.process.cwd,
                stdout: &files.stdout,
                stderr: &files.stderr,
                started,
            })?;
        }
        if plan.measure.kind == Kind::Process {
            let Exit { wall_ns, user_ns, sys_ns, max_rss, .. } = *exit;
            let own = [("wall", wall_ns), ("user", user_ns), ("sys", sys_ns), ("max_rss", max_rss)];
            let counted =
                measurer.counters.iter().zip(exit.counts).map(|((name, _), count)| {
                    Ok((*name, count.ok_or_else(|| perf::missed(name))?))
                });
            for measured in own.into_iter().map(Ok::<_, Error>).chain(counted) {
                let (name, value) = measured?;
                if readings.samples.insert(name.to_owned(), vec![value as f64]).is_some() {
                    return Err(error!(
                        "it reports `{name}`, which oneknob measures";
                        help: "rename it"
                    ));
                }
            }
        }
        Ok(readings)
    }

    fn store_outputs(
        &self,
        measurer: &mut Measurer,
        exit: &Exit,
        files: &[PathBuf],
        scratch: Option<ScratchFiles>,
    ) -> Result<Outputs> {
        let (study, mut stored) = (measurer.study, Outputs::default());
        if self.derives(PRINTED) {
            let (plan, stdout) = (&study.plan, &measurer.runner.files.stdout);
            let printed =
                readings::without_readings(parser(plan.measure.format), &plan.metrics, stdout)?;
            stored.insert(PRINTED.to_owned(), measurer.store.bytes(&printed)?);
        }
        if let Some(scratch) = scratch {
            let listing = scratch.written_since(study, self.setup)?;
            stored.insert(SCRATCH.to_owned(), measurer.store.bytes(listing.as_bytes())?);
        }
        let stdout = match exit.has_stdout {
            true => measurer.store.output(&measurer.runner.files.stdout)?,
            false => *store::EMPTY,
        };
        stored.insert("stdout".to_owned(), stdout);
        for (name, file) in self.program.outputs.iter().zip(files) {
            stored.insert(name.clone(), measurer.store.output(file)?);
            tree::remove(file)?;
        }
        Ok(stored)
    }
}

/// Stores stderr, which is not empty.
fn keep_log(measurer: &mut Measurer, visit: &mut Visit) -> Result<()> {
    let log = measurer.store.log(&measurer.runner.files.stderr)?;
    visit.logs.extend((!visit.logs.contains(&log)).then_some(log));
    Ok(())
}

fn add_readings(visit: &mut Visit, readings: Readings) {
    let extend = |all: &mut Samples, more: Samples| {
        more.into_iter().for_each(|(metric, values)| all.entry(metric).or_default().extend(values));
    };
    extend(&mut visit.samples, readings.samples);
    for (benchmark, samples) in readings.benchmarks {
        extend(visit.benchmarks.entry(benchmark).or_default(), samples);
    }
    for (metric, pairs) in readings.pairs {
        visit.readings.entry(metric).or_default().extend(pairs);
    }
    visit.round_trips.extend(readings.round_trips);
    visit.units.extend(readings.units);
    add_cautions(visit, readings.cautions);
}
