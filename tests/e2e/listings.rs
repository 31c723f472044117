//! Listings as diffs between arms, and models beside measurements.

use serde_json::json;

use crate::support::{REPOSITORY, Ran, Space, TWO_ARMS};

/// Runs a study whose step makes the file `code` from the knob `$k`, and which reports 100 cycles.
fn run(space: &Space, build: &str, more: &str) -> Ran {
    space.run(&format!(
        r#"{TWO_ARMS}[replay]
        rounds = 2
        [steps.build]
        shell = '''k={{{{knob.k}}}}; {build}'''
        [measure]
        kind = 'reported'
        boundary = 'scripted'
        shell = '''test -e {{{{step.build}}}}/code
            echo '{{"metric": "cycles", "value": 100}}' > "$ONEKNOB_READINGS"'''
        [metrics.cycles]
        unit = 'cycles'
        {more}"#
    ))
}

const ONE_LINE: &str = "[[verify]]\nartifact = '{{step.build}}/code'\nmax_changed_lines = 1";

#[test]
fn a_text_listing_is_shown_as_a_diff_with_instruction_counts() {
    let space = Space::new();
    run(&space, r#"printf 'kernel:\n  vld\n  vadd.%s\n  vst\n' $k > code"#, ONE_LINE).exits(0);
    for format in ["text", "markdown", "html"] {
        let report = space.oneknob(&["report", "out", "--format", format]).exits(0);
        report.says("-  vadd.a").says("+  vadd.b").says("3 → 3 instructions");
    }
}

#[test]
fn a_second_changed_line_stops_the_run_before_any_timing() {
    let space = Space::new();
    run(&space, r"printf 'x%s\nsame\ny%s\n' $k $k > code", ONE_LINE).exits(3).says("2 lines");
    assert!(space.visits("replay").is_empty());
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn an_object_file_is_disassembled() {
    let space = Space::new();
    let build = r#"case $k in a) i='inc %eax';; b) i='add $1000, %rax';; esac
        printf 'f: jz 1f\n%s\n1: ret\n' "$i" > f.s; cc -c f.s -o code"#;
    run(&space, build, ONE_LINE).exits(0);
    space.oneknob(&["report", "out"]).exits(0).says("-    inc %eax").says("     je .L1");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_file_with_no_listing_cannot_meet_the_bound() {
    run(&Space::new(), r"printf '\0%s' $k > code", ONE_LINE).exits(3).says("has no listing");
}

#[test]
fn predictions_stand_beside_measurements_and_a_residual_is_no_failure() {
    let space = Space::new();
    let build = "case $k in a) echo Total: 98;; b) echo Total: 80;; esac > code";
    let model =
        "[model]\ncommand = 'cat {{step.build}}/code'\npattern = 'Total: (.*)'\ntolerance = 0.05";
    run(&space, build, model).exits(0);
    let results = space.json("out/results.json");
    let row = |arm: usize| {
        ["predicted", "measured", "residual", "within"].map(|key| &results["predictions"][arm][key])
    };
    assert_eq!(
        json!([row(0), row(1)]),
        json!([[98.0, 100.0, 2.0, true], [80.0, 100.0, 20.0, false]])
    );
    for format in ["text", "markdown", "html"] {
        space.oneknob(&["report", "out", "--format", format]).exits(0).says("80 cycles");
    }
}

#[test]
fn a_prediction_that_is_no_number_is_quoted_before_any_timing() {
    let space = Space::new();
    let model = "[model]\ncommand = 'cat {{step.build}}/code'";
    run(&space, "echo $((0 + 1)),5 > code", model).exits(3).says("1,5");
    assert!(space.visits("replay").is_empty());
}

#[test]
#[ignore = "needs x86-64 Linux, objdump and llvm-mca"]
fn the_study_of_one_instruction_proves_its_change_and_has_predictions() {
    let space = Space::new();
    let study = format!("{REPOSITORY}/experiments/one-instruction/study.toml");
    space.oneknob(&["run", &study, "--out", "out", "--set", "replay.rounds=2"]).exits(0);
    let report = space.oneknob(&["report", "out"]).exits(0);
    report
        .says("1 line changed")
        .says("-    imul $0x3,%rax,%rax")
        .says("+    lea (%rax,%rax,2),%rax");
    let predictions = &space.json("out/results.json")["predictions"];
    let [imul, lea] = [0, 1].map(|arm| predictions[arm]["predicted"].as_f64().unwrap());
    assert!(1.0 < lea && lea <= imul, "{predictions}");
}

#[test]
fn counting_stops_past_the_bound_and_the_audit_takes_that_for_a_floor() {
    let space = Space::new();
    let build = "if [ $k = a ]; then seq 5000; else seq 5000 | sort -rn; fi > code";
    run(&space, build, &format!("{ONE_LINE}\nwarn = true")).exits(0).says("1000 lines or more");
    space.oneknob(&["report", "out"]).exits(0).says("at least 1000 lines changed");
    space.oneknob(&["audit", "out"]).exits(0);
    let journal = |from, to| space.forge().replace("visits.jsonl", from, to);
    journal(",\"at_least\":true", "").gets_caught("do not differ in 1000 lines");
    journal("_lines\":1000", "_lines\":5000").gets_caught("do not differ in 5000 lines");
    journal("_lines\":1000", "_lines\":1").gets_caught("not counted to their end");
    space.sh("rm -rf out");
    run(&space, build, &format!("{ONE_LINE}0000")).exits(0).says("at most 4999 lines changed");
}
