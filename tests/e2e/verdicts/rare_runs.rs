//! A cost that lies in a few dear runs, which ranks alone would miss.

use serde_json::{Value, json};

use crate::scripted::{assert_near, scripted};
use crate::support::{Ran, Space};

const GATE: &str = "[analysis]\nfail_beyond = '5%'\nundecided = 'fail'";

/// The variant takes `typical` ns, and `dear` in the last of every so many rounds.
fn rarely(typical: u32, every: u32, dear: u32) -> String {
    format!("on ? (round % {every} == {every} - 1 ? {dear} : {typical}) : 1000")
}

fn audited(space: &Space, ran: Ran) -> (Value, Ran) {
    space.oneknob(&["audit", "out"]).exits(0);
    (space.comparison(), ran)
}

fn run(formula: &str, rounds: u32, more: &str) -> (Value, Ran) {
    let space = Space::new();
    audited(&space, space.run_scripted(formula, rounds, more))
}

#[test]
fn a_loss_that_the_totals_prove_trips_the_gate_and_every_report_says_where_it_lies() {
    let space = Space::new();
    let (row, ran) = audited(&space, space.run_scripted(&rarely(1000, 16, 20_000), 256, GATE));
    ran.exits(1).says("+118.8%").says(": the cost lies");
    assert_eq!((&row["estimate"], &row["verdict"]), (&json!(1.0), &json!("worse")));
    assert_near(&row["total_ratio"], 2.1875, 1e-12);
    for format in ["text", "markdown", "html"] {
        space.oneknob(&["report", "out", "--format", format]).says("the cost lies in rare runs");
    }
    space.oneknob(&["report", "out", "--format", "json"]).says("in which rare runs count");
    space.oneknob(&["report", "out", "--format", "csv"]).says(",2.1875,");
    let drills = space.json("out/audit.json")["drills"].as_array().unwrap().clone();
    for name in ["wrong total", "wrong test of totals"] {
        assert!(drills.iter().any(|it| it["name"] == name && it["outcome"] == "rejected"));
    }
}

#[test]
fn a_single_dear_run_leaves_a_row_neither_equivalent_nor_better() {
    for typical in [1000, 900] {
        let (row, ran) = run(&rarely(typical, 50, 20_000), 64, GATE);
        assert_eq!(row["verdict"], "inconclusive");
        ran.exits(5).says("a cost may lie").says("--set replay.rounds=").never_says("cost lies");
    }
    let by_verdict = "[analysis]\nfail_if = ['worse']\nundecided = 'fail'";
    run(&rarely(1000, 50, 20_000), 64, by_verdict).1.exits(5);
}

#[test]
fn a_gain_that_outweighs_the_dear_runs_stands() {
    let (row, ran) = run(&rarely(500, 16, 2000), 64, GATE);
    assert_eq!(row["verdict"], "better");
    ran.exits(0).says("in a typical round").never_says(": the cost lies");
}

#[test]
fn a_variant_that_spares_the_dear_runs_is_not_called_worse() {
    let (row, ran) = run("on ? 1100 : round % 16 == 5 ? 20000 : 1000", 64, GATE);
    assert_eq!(row["verdict"], "inconclusive");
    ran.exits(5).says("a gain may lie in rare runs");
}

#[test]
fn dear_runs_count_where_they_all_fall_into_one_replica() {
    let settings = format!("replicas = 16\n[env]\nSEED = '{{{{replica}}}}'\n{GATE}");
    let (row, ran) = run(&rarely(1000, 32, 9000), 64, &settings);
    assert_eq!((&row["replicas"], &row["verdict"]), (&json!(16), &json!("inconclusive")));
    ran.exits(5);
}

#[test]
fn a_command_is_not_let_through_before_a_rare_run_could_show() {
    let settings = format!("stop = 'decided'\n{GATE}");
    let (row, ran) = run(&rarely(1000, 200, 50_000), 240, &settings);
    assert_eq!(row["rounds"], 240);
    ran.exits(5);

    let (row, _) = run(&rarely(900, 40, 20_000), 100, "stop = 'decided'");
    assert_eq!((&row["rounds"], &row["verdict"]), (&json!(100), &json!("inconclusive")));

    let (row, _) = run("1000 - 100 * on", 200, "stop = 'decided'");
    assert!((50..200).contains(&row["rounds"].as_u64().unwrap()), "{row}");
}

#[test]
fn a_ranking_goes_by_the_totals() {
    let space = Space::new();
    let formula = "K == 1 ? (round % 8 == 5 ? 9000 : 800) : 1000 - 50 * K";
    let manifest = scripted(formula, "[replay]\nseed = 1\nrounds = 128\n[env]\nK = '{{knob.k}}'");
    let manifest =
        manifest.replace("k = 'a'", "k = 0").replace("set = { k = 'b' }", "sweep.k = [1, 2]");
    audited(&space, space.run(&manifest).exits(0));
    let ranking = space.json("out/results.json")["rankings"][0].clone();
    assert!(ranking["arms"][2].as_str().unwrap().ends_with('1'), "{ranking}");
    assert!(ranking["arms"][0].as_str().unwrap().ends_with('2'), "{ranking}");
    assert_eq!(ranking["best"], json!([ranking["arms"][0]]));
}

#[test]
fn bisect_finds_the_commit_that_made_a_rare_run_dear() {
    let space = Space::new();
    space.sh("export GIT_CONFIG_GLOBAL=/dev/null; git init -qb main repo; cd repo
              n=0; for dear in 1000 1000 9000; do
                  echo $dear > dear; echo $n > number; git add -A
                  git -c user.name=a -c user.email=a@a commit -qm c$n; git tag c$n; n=$((n + 1))
              done");
    space.manifest(
        r#"
        knobs.rev = "HEAD"
        arms.now = {}
        sources.app = { git = "repo", rev = "{{knob.rev}}" }
        replay = { rounds = 160, stop = "fixed" }
        metrics.time.pattern = 't (\S+) (\S+)'
        [measure]
        kind = "reported"
        format = "regex"
        boundary = "scripted"
        cwd = "{{source.app}}"
        shell = 'read -r dear < dear; echo t $((ONEKNOB_ROUND % 10 == 5 ? dear : 1000)) ns'"#,
    );
    let args = ["bisect", "c0..c2", "--manifest", "study.toml", "--knob", "rev", "--out", "out"];
    space.oneknob(&args).exits(0).says("rare runs");
    let culprit = space.json("out/bisect.json")["culprits"][0].clone();
    assert_eq!(culprit["subject"], "c2");
    assert_near(&culprit["estimate"], 1.8, 1e-9);
    space.oneknob(&["audit", "out"]).exits(0);
}
