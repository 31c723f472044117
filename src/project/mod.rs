//! A study of a project's revisions, from what its checkout holds and a few flags.
//!
//! [`Project::find`] looks at the checkout, which is only read. [`Project::manifest`] then writes the
//! manifest for any revisions of it.

mod base;
mod build;
mod checkout;
mod command;
mod detect;
mod edits;
mod flags;
mod left_out;
mod range;
mod study;
mod variables;

pub use base::Base;
pub use checkout::Checkout;
pub use flags::{Flags, duration};
pub use range::Range;
pub use study::{REVISION, Side, make_paths_relative};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::Format;

/// The harnesses whose benchmarks oneknob finds, builds and paces itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Harness {
    Criterion,
    Libtest,
    Go,
    PytestBenchmark,
    GoogleBenchmark,
}

impl Harness {
    const ALL: [Harness; 5] = [
        Harness::Criterion,
        Harness::Libtest,
        Harness::Go,
        Harness::PytestBenchmark,
        Harness::GoogleBenchmark,
    ];

    fn format(self) -> Format {
        match self {
            Harness::Criterion => Format::Criterion,
            Harness::Libtest => Format::Libtest,
            Harness::Go => Format::Go,
            Harness::PytestBenchmark => Format::PytestBenchmark,
            Harness::GoogleBenchmark => Format::GoogleBenchmark,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Harness::Criterion => "Criterion",
            Harness::Libtest => "libtest",
            Harness::Go => "Go",
            Harness::PytestBenchmark => "pytest-benchmark",
            Harness::GoogleBenchmark => "Google Benchmark",
        }
    }

    fn is_cargos(self) -> bool {
        matches!(self, Harness::Criterion | Harness::Libtest)
    }
}

pub struct Project {
    pub checkout: Checkout,
    flags: Flags,
    /// `None` where the flags name a command.
    suite: Option<detect::Suite>,
}

impl Project {
    /// Refuses flags that do not fit together, and a project with nothing to time.
    pub fn find(checkout: Checkout, flags: Flags) -> Result<Project> {
        flags.validate()?;
        let harness = Harness::ALL.into_iter().find(|it| Some(it.format()) == flags.format);
        let suite = match (flags.command.is_empty(), flags.format, harness) {
            (false, ..) => None,
            (true, Some(format), None) => refuse!(
                "oneknob cannot find benchmarks in the format `{format}` by itself";
                help: "name the command that reports them after `--`"
            ),
            (true, ..) => Some(detect::suite(&checkout, &flags, harness)?),
        };
        Ok(Project { checkout, flags, suite })
    }

    pub fn filter(&self) -> Option<&str> {
        self.flags.filter.as_deref()
    }

    /// What was found and what will run, a sentence or two each.
    pub fn summary(&self) -> Vec<String> {
        let built =
            self.flags.build.iter().map(|build| format!("Building each side with: {build}"));
        let Some(suite) = &self.suite else {
            let words =
                self.flags.command.iter().map(|word| oneknob_format::text::shell_word(word));
            let timed = format!("Timing in each side's tree: {}", Vec::from_iter(words).join(" "));
            return built.chain([timed]).collect();
        };
        let found = format!(
            "Found {} benchmarks in {}",
            suite.harness.title(),
            edits::some_of(&suite.files)
        );
        let lines = [found].into_iter().chain(suite.remarks.iter().cloned());
        let lines = lines.chain(suite.left_out.iter().map(|what| format!("Leaving out {what}")));
        lines.chain(built).chain([self.pace(suite)]).collect()
    }
}
