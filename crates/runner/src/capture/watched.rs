//! A command runner that sees what its commands start, and the record of that in a receipt.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use oneknob_format::records::{Receipt, Task};

use super::checkouts::Checkouts;
use crate::cache::footprint::{self, Footprint};
use crate::exec::command_runner::{CommandRunner, tail};
use crate::exec::hashed_files::Stamp;
use crate::exec::outside::places::is_among_stand_ins;
use crate::exec::study::Study;
use crate::exec::versions;
use crate::sys::launcher::{Launcher, Process};
use crate::sys::signals;
use crate::sys::watch::{Depth, Reader, Supplier, Trace, Watch};

pub struct WatchedRunner {
    pub runner: CommandRunner,
    pub checkouts: Checkouts,
    /// Absent until it is needed, and an error where this system cannot watch.
    watch: Option<Result<(Launcher, Watch), String>>,
    /// Why the next command must run unwatched.
    excuse: Option<String>,
}

/// What a command did, or why that is not known.
pub struct Seen {
    pub trace: Result<Trace, String>,
    pub started: SystemTime,
}

impl WatchedRunner {
    pub fn open(study: &Study, name: &str) -> Result<WatchedRunner> {
        let checkouts = Checkouts::of(study);
        Ok(WatchedRunner {
            runner: CommandRunner::open(study, name)?,
            checkouts,
            watch: None,
            excuse: None,
        })
    }

    /// Whether the next command will be watched.
    pub fn will_watch(&mut self, study: &Study) -> bool {
        let watch = self.watch.get_or_insert_with(|| start_watch(study));
        watch.is_ok() && self.excuse.is_none()
    }

    /// Returns nothing if being watched has disturbed the work. It must then be done afresh, and the
    /// next call does not watch it.
    pub fn run<T>(
        &mut self,
        study: &Study,
        task: &Task,
        supplier: Option<Supplier>,
        work: impl FnOnce(&mut CommandRunner) -> Result<T>,
        has_failed: impl FnOnce(&T) -> bool,
    ) -> Result<Option<(T, Seen)>> {
        let watch = self.watch.get_or_insert_with(|| start_watch(study));
        let started = SystemTime::now();
        let (launcher, watch) = match (self.excuse.take(), watch) {
            (None, Ok(watch)) => watch,
            (excuse, watch) => {
                let why = excuse.or(watch.as_ref().err().cloned()).unwrap_or_default();
                study.note_use(Err(&format!("step {} was not watched: {why}", task.name)), None);
                let trace = Err(why);
                return Ok(Some((work(&mut self.runner)?, Seen { trace, started })));
            }
        };
        watch.take();
        supplier.into_iter().for_each(|supplier| watch.supply(supplier));
        std::mem::swap(launcher, &mut self.runner.launcher);
        let outcome = work(&mut self.runner);
        std::mem::swap(launcher, &mut self.runner.launcher);
        let trace = watch.take();
        if let Some(program) = &trace.privileged {
            signals::check()?;
            self.watch = None;
            return self.excuse(format!("it starts {}, which is setuid", program.display()));
        }
        let outcome = outcome?;
        if trace.disk_was_full {
            let full = io::Error::from(io::ErrorKind::StorageFull);
            return Err(full).context("a command ran out of room");
        }
        // A signal can interrupt a call that is being held, which few programs expect of `exec`.
        let stderr = || tail(&self.runner.files.stderr).unwrap_or_default();
        if has_failed(&outcome) && stderr().contains("Interrupted system call") {
            return self.excuse("being watched may have made it fail".to_owned());
        }
        study.note_use(Ok(&trace), Some(&task.name));
        let gaps = || "some of the programs that it started could not be seen".to_owned();
        let trace = if trace.has_gaps { Err(gaps()) } else { Ok(trace) };
        Ok(Some((outcome, Seen { trace, started })))
    }

    fn excuse<T>(&mut self, why: String) -> Result<Option<T>> {
        self.excuse = Some(why);
        self.runner.files.clear().map(|()| None)
    }
}

fn start_watch(study: &Study) -> Result<(Launcher, Watch), String> {
    Watch::launcher(&study.alive(), Depth::Files).map_err(|error| {
        format!("this system does not let oneknob see the programs that it starts ({error:#})")
    })
}

impl Seen {
    /// Adds the programs that were started to the receipt of a command, but for those in the
    /// directories `own`.
    pub fn record(
        &mut self,
        study: &Study,
        process: &Process,
        own: &[&Path],
        receipt: &mut Receipt,
    ) {
        if let Ok(trace) = &self.trace {
            // One that has gone again was the step's own, like a test that `configure` compiled.
            let stamped = outside(own, trace.programs.iter().cloned()).into_iter();
            let stamped = stamped.filter_map(|it| Some((Stamp::of(&it.metadata().ok()?), it)));
            let (settled, fresh): (Vec<_>, Vec<_>) =
                stamped.partition(|(stamp, _)| stamp.changed() < self.started);
            let settled: Vec<PathBuf> = settled.into_iter().map(|(_, path)| path).collect();
            let started = versions::of_step(study, &settled, process);
            let all = receipt.tools.iter().chain(started.iter());
            receipt.tools = all.map(|(path, sha256)| (path.clone(), *sha256)).collect();
            if let Some((_, path)) = fresh.first() {
                self.trace = Err(changed_under_it(path));
            }
        }
        receipt.selectors =
            study.tools.selectors(receipt.tools.keys().map(String::as_str), process);
        receipt.watched = self.trace.is_ok();
    }

    /// All that the command used, once that is in its receipt, or why that is not known.
    pub fn footprint(
        &self,
        study: &Study,
        own: &[&Path],
        receipt: &Receipt,
    ) -> Result<Footprint, String> {
        let readers = self.trace.iter().flat_map(|trace| &trace.readers);
        self.footprint_of(&Vec::from_iter(readers), study, own, receipt)
    }

    /// The same with only the files that these readers used.
    pub fn footprint_of(
        &self,
        readers: &[&Reader],
        study: &Study,
        own: &[&Path],
        receipt: &Receipt,
    ) -> Result<Footprint, String> {
        let trace = self.trace.as_ref().map_err(String::clone)?;
        let reads = footprint::reads(study, (trace, readers), own, self.started);
        Ok(Footprint {
            tools: study.tools.fingerprints(&receipt.tools),
            selectors: Some(receipt.selectors.clone()),
            reads: reads.map_err(|path| changed_under_it(&path))?,
        })
    }
}

fn changed_under_it(path: &Path) -> String {
    format!("{}, which it used, changed while it ran", path.display())
}

/// The programs that lie in none of the directories `own`. A link in those may lead out.
pub fn outside(own: &[&Path], programs: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let is_own = |path: &Path| own.iter().any(|dir| path.starts_with(dir));
    let is_alias = |path: &Path| {
        path.starts_with("/proc") || path.starts_with("/dev/fd") || is_among_stand_ins(path)
    };
    let real = programs.filter(|path| !is_alias(path)).filter_map(|path| match is_own(&path) {
        true => path.canonicalize().ok().filter(|real| !is_own(real)),
        false => Some(path),
    });
    real.collect()
}
