//! Go's benchmark format, which benchstat reads.
//!
//! A line is a visit and not a sample, since readers take lines for independent runs.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use anyhow::Result;

use crate::cohort::format::{Series, Visit};
use crate::report::sealed::Sealed;
use crate::report::series::Catalog;
use crate::report::view;
use crate::text::{nanoseconds_in, plain};

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let catalog = Catalog::of(sealed)?;
    let finished: HashSet<&str> = sealed.results.arms.iter().map(|row| &*row.case).collect();
    let configuration = [
        ("cohort", &sealed.id.to_string()),
        ("cpu", &sealed.provenance.host.cpu),
        ("boundary", &sealed.results.boundary),
        ("resolution", &view::resolution(sealed)),
    ];
    for (key, value) in configuration {
        writeln!(out, "{key}: {}", plain(value))?;
    }
    let mut units = BTreeMap::new();
    for series in sealed.plan.cases.iter().flat_map(|case| catalog.of_case(&case.id)) {
        units.entry(unit(&catalog, series).0).or_insert(series);
    }
    for (unit, series) in units {
        let exact = if series.exact { " assume=exact" } else { "" };
        writeln!(out, "Unit {unit} better={}{exact}", series.better)?;
    }
    sealed.timed_visits(|visit| match finished.contains(&*visit.case) {
        true => write_visit(&sealed.plan.name, &catalog, visit, out),
        false => Ok(()),
    })
}

fn write_visit(study: &str, catalog: &Catalog, visit: &Visit, out: &mut dyn Write) -> Result<()> {
    let mut lines: BTreeMap<Option<&str>, Vec<_>> = BTreeMap::new();
    for (series, samples) in catalog.in_visit(visit) {
        let (unit, scale) = unit(catalog, series);
        let value = format!("{} {unit}", median(samples) * scale);
        lines.entry(series.benchmark.as_deref()).or_default().push((unit != "ns/op", value));
    }
    let iterations = visit.native.as_ref().map_or(1, |native| native.calls.max(1));
    for (benchmark, mut values) in lines {
        // Some readers look only at the first value, and expect the time there.
        values.sort_by_key(|(later, _)| *later);
        let values: Vec<String> = values.into_iter().map(|(_, value)| value).collect();
        let name = name(study, &visit.case, benchmark, &visit.arm);
        writeln!(out, "{name}\t{iterations}\t{}", values.join("\t"))?;
    }
    Ok(())
}

fn name(study: &str, case: &str, benchmark: Option<&str>, arm: &str) -> String {
    let study = match study.chars().next() {
        Some(first) if first.is_ascii_alphabetic() => {
            format!("{}{}", first.to_ascii_uppercase(), &study[1..])
        }
        _ => format!("Study_{study}"),
    };
    let parts = [Some(&*study), (case != "default").then_some(case), benchmark];
    let path = word(&parts.into_iter().flatten().collect::<Vec<_>>().join("/"));
    let mut arm = word(arm).replace('/', "%2F");
    // A final `-8` would be read as the number of CPUs.
    if let Some((start, end)) = arm.rsplit_once('-')
        && end.bytes().all(|byte| byte.is_ascii_digit())
    {
        arm = format!("{start}%2D{end}");
    }
    format!("Benchmark{}/arm={arm}", path.replace("/arm=", "/arm%3D"))
}

/// A series' unit, which must also say what is measured, and what its values are multiplied by.
fn unit(catalog: &Catalog, series: &Series) -> (String, f64) {
    let metric = word(&series.metric);
    match (nanoseconds_in(&series.unit), series.unit.as_str()) {
        (Some(scale), _) if catalog.is_main_time(&series.metric) => ("ns/op".to_owned(), scale),
        (Some(scale), _) => (format!("{metric}-ns/op"), scale),
        (None, unit) if unit.is_empty() || unit == metric || metric.contains('/') => (metric, 1.0),
        (None, "bytes") => (format!("{metric}-B/op"), 1.0),
        (None, unit) => (format!("{metric}-{}", word(unit)), 1.0),
    }
}

/// Percent-encodes what would end a field or a line, so that distinct names stay distinct.
fn word(text: &str) -> String {
    let mut word = String::new();
    for c in text.chars() {
        match c.is_whitespace() || c.is_control() || c == '%' {
            true => word.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
            false => word.push(c),
        }
    }
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_field_with_one_arm() {
        assert_eq!(name("sort", "default", None, "on"), "BenchmarkSort/arm=on");
        assert_eq!(
            name("7z", "a b\n", Some("arm=x"), "threads-8"),
            "BenchmarkStudy_7z/a%20b%0A/arm%3Dx/arm=threads%2D8"
        );
    }
}

/// A visit's value. `samples` must not be empty.
fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
