//! What a command is given, and that nothing of it outlives its visit.

use std::process::Stdio;

use rustix::process::Signal;

use crate::scripted::text;
use crate::support::{Ran, Space, TWO_ARMS, is_alive, signal, wait_until};

/// Two rounds of a script, which ignores the knob. `more` adds keys to `[measure]`.
fn study(script: &str, more: &str) -> String {
    format!(
        "{TWO_ARMS}[replay]\nrounds = 2\n[measure]\nshell = '''\n: {{{{knob.k}}}}\n{script}\n'''\n{more}"
    )
}

fn median(space: &Space, arm: &str, metric: &str) -> f64 {
    let results = space.json("out/results.json");
    let mut rows = results["arms"].as_array().unwrap().iter();
    rows.find(|row| row["arm"] == arm && row["metric"] == metric).unwrap()["median"]
        .as_f64()
        .unwrap()
}

#[test]
fn each_child_has_its_own_peak_of_memory() {
    let space = Space::new();
    let touch = "#include <stdlib.h>\nint main(int n, char **v) { size_t size = atol(v[n - 1]) << 20;\n\
                 volatile char *p = malloc(size + 1); for (size_t i = 0; i < size; i += 4096) p[i] = 1; }";
    space.write("touch.c", touch);
    space.sh("cc -O1 touch.c -o touch");
    // The long question makes the runner larger than the bound, which suits a debug build.
    let manifest = format!(
        "question = '{}'\n[knobs]\nmb = 200\n[arms.large]\n[arms.small]\nset.mb = 0\n\
         [measure]\ncommand = '@ROOT@/touch {{{{knob.mb}}}}'\n[replay]\nrounds = 2\nwarmup = 0",
        "?".repeat(12 << 20)
    );
    space.run(&manifest).exits(0);
    assert!(median(&space, "large", "max_rss") > 200e6);
    assert!(median(&space, "small", "max_rss") < 10e6, "{}", median(&space, "small", "max_rss"));
}

#[test]
fn stdout_is_a_regular_file_and_its_bytes_are_kept_once() {
    let space = Space::new();
    space.run(&study("[ -f /dev/stdout ]\nprintf '\\377\\000\\376'", "")).exits(0);
    let stored: Vec<_> = std::fs::read_dir(space.path("out/outputs")).unwrap().collect();
    assert_eq!(stored.len(), 1);
    assert_eq!(std::fs::read(stored[0].as_ref().unwrap().path()).unwrap(), [255, 0, 254]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_output_does_not_grow_the_runner() {
    let space = Space::new();
    let flood = "[ $ONEKNOB_STAGE != verify ] || head -c 128000000 /dev/zero\n\
                 grep VmHWM /proc/$(cat @ROOT@/runner)/status > @ROOT@/peak";
    space.manifest(&study(flood, "[[verify]]\noutput = 'stdout'\ncompare = 'none'"));
    space.sh(&format!(
        "echo $$ > runner; ONEKNOB_LOCK=.lock exec '{}' run study.toml --out out",
        env!("CARGO_BIN_EXE_oneknob")
    ));
    let kilobytes: u64 = space.read("peak").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kilobytes < 64_000, "{kilobytes}");
    assert_eq!(space.visits("verify")[0]["outputs"]["stdout"]["bytes"], 128_000_000);
}

#[test]
#[cfg(target_os = "linux")]
fn a_timeout_ends_children_that_ignore_sigterm_or_leave_the_session() {
    let space = Space::new();
    let script = r#"
        if [ {{case.n}} = 2 ]; then
            for pid in $(cat @ROOT@/pids); do [ ! -e /proc/$pid ]; done
        elif [ $ONEKNOB_STAGE = replay ]; then
            trap '' TERM
            setsid sh -c 'echo $$ >> @ROOT@/pids; exec sleep 600' &
            echo $$ >> @ROOT@/pids
            exec sleep 600
        fi"#;
    space.write("pids", "");
    space.run(&study(script, "timeout = '2s'\n[cases]\nn = [1, 2]")).exits(3).says("timeout");
    let visits = space.visits("replay");
    assert_eq!(
        (text(&visits[0]["status"]).as_str(), visits[0]["samples"].to_string()),
        ("timeout", "{}".into())
    );
    assert_eq!(visits.len(), 5);
    assert!(visits[1..].iter().all(|visit| visit["status"] == "ok"));
    assert_eq!(space.read("pids").lines().count(), 2);
}

#[test]
fn a_background_job_fails_a_visit_and_is_a_note_for_a_step() {
    let leave = "sleep 600 & echo $! > @ROOT@/pid";
    let space = Space::new();
    space.run(&study(leave, "")).exits(3).says("left a process running");
    assert_eq!(space.visits("verify")[0]["status"], "leftover");
    assert!(!is_alive(&space.read("pid")));

    let space = Space::new();
    space
        .run(&study("", &format!("[steps.daemon]\nshell = '{leave}'")))
        .exits(0)
        .says("were ended");
    assert!(!is_alive(&space.read("pid")));
}

#[test]
fn a_signal_to_the_runner_ends_every_child_and_keeps_finished_work() {
    let hang = "if [ $ONEKNOB_ROUND = 1 ] && [ ! -e @ROOT@/pid ]; then\n\
                trap '' INT TERM; echo $$ > @ROOT@/draft; mv @ROOT@/draft @ROOT@/pid; exec sleep 600\nfi";
    for (number, code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)]
    {
        let space = Space::new();
        space.manifest(&study(hang, "[steps.once]\nshell = 'echo ran >> @ROOT@/steps'"));
        let runner = space.spawn(&["run", "study.toml", "--out", "out"]);
        wait_until("the visit hangs", || space.path("pid").exists());
        signal(&runner, number);
        let ran = Ran::from(runner.wait_with_output().unwrap());
        assert_eq!(ran.code, code);
        if code.is_some() {
            assert!(!is_alive(&space.read("pid")));
            ran.says("oneknob resume out");
        }
        wait_until("the child is gone", || !is_alive(&space.read("pid")));
        assert!(!space.path("out/provenance.json").exists());
        space.oneknob(&["resume", "out"]).exits(0);
        assert_eq!(space.read("steps"), "ran\n");
    }
}

/// Runs the study, and suspends the runner while a visit that has made `paused` awaits `continued`.
pub fn run_and_suspend(space: &Space) {
    let runner = space.spawn(&["run", "study.toml", "--out", "out"]);
    wait_until("the visit runs", || space.path("paused").exists());
    signal(&runner, Signal::STOP);
    signal(&runner, Signal::CONT);
    space.write("continued", "");
    Ran::from(runner.wait_with_output().unwrap()).exits(0).says("suspended");
}

#[test]
fn a_block_in_which_the_runner_was_suspended_is_not_scored() {
    let space = Space::new();
    let pause = "if [ $ONEKNOB_ROUND = 1 ] && [ ! -e @ROOT@/paused ]; then\n\
                 : > @ROOT@/paused; until [ -e @ROOT@/continued ]; do sleep 0.01; done\nfi";
    space.manifest(&study(pause, ""));
    run_and_suspend(&space);
    let attempts: Vec<_> = space.visits("replay").iter().map(|it| it["attempt"].clone()).collect();
    assert_eq!(attempts, [0, 0, 1, 1, 1, 1]);
    assert_eq!(space.comparison()["rounds"], 2);
}

#[test]
fn knob_values_arrive_unchanged() {
    let values = ["a b", "it's", "$HOME", "$(id)", "{{case.x}}", "", "*", "\"`id`\\"];
    let forms = [
        "command = ['printf', '<%s>', '{{knob.k}}']",
        "command = \"printf '<%s>' {{knob.k}}\"",
        "shell = \"printf '<%s>' {{knob.k}}\"",
        "shell = \"printf %s '<{{knob.k}}>'\"",
        "shell = 'printf %s \"<{{knob.k}}>\"'",
    ];
    for form in forms {
        let space = Space::new();
        let arms =
            values.iter().enumerate().map(|(i, value)| format!("[arms.v{i}]\nset.k = {value:?}\n"));
        space.manifest(&format!(
            "[knobs]\nk = 'x'\n[arms.base]\n{}[measure]\n{form}\n[[verify]]\noutput = 'stdout'\ncompare = 'none'",
            arms.collect::<String>()
        ));
        space.oneknob(&["run", "study.toml", "--out", "out", "--until", "verify"]).exits(0);
        let printed = space.visits("verify").into_iter().skip(1).map(|visit| {
            space.read(&format!("out/outputs/{}", text(&visit["outputs"]["stdout"]["sha256"])))
        });
        assert_eq!(printed.collect::<Vec<_>>(), values.map(|value| format!("<{value}>")), "{form}");
    }
}

#[test]
fn the_callers_variables_reach_neither_the_child_nor_the_cohort() {
    let space = Space::new();
    let script =
        "env > @ROOT@/seen; [ -z \"$(ls -A)$(ls -A $TMPDIR)\" ]; : > left; : > $TMPDIR/left";
    let own = "env = { OWN = 'own', DROPPED = [] }\n[env]\nALL = 'all'\nDROPPED = 'x'";
    space.manifest(&format!("pass_env = ['PASSED']\n{}", study(script, own)));
    let mut command = space.command(&["run", "study.toml", "--out", "out"]);
    command.envs([("RUSTFLAGS", "-Cs3cret"), ("TOKEN", "s3cret"), ("PASSED", "pa55ed")]);
    Ran::of(&mut command).exits(0);
    let seen = space.read("seen");
    assert!(
        ["PASSED=pa55ed", "OWN=own", "ALL=all", "TZ=UTC"].iter().all(|it| seen.contains(it)),
        "{seen}"
    );
    assert!(!seen.contains("s3cret") && !seen.contains("DROPPED"), "{seen}");
    assert_eq!(space.sh("grep -rl -e s3cret -e pa55ed out || true"), "");
}

#[test]
fn timing_waits_for_the_work_of_another_run() {
    let space = Space::new();
    let build = "[steps.build]\nshell = ': > @ROOT@/building; until [ -e @ROOT@/done ]; do sleep 0.01; done; rm @ROOT@/building'";
    space.manifest(&study("", build));
    let busy = space.spawn(&["run", "study.toml", "--out", "busy"]);
    wait_until("the first run builds", || space.path("building").exists());

    space.manifest(&study("[ $ONEKNOB_STAGE = verify ] || [ ! -e @ROOT@/building ]", ""));
    let log = std::fs::File::create(space.path("log")).unwrap();
    let mut command = space.command(&["run", "study.toml", "--out", "out"]);
    let waiting = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    wait_until("the second run waits", || space.read("log").contains("waiting to start timing"));
    space.write("done", "");
    for runner in [busy, waiting] {
        Ran::from(runner.wait_with_output().unwrap()).exits(0);
    }
}

#[test]
fn a_nested_run_inherits_the_lock() {
    let space = Space::new();
    let nested = format!(
        "'{}' compare --rounds 2 true true > /dev/null 2>&1",
        env!("CARGO_BIN_EXE_oneknob")
    );
    space.run(&study(&format!("[ $ONEKNOB_ROUND = 0 ] || {nested}"), "timeout = '2m'")).exits(0);
}

#[test]
fn a_stdin_beside_the_manifest_is_named_with_the_way_to_declare_it() {
    let space = Space::new();
    space.write("words.txt", "");
    let ran = space
        .run(&format!("{TWO_ARMS}[measure]\ncommand = 'true {{{{knob.k}}}}'\nstdin = 'words.txt'"));
    ran.exits(3).says("its `stdin` words.txt").says("{{source.input}}/words.txt");
}

#[test]
#[cfg(target_os = "linux")]
fn a_command_ignores_and_blocks_no_signal_whatever_the_caller_does() {
    let space = Space::new();
    let compare =
        "compare -N -r 2 -o out --output masks 'grep -e SigIgn -e SigBlk /proc/self/status'";
    let binary = env!("CARGO_BIN_EXE_oneknob");
    space.sh(&format!("trap '' HUP USR1 PIPE; ONEKNOB_LOCK=$PWD/.lock '{binary}' {compare}"));
    // glibc keeps two signals beyond the usual 31 for itself.
    let usual = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff;
    assert_eq!(Vec::from_iter(space.read("masks").lines().map(usual)), [0, 0]);
}
