//! Whether the samples of a visit can be believed, taken by themselves.

use oneknob_format::error::{Error, error};
use oneknob_format::records::{ArmRole, Described, MetricOrigin, Plan, Visit};
use oneknob_format::text::{nanoseconds_in, quote};

/// A metric as the plan describes it, with what it leaves open taken from the harness.
pub fn describe(plan: &Plan, metric: &str, told: Option<&Described>) -> Described {
    let declared = plan.metrics.get(metric);
    let unit = declared.map(|metric| &metric.unit).filter(|unit| !unit.is_empty());
    Described {
        unit: unit.or(told.map(|told| &told.unit)).cloned().unwrap_or_default(),
        better: declared
            .map(|metric| metric.better)
            .or(told.map(|told| told.better))
            .unwrap_or_default(),
        main: match &plan.measure.metrics[..] {
            [] => told.is_some_and(|told| told.main),
            named => named.iter().any(|name| name == metric),
        },
    }
}

/// Says what is wrong with a visit's samples, if anything is.
pub fn flaw(plan: &Plan, role: ArmRole, visit: &Visit) -> Option<Error> {
    for (benchmark, metric, values) in visit.series() {
        let Some(value) = values.iter().find(|value| **value <= 0.0) else { continue };
        let built_in = plan.metrics.get(metric).is_some_and(|it| it.from == MetricOrigin::BuiltIn);
        // The kernel splits CPU time by its ticks, so either part can be nothing.
        if built_in && matches!(metric, "user" | "sys") {
            continue;
        }
        let unit = describe(plan, metric, visit.units.get(metric)).unit;
        if nanoseconds_in(&unit).is_some() || unit.is_empty() && matches!(metric, "time" | "wall") {
            let of = benchmark.map(|name| format!(" of {}", quote(name))).unwrap_or_default();
            return Some(error!(
                "gave {value} for `{metric}`{of}, and nothing takes no time";
                help: "time more work in each sample, or use a finer clock"
            ));
        }
    }
    // It may be too brief for a metric such as a percentile.
    if visit.is_check() {
        return None;
    }
    let reports = |metric: &&String| visit.series().any(|(_, name, _)| name == *metric);
    let missing = plan.measure.metrics.iter().find(|metric| !reports(metric))?;
    // An outside program may not know all of our metrics.
    if role == ArmRole::Reference && plan.measure.metrics.iter().any(|metric| reports(&metric)) {
        return None;
    }
    let mut reported: Vec<&str> = visit.series().map(|(_, metric, _)| metric).collect();
    reported.sort();
    reported.dedup();
    Some(error!("reported no `{missing}`"; help: "it reported {}", reported.join(", ")))
}
