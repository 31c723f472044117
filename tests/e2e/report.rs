//! What the reports for people say, and how `report` treats damage, pipes and files.

mod snapshots;

use std::process::Stdio;

use crate::support::{Ran, Space, TWO_ARMS};

pub const FORMATS: [&str; 12] = [
    "text",
    "markdown",
    "html",
    "json",
    "csv",
    "samples-csv",
    "sha256sum",
    "go",
    "bencher",
    "github-smaller",
    "github-bigger",
    "in-toto",
];

/// A study whose `script` sets `v`, the time in µs, from `$n` (the case), `$k` and `$round`.
pub fn scripted(cases: &str, rounds: u32, script: &str) -> String {
    format!(
        r#"question = 'Is b quicker?'
        {TWO_ARMS}
        [cases]
        n = {cases}
        [replay]
        rounds = {rounds}
        seed = 1
        [metrics.time]
        unit = 'us'
        [measure]
        kind = 'reported'
        boundary = 'a scripted clock'
        shell = '''
        n={{{{case.n}}}} k={{{{knob.k}}}} round=$ONEKNOB_ROUND v=100
        say() {{ printf '{{"metric": "%s", %s}}\n' "$1" "$2" >> "$ONEKNOB_READINGS"; }}
        {script}
        say time "\"value\": $v"
        '''
        "#
    )
}

/// One case for each verdict.
pub fn four_verdicts() -> String {
    let script = "case $n-$k in gain-b) v=80;; loss-b) v=125;; \
                  noisy-b) v=$((97 + round / 2 % 2 * 10));; esac";
    scripted("['gain', 'loss', 'noisy', 'same']", 20, script)
}

/// Case 17 fails its check, and prints a secret as it does.
pub fn one_of_sixty_fails(space: &Space, flags: &[&str]) -> Ran {
    let script = "[ $n$k != 17b ] || { echo \"no <luck> with $API_TOKEN\" >&2; exit 3; }";
    let study = scripted(&format!("{:?}", Vec::from_iter(1..=60)), 2, script);
    space.manifest(&format!("pass_env = ['API_TOKEN']\n{study}"));
    let mut run = space.command(&[&["run", "study.toml", "--out", "out"], flags].concat());
    Ran::of(run.env("API_TOKEN", "t0ps3cretV4lue")).exits(3)
}

pub fn report(space: &Space, format: &str) -> String {
    space.oneknob(&["report", "out", "--format", format]).exits(0).stdout
}

pub fn id(space: &Space, cohort: &str) -> String {
    use sha2::Digest;
    let digest = sha2::Sha256::digest(space.read(&format!("{cohort}/provenance.json")));
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Asserts that `text` holds `words`, however they are aligned and wrapped.
#[track_caller]
pub fn reads(text: &str, words: &str) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(squeezed.contains(words), "no {words:?} in\n{text}");
}

#[test]
fn the_summary_gives_each_case_in_words() {
    let space = Space::new();
    let summary = space.run(&four_verdicts()).exits(0).stdout;
    for words in [
        "Is b quicker?",
        r#"on against off (time): k = "a" → "b""#,
        "gain 100.0 µs 80.00 µs -20.0% -20.0% to -20.0% faster",
        "loss 100.0 µs 125.0 µs +25.0% +25.0% to +25.0% slower",
        "-3.0% to +7.0% inconclusive: needs ~",
        "no difference beyond ±1%",
        "geometric mean +0.5%",
        "boundary a scripted clock cohort",
        &id(&space, "out"),
    ] {
        reads(&summary, words);
    }
    let place = "\nsaved in       out\nfor details    oneknob show out\n\
                 for plots      oneknob report out --out report.html\n\
                 for why        oneknob explain out --case loss\n";
    let (_, end) = summary.strip_suffix(place).unwrap().rsplit_once("\n\n").unwrap();
    reads(end, "1 slower, 1 faster, 1 inconclusive, 1 with no difference. The loss is +25.0%");
    reads(end, "to settle it run it anew with --set replay.rounds=300. That takes ");
    assert!(report(&space, "text").ends_with(end));
    let shown = space.oneknob(&["show", "out"]).exits(0).stdout;
    for words in ["boundary a scripted clock resolution", "qualification diagnostic audit passed"] {
        reads(&shown, words);
        reads(&report(&space, "text"), words);
    }
    let markdown = report(&space, "markdown");
    reads(&markdown, "| case | off | on | change | 95% interval | verdict |");
    reads(&markdown, "| loss | 100.0 µs | 125.0 µs | +25.0% | +25.0% to +25.0% | **slower** |");
    for format in ["markdown", "html", "json", "csv", "go", "github-smaller", "in-toto"] {
        let text = report(&space, format);
        assert!(text.contains("a scripted clock") && text.contains("resolution"), "{format}");
    }
}

#[test]
fn a_loss_from_zero_is_named_before_a_small_one() {
    let space = Space::new();
    let script = r#"case $n$k in xa) c=0;; xb) c=5000;; ya) c=100;; yb) c=101;; esac; say count "\"value\": $c""#;
    let study =
        scripted("['x', 'y']", 2, script) + "[metrics.count]\nunit = 'bytes'\nexact = true\n";
    let ran =
        space.run(&study.replace("kind = 'reported'", "kind = 'reported'\nmetrics = ['count']"));
    reads(&ran.exits(0).stdout, "2 worse. One loss is +5000 bytes, in x");
}

#[test]
fn only_failures_with_the_same_last_words_are_folded_and_none_gets_advice_on_rounds() {
    let space = Space::new();
    let script =
        "case $n in [123]) echo no room for $n >&2; exit 1;; 4) echo bad sum >&2; exit 1;; esac";
    space.manifest(&scripted("[1, 2, 3, 4, 5]", 2, script));
    space
        .oneknob(&["run", "study.toml", "--out=out", "--keep-going"])
        .exits(3)
        .never_says("to settle it");
    let text = report(&space, "text");
    reads(&text, "and 2 more failed in the same way");
    reads(&text, "| bad sum");
}

#[test]
fn the_summary_ends_with_a_command_that_can_be_pasted() {
    let space = Space::new();
    space.manifest(&scripted("['x']", 2, ""));
    let long = format!("it's {}", "long ".repeat(30));
    for out in [&["--out", &long][..], &[]] {
        let summary = space.oneknob(&[&["run", "study.toml"], out].concat()).exits(0).stdout;
        let (_, args) = summary.rsplit_once("oneknob ").unwrap();
        space.sh(&format!("rm -f report.html; '{}' {args}", env!("CARGO_BIN_EXE_oneknob")));
        reads(&space.read("report.html"), "Is b quicker?");
    }
}

#[test]
fn the_change_is_paired_even_where_the_medians_point_the_other_way() {
    let space = Space::new();
    let script = "case $k$round in a[01]) v=100;; b[01]) v=90;; a[23]) v=200;; b[23]) v=250;; \
                  a[45]) v=300;; b[45]) v=260;; esac";
    let ran = space.run(&scripted("['x']", 6, script)).exits(0);
    reads(&ran.stdout, "change range verdict");
    reads(&ran.stdout, "200.0 µs 250.0 µs -");
    reads(&ran.stdout, "-13.3% to +25.0% inconclusive: won 4 of 6");
}

#[test]
fn a_failed_case_is_named_and_leaves_no_mean() {
    let space = Space::new();
    let script = "[ $n$k$round != slowb3 ] || exit 7";
    space.run(&scripted("['one', 'slow', 'two']", 4, script)).exits(3);
    for format in ["text", "markdown", "html"] {
        let text = report(&space, format);
        reads(&text, "1 failed, of 3 cases");
        assert!(!text.contains("geometric mean"), "{text}");
    }
    assert!(!report(&space, "go").contains("/slow/"));
    assert!(!report(&space, "bencher").contains("/slow/"));
}

#[test]
fn what_was_not_timed_has_not_failed() {
    let space = Space::new();
    let summary = one_of_sixty_fails(&space, &[]).stdout;
    let reports = ["text", "markdown", "html", "json"].map(|format| report(&space, format));
    for text in &reports {
        assert!(text.contains(" with ~secret.API_TOKEN~") && !text.contains("t0ps3c"), "{text}");
        reads(text, "/bin/sh -e -c");
    }
    for text in reports.into_iter().chain([summary, space.oneknob(&["show", "out"]).stdout]) {
        reads(&text, "1 failed and 59 not timed");
        assert!(text.contains("--keep-going") && !text.contains("60 failed"), "{text}");
    }
    assert_eq!(report(&space, "csv").matches("not timed").count(), 59);

    let space = Space::new();
    let summary = one_of_sixty_fails(&space, &["--keep-going", "--case", "1?"]);
    reads(&summary.never_says("not timed").stdout, "1 failed, of 10 cases");
}

#[test]
fn a_failed_step_fails_the_cases_that_need_it_and_is_quoted() {
    let space = Space::new();
    let step = "[steps.input]\nshell = '[ {{case.n}} != y ] || { seq 9999 >&2; exit 1; }'\n";
    space.run(&(scripted("['x', 'y', 'z']", 2, ": {{step.input}}") + step)).exits(3);
    for format in ["text", "markdown", "html"] {
        let text = report(&space, format);
        for words in ["1 failed and 2 not timed", "failed: y", "seq 9999", "| 9998 | 9999"] {
            reads(&text, words);
        }
    }
}

#[test]
fn a_run_that_fails_in_capture_has_every_report() {
    let space = Space::new();
    let step = "[steps.build]\nshell = 'echo broken >&2; exit 1'\n";
    space.run(&(scripted("['x']", 2, "") + step)).exits(3);
    FORMATS.iter().for_each(|format| drop(report(&space, format)));
    reads(&report(&space, "text"), "1 not timed, of 1 case");
    reads(&report(&space, "html"), "step · 1 failed of 1");
    reads(&space.oneknob(&["show", "out"]).exits(0).stdout, "1 task, 1 failed");
}

#[test]
fn gates_controls_and_references_are_told_apart() {
    let space = Space::new();
    let more = r#"[arms.again]
        control = true
        [arms.peer]
        reference = true
        shell = '''echo '{"metric": "time", "value": 50}' >> "$ONEKNOB_READINGS"'''
        [analysis]
        fail_if = ['worse']"#;
    let ran = space.run(&(scripted("['x']", 20, "[ $k = a ] || v=110") + more)).exits(1);
    reads(&ran.stdout, "again against off (time): a control");
    reads(&ran.stdout, "off against peer (time): peer is an outside reference");
    reads(&ran.stdout, "Gates tripped");
    reads(&ran.stdout, "Gate tripped by 1 comparison (fail if worse)");
}

#[test]
fn counters_show_every_digit_with_their_model_and_offsets() {
    let space = Space::new();
    let script = r#"[ $k = a ] && end=1234587 || end=1234588
        say cycles "\"start\": 0, \"end\": $end"
        echo '{"from": "host", "to": "core", "a0": 0, "b1": 110, "b2": 120, "a3": 40}' >> "$ONEKNOB_READINGS""#;
    let more = "[metrics.cycles]\nunit = 'cycles'\nexact = true\noverhead = 20\n\
                frequency = 1050e6\nclock = 'core'\n\
                [model]\nmetric = 'cycles'\ncommand = 'echo 1000000'\ntolerance = 0.1\n";
    let ran = space.run(&(scripted("['x']", 2, script) + more)).exits(0);
    for words in [
        "1234567 cycles 1234568 cycles",
        "exactly +1 cycle worse",
        "x, off 1000000 cycles 1234567 cycles +234567 cycles +23.5% outside ±10%",
        "proven bound estimate x, core ahead of host 80 to 110 95",
    ] {
        reads(&ran.stdout, words);
    }
    reads(&report(&space, "text"), "(clock core, 1050 MHz, 20 steps taken off)");
}

#[test]
fn equal_listings_make_one_diff() {
    let space = Space::new();
    let more = r#"[steps.build]
        shell = '''printf 'f:\n  load\n  op_%s\n  ret\n' {{knob.k}} > f.s'''
        [[verify]]
        artifact = '{{step.build}}/f.s'
        max_changed_lines = 1"#;
    let ran = space.run(&(scripted("['x', 'y']", 2, "") + more)).exits(0).never_says("op_b");
    reads(&ran.stdout, "listings 1 pair, with at most 1 line changed");
    for format in ["text", "markdown", "html"] {
        let text = report(&space, format);
        reads(&text, "1 line changed; 3 → 3 instructions");
        assert_eq!((text.matches("-  op_a").count(), text.matches("+  op_b").count()), (1, 1));
    }
}

#[test]
fn markdown_of_a_large_study_keeps_the_regression() {
    let space = Space::new();
    let script = r#"for i in $(seq 300); do [ $k$i = b299 ] && v=2 || v=1
        echo "BenchmarkB$i 1 $v ns/op"; done"#;
    let measure =
        "[replay]\nrounds = 32\n[measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'b'";
    let extra = "[ $k = a ] || echo 'BenchmarkNew 1 1 ns/op'";
    let manifest =
        format!("{TWO_ARMS}{measure}\nshell = '''k={{{{knob.k}}}}\n{script}\n{extra}'''");
    space.run(&manifest).exits(0);
    let markdown = report(&space, "markdown");
    reads(&markdown, "B299 | 1 ns | 2 ns | +100.0%");
    reads(&markdown, "In all: 1 slower, 299 with no difference. Left out here: 100 rows.");
    reads(&markdown, "New (in on, not off)");
}

#[test]
fn markdown_fits_a_comment_however_long_the_names_are() {
    let space = Space::new();
    let script = r#"long=$(printf '@a<%.0s' $(seq 60))
        [ $k = a ] || v=150
        for i in $(seq 250); do say time "\"benchmark\": \"$i$long\", \"value\": $v"; done"#;
    let more = "exact = true\n[analysis]\nfail_if = ['worse']\n[measure]";
    space.run(&scripted("['x']", 2, script).replace("[measure]", more)).exits(1);
    let markdown = report(&space, "markdown");
    assert!(markdown.len() < 65_536, "{}", markdown.len());
    for words in ["**Gate tripped**", "251 slower", "Left out here"] {
        reads(&markdown, words);
    }
}

#[test]
fn damage_is_an_error_and_never_a_report() {
    let space = Space::new();
    space.run(&scripted("['x']", 2, "")).exits(0);
    let commands: [&[&str]; 3] = [&["report", "out"], &["show", "out"], &["diff", "out", "out"]];
    let all_exit = |code, text: &str| {
        for command in commands {
            assert_eq!(space.oneknob(command).exits(code).says(text).stdout, "");
        }
    };
    for name in ["results.json", "audit.json", "plan.json", "visits.jsonl"] {
        let path = format!("out/{name}");
        let original = space.read(&path);
        space.write(&path, original.replacen('1', "2", 1));
        all_exit(4, &format!("{name} has changed since the cohort was sealed"));
        space.write(&path, original);
    }
    space.sh("mv out/results.json . && ln -s ../results.json out/results.json");
    all_exit(4, "results.json cannot be read: it leads out of the cohort");
    let provenance = space.read("out/provenance.json");
    space.sh("mv -f results.json out");
    let entry = provenance.lines().find(|line| line.trim().starts_with("\"plan.json\"")).unwrap();
    let outside = format!("{}\n{entry}", entry.replace("plan.json", "../study.toml"));
    space.write("out/provenance.json", provenance.replace(entry, &outside));
    all_exit(4, "outside the cohort");
    space.write("out/provenance.json", &provenance[..provenance.len() / 2]);
    all_exit(4, "provenance.json cannot be read");
    space.sh("rm -f out/provenance.json");
    all_exit(2, "oneknob resume");
}

#[test]
fn out_takes_its_format_from_the_name_and_loses_nothing() {
    let space = Space::new();
    space.run(&scripted("['x']", 2, "")).exits(0);
    assert_eq!(space.oneknob(&["report", "out", "--out", "r.html"]).exits(0).stdout, "");
    assert_eq!(space.read("r.html"), report(&space, "html"));
    let again = ["report", "out", "--format", "text", "--out", "r.html"];
    space.oneknob(&again).exits(2).says("--force");
    assert_eq!(space.read("r.html"), report(&space, "html"));
    space.oneknob(&[&again[..], &["--force"]].concat()).exits(0);
    assert_eq!(space.read("r.html"), report(&space, "text"));
    space.oneknob(&["report", "out", "--out", "out/r.md"]).exits(2).says("inside a cohort");
    space.oneknob(&["report", "out", "--out", "no/r.md"]).exits(2).says("cannot create");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_closed_pipe_ends_every_format_quietly() {
    let space = Space::new();
    // More than a buffer's worth, so that the pipe breaks in the middle of a format.
    let script = "for i in $(seq 1500); do say time '\"value\": 1'; done";
    space.run(&scripted("['x']", 2, script)).exits(0);
    let reports = FORMATS.map(|format| vec!["report", "out", "--format", format]);
    for args in reports.into_iter().chain([vec!["show", "out"], vec!["diff", "out", "out"]]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(space.command(&args).stdout(Stdio::from(writer))).exits(0);
        assert_eq!(ran.stderr, "", "{args:?}");
    }
}

#[test]
fn colour_follows_the_conventions() {
    let space = Space::new();
    space.run(&scripted("['x']", 2, "")).exits(0);
    for args in [&["report", "out"][..], &["show", "out"], &["diff", "out", "out"]] {
        let styled = |no_color: &str, force: &str| {
            let mut command = space.command(args);
            command.env("NO_COLOR", no_color).env("CLICOLOR_FORCE", force);
            Ran::of(&mut command).exits(0).stdout.contains('\x1b')
        };
        assert_eq!([styled("", "1"), styled("1", "1"), styled("", "")], [true, false, false]);
    }
}
