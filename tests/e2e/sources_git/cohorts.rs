//! What `vs` and `history` leave in a checkout, and what they make of `--set`.

use super::git;
use crate::support::{Ran, Space};

/// Commits what `script` makes in `app`, and runs `vs` there with `lent` as an argument.
fn after_vs(script: &str, lent: &str) -> Space {
    let space = Space::new();
    git(
        &space,
        &format!("repository app; echo 'echo BenchmarkA 1 1 ns/op' > run; {script}; commit"),
    );
    let args = ["vs", "HEAD~0", "--format=go", "--budget=20ms", "--", "sh", "run", lent];
    Ran::of(space.command(&args).current_dir(space.path("app"))).exits(0);
    assert_eq!(git(&space, "git -C app status --porcelain"), "");
    space
}

#[test]
#[ignore = "needs setuptools"]
fn setuptools_finds_the_same_packages_after_vs() {
    let project = "mkdir demo; touch demo/__init__.py; printf '[project]\\nname = \"demo\"\\nversion = \"1\"\\n";
    for (rest, place) in [
        ("", ".runs"),
        ("[tool.setuptools.packages.find]", ".runs"),
        ("[tool.setuptools]\\npackages = [\"demo\"]", "runs"),
    ] {
        let space = after_vs(&format!("{project}{rest}' > pyproject.toml"), "none");
        space.sh(&format!("ls app/{place}/vs-*/provenance.json"));
        space.sh(
            "cd app; python3 -c 'import setuptools; setuptools.setup()' egg_info --egg-base ..",
        );
        assert_eq!(space.read("demo.egg-info/top_level.txt"), "demo\n", "{rest}");
    }
}

#[test]
#[ignore = "needs go"]
fn go_finds_the_same_packages_after_vs() {
    let script = "printf 'module demo\\ngo 1.20\\n' > go.mod; echo 'package demo' > demo.go
                  mkdir extra; echo 'package extra' > extra/extra.go; echo extra > .gitignore";
    let space = after_vs(script, "extra");
    space.sh("ls app/runs/vs-*/sources/*/*/extra.go");
    assert_eq!(space.sh("cd app; go list ./..."), "demo\ndemo/extra\n");
}

#[test]
fn history_gives_a_knob_the_value_that_run_would() {
    let space = Space::new();
    git(&space, "repository app; echo two > file; commit");
    space.manifest(
        "sources.app = { git = 'app', rev = '{{knob.rev}}' }\nknobs = { rev = 'HEAD', n = 1 }\n\
         arms.a = {}\narms.b.set.rev = 'HEAD~'\nmeasure.command = 'true {{source.app}} {{knob.n}}'",
    );
    for (typed, expected) in
        [("5", "5"), ("0.5", "0.5"), ("true", "true"), ("[1]", "[1]"), ("1.10", "\"1.10\"")]
    {
        let set = format!("knobs.n={typed}");
        let args =
            ["history", "HEAD~..", "--manifest=study.toml", "--set", &set, "--print-manifest"];
        let printed: toml::Table = space.oneknob(&args).exits(0).stdout.parse().unwrap();
        assert_eq!(printed["knobs"]["n"].to_string(), expected);
    }
}
