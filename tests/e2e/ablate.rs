//! `oneknob ablate` on real repositories, whose files say what time they report.

use serde_json::{Value, json};

use crate::scripted::{assert_near, text};
use crate::support::Ran;
use crate::vs::App;

/// The time is the sum of the lines `+ N` in all `*.txt`. A line `= N` is printed.
const BENCH: &str = r#"awk '$1 == "+" { time += $2 } $1 == "=" { print }
  END { print "{\"metric\": \"time\", \"value\": " time "}" > ENVIRON["ONEKNOB_READINGS"] }' ./*.txt"#;
/// A line `needs FILE` does not build without that file.
const BUILD: &str = r#"for file in $(sed -n 's/^needs //p' ./*.txt); do test -e "$file"; done"#;

/// Five like blocks, each of which can become a hunk. `lines` are their middles.
fn blocks(lines: [&str; 5]) -> String {
    String::from_iter(lines.map(|line| format!("{0}{line}\n{0}", ".\n".repeat(4))))
}

fn app() -> App {
    App::new(&[("bench.sh", BENCH), ("a.txt", &blocks(["+ 200"; 5])), ("old.md", "some notes\n")])
}

fn ablate(app: &App, flags: &[&str]) -> Ran {
    let rest = ["--out=../out", "--replicas=1", "--set=replay.rounds=12", "--build", BUILD];
    app.oneknob(
        &[&["ablate"], flags, &rest, &["--format", "lines", "--", "sh", "bench.sh"]].concat(),
    )
}

fn kept(ablation: &Value) -> Vec<String> {
    let parts = ablation["parts"].as_array().unwrap().iter();
    parts.filter(|part| part["kept"] == true).map(|part| text(&part["label"])).collect()
}

#[test]
fn the_hunk_that_gains_is_found_with_the_file_that_it_needs_and_the_checkout_is_left_alone() {
    let app = app();
    app.sh("seq 99999 > large.md; git add -A; git commit -qm large");
    app.write(
        "a.txt",
        &blocks(["+ 200\nmore\nlines", "+ 200", "+ 200", "+ 50\nneeds t.bin", "+ 201"]),
    );
    app.sh("git mv old.md 'new é.md'; printf '\\0\\1\\377' > t.bin; echo hunter2 > .netrc");
    let state = "git status --porcelain --ignored; find . -type f | sort | xargs -d '\\n' cksum";
    let before = app.sh(&format!("export GIT_OPTIONAL_LOCKS=0; {state}"));
    ablate(&app, &["HEAD"])
        .exits(0)
        .says("with 2 of 5 parts it is faster, -15.0%")
        .says("new é.md");
    assert_eq!(app.sh(&format!("export GIT_OPTIONAL_LOCKS=0; {state}")), before);

    let ablation = app.0.json("out/ablate.json");
    assert_eq!(kept(&ablation), ["a.txt:34 +2 -1", "t.bin (new, binary)"]);
    assert_near(&ablation["parts"][1]["estimate"], 0.85, 1e-9);
    assert_eq!(ablation["parts"][3]["files"], json!(["old.md", "new é.md"]));
    app.sh("git clone -q . ../clone; cd ../clone; git apply ../out/smallest.patch; cmp t.bin ../app/t.bin");
    assert_eq!(
        app.0.read("clone/a.txt"),
        blocks(["+ 200", "+ 200", "+ 200", "+ 50\nneeds t.bin", "+ 200"])
    );

    app.0.oneknob(&["pack", "out", "--out", "all.tar.zst"]).exits(0);
    // What the probes share counts once towards the limit.
    let most = format!("--max-size={}", app.0.sh("du -sb out | cut -f1").trim());
    app.0.oneknob(&["unpack", "all.tar.zst", "--out", "copy", &most]).exits(0);
    assert_eq!(app.0.oneknob(&["audit", "copy"]).exits(0).stdout.matches("rejected").count(), 10);
    let probe = format!("copy/{}", text(&ablation["confirmation"]["probe"]));
    app.0.oneknob(&["rerun", &probe]).exits(0).says("-15.0%");
    app.0.sh("chmod u+w copy/smallest.patch; echo >> copy/smallest.patch");
    app.0.oneknob(&["audit", "copy"]).exits(4).says("smallest.patch is missing or has changed");
}

#[test]
fn a_part_that_keeps_the_output_right_stays_with_the_part_that_gains() {
    let app = App::new(&[("bench.sh", BENCH), ("a.txt", "+ 100\n= 42\n"), ("b.txt", "+ 100\n")]);
    app.sh("echo '+ 50' > a.txt; echo '= 42' >> b.txt; echo notes > c.md");
    ablate(&app, &["HEAD", "--by", "file"]).exits(0).says("as one with 2");
    assert_eq!(kept(&app.0.json("out/ablate.json")), ["a.txt", "b.txt"]);
}

#[test]
fn a_loss_is_put_down_to_its_commit_and_to_the_one_that_it_builds_on() {
    let app = app();
    app.sh("commit() { git add -A; git commit -qm \"$1\"; }; git tag start
            echo '+ 0' > b.txt; commit adds; echo more >> old.md; commit notes
            echo '+ 300' > b.txt; commit slows; git rm -q old.md");
    ablate(&app, &["start", "--by", "commit", "--fail-beyond", "10%"])
        .exits(1)
        .says("slower, +30.0%");
    let kept = kept(&app.0.json("out/ablate.json"));
    assert_eq!(Vec::from_iter(kept.iter().map(|label| &label[11..])), ["adds", "slows"]);
    assert!(!app.0.read("out/smallest.patch").contains("+ 0"));
    app.0.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_commit_stays_in_its_own_lines_and_commits_that_cancel_out_go() {
    let app = app();
    app.sh("commit() { git add -A; git commit -qm \"$1\"; }; git tag start
            echo '+ 500' > debug.txt; commit debugs; { seq 9; cat a.txt; } > t; mv t a.txt; commit heads
            git rm -q debug.txt; commit cleans; sed -i 14s/200/500/ a.txt; commit slows");
    ablate(&app, &["start", "--by", "commit"])
        .exits(0)
        .says("with 1 of 4 parts it is slower, +30.0%");
    app.sh("git checkout -q start; git apply ../out/smallest.patch");
    assert_eq!(app.0.read("app/a.txt"), blocks(["+ 500", "+ 200", "+ 200", "+ 200", "+ 200"]));
}

#[test]
fn commits_that_come_to_no_diff_at_all_are_timed_as_the_base() {
    let app = app();
    app.sh("commit() { git add -A; git commit -qm \"$1\"; }; git tag start
            echo '+ 900' > b.txt; commit tries; echo '+ 300' > c.txt; commit slows
            git revert --no-edit HEAD~");
    ablate(&app, &["start", "--by", "commit"]).exits(0).says("with 1 of 3 parts it is slower");
    assert_near(&app.0.json("out/ablate.json")["parts"][1]["estimate"], 1.3, 1e-9);
}

#[test]
fn a_union_merge_does_not_make_up_a_file_that_no_commit_had() {
    let files =
        [("bench.sh", BENCH), (".gitattributes", "*.txt merge=union"), ("a.txt", "+ 100\n")];
    let app = App::new(&files);
    app.sh("git tag start; echo '+ 100 #' > a.txt; git commit -qam comments
            echo '+ 150 #' > a.txt; git commit -qam slows");
    ablate(&app, &["start", "--by", "commit"]).exits(0).says("it is slower, +50.0%");
    let parts = app.0.json("out/ablate.json")["parts"].take();
    assert_eq!(parts[0]["estimate"], Value::Null);
    assert_near(&parts[1]["estimate"], 1.5, 1e-9);
}

#[test]
fn after_the_base_was_merged_in_each_commit_is_its_own_diff() {
    let app = app();
    app.sh("commit() { git add -A; git commit -qm \"$1\"; }; git checkout -qb work
            echo more >> old.md; commit notes; echo '+ 90' > b.txt; commit slows
            git checkout -q main; echo '+ -100' > c.txt; commit gains; git checkout -q work; git merge -q main");
    ablate(&app, &["--by", "commit"]).exits(0).says("with 1 of 2 parts it is slower, +10.0%");
    assert!(kept(&app.0.json("out/ablate.json"))[0].ends_with("slows"));
}

#[test]
fn a_gate_that_vs_would_not_pass_does_not_pass() {
    let app = app();
    app.write("b.txt", "= 42\n");
    ablate(&app, &["HEAD", "--fail-beyond", "5%"]).exits(5).says("the gate is undecided");
}

#[test]
fn an_empty_diff_or_a_changed_submodule_is_refused_and_a_harmless_one_is_no_change() {
    let app = app();
    ablate(&app, &["HEAD"]).exits(2).says("no patch to take apart");
    app.sh("git clone -q . inner");
    ablate(&app, &["HEAD"]).exits(2).says("a repository of its own");
    app.sh("rm -rf inner; git update-index --assume-unchanged old.md; echo more >> old.md");
    ablate(&app, &["HEAD"]).exits(0).says("No change");
    assert!(!app.0.path("out/smallest.patch").exists());
}

#[test]
fn the_cache_and_untouched_end_at_the_patch_that_timing_everything_from_nothing_gives() {
    let program = |first: u32, second: u32| {
        let gap = "\n".repeat(8);
        format!(
            r#"#include <stdio.h>
            #include <stdlib.h>
            int first(void) {{ return {first}; }}{gap}int second(void) {{ return {second}; }}
            int main(void) {{
                FILE *readings = fopen(getenv("ONEKNOB_READINGS"), "w");
                fprintf(readings, "{{\"metric\": \"time\", \"value\": %d}}\n", first() + second());
            }}"#
        )
    };
    let app = App::new(&[("app.c", &program(100, 100))]);
    app.write("app.c", &program(60, 80));
    app.write("notes.md", "Why it is faster");
    let [short, plain] =
        [("short", &[][..]), ("plain", &["--all", "--no-cache"])].map(|(out, flags)| {
            let rest = [
                "--replicas=1",
                "--set=replay.rounds=12",
                "--build=cc app.c -o app",
                "--format=lines",
            ];
            let dir = format!("../{out}");
            let command = [&["ablate", "HEAD", "--out", &dir], flags, &rest, &["--", "./app"]];
            let ran = app
                .oneknob(&command.concat())
                .exits(0)
                .says("with 2 of 3 parts it is faster, -30.0%");
            let parts = app.0.json(&format!("{out}/ablate.json"))["parts"].take();
            let figures = [0, 1, 2].map(|part| parts[part]["estimate"].clone());
            (
                ran.stdout.contains("untouched"),
                figures,
                app.0.read(&format!("{out}/smallest.patch")),
            )
        });
    assert_eq!((short.0, plain.0), (cfg!(all(target_os = "linux", target_arch = "x86_64")), false));
    assert_eq!((short.1, short.2), (plain.1, plain.2));
}

#[test]
fn with_accept_output_a_part_is_not_kept_for_what_it_prints() {
    let app = App::new(&[("bench.sh", BENCH), ("a.txt", "+ 100\n= 42\n"), ("b.txt", "+ 100\n")]);
    app.sh("echo '+ 50' > a.txt; echo '= 42' >> b.txt");
    ablate(&app, &["HEAD", "--by", "file", "--accept-output"]).exits(0);
    assert_eq!(kept(&app.0.json("out/ablate.json")), ["a.txt"]);
}
