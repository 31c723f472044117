//! Scripted device counters, and the built-in ones where the host lacks them.

use serde_json::json;

use crate::report::reads;
use crate::support::{Space, TWO_ARMS};

/// A study whose script appends what it prints to the readings, with the knob as `$k`.
fn study(script: &str, metric: &str) -> String {
    format!(
        "{TWO_ARMS}[measure]\nkind = 'reported'\nboundary = 'around the kernel'\n\
         shell = '''k={{{{knob.k}}}}; exec >> \"$ONEKNOB_READINGS\"\n{script}\n'''\n\
         [metrics.cycles]\n{metric}\n[replay]\nrounds = 4\n"
    )
}

const EXACT: &str = "unit = 'cycles'\noverhead = 20\nexact = true";

#[test]
fn one_cycle_near_2_to_the_63_is_an_exact_verdict() {
    let space = Space::new();
    let script = r#"case $k in a) end=9223372036854775857;; b) end=9223372036854775856;; esac
        echo '{"metric": "cycles", "start": 9223372036854775700, "end": '$end}"#;
    space.run(&study(script, EXACT)).exits(0).says("137 cycles").says("136 cycles");
    let comparison = &space.json("out/results.json")["comparisons"][0];
    assert_eq!(
        (&comparison["difference"], &comparison["verdict"]),
        (&json!(-1.0), &json!("better"))
    );
    let reading = &space.visits("replay")[0]["readings"]["cycles"][0];
    assert_eq!(reading["start"].as_u64(), Some(9223372036854775700));
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn every_report_gives_the_boundary_and_the_resolution() {
    let space = Space::new();
    let script = r#"echo '{"metric": "cycles", "start": 4294967295, "end": 211}'"#;
    let scaled = "unit = 'ns'\nbits = 32\nshift = 4\nfrequency = 0.7e9";
    space.run(&study(script, scaled)).exits(0);
    assert_eq!(space.json("out/results.json")["arms"][0]["median"], 20.0);
    for format in ["text", "markdown", "html"] {
        let report = space.oneknob(&["report", "out", "--format", format]).exits(0);
        report.says("around the kernel").says("1.429 ns");
    }
}

#[test]
fn a_counter_that_may_vary_is_given_with_its_range() {
    let script = r#"echo '{"metric": "cycles", "start": 0, "end": '$((100 + ONEKNOB_ROUND * 2))}"#;
    let summary = Space::new().run(&study(script, "unit = 'cycles'")).exits(0).stdout;
    reads(&summary, "median least greatest metric off 103 cycles 100 cycles 106 cycles");
}

#[test]
fn an_exact_metric_that_varies_is_an_error() {
    let script = r#"echo '{"metric": "cycles", "start": 0, "end": '$((157 + ONEKNOB_ROUND))}"#;
    Space::new().run(&study(script, EXACT)).exits(3).says("exact").says("137").says("138");
}

#[test]
fn a_pair_from_different_clocks_is_an_error() {
    let script = r#"echo '{"metric": "cycles", "start": 0, "end": 157, "start_clock": "a", "end_clock": "b"}'"#;
    Space::new().run(&study(script, EXACT)).exits(3).says("different clocks");
}

#[test]
fn a_harness_that_reports_nothing_is_an_error() {
    Space::new().run(&study("true", EXACT)).exits(3).says("reported nothing").says("help:");
}

#[test]
fn an_offset_comes_from_all_round_trips_of_a_visit() {
    let space = Space::new();
    // Every second run of the command has a quicker way there, which tightens the bound.
    let script = r#"if rm @ROOT@/odd; then b1=6020; else b1=6040; : > @ROOT@/odd; fi
        echo '{"from": "a", "to": "b", "a0": 1000, "b1": '$b1', "b2": 6050, "a3": 1100}'
        echo '{"metric": "cycles", "start": 2000, "end": 7300, "start_clock": "a", "end_clock": "b"}'"#;
    space.run(&(study(script, "") + "samples = 2\n")).exits(0);
    let results = space.json("out/results.json");
    assert_eq!(results["offsets"][0]["bound"], json!([4950, 5020]));
    assert_eq!(results["offsets"][0]["estimate"], 4985);
    assert_eq!(results["arms"][0]["median"], 315.0);
    space.oneknob(&["report", "out"]).exits(0).says("4950").says("4985");
}

#[test]
fn perf_events_are_counted_or_refused_and_never_replaced() {
    let space = Space::new();
    let ran = space.run(&format!(
        "{TWO_ARMS}[measure]\ncommand = 'true {{{{knob.k}}}}'\nmetrics = ['instructions']\n\
         [replay]\nrounds = 2\n"
    ));
    if ran.code == Some(0) {
        assert!(space.visits("replay")[0]["samples"]["instructions"][0].as_f64().unwrap() > 1000.0);
    } else {
        ran.exits(2).says("this host cannot count `instructions`").says("help:");
        assert!(!space.path("out").exists());
    }
}

#[test]
fn a_verdict_that_the_offset_of_two_clocks_could_explain_is_warned_of() {
    for (end, is_doubtful) in [(7320, true), (7400, false)] {
        let space = Space::new();
        let script = format!(
            r#"case $k in a) end=7300;; b) end={end};; esac
            echo '{{"from": "x", "to": "y", "a0": 1000, "b1": 6040, "b2": 6050, "a3": 1100}}'
            echo '{{"metric": "cycles", "start": 2000, "start_clock": "x", "end_clock": "y", "end": '$end}}"#
        );
        space.run(&study(&script, EXACT)).exits(0);
        assert_eq!(space.warnings().contains(&"clock_offset".to_owned()), is_doubtful);
    }
}

#[test]
fn a_gate_that_could_judge_nothing_is_not_called_passed() {
    let gated = |script: &str| {
        let study = study(script, "unit = 'cycles'").replace("rounds = 4", "rounds = 12");
        Space::new().run(&format!("{study}[analysis]\nfail_if = ['worse']"))
    };
    let from_nothing = r#"n=0; [ $k = a ] || n=500; echo '{"metric": "cycles", "value": '$n}"#;
    gated(from_nothing).exits(1);
    let apart = r#"echo '{"metric": "cycles", "value": 1, "benchmark": "'$k'"}'"#;
    gated(apart).exits(3).says("no benchmark and metric in common");
    Space::new().run(&study(apart, "")).exits(0).says("no benchmark and metric in common");
}
