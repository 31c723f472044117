//! Catch2's `BENCHMARK`, behind whatever builds it.
//!
//! Catch2 can neither pick one benchmark of a test case nor give each a length of its own. So in the
//! copy of a project its macros give way to those of `catch2.hpp`, which time with Catch2's chronometer.

mod list;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use oneknob_format::error::fail;
use regex::{Captures, Regex};

use crate::cpp;
use crate::drive::{
    Build, DIRECTORY, Program, Request, cannot_start, check, edit_sources, files_under,
    least_calls, report, run,
};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};

pub struct Catch2;

/// Names the file to which a program adds the id, total time and calls of each benchmark.
const RESULTS: &str = "ONEKNOB_CATCH2_RESULTS";
/// Names the file that lists the benchmarks to time. Without it, each is only called once.
const WANTED: &str = "ONEKNOB_CATCH2_WANTED";
const HEADER: &str = ".oneknob/catch2.hpp";
const USE_OF_OURS: &str = "ONEKNOB_BENCHMARK";

impl Harness for Catch2 {
    fn name(&self) -> &'static str {
        "catch2"
    }

    fn title(&self) -> &'static str {
        "Catch2"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Other
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        cpp::is_source(path) && with_our_macros(&text(), false).is_some()
    }

    fn takes(&self, _: &Tree, _: &str, _: &str) -> bool {
        true
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        suite.boundary = ", paced by oneknob";
        cpp::prepare(self.title(), suite, tree, options)
    }

    fn before_build(&self) -> Option<fn() -> Result<()>> {
        Some(replace_macros)
    }

    fn build(&self, build: &Build) -> Result<()> {
        let mut programs = cpp::programs_with(&[RESULTS], build)?;
        let tests = tests_with_benchmarks()?;
        for program in &mut programs {
            let report = tempfile::NamedTempFile::new()?;
            let mut listing = command(program, &tests)?;
            listing.args([
                "--filenames-as-tags",
                "--benchmark-samples=1",
                "--benchmark-no-analysis",
            ]);
            // A test that fails here is named by the benchmarks that it does not reach.
            listing.args(["--reporter=xml", "--out"]).arg(report.path());
            let status = listing.status().with_context(|| cannot_start(&listing))?;
            let report = String::from_utf8_lossy(&fs::read(&report)?).into_owned();
            if !report.contains("</Catch") {
                check(&listing, status)?;
            }
            list::fill(program, &report, &fs::read(&program.path)?);
        }
        if programs
            .iter()
            .all(|program| program.benchmarks.is_empty() && program.left_out.is_empty())
        {
            fail!(
                "the build made no program that runs a BENCHMARK of Catch2's";
                help: "have --build make the tests, with whatever option turns their benchmarks on"
            );
        }
        Program::tell_namesakes_apart(&mut programs, |program| program.path.display().to_string());
        Program::save(&programs)
    }

    fn run(&self, request: &Request) -> Result<()> {
        for program in request.programs()? {
            let mut by_test: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
            for name in request.among(program.benchmarks.keys())? {
                by_test.entry(&program.benchmarks[name][0]).or_default().push(name);
            }
            for (test, names) in by_test {
                time(&program, test, &names, request)?;
            }
        }
        Ok(())
    }
}

/// The source with oneknob's macros in place of Catch2's, if it uses any. In a project that is known to
/// use Catch2, so does a macro of the project's own that has `BENCHMARK` in it.
fn with_our_macros(source: &str, is_known: bool) -> Option<String> {
    static MACRO: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"//.*|#\s*define\s+\w+|\b(?:CATCH_)?BENCHMARK(?<rest>(?:_ADVANCED)?\s*\(\s*"?)"#,
        )
        .expect("a fixed pattern")
    });
    // Google Benchmark has a macro of that name too, and a project may hold Catch2 itself.
    if !source.contains("BENCHMARK") || source.contains("INTERNAL_CATCH_BENCHMARK") {
        return None;
    }
    let is_googles =
        source.contains("benchmark::State") || source.contains("benchmark/benchmark.h");
    let is_wrapper =
        is_known && source.lines().any(|it| it.contains("#define") && it.contains(" BENCHMARK"));
    let signs = ["catch2/", "catch.hpp", "catch_amalgamated", "TEST_CASE"];
    let is_catch2s = !is_googles && (is_wrapper || signs.iter().any(|it| source.contains(it)));
    let edited = MACRO.replace_all(source, |found: &Captures| match found.name("rest") {
        Some(rest) if is_catch2s || rest.as_str().ends_with('"') => {
            [USE_OF_OURS, rest.as_str()].concat()
        }
        _ => found[0].to_owned(),
    });
    (edited != source).then(|| edited.into_owned())
}

fn replace_macros() -> Result<()> {
    fs::create_dir_all(DIRECTORY)?;
    fs::write(HEADER, include_str!("catch2.hpp"))?;
    edit_sources(
        ".".as_ref(),
        &[cpp::ENDINGS, &[".inc", ".inl", ".ipp"]].concat(),
        |path, source| {
            let source = source.trim_start_matches('\u{feff}');
            let includes_part = source.contains("TEST_CASE")
                && [".inc\"", ".inl\"", ".ipp\""].iter().any(|it| source.contains(it));
            let edited =
                with_our_macros(source, true).or(includes_part.then(|| source.to_owned()))?;
            // Such a file is often included inside a function, after the header.
            if !cpp::is_source(&path.to_string_lossy()) {
                return Some(edited);
            }
            let up = "../".repeat(path.iter().filter(|part| *part != ".").count() - 1);
            Some(format!("#include \"{up}{HEADER}\"\n#line 1\n{edited}"))
        },
    )
}

/// Matches each test, hidden or not, that is tagged as a benchmark or lies in a file with one. Where
/// a header has one, that may be any test.
fn tests_with_benchmarks() -> Result<String> {
    let mut tags = vec!["[!benchmark]".to_owned(), "[benchmark]".to_owned()];
    for path in files_under(".".as_ref())?.iter().filter(|path| cpp::is_source(path)).map(Path::new)
    {
        if fs::read_to_string(path).is_ok_and(|source| source.contains(HEADER)) {
            let is_header =
                path.extension().is_some_and(|it| it.as_encoded_bytes().starts_with(b"h"));
            let stem = path.file_stem().unwrap_or_default().display();
            tags.push(if is_header { "~[.]".to_owned() } else { format!("[#{stem}]") });
        }
    }
    Ok(tags.join(","))
}

/// A fixed seed and order give both sides the same generated inputs.
fn command(program: &Program, tests: &str) -> Result<Command> {
    let mut command = program.command()?;
    command.args([tests, "--order", "decl", "--rng-seed", "1"]);
    Ok(command)
}

fn time(program: &Program, test: &str, names: &[&String], request: &Request) -> Result<()> {
    let (wanted, results) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let id = |name: &str| &program.benchmarks[name][1];
    let line = |name: &&String| {
        let time = request.time_of(name);
        format!("{} {} {}\n", time.as_nanos(), least_calls(time), id(name))
    };
    fs::write(&wanted, String::from_iter(names.iter().map(line)))?;
    let escape = |c: char| r#"\,[]~""#.contains(c).then_some('\\').into_iter().chain([c]);
    let spec = String::from_iter(test.chars().flat_map(escape));
    // A name that starts with a dash would be taken for a flag.
    let spec = if spec.starts_with('-') { format!("\\{spec}") } else { spec };
    let mut command = command(program, &spec)?;
    run(command.env(WANTED, wanted.path()).env(RESULTS, results.path()).args(request.args))?;
    let results = String::from_utf8_lossy(&fs::read(&results)?).into_owned();
    for name in names {
        let mean = |line: &str| {
            let (total, calls) =
                line.strip_prefix(id(name))?.strip_prefix('\t')?.split_once('\t')?;
            Some(total.parse::<f64>().ok()? / calls.parse::<f64>().ok()?)
        };
        match results.lines().find_map(mean).filter(|it| it.is_finite() && *it > 0.0) {
            Some(nanoseconds) => report(name, "time", nanoseconds, "ns")?,
            None => request.leave_out(name, "its test did not reach it, or it measured nothing"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_uses_of_catch2s_macros_are_replaced() {
        let source = "TEST_CASE() { // BENCHMARK(\"a\")\n BENCHMARK (name) {}; CATCH_BENCHMARK_ADVANCED(\"b\")";
        assert_eq!(
            with_our_macros(source, true).unwrap(),
            "TEST_CASE() { // BENCHMARK(\"a\")\n ONEKNOB_BENCHMARK (name) {}; ONEKNOB_BENCHMARK_ADVANCED(\"b\")"
        );
        assert_eq!(with_our_macros("BENCHMARK(googles)->Arg(1);", true), None);
        assert_eq!(
            with_our_macros("#include <catch.hpp>\n#define BENCHMARK(x) if (0)", true),
            None
        );
    }
}
