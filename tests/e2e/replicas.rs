//! With replicas, what differs between them is chance.

use serde_json::{Value, json};

use crate::scripted::{assert_near, scripted};
use crate::support::{Space, TWO_ARMS};

/// A scripted study whose formula may use `replica`.
fn replicated(formula: &str, more: &str) -> String {
    scripted(formula, more).replace("\nround=", "\nreplica={{replica}} round=")
}

fn timed(formula: &str, rounds: u32, more: &str) -> String {
    replicated(formula, &format!("[replay]\nseed = 1\nrounds = {rounds}\n{more}"))
}

#[test]
fn the_luck_of_one_replica_is_no_verdict_however_many_rounds_show_it() {
    let formula = "1000 + on * (replica % 2 ? 40 + replica : -40)";
    let space = Space::new();
    space.run(&timed(formula, 12, "replicas = 1")).exits(0);
    assert_eq!(
        (&space.comparison()["verdict"], &space.comparison()["replicas"]),
        (&json!("worse"), &Value::Null)
    );

    let space = Space::new();
    space.run(&timed(formula, 64, "")).exits(0).says("replicas");
    let row = space.comparison();
    assert_eq!((&row["verdict"], &row["replicas"]), (&json!("inconclusive"), &json!(16)));
    assert!(row["rounds_needed"].is_null() && row["replicas_needed"].as_u64() > Some(16), "{row}");
    assert_near(&row["replica_ratios"][2], 1.043, 1e-9);
    let replicas = Vec::from_iter(space.visits("replay").iter().map(|it| it["replica"].clone()));
    assert_eq!(replicas, Vec::from_iter((0..128).map(|visit| json!(visit / 4 % 16 + 1))));
    space.oneknob(&["report", "out", "--format", "html"]).says("replica 3: +4.3%");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn scatter_within_replicas_asks_for_rounds() {
    let space = Space::new();
    let formula = "1000 + on * (round < 12 ? 100 : replica % 2 ? -70 : -110)";
    space.run(&timed(formula, 24, "replicas = 6")).exits(0);
    let row = space.comparison();
    assert!(row["replicas_needed"].is_null(), "{row}");
    assert_eq!(row["rounds_needed"].as_u64().unwrap() % 12, 0);
}

#[test]
fn a_study_stops_after_whole_passes_and_its_gate_sees_replicas() {
    let space = Space::new();
    let more = "stop = 'decided'\n[analysis]\nfail_beyond = '5%'";
    space.run(&timed("1000 + on * (90 + replica)", 256, more)).exits(1);
    assert_eq!(space.comparison()["rounds"], 32);
    space.oneknob(&["rerun", "out", "--out", "again"]).exits(1);
    assert_eq!(space.json("again/results.json")["comparisons"][0], space.comparison());
}

fn seeded(command: &str, more: &str) -> String {
    format!(
        "{TWO_ARMS}[steps.input]\nshell = 'seq {{{{replica}}}} > numbers'\n[steps.once]\ncommand = 'true'\n\
         [measure]\nshell = '''cat {{{{step.input}}}}/numbers; : {{{{step.once}}}}; {command}'''\n\
         [replay]\nreplicas = 6\nrounds = 24\n{more}"
    )
}

#[test]
fn a_step_runs_for_each_replica_and_outputs_are_held_within_it() {
    let space = Space::new();
    let exact = "[metrics.size]\nsize_of = 'stdout'";
    space
        .run(&seeded(": {{knob.k}}", exact).replace("[replay]", "metrics = ['size']\n[replay]"))
        .exits(0);
    assert_eq!(space.sh("ls out/steps/input | wc -l; ls out/steps/once | wc -l"), "6\n1\n");
    assert_eq!(
        (space.visits("verify").len(), &space.comparison()["verdict"]),
        (12, &json!("equivalent"))
    );
    space.oneknob(&["audit", "out"]).exits(0);

    let space = Space::new();
    space
        .run(&seeded("[ {{knob.k}}{{replica}} != b4 ] || echo more", ""))
        .exits(3)
        .says("replica 4");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_run_that_is_cut_short_goes_on_in_the_same_replicas() {
    for place in ["verify/0/3", "replay/9/5"] {
        let space = Space::new();
        let kill = format!(
            ": {{{{knob.k}}}}; if [ $ONEKNOB_STAGE/$ONEKNOB_ROUND/{{{{replica}}}} = {place} ] && mkdir @ROOT@/cut; \
             then until [ -s @ROOT@/pid ]; do sleep 0.01; done; kill -TERM $(cat @ROOT@/pid); sleep 60; fi"
        );
        space.manifest(&seeded(&kill, ""));
        let mut child = space.spawn(&["run", "study.toml", "--out", "out", "-q"]);
        space.write("pid", child.id().to_string());
        assert_eq!(child.wait().unwrap().code(), Some(143));
        space.oneknob(&["resume", "out"]).exits(0);
        assert_eq!(
            (&space.comparison()["rounds"], &space.comparison()["replicas"]),
            (&json!(24), &json!(6))
        );
        space.oneknob(&["audit", "out"]).exits(0);
    }
}

#[test]
fn too_few_replicas_or_rounds_are_refused_with_the_number() {
    let check = |more: &str| {
        let space = Space::new();
        space.manifest(&replicated("replica", more));
        space.oneknob(&["check", "study.toml"])
    };
    check("[replay]\nrounds = 12").exits(2).says("write 32");
    check("[replay]\nreplicas = 4").exits(0).says("6 are needed");
    check("[replay]\nreplicas = 4\n[analysis]\nfail_beyond = 0.1").exits(2).says("6 are needed");
    check("[replay]\nreplicas = 0").exits(2).says("from 1 to");
}

#[test]
fn many_comparisons_get_more_replicas() {
    let space = Space::new();
    let values = Vec::from_iter(0..45);
    let more = format!("[cases]\na = {values:?}\n[replay]\nstop = 'decided'");
    space.manifest(&replicated("replica", &more));
    space.oneknob(&["plan", "study.toml"]).exits(0).says("17, which the blocks go through");
}

#[test]
fn a_small_verdict_on_one_layout_of_compiled_code_names_the_key() {
    let study = |time: &str, build: &str| {
        format!(
            "{TWO_ARMS}[steps.build]\nshell = '{build}; echo {{{{knob.k}}}} > knob'\n[replay]\nrounds = 12\n\
             [measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'scripted'\n\
             shell = 'grep -q a {{{{step.build}}}}/knob && t=100 || t={time}; echo BenchmarkA 1 $t ns/op'"
        )
    };
    let advice = "`relink = true` in [steps.build]";
    let said = |manifest: String| {
        let space = Space::new();
        space.run(&manifest).exits(0);
        space
            .oneknob(&["report", "out", "--format", "html"])
            .stdout
            .replace("<code>", "`")
            .replace("</code>", "`")
            .contains(advice)
    };
    assert!(said(study("104", "cp /bin/sh program")));
    assert!(!said(study("150", "cp /bin/sh program")));
    assert!(!said(study("104", "echo : > script; chmod +x script")));
}
