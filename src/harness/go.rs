//! The benchmarks of a Go module: one test binary for each package that has any.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde::Deserialize;

use super::{Build, DIRECTORY, Program, Visit, WARM, escaped, run, stdout_of, tool};
use crate::error::fail;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Package {
    dir: PathBuf,
    import_path: String,
    test_go_files: Vec<String>,
    x_test_go_files: Vec<String>,
}

pub fn has_benchmark(source: &str) -> bool {
    static FUNCTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^func Benchmark\w*\(").expect("a fixed pattern"));
    FUNCTION.is_match(source)
}

pub fn build(build: &Build) -> Result<()> {
    let top = std::env::current_dir()?;
    let listed =
        stdout_of(go(build.dir)?.args(["list", "-e", "-json"]).args(build.args).arg("./..."))?;
    // Go keeps its own cache, which serves a package only while its directory stays the same.
    fs::create_dir_all(WARM)?;
    let mut programs = Vec::new();
    for package in serde_json::Deserializer::from_str(&listed).into_iter::<Package>() {
        let Package { dir, import_path, test_go_files, x_test_go_files } = package?;
        let mut sources =
            test_go_files.iter().chain(&x_test_go_files).map(|it| fs::read(dir.join(it)));
        if !sources
            .any(|source| source.is_ok_and(|it| has_benchmark(&String::from_utf8_lossy(&it))))
        {
            continue;
        }
        let dir = dir.strip_prefix(&top)?.to_owned();
        let path = Path::new(DIRECTORY).join("go").join(&dir).join("package.test");
        let mut compile = go(build.dir)?;
        compile.args(["test", "-c", "-vet=off", "-o"]).arg(top.join(&path));
        run(compile.args(build.args).arg(&import_path))?;
        programs.push(Program { path, dir, name: import_path, ..Program::default() });
    }
    if programs.is_empty() {
        fail!(
            "this revision has no Go benchmarks";
            help: "if they are behind a build tag, add `--arg=-tags=NAME`"
        );
    }
    Program::save(&programs)
}

fn go(dir: &Path) -> Result<Command> {
    let mut go = tool("go", dir)?;
    // A workspace above the tree is the user's checkout, and lists that in place of this revision.
    if !dir.ancestors().any(|dir| dir.join("go.work").exists()) {
        go.env("GOWORK", "off");
    }
    Ok(go)
}

pub fn visit(visit: &Visit) -> Result<()> {
    for program in Program::load()? {
        let pattern = visit.pattern(|open| exactly(open, &program.name));
        if pattern.as_deref() == Some("") {
            continue;
        }
        let mut command = program.command()?;
        command.arg("-test.run=^$").arg(format!("-test.benchtime={}ns", visit.time.as_nanos()));
        command.arg(format!("-test.bench={}", pattern.as_deref().unwrap_or(".")));
        run(command.args(visit.args))?;
    }
    Ok(())
}

/// Go splits a pattern at `|`, and each alternative at `/` into one for each level of a name.
fn exactly(open: &[String], package: &str) -> String {
    let own = open.iter().filter_map(|name| name.strip_prefix(package)?.strip_prefix('.'));
    let alternative = |name: &str| {
        // The last number may be GOMAXPROCS, which is no part of what is matched.
        let (name, last) = match name.rsplit_once('-') {
            Some((name, last)) if last.parse::<u32>().is_ok() => (name, format!("(-{last})?")),
            _ => (name, String::new()),
        };
        format!("^{}{last}$", name.split('/').map(escaped).collect::<Vec<_>>().join("$/^"))
    };
    own.filter(|name| name.starts_with("Benchmark")).map(alternative).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_benchmarks_are_matched_level_by_level_in_their_own_package() {
        let open = ["m.BenchmarkA/n=1.5-8", "m.BenchmarkB", "m.v2.BenchmarkC", "m/x.BenchmarkD"];
        let open = open.map(str::to_owned);
        assert_eq!(exactly(&open, "m"), r"^BenchmarkA$/^n=1\.5(-8)?$|^BenchmarkB$");
        assert_eq!(exactly(&open, "other"), "");
    }
}
