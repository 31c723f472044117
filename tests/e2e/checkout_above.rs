//! A cohort that lies in the user's checkout: no command takes that for its own.

use crate::support::{Ran, TWO_ARMS};
use crate::vs::App;

const BRIEF: [&str; 3] = ["--replicas=1", "--set=replay.rounds=2", "--no-cache"];

#[test]
fn git_finds_no_repository_from_a_step_or_a_visit() {
    let app = App::new(&[("a", "old")]);
    app.write("a", "edited");
    let study = "steps.build.shell = '! git reset --hard'\nreplay.rounds = 2\n\
                 measure.shell = ': {{knob.k}} {{step.build}}; ! git ls-files'\n";
    app.write("study.toml", &format!("{study}{TWO_ARMS}"));
    for out in ["runs/plain", "runs/with:colon"] {
        app.oneknob(&["run", "study.toml", "--out", out]).exits(0);
    }
    assert_eq!(app.0.read("app/a"), "edited");
}

#[test]
fn a_build_may_have_git_describe_the_checkout_and_take_nothing_else_from_it() {
    let app = App::new(&[("a", "old"), (".settings", "old")]);
    let checkout = app.0.path("app").display().to_string();
    let vs =
        |build: &str| -> Ran { app.vs(&[&BRIEF[..], &["--build", build, "--", "true"]].concat()) };
    app.write("a", "new");
    vs(&format!("git -C {checkout} describe --always; git -C {checkout} status")).exits(0);
    vs(&format!("git -C {checkout} archive HEAD | tar x"))
        .exits(3)
        .says("archive HEAD` on the checkout");

    // As cargo reads `.cargo/config.toml` in every directory above.
    let merging = |name: &str| format!("cat {name} ../../../../../{name} || true");
    vs(&merging(".settings")).exits(0);
    app.write("added", "new");
    app.write(".settings", "new");
    for name in ["added", ".settings"] {
        vs(&merging(name))
            .exits(3)
            .says(&format!("app/{name}, which is not this arm's"))
            .says("--out");
    }
}

#[test]
fn a_token_in_a_build_keeps_its_cohort_from_being_packed() {
    let app = App::new(&[("a", "")]);
    app.vs(&[
        &BRIEF[..],
        &["--out=../out", "--build", "API_TOKEN=madeup0123456789 true", "--", "true"],
    ]
    .concat())
        .exits(0);
    app.0
        .oneknob(&["pack", "out", "--out", "pack"])
        .exits(2)
        .says("manifest.toml holds what looks like a token");
}
