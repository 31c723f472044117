//! Google Benchmark's JSON.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;

use oneknob_format::error::fail;
use oneknob_format::records::{Better, WarningKind};
use oneknob_format::text::quote;
use serde::Deserialize;
use serde::de::{self, MapAccess, Visitor};
use serde_json::Value;

use crate::readings::collect::{Collector, Column};
use crate::readings::file;
use crate::readings::log::{Log, fixed};
use crate::readings::number::Number;
use crate::readings::{Result, json, overwritten, shared_name};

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
    #[serde(default)]
    context: Value,
    benchmarks: Vec<Row>,
}

/// Counters follow the harness's own fields in one object, and may have the same names.
#[derive(Default)]
struct Row {
    name: String,
    run_name: Option<String>,
    run_type: Option<String>,
    error_occurred: bool,
    skipped: bool,
    message: String,
    time_unit: String,
    numbers: BTreeMap<String, Value>,
    /// The counters whose names are taken in `numbers`.
    namesakes: Vec<(String, Value)>,
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Row, D::Error> {
        deserializer.deserialize_map(Row::default())
    }
}

impl<'de> Visitor<'de> for Row {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a benchmark")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Row, A::Error> {
        use Value::{Bool, String as Text};
        while let Some((field, value)) = fields.next_entry::<String, Value>()? {
            match (field.as_str(), value) {
                ("name", Text(text)) if self.name.is_empty() => self.name = text,
                ("run_name", Text(text)) if self.run_name.is_none() => self.run_name = Some(text),
                ("run_type", Text(text)) if self.run_type.is_none() => self.run_type = Some(text),
                ("time_unit", Text(text)) if self.time_unit.is_empty() => self.time_unit = text,
                ("error_message" | "skip_message", Text(text)) => self.message = text,
                ("error_occurred", Bool(is)) => self.error_occurred = is,
                ("skipped", Bool(is)) => self.skipped = is,
                (_, value) if self.numbers.contains_key(&field) => {
                    self.namesakes.push((field, value))
                }
                (_, value) => drop(self.numbers.insert(field, value)),
            }
        }
        if self.key().is_empty() { Err(de::Error::missing_field("name")) } else { Ok(self) }
    }
}

impl Row {
    fn key(&self) -> &str {
        self.run_name.as_ref().unwrap_or(&self.name)
    }

    fn is_iteration(&self) -> bool {
        self.run_type.as_ref().is_none_or(|kind| kind == "iteration")
    }

    fn index(&self, field: &str) -> Option<u64> {
        self.numbers.get(field)?.as_u64()
    }

    /// A counter takes the place of bookkeeping that the manifest asks for, and never that of a time.
    fn place_namesakes(&mut self, out: &Collector) {
        for (field, value) in std::mem::take(&mut self.namesakes) {
            let is_meant = BOOKKEEPING.contains(&&*field) && out.metrics.contains_key(&field);
            let name = if is_meant || !out.strict { field } else { format!("{field}_counter") };
            self.numbers.insert(name, value);
        }
    }
}

pub fn read(files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()> {
    let load = |file: &PathBuf| json::documents(&file::load(file)?, "Google Benchmark");
    let files: Vec<Vec<Report>> = files.iter().map(load).collect::<Result<_>>()?;
    let reports = Vec::from_iter(files.iter().flatten());
    if let Some(row) = reports.iter().flat_map(|it| &it.benchmarks).find(|row| row.error_occurred) {
        fail!("benchmark {} failed: {}", quote(row.key()), quote(&row.message));
    }
    if out.strict {
        check_whole(&reports, log)?;
    }
    files.into_iter().try_for_each(|reports| {
        let mut rows: Vec<Row> = reports.into_iter().flat_map(|report| report.benchmarks).collect();
        rows.iter_mut().for_each(|row| row.place_namesakes(out));
        take_rows(&rows, out)
    })
}

/// A name must be one benchmark's, and every run that the console shows must have left a report.
fn check_whole(reports: &[&Report], log: &Log) -> Result<()> {
    let mut programs = HashMap::new();
    for Report { context, benchmarks } in reports {
        let (mut instances, mut repetitions) = (HashMap::new(), HashSet::new());
        for row in benchmarks.iter().filter(|row| row.is_iteration()) {
            let (key, program) = (row.key(), &context["executable"]);
            let instance = ["family_index", "per_family_instance_index"].map(|it| row.index(it));
            // Versions before 1.5.4 number only the repetitions.
            let is_repeated = instance == [None; 2]
                && row.index("repetition_index").is_some_and(|it| !repetitions.insert((key, it)));
            if is_repeated
                || *instances.entry(key).or_insert(instance) != instance
                || *programs.entry(key).or_insert(program) != program
            {
                return Err(shared_name(key, "rename one with ->Name(), or filter it out"));
            }
        }
    }
    let shown = fixed!(
        r#"^\S.*? (?:[0-9.e+]+ [num]?s +[0-9.e+]+ [num]?s +[0-9]|ERROR OCCURRED: ')|^ +"run_name": "#
    );
    let rows: usize = reports.iter().map(|report| report.benchmarks.len()).sum();
    let runs = log.count(fixed!(r"^Run on \([0-9]+ X "));
    if !reports.is_empty() && (runs > reports.len() || log.count(shown) > rows) {
        return Err(overwritten("Google Benchmark", "--benchmark_out"));
    }
    Ok(())
}

fn take_rows(rows: &[Row], out: &mut Collector) -> Result<()> {
    let timed = timed_rows(rows)?;
    for row in rows.iter().filter(|row| row.skipped) {
        out.leave_out(&format!("{}: skipped: {}", quote(row.key()), quote(&row.message)));
    }
    // A counter that divides by zero is no reason to refuse the times, unless it is asked for. Its
    // whole series goes, so that no sample is picked out.
    let mut unusable = BTreeSet::new();
    for row in &timed {
        let broken = row.numbers.iter().filter(|(_, value)| !value.is_number());
        unusable.extend(broken.map(|(field, _)| (row.key(), field)));
    }
    for row in timed {
        if !row.numbers.contains_key("real_time") || row.time_unit.is_empty() {
            fail!("benchmark {} has no time", quote(row.key()));
        }
        for (field, value) in &row.numbers {
            let place = || format!("{} of {}", quote(field), quote(row.key()));
            let needed = matches!(field.as_str(), "real_time" | "cpu_time")
                || out.metrics.contains_key(field);
            if !needed && BOOKKEEPING.contains(&&**field) {
                continue;
            } else if !needed && unusable.contains(&(row.key(), field)) {
                out.caution(
                    WarningKind::Harness,
                    format!("the counter {} was not finite, and is left out", place()),
                );
                out.leave_empty(row.key(), metric_of(field));
            } else {
                take(row, field, value, out).map_err(|problem| problem.after(place() + ": "))?;
            }
        }
    }
    Ok(())
}

/// Skipped rows carry times too, which measure nothing.
fn timed_rows(rows: &[Row]) -> Result<Vec<&Row>> {
    let iterations = || rows.iter().filter(|row| row.is_iteration());
    let names: BTreeSet<_> = iterations().map(Row::key).collect();
    // The rows of a complexity fit are named after the family, and have no real_time.
    let summed = |row: &&Row| row.name.ends_with("_mean") && !names.contains(row.key());
    if let Some(row) = rows.iter().find(summed) {
        fail!(
            "benchmark {} has only aggregates", quote(row.key());
            help: "turn off report_aggregates_only; --benchmark_display_aggregates_only keeps the \
                   console short"
        );
    }
    let timed: Vec<_> = iterations().filter(|row| !row.skipped).collect();
    match iterations().next() {
        Some(row) if timed.is_empty() => {
            fail!("every benchmark was skipped; {} says {}", quote(row.key()), quote(&row.message))
        }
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
    out.report(Some(row.key()), Column { metric: metric_of(field), ..column }, value)
}

fn metric_of(field: &str) -> &str {
    match field {
        "real_time" => "time",
        // A counter may be called `time` too.
        "time" => "time_counter",
        _ => field,
    }
}
