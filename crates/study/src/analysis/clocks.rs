//! What the results say of the clocks behind them.

use std::collections::BTreeMap;

use oneknob_format::records::{
    Comparison, Counter, Metric, MetricOrigin, Offset, Plan, Resolution, Verdict, Visit, Warning,
};
use oneknob_format::remarks;
use oneknob_format::text::nanoseconds_in;

use super::{Facts, Timed};

pub(super) fn resolutions(facts: &Facts, cases: &[Timed]) -> Vec<Resolution> {
    let plan = facts.plan;
    let compared = cases
        .iter()
        .flat_map(|timed| timed.schedule.series.iter())
        .filter(|series| series.compared);
    let units: BTreeMap<&str, &str> =
        compared.map(|series| (&*series.metric, &*series.unit)).collect();
    let visits = || cases.iter().flat_map(|timed| &timed.history.verified);
    let undeclared = Metric::default();
    let resolution = |(name, unit): (&str, &str)| {
        let metric = plan.metrics.get(name).unwrap_or(&undeclared);
        let whole = Resolution {
            metric: name.to_owned(),
            step: 1.0,
            unit: unit.to_owned(),
            clock: None,
            frequency: None,
            overhead: None,
        };
        match &metric.from {
            MetricOrigin::BuiltIn => Some(built_in(facts, whole, visits())),
            MetricOrigin::SizeOf(_) | MetricOrigin::SizeOfFile => Some(whole),
            _ if visits().any(|visit| visit.readings.contains_key(name)) => {
                let counter = &metric.counter;
                let step = step(counter, unit);
                let (clock, frequency, overhead) =
                    (counter.clock.clone(), counter.frequency, Some(counter.overhead));
                Some(Resolution { step, clock, frequency, overhead, ..whole })
            }
            _ => None,
        }
    };
    units.into_iter().filter_map(resolution).collect()
}

fn built_in<'a>(
    facts: &Facts,
    whole: Resolution,
    mut visits: impl Iterator<Item = &'a Visit>,
) -> Resolution {
    let named = |clock: &str| Some(clock.to_owned());
    match whole.metric.as_str() {
        "wall" => {
            Resolution { step: facts.clock_step_ns as f64, clock: named("monotonic"), ..whole }
        }
        // NVIDIA gives it as "around 0.5 microseconds".
        "device" => Resolution { step: 500.0, clock: named("CUDA events"), ..whole },
        "user" | "sys" => Resolution { step: 1000.0, ..whole },
        "max_rss" => Resolution { step: facts.page_bytes as f64, ..whole },
        "tsc" => {
            let tsc = visits.find_map(|visit| visit.native.as_ref()?.tsc);
            let (frequency, overhead) = (tsc.map(|it| it.frequency), tsc.map(|it| it.overhead));
            Resolution { clock: named("timestamp counter"), frequency, overhead, ..whole }
        }
        _ => whole,
    }
}

/// Warns of each verdict on a span between two clocks that their offset could explain.
pub(super) fn within_bounds(
    plan: &Plan,
    cases: &[Timed],
    comparisons: &[Comparison],
) -> Vec<Warning> {
    let offset = cases.iter().filter(|timed| !timed.history.offsets.is_empty());
    let offset: BTreeMap<&str, &Timed> = offset.map(|timed| (&*timed.case.id, timed)).collect();
    let doubt = |row: &Comparison| {
        let timed = offset.get(&*row.case)?;
        let mut readings =
            timed.history.verified.iter().filter_map(|it| it.readings.get(&*row.metric));
        readings.find(|all| all.iter().any(|it| it.start_clock != it.end_clock))?;
        let counter =
            plan.metrics.get(&*row.metric).map(|it| it.counter.clone()).unwrap_or_default();
        let width = widest_offsets(timed).iter().map(|it| it.bound[1] - it.bound[0]).max()?;
        let slack = (width >> counter.shift) as f64 * step(&counter, &row.unit);
        let is_decided = matches!(row.verdict, Verdict::Better | Verdict::Worse);
        (is_decided && row.difference?.abs() <= slack).then(|| remarks::within_offset(row, slack))
    };
    comparisons.iter().filter_map(doubt).collect()
}

fn step(counter: &Counter, unit: &str) -> f64 {
    counter.frequency.zip(nanoseconds_in(unit)).map_or(1.0, |(hz, ns)| 1e9 / hz / ns)
}

pub(super) fn widest_offsets(timed: &Timed) -> Vec<Offset> {
    // Among equals, the visit that was made first.
    let width = |offset: &Offset| offset.bound[1] - offset.bound[0];
    let mut widest: BTreeMap<_, &Offset> = BTreeMap::new();
    for (_, offset) in timed.history.offsets.iter().filter(|_| timed.ending.is_some()) {
        let known = widest.entry((&offset.from, &offset.to)).or_insert(offset);
        if width(offset) > width(known) {
            *known = offset;
        }
    }
    widest.into_values().cloned().collect()
}
