//! A side may not run the project's code as it was compiled and installed beforehand.

use crate::support::Ran;
use crate::vs::App;

const LIBRARY: &str = r#"#include <stdio.h>
int cost_of_one(void) { return 100; }
int cost_of_two(void) { return 2 * cost_of_one(); }
void cost_print(void) { printf("BenchmarkA 1 %d ns/op\n", cost_of_one()); }
"#;

fn vs(app: &App, build: &[&str], command: &[&str]) -> Ran {
    let briefly = ["--replicas", "1", "--set", "replay.rounds=2", "--format", "go"];
    app.vs(&[&briefly[..], build, &["--"], command].concat())
}

#[test]
fn a_library_or_program_with_the_projects_code_is_refused_though_no_side_builds_one() {
    let main = "void cost_print(void);\nint main(void) { cost_print(); }\n";
    let app = App::new(&[("Cost.c", LIBRARY), ("main.c", main), ("other.c", "")]);
    app.sh(
        "mkdir ../so ../a; cc -shared -fPIC Cost.c -o ../so/libcost.so; cc main.c Cost.c -o ../cost
            cc -c Cost.c -o ../cost.o; ar rc ../a/libcost.a ../cost.o",
    );
    let linked = |dir: &str| {
        let dir = app.0.path(dir).display().to_string();
        let build = format!("cc -g main.c -L'{dir}' -lcost -Wl,-rpath,'{dir}' -o app");
        vs(&app, &["--build", &build], &["./app"])
    };
    // An edit that the library has no part in leaves it a dependency like any other.
    app.write("other.c", "int other;");
    linked("so").exits(0);
    linked("a").exits(0);

    app.write("Cost.c", &LIBRARY.replace("100", "300"));
    linked("so").exits(3).says("libcost.so, which no arm built");
    linked("a").exits(3).says("in place of its own Cost.c");
    vs(&app, &[], &[app.0.path("cost").to_str().unwrap()]).exits(3).says("which no arm built");
    vs(&app, &["--build", "cc main.c Cost.c -o app"], &["./app"]).exits(0).says("3.00×");
}

#[test]
fn one_compiler_may_not_take_an_installed_header_while_another_takes_the_sides() {
    let main = "#include <stdio.h>\n#include <cost.h>\n\
                int main(void) { printf(\"BenchmarkA 1 %d ns/op\\n\", COST); }\n";
    let app = App::new(&[("cost.h", "#define COST 100\n"), ("main.c", main)]);
    app.sh("cp cost.h ..");
    app.write("cost.h", "#define COST 300\n");
    let build = format!("cc -I. -c main.c; cc -I'{}' main.c -o app", app.0.path("").display());
    vs(&app, &["--build", &build], &["./app"]).exits(3).says("in place of its own cost.h");
}

#[test]
fn python_code_may_not_stand_in_for_an_edited_extension_module() {
    let script = "print('BenchmarkA 1 100 ns/op')";
    let app = App::new(&[("run.py", script), ("_fast.c", "#include <Python.h>\n"), ("tool.c", "")]);
    // Only the script's being opened matters, so no interpreter is needed.
    let run = |build: &[&str]| vs(&app, build, &["sh", "-c", "cut -d\\' -f2 run.py"]);
    app.write("tool.c", "int unrelated;");
    run(&[]).exits(0);
    let apart = run(&["--build", "mkdir lib; cp tool.c lib/_fast.abi3.so"]);
    apart.exits(3).says("loaded no extension module").says("lib/_fast.abi3.so");
    run(&["--build", "cp tool.c _fast.abi3.so"]).exits(0);
    app.write("_fast.c", "#include <Python.h>\nint slower;");
    run(&[]).exits(3).says("loaded no extension module").says("build_ext -i");
    app.sh("printf '\\n#include \"k.h\"' >> _fast.c; touch k.h; git add -A; git commit -qm header");
    app.write("k.h", "int slower;");
    run(&["--build=true"]).exits(3).says("the change in k.h would not be timed");
}

#[test]
fn a_removed_dependency_may_not_come_from_the_environment() {
    let app = App::new(&[("run.py", "import quick"), ("other.py", ""), ("needs", "quick.py")]);
    app.sh("mkdir ../site-packages; touch ../site-packages/quick.py");
    app.write("needs", "none.py");
    let installed = app.0.path("site-packages/quick.py").display().to_string();
    let run = |script: &str| {
        let opens = format!("cat {script} quick.py || cat '{installed}'");
        let command = format!("({opens}) > /dev/null; echo BenchmarkA 1 100 ns/op");
        vs(&app, &["--build=xargs touch < needs"], &["sh", "-c", &command])
    };
    run("run.py").exits(3).says("only another arm's build installs quick");
    // The harness may need the package for itself.
    run("other.py").exits(0);
}

#[test]
fn a_change_of_what_is_compiled_or_installed_by_default_is_left_out() {
    let project = "project.dependencies = ['a']";
    let own =
        [("setup.py", "mypycify(all)"), ("pyproject.toml", project), (".python-version", "3")];
    let app = App::new(&[&[("run.py", "import a"), ("pk/__init__.py", "")][..], &own].concat());
    let after = |file: &str, text: &str| {
        app.sh("git checkout -q .");
        app.write(file, text);
        app.vs(&["--build=pip install -r none", "--print-manifest", "--", "./run.py"]).exits(0)
    };
    after("setup.py", "setup()").says("the edit of setup.py may change");
    after("pk/__init__.py", "a = 1").says("the edit of pk/__init__.py may change");
    after(".python-version", "4").says("version of Python,");
    for moved in ["project.optional-dependencies.fast = ['a']", "dependency-groups.dev = ['a']"] {
        after("pyproject.toml", moved).says("presence or version of a,");
    }
    after("pyproject.toml", &format!("{project}\ndependency-groups.dev = ['a']"))
        .never_says("of a,");
}

#[test]
fn a_change_of_dependencies_or_of_what_may_go_into_an_unbuilt_extension_is_left_out() {
    let names = ["run.py", "flags.py", "pk/__init__.py", "pk/n.inc", "README.md", "tests/a.c"];
    let own = [("setup.py", "setup(ext_modules=all)"), ("requirements/base.txt", "a==1\n")];
    let app = App::new(&[&names.map(|it| (it, ""))[..], &own].concat());
    app.sh("git init -q vendor; git -C vendor -c user.name=a -c user.email=a@a commit -qm 1 --allow-empty; \
            git add vendor; git commit -qm vendor");
    let after = |edit: &str, flags: &[&str]| {
        app.sh(&format!("git checkout -q .; {edit}"));
        app.vs(&[flags, &["--print-manifest", "--", "./run.py"]].concat()).exits(0)
    };
    for file in ["flags.py", "pk/n.inc", "setup.py"] {
        let edit = format!("echo >> {file}");
        after(&edit, &[]).says(&format!("extension module, which the edit of {file} may change"));
        after(&edit, &["--build=make"]).never_says("left_out");
    }
    after("echo | tee README.md pk/__init__.py tests/a.c; touch flags.py", &[])
        .never_says("left_out");
    // No build shows that it installs the very version that its side asks for.
    for (list, changed) in [("a==2", "a,"), ("", "a,"), ("a==1\nb<2", "b,")] {
        let edit = format!("echo '{list}' > requirements/base.txt");
        after(&edit, &["--build=pip install --target . ."]).says(&format!("version of {changed}"));
    }
    after("git rm -q requirements/base.txt", &["--build=make"]).says("version of a,");
    after("git reset -q --hard; touch notes.txt", &[]).never_says("extension module");
    after("ln -sf setup.py flags.py", &[]).says("the edit of flags.py may change");
    after("touch pk/added.c", &[]).says("the edit of pk/added.c may change");
    app.sh("rm pk/added.c");
    let newer = "git -C vendor -c user.name=a -c user.email=a@a commit -qm 2 --allow-empty";
    after(newer, &[]).says("vendor may change");
    after("git sparse-checkout set pk", &["--build=make"]).never_says("version of");
}
