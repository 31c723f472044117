//! `oneknob vs` on projects that are laid out, configured or built in ways of their own.

use crate::vs::App;
use crate::vs_harnesses::{BRIEFLY, names};
use crate::vs_long_runs::INSTALLED_BYTECODE;

/// Stands in for a library called `criterion`. It reports the dependency's number as its time.
const HARNESS: &str = r##"
#[macro_export] macro_rules! criterion_main { ($time:expr) => { fn main() { criterion::report($time) } } }
pub fn report(time: u32) {
    assert!(std::env::args().all(|arg| arg != "--noplot"));
    let dir = std::env::var("CRITERION_HOME").unwrap() + "/sum/new";
    std::fs::create_dir_all(&dir).unwrap();
    std::fs::write(dir.clone() + "/benchmark.json", r#"{"full_id": "sum"}"#).unwrap();
    std::fs::write(dir + "/sample.json", format!(r#"{{"iters": [1], "times": [{time}]}}"#)).unwrap();
}"##;

fn package(name: &str, more: &str) -> String {
    format!("package = {{ name = '{name}', version = '0.1.0', edition = '2021' }}\n{more}\n")
}

#[test]
fn cargo_builds_with_a_runner_a_gated_member_and_a_fork_of_criterion_beside_the_repository() {
    let own = "dev-dependencies.criterion2.path = '../../others/fork'\n\
               bench = [{ name = 'criterion', harness = false }]";
    let gated = "features.rare = []\nbench = [{ name = 'rare', required-features = ['rare'] }]";
    let app = App::new(&[
        ("Cargo.toml", "[workspace]\nmembers = ['a', 'b']\nresolver = '2'\n"),
        ("a/Cargo.toml", &package("a", own)),
        ("a/src/lib.rs", "pub const TIME: u32 = 100;"),
        ("a/benches/criterion.rs", "criterion::criterion_main!(a::TIME);"),
        ("b/Cargo.toml", &package("b", gated)),
        ("b/src/lib.rs", ""),
        ("b/benches/rare.rs", ""),
    ]);
    app.0.write("others/fork/Cargo.toml", package("criterion2", "lib.name = 'criterion'"));
    app.0.write("others/fork/src/lib.rs", HARNESS);
    let host = app.sh("cargo -vV | sed -n 's/^host: //p'");
    let runner = |value| format!("target.'{}'.runner = {value}", host.trim());
    app.write(".cargo/config.toml", &runner("'nice -n 0'"));
    app.sh("git add -A; git commit -qm runner");
    app.write(".cargo/config.toml", &runner("['nice', '-n', '0']"));
    app.write("a/src/lib.rs", "pub const TIME: u32 = 110;");
    app.vs(&BRIEFLY).exits(0);
    assert_eq!(app.medians(), [("sum base".to_owned(), 100.0), ("sum head".to_owned(), 110.0)]);
    app.sh("rm -r ../others");
    app.oneknob(&["rerun", "../out", "--out=../again"]).exits(0);
}

#[test]
fn the_base_can_take_the_heads_benchmarks_but_not_the_code_that_they_time() {
    let bench = |name| {
        format!(
            "dev-dependencies.criterion2.path = 'fork'\nbench = [{{ name = '{name}', harness = false }}]"
        )
    };
    let app = App::new(&[
        ("Cargo.toml", &package("a", &bench("old"))),
        ("src/lib.rs", "pub const TIME: u32 = 100;"),
        ("benches/old.rs", "criterion::criterion_main!(a::TIME);"),
        ("fork/Cargo.toml", &package("criterion2", "lib.name = 'criterion'")),
        ("fork/src/lib.rs", HARNESS),
    ]);
    app.sh("rm benches/old.rs");
    app.write("Cargo.toml", &package("a", &bench("new")));
    app.write("benches/new.rs", "criterion::criterion_main!(2 * a::TIME);");
    app.write("src/lib.rs", "pub const TIME: u32 = 110;");
    let flags = [&BRIEFLY[..], &["--benchmarks=head"]].concat();
    app.vs(&flags).exits(0).says("head's version of benches/new.rs").never_says("was edited");
    assert_eq!(app.medians(), [("sum base".to_owned(), 200.0), ("sum head".to_owned(), 220.0)]);
    app.write("src/lib.rs", "#[bench]\nfn sum(b: &mut test::Bencher) { 1 }");
    app.sh("rm -r benches fork; git add -A; git commit -qm libtest; sed -i s/1/2/ src/lib.rs");
    app.vs(&["--benchmarks=head"]).exits(2).says("src/lib.rs holds benchmarks beside the code");
}

#[test]
fn the_base_cannot_take_a_directory_of_benchmarks_that_the_library_imports() {
    for (helper, library, import) in [
        ("fin/benchmarks/index.py", "fin/__init__.py", "from .benchmarks.index import a"),
        ("bench/index.go", "fin.go", "import (\n\tb \"m/bench\"\n)"),
    ] {
        let app = App::new(&[(helper, "old"), (library, "# See bench and benchmarks.")]);
        let run = || app.vs(&["--benchmarks=head", "--print-manifest", "--", "true"]);
        app.write(helper, "new");
        app.write("a_test.go", import);
        run().exits(0).says("head's version of");
        app.write(library, import);
        run().exits(2).says(&format!("{library} uses code in bench"));
    }
}

#[test]
#[ignore = "needs Go"]
fn go_takes_a_module_beside_the_repository_and_a_flag_for_its_tests_and_shows_allocations() {
    let test = "package m\nimport (\"testing\"; \"lib\")\nvar kept []byte\n\
                func BenchmarkA(b *testing.B) {\n if !testing.Short() { b.Fatal() }\n\
                for i := 0; i < b.N*copies; i++ { kept = make([]byte, lib.Size) }\n}\n";
    let app = App::in_go(&[
        ("go.mod", "module m\ngo 1.21\nrequire lib v0.0.0\nreplace lib => ../the-lib\n"),
        ("m.go", "package m\nconst copies = 1\n"),
        ("m_test.go", test),
    ]);
    app.0.write("the-lib/go.mod", "module lib\n");
    app.0.write("the-lib/lib.go", "package lib\nconst Size = 64\n");
    app.sh("cp -r ../the-lib ../its-fork; sed -i s/the-lib/its-fork/ go.mod");
    app.write("m.go", "package m\nconst copies = 3\n");
    let flags = ["--arg=-short", "--time=1ms", "--replicas=1", "--set=replay.rounds=16"];
    let gate = ["--fail-beyond=5%", "--set=measure.metrics=['time', 'allocs/op']"];
    let ran = app.vs(&[&flags[..], &gate, &["--export-markdown=../pr.md"]].concat()).exits(1);
    ran.says("1 to 3 allocs/op, 64 to 192 B/op").says("allocs/op of m.BenchmarkA");
    assert!(app.0.read("pr.md").contains("1 to 3 allocs/op"));
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn a_benchmark_whose_parameter_is_a_path_in_the_tree_has_one_name_on_both_sides() {
    let test = "import pytest\n@pytest.mark.parametrize('path', [__file__])\n\
                def test_a(benchmark, path): benchmark(len, path)\n";
    let app = App::new(&[("setup.cfg", "\u{feff}[tool:pytest]\r\n"), ("test_it.py", test)]);
    app.vs(&[&BRIEFLY[..], &["--time=1ms", INSTALLED_BYTECODE]].concat())
        .exits(0)
        .never_says("only the base");
    assert_eq!(names(&app), ["test_it.py::test_a[test_it.py]"]);
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn pytest_takes_no_settings_from_the_checkout_above_a_side_that_has_none() {
    let test = "def test_a(benchmark): benchmark(int)\n";
    let app = App::new(&[("pyproject.toml", "project.version = '1'"), ("test_it.py", test)]);
    app.write("pyproject.toml", "project.version = '2'");
    let gate = ["--time=1ms", "--replicas=6", "--fail-beyond=5%", INSTALLED_BYTECODE];
    let ran = app.vs(&[&gate[..], &["--out=runs/a"]].concat());
    ran.exits(0).says("is untouched");
}

#[test]
#[ignore = "needs Google Benchmark"]
fn benchmarks_are_found_in_a_cmake_project_of_their_own_and_behind_a_shared_main() {
    let source = "#include <benchmark/benchmark.h>\n\
                  void run(benchmark::State& s) { for (auto _ : s) benchmark::ClobberMemory(); }\nBENCHMARK(run);";
    let app = App::new(&[
        ("CMakeLists.txt", "project(lib)"),
        ("tests/speed/CMakeLists.txt", "PROJECT (speed CXX)"),
        ("tests/speed/src/b.cc", source),
        ("main.txt", "#include <benchmark/benchmark.h>\nBENCHMARK_MAIN();"),
    ]);
    app.vs(&[]).exits(2).says("cmake -S tests/speed -B b");
    app.sh("c++ -shared -fPIC -x c++ main.txt -o libmain.so; c++ tests/speed/src/b.cc -L. -lmain -lbenchmark -o b");
    app.oneknob(&["harness", "build", "google-benchmark"]).exits(0);
    assert_eq!(app.0.json("app/.oneknob/programs.json")[0]["path"], "./b");
}

#[test]
fn a_build_that_asks_git_gets_the_latest_tag_on_both_sides() {
    let recipe = "version:\n\tgit describe > $@; git ls-files >> $@";
    let app = App::new(&[("Makefile", recipe), ("notes", "")]);
    app.sh("git tag v1.2; git commit -qm later --allow-empty; echo edit > notes");
    app.vs(&[&BRIEFLY[..], &["--build=make", "--", "cat", "version"]].concat())
        .exits(0)
        .says("untouched");
    assert_eq!(app.0.sh("cat out/steps/build/*/version | sort -u"), "Makefile\nnotes\nv1.2\n");
    assert_eq!(app.0.sh("find out -name .git"), "");
}

#[test]
fn a_failed_build_is_blamed_only_on_what_its_output_shows() {
    let app = App::new(&[(".gitignore", "made.h\n")]);
    app.write("made.h", "");
    app.0.write("common/flags", "");
    let fails = |build| app.vs(&["--build", build, "--replicas=1", "--", "true"]).exits(3);
    fails("cat made.h").says("misses made.h, which git ignores");
    fails("cat ../common/flags").says("../common/flags lies outside").never_says("git ignores");
    fails("git status").says("copies are no repositories").never_says("git ignores");
    fails("cat other.h").says("neither the base").never_says("git ignores");
}

#[test]
fn a_harness_that_is_not_driven_is_named() {
    for (title, file, text) in [
        ("JMH without Maven", "A.java", "import org.openjdk.jmh.annotations.*;"),
        ("pyperf", "a.py", "runner = pyperf.Runner()"),
        ("mitata", "a.bench.ts", "import { bench } from 'mitata'\nbench('a', f)"),
    ] {
        App::new(&[(file, text)]).vs(&[]).exits(2).says(&format!("for {title} in {file}"));
    }
    App::new(&[("a.js", "bench(1)")]).vs(&[]).exits(2).says("found no benchmarks");
}

#[test]
fn more_benchmarks_than_the_layouts_can_judge_get_more_layouts() {
    let program = |first| {
        format!(
            "#include <stdio.h>\nint main(void) {{ for (int i = 0; i < 9; i++) printf(\"BenchmarkB%d 1 %d ns/op\\n\", i, i ? 5 : {first}); }}"
        )
    };
    let app = App::new(&[("main.c", &program(100))]);
    app.write("main.c", &program(300));
    // At this confidence, nine benchmarks need as many layouts as two thousand do at the usual one.
    let flags = [
        "--all",
        "--set=analysis.confidence=0.9999",
        "--set=replay.stop=fixed",
        "--budget=1ms",
        "--format=go",
    ];
    let ran =
        app.vs(
            &[&flags[..], &["-o", "../out", "--build", "cc main.c -o app", "--", "./app"]].concat()
        );
    ran.exits(0)
        .says("Starting over with 23 layouts")
        .says("3.00×")
        .says("slower")
        .says("program size");
}
