//! Google Benchmark's JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::collect::{Collector, Column};
use super::number::Number;
use super::{Result, json, quote};
use crate::cohort::format::Better;
use crate::error::error;

/// The fields of a row that are no measurements. All its other numbers are counters.
const BOOKKEEPING: [&str; 7] = [
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
    "label",
];

#[derive(Deserialize)]
struct Report {
    benchmarks: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    run_name: Option<String>,
    run_type: Option<String>,
    #[serde(default)]
    error_occurred: bool,
    #[serde(default)]
    skipped: bool,
    #[serde(default, alias = "skip_message")]
    error_message: String,
    #[serde(default)]
    time_unit: String,
    #[serde(flatten)]
    numbers: BTreeMap<String, Value>,
}

impl Row {
    fn key(&self) -> &str {
        self.run_name.as_ref().unwrap_or(&self.name)
    }

    fn is_iteration(&self) -> bool {
        self.run_type.as_ref().is_none_or(|kind| kind == "iteration")
    }
}

pub fn parse(text: &[u8], out: &mut Collector) -> Result<()> {
    let reports: Vec<Report> = json::documents(text, "Google Benchmark")?;
    let rows: Vec<Row> = reports.into_iter().flat_map(|report| report.benchmarks).collect();
    let timed = timed_rows(&rows)?;
    // A counter that divides by zero is no reason to refuse the times, unless it is asked for. Its
    // whole series goes, so that no sample is picked out.
    let mut unusable = BTreeSet::new();
    for row in &timed {
        let broken = row.numbers.iter().filter(|(_, value)| !value.is_number());
        unusable.extend(broken.map(|(field, _)| (row.key(), field)));
    }
    for row in timed {
        if !row.numbers.contains_key("real_time") || row.time_unit.is_empty() {
            return Err(error!("benchmark {} has no time", quote(row.key())));
        }
        for (field, value) in &row.numbers {
            let needed = matches!(field.as_str(), "real_time" | "cpu_time")
                || out.metrics.contains_key(field);
            let spare = BOOKKEEPING.contains(&&**field) || unusable.contains(&(row.key(), field));
            if needed || !spare {
                take(row, field, value, out).map_err(|problem| {
                    problem.after(format!("{field} of {}: ", quote(row.key())))
                })?;
            }
        }
    }
    Ok(())
}

/// Error rows and skipped rows carry times too, which measure nothing.
fn timed_rows(rows: &[Row]) -> Result<Vec<&Row>> {
    if let Some(row) = rows.iter().find(|row| row.error_occurred) {
        return Err(error!("benchmark {} failed: {}", quote(row.key()), quote(&row.error_message)));
    }
    let iterations = || rows.iter().filter(|row| row.is_iteration());
    let names: BTreeSet<_> = iterations().map(Row::key).collect();
    // The rows of a complexity fit are named after the family, and have no real_time.
    let summed = |row: &&Row| row.name.ends_with("_mean") && !names.contains(row.key());
    if let Some(row) = rows.iter().find(summed) {
        return Err(error!(
            "benchmark {} has only aggregates",
            quote(row.key());
            help: "turn off report_aggregates_only; --benchmark_display_aggregates_only keeps \
             the console short"
        ));
    }
    let timed: Vec<_> = iterations().filter(|row| !row.skipped).collect();
    match iterations().next() {
        Some(row) if timed.is_empty() => Err(error!(
            "every benchmark was skipped; {} says {}",
            quote(row.key()),
            quote(&row.error_message)
        )),
        _ => Ok(timed),
    }
}

fn take(row: &Row, field: &str, value: &Value, out: &mut Collector) -> Result<()> {
    let Number(value) = Number::deserialize(value).map_err(|error| json::reason(&error))?;
    let column = match field {
        "real_time" => Column::time(&row.time_unit),
        "cpu_time" => Column::new(field, &row.time_unit),
        "bytes_per_second" => Column::new(field, "bytes/s"),
        "items_per_second" => Column::new(field, "items/s"),
        _ => Column { main: false, ..Column::new(field, "") },
    };
    if column.unit.ends_with("/s") {
        out.state_direction(field, Better::Higher);
    }
    // A counter may be called `time` too.
    let metric = if field == "time" { "time_counter" } else { column.metric };
    out.report(Some(row.key()), Column { metric, ..column }, value)
}
