//! A gate ends passed, tripped or undecided, and never passes a loss.

mod outputs;

use serde_json::{Value, json};

use crate::scripted::{assert_near, scripted};
use crate::support::{Ran, Space, TWO_ARMS};

/// Runs a study of a count, which may be 0, and returns its gate once the audit has passed.
fn gate_on(formula: &str, metric: &str, settings: &str, code: i32) -> (Value, Ran) {
    let space = Space::new();
    let manifest = scripted(formula, &format!("{metric}\n[replay]\nseed = 1\n{settings}"));
    let ran = space.run(&manifest.replace("unit = \"ns\"", "unit = \"misses\"")).exits(code);
    space.oneknob(&["audit", "out"]).exits(0);
    (space.json("out/results.json"), ran)
}

const GATE: &str = "rounds = 16\n[analysis]\nfail_beyond = '5%'\nundecided = 'fail'";

#[test]
fn a_gate_has_three_states_and_each_its_exit_code() {
    for (formula, gate, code) in [
        ("1000 + 30 * on", "passed", 0),
        ("1000 + 50 * on", "passed", 0),
        ("1000 + 80 * on", "tripped", 1),
        ("1000 + on * (round / 2 % 2 ? 100 : 10)", "undecided", 5),
    ] {
        let (results, ran) = gate_on(formula, "", GATE, code);
        assert_eq!(results["gate"], gate, "{formula}");
        ran.says(&format!("Gate {gate}"));
    }
    assert_eq!(gate_on("1000", "", "rounds = 12", 0).0["gate"], Value::Null);
}

#[test]
fn a_row_that_has_passed_asks_for_no_more_rounds() {
    let (results, ran) = gate_on("1000 + on * (round / 2 % 2 ? 30 : -30)", "", GATE, 0);
    assert_eq!(results["comparisons"][0]["verdict"], "inconclusive");
    ran.says("inconclusive; gate passed").never_says("needs ~");
}

#[test]
fn an_undecided_gate_exits_with_0_unless_asked_and_says_what_it_needs() {
    let space = Space::new();
    let formula = "1000 + on * (round < 2 ? -50 : 600)";
    let ran = space.run_scripted(formula, 12, "[analysis]\nfail_beyond = 0.1").exits(0);
    let rounds = space.comparison()["rounds_needed"].clone();
    ran.says("is undecided").says(&format!("needs ~{rounds} rounds")).says("--set replay.rounds=");
    assert_near(&space.comparison()["loss_bound"], 0.6, 1e-9);
    for format in ["markdown", "html", "json"] {
        space.oneknob(&["report", "out", "--format", format]).says("undecided");
    }
}

#[test]
fn a_large_bound_on_a_loss_reads_as_a_factor() {
    let formula = "1000 + on * (round < 2 ? -50 : 4000)";
    let ran = Space::new().run_scripted(formula, 12, "[analysis]\nfail_beyond = 0.1");
    ran.exits(0).says("may be up to 5.00× as bad");
}

#[test]
fn the_bound_on_a_loss_is_not_divided_among_the_rows() {
    let bound = |cases: &str| {
        let space = Space::new();
        let more = format!("[cases]\nn = {cases}");
        space.run_scripted("1000 + on * 10 * (round / 2)", 20, &more).exits(0);
        let row = space.comparison();
        (row["loss_bound"].as_f64().unwrap(), row["interval"][1].as_f64().unwrap())
    };
    let (one, four) = (bound("[1]"), bound("[1, 2, 3, 4]"));
    assert!(one.0 == four.0 && 1.0 + one.0 < one.1 && one.1 < four.1, "{one:?} {four:?}");
}

#[test]
fn where_more_is_better_a_fall_is_the_loss() {
    let higher = "better = 'higher'";
    assert_eq!(gate_on("1000 - 80 * on", higher, GATE, 1).0["gate"], "tripped");
    let (results, _) = gate_on("1000 - 20 * on", higher, GATE, 0);
    assert_near(&results["comparisons"][0]["loss_bound"], 0.02, 1e-9);
}

#[test]
fn stopping_early_waits_for_the_gate() {
    let formula = "1000 + on * (20 + round / 2 % 5 * 50)";
    let settings = "rounds = 200\nstop = 'decided'\n[analysis]\nfail_beyond = 0.05";
    let (results, _) = gate_on(formula, "", settings, 1);
    let rounds = results["comparisons"][0]["rounds"].as_u64().unwrap();
    assert!((24..200).contains(&rounds), "{rounds}");
}

#[test]
fn a_value_of_zero_is_no_way_past_a_gate() {
    for (formula, metric, verdict, code) in [
        ("on ? 800 : round == 7 ? 0 : 100", "", "worse", 1),
        ("500 * on", "", "worse", 1),
        ("500 * on", "exact = true", "worse", 1),
        ("500 - 500 * on", "better = 'higher'", "worse", 1),
        ("500 - 500 * on", "", "better", 0),
        ("0", "", "equivalent", 0),
        ("round ? 1000 + 30 * on : 0", "", "worse", 0),
        ("-1000 + 30 * on", "", "worse", 0),
        ("round / 2 % 2 ? 100 * on : 0", "", "inconclusive", 5),
    ] {
        let (results, _) = gate_on(formula, metric, GATE, code);
        assert_eq!(results["comparisons"][0]["verdict"], verdict, "{formula}");
    }
    gate_on("500 * on", "", "rounds = 12\n[analysis]\nfail_if = ['worse']", 1);
}

#[test]
fn under_fail_if_alone_an_inconclusive_row_is_undecided() {
    let settings = "rounds = 12\n[analysis]\nfail_if = ['worse']\nundecided = 'fail'";
    gate_on("1000 + on * (round / 2 % 2 ? 90 : -50)", "", settings, 5);
    gate_on("1000 - 50 * on", "", settings, 0);
}

#[test]
fn a_failure_outranks_an_undecided_gate() {
    let (results, _) = gate_on("1000 / (round != 3)", "", GATE, 3);
    assert_eq!(results["gate"], "undecided");
}

fn go(lines_of_on: &str) -> String {
    format!(
        "{TWO_ARMS}[measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'scripted'\n\
         shell = '''\nif [ {{{{knob.k}}}} = a ]; then echo BenchmarkA 1 5 ns/op 3 allocs/op; \
         echo BenchmarkB 1 7 ns/op; else {lines_of_on}; fi'''\n[replay]\n{GATE}"
    )
}

#[test]
fn what_the_variant_stops_reporting_is_named_and_cannot_pass() {
    let space = Space::new();
    space
        .run(&go("echo BenchmarkA 1 5 ns/op 3 allocs/op"))
        .exits(5)
        .says("off reports it, and on does not");
    assert_eq!(space.json("out/results.json")["unmatched"][0]["change"], "removed");

    let space = Space::new();
    space
        .run(&go("echo BenchmarkA 1 5 ns/op; echo BenchmarkB 1 7 ns/op"))
        .exits(5)
        .says("removed: allocs");
    assert_eq!(space.json("out/results.json")["unmatched_metrics"][0]["change"], json!("removed"));

    let more = "echo BenchmarkA 1 5 ns/op 3 allocs/op; echo BenchmarkB 1 7 ns/op; echo BenchmarkC 1 9 ns/op";
    Space::new().run(&go(more)).exits(0).says("added");
}

#[test]
fn a_bare_number_stays_a_fraction_and_a_large_one_is_questioned() {
    let space = Space::new();
    for (written, value, warns) in
        [("5", 5.0, true), ("'5%'", 0.05, false), ("'0.7 %'", 0.007, false), ("'500%'", 5.0, false)]
    {
        space.manifest(&scripted("1", &format!("[analysis]\nfail_beyond = {written}")));
        let ran = space.oneknob(&["plan", "study.toml", "--format", "json"]).exits(0);
        assert_eq!(ran.stderr.contains("allows a loss of 500%"), warns, "{written}");
        let plan: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(plan["analysis"]["fail_beyond"], value);
    }
}

#[test]
fn each_benchmark_can_stop_by_itself() {
    let space = Space::new();
    let manifest = format!(
        r#"{TWO_ARMS}[replay]
rounds = 100
stop = "each"
seed = 1
[analysis]
fail_beyond = "5%"
[measure]
kind = "reported"
format = "go"
boundary = "scripted"
shell = '''
on=0; [ {{{{knob.k}}}} = a ] || on=1
wanted() {{ [ ! -s "$ONEKNOB_OPEN" ] || grep -q "$1" "$ONEKNOB_OPEN"; }}
! wanted Clear || echo BenchmarkClear 1 $((1000 + on * (ONEKNOB_ROUND / 2 % 2 ? 20 : -20))) ns/op
! wanted Close || echo BenchmarkClose 1 $((1000 + on * (20 + ONEKNOB_ROUND / 2 % 5 * 50))) ns/op
'''"#
    );
    space.run(&manifest).exits(1);
    let results = space.json("out/results.json");
    let [clear, close] = [0, 1].map(|row| results["comparisons"][row].clone());
    assert_eq!((&clear["gate"], &close["gate"]), (&json!("passed"), &json!("tripped")));
    assert!(clear["rounds"].as_u64() < close["rounds"].as_u64(), "{clear} {close}");
    let last = space.visits("replay").pop().unwrap();
    assert_eq!(last["benchmarks"].as_object().unwrap().len(), 1);
    space.oneknob(&["audit", "out"]).exits(0);

    let early = manifest.replace("! wanted Close", "[ $ONEKNOB_ROUND = 5 ]");
    Space::new().run(&early).exits(3).says("reported no");
}

#[test]
fn what_is_left_out_is_named_and_keeps_a_gate_from_passing() {
    let study = |formula, settings| {
        let space = Space::new();
        let rest = scripted(formula, &format!("[replay]\n{settings}"));
        let ran = space.run(&format!("left_out = ['the module tools/']\n{rest}"));
        space.oneknob(&["audit", "out"]).exits(0);
        for format in ["text", "markdown", "html", "json"] {
            space
                .oneknob(&["report", "out", "--format", format])
                .says("not timed: the module tools/");
        }
        ran
    };
    study("1000", GATE).exits(5).says("undecided, since some benchmarks were not timed");
    study("1000 + 80 * on", GATE).exits(1);
    study("1000", "rounds = 12").exits(0);
}
