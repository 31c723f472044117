//! JMH, under Maven.

mod build;
mod read;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::records::Format;

use crate::drive::{Build, Request};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree, require};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};
use crate::source_text::has_code;

pub struct Jmh;

impl Harness for Jmh {
    fn name(&self) -> &'static str {
        "jmh"
    }

    fn title(&self) -> &'static str {
        "JMH"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Maven
    }

    fn parser(&self) -> &'static dyn Parser {
        &Jmh
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        [".java", ".kt", ".scala"].iter().any(|ending| path.ends_with(ending))
            && has_code(&text(), &["org.openjdk.jmh.annotations"])
    }

    /// Only the topmost project builds the modules that its benchmarks depend on.
    fn takes(&self, tree: &Tree, dir: &str, _: &str) -> bool {
        let above = dir.strip_suffix('/').and_then(|dir| tree.nearest(dir, "pom.xml"));
        tree.path(dir).join("pom.xml").is_file() && above.is_none()
    }

    fn prepare(&self, suite: &mut Suite, _: &Tree, _: &Options) -> Result<()> {
        suite.boundary = ", in a new JVM for each visit";
        suite.remarks.push(format!(
            "Each visit starts a JVM, warms it up for {} times --time, and measures for {} times",
            run::WARM_UP_FACTOR,
            run::MEASURING_FACTOR
        ));
        require("mvn").and_then(|()| require("java"))
    }

    fn build(&self, build: &Build) -> Result<()> {
        build::build(build)
    }

    fn run(&self, request: &Request) -> Result<()> {
        run::benchmarks(request)
    }
}

impl Parser for Jmh {
    fn format(&self) -> Format {
        Format::Jmh
    }

    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> readings::Result<()> {
        read::read(files, log, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::JsonOrReport
    }

    fn help_if_silent(&self) -> &'static str {
        "run JMH with -rf json, and name any -rff in `readings`"
    }

    fn check_failures(&self, log: &Log) -> readings::Result<()> {
        read::check_failures(log)
    }

    fn usual_file(&self) -> Option<&'static str> {
        Some("jmh-result.json")
    }
}
