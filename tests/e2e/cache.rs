//! The cache of steps' results, and what a step is seen to use.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Ran, Space, TWO_ARMS, wait_until};

pub fn command(space: &Space, args: &[&str]) -> Command {
    let mut command = space.command(args);
    let path = std::env::var("PATH").unwrap();
    let [early, bin] = ["early", "bin"].map(|dir| space.path(dir).display().to_string());
    command.env("ONEKNOB_CACHE", space.path("cache")).env("PATH", format!("{early}:{bin}:{path}"));
    command
}

/// Captures `study.toml` with the cache into `out`, and forgets what was logged before.
fn capture(space: &Space, out: &str, more: &[&str]) -> Ran {
    space.write("log", "");
    let args = ["run", "study.toml", "--cache", "--until", "capture", "--out", out];
    Ran::of(&mut command(space, &[&args, more].concat()))
}

fn run(space: &Space, out: &str, more: &[&str]) -> Ran {
    space.write("log", "");
    Ran::of(&mut command(space, &[&["run", "study.toml", "--out", out], more].concat()))
}

fn builds(space: &Space) -> usize {
    space.read("log").lines().count()
}

fn program(space: &Space, path: &str, script: &str) {
    space.write(path, format!("#!/bin/sh\n{script}\n"));
    space.sh(&format!("chmod +x {path}"));
}

/// One step, whose script starts `driver`, which starts `backend`, which reads `header`.
fn study() -> Space {
    let space = Space::new();
    let root = space.root().display();
    program(&space, "bin/driver", "backend > app");
    program(&space, "bin/backend", &format!("echo build >> {root}/log; cat {root}/header"));
    space.write("header", "one\n");
    space.write("in/data", "data\n");
    space.manifest(&format!(
        "{TWO_ARMS}[sources.in]\npath = 'in'\n[steps.build]\nsource = 'in'\n\
         shell = 'driver; ln -s app link; mkdir empty; echo built'\n\
         [measure]\ncommand = 'cat {{{{step.build}}}}/link'\nenv.K = '{{{{knob.k}}}}'\n\
         [replay]\nrounds = 2\n"
    ));
    space
}

#[test]
fn a_hit_is_marked_and_its_cohort_is_whole_without_the_cache() {
    let space = study();
    run(&space, "first", &["--cache"]).exits(0);
    run(&space, "second", &["--cache", "--set", "replay.rounds=4"]).exits(0);
    assert_eq!(builds(&space), 0);
    let [first, second] =
        ["first", "second"].map(|out| space.json(&format!("{out}/provenance.json")));
    assert_eq!(first["tasks"][1]["from_cache"], Value::Null);
    assert_eq!(second["tasks"][1]["from_cache"], first["tasks"][1]["sha256"]);
    assert_eq!(first["tools"], second["tools"]);

    run(&space, "plain", &[]).exits(0);
    assert_eq!(builds(&space), 1);
    run(&space, "off", &["--cache", "--no-cache"]).exits(0);
    assert_eq!(builds(&space), 1);
    Ran::of(&mut command(&space, &["rerun", "second", "--out", "again", "--until", "capture"]))
        .exits(0);
    Ran::of(&mut command(&space, &["resume", "again", "--cache"])).exits(0).says("a rerun builds");
    assert_eq!(builds(&space), 2);
    space.oneknob(&["pin", "study.toml"]).exits(0);
    capture(&space, "qualified", &["--set", "qualification=qualified"]).exits(0).says("not used");
    assert_eq!(builds(&space), 1);

    space.sh("rm -rf cache first");
    space.oneknob(&["audit", "second"]).exits(0);
}

#[test]
fn a_changed_or_shadowed_compiler_is_a_miss_for_the_cache_and_for_reuse() {
    let space = study();
    run(&space, "first", &["--cache"]).exits(0);
    let backend = space.read("bin/backend");
    let misses = |out: &str, culprit: &str| {
        let reason = format!("its tools differ in {}", space.path(culprit).display());
        run(&space, &format!("{out}-reuse"), &["--reuse", "first"]).exits(0).says(&reason);
        assert_eq!(builds(&space), 1);
        capture(&space, out, &[]).exits(0).says(&reason);
        assert_eq!(builds(&space), 1);
    };
    program(&space, "early/backend", &backend);
    misses("shadowed", "early/backend");
    space.sh("rm early/backend");
    capture(&space, "back", &[]).exits(0);
    space.sh(
        "cp -p bin/backend old; sed 's/build/BUILD/' old > bin/backend; touch -r old bin/backend",
    );
    misses("changed", "bin/backend");
}

#[test]
fn a_miss_says_what_has_changed() {
    let space = study();
    capture(&space, "first", &[]).exits(0);
    space.sh("cp -p header old; echo two > header; touch -r old header");
    capture(&space, "header2", &[]).exits(0).says("/header, which it read, has changed");
    assert_eq!(space.sh("cat header2/steps/build/*/app"), "two\n");
    space.write("in/data", "edit\n");
    capture(&space, "source", &[]).exits(0).says("its inputs differ");
    capture(&space, "env", &["--set", "env.LEVEL=2"]).exits(0).says("environment differs in LEVEL");
    for (out, value, expected) in [("a", "1", 1), ("b", "1", 0), ("c", "2", 1)] {
        space.write("log", "");
        let args = ["run", "study.toml", "--cache", "--set", "pass_env=['MODE']", "--out", out];
        Ran::of(command(&space, &args).env("MODE", value)).exits(0);
        assert_eq!(builds(&space), expected);
    }
    capture(&space, "scratch", &["--set", "steps.build.scratch=tmp"])
        .exits(0)
        .says("is not cached");
}

#[test]
fn what_a_step_only_tested_for_or_listed_counts() {
    let space = study();
    let tests = "for test in '-e @/opt/new' '-x @/opt/tool' '-s @/opt/empty' '-d @/opt/dir'; do
        if [ $test ]; then echo yes; else echo no; fi; done; readlink @/opt/link; ls @/opt/listed";
    let tests = tests.replace('@', space.root().to_str().unwrap());
    program(&space, "bin/backend", &format!("echo >> {}/log; {tests}", space.root().display()));
    space.sh("mkdir -p opt/dir opt/listed; cd opt; touch tool empty; ln -s here link");
    let changes = [
        ("true", 1),
        ("touch unrelated dir/unlisted", 0),
        ("touch new", 1),
        ("chmod +x tool", 1),
        ("echo > empty", 1),
        ("rm -r dir", 1),
        ("ln -sf there link", 1),
        ("touch listed/file", 1),
    ];
    for (change, expected) in changes {
        space.sh(&format!("rm -rf out; cd opt; {change}"));
        capture(&space, "out", &[]).exits(0);
        assert_eq!(builds(&space), expected, "{change}");
        assert_eq!(space.sh("cat out/steps/build/*/app"), space.sh("bin/backend"), "{change}");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_module_that_ran_from_its_bytecode_counts() {
    let space = study();
    let tools = space.path("tools").display().to_string();
    program(&space, "bin/backend", &format!("PYTHONPATH={tools} python3 -c 'import generator'"));
    for cost in ["1", "20"] {
        space.write("tools/generator.py", format!("print({cost})\n"));
        space.sh("python3 -m compileall -q tools");
        capture(&space, cost, &[]).exits(0).never_says("is not cached");
        assert_eq!(space.sh(&format!("cat {cost}/steps/build/*/app")).trim(), cost);
    }
}

#[test]
fn editing_the_replay_of_a_manifest_that_lies_in_its_source_rebuilds_nothing() {
    let space = study();
    let manifest = space.read("study.toml").replace("path = 'in'", "path = '.'");
    space.write("in/study.toml", &manifest);
    let run = |args: &[&str]| {
        space.write("log", "");
        Ran::of(&mut command(&space, &[&["run", "in/study.toml", "--out"], args].concat()))
            .exits(0);
        builds(&space)
    };
    assert_eq!(run(&["first", "--cache"]), 1);
    space.write(
        "in/study.toml",
        manifest.replace("rounds = 2", "rounds = 4\n[analysis]\nmargin = 0.1"),
    );
    assert_eq!([run(&["cached", "--cache"]), run(&["reused", "--reuse", "first"])], [0, 0]);
    space.write("in/study.toml", manifest.replace("'b'", "'c'"));
    assert_eq!(run(&["knob", "--cache"]), 1);
}

#[test]
fn the_compiler_behind_the_driver_is_recorded_with_its_version_and_so_is_the_lock_file() {
    let space = Space::new();
    space.write("in/main.c", "int main(void) { return 0; }\n");
    program(
        &space,
        "bin/cargo",
        "[ \"$1\" = --version ] && exec echo cargo 1.2; cc main.c; echo v1 > Cargo.lock",
    );
    space.manifest(&format!(
        "{TWO_ARMS}[sources.in]\npath = 'in'\n[steps.build]\nsource = 'in'\ncommand = 'cargo'\n\
         outputs = 'a.out'\n[measure]\ncommand = '{{{{step.build}}}}/a.out {{{{knob.k}}}}'\n[replay]\nrounds = 2\n"
    ));
    run(&space, "out", &[]).exits(0);
    let provenance = space.json("out/provenance.json");
    let (receipt, tools) = (&provenance["tasks"][1], provenance["tools"].as_array().unwrap());
    assert_eq!(receipt["watched"], true);
    let version = |name: &str| {
        let tool = tools.iter().find(|it| it["path"].as_str().unwrap().ends_with(name)).unwrap();
        assert_eq!(receipt["tools"][tool["path"].as_str().unwrap()], tool["sha256"]);
        tool["version"].as_str().unwrap().to_owned()
    };
    assert_eq!(version("/cargo"), "cargo 1.2");
    assert_eq!(version("/cc"), space.sh("cc --version | head -n 1").trim());
    assert!(version("ld").contains('.'));
    let lock = format!("{}/Cargo.lock", receipt["id"].as_str().unwrap());
    assert_eq!(receipt["locks"]["Cargo.lock"], provenance["artifacts"][&lock]["sha256"]);
    assert_eq!(space.read(&format!("out/{lock}")), "v1\n");
}

#[test]
fn a_step_that_cannot_be_watched_still_runs_and_is_not_cached() {
    // The kernel allows one watcher at a time, so a run inside a step cannot watch its own.
    let space = study();
    space.write("inner.toml", space.read("study.toml"));
    space.manifest(&format!(
        "{TWO_ARMS}[steps.outer]\nenv.ONEKNOB_CACHE = '@ROOT@/cache'\n\
         shell = 'for out in a b; do {} run @ROOT@/inner.toml --cache --out @ROOT@/$out 2>> @ROOT@/said; done'\n\
         [measure]\ncommand = 'true {{{{knob.k}}}}'\n",
        env!("CARGO_BIN_EXE_oneknob")
    ));
    run(&space, "out", &["--until", "capture"]).exits(0);
    assert_eq!(builds(&space), 2);
    assert!(space.read("said").contains("is not cached: this system does not let oneknob see"));
    space.write("study.toml", space.read("inner.toml"));
    run(&space, "reused", &["--reuse", "a"]).exits(0).says("would have gone unnoticed");
}

#[test]
#[ignore = "needs root"]
fn a_setuid_program_keeps_its_rights() {
    use std::os::unix::process::CommandExt;
    let space = Space::new();
    space.manifest(&format!(
        "{TWO_ARMS}[steps.who]\nshell = 'until @ROOT@/id -u > uid; do :; done'\n\
         [measure]\ncommand = 'true {{{{knob.k}}}}'\n"
    ));
    let binary = env!("CARGO_BIN_EXE_oneknob");
    space.sh(&format!("cp {binary} /usr/bin/id .; chmod u+s id; chmod 777 ."));
    let mut command = Command::new(space.path("oneknob"));
    command.args(["run", "study.toml", "--cache", "--until", "capture", "--out", "out"]);
    command.current_dir(space.root()).env("PATH", "/usr/bin:/bin").env("HOME", space.root());
    command.env("ONEKNOB_CACHE", "cache").env("ONEKNOB_LOCK", "lock").uid(65534).gid(65534);
    Ran::of(&mut command).exits(0).says("is not cached").says("setuid");
    assert_eq!(space.sh("cat out/steps/who/*/uid"), "0\n");
}

#[test]
fn a_path_in_a_result_is_rewritten_or_else_the_step_runs_again() {
    let space = Space::new();
    space.manifest(&format!(
        "{TWO_ARMS}[steps.data]\nshell = 'echo {{{{knob.k}}}} > k; pwd > place'\n\
         [steps.build]\nshell = '''echo >> @ROOT@/log; printf '%s/k\\0' {{{{step.data}}}} > app; ln -s {{{{step.data}}}}/k link'''\n\
         [measure]\ncommand = 'true {{{{step.build}}}}'\n"
    ));
    let follows = |out: &str| {
        let script = format!(
            "for dir in {out}/steps/build/*; do xargs -0 cat < $dir/app; cat $dir/link; done"
        );
        assert!(["a\na\nb\nb\n", "b\nb\na\na\n"].contains(&&*space.sh(&script)));
        space.sh(&format!("for dir in $PWD/{out}/steps/data/*; do [ $(cat $dir/place) = $dir ]; done; rm -rf {out}"));
    };
    capture(&space, "first", &[]).exits(0);
    follows("first");
    capture(&space, "b", &[]).exits(0);
    assert_eq!(builds(&space), 0);
    follows("b");
    capture(&space, "much-longer", &[]).exits(0).says("app embeds its old path");
    follows("much-longer");
}

#[test]
fn any_damage_is_a_miss_and_heals() {
    let space = study();
    capture(&space, "first", &[]).exits(0);
    let harms = [
        "for f in blobs/*; do echo junk > $f; done",
        "rm -r blobs",
        "for f in entries/*; do head -c 99 $f > cut; mv cut $f; done",
        "sed -i 's/\"link\"/\"lunk\"/' entries/*",
        "for f in entries/* blobs/*; do rm $f; mkdir $f; done",
    ];
    for (index, harm) in harms.iter().enumerate() {
        space.sh(&format!("cd cache/*; {harm}"));
        capture(&space, &format!("hurt{index}"), &[]).exits(0).says("damaged");
        assert_eq!(space.sh(&format!("cat hurt{index}/steps/build/*/link")), "one\n");
        capture(&space, &format!("healed{index}"), &[]).exits(0);
        assert_eq!(builds(&space), 0, "{harm}");
    }
    space.sh("rm -r cache; touch cache");
    capture(&space, "none", &[]).exits(0).says("the cache is not used");
}

#[test]
fn runs_at_once_share_the_cache_while_it_is_emptied() {
    let space = study();
    let start = |out: &str| {
        let args = ["run", "study.toml", "--cache", "--out", out];
        command(&space, &args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut runs = ["a", "b", "c"].map(start);
    wait_until("the runs end", || {
        Ran::of(&mut command(&space, &["gc", "--all"])).exits(0);
        runs.iter_mut().all(|run| run.try_wait().unwrap().is_some())
    });
    runs.into_iter().for_each(|run| drop(Ran::from(run.wait_with_output().unwrap()).exits(0)));
    assert_eq!(space.sh("cat [abc]/steps/build/*/app"), "one\none\none\n");
}

#[test]
fn no_link_leads_gc_or_a_run_out_of_the_cache() {
    let space = study();
    let places = "steps-1 steps-1/blobs steps-1/drafts steps-1/entries steps-1/latest steps-1/lock \
                  steps-1/warm steps-1/carryovers steps-1/carryovers/moved steps-1/.gitignore";
    space.sh("mkdir -p mine/blobs mine/warm; echo a > mine/notes; echo b > mine/blobs/notes");
    let listing = || space.sh("find mine | sort; cat mine/notes mine/blobs/notes");
    let before = listing();
    for place in places.split_whitespace() {
        let target =
            if place.ends_with("lock") || place.ends_with("ignore") { "/notes" } else { "" };
        let link = format!(
            "rm -rf cache out; mkdir -p $(dirname cache/{place}); ln -s $PWD/mine{target} cache/{place}"
        );
        space.sh(&link);
        Ran::of(&mut command(&space, &["gc", "--all"])).exits(0);
        space.sh(&link);
        let args = ["run", "study.toml", "--cache", "--until", "capture", "--out", "out"];
        Ran::of(command(&space, &args).env("ONEKNOB_CACHE_SIZE", "1kB")).exits(0);
        assert_eq!(listing(), before, "{place}");
    }
}

#[test]
fn gc_removes_a_search_that_has_ended() {
    let app = crate::vs::App::new(&[("work.sh", "echo BenchmarkWork 1 100 ns/op")]);
    app.sh("sed -i s/100/200/ work.sh; git commit -qam slower");
    let search = "bisect HEAD~..HEAD --format go --budget 50ms -- sh work.sh";
    app.oneknob(&Vec::from_iter(search.split(' '))).exits(0);
    let record = app.sh("echo runs/*/bisect.json");
    let mut unfinished = app.0.json(&format!("app/{}", record.trim()));
    unfinished["outcome"] = Value::Null;
    app.write("runs/unfinished/bisect.json", &unfinished.to_string());
    app.oneknob(&["gc", "--runs-older-than", "1d"]).exits(0).never_says("removed");
    app.oneknob(&["gc", "--runs-older-than", "0s"]).exits(0).says("removed");
    assert_eq!(app.sh("ls -d runs/*/"), "runs/unfinished/\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_step_that_fills_the_disk_and_cleans_up_has_not_failed() {
    let space = Space::new();
    space.manifest(&format!(
        "{TWO_ARMS}[steps.build]\n\
         shell = 'head -c 3000000 /dev/zero > $TMPDIR/big 2> /dev/null || {{ rm $TMPDIR/big; exit 1; }}'\n\
         [measure]\ncommand = 'true {{{{knob.k}}}}'\n[replay]\nrounds = 2\n"
    ));
    space.write(
        "script",
        "mkdir disk; mount -t tmpfs -o size=1m tmpfs disk; export ONEKNOB_LOCK=.lock
         \"$1\" run study.toml --out disk/out 2> said && exit 1
         mount -o remount,size=20m disk; \"$1\" resume disk/out",
    );
    space.sh(&format!("unshare -rm sh -e script '{}'", env!("CARGO_BIN_EXE_oneknob")));
    assert!(space.read("said").contains("ran out of room"));
}

#[test]
fn the_cap_drops_what_was_used_longest_ago_and_gc_removes_cohorts_only_when_asked() {
    let space = study();
    let with = |letter: &str| {
        space.write("in/data", letter.repeat(400_000));
        space.write("log", "");
        let mut command = command(&space, &["run", "study.toml", "--cache"]);
        Ran::of(command.env("ONEKNOB_CACHE_SIZE", "1MB")).exits(0);
        builds(&space)
    };
    assert_eq!(["a", "b", "a", "c", "a", "b"].map(with), [1, 1, 0, 1, 0, 1]);
    let gc = |args: &[&str]| Ran::of(&mut command(&space, &[&["gc"], args].concat()));
    space.write("cache/mine", "");
    space.write("runs/notes/mine", "");
    gc(&["--all", "--dry-run"]).exits(0).says("2 results");
    gc(&["--max-size", "500kB"]).exits(0).says("2 results").says("1 result ");
    gc(&["--all"]).exits(0).says("0 results");
    gc(&["--runs-older-than", "1d"]).exits(0);
    assert_eq!(space.sh("ls runs").lines().count(), 7);
    gc(&["--runs-older-than", "0s"]).exits(0).says("removed");
    assert_eq!(space.sh("ls cache/mine runs/*/*"), "cache/mine\nruns/notes/mine\n");
    gc(&["--max-size", "lots"]).exits(2);
}
