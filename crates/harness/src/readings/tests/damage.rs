//! Malformed numbers and damaged files, in every format.

use oneknob_format::counters::{offsets, sample};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// For each format: a run, the file that it reads, and the least results, with `@` for the time.
fn templates() -> Vec<(Run, &'static str, &'static str)> {
    let criterion = Run::of(Format::Criterion);
    criterion.write("readings/a/new/benchmark.json", r#"{"full_id":"a"}"#);
    let google = r#"{"benchmarks":[{"name":"a","real_time":@,"time_unit":"ns"}]}"#;
    let pytest = r#"{"benchmarks":[{"fullname":"a","stats":{"median":1,"data":[1]}},
        {"fullname":"b","stats":{"median":@}}]}"#;
    let jmh = r#"[{"benchmark":"a","mode":"ss","threads":1,"primaryMetric":{"scoreUnit":"s/op",
        "score":@}}]"#;
    let trace = r#"[{"ph":"B","name":"k","ts":1},{"ph":"E","ts":2},{"ph":"X","name":"k","dur":@}]"#;
    vec![
        (Run::of(Format::Lines), "readings", r#"{"metric":"time","value":@}"#),
        (Run::of(Format::GoogleBenchmark), "readings", google),
        (Run::of(Format::Go), "stdout", "pkg: p\nBenchmarkA-2 10 @ ns/op 3 MB/s"),
        (criterion, "readings/a/new/sample.json", r#"{"iters":[1],"times":[@]}"#),
        (Run::of(Format::Libtest), "stdout", "test a ... bench: @ ns/iter (+/- 1) = 3 MB/s"),
        (Run::of(Format::PytestBenchmark), "readings", pytest),
        (Run::of(Format::Jmh), "readings", jmh),
        (Run::of(Format::Regex).pattern(r"t=(\S+)"), "stderr", "t=@"),
        (Run::of(Format::ChromeTrace).event("k", None), "readings", trace),
    ]
}

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(5), None);
    let mut runner =
        TestRunner::new(Config { cases, rng_seed, failure_persistence, ..Config::default() });
    let passes = |value| {
        test(value);
        Ok(())
    };
    runner.run(&strategy, passes).unwrap();
}

#[test]
fn a_malformed_number_is_quoted_in_every_format() {
    for (run, file, template) in templates() {
        run.write(file, template.replace('@', "12.5")).read().unwrap();
        for number in ["1,5", "NaN", "12abc", "1e999", "1.2.3", "inf", "\"NaN\"", "\"1,5\""] {
            // In Criterion's list, a bare `1,5` is one time too many.
            let listed = run.format == Format::Criterion && number == "1,5";
            let words = if listed { "do not pair" } else { number.trim_matches('"') };
            refused(run.write(file, template.replace('@', number)).read(), words);
        }
    }
}

/// The templates, what real harnesses wrote, and counters of every kind.
fn originals() -> Vec<(Run, &'static str, Vec<u8>)> {
    let real = [
        (Run::of(Format::GoogleBenchmark), "google-benchmark.json"),
        (Run::of(Format::Go), "go.txt"),
        (Run::of(Format::Libtest), "libtest.txt"),
        (Run::of(Format::PytestBenchmark), "pytest-benchmark.json"),
        (Run::of(Format::Jmh).unit("gc.alloc.rate.norm", ""), "jmh.json"),
        (Run::of(Format::ChromeTrace).event("step", Some("CPU")), "pytorch.trace.json.gz"),
    ];
    let counter = Counter { bits: Some(40), shift: 4, frequency: Some(7e8), ..Counter::default() };
    let scaled = Metric { counter, unit: "ns".into(), ..Metric::default() };
    let pairs = r#"{"from":"a","to":"b","a0":1000,"b1":6040,"b2":6050,"a3":1100}
        {"metric":"c","start":2000,"end":7300,"start_clock":"a","end_clock":"b"}
        {"metric":"c","start":"0xffff","end":"70000","benchmark":"x"}"#;
    let trace = r#"{"traceEvents":[{"ph":"M","name":"thread_name","tid":1,"args":{"name":"t"}},
        {"ph":"b","name":"k","id":"0x1","ts":1,"tid":1},{"ph":"e","name":"k","id":"0x1","ts":2.5}]}"#;
    let written = [
        (Run::of(Format::Lines), pairs),
        (Run::of(Format::Lines).metric("c", scaled), pairs),
        (Run::of(Format::ChromeTrace).event("k", Some("t")), trace),
        (Run::of(Format::Regex).pattern(r"(?<benchmark>\w+)=([\d.]+) ?(\S*)"), "a=99 ns\nb=1.1µs"),
    ];
    let templates = templates().into_iter();
    (templates.map(|(run, file, text)| (run, file, text.replace('@', "12.5").into())))
        .chain(real.map(|(run, name)| (run, "readings", fixture(name))))
        .chain(written.map(|(run, text)| (run, "readings", text.into())))
        .collect()
}

#[test]
fn fuzz_gives_an_inert_error_or_finite_samples() {
    let originals = originals();
    originals.iter().for_each(|(run, file, text)| drop(run.write(file, text).read().unwrap()));
    let texts: Vec<_> = originals.iter().map(|(_, _, text)| text).collect();
    let words = [
        "\"", "[", "]", "{", "}", ":", ",", ".", "-", " ", "\n", "\r", "/", "µ", "\x1b",
        "\u{feff}", "\\u001b", "\\ud800", "null", "true", "[]", "{}", "\"\"", "e9", "0x", " ns/op",
        "Unit ",
    ];
    crate::mutation::mutants(&texts, &words, 1000, |index, text| {
        let (run, file, _) = &originals[index];
        match run.write(file, text).read() {
            Ok(read) => {
                let series =
                    read.benchmarks.values().chain([&read.samples]).flat_map(Samples::values);
                let values: Vec<_> = series.flatten().collect();
                assert!(!values.is_empty() && values.iter().all(|value| value.is_finite()));
            }
            Err(error) => {
                assert_eq!(oneknob_format::text::plain_lines(&error.rendered()), error.rendered())
            }
        }
    });
}

#[test]
fn any_counter_reads_back_the_steps_that_it_advanced() {
    let counters = (8..=64u32, 0..4u32, any::<u64>(), 0..16u64, 0..16u64);
    check(500, counters, |(bits, shift, start, steps, overhead)| {
        let mask = u64::MAX >> (64 - bits);
        let (start, end) = (start & mask, start.wrapping_add(steps << shift) & mask);
        let counter = Counter { bits: Some(bits), shift, overhead, ..Counter::default() };
        let reading = Reading { start, end, start_clock: None, end_clock: None, benchmark: None };
        let sample = sample("c", &Metric { counter, ..Metric::default() }, &reading, &[]);
        assert_eq!(sample.ok(), steps.checked_sub(overhead).map(|steps| steps as f64));
    });
}

#[test]
fn the_true_offset_lies_within_the_bound() {
    let trips = prop::collection::vec(prop::array::uniform4(0..1000u64), 1..6);
    check(200, (0..u64::MAX - 4000, 0..u64::MAX - 4000, trips), |(a, b, trips)| {
        let trip = |[sent, there, held, back]: [u64; 4]| RoundTrip {
            from: "a".into(),
            to: "b".into(),
            a0: a + sent,
            b1: b + sent + there,
            b2: b + sent + there + held,
            a3: a + sent + there + held + back,
        };
        let [low, high] =
            offsets(&trips.into_iter().map(trip).collect::<Vec<_>>()).unwrap()[0].bound;
        assert!((low..=high).contains(&(i128::from(b) - i128::from(a))));
    });
}
