//! `oneknob diff`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::cohort::Cohort;
use oneknob_format::error::Code;
use oneknob_format::sealed::Sealed;
use oneknob_report as report;
use oneknob_study::analysis::replication;

/// Say what is identical and what differs in two cohorts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob diff runs/monday runs/friday")]
pub struct Args {
    /// The directory of a sealed cohort
    a: PathBuf,
    /// The directory of another
    b: PathBuf,
    /// List everything, however long the lists are
    #[arg(long)]
    all: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// Everything, with both estimates of each comparison under `replication`
    Json,
}

pub fn run(args: Args) -> Result<Code> {
    let [a, b] = [&args.a, &args.b].map(|path| {
        Sealed::open(&Cohort::open(path)?).with_context(|| format!("in {}", path.display()))
    });
    let names = [args.a.to_string_lossy(), args.b.to_string_lossy()];
    let (a, b) = (a?, b?);
    let (earlier, later) = (&a.results.comparisons, &b.results.comparisons);
    let changes = replication::rows(earlier, later, b.plan.analysis.margin, |_| true);
    match args.format {
        Format::Json => super::print(report::diff_as_json([&a, &b], &changes)?)?,
        Format::Text => super::print_styled(&report::diff(
            [&a, &b],
            [&names[0], &names[1]],
            &changes,
            args.all,
        )?)?,
    }
    Ok(Code::Done)
}
