//! What one build takes over from another: third-party code and objects, and never stale code.

mod ccache;
mod seeded;
mod settings;
mod third_party;

use crate::cache::command;
use crate::support::{Ran, Space, TWO_ARMS};

/// Both arms share one build of the directory `app`.
fn manifest(space: &Space, step: &str) {
    space.manifest(&format!(
        "pass_env = ['RUSTUP_HOME', 'RUSTUP_TOOLCHAIN']\n{TWO_ARMS}\
         [sources.app]\npath = 'app'\n\
         [measure]\ncommand = '{{{{step.build}}}}/app {{{{knob.k}}}}'\n\
         [env]\nCARGO_HOME = '@ROOT@/cargo'\nGOPATH = '@ROOT@/go'\nGOFLAGS = '-modcacherw'\n\
         CC = 'gcc'\nCGO_ENABLED = '1'\n\
         [steps.build]\nsource = 'app'\n{step}"
    ));
}

/// Builds into `out`, in place of any cohort there, with the cache in the directory `cache`.
fn build(space: &Space, out: &str, cache: &str, more: &[&str]) -> Ran {
    space.sh(&format!("rm -rf {out}; : > log"));
    let args = ["run", "study.toml", "--cache", "--until", "capture", "--out", out];
    Ran::of(command(space, &[&args, more].concat()).env("ONEKNOB_CACHE", space.path(cache)))
}

/// What the program prints as it was built, or in any layout.
fn printed(space: &Space, out: &str) -> String {
    space.sh(&format!("for app in {out}/steps/build/*/app; do $app 2>&1; done | sort -u | xargs"))
}

/// Makes a git repository with a package of cargo's, and returns the line that depends on it.
fn git_crate(space: &Space, name: &str, build_script: &str, library: &str) -> String {
    space.write(&format!("{name}/Cargo.toml"), package(name));
    space.write(&format!("{name}/build.rs"), build_script);
    space.write(&format!("{name}/src/lib.rs"), library);
    space.sh(&format!(
        "cd {name}; export GIT_CONFIG_GLOBAL=/dev/null; git init -q; git add -A
         git -c user.name=t -c user.email=t@t commit -qm first"
    ));
    format!("{name}.git = 'file://{}'\n", space.path(name).display())
}

fn package(name: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n")
}

/// A package whose `COST` is the number in the file that a variable names at its build.
fn reading_crate(space: &Space, name: &str, variable: &str) -> String {
    let script = format!(
        "fn main() {{ let [from, to] = [\"{variable}\", \"OUT_DIR\"].map(|it| std::env::var(it).unwrap());
         println!(\"cargo:rerun-if-changed=build.rs\"); std::fs::copy(from, to + \"/cost\").unwrap(); }}"
    );
    git_crate(
        space,
        name,
        &script,
        "pub const COST: u32 = include!(concat!(env!(\"OUT_DIR\"), \"/cost\"));",
    )
}

#[test]
fn intermediate_files_are_neither_kept_nor_carried_over() {
    let space = Space::new();
    manifest(
        &space,
        "incremental = 'objects'\nshell = 'mkdir objects; cp edit objects; cp edit app'",
    );
    for edit in ["one", "two"] {
        space.write("app/edit", edit);
        build(&space, "out", "cache", &[]).exits(0);
        assert_eq!(space.sh("cd out/steps/build/*; ls; cat app"), format!("app\nedit\n{edit}"));
    }
}

#[test]
fn each_arm_and_each_step_has_compile_caches_of_its_own() {
    let space = Space::new();
    let note = "echo $GOCACHE $NUMBA_CACHE_DIR $TORCHINDUCTOR_CACHE_DIR $TRITON_CACHE_DIR";
    space.manifest(&format!(
        "pass_env = ['GOCACHE', 'NUMBA_CACHE_DIR']\n{TWO_ARMS}\
         [steps.build]\nshell = '''for dir in $({note}); do mkdir $dir; done; : {{{{knob.k}}}}'''\n\
         [measure]\nshell = ': {{{{step.build}}}}; {note} >> @ROOT@/seen'\n[replay]\nrounds = 2\n"
    ));
    let mut run = space.command(&["run", "study.toml", "--jobs", "1", "--out", "out"]);
    Ran::of(run.env("GOCACHE", space.path("go")).env("NUMBA_CACHE_DIR", space.path("numba")))
        .exits(0);
    assert_eq!(space.sh("sort -u seen | wc -l; xargs -n 1 < seen | sort -u | wc -l"), "2\n8\n");
    assert_eq!(space.sh("awk '{ print length }' seen | sort -u | wc -l"), "1\n");
}
