//! oneknob's own format: a JSON object on each line.

use std::path::PathBuf;

use oneknob_format::counters::EXACT_UP_TO;
use oneknob_format::error::error;
use oneknob_format::records::{Counter, Format, Reading, RoundTrip};
use oneknob_format::text::{quote, without_bom};
use serde::Deserialize;

use super::collect::{Collector, Column, check_count};
use super::log::Log;
use super::number::{Count, Number};
use super::parser::{Parser, Stdout};
use super::{Result, json};

pub struct Lines;

impl Parser for Lines {
    fn format(&self) -> Format {
        Format::Lines
    }

    fn read(&self, files: &[PathBuf], _: &Log, out: &mut Collector) -> Result<()> {
        files.iter().try_for_each(|file| parse(&super::file::load(file)?, out))
    }

    fn stdout(&self) -> Stdout {
        Stdout::Own
    }

    fn help_if_silent(&self) -> &'static str {
        r#"append lines such as {"metric": "time", "value": 12.5} to the file $ONEKNOB_READINGS"#
    }

    fn is_of_harness(&self) -> bool {
        false
    }
}

/// The same lines, where `oneknob harness run` has written them.
pub struct Driven;

impl Parser for Driven {
    fn format(&self) -> Format {
        Format::Harness
    }

    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()> {
        Lines.read(files, log, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::Report
    }

    fn help_if_silent(&self) -> &'static str {
        "start the benchmarks with `oneknob harness run`, and check that some are not skipped"
    }
}

const SHAPES: &str = "a line has `metric` and `value`, or `metric`, `start` and `end`, or \
                      `from`, `to`, `a0`, `b1`, `b2` and `a3`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    metric: Option<String>,
    benchmark: Option<String>,
    value: Option<Number>,
    unit: Option<String>,
    start: Option<Count>,
    end: Option<Count>,
    clock: Option<String>,
    start_clock: Option<String>,
    end_clock: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trip {
    from: String,
    to: String,
    a0: Count,
    b1: Count,
    b2: Count,
    a3: Count,
}

pub fn parse(text: &[u8], out: &mut Collector) -> Result<()> {
    check_count(memchr::memchr_iter(b'\n', text).count())?;
    for (index, line) in without_bom(text).split(|&byte| byte == b'\n').enumerate() {
        if !line.trim_ascii().is_empty() {
            take(line, out).map_err(|problem| {
                problem.after(format!("line {} of the readings, {}: ", index + 1, quote(line)))
            })?;
        }
    }
    Ok(())
}

fn take(text: &[u8], out: &mut Collector) -> Result<()> {
    let unreadable = |error| error!("{}", json::reason(&error); help: "{SHAPES}, as JSON");
    match serde_json::from_slice(text) {
        Ok(line) => take_sample(line, out),
        Err(_) if memchr::memmem::find(text, b"\"from\"").is_some() => {
            let Trip { from, to, a0, b1, b2, a3 } =
                serde_json::from_slice(text).map_err(unreadable)?;
            out.round_trip(RoundTrip { from, to, a0: a0.0, b1: b1.0, b2: b2.0, a3: a3.0 })
        }
        Err(error) => Err(unreadable(error)),
    }
}

fn take_sample(line: Line, out: &mut Collector) -> Result<()> {
    let Line { benchmark, clock, start_clock, end_clock, .. } = line;
    match (line.metric, line.value, line.start, line.end) {
        (Some(metric), Some(Number(value)), None, None) => {
            if start_clock.is_some() || end_clock.is_some() {
                return Err(error!("a value has no start or end clock"; help: "report both ends"));
            }
            check_value(&metric, value, out)?;
            let column = Column::new(&metric, line.unit.as_deref().unwrap_or_default());
            out.report(benchmark.as_deref(), column, value)
        }
        (Some(metric), None, Some(Count(start)), Some(Count(end))) => {
            if line.unit.is_some() {
                return Err(error!(
                    "a counter's unit belongs to its metric";
                    help: "declare `unit`, and `frequency` for a time, in the manifest"
                ));
            }
            let (start_clock, end_clock) = (start_clock.or(clock.clone()), end_clock.or(clock));
            out.pair(&metric, Reading { start, end, start_clock, end_clock, benchmark })
        }
        _ => Err(error!("it is no reading"; help: "{SHAPES}")),
    }
}

/// Refuses a value that would silently not be treated as its declaration says.
fn check_value(name: &str, value: f64, out: &Collector) -> Result<()> {
    let Some(metric) = out.metrics.get(name) else { return Ok(()) };
    let Counter { overhead, bits, shift, frequency, .. } = metric.counter;
    if overhead != 0 || bits.is_some() || shift != 0 || frequency.is_some() {
        return Err(error!(
            "the metric is declared as a counter, and a value has no raw readings";
            help: "report `start` and `end`"
        ));
    }
    if metric.exact && value.abs() >= EXACT_UP_TO as f64 {
        return Err(error!("a value is exact only below 2^53"; help: "report `start` and `end`"));
    }
    Ok(())
}
