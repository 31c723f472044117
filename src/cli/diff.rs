//! `oneknob diff`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::cohort::Cohort;
use oneknob_format::error::Code;
use oneknob_format::sealed::Sealed;
use oneknob_report as report;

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
}

pub fn run(args: Args) -> Result<Code> {
    let [a, b] = [&args.a, &args.b].map(|path| {
        Sealed::open(&Cohort::open(path)?).with_context(|| format!("in {}", path.display()))
    });
    let names = [args.a.to_string_lossy(), args.b.to_string_lossy()];
    super::print_styled(&report::diff([&a?, &b?], [&names[0], &names[1]], args.all)?)?;
    Ok(Code::Done)
}
