//! pytest-benchmark, started by `run_pytest.py`. The first of the arguments is the interpreter.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use oneknob_format::error::{fail, refuse};
use regex::Regex;

use crate::drive::{
    Build, DIRECTORY, MODULES, Program, Request, any_of, cannot_start, files_under, run, seconds,
    tool,
};
use crate::readings::LEFT_OUT;

const SCRIPT: &str = ".oneknob/run_pytest.py";
/// The script and what it imports, by their paths under [`DIRECTORY`].
const SOURCES: [(&str, &str); 6] = [
    ("oneknob_reach.py", include_str!("oneknob_reach.py")),
    ("run_pytest.py", include_str!("run_pytest.py")),
    ("oneknob_tree.py", include_str!("oneknob_tree.py")),
    ("oneknob_worker/__init__.py", include_str!("../../python/oneknob_worker/__init__.py")),
    ("oneknob_worker/driver.py", include_str!("../../python/oneknob_worker/driver.py")),
    ("oneknob_worker/queues.py", include_str!("../../python/oneknob_worker/queues.py")),
];

/// Whether a file has a test that takes the `benchmark` fixture, or a fixture that hands it on.
pub fn has_benchmark(path: &str, source: &str) -> bool {
    static TAKER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\bdef (\w+)\((?:(?:[^()]|\([^()]*\))*,)?(?:\s|#.*)*benchmark\s*[,:)#]")
            .expect("a fixed pattern")
    });
    let is_test = |name: &str| name.starts_with("test") || name.starts_with("bench");
    let is_collected = is_test(path.rsplit('/').next().unwrap_or(path)) || is_conftest(path);
    path.ends_with(".py")
        && TAKER.captures_iter(source).any(|found| is_collected || is_test(&found[1]))
}

fn is_conftest(path: &str) -> bool {
    Path::new(path).ends_with("conftest.py")
}

/// Finds the files with benchmarks, so that no visit collects the whole suite, and collects them
/// once, which compiles all that they import.
pub fn build(build: &Build) -> Result<()> {
    fs::create_dir_all(Path::new(DIRECTORY).join("oneknob_worker"))?;
    for (path, source) in SOURCES {
        fs::write(Path::new(DIRECTORY).join(path), source)?;
    }
    let mut program = Program { path: SCRIPT.into(), dir: build.dir.into(), ..Program::default() };
    let mut places = Vec::new();
    for path in files_under(build.dir)?.iter().filter(|path| path.ends_with(".py")) {
        let source = fs::read(build.dir.join(path))?;
        if has_benchmark(path, &String::from_utf8_lossy(&source))
            && !path.contains("site-packages/")
        {
            places.push(format!("./{}", path.trim_end_matches("conftest.py")));
        }
    }
    // Some versions of pytest would collect a file again that a listed directory has given them.
    let dirs = Vec::from_iter(places.iter().filter(|place| place.ends_with('/')).cloned());
    places.retain(|place| {
        let is_usual = place.rsplit('/').next().is_some_and(|name| name.starts_with("test_"));
        !(is_usual && dirs.iter().any(|dir| place.starts_with(dir)))
    });
    for place in collected_files(&program, build)? {
        if !places.iter().any(|it| *it == place || it.ends_with('/') && place.starts_with(it)) {
            places.push(place);
        }
    }
    if places.is_empty() {
        fail!("this revision has no test that takes the `benchmark` fixture");
    }
    program.env.insert("ONEKNOB_PLACES".into(), places.join("\n"));
    let programs = [program];
    Program::save(&programs)?;
    run(tool(&build.args[0], ".".as_ref())?
        .arg("-B")
        .arg(Path::new(DIRECTORY).join("oneknob_reach.py"))
        .arg(MODULES))?;
    let mut collect = command(&programs[0], build.args)?;
    run(collect.env_remove("PYTHONDONTWRITEBYTECODE").arg("--collect-only"))
}

/// The files in which a plain `pytest` finds benchmarks, as in a class that inherits its tests.
/// Other tests may need what is not installed, so this collection is allowed to fail.
fn collected_files(program: &Program, build: &Build) -> Result<Vec<String>> {
    let list = tempfile::NamedTempFile::new()?;
    let mut collect = command(program, build.args)?;
    collect.env("ONEKNOB_PLACES", "").env("ONEKNOB_COLLECTED", list.path()).arg("--collect-only");
    collect.output().with_context(|| cannot_start(&collect))?;
    Ok(fs::read_to_string(list.path())?.lines().map(|path| format!("./{path}")).collect())
}

fn command(program: &Program, args: &[String]) -> Result<Command> {
    let Some((python, args)) = args.split_first() else {
        refuse!("no interpreter is named"; help: "end the command with `-- python3`");
    };
    let mut command = tool(python, &program.dir)?;
    command.arg(std::path::absolute(&program.path)?).args(args).envs(&program.env);
    Ok(command)
}

pub fn benchmarks(request: &Request) -> Result<()> {
    // The script says so itself if it selects nothing.
    request.has_match.set(true);
    for program in Program::load()? {
        let mut command = command(&program, request.args)?;
        command.envs(request.pattern(any_of).map(|pattern| ("ONEKNOB_FILTER", pattern)));
        command.envs(request.exclude.as_ref().map(|it| ("ONEKNOB_EXCLUDE", it.as_str())));
        command
            .env("ONEKNOB_LEFT_OUT", LEFT_OUT)
            .envs(request.is_traced.then_some(("ONEKNOB_TRACED", "1")));
        run(command.env("ONEKNOB_SECONDS", seconds(request.time)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_and_fixtures_that_take_the_fixture_count() {
        assert!(has_benchmark("a/x.py", "def test_a(\n    n,\n    benchmark: Fixture,\n):"));
        assert!(has_benchmark("x.py", "def test_a(\n    n: (int),  # why\n    benchmark,\n):"));
        assert!(has_benchmark("conftest.py", "def timed(benchmark):"));
        assert!(!has_benchmark("tools/plot.py", "def draw(benchmark):"));
        assert!(!has_benchmark("test_a.py", "def test_benchmark(benchmark_name, a_benchmark):"));
    }
}
