//! Go's benchmark format, which benchstat reads.
//!
//! A line is a visit and not a sample, since readers take lines for independent runs.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use anyhow::Result;
use oneknob_format::records::{Series, Visit};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{nanoseconds_in, plain};
use oneknob_format::units;

use crate::series::Catalog;
use crate::view;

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
    let mut lines = Vec::new();
    sealed.timed_visits(|visit| {
        if finished.contains(&*visit.case) {
            lines.extend(lines_of(sealed, &catalog, visit));
        }
        Ok(())
    })?;
    // benchstat takes the first arm that it sees for its base.
    lines.sort_by_key(|line| line.arm);
    let zeros = lines.iter().flat_map(|line| &line.values).filter(|(_, value)| *value == 0.0);
    let with_zeros: HashSet<&String> = zeros.map(|(unit, _)| unit).collect();
    // benchstat turns `ns` into `sec` and `MB` into `B`, but not beside a 0, which so lands in
    // another table. A unit that has one is written as benchstat would have it.
    let written = |unit: &String| match with_zeros.contains(unit) {
        true => tidied(unit),
        false => (unit.clone(), 1.0),
    };
    let mut units = BTreeMap::new();
    for series in sealed.plan.cases.iter().flat_map(|case| catalog.of_case(&case.id)) {
        units.entry(written(&unit(&catalog, series).0).0).or_insert(series);
    }
    for (unit, series) in units {
        let exact = if series.exact { " assume=exact" } else { "" };
        writeln!(out, "Unit {unit} better={}{exact}", series.better)?;
    }
    for Line { name, iterations, values, .. } in &lines {
        write!(out, "{name}\t{iterations}")?;
        for (unit, value) in values {
            let (unit, divisor) = written(unit);
            write!(out, "\t{} {unit}", value / divisor)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// One benchmark in one visit.
struct Line {
    /// Its place in the plan, where the baseline is first.
    arm: Option<usize>,
    name: String,
    iterations: u64,
    /// Each with its unit.
    values: Vec<(String, f64)>,
}

fn lines_of(Sealed { plan, results, .. }: &Sealed, catalog: &Catalog, visit: &Visit) -> Vec<Line> {
    let mut benchmarks: BTreeMap<Option<&str>, Vec<_>> = BTreeMap::new();
    for (series, samples) in catalog.in_visit(visit) {
        let (unit, scale) = unit(catalog, series);
        benchmarks
            .entry(series.benchmark.as_deref())
            .or_default()
            .push((unit, value(samples, results.rules) * scale));
    }
    let calls = visit.native.as_ref().map(|seen| seen.calls);
    let iterations = calls.or(visit.python.as_ref().map(|seen| seen.calls)).unwrap_or(1).max(1);
    let line = |(benchmark, mut values): (_, Vec<(String, f64)>)| {
        // Some readers look only at the first value, and expect the time there.
        values.sort_by_key(|(unit, _)| unit != "ns/op");
        let name = name(&plan.name, &visit.case, benchmark, &visit.arm);
        Line { arm: plan.arm_index(&visit.arm), name, iterations, values }
    };
    benchmarks.into_iter().map(line).collect()
}

/// A unit with `sec` for each `ns` and `B` for each `MB` above the line, and what its values are
/// divided by.
fn tidied(unit: &str) -> (String, f64) {
    let (mut tidied, mut divisor, mut below) = (String::new(), 1.0, false);
    for part in unit.split_inclusive(['-', '*', '/']) {
        let word = part.trim_end_matches(['-', '*', '/']);
        let (new, by) = match word {
            "ns" if !below => ("sec", 1e9),
            "MB" if !below => ("B", 1e-6),
            _ => (word, 1.0),
        };
        tidied.extend([new, &part[word.len()..]]);
        divisor *= by;
        below = part.ends_with('/') || below && !part.ends_with('*');
    }
    (tidied, divisor)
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
        // Go names a metric by its unit, which the manifest may have changed.
        (None, unit) if metric.contains('/') => {
            let scale = units::convert(1.0, unit, &metric).unwrap_or(1.0);
            (metric, scale)
        }
        (None, unit) if unit.is_empty() || unit == metric => (metric, 1.0),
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

/// A visit's value under a cohort's rules. `samples` must not be empty.
fn value(samples: &[f64], rules: u32) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let (count, last) = (sorted.len(), sorted.len() - 1);
    match rules {
        ..3 => sorted[last / 2].midpoint(sorted[count / 2]),
        _ => (samples.iter().sum::<f64>() / count as f64).max(sorted[0]).min(sorted[last]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_above_the_line_is_tidied() {
        assert_eq!(tidied("sys-ns/op"), ("sys-sec/op".to_owned(), 1e9));
        assert_eq!(tidied("runs-MB/ns"), ("runs-B/ns".to_owned(), 1e-6));
    }

    #[test]
    fn a_name_is_one_field_with_one_arm() {
        assert_eq!(name("sort", "default", None, "on"), "BenchmarkSort/arm=on");
        assert_eq!(
            name("7z", "a b\n", Some("arm=x"), "threads-8"),
            "BenchmarkStudy_7z/a%20b%0A/arm%3Dx/arm=threads%2D8"
        );
    }
}
