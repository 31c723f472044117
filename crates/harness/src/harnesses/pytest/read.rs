//! What pytest-benchmark writes for `--benchmark-json`.

use std::path::PathBuf;

use oneknob_format::error::fail;
use oneknob_format::text::quote;
use serde::Deserialize;

use crate::readings::collect::{Collector, Column};
use crate::readings::file;
use crate::readings::log::{Log, fixed};
use crate::readings::number::Number;
use crate::readings::{Result, json, overwritten, shared_name};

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
    mean: Option<Number>,
    /// A saved run has none, unless it was saved with `--benchmark-save-data`.
    data: Option<Vec<Number>>,
}

pub fn read(files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()> {
    let mut reports: Vec<Report> = Vec::new();
    for file in files {
        reports.extend(json::documents(&file::load(file)?, "pytest-benchmark")?);
    }
    let runs = log.count(fixed!(r"^Legend:\s+Outliers: "));
    let runs = runs.max(log.count(fixed!(r"^Wrote benchmark data in: ")));
    if !reports.is_empty() && runs > reports.len() {
        return Err(overwritten("pytest", "--benchmark-json"));
    }
    for Benchmark { fullname, stats } in reports.into_iter().flat_map(|report| report.benchmarks) {
        if out.strict && out.has(&fullname) {
            let help = "run pytest once, from a root directory above all its tests; \
                        repeat it with `replay.samples`";
            return Err(shared_name(&fullname, help));
        }
        let samples = stats.data.filter(|data| !data.is_empty());
        let summary = stats.mean.filter(|_| out.gives_means).unwrap_or(stats.median);
        for Number(seconds) in samples.unwrap_or_else(|| vec![summary]) {
            out.report(Some(&fullname), Column::time("s"), seconds)?;
        }
    }
    Ok(())
}

/// A benchmark that raises is left out of the results, and one whose test then fails stays in. A pipe
/// hides the exit code that tells of both.
pub fn check_failures(log: &Log) -> Result<()> {
    let named = || log.find(fixed!(r"^(?:FAILED|ERROR) \S+\.py(?:::| - |$).*"));
    let counted = fixed!(r"^=* ?(?:[0-9]+ \w+, )*[0-9]+ (?:failed|errors?)\b.* in [0-9.]+s.*");
    let stopped =
        || log.find(fixed!(r"^!{3,} .*(?:Interrupt|Exit|stopping).* !{3,}$|^INTERNALERROR>.*"));
    if let Some(line) = named().or_else(|| log.find(counted)).or_else(stopped) {
        fail!("pytest failed: {}", quote(line));
    }
    let begun = log.count(fixed!(r"^=+ test session starts =+$"));
    if begun > log.count(fixed!(r"^=+ .* in [0-9.]+ ?s.* =+$")) {
        fail!(
            "pytest ended early: it began a session, and printed no closing line";
            help: "look for a test that exits or crashes, and do not filter the output"
        );
    }
    Ok(())
}
