//! `bisect` and `history` on real repositories whose commits say what time they report.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::scripted::{assert_near, text};
use crate::support::{Ran, Space, signal, wait_until};

const GIT: &str = "export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@a \
                   GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@a
commit() { echo \"$2\" > \"${3:-time}\"; echo \"$1\" > \"name-$1\"; git add -A; git commit -qm \"$1\"; git tag \"$1\"; }
";

/// A commit with the time `broken` does not build, and one with `none` lacks the benchmark `parse`.
/// The file `more` adds to the time.
const STUDY: &str = r#"
knobs.rev = "HEAD"
arms.now = {}
sources.app = { git = "repo", rev = "{{knob.rev}}" }
steps.build = { source = "app", shell = "! grep broken time" }
replay.rounds = 12
[measure]
kind = "reported"
format = "go"
boundary = "scripted"
cwd = "{{step.build}}"
shell = '''
read -r time < time; more=0; [ ! -e more ] || read -r more < more
[ ! -e @ROOT@/hold ] || [ "$time" != 1001 ] || { : > @ROOT@/held; sleep 120; }
echo "BenchmarkOther 1 500 ns/op"
[ "$time" = none ] || echo "BenchmarkParse 1 $((time + more)) ns/op"
'''
"#;

/// A repository whose commits `c0`, `c1`, ... have these times.
fn history(times: &str) -> Space {
    let space = Space::new();
    space.manifest(STUDY);
    let commits = format!("n=0; for time in {times}; do commit c$n $time; n=$((n + 1)); done");
    space.sh(&format!("{GIT}git init -qb main repo; cd repo; {commits}"));
    space
}

/// Times every other commit into `out`. The step is made by one that is not timed.
pub fn history_with_a_gap(space: &Space) {
    let made = history("1000 1000 1000 1500 1500");
    made.over("history", "c0..c4", &["--points=3", "--set=replay.rounds=16"]).exits(0);
    made.sh(&format!("cp -R out '{}'", space.root().display()));
}

impl Space {
    fn over(&self, command: &str, range: &str, more: &[&str]) -> Ran {
        let args = [command, range, "--manifest", "study.toml", "--knob", "rev", "--out", "out"];
        self.oneknob(&[&args, more].concat())
    }

    fn id_of(&self, rev: &str) -> String {
        self.sh(&format!("git -C repo rev-parse {rev}")).trim().to_owned()
    }

    fn culprits(&self) -> Vec<String> {
        let search = self.json("out/bisect.json");
        search["culprits"].as_array().unwrap().iter().map(|it| text(&it["subject"])).collect()
    }
}

#[test]
fn a_loss_and_a_gain_are_found_and_the_search_is_audited_reported_and_packed() {
    let space = history("1000 1000 1300 1300 1170");
    let found = space.over("bisect", "c0..c4", &[]).exits(0).says("Found 2 culprits");
    found.says("Following time of BenchmarkParse").says("Left: 4 commits, about");
    let search = space.json("out/bisect.json");
    assert_eq!((&search["outcome"], &search["candidates"]), (&json!("found"), &json!([])));
    assert_eq!(space.culprits(), ["c2", "c4"]);
    assert_eq!(search["culprits"][0]["commit"], space.id_of("c2"));
    assert_near(&search["culprits"][0]["estimate"], 1.3, 1e-9);
    assert_near(&search["culprits"][1]["interval"][1], 0.9, 1e-9);
    assert_eq!(space.sh("git -C repo status --porcelain --ignored"), "");
    let stored = space.sh("find out -name name-c0 -exec ls -i {} + | awk '{ print $1 }' | uniq -c");
    assert_eq!(stored.lines().count(), 1, "what the probes share is stored once");

    let report = space.oneknob(&["report", "out"]).exits(0).says("The path of the search").stdout;
    let again = report.trim_end().rsplit_once("oneknob ").unwrap().1;
    space.oneknob(&Vec::from_iter(again.split(' '))).exits(0).says("-10.0%  faster");
    for format in ["html", "markdown", "json"] {
        space
            .oneknob(&["report", "out", "--format", format])
            .exits(0)
            .says(&space.id_of("c2")[..10]);
    }
    space.oneknob(&["report", "out", "--format", "csv"]).exits(2).says("out/probes");
    space.oneknob(&["resume", "out"]).exits(2).says("has ended");

    space.oneknob(&["pack", "out", "--out", "all.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "all.tar.zst", "--out", "copy"]).exits(0);
    let audit = space.oneknob(&["audit", "copy", "--format", "json"]).exits(0).stdout;
    let audit: Value = serde_json::from_str(&audit).unwrap();
    let drills = audit["drills"].as_array().unwrap();
    assert_eq!(drills.iter().filter(|drill| drill["outcome"] == "rejected").count(), 7);
    space.oneknob(&["pack", "out", "--out", "some.tar.zst", "--omit-larger-than", "1"]).exits(0);
    space.oneknob(&["unpack", "some.tar.zst", "--out", "part"]).exits(0).says("It lacks");
    space.oneknob(&["audit", "part"]).exits(4).says("Audit incomplete");
}

#[test]
fn a_held_out_case_is_not_timed() {
    let space = history("1000 1000");
    space
        .over("bisect", "c0..c1", &["--set=cases.n=['a', 'b']", "--set=analysis.holdout=['b']"])
        .exits(0);
    assert_eq!(space.json("out/probes/01-ends/plan.json")["cases"].as_array().unwrap().len(), 1);
}

#[test]
fn the_audit_rejects_a_forged_record() {
    let space = history("1000 1000 1300");
    space.over("bisect", "c0..c2", &["--fail-beyond", "10%"]).exits(1);
    let forge = |edit: &dyn Fn(&mut Value), complaint| {
        let (honest, mut search) = (space.read("out/bisect.json"), space.json("out/bisect.json"));
        edit(&mut search);
        space.write("out/bisect.json", search.to_string());
        space.oneknob(&["audit", "out"]).exits(4).says(complaint);
        space.write("out/bisect.json", honest);
    };
    forge(&|it| it["culprits"][0]["commit"] = space.id_of("c1").into(), "no probe confirms");
    forge(&|it| it["culprits"] = json!([]), "was not pursued");
    forge(&|it| it["outcome"] = "no_change".into(), "the outcome does not follow");
    forge(&|it| it["probes"][1]["links"][0]["verdict"] = "worse".into(), "from its results");
    forge(&|it| drop(it["probes"].as_array_mut().unwrap().pop()), "does not list");
    forge(&|it| it["probes"][0]["path"] = "../out/probes/01-ends".into(), "is missing");
    forge(&|it| it["probes"][0]["commits"] = json!([]), "other commits");
    space.oneknob(&["audit", "out"]).exits(0).says("Search ");
}

#[test]
fn a_change_among_unusable_commits_gives_them_all_as_candidates() {
    let space = history("1000 broken none 1300");
    let ran = space.over("bisect", "c0..c3", &[]).exits(5);
    ran.says("lacks the benchmark").says("3 candidates");
    let search = space.json("out/bisect.json");
    assert_eq!((&search["outcome"], &search["culprits"]), (&json!("undecided"), &json!([])));
    assert_eq!(search["candidates"], json!(["c1", "c2", "c3"].map(|it| space.id_of(it))));
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn equal_ends_are_no_change_and_a_drift_is_called_one() {
    let space = history("1000 1007 1014 1014");
    space.over("bisect", "c0..c2", &[]).exits(5).says("a drift");
    space.oneknob(&["audit", "out"]).exits(0);
    space.sh("mv out drift");
    space.over("bisect", "c2..", &[]).exits(0).says("No change");
    assert_eq!(space.json("out/bisect.json")["outcome"], "no_change");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn the_search_goes_into_a_merge() {
    let space = history("1000");
    let branch =
        "git checkout -qb side; commit s1 300 more; commit s2 300 more; git checkout -q main";
    space.sh(&format!("{GIT}cd repo; {branch}; commit c1 1000; git merge -qm merge side"));
    space.over("bisect", "c0..main", &[]).exits(0).says("merged by");
    assert_eq!(space.culprits(), ["s1"]);
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_killed_search_goes_on_and_keeps_its_probes() {
    let space = history("1000 1001 1300");
    space.write("hold", "");
    let mut child = space.spawn(&["bisect", "c0..c2", "--manifest", "study.toml", "--out", "out"]);
    wait_until("the second probe runs", || space.path("held").exists());
    space.oneknob(&["resume", "out"]).exits(2).says("another oneknob");
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    let ends = space.json("out/bisect.json")["probes"][0].clone();
    space.oneknob(&["report", "out"]).exits(2).says("oneknob resume out");
    space.oneknob(&["audit", "out"]).exits(4).says("has not ended");
    space.sh("rm hold");
    space.oneknob(&["resume", "out"]).exits(0).never_says("Probe 1");
    assert_eq!(space.culprits(), ["c2"]);
    assert_eq!(space.json("out/bisect.json")["probes"][0], ends);
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_command_is_bisected_though_its_output_changes() {
    let space = history("0 0 0.15");
    let flags = "bisect c1..c2 --out ../out --budget 1ms -- sh -c";
    let script = "cat name-*; read -r time < time; sleep $time";
    let mut command = space.command(&Vec::from_iter(flags.split(' ').chain([script])));
    Ran::of(command.current_dir(space.path("repo"))).exits(0).says("stdout");
    assert_eq!(space.culprits(), ["c2"]);
}

#[test]
fn a_wrong_range_or_knob_is_refused_with_a_remedy() {
    let space = history("broken 1000 1000");
    for command in ["bisect", "history"] {
        space.over(command, "c2..c1", &[]).exits(2).says("wrong order").says("c1..c2");
        space.over(command, "c1..c1", &[]).exits(2).says("is empty");
        space.over(command, "c1..nowhere", &[]).exits(2).says("no revision \"nowhere\"");
        space.over(command, "c1", &[]).exits(2).says("c1..HEAD");
        let args = [command, "c1..c2", "--manifest", "study.toml", "--knob", "ref"];
        space.oneknob(&args).exits(2).says("no knob `ref`; it has: rev");
    }
    assert!(!space.path("out").exists());
    space.over("bisect", "c0..c2", &[]).exits(3).says("the ends could not be compared");
    space.oneknob(&["audit", "out"]).exits(0);
    space.over("bisect", "c1..c2", &[]).exits(2).says("not empty");
}

#[test]
fn a_history_is_one_cohort_with_its_steps_marked_and_broken_commits_left_out() {
    let space = history("1000 1000 broken 1200 1200");
    // The commit that was left out may be the one.
    let range =
        format!("within the 2 commits {:.10}..{:.10}", space.id_of("c1"), space.id_of("c3"));
    let step = format!("Step {range}: 20.0% slower");
    let shown =
        space.over("history", "c0..c4", &["--set", "replay.rounds=16"]).exits(0).says(&step);
    let shown = shown.says("left out").stdout;
    assert_eq!(shown.matches("Step ").count(), 1);
    let rows = ["c0", "c1", "c3", "c4"]
        .map(|it| shown.find(&format!("\n  {:.10}", space.id_of(it))).unwrap());
    assert!(rows.is_sorted(), "{shown}");
    space.oneknob(&["audit", "out"]).exits(0);
    space
        .oneknob(&["report", "out", "--format", "html"])
        .exits(0)
        .says(&format!("is 20.0% slower</strong> {range}."))
        .says(&format!("<li>20.0% slower {range}</li>"));

    let args =
        ["history", "c0..c4", "--manifest", "study.toml", "--points", "3", "--print-manifest"];
    let manifest = space.oneknob(&args).exits(0).says("3 of 5 commits").says(&space.id_of("c2"));
    manifest.never_says(&space.id_of("c1"));

    let space = history("1000 1000 1200");
    let step = format!("Step at {:.10} c2: 20.0% slower", space.id_of("c2"));
    space.over("history", "c0..c2", &["--set", "replay.rounds=16"]).exits(0).says(&step);
}
