//! pytest-benchmark.

mod read;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::records::{self, Format, Invocation};
use oneknob_format::text::shell_word;

use crate::drive::{Build, Request};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::python_project::{self, Driver, pytest};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};

pub struct PytestBenchmark;

const PLUGIN: Driver = Driver {
    module: "pytest_benchmark",
    package: "pytest-benchmark",
    script: include_str!("run_pytest.py"),
};

impl Harness for PytestBenchmark {
    fn name(&self) -> &'static str {
        "pytest-benchmark"
    }

    fn title(&self) -> &'static str {
        "pytest-benchmark"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Python
    }

    fn parser(&self) -> &'static dyn Parser {
        &PytestBenchmark
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        path.ends_with(".py") && pytest::takes_fixture(path, &text())
    }

    fn takes(&self, tree: &Tree, dir: &str, _: &str) -> bool {
        dir.is_empty() || tree.is_python_project(dir)
    }

    fn is_installed(&self, tree: &Tree, dir: &str) -> bool {
        PLUGIN.interpreter(tree, dir).is_ok()
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, _: &Options) -> Result<()> {
        pytest::prepare(suite, tree, &PLUGIN)
    }

    fn build(&self, build: &Build) -> Result<()> {
        pytest::build(build, &PLUGIN, pytest::takes_fixture)
    }

    fn run(&self, request: &Request) -> Result<()> {
        python_project::run(request)
    }

    fn arguments_for(&self, benchmark: &str) -> Vec<String> {
        vec!["-k".to_owned(), benchmark.rsplit("::").next().unwrap_or(benchmark).to_owned()]
    }
}

impl Parser for PytestBenchmark {
    fn format(&self) -> Format {
        Format::PytestBenchmark
    }

    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> readings::Result<()> {
        read::read(files, log, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::JsonOrReport
    }

    fn help_if_silent(&self) -> &'static str {
        "select a test that uses the benchmark fixture, and name any --benchmark-json in `readings`"
    }

    fn check_failures(&self, log: &Log) -> readings::Result<()> {
        read::check_failures(log)
    }

    fn steering(
        &self,
        command: &records::Command,
        readings: &Path,
    ) -> Vec<(&'static str, OsString)> {
        let word = |path: &Path| shell_word(&path.to_string_lossy()).into_owned();
        let dir = readings.parent().unwrap_or(readings);
        // A cache and a directory for saved runs would otherwise appear in the frozen source. The
        // `tmp` beside the readings is emptied for each run, so no arm finds what another has cached. With the
        // cache turned off, `cache_dir` is unknown, which strict settings make an error. Those
        // of a project's files are overridden here, and those of a command line cannot be.
        let cache = match mentions(command, "no:cacheprovider") {
            true => String::new(),
            false => format!(
                "-o cache_dir={} -o strict_config=false -W 'ignore:Unknown config option' ",
                word(&dir.join("tmp/pytest-cache"))
            ),
        };
        let options = format!(
            "{cache}--benchmark-storage=file://{} --benchmark-json={}",
            word(dir),
            word(readings)
        );
        vec![("PYTEST_ADDOPTS", options.into())]
    }
}

fn mentions(command: &records::Command, text: &str) -> bool {
    match &command.run {
        Invocation::Argv(words) => words.iter().any(|word| word.to_string().contains(text)),
        Invocation::Shell { script, .. } => script.contains(text),
    }
}
