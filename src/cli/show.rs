//! `oneknob show`.

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::Cohort;
use oneknob_format::error::Code;
use oneknob_format::sealed::Sealed;
use oneknob_harness::harnesses::parser;
use oneknob_report::show;

/// Show where a cohort or one of its files came from, or the command that an arm ran
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob show runs/unroll
  oneknob show runs/unroll steps/build/4f0c2b7a91de/match
  oneknob show runs/unroll --case large.txt --arm on | sh
  oneknob show runs/unroll --case large.txt --arm on --under 'perf stat' | sh")]
pub struct Args {
    /// The directory of a sealed cohort
    cohort: PathBuf,
    /// A file in it, to trace back through the tasks that made it
    #[arg(conflicts_with_all = ["case", "arm", "under"])]
    path: Option<PathBuf>,
    /// Print the command of this case as a shell script [default: the only case]
    #[arg(long, allow_hyphen_values = true)]
    case: Option<String>,
    /// Print the command of this arm as a shell script [default: the baseline]
    #[arg(long)]
    arm: Option<String>,
    /// Have that script start the command under a profiler or debugger
    #[arg(long, value_name = "COMMAND")]
    under: Option<String>,
}

pub fn run(Args { cohort, path, case, arm, under }: Args) -> Result<Code> {
    let sealed = Sealed::open(&Cohort::open(&cohort)?)?;
    match (path, [case.as_deref(), arm.as_deref(), under.as_deref()]) {
        (Some(path), _) => super::print_styled(&show::lineage(&sealed, &path)?)?,
        (None, [None, None, None]) => super::print_styled(&show::overview(&sealed))?,
        (None, [case, arm, under]) => super::print(show::script(
            &sealed,
            |format, command, to| parser(format).steering(command, to),
            case,
            arm,
            under,
        )?)?,
    }
    Ok(Code::Done)
}
