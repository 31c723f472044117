//! The samples of counters, from their raw readings, in integers until the last step.

use std::collections::BTreeMap;

use oneknob_format::records::{Counter, Metric, Plan, Reading, RoundTrip, Visit};
use oneknob_format::text::nanoseconds_in;

use super::arithmetic::all_agree;
use super::findings::{Checked, demand, wrong};

/// For each two clocks, the least and the most by which the second can be ahead of the first.
pub type Bounds<'a> = BTreeMap<(&'a str, &'a str), [i128; 2]>;

pub fn bounds(trips: &[RoundTrip]) -> Checked<Bounds<'_>> {
    let mut bounds = Bounds::new();
    for RoundTrip { from, to, a0, b1, b2, a3 } in trips {
        let gap = |later: &u64, earlier: &u64| i128::from(*later) - i128::from(*earlier);
        let (least, most) = (gap(b2, a3), gap(b1, a0));
        let bound = bounds.entry((from, to)).or_insert([least, most]);
        *bound = [bound[0].max(least), bound[1].min(most)];
        let possible = from != to && a0 <= a3 && b1 <= b2 && bound[0] <= bound[1];
        demand!(possible, "its round trips from {from} to {to} are impossible");
    }
    Ok(bounds)
}

/// The middle, rounded down.
pub fn estimate([least, most]: [i128; 2]) -> i128 {
    (least + most) >> 1
}

/// Returns how many samples it recomputed.
pub fn check(plan: &Plan, visit: &Visit) -> Checked<usize> {
    let bounds = bounds(&visit.round_trips)?;
    for (name, readings) in &visit.readings {
        let undeclared = Metric::default();
        let metric = plan.metrics.get(name).unwrap_or(&undeclared);
        let mut by_benchmark: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for reading in readings {
            let steps = steps(&metric.counter, reading, &bounds);
            let steps =
                steps.ok_or_else(|| wrong!("a raw reading of {name} is impossible"))? as f64;
            let sample = match metric.counter.frequency.zip(nanoseconds_in(&metric.unit)) {
                Some((frequency, unit)) => steps / frequency * (1e9 / unit),
                None => steps,
            };
            by_benchmark.entry(reading.benchmark.as_deref()).or_default().push(sample);
        }
        for (benchmark, samples) in by_benchmark {
            let recorded = visit.samples_of(benchmark, name).unwrap_or_default();
            let follows = all_agree(recorded, samples);
            demand!(follows, "its samples of {name} do not follow from their raw readings");
        }
    }
    Ok(visit.readings.values().map(Vec::len).sum())
}

fn steps(counter: &Counter, reading: &Reading, bounds: &Bounds) -> Option<i128> {
    let from = reading.start_clock.as_deref().or(counter.clock.as_deref());
    let to = reading.end_clock.as_deref().or(counter.clock.as_deref());
    let ahead = match from == to {
        true => 0,
        false => match bounds.get(&(from?, to?)) {
            Some(bound) => estimate(*bound),
            None => -estimate(*bounds.get(&(to?, from?))?),
        },
    };
    let (start, end) = (i128::from(reading.start), i128::from(reading.end));
    let mut steps = (end - ahead).checked_shr(counter.shift)? - (start >> counter.shift);
    if let Some(bits) = counter.bits {
        if bits > 64 || (start | end) >> bits != 0 {
            return None;
        }
        steps &= (1 << bits.checked_sub(counter.shift)?) - 1;
    }
    Some(steps - i128::from(counter.overhead)).filter(|steps| *steps >= 0)
}
