//! The six-operator study, shortened to its smallest shapes and to tiny batches.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{REPOSITORY, Space};

fn run(space: &Space, knob: &str, cases: &str) {
    let manifest = format!("{REPOSITORY}/experiments/row-kernels/{knob}.toml");
    let short = [
        "--set",
        "replay.warmup=100us",
        "--set",
        "replay.sample_time=50us",
        "--set",
        "replay.rounds=2",
    ];
    space
        .oneknob(&[&["run", &manifest, "--out", knob, "--case", cases], &short[..]].concat())
        .exits(0);
}

/// The hash of each operator's object in the arm `off`.
fn off_objects(space: &Space, cohort: &str) -> BTreeMap<String, Value> {
    let artifacts = &space.json(&format!("{cohort}/provenance.json"))["artifacts"];
    let plan = space.json(&format!("{cohort}/plan.json"));
    let builds = plan["tasks"].as_array().unwrap().iter().filter(|task| {
        task["bindings"]["knob.inline"] == 0 && task["bindings"]["knob.projection"] == 0
    });
    let objects = builds.map(|task| format!("{}/kernel.o", task["id"].as_str().unwrap()));
    objects.map(|path| (path.clone(), artifacts[&path]["sha256"].clone())).collect()
}

#[test]
fn both_cohorts_pass_every_rule_and_drill_and_share_their_off_objects() {
    let space = Space::new();
    for knob in ["inline", "projection"] {
        run(&space, knob, "*/17x6?");
        let lines = space.json_lines(&format!("{knob}/visits.jsonl"));
        let visits = |stage: &str| lines.iter().filter(|line| line["stage"] == stage).count();
        assert_eq!((visits("verify"), visits("replay")), (6 * 3, 6 * 3 * 2));
        let drills = &space.json(&format!("{knob}/audit.json"))["drills"];
        let outcomes: Vec<_> =
            drills.as_array().unwrap().iter().map(|drill| &drill["outcome"]).collect();
        assert!(outcomes.iter().filter(|it| **it == "rejected").count() >= 12, "{drills}");
    }
    let objects = off_objects(&space, "inline");
    assert_eq!(objects.values().filter(|hash| hash.is_string()).count(), 6);
    assert_eq!(objects, off_objects(&space, "projection"));
}

#[test]
fn the_grid_has_one_square_for_each_case() {
    let space = Space::new();
    run(&space, "grid", "rmsnorm/17x65");
    let results = space.json("grid/results.json");
    assert_eq!(results["interactions"][0]["knobs"], serde_json::json!(["inline", "projection"]));
    assert_eq!(results["comparisons"].as_array().unwrap().len(), 4);
}
