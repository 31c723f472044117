//! A cohort that a release has stored opens whole in every later one.

use std::process::Command;

use serde_json::Value;

use crate::support::{REPOSITORY, Ran, Space};

pub const FORMATS: &str = "text markdown html json csv samples-csv sha256sum go bencher \
                       github-smaller github-bigger in-toto";

/// Unpacks a fixture as `old`, reads it in every way, and reruns it as `new`.
fn opened(name: &str, id: &str) -> Space {
    opened_with(name, id, 0)
}

/// The same where the rerun, by the present rules, exits with `code`.
fn opened_with(name: &str, id: &str, code: i32) -> Space {
    let space = read(&format!("format-1/{name}"), id);
    rerun(&space, id, code);
    space
}

/// Unpacks the pack `fixture` as `old`, and reads it in every way.
pub fn read(fixture: &str, id: &str) -> Space {
    let space = Space::new();
    let pack = format!("{REPOSITORY}/tests/fixtures/{fixture}.tar.zst");
    space.oneknob(&["unpack", &pack, "--out", "old"]).exits(0);
    space.oneknob(&["audit", "old", "--expect", id]).exits(0);
    for format in FORMATS.split(' ') {
        space.oneknob(&["report", "old", "--format", format]).exits(0);
    }
    space.oneknob(&["show", "old"]).exits(0).says(id);
    space.oneknob(&["check", "old/manifest.toml"]).exits(0);
    space
}

/// Reruns `old` as `new`, which must exit with `code`.
pub fn rerun(space: &Space, id: &str, code: i32) {
    rerun_with(space, id, code, |command| command);
}

#[track_caller]
pub fn rerun_with(space: &Space, id: &str, code: i32, more: fn(&mut Command) -> &mut Command) {
    Ran::of(more(&mut space.command(&["rerun", "old", "--out", "new"]))).exits(code);
    space.oneknob(&["audit", "new"]).exits(0);
    space.oneknob(&["diff", "old", "new"]).exits(0);
    assert_eq!(space.json("new/provenance.json")["parent"], id);
    assert_holds(&space.json("new/schedule.json"), &space.json("old/schedule.json"));
}

/// A later release may add fields, and must keep those that there were.
#[track_caller]
pub fn assert_holds(new: &Value, old: &Value) {
    match (new, old) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(key, old)| assert_holds(&new[key], old));
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(new, old));
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn a_scripted_cohort_gives_the_same_figures_again() {
    let id = "dbafdcd9dac1e9766841591410796f869dbe684cd09a199513f033323fc0c867";
    let space = opened("scripted", id);
    space.oneknob(&["report", "old"]).says("+87.3% to +99.5%").says("exactly +1 cycle");
    let (new, old) = (space.json("new/results.json"), space.json("old/results.json"));
    for rows in ["comparisons", "arms", "predictions", "geometric_means"] {
        assert_holds(&new[rows], &old[rows]);
    }
}

#[test]
fn a_native_cohort_is_built_and_timed_again() {
    let id = "6fbdb390a6f0e8c73251e7581a9310a47e561c455f515ffd10aa57d6131f1ca4";
    let space = opened("native", id);
    assert_eq!(space.json("new/results.json")["comparisons"][0]["rounds"], 2);
}

#[test]
fn listings_that_were_counted_past_their_bound_still_audit() {
    let id = "6886a19a4a754050cfaf7a9f83a303b6cc945753e60f2e4a8febdcacc870d244";
    let space = opened("listings", id);
    space.oneknob(&["report", "old"]).says("2646 lines changed").never_says("at least");
    space.oneknob(&["report", "new"]).says("2646 lines changed").says("at least 1000 lines");
}

#[test]
fn a_case_that_stopped_before_its_gate_was_decided_stands_and_is_not_called_passed() {
    let id = "9ad3ef0e34d2430e74fd9f46ce871664ca34d5e7cf52dd7f3068fcd92a35b82f";
    opened_with("stopping", id, 1).oneknob(&["report", "old"]).says("Gate not tripped");
}

#[test]
fn zeros_that_had_no_verdict_get_one_in_a_rerun() {
    let id = "debe26ea808c23c738acb3afea3ec9a365ece052bfdc12beffc2922c4d098a90";
    let space = opened_with("zeros", id, 1);
    assert_eq!(space.json("new/results.json")["comparisons"][1]["verdict"], "equivalent");
}

#[test]
fn a_gate_that_tripped_on_a_sweep_trips_again() {
    let id = "32a03e572ad5768ce16f6faa6c53ecd6668705a513aecdd9e01ca35d6e43ce85";
    let space = opened_with("gate", id, 1);
    assert_eq!(space.json("new/results.json")["gates"], space.json("old/results.json")["gates"]);
}
