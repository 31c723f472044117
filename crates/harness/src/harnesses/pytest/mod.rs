//! pytest-benchmark.

mod read;
mod run;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::privacy;
use oneknob_format::records::{self, Format, Invocation};
use oneknob_format::text::shell_word;

use crate::drive::{Build, Request};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree, on_path, upwards};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};

pub struct PytestBenchmark;

impl Harness for PytestBenchmark {
    fn title(&self) -> &'static str {
        "pytest-benchmark"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Python
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        path.ends_with(".py") && run::has_benchmark(path, &text())
    }

    fn takes(&self, tree: &Tree, dir: &str, _: &str) -> bool {
        dir.is_empty() || tree.is_python_project(dir)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, _: &Options) -> Result<()> {
        let python = interpreter(tree, &suite.dir)?;
        let shown = privacy::mask(&python.to_string_lossy());
        suite.remarks.push(format!(
            "Using {shown}, with coverage and xdist off; each side imports its own tree"
        ));
        (suite.interpreter, suite.boundary) = (Some(python), ", with coverage and xdist off");
        Ok(())
    }

    fn build(&self, build: &Build) -> Result<()> {
        run::build(build)
    }

    fn run(&self, request: &Request) -> Result<()> {
        run::benchmarks(request)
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

/// The first interpreter that has pytest-benchmark. It is asked for its own path, since a version
/// manager's shim would cost time in every visit.
fn interpreter(tree: &Tree, dir: &str) -> Result<PathBuf> {
    const QUESTION: &str = "import sys, importlib.util as u\nif u.find_spec('pytest_benchmark'): print(sys.executable)";
    let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
    let local = upwards(dir).flat_map(|dir| [".venv", "venv"].map(|it| tree.path(dir).join(it)));
    let environments = active.into_iter().chain(local).map(|dir| dir.join("bin/python"));
    let beside_pytest = on_path("pytest").and_then(|it| it.canonicalize().ok());
    let others = [
        on_path("python3"),
        on_path("python"),
        beside_pytest.map(|it| it.with_file_name("python3")),
    ];
    let answer = |python: PathBuf| {
        let mut ask = std::process::Command::new(python);
        ask.args(["-B", "-c", QUESTION])
            .current_dir(tree.path(dir))
            .stderr(std::process::Stdio::null());
        let answer = String::from_utf8(ask.output().ok()?.stdout).ok()?;
        Some(PathBuf::from(answer.lines().last()?))
    };
    match environments.chain(others.into_iter().flatten()).find_map(answer) {
        Some(python) => Ok(python),
        None => refuse!(
            "found no Python that has pytest-benchmark";
            help: "activate the project's environment, and `pip install pytest-benchmark` in it"
        ),
    }
}
