//! A file that oneknob writes for the user is there whole, or is as it was.

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::support::{REPOSITORY, Ran, Space, signal, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_oneknob");

fn pack() -> String {
    format!("{REPOSITORY}/tests/fixtures/format-1/scripted.tar.zst")
}

/// The sealed cohort `old`.
fn sealed() -> Space {
    let space = Space::new();
    space.oneknob(&["unpack", &pack(), "--out", "old"]).exits(0);
    space
}

#[test]
fn a_write_that_fails_halfway_keeps_the_old_file_and_leaves_no_other() {
    let space = sealed();
    let manifest = format!(
        "#{}\narms.a = {{}}\nsources.s.path = '../old/plan.json'\nmeasure.command = 'true {{{{source.s}}}}'\n",
        "x".repeat(2000)
    );
    for (file, text, command) in [
        ("report.html", "mine", "report old --out dir/report.html --force"),
        ("oneknob.1", "mine", "man --out dir"),
        ("study.toml", &manifest, "pin dir/study.toml"),
        ("other", "mine", "pack old --out dir/new/er/pack"),
        ("other", "mine", "init dir"),
    ] {
        space.sh("rm -rf dir");
        space.write(&format!("dir/{file}"), text);
        let said = space.sh(&format!("ulimit -f 1; ! '{BINARY}' {command} 2>&1"));
        assert!(said.contains("File too large"), "{command}: {said}");
        assert_eq!(space.sh("ls -A dir; cat dir/*"), format!("{file}\n{text}"), "{command}");
    }
}

#[test]
fn a_report_goes_through_links_and_descriptors_and_keeps_the_mode() {
    let space = sealed();
    let expected = space.oneknob(&["report", "old", "--format", "csv"]).exits(0).stdout;
    space.sh("echo mine > real; chmod 640 real; ln -s real link; ln -s new dangling");
    for out in ["link", "dangling"] {
        space.oneknob(&["report", "old", "--format", "csv", "--force", "--out", out]).exits(0);
        assert!(space.path(out).is_symlink());
        assert_eq!(space.read(out), expected);
    }
    assert_eq!(space.sh("find real -perm 640"), "real\n");
    let report = format!("'{BINARY}' report old --format csv --out /dev/stdout");
    assert_eq!(space.sh(&report), expected);
    space.sh(&format!("{{ echo before; {report} --force; }} >> log; echo after >> log"));
    assert_eq!(space.read("log"), format!("before\n{expected}after\n"));
}

#[test]
fn an_unpack_that_is_told_to_stop_leaves_nothing() {
    let space = Space::new();
    let mut unpack = space.command(&["unpack", "/dev/stdin", "--out", "new/er"]);
    let mut child = unpack.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let plain = zstd::decode_all(&fs::read(pack()).unwrap()[..]).unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(&plain[..plain.len() / 2]).unwrap();
    wait_until("a file is unpacked", || space.path("new/er/audit.json").exists());
    stop_twice(child);
    assert_eq!(space.sh("ls -A"), "");
}

#[test]
fn a_pack_that_is_told_to_stop_leaves_nothing() {
    let space = sealed();
    // It has no blocks, and is too long to be hashed before the signals come.
    fs::File::create(space.path("old/endless")).unwrap().set_len(1 << 40).unwrap();
    let child = space.spawn(&["pack", "old", "--out", "new/pack"]);
    let has_draft = || fs::read_dir(space.path("new")).is_ok_and(|dir| dir.count() > 0);
    wait_until("there is a draft", has_draft);
    stop_twice(child);
    assert_eq!(space.sh("ls -A"), "old\n");
}

/// Sends two signals that arrive together, as those of `timeout` may.
fn stop_twice(child: Child) {
    for sent in [Signal::STOP, Signal::INT, Signal::TERM, Signal::CONT] {
        signal(&child, sent);
    }
    let ended = Ran::from(child.wait_with_output().unwrap());
    assert!(matches!(ended.code, Some(130 | 143)), "{ended:?}");
}
