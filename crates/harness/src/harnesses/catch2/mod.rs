//! Catch2's `BENCHMARK`, behind whatever builds it.
//!
//! Catch2 can neither pick one benchmark of a test case nor give each a length of its own. So in the
//! copy of a project its macros give way to those of `catch2.hpp`, which time with Catch2's chronometer.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::error::fail;
use regex::{Captures, Regex};

use crate::cpp;
use crate::drive::{
    Build, DIRECTORY, Program, Request, edit_sources, files_under, least_calls, quietly, report,
    run,
};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};

pub struct Catch2;

/// Names the file to which a program adds a line for each benchmark that it meets.
const RESULTS: &str = "ONEKNOB_CATCH2_RESULTS";
/// Names the file that lists the benchmarks to time. Without it, each is only called once.
const WANTED: &str = "ONEKNOB_CATCH2_WANTED";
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
        cpp::is_source(path) && with_our_macros(&text()).is_some()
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
            // Catch2 fails where no test matches, and then nothing is listed.
            let results = tempfile::NamedTempFile::new()?;
            let ran = quietly(command(program, &tests, results.path())?.arg("--filenames-as-tags"));
            let met = lines_of(results.path())?;
            if !met.is_empty() {
                ran?;
            }
            program.benchmarks = met.into_iter().map(|it| (it.name, vec![it.test])).collect();
        }
        programs.retain(|program| !program.benchmarks.is_empty());
        if programs.is_empty() {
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

/// The source with oneknob's macros in place of Catch2's, if it uses any.
fn with_our_macros(source: &str) -> Option<String> {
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
    let is_catch2s = ["catch2/", "catch.hpp", "catch_amalgamated", "TEST_CASE"]
        .iter()
        .any(|it| source.contains(it))
        && !source.contains("benchmark::State");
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
    fs::write(Path::new(DIRECTORY).join("catch2.hpp"), include_str!("catch2.hpp"))?;
    edit_sources(".".as_ref(), cpp::ENDINGS, |path, source| {
        let edited = with_our_macros(source.trim_start_matches('\u{feff}'))?;
        let up = "../".repeat(path.iter().filter(|part| *part != ".").count() - 1);
        Some(format!("#include \"{up}{DIRECTORY}/catch2.hpp\"\n#line 1\n{edited}"))
    })
}

/// Matches each test, hidden or not, that is tagged as a benchmark or lies in a file with one. Where
/// a header has one, that may be any test.
fn tests_with_benchmarks() -> Result<String> {
    let mut tags = vec!["[!benchmark]".to_owned(), "[benchmark]".to_owned()];
    for path in files_under(".".as_ref())?.iter().filter(|path| cpp::is_source(path)).map(Path::new)
    {
        if fs::read_to_string(path).is_ok_and(|source| source.contains(USE_OF_OURS)) {
            let is_header =
                path.extension().is_some_and(|it| it.as_encoded_bytes().starts_with(b"h"));
            let stem = path.file_stem().unwrap_or_default().display();
            tags.push(if is_header { "~[.]".to_owned() } else { format!("[#{stem}]") });
        }
    }
    Ok(tags.join(","))
}

/// A fixed seed and order give both sides the same generated inputs, and so the same names.
fn command(program: &Program, tests: &str, results: &Path) -> Result<Command> {
    let mut command = program.command()?;
    command.args([tests, "--order", "decl", "--rng-seed", "1"]).env(RESULTS, results);
    Ok(command)
}

fn time(program: &Program, test: &str, names: &[&String], request: &Request) -> Result<()> {
    let (wanted, results) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let line = |name: &&String| {
        let time = request.time_of(name);
        format!("{} {} {}\n", time.as_nanos(), least_calls(time), program.own_name(name))
    };
    fs::write(&wanted, String::from_iter(names.iter().map(line)))?;
    let escape = |c: char| r#"\,[]~""#.contains(c).then_some('\\').into_iter().chain([c]);
    let spec = String::from_iter(test.chars().flat_map(escape));
    // A name that starts with a dash would be taken for a flag.
    let spec = if spec.starts_with('-') { format!("\\{spec}") } else { spec };
    run(command(program, &spec, results.path())?.env(WANTED, wanted.path()).args(request.args))?;
    let met = lines_of(results.path())?;
    for name in names {
        match met.iter().find(|it| it.name == program.own_name(name)).and_then(|it| it.nanoseconds)
        {
            Some(nanoseconds) => report(name, "time", nanoseconds, "ns")?,
            None => request.leave_out(name, "its test did not reach it, or it measured nothing"),
        }
    }
    Ok(())
}

/// A benchmark that a program has met.
struct Met {
    test: String,
    name: String,
    nanoseconds: Option<f64>,
}

fn lines_of(results: &Path) -> Result<Vec<Met>> {
    let met = |line: &str| {
        let [test, name, total, calls] = Vec::from_iter(line.split('\t')).try_into().ok()?;
        let nanoseconds = Some(total.parse::<f64>().ok()? / calls.parse::<f64>().ok()?);
        let nanoseconds = nanoseconds.filter(|it| it.is_finite() && *it > 0.0);
        Some(Met { test: test.to_owned(), name: name.to_owned(), nanoseconds })
    };
    Ok(String::from_utf8_lossy(&fs::read(results)?).lines().filter_map(met).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_uses_of_catch2s_macros_are_replaced() {
        let source = "TEST_CASE() { // BENCHMARK(\"a\")\n BENCHMARK (name) {}; CATCH_BENCHMARK_ADVANCED(\"b\")";
        assert_eq!(
            with_our_macros(source).unwrap(),
            "TEST_CASE() { // BENCHMARK(\"a\")\n ONEKNOB_BENCHMARK (name) {}; ONEKNOB_BENCHMARK_ADVANCED(\"b\")"
        );
        assert_eq!(with_our_macros("BENCHMARK(googles)->Arg(1);"), None);
        assert_eq!(with_our_macros("#include <catch.hpp>\n#define BENCHMARK(x) if (0)"), None);
    }
}
