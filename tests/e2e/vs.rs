//! `oneknob vs` with a command: which commit is the base, and what the checkout is spared.

use std::path::Path;
use std::process::Command;
use std::sync::Once;

use crate::support::{Ran, Space};

/// Reports a benchmark for each line of `times`, but only those that are still open.
const BENCH: &str = r#"while read -r name time; do
  [ ! -s "$ONEKNOB_OPEN" ] || grep -qx "$name" "$ONEKNOB_OPEN" || continue
  echo "{\"metric\": \"time\", \"benchmark\": \"$name\", \"value\": $time}" >> "$ONEKNOB_READINGS"
done < times"#;
const SCRIPTED: [&str; 5] = ["--format", "lines", "--", "sh", "bench.sh"];

/// A repository `app` on the branch `main`, with one commit of some files.
pub struct App(pub Space);

impl App {
    pub fn new(files: &[(&str, &str)]) -> App {
        let app = App(Space::new());
        files.iter().for_each(|(path, text)| app.write(path, text));
        app.sh("git init -q -b main; git add -A; git commit -qm first");
        app
    }

    /// A Go project. These share one cache, so that the standard library is compiled once.
    pub fn in_go(files: &[(&str, &str)]) -> App {
        static FILLED: Once = Once::new();
        let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache");
        let sharing = |files: &[(&str, &str)]| {
            let app = App::new(files);
            std::os::unix::fs::symlink(&shared, app.0.path("cache")).unwrap();
            app
        };
        FILLED.call_once(|| {
            let _ = oneknob_format::cohort::tree::remove(&shared);
            std::fs::create_dir_all(&shared).unwrap();
            let test = "package m\nimport \"testing\"\n\
                        func BenchmarkA(b *testing.B) { b.ReportMetric(1, \"ns/op\") }\n";
            let app = sharing(&[("go.mod", "module m\n"), ("m_test.go", test)]);
            app.write("m_test.go", &format!("{test}// edited\n"));
            app.vs(&["--replicas=1", "--time=1ns", "--set=replay.rounds=2"]).exits(0);
        });
        sharing(files)
    }

    fn scripted() -> App {
        App::new(&[("bench.sh", BENCH), ("times", "parse 100\nprint 200\n")])
    }

    pub fn write(&self, path: &str, text: &str) {
        self.0.write(&format!("app/{path}"), text);
    }

    pub fn sh(&self, script: &str) -> String {
        let names =
            "GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@t GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@t";
        self.0.sh(&format!("export GIT_CONFIG_GLOBAL=/dev/null {names}; cd app\n{script}"))
    }

    pub fn command(&self, dir: &str, args: &[&str]) -> Command {
        let mut command = self.0.command(args);
        command.current_dir(self.0.path(dir)).env("ONEKNOB_CACHE", self.0.path("cache"));
        command
    }

    pub fn oneknob(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command("app", args))
    }

    pub fn vs(&self, args: &[&str]) -> Ran {
        self.oneknob(&[&["vs"], args].concat())
    }

    /// Each benchmark of the cohort `out` with its median on the base, and then on the head.
    pub fn medians(&self) -> Vec<(String, f64)> {
        let results = self.0.json("out/results.json");
        let times =
            results["arms"].as_array().unwrap().iter().filter(|row| row["metric"] == "time");
        let row = |it: &serde_json::Value| {
            let name =
                format!("{} {}", it["benchmark"].as_str().unwrap(), it["arm"].as_str().unwrap());
            (name, it["median"].as_f64().unwrap())
        };
        let mut rows: Vec<_> = times.map(row).collect();
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        rows
    }

    /// The subject of the commit that `vs` takes as its base in `dir`.
    fn base(&self, dir: &str, rev: &[&str]) -> String {
        let args = [&["vs", "--print-manifest"], rev, &["--", "true"]].concat();
        let text = Ran::of(&mut self.command(dir, &args)).exits(0).stdout;
        let manifest: toml::Table = text.parse().unwrap();
        let commit = match manifest["knobs"]["rev"].as_str().unwrap() {
            rev if rev.contains("...") => format!("$(git merge-base {})", rev.replace("...", " ")),
            rev => rev.to_owned(),
        };
        self.sh(&format!("cd ../{dir}; git log -1 --format=%s {commit}")).trim().to_owned()
    }
}

#[test]
fn a_study_can_name_the_only_benchmarks_that_it_wants() {
    let app = App::scripted();
    let vs = |wanted: &str| {
        let set = format!("--set=measure.benchmarks=['{wanted}']");
        app.vs(&[&[&set, "--out=../out", "--set=replay.rounds=2"], &SCRIPTED[..]].concat())
    };
    vs("print").exits(0);
    assert_eq!(app.medians(), [("print base".into(), 200.0), ("print head".into(), 200.0)]);
    assert!(!app.0.read("out/visits.jsonl").contains("parse"), "the other one never ran");
    app.0.sh("rm -rf out");
    vs("absent").exits(3);
}

#[test]
fn a_build_may_ask_git_about_the_checkout_as_go_does() {
    let app = App::scripted();
    app.write("times", "parse 100\nprint 201\n");
    app.sh("touch -t 200001010000 bench.sh; cp .git/index ../index");
    let build = format!("git -C '{}' status --porcelain", app.0.path("app").display());
    app.vs(&[&["--build", &build, "--replicas=1", "--set=replay.rounds=2"], &SCRIPTED[..]].concat()).exits(0);
    app.sh("cmp .git/index ../index");
}

#[test]
fn a_loss_trips_the_gate_and_the_checkout_is_only_read() {
    let app = App::scripted();
    app.write("times", "parse 100\nprint 220\n");
    app.sh("touch -t 200001010000 bench.sh");
    let state = || app.sh("cksum .git/index; GIT_OPTIONAL_LOCKS=0 git status --porcelain");
    let before = state();
    let flags = ["--fail-beyond", "5%", "--export-markdown", "../comment.md"];
    app.vs(&[&flags[..], &SCRIPTED].concat()).exits(1).says("with main: ").says("+10.0%");
    assert_eq!(state(), before);
    let comment = app.0.read("comment.md");
    assert!(comment.contains("first") && comment.contains("+10.0%"), "{comment}");

    app.sh("git checkout -q times");
    app.vs(&[&flags[..], &SCRIPTED].concat())
        .exits(0)
        .says("clean work tree")
        .says("measures noise");
}

#[test]
fn the_printed_manifest_runs_anywhere_and_again() {
    let app = App::scripted();
    app.sh("git branch '{{knob.x}}$(id)`id`\"'; echo parse 90 > times");
    let flags = ["{{knob.x}}$(id)`id`\"", "--print-manifest", "--set", "replay.rounds=14"];
    app.0.write("study.toml", app.vs(&[&flags[..], &SCRIPTED].concat()).exits(0).stdout);
    app.0.oneknob(&["run", "study.toml", "--out", "out"]).exits(0).says("-10.0%").says("14 rounds");
    app.0.oneknob(&["audit", "out"]).exits(0);
    app.sh("rm -rf .git times");
    app.0.oneknob(&["rerun", "out", "--out", "again"]).exits(0).says("-10.0%");
}

#[test]
fn the_base_is_where_the_work_left_the_default_branch() {
    let app = App::scripted();
    app.sh("commit() { git commit -q --allow-empty -m $1; }
            git tag v1; commit fork; git checkout -qb other; commit aside
            git checkout -q main; git checkout -qb topic; commit mine
            git checkout -q main; commit later; git checkout -q topic");
    for (rev, subject) in [(&[][..], "fork"), (&["main"], "fork"), (&["main~0"], "later")] {
        assert_eq!(app.base("app", rev), subject);
    }
    assert_eq!([app.base("app", &["v1"]), app.base("app", &["other"])], ["first", "aside"]);

    app.sh("git checkout -q main; git clone -q . ../clone; cd ../clone; git commit -q --allow-empty -m ahead");
    assert_eq!(app.base("clone", &[]), "later");
    app.0.write("clone/times", "edited");
    assert_eq!(app.base("clone", &[]), "ahead");

    app.sh("git branch -m main develop");
    app.vs(&["--", "true"]).exits(2).says("no default branch").says("`oneknob vs develop`");
    app.vs(&["nowhere", "--", "true"])
        .exits(2)
        .says("no revision")
        .says("a command goes after `--`");
}

#[test]
fn a_test_merge_is_compared_with_its_first_parent() {
    let app = App::scripted();
    app.sh(r#"commit() { git commit -q --allow-empty -m $1; }
        git checkout -qb topic; commit mine; git checkout -q main; commit merged-onto
        git checkout -qb pull; git merge -q --no-ff topic -m "Merge $(git rev-parse topic) into $(git rev-parse main)"
        git checkout -q main; commit later; git checkout -q pull
        for depth in 1 2; do git clone -q --depth $depth "file://$PWD" ../depth$depth; done
        git clone -q --depth 1 -b topic "file://$PWD" ../topic"#);
    for (dir, rev) in [("app", &[][..]), ("app", &["main"]), ("depth2", &[])] {
        assert_eq!(app.base(dir, rev), "merged-onto");
    }
    let vs = |dir, rev: &[&str]| {
        Ran::of(&mut app.command(dir, &[&["vs"], rev, &["--", "true"]].concat())).exits(2)
    };
    vs("depth1", &[]).says("fetch-depth: 2");
    vs("topic", &[]).says("shallow").says("git fetch --unshallow");
    vs("topic", &["origin/main"]).says("shallow").says("git fetch --unshallow");
}

#[test]
fn each_side_gets_an_input_that_only_the_checkout_has_and_makes_its_own_products() {
    let app = App::new(&[(".gitignore", "*.out\ndata/\n"), ("sub/n", "1")]);
    for (path, text) in
        [("sub/n", "2"), ("sub/it's new", "new"), ("data/big", "big"), ("sub/n.out", "stale")]
    {
        app.write(path, text);
    }
    let product = app.0.path("app/sub/n.out");
    let flags =
        ["vs", "--build", "cp -n n n.out # {{x}}", "--replicas", "1", "--set", "replay.rounds=2"];
    let command =
        ["-o", "../../out", "--", "cat", "it's new", "../data/big", product.to_str().unwrap()];
    Ran::of(&mut app.command("app/sub", &[&flags[..], &command].concat()))
        .exits(0)
        .says("git ignores data/big");
    let printed =
        app.0.sh("cat $(grep -rl newbig out --include='*' | grep -v json) | fold -w7 | sort -u");
    assert_eq!(printed, "newbig1\nnewbig2\n");
}

#[test]
fn what_cannot_be_compared_says_what_to_do() {
    let app = App::scripted();
    app.vs(&[]).exits(2).says("found no benchmarks").says("oneknob vs --build make -- ./PROGRAM");
    Ran::of(&mut app.command("", &["vs"])).exits(2).says("git checkout");
    for (flags, help) in [
        (&["--filter", "a(", "--", "true"][..], "backslash"),
        (&["--filter", "a", "--", "true"], "the command's own flag"),
        (&["--format", "lines"], "after `--`"),
        (&["--format", "divan", "--", "true"], "leave out the command"),
        (&["--fail-beyond", "five"], "5%"),
        (&["--export-markdown", "no/such/dir.md", "--", "true"], "--export-markdown"),
        (&["--", "sh bench.sh"], "sh -c"),
    ] {
        app.vs(flags).exits(2).says(help);
    }
    app.sh("cp \"$(which cat)\" built");
    app.vs(&["--", "nice", "./built"]).exits(2).says("each side needs its own");
    assert!(!app.0.path("app/runs").exists());

    app.write("new", "");
    let build = ["--build", "test -e new", "--replicas", "1", "--", "true"];
    app.vs(&build).exits(3).says("the base, ").says("does not build").says("`oneknob vs HEAD`");

    app.write("times", "parse 100\nscan 5\n");
    app.write("bench.sh", &format!("{BENCH}\ntrue"));
    let flags = ["--fail-beyond", "5%", "--export-markdown", "../comment.md"];
    let ran = app.vs(&[&flags[..], &SCRIPTED].concat()).exits(5);
    ran.says("only the working tree has").says("only the base has").says("was edited (bench.sh)");
    assert!(app.0.read("comment.md").contains("own code or data was edited"));
}

#[test]
fn a_c_program_is_built_once_and_timed_in_many_layouts() {
    let source = |n| format!("#include <stdio.h>\nint main(void) {{ puts(\"took {n} ns\"); }}\n");
    let app = App::new(&[("main.c", &source(100))]);
    app.write("main.c", &source(110));
    let build = format!("echo >> '{}'; cc -o app main.c", app.0.path("builds").display());
    let pattern = r"metrics.time.pattern='took (\S+) (\S+)'";
    let flags = ["--build", &build, "--format", "regex", "--set", pattern, "--replicas", "6"];
    let vs = |more: &[&str]| {
        let args = [&flags[..], &["--set", "replay.rounds=12"], more, &["--", "./app"]].concat();
        app.vs(&args).exits(0).says("+10.0%").never_says("was not varied");
        app.0.read("builds").len()
    };
    assert_eq!([vs(&["-o", "../out"]), vs(&[]), vs(&["--no-cache"])], [2, 2, 4]);
    assert_eq!(app.0.json("out/results.json")["comparisons"][0]["replicas"], 6);
}
