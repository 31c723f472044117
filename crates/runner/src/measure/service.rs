//! A server that runs, untimed, around one visit.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{self, Ready, VisitStatus};
use oneknob_format::text::quantity;

use crate::exec::command::Place;
use crate::exec::command_runner::{CommandRunner, RunDirs, Trouble, has_bytes};
use crate::exec::study::Study;
use crate::exec::{Failed, Outcome, patterns};
use crate::sys::launcher::{Ending, Launch, Process};
use crate::sys::signals;

/// The time that a server has to get ready, unless its command has a timeout.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Service<'a> {
    pub port: u16,
    study: &'a Study,
    runner: CommandRunner,
    process: Process,
}

impl<'a> Service<'a> {
    /// Returns once the server is ready.
    pub fn start(
        study: &'a Study,
        mut runner: CommandRunner,
        spec: &records::Service,
        env: &[(OsString, OsString)],
    ) -> Outcome<Self> {
        let free =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
        let port = free.context("cannot find a free port on the loopback address")?.port();
        let place = Place { port: Some(port), ..runner.files.place() };
        let mut process = study.surroundings.process(&spec.command, &place);
        for program in study.surroundings.programs(&spec.command, &process, &place) {
            study.tools.measured(&program, &process);
        }
        let patience = process.timeout.take().unwrap_or(PATIENCE);
        runner.launcher.begin(&Launch {
            extra_env: env,
            cpus: &spec.cpus,
            ..runner.files.launch(&process)
        })?;
        let service = Service { port, study, runner, process };

        let (started, mut prober) = (Instant::now(), None);
        while !service.runner.launcher.has_ended() {
            let left = patience.saturating_sub(started.elapsed());
            if left.is_zero() {
                let waited = quantity(patience.as_nanos() as f64, "ns");
                let help = match spec.ready {
                    Ready::Pattern(_) if !has_bytes(&service.runner.files.stdout) => {
                        "nothing is on its stdout; if it buffers that, make it flush, or leave \
                         out `ready` to wait for its port"
                    }
                    _ => "check `ready`, or raise its `timeout`",
                };
                let problem = error!("was not ready after {waited}"; help: "{help}");
                return Ok(Err(failed(study, &service.runner.files, &service.process, problem)?));
            }
            if service.is_ready(&spec.ready, left, &mut prober)? {
                return Ok(Ok(service));
            }
            signals::check()?;
            std::thread::sleep(
                (started.elapsed() / 10)
                    .clamp(Duration::from_millis(1), Duration::from_millis(100)),
            );
        }
        Ok(Err(service.stop()?.err().context("the service was stopped by another process")?))
    }

    fn is_ready(
        &self,
        ready: &Ready,
        left: Duration,
        prober: &mut Option<CommandRunner>,
    ) -> Result<bool> {
        let files = &self.runner.files;
        Ok(match ready {
            Ready::Port => TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_ok(),
            Ready::Pattern(pattern) => {
                let pattern = patterns::compile(pattern)?;
                let matches = |log| std::fs::read(log).is_ok_and(|text| pattern.is_match(&text));
                matches(&files.stdout) || matches(&files.stderr)
            }
            Ready::Command(command) => {
                let prober = match prober {
                    Some(prober) => prober,
                    None => prober.insert(CommandRunner::open(self.study, "ready")?),
                };
                prober.files.clear()?;
                let place =
                    Place { port: Some(self.port), dir: &files.cwd, ..prober.files.place() };
                let probe = Process {
                    timeout: Some(left),
                    ..self.study.surroundings.process(command, &place)
                };
                prober.run_noted(self.study, command, &probe)?.1.is_none()
            }
        })
    }

    /// Ends the server. It has failed if it did not last until now.
    pub fn stop(self) -> Outcome {
        let Service { study, runner: CommandRunner { launcher, files, .. }, process, .. } = self;
        let exit = launcher.stop()?;
        let problem = match exit.ending {
            Ending::Stopped => return Ok(Ok(())),
            Ending::Exited(0) => {
                error!("ended before the visit did"; help: "keep it in the foreground")
            }
            _ => {
                Trouble::with(&process, &exit, &[]).map(|trouble| trouble.error).unwrap_or_default()
            }
        };
        Ok(Err(failed(study, &files, &process, problem)?))
    }
}

fn failed(study: &Study, files: &RunDirs, process: &Process, problem: Error) -> Result<Failed> {
    let trouble = Trouble::new(VisitStatus::ServiceFailed, problem.after("failed: its service "));
    Ok(Failed { trouble, details: files.explain(study, process)? })
}
