//! Stopping a run on purpose, and taking it up again.

use crate::support::{Ran, Space, TWO_ARMS, wait_until};

fn study(more: &str) -> String {
    format!(
        "{more}\n{TWO_ARMS}[steps.build]\nshell = 'echo {{{{knob.k}}}} | tee app >> @ROOT@/built'\n\
         [measure]\nshell = ': {{{{step.build}}}}'\n[replay]\nrounds = 6"
    )
}

fn stopped_after(stage: &str, manifest: &str) -> Space {
    let space = Space::new();
    space.manifest(manifest);
    space
        .oneknob(&["run", "study.toml", "--out", "out", "--until", stage])
        .exits(0)
        .says("oneknob resume out");
    space
}

#[test]
fn each_stage_can_be_the_last_for_now() {
    let space = stopped_after("capture", &study(""));
    space.sh("rm study.toml");
    let counts = || ["verify", "replay"].map(|stage| space.visits(stage).len());
    assert_eq!(counts(), [0, 0]);
    space.oneknob(&["resume", "out", "--until", "verify"]).exits(0);
    assert_eq!(counts(), [2, 0]);
    space.oneknob(&["resume", "out", "--until", "replay"]).exits(0);
    assert_eq!(counts(), [2, 12]);
    assert!(!space.path("out/provenance.json").exists());
    space
        .oneknob(&["run", "out/manifest.toml", "--out", "out"])
        .exits(2)
        .says("oneknob resume out");
    space.oneknob(&["rerun", "out"]).exits(2).says("not sealed");

    space.sh("mv out moved");
    space.oneknob(&["resume", "moved"]).exits(0);
    space.oneknob(&["audit", "moved"]).exits(0);
    assert_eq!(space.read("built").len(), 4);
}

#[test]
fn a_cut_journal_has_its_unfinished_block_redone_whole() {
    let space = stopped_after("replay", &study(""));
    let journal = space.read("out/visits.jsonl");
    let lines: Vec<&str> = journal.lines().collect();
    // Two verify visits, two to warm up, one block, and two visits and a half of the next.
    space.write("out/visits.jsonl", format!("{}\n{}", lines[..10].join("\n"), &lines[10][..40]));
    space.oneknob(&["resume", "out"]).exits(0);
    assert!(space.read("out/visits.jsonl").starts_with(&lines[..10].join("\n")));
    let visits = space.visits("replay");
    let made = |attempt: u64| {
        let of_attempt = visits.iter().filter(|visit| visit["attempt"] == attempt);
        of_attempt.map(|visit| visit["round"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!((made(0), made(1)), (vec![0, 0, 1, 1, 2, 2], vec![2, 2, 3, 3, 4, 4, 5, 5]));
    assert_eq!(space.comparison()["rounds"], 6);
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn only_a_complete_receipt_counts() {
    let space = stopped_after("capture", &study(""));
    let ledger = space.read("out/tasks.jsonl");
    space.write("out/tasks.jsonl", &ledger[..ledger.len() - 1]);
    let last: serde_json::Value = serde_json::from_str(ledger.lines().last().unwrap()).unwrap();
    let half = format!("out/{}/half", last["task"]["receipt"]["id"].as_str().unwrap());
    space.write(&half, "left by the first attempt");
    space.oneknob(&["resume", "out"]).exits(0);
    assert_eq!(space.read("built").lines().count(), 3);
    assert!(!space.path(&half).exists());
}

#[test]
fn a_failed_visit_is_never_abandoned() {
    let space = Space::new();
    space.manifest(&format!(
        "{TWO_ARMS}[cases]\nn = [1, 2]\n[replay]\nrounds = 4\n[measure]\nshell = '''\n\
         [ {{{{case.n}}}}/{{{{knob.k}}}}/$ONEKNOB_ROUND != 1/b/1 ] || [ -e @ROOT@/mended ]\n\
         if [ {{{{case.n}}}}/$ONEKNOB_STAGE = 2/replay ] && [ ! -e @ROOT@/mended ]; then : > @ROOT@/hung; sleep 600; fi'''"
    ));
    let mut runner = space.spawn(&["run", "study.toml", "--out", "out"]);
    wait_until("the second case is timed", || space.path("hung").exists());
    space.oneknob(&["resume", "out"]).exits(2).says("another oneknob is writing out");
    runner.kill().unwrap();
    runner.wait().unwrap();
    space.write("mended", "");
    space.oneknob(&["resume", "out"]).exits(3);
    let rows = &space.json("out/results.json")["comparisons"];
    assert_eq!(
        (rows[0]["verdict"].as_str(), rows[1]["rounds"].as_u64()),
        (Some("failed"), Some(4))
    );
}

#[test]
fn what_would_mix_two_runs_is_refused_and_loses_nothing() {
    let space = stopped_after("verify", &study("pass_env = ['LEVEL']"));
    Ran::of(space.command(&["resume", "out"]).env("LEVEL", "2")).exits(2).says("LEVEL");
    for (file, from, to, code, named) in [
        ("out/plan.json", "\"rounds\": 6", "\"rounds\": 8", 4, "plan.json has changed"),
        ("out/run.json", "\"rules\"", "\"unknown\"", 2, "other rules"),
        (
            "out/run.json",
            space.json("out/run.json")["host"]["id"].as_str().unwrap(),
            &*"0".repeat(64),
            2,
            "another host",
        ),
    ] {
        let before = space.read(file);
        space.write(file, before.replace(from, to));
        space.oneknob(&["resume", "out"]).exits(code).says(named);
        space.write(file, before);
    }
    space.oneknob(&["resume", "out"]).exits(0);

    let space = stopped_after("capture", &study("[steps.rpath]\nshell = 'pwd > place'"));
    space.sh("mv out moved");
    space.oneknob(&["resume", "moved"]).exits(2).says("move it back");
}

#[test]
fn a_program_behind_wrappers_may_not_change_either() {
    let space = Space::new();
    space.sh("printf '#!/bin/sh\\n' > app; chmod +x app");
    space.manifest(&format!(
        "{TWO_ARMS}[measure]\ncommand = 'env K={{{{knob.k}}}} nice -n 1 @ROOT@/app'\n[replay]\nrounds = 2"
    ));
    space.oneknob(&["run", "study.toml", "--out", "out", "--until", "verify"]).exits(0);
    space.sh("echo : >> app");
    space.oneknob(&["resume", "out"]).exits(3).says("/app changed");
}
