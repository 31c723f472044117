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
    shell(&app, &[], &format!("cat '{}/same' cost", top.display())).exits(0).says("3.00×");
}

#[test]
fn a_library_or_program_that_was_built_elsewhere_is_refused() {
    let app = dearer_c_project("mine/");
    let build = "cc -shared -fPIC cost.c -o libcost.so; cc main.c -L. -lcost -Wl,-rpath,'$ORIGIN' -o app; cc main.c cost.c -o whole";
    app.sh(&format!("{build}; mkdir mine; mv libcost.so app mine; mv whole .."));
    let vs = |program: &str, libraries: &str| {
        let args = [&BRIEFLY[..], &["--build", build, "--", program]].concat();
        Ran::of(app.command("app", &args).env("LD_LIBRARY_PATH", app.0.path(libraries)))
    };
    vs("./app", "nowhere").exits(0).says("3.00×");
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
    shell(&app, &["--build", &both], "cat built").exits(0).says("3.00×");
}

const PRINTS_COST: &str = "#include <stdio.h>\nint cost(void);\nint main(void) { printf(\"BenchmarkA 1 %d ns/op\\n\", cost()); }";

/// A C project whose cost has been edited from 100 to 300.
fn dearer_c_project(ignored: &str) -> App {
    let cost = "int cost(void) { return 100; }";
    let app = App::new(&[("main.c", PRINTS_COST), ("cost.c", cost), (".gitignore", ignored)]);
    app.write("cost.c", &cost.replace("100", "300"));
    app
}

#[test]
fn a_program_that_the_builds_install_in_one_place_is_refused_every_time() {
    let app = dearer_c_project("");
    let installed = app.0.path("installed").display().to_string();
    for build in [
        format!("cc main.c cost.c -o '{installed}'"),
        format!("cc main.c cost.c -o made && mv made '{installed}'"),
    ] {
        for _ in 0..2 {
            let ran = shell(&app, &["--build", &build], &format!("'{installed}'"));
            ran.exits(3).says("installed, which another arm's build wrote");
        }
    }
}

#[test]
fn the_checkouts_own_build_is_refused_if_its_sources_were_edited() {
    let app = dearer_c_project("out/");
    app.sh("mkdir out; cc main.c cost.c -o out/tool");
    let vs = || {
        let path =
            format!("{}:{}", app.0.path("app/out").display(), std::env::var("PATH").unwrap());
        Ran::of(app.command("app", &[&BRIEFLY[..], &["--", "tool"]].concat()).env("PATH", path))
    };
    vs().exits(3).says("out/tool, which no arm built").says("cost.c");
    app.sh("git checkout -q cost.c; echo words >README");
    vs().exits(0);
}

#[test]
fn a_build_may_not_link_the_checkouts_archive_in_place_of_its_own() {
    let app = dearer_c_project("*.a\n*.o");
    let archive = "cc -c cost.c && ar rc libcost.a cost.o";
    app.sh(archive);
    let vs = |dir: &str| {
        shell(
            &app,
            &["--build", &format!("{archive} && cc main.c -L'{dir}' -lcost -o app")],
            "./app",
        )
    };
    vs(app.0.path("app").to_str().unwrap()).exits(3).says("in place of its own libcost.a");
    vs(".").exits(0).says("3.00×");
}

#[test]
fn an_installed_copy_of_an_edited_script_is_refused() {
    let app = App::new(&[("bin/tool", "#!/bin/sh\necho BenchmarkA 1 100 ns/op\n")]);
    app.sh(
        "chmod +x bin/tool; git commit -qam mode; cp bin/tool ..; sed -i.old s/100/300/ bin/tool",
    );
    let installed = format!("'{}'", app.0.path("tool").display());
    shell(&app, &[], &installed).exits(3).says("in place of its own bin/tool");
    shell(&app, &[], "bin/tool").exits(0).says("3.00×");
}

#[test]
fn an_installed_extension_module_is_refused_if_its_sources_were_edited() {
    let app = App::new(&[("src/fast/__init__.py", ""), ("lib.rs", "")]);
    app.write("lib.rs", "fn edited() {}");
    app.sh("for it in fast other; do mkdir -p ../site-packages/$it; cp /bin/sh ../site-packages/$it/_core.so; done");
    let vs = |package: &str| {
        let module = app.0.path(&format!("site-packages/{package}/_core.so"));
        shell(&app, &[], &format!(": <'{}'; echo BenchmarkA 1 1 ns/op", module.display()))
    };
    vs("fast").exits(3).says("_core.so, which no arm built").says("lib.rs");
    vs("other").exits(0);
}

#[test]
fn a_script_file_that_fails_before_a_pipe_does_not_pass() {
    let app = App::new(&[("work", "#!/bin/sh\ntrue | cat\necho BenchmarkA 1 1 ns/op\n")]);
    app.sh("chmod +x work; git commit -qam mode; sed -i.old s/true/false/ work");
    for command in [&["./work"][..], &["sh", "work"], &["env", "A=1", "sh", "-e", "work"]] {
        let gate = ["--set", "replay.rounds=12", "--fail-beyond", "5%", "--"];
        let ran = app.oneknob(&[&BRIEFLY[..], &gate, command].concat());
        ran.exits(5).says("a variant fails at the head of a pipe");
    }
}

#[test]
fn a_changed_last_line_counts_though_an_earlier_one_varies() {
    let work = "echo $$; seq 31; echo 42";
    let app = App::new(&[("work", work)]);
    app.write("work", &work.replace("42", "41"));
    let vs = ["vs", "--set", "replay.rounds=12", "--fail-beyond", "900%", "--", "sh", "work"];
    app.oneknob(&vs).exits(5).says("a variant's output is not its base's");
}

#[test]
fn a_generated_makefile_is_not_lent_and_a_written_one_is() {
    let makefile =
        "COST = 100\n-include config.mk\nbuilt:\n\techo BenchmarkA 1 $(COST) ns/op >built\n";
    let app = App::new(&[("Makefile", makefile), (".gitignore", "config.mk"), ("configure", "")]);
    app.write("config.mk", "COST = 700\n");
    app.write("README", "edited");
    shell(&app, &["--all", "--build", "make"], "cat built").exits(0).says("700 ns");
    app.write("configure", "echo COST = 700 >config.mk");
    shell(&app, &["--all", "--build", "make"], "cat built")
        .exits(0)
        .says("100 ns")
        .says("generated");
}

#[test]
fn a_build_beside_the_users_environment_can_still_use_that() {
    let app = App::new(&[("cost", "BenchmarkA 1 100 ns/op\n"), (".gitignore", ".venv")]);
    app.write("cost", "BenchmarkA 1 300 ns/op\n");
    app.sh("mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /bin/cat .venv/bin/show");
    let vs = ["--build", "cp cost built", "-o", "../out", "--", ".venv/bin/show", "built"];
    app.oneknob(&[&BRIEFLY[..], &vs].concat()).exits(0).says("3.00×");
    app.oneknob(&["audit", "../out"]).exits(0);
}

#[test]
fn data_that_is_installed_outside_is_refused() {
    let app = App::new(&[("share/cost", "BenchmarkA 1 100 ns/op\n")]);
    app.sh("cp share/cost ..");
    app.write("share/cost", "BenchmarkA 1 300 ns/op\n");
    let installed = format!("'{}'", app.0.path("cost").display());
    let read = format!("cat {installed}");
    shell(&app, &[], &read).exits(3).says("in place of its own share/cost");
    for _ in 0..2 {
        let ran = shell(&app, &["--build", &format!("cp share/cost {installed}")], &read);
        ran.exits(3).says("cost, which another arm's build wrote");
    }
}

#[test]
fn an_installed_package_counts_with_its_data_but_not_for_a_stub_or_a_vendored_copy() {
    let files = [
        "python/own/__init__.py",
        "python/own/n.json",
        "python/own/_vendor/dep/a.py",
        "tests/dep/a.py",
    ];
    let app = App::new(&files.map(|path| (path, "old")));
    files[1..].iter().for_each(|path| app.write(path, "new"));
    app.sh("echo fake >tests/dep/a.py; git commit -qm stub tests; echo faker >tests/dep/a.py");
    app.sh("mkdir ../site-packages; cd ../site-packages; mkdir own dep; printf old | tee own/n.json >dep/a.py");
    let vs = |file: &str| {
        let file = app.0.path(&format!("site-packages/{file}"));
        shell(&app, &[], &format!(": <'{}'; echo BenchmarkA 1 1 ns/op", file.display()))
    };
    vs("own/n.json").exits(3).says("in place of its own python/own/n.json");
    vs("dep/a.py").exits(0);
}

#[test]
fn a_wrapper_with_the_name_of_an_installed_script_is_no_copy_of_it() {
    let app = App::new(&[("bin/tool", "#!/bin/sh\nexec docker run tool\n")]);
    app.sh("chmod +x bin/tool; git commit -qam mode; sed -i.old 's/run/run --rm/' bin/tool");
    app.sh("printf '#!/bin/sh\\necho BenchmarkA 1 1 ns/op' >../tool; chmod +x ../tool");
    shell(&app, &[], &format!("'{}'", app.0.path("tool").display())).exits(0);
}

#[test]
fn a_build_may_not_take_an_installed_header_or_archive_for_its_edited_one() {
    let app = dearer_c_project("");
    app.sh("git show HEAD:cost.c | tee cost.h >../cost.h; git add cost.h; git commit -qm header");
    app.sh("cd ..; cc -x c -c cost.h -o cost.o; ar rc libcost.a cost.o");
    let vs = |build: &str, dir: &str| {
        shell(&app, &["--build", &build.replace("DIR", &format!("'{dir}'"))], "./app")
    };
    let outside = app.0.path("").display().to_string();
    let header = "echo '#include <cost.h>' | cat - main.c | cc -IDIR -x c - -o app";
    let archive = "cc -c cost.c && ar rc libcost.a cost.o && cc main.c -LDIR -lcost -o app";
    // Another version of a header that nobody edited is a dependency like any other.
    app.sh("echo >>../cost.h");
    vs(header, &outside).exits(0);
    app.sh("cp cost.c cost.h");
    for (build, file) in [(header, "cost.h"), (archive, "libcost.a")] {
        // The second time, the builds come from the cache.
        for _ in 0..2 {
            vs(build, &outside).exits(3).says(&format!("in place of its own {file}"));
        }
        vs(build, ".").exits(0).says("3.00×");
    }
}

#[test]
fn a_program_that_a_visit_compiles_into_a_shared_cache_is_refused() {
    let app = dearer_c_project("");
    let cached = app.0.path("cost").display().to_string();
    let script = format!("[ -e '{cached}' ] || cc main.c cost.c -o '{cached}'; '{cached}'");
    for _ in 0..2 {
        shell(&app, &[], &script).exits(3).says("cost, which no arm built");
    }
}

#[test]
fn the_checkouts_bundle_is_refused_if_its_sources_were_edited() {
    let app = App::new(&[("src/app.sh", "echo BenchmarkA 1 100 ns/op"), (".gitignore", "dist")]);
    app.sh("mkdir dist; cp src/app.sh dist/bundle.sh");
    app.write("run", &format!(". '{}'", app.0.path("app/dist/bundle.sh").display()));
    app.sh("git add run; git commit -qm run");
    app.write("README", "words");
    shell(&app, &[], ". ./run").exits(0);
    app.write("src/app.sh", "echo BenchmarkA 1 300 ns/op");
    shell(&app, &[], ". ./run").exits(3).says("bundle.sh, which no arm built").says("src/app.sh");
}

#[test]
fn settings_that_the_build_takes_from_a_file_of_credentials_are_asked_for() {
    let makefile = "-include .env\ncost:\n\techo BenchmarkA 1 1$(ZEROS) ns/op >$@\n";
    let app = App::new(&[("Makefile", makefile), (".gitignore", ".env")]);
    let vs = |build| shell(&app, &["--build", build], "cat cost");
    app.write(".env", "API_TOKEN=madeup123\nCOLOUR=red\n");
    vs("make").exits(0);
    app.write(".env", "API_TOKEN=madeup123\nZEROS=00\n");
    vs("make").exits(2).says("takes ZEROS from .env").never_says("madeup");
    vs("make ZEROS=00").exits(0).says("100");
}
