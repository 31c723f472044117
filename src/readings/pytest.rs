//! What pytest-benchmark writes for `--benchmark-json`.

use serde::Deserialize;

use super::collect::{Collector, Column};
use super::number::Number;
use super::{Result, json};

#[derive(Deserialize)]
struct Report {
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    /// `name` alone repeats between files.
    fullname: String,
    stats: Stats,
}

/// In seconds, for one call.
#[derive(Deserialize)]
struct Stats {
    median: Number,
    /// A saved run has none, unless it was saved with `--benchmark-save-data`.
    data: Option<Vec<Number>>,
}

pub fn parse(text: &[u8], out: &mut Collector) -> Result<()> {
    let reports: Vec<Report> = json::documents(text, "pytest-benchmark")?;
    for Benchmark { fullname, stats } in reports.into_iter().flat_map(|report| report.benchmarks) {
        let samples = stats.data.filter(|data| !data.is_empty());
        for Number(seconds) in samples.unwrap_or_else(|| vec![stats.median]) {
            out.report(Some(&fullname), Column::time("s"), seconds)?;
        }
    }
    Ok(())
}
