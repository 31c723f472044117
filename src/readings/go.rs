//! The text that `go test -bench` prints.

use super::collect::{Collector, Column};
use super::{Result, number, quote};
use crate::cohort::format::Better;
use crate::error::error;

pub fn parse(text: &[u8], out: &mut Collector) -> Result<()> {
    let text = String::from_utf8_lossy(text);
    let mut package = "";
    for line in text.lines() {
        let mut fields = line.split_whitespace();
        if line.contains("--- FAIL") || line == "FAIL" || line.starts_with("FAIL\t") {
            return Err(error!("go test failed: {}", quote(line)));
        } else if line.starts_with(char::is_whitespace) || line.contains("--- SKIP") {
            continue;
        }
        match fields.next() {
            Some("pkg:") => package = fields.next().unwrap_or_default(),
            Some("Unit") => metadata(fields, out),
            Some(name) if is_benchmark(name) => {
                // A `-8` for GOMAXPROCS stays: it cannot be told from the end of `size-1024`.
                let key =
                    if package.is_empty() { name.into() } else { format!("{package}.{name}") };
                result(&key, fields.collect(), out)
                    .map_err(|problem| problem.after(format!("in {}: ", quote(line))))?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_benchmark(name: &str) -> bool {
    let rest = name.strip_prefix("Benchmark");
    rest.is_some_and(|rest| rest.starts_with(|c: char| !c.is_lowercase() && c != ':'))
}

fn column(unit: &str) -> Column<'_> {
    match unit {
        "ns/op" | "sec/op" => Column::time(unit),
        _ => Column { keep_unit: !unit.ends_with("/op"), main: false, ..Column::new(unit, unit) },
    }
}

/// `Unit MB/s better=higher`
fn metadata<'a>(mut fields: impl Iterator<Item = &'a str>, out: &mut Collector) {
    let Some(unit) = fields.next() else { return };
    for field in fields {
        match field {
            "better=higher" => out.state_direction(column(unit).metric, Better::Higher),
            "better=lower" => out.state_direction(column(unit).metric, Better::Lower),
            _ => {}
        }
    }
}

/// What follows a name: the iterations, then pairs of a value and its unit. With -v, each name
/// also stands alone.
fn result(key: &str, fields: Vec<&str>, out: &mut Collector) -> Result<()> {
    let Some((iterations, values)) = fields.split_first() else { return Ok(()) };
    if iterations.parse::<u64>().is_err() {
        return Err(error!(
            "{} is not a count of iterations",
            quote(iterations);
            help: "a benchmark must not print to stdout; use b.Log"
        ));
    }
    if values.is_empty() || values.len() % 2 != 0 {
        return Err("each value needs a unit".into());
    }
    for pair in values.chunks(2) {
        if pair[1] == "MB/s" {
            out.state_direction(pair[1], Better::Higher);
        }
        out.report(Some(key), column(pair[1]), number::parse(pair[0])?)?;
    }
    Ok(())
}
