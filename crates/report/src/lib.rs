//! Sealed cohorts, for people and for other tools.
//!
//! [`sealed`] reads a cohort and checks its records against their hashes. [`view`] puts it into
//! words once, and the terminal, Markdown and HTML reports each lay those out.

mod advice;
mod allocations;
mod answer;
mod axis;
pub mod combined;
mod commits;
mod contrast;
mod diff;
mod effects;
mod export;
mod failures;
pub mod functions;
mod gate;
mod groups;
mod history;
mod html;
mod layouts;
mod listing;
mod mark;
mod markdown;
mod notice;
mod origins;
pub mod outside;
mod paper;
mod program_size;
mod ratios;
mod replication;
pub mod screen;
pub mod search;
mod series;
pub mod show;
pub mod table;
mod terminal;
pub mod times;
mod tools;
mod touches;
mod view;
pub mod words;

pub use diff::{diff, diff_as_json};
pub use terminal::report as text;

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use oneknob_format::cohort::Cohort;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::error::refuse;
use oneknob_format::records::Better;
use oneknob_format::sealed::Sealed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The summary, with the diffs of any listings
    Text,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
    /// One offline file with plots
    Html,
    /// The comparisons as a plot, for a paper
    Svg,
    /// The same as tables to \input
    #[value(alias = "tex")]
    Latex,
    /// The results, the audit and the cohort's id
    Json,
    /// One row for each comparison
    Csv,
    /// One row for each timed sample
    #[value(alias = "csv-samples")]
    SamplesCsv,
    /// Every file's hash, for `sha256sum -c` in the cohort
    Sha256sum,
    /// Go's benchmark format, for benchstat
    Go,
    /// Bencher Metric Format
    #[value(alias = "bmf")]
    Bencher,
    /// For github-action-benchmark's customSmallerIsBetter
    #[value(alias = "github-action-benchmark")]
    GithubSmaller,
    /// For github-action-benchmark's customBiggerIsBetter
    GithubBigger,
    /// An in-toto statement with SLSA provenance, unsigned
    InToto,
}

/// Writes a report with no styles.
pub fn write(sealed: &Sealed, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Text => Ok(write!(out, "{}", anstream::adapter::strip_str(&text(sealed)?))?),
        Format::Markdown => markdown::write(sealed, out),
        Format::Html => html::write(sealed, out),
        Format::Svg => paper::with_tables(sealed, |cautions, tables| {
            paper::svg::write(cautions, tables, sealed.plan.analysis.margin, out)
        }),
        Format::Latex => paper::with_tables(sealed, |cautions, tables| {
            paper::latex::write(cautions, tables, out)
        }),
        Format::Json => export::json(sealed, out),
        Format::Csv => export::csv::results(sealed, out),
        Format::SamplesCsv => export::csv::samples(sealed, out),
        Format::Sha256sum => export::sha256sum(sealed, out),
        Format::Go => export::go::write(sealed, out),
        Format::Bencher => export::trackers::bencher(sealed, out),
        Format::GithubSmaller => export::trackers::github(sealed, Better::Lower, out),
        Format::GithubBigger => export::trackers::github(sealed, Better::Higher, out),
        Format::InToto => export::in_toto::write(sealed, out),
    }
}

/// What `run` prints of the cohort that it has sealed at `path`, with styles and perhaps one more table.
pub fn summary<'a>(
    sealed: &'a Sealed,
    path: &Path,
    more: Option<table::Table<'a>>,
) -> Result<String> {
    terminal::summary(sealed, &path.to_string_lossy(), more)
}

/// What a rerun reproduced byte for byte and what it did not, with styles.
pub fn reproduction(parent: &Cohort, child: &Sealed) -> Result<String> {
    diff::reproduction([&Sealed::open(parent)?, child])
}

/// Writes the report of a search.
pub fn write_search(
    dir: &SearchDir,
    path: &str,
    format: Format,
    out: &mut dyn Write,
) -> Result<()> {
    match format {
        Format::Text => {
            Ok(write!(out, "{}", anstream::adapter::strip_str(&search::text(dir, path)?))?)
        }
        Format::Markdown => search::as_markdown(&search::Story::of(dir, path)?, out),
        Format::Html => html::search::write(&search::Story::of(dir, path)?, out),
        Format::Json => Ok(out.write_all(&dir.files.bytes(dir.record())?)?),
        _ => refuse!(
            "a search is reported as text, markdown, html or json";
            help: "for the other formats, name one of the cohorts under {path}/probes"
        ),
    }
}
