//! Device counters: from raw 64-bit readings to samples, and offsets between clocks.
//!
//! All of it is integer arithmetic, since an `f64` cannot tell neighbours apart near 2^63.

use std::collections::BTreeMap;

use crate::error::{Error, error};
use crate::records::{Counter, Metric, Reading, RoundTrip, Visit};
use crate::text::{nanoseconds_in, quote};

type Result<T> = std::result::Result<T, Error>;

/// Every integer up to here is an `f64`.
pub const EXACT_UP_TO: u64 = 1 << 53;

/// How far clock `to` is ahead of clock `from`, in raw counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClockOffset {
    pub from: String,
    pub to: String,
    /// Proven, since no message arrives before it is sent.
    pub bound: [i128; 2],
    /// The middle of the bound, rounded down. It assumes equal delays both ways.
    pub estimate: i128,
}

/// One offset for each `from` and `to`, sorted by them.
pub fn offsets(trips: &[RoundTrip]) -> Result<Vec<ClockOffset>> {
    let mut bounds = BTreeMap::new();
    for trip in trips {
        let [a0, b1, b2, a3] = [trip.a0, trip.b1, trip.b2, trip.a3].map(i128::from);
        let (from, to) = (&trip.from, &trip.to);
        if from == to || a3 < a0 || b2 < b1 {
            return Err(error!(
                "the round trip from {} to {} at {a0}, {b1}, {b2} and {a3} is impossible",
                quote(from),
                quote(to);
                help: "it needs two clocks, a0 <= a3 on the first and b1 <= b2 on the second"
            ));
        }
        let [low, high] = bounds.entry((from, to)).or_insert([i128::MIN, i128::MAX]);
        (*low, *high) = ((*low).max(b2 - a3), (*high).min(b1 - a0));
    }
    let offset = |((from, to), [low, high]): ((&String, &String), [i128; 2])| {
        if low > high {
            return Err(error!(
                "no one offset fits the round trips from {} to {}: it is at least {low} and at \
                 most {high}",
                quote(from),
                quote(to);
                help: "the two clocks must run at the same rate"
            ));
        }
        let estimate = (low + high).div_euclid(2);
        Ok(ClockOffset { from: from.clone(), to: to.clone(), bound: [low, high], estimate })
    };
    bounds.into_iter().map(offset).collect()
}

/// Takes the counters' samples again once a visit has run its command for the last time, since the
/// round trips of all its runs bound each offset together.
pub fn resample(metrics: &BTreeMap<String, Metric>, visit: &mut Visit) -> Result<()> {
    if visit.round_trips.is_empty() {
        return Ok(());
    }
    let (offsets, undeclared) = (offsets(&visit.round_trips)?, Metric::default());
    for (name, readings) in &visit.readings {
        let mut series = BTreeMap::<_, Vec<_>>::new();
        for reading in readings {
            let value = sample(name, metrics.get(name).unwrap_or(&undeclared), reading, &offsets)?;
            series.entry(&reading.benchmark).or_default().push(value);
        }
        for (benchmark, values) in series {
            let samples = match benchmark {
                Some(benchmark) => visit.benchmarks.entry(benchmark.clone()).or_default(),
                None => &mut visit.samples,
            };
            samples.insert(name.clone(), values);
        }
    }
    Ok(())
}

/// The sample of the metric `name`, in its unit.
pub fn sample(
    name: &str,
    metric: &Metric,
    reading: &Reading,
    offsets: &[ClockOffset],
) -> Result<f64> {
    in_unit(metric, reading, offsets)
        .map_err(|problem| problem.after(format!("a reading of {} ", quote(name))))
}

fn in_unit(metric: &Metric, reading: &Reading, offsets: &[ClockOffset]) -> Result<f64> {
    let steps = steps(&metric.counter, reading, offset(&metric.counter, reading, offsets)?)?;
    match (metric.counter.frequency, nanoseconds_in(&metric.unit)) {
        (Some(frequency), Some(unit)) => Ok(steps as f64 * 1e9 / frequency / unit),
        _ if steps > EXACT_UP_TO.into() => Err(error!(
            "spans {steps} steps, from {} to {}, and a sample is exact only up to 2^53",
            reading.start,
            reading.end;
            help: "check that both ends come from one counter, and in this order"
        )),
        _ => Ok(steps as f64),
    }
}

/// How far the end's clock is ahead of the start's.
fn offset(counter: &Counter, reading: &Reading, offsets: &[ClockOffset]) -> Result<i128> {
    let [start, end] = [&reading.start_clock, &reading.end_clock]
        .map(|clock| clock.as_deref().or(counter.clock.as_deref()));
    if start == end {
        return Ok(0);
    }
    let between = |from: Option<&str>, to: Option<&str>| {
        let key = (from?, to?);
        let found = offsets.binary_search_by_key(&key, |it| (it.from.as_str(), it.to.as_str()));
        found.ok().map(|index| offsets[index].estimate)
    };
    let name = |clock: Option<&str>| {
        clock.map_or("an unnamed clock".to_owned(), |name| format!("clock {}", quote(name)))
    };
    between(start, end).or_else(|| Some(-between(end, start)?)).ok_or_else(|| {
        error!(
            "starts on {} and ends on {}: different clocks, with no measured offset between them",
            name(start),
            name(end);
            help: "read both ends from one clock, or report round trips between the two"
        )
    })
}

fn steps(counter: &Counter, reading: &Reading, offset: i128) -> Result<i128> {
    let Reading { start, end, .. } = *reading;
    let shift = counter.shift.min(64);
    let mut steps = ((i128::from(end) - offset) >> shift) - (i128::from(start) >> shift);
    if let Some(bits) = counter.bits.map(|bits| bits.min(64)) {
        if i128::from(start.max(end)) >> bits != 0 {
            return Err(error!(
                "is {}, which does not fit in {bits} bits",
                start.max(end);
                help: "correct the metric's `bits`"
            ));
        }
        steps = steps.rem_euclid(1 << bits.saturating_sub(shift));
    }
    if steps < 0 {
        return Err(error!(
            "is negative: it ends at {end}, before its start at {start}";
            help: "if the counter wraps, declare its width as `bits`"
        ));
    }
    let overhead = i128::from(counter.overhead);
    if steps < overhead {
        return Err(error!(
            "is negative: from {start} to {end} is {steps}, less than the overhead of {overhead}";
            help: "`overhead` is what two readings in a row differ by, after the shift"
        ));
    }
    Ok(steps - overhead)
}
