//! Each side uses its own files, and an edit of what a benchmark reads is named.

use crate::support::Ran;
use crate::vs::App;

const BRIEFLY: [&str; 7] = ["vs", "--replicas", "1", "--set", "replay.rounds=2", "--format", "go"];

fn shell(app: &App, flags: &[&str], script: &str) -> Ran {
    app.oneknob(&[&BRIEFLY[..], flags, &["--", "sh", "-c", script]].concat())
}

#[test]
fn the_checkouts_copy_of_a_file_is_refused_where_it_differs_from_the_sides_own() {
    let app = App::new(&[("cost", "BenchmarkA 1 100 ns/op\n"), ("same", "")]);
    app.write("cost", "BenchmarkA 1 300 ns/op\n");
    let top = app.0.path("app");
    app.sh("ln -s app ../link");
    for dir in [top.clone(), app.0.path("link")] {
        let ran = shell(&app, &[], &format!("cd '{}'; cat cost", dir.display()));
        ran.exits(3).says("arm base").says("app/cost in place of its own cost");
    }
    shell(&app, &[], &format!("cat '{}/same' cost", top.display())).exits(0).says("+200.0%");
}

#[test]
fn a_library_or_program_that_was_built_elsewhere_is_refused() {
    let main = "#include <stdio.h>\nint cost(void);\nint main(void) { printf(\"BenchmarkA 1 %d ns/op\\n\", cost()); }";
    let app = App::new(&[
        ("main.c", main),
        ("cost.c", "int cost(void) { return 100; }"),
        (".gitignore", "mine/"),
    ]);
    app.write("cost.c", "int cost(void) { return 300; }");
    let build = "cc -shared -fPIC cost.c -o libcost.so; cc main.c -L. -lcost -Wl,-rpath,'$ORIGIN' -o app; cc main.c cost.c -o whole";
    app.sh(&format!("{build}; mkdir mine; mv libcost.so app mine; mv whole .."));
    let vs = |program: &str, libraries: &str| {
        let args = [&BRIEFLY[..], &["--build", build, "--", program]].concat();
        Ran::of(app.command("app", &args).env("LD_LIBRARY_PATH", app.0.path(libraries)))
    };
    vs("./app", "nowhere").exits(0).says("+200.0%");
    vs("./app", "app/mine").exits(3).says("in place of its own libcost.so").says("LD_LIBRARY_PATH");
    vs(app.0.path("whole").to_str().unwrap(), "nowhere").exits(3).says("in place of its own whole");
}

#[test]
fn edited_data_and_helpers_are_named_and_edited_code_is_not() {
    let app = App::new(&[
        (
            "run.sh",
            ". ./code.sh; . tests/helper.sh; cat data/words >/dev/null; echo BenchmarkA 1 1 ns/op",
        ),
        ("code.sh", ""),
        ("tests/helper.sh", ""),
        ("data/words", "a"),
        ("data/unread", "a"),
    ]);
    app.sh("echo : >code.sh; echo b >data/unread");
    shell(&app, &[], "sh run.sh").exits(0).never_says("edited (");
    app.sh("echo : >tests/helper.sh; echo b >data/words");
    shell(&app, &[], "sh run.sh")
        .exits(0)
        .says("data/words")
        .says("tests/helper.sh")
        .never_says("unread");
}

#[test]
#[ignore = "needs Python"]
fn a_function_may_not_import_the_checkout_or_an_installed_copy() {
    let app = App::new(&[
        ("src/fast/__init__.py", "N = 1\n"),
        ("speed.py", "import fast\ndef run(): return 1\n"),
    ]);
    app.write("src/fast/__init__.py", "N = 2\n");
    app.sh("mkdir ../site-packages; cp -R src/fast ../site-packages; python3 -m compileall -q src ../site-packages");
    app.0.write(
        "study.toml",
        "sources.app = { git = 'app', rev = '{{knob.rev}}' }
         knobs.rev = 'main'
         arms.base = {}
         arms.head.set = { rev = 'WORKTREE' }
         replay = { replicas = 2, rounds = 4, samples = 1, sample_time = '1ms', warmup = '1ms' }
         measure = { kind = 'python', path = '{{source.app}}', entry = 'speed:run' }",
    );
    let run = |path: &str| {
        app.0.oneknob(&["run", "study.toml", "--set", &format!("measure.env.PYTHONPATH='{path}'")])
    };
    for outside in ["app/src", "site-packages"] {
        let ran = run(app.0.path(outside).to_str().unwrap()).exits(3);
        ran.says("in place of its own src/fast/__init__.py").says("PYTHONPATH={{source.app}}/src");
    }
    run("{{source.app}}/src").exits(0);
}

#[test]
fn a_gate_passes_another_output_only_once_that_is_accepted() {
    let app = App::new(&[("work", "sleep 0.05; echo 42")]);
    app.write("work", "echo 41");
    let vs = |flags: &[&str]| {
        let rounds = ["vs", "--set", "replay.rounds=12"];
        app.oneknob(&[&rounds[..], flags, &["--", "sh", "work"]].concat())
    };
    for gate in [["--fail-beyond", "5%"], ["--set", "analysis.fail_if=['worse']"]] {
        vs(&gate).says("a variant's output is not its base's").says("--accept-output");
    }
    vs(&["--fail-beyond", "900%", "--accept-output"]).exits(0);
    vs(&["--fail-beyond", "900%"]).exits(5);
    app.oneknob(&["vs", "--accept-output"]).exits(2);
}

#[test]
fn a_build_may_not_read_the_checkout_in_place_of_its_own_tree() {
    let app = App::new(&[("cost", "BenchmarkA 1 100 ns/op\n")]);
    app.write("cost", "BenchmarkA 1 300 ns/op\n");
    let theirs = app.0.path("app/cost");
    let build = format!("cp '{}' built", theirs.display());
    for flags in [&["--build", &*build][..], &["--build", &*build, "--no-cache"]] {
        shell(&app, flags, "cat built").exits(3).says("app/cost in place of its own cost");
    }
    let both = format!("cat '{}' >/dev/null; cp cost built", theirs.display());
    shell(&app, &["--build", &both], "cat built").exits(0).says("+200.0%");
}
