//! A secret reaches the commands that need it, and nothing that oneknob derives or prints.

mod packs;

use crate::support::{Ran, Space, TWO_ARMS};

const TOKEN: &str = "s3cr3tTOKENvalue991";
/// What a message that cuts the token short would still give away.
const START: &str = "s3cr3tTO";

fn oneknob(space: &Space, args: &[&str]) -> Ran {
    Ran::of(space.command(args).env("API_TOKEN", TOKEN)).never_says(START)
}

#[track_caller]
fn assert_kept(space: &Space, cohort: &str) {
    let derived = format!("grep -l {START} {cohort}/*.json {cohort}/*.jsonl || true");
    assert_eq!(space.sh(&derived), "", "{}", space.read(&format!("{cohort}/manifest.toml")));
    for format in ["text", "html", "markdown", "json", "csv"] {
        oneknob(space, &["report", cohort, "--format", format]);
    }
    oneknob(space, &["show", cohort]);
    oneknob(space, &["audit", cohort]).exits(0);
}

#[test]
fn what_a_command_prints_is_quoted_without_the_values_of_pass_env() {
    let reported = "[measure]\nkind = 'reported'\nboundary = 'x'";
    for (rest, code) in [
        ("[measure]\ncommand = 'true {{knob.k}}'\n[tools.t]\npath = 'sh'\nversion.shell = 'echo v1 $API_TOKEN'".to_owned(), 0),
        ("[measure]\nshell = 'echo denied $API_TOKEN {{knob.k}} >&2; false'".to_owned(), 3),
        ("[measure]\nshell = 'echo ${API_TOKEN}_{{knob.k}} 1'\n[[verify]]\noutput = 'stdout'\ncompare = 'numeric'".to_owned(), 3),
        ("[measure]\ncommand = 'true {{knob.k}}'\n[model]\nshell = 'printf %050d 0; echo $API_TOKEN'".to_owned(), 3),
        (format!("{reported}\nformat = 'regex'\nshell = 'echo $API_TOKEN {{{{knob.k}}}}'\n[metrics.n]\npattern = 'took (\\S+)'"), 3),
        (format!("{reported}\nformat = 'go'\nshell = ': {{{{knob.k}}}}; echo BenchmarkGet/$API_TOKEN 1 5 ns/op'"), 3),
    ] {
        let space = Space::new();
        space.manifest(&format!("pass_env = ['API_TOKEN']\nreplay.rounds = 2\n{TWO_ARMS}{rest}"));
        oneknob(&space, &["run", "study.toml", "--out", "out"]).exits(code);
        assert_kept(&space, "out");
    }
}

#[test]
fn a_url_reaches_its_command_whole_in_a_run_a_resume_and_a_rerun() {
    let space = Space::new();
    let urls = [
        format!("https://{TOKEN}a:{TOKEN}$b@example.invalid/"),
        format!("https://example.invalid/t/{TOKEN}c/x?n=1&access_token={TOKEN}d"),
    ];
    space.manifest(&format!(
        "replay.rounds = 2\nknobs.url = '{}'\narms.base = {{}}\narms.other.sweep.url = ['{}']\n\
         measure.shell = 'echo {{{{knob.url}}}} \"ftp://u:{TOKEN}e@h\" >> @ROOT@/seen'",
        urls[0], urls[1]
    ));
    oneknob(&space, &["plan", "study.toml"]).exits(0);
    oneknob(&space, &["run", "study.toml", "--out", "out", "--until", "verify"]).exits(0);
    oneknob(&space, &["resume", "out"]).exits(0);
    oneknob(&space, &["rerun", "out", "--out", "again"]).exits(0);
    let expected = urls.map(|url| format!("{url} ftp://u:{TOKEN}e@h\n"));
    assert!(
        space.read("seen").split_inclusive('\n').all(|line| expected.iter().any(|it| it == line))
    );
    assert_eq!(space.sh("sort -u seen | wc -l").trim(), "2");
    assert_kept(&space, "out");
    assert_kept(&space, "again");
    oneknob(&space, &["show", "out", "--arm", "base"]).exits(0);
}

#[test]
fn a_password_in_a_manifest_reaches_its_command_and_no_record() {
    let space = Space::new();
    space.manifest(&format!(
        "replay.rounds = 2\nenv.DB_PASS = '{TOKEN} $a'\nenv.DB_DSN = 'me:{TOKEN}b@tcp(h)/db'\n{TWO_ARMS}[measure]\n\
         shell = ': {{{{knob.k}}}}; echo $DB_PASS $DB_DSN $API_KEY --password {TOKEN}c > @ROOT@/seen'"
    ));
    // No variable of the user's gives these away.
    let run = |args: &[&str]| Ran::of(&mut space.command(args)).never_says(START);
    let seen = |key: &str| format!("{TOKEN} $a me:{TOKEN}b@tcp(h)/db {key}--password {TOKEN}c\n");
    run(&["run", "study.toml", "--out", "set", "--set", &format!("env.API_KEY={TOKEN}d")]).exits(0);
    assert_eq!(space.read("seen"), seen(&format!("{TOKEN}d ")));
    assert_kept(&space, "set");
    run(&["run", "study.toml", "--out", "out", "--until", "verify"]).exits(0);
    run(&["resume", "out"]).exits(0);
    run(&["rerun", "out", "--out", "again"]).exits(0);
    assert_eq!(space.read("seen"), seen(""));
    assert_kept(&space, "again");
    run(&["pack", "again", "--out", "again.tar.zst"]).exits(2).says("manifest.toml holds");
}

#[test]
fn a_secret_from_the_command_line_is_used_and_not_kept() {
    let space = Space::new();
    space.manifest(
        "replay.rounds = 2\nknobs.token = ''\nknobs.k = 1\narms.a = {}\narms.b.set.k = 2\n\
         measure.shell = 'echo http://h/?token={{knob.token}} > @ROOT@/seen; : {{knob.k}}'",
    );
    let set = format!("knobs.token={TOKEN}");
    oneknob(&space, &["run", "study.toml", "--out", "out", "--set", &set]).exits(0);
    assert_eq!(space.read("seen"), format!("http://h/?token={TOKEN}\n"));
    assert_kept(&space, "out");
    oneknob(&space, &["rerun", "out", "--out", "again"]).exits(2).says("given with --set");

    let command = format!("test {TOKEN}");
    oneknob(&space, &["compare", "-r2", "--out", "compared", &command, "true"]).exits(0);
    assert_kept(&space, "compared");
    oneknob(&space, &["diff", "out", "compared", "--all"]).exits(0);
}

#[test]
fn no_parameter_of_a_sources_url_is_recorded() {
    let space = Space::new();
    space.manifest(&format!(
        "replay.rounds = 2\n{TWO_ARMS}[measure]\ncommand = 'true {{{{knob.k}}}} {{{{source.data}}}}'\n\
         [sources.data]\narchive = 'file://@ROOT@/missing.tar?x={TOKEN}'\nsha256 = '{}'",
        "0".repeat(64)
    ));
    oneknob(&space, &["pin", "study.toml"]).exits(3);
    oneknob(&space, &["run", "study.toml", "--out", "out"]).exits(3);
    assert_kept(&space, "out");
}
