//! pytest-codspeed: tests that take its fixture, and those that bear its mark.

use anyhow::Result;

use crate::drive::{Build, Request};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::python_project::{self, Driver, pytest};

pub struct PytestCodspeed;

const PLUGIN: Driver = Driver {
    module: "pytest_codspeed",
    package: "pytest-codspeed",
    script: include_str!("run_codspeed.py"),
};

impl Harness for PytestCodspeed {
    fn name(&self) -> &'static str {
        "pytest-codspeed"
    }

    fn title(&self) -> &'static str {
        self.name()
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Python
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        path.ends_with(".py") && has_benchmark(path, &text())
    }

    /// pytest-benchmark has a fixture and a mark of the same name, so the project must name this plugin.
    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool {
        let is_list_of_needs = |path: &&String| {
            let name = path.rsplit('/').next().unwrap_or(path);
            ["pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "noxfile.py"].contains(&name)
                || path.contains("requirements")
                || path.starts_with(".github/workflows/")
        };
        let lists = tree.files.iter().filter(is_list_of_needs).map(String::as_str);
        (dir.is_empty() || tree.is_python_project(dir))
            && [path].into_iter().chain(lists).any(|path| tree.text(path).contains("codspeed"))
    }

    fn is_installed(&self, tree: &Tree, dir: &str) -> bool {
        PLUGIN.interpreter(tree, dir).is_ok()
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, _: &Options) -> Result<()> {
        pytest::prepare(suite, tree, &PLUGIN)
    }

    fn build(&self, build: &Build) -> Result<()> {
        pytest::build(build, &PLUGIN, has_benchmark)
    }

    fn run(&self, request: &Request) -> Result<()> {
        python_project::run(request)
    }
}

fn has_benchmark(path: &str, source: &str) -> bool {
    let source = source.replace("codspeed_benchmark", "benchmark");
    source.contains("mark.benchmark") || pytest::takes_fixture(path, &source)
}
