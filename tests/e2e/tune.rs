//! `oneknob tune` on a program whose knobs say what time it reports.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::scripted::assert_near;
use crate::support::{Space, signal, wait_until};

/// `a` gains 10% and `b` 20%, the latter only on the cases that `B_GAINS` matches. `c` loses, `d` does not
/// build, and `e` gains most by printing something else.
const STUDY: &str = r#"
knobs = { a = 0, b = "off", c = 0, d = 0, e = 0 }
arms.base = {}
arms.flags.screen = { a = 1, b = 'o"n', c = 1, d = 1, e = 1 }
cases.n = ["seen", "unseen"]
analysis.holdout = ["un*"]
replay.rounds = 22
steps.build.shell = "[ {{knob.d}} = 0 ]; a={{knob.a}} c={{knob.c}} e={{knob.e}}; echo $(((10 - a) * (10 + c) * (2 - e))) > time"
verify = [{ output = "stdout" }]
[measure]
kind = "reported"
boundary = "scripted"
shell = """
echo {{case.n}} >> @ROOT@/visited; echo {{knob.e}}
[ ! -e @ROOT@/hold ] || [ {{case.n}} = seen ] || { : > @ROOT@/held; sleep 120; }
read -r time < {{step.build}}/time
case {{knob.b}}{{case.n}} in o?nB_GAINS) factor=8;; *) factor=10;; esac
echo "{\\"metric\\": \\"time\\", \\"value\\": $((time * factor))}" > "$ONEKNOB_READINGS"
"""
"#;
const TUNE: [&str; 4] = ["tune", "study.toml", "--out", "out"];

fn sweep_of_b() -> Space {
    let space = Space::new();
    let screen = STUDY.lines().find(|line| line.contains(".screen")).unwrap();
    space.manifest(
        &STUDY.replace(screen, "arms.b.sweep.b = ['o-n', 'x']").replace("B_GAINS", "seen"),
    );
    space
}

#[test]
fn the_gains_are_found_among_knobs_that_lose_break_or_cheat_and_the_search_is_signed_and_packed() {
    let space = Space::new();
    let study = STUDY.replace("cases.n =", "arms.both.bundle = { a = 2, c = 2 }\ncases.n =");
    space.manifest(&study.replace("B_GAINS", "*"));
    let ran =
        space.oneknob(&TUNE).exits(0).says("Cannot be timed: d = 1").says("Cannot be timed: e = 1");
    assert!(ran.stdout.contains("not searched: both"), "{}", ran.stdout);
    let tuning = space.json("out/tune.json");
    assert_eq!(
        (&tuning["outcome"], &tuning["winner"]),
        (&json!("found"), &json!({ "a": 1, "b": "o\"n" }))
    );
    assert_near(&tuning["confirmation"]["estimate"], 0.72, 1e-9);
    assert_near(&tuning["holdout"]["interval"][1], 0.72, 1e-9);
    assert_near(&tuning["knobs"]["a"]["estimate"], 0.9, 1e-9);
    assert_eq!(space.sh("uniq visited"), "seen\nunseen\n");

    let lines = &ran.stdout[ran.stdout.find("[arms.tuned]").unwrap()..];
    space.write("pasted.toml", space.read("study.toml") + lines);
    space.oneknob(&["check", "pasted.toml"]).exits(0);
    for format in ["html", "markdown"] {
        space.oneknob(&["report", "out", "--format", format]).exits(0).says("[arms.tuned]");
    }

    space.sh("ssh-keygen -q -t ed25519 -N '' -f key; echo me $(cat key.pub) > allowed");
    space.oneknob(&["sign", "out", "--key", "key"]).exits(0).says("tune.json.sig");
    space.oneknob(&["pack", "out", "--out", "all.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "all.tar.zst", "--out", "copy"]).exits(0);
    let audit =
        space.oneknob(&["audit", "copy", "--signers", "allowed"]).exits(0).says("Signed by me");
    assert_eq!(audit.stdout.matches("rejected").count(), 9);
    space.sh("chmod u+w copy/tune.json; echo >> copy/tune.json");
    space.oneknob(&["audit", "copy", "--signers", "allowed"]).exits(4).says("altered");
}

#[test]
fn a_killed_tuning_goes_on_to_its_holdout_and_the_audit_rejects_a_kinder_record() {
    let space = sweep_of_b();
    space.write("hold", "");
    let mut child = space.spawn(&TUNE);
    wait_until("the holdout runs", || space.path("held").exists());
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    space.sh("rm hold");
    space
        .oneknob(&["resume", "out"])
        .exits(0)
        .says("Overfitted")
        .never_says("Probe 1")
        .never_says("[arms");
    let forge = |edit: &dyn Fn(&mut Value), complaint| {
        let (honest, mut tuning) = (space.read("out/tune.json"), space.json("out/tune.json"));
        edit(&mut tuning);
        space.write("out/tune.json", tuning.to_string());
        space.oneknob(&["audit", "out"]).exits(4).says(complaint);
        space.write("out/tune.json", honest);
    };
    forge(&|it| it["outcome"] = "found".into(), "no probe confirms");
    forge(&|it| it["held_out"] = json!([]), "not those of study.toml");
    forge(&|it| it["probes"][0]["arms"][1]["against"] = 7.into(), "other arms");
    forge(&|it| it["probes"][0]["arms"][1]["choice"] = json!([7]), "other arms");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_rule_that_excuses_one_knob_does_not_excuse_another_and_one_knob_passes_the_audit() {
    let space = Space::new();
    let screen = STUDY.lines().find(|line| line.contains(".screen")).unwrap();
    let rules = "verify = [{ output = 'stdout', arms = ['cheat'] }, { output = 'stdout', compare = 'none', arms = ['lax'] }]";
    let study = STUDY.replace(screen, "arms.lax.sweep.a = [1]\narms.cheat.sweep.e = [1]");
    space.manifest(&study.replace(r#"verify = [{ output = "stdout" }]"#, rules));
    space.oneknob(&TUNE).exits(0).says("Also name this arm");
    assert_eq!(space.json("out/tune.json")["winner"], json!({ "a": 1 }));
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_source_that_changes_between_probes_stops_the_search_until_it_is_put_back() {
    let space = sweep_of_b();
    let study = space
        .read("study.toml")
        .replace("echo {{case.n}} >>", ": {{source.data}}; EDIT echo {{case.n}} >>");
    space.write("data", "old");
    let edit = format!("[ ! -e {0}/edit ] || echo new > {0}/data;", space.root().display());
    space.write(
        "study.toml",
        format!("sources.data.path = 'data'\n{}", study.replace("EDIT", &edit)),
    );
    space.write("edit", "");
    space.oneknob(&TUNE).exits(3).says("the source `data` has changed");
    space.sh("rm edit; printf old > data");
    space.oneknob(&["resume", "out"]).exits(0);
}

#[test]
fn the_budget_ends_a_probe_that_outlasts_it() {
    let space = sweep_of_b();
    space.write(
        "study.toml",
        space.read("study.toml").replace("[ {{knob.d}}", "sleep 120; [ {{knob.d}}"),
    );
    space.oneknob(&[&TUNE[..], &["--budget", "1s"]].concat()).exits(5).says("--budget ran out");
    assert_eq!(space.json("out/tune.json")["outcome"], "undecided");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_study_with_nothing_to_search_or_no_working_baseline_is_refused() {
    let space = sweep_of_b();
    let with = |more: &[&str]| space.oneknob(&[&TUNE, more].concat());
    with(&["--case", "unseen"]).exits(2).says("only held-out cases");
    with(&["--set", "arms.b={ set = { a = 1 } }"]).exits(2).says("no screen, grid or sweep");
    with(&["--set", "knobs.d=1"])
        .exits(3)
        .says("could not go on")
        .says("oneknob report out/probes/01-survey");
}
