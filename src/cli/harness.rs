//! `oneknob harness`, which the manifests of `vs` run in their steps and visits.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use oneknob_format::error::{Code, Error, fail};
use oneknob_format::records::Format;
use oneknob_format::text::shell_word;
use oneknob_harness::drive::{
    BRIEF, Build, GLANCE_PARTS, LONG_TRACE, Request, Sharing, SlowCalls, TIME, listed_in,
};
use oneknob_harness::{Harness, harnesses, recorded_start};
use oneknob_runner::measure::{LENGTHS, PURPOSE, TOGETHER};
use oneknob_runner::reach::{self, Measured, Trees};
use oneknob_study::manifest::Scalar;
use regex::Regex;

use crate::project::{adopt, duration, repoint};

const RAN_TOGETHER: &str = "all benchmarks ran together, each as long as the slowest needs, since the \
    change may reach one through data that others leave; `--exclude` the one that fails or the slowest, \
    or time them apart with `--all`";

/// In a manifest: build a project's own benchmarks, or time them once
///
/// Both start at the top of a copy of the project. `oneknob vs --print-manifest` shows them in use.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob harness build criterion -- --workspace --features simd
  oneknob harness run criterion --filter parse")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Edit the copy's sources as a harness needs before your own build; only Catch2 does
    Edit {
        #[arg(value_parser = harness_names())]
        harness: &'static dyn Harness,
    },
    /// Build the benchmarks, and list them under .oneknob/
    Build {
        #[arg(value_parser = harness_names())]
        harness: &'static dyn Harness,
        /// The project's directory
        #[arg(long, default_value = ".")]
        dir: PathBuf,
        /// For `cargo bench`, `go test -c`, mvn or vitest; for Python, the interpreter and pytest's arguments
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Run the listed benchmarks that $ONEKNOB_OPEN names, or all of them
    Run {
        #[arg(value_parser = harness_names())]
        harness: &'static dyn Harness,
        /// The least time to measure each, after its warm-up
        #[arg(long, value_name = "DURATION", default_value = TIME, value_parser = duration)]
        time: Duration,
        /// Take only those that match this regular expression
        #[arg(long, value_name = "REGEX")]
        filter: Option<String>,
        /// Leave out those whose reported names match this regular expression
        #[arg(long, value_name = "REGEX")]
        exclude: Option<Regex>,
        /// Take only the benchmark that is reported under this name [default: $ONEKNOB_ONLY]
        #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
        only: Option<String>,
        /// Stored cohorts pass this to bound the times that Criterion's groups set, as all runs now do
        #[arg(long, hide = true)]
        quick: bool,
        /// For the harness; for Python, as for `build`; for Google Benchmark, also a whole command
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// The task that `replay.skip` plans for each arm
    #[command(hide = true)]
    Reach(Reach),
    /// Gives a `Cargo.toml` the benchmarks of another
    #[command(hide = true)]
    Adopt { file: PathBuf, from: PathBuf },
    /// Names a dependency's new place in a `Cargo.toml` or a `go.mod`
    #[command(hide = true)]
    Repoint { file: PathBuf, from: String, to: String },
    /// cargo's runner during a build
    #[command(hide = true)]
    Record {
        program: PathBuf,
        #[arg(allow_hyphen_values = true)]
        _args: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Reach {
    /// The directory of a task that the arm needs
    #[arg(long)]
    tree: Vec<PathBuf>,
    /// That of a layout of one of those
    #[arg(long)]
    layout: Vec<PathBuf>,
    #[arg(long, value_parser = Format::parse, default_value = "lines")]
    format: Format,
    /// Trace each benchmark by itself
    #[arg(long)]
    each: bool,
    #[arg(long)]
    benchmark: Vec<String>,
    #[arg(long)]
    exit_code: Vec<i32>,
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,
    /// The measured command, if the arm is a base
    #[arg(last = true)]
    words: Vec<String>,
}

impl Reach {
    fn survey(self) -> Result<()> {
        let Reach { tree, layout, format, each, benchmark, exit_code, timeout, words } = self;
        let measured = Measured {
            words,
            format,
            runs_each_alone: each,
            benchmarks: benchmark,
            exit_codes: exit_code,
            timeout,
        };
        reach::survey(
            &Trees::new(&tree, &layout)?,
            Some(&measured).filter(|it| !it.words.is_empty()),
        )
    }
}

fn harness_names() -> impl TypedValueParser<Value = &'static dyn Harness> {
    PossibleValuesParser::new(harnesses::ALL.iter().map(|it| it.name()))
        .try_map(|typed| harnesses::named(&typed).ok_or("there is no such harness"))
}

pub fn run(args: Args) -> Result<Code> {
    match args.command {
        Command::Edit { harness } => harness.before_build().map_or(Ok(()), |edit| edit())?,
        Command::Build { harness, dir, args } => {
            harness.build(&Build { dir: &dir, args: &args })?
        }
        Command::Run { harness, time, filter, exclude, only, quick: _, args } => {
            let only = only.or_else(|| std::env::var("ONEKNOB_ONLY").ok());
            let open = only.map_or_else(|| listed_in("ONEKNOB_OPEN"), |name| Ok(vec![name]))?;
            let is_together = std::env::var_os(TOGETHER).is_some();
            let (bystanders, skipped) =
                listed_in("ONEKNOB_SKIPPED")?.into_iter().partition(|_| is_together);
            let purpose = std::env::var(PURPOSE).unwrap_or_default();
            let (time, filter, args) = (time_for(&purpose, time), filter.as_deref(), &args[..]);
            let request = Request {
                time,
                filter,
                exclude,
                open,
                skipped,
                bystanders,
                is_traced: purpose.ends_with("trace"),
                sharing: match &*purpose {
                    "check" | "glance" => Sharing::Briefly,
                    "long glance" => Sharing::AsTold,
                    _ if is_together => Sharing::All,
                    _ => Sharing::ByLength,
                },
                slow_calls: SlowCalls::in_lines(&listed_in(LENGTHS)?),
                args,
                ..Request::default()
            };
            harness.run(&request).map_err(|error| match is_together {
                true => Error::of(&error).help(RAN_TOGETHER).into(),
                false => error,
            })?;
            if let Some(filter) =
                filter.filter(|_| request.open.is_empty() && !request.has_match.get())
            {
                fail!(
                    "no benchmark was selected";
                    help: "--filter {} must match a benchmark that both sides have", shell_word(filter)
                );
            }
        }
        Command::Reach(reach) => reach.survey()?,
        Command::Adopt { file, from } => adopt(&file, &from)?,
        Command::Repoint { file, from, to } => repoint(&file, &from, &to)?,
        Command::Record { program, .. } => super::print(recorded_start(program)?)?,
    }
    Ok(Code::Done)
}

/// A visit whose times are not used need only show that the benchmarks run, and one under a
/// profiler must last long enough to be sampled.
fn time_for(purpose: &str, asked: Duration) -> Duration {
    match purpose {
        "check" => asked.min(BRIEF),
        "glance" => (asked / GLANCE_PARTS).max(asked.min(BRIEF)),
        "long trace" => asked * LONG_TRACE,
        "profile" => asked.max(Duration::from_millis(400)),
        _ => asked,
    }
}
