//! The flags that every study of a project's revisions takes.

use std::time::Duration;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::Format;
use oneknob_harness::{Harness, Toolchain, harnesses};
use oneknob_study::manifest::{self, Fraction, Scalar, limits};

use crate::cli::slice::Slice;

#[derive(clap::Args, Clone, Default)]
pub struct Flags {
    /// Time only the benchmarks whose names match this regular expression
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Leave out the benchmarks whose reported names match this regular expression
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub exclude: Option<String>,
    /// Build each side with this shell script, as in 'make -j2'
    #[arg(long, value_name = "SCRIPT")]
    pub build: Option<String>,
    /// The harness to look for: criterion, divan, libtest, go, pytest-benchmark, pytest-codspeed, asv,
    /// google-benchmark, catch2, jmh or vitest. Or what the command reports, such as lines
    #[arg(long, value_name = "NAME", value_parser = Named::parse)]
    pub format: Option<Named>,
    /// Add an argument to `cargo bench`, `go test -c`, mvn or the harness, as in
    /// --arg=--features=simd
    #[arg(long, allow_hyphen_values = true)]
    pub arg: Vec<String>,
    /// Hand this variable of yours on, beyond those that steer compilers; '*' is all
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
    /// The least time for which a harness measures each benchmark in each round [default: 250ms]
    #[arg(long, value_name = "DURATION", value_parser = checked(duration))]
    pub time: Option<String>,
    /// How many code layouts to time; 1 times the programs as they are built [default: 16]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::REPLICAS)))]
    pub replicas: Option<u32>,
    /// The most time for each side, unless an interval needs more [default: 1m, and 30m under a
    /// gate; less for a command]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub budget: Option<Duration>,
    #[command(flatten)]
    pub slice: Slice,
    /// Exit with 1 if a loss of more than this is proven, and with 5 unless that is ruled out
    #[arg(long, value_name = "LOSS", value_parser = Fraction::parse)]
    pub fail_beyond: Option<Fraction>,
    /// Time this command, in each side's built tree, in place of the project's benchmarks
    #[arg(last = true)]
    pub command: Vec<String>,
}

/// What `--format` names: a harness that oneknob drives, a format that it reads, or both.
#[derive(Clone, Copy)]
pub struct Named {
    pub harness: Option<&'static dyn Harness>,
    pub format: Option<Format>,
}

impl Named {
    fn parse(name: &str) -> Result<Named, String> {
        match (harnesses::named(name), Format::parse(name)) {
            (None, Err(why)) => {
                let others = harnesses::ALL
                    .iter()
                    .map(|it| it.name())
                    .filter(|it| Format::parse(it).is_err());
                Err(format!("{why}; or name one of {}", Vec::from_iter(others).join(", ")))
            }
            (harness, format) => Ok(Named { harness, format: format.ok() }),
        }
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match manifest::Duration::parse(text)? {
        manifest::Duration(0) => Err("write a time above 0, such as 10ms".to_owned()),
        manifest::Duration(nanoseconds) => Ok(Duration::from_nanos(nanoseconds)),
    }
}

/// Keeps a value as it was typed, for the manifest, once `parse` accepts it.
fn checked<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| parse(text).map(|_| text.to_owned())
}

impl Flags {
    /// A harness that has no build tool of its own can be paced through the user's command too.
    pub(super) fn harness_of_command(&self) -> Option<&'static dyn Harness> {
        self.reported_format()
            .and(self.format?.harness)
            .filter(|it| it.toolchain() == Toolchain::Other)
    }

    pub(super) fn reported_format(&self) -> Option<Format> {
        self.format?.format
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.build.as_ref().is_some_and(|script| script.trim().is_empty()) {
            refuse!("--build is empty"; help: "give it a script, as in --build 'make -j2'");
        }
        for (flag, pattern) in [("--filter", &self.filter), ("--exclude", &self.exclude)] {
            let Some(Err(error)) = pattern.as_deref().map(regex::Regex::new) else { continue };
            let error = error.to_string();
            let why = error.rsplit("error: ").next().unwrap_or_default();
            refuse!(
                "{flag} is no regular expression: {why}";
                help: "put a backslash before each of ( ) [ ] {{ }} * + ? that stands for itself"
            );
        }
        if self.slice.length.is_some() && (self.command.is_empty() || self.format.is_some()) {
            refuse!(
                "--slice is for a command that is timed as a whole, since a harness's clock would run on between slices";
                help: "leave it out, or give a command after `--` and no --format"
            );
        }
        if self.command.is_empty() {
            return Ok(());
        }
        if let Some(Named { harness: Some(harness), format: None }) = self.format {
            refuse!(
                "oneknob reads the results of {} only where it starts it", harness.title();
                help: "leave out the command, and give its arguments with --arg"
            );
        }
        let is_paced = self.harness_of_command().is_some();
        let idle = [
            ("--arg", !self.arg.is_empty()),
            ("--filter", self.filter.is_some() && !is_paced),
            ("--exclude", self.exclude.is_some() && !is_paced),
            ("--time", self.time.is_some() && !is_paced),
        ];
        if let Some((flag, _)) = idle.into_iter().find(|(_, is_idle)| *is_idle) {
            refuse!(
                "{flag} cannot reach a command of your own";
                help: "write the command's own flag after `--`, or leave the command out"
            );
        }
        Ok(())
    }
}
