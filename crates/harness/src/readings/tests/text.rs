//! `lines` and `regex`.

use super::*;
use crate::readings::file;

#[test]
fn lines_give_samples_by_metric_and_benchmark() {
    let text = "\u{feff}{\"metric\": \"time\", \"value\": 12.5}\r\n\n\
                {\"metric\": \"time\", \"value\": 2, \"unit\": \"ms\"}\n\
                {\"metric\": \"loss\", \"value\": -1e-3, \"benchmark\": \"a\"}";
    let read = Run::of(Format::Lines).unit("time", "us").reports(text).unwrap();
    assert_eq!(read.samples["time"], [12.5, 2000.0]);
    assert_eq!(read.benchmarks["a"]["loss"], [-0.001]);
    assert_eq!(described(&read, "time"), ("us", Better::Lower, true));
    assert_eq!(described(&read, "loss"), ("", Better::Lower, false));
}

#[test]
fn a_line_that_would_be_misread_is_refused() {
    let exact = Metric { exact: true, ..Metric::default() };
    let run = Run::of(Format::Lines).origin("wall", MetricOrigin::BuiltIn).metric("n", exact);
    for (text, words) in [
        ("", "$ONEKNOB_READINGS"),
        ("\n12.5", "line 2 of the readings, `12.5`"),
        (r#"{"metric":"t","valeu":1}"#, "unknown field `valeu`"),
        (r#"{"metric":"t","start":1}"#, "no reading"),
        (r#"{"metric":"t","value":1,"start":1,"end":2}"#, "no reading"),
        (r#"{"metric":"","value":1}"#, "needs a name"),
        (r#"{"metric":"wall","value":1}"#, "oneknob takes `wall` itself"),
        (r#"{"metric":"n","value":9007199254740993}"#, "2^53"),
        (r#"{"metric":"t","value":1e308,"unit":"s"}"#, "out of range"),
        (
            "{\"metric\":\"t\",\"value\":1}\n{\"metric\":\"t\",\"value\":1,\"unit\":\"s\"}",
            "convert",
        ),
        ("{\"metric\":\"t\",\"value\":1}\n{\"metric\":\"t\",\"start\":1,\"end\":2}", "both"),
    ] {
        refused(run.reports(text), words);
    }
}

#[test]
fn too_much_is_refused_with_the_limit() {
    let run = Run::of(Format::Lines);
    refused(run.reports("1\n".repeat(collect::MAX_READINGS + 1)), "more than 5000000 readings");
    let file = fs::File::create(run.dir.path().join("readings")).unwrap();
    file.set_len(file::MAX_BYTES + 1).unwrap();
    refused(run.read(), "256 MiB");
}

#[test]
fn a_unit_group_makes_990_ns_and_1_1_us_comparable() {
    for pattern in
        [r"took (\S+) (\w+)$", r"(took) (?<value>\S+) (?<unit>\w+)", r"(\d+(\.\d+)?) (.s)"]
    {
        let run = Run::of(Format::Regex).pattern(pattern);
        let read = run.write("stderr", "took 1.5 us\r\n").prints(b"\xff\ntook 990 ns\n").unwrap();
        assert_eq!(read.samples["time"], [990.0, 1500.0]);
        assert_eq!(described(&read, "time"), ("ns", Better::Lower, true));
    }
    let run = Run::of(Format::Regex).pattern(r"(?<benchmark>\w+): ([\d.]+)");
    assert_eq!(run.prints("a: 2ms.").unwrap().benchmarks["a"]["time"], [2e6]);
    refused(Run::of(Format::Regex).pattern(r"(\d+) (\w+)").prints("3 Kops"), "`3 Kops`");
}

#[test]
fn a_pattern_never_takes_a_piece_of_a_number() {
    for (pattern, text, whole) in [
        (r"t=(\d+)", "t=1,5", "`1,5`"),
        (r"t=(\d+)", "t=1.5", "`1.5`"),
        (r"t=([\d.]+)", "t=12abc", "`12abc`"),
        (r"t=([\d.]+)", "t=1.5e9", "`1.5e9`"),
        (r"t=([\d.]+)", "t=NaN", "ends with `t=NaN`"),
        (r"(\d+) ns", "1,234 ns", "`1,234`"),
        (r"(\d+) ns", "t -5 ns", "`-5`"),
        (r"(\d+) s", "1e-5 s", "`1e-5`"),
        (r".*(\d+) ns", "125 ns", "`125`"),
    ] {
        refused(Run::of(Format::Regex).pattern(pattern).prints(text), whole);
    }
    let fields = Run::of(Format::Regex).pattern(r"^t,\d+,(\d+),").prints("t,1,22,3");
    assert_eq!(fields.unwrap().samples["time"], [22.0]);
}

#[test]
fn patterns_work_beside_lines() {
    let run = Run::of(Format::Lines).pattern(r"(\d+) ns");
    assert_eq!(run.prints("7 ns").unwrap().samples.len(), 1);
    assert_eq!(run.reports(r#"{"metric":"n","value":1}"#).unwrap().samples.len(), 2);
    refused(run.prints(""), "printed nothing");
}
