//! The arms do the work that was meant, within bounds, and leave nothing behind.

use crate::support::{Ran, Space, TWO_ARMS};

/// Two rounds of a script, which ignores the knob. `top` goes before the tables, and `more` adds
/// keys to `[measure]`.
fn study(top: &str, script: &str, more: &str) -> String {
    format!(
        "{top}\n{TWO_ARMS}[replay]\nrounds = 2\n[measure]\nshell = '''\n: {{{{knob.k}}}}\n{script}\n'''\n{more}"
    )
}

/// The messages of one kind of warning in the cohort `out`.
fn warnings(space: &Space, kind: &str) -> String {
    let results = space.json("out/results.json");
    let all = results["warnings"].as_array().unwrap().iter();
    all.filter(|warning| warning["kind"] == kind).map(|it| it["message"].to_string()).collect()
}

#[test]
fn a_failure_at_the_head_of_a_pipe_is_a_warning_wherever_it_runs() {
    let space = Space::new();
    let more = "prepare = ['sh', '-c', '(exit 5) | cat']\n[steps.build]\nshell = '(exit 6) | tee log'\n[[verify]]\noutput = 'stdout'\nshell = '(exit 7) | cat {{output}}'";
    space.run(&study("", "sort --no-such-flag | cat", more)).exits(0);
    let warned = warnings(&space, "pipe");
    for head in ["`sort --no-such-flag`", "`(exit 5)`", "`(exit 6)`", "`(exit 7)`"] {
        assert!(warned.contains(head), "{warned}");
    }

    let space = Space::new();
    space.run(&study("", "yes | head -1; grep x /dev/null | cat", "exit_codes = [0, 1]")).exits(0);
    assert_eq!(warnings(&space, "pipe"), "");
}

#[test]
fn input_that_can_be_read_only_once_is_refused_or_named() {
    let space = Space::new();
    space.sh("mkfifo words");
    for (input, out) in [("words", "a"), ("/dev/stdin", "b")] {
        let ran = space.oneknob(&["compare", "--input", input, "--out", out, "wc", "cat"]);
        ran.exits(3).says("can be read only once");
    }
    space.oneknob(&["compare", "-r2", "--out", "out", "true words", "true"]).exits(0);
    assert!(warnings(&space, "pipe").contains("names the pipe words"));
}

#[test]
fn nothing_of_ours_outranks_a_locale_and_what_is_passed_on_is_named() {
    let script = "echo ${LC_ALL:-${LC_CTYPE:-$LANG}} > @ROOT@/locale";
    for (top, expected, is_warned) in [("", "C\n", false), ("pass_env = ['*']", "POSIX\n", true)] {
        let space = Space::new();
        space.manifest(&study(top, script, "env.LANG = 'C'"));
        let mut command = space.command(&["run", "study.toml", "--out", "out"]);
        Ran::of(command.env("LC_ALL", "POSIX")).exits(0);
        assert_eq!(space.read("locale"), expected);
        assert_eq!(warnings(&space, "environment").contains("LC_ALL"), is_warned);
    }
}

#[test]
#[ignore = "needs python3"]
fn python_compiles_a_frozen_module_once_and_not_in_timed_visits() {
    let space = Space::new();
    let main = "import os, neighbour\nassert os.path.exists(neighbour.__cached__)\n";
    space.write("code/main.py", main);
    space.write("code/neighbour.py", "");
    space
        .run(&study("", "python3 {{source.code}}/main.py", "[sources.code]\npath = 'code'"))
        .exits(0);
    assert_eq!(space.sh("find out -name '*.pyc'"), "");
}

#[test]
#[cfg(target_os = "linux")]
fn the_cpu_time_of_an_orphan_counts() {
    // The orphan says what it used, and the script waits until that process is gone.
    let space = Space::new();
    space
        .write("work.sh", "i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; times >&2; echo $$");
    let script =
        "pid=$( (sh @ROOT@/work.sh &) ); while kill -0 $pid 2>/dev/null; do sleep 0.01; done";
    space.manifest(&study("", script, "timeout = '1m'"));
    space.oneknob(&["run", "study.toml", "--out", "out", "--until", "verify"]).exits(0);
    let visit = &space.visits("verify")[0];
    let log =
        space.read(&format!("out/logs/visits/{}", visit["logs"][0]["sha256"].as_str().unwrap()));
    let seconds: f64 = log.split(['m', 's']).nth(1).unwrap().parse().unwrap();
    assert!(seconds > 0.0, "{log}");
    assert!(visit["samples"]["user"][0].as_f64().unwrap() >= seconds * 1e9, "{visit} {log}");
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_outlives_a_runner_and_launchers_that_are_all_killed() {
    use crate::support::wait_until;

    // The launcher opens a pipe for each process group that it finds.
    let hang = "pipes() { ls -l /proc/$PPID/fd | grep -c pipe:; }; before=$(pipes)\n\
                sleep 600 & echo $$ $! > @ROOT@/draft\n\
                setsid sleep 600 & echo $! >> @ROOT@/draft\n\
                until [ $(pipes) -gt $before ]; do sleep 0.02; done; sleep 0.1\n\
                echo $PPID $(cut -d' ' -f4 /proc/$PPID/stat) > @ROOT@/launchers\n\
                mv @ROOT@/draft @ROOT@/pids; wait";
    let step = format!("[steps.build]\nshell = '''{hang}'''");
    for manifest in [study("", "", &step), study("", hang, "")] {
        let space = Space::new();
        space.manifest(&manifest);
        let mut runner = space.spawn(&["run", "study.toml", "--out", "out"]);
        wait_until("the command hangs", || space.path("pids").exists());
        let all = format!("{} {}", runner.id(), space.read("launchers").trim());
        space.sh(&format!("kill -STOP {all}; kill -KILL {all}"));
        runner.wait().unwrap();
        for pid in space.read("pids").split_whitespace() {
            // An orphan stays a zombie where the first process reaps none.
            let status = || std::fs::read_to_string(format!("/proc/{pid}/status"));
            wait_until("it is gone", || status().map_or(true, |it| it.contains("zombie")));
        }
    }
}

#[test]
fn output_past_the_limit_is_refused_and_not_kept() {
    let top = "max_output = '1MiB'";
    for (script, more) in [
        ("yes", ""),
        ("yes >&2", ""),
        ("yes > file", "outputs = ['file']"),
        ("head -c 1048577 /dev/zero", ""),
        ("", "[steps.build]\ncommand = 'yes'"),
    ] {
        let space = Space::new();
        space.run(&study(top, script, more)).exits(3).says("limit of 1.000 MiB").says("max_output");
        assert_eq!(space.sh("find out -type f -size +1000"), "");
    }
    let space = Space::new();
    space.manifest(&study(top, "head -c 1048577 /dev/zero", ""));
    space.oneknob(&["run", "study.toml", "--set", "max_output=2MiB"]).exits(0);
    assert_eq!(space.sh("cat runs/*/outputs/* | wc -c").trim(), "1048577");
}

#[test]
fn a_step_that_builds_into_a_frozen_source_fails_before_the_next_one_starts() {
    let space = Space::new();
    space.write("code/main.c", "");
    let steps = "[sources.code]\npath = 'code'\n\
                 [steps.build]\nshell = 'cd {{source.code}}; : > main.o'\n\
                 [steps.next]\nneeds = ['build']\nshell = ': > @ROOT@/went-on'";
    // The audit finds the added file too.
    let ran = space.run(&study("", "", steps)).exits(4);
    ran.says("step build failed, since")
        .says("main.o was added")
        .says("private copy with `source`");
    assert!(!space.path("went-on").exists());
}

#[test]
fn no_directory_of_a_cohort_stays_locked_against_its_owner() {
    let lock = "mkdir -p ro/shut; : > ro/shut/file; chmod 0 ro/shut; chmod 555 ro .";
    for until in ["verify", "audit"] {
        let space = Space::new();
        space.manifest(&study("", lock, &format!("[steps.build]\nshell = '{lock}'")));
        space.oneknob(&["run", "study.toml", "--out", "out", "--until", until]).exits(0);
        assert_eq!(space.sh("find out -type d ! -perm -700"), "");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_slurm_job_is_not_pinned_outside_its_allocation() {
    let space = Space::new();
    space.manifest(&study("", "", "cpus = '1023'"));
    let mut command = space.command(&["run", "study.toml", "--out", "out"]);
    Ran::of(command.env("SLURM_JOB_ID", "7")).exits(3).says("this Slurm job was granted");
}
