//! Sweeps and grids: one table in the order written, interactions, and rankings.

use serde_json::{Value, json};

use crate::scripted::assert_near;
use crate::support::{Ran, Space};

/// A study whose time is a shell arithmetic `formula` of the knobs `a`, `b` and `c`.
fn study(arms: &str, formula: &str) -> String {
    format!(
        "knobs = {{ a = 0, b = 0, c = 0 }}\narms.base = {{}}\n{arms}\nreplay = {{ rounds = 24, seed = 1 }}\n\
         metrics.time.pattern = 't (\\S+) (\\S+)'\n[measure]\nkind = 'reported'\nboundary = 'scripted'\n\
         format = 'regex'\nshell = 'a={{{{knob.a}}}} b={{{{knob.b}}}} c={{{{knob.c}}}}; echo t $(({formula})) ns'"
    )
}

fn run(arms: &str, formula: &str) -> (Value, Ran) {
    let space = Space::new();
    let ran = space.run(&study(arms, formula)).exits(0);
    space.oneknob(&["audit", "out"]).exits(0);
    (space.json("out/results.json"), ran)
}

fn plan(arms: &str) -> Value {
    let space = Space::new();
    space.manifest(&study(arms, "1"));
    serde_json::from_str(
        &space.oneknob(&["plan", "study.toml", "--format", "json"]).exits(0).stdout,
    )
    .unwrap()
}

#[test]
fn a_sweep_is_one_table_in_the_order_written_and_names_what_may_be_best() {
    let (results, ran) =
        run("arms.v.sweep.a = [2, 4, 16, 128]", "a == 4 || a == 16 ? 500 : 1000 + a");
    let ranking = &results["rankings"][0];
    assert_eq!(ranking["arms"], json!(["v=4", "v=16", "base", "v=2", "v=128"]));
    assert_eq!(ranking["best"], json!(["v=4", "v=16"]));
    let rows = ran.stdout.lines().filter_map(|line| line.strip_prefix("  v=")?.split(' ').next());
    assert_eq!(Vec::from_iter(rows), ["2", "4", "16", "128"]);
    assert_eq!(ran.stdout.matches("95% interval").count(), 1);
    ran.says("not shown to be worse than the best: v=4, v=16");
}

#[test]
fn a_grid_tells_whether_two_knobs_interact() {
    let grid = "arms.g.grid = { b = [1], a = [1] }";
    let (results, ran) = run(grid, "(10 + 2 * a) * (10 + 5 * b) * (10 + a * b)");
    let row = &results["interactions"][0];
    assert_eq!((&row["knobs"], &row["verdict"]), (&json!(["b", "a"]), &json!("worse")));
    assert_near(&row["estimate"], 1.1, 1e-9);
    assert_eq!(results["comparisons"].as_array().unwrap().len(), 4);
    assert_near(&results["rankings"][0]["comparisons"][0]["estimate"], 1.98, 1e-9);
    ran.says("+98.0%").says("worse together").says("base is the best");

    let (results, _) = run(grid, "(10 + 2 * a) * (10 + 5 * b)");
    assert_eq!(results["interactions"][0]["verdict"], "equivalent");

    let space = Space::new();
    space.run(&study(grid, "a * b").replace(")) ns", ")) bytes")).exits(0);
    assert_eq!(space.json("out/results.json")["interactions"][0]["estimate"], Value::Null);
}

#[test]
fn every_edge_of_a_grid_turns_one_knob() {
    let plan = plan("arms.g.grid = { a = [0, 1, 2], b = [1], c = [1] }");
    let count = |list: &Value| list.as_array().unwrap().len();
    assert_eq!((count(&plan["arms"]), count(&plan["pairs"])), (12, 20));
    assert_eq!(count(&plan["groups"][0]["squares"]), 11);
    assert_eq!(plan["groups"][0]["arms"][3], "g:b=1,c=1");
}

#[test]
fn against_may_name_a_sweep() {
    let arms = "arms.o.sweep.a = [1, 2]\narms.l = { against = 'o', set = { b = 1 } }";
    let (results, ran) = run(arms, "(10 + a) * (100 - 20 * b)");
    let row = &results["comparisons"][1];
    assert_eq!((&row["arm"], &row["against"]), (&json!("l@o=2"), &json!("o=2")));
    assert_near(&row["estimate"], 0.8, 1e-9);
    ran.says("l@o=1 is the best");
}

#[test]
fn a_faulty_grid_or_base_is_explained() {
    let refused = |arms: &str| Space::new().run(&study(arms, "1")).exits(2);
    refused("arms.g.grid = { a = 1 }").says("each with a list");
    refused("arms.g.grid = { a = [1], d = [1] }").says("unknown knob `d`");
    refused("arms.g = { grid = { a = [1] }, set = { b = 1 } }").says("an arm with a `grid`");
    let many = Vec::from_iter(1..40);
    refused(&format!("arms.g.grid = {{ a = {many:?}, b = {many:?}, c = {many:?} }}"))
        .says("1000 arms");
    refused("arms.l = { against = 'nothing', set = { b = 1 } }").says("`base`").never_says("`l`");
}

/// Each effect's knob, estimate and verdict.
fn effects(results: &Value) -> Vec<String> {
    let rows = results["effects"].as_array().unwrap().iter();
    let row = |it: &Value| {
        let [knob, verdict] = ["knob", "verdict"].map(|key| it[key].as_str().unwrap());
        format!("{knob}={} {:.3} {verdict}", it["to"], it["estimate"].as_f64().unwrap())
    };
    rows.map(row).collect()
}

#[test]
fn a_grid_opens_with_each_value_of_each_knob_and_folds_its_details() {
    let grid = "arms.g.grid = { a = [1, 2], b = [1], c = [1] }";
    let (results, ran) = run(grid, "(10 + a) * (10 - 2 * b)");
    let expected =
        ["a=1 1.100 worse", "a=2 1.200 worse", "b=1 0.800 better", "c=1 1.000 equivalent"];
    assert_eq!(effects(&results), expected);
    assert_eq!(
        ran.stdout.split("\n\n").nth(1).unwrap().split(':').next(),
        Some("g, what each knob does")
    );
    ran.says("more rows on single arms").never_says("one knob at a time").never_says("together");
}

#[test]
fn a_screen_of_four_knobs_tells_their_effects_from_half_of_the_grid() {
    let time = "(10 - a) * (10 + 3 * b) * (100 + 21 * c * d)";
    let [grid, screen] = [
        "grid = { a = [1], b = [1], c = [1], d = [1] }",
        "screen = { a = 1, b = 1, c = 1, d = 1 }",
    ]
    .map(|design| {
        let space = Space::new();
        let text = study(&format!("arms.s.{design}"), time)
            .replace("c = 0", "c = 0, d = 0")
            .replace("; echo", " d={{knob.d}}; echo")
            .replace("= 24", "= 26");
        let ran = space.run(&text).exits(0);
        let audit = space.oneknob(&["audit", "out"]).exits(0).stdout;
        assert!(audit.contains("wrong effect") && audit.contains("wrong joint effect"));
        (space.json("out/results.json"), ran, space)
    });
    let expected = ["a=1 0.900 better", "b=1 1.300 worse", "c=1 1.100 worse", "d=1 1.100 worse"];
    assert_eq!([effects(&grid.0), effects(&screen.0)], [expected; 2]);
    let (results, ran, space) = screen;
    assert_eq!((results["arms"].as_array().unwrap().len(), &results["rankings"]), (8, &json!([])));
    ran.says("a = 1 with b = 1, or c = 1 with d = 1").says("+21.0%").says("a·b = c·d");
    grid.1.says("c = 1 with d = 1").never_says(", or ").never_says("cannot tell");
    for format in ["markdown", "html"] {
        let page = space.oneknob(&["report", "out", "--format", format]).exits(0);
        page.says("what each knob does").says("7 more rows on single arms</summary>");
    }
}

#[test]
fn a_bundle_is_one_change() {
    let (results, ran) = run("arms.both.bundle = { a = 1, b = 2 }", "100 + a + b");
    assert_near(&results["comparisons"][0]["estimate"], 1.03, 1e-9);
    assert_eq!(results["effects"], json!([]));
    ran.says("a = 0 → 1, b = 0 → 2, as one change");
}

#[test]
fn a_faulty_screen_bundle_or_holdout_is_explained() {
    let refused = |arms: &str| Space::new().run(&study(arms, "1")).exits(2);
    refused("arms.s.screen = { a = 1 }").says("two knobs or more");
    refused("arms.s.screen = { a = 1, b = 0 }").says("`b` has this value in the base too");
    refused("arms.s.screen = { a = 1, e = 1 }").says("error: unknown knob `e`").says("has 1 error");
    refused("arms.s.set = { a = 1, b = 1 }").says("`bundle`");
    refused("arms.s.bundle = { a = 0, b = 0 }").says("changes no knob");
    let held =
        |globs| format!("arms.s.set.a = 1\ncases.n = ['x1', 'x2']\nanalysis.holdout = {globs}");
    refused(&held("['y*']")).says("no case matches `y*`");
    refused(&held("['x*']")).says("leaves a search no case");
}

#[test]
fn the_default_replicas_can_rank_a_grid_and_the_plan_gives_its_cost() {
    let space = Space::new();
    let grid = "arms.g.grid = { a = [1, 2, 3], b = [1, 2, 3], c = [1, 2, 3] }";
    let text =
        study(grid, "1").replace("; echo", " r={{replica}}; echo").replace("rounds = 24, ", "");
    space.manifest(&text);
    // 2,016 pairs of 64 arms need 17 replicas, each with a verify visit and two rounds.
    let ran = space.oneknob(&["plan", "study.toml"]).exits(0);
    ran.says("17, which the blocks").says("at least 3264").says("about 3 minutes");
    space.manifest(&text.replace("seed = 1", "replicas = 16"));
    space.oneknob(&["check", "study.toml"]).says("too few to rank the arms");
    space.manifest(&text.replace("seed = 1", "rounds = 32"));
    space.oneknob(&["check", "study.toml"]).exits(0);
}

#[test]
fn the_advice_for_a_sweep_settles_which_arm_is_best() {
    // Both values plainly gain, so no row is open. The noise hides that one gains more.
    let noise = "(ONEKNOB_ROUND / 2 * (a + 2) * 37 + a * 11) % 41";
    let (space, study) = (
        Space::new(),
        study("arms.v.sweep.a = [1, 2]", &format!("a ? 500 - 12 * a + {noise} : 1000")),
    );
    let best =
        |cohort: &str| space.json(&format!("{cohort}/results.json"))["rankings"][0]["best"].clone();
    let said = space.run(&study).exits(0).stdout;
    assert_eq!(best("out").as_array().unwrap().len(), 2);
    crate::report::reads(&said, "should show which arm is best");
    let (_, advice) = said.split_once("run it anew with --set ").unwrap();
    let rounds = advice.split_once(". ").unwrap().0;
    space.oneknob(&["run", "study.toml", "--out=more", "--set", rounds]).exits(0);
    assert_eq!(best("more"), json!(["v=2"]));
}
