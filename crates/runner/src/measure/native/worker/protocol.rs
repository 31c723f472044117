//! What happens in one visit, in order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use oneknob_format::error::error;
use oneknob_format::records::{Arg, BufferRole, NativeSeen, VisitStatus};
use oneknob_format::text::count;

use super::buffer::{Buffer, Poison};
use super::calls::Bound;
use super::cuda::Cuda;
use super::library;
use super::meter::Meter;
use super::pace::Pace;
use crate::measure::native::job::{Fault, Job, Report};

/// What ends a visit early.
enum Stop {
    Fault(Fault),
    /// Our own trouble, such as a full disk, which is not held against the entry.
    Io(io::Error),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Stop {
        Stop::Fault(fault)
    }
}

pub fn perform(job: &Job, dir: &Path) -> io::Result<Report> {
    let mut visit = match Session::prepare(job, dir) {
        Ok(visit) => visit,
        Err(fault) => return Ok(Report { fault: Some(fault), ..Report::default() }),
    };
    match visit.run() {
        Ok(()) => {}
        Err(Stop::Fault(fault)) => visit.report.fault = Some(fault),
        Err(Stop::Io(error)) => return Err(error),
    }
    let Session { mut buffers, meter, calls, first_results, mut report, .. } = visit;
    report.results.insert(0, save(job, dir, 0, &first_results)?);
    let buffers =
        buffers.iter_mut().map(|buffer| (buffer.name.to_owned(), buffer.seen())).collect();
    let mut seen = NativeSeen { calls, buffers, ..NativeSeen::default() };
    meter.finish(&mut seen);
    Ok(Report { seen: Some(seen), ..report })
}

struct Session<'a> {
    job: &'a Job,
    dir: &'a Path,
    entry: Bound,
    cuda: Cuda,
    buffers: Vec<Buffer<'a>>,
    meter: Meter<'a>,
    calls: u64,
    /// The first results that were kept, one for each output and inout.
    first_results: Vec<Vec<u8>>,
    report: Report,
}

impl<'a> Session<'a> {
    /// The library comes last: the threads that it starts are then counted, and the memory that it
    /// takes cannot move the buffers.
    fn prepare(job: &'a Job, dir: &'a Path) -> Result<Session<'a>, Fault> {
        let meter = Meter::new(&job.metrics)?;
        let mut buffers = Vec::new();
        for (name, spec) in &job.buffers {
            buffers.push(Buffer::new(name, spec).map_err(|error| {
                let size = count(spec.bytes, "byte");
                Fault::not_started(format!("cannot make the buffer `{name}` of {size}: {error}"))
            })?);
        }
        let addresses: BTreeMap<&str, usize> =
            buffers.iter().map(|buffer| (buffer.name, buffer.region.address())).collect();
        let words = job.args.iter().map(|arg| match arg {
            Arg::Integer(value) => *value as usize,
            Arg::Buffer(name) => addresses[name.as_str()],
        });
        let function = library::find(&job.library, &job.entry)?;
        // SAFETY: the manifest vouches for the signature. If it is wrong, only this process suffers.
        let entry = unsafe { Bound::new(function, &words.collect::<Vec<_>>()) };
        let (cuda, first_results, report) = Default::default();
        Ok(Session { job, dir, entry, cuda, buffers, meter, calls: 0, first_results, report })
    }

    fn run(&mut self) -> Result<(), Stop> {
        let one_call = self.first_call()?;
        let Job { warmup_ns, sample_time_ns, samples, min_calls, .. } = *self.job;
        let pace = Pace { warmup_ns, sample_time_ns, samples, min_calls };
        self.calls = pace.calibrate(one_call, |calls| {
            // Outputs need no poison yet, and filling them would outlast the smaller batches.
            self.buffers.iter_mut().filter(|b| is_inout(b)).for_each(|b| b.reset(Poison::Usual));
            self.call(calls)
        })?;
        // Calls on an inout build on each other, so a batch's results depend on its length.
        let repeatable = !self.buffers.iter().any(is_inout);
        self.time_batches(repeatable)?;
        while pace.was_still_warming(self.meter.batch_ns()) {
            self.meter.start_over(&mut self.report);
            self.calls *= 2;
            self.time_batches(repeatable)?;
        }
        if !repeatable {
            self.reset(Poison::Usual);
            self.call(1)?;
            self.keep_results().map_err(Stop::Io)?;
        }
        let unwritten = self.unwritten()?;
        self.check()?;
        unwritten.map_or(Ok(()), |fault| Err(self.blame(fault)))
    }

    fn time_batches(&mut self, keeps_results: bool) -> Result<(), Stop> {
        for _ in 0..self.job.samples {
            self.reset(Poison::Usual);
            let batch = || {
                self.entry.call(self.calls);
                self.cuda.wait()
            };
            self.meter.sample(batch, &mut self.report)?;
            self.cuda.notice()?;
            if keeps_results {
                self.keep_results().map_err(Stop::Io)?;
            }
        }
        Ok(())
    }

    /// Catches what a batch can hide: a change that the next call undoes, and an overrun that
    /// copies one guard onto another, for which the guards differ during this call.
    fn first_call(&mut self) -> Result<u64, Stop> {
        self.reset(Poison::Usual);
        self.scramble_guards();
        let took = self.call(1)?;
        self.scramble_guards();
        self.check().map(|()| took)
    }

    fn scramble_guards(&mut self) {
        self.buffers.iter_mut().zip(1..).for_each(|(buffer, key)| buffer.scramble_guards(key));
    }

    /// Makes calls that are no sample, and returns how long their work took.
    fn call(&mut self, calls: u64) -> Result<u64, Fault> {
        let began = Instant::now();
        self.entry.call(calls);
        self.cuda.wait()?;
        let took = began.elapsed().as_nanos() as u64;
        self.cuda.notice().map(|()| took)
    }

    fn reset(&mut self, poison: Poison) {
        self.buffers.iter_mut().for_each(|buffer| buffer.reset(poison));
    }

    fn check(&mut self) -> Result<(), Stop> {
        self.buffers.iter_mut().try_for_each(Buffer::check).map_err(|fault| self.blame(fault))
    }

    fn blame(&self, fault: Fault) -> Stop {
        Stop::Fault(Fault::new(fault.status, format!("`{}` {}", self.job.entry, fault.why)))
    }

    /// Keeps the first results, and any later ones that differ from them. The first stay in memory
    /// until the worker has timed its last batch.
    fn keep_results(&mut self) -> io::Result<()> {
        let results = self.buffers.iter_mut().filter(|buffer| buffer.spec.is_result());
        let results: Vec<&[u8]> = results.map(|buffer| &*buffer.region.payload()).collect();
        if self.first_results.is_empty() {
            self.first_results = results.iter().map(|result| result.to_vec()).collect();
        } else if results != self.first_results {
            let files = save(self.job, self.dir, self.report.results.len() + 1, &results)?;
            self.report.results.push(files);
        }
        Ok(())
    }

    /// Two arms that skip the same element would agree on its poison, so no rule could tell.
    fn unwritten(&mut self) -> Result<Option<Fault>, Fault> {
        let suspects: Vec<_> = self.buffers.iter_mut().map(|b| b.poisoned(Poison::Usual)).collect();
        if !suspects.iter().any(|elements| elements.contains(&true)) {
            return Ok(None);
        }
        self.reset(Poison::Other);
        self.call(1)?;
        Ok(self.buffers.iter_mut().zip(suspects).find_map(|(buffer, before)| {
            let again = buffer.poisoned(Poison::Other);
            let mut unwritten = (0..before.len()).filter(|&index| before[index] && again[index]);
            let first = unwritten.next()?;
            let why = error!(
                "left {} of {} of `{}` unwritten; element {first} is the first that still holds \
                 its poison (NaN for floats)",
                1 + unwritten.count(),
                count(before.len(), "element"),
                buffer.name;
                help: "if it is meant to read that buffer or to fill only a part, use the role \
                 \"inout\""
            );
            Some(Fault::new(VisitStatus::MissingOutput, why))
        }))
    }
}

fn is_inout(buffer: &Buffer) -> bool {
    buffer.spec.role == BufferRole::Inout
}

/// Writes one set of results. Buffers' names are the user's, so the files are numbered instead.
fn save(
    job: &Job,
    dir: &Path,
    set: usize,
    results: &[impl AsRef<[u8]>],
) -> io::Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for ((name, spec), bytes) in
        job.buffers.iter().filter(|(_, spec)| spec.is_result()).zip(results)
    {
        let path = dir.join(format!("result-{set}-{}", spec.slot));
        fs::write(&path, bytes)?;
        files.insert(name.clone(), path);
    }
    Ok(files)
}
