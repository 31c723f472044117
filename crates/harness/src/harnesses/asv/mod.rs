//! airspeed velocity's `time_` and `timeraw_` benchmarks, in the project's own environment.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::error::fail;
use regex::Regex;

use crate::drive::{Build, Program, Request, files_under, run};
use crate::interface::{Edit, Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::python_project::{self, Driver};
use crate::source_text::squeezed;

pub struct Asv;

const RUNNER: Driver =
    Driver { module: "asv_runner", package: "asv", script: include_str!("run_asv.py") };

impl Harness for Asv {
    fn name(&self) -> &'static str {
        "asv"
    }

    fn title(&self) -> &'static str {
        self.name()
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Python
    }

    fn defines(&self, path: &str, _: &dyn Fn() -> String) -> bool {
        is_configuration(path)
    }

    fn takes(&self, tree: &Tree, dir: &str, _: &str) -> bool {
        dir.is_empty() || tree.is_python_project(dir)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, _: &Options) -> Result<()> {
        suite.boundary = ", with the collector on";
        RUNNER.prepare(suite, tree)
    }

    fn build(&self, build: &Build) -> Result<()> {
        let mut dirs = Vec::new();
        for path in files_under(build.dir)?
            .iter()
            .filter(|it| is_configuration(it) && !it.contains("site-packages/"))
        {
            let text = std::fs::read(build.dir.join(path))?;
            dirs.push(
                Path::new(path)
                    .with_file_name("")
                    .join(benchmark_dir(&String::from_utf8_lossy(&text))),
            );
        }
        dirs.dedup();
        if dirs.is_empty() {
            fail!("this revision has no asv.conf.json");
        }
        let mut programs = Vec::new();
        for dir in dirs {
            if !build.dir.join(&dir).is_dir() {
                fail!("asv's benchmarks should be in `{}`, which is no directory", dir.display(); help: "set `benchmark_dir` in asv.conf.json");
            }
            let mut program = RUNNER.install(build)?;
            program.env.insert("ONEKNOB_PLACES".into(), dir.display().to_string());
            // Listing the benchmarks compiles all that they import.
            let mut list = python_project::command(&program, build.args)?;
            run(list.env_remove("PYTHONDONTWRITEBYTECODE").arg("--list"))?;
            programs.push(program);
        }
        Program::save(&programs)
    }

    fn run(&self, request: &Request) -> Result<()> {
        python_project::run(request)
    }

    fn is_benchmark_edit(&self, edit: &Edit) -> Option<bool> {
        let texts = (edit.path.ends_with(".py") && !edit.serves_benchmarks).then(edit.texts)?;
        let is_of_benchmarks =
            edit.path.contains("asv") && texts.iter().any(|it| it.contains("def time"));
        is_of_benchmarks.then(|| squeezed(&texts[0]) != squeezed(&texts[1]))
    }
}

fn is_configuration(path: &str) -> bool {
    matches!(path.rsplit('/').next(), Some("asv.conf.json" | "asv.conf.jsonc"))
}

/// The configuration is JSON with comments, in which the default often stands as one.
fn benchmark_dir(configuration: &str) -> &str {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""benchmark_dir"\s*:\s*"([^"]*)"|"(?:[^"\\\n]|\\.)*"|//.*|(?s:/\*.*?\*/)"#)
            .expect("a fixed pattern")
    });
    SETTING
        .captures_iter(configuration)
        .find_map(|found| found.get(1))
        .map_or("benchmarks", |it| it.as_str())
}

#[test]
fn a_directory_that_is_commented_out_is_not_the_benchmarks() {
    let start = r#"{"url": "https://h", // "benchmark_dir": "old",
                   /* "benchmark_dir": "older" */"#;
    assert_eq!(benchmark_dir(start), "benchmarks");
    assert_eq!(benchmark_dir(&format!(r#"{start} "benchmark_dir": "timings"}}"#)), "timings");
}
