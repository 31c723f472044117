//! The record of the files that a run used beyond its cohort.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Ran, Space, TWO_ARMS};

const BUILD: &str = "cc -I@ROOT@/prefix main.c -o app";

/// A study whose build includes a header from outside, and whose visits read a table there.
pub fn prepare(more: &str) -> Space {
    let space = Space::new();
    space.write("prefix/tuning.h", "#define COST 5\n");
    space.write("table", "rows\n");
    space.write(
        "src/main.c",
        "#include <stdio.h>\n#include <tuning.h>\nint main() { printf(\"%d\", COST); }",
    );
    space.manifest(&format!(
        "{more}\nsources.app.path = 'src'\nreplay.rounds = 2\n\
         steps.build = {{ source = 'app', command = '{BUILD}', outputs = ['app'] }}\n\
         measure.shell = '{{{{step.build}}}}/app {{{{knob.k}}}}; cat @ROOT@/table'\n{TWO_ARMS}"
    ));
    space
}

fn run(space: &Space, out: &str, flags: &[&str]) -> Ran {
    space.oneknob(&[&["run", "study.toml", "--out", out], flags].concat())
}

fn line(space: &Space, cohort: &str, name: &str) -> Value {
    let mut lines = space.json_lines(&format!("{cohort}/outside.jsonl")).into_iter();
    lines.find(|it| it["path"].as_str().unwrap().ends_with(name)).unwrap_or_default()
}

#[test]
fn a_rerun_names_what_has_changed_before_it_builds_and_reuse_takes_nothing_stale() {
    let space = prepare("");
    run(&space, "out", &["--cache"]).exits(0);
    run(&space, "cached", &["--cache"]).exits(0).says("from the cache");
    run(&space, "reused", &["--reuse", "out"]).exits(0).says(": reused");
    for cohort in ["out", "cached", "reused"] {
        let [header, table, system] =
            ["/tuning.h", "/table", "/stdio.h"].map(|it| line(&space, cohort, it));
        assert_eq!(header["sha256"], space.sh("sha256sum < prefix/tuning.h | cut -c-64").trim());
        assert_eq!([&header["step"], &table["step"]], [&Value::from("build"), &Value::Null]);
        assert!(
            header["data"] == true && system["data"].is_null() && system.is_object(),
            "{system}"
        );
    }
    space.oneknob(&["show", "out"]).exits(0).says("tuning.h").never_says("stdio.h");
    space
        .oneknob(&["pack", "out", "--out", "pack"])
        .exits(0)
        .says("To rerun it takes")
        .says("/table");

    space.write("prefix/tuning.h", "#define COST 6\n");
    space.sh("mv table gone");
    let ran = space.oneknob(&["rerun", "out", "--out", "again", "--until", "capture"]).exits(0);
    let before = ran.stderr.split("capture").next().unwrap();
    let said =
        |word: &str, name: &str| before.lines().any(|it| it.contains(word) && it.ends_with(name));
    assert!(said("differs", "/tuning.h") && said("missing", "/table"), "{}", ran.stderr);
    space.sh("mv gone table");
    space.oneknob(&["resume", "again"]).exits(0).says("tuning.h: other contents");
    space.oneknob(&["diff", "out", "again"]).exits(0).says("tuning.h: other contents");
    run(&space, "stale", &["--reuse", "out"]).exits(0).says("is not reused").says("tuning.h");
}

#[test]
fn data_from_outside_downgrades_a_qualified_study_and_installed_tools_do_not() {
    let lax = "host = { max_other_cpu = 1.0, max_steal = 1.0, max_throttle_events = 1000000, max_swap_pages = 1000000 }";
    let space = prepare(&format!("qualification = 'qualified'\n{lax}"));
    space.sh("cp study.toml unpinned.toml");
    space.oneknob(&["pin", "study.toml"]).exits(0);
    run(&space, "out", &[]).exits(0).says("Downgraded").says("tuning.h");
    for format in ["--format=latex", "--format=svg"] {
        space.oneknob(&["report", "out", format]).exits(0).says("only diagnostic");
    }
    space.sh("mv prefix/tuning.h table src; cp unpinned.toml study.toml");
    let set = [
        "--set=steps.build.command=cc -I. main.c -o app",
        "--set=measure.shell={{step.build}}/app {{knob.k}}",
    ];
    space.oneknob(&["pin", "study.toml"]).exits(0);
    run(&space, "pinned", &set).exits(0);
    assert_eq!(space.json("pinned/results.json")["downgrades"], serde_json::json!([]));
}

#[test]
fn a_credential_is_listed_with_no_hash_and_its_values_keep_a_pack_from_being_made() {
    let space = Space::new();
    space.write("deploy/.env", "API_TOKEN=madeup0123456789\n");
    let study = "steps.build.shell = '. @ROOT@/deploy/.env; echo $API_TOKEN > built'\nreplay.rounds = 2\n\
                 measure.command = 'true {{knob.k}} {{step.build}}'\n";
    space.run(&format!("{study}{TWO_ARMS}")).exits(0);
    let listed = line(&space, "out", "/.env");
    assert!(listed["private"] == true && listed["sha256"].is_null(), "{listed}");
    space
        .oneknob(&["pack", "out", "--out", "pack"])
        .exits(2)
        .says("built holds a secret from a file");
}

#[test]
#[ignore = "needs strace and dpkg"]
fn it_lists_every_file_that_strace_sees_a_build_read_with_the_package_that_dpkg_names() {
    let space = prepare("");
    run(&space, "out", &[]).exits(0);
    let traced = space.sh(&format!(
        "cd src; env -i PATH=\"$PATH\" LANG=C.UTF-8 strace -f -z -o ../trace -e trace=openat,execve {}
         grep -v 'O_CREAT\\|O_RDWR' ../trace | cut -s -d'\"' -f2 | grep ^/ | xargs realpath | sort -u |
         while read -r path; do test ! -f \"$path\" || echo \"$path\"; done",
        BUILD.replace("@ROOT@", space.root().to_str().unwrap())
    ));
    let lines = space.json_lines("out/outside.jsonl");
    let listed = BTreeSet::from_iter(lines.iter().map(|it| it["path"].as_str().unwrap()));
    let unlisted = traced
        .lines()
        .filter(|it| !listed.contains(it) && !it.starts_with("/proc") && !it.starts_with("/sys"));
    assert!(
        traced.lines().count() > 40 && unlisted.clone().count() == 0,
        "{:?}",
        Vec::from_iter(unlisted)
    );
    for name in ["/stdio.h", "/cc1", "/libc.so.6"] {
        let file = line(&space, "out", name);
        let path = file["path"].as_str().unwrap();
        let owner = space
            .sh(&format!("(dpkg -S {path} || dpkg -S {}) 2> /dev/null | cut -d: -f1", &path[4..]));
        assert_eq!(file["package"], owner.trim());
    }
}

#[test]
fn each_cases_checker_is_watched_and_data_beside_a_bin_is_data() {
    let space = Space::new();
    space.sh("mkdir -p tool/bin tool/data study; cp /bin/cat tool/bin; echo 1 > tool/data/1; echo 2 > tool/data/2");
    let study = format!(
        "replay.rounds = 2\ncases.n = [1, 2]\nmeasure.command = 'echo {{{{knob.k}}}}'\n\
         verify = {{ output = 'stdout', command = '{0}/bin/cat {0}/data/{{{{case.n}}}} {{{{output}}}}' }}\n{TWO_ARMS}",
        space.path("tool").display()
    );
    space.write("study/study.toml", study);
    space.oneknob(&["run", "study/study.toml", "--out", "out"]).exits(0);
    assert_eq!(space.sh("grep tool/data/ out/outside.jsonl | grep -c '\"data\":true'"), "2\n");
}
