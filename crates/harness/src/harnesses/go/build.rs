//! The benchmarks of Go modules: one test binary for each package that has any.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::cohort::tree;
use oneknob_format::error::fail;
use regex::Regex;
use serde::Deserialize;

use crate::drive::{Build, GO_PROGRAMS, Program, files_under, run, stdout_of, tool};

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
    let (mut programs, own) = (Vec::new(), module_paths()?);
    if own.is_empty() && !Path::new("go.mod").exists() {
        fs::write("go.mod", "module project\n")?;
    }
    let (for_run, for_build): (Vec<_>, Vec<_>) =
        build.args.iter().cloned().partition(|arg| for_test_binary(arg).is_some());
    for dir in modules(build.dir)? {
        programs.extend(build_module(&Build { dir: &dir, args: &for_build }, &own)?);
    }
    for program in &mut programs {
        program.args.extend(for_run.iter().filter_map(|arg| for_test_binary(arg)));
    }
    if programs.is_empty() {
        fail!(
            "this revision has no Go benchmarks";
            help: "if they are behind a build tag, add `--arg=-tags=NAME`"
        );
    }
    Program::save(&programs)
}

/// A flag that `go test` hands on to the test binary, as that one spells it.
fn for_test_binary(arg: &str) -> Option<String> {
    let flag = arg.strip_prefix('-')?.trim_start_matches('-');
    let (name, has_value) = flag.split_once('=').map_or((flag, false), |(name, _)| (name, true));
    match name.strip_prefix("test.").unwrap_or(name) {
        "short" | "benchmem" | "failfast" => {}
        "cpu" | "timeout" | "parallel" if has_value => {}
        _ => return None,
    }
    Some(format!("-test.{}", flag.trim_start_matches("test.")))
}

/// The directories in which `./...` finds all the benchmarks under `dir`: it stops at another module.
fn modules(dir: &Path) -> Result<BTreeSet<PathBuf>> {
    if !dir.is_dir() {
        fail!("this revision has no directory {}", dir.display());
    }
    let files = tree::walk(dir, |path, _| path.split('/').any(is_passed_over))?.into_iter();
    let tests =
        files.filter(|(path, _)| path.ends_with("_test.go")).map(|(path, _)| dir.join(path));
    let module = |test: PathBuf| {
        let module = test.ancestors().skip(1).find(|dir| dir.join("go.mod").is_file())?;
        Some(if module.starts_with(dir) { module } else { dir }.to_owned())
    };
    Ok(tests.filter(|path| defines_benchmark(path)).filter_map(module).collect())
}

fn defines_benchmark(file: &Path) -> bool {
    fs::read(file).is_ok_and(|source| has_benchmark(&String::from_utf8_lossy(&source)))
}

/// The paths of all modules in the tree.
fn module_paths() -> Result<BTreeSet<String>> {
    let files = files_under(Path::new("."))?.into_iter();
    let is_own =
        |path: &String| Path::new(path).ends_with("go.mod") && !path.split('/').any(is_passed_over);
    let module = |path: String| {
        let text = fs::read_to_string(path).ok()?;
        let rest = text.lines().find_map(|line| line.trim().strip_prefix("module "))?;
        Some(rest.split_whitespace().next()?.trim_matches('"').to_owned())
    };
    Ok(files.filter(is_own).filter_map(module).collect())
}

/// Whether `./...` stops at a directory of this name.
pub fn is_passed_over(name: &str) -> bool {
    name.starts_with(['.', '_']) || ["testdata", "vendor"].contains(&name)
}

/// `modules` are the tree's own, whose published versions would hide any edit.
fn build_module(build: &Build, modules: &BTreeSet<String>) -> Result<Vec<Program>> {
    let (top, workspace) = (std::env::current_dir()?, workspace(build.dir)?);
    let go = || -> Result<Command> {
        let mut go = tool("go", build.dir)?;
        go.env("GOWORK", &workspace);
        Ok(go)
    };
    let listed = stdout_of(go()?.args(["list", "-e", "-json"]).args(build.args).arg("./..."))?;
    let mut programs = Vec::new();
    for package in serde_json::Deserializer::from_str(&listed).into_iter::<Package>() {
        let Package { dir, import_path, test_go_files, x_test_go_files } = package?;
        if !test_go_files.iter().chain(&x_test_go_files).any(|it| defines_benchmark(&dir.join(it)))
        {
            continue;
        }
        let dir = dir.strip_prefix(&top)?.to_owned();
        let path = Path::new(GO_PROGRAMS).join(&dir).join("package.test");
        let mut compile = go()?;
        compile.args(["test", "-c", "-vet=off", "-o"]).arg(top.join(&path));
        run(compile.args(build.args).arg(&import_path))?;
        let mut left_out = BTreeMap::new();
        if modules.len() > 1 {
            let format = "{{with .Module}}{{if not (or .Main .Replace)}}{{.Path}}{{end}}{{end}}";
            let mut list = go()?;
            list.args(["list", "-buildvcs=false", "-deps", "-test", "-f", format])
                .args(build.args)
                .arg(&import_path);
            for module in stdout_of(&mut list)?.lines().filter(|it| modules.contains(*it)) {
                let why = format!(
                    "{import_path} is built with that, and not with the tree's own; add a `replace` to its go.mod"
                );
                left_out.insert(format!("{module}@published"), why);
            }
        }
        programs.push(Program { path, dir, name: import_path, left_out, ..Program::default() });
    }
    Ok(programs)
}

/// The value of `GOWORK` for the module at or above `dir`: the tree's nearest workspace if that lists
/// the module, and otherwise none. One above the tree is the user's checkout, and lists that.
fn workspace(dir: &Path) -> Result<OsString> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Workspace {
        r#use: Option<Vec<Used>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Used {
        disk_path: PathBuf,
    }
    let nearest = |name: &str| dir.ancestors().find(|dir| dir.join(name).is_file());
    let is_off = std::env::var_os("GOWORK").is_some_and(|value| value == "off");
    let Some((root, module)) = nearest("go.work").zip(nearest("go.mod")).filter(|_| !is_off) else {
        return Ok("off".into());
    };
    let top = std::env::current_dir()?;
    let (root, module) = (top.join(root).canonicalize()?, top.join(module).canonicalize()?);
    let file = root.join("go.work");
    let described = stdout_of(tool("go", dir)?.args(["work", "edit", "-json"]).arg(&file))?;
    let mut used = serde_json::from_str::<Workspace>(&described)?.r#use.into_iter().flatten();
    let is_listed =
        used.any(|it| root.join(it.disk_path).canonicalize().is_ok_and(|it| it == module));
    Ok(if is_listed { file.into() } else { "off".into() })
}
