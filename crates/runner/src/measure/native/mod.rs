//! `kind = "native"`: calls of a function in a shared library, made by a worker process.
//! `docs/native.md` outlines the method, and `worker/protocol.rs` has the messages.

mod job;
mod resolve;
mod worker;

pub use worker::serve_if_asked;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::{Error, error};
use oneknob_format::records::{Arg, Entry, Outputs, Setup, Stage, Visit, VisitStatus};
use oneknob_harness::programs::own_executable;

use super::{Fixture, Measurer, Occasion, add_cautions, add_outputs, note_ending};
use crate::exec::command::Place;
use crate::exec::command_runner::{Extras, Trouble, has_bytes};
use crate::exec::{Failed, Outcome, environment};
use crate::sys::launcher::{Exit, Process};
use job::{JOB, Job, REPORT, Report, TROUBLE};

/// Says why this CPU has no such built-in metric, if it has none.
pub(super) fn unavailable(metric: &str) -> Option<Error> {
    (metric == "tsc").then(worker::Stamper::new)?.err()
}

/// An arm's call on one case. Each visit has a worker of its own.
pub(super) struct Started<'a> {
    setup: &'a Setup,
    entry: &'a Entry,
    job: Job,
}

impl<'a> Started<'a> {
    pub fn new(
        measurer: &Measurer,
        case: &str,
        setup: &'a Setup,
        entry: &'a Entry,
    ) -> Result<Self> {
        let library =
            measurer.study.surroundings.fill(&entry.library, &measurer.runner.files.place());
        let job = resolve::job(measurer.study, case, entry, &setup.rules, library.into())?;
        Ok(Started { setup, entry, job })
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
        let Started { setup, entry, job } = &*self;
        let (study, files) = (measurer.study, &measurer.runner.files);
        files.clear()?;
        let dir = files.root.join("worker");
        tree::make_empty(&dir)?;
        fs::write(dir.join(JOB), serde_json::to_vec(job)?)
            .context("cannot write the worker's job")?;

        let program = own_executable().context("cannot start the worker")?;
        let place = Place { port: occasion.port, ..files.place() };
        let process = Process {
            argv: vec![program.clone().into(), worker::ARGUMENT.into(), dir.clone().into()],
            program,
            env: study.surroundings.environment(&entry.env, &place).into_iter().collect(),
            cwd: files.cwd.clone(),
            timeout: Some(entry.timeout_ns.map_or(default_timeout(job), Duration::from_nanos)),
        };
        if visit.stage == Stage::Verify {
            study.tools.measured(&job.library, &process);
            add_cautions(visit, environment::outranked(&entry.env, &process));
        }
        let extras = Extras { env: &occasion.env, cpus: &setup.cpus, ..Extras::default() };
        let exit = measurer.runner.run_with(&study.as_started(&process), extras, false)?;
        note_ending(visit, &exit);

        let trouble = match finished(job, &dir, &process, &exit)? {
            Ok(report) => keep(measurer, report, visit)?,
            Err(trouble) => Some(trouble),
        };
        let files = &measurer.runner.files;
        let outcome = match trouble {
            Some(trouble) => Err(Failed { trouble, details: files.with_logs(describe(job))? }),
            None => Ok(()),
        };
        for log in [&files.stdout, &files.stderr].into_iter().filter(|log| has_bytes(log)) {
            visit.logs.push(measurer.store.log(log)?);
        }
        Ok(outcome)
    }
}

/// Long enough for a slow entry on a busy host, and yet a hang always ends.
fn default_timeout(job: &Job) -> Duration {
    let planned = Duration::from_nanos(job.sample_time_ns).saturating_mul(job.samples);
    let planned = planned.saturating_add(Duration::from_nanos(job.warmup_ns));
    planned.saturating_mul(10).saturating_add(Duration::from_secs(60))
}

/// The worker's report, or how the worker ended without one.
fn finished(
    job: &Job,
    dir: &Path,
    process: &Process,
    exit: &Exit,
) -> Result<Result<Report, Trouble>> {
    let errno = fs::read_link(dir.join(TROUBLE)).ok().and_then(|to| to.to_str()?.parse().ok());
    if let Some(errno) = errno {
        let error = io::Error::from_raw_os_error(errno);
        return Err(error)
            .context(format!("the worker cannot keep its files in {}", dir.display()));
    }
    let entry = &job.entry;
    let ended = |Trouble { status, error }| {
        let error = match status {
            VisitStatus::Crashed => error.help(
                "check that `args` match the function's parameters, and that each buffer is large \
                 enough",
            ),
            VisitStatus::Timeout => error.help("if it is only slow, raise `timeout` in [measure]"),
            _ => error,
        };
        Trouble::new(status, error.after(format!("failed: the worker that calls `{entry}` ")))
    };
    let report = fs::read(dir.join(REPORT)).ok();
    Ok(match (Trouble::with(process, exit, &[0]), report) {
        (Some(trouble), _) => Err(ended(trouble)),
        (None, None) => Err(ended(Trouble::new(
            VisitStatus::Exited,
            error!("exited with code 0 before its work was done"; help: "an entry must return"),
        ))),
        (None, Some(_)) if exit.leftover => Err(ended(Trouble::new(
            VisitStatus::Leftover,
            error!(
                "left a process running, which was ended";
                help: "wait for it inside the entry"
            ),
        ))),
        (None, Some(report)) => {
            Ok(serde_json::from_slice(&report).context("cannot read the worker's report")?)
        }
    })
}

/// Stores the results and records what the worker saw. Returns its fault, if it found one.
fn keep(measurer: &mut Measurer, mut report: Report, visit: &mut Visit) -> Result<Option<Trouble>> {
    for (batch, files) in std::mem::take(&mut report.results).into_iter().enumerate() {
        let mut outputs = Outputs::default();
        for (name, file) in files {
            outputs.insert(name.clone(), measurer.store.output(&file)?);
        }
        add_outputs(measurer, visit, outputs, batch == 0);
    }
    let Some(fault) = report.fault.take() else {
        record(report, visit);
        return Ok(None);
    };
    visit.native = report.seen.map(Box::new);
    let verb = if visit.native.is_some() { "failed" } else { "could not start" };
    Ok(Some(Trouble::new(fault.status, fault.why.after(format!("{verb}: ")))))
}

fn record(report: Report, visit: &mut Visit) {
    let Some(seen) = report.seen else { return };
    let per_call = |total: f64| total / seen.calls as f64;
    let mut series = report.counts;
    series.insert("wall".into(), seen.batch_ns.clone());
    for (metric, totals) in series.into_iter().filter(|(_, totals)| !totals.is_empty()) {
        visit
            .samples
            .insert(metric.clone(), totals.iter().map(|&total| per_call(total as f64)).collect());
    }
    if let Some(tsc) = seen.tsc.filter(|_| !report.ticks.is_empty()) {
        let ticks = report.ticks.iter().map(|reading| {
            i128::from(reading.end) - i128::from(reading.start) - i128::from(tsc.overhead)
        });
        visit.samples.insert("tsc".to_owned(), ticks.map(|ticks| per_call(ticks as f64)).collect());
        visit.readings.insert("tsc".into(), report.ticks);
    }
    visit.native = Some(Box::new(seen));
}

/// The call, for the lines under a failure.
fn describe(job: &Job) -> Vec<String> {
    let args = job.args.iter().map(|arg| match arg {
        Arg::Integer(value) => value.to_string(),
        Arg::Buffer(name) => name.clone(),
    });
    vec![
        format!("  call:      {}({})", job.entry, args.collect::<Vec<_>>().join(", ")),
        format!("  library:   {}", job.library.display()),
    ]
}
