//! A run that is killed, or runs out of room, at any point loses nothing that it had finished.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::scripted::text;
use crate::support::{Space, TWO_ARMS, wait_until};

/// Every step writes its directory to the file `steps`, and every visit prints new bytes. No two files
/// are equal, so the cohort only ever grows.
fn prepare(space: &Space) {
    (0..8).for_each(|i| space.write(&format!("in/{i}"), i.to_string().repeat(5000)));
    space.manifest(&format!(
        r#"{TWO_ARMS}
        [sources.in]
        path = "in"
        [cases]
        n = [1, 2]
        [steps.build]
        shell = "pwd >> @ROOT@/steps; echo {{{{knob.k}}}}; cat {{{{source.in}}}}/* > app; echo {{{{knob.k}}}} >> app"
        [steps.input]
        shell = "pwd >> @ROOT@/steps; sleep 0.005 & head -c 900{{{{case.n}}}} {{{{step.build}}}}/app > data; wait; echo {{{{knob.k}}}} >> data"
        [measure]
        shell = "echo {{{{case.n}}}} $ONEKNOB_ROUND; head -c 9000 {{{{step.input}}}}/data"
        [[verify]]
        output = "stdout"
        varies = true
        [replay]
        rounds = 6
        "#
    ));
}

/// The whole lines of a journal.
fn kept(space: &Space, path: &str) -> String {
    let text = fs::read_to_string(space.path(path)).unwrap_or_default();
    text[..text.rfind('\n').map_or(0, |end| end + 1)].to_owned()
}

fn parsed(lines: &str) -> impl Iterator<Item = Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// Holds the sealed cohort `out` against the journals as they stood at the interruption, and
/// returns the stage that this came in.
fn assert_nothing_lost(space: &Space, tasks: &str, visits: &str) -> &'static str {
    space.oneknob(&["audit", "out"]).exits(0);
    assert_eq!(space.json("out/results.json")["status"], "complete");
    assert!(space.read("out/tasks.jsonl").starts_with(tasks));
    assert!(space.read("out/visits.jsonl").starts_with(visits));
    let (started, mut steps) = (space.read("steps"), 0);
    for id in
        parsed(tasks).filter_map(|line| Some(line["task"]["receipt"]["id"].as_str()?.to_owned()))
    {
        if id.starts_with("steps/") {
            assert_eq!(started.matches(&id).count(), 1, "{id} ran again");
            steps += 1;
        }
    }
    let timed: Vec<Value> = parsed(visits).filter(|line| line["stage"] == "replay").collect();
    let later = space.visits("replay").split_off(timed.len());
    for block in timed.chunks_exact(4) {
        let again = later
            .iter()
            .any(|it| it["case"] == block[0]["case"] && it["round"] == block[0]["round"]);
        assert!(!again, "a finished block of case {} ran again", text(&block[0]["case"]));
    }
    match (steps, parsed(visits).filter(|line| line["stage"] == "verify").count(), timed.len()) {
        (..6, ..) => "capture",
        (_, ..4, _) => "verify",
        (.., ..24) => "replay",
        _ => "audit",
    }
}

/// The processes that work in, or were given, a directory of this space.
fn survivors(space: &Space) -> usize {
    let root = space.root().to_str().unwrap();
    let ours = |entry: &fs::DirEntry| {
        let named = |file| {
            String::from_utf8_lossy(&fs::read(entry.path().join(file)).unwrap_or_default())
                .contains(root)
        };
        named("environ") || named("cmdline")
    };
    fs::read_dir("/proc").unwrap().flatten().filter(ours).count()
}

#[test]
fn a_runner_killed_at_fifty_points_resumes_to_a_passing_audit() {
    let mut stages = BTreeSet::new();
    for point in 0..50u64 {
        let seeded = Sha256::digest(format!("kill {point}"));
        let lines = |space: &Space, path| kept(space, path).lines().count() as u64;
        let reached = |space: &Space| match point {
            0..14 => space.path("out/plan.json").exists() && lines(space, "steps") >= point / 2,
            14..22 => {
                space.path("out/work/here/visit").exists()
                    && lines(space, "out/visits.jsonl") >= (point - 14) / 2
            }
            22..42 => lines(space, "out/visits.jsonl") >= 5 + (point - 22) * 13 / 10,
            42..46 => lines(space, "out/visits.jsonl") >= 33,
            _ => space.path("out/results.json").exists(),
        };
        // A kill that comes after the seal shows nothing, so it is tried again.
        let sealed_first = (0..20).all(|_| {
            let space = Space::new();
            prepare(&space);
            let mut runner = space.spawn(&["run", "study.toml", "--out", "out"]);
            wait_until("the point is reached", || {
                reached(&space) || runner.try_wait().unwrap().is_some()
            });
            std::thread::sleep(std::time::Duration::from_micros(u64::from(seeded[0]) * 4));
            runner.kill().unwrap();
            runner.wait().unwrap();
            wait_until("no child is left", || survivors(&space) == 0);
            if space.path("out/provenance.json").exists() {
                return true;
            }
            let (tasks, visits) =
                (kept(&space, "out/tasks.jsonl"), kept(&space, "out/visits.jsonl"));
            space.oneknob(&["resume", "out"]).exits(0);
            stages.insert(assert_nothing_lost(&space, &tasks, &visits));
            false
        });
        assert!(!sealed_first, "point {point} was never hit");
    }
    assert_eq!(stages.len(), 4, "{stages:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_runner_killed_while_it_starts_a_watched_launcher_leaves_nothing() {
    let space = Space::new();
    prepare(&space);
    // The runner dies as it is about to answer that launcher's `execve`.
    let kill =
        "-D -f -o /dev/null -P 'anon_inode:seccomp notify' -e inject=ioctl:signal=KILL:when=2";
    let oneknob = env!("CARGO_BIN_EXE_oneknob");
    let run = format!("strace {kill} '{oneknob}' run study.toml --out \"$PWD/out\"");
    space.sh(&format!("ONEKNOB_LOCK=.lock {run} >log 2>&1 || true"));
    assert!(space.path("out/plan.json").exists() && !space.path("out/provenance.json").exists());
    wait_until("no child is left", || survivors(&space) == 0);
}

#[test]
#[ignore = "needs the right to mount, in a namespace of its own"]
fn a_disk_that_fills_at_fifty_points_resumes_once_there_is_room() {
    let on_disk = |kilobytes: u64| {
        let space = Space::new();
        prepare(&space);
        let script = format!(
            "mkdir disk; mount -t tmpfs -o size={kilobytes}k tmpfs disk; export ONEKNOB_LOCK=.lock\n\
             $ONEKNOB run study.toml --out disk/out > log 2>&1 || echo $? > code\n\
             du -sk disk; cp -a disk/out stopped; mount -o remount,size=64m disk\n\
             [ ! -e code ] || $ONEKNOB resume disk/out >&2\ncp -a disk/out out"
        );
        space.write("script", script);
        let used = space
            .sh(&format!("ONEKNOB='{}' unshare -rm sh -e script", env!("CARGO_BIN_EXE_oneknob")));
        (used.split_whitespace().next().unwrap().parse::<u64>().unwrap(), space)
    };
    let (whole, _) = on_disk(4096);
    let mut stages = BTreeSet::new();
    for point in 0..50 {
        let (_, space) = on_disk(32 + (whole - 36) * point / 49);
        let log = space.read("log");
        assert!(log.contains("make room on the disk") && space.read("code") == "3\n", "{log}");
        let (tasks, visits) =
            (kept(&space, "stopped/tasks.jsonl"), kept(&space, "stopped/visits.jsonl"));
        stages.insert(assert_nothing_lost(&space, &tasks, &visits));
    }
    assert_eq!(stages.len(), 4, "{stages:?}");
}

#[test]
#[ignore = "needs strace"]
fn data_reaches_the_disk_before_the_record_that_vouches_for_it() {
    let space = Space::new();
    prepare(&space);
    space.sh(&format!(
        "ONEKNOB_LOCK=.lock strace -f -y -s 100000 -o trace -e trace=write,fsync,fdatasync,syncfs,%file \
         '{}' run study.toml --out out --jobs 1",
        env!("CARGO_BIN_EXE_oneknob")
    ));
    let trace = space.read("trace");
    let calls: Vec<&str> = trace.lines().collect();
    let first = |from: usize, wanted: &dyn Fn(&str) -> bool| {
        from + calls[from..].iter().position(|call| wanted(call)).unwrap()
    };
    let provenance = space.json("out/provenance.json");
    let sealed = first(0, &|call| call.contains("rename") && call.contains("provenance.json"));
    for (path, artifact) in provenance["artifacts"].as_object().unwrap() {
        let flushed = |call: &str| {
            call.contains("syncfs(") || call.contains("sync(") && call.contains(&format!("{path}>"))
        };
        let (made, vouched) = match text(&artifact["role"]).as_str() {
            "record" if ["tasks.jsonl", "visits.jsonl"].contains(&path.as_str()) => {
                let writes = |call: &&str| {
                    call.contains(" write(") && call.contains(&format!("/out/{path}>"))
                };
                (calls.iter().rposition(writes).unwrap(), sealed)
            }
            "record" => continue,
            role => {
                let (journal, name) = match role {
                    "output" => ("visits.jsonl>", text(&artifact["sha256"])),
                    _ => ("tasks.jsonl>", text(&artifact["task"])),
                };
                let vouched = first(0, &|call| {
                    call.contains(" write(") && call.contains(journal) && call.contains(&name)
                });
                // It is made read-only once it is whole.
                let touches = |call: &&str| {
                    call.contains(path.as_str())
                        && (call.contains("chmod") || call.contains(" write("))
                };
                (calls[..vouched].iter().rposition(touches).unwrap(), vouched)
            }
        };
        assert!(first(made, &flushed) < vouched, "{path} was vouched for before it was flushed");
    }
}
