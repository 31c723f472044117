//! What JMH writes for `-rf json`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use oneknob_format::error::fail;
use oneknob_format::records::{Better, WarningKind};
use oneknob_format::text::{nanoseconds_in, quote};
use serde::Deserialize;
use serde_json::Value;

use crate::readings::collect::{Collector, Column};
use crate::readings::log::{Log, fixed};
use crate::readings::number::Number;
use crate::readings::{Result, file, json, overwritten, shared_name};

/// What the profiler `gc` calls the bytes that a call allocates.
const ALLOCATED: &str = "gc.alloc.rate.norm";
pub const HALTS: &str = "look for a benchmark that halts its VM";

/// The name under which a row of the results is reported.
pub fn name_of(row: &Value) -> Option<String> {
    Row::deserialize(row).ok().map(|row| row.key())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    benchmark: String,
    mode: String,
    threads: u64,
    #[serde(default)]
    params: BTreeMap<String, String>,
    #[serde(default)]
    jvm: Value,
    #[serde(default)]
    jvm_args: Value,
    #[serde(default)]
    forks: usize,
    #[serde(default)]
    measurement_iterations: usize,
    #[serde(default)]
    measurement_time: String,
    primary_metric: Score,
    /// Profilers fill these with `"NaN"`, so only those that the manifest declares are read.
    #[serde(default)]
    secondary_metrics: BTreeMap<String, Value>,
}

impl Row {
    fn key(&self) -> String {
        let params = self.params.iter().map(|(name, value)| format!(" {name}={value}"));
        let params: String = params.collect();
        format!("{} {}{params} threads={}", self.benchmark, self.mode, self.threads)
    }

    /// Whether the calls of an iteration are so many that JMH's own garbage is no part of `bytes`.
    fn is_exact(&self, bytes: f64) -> bool {
        /// About what JMH itself allocates in an iteration, at most.
        const OWN_BYTES: f64 = 1000.0;
        let in_iteration = || {
            let (length, unit) = self.measurement_time.split_once(' ')?;
            let seconds = length.parse::<f64>().ok()? * nanoseconds_in(unit)? / 1e9;
            let rate = self.secondary_metrics.iter().find(|it| it.0.ends_with("gc.alloc.rate"))?;
            Some(rate.1["score"].as_f64()? * f64::from(1 << 20) * seconds)
        };
        bytes < 0.5 || in_iteration().is_some_and(|total| total > 100.0 * OWN_BYTES)
    }

    /// A fork that halts with 0 leaves the iterations that it had done, and no word of it.
    fn check_iterations(&self) -> Result<()> {
        let Score { raw_data, raw_data_histogram, .. } = &self.primary_metric;
        let by_fork = raw_data.iter().map(Vec::len).chain(raw_data_histogram.iter().map(Vec::len));
        let done: usize = by_fork.sum();
        let planned = self.forks.max(1).saturating_mul(self.measurement_iterations);
        if (1..planned).contains(&done) {
            fail!("its forks ended after {done} of {planned} iterations"; help: "{HALTS}");
        }
        Ok(())
    }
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

pub fn read(files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()> {
    let mut reports: Vec<Vec<Row>> = Vec::new();
    for file in files {
        reports.extend(json::documents(&file::load(file)?, "JMH")?);
    }
    let mut earlier = HashMap::new();
    for (index, report) in reports.iter().enumerate() {
        for row in report {
            let (key, vm) = (row.key(), (&row.jvm, &row.jvm_args));
            // Another run on the same VM is a repetition.
            let twin = earlier.insert(key.clone(), (index, vm));
            if out.strict && twin.is_some_and(|twin| twin.0 == index || twin.1 != vm) {
                return Err(shared_name(&key, "give each VM and its flags an arm or a case"));
            }
            take(&key, row, out).map_err(|problem| problem.after(format!("{}: ", quote(&key))))?;
        }
    }
    if reports.is_empty() { Ok(()) } else { check_whole(&reports, log, out) }
}

/// A benchmark that throws or loses its fork is left out of the results, and JMH still exits with 0.
pub fn check_failures(log: &Log) -> Result<()> {
    let failure = fixed!(
        r"<failure>\s*.*|<(?:failure: |forked VM failed|failed to invoke|host VM has|binary link had).*"
    );
    let name = fixed!(r"^# Benchmark: (.*)");
    for text in log.streams() {
        let Some(found) = failure.find(text) else { continue };
        let name = name.captures_iter(&text[..found.start()]).last();
        let name = name.map(|name| format!(" {}", quote(&name[1]))).unwrap_or_default();
        let cause = found.as_str().trim_start_matches("<failure>");
        fail!("the JMH benchmark{name} failed: {}", quote(cause));
    }
    Ok(())
}

/// Holds the results against what the log says was run.
fn check_whole(reports: &[Vec<Row>], log: &Log, out: &mut Collector) -> Result<()> {
    let runs = log.count(fixed!(r"^# Run complete\. "));
    if runs > reports.len() {
        return Err(overwritten("JMH", "-rff"));
    }
    if log.streams().any(|text| text.rfind("# Run progress: ") > text.rfind("# Run complete. ")) {
        fail!(
            "JMH ended early: it began a run, and printed no closing `# Run complete`";
            help: "look for a benchmark that exits or crashes, and do not filter the output"
        );
    }
    let mut rows: HashMap<&str, usize> = HashMap::new();
    reports.iter().flatten().for_each(|row| *rows.entry(&row.benchmark).or_default() += 1);
    // Without a fork, a benchmark that only warms up is announced too.
    let forked = fixed!(
        r"^# Benchmark: (.*)\s+(?:# Parameters: .*\s+)?# Run progress: .*\s+# (?:Warmup )?Fork: [0-9]"
    );
    for text in log.streams() {
        let mut left = rows.clone();
        for (_, [name]) in forked.captures_iter(text).map(|found| found.extract()) {
            match left.get_mut(name) {
                Some(left) if *left > 0 => *left -= 1,
                _ => fail!("JMH ran {}, and its results are missing", quote(name); help: "{HALTS}"),
            }
        }
    }
    if runs == 0 {
        out.caution(WarningKind::Harness,
            "JMH's log was not printed, so a benchmark that failed would be missing without a word; \
             run it without -v SILENT and -o"
                .to_owned(),
        );
    }
    if log.find(fixed!(r"\(benchmark timed out, interrupted|\(\*interrupt\*\)")).is_some() {
        out.caution(
            WarningKind::Harness,
            "JMH interrupted an iteration at its timeout, and still scored it; raise -to".into(),
        );
    }
    Ok(())
}

fn take(key: &str, row: &Row, out: &mut Collector) -> Result<()> {
    if out.strict {
        row.check_iterations()?;
    }
    let metric = if row.mode == "thrpt" { "throughput" } else { "time" };
    out.state_direction("throughput", Better::Higher);
    let column = Column { main: true, ..Column::new(metric, &row.primary_metric.score_unit) };
    for value in row.primary_metric.samples() {
        out.report(Some(key), column, value)?;
    }
    for (name, score) in &row.secondary_metrics {
        // Older versions put a dot before a profiler's metrics, to sort them last.
        let name = name.trim_start_matches('·');
        let parsed = || Score::deserialize(score).ok().filter(|_| out.gives_means);
        match parsed() {
            Some(bytes) if name == ALLOCATED && row.is_exact(bytes.score.0) => {
                let column = Column { keep_unit: true, ..Column::new("B/op", "B/op") };
                out.report(Some(key), column, bytes.score.0.round())?;
            }
            Some(_) if name == ALLOCATED => out.leave_empty(key, "B/op"),
            // A group's own score pools its methods, so that one's loss can hide behind another.
            Some(member)
                if row.threads > 1
                    && member.score_unit == row.primary_metric.score_unit
                    && !name.contains(['.', ':', '·']) =>
            {
                let key = format!("{key} ({name})");
                member
                    .samples()
                    .into_iter()
                    .try_for_each(|value| out.report(Some(&key), column, value))?;
            }
            _ => {}
        }
        if name != metric && out.metrics.contains_key(name) {
            let score = Score::deserialize(score).map_err(|error| json::reason(&error))?;
            for value in score.samples() {
                out.report(Some(key), Column::new(name, &score.score_unit), value)?;
            }
        }
    }
    Ok(())
}
