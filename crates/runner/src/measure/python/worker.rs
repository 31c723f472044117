//! One interpreter: starting it, asking it, and learning how it ended.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oneknob_format::error::Interrupted;
use oneknob_format::privacy;
use oneknob_format::records::{Function, Setup, Text};
use oneknob_harness::python::WORKER;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::protocol::{Reply, Request};
use crate::exec::command_runner::{CommandRunner, RunDirs, Trouble};
use crate::exec::compile_caches;
use crate::exec::study::Study;
use crate::sys::launcher::{Ending, Launch, Process, Resident};
use crate::sys::signals;

pub struct Worker {
    /// Absent once it has ended.
    resident: Option<Resident>,
    pub process: Process,
    pub files: RunDirs,
    requests: File,
    replies: File,
    pub memory: u64,
}

/// Writes the worker's sources, and returns the directory that all workers of a study share.
pub fn unpack(study: &Study) -> Result<PathBuf> {
    let shared = study.work.join("python");
    let write = || -> io::Result<()> {
        fs::create_dir_all(shared.join("oneknob_worker"))?;
        WORKER.iter().try_for_each(|(path, text)| fs::write(shared.join(path), text))
    };
    write().with_context(|| format!("cannot write the worker to {}", shared.display()))?;
    Ok(shared)
}

impl Worker {
    /// No other living worker has this name.
    pub fn start(
        study: &Study,
        shared: &Path,
        CommandRunner { launcher, files, .. }: CommandRunner,
        setup: &Setup,
        function: &Function,
        replica: Option<u32>,
    ) -> Result<Worker> {
        let [requests, replies] =
            ["requests", "replies"].map(|name| Resident::pipe(&files.root.join(name)));
        let process = process(study, shared, setup, function, replica, &files);
        let started = study.as_started(&process);
        let launch = Launch { cpus: &setup.cpus, ..files.launch(&started) };
        let resident = Some(Resident::begin(launcher, &launch)?);
        Ok(Worker { resident, process, files, requests: requests?, replies: replies?, memory: 0 })
    }

    pub fn is_alive(&self) -> bool {
        self.resident.is_some()
    }

    /// Lets it run until it has answered. If it does not in time, it is ended.
    pub fn ask(&mut self, request: &Request, limit: Duration) -> Result<Result<Reply, Trouble>> {
        let mut resident = self.resident.take().context("the interpreter has ended")?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        resident.wake();
        let heard = self.exchange(&resident, &line, Instant::now().checked_add(limit))?;
        if let Heard::Line(line) = &heard {
            let reply: Reply =
                serde_json::from_slice(line).context("cannot read the interpreter's reply")?;
            resident.rest(reply.group, reply.cpu_ns);
            (self.resident, self.memory) = (Some(resident), reply.memory);
            return Ok(Ok(reply));
        }
        let mut exit = resident.stop()?;
        if exit.ending == Ending::Stopped {
            if matches!(heard, Heard::End) {
                // Someone signalled the launcher itself, as a cluster does to end a job.
                return Err(Interrupted(libc::SIGTERM).into());
            }
            exit.ending = Ending::TimedOut;
        }
        self.process.timeout = Some(limit);
        Trouble::with(&self.process, &exit, &[]).map(Err).context("no exit code is a success")
    }

    fn exchange(
        &self,
        resident: &Resident,
        mut unsent: &[u8],
        deadline: Option<Instant>,
    ) -> Result<Heard> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let to_send = if unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            let mut watched = [
                PollFd::new(&self.requests, to_send),
                PollFd::new(&self.replies, PollFlags::IN),
                PollFd::new(resident, PollFlags::IN),
            ];
            let ready = poll(&mut watched, left.map(Timespec::try_from).transpose()?.as_ref());
            signals::check()?;
            match (ready, watched.map(|it| !it.revents().is_empty())) {
                (Err(rustix::io::Errno::INTR), _) => {}
                (Err(error), _) => return Err(error).context("cannot wait for the interpreter"),
                (_, [_, true, _]) => {
                    let mut bytes = [0; 4096];
                    let count = (&self.replies).read(&mut bytes)?;
                    line.extend(&bytes[..count]);
                }
                (_, [_, _, true]) => return Ok(Heard::End),
                (_, [true, ..]) => unsent = &unsent[(&self.requests).write(unsent)?..],
                _ => return Ok(Heard::Nothing),
            }
        }
        Ok(Heard::Line(line))
    }

    pub fn stop(self) -> Result<()> {
        self.resident.map_or(Ok(()), |resident| resident.stop().map(drop))
    }
}

enum Heard {
    Line(Vec<u8>),
    End,
    Nothing,
}

/// Where a path of the manifest leads.
pub fn locate(study: &Study, files: &RunDirs, path: &Text) -> PathBuf {
    let surroundings = &study.surroundings;
    let path = privacy::locate(&surroundings.origin, &surroundings.fill(path, &files.place()));
    path.components().collect()
}

fn process(
    study: &Study,
    shared: &Path,
    setup: &Setup,
    function: &Function,
    replica: Option<u32>,
    files: &RunDirs,
) -> Process {
    let mut env = study.surroundings.environment(&function.env, &files.place());
    let usual: [(&str, OsString); 3] = [
        // The order of a set is then the same in all arms, and chance between replicas.
        ("PYTHONHASHSEED", replica.unwrap_or(1).to_string().into()),
        // JAX would take three quarters of the GPU's memory, in each worker.
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "false".into()),
        // A pool of compilers would stay with each worker.
        ("TORCHINDUCTOR_COMPILE_THREADS", "1".into()),
    ];
    for (name, value) in usual.into_iter().filter(|(name, _)| !function.env.contains_key(*name)) {
        env.entry(name.into()).or_insert(value);
    }
    env.extend(compile_caches::of_arm(study, setup));
    let written = study.surroundings.fill(&function.interpreter, &files.place());
    let place = locate(study, files, &function.interpreter);
    let interpreter = match place.join("bin/python") {
        python if python.is_file() => python,
        _ if written.contains('/') => place,
        _ => written.into(),
    };
    let mut process = Process {
        argv: [interpreter, shared.join("start.py"), files.root.clone()].map(Into::into).into(),
        env: env.into_iter().collect(),
        cwd: function.cwd.as_ref().map_or(files.cwd.clone(), |cwd| locate(study, files, cwd)),
        ..Process::default()
    };
    process.program = process.find(&process.argv[0]).unwrap_or_default();
    process
}
