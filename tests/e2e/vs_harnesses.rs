//! `oneknob vs` with no command: finding, building and starting each harness.

use crate::support::Ran;
use crate::vs::App;

pub const BRIEFLY: [&str; 6] = ["--replicas", "1", "--set", "replay.rounds=2", "-o", "../out"];

const PACKAGE: &str = "[package]\nname = 'lib'\nversion = '1.2.3'\nedition = '2021'\n";

/// Writes Criterion's files, with the library's number as its time, if it is started as by cargo.
const CRITERION: &str = r##"
macro_rules! criterion_main { () => {} }
criterion_main!();
fn main() {
    let variable = |name| std::env::var(name).unwrap();
    assert!(std::env::args().any(|arg| arg == "--bench"));
    assert_eq!([variable("CARGO_PKG_VERSION"), variable("FROM_CONFIG")], ["1.2.3", "yes"]);
    for dir in [".", &variable("CARGO_MANIFEST_DIR"), env!("CARGO_MANIFEST_DIR")] {
        assert!(std::path::Path::new(dir).join("benches/speed.rs").exists());
    }
    assert!(std::process::Command::new(env!("CARGO_BIN_EXE_lib")).status().unwrap().success());
    let time = lib::TIME + if cfg!(tuned) { 1000 } else { 0 };
    let dir = variable("CRITERION_HOME") + "/sum/new";
    std::fs::create_dir_all(&dir).unwrap();
    std::fs::write(dir.clone() + "/benchmark.json", r#"{"full_id": "sum"}"#).unwrap();
    std::fs::write(dir + "/sample.json", format!(r#"{{"iters": [1], "times": [{time}]}}"#)).unwrap();
}"##;

pub fn names(app: &App) -> Vec<String> {
    app.medians()
        .into_iter()
        .filter_map(|(name, _)| Some(name.strip_suffix(" head")?.into()))
        .collect()
}

#[test]
fn a_workspace_is_built_and_started_as_cargo_would_with_each_sides_own_flags() {
    let configuration = "build.target-dir = 'theirs'\nenv.FROM_CONFIG = 'yes'\n";
    let app = App::new(&[
        ("Cargo.toml", "[workspace]\nmembers = ['lib']\nresolver = '2'\n"),
        (".cargo/config.toml", configuration),
        ("lib/Cargo.toml", &format!("{PACKAGE}[[bench]]\nname = 'speed'\nharness = false\n")),
        ("lib/src/lib.rs", "pub const TIME: u32 = 100;"),
        ("lib/src/main.rs", "fn main() {}"),
        ("lib/benches/speed.rs", CRITERION),
    ]);
    app.write("lib/src/lib.rs", "pub const TIME: u32 = 110;");
    app.write(".cargo/config.toml", &format!("{configuration}build.rustflags = ['--cfg=tuned']\n"));
    let run = |args: &[&str]| {
        let mut command = app.command("app", args);
        Ran::of(command.env("CARGO_TARGET_DIR", app.0.path("app/theirs")).env_remove("RUSTFLAGS"))
            .exits(0)
    };
    let expected = [("sum base".to_owned(), 100.0), ("sum head".to_owned(), 1110.0)];
    run(&[&["vs"], &BRIEFLY[..]].concat())
        .says("Found Criterion benchmarks in lib/benches/speed.rs");
    assert_eq!(app.medians(), expected);
    assert_eq!(app.sh("ls"), "Cargo.toml\nlib\n");

    // With no cache, the builds lie under the checkout and its configuration.
    run(&["init"]).says("--cache");
    let manifest = app.0.read("app/oneknob.toml");
    assert!(manifest.contains("git = \".\"") && manifest.contains("[steps.lock]"), "{manifest}");
    run(&[
        "run",
        "oneknob.toml",
        "-o",
        "runs/x",
        "--set",
        "replay.replicas=1",
        "--set",
        "replay.rounds=2",
    ]);
    app.sh("rm -rf ../out; mv runs/x ../out");
    assert_eq!(app.medians(), expected);
}

#[test]
fn libtest_says_how_long_it_takes_and_tells_namesakes_apart() {
    let bench = |n| {
        format!(
            "#![feature(test)]\nextern crate test;\n#[bench]\nfn sum(b: &mut test::Bencher) {{ b.iter(|| test::black_box({n})) }}\n"
        )
    };
    let app = App::new(&[
        ("Cargo.toml", PACKAGE),
        ("src/lib.rs", &bench(1)),
        ("benches/b.rs", &bench(1)),
    ]);
    app.write("src/lib.rs", &(bench(1) + "pub fn new() {}"));
    assert!(!app.vs(&["--print-manifest"]).exits(0).stdout.contains("caveats"));
    app.write("src/lib.rs", &bench(2));
    let ran = app.vs(&[&BRIEFLY[..], &["--filter", "^b::"]].concat()).exits(0);
    ran.says("minutes for the 2 benchmarks").says("was edited (src/lib.rs)");
    assert_eq!(names(&app), ["b::sum"]);
}

#[test]
#[ignore = "needs Go"]
fn go_runs_each_package_in_its_directory_and_only_what_is_open() {
    let test = r#"package sub
import ("os"; "testing")
func BenchmarkSum(b *testing.B) {
    if _, err := os.Stat("time.go"); err != nil { b.Fatal(err) }
    for _, name := range []string{"a (1)", "n-2"} {
        b.Run(name, func(b *testing.B) {
            round := os.Getenv("ONEKNOB_ROUND")
            noise := map[bool]float64{true: float64(round[len(round)-1] / 2 % 2)}[name == "n-2"]
            b.ReportMetric(100+(Time-100)*(1-2*noise), "ns/op")
        })
    }
}"#;
    let app = App::in_go(&[
        ("go.mod", "module m\n"),
        ("sub/time.go", "package sub\nconst Time = 100\n"),
        ("sub/sum_test.go", test),
    ]);
    app.write("sub/time.go", "package sub\nconst Time = 110\n");
    let flags = ["--replicas", "1", "--time", "1ns", "--set", "replay.rounds=48", "-o", "../out"];
    app.vs(&flags).exits(0).says("+10.0%");
    let last = app.0.visits("replay").pop().unwrap();
    let timed: Vec<_> = last["benchmarks"].as_object().unwrap().keys().collect();
    assert!(
        matches!(&timed[..], [name] if name.starts_with("m/sub.BenchmarkSum/n-2")),
        "{timed:?}"
    );
}

#[test]
#[ignore = "needs pytest-benchmark, pytest-cov and pytest-xdist"]
fn python_imports_each_sides_own_tree_with_coverage_and_xdist_off() {
    let test = "import sys, pkg\n\
                def test_sum(benchmark):\n    assert sys.gettrace() is None\n    benchmark.extra_info['side'] = pkg.SIDE\n    benchmark(sum, [1])\n\
                def test_other(benchmark):\n    assert False\n";
    let options = "[tool.pytest.ini_options]\naddopts = '--cov -n2 --benchmark-disable'\ntestpaths = ['tests']\n";
    let app = App::new(&[
        ("pyproject.toml", &format!("[project]\nname = 'pkg'\n{options}")),
        (".gitignore", "_version.py"),
        ("code/pkg/_version.py", ""),
        ("code/pkg/__init__.py", "from . import _version\nSIDE = 'old side'"),
        ("perf/bench_sum.py", test),
    ]);
    app.write("code/pkg/__init__.py", "SIDE = 'new side'");
    let vs = |path: &str, args: &[&str]| {
        Ran::of(app.command("app", args).env("PYTHONPATH", app.0.path(path)))
    };
    // An editable install, too, puts the checkout on the path.
    vs("app/code", &[&["vs", "--filter", "sum$"], &BRIEFLY[..]].concat())
        .exits(0)
        .says("coverage and xdist off");
    assert_eq!(names(&app), ["perf/bench_sum.py::test_sum"]);
    let sides = app.0.sh("grep -rhoI '\"... side\"' out | sort | uniq -c | tr -s ' '");
    assert_eq!(sides, " 3 \"new side\"\n 3 \"old side\"\n");

    app.0.write("site-packages/pkg/__init__.py", "SIDE = 'installed'");
    vs("site-packages", &["vs"]).exits(3).says("not from this revision's tree");
}

#[test]
#[ignore = "needs Go"]
fn a_go_module_that_takes_a_published_sibling_keeps_a_gate_from_passing() {
    let library = "package a\nconst Time = 100\n";
    let test = "package b\nimport (\"testing\"; \"example.com/a\")\n\
                func BenchmarkA(b *testing.B) { b.ReportMetric(a.Time, \"ns/op\") }\n";
    let app = App::in_go(&[
        ("go.mod", "module example.com/a\ngo 1.21\n"),
        ("a.go", library),
        ("b/go.mod", "module example.com/b\ngo 1.21\nrequire example.com/a v1.0.0\n"),
        ("b/vendor/modules.txt", "# example.com/a v1.0.0\n## explicit; go 1.21\nexample.com/a\n"),
        ("b/vendor/example.com/a/a.go", library),
        ("b/b_test.go", test),
    ]);
    app.write("a.go", &library.replace("100", "300"));
    let flags = ["--replicas=1", "--time=1ns", "--set=replay.rounds=12", "--fail-beyond=5%"];
    app.vs(&flags).exits(5).says("example.com/a@published").says("`replace`");
}

#[test]
#[ignore = "needs Google Benchmark"]
fn google_benchmarks_are_found_among_what_the_build_made() {
    let source = "#include <benchmark/benchmark.h>\n\
                  static void run(benchmark::State& s) { for (auto _ : s) benchmark::ClobberMemory(); }\n\
                  BENCHMARK(run)->Name(NAME)->Arg(1);\nBENCHMARK_MAIN();";
    let app = App::new(&[("b.cc", source)]);
    app.vs(&[]).exits(2).says("--build");
    let build = r#"for name in one two; do c++ -DNAME=\"$name\" b.cc -lbenchmark -o $name; done"#;
    app.vs(&[&BRIEFLY[..], &["--build", build]].concat()).exits(0);
    assert_eq!(names(&app), ["one/1", "two/1"]);
    app.sh("rm -rf ../out");
    app.vs(&[&BRIEFLY[..], &["--build", build, "--filter", "two"]].concat()).exits(0);
    assert_eq!(names(&app), ["two/1"]);
}
