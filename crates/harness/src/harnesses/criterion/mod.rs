//! Criterion, under cargo.

mod read;
mod run;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::records::{self, Format};

use crate::cargo;
use crate::drive::{Build, Request, exactly};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};
use crate::source_text::has_code;

pub struct Criterion;

impl Harness for Criterion {
    fn name(&self) -> &'static str {
        "criterion"
    }

    fn title(&self) -> &'static str {
        "Criterion"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Cargo
    }

    fn parser(&self) -> &'static dyn Parser {
        &Criterion
    }

    fn sign_in_program(&self) -> Option<&'static str> {
        Some("CRITERION_HOME")
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        let signs = ["criterion_main!", "criterion::Criterion", "criterion::{", "criterion::*"];
        path.ends_with(".rs") && has_code(&text(), &signs)
    }

    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool {
        cargo::takes(tree, dir, path)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        cargo::prepare_bench_targets(suite, tree, options)
    }

    fn build(&self, build: &Build) -> Result<()> {
        run::let_visits_set_group_times(build)?;
        cargo::build(build, self, |_, _| Ok(true))
    }

    fn run(&self, request: &Request) -> Result<()> {
        run::benchmarks(request)
    }

    fn arguments_for(&self, benchmark: &str) -> Vec<String> {
        vec![exactly(benchmark)]
    }
}

impl Parser for Criterion {
    fn format(&self) -> Format {
        Format::Criterion
    }

    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> readings::Result<()> {
        read::read(files, log, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::Report
    }

    fn help_if_silent(&self) -> &'static str {
        "give the benchmark binary --bench, and check that its filter matches"
    }

    fn check_failures(&self, log: &Log) -> readings::Result<()> {
        read::check_failures(log)
    }

    fn steering(&self, _: &records::Command, readings: &Path) -> Vec<(&'static str, OsString)> {
        vec![("CRITERION_HOME", readings.into())]
    }

    fn is_result(&self, file: &Path) -> bool {
        file.ends_with("new/sample.json")
    }

    fn complete(
        &self,
        files: Vec<PathBuf>,
        readings: &Path,
        log: &Log,
    ) -> readings::Result<Vec<PathBuf>> {
        read::check_fresh(&files, readings, log).map(|()| read::with_names(files))
    }

    fn joined(&self, files: &[PathBuf]) -> readings::Result<Option<String>> {
        read::joined(files).map(Some)
    }
}
