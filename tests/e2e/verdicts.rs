//! From scripted readings to verdicts, warnings and gates.

mod rare_runs;
mod sizes;

use serde_json::{Value, json};

use crate::scripted::{assert_near, scripted};
use crate::support::{Space, TWO_ARMS};

#[test]
fn a_script_that_gets_slower_with_each_call_gets_no_verdict() {
    for seed in 1..=4 {
        let space = Space::new();
        let replay = format!("[replay]\nseed = {seed}\nrounds = 24");
        space.run(&scripted("1000 + 25 * call", &replay)).exits(0).says("drifted");
        let verdict = &space.comparison()["verdict"];
        assert!(verdict != "better" && verdict != "worse", "seed {seed}: {verdict}");
        assert!(space.warnings().contains(&"drift".to_owned()));
    }
}

#[test]
fn a_slower_second_call_is_no_effect_and_hides_none() {
    let space = Space::new();
    space.run_scripted("10000 + 300 * (call % 2)", 24, "").exits(0);
    assert_eq!(space.comparison()["verdict"], "equivalent");
    assert!(space.warnings().contains(&"position".to_owned()));

    let space = Space::new();
    space.run_scripted("(100 + 3 * (call % 2)) * (100 + 2 * on)", 24, "").exits(0);
    assert_eq!(space.comparison()["verdict"], "worse");
    assert_near(&space.comparison()["estimate"], 1.02, 1e-9);
}

#[test]
fn equal_samples_are_equivalent_and_two_clusters_are_pointed_out() {
    let space = Space::new();
    space.run_scripted("500", 12, "").exits(0);
    assert_eq!(space.comparison()["interval"], json!([1.0, 1.0]));
    assert_eq!((&space.comparison()["wins"], space.warnings().len()), (&json!(0), 0));

    let space = Space::new();
    space.run_scripted("500 + 400 * (round / 2 % 2)", 24, "").exits(0).says("two modes");
    assert_eq!(space.comparison()["rounds"], 24);
    assert_eq!(space.json("out/results.json")["arms"][0]["median"], 700.0);
}

#[test]
fn ratios_are_taken_within_rounds() {
    // The medians are 20 and 19, yet `on` is the slower one in two rounds of three.
    let formula = "on ? (round == 0 ? 11 : round == 1 ? 19 : 33) : 10 * (round + 1)";
    let space = Space::new();
    space.run_scripted(formula, 3, "order = [['off', 'on']]").exits(0);
    assert_near(&space.comparison()["median_ratio"], 1.1, 1e-12);
    assert_eq!(space.comparison()["interval"], Value::Null);
    assert_eq!(space.comparison()["verdict"], "inconclusive");
    assert_eq!(space.warnings(), ["fixed_order", "too_few_rounds"]);
}

#[test]
fn a_count_of_zero_gives_a_difference_and_a_time_of_zero_fails() {
    let space = Space::new();
    let manifest = scripted("3 * on", "[replay]\nrounds = 12");
    space.run(&manifest.replace("unit = \"ns\"", "unit = \"misses\"")).exits(0);
    let row = space.comparison();
    assert_eq!((&row["difference"], &row["median_ratio"]), (&json!(3.0), &Value::Null));

    Space::new().run(&manifest).exits(3).says("arm off");
}

#[test]
fn an_inconclusive_result_says_how_many_rounds_would_settle_it() {
    let space = Space::new();
    space.run_scripted("1000 + on * (round / 2 % 2 ? 90 : -50)", 12, "").exits(0).says("needs");
    assert_eq!(space.comparison()["verdict"], "inconclusive");
    assert!(space.comparison()["rounds_needed"].as_u64().unwrap() > 12);
}

#[test]
fn gates_trip_on_proven_losses_of_variants() {
    let cases = [
        ("fail_if = ['worse']", "1000 + 50 * on", 1),
        ("fail_if = ['worse']", "1000 - 50 * on", 0),
        ("fail_if = ['equivalent']", "1000", 1),
        ("fail_beyond = 0.03", "1000 + 50 * on", 1),
        ("fail_beyond = 0.06", "1000 + 50 * on", 0),
        // The estimate is beyond, and the interval is not.
        ("fail_beyond = 0.03", "1000 + on * (round < 2 ? 10 : 80)", 0),
    ];
    for (gate, formula, code) in cases {
        let space = Space::new();
        space.run_scripted(formula, 12, &format!("[analysis]\n{gate}")).exits(code);
        assert_eq!(space.json("out/results.json")["status"], "complete");
        space.oneknob(&["audit", "out"]).exits(0);
    }
    let refused = Space::new().run_scripted("1", 4, "[analysis]\nfail_if = ['worse']");
    refused.exits(2).says("12");
}

#[test]
fn a_case_ends_at_the_first_look_that_decides_it() {
    let space = Space::new();
    space.run_scripted("1000 + 100 * on + call % 7", 200, "stop = 'decided'").exits(0);
    let looks = space.json("out/schedule.json")["cases"][0]["looks"].as_array().unwrap().clone();
    assert_eq!(space.comparison()["verdict"], "worse");
    assert_eq!(space.comparison()["rounds"], looks[0]["rounds"]);
    assert_eq!(space.visits("replay").len() as u64, 2 * looks[0]["rounds"].as_u64().unwrap());
    let (last, early) = looks.split_last().unwrap();
    assert_near(
        &json!(early.iter().map(|it| it["alpha"].as_f64().unwrap()).sum::<f64>()),
        0.005,
        1e-12,
    );
    assert_near(&last["alpha"], 0.045, 1e-12);

    let space = Space::new();
    let undecided = "1000 + on * (round / 2 % 2 ? 111 : -100)";
    space.run_scripted(undecided, 60, "stop = 'decided'").exits(0);
    assert_eq!(space.comparison()["rounds"], 60);
}

#[test]
fn a_failed_case_is_named_and_takes_the_geometric_mean_with_it() {
    let study = |condition: &str| {
        format!(
            "{TWO_ARMS}[cases]\nsize = ['big', 'mid', 'small']\n[replay]\nrounds = 14\n[measure]\n\
             shell = '[ {{{{knob.k}}}}/{{{{case.size}}}}/$ONEKNOB_ROUND != {condition} ]'"
        )
    };
    let space = Space::new();
    space.run(&study("never")).exits(0).says("geometric mean");

    let space = Space::new();
    space.run(&study("b/big/3")).exits(3).says("arm on on case big (round 3) exited with code 1");
    let results = space.json("out/results.json");
    assert_eq!((&results["status"], &results["geometric_means"]), (&json!("failed"), &json!([])));
    let rows = results["comparisons"].as_array().unwrap();
    assert_eq!((&rows[0]["verdict"], &rows[0]["median_ratio"]), (&json!("failed"), &Value::Null));
    assert_eq!((&rows[1]["rounds"], &rows[2]["rounds"]), (&json!(14), &json!(14)));
    assert_eq!(space.json("out/schedule.json")["m"], 3);
    let failed = space.visits("replay").into_iter().filter(|visit| visit["status"] != "ok");
    assert_eq!(failed.count(), 1);
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_visit_counts_with_the_mean_of_its_samples() {
    let space = Space::new();
    space.run_scripted("on && call % 4 == 0 ? 500 : 100", 12, "samples = 4").exits(0);
    assert_near(&space.comparison()["estimate"], 2.0, 1e-12);
    assert_eq!(space.json("out/results.json")["arms"][1]["median"], 200.0);
    space.oneknob(&["report", "out", "--format", "go"]).says("200 ns/op");
    space.oneknob(&["audit", "out"]).exits(0);
}
