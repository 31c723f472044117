//! What other harnesses write.

use Better::{Higher, Lower};

use super::*;
use crate::readings::{Stored, reread};
use oneknob_format::records::RULES;

fn edited(name: &str, from: &str, to: &str) -> String {
    let text = String::from_utf8(fixture(name)).unwrap();
    assert!(text.contains(from), "no {from:?} in {name}");
    text.replace(from, to)
}

#[test]
fn google_benchmark_keeps_iterations_and_converts_each_rows_unit() {
    let read = Run::of(Format::GoogleBenchmark).reports(fixture("google-benchmark.json")).unwrap();
    assert_eq!(names(&read), ["copy/64/repeats:2", "copy/65536"]);
    let small = &read.benchmarks["copy/64/repeats:2"];
    assert_eq!(small["time"], [6.19010608784056, 3.0947581943877527]);
    assert_eq!(Vec::from_iter(small.keys()), ["bytes_per_second", "cpu_time", "misses", "time"]);
    assert_eq!(read.benchmarks["copy/65536"]["time"][0].round(), 3186.0);
    assert_eq!(described(&read, "time"), ("ns", Lower, true));
    assert_eq!(described(&read, "bytes_per_second"), ("bytes/s", Higher, false));
    assert_eq!(read.raw.len(), 1);
}

#[test]
fn google_benchmark_rows_that_measure_nothing_never_count() {
    let run = Run::of(Format::GoogleBenchmark);
    refused(
        run.reports(fixture("google-benchmark-error.json")),
        "`broken` failed: `no such device`",
    );
    let skipped = edited("google-benchmark-error.json", "error_occurred", "skipped");
    let skipped = skipped.replace("error_message", "skip_message");
    refused(run.reports(&skipped), "every benchmark was skipped; `broken` says `no such device`");
    let among_others = [skipped.into_bytes(), fixture("google-benchmark.json")].concat();
    assert_eq!(run.reports(among_others).unwrap().benchmarks.len(), 2);
    let aggregates = edited("google-benchmark.json", "\"iteration\"", "\"aggregate\"");
    refused(run.reports(aggregates), "only aggregates");
    refused(run.reports(""), "--benchmark_filter");
}

#[test]
fn a_counter_that_is_not_a_number_is_an_error_once_it_is_declared() {
    let text = edited("google-benchmark.json", "0.0000000000000000e+00", "-Infinity");
    assert!(!Run::of(Format::GoogleBenchmark).reports(&text).unwrap().units.contains_key("misses"));
    refused(Run::of(Format::GoogleBenchmark).unit("misses", "").reports(&text), "`-Infinity`");
}

#[test]
fn a_declaration_sets_the_unit_and_cannot_turn_a_rate_around() {
    let report = fixture("google-benchmark.json");
    let run = |metric, unit| Run::of(Format::GoogleBenchmark).unit(metric, unit).reports(&report);
    assert_eq!(run("time", "us").unwrap().benchmarks["copy/65536"]["time"], [3.1862155300518533]);
    refused(run("time", "bytes"), "`ns` does not convert");
    refused(run("bytes_per_second", "GB/s"), "better = \"higher\"");
}

#[test]
fn go_keys_by_package_and_takes_repeats_as_samples() {
    let read = Run::of(Format::Go).prints(fixture("go.txt")).unwrap();
    let large = "example.com/demo/text.BenchmarkWork/size-1024-2";
    let small = "example.com/demo/text.BenchmarkWork/size-8-2";
    assert_eq!(names(&read), ["example.com/demo/sums.BenchmarkWork-2", large, small]);
    assert_eq!(read.benchmarks[small]["time"], [75.33, 121.5]);
    assert_eq!(read.benchmarks[large]["MB/s"], [608.83, 496.69]);
    assert_eq!(described(&read, "time"), ("ns", Lower, true));
    assert_eq!(described(&read, "MB/s"), ("MB/s", Higher, false));
    assert_eq!(described(&read, "B/op"), ("bytes", Lower, false));
    assert_eq!(described(&read, "hit-rate"), ("hit-rate", Lower, false));
    assert!(read.raw.is_empty());
    assert_eq!(cautions(&read), "did not time `BenchmarkSkipped`: skipped");
}

#[test]
fn go_unit_lines_give_directions_and_failures_are_errors() {
    let run = Run::of(Format::Go);
    let read = run.prints("BenchmarkA 1 0.5 hits\nUnit hits assume=exact better=higher\n").unwrap();
    assert_eq!(described(&read, "hits"), ("hits", Higher, true));
    refused(run.prints(fixture("go-error.txt")), "FAIL: BenchmarkBroken");
    refused(run.prints("BenchmarkA-2 \thello\n  10\t7404 ns/op\n"), "must not print");
    refused(run.prints("BenchmarkA-2 10 7404\n"), "needs a unit");
    refused(run.prints("PASS\nBenchmarking is off\n"), "-bench");
}

#[test]
fn criterion_totals_are_divided_by_their_iterations() {
    let mut run = Run::of(Format::Criterion);
    run.declared = Some(fixtures().join("criterion"));
    let read = run.read().unwrap();
    assert_eq!(names(&read), ["count/250 distinct", "count/4 distinct"]);
    let sample = fixture("criterion/count/4 distinct/new/sample.json");
    let sample: serde_json::Value = serde_json::from_slice(&sample).unwrap();
    let sum = |key| sample[key].as_array().unwrap().iter().filter_map(|it| it.as_f64()).sum();
    let [total, iterations]: [f64; 2] = ["times", "iters"].map(sum);
    assert!(iterations > 10.0);
    assert_eq!(read.benchmarks["count/4 distinct"]["time"], [total / iterations]);

    let stored = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&stored, read.joined.as_ref().unwrap()).unwrap();
    let (parser, raw) = (crate::harnesses::parser(Format::Criterion), [stored.path().to_owned()]);
    let (stdout, stderr, rules) = ("/dev/null".as_ref(), "/dev/null".as_ref(), RULES);
    let again =
        reread(&Stored { parser, metrics: &Default::default(), raw: &raw, stdout, stderr, rules });
    assert_eq!((read.raw.len(), again.unwrap().benchmarks), (0, read.benchmarks));
}

#[test]
fn criterion_samples_need_their_iterations() {
    let run = Run::of(Format::Criterion);
    refused(run.read(), "--bench");
    run.write("readings/a/new/benchmark.json", r#"{"full_id":"a"}"#);
    for iters in ["[0.0]", "[1.0,2.0]"] {
        run.write("readings/a/new/sample.json", format!(r#"{{"iters":{iters},"times":[5.0]}}"#));
        refused(run.read(), "count of iterations");
    }
}

#[test]
fn libtest_groups_thousands_and_allows_spaces() {
    let run = Run::of(Format::Libtest);
    let read = run.prints(fixture("libtest.txt")).unwrap();
    assert_eq!(names(&read), ["sums::large", "sums::small"]);
    assert_eq!(read.benchmarks["sums::large"]["time"], [37920.2]);
    assert_eq!(read.benchmarks["sums::large"]["MB/s"], [2109.0]);
    assert_eq!(described(&read, "MB/s"), ("MB/s", Higher, false));
    let read = run.prints("test a b   ... bench: 1,234,567 ns/iter (+/- 1)\r\n").unwrap();
    assert_eq!(names(&read), ["a b"]);
    assert_eq!(read.benchmarks["a b"]["time"], [1234567.0]);
    refused(run.prints(fixture("libtest-error.txt")), "test broken");
}

#[test]
fn pytest_benchmark_reports_seconds_with_or_without_data() {
    let run = Run::of(Format::PytestBenchmark);
    let small = "test_sort.py::test_sorted[10]";
    let rounded = |read: &Readings| {
        read.benchmarks[small]["time"].iter().map(|time| time.round()).collect::<Vec<_>>()
    };
    let read = run.reports(fixture("pytest-benchmark.json")).unwrap();
    assert_eq!(names(&read), ["test_sort.py::test_sorted[1000]", small]);
    assert_eq!(rounded(&read), [1861.0, 1062.0, 945.0]);
    let without = edited("pytest-benchmark.json", "\"data\"", "\"other\"");
    assert_eq!(rounded(&run.reports(without).unwrap()), [1289.0]);
}

#[test]
fn jmh_keys_by_mode_params_and_threads() {
    let run = Run::of(Format::Jmh).unit("gc.alloc.rate.norm", "");
    let read = run.write("jmh-result.json", fixture("jmh.json")).read().unwrap();
    let rate = &read.benchmarks["demo.Sort.ints thrpt order=reversed size=10 threads=1"];
    assert_eq!(rate["throughput"], [2000.0, 3000.0]);
    assert_eq!(rate["gc.alloc.rate.norm"], [56.0, 56.0]);
    assert_eq!(read.benchmarks["demo.Sort.ints avgt threads=2"]["time"], [1500.0]);
    assert_eq!(read.benchmarks["demo.Sort.ints sample threads=1"]["time"], [2e6, 4e6]);
    assert_eq!(described(&read, "throughput"), ("ops/s", Higher, true));
    assert_eq!(described(&read, "time"), ("ns", Lower, true));
    refused(run.prints("Iteration   1: <failure>\n\njava.lang.Error: no\n"), "java.lang.Error: no");
}

#[test]
fn jmh_gives_each_method_of_a_group_a_row_and_no_bytes_that_may_be_its_own() {
    let row = |name: &str, megabytes_a_second: f64| {
        let score = |score: f64, unit: &str| serde_json::json!({"score": score, "scoreUnit": unit});
        serde_json::json!({
            "benchmark": name, "mode": "thrpt", "threads": 2, "measurementTime": "100000 us",
            "primaryMetric": score(1001.0, "ops/s"),
            "secondaryMetrics": {
                "writer": score(1.0, "ops/s"),
                "gc.alloc.rate": score(megabytes_a_second, "MB/sec"),
                "gc.alloc.rate.norm": score(96.2, "B/op"),
            },
        })
    };
    let rows = serde_json::to_vec(&[row("busy", 50.0), row("slow", 0.005)]).unwrap();
    let read = Run::of(Format::Jmh).write("jmh-result.json", rows).read().unwrap();
    let of = |name: &str, metric: &str| read.benchmarks[name][metric].clone();
    assert_eq!(of("busy thrpt threads=2 (writer)", "throughput"), [1.0]);
    assert_eq!(of("busy thrpt threads=2", "B/op"), [96.0]);
    assert!(of("slow thrpt threads=2", "B/op").is_empty());
}
