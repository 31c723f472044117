//! What JMH writes for `-rf json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::collect::{Collector, Column};
use super::number::Number;
use super::{Result, json, quote};
use crate::cohort::format::Better;
use crate::error::error;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    benchmark: String,
    mode: String,
    threads: u64,
    #[serde(default)]
    params: BTreeMap<String, String>,
    primary_metric: Score,
    /// Profilers fill these with `"NaN"`, so only those that the manifest declares are read.
    #[serde(default)]
    secondary_metrics: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Score {
    score: Number,
    score_unit: String,
    /// By fork and iteration.
    #[serde(default)]
    raw_data: Vec<Vec<Number>>,
    /// In `sample` mode: by fork and iteration, times with how often each occurred.
    #[serde(default)]
    raw_data_histogram: Vec<Vec<Vec<(Number, Number)>>>,
}

impl Score {
    /// The score of each iteration.
    fn samples(&self) -> Vec<f64> {
        let mut samples: Vec<_> = self.raw_data.iter().flatten().map(|value| value.0).collect();
        for bins in self.raw_data_histogram.iter().flatten().filter(|bins| !bins.is_empty()) {
            let total: f64 = bins.iter().map(|(time, count)| time.0 * count.0).sum();
            samples.push(total / bins.iter().map(|(_, count)| count.0).sum::<f64>());
        }
        if samples.is_empty() { vec![self.score.0] } else { samples }
    }
}

/// A benchmark that throws is left out of the results, and JMH still exits with 0.
pub fn check_log(stdout: &[u8]) -> Result<()> {
    let mut lines = stdout.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    if lines.any(|line| line.ends_with(b"<failure>")) {
        let cause = lines.find(|line| !line.is_empty()).unwrap_or_default();
        return Err(error!("a JMH benchmark failed: {}", quote(cause)));
    }
    Ok(())
}

pub fn parse(text: &[u8], out: &mut Collector) -> Result<()> {
    for row in json::documents::<Vec<Row>>(text, "JMH")?.iter().flatten() {
        let params = row.params.iter().map(|(name, value)| format!(" {name}={value}"));
        let params: String = params.collect();
        let key = format!("{} {}{params} threads={}", row.benchmark, row.mode, row.threads);
        take(&key, row, out).map_err(|problem| problem.after(format!("{}: ", quote(&key))))?;
    }
    Ok(())
}

fn take(key: &str, row: &Row, out: &mut Collector) -> Result<()> {
    let metric = if row.mode == "thrpt" { "throughput" } else { "time" };
    out.state_direction("throughput", Better::Higher);
    let column = Column { main: true, ..Column::new(metric, &row.primary_metric.score_unit) };
    for value in row.primary_metric.samples() {
        out.report(Some(key), column, value)?;
    }
    for (name, score) in &row.secondary_metrics {
        // Older versions put a dot before a profiler's metrics, to sort them last.
        let name = name.trim_start_matches('·');
        if name != metric && out.metrics.contains_key(name) {
            let score = Score::deserialize(score).map_err(|error| json::reason(&error))?;
            for value in score.samples() {
                out.report(Some(key), Column::new(name, &score.score_unit), value)?;
            }
        }
    }
    Ok(())
}
