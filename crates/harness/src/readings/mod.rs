//! Readings that a command reports: oneknob's own `lines`, and what other harnesses write.
//!
//! A [`Parser`] knows one format and hands each number to a [`Collector`], which owns units, limits and
//! the manifest's declarations. Errors are messages for the visit's record.

pub mod collect;
pub(crate) mod file;
pub(crate) mod find;
pub(crate) mod json;
mod lines;
pub mod log;
pub(crate) mod number;
mod parser;
mod pattern;
mod printed;
#[cfg(test)]
mod tests;
mod trace;

pub use find::Started;
pub(crate) use lines::Driven;
pub use parser::{Parser, Stdout};
pub use printed::without_readings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use oneknob_format::error::{Error, error};
use oneknob_format::records::{
    Caution, Described, Format, Metric, RULES, Reading, RoundTrip, Samples,
};
use oneknob_format::text::quote;

use collect::Collector;
use log::Log;

/// Starts a line by which `oneknob harness run` names a benchmark that it could not time.
pub const LEFT_OUT: &str = "oneknob: left out ";

/// The formats whose commands oneknob does not find or start by itself.
pub const OTHER_PARSERS: [&dyn Parser; 3] =
    [&lines::Lines, &pattern::Patterns, &trace::ChromeTrace];

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What one run of a command left behind.
pub struct Inputs<'a> {
    pub parser: &'a dyn Parser,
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

/// What a cohort keeps of one run of a command.
pub struct Stored<'a> {
    pub parser: &'a dyn Parser,
    pub metrics: &'a BTreeMap<String, Metric>,
    /// The files of [`Readings::raw`], in that order, under any names.
    pub raw: &'a [PathBuf],
    pub stdout: &'a Path,
    pub stderr: &'a Path,
    /// The rules that the cohort was sealed by.
    pub rules: u32,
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
    /// Instead of those, what [`Parser::joined`] made of them.
    pub joined: Option<String>,
    /// What a reader of the results must be told, though the visit counts.
    pub cautions: BTreeSet<Caution>,
}

/// Reads all that a run reported, which is at least one sample, or says why it cannot.
pub fn read(inputs: &Inputs) -> Result<Readings> {
    let Inputs { parser, metrics, stdout, stderr, .. } = *inputs;
    let log = if parser.is_of_harness() { Log::load(stdout, stderr)? } else { Log::default() };
    // A failure is the cause of any results that are missing, so it is told first.
    parser.check_failures(&log)?;
    let mut files = parser.complete(find::results(inputs)?, inputs.readings_file, &log)?;
    let mut out = Collector::new(metrics, RULES);
    for line in log.streams().flat_map(str::lines) {
        line.strip_prefix(LEFT_OUT).inspect(|what| out.leave_out(what));
    }
    let mut readings = parse(parser, &files, [stdout, stderr], &log, out)?;
    files.retain(|file| file != stdout);
    readings.joined = parser.joined(&files)?;
    readings.raw = if readings.joined.is_some() { Vec::new() } else { files };
    Ok(readings)
}

/// The samples that [`read`] took from what is now stored. Whether the run was whole is not judged.
pub fn reread(stored: &Stored) -> Result<Readings> {
    let Stored { parser, metrics, raw, stdout, stderr, rules } = *stored;
    let files = if raw.is_empty() { find::printed(parser, stdout) } else { raw.to_vec() };
    parse(parser, &files, [stdout, stderr], &Log::default(), Collector::new(metrics, rules))
}

fn parse(
    parser: &dyn Parser,
    files: &[PathBuf],
    printed: [&Path; 2],
    log: &Log,
    mut out: Collector,
) -> Result<Readings> {
    parser.read(files, log, &mut out)?;
    if parser.format() != Format::Regex || files.is_empty() {
        pattern::read(&printed, &mut out)?;
    }
    let readings = out.finish()?;
    if readings.units.is_empty() {
        let (format, help) = (parser.format(), parser.help_if_silent());
        return Err(
            error!("the command reported nothing in the format `{format}`"; help: "{help}"),
        );
    }
    Ok(readings)
}

/// Their samples must not be pooled, and their order is no way to pair them between arms.
pub(crate) fn shared_name(name: &str, help: &str) -> Error {
    error!("more than one benchmark has the same name, {}", quote(name); help: "{help}")
}

pub(crate) fn overwritten(harness: &str, flag: &str) -> Error {
    error!(
        "{harness} ran more than once, and an earlier run's results were overwritten";
        help: "give each run a case of its own, or `mkdir \"$ONEKNOB_READINGS\"` and name a file in it \
               with each run's {flag}"
    )
}
