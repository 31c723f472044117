//! Start and end readings, and the offsets between clocks.

use oneknob_format::counters::{ClockOffset, offsets};

use super::*;

const HALF: u64 = 1 << 63;

fn run(counter: Counter) -> Run {
    Run::of(Format::Lines).metric("c", Metric { counter, ..Metric::default() })
}

fn pair(start: u64, end: u64, more: &str) -> String {
    format!("{{\"metric\":\"c\",\"start\":{start},\"end\":{end}{more}}}\n")
}

fn trip(from: &str, to: &str, [a0, b1, b2, a3]: [u64; 4]) -> String {
    format!(
        "{{\"from\":\"{from}\",\"to\":\"{to}\",\"a0\":{a0},\"b1\":{b1},\"b2\":{b2},\"a3\":{a3}}}\n"
    )
}

#[test]
fn one_cycle_shows_near_2_to_the_63() {
    let text = pair(HALF - 100, HALF + 57, "")
        + &pair(u64::MAX - 158, u64::MAX, "")
        + r#"{"metric":"c","start":"0x8000000000000000","end":"9223372036854775829","benchmark":"b"}"#;
    let read = run(Counter { overhead: 20, ..Counter::default() }).reports(text).unwrap();
    assert_eq!(read.samples["c"], [137.0, 138.0]);
    assert_eq!(read.benchmarks["b"]["c"], [1.0]);
    assert_eq!((read.pairs["c"][0].start, read.pairs["c"][1].end), (HALF - 100, u64::MAX));
}

#[test]
fn only_a_counter_of_declared_width_wraps() {
    let wide = |bits| run(Counter { bits, ..Counter::default() });
    let wrapped = pair(u32::MAX.into(), 4, "");
    assert_eq!(wide(Some(32)).reports(&wrapped).unwrap().samples["c"], [5.0]);
    assert_eq!(wide(Some(64)).reports(pair(u64::MAX, 0, "")).unwrap().samples["c"], [1.0]);
    refused(wide(None).reports(&wrapped), "is negative");
    refused(wide(Some(31)).reports(&wrapped), "does not fit in 31 bits");
    refused(wide(Some(64)).reports(&wrapped), "2^53");
}

#[test]
fn each_end_is_shifted_before_steps_become_time() {
    let counter =
        Counter { shift: 4, bits: Some(64), frequency: Some(0.7e9), overhead: 1, clock: None };
    let metric = Metric { unit: "ns".into(), counter, ..Metric::default() };
    let text = pair(0x10f, 0x180, "") + &pair(u64::MAX, 0xe3, "");
    let read = Run::of(Format::Lines).metric("c", metric).reports(text).unwrap();
    assert_eq!(read.samples["c"], [10.0, 20.0]);
}

#[test]
fn impossible_readings_are_refused() {
    let run = run(Counter { overhead: 20, ..Counter::default() });
    refused(run.reports(pair(100, 119, "")), "less than the overhead of 20");
    refused(run.reports(r#"{"metric":"c","value":157}"#), "report `start` and `end`");
    for start in ["1.5", "-1", "18446744073709551616", "\"12abc\""] {
        let line = format!(r#"{{"metric":"c","start":{start},"end":99}}"#);
        refused(run.reports(line), "unsigned 64-bit integer");
    }
}

#[test]
fn different_clocks_need_a_measured_offset() {
    let run = run(Counter { clock: Some("a".into()), ..Counter::default() });
    assert!(
        run.reports(pair(1, 2, r#","clock":"b""#) + &pair(1, 2, r#","end_clock":"a""#)).is_ok()
    );
    let across = pair(100, HALF + 150, r#","end_clock":"b""#);
    refused(run.reports(&across), "starts on clock `a` and ends on clock `b`");
    refused(run.reports(across.clone() + &trip("a", "z", [0, 1, 2, 3])), "no measured offset");
    for trip in
        [trip("a", "b", [0, HALF + 10, HALF + 12, 22]), trip("b", "a", [HALF, 10, 12, HALF + 22])]
    {
        assert_eq!(run.reports(across.clone() + &trip).unwrap().samples["c"], [50.0]);
    }
}

#[test]
fn the_bound_is_the_tightest_of_all_round_trips() {
    let run = run(Counter::default());
    let text =
        pair(1, 2, "") + &trip("a", "b", [100, 7, 8, 120]) + &trip("a", "b", [200, 115, 116, 219]);
    let found = offsets(&run.reports(&text).unwrap().round_trips).unwrap();
    let expected =
        ClockOffset { from: "a".into(), to: "b".into(), bound: [-103, -93], estimate: -98 };
    assert_eq!(found, [expected]);
    refused(run.reports(text + &trip("a", "b", [300, 300, 300, 301])), "no one offset fits");
    refused(run.reports(trip("a", "b", [5, 1, 2, 4])), "impossible");
}
