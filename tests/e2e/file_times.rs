//! File times hide no change from make, and void no cache for one arm.
//!
//! A script stands in for make, which `cargo test` does not need: `cost.out` is made from `cost.in`
//! only if that is newer.

use serde_json::{Value, json};

use crate::sources_git::git;
use crate::support::Space;

const MAKE: &str = "if [ -n \"$(find cost.in -newer cost.out)\" ]; then cp cost.in cost.out; fi";
const DOUBLE: &str = "--- a/cost.in\n+++ b/cost.in\n@@ -1 +1 @@\n-100\n+200\n";

/// The knob `k` goes from `base` to `variant`, and the metric is what the step `build` has in `cost.out`.
fn study([base, variant]: [&str; 2], rest: &str) -> String {
    format!(
        "knobs.k = {base}\narms.base = {{}}\narms.variant.set = {{ k = {variant} }}\n\
         replay.rounds = 2\nmetrics.cost = {{ pattern = '(\\d+)', unit = 'cycles', exact = true }}\n\
         measure = {{ kind = 'reported', format = 'regex', boundary = 'scripted', \
         command = 'cat {{{{step.build}}}}/cost.out' }}\n{rest}\n"
    )
}

fn built_from(values: [&str; 2], source: &str) -> String {
    let step = format!("steps.build = {{ source = 'app', shell = '''{MAKE}''' }}");
    study(values, &format!("sources.app = {{ {source} }}\n{step}"))
}

/// A directory that has been built, with the cost 100.
fn built(space: &Space, dir: &str) {
    space.sh(&format!(
        "mkdir {dir}; cd {dir}; echo 100 | tee cost.in > cost.out
         touch -t 202001010000 cost.in; touch -t 202001010001 cost.out"
    ));
}

fn costs(space: &Space, cohort: &str) -> Value {
    let results = space.json(&format!("{cohort}/results.json"));
    results["arms"].as_array().unwrap().iter().map(|row| row["median"].clone()).collect()
}

/// Both a run and a rerun from its pack, which has no times, must build 100 and 200.
#[track_caller]
fn doubles(space: &Space, manifest: &str) {
    space.run(manifest).exits(0);
    assert_eq!(costs(space, "out"), json!([100.0, 200.0]));
    space.oneknob(&["pack", "out", "--out", "out.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "out.tar.zst", "--out", "copy"]).exits(0);
    space.oneknob(&["rerun", "copy", "--out", "again"]).exits(0);
    assert_eq!(costs(space, "again"), json!([100.0, 200.0]));
}

#[test]
fn a_patched_file_is_newer_than_any_other_even_one_from_the_future() {
    let space = Space::new();
    built(&space, "app");
    space.sh("touch -t 203701010000 app/cost.out");
    space.write("double.patch", DOUBLE);
    doubles(
        &space,
        &built_from(["''", "'double.patch'"], "path = 'app', patches = ['{{knob.k}}']"),
    );
}

#[test]
fn a_directory_and_an_archive_keep_the_order_of_their_times() {
    let space = Space::new();
    built(&space, "old");
    space.sh("cp -Rp old new; echo 200 > new/cost.in; tar -cf new.tar -C new .");
    // What is up to date is not made again.
    space.sh("echo 999 > old/cost.in; touch -t 202001010000 old/cost.in");
    doubles(&space, &built_from(["'old'", "'new'"], "path = '{{knob.k}}'"));

    let sha256 = crate::sources::sha256sum(&space, "new.tar");
    space.sh("rm -rf out out.tar.zst copy again");
    let rest = format!(
        "sources.old.path = 'old'\nsources.new = {{ archive = 'new.tar', sha256 = '{sha256}' }}\n\
         steps.build = {{ source = '{{{{knob.k}}}}', shell = '''{MAKE}''' }}"
    );
    doubles(&space, &study(["'old'", "'new'"], &rest));
}

#[test]
fn an_edit_or_a_commit_is_newer_than_a_committed_product() {
    for (change, revs) in [
        ("touch -t 200101010000 cost.in", ["'main'", "'WORKTREE'"]),
        ("commit", ["'main~'", "'main'"]),
    ] {
        let space = Space::new();
        built(&space, "app");
        git(&space, &format!("repository app; echo 200 > cost.in; {change}"));
        doubles(&space, &built_from(revs, "git = 'app', rev = '{{knob.k}}'"));
    }
}

#[test]
fn a_stale_untracked_product_stays_older_than_its_source() {
    let space = Space::new();
    space.write("old/cost.in", "100");
    space.write("new/cost.in", "200");
    git(
        &space,
        "for dir in old new; do (repository $dir; echo 7 > cost.out; touch -t 202001010000 cost.out); done",
    );
    doubles(&space, &built_from(["'old'", "'new'"], "git = '{{knob.k}}', rev = 'WORKTREE'"));
}

#[test]
fn a_step_sees_the_edit_of_the_step_that_it_starts_from() {
    let space = Space::new();
    built(&space, "app");
    let rest = format!(
        "sources.app.path = 'app'\n\
         steps.edit = {{ source = 'app', shell = 'echo {{{{knob.k}}}} > cost.in' }}\n\
         steps.build = {{ source = 'edit', shell = '''{MAKE}''' }}"
    );
    doubles(&space, &study(["100", "200"], &rest));
}

/// As a `.pyc` does, `cache` holds the time that `code` had when it was compiled.
#[test]
fn a_cache_stays_valid_in_a_later_step_and_for_an_arm_that_is_reused() {
    let space = Space::new();
    let rest = "steps.compile.shell = 'echo {{knob.k}} > code; touch -t 202001010000 code; date -r code > cache'\n\
                steps.build = { source = 'compile', shell = 'date -r code | cmp - cache; cp code cost.out' }";
    space.run(&study(["100", "150"], rest)).exits(0);
    space.oneknob(&["pack", "out", "--out", "out.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "out.tar.zst", "--out", "copy"]).exits(0);
    space.manifest(&study(["100", "200"], rest));
    space.oneknob(&["run", "study.toml", "--reuse", "copy", "--out", "again"]).exits(0);
    assert!(space.read("again/tasks.jsonl").contains("reused_from"));
    let years = space.sh("for code in again/steps/*/*/code; do date -r $code +%Y; done");
    assert_eq!(years, "2020\n".repeat(4));
}
