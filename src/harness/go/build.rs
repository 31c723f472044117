//! The benchmarks of a Go module: one test binary for each package that has any.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde::Deserialize;

use crate::error::fail;
use crate::harness::{Build, DIRECTORY, Program, WARM, run, stdout_of, tool};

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
