//! The HTML report in real browsers. This makes the pages, and `tests/browser/report.cjs` uses them.

use std::process::Command;

use crate::report::{four_verdicts, one_of_sixty_fails, report, scripted};
use crate::report_exports::run_awkward;
use crate::support::{REPOSITORY, Ran, Space, TWO_ARMS};

const BUILT: &str = r#"[sources.app]
    path = 'app'
    [steps.build]
    source = 'app'
    command = 'cc -DK={{knob.k}} main.c -o main'
    outputs = ['main']
    relink = true
    [replay]
    rounds = 32
    [measure]
    kind = 'reported'
    format = 'go'
    boundary = 'a scripted clock'
    command = '{{step.build}}/main {{knob.k}} {{replica}}'"#;

const MAIN: &str = r#"#include <stdio.h>
    #include <stdlib.h>
    int main(int n, char **a) { printf("BenchmarkF 1 %d ns/op\n", *a[1] * 20 + atoi(a[2]) * *a[1] % 37); }"#;

const SWEEP: &str = "knobs.a = 0\narms.base = {}\narms.v.sweep.a = [1, 2, 4, 8, 16, 32, 64, 128]
    replay.rounds = 2\n[measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'a scripted clock'
    shell = 'a={{knob.a}}; echo BenchmarkF 1 $((100 + a)) ns/op'";

const REPEATED: &str =
    "[cases]\nn = [1, 2, 3, 4]\n[measure]\nshell = 'echo no {{case.n}} >&2; [ {{knob.k}} = a ]'";

const TUNED: &str = "knobs.a = 0\narms.base = {}\narms.v.sweep.a = [50]\nreplay.rounds = 16
    [measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'a scripted clock'
    shell = 'a={{knob.a}}; echo BenchmarkF 1 $((100 - a)) ns/op'";

const LARGE: &str = r#"[replay]
    rounds = 2
    [metrics.time]
    exact = true
    [measure]
    kind = 'reported'
    format = 'go'
    boundary = 'a scripted clock'
    shell = '''seq -f 'BenchmarkB%g 1 100 ns/op' 2500 | sed -e "/B1777 /s/100/$(printf %d "'"{{knob.k}})/"'''"#;

fn exact() -> String {
    let script = r#"[ $k = a ] && c=1 || c=5; say count "\"value\": 1234567890123$c""#;
    scripted("['x']", 2, script)
        + "[metrics.count]\nunit = 'instructions'\nexact = true\n\
           [model]\nmetric = 'count'\ncommand = 'echo 1000000'\ntolerance = 0.1\n"
}

#[test]
#[ignore = "needs Chromium, Firefox, pdftotext and Node.js with puppeteer-core"]
fn a_reviewer_can_use_the_page() {
    let pages = Space::new();
    let keep = |name: &str, run: &dyn Fn(&Space)| {
        let space = Space::new();
        run(&space);
        pages.write(&format!("{name}.html"), report(&space, "html"));
        space.sh(&format!("cp -R out '{}'", pages.path(name).display()));
    };
    let exact = exact().replace("kind = 'reported'", "kind = 'reported'\nmetrics = ['count']");
    let plain = [
        ("verdicts", four_verdicts()),
        ("exact", exact),
        ("sweep", SWEEP.to_owned()),
        ("large", format!("{TWO_ARMS}{LARGE}")),
    ];
    for (name, manifest) in plain {
        keep(name, &|space| drop(space.run(&manifest).exits(0)));
    }
    keep("built", &|space| {
        space.write("app/main.c", MAIN);
        space.run(&format!("{TWO_ARMS}{BUILT}")).exits(0);
    });
    keep("failed", &|space| drop(one_of_sixty_fails(space, &[])));
    keep("awkward", &run_awkward);
    keep("repeated", &|space| {
        space.manifest(&format!("{TWO_ARMS}{REPEATED}"));
        space.oneknob(&["run", "study.toml", "--out=out", "--keep-going"]).exits(3);
    });
    keep("gated", &|space| {
        drop(space.run(&(four_verdicts() + "[analysis]\nfail_beyond = 0.05\n")).exits(1))
    });
    keep("history", &crate::bisect::history_with_a_gap);
    for stored in ["explain", "bisect"] {
        let pack = format!("{REPOSITORY}/tests/fixtures/format-1-rules-2/{stored}.tar.zst");
        keep(stored, &|space| drop(space.oneknob(&["unpack", &pack, "--out=out"]).exits(0)));
    }
    keep("tune", &|space| {
        space.manifest(TUNED);
        space.oneknob(&["tune", "study.toml", "--out=out"]).exits(0);
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/report.cjs");
    Ran::of(Command::new("node").arg(script).env("PAGES", pages.root())).exits(0);
}
