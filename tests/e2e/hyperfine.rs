//! `compare` on hyperfine's command lines.

use serde_json::{Value, json};

use crate::support::{Ran, Space};

fn compare(space: &Space, args: &[&str]) -> Ran {
    space.oneknob(&[&["compare", "--out", "out", "--warmup", "0"], args].concat())
}

fn results(space: &Space, args: &[&str]) -> Vec<Value> {
    compare(space, &[args, &["--export-json", "r.json"]].concat()).exits(0);
    space.oneknob(&["audit", "out"]).exits(0);
    space.json("r.json")["results"].as_array().unwrap().clone()
}

fn column(results: &[Value], key: &str) -> Value {
    results.iter().map(|result| result[key].clone()).collect()
}

fn runs(result: &Value) -> usize {
    result["times"].as_array().unwrap().len()
}

#[test]
fn one_command_gives_its_time_and_spread() {
    let space = Space::new();
    space.write("a.txt", "");
    let ran = compare(&space, &["-r", "3", "-u", "microsecond", "ls *.txt"]).exits(0);
    ran.says("mean ± σ").says(" µs").says("run in sh").never_says("only a baseline");
}

#[test]
fn the_exports_hold_the_timed_samples_in_seconds() {
    let space = Space::new();
    let exports = ["--export-csv", "r.csv", "--export-markdown", "r.md", "--style", "none"];
    let both =
        results(&space, &[&exports[..], &["-r", "5", "-i=3", "true", "exit 3 | exit 3"]].concat());
    let visits = space.visits("replay");
    let own = visits.iter().filter(|visit| visit["arm"] == "true");
    let mut times = Vec::from_iter(own.map(|it| it["samples"]["wall"][0].as_f64().unwrap() / 1e9));
    assert_eq!(both[0]["times"], json!(times));
    times.sort_by(f64::total_cmp);
    let figures = ["min", "median", "max"].map(|key| both[0][key].as_f64().unwrap());
    assert_eq!(figures, [times[0], times[2], times[4]]);
    let mean = times.iter().sum::<f64>() / 5.0;
    let stddev = (times.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / 4.0).sqrt();
    for (key, value) in [("mean", mean), ("stddev", stddev)] {
        assert!((both[0][key].as_f64().unwrap() / value - 1.0).abs() < 1e-9, "{key}");
    }
    assert_eq!(column(&both, "exit_codes"), json!([[0, 0, 0, 0, 0], [3, 3, 3, 3, 3]]));
    assert_eq!(space.json("r.json")["comparisons"][0], both[1]["comparison"]);
    let head = format!("command,mean,stddev,median,user,system,min,max\ntrue,{},", both[0]["mean"]);
    assert!(space.read("r.csv").starts_with(&head), "{}", space.read("r.csv"));
    assert!(space.read("r.md").contains("\n| `exit 3 \\| exit 3` | "));
}

#[test]
fn one_command_with_parameters_is_ranked() {
    let space = Space::new();
    let scan = results(&space, &["-r", "2", "-P", "n", "0.5", "1.5", "-D", "0.5", "echo {n}"]);
    assert_eq!(column(&scan, "command"), json!(["echo 0.5", "echo 1.0", "echo 1.5"]));
    assert_eq!(scan[2]["parameters"], json!({ "n": "1.5" }));
    assert_eq!(space.json("out/results.json")["rankings"][0]["arms"].as_array().unwrap().len(), 3);

    let space = Space::new();
    let lists = ["-r", "1", "-L", "a", ",x y", "-L", "b", "1,2", "-n", "{b}/{a}"];
    let grid = results(&space, &[&lists[..], &["printf '[%s]' {a} {b} >> log"]].concat());
    assert_eq!(column(&grid, "command"), json!(["1/", "1/x y", "2/", "2/x y"]));
    assert!(space.read("log").contains("[x][y][2]") && !space.read("log").contains("[]"));
}

#[test]
fn the_number_of_runs_keeps_its_bounds() {
    for (flags, expected) in [
        (&["-r", "1"][..], 1),
        (&["--runs=7"], 7),
        (&["-M", "5"], 4),
        (&["-m", "3", "-M", "3"], 3),
        (&["-m", "31", "--budget", "1ms"], 32),
    ] {
        let both = results(&Space::new(), &[flags, &["true", "true 1"]].concat());
        assert_eq!([runs(&both[0]), runs(&both[1])], [expected; 2], "{flags:?}");
    }
    let space = Space::new();
    compare(&space, &["-m", "30", "-M", "100", "--budget", "1h", "true", "sleep 0.01"]).exits(0);
    let looks = &space.json("out/schedule.json")["cases"][0]["looks"];
    assert!(
        looks[0]["rounds"].as_u64() >= Some(30) && looks.to_string().contains(":100"),
        "{looks}"
    );
}

#[test]
fn each_helper_runs_in_its_place() {
    let space = Space::new();
    let note = |letter: &str| format!("printf '{letter}' >> log");
    let flags = ["-r", "2", "-s", &note("("), "-c", &note(")"), "-C", &note(".")];
    let each = ["-p", &note("a"), "-p", &note("b"), &note("A"), &note("B")];
    results(&space, &[&flags[..], &each].concat());
    let log = space.read("log");
    assert!(["(aA.bB.aA.bB.bB.aA.)", "(aA.bB.bB.aA.aA.bB.)"].contains(&&*log), "{log}");

    let warm_and_cold = ["-r", "2", "-N", "-p", "true", "-p", "touch cold", "true", "true"];
    let space = Space::new();
    results(&space, &warm_and_cold);
    assert!(space.path("cold").exists());
    assert_eq!(space.json("out/plan.json")["pairs"][0]["role"], "variant");
    compare(&Space::new(), &["-C", "false", "true"]).exits(3).says("its `conclude` exited");
}

#[test]
fn a_shell_is_named_with_or_without_an_equals_sign() {
    for flags in [
        &["--shell=bash"][..],
        &["--shell", "bash --norc -o pipefail"],
        &["-iS", "/bin/bash"],
        &["-Sbash"],
    ] {
        let space = Space::new();
        results(&space, &[flags, &["-r", "1", "false; echo {1..3} > seen"]].concat());
        assert_eq!(space.read("seen"), "1 2 3\n");
    }
    compare(&Space::new(), &["--shell", "false; true", "true"]).exits(3);
    let both = results(&Space::new(), &["-r", "2", "-S", "bash -n", "sh -n"]);
    assert_eq!(column(&both, "command"), json!(["bash -n", "sh -n"]));
}

#[test]
fn the_reference_is_the_baseline() {
    let space = Space::new();
    let flags = ["-r", "2", "--reference", "true 0", "-n", "one", "true 1", "true 2"];
    assert_eq!(column(&results(&space, &flags), "command"), json!(["true 0", "one", "true 2"]));
    assert_eq!(space.json("out/results.json")["comparisons"][1]["against"], "true 0");
}

#[test]
fn output_goes_where_it_is_sent() {
    let space = Space::new();
    results(&space, &["-r", "2", "--output", "null", "test -c /dev/stdout"]);
    let space = Space::new();
    results(&space, &["-r", "2", "--output", "kept", "echo a", "echo b"]);
    assert_eq!(space.read("kept"), "b\n");
    let shown = ["-r", "3", "--show-output", "--style", "none", "printf 'x\\033'"];
    let ran = compare(&Space::new(), &shown).exits(0);
    assert!(ran.stdout.matches("x").count() >= 3 && !ran.stdout.contains('\x1b'), "{}", ran.stdout);
}

#[test]
fn what_cannot_be_honoured_says_why() {
    let space = Space::new();
    for (args, remedy) in [
        (&["-L", "rev", "a,b", "-s", "git checkout {rev}", "./x"][..], "oneknob vs"),
        (&["-p", "a", "-p", "b", "x", "y", "z"], "once for each command"),
        (&["-L", "v", "$(id)", "echo {v} | cat"], "as code"),
        (&["echo $HYPERFINE_ITERATION"], "--show-output"),
        (&["--output", "null", "--check", "a", "b"], "nothing to check"),
        (&["--export-json", "absent/r.json", "a"], "cannot write absent/r.json"),
        (&["-P", "n", "1", "99999999", "a {n}"], "larger step"),
        (&["-L", "n", "1,1", "echo {n}"], "list each once"),
        (&["-m", "9", "-M", "3", "a"], "swap"),
    ] {
        compare(&space, args).exits(2).says(remedy);
    }
    assert!(!space.path("out").exists());
    space.oneknob(&["-w", "3", "sleep 1"]).exits(2).says("`oneknob compare -w 3 'sleep 1'`");
}

#[test]
fn an_odd_number_of_runs_has_a_drawn_order_and_a_verdict() {
    let space = Space::new();
    let ran = compare(&space, &["-r", "41", "true", "true 1"]).exits(0);
    ran.never_says("order is fixed");
    space.oneknob(&["show", "out"]).says("41 rounds in random order");
    let first = space.visits("replay").into_iter().filter(|it| it["position"] == 0);
    assert!((1..41).contains(&first.filter(|it| it["arm"] == "true").count()));
    assert!(space.json("out/results.json")["comparisons"][0]["interval"].is_array());
    compare(&Space::new(), &["-r", "10", "true", "true 1"]).exits(0).never_says("manifest:");
    assert_eq!(runs(&results(&Space::new(), &["-M", "5", "true"])[0]), 5);
}

#[test]
fn a_lone_command_means_what_it_means_to_a_shell() {
    for (args, printed) in [
        (&["echo \"$((1 + 2))\""][..], "3\n"),
        (&["echo ?.txt [a].txt # c"], "a.txt a.txt\n"),
        (&["command echo $#"], "0\n"),
        (&["-L", "f", "*.txt", "echo {f}"], "a.txt\n"),
        (&["-L", "e", "A=1", "{e} printenv A"], "1\n"),
        (&["-L", "c", "echo b | cat", "{c}"], "b\n"),
        (&["-s", "echo $TMPDIR > dir", "grep -cx \"$TMPDIR\" dir"], "1\n"),
    ] {
        let space = Space::new();
        space.write("a.txt", "");
        compare(&space, &[&["-r", "1", "--output", "kept"], args].concat()).exits(0);
        assert_eq!(space.read("kept"), printed, "{args:?}");
    }
}

#[test]
fn several_commands_get_a_shell_together_or_a_warning() {
    let space = Space::new();
    space.write("a.cache", "");
    results(&space, &["-r", "2", "-p", "rm -f *.cache", "test ! -e a.cache && true", ":"]);
    for (args, warning) in [
        (&["echo \"$HOME\"", "true"][..], "its `$` is not expanded"),
        (&["-L", "o", "-n,a b", "echo {o}", "echo {o} 1"], "`a b` of `o` is passed as one word"),
    ] {
        compare(&Space::new(), &[&["-r", "2"], args].concat()).exits(0).says(warning);
    }
    results(&Space::new(), &["-r", "2", "echo HYPERFINE_ITERATION", "true"]);
}

#[test]
fn the_remedy_for_a_failed_value_times_the_others() {
    let line = ["-r", "2", "-L", "n", "3,2", "test {n} -lt 3", "true {n}"];
    compare(&Space::new(), &line).exits(3).says("with `--keep-going`");
    let space = Space::new();
    compare(&space, &[&line[..], &["--keep-going", "--export-json", "r.json"]].concat()).exits(3);
    let timed = column(space.json("r.json")["results"].as_array().unwrap(), "command");
    assert_eq!(timed, json!(["test 2 -lt 3", "true 2"]));
    compare(&Space::new(), &["-s", "false", "true"]).exits(3).never_says("--keep-going");
}

#[test]
fn variables_reach_each_command_and_all_that_runs_around_it() {
    let noted = |flags: &[&str], commands: &[&str]| {
        let space = Space::new();
        space.write("note", "echo \"$1 $A/$B\" >> log");
        let around = ["-r", "2", "-p", "sh note prepare", "-c", "sh note cleanup"];
        compare(&space, &[&around, flags, commands].concat()).exits(0);
        space.sh("sort -u log | tr '\\n' ,")
    };
    let (one, two) = (["sh note run"], ["sh note run"; 2]);
    assert_eq!(
        noted(&["--env", "A=0 A=1 B='$x y'", "-s", "sh note setup"], &one),
        "cleanup 1/$x y,prepare 1/$x y,run 1/$x y,setup 1/$x y,"
    );
    let both = "cleanup 1/,cleanup 2/,prepare 1/,prepare 2/,run 1/,run 2/,";
    assert_eq!(noted(&["--env", "A={n}", "-P", "n", "1", "2"], &one), both);
    assert_eq!(noted(&["--env", "A={n}", "-P", "n", "1", "2"], &two), both);
    assert_eq!(
        noted(&["--env", "A={n}", "--env", "B=\"'$x\"", "-L", "n", "a;b"], &two),
        "cleanup /'$x,cleanup a;b/,prepare /'$x,prepare a;b/,run /'$x,run a;b/,"
    );
    let space = Space::new();
    compare(&space, &["--env", "A=1 -g", "true"]).exits(2).says("`-g` in --env sets no variable");
    let differing = ["--env", "A=1", "--env", "A=2", "-s", "make", "true", "true"];
    compare(&space, &differing).exits(2).says("an --env that differs");
    compare(&space, &["--env", "API_TOKEN=abcd1234", "true"]).exits(2).never_says("abcd1234");
    let idle = ["compare", "-r", "2", "--env", "LANG=C", "--env", "DIR=~/old", "true", "true"];
    let ran = Ran::of(space.command(&idle).env("LC_ALL", "C")).exits(0);
    ran.says("env -u LC_ALL").says("no shell expands the value `~/old`");
}

#[test]
fn metrics_get_verdicts_by_hyperfines_names() {
    let space = Space::new();
    let with = |list| compare(&space, &["-r", "2", "--metrics", list, "true", "true"]);
    with("cache_misses").exits(2).says("choose from time_wall_clock");
    with("time_user:ms").exits(2).says("--time-unit");
    with("memory_peak_resident,wall").exits(0);
    let results = space.json("out/results.json");
    assert_eq!(
        column(results["comparisons"].as_array().unwrap(), "metric"),
        json!(["max_rss", "wall"])
    );
}
