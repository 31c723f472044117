//! Commands that take turns in slices, and those that must not.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Ran, Space, TWO_ARMS, signal, wait_until};
use crate::vs::App;

/// Works for so many milliseconds of CPU time in each of two threads, a child, and a child in a session of
/// its own. Each notes when it runs in the file that `STAMPS` names. Any other word does what it says.
const PROGRAM: &str = r#"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}
static void *work(void *milliseconds) {
    long end = now(CLOCK_THREAD_CPUTIME_ID) + atol(milliseconds) * 1000000, stamps[1000], count = 0;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        if (count < 1000 && (!count || now(CLOCK_MONOTONIC) > stamps[count - 1] + 100000))
            stamps[count++] = now(CLOCK_MONOTONIC);
    if (getenv("STAMPS") && !strcmp(getenv("ONEKNOB_STAGE"), "replay"))
        write(open(getenv("STAMPS"), O_WRONLY | O_APPEND | O_CREAT, 0600), stamps, 8 * count);
    return 0;
}
int main(int argc, char **argv) {
    if (!strcmp(argv[1], "alone")) return !!work(argv[2]);
    if (!strcmp(argv[1], "lock")) return flock(open("w.c", O_RDONLY), LOCK_EX) || work("60");
    if (!strcmp(argv[1], "hold")) {
        size_t size = (size_t)atol(strcmp(getenv("ONEKNOB_STAGE"), "unsliced") ? argv[2] : argv[3]) << 20;
        return !memset(malloc(size), 1, size);
    }
    if (!strcmp(argv[1], "ask")) {
        struct sockaddr_un server = {AF_UNIX, "socket"};
        int own = socket(AF_UNIX, SOCK_STREAM, 0);
        return connect(own, (void *)&server, sizeof server) || read(own, &own, 1);
    }
    for (int child = 0; child < 2; child++)
        if (!fork()) return (child && setsid() < 0) || work(argv[1]);
    pthread_t thread;
    pthread_create(&thread, 0, work, argv[1]);
    work(argv[1]);
    pthread_join(thread, 0);
    while (wait(0) > 0) continue;
}
"#;

fn space() -> Space {
    let space = Space::new();
    space.write("w.c", PROGRAM);
    space.sh("cc w.c -pthread -o w");
    space
}

fn compare(space: &Space, more: &[&str]) -> Ran {
    space.sh("rm -rf out");
    space.oneknob(&[&["compare", "--out=out", "--slice"], more].concat())
}

#[test]
fn threads_and_children_stop_and_go_with_their_command() {
    let space = space();
    let stamps = ["--env=STAMPS=a", "--env=STAMPS=b", "--env=STAMPS=c"];
    compare(&space, &[&["1ms", "-r2", "./w 5", "./w 6", "./w 7"][..], &stamps].concat())
        .exits(0)
        .says("in slices of 1 ms")
        .says("unsliced");
    let of_arm = |arm: &'static str| {
        let bytes = fs::read(space.path(arm)).unwrap();
        Vec::from_iter(bytes.as_chunks().0.iter().map(|it| (i64::from_ne_bytes(*it), arm)))
    };
    let mut stamps = ["a", "b", "c"].map(of_arm).concat();
    stamps.sort();
    // Whole runs would make 6 stretches, and processes that ran on through other slices more than there are slices.
    let stretches = stamps.chunk_by(|a, b| a.1 == b.1).count() as u64;
    let slices: u64 = space.visits("replay").iter().map(|it| it["slices"].as_u64().unwrap()).sum();
    assert!((7..=slices).contains(&stretches), "{stretches} stretches in {slices} slices");
    assert!(space.visits("unsliced").iter().all(|visit| visit["slices"].is_null()));

    let audit = space.oneknob(&["audit", "out", "--format=json"]).exits(0).stdout;
    let audit: Value = serde_json::from_str(&audit).unwrap();
    let drills = audit["drills"].as_array().unwrap().iter();
    let rejected = drills.filter(|it| it["outcome"] == "rejected").map(|it| it["name"].to_string());
    assert_eq!(rejected.filter(|name| name.contains("slice")).count(), 2);
    space.oneknob(&["rerun", "out", "--out=again"]).exits(0).says("in slices");
}

#[test]
fn a_command_is_charged_for_its_own_slices_and_its_timeout_counts_only_those() {
    let space = space();
    // All twenty together take longer than the timeout, on any machine.
    let flags = ["-r1", "--set=measure.timeout=1s", "-P", "n", "1", "20", "./slow {n} 60"];
    space.write(
        "slow",
        "#!/bin/sh\n[ $ONEKNOB_STAGE = replay ] && exec ./w alone $2; exec ./w alone 1\n",
    );
    space.sh("chmod +x slow");
    compare(&space, &flags).exits(0);
    for visit in space.visits("replay") {
        let [wall, user, sys] =
            ["wall", "user", "sys"].map(|it| visit["samples"][it][0].as_f64().unwrap());
        assert!(wall <= 1.01 * (user + sys), "{visit}");
    }
    // Threads that share one CPU take as long as all of them work.
    compare(&space, &["-r1", "taskset -c 0 ./w 10", "taskset -c 0 ./w 10 again"]).exits(0);
    assert!(space.visits("replay").iter().all(|it| it["samples"]["wall"][0].as_f64() > Some(36e6)));
    let endless = ["-r1", "--set=measure.timeout=1s", "./slow 1 1", "./slow 2 999999"];
    compare(&space, &endless)
        .exits(3)
        .says("(round 0) passed its timeout")
        .says("try it without slices");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn whole_rounds_that_disagree_void_the_verdict_and_hold_the_gate() {
    let space = space();
    let run = |other| {
        let flags =
            ["-r12", "--metrics=max_rss", "--set=analysis.fail_beyond=0.05", "./w hold 8 8", other];
        compare(
            &space,
            &[&flags[..], &["--set=analysis.undecided=fail", "--set=analysis.margin=0.1"]].concat(),
        )
    };
    run("./w hold 4 4").exits(0);
    assert_eq!(space.comparison()["verdict"], "better");
    run("./w hold 4 16").exits(5).says("its whole rounds disagree").says("without slices");
    let row = space.comparison();
    assert!(row["interval"].is_null() && row["unsliced"].as_f64() > Some(1.5), "{row}");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn what_slices_would_misjudge_is_refused_by_name() {
    let space = space();
    let server = std::os::unix::net::UnixListener::bind(space.path("socket")).unwrap();
    std::thread::spawn(move || {
        server
            .incoming()
            .for_each(|_client| std::thread::sleep(std::time::Duration::from_millis(100)));
    });
    let reports = r#"echo '{"metric": "t", "value": 1}' > $ONEKNOB_READINGS"#;
    space.write("in", "");
    for (commands, why) in [
        (&["./w 1", "sleep 0.1"][..], "waits for a clock"),
        (&["./w 1", "./w ask"], "waits for a server"),
        (&["./w lock", "./w lock 2"], "waits for a lock"),
        (&["echo a > f", "echo b > ./f"], "writes the same file as arm"),
        (&["./w 1", "sleep 0.25 & ./w alone 300; wait"], "waits for a clock"),
        (&["echo > a; mv a moved", "echo > b; mv b moved"], "/moved"),
        (&["ln -sfn in link", "ln -sfn w link"], "/link"),
        (&["mkdir d; rmdir d", "mkdir d; rmdir ./d"], "writes the same file as arm"),
        (&["cat in", "cp w.c in"], "which arm cat in reads"),
        (&["true", "true 2", "-p", "true a", "-p", "true b"], "`prepare`"),
        (&["true", reports], "a clock of its own"),
    ] {
        compare(&space, &[&["-r8"], commands].concat())
            .exits(3)
            .says("cannot be timed in slices")
            .says(why);
        space.oneknob(&["audit", "out"]).exits(0);
    }
    // It waits in no two runs in a row, and never in the warm-up. A busy machine hides some of
    // these waits, so there are many rounds, of which the refusal ends the rest.
    let at_times = "[ $((ONEKNOB_ROUND % 2)) = 0 ] || sleep 0.008; ./w alone 40";
    compare(&space, &["-r200", "./w alone 45", at_times]).exits(3).says("waits for a clock");
    // A parent that waits for one short child after another waits for nothing else.
    let serial = "for i in $(seq 60); do ./w alone 0; done";
    compare(&space, &["-r6", serial, "./w alone 20"]).exits(0);
    compare(&space, &["1us", "true"]).exits(2).says("from 500us to 1s");
    space.run_scripted("1", 2, "slice = '4ms'").exits(2).says("a clock of its own");
}

#[test]
#[ignore = "needs unshare"]
fn commands_that_open_a_gpu_or_do_not_fit_in_memory_together_are_refused() {
    let space = space();
    space.write("meminfo", "MemAvailable: 49152 kB\n");
    let on_small_host = |commands: &str| {
        let script = format!(
            "mkdir -p dev; mount --rbind /dev dev; mount -t tmpfs dev /dev; ln -s $PWD/dev/* /dev\n\
             touch /dev/nvidia-mock; mount --bind meminfo /proc/meminfo; rm -rf out\n\
             ONEKNOB_LOCK=.lock '{}' compare --out=out --slice -r2 {commands}",
            env!("CARGO_BIN_EXE_oneknob")
        );
        Ran::of(
            Command::new("unshare").args(["-rm", "sh", "-ec", &script]).current_dir(space.root()),
        )
    };
    on_small_host("'./w hold 30 30' './w hold 1 1'").exits(0);
    on_small_host("'./w hold 30 30' './w hold 31 31'").exits(3).says("does not fit in memory");
    on_small_host("true ': <> /dev/nvidia-mock'").exits(3).says("uses a GPU");
}

#[test]
fn outputs_are_checked_and_each_arm_has_its_own_directory_replicas_and_prepare() {
    let space = Space::new();
    let study = |last: &str| {
        space.sh("rm -rf out");
        space.run(&format!(
            "{TWO_ARMS}[measure]\nprepare.shell = 'echo {{{{replica}}}} > in; : {{{{knob.k}}}}'\noutputs = ['file']\n\
             shell = 'cp in file; {last}'\n[replay]\nslice = '1ms'\nreplicas = 2\nrounds = 4\nsamples = 2"
        ))
    };
    study("true").exits(0);
    study("[ $ONEKNOB_ROUND{{knob.k}} != 3b ] || echo more >> file")
        .exits(3)
        .says("arm on on case default (round 3");
    space.oneknob(&["audit", "out"]).exits(0);
}

/// The state of each process of the program, and the id of its parent.
fn running(space: &Space) -> Vec<(String, i32)> {
    let of = |entry: fs::DirEntry| {
        fs::read_link(entry.path().join("exe")).ok().filter(|exe| *exe == space.path("w"))?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(of).collect()
}

#[test]
fn no_process_stays_stopped_or_alive_after_any_signal() {
    let space = space();
    let signals = [Signal::KILL, Signal::INT, Signal::STOP, Signal::TERM];
    space.write("slow", "[ $ONEKNOB_STAGE = replay ] && exec ./w 30; exec ./w 0\n");
    let mut args = vec!["compare", "--slice=1ms", "--out=out", "-r40", "sh slow a", "sh slow b"];
    let is_sliced = || running(&space).iter().any(|(state, _)| state == "T");
    for (step, sent) in (0..).zip(signals.into_iter().cycle().take(8)) {
        let mut runner = space.spawn(&args);
        wait_until("a command is stopped", || is_sliced() || runner.try_wait().unwrap().is_some());
        if runner.try_wait().unwrap().is_some() {
            panic!("{step}: {:?}", Ran::from(runner.wait_with_output().unwrap()));
        }
        std::thread::sleep(std::time::Duration::from_micros(1700 * step));
        signal(&runner, sent);
        wait_until("no command is left", || running(&space).is_empty());
        runner.kill().unwrap();
        runner.wait().unwrap();
        args = vec!["resume", "out"];
    }
    // One launcher dies, and the other would wait for its turn for ever.
    let mut runner = space.spawn(&args);
    let is_launcher =
        |id: &i32| fs::read_link(format!("/proc/{id}/exe")).is_ok_and(|it| it.ends_with("oneknob"));
    wait_until("a launcher is killed", || {
        let stopped = running(&space).into_iter().filter(|(state, _)| state == "T");
        let launcher = stopped.map(|(_, parent)| parent).find(is_launcher).and_then(Pid::from_raw);
        launcher.is_some_and(|id| kill_process(id, Signal::KILL).is_ok())
    });
    assert_eq!(runner.wait().unwrap().code(), Some(3));
    wait_until("no command is left", || running(&space).is_empty());

    space.write("slow", "exec ./w 0\n");
    space.oneknob(&args).exits(0);
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn slices_are_advised_only_for_commands_that_could_have_them() {
    let space = space();
    // Each arm is far slower in every other block, so that no few rounds would settle it.
    let run = |then: &str| {
        let script = format!(
            "[ $ONEKNOB_STAGE != warmup ] || {then}; exec ./w alone $((($ONEKNOB_ROUND / 2 + $1) % 2 * 30))"
        );
        space.write("study.sh", script);
        space.sh("rm -rf out");
        let flags = ["compare", "--out=out", "-r12", "sh study.sh 0", "sh study.sh 1"];
        space.oneknob(&flags).exits(0)
    };
    run("./w alone 160").says("inconclusive: try --slice").never_says("replay.rounds");
    run("sleep 0.2").says("to settle it").never_says("--slice");
}

#[test]
fn the_searches_take_slices_and_end_at_a_refusal_without_blaming_a_commit() {
    let app = App::new(&[("w.c", PROGRAM), ("size", "2")]);
    app.sh(
        "cc w.c -pthread -o ../w; for n in 1 2 3; do echo $n > notes; [ $n != 2 ] || echo 8 > size
            git add -A; git commit -qm $n; done",
    );
    let holds = format!("read size < size; exec {} hold $size $size", app.0.path("w").display());
    let run = |start: &[&str], script: &str| {
        app.0.sh("rm -rf out");
        let flags = [
            "--slice",
            "--out=../out",
            "--set=measure.metrics=['max_rss']",
            "--set=analysis.margin=0.2",
        ];
        app.oneknob(
            &[start, &flags, &["--set=replay.rounds=12", "--", "sh", "-c", script]].concat(),
        )
    };
    run(&["vs", "HEAD~3"], &holds).exits(0).says("in slices of 16 ms");
    run(&["history", "HEAD~2..HEAD~"], &holds).exits(0).says("in slices of 16 ms");
    run(&["bisect", "HEAD~3..HEAD"], &holds).exits(0).says("Found 1 culprit");
    assert_eq!(app.0.sh("grep -L slice_ns out/probes/*/plan.json || :"), "");
    run(&["ablate", "HEAD~3"], &holds).exits(0).says("with 1 of 2 parts");
    assert_eq!(app.0.sh("grep -L slice_ns out/probes/*/plan.json || :"), "");
    let sleeps = "read size < size; [ $size = 2 ] || sleep 0.1";
    run(&["bisect", "HEAD~3..HEAD"], sleeps).exits(3).says("waits for a clock");
    app.vs(&["HEAD~3", "--slice"]).exits(2).says("--slice is for a command");

    let hold = format!("{} hold {{{{knob.size}}}} {{{{knob.size}}}}", app.0.path("w").display());
    app.0.manifest(&format!(
        "knobs.size = 8\narms.base = {{}}\narms.less.sweep.size = [2]\nanalysis.margin = 0.2\nreplay.rounds = 12\n\
         measure = {{ command = '{hold}', metrics = ['max_rss'] }}"
    ));
    app.0.oneknob(&["tune", "study.toml", "--slice", "2ms", "--out=tuned"]).exits(0);
    assert_eq!(app.0.sh("grep -L '\"slice_ns\": *2000000' tuned/probes/*/plan.json || :"), "");
}
