//! Go's `testing` benchmarks.

mod build;
mod read;
mod run;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::records::Format;
use regex::Regex;

use crate::drive::{Build, Request, exactly};
use crate::interface::{Edit, Harness, Toolchain};
use crate::project::{Options, Suite, Tree, require};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};
use crate::source_text::squeezed;

pub struct Go;

impl Harness for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn title(&self) -> &'static str {
        "Go"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Go
    }

    fn parser(&self) -> &'static dyn Parser {
        &Go
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        path.ends_with("_test.go") && build::has_benchmark(&text())
    }

    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool {
        // A project from before modules is built as one module.
        let has_modules = || tree.files.iter().any(|it| Path::new(it).ends_with("go.mod"));
        (tree.nearest(path, "go.mod").is_some() || dir.is_empty() && !has_modules())
            && !path[dir.len()..].split('/').any(build::is_passed_over)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        let given =
            format!("{} {}", options.args.join(" "), std::env::var("GOFLAGS").unwrap_or_default());
        for path in suite.files.clone() {
            if let Some(tag) = unset_tag(&tree.text(&path), &given) {
                suite.leave_out(&path, format!("{path}, which needs --arg=-tags={tag}"), options);
            }
        }
        require("go")
    }

    fn build(&self, build: &Build) -> Result<()> {
        build::build(build)
    }

    fn run(&self, request: &Request) -> Result<()> {
        run::benchmarks(request)
    }

    fn arguments_for(&self, benchmark: &str) -> Vec<String> {
        let name = benchmark.find(".Benchmark").map_or(benchmark, |dot| &benchmark[dot + 1..]);
        // The last number is GOMAXPROCS.
        let bare = name.rsplit_once('-').filter(|(_, last)| last.parse::<u32>().is_ok());
        let levels = bare.map_or(name, |(name, _)| name).split('/').map(exactly);
        vec![format!("-test.bench={}", Vec::from_iter(levels).join("/"))]
    }

    fn is_benchmark_edit(&self, edit: &Edit) -> Option<bool> {
        edit.path.ends_with("_test.go").then(|| {
            let [old, new] = (edit.texts)().map(|text| without_go_tests(&text));
            edit.is_beside_benchmarks && old != new
        })
    }
}

impl Parser for Go {
    fn format(&self) -> Format {
        Format::Go
    }

    fn read(&self, files: &[PathBuf], _: &Log, out: &mut Collector) -> readings::Result<()> {
        read::read(files, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::Lines(&["Benchmark", "ok "])
    }

    fn help_if_silent(&self) -> &'static str {
        "run the tests with -bench (a test binary takes -test.bench), without -json"
    }

    fn check_failures(&self, log: &Log) -> readings::Result<()> {
        read::check_failures(log)
    }
}

/// Build tags that describe the platform or the compiler, or that choose between two implementations.
const USUAL_TAGS: &str = "386 aix amd64 android appengine arm arm64 asan cgo darwin dragonfly freebsd gc \
                       gccgo ignore illumos ios js linux loong64 mips mips64 mips64le mipsle msan \
                       netbsd noasm openbsd plan9 ppc64 ppc64le purego race riscv64 s390x solaris \
                       tinygo unix wasip1 wasm windows zos";

/// A build tag that a file needs, and that is not among the `given` flags.
fn unset_tag<'a>(source: &'a str, given: &str) -> Option<&'a str> {
    let needs = source.lines().find_map(|line| line.strip_prefix("//go:build "))?;
    needs.split("&&").map(str::trim).find(|tag| {
        tag.chars().all(|c| c.is_alphanumeric() || c == '_')
            && !USUAL_TAGS.split(' ').chain(given.split([' ', '=', ','])).any(|it| it == *tag)
    })
}

/// The benchmarks and helpers of a Go test file, as `gofmt` lays it out, without its package and imports.
fn without_go_tests(source: &str) -> String {
    static OTHERS: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?ms)^(?:func (?:Test|Example|Fuzz)\w*\((?:[tf] \*|\))|import\b|package\b)(?:[^\n]*[{(]\r?\n.*?^[})]|[^\n]*)";
        Regex::new(pattern).expect("a fixed pattern")
    });
    squeezed(&OTHERS.replace_all(source, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_go_helper_is_told_from_the_tests_around_it() {
        let source = "package p\nimport (\n\t\"a\"\n)\nfunc TestA(t *testing.T) {\n\tif x {\n\t}\n}\n\
                      func input() int {\n\treturn 1\n}\nfunc ExampleB() {}\nfunc TestMain(m *testing.M) {}\n";
        assert_eq!(without_go_tests(source), "funcinput()int{return1}funcTestMain(m*testing.M){}");
    }
}
