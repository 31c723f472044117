//! `kind = "python"`: calls of a function, made by an interpreter that serves one arm in one
//! replica on all cases. `docs/python.md` outlines the method, and `oneknob_worker` carries it out.
//!
//! An arm's first verify visits are watched, and so get an interpreter of their own.

mod protocol;
mod worker;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{
    Argument, Blob, Caution, DEVICE_TIME, Function, Outputs, PythonSeen, RESULT, Setup, Stage,
    Subject, Value, Visit, VisitStatus, WarningKind,
};
use oneknob_format::text::quantity;

use super::{Fixture, Measurer, Occasion, add_cautions, add_outputs};
use crate::exec::command_runner::Trouble;
use crate::exec::study::Study;
use crate::exec::{Failed, Outcome, environment};
use protocol::{Fault, Load, Order, Reply, Request};
use worker::Worker;

/// How long a visit may take beyond its batches, unless the manifest has a `timeout`.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for the first one of a case, where something may compile and tune kernels.
const PATIENCE_TO_COMPILE: Duration = Duration::from_secs(900);

pub(super) struct Started<'a> {
    worker: Worker,
    setup: &'a Setup,
    function: &'a Function,
    /// Whether the worker has taken up `setup`.
    is_loaded: bool,
    latest: Option<Blob>,
}

impl<'a> Started<'a> {
    pub fn new(
        measurer: &mut Measurer,
        replica: Option<u32>,
        setup: &'a Setup,
        function: &'a Function,
    ) -> Result<Self> {
        let study = measurer.study;
        let arm = study.plan.arm_index(&setup.arm).unwrap_or_default();
        let runner = measurer.open_runner(&format!("python/{arm}-{}", replica.unwrap_or(0)))?;
        let shared = match &measurer.python {
            Some(shared) => shared,
            None => measurer.python.insert(worker::unpack(study)?),
        };
        let worker = Worker::start(study, shared, runner, setup, function, replica)?;
        Ok(Started { worker, setup, function, is_loaded: false, latest: None })
    }

    fn load(&self, study: &'a Study, case: &str) -> Result<Load<'a>> {
        let (function, files) = (self.function, &self.worker.files);
        let case = study.plan.cases.iter().find(|it| it.id == case).context("no such case")?;
        let filled = |kwargs: &'a BTreeMap<String, Argument>| {
            kwargs.iter().map(|(name, argument)| match argument {
                Argument::Value(value) => (name.as_str(), value.clone()),
                Argument::Text(text) => {
                    (name.as_str(), Value::String(study.surroundings.fill(text, &files.place())))
                }
            })
        };
        let keys = case.values.iter().map(|(key, value)| (key.as_str(), value.clone()));
        let path = function.path.as_ref().or(function.cwd.as_ref());
        Ok(Load {
            case: &case.id,
            path: path.map(|it| worker::locate(study, files, it).to_string_lossy().into_owned()),
            entry: &function.entry,
            kwargs: filled(&function.kwargs).collect(),
            setup: function.setup.as_deref(),
            setup_kwargs: keys.chain(filled(&function.setup_kwargs)).collect(),
            mutates: function.mutates,
            gc: function.gc == Some(true),
            cuda: study.plan.measure.device.is_some(),
        })
    }

    fn ask(&mut self, request: &Request, patience: Duration) -> Outcome<Reply> {
        let limit = self.function.timeout_ns.map_or(patience, Duration::from_nanos);
        let mut lines = vec![
            format!("  call:        {}", self.function.call()),
            format!("  interpreter: {}", self.worker.process.argv[0].display()),
        ];
        let entry = &self.function.entry;
        let trouble = match self.worker.ask(request, limit)? {
            Ok(Reply { fault: Some(Fault { status, message, help, traceback }), .. }) => {
                lines.extend(traceback.lines().map(|line| format!("  | {line}")));
                let help = Vec::from_iter(Some(help).filter(|help| !help.is_empty()));
                Trouble::new(status, Error { help, ..error!("failed in `{entry}`: {message}") })
            }
            Ok(reply) => return Ok(Ok(reply)),
            Err(trouble) if trouble.status == VisitStatus::NotStarted => trouble,
            Err(Trouble { status, error }) => {
                let error = match status {
                    VisitStatus::Timeout => {
                        error.help("if it is only slow, raise `timeout` in [measure]")
                    }
                    _ => error,
                };
                Trouble::new(status, error.after(format!("failed in `{entry}`: the interpreter ")))
            }
        };
        Ok(Err(Failed { trouble, details: self.worker.files.with_logs(lines)? }))
    }

    /// Stores what the checked calls returned.
    fn keep_results(
        &mut self,
        measurer: &mut Measurer,
        reply: &Reply,
        visit: &mut Visit,
    ) -> Outcome {
        for (index, file) in reply.results.iter().enumerate() {
            if let Some(file) = file.as_ref().map(|name| self.worker.files.root.join(name)) {
                let most = measurer.study.plan.max_output_bytes.unwrap_or(u64::MAX);
                if file.metadata()?.len() > most {
                    let error = error!(
                        "returned more than the limit of {}", quantity(most as f64, "bytes");
                        help: "if that much is meant, raise `max_output` at the top of the manifest"
                    );
                    return Ok(Err(Trouble::new(VisitStatus::TooMuchOutput, error).into()));
                }
                self.latest = Some(measurer.store.output(&file)?);
            }
            let result = self.latest.context("the interpreter left no result")?;
            add_outputs(
                measurer,
                visit,
                Outputs::from_iter([(RESULT.to_owned(), result)]),
                index == 0,
            );
        }
        Ok(Ok(()))
    }
}

impl<'a> Fixture<'a> for Started<'a> {
    fn turn_to(&mut self, setup: &'a Setup) -> bool {
        let Subject::Function(next) = &setup.subject else { return false };
        let process = |it: &'a Function| (&it.interpreter, &it.path, &it.cwd, &it.env);
        let serves = process(self.function) == process(next) && self.setup.cpus == setup.cpus;
        self.is_loaded &= std::ptr::eq(self.setup, setup);
        (self.setup, self.function) = (setup, next);
        serves && self.worker.is_alive()
    }

    fn visit(
        &mut self,
        measurer: &mut Measurer<'a>,
        occasion: Occasion,
        visit: &mut Visit,
    ) -> Outcome {
        let (study, replay) = (measurer.study, &measurer.study.plan.replay);
        if visit.stage == Stage::Verify {
            study.tools.measured(&self.worker.process.program, &self.worker.process);
            add_cautions(visit, environment::outranked(&self.function.env, &self.worker.process));
        }
        let mut patience = PATIENCE;
        if !self.is_loaded {
            match self.ask(&Request::Load(self.load(study, &visit.case)?), 2 * PATIENCE)? {
                Ok(Reply { compiles, executable, .. }) => {
                    patience = if compiles { PATIENCE_TO_COMPILE } else { PATIENCE };
                    study.tools.measured(&executable, &self.worker.process);
                }
                Err(failed) => return Ok(Err(failed)),
            }
        }
        let env = occasion.env.iter().filter_map(|(name, value)| {
            let name =
                name.to_str().filter(|it| ["ONEKNOB_STAGE", "ONEKNOB_ROUND"].contains(it))?;
            Some((name.to_owned(), value.to_str()?.to_owned()))
        });
        let order = Order {
            env: env.collect(),
            samples: replay.samples,
            sample_time_ns: replay.sample_time_ns,
            warmup_ns: replay.warmup_ns,
            min_calls: replay.min_calls.unwrap_or(1),
            unblocked: measurer.unblocked,
        };
        let planned = Duration::from_nanos(replay.sample_time_ns).saturating_mul(replay.samples);
        let planned = planned.saturating_add(Duration::from_nanos(replay.warmup_ns));
        let answer = self.ask(&Request::Visit(order), planned.saturating_mul(10) + patience)?;
        self.is_loaded = answer.is_ok();
        let reply = match answer {
            Ok(reply) => reply,
            Err(failed) => return Ok(Err(failed)),
        };
        let log = self.worker.files.root.join("log");
        if log.exists() {
            visit.logs.push(measurer.store.log(&log)?);
        }
        let kept = self.keep_results(measurer, &reply, visit)?;
        record(reply, visit);
        Ok(kept)
    }

    fn memory(&self) -> u64 {
        self.worker.memory
    }

    fn stop(self: Box<Self>) -> Result<()> {
        self.worker.stop()
    }
}

fn record(reply: Reply, visit: &mut Visit) {
    let Reply { calls, batch_ns, device_ns, blocked, waits, software, .. } = reply;
    for (metric, totals) in [("wall", &batch_ns), (DEVICE_TIME, &device_ns)] {
        let samples = totals.iter().map(|total| *total as f64 / calls as f64);
        if !totals.is_empty() {
            visit.samples.insert(metric.to_owned(), samples.collect());
        }
    }
    if visit.is_first() {
        visit.software = software;
    }
    if waits && visit.stage == Stage::Verify {
        let message = "waits for the GPU inside its call, or may work on another stream, so all \
                       arms of the case are timed with the stream unblocked, and `device` includes \
                       the host's dispatch";
        add_cautions(visit, [Caution::new(WarningKind::Device, message)]);
    }
    visit.elapsed_ns = reply.elapsed_ns;
    let seen = PythonSeen { calls, batch_ns, device_ns, blocked, waits };
    visit.python = Some(Box::new(seen));
}
