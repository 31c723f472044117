//! The directory that Criterion.rs keeps its results in.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use oneknob_format::error::fail;
use oneknob_format::text::quote;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::readings::collect::{Collector, Column};
use crate::readings::file;
use crate::readings::log::{Log, fixed};
use crate::readings::number::Number;
use crate::readings::{Result, json, shared_name};

const RENAME: &str = "Criterion writes one's results over the other's, so rename one, or give each \
                      binary a case of its own, as with `cargo bench --bench NAME`";

/// `benchmark.json`. The directory's own name is shortened, and has lost its punctuation.
#[derive(Deserialize)]
struct Benchmark {
    full_id: String,
    /// What the log calls it.
    title: Option<String>,
}

/// `sample.json`. Each time is the total, in nanoseconds, of that many iterations.
#[derive(Deserialize)]
struct Sample {
    iters: Vec<Number>,
    times: Vec<Number>,
}

/// The `benchmark.json` beside each `sample.json`, and then those.
pub fn with_names(samples: Vec<PathBuf>) -> Vec<PathBuf> {
    let names = samples.iter().map(|file| file.with_file_name("benchmark.json"));
    [names.collect(), samples].concat()
}

pub fn check_failures(log: &Log) -> Result<()> {
    let no_time = || log.find(fixed!(r"Criterion\.rs ERROR: At least one measurement.*"));
    match log.rust_failure().or_else(no_time) {
        Some(line) => fail!("a benchmark failed: {}", quote(line)),
        None => Ok(()),
    }
}

/// Criterion compares a benchmark with what its directory already holds. Under `fresh`, which the run
/// began without, that betrays a namesake even where the log was thrown away.
pub fn check_fresh(samples: &[PathBuf], fresh: &Path, log: &Log) -> Result<()> {
    if log.find(fixed!(r"Benchmarking .*: Analyzing")).is_some() {
        return Ok(());
    }
    let mut homes =
        samples.iter().filter_map(|file| file.parent()?.parent()?.strip_prefix(fresh).ok());
    match homes.find(|home| fresh.join(home).join("change/estimates.json").is_file()) {
        Some(home) => Err(shared_name(&home.to_string_lossy(), RENAME)),
        None => Ok(()),
    }
}

/// A line of JSON for each benchmark, with its two files. They come in the order of [`with_names`].
pub fn joined(files: &[PathBuf]) -> Result<String> {
    let (names, samples) = files.split_at(files.len() / 2);
    let line = |(name, sample): (&PathBuf, &PathBuf)| {
        let both: [Value; 2] = [document(name)?, document(sample)?];
        Ok(format!("{}\n", Value::from(both)))
    };
    names.iter().zip(samples).map(line).collect()
}

/// Reads files in the order of [`with_names`], or the one that [`joined`] made of them.
pub fn read(files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()> {
    let (names, samples) = files.split_at(files.len() / 2);
    let benchmarks: Vec<(Benchmark, Sample)> = match files {
        [joined] => json::documents(&file::load(joined)?, "Criterion")?,
        _ => {
            let both =
                |(name, sample): (&PathBuf, &PathBuf)| Ok((document(name)?, document(sample)?));
            names.iter().zip(samples).map(both).collect::<Result<_>>()?
        }
    };
    let mut titles = HashSet::new();
    for (Benchmark { full_id, title }, sample) in benchmarks {
        if out.strict && out.has(&full_id) {
            return Err(shared_name(&full_id, "rename one"));
        }
        take(&full_id, sample, out)?;
        titles.insert(title.unwrap_or(full_id));
    }
    if titles.is_empty() { Ok(()) } else { check_whole(&titles, log) }
}

fn take(name: &str, Sample { iters, times }: Sample, out: &mut Collector) -> Result<()> {
    if times.is_empty() || iters.len() != times.len() || iters.iter().any(|count| count.0 < 1.0) {
        fail!("the samples of {} do not pair each time with a count of iterations", quote(name));
    }
    if out.gives_means {
        // Its samples differ in their iterations, so their plain mean would overrate the short ones.
        let sum = |numbers: &[Number]| numbers.iter().map(|it| it.0).sum::<f64>();
        return out.report(Some(name), Column::time("ns"), sum(&times) / sum(&iters));
    }
    let mut each = times.iter().zip(&iters).map(|(total, count)| total.0 / count.0);
    each.try_for_each(|time| out.report(Some(name), Column::time("ns"), time))
}

/// Each benchmark that the log tells of must have run once, and have left its results.
fn check_whole(titles: &HashSet<String>, log: &Log) -> Result<()> {
    // Each of these is printed once for a benchmark, unless a flag or a redirection hides it. The
    // last is libtest's line too, whose benchmarks leave nothing.
    let signs = [
        (fixed!(r"Benchmarking (.+): Warming up for "), true),
        (fixed!(r"Benchmarking (.+): Analyzing"), true),
        (fixed!(r"^(\S.*?)\s+time:   \["), false),
        (fixed!(r"^test (.+?) +\.\.\. bench:"), false),
    ];
    for (text, (sign, is_certain)) in log.streams().flat_map(|text| signs.map(|sign| (text, sign)))
    {
        let mut runs = BTreeMap::new();
        for (_, [title]) in sign.captures_iter(text).map(|found| found.extract()) {
            *runs.entry(title).or_insert(0) += 1;
        }
        for (title, runs) in runs {
            match titles.contains(title) {
                true if runs > 1 => return Err(shared_name(title, RENAME)),
                false if is_certain => fail!(
                    "Criterion ran {}, and its results are missing", quote(title);
                    help: "look for a benchmark that exits, or one in another binary whose name differs \
                           only in punctuation or after 64 characters, and so takes its directory"
                ),
                _ => {}
            }
        }
    }
    Ok(())
}

fn document<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let mut documents = json::documents(&file::load(file)?, "Criterion")?;
    documents.pop().ok_or_else(|| "Criterion left an empty file".into())
}
