//! libtest's `#[bench]`, under cargo.

mod read;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::Format;

use crate::cargo;
use crate::drive::{Build, Request};
use crate::interface::{Edit, Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::readings::collect::Collector;
use crate::readings::log::Log;
use crate::readings::{self, Parser, Stdout};
use crate::source_text::{has_code, squeezed};

pub struct Libtest;

impl Harness for Libtest {
    fn name(&self) -> &'static str {
        "libtest"
    }

    fn title(&self) -> &'static str {
        "libtest"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Cargo
    }

    fn parser(&self) -> &'static dyn Parser {
        &Libtest
    }

    fn sign_in_program(&self) -> Option<&'static str> {
        Some("RUST_TEST_THREADS")
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        path.ends_with(".rs") && has_code(&text(), &["#[bench]"])
    }

    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool {
        cargo::takes(tree, dir, path)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        cargo::prepare(suite, tree, options)?;
        if options.has_time {
            refuse!("libtest's measuring time cannot be set"; help: "leave --time out");
        }
        let version = std::process::Command::new("rustc")
            .arg("-V")
            .current_dir(tree.path(&suite.dir))
            .output();
        if version.is_ok_and(|it| !String::from_utf8_lossy(&it.stdout).contains("-nightly")) {
            suite.env.push(("RUSTC_BOOTSTRAP", "1"));
            let remark = "Setting RUSTC_BOOTSTRAP=1, which lets a stable compiler take #[bench]";
            suite.remarks.push(remark.to_owned());
        }
        Ok(())
    }

    fn build(&self, build: &Build) -> Result<()> {
        cargo::build(build, self, |program, _| Ok(!run::listed(program)?.is_empty()))
    }

    fn run(&self, request: &Request) -> Result<()> {
        run::benchmarks(request)
    }

    fn arguments_for(&self, benchmark: &str) -> Vec<String> {
        vec![benchmark.to_owned()]
    }

    fn is_benchmark_edit(&self, edit: &Edit) -> Option<bool> {
        (edit.path.ends_with(".rs") && !edit.serves_benchmarks).then(|| {
            let [old, new] = (edit.texts)().map(|text| bench_functions(&text));
            old.iter().any(|function| !new.contains(function))
        })
    }

    fn fixed_seconds(&self) -> Option<[f64; 2]> {
        Some([0.3, 4.5])
    }

    fn count_in(&self, source: &str) -> usize {
        source.matches("#[bench]").count()
    }
}

impl Parser for Libtest {
    fn format(&self) -> Format {
        Format::Libtest
    }

    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> readings::Result<()> {
        read::read(files, log, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::Lines(&["running ", "test "])
    }

    fn help_if_silent(&self) -> &'static str {
        "give the test binary --bench, and check that its filter matches"
    }
}

/// Each `#[bench]` function, in a file that may also hold the code under test.
fn bench_functions(source: &str) -> Vec<String> {
    let function = |rest: &str| {
        let mut depth = 0;
        let end = rest.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == '}' && depth == 0
        });
        rest[..end.unwrap_or(rest.len())].to_owned()
    };
    squeezed(source).split("#[bench]").skip(1).map(function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bench_function_is_told_from_the_code_around_it() {
        let source = "fn f() { 1 }\n#[bench]\nfn b(b: &mut B) {\n  // why\n  b.iter(|| { f() })\n}\nfn g() {}";
        assert_eq!(bench_functions(source), ["fnb(b:&mutB){b.iter(||{f()})"]);
    }
}
