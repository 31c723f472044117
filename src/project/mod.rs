//! A study of a project's revisions, from what its checkout holds and a few flags.
//!
//! [`Project::find`] looks at the checkout, which is only read. [`Project::manifest`] then writes the
//! manifest for any revisions of it.

mod base;
mod build;
mod checkout;
mod command;
mod edits;
mod failure;
mod flags;
mod parts;
mod python;
mod range;
mod study;
mod variables;

pub use base::Base;
pub use build::{adopt, repoint};
pub use checkout::Checkout;
pub use flags::{Flags, duration};
pub use range::Range;
pub use study::{REVISION, Side, make_paths_relative, take_patch};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::text::some_of;
use oneknob_harness::project::{Options, Suite};
use oneknob_harness::{Harness, Toolchain, detect};

pub struct Project {
    pub checkout: Checkout,
    /// Every side is built with the head's version of the benchmarks.
    pub adopts_benchmarks: bool,
    flags: Flags,
    /// The one that `oneknob harness` paces: the suite's, or that of the user's command.
    harness: Option<&'static dyn Harness>,
    /// `None` where the flags name a command.
    suite: Option<Suite>,
}

impl Project {
    /// Refuses flags that do not fit together, and a project with nothing to time.
    pub fn find(checkout: Checkout, flags: Flags) -> Result<Project> {
        flags.validate()?;
        if !flags.command.is_empty() {
            return Ok(Project {
                checkout,
                adopts_benchmarks: false,
                harness: flags.harness_of_command(),
                flags,
                suite: None,
            });
        }
        let wanted = flags.format.and_then(|it| it.harness);
        if let (Some(format), None) = (flags.reported_format(), wanted) {
            refuse!(
                "oneknob cannot find benchmarks in the format `{format}` by itself";
                help: "name the command that reports them after `--`"
            );
        }
        let options = Options {
            args: &flags.arg,
            exclude: flags.exclude.as_deref(),
            has_build: flags.build.is_some(),
            has_time: flags.time.is_some(),
        };
        let (harness, suite) = detect::suite(&checkout.tree(), &options, wanted)?;
        Ok(Project {
            checkout,
            adopts_benchmarks: false,
            flags,
            harness: Some(harness),
            suite: Some(suite),
        })
    }

    /// That of the suite, where there is one.
    fn toolchain(&self) -> Option<Toolchain> {
        self.suite.as_ref().and(self.harness).map(Harness::toolchain)
    }

    /// Whether the study's builds use a toolchain, or run a script of the user's that may.
    fn may_build_with(&self, toolchain: Toolchain) -> bool {
        self.toolchain() == Some(toolchain) || self.flags.build.is_some()
    }

    /// Whether a trace can tell what a change leaves untouched. JMH's processes talk through a socket,
    /// which a trace must doubt.
    pub fn can_be_traced(&self) -> bool {
        self.toolchain() != Some(Toolchain::Maven)
    }

    /// What was found and what will run, a sentence or two each.
    pub fn summary(&self) -> Vec<String> {
        let built =
            self.flags.build.iter().map(|build| format!("Building each side with: {build}"));
        let Some((suite, harness)) = self.suite.as_ref().zip(self.harness) else {
            let words =
                self.flags.command.iter().map(|word| oneknob_format::text::shell_word(word));
            let timed = format!("Timing in each side's tree: {}", Vec::from_iter(words).join(" "));
            return built.chain([timed]).collect();
        };
        let found = format!("Found {} benchmarks in {}", harness.title(), some_of(&suite.files, 3));
        let lines = [found].into_iter().chain(suite.remarks.iter().cloned());
        let lines = lines.chain(suite.left_out.iter().map(|what| format!("Leaving out {what}")));
        lines.chain(built).chain([self.pace(harness, suite)]).collect()
    }
}
