//! Whether a rerun found what its parent did, what it may do otherwise, and cohorts side by side.

use serde_json::{Value, json};

use crate::support::{Ran, Space, TWO_ARMS};

/// The arm `on` takes the time in the file `cost`, and `off` 1000 ns.
const SCRIPTED: &str = r#"
    replay.rounds = 12
    metrics.time.pattern = 'took (\S+) (\S+)'
    [measure]
    kind = "reported"
    format = "regex"
    boundary = "scripted"
    shell = 'if [ {{knob.k}} = b ]; then echo "took $(($(cat @ROOT@/cost))) ns"; else echo "took 1000 ns"; fi'
"#;

/// A cohort `out`, with `more` at the top of its manifest.
pub fn first(cost: &str, more: &str) -> Space {
    let space = Space::new();
    space.write("cost", cost);
    space.run(&format!("{more}\n{SCRIPTED}{TWO_ARMS}")).exits(0);
    space
}

fn rerun(space: &Space, cost: &str, out: &str, flags: &[&str]) -> Ran {
    space.write("cost", cost);
    space.oneknob(&[&["rerun", "out", "--out", out], flags].concat())
}

fn printed(space: &Space, args: &[&str]) -> Value {
    serde_json::from_str(&space.oneknob(args).exits(0).stdout).unwrap()
}

#[test]
fn each_outcome_has_its_exit_code() {
    const NOISY: &str = "ONEKNOB_ROUND / 2 % 2 * 800 + 400";
    let (gain, none) = (first("500", ""), first("1000", ""));
    for (space, cost, outcome, code) in [
        (&gain, "502", "replicated", 0),
        (&gain, "980", "smaller", 1),
        (&gain, "250", "larger", 1),
        (&gain, "1000", "vanished", 1),
        (&gain, "1500", "reversed", 1),
        (&gain, NOISY, "undecided", 5),
        (&none, "1200", "appeared", 1),
        (&none, "1001", "replicated", 0),
    ] {
        rerun(space, cost, outcome, &["--expect-same"]).exits(code);
        let results = space.json(&format!("{outcome}/results.json"));
        assert_eq!(results["replication"][0]["outcome"], outcome, "{cost}");
    }
    rerun(&gain, "1500", "unasked", &[]).exits(0).says("Not replicated");
    rerun(&gain, "1500", "paused", &["--expect-same", "--until", "verify"]).exits(0);
    gain.oneknob(&["resume", "paused"]).exits(1);
}

#[test]
fn a_rerun_with_other_variables_says_so() {
    let space = first("500", "pass_env = ['LEVEL']");
    rerun(&space, "1000", "alike", &[]).exits(0).never_says("LEVEL");
    let mut other = space.command(&["rerun", "out", "--out", "other"]);
    let ran = Ran::of(other.env("LEVEL", "3")).exits(0).says("not all of the variables LEVEL");
    assert!(
        ran.stdout.contains("Not replicated") && ran.stdout.contains("(LEVEL)"),
        "{}",
        ran.stdout
    );
}

#[test]
fn an_exact_count_that_is_zero_in_one_cohort_is_judged_by_its_difference() {
    let space = Space::new();
    space.write("cost", "0");
    let counted = SCRIPTED.replace(" ns\"", " allocs\"");
    space
        .run(&format!(
            "metrics.time.exact = true\nmetrics.time.unit = 'allocs'\n{counted}{TWO_ARMS}"
        ))
        .exits(0);
    rerun(&space, "500", "again", &["--expect-same"]).exits(1);
    assert_eq!(space.json("again/results.json")["replication"][0]["outcome"], "smaller");
}

#[test]
fn go_benchmarks_are_paired_on_another_number_of_cpus() {
    let space = Space::new();
    space.write("cpus", "-8");
    let study = r#"
        replay.rounds = 16
        knobs.ns = 1000
        arms = { off = {}, on.set.ns = 500 }
        [measure]
        kind = "reported"
        format = "go"
        boundary = "scripted"
        shell = 'for n in 1 2; do echo "BenchmarkA/size-$n$(cat @ROOT@/cpus) 1 {{knob.ns}} ns/op"; done'
    "#;
    space.run(study).exits(0);
    for (cpus, out) in [("-2", "two"), ("", "one")] {
        space.write("cpus", cpus);
        space
            .oneknob(&["rerun", "out", "--out", out, "--expect-same"])
            .exits(0)
            .says("2 replicated");
    }
    let rows = printed(&space, &["combine", "out", "two", "one", "--format=json"])["rows"].clone();
    assert_eq!(json!([rows[0]["agree"], rows[1]["agree"], rows[2]]), json!([true, true, null]));
}

#[test]
fn every_report_opens_with_it_and_the_audit_needs_no_parent() {
    let space = first("500", "");
    rerun(&space, "980", "again", &[]).exits(0).says("/cost");
    let row = printed(&space, &["diff", "out", "again", "--format=json"])["replication"][0].clone();
    assert_eq!(row, space.json("again/results.json")["replication"][0]);
    assert_eq!(
        [&row["parent_estimate"], &row["parent_interval"]],
        [&json!(0.5), &json!([0.5, 0.5])]
    );
    space.oneknob(&["diff", "out", "again"]).exits(0).says("-50.0%").says("smaller");

    space.sh("rm -r out");
    space.oneknob(&["audit", "again"]).exits(0).says("wrong replication     rejected");
    for format in ["text", "markdown", "html", "svg", "latex"] {
        let report = space.oneknob(&["report", "again", "--format", format]).exits(0).stdout;
        let body = report.rsplit("</style>").next().unwrap();
        // A terminal's reader starts at the end.
        let end = if format == "text" { body.len() } else { body.rfind("(time)").unwrap() };
        let opening = &body[body.find("Replication").unwrap()..end];
        assert!(
            ["50.0", "2.0", "smaller"].iter().all(|it| opening.contains(it)),
            "{format}: {report}"
        );
    }
    space.oneknob(&["report", "again", "--format=csv"]).says(",0.5,0.5,0.5,smaller");
}

#[test]
fn a_parent_whose_figures_were_rewritten_fails_the_audit() {
    let space = first("500", "");
    rerun(&space, "980", "again", &["--until", "replay"]).exits(0);
    let forged =
        space.read("again/parent-results.json").replace("0.5,", "0.98,").replace("0.5]", "0.98]");
    space.write("again/parent-results.json", forged);
    space.oneknob(&["resume", "again"]).exits(4).says("is not that of the cohort which it reruns");
}

#[test]
fn settings_and_cases_are_deviations_and_the_sources_stay_the_cohorts() {
    let space = Space::new();
    space.write("cost", "500");
    space.write("in/data", "x");
    let more = "cases.n = [1, 2]\nsources.in.path = 'in'\nenv.DATA = '{{source.in}}'";
    space.manifest(&format!("{more}\n{SCRIPTED}{TWO_ARMS}"));
    space
        .oneknob(&["run", "study.toml", "--out", "out", "--set", "analysis.confidence=0.9"])
        .exits(0);
    space.sh("rm -r in study.toml");
    let ran = rerun(
        &space,
        "500",
        "again",
        &["--set", "replay.rounds=16", "--case", "2", "--expect-same"],
    );
    ran.exits(0).says("deviations     --set replay.rounds=16, --case 2");
    let (seal, results) = (space.json("again/provenance.json"), space.json("again/results.json"));
    assert_eq!(seal["deviations"], json!([{ "set": "replay.rounds=16" }, { "case": "2" }]));
    assert_eq!(seal["overrides"], json!(["analysis.confidence=0.9", "replay.rounds=16"]));
    assert_eq!(results["comparisons"][0]["rounds"], 16);
    assert_eq!(results["replication"].as_array().unwrap().len(), 1);
    space.oneknob(&["rerun", "again", "--out", "third"]).exits(0).never_says("deviations");

    for (flag, complaint) in [
        ("--set=sources.in.path=other", "another version of the source `in`"),
        ("--set=replay.ruonds=2", "rounds"),
        ("--case=3", "`3`"),
        ("--tool=cc=/bin/sh", "no tool `cc`"),
        ("--tool=cat=/no/such", "no program /no/such"),
        ("--tools=packed", "has no packed tools"),
    ] {
        rerun(&space, "500", "refused", &[flag]).exits(2).says(complaint);
        assert!(!space.path("refused").exists());
    }
}

#[test]
fn a_pinned_tool_or_one_on_the_path_can_be_replaced() {
    let space = Space::new();
    let tool = |name: &str, text: &str| {
        space.write(name, format!("#!/bin/sh\necho {text}"));
        space.sh(&format!("chmod +x {name}"));
    };
    tool("one", "first");
    tool("two", "second");
    let pin = space.sh("sha256sum < one | cut -c-64");
    space
        .run(&format!(
            "tools.maker = {{ path = 'one', sha256 = '{}' }}\nreplay.rounds = 2\n\
         steps.build.shell = '{{{{tool.maker}}}} > made; uname >> made; /bin/ls > /dev/null'\n\
         measure.command = 'true {{{{knob.k}}}} {{{{step.build}}}}'\n{TWO_ARMS}",
            pin.trim()
        ))
        .exits(0);
    tool("one", "upgraded");
    rerun(&space, "", "refused", &[]).exits(2).says("--tool maker=PATH");
    rerun(&space, "", "again", &["--tool=maker=./one", "--tool=uname=two"])
        .exits(0)
        .says("--tool maker=");
    space.oneknob(&["rerun", "again", "--out", "third"]).exits(0);
    assert_eq!(
        space.sh("cat again/steps/*/*/made third/steps/*/*/made"),
        "upgraded\nsecond\n".repeat(2)
    );
    rerun(&space, "", "idle", &["--tool=maker=one", "--tool=ls=two"])
        .exits(3)
        .says("had no effect");
}

#[test]
fn combined_cohorts_say_where_they_disagree() {
    let space = first("500", "");
    rerun(&space, "501", "same", &[]).exits(0);
    rerun(&space, "800", "other", &[]).exits(0);
    let row = |cohorts: &[&str]| {
        printed(&space, &[&["combine", "--format=json"], cohorts].concat())["rows"][0].clone()
    };
    assert_eq!(row(&["out", "same"])["agree"], true);
    let three = row(&["out", "same", "other"]);
    assert_eq!([&three["agree"], &three["differing"]], [&json!(false), &json!([[0, 2], [1, 2]])]);
    assert_eq!(three["cohorts"][2]["verdict"], "better");
    let cpu = space.json("out/run.json")["host"]["cpu"].as_str().unwrap()[..3].to_owned();
    for format in ["text", "markdown", "html", "svg", "latex"] {
        space
            .oneknob(&["combine", "out", "other", "--format", format])
            .exits(0)
            .says("disagree")
            .says(&cpu);
    }
    space.oneknob(&["combine", "--help"]).exits(0).says("latex").never_says("csv");
    space.oneknob(&["combine", "out", "out"]).exits(2).says("the same cohort");
    let stranger = first("500", "question = 'Another?'");
    space
        .oneknob(&["combine", "out", stranger.path("out").to_str().unwrap()])
        .exits(2)
        .says("same study");
}
