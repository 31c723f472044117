//! `pack --with-tools`, and reruns among those tools alone. Each test needs bubblewrap.

use serde_json::{Value, json};

use crate::support::{Ran, Space, TWO_ARMS};
use crate::vs::App;

/// Packs the cohort `out` with its tools, and unpacks it as `copy`.
fn send(space: &Space) -> Ran {
    let packed = space.oneknob(&["pack", "out", "--with-tools", "--out", "pack"]).exits(0);
    space.oneknob(&["unpack", "pack", "--out", "copy"]).exits(0);
    packed
}

fn rerun(space: &Space, out: &str, flags: &[&str]) -> Ran {
    space.oneknob(&[&["rerun", "copy", "--out", out], flags].concat())
}

fn edit_list(space: &Space, edit: impl FnOnce(&mut Value)) {
    let mut list = space.json("copy/packed-tools.json");
    edit(&mut list);
    space.write("copy/packed-tools.json", list.to_string());
}

fn shell(more: &str, script: &str) -> Space {
    let space = Space::new();
    let study = format!(
        "{more}\nreplay.rounds = 2\nsteps.build.shell = '''{script}'''\nmeasure.command = 'true {{{{knob.k}}}} {{{{step.build}}}}'\n"
    );
    space.manifest(&format!("{study}{TWO_ARMS}"));
    space
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_build_in_c_gives_the_same_bytes_once_its_header_and_data_are_gone() {
    let space = crate::outside::prepare("");
    space.oneknob(&["run", "study.toml", "--out", "out"]).exits(0);
    space.write("table", "other\n");
    space
        .oneknob(&["pack", "out", "--with-tools", "--out", "pack"])
        .exits(2)
        .says("differs")
        .says("/table");
    space.write("table", "rows\n");
    send(&space);
    let built =
        space.sh("cat out/steps/build/*/app | cksum; rm -r prefix table src study.toml out");
    space.oneknob(&["audit", "copy"]).exits(0).says("packed files");

    rerun(&space, "again", &["--until", "capture"]).exits(0).says("oneknob resume again");
    space
        .oneknob(&["resume", "again"])
        .exits(0)
        .says("among the tools")
        .never_says("not reproduced");
    assert_eq!(space.sh("cat again/steps/build/*/app | cksum"), built);
    assert_eq!(space.sh("ls -A | grep -c oneknob-tools || true"), "0\n");
    assert_eq!(space.sh("grep -cF /.ok/ again/outside.jsonl || true"), "0\n");
    rerun(&space, "bare", &["--tools", "host"]).exits(3).says("missing");
    space.oneknob(&["rerun", "again", "--out", "third"]).exits(2).says("--tools host");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_cached_cohort_of_vs_relinks_among_its_tools() {
    let main = "#include <stdio.h>\nint one(void) { return 100; }\nint main(void) { printf(\"BenchmarkA 1 %d ns/op\\n\", one()); }";
    let app = App::new(&[("main.c", main)]);
    app.write("main.c", &main.replace("100", "200"));
    for out in ["--out=../warm", "--out=../out"] {
        app.vs(&[
            out,
            "--replicas=6",
            "--format=go",
            "--budget=1ms",
            "--build",
            "cc main.c -o app",
            "--",
            "./app",
        ])
        .exits(0);
    }
    send(&app.0).says("run once more");
    app.0.sh("rm -rf app cache");
    rerun(&app.0, "again", &["--expect-same"])
        .exits(0)
        .says("Replicated")
        .never_says("not reproduced");
}

#[test]
#[ignore = "needs bubblewrap"]
fn its_commands_reach_no_file_variable_or_port_of_the_users() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    // The commands turn on the user only in the rerun, which sets a variable.
    let script = format!(
        "cat /dev/null; rm -f none; bash -c :; test -n \"$TURN\" || exit 0
         {{ cat @ROOT@/mine; echo $PRIVATE; echo lost > @ROOT@/mine; rm -f ../../../run.json /.ok/parent/plan.json
            bash -c 'echo > /dev/tcp/127.0.0.1/{}'; }} > seen 2>&1 || true",
        listener.local_addr().unwrap().port()
    );
    let space = shell("pass_env = ['PRIVATE']", &script.replace("{ cat", "set +e; { cat"));
    space.oneknob(&["run", "study.toml", "--out", "out"]).exits(0);
    send(&space);
    space.write("mine", "diary");
    let mut command = space.command(&["rerun", "copy", "--out", "again", "--set", "env.TURN=1"]);
    Ran::of(command.env("PRIVATE", "diary")).exits(0);
    let seen = space.sh("cat again/steps/build/*/seen");
    assert!(
        seen.contains("No such file") && seen.contains("refused") && !seen.contains("diary"),
        "{seen}"
    );
    assert_eq!(space.read("mine"), "diary");
    assert!(listener.accept().is_err());
    space.oneknob(&["audit", "copy"]).exits(0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn no_secret_and_no_file_that_was_only_asked_about_is_packed() {
    let script = "cat @ROOT@/id_rsa @ROOT@/notes > /dev/null || true; stat -c %s @ROOT@/diary > size; echo $LEVEL > level";
    let space = shell("pass_env = ['API_TOKEN', 'LEVEL']", script);
    for (name, text) in
        [("id_rsa", "madeup-key"), ("notes", "it is madeup0123456789"), ("diary", "madeup-day")]
    {
        space.write(name, text);
    }
    let mut run = space.command(&["run", "study.toml", "--out", "out"]);
    Ran::of(run.env("API_TOKEN", "madeup0123456789").env("LEVEL", "3")).exits(0);
    let mut pack = space.command(&["pack", "out", "--with-tools", "--out", "pack"]);
    Ran::of(pack.env("LEVEL", "3")).exits(0).says("id_rsa").says("notes");
    space.oneknob(&["unpack", "pack", "--out", "copy"]).exits(0);
    assert_eq!(space.sh("grep -rl madeup copy || true"), "");
    rerun(&space, "again", &[]).exits(0);
    assert_eq!(space.sh("cat again/steps/build/*/level again/steps/build/*/size"), "3\n10\n");
}

#[test]
fn what_is_private_stays_out_of_a_pack_by_whatever_way_it_was_reached() {
    let script = "cd @ROOT@; cat me/.netrc me/.aws/a me/.toolrc me/.tool/settings env/site-packages/a/.env read.py ci.conf rows \
                  > /dev/null; git -C @ROOT@/other log > /dev/null; du -s me > /dev/null; ls -l . > /dev/null";
    let space = shell("", script);
    for (name, text) in [
        ("dotfiles/one", "machine a login b password madeup"),
        ("dotfiles/keys/a", "madeup"),
        ("me/.toolrc", "madeup"),
        ("me/.history", "madeup"),
        ("me/.tool/settings", "madeup"),
        ("me/.gitconfig", "[include]\npath = ../included"),
        ("included", "[mail]\nword = madeup"),
        ("me/.config/notes.txt", "madeup"),
        ("env/site-packages/a/.env", "A=madeup"),
        ("listed.py", "print('madeup')"),
        ("read.py", "DB_PASSWORD = 'madeup-word'"),
        ("ci.conf", "extraheader = AUTHORIZATION: basic madeup0123456789"),
        ("rows", "plain rows"),
    ] {
        space.write(name, text);
    }
    space.sh("ln -s ../dotfiles/one me/.netrc; ln -s ../dotfiles/keys me/.aws");
    space.sh("git init -q other; git -C other -c user.name=madeup -c user.email=a@b commit -q --allow-empty -m madeup");
    for args in [["run", "study.toml", "--out=out"], ["pack", "out", "--with-tools"]] {
        let out = (args[0] == "pack").then_some("--out=pack");
        Ran::of(space.command(&args).args(out).env("HOME", space.path("me"))).exits(0);
    }
    space.oneknob(&["unpack", "pack", "--out", "copy"]).exits(0);
    assert_eq!(space.sh("grep -rh madeup copy || true"), "");
    assert_eq!(space.sh("grep -rh 'plain rows' copy"), "plain rows\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn tools_that_are_forged_or_cannot_run_here_are_refused_before_anything_is_made() {
    let space = shell("", "true");
    space.oneknob(&["run", "study.toml", "--out", "out"]).exits(0);
    send(&space);
    let (honest, root) = (space.read("copy/packed-tools.json"), space.root().to_str().unwrap());
    let empty = json!({ "file": { "contents": { "sha256": "0".repeat(64), "bytes": 0 }, "executable": false, "modified_ns": 0 } });
    let shell = std::fs::canonicalize("/bin/sh").unwrap().to_str().unwrap().to_owned();
    for (entries, code, complaint) in [
        (json!({ "/../planted": empty }), 4, "no plain path"),
        (json!({ "/way": { "link": root }, "/way/planted": empty }), 4, "no plain path"),
        (json!({ shell: empty }), 4, "fails its audit"),
    ] {
        edit_list(&space, |list| {
            list["entries"].as_object_mut().unwrap().extend(entries.as_object().unwrap().clone())
        });
        rerun(&space, "again", &[]).exits(code).says(complaint);
        space.write("copy/packed-tools.json", &honest);
    }
    space.write(
        "bin/bwrap",
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
    );
    space.sh("chmod +x bin/bwrap");
    for args in [&["rerun", "copy", "--out", "again"][..], &["doctor"]] {
        Ran::of(space.command(args).env("PATH", space.path("bin")))
            .says("apparmor_restrict_unprivileged_userns");
    }
    edit_list(&space, |list| list["arch"] = json!("riscv64"));
    rerun(&space, "again", &[]).exits(2).says("for riscv64").says("--tools host");
    assert!(!space.path("again").exists() && !space.path("planted").exists());
}
