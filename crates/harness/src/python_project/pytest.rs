//! Finding and collecting the tests that one of pytest's plugins times.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use oneknob_format::error::fail;
use regex::Regex;

use super::{Driver, command};
use crate::drive::{Build, Program, cannot_start, files_under, run};
use crate::project::{Suite, Tree};

pub fn prepare(suite: &mut Suite, tree: &Tree, plugin: &Driver) -> Result<()> {
    suite.boundary = ", with coverage and xdist off";
    plugin.prepare(suite, tree)
}

/// Whether a file has a test that takes the `benchmark` fixture, or a fixture that hands it on.
pub fn takes_fixture(path: &str, source: &str) -> bool {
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
pub fn build(build: &Build, plugin: &Driver, has_benchmark: fn(&str, &str) -> bool) -> Result<()> {
    end_search_for_settings()?;
    let mut program = plugin.install(build)?;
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
    let mut collect = command(&programs[0], build.args)?;
    run(collect.env_remove("PYTHONDONTWRITEBYTECODE").arg("--collect-only"))
}

/// pytest looks upwards until it finds settings, and above a side's copy may lie the user's checkout.
/// So the copy's top gets an empty section, in the file that yields to all others.
fn end_search_for_settings() -> Result<()> {
    const FILE: &str = "setup.cfg";
    const SECTION: &str = "[tool:pytest]";
    let own = fs::read(FILE).unwrap_or_default();
    let text = String::from_utf8_lossy(&own);
    if !text.trim_start_matches('\u{feff}').lines().any(|line| line.starts_with(SECTION)) {
        // It may be a link, whose target must stay as it is.
        let _ = fs::remove_file(FILE);
        fs::write(FILE, [&own, format!("\n{SECTION}\n").as_bytes()].concat())?;
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_and_fixtures_that_take_the_fixture_count() {
        assert!(takes_fixture("a/x.py", "def test_a(\n    n,\n    benchmark: Fixture,\n):"));
        assert!(takes_fixture("x.py", "def test_a(\n    n: (int),  # why\n    benchmark,\n):"));
        assert!(takes_fixture("conftest.py", "def timed(benchmark):"));
        assert!(!takes_fixture("tools/plot.py", "def draw(benchmark):"));
        assert!(!takes_fixture("test_a.py", "def test_benchmark(benchmark_name, a_benchmark):"));
    }
}
