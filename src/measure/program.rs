//! A visit of a command, for `process` and `reported`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use super::{Station, note_ending};
use crate::cohort::format::{
    Command, Kind, MetricOrigin, Outputs, Program, Setup, Stage, Visit, VisitStatus,
};
use crate::cohort::tree;
use crate::error::{Error, error};
use crate::exec::Failed;
use crate::exec::Outcome;
use crate::exec::command::Place;
use crate::exec::desk::{Trouble, has_bytes};
use crate::readings::{self, Inputs, Readings, Started};
use crate::sys::launcher::{Ending, Exit, Launch, Part, Process};

fn leftover() -> Error {
    error!(
        "left a process running, which was ended";
        help: "wait for background jobs, or make a server the [measure.service]"
    )
}

pub fn visit(
    station: &mut Station,
    setup: &Setup,
    program: &Program,
    mut env: Vec<(OsString, OsString)>,
    port: Option<u16>,
    visit: &mut Visit,
) -> Outcome {
    let plan = &station.study.plan;
    let process = process_of(station, setup, &program.command, port);
    let readings_file = station.desk.files.root.join("readings");
    let steering = readings::environment(plan.measure.format, &readings_file).into_iter();
    let steering = steering.filter(|(name, _)| !program.command.env.contains_key(*name));
    env.extend(steering.map(|(name, value)| (name.into(), value)));
    env.push(("ONEKNOB_READINGS".into(), readings_file.clone().into()));

    let place = Place { port, ..station.desk.files.place() };
    let surroundings = &station.study.surroundings;
    let locate = |text| process.cwd.join(surroundings.fill(text, &place));
    let run = Run {
        setup,
        program,
        process: &process,
        prepare: program.prepare.as_ref().map(|prepare| surroundings.process(prepare, &place)),
        env,
        stdin: program.stdin.as_ref().map(locate),
        declared_readings: program.readings.as_ref().map(locate),
        readings_file,
    };
    if let (Some(command), Some(process), Stage::Verify) =
        (&program.prepare, &run.prepare, visit.stage)
    {
        station.study.tools.programs(&surroundings.programs(command, process, &place), process);
    }
    for sample in 0..plan.replay.samples {
        let outcome = run.once(station, sample == 0, visit)?;
        if outcome.is_err() {
            // Whatever it got as far as writing is not the next command's.
            tree::remove(&run.readings_file)?;
            run.keep_log(station, visit)?;
            return Ok(outcome);
        }
    }
    Ok(readings::resample(&plan.metrics, visit).map_err(|why| unusable(why).into()))
}

fn unusable(why: Error) -> Trouble {
    Trouble::new(VisitStatus::BadReading, why.after("gave no usable reading: "))
}

/// The arm's command, whose programs and libraries are fingerprinted when it is first asked for.
fn process_of(
    station: &mut Station,
    setup: &Setup,
    command: &Command,
    port: Option<u16>,
) -> Rc<Process> {
    let known = station.processes.get(&setup.arm);
    if let (Some(process), None) = (known, port) {
        return process.clone();
    }
    let (study, place) = (station.study, Place { port, ..station.desk.files.place() });
    let process = Rc::new(study.surroundings.process(command, &place));
    if known.is_none() {
        for program in study.surroundings.programs(command, &process, &place) {
            study.tools.measured(&program, &process);
        }
        station.processes.insert(setup.arm.clone(), process.clone());
    }
    process
}

struct Run<'a> {
    setup: &'a Setup,
    program: &'a Program,
    process: &'a Process,
    prepare: Option<Process>,
    env: Vec<(OsString, OsString)>,
    stdin: Option<PathBuf>,
    declared_readings: Option<PathBuf>,
    readings_file: PathBuf,
}

impl Run<'_> {
    /// Runs the command once, and adds its samples and outputs to the visit.
    fn once(&self, station: &mut Station, first: bool, visit: &mut Visit) -> Outcome {
        let (plan, process) = (&station.study.plan, self.process);
        station.desk.files.clear()?;
        let outputs: Vec<PathBuf> =
            self.program.outputs.iter().map(|name| process.cwd.join(name)).collect();
        let before: Vec<_> = outputs.iter().map(|output| stamp(output)).collect();
        if let Err(failed) = self.prepare(station, visit)? {
            return Ok(Err(failed));
        }
        let started =
            Started::now(plan.measure.format, self.declared_readings.as_deref(), &process.cwd);
        let counters: Vec<_> = station.counters.iter().map(|(_, event)| *event).collect();
        let exit = station.desk.launcher.run(&Launch {
            extra_env: &self.env,
            stdin: self.stdin.as_deref(),
            cpus: &self.setup.cpus,
            counters: &counters,
            ..station.desk.files.launch(process)
        })?;
        note_ending(visit, &exit);

        // In a directory that is not fresh, an untouched file is left from some earlier run.
        let unwritten = outputs.iter().zip(&before).position(|(output, before)| {
            let now = stamp(output);
            now.is_none() || now == *before
        });
        let missing = unwritten.map(|index| {
            let name = &self.program.outputs[index];
            Trouble::new(VisitStatus::MissingOutput, format!("did not write the file `{name}`"))
        });
        let trouble = Trouble::with(process, &exit, &self.program.exit_codes)
            .or_else(|| exit.leftover.then(|| Trouble::new(VisitStatus::Leftover, leftover())))
            .or(missing);
        let read = match trouble {
            Some(trouble) => Err(trouble),
            None => self.read(station, &exit, &started).map_err(unusable),
        };
        let readings = match read {
            Ok(readings) => readings,
            Err(trouble) => return Ok(Err(self.failed(station, &exit, trouble)?)),
        };
        let reported = !readings.raw.is_empty() || self.readings_file.exists();
        for file in &readings.raw {
            visit.raw.push(station.store.copy(file)?);
        }
        if reported {
            tree::remove(&self.readings_file)?;
        }
        add_readings(visit, readings);
        let stored = self.store_outputs(station, &outputs)?;
        add_outputs(station, visit, stored, first);
        self.keep_log(station, visit)?;
        Ok(Ok(()))
    }

    /// A failure of the command itself, with the advice that fits how it ended.
    fn failed(&self, station: &Station, exit: &Exit, mut trouble: Trouble) -> Result<Failed> {
        let (study, files) = (station.study, &station.desk.files);
        let details = match (exit.ending, &self.program.stdin) {
            (Ending::NotStarted(Part::Stdin, _), Some(stdin)) => {
                let stdin = stdin.to_string();
                trouble.error =
                    trouble.error.map(|it| it.replace("`stdin`", &format!("`stdin` {stdin}")));
                files.explain_with(study, self.process, &[&stdin])?
            }
            _ if trouble.status == VisitStatus::MissingOutput => {
                files.explain_with(study, self.process, &[])?
            }
            (Ending::Exited(1), _)
                if trouble.status == VisitStatus::Exited && !has_bytes(&files.stderr) =>
            {
                files
                    .explain(study, self.process)?
                    .help("if that is no failure, list it in `exit_codes`, or pass `compare -i`")
            }
            _ => files.explain(study, self.process)?,
        };
        Ok(Failed { trouble, details })
    }

    fn prepare(&self, station: &mut Station, visit: &mut Visit) -> Outcome {
        let Some(prepare) = &self.prepare else { return Ok(Ok(())) };
        let launch = Launch { extra_env: &self.env, ..station.desk.files.launch(prepare) };
        let exit = station.desk.launcher.run(&launch)?;
        visit.elapsed_ns += exit.wall_ns;
        let problem = Trouble::with(prepare, &exit, &[0]).map(|trouble| trouble.error);
        if let Some(problem) = problem.or_else(|| exit.leftover.then(leftover)) {
            let message = problem.after("was not run, since its `prepare` ");
            return Ok(Err(
                station.failed(prepare, Trouble::new(VisitStatus::PrepareFailed, message))?
            ));
        }
        station.desk.files.clear_logs()?;
        Ok(Ok(tree::remove(&self.readings_file)?))
    }

    /// What the command reported, with what the launcher measured.
    fn read(&self, station: &Station, exit: &Exit, started: &Started) -> Result<Readings, Error> {
        let (plan, files) = (&station.study.plan, &station.desk.files);
        let has_pattern =
            plan.metrics.values().any(|metric| matches!(metric.from, MetricOrigin::Pattern(_)));
        let mut readings = Readings::default();
        if plan.measure.kind == Kind::Reported || has_pattern || has_bytes(&self.readings_file) {
            readings = readings::read(&Inputs {
                format: plan.measure.format,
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
            let counted = station.counters.iter().zip(exit.counts).map(|((name, _), count)| {
                let why = || {
                    format!(
                        "`{name}` was not counted all the time, since others use the CPU's counters"
                    )
                };
                Ok((*name, count.ok_or_else(why)?))
            });
            for measured in own.into_iter().map(Ok::<_, String>).chain(counted) {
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

    fn store_outputs(&self, station: &mut Station, files: &[PathBuf]) -> Result<Outputs> {
        let mut stored = Outputs::from([(
            "stdout".to_owned(),
            station.store.output(&station.desk.files.stdout)?,
        )]);
        for (name, file) in self.program.outputs.iter().zip(files) {
            stored.insert(name.clone(), station.store.output(file)?);
            tree::remove(file)?;
        }
        Ok(stored)
    }

    fn keep_log(&self, station: &mut Station, visit: &mut Visit) -> Result<()> {
        if has_bytes(&station.desk.files.stderr) {
            let log = station.store.log(&station.desk.files.stderr)?;
            visit.logs.extend((!visit.logs.contains(&log)).then_some(log));
        }
        Ok(())
    }
}

/// What changes when a regular file is written. `None` if there is no such file.
fn stamp(path: &Path) -> Option<(u64, i64, i64)> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.ino(), file.ctime(), file.ctime_nsec()))
}

fn add_readings(visit: &mut Visit, readings: Readings) {
    fn extend<T>(
        all: &mut std::collections::BTreeMap<String, Vec<T>>,
        more: impl IntoIterator<Item = (String, Vec<T>)>,
    ) {
        for (metric, values) in more {
            all.entry(metric).or_default().extend(values);
        }
    }
    extend(&mut visit.samples, readings.samples);
    extend(&mut visit.readings, readings.pairs);
    for (benchmark, samples) in readings.benchmarks {
        extend(visit.benchmarks.entry(benchmark).or_default(), samples);
    }
    visit.round_trips.extend(readings.round_trips);
    visit.units.extend(readings.units);
}

pub(super) fn add_outputs(station: &Station, visit: &mut Visit, outputs: Outputs, first: bool) {
    for (name, metric) in &station.study.plan.metrics {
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
