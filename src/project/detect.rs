//! Finding a project's own benchmarks in its checkout.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::privacy;
use oneknob_harness::drive::{go, pytest};
use oneknob_harness::programs::find_program;

use super::edits::some_of;
use super::{Checkout, Flags, Harness, left_out};

const PYTHON_MARKS: [&str; 5] =
    ["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini"];

pub(super) struct Suite {
    pub harness: Harness,
    /// The project's directory: empty, or ending in a slash.
    pub dir: String,
    /// Those that hold benchmarks.
    pub files: Vec<String>,
    /// For `cargo bench`, before the user's own.
    pub args: Vec<String>,
    pub python: Option<PathBuf>,
    /// `#[bench]` needs a nightly compiler, and the project's is none.
    pub bootstrap: bool,
    pub remarks: Vec<String>,
    /// The benchmarks under `dir` that are not timed, and that the user has not left out on purpose.
    pub left_out: Vec<String>,
}

/// Whether a file holds benchmarks of this harness.
pub(super) fn defines(harness: Harness, path: &str, text: impl FnOnce() -> String) -> bool {
    let is = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    let holds = |signs: &[&str], text: String| {
        let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.any(|line| signs.iter().any(|sign| line.contains(sign)))
    };
    match harness {
        Harness::Criterion => {
            is(&[".rs"])
                && holds(
                    &["criterion_main!", "criterion::Criterion", "criterion::{", "criterion::*"],
                    text(),
                )
        }
        Harness::Libtest => is(&[".rs"]) && holds(&["#[bench]"], text()),
        Harness::Go => is(&["_test.go"]) && go::has_benchmark(&text()),
        Harness::PytestBenchmark => is(&[".py"]) && pytest::has_benchmark(path, &text()),
        Harness::GoogleBenchmark => {
            is(&[".cc", ".cpp", ".cxx", ".C", ".cu", ".h", ".hpp"])
                && holds(&["benchmark::State", "benchmark/benchmark.h"], text())
        }
    }
}

/// The benchmarks of the nearest project at or above the user's directory that has any.
pub(super) fn suite(checkout: &Checkout, flags: &Flags, wanted: Option<Harness>) -> Result<Suite> {
    let mut harnesses = Harness::ALL.to_vec();
    harnesses.retain(|it| wanted.is_none_or(|wanted| wanted == *it));
    // With a build of the user's own, that build's benchmarks are the likeliest to be meant.
    harnesses.sort_by_key(|it| (*it == Harness::GoogleBenchmark) != flags.build.is_some());
    let files_of = |harness: &Harness| {
        let defines = |path: &&String| defines(*harness, path, || checkout.text(path));
        (*harness, checkout.files.iter().filter(defines).collect::<Vec<_>>())
    };
    let all: Vec<_> = harnesses.iter().map(files_of).collect();
    for dir in Checkout::upwards(&checkout.here) {
        let mut found = all.iter().filter_map(|(harness, files)| {
            let files = files.iter().filter(|path| belongs(checkout, *harness, dir, path));
            let files: Vec<String> = files.map(|path| path.to_string()).collect();
            (!files.is_empty()).then_some((*harness, files))
        });
        let Some((harness, files)) = found.next() else { continue };
        let left_out = found.map(|(other, files)| {
            format!(
                "the {} benchmarks in {}, which `--format {}` takes; `--format {}` accepts that",
                other.title(),
                some_of(&files),
                other.format(),
                harness.format()
            )
        });
        let mut suite = Suite {
            harness,
            dir: dir.to_owned(),
            files,
            args: Vec::new(),
            python: None,
            bootstrap: false,
            remarks: Vec::new(),
            left_out: left_out.collect(),
        };
        for (_, files) in all.iter().filter(|(it, _)| *it == harness && harness.is_cargos()) {
            suite.left_out.extend(left_out::by_cargo(checkout, flags, &suite, files));
        }
        return completed(suite, checkout, flags);
    }
    let kind = wanted.map(|it| format!("{} ", it.title())).unwrap_or_default();
    if let Some((harness, files)) = all.iter().find(|(_, files)| !files.is_empty()) {
        refuse!(
            "found no {kind}benchmarks in a project at or above this directory";
            help: "{} has some for {}; run this in the directory of its project", files[0], harness.title()
        );
    }
    let has = |name: &str| checkout.path(&checkout.here).join(name).exists();
    let build = match () {
        () if has("CMakeLists.txt") => {
            "--build 'cmake -B b -DCMAKE_BUILD_TYPE=Release && cmake --build b' -- b/PROGRAM"
        }
        () if has("Cargo.toml") => "--build 'cargo build --release' -- target/release/PROGRAM",
        () if has("go.mod") => "--build 'go build -o app' -- ./app",
        () if python_root(checkout).is_some() => "-- python3 SCRIPT",
        () => "--build make -- ./PROGRAM",
    };
    refuse!(
        "found no {kind}benchmarks in this project";
        help: "write one for Criterion, libtest, `go test -bench`, pytest-benchmark or Google Benchmark; \
               or time a command: oneknob vs {build}"
    )
}

/// Whether the project in `dir` would build or collect this file.
fn belongs(checkout: &Checkout, harness: Harness, dir: &str, path: &str) -> bool {
    let nearest =
        |name: &str| Checkout::upwards(path).find(|it| checkout.path(it).join(name).is_file());
    path.starts_with(dir)
        && match harness {
            Harness::Criterion | Harness::Libtest => {
                nearest("Cargo.toml") == Some(dir) || is_workspace(checkout, dir)
            }
            Harness::Go => {
                let is_passed_over = |part: &str| {
                    ["testdata", "vendor"].contains(&part) || part.starts_with(['.', '_'])
                };
                nearest("go.mod").is_some() && !path[dir.len()..].split('/').any(is_passed_over)
            }
            Harness::PytestBenchmark => dir.is_empty() || is_python(checkout, dir),
            Harness::GoogleBenchmark => true,
        }
}

fn is_python(checkout: &Checkout, dir: &str) -> bool {
    PYTHON_MARKS.iter().any(|name| checkout.path(dir).join(name).is_file())
}

pub(super) fn python_root(checkout: &Checkout) -> Option<&str> {
    Checkout::upwards(&checkout.here).find(|dir| is_python(checkout, dir))
}

pub(super) fn cargo_manifest(checkout: &Checkout, dir: &str) -> toml::Table {
    let text = checkout.text(&format!("{dir}Cargo.toml"));
    text.trim_start_matches('\u{feff}').parse().unwrap_or_default()
}

fn is_workspace(checkout: &Checkout, dir: &str) -> bool {
    cargo_manifest(checkout, dir).contains_key("workspace")
}

/// The directory of the `Cargo.lock` that the package in `dir` goes by.
pub(super) fn workspace_root<'a>(checkout: &Checkout, dir: &'a str) -> &'a str {
    Checkout::upwards(dir).find(|dir| is_workspace(checkout, dir)).unwrap_or(dir)
}

fn completed(mut suite: Suite, checkout: &Checkout, flags: &Flags) -> Result<Suite> {
    match suite.harness {
        Harness::Criterion | Harness::Libtest => for_cargo(&mut suite, checkout, flags),
        Harness::Go => suite.left_out.extend(left_out::by_go(checkout, flags, &suite)),
        Harness::PytestBenchmark => {
            let python = interpreter(checkout, &suite.dir)?;
            let shown = privacy::mask(&python.to_string_lossy());
            suite.remarks.push(format!(
                "Using {shown}, with coverage and xdist off; each side imports its own tree"
            ));
            suite.python = Some(python);
        }
        Harness::GoogleBenchmark if flags.build.is_none() => refuse!(
            "found Google Benchmark in {}, but not how to build it", some_of(&suite.files);
            help: "give the build, as in --build 'cmake -B b -DCMAKE_BUILD_TYPE=Release && cmake --build b'"
        ),
        Harness::GoogleBenchmark => suite.dir.clone_from(&checkout.here),
    }
    let tool = match suite.harness {
        Harness::Criterion | Harness::Libtest => "cargo",
        Harness::Go => "go",
        Harness::PytestBenchmark | Harness::GoogleBenchmark => return Ok(suite),
    };
    if on_path(tool).is_none() {
        refuse!("this project needs {tool}, which is not on PATH"; help: "install it, or add it to PATH");
    }
    if suite.harness == Harness::Libtest && flags.time.is_some() {
        refuse!("libtest's measuring time cannot be set"; help: "leave --time out");
    }
    Ok(suite)
}

fn for_cargo(suite: &mut Suite, checkout: &Checkout, flags: &Flags) {
    let given =
        |options: &[&str]| flags.arg.iter().any(|arg| options.iter().any(|it| arg.starts_with(it)));
    if is_workspace(checkout, &suite.dir) && !given(&["-p", "--package", "--workspace"]) {
        suite.args.push("--workspace".to_owned());
    }
    let package =
        |path| Checkout::upwards(path).find(|it| checkout.path(it).join("Cargo.toml").is_file());
    let packages: BTreeSet<&str> = suite.files.iter().filter_map(|path| package(path)).collect();
    let is_gated = |dir: &&str| {
        let manifest = cargo_manifest(checkout, dir);
        let mut targets = manifest.get("bench").and_then(|it| it.as_array()).into_iter().flatten();
        targets.any(|target| target.get("required-features").is_some())
    };
    let is_gated = packages.iter().any(is_gated);
    if suite.harness == Harness::Libtest {
        let mut rustc = Command::new("rustc");
        let version = rustc.arg("-V").current_dir(checkout.path(&suite.dir)).output();
        suite.bootstrap =
            version.is_ok_and(|it| !String::from_utf8_lossy(&it.stdout).contains("-nightly"));
        let remark = "Setting RUSTC_BOOTSTRAP=1, which lets a stable compiler take #[bench]";
        suite.remarks.extend(suite.bootstrap.then(|| remark.to_owned()));
        return;
    }
    // Naming the targets spares the build of each library's own test program.
    if !is_gated && !given(&["--bench", "--all-targets"]) {
        suite.args.extend(["--bench", "*"].map(str::to_owned));
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    find_program(name.as_ref(), &std::env::var_os("PATH")?, ".".as_ref())
}

/// The first interpreter that has pytest-benchmark. It is asked for its own path, since a version
/// manager's shim would cost time in every visit.
fn interpreter(checkout: &Checkout, dir: &str) -> Result<PathBuf> {
    const QUESTION: &str = "import sys, importlib.util as u\nif u.find_spec('pytest_benchmark'): print(sys.executable)";
    let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
    let local = Checkout::upwards(dir)
        .flat_map(|dir| [".venv", "venv"].map(|it| checkout.path(dir).join(it)));
    let environments = active.into_iter().chain(local).map(|dir| dir.join("bin/python"));
    let beside_pytest = on_path("pytest").and_then(|it| it.canonicalize().ok());
    let others = [
        on_path("python3"),
        on_path("python"),
        beside_pytest.map(|it| it.with_file_name("python3")),
    ];
    let answer = |python: PathBuf| {
        let mut ask = Command::new(python);
        ask.args(["-B", "-c", QUESTION]).current_dir(checkout.path(dir)).stderr(Stdio::null());
        let answer = String::from_utf8(ask.output().ok()?.stdout).ok()?;
        Some(PathBuf::from(answer.lines().last()?))
    };
    match environments.chain(others.into_iter().flatten()).find_map(answer) {
        Some(python) => Ok(python),
        None => refuse!(
            "found no Python that has pytest-benchmark";
            help: "activate the project's environment, and `pip install pytest-benchmark` in it"
        ),
    }
}
