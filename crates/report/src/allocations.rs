//! Changes in what a benchmark allocates, where its harness counts that.

use std::collections::BTreeMap;

use oneknob_format::records::ArmValue;
use oneknob_format::sealed::Sealed;

use super::words;

/// The count of allocations in a call, and their bytes.
const METRICS: [&str; 2] = ["allocs/op", "B/op"];
/// These are means over a run, and so vary a little with the number of calls.
const LEAST_CHANGE: f64 = 0.02;

/// A line for each benchmark in which every visit of a variant lies to one side of all the base's.
pub fn notes(sealed: &Sealed) -> Vec<String> {
    let counts = sealed.results.arms.iter().filter(|it| METRICS.contains(&&*it.metric));
    let counts =
        BTreeMap::from_iter(counts.map(|it| ((&it.case, &it.benchmark, &it.arm, &*it.metric), it)));
    let differ = |old: &ArmValue, new: &ArmValue| {
        (new.min > old.max || new.max < old.min)
            && (new.median - old.median).abs() >= LEAST_CHANGE * old.median
    };
    let timed = sealed
        .results
        .comparisons
        .iter()
        .filter(|row| ["time", "throughput"].contains(&&*row.metric));
    let lines = timed.filter_map(|row| {
        let change = |metric| {
            let value = |arm| counts.get(&(&row.case, &row.benchmark, arm, metric));
            let (old, new) = (value(&row.against)?, value(&row.arm)?);
            differ(old, new).then(|| format!("{} to {} {metric}", old.median, new.median))
        };
        let changes = words::joined(METRICS.into_iter().filter_map(change));
        let arm =
            if sealed.plan.pairs.len() > 1 { format!("{}: ", row.arm) } else { String::new() };
        let subject = words::subject(&row.case, row.benchmark.as_deref());
        (!changes.is_empty()).then(|| format!("{arm}{subject}: {changes}"))
    });
    lines.collect()
}
