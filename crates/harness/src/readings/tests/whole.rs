//! A harness's output is read whole, or the run is refused.

use serde_json::{Value, json};

use super::*;

const GO_HEAD: &str = "goos: linux\ngoarch: amd64\npkg: p\n";

/// A result as Go lays it out.
fn go_line(name: &str, time: u32) -> String {
    format!("{name:14}\t{:8}\t{time:10} ns/op\n", 2)
}

fn go_run(names: &[&str]) -> String {
    let results: String = names.iter().map(|name| go_line(name, 5)).collect();
    format!("{GO_HEAD}{results}PASS\n")
}

#[test]
fn a_go_benchmark_that_prints_is_never_dropped() {
    let run = Run::of(Format::Go);
    for garbled in [
        ".BenchmarkB 1 100 ns/op",
        " BenchmarkB    \t       1\t       100 ns/op",
        "BenchmarkB    \t\n       2\t       100 ns/op",
        "BenchmarkB    \t1 2 items\n       2\t       100 ns/op",
        "BenchmarkB    \t5 6       2\t       100 ns/op",
        ".BenchmarkB    \thello\nworld1000000000\t         3 hits",
        "BenchmarkB    \t",
    ] {
        refused(run.prints(format!("BenchmarkA 1 5 ns/op\n{garbled}\n")), "must not print");
    }
    let logged =
        "BenchmarkA 1 5 ns/op\n    a_test.go:4: BenchmarkB 1 2 ns/op\n             100\t 5 ns/op";
    let text =
        format!("\u{feff}.{GO_HEAD}Benchmark time\nBenchmark  \t2\t7 ns/op\n{logged}\n.PASS\r\n");
    assert_eq!(names(&run.prints(text).unwrap()), ["p.Benchmark", "p.BenchmarkA"]);
}

#[test]
fn a_go_run_that_was_announced_must_end() {
    let run = Run::of(Format::Go);
    let cut = format!("{GO_HEAD}{}", go_line("BenchmarkA", 5));
    for rest in ["", "ok  \tp\t0.1s\n", &go_run(&["BenchmarkB"])] {
        refused(run.prints(format!("{cut}{rest}")), "ended early after `p.BenchmarkA`");
    }
    run.write("stdout", go_run(&["BenchmarkA"])).read().unwrap();
    refused(run.write("stderr", "panic: no\n\ngoroutine 7 [running]:\n").read(), "`panic: no`");
    let saved = "BenchmarkA 1 5 ns/op\nfatal error: out of memory\n";
    refused(Run::of(Format::Go).reports(saved), "out of memory");
}

#[test]
fn go_repetitions_are_samples_and_namesakes_are_not() {
    let run = Run::of(Format::Go);
    let [a, b] = ["BenchmarkA", "BenchmarkB"];
    let read = run.prints(go_run(&[a, a, b, b]) + &go_run(&[a])).unwrap();
    assert_eq!(read.benchmarks["p.BenchmarkA"]["time"].len(), 3);
    let bare = run.prints([a, b, a].map(|name| go_line(name, 5)).concat()).unwrap();
    assert_eq!(bare.benchmarks[a]["time"].len(), 2);
    for twins in [&[a, a, b][..], &[a, b, a], &[a, b, a, b]] {
        refused(run.prints(go_run(twins)), "the same name, `p.BenchmarkA`");
    }
    let unnamed = go_run(&[a]).replace("pkg: p\n", "");
    assert_eq!(names(&run.prints(go_run(&[a]) + &unnamed).unwrap()), [a, "p.BenchmarkA"]);
    refused(run.prints(unnamed.repeat(2)), "the same name, `BenchmarkA`");
}

const FIGURES: &str = "bench:           1.50 ns/iter (+/- 0.62)\n";

fn libtest_run(lines: &str, measured: usize) -> String {
    format!(
        "\nrunning 3 tests\n{lines}\ntest result: ok. 0 passed; 0 failed; 1 ignored; \
         {measured} measured; 0 filtered out; finished in 7.63s\n\n"
    )
}

#[test]
fn libtest_is_read_in_quiet_mode_and_in_colour() {
    let coloured = FIGURES.replace("bench", "\x1b[36mbench\x1b(B\x1b[m");
    for first in [
        format!("i.test a ... {FIGURES}"),
        format!("itest gone ... itest a ... {FIGURES}"),
        format!("test a ... {coloured}"),
    ] {
        let text = libtest_run(&format!("{first}test b ... {FIGURES}"), 2);
        assert_eq!(names(&Run::of(Format::Libtest).prints(text).unwrap()), ["a", "b"]);
    }
}

#[test]
fn libtest_results_that_are_not_whole_are_refused() {
    let (run, good) = (Run::of(Format::Libtest), format!("test a ... {FIGURES}"));
    for (text, words) in [
        (format!("{good}test b ... x{FIGURES}"), "must not print"),
        (format!("{good}test b ... hello\n{FIGURES}"), "must not print"),
        (format!("{good}hellotest b ... {FIGURES}"), "must not print"),
        (format!("{good}test b ... "), "has no result"),
        (format!("{good}b --- FAILED\n"), "`b --- FAILED`"),
        (format!("running 2 tests\n{good}"), "ended early after `a`"),
        (format!("running 1 test\n{}", libtest_run(&good, 1)), "`running 1 test` has no closing"),
        (libtest_run(&good, 2), "does not fit the results above it"),
        (libtest_run(&good, 1).repeat(2), "the same name, `a`"),
    ] {
        refused(run.prints(text), words);
    }
    run.write("stderr", "error: bench failed, to rerun pass `--bench b`\n");
    refused(run.prints(good), "bench failed");
}

fn criterion_run(saved: &[(&str, &str)]) -> Run {
    let run = Run::of(Format::Criterion);
    for (dir, id) in saved {
        let name = json!({ "full_id": id, "title": id }).to_string();
        run.write(&format!("readings/{dir}/new/benchmark.json"), name);
        run.write(&format!("readings/{dir}/new/sample.json"), r#"{"iters":[2],"times":[6]}"#);
    }
    run
}

#[test]
fn criterion_results_that_were_overwritten_are_refused() {
    let ran = |title| {
        format!("Benchmarking {title}: Warming up for 1 s\nBenchmarking {title}: Analyzing\n")
    };
    let run = criterion_run(&[("a_b", "a_b")]);
    let with = |stdout: &str, stderr: &str| run.write("stderr", stderr).prints(stdout);
    with(&ran("a_b"), &ran("a_b")).unwrap();
    refused(with("", &ran("a_b").repeat(2)), "the same name, `a_b`");
    refused(with(&"a_b\n     time:   [1 ns 2 ns 3 ns]\n".repeat(2), ""), "the same name");
    refused(with(&format!("test a_b ... {FIGURES}").repeat(2), ""), "the same name");
    refused(with("", &(ran("a:b") + &ran("a_b"))), "ran `a:b`, and its results are missing");
    refused(with("Criterion.rs ERROR: At least one measurement took zero time", ""), "zero time");
    refused(with("", "thread 'main' (7) panicked at b.rs:1:2:\nno"), "b.rs:1:2");
    run.write("readings/a_b/change/estimates.json", "{}");
    refused(with("", ""), "the same name, `a_b`");
    refused(criterion_run(&[("a", "a"), ("a_2", "a")]).read(), "the same name, `a`");
}

fn google_report(program: &str, rows: &[&str]) -> String {
    let row = |more| format!(r#"{{"name":"a","real_time":5,"time_unit":"ns","threads":1{more}}}"#);
    let rows = rows.iter().map(row).collect::<Vec<_>>().join(",");
    format!(r#"{{"context":{{"executable":"{program}"}},"benchmarks":[{rows}]}}"#)
}

#[test]
fn google_repetitions_are_samples_and_namesakes_are_not() {
    let run = Run::of(Format::GoogleBenchmark);
    let [first, second] = [r#","family_index":0"#, r#","family_index":1"#];
    let repeated = google_report("x", &[first, first]) + &google_report("x", &[second]);
    assert_eq!(run.reports(repeated).unwrap().benchmarks["a"]["time"].len(), 3);
    for twins in [
        google_report("x", &[first, second]),
        google_report("x", &[first, &format!(r#"{second},"skipped":true"#)]),
        google_report("x", &[r#","repetition_index":0"#; 2]),
        google_report("x", &[first]) + &google_report("y", &[first]),
    ] {
        refused(run.reports(twins), "the same name, `a`");
    }
}

#[test]
fn a_second_google_binary_does_not_hide_the_first() {
    let run = Run::of(Format::GoogleBenchmark);
    run.write("readings", google_report("y", &[""]));
    for shown in ["Run on (2 X 2000 MHz CPU s)\n", "b/8      5.00 ns      5.00 ns     1000\n"] {
        run.prints(shown).unwrap();
        refused(run.prints(shown.repeat(2)), "overwritten");
    }
}

#[test]
fn a_google_counter_may_have_any_name() {
    let counters = r#","skipped":3,"error_occurred":4,"name":6,"real_time":7,"threads":8,"r":NaN"#;
    let read = Run::of(Format::GoogleBenchmark).reports(google_report("x", &[counters])).unwrap();
    let expected = json!({
        "time": [5.0], "skipped": [3.0], "error_occurred": [4.0], "name": [6.0],
        "real_time_counter": [7.0], "threads_counter": [8.0], "r": [],
    });
    assert_eq!(json!(read.benchmarks["a"]), expected);
    assert_eq!(cautions(&read), "the counter `r` of `a` was not finite, and is left out");
}

#[test]
fn pytest_failures_and_second_runs_are_refused() {
    let (run, report) = (Run::of(Format::PytestBenchmark), fixture("pytest-benchmark.json"));
    run.write("readings", &report);
    let begun = "===== test session starts =====\n";
    run.prints(format!("{begun}ERROR    root:a.py:3 logged\n== 2 passed, 1 xfailed in 0.2s ==\n"))
        .unwrap();
    for (log, words) in [
        ("FAILED test_a.py::test_b - TypeError\n", "test_a.py::test_b"),
        ("1 failed, 1 passed in 0.23s\n", "1 failed"),
        ("=== 2 passed, 1 error in 0.23s ===\n", "1 error"),
        ("!!!!! _pytest.outcomes.Exit: enough !!!!!\n", "enough"),
        (begun, "ended early"),
        (&"Legend:\n  Outliers: 1 Standard Deviation\n".repeat(2), "overwritten"),
    ] {
        refused(run.prints(log), words);
    }
    refused(run.write("stdout", "").reports(report.repeat(2)), "the same name");
}

fn jmh_row(more: Value) -> Value {
    let score = json!({ "score": 5, "scoreUnit": "ns/op", "rawData": [[5, 5]] });
    let mut row =
        json!({ "benchmark": "B.a", "mode": "avgt", "threads": 1, "primaryMetric": score });
    row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row
}

#[test]
fn a_jmh_fork_that_dies_fails_the_run() {
    let run = Run::of(Format::Jmh);
    run.write("jmh-result.json", json!([jmh_row(json!({}))]).to_string());
    let ran =
        |name| format!("# Benchmark: {name}\n\n# Run progress: 0.00% complete\n# Fork: 1 of 1\n");
    let (a, b, end) = (ran("B.a"), ran("B.b"), "# Run complete. Total time: 00:00:01\n");
    assert!(run.prints(format!("{a}{end}")).unwrap().cautions.is_empty());
    assert!(cautions(&run.prints("").unwrap()).contains("-v SILENT"));
    for (log, words) in [
        (format!("{b}Iteration   1: <forked VM failed with exit code 134>\n"), "`B.b` failed"),
        (format!("{b}<failure: VM prematurely exited>\n"), "prematurely"),
        ("<failed to invoke the VM, caught IOException: no>".to_owned(), "IOException"),
        (format!("{a}{b}{end}"), "ran `B.b`, and its results are missing"),
        (format!("{a}{end}{b}"), "ended early"),
        (format!("{b}{end}{a}{end}"), "overwritten"),
    ] {
        refused(run.prints(log), words);
    }
    let run = Run::of(Format::Jmh);
    let short = json!([jmh_row(json!({ "forks": 2, "measurementIterations": 2 }))]);
    refused(run.reports(short.to_string()), "after 2 of 4 iterations");
    let [plain, other] =
        ["-Xmx1g", "-Xint"].map(|flag| json!([jmh_row(json!({ "jvmArgs": [flag] }))]));
    assert_eq!(
        run.reports(format!("{plain}{plain}")).unwrap().benchmarks["B.a avgt threads=1"]["time"]
            .len(),
        4
    );
    refused(run.reports(format!("{plain}{other}")), "the same name");
}

#[test]
fn the_first_rules_are_still_read_as_they_were() {
    let again = |format, text: &str, rules| {
        let run = Run::of(format);
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| run.dir.path().join(name));
        run.write("stdout", text);
        reread(&Stored {
            parser: parser(format),
            metrics: &run.metrics,
            raw: &[],
            stdout: &stdout,
            stderr: &stderr,
            rules,
        })
    };
    let libtest = format!("running 3 tests\nitest q ... {FIGURES}")
        + &format!("test a ... {FIGURES}").repeat(2);
    let go = go_run(&["BenchmarkA", ".BenchmarkB", "BenchmarkC", "BenchmarkA"]);
    let google =
        google_report("x", &[r#","family_index":0"#, r#","family_index":1,"real_time":7"#]);
    for (format, text, times) in [
        (Format::Libtest, libtest, json!({ "a": [1.5], "a #2": [1.5] })),
        (Format::Go, go, json!({ "p.BenchmarkA": [5.0, 5.0], "p.BenchmarkC": [5.0] })),
        (Format::GoogleBenchmark, google, json!({ "a": [5.0, 7.0] })),
    ] {
        let read = again(format, &text, 1).unwrap().benchmarks;
        let read: BTreeMap<_, _> =
            read.iter().map(|(name, samples)| (name, &samples["time"])).collect();
        assert_eq!(json!(read), times);
        assert!(again(format, &text, 2).is_err(), "{format}");
    }
}
