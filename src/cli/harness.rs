//! `oneknob harness`, which the manifests of `vs` run in their steps and visits.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::cohort::format::Format;
use crate::error::Code;
use crate::harness::{Build, Visit, cargo, go, google, open_benchmarks, pytest, rust};
use crate::project::{Harness, duration};

/// In a manifest: build a project's own benchmarks, or run them briefly
///
/// Both start at the top of a copy of the project. `oneknob vs --print-manifest` shows them in use.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob harness build criterion -- --workspace --features simd
  oneknob harness run criterion --time 10ms --filter parse")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build the benchmarks, and list them under .oneknob/
    Build {
        harness: Harness,
        /// The project's directory
        #[arg(long, default_value = ".")]
        dir: PathBuf,
        /// For `cargo bench` or `go test -c`; for pytest, the interpreter and pytest's arguments
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Run the listed benchmarks that $ONEKNOB_OPEN names, or all of them
    Run {
        harness: Harness,
        /// How long to measure each
        #[arg(long, value_name = "DURATION", default_value = "10ms", value_parser = duration)]
        time: Duration,
        /// Take only those that match this regular expression
        #[arg(long, value_name = "REGEX")]
        filter: Option<String>,
        /// Take only the benchmark that is reported under this name
        #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
        only: Option<String>,
        /// Use Criterion's quick mode, which also bounds groups that set their own times
        #[arg(long)]
        quick: bool,
        /// For the harness; for pytest, as for `build`; for Google Benchmark, also a whole command
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// cargo's runner during a build
    #[command(hide = true)]
    Record {
        program: PathBuf,
        #[arg(allow_hyphen_values = true)]
        _args: Vec<String>,
    },
}

pub fn run(args: Args) -> Result<Code> {
    match args.command {
        Command::Build { harness, dir, args } => {
            let build = Build { dir: &dir, args: &args };
            match harness {
                Harness::Criterion => cargo::build(&build, Format::Criterion),
                Harness::Libtest => cargo::build(&build, Format::Libtest),
                Harness::Go => go::build(&build),
                Harness::PytestBenchmark => pytest::build(&build),
                Harness::GoogleBenchmark => google::build(&build),
            }
        }
        Command::Run { harness, time, filter, only, quick, args } => {
            let open = only.map_or_else(open_benchmarks, |name| Ok(vec![name]))?;
            let visit = Visit { time, filter: filter.as_deref(), open, args: &args };
            match harness {
                Harness::Criterion => rust::criterion(&visit, quick),
                Harness::Libtest => rust::libtest(&visit),
                Harness::Go => go::visit(&visit),
                Harness::PytestBenchmark => pytest::visit(&visit),
                Harness::GoogleBenchmark => google::visit(&visit),
            }
        }
        Command::Record { program, .. } => super::print(cargo::started(program)?),
    }?;
    Ok(Code::Done)
}
