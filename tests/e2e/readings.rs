//! What commands and harnesses report, `prepare`, and extra metrics for a process.

use serde_json::{Value, json};

use crate::support::{REPOSITORY, Space, TWO_ARMS};

/// A study of a script that has the knob as `$k`. `more` continues `[measure]`.
fn study(script: &str, more: &str) -> String {
    format!(
        "{TWO_ARMS}[replay]\nrounds = 2\n[measure]\nshell = '''k={{{{knob.k}}}}\n{script}\n'''\n{more}"
    )
}

fn harness(format: &str, script: &str, more: &str) -> String {
    study(script, &format!("kind = 'reported'\nboundary = 'scripted'\nformat = '{format}'\n{more}"))
}

/// These fields of each row of a table in the results.
fn rows(space: &Space, table: &str, fields: &[&str]) -> Value {
    let results = space.json("out/results.json");
    let pick = |row: &Value| fields.iter().map(|field| row[field].clone()).collect::<Value>();
    results[table].as_array().unwrap().iter().map(pick).collect()
}

#[test]
fn every_harness_gives_a_row_for_each_benchmark_and_keeps_its_file() {
    for (format, fixture, more, compared) in [
        ("google-benchmark", "google-benchmark.json", "", 2),
        ("go", "go.txt", "", 3),
        ("criterion", "criterion", "", 2),
        ("libtest", "libtest.txt", "", 2),
        ("pytest-benchmark", "pytest-benchmark.json", "", 2),
        ("jmh", "jmh.json", "", 3),
        ("chrome-trace", "pytorch.trace.json.gz", "[metrics.step]\ntrack = 'CPU'", 1),
    ] {
        let space = Space::new();
        let script = format!(
            "cp -R \"{REPOSITORY}/tests/fixtures/readings/{fixture}\" \"$ONEKNOB_READINGS\""
        );
        space.run(&harness(format, &script, more)).exits(0);
        assert_eq!(rows(&space, "comparisons", &["median_ratio"]), json!(vec![[1.0]; compared]));
        let raw = &space.visits("replay")[0]["raw"][0]["sha256"];
        assert!(space.path("out/outputs").join(raw.as_str().unwrap()).is_file(), "{format}");
    }
}

#[test]
fn benchmarks_that_one_arm_lacks_are_added_or_removed() {
    let space = Space::new();
    let script = "echo BenchmarkBoth 1 5 ns/op; echo Benchmark_$k 1 7 ns/op";
    space.run(&harness("go", script, "")).exits(0).says("added").says("removed");
    assert_eq!(rows(&space, "comparisons", &["benchmark"]), json!([["BenchmarkBoth"]]));
    let mut unmatched = rows(&space, "unmatched", &["benchmark", "change"]);
    unmatched.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(unmatched, json!([["Benchmark_a", "removed"], ["Benchmark_b", "added"]]));
}

#[test]
fn the_verify_visits_fix_the_set_of_benchmarks() {
    for stage in ["verify", "replay"] {
        let script = format!(
            "echo BenchmarkA 1 5 ns/op; [ $ONEKNOB_STAGE = {stage} ] || echo BenchmarkB 1 5 ns/op"
        );
        Space::new().run(&harness("go", &script, "")).exits(3).says("BenchmarkB");
    }
}

#[test]
fn a_benchmark_that_skips_itself_is_named_in_a_warning() {
    let script = r#"echo '{"benchmarks": [{"name": "a", "real_time": 7, "time_unit": "ns"},
        {"name": "b", "skipped": true, "skip_message": "no device"}]}'"#;
    Space::new().run(&harness("google-benchmark", script, "")).exits(0).says("no device");
}

#[test]
fn a_rate_is_better_when_higher() {
    let space = Space::new();
    let script = "case $k in a) r=100;; b) r=200;; esac; echo BenchmarkA 1 5 ns/op $r MB/s";
    space
        .run(&harness("go", script, "metrics = ['MB/s']").replace("rounds = 2", "rounds = 12"))
        .exits(0);
    assert_eq!(rows(&space, "comparisons", &["unit", "verdict"]), json!([["MB/s", "better"]]));
}

#[test]
fn units_are_converted_before_arms_are_compared() {
    let space = Space::new();
    let script = "case $k in a) echo took 990 ns;; b) echo took 1.98 us >&2;; esac";
    space
        .run(&harness(
            "regex",
            script,
            r"[metrics.time]
        pattern = 'took (\S+) (\S+)'",
        ))
        .exits(0);
    assert_eq!(rows(&space, "comparisons", &["unit", "median_ratio"]), json!([["ns", 2.0]]));
}

#[test]
fn arms_that_report_in_unlike_units_are_not_compared() {
    let script = r#"echo '{"metric": "cost", "value": 1, "unit": "'$k'"}' > "$ONEKNOB_READINGS""#;
    Space::new().run(&harness("lines", script, "")).exits(3).says("cost").says("unit");
}

#[test]
fn an_earlier_visits_results_never_count() {
    let script = "[ $k = b ] || echo BenchmarkA 1 5 ns/op > results.txt";
    Space::new()
        .run(&harness("go", script, "cwd = '.'\nreadings = 'results.txt'"))
        .exits(3)
        .says("stale");
}

#[test]
fn malformed_numbers_and_error_rows_are_quoted() {
    for number in ["1,5", "NaN", "12abc"] {
        let script =
            format!(r#"echo '{{"metric": "time", "value": {number}}}' > "$ONEKNOB_READINGS""#);
        Space::new().run(&harness("lines", &script, "")).exits(3).says(&format!("{number}}}`"));
    }
    let script =
        format!("cat \"{REPOSITORY}/tests/fixtures/readings/google-benchmark-error.json\"");
    Space::new().run(&harness("google-benchmark", &script, "")).exits(3).says("no such device");
}

#[test]
fn a_process_adds_lines_patterns_and_sizes_to_its_metrics() {
    let space = Space::new();
    let script = r#"case $k in a) printf 1234;; b) printf 123;; esac > packed
        echo '{"metric": "passes", "value": 2}' >> "$ONEKNOB_READINGS"; echo misses: 7 >&2"#;
    let more = r"outputs = ['packed']
        metrics = ['size', 'passes', 'misses']
        [metrics.size]
        size_of = 'packed'
        [metrics.passes]
        [metrics.misses]
        pattern = 'misses: (\d+)'
        [[verify]]
        output = 'packed'
        compare = 'none'";
    space.run(&study(script, more)).exits(0);
    let samples = &space.visits("verify")[1]["samples"];
    assert_eq!(
        json!([samples["size"], samples["passes"], samples["misses"]]),
        json!([[3.0], [2.0], [7.0]])
    );
    assert!(samples["wall"][0].is_number());
    let verdicts = rows(&space, "comparisons", &["metric", "unit", "verdict"]);
    assert!(
        verdicts.as_array().unwrap().contains(&json!(["size", "bytes", "better"])),
        "{verdicts}"
    );
}

#[test]
fn prepare_runs_before_each_sample_in_its_directory() {
    let space = Space::new();
    let more = "prepare = { shell = 'echo ignored; touch food; printf p >> @ROOT@/log' }";
    let manifest = study("rm food; printf c >> @ROOT@/log", more);
    space.run(&manifest.replace("rounds = 2", "rounds = 2\nsamples = 2\nwarmup = 0")).exits(0);
    assert_eq!(space.read("log"), "pc".repeat(12));
    assert_eq!(space.visits("replay")[0]["outputs"]["stdout"]["bytes"], 0);
}

#[test]
fn a_failed_prepare_stops_the_visit() {
    let space = Space::new();
    let more = "prepare = { shell = 'echo no room >&2; exit 9' }";
    space.run(&study("touch @ROOT@/ran", more)).exits(3).says("prepare").says("no room");
    assert_eq!(space.visits("verify")[0]["status"], "prepare_failed");
    assert!(!space.path("ran").exists());
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn real_pytest_benchmark_runs_in_a_frozen_source() {
    let space = Space::new();
    let test = "def test_sum(benchmark, cache):\n    assert cache.get('n', 0) == 0\n    \
                cache.set('n', 1)\n    benchmark.pedantic(sum, args=(range(99),), rounds=3)\n";
    space.write("my tests/test_sum.py", test);
    let more = "cwd = '{{source.tests}}'\n[sources.tests]\npath = 'my tests'";
    space.manifest(&harness("pytest-benchmark", "python3 -m pytest -q", more));
    space
        .oneknob(&["run", "study.toml", "--out", "it's out"])
        .exits(0)
        .says("test_sum.py::test_sum");
}

#[test]
#[ignore = "needs Google Benchmark"]
fn real_google_benchmark_is_read_whole_or_refused() {
    let built = Space::new();
    built.write(
        "b.cc",
        r#"#include <benchmark/benchmark.h>
        static void one(benchmark::State& s) { for (auto _ : s) s.counters["skipped"] = 3; }
        BENCHMARK(one)->Name("alone")->Iterations(99);
        BENCHMARK(one)->Name("other")->Iterations(99);
        BENCHMARK(one)->Name("twin")->Iterations(99);
        BENCHMARK(one)->Name("twin")->Iterations(99);
        BENCHMARK_MAIN();"#,
    );
    built.sh("c++ b.cc -o b -lbenchmark -pthread");
    let program = built.path("b").display().to_string();
    for (filters, code, words) in
        [("alone", 0, "alone"), ("twin", 3, "the same name"), ("alone other", 3, "overwritten")]
    {
        let script = format!("for f in {filters}; do '{program}' --benchmark_filter=$f; done");
        Space::new().run(&harness("google-benchmark", &script, "")).exits(code).says(words);
    }
}
