//! Google Benchmark, behind whatever builds it.

mod read;
mod run;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::{self, Format};
use oneknob_format::text::{shell_word, some_of};

use crate::drive::{Build, Request, exactly};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree, upwards};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};
use crate::source_text::has_code;

pub struct GoogleBenchmark;

impl Harness for GoogleBenchmark {
    fn title(&self) -> &'static str {
        "Google Benchmark"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Other
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        [".cc", ".cpp", ".cxx", ".C", ".cu", ".h", ".hpp"]
            .iter()
            .any(|ending| path.ends_with(ending))
            && has_code(&text(), &["benchmark::State", "benchmark/benchmark.h"])
    }

    fn takes(&self, _: &Tree, _: &str, _: &str) -> bool {
        true
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        if !options.has_build {
            let own = own_cmake_project(suite, tree);
            let from = own.map(|dir| format!("-S {} ", shell_word(dir))).unwrap_or_default();
            let build = format!("cmake {from}-B b -DCMAKE_BUILD_TYPE=Release && cmake --build b");
            refuse!(
                "found Google Benchmark in {}, but not how to build it", some_of(&suite.files, 3);
                help: "give the build, as in --build {}", shell_word(&build)
            );
        }
        suite.dir = tree.here.to_owned();
        Ok(())
    }

    fn build(&self, build: &Build) -> Result<()> {
        run::build(build)
    }

    fn run(&self, request: &Request) -> Result<()> {
        run::benchmarks(request)
    }

    fn arguments_for(&self, benchmark: &str) -> Vec<String> {
        vec![format!("--benchmark_filter={}", exactly(benchmark))]
    }
}

/// The directory of the benchmarks, from the user's, if they are a project that no other one adds.
fn own_cmake_project<'a>(suite: &'a Suite, tree: &Tree) -> Option<&'a str> {
    let has_call = |dir: &str, call: &str, argument: &str| {
        let text = tree.text(&format!("{dir}CMakeLists.txt")).to_lowercase().replace(' ', "");
        text.lines().any(|line| line.starts_with(call) && line.contains(&argument.to_lowercase()))
    };
    let own =
        suite.files.iter().find_map(|it| upwards(it).find(|dir| has_call(dir, "project(", "")));
    let own = own?.strip_suffix('/')?;
    let name = own.rsplit('/').next()?;
    let is_added = upwards(own).any(|dir| has_call(dir, "add_subdirectory(", name));
    own.strip_prefix(tree.here).filter(|_| !is_added)
}

impl Parser for GoogleBenchmark {
    fn format(&self) -> Format {
        Format::GoogleBenchmark
    }

    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> readings::Result<()> {
        read::read(files, log, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::JsonOrReport
    }

    fn help_if_silent(&self) -> &'static str {
        "check that --benchmark_filter matches, and name any --benchmark_out in `readings`"
    }

    fn steering(&self, _: &records::Command, readings: &Path) -> Vec<(&'static str, OsString)> {
        vec![("BENCHMARK_OUT", readings.into()), ("BENCHMARK_OUT_FORMAT", "json".into())]
    }
}
