//! What a sealed cohort keeps on the disk, and that it still does all that a whole one does.

use std::os::unix::fs::MetadataExt;

use crate::support::Space;
use crate::vs::App;

const MAIN: &str = r#"#include <stdio.h>
__attribute__((noinline)) int cost(FILE *table) { return fgetc(table) == 'a' ? 100 : 0; }
int main(void) { printf("BenchmarkA 1 %d ns/op\n", cost(fopen("table", "r"))); }
"#;
const BUILD: &str = "cc -c main.c && cc main.o -o app && cp app unused && echo a > table";

fn edited_app() -> App {
    let app = App::new(&[("main.c", MAIN), ("data", &"x".repeat(100_000))]);
    app.write("main.c", &MAIN.replace("100", "200"));
    app
}

fn vs(app: &App, out: &str, replicas: &str, more: &[&str]) {
    let flags = ["--out", &format!("../{out}"), "--replicas", replicas, "--format", "go"];
    let rest = ["--budget", "1ms", "--build", BUILD, "--", "./app"];
    app.vs(&[&flags, more, &rest].concat()).exits(0).says("The cohort takes ");
}

/// The names of the files under `dir`, each with how often it is there.
fn names(space: &Space, dir: &str) -> String {
    let list = "-type f -not -path '*/.oneknob-links/*' | sed 's,.*/,,' | sort | uniq -c | xargs";
    space.sh(&format!("find {dir} {list}")).trim().to_owned()
}

#[test]
fn a_cohort_of_vs_keeps_each_file_once_and_of_its_builds_only_what_was_used() {
    let app = edited_app();
    let space = &app.0;
    for (out, replicas) in [("out", "6"), ("cached", "8")] {
        vs(&app, out, replicas, &[]);
        assert_eq!(
            names(space, &format!("{out}/steps")),
            "2 app 2 data 2 main.c 2 reach.json 2 table"
        );
        assert_eq!(space.sh(&format!("find {out} -name .oneknob-links")), "");
        let copies = space.sh(&format!("find {out} -name data"));
        assert!(copies.lines().all(|it| space.path(it).metadata().unwrap().nlink() == 4));
        space.oneknob(&["audit", out]).exits(0);
        let ledger = space.read(&format!("{out}/tasks.jsonl"));
        assert_eq!(ledger.matches(r#""path":"data""#).count(), 4, "no layout lists the tree");
    }
    let [few, many] = ["out", "cached"].map(|out| space.json(&format!("{out}/provenance.json")));
    assert_eq!([&few, &many].map(|it| it["tasks"].as_array().unwrap().len()), [6, 6]);

    vs(&app, "whole", "6", &["--set", "keep=all"]);
    assert!(names(space, "whole/steps").starts_with("14 app 14 data 14 main.c 14 main.o"));
    let verdicts = |out: &str| {
        let rows = space.json(&format!("{out}/results.json"))["comparisons"].clone();
        [&rows[0]["estimate"], &rows[0]["verdict"]].map(Clone::clone)
    };
    assert_eq!(verdicts("out"), verdicts("whole"));

    space.oneknob(&["show", "out"]).exits(0).never_says("not run");
    space.oneknob(&["show", "out", "main.o"]).exits(2).says("was dropped").says("keep=all");
    space.oneknob(&["diff", "out", "whole"]).never_says("only in");
    space.write("again.sh", space.oneknob(&["show", "out", "--arm", "base"]).exits(0).stdout);
    assert!(space.sh("sh again.sh").contains("100 ns/op"));
    space.oneknob(&["pack", "out", "--out", "out.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "out.tar.zst", "--out", "copy"]).exits(0);
    assert_eq!(space.sh("find copy -name data -links 4 | wc -l").trim(), "4");
    space.oneknob(&["rerun", "copy", "--out", "rerun"]).exits(0);
    assert_eq!(verdicts("out"), verdicts("rerun"));
}

#[test]
fn a_run_that_ends_while_it_drops_files_resumes_and_nothing_else_may_be_missing() {
    let app = edited_app();
    let space = &app.0;
    vs(&app, "out", "6", &[]);
    space.sh("rm -f out/provenance.json");
    space.oneknob(&["resume", "out"]).exits(0);
    space.oneknob(&["audit", "out"]).exits(0);

    space.sh("rm -f out/provenance.json out/sources/*/*/data
              sed -i \"s,\\\"files\\\":{,&\\\"$(cd out; echo sources/*/* | cut -d' ' -f1)\\\":[\\\"data\\\"]\\,,\" out/tasks.jsonl");
    let forged = space.oneknob(&["resume", "out"]);
    forged.says("it drops files that the plan keeps").says("data was removed");
}

#[test]
fn the_programs_of_a_failed_visit_stay() {
    let app = edited_app();
    app.write("main.c", &MAIN.replace("printf(", "return 3; printf("));
    let args =
        ["--out", "../out", "--replicas", "6", "--format", "go", "--build", BUILD, "--", "./app"];
    app.vs(&args).exits(3);
    assert!(names(&app.0, "out/steps").starts_with("14 app"));
}

#[test]
fn gc_is_named_once_earlier_runs_take_a_gigabyte() {
    let app = App::new(&[("a", "")]);
    let run = || app.vs(&["--replicas", "1", "--set", "replay.rounds=2", "--", "true"]).exits(0);
    run().never_says("oneknob gc");
    app.sh("fallocate -l 1001000000 runs/large || head -c 1001000000 /dev/zero > runs/large");
    run().says("`oneknob gc --runs-older-than");
    assert!(app.0.path("app/runs/large").exists());
}

#[test]
fn a_download_has_a_limit_though_nothing_announces_its_size() {
    let space = Space::new();
    let keys =
        format!("archive = 'file:///dev/zero'\nsha256 = '{}'\nmax_size = '1MB'", "0".repeat(64));
    let refused = crate::sources::refused(&space, &keys);
    refused.says("larger than the limit of").says("raise `max_size`");
    space.oneknob(&["pin", "study.toml"]).says("larger than the limit of");
}

#[test]
fn a_file_that_is_only_asked_about_stays_and_a_hard_link_to_the_users_is_a_copy() {
    let app = App::new(&[("a", "")]);
    app.0.write("mine", "data");
    let build =
        format!("mkdir d; touch d/flag d/other; ln '{}' d/data", app.0.path("mine").display());
    let flags =
        ["--out=../out", "--replicas=1", "--set=replay.rounds=2", "--no-cache", "--build", &build];
    app.vs(&[&flags[..], &["--", "sh", "-c", "test -e d/flag && cat d/data"]].concat()).exits(0);
    assert_eq!(names(&app.0, "out/steps"), "2 a 2 data 2 flag");
    app.0.sh("echo more >> mine");
    app.0.oneknob(&["audit", "out"]).exits(0);
}

#[test]
#[ignore = "needs valgrind"]
fn explain_counts_the_code_that_was_timed_whatever_the_cohort_has_kept() {
    let main = "#include <times.h>\n\
                void hot(void) { for (volatile int i = 0; i < 1000 * TIMES; i++); }\nint main() { hot(); }";
    let app = App::new(&[("main.c", main)]);
    app.write("main.c", &main.replace("1000", "2000"));
    let build = format!("cc -I'{}' main.c -o app", app.0.root().display());
    let differences = ["all", "steps", "used"].map(|keep| {
        app.0.write("times.h", "#define TIMES 1\n");
        let (out, set) = (format!("../{keep}"), format!("keep={keep}"));
        let flags = ["--out", &out, "--set", &set, "--replicas=6", "--budget=1ms", "--no-cache"];
        app.vs(&[&flags[..], &["--build", &build, "--", "./app"]].concat()).exits(0);
        app.0.write("times.h", "#define TIMES 5\n");
        let json = app.0.oneknob(&["explain", keep, "--count", "--format=json"]).exits(0).stdout;
        let first = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["functions"][0];
        assert_eq!(first["name"], "hot");
        first["difference"].as_f64().unwrap()
    });
    assert_eq!(differences, [differences[0]; 3]);
}
