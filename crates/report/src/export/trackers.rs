//! For services that chart results over time: Bencher and github-action-benchmark.
//!
//! Both get each arm's value and each pair's ratio. Only the ratio is paired, so it is the one that
//! stays comparable when the next run lands on another machine.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::to_json;
use oneknob_format::records::{Better, Digest};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::nanoseconds_in;
use serde::Serialize;

use crate::series::Catalog;
use crate::{view, words};

/// One number to follow.
struct Point<'a> {
    name: String,
    metric: &'a str,
    /// `None` for a ratio.
    unit: Option<&'a str>,
    better: Better,
    value: f64,
    /// An arm's least and greatest visit, or a ratio's interval.
    bounds: Option<[f64; 2]>,
}

fn points<'a>(sealed: &'a Sealed, catalog: &Catalog) -> Vec<Point<'a>> {
    let mut compared = HashMap::new();
    for case in &sealed.plan.cases {
        for series in catalog.of_case(&case.id).iter().filter(|series| series.compared) {
            compared.insert((&*case.id, &series.benchmark, &*series.metric), series);
        }
    }
    let name = |case: &str, benchmark: &Option<String>, arms: &str| {
        format!("{}/{}/{arms}", sealed.plan.name, words::subject(case, benchmark.as_deref()))
    };
    let values = sealed.results.arms.iter().filter_map(|row| {
        let series = compared.get(&(&*row.case, &row.benchmark, &*row.metric))?;
        Some(Point {
            name: name(&row.case, &row.benchmark, &row.arm),
            metric: &row.metric,
            unit: Some(&row.unit),
            better: series.better,
            value: row.median,
            bounds: (!series.exact).then_some([row.min, row.max]),
        })
    });
    let ratios = sealed.results.comparisons.iter().filter_map(|row| {
        Some(Point {
            name: name(&row.case, &row.benchmark, &format!("{} against {}", row.arm, row.against)),
            metric: &row.metric,
            unit: None,
            better: row.better,
            value: row.change()?,
            bounds: row.change_interval().filter(|_| !row.exact),
        })
    });
    values.chain(ratios).collect()
}

/// Bencher Metric Format. It has no units, so they go into the names of measures.
pub fn bencher(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    #[derive(Serialize)]
    struct Metric {
        value: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        lower_value: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        upper_value: Option<f64>,
    }
    let catalog = Catalog::of(sealed)?;
    let mut benchmarks: BTreeMap<String, BTreeMap<String, Metric>> = BTreeMap::new();
    for Point { name, metric, unit, value, bounds, .. } in points(sealed, &catalog) {
        let (measure, scale) = match (unit, unit.and_then(nanoseconds_in)) {
            (_, Some(scale)) if catalog.is_main_time(metric) => ("latency".to_owned(), scale),
            (_, Some(scale)) => (format!("{metric}-ns"), scale),
            (None, _) => (format!("{metric}-ratio"), 1.0),
            (Some(unit), _) if unit.is_empty() || unit == metric => (metric.to_owned(), 1.0),
            (Some(unit), _) => (format!("{metric}-{unit}"), 1.0),
        };
        let [lower_value, upper_value] = [0, 1].map(|i| bounds.map(|bounds| bounds[i] * scale));
        let metric = Metric { value: value * scale, lower_value, upper_value };
        benchmarks.entry(within(name, 1024)).or_default().insert(within(measure, 64), metric);
    }
    Ok(out.write_all(&to_json(&benchmarks)?)?)
}

/// Bencher limits a name's length, and refuses white space at a measure's ends. A hash keeps a name
/// that is cut distinct.
fn within(name: String, bytes: usize) -> String {
    if name.len() <= bytes && name == name.trim() {
        return name;
    }
    let (hash, name) = (Digest::of(&name).short(), name.trim());
    let end = (0..bytes - hash.len()).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
    format!("{}-{hash}", &name[..end])
}

/// A file of github-action-benchmark has one direction, so it gets the metrics that have that one.
pub fn github(sealed: &Sealed, better: Better, out: &mut dyn Write) -> Result<()> {
    #[derive(Serialize)]
    struct Entry<'a> {
        name: String,
        unit: &'a str,
        value: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        range: Option<String>,
        extra: &'a str,
    }
    let (boundary, resolution) = (&sealed.results.boundary, view::resolution(sealed));
    let extra = format!("boundary: {boundary}\nresolution: {resolution}\ncohort: {}", sealed.id);
    let points = points(sealed, &Catalog::of(sealed)?);
    let entries = points.into_iter().filter(|point| point.better == better).map(|point| Entry {
        name: format!("{} ({})", point.name, point.metric),
        unit: point.unit.map_or("ratio", |unit| if unit.is_empty() { point.metric } else { unit }),
        value: point.value,
        range: point.bounds.map(|[low, high]| format!("{low} to {high}")),
        extra: &extra,
    });
    Ok(out.write_all(&to_json(&entries.collect::<Vec<_>>())?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_fit_and_stay_distinct() {
        let [a, b] = ["a", "b"].map(|end| within("é".repeat(40) + end, 64));
        assert!(a.len() <= 64 && a != b, "{a} {b}");
        assert!(within(" size ".to_owned(), 64).starts_with("size-"));
    }
}
