//! `compare`: a study with no manifest.

use serde_json::json;

use crate::support::{Ran, Space};

fn compare(space: &Space, args: &[&str]) -> Ran {
    space.oneknob(&[&["compare", "--out", "out", "--rounds", "2"], args].concat())
}

#[test]
fn it_leaves_a_cohort_and_a_manifest_to_grow_from() {
    let space = Space::new();
    space.write("here/words", "b\na\n");
    let mut command = space.command(&["compare", "--out", "../out", "--budget", "1ms"]);
    command.args(["sort words", "sort -u 'words'"]).current_dir(space.path("here"));
    Ran::of(command.env("HOME", space.root())).exits(0).says("sort -u 'words'");
    space.oneknob(&["audit", "out"]).exits(0);
    assert_eq!(space.json("out/plan.json")["replay"]["stop"], "decided");
    assert!(space.read("out/manifest.toml").contains("cwd = \"~/here\""));
    space.write("grown.toml", space.read("out/manifest.toml"));
    Ran::of(space.command(&["run", "grown.toml"]).env("HOME", space.root())).exits(0);
}

#[test]
fn commands_that_search_the_directory_do_not_meet_the_growing_cohort() {
    let space = Space::new();
    space.write("here/words", "needle\n");
    space.sh("mkdir tmp");
    let compare = |other: &str| {
        let mut command =
            space.command(&["compare", "-r", "2", "--check", "grep -r needle .", other]);
        Ran::of(command.current_dir(space.path("here")).env("TMPDIR", space.path("tmp")))
    };
    compare("false").exits(3).says("/tmp/oneknob-");
    assert!(!space.path("here/runs").exists());
    space.sh("rm -r -f tmp/oneknob-*");

    let complete = compare("grep -rF needle .").exits(0);
    let cohort = format!("runs/{}", space.sh("ls here/runs").trim());
    complete.says(&cohort).never_says("/tmp/oneknob-");
    space.oneknob(&["audit", &format!("here/{cohort}")]).exits(0);
    assert_eq!(space.sh("ls tmp"), "");
}

#[test]
fn the_callers_environment_reaches_the_commands_but_not_the_cohort() {
    let space = Space::new();
    let mut command = space.command(&["compare", "--out", "out", "--rounds", "2", "--shell"]);
    Ran::of(command.args(["echo $TOKEN > seen", "true"]).env("TOKEN", "hunter2")).exits(0);
    assert_eq!(space.read("seen"), "hunter2\n");
    space.sh("! grep -r hunter2 out");
}

#[test]
fn parameters_become_cases_and_stay_text() {
    let append = "sh -c 'printf \"[%s]\" \"$@\" >> log' sh {v} {{w}} {n}";
    for command in [&["--shell", "printf '[%s]' {v} {{w}} {n} >> log"][..], &[append]] {
        let space = Space::new();
        let flags = ["-L", "v", "$(id) a\\,b,-x", "-L", "n", "1", "-n", "old", "-n", "new"];
        compare(&space, &[&flags, command, &["true"]].concat()).exits(0);
        assert!(space.read("log").starts_with("[$(id) a,b][{{w}}][1][-x][{{w}}][1]"));
        let row = &space.json("out/results.json")["comparisons"][1];
        assert_eq!(json!([row["case"], row["arm"], row["against"]]), json!(["1/-x", "new", "old"]));
    }
}

#[test]
fn prepare_warmup_input_and_ignored_failures() {
    let space = Space::new();
    space.write("in", "c");
    let flags = ["--shell", "-p", "printf p >> log", "-w", "3", "--input", "in", "-i"];
    compare(&space, &[&flags[..], &["cat >> log", "cat >> log; exit 7"]].concat()).exits(0);
    assert_eq!(space.read("log"), "pc".repeat(2 * (1 + 3 + 2)));
    compare(&Space::new(), &["true", "false"]).exits(3);
}

#[test]
fn differing_stdout_warns_or_with_check_fails() {
    compare(&Space::new(), &["echo a", "echo b"]).exits(0).says("stdout");
    compare(&Space::new(), &["echo a", "echo b", "--check"]).exits(3).says("stdout");
}

#[test]
fn a_repeated_command_is_a_control() {
    let space = Space::new();
    compare(&space, &["true", "true 1", "true", "true '1'"]).exits(0);
    let pairs = json!([
        { "arm": "true 1", "against": "true", "role": "variant" },
        { "arm": "true #2", "against": "true", "role": "control" },
        { "arm": "true '1'", "against": "true 1", "role": "control" },
    ]);
    assert_eq!(space.json("out/plan.json")["pairs"], pairs);
}

#[test]
fn wrong_usage_runs_nothing() {
    let space = Space::new();
    for (args, remedy) in [
        (&["-N", "a | b", "c"][..], "leave out -N"),
        (&["a", ""], "empty"),
        (&["-L", "n", "1,2", "a", "b"], "write {n}"),
        (&["--input", "absent", "a", "b"], "cannot read absent"),
        (&["-n", "x", "-n", "x", "a", "b"], "two commands are named"),
        (&["a", "b", "--set", "replay.round=2"], "did you mean `rounds`?"),
    ] {
        compare(&space, args).exits(2).says(remedy);
    }
    assert!(!space.path("out").exists());
}

#[test]
fn the_home_directory_in_a_command_stays_out_of_the_cohort() {
    let space = Space::new();
    space.write("words", "b\na\n");
    let home = space.root().to_str().unwrap();
    for (out, shell) in [("plain", "-N"), ("script", "--shell")] {
        let mut command =
            space.command(&["compare", "--out", out, "--rounds", "2", shell, "--check"]);
        command.args([format!("cat {home}/words"), format!("head '{home}/words' -")]);
        let ran = Ran::of(command.args(["--input", "/dev/null"]).env("HOME", home));
        // `head` names each of two files, and the path with it.
        ran.exits(3).says("head '~/words' -");
        assert_eq!(space.sh(&format!("grep -l {home} {out}/*.* || true")), "");
        assert_eq!(
            space.sh(&format!("grep -l '==> {home}/words' {out}/outputs/* | wc -l")).trim(),
            "1"
        );
    }
}

#[test]
fn a_failure_that_is_ignored_is_pointed_out() {
    let space = Space::new();
    compare(&space, &["true", "false"]).exits(3).says("pass `compare -i`");
    space.sh("rm -rf out");
    compare(&space, &["-i", "true", "false"]).exits(0).says("false with 1, and true with 0");
}

#[test]
fn long_commands_get_letters_for_their_columns() {
    let ran = compare(&Space::new(), &["true with a long tail", "true with a long tale"]).exits(0);
    let ran = ran.says("[B] true with a long tale against [A] true with a long tail");
    assert!(ran.stdout.lines().any(|line| line.split_whitespace().take(3).eq(["case", "A", "B"])));
}
