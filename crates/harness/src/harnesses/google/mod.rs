//! Google Benchmark, behind whatever builds it.

mod read;
mod run;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::records::{self, Format};

use crate::cpp;
use crate::drive::{Build, Request, exactly};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};
use crate::source_text::has_code;

pub struct GoogleBenchmark;

impl Harness for GoogleBenchmark {
    fn name(&self) -> &'static str {
        "google-benchmark"
    }

    fn title(&self) -> &'static str {
        "Google Benchmark"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Other
    }

    fn parser(&self) -> &'static dyn Parser {
        &GoogleBenchmark
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        cpp::is_source(path) && has_code(&text(), &["benchmark::State", "benchmark/benchmark.h"])
    }

    fn takes(&self, _: &Tree, _: &str, _: &str) -> bool {
        true
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        cpp::prepare(self.title(), suite, tree, options)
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
