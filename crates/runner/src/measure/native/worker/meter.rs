//! The clocks and counters around a batch of calls.

use std::time::Instant;

use oneknob_format::error::error;
use oneknob_format::records::{NativeSeen, Reading, VisitStatus};

use super::tsc::Stamper;
use crate::measure::native::job::{Fault, Report};
use crate::sys::perf::{self, Counter, Event, Scope};

pub struct Meter<'a> {
    stamper: Option<Stamper>,
    counters: Vec<(&'a str, Counter)>,
    batch_ns: Vec<u64>,
}

impl<'a> Meter<'a> {
    pub fn new(metrics: &'a [String]) -> Result<Meter<'a>, Fault> {
        let wants_tsc = metrics.iter().any(|metric| metric == "tsc");
        let stamper = wants_tsc.then(Stamper::new).transpose().map_err(Fault::not_started)?;
        let mut counters = Vec::new();
        for metric in metrics {
            let Some(event) = Event::named(metric) else { continue };
            let counter = Counter::open(event, Scope::Own).map_err(|error| {
                let why = perf::unavailable(metric);
                Fault::not_started(why.unwrap_or(error!("cannot count `{metric}`: {error}")))
            })?;
            counters.push((metric.as_str(), counter));
        }
        Ok(Meter { stamper, counters, batch_ns: Vec::new() })
    }

    /// Times one batch. The finest clock is innermost, and the counters' system calls lie outside both.
    pub fn sample(
        &mut self,
        batch: impl FnOnce() -> Result<(), Fault>,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let stamp = || self.stamper.as_ref().map(Stamper::read);
        let before = self.counts()?;
        let began = Instant::now();
        let start = stamp();
        batch()?;
        let end = stamp();
        let took = began.elapsed();
        let after = self.counts()?;

        self.batch_ns.push(took.as_nanos() as u64);
        if let (Some(start), Some(end)) = (start, end) {
            let reading =
                Reading { start, end, start_clock: None, end_clock: None, benchmark: None };
            report.ticks.push(reading);
        }
        for ((metric, _), (before, after)) in self.counters.iter().zip(before.iter().zip(after)) {
            report.counts.entry(metric.to_string()).or_default().push(after - before);
        }
        Ok(())
    }

    pub fn batch_ns(&self) -> &[u64] {
        &self.batch_ns
    }

    /// Counts the batches so far as warm-up.
    pub fn start_over(&mut self, report: &mut Report) {
        (self.batch_ns, report.ticks, report.counts) = Default::default();
    }

    fn counts(&self) -> Result<Vec<u64>, Fault> {
        let read = |(metric, counter): &(&str, Counter)| {
            let why = match counter.read() {
                Ok(Some(count)) => return Ok(count),
                Ok(None) => perf::missed(metric),
                Err(error) => error!("cannot read `{metric}`: {error}"),
            };
            Err(Fault::new(VisitStatus::BadReading, why))
        };
        self.counters.iter().map(read).collect()
    }

    pub fn finish(self, seen: &mut NativeSeen) {
        seen.batch_ns = self.batch_ns;
        seen.tsc = self.stamper.as_ref().map(Stamper::describe);
    }
}
