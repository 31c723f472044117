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
    let app = App::new(&[("run.py", script), ("tool.c", ""), ("setup.py", "setup()")]);
    // Only the script's being opened matters, so no interpreter is needed.
    let run = |build: &[&str]| vs(&app, build, &["sh", "-c", "cut -d\\' -f2 run.py"]);
    app.write("tool.c", "int unrelated;");
    app.write("setup.py", "setup(version='2')");
    run(&[]).exits(0);

    app.write("_fast.c", "#include <Python.h>\n");
    app.write("setup.py", "setup(ext_modules=all)");
    app.sh("git add -A; git commit -qm extension");
    let in_place = ["--build", "touch _fast.so"];
    for (file, is_direct) in [("_fast.c", true), ("tool.c", false), ("setup.py", false)] {
        app.sh(&format!("git checkout -q .; echo >> {file}"));
        run(&[]).exits(3).says("loaded no extension module").says(file).says("build_ext -i");
        run(&in_place).exits(if is_direct { 3 } else { 0 });
    }
}

#[test]
fn a_build_that_installs_packages_must_install_each_whose_version_differs() {
    let script = "#!/bin/sh\necho 'BenchmarkA 1 100 ns/op'";
    let app = App::new(&[("run.py", script), ("requirements/base.txt", "a.b==1")]);
    app.sh("chmod +x run.py; git commit -qam program");
    app.write("requirements/base.txt", "a.b==2");
    let after = |build: &str| vs(&app, &["--build", build], &["./run.py"]);
    let unmeasured = "the change in the version of a-b";
    after(": pip install cython").exits(0).says(unmeasured);
    after(": pip install --no-deps --target . .").exits(3).says("different versions of a-b");
    after(": pip install --target . .; mkdir A_b-2.dist-info").exits(0).never_says(unmeasured);
}
