//! The directory that Criterion.rs keeps its results in.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::collect::{Collector, Column};
use super::number::Number;
use super::{Result, find, json, quote};
use crate::error::error;

/// `benchmark.json`. The directory's own name is shortened, and has lost its punctuation.
#[derive(Deserialize)]
struct Benchmark {
    full_id: String,
}

/// `sample.json`. Each time is the total, in nanoseconds, of that many iterations.
#[derive(Deserialize)]
struct Sample {
    iters: Vec<Number>,
    times: Vec<Number>,
}

/// Reads one benchmark's `new/sample.json`.
pub fn read(sample_file: &Path, out: &mut Collector) -> Result<()> {
    let name_file = sample_file.with_file_name("benchmark.json");
    let Benchmark { full_id } = document(&name_file)?;
    out.keep(&name_file);
    let Sample { iters, times } = document(sample_file)?;
    if times.is_empty() || iters.len() != times.len() || iters.iter().any(|count| count.0 < 1.0) {
        return Err(error!(
            "the samples of {} do not pair each time with a count of iterations",
            quote(&full_id)
        ));
    }
    let mut each = times.iter().zip(&iters).map(|(total, count)| total.0 / count.0);
    each.try_for_each(|time| out.report(Some(&full_id), Column::time("ns"), time))
}

fn document<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let mut documents = json::documents(&find::load(file)?, "Criterion")?;
    documents.pop().ok_or_else(|| "Criterion left an empty file".into())
}
