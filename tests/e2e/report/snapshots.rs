//! The text and Markdown reports, whole. `ONEKNOB_BLESS=1` writes them anew, to be read in the diff.

use std::fs;
use std::path::Path;

use regex::Regex;

use super::{four_verdicts, one_of_sixty_fails, report, scripted};
use crate::support::Space;

/// What depends on the host or the moment, and what stands in its place. Warnings go whole, since a
/// busy host adds its own.
const MASKS: [(&str, &str); 6] = [
    (r"takes\s+(under|about)\s+\d+\s+\w+\.\s+This[\s\w]+right", "takes [TIME]"),
    (r"[0-9a-f]{64}", "[ID]"),
    (r"\d+ drills? rejected(, \d+ not applicable)?", "[DRILLS]"),
    (r"\nWarnings\n( .*\n)+", ""),
    (r"(?s)\n### Warnings\n.*(\n<details><summary>Evidence)", "$1"),
    (r"(commit.*: )[0-9a-f]{12}", "${1}[COMMIT]"),
];

#[track_caller]
fn assert_snapshots(space: &Space, name: &str) {
    for (format, extension) in [("text", "txt"), ("markdown", "md")] {
        let found = MASKS.iter().fold(report(space, format), |text, (pattern, mask)| {
            Regex::new(pattern).unwrap().replace_all(&text, *mask).into_owned()
        });
        let path = format!("tests/snapshots/{name}.{extension}");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        if std::env::var_os("ONEKNOB_BLESS").is_some() {
            fs::write(&path, &found).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap();
        let diff = similar::TextDiff::from_lines(&expected, &found);
        assert!(found == expected, "{} differs:\n{}", path.display(), diff.unified_diff());
    }
}

#[test]
fn one_of_each_verdict() {
    let space = Space::new();
    space.run(&four_verdicts()).exits(0);
    assert_snapshots(&space, "verdicts");
}

#[test]
fn a_pull_request_that_trips_its_gate() {
    let space = Space::new();
    let commit = "git -c user.name=t -c user.email=t@example.invalid commit -qam";
    space.sh(&format!(
        "git init -q app && cd app && echo 100 > v && git add v && {commit} 'Parse in one pass' && \
         git tag a && echo 130 > v && {commit} 'Check every <tag>, for @team' && git tag b"
    ));
    let script = r#"read slow < {{source.app}}/v
        for i in 1 2 3 4 5 6 7 8 9 10 11 12; do
            case $k$i in b7) v=$slow;; b9) v=110;; b2) v=70;; b4) v=$((96 + round / 2 % 2 * 12));; *) v=100;; esac
            say time "\"benchmark\": \"parse/$i\", \"value\": $v"
        done; exit"#;
    let more = "[sources.app]\ngit = 'app'\nrev = '{{knob.k}}'\n[analysis]\nfail_beyond = '5%'\n";
    space.run(&(scripted("['small']", 20, script) + more)).exits(1);
    assert_snapshots(&space, "gate");
}

#[test]
fn a_grid_with_replicas_and_an_open_gate() {
    let space = Space::new();
    let manifest = "knobs = { a = 0, b = 0 }\narms.base = {}\narms.g.grid = { a = [1], b = [1] }
        replay = { rounds = 20, replicas = 10, seed = 1 }\nanalysis.fail_beyond = '5%'
        [measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'a scripted clock'
        shell = '''a={{knob.a}} b={{knob.b}} r={{replica}}
        echo BenchmarkF 1 $((1000 - 200 * a + b * (r * 37 % 11 * 16 - 45))) ns/op'''";
    space.run(manifest).exits(0);
    assert_snapshots(&space, "grid");
}

#[test]
fn a_failure_that_stops_the_run() {
    let space = Space::new();
    one_of_sixty_fails(&space, &["--case", "1?"]);
    assert_snapshots(&space, "failure");
}
