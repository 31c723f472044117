//! Readings that a command reports: oneknob's own `lines`, and what other harnesses write.
//!
//! An adapter knows one format and hands each number to a [`Collector`], which owns units, limits and
//! the manifest's declarations. Errors are messages for the visit's record.

mod collect;
mod counter;
mod criterion;
mod find;
mod go;
mod google;
mod jmh;
mod json;
mod libtest;
mod lines;
mod number;
mod pattern;
mod pytest;
#[cfg(test)]
mod tests;
mod trace;
mod units;

pub use counter::{ClockOffset, offsets, resample};
pub use find::{Started, environment};

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::cohort::format::{Described, Format, Metric, Reading, RoundTrip, Samples};
use collect::Collector;
pub use collect::entry;

type Result<T, E = crate::error::Error> = std::result::Result<T, E>;

/// What one run of a command left behind.
pub struct Inputs<'a> {
    pub format: Format,
    pub metrics: &'a BTreeMap<String, Metric>,
    /// `$ONEKNOB_READINGS`, which was absent before the run. It may now be a file or a directory.
    pub readings_file: &'a Path,
    /// The manifest's `readings`, resolved.
    pub declared: Option<&'a Path>,
    pub cwd: &'a Path,
    pub stdout: &'a Path,
    pub stderr: &'a Path,
    pub started: &'a Started,
}

#[derive(Debug, Default)]
pub struct Readings {
    pub samples: Samples,
    pub benchmarks: BTreeMap<String, Samples>,
    /// Every metric that was read, with what the manifest declares of it merged in.
    pub units: BTreeMap<String, Described>,
    pub pairs: BTreeMap<String, Vec<Reading>>,
    pub round_trips: Vec<RoundTrip>,
    /// The files that were read, but for stdout and stderr.
    pub raw: Vec<PathBuf>,
}

/// Reads at least one sample, or says why there is none.
pub fn read(inputs: &Inputs) -> Result<Readings> {
    let mut out = Collector::new(inputs.metrics);
    let files = find::results(inputs)?;
    match inputs.format {
        Format::Lines => each(&files, &mut out, lines::parse)?,
        Format::GoogleBenchmark => each(&files, &mut out, google::parse)?,
        Format::Go => each(&files, &mut out, go::parse)?,
        Format::Libtest => each(&files, &mut out, libtest::parse)?,
        Format::PytestBenchmark => each(&files, &mut out, pytest::parse)?,
        Format::Jmh => {
            jmh::check_log(&find::load(inputs.stdout)?)?;
            each(&files, &mut out, jmh::parse)?;
        }
        Format::Criterion => files.iter().try_for_each(|file| criterion::read(file, &mut out))?,
        Format::ChromeTrace => trace::read(&files, &mut out)?,
        Format::Regex => {}
    }
    match inputs.format {
        Format::Regex if !files.is_empty() => pattern::read(&files, &mut out)?,
        _ => pattern::read(&[inputs.stdout, inputs.stderr], &mut out)?,
    }
    let mut readings = out.finish()?;
    if readings.units.is_empty() {
        return Err(find::nothing(inputs.format));
    }
    readings.raw.extend(files.into_iter().filter(|file| file != inputs.stdout));
    Ok(readings)
}

fn each(
    files: &[PathBuf],
    out: &mut Collector,
    parse: fn(&[u8], &mut Collector) -> Result<()>,
) -> Result<()> {
    files.iter().try_for_each(|file| parse(&find::load(file)?, out))
}

/// A piece of a command's output for a message: short, inert and in backticks.
fn quote(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 160;
    let text = text.as_ref().trim_ascii();
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    let more = if text.len() > LONGEST { "..." } else { "" };
    format!("`{}{more}`", crate::text::plain(&shown.replace('\t', " ")))
}
