//! Taking the readings of one visit.

pub mod native;
mod program;
mod service;

use std::collections::HashMap;
use std::ffi::OsString;
use std::rc::Rc;

use anyhow::Result;

use crate::cohort::format::{MetricOrigin, Plan, Setup, Subject, Visit};
use crate::exec::desk::{Desk, Trouble};
use crate::exec::store::Store;
use crate::exec::study::Study;
use crate::exec::{Failed, Outcome};
use crate::sys::launcher::{Ending, Exit, Process};
use crate::sys::perf;
use service::Service;

/// Where the visits of one case take place. Every arm gets the same directories.
pub struct Station<'a> {
    pub study: &'a Study,
    pub desk: Desk,
    pub store: Store<'a>,
    /// The built-in metrics that perf events count.
    pub counters: Vec<(&'a str, perf::Event)>,
    /// Each arm's command in the present case, so that it is looked up and fingerprinted once.
    processes: HashMap<String, Rc<Process>>,
    case: String,
}

/// The built-in metrics of a plan that need perf events.
pub fn counters(plan: &Plan) -> Vec<(&str, perf::Event)> {
    let built_in = plan.metrics.iter().filter(|(_, metric)| metric.from == MetricOrigin::BuiltIn);
    built_in.filter_map(|(name, _)| Some((name.as_str(), perf::Event::named(name)?))).collect()
}

impl<'a> Station<'a> {
    pub fn open(study: &'a Study) -> Result<Station<'a>> {
        Ok(Station {
            study,
            desk: Desk::open(study, "visit")?,
            store: Store::new(study),
            counters: counters(&study.plan),
            processes: HashMap::new(),
            case: String::new(),
        })
    }

    /// Makes the visit whose stage, case, arm and round are set, and fills in what it observes.
    pub fn visit(&mut self, setup: &Setup, padding: u32, visit: &mut Visit) -> Outcome {
        if self.case != visit.case {
            self.case.clone_from(&visit.case);
            self.processes.clear();
        }
        let round =
            if visit.stage == crate::cohort::format::Stage::Replay { visit.round } else { 0 };
        let env: Vec<(OsString, OsString)> = vec![
            ("ONEKNOB_STAGE".into(), visit.stage.to_string().into()),
            ("ONEKNOB_ROUND".into(), round.to_string().into()),
            ("ONEKNOB_PAD".into(), "x".repeat(padding as usize).into()),
        ];
        let Some(service) = &setup.service else {
            return self.measure(setup, env, None, visit);
        };
        let started = std::time::Instant::now();
        let running = match Service::start(self.study, service, &env)? {
            Ok(running) => running,
            Err(failed) => return Ok(Err(failed)),
        };
        let measured = self.measure(setup, env, Some(running.port), visit)?;
        let served = running.stop()?;
        visit.elapsed_ns = started.elapsed().as_nanos() as u64;
        // A server that died explains a client that failed.
        Ok(served.and(measured))
    }

    fn measure(
        &mut self,
        setup: &Setup,
        env: Vec<(OsString, OsString)>,
        port: Option<u16>,
        visit: &mut Visit,
    ) -> Outcome {
        match &setup.subject {
            Subject::Program(program) => program::visit(self, setup, program, env, port, visit),
            Subject::Entry(entry) => native::visit(self, setup, entry, env, port, visit),
        }
    }

    /// A failure of the command that was run last at the desk, with the ends of its logs.
    pub fn failed(&self, process: &Process, trouble: Trouble) -> Result<Failed> {
        Ok(Failed { trouble, details: self.desk.files.explain(self.study, process)? })
    }
}

/// Notes in a visit how its process ended, unless that was in the usual way.
pub fn note_ending(visit: &mut Visit, exit: &Exit) {
    visit.elapsed_ns += exit.wall_ns;
    match exit.ending {
        Ending::Exited(code) if code != 0 => visit.exit_code = Some(code),
        Ending::Signaled(signal) => visit.signal = Some(signal),
        _ => {}
    }
}
