//! Builds in a warm directory: quick after an edit, and never with stale code or another side's.

use std::process::Stdio;

use crate::cache::{capture, command, receipts};
use crate::support::{Ran, Space, is_alive, wait_until};

/// The arms `base` and `head` build the directories of those names, and run `app`.
fn manifest(space: &Space, step: &str) {
    space.manifest(&format!(
        "knobs.side = 'base'\narms.base = {{}}\narms.head.set = {{ side = 'head' }}\n\
         sources.app.path = '{{{{knob.side}}}}'\nmeasure.command = '{{{{step.build}}}}/app'\n\
         [steps.build]\nsource = 'app'\n{step}"
    ));
}

/// What each side's program prints, in alphabetical order, with the cache out of its reach.
fn printed(space: &Space, out: &str) -> String {
    space.sh(&format!(
        "mv cache away; for app in {out}/steps/build/*/app; do $app; done | sort | xargs; mv away cache"
    ))
}

/// Goes by times as make does, and like many a Makefile knows nothing of headers.
const BUILD: &str = r#"incremental = "*"
shell = '''
. ./flags
for c in *.c; do
  o=${c%.c}.o
  [ $o -nt $c ] || { echo $c >> @ROOT@/log; echo cut > $o; sh @ROOT@/hook; cc $FLAGS -DDIR="\"$PWD\"" -c $c; }
done
cc *.o -o app
'''"#;

fn c_project() -> Space {
    let space = Space::new();
    let hang = "[ -e @/pid ] || { echo $$ > @/p; mv @/p @/pid; sleep 300; }";
    space.write("hook", hang.replace('@', space.root().to_str().unwrap()));
    space.write("pid", "");
    space.write("base/flags", "FLAGS=-DEXTRA=0\n");
    space.write("base/scale.h", "#define SCALE 1\n");
    space.write("base/side", "base\n");
    space.write("base/cost.c", "#include \"scale.h\"\nint cost(void) { return 1 * SCALE; }\n");
    space.write(
        "base/main.c",
        "#include <stdio.h>\nint cost(void);\nint main(void) {\n  char side[9];\n  \
         if (fscanf(fopen(DIR \"/side\", \"r\"), \"%8s\", side) != 1) return 1;\n  \
         printf(\"%s=%d\\n\", side, cost() + EXTRA);\n}\n",
    );
    space.sh("cp -r base head; echo head > head/side");
    manifest(&space, BUILD);
    capture(&space, "first", &[]).exits(0);
    assert_eq!(space.read("log"), "cost.c\nmain.c\n");
    assert_eq!(printed(&space, "first"), "base=1 head=1\n");
    space
}

/// Sets the head's cost, and dates the file far back.
fn set_cost(space: &Space, cost: &str) {
    space.sh(&format!("sed 's/return 1/return {cost}/' base/cost.c > head/cost.c; touch -t 200001010000 head/cost.c"));
}

#[test]
fn an_edit_compiles_one_file_and_each_side_finds_its_own_data() {
    let space = c_project();
    set_cost(&space, "2");
    capture(&space, "a-much-longer-name", &[]).exits(0);
    assert_eq!(space.read("log"), "cost.c\n");
    space.sh("rm -rf first");
    assert_eq!(printed(&space, "a-much-longer-name"), "base=1 head=2\n");

    // The edit is undone, beside one that nothing compiles.
    set_cost(&space, "1");
    space.write("head/side", "later\n");
    capture(&space, "undone", &[]).exits(0);
    assert_eq!(printed(&space, "undone"), "base=1 later=1\n");
    assert_eq!(printed(&space, "a-much-longer-name"), "base=1 head=2\n");

    space.write("head/side", "last\n");
    capture(&space, "idle", &[]).exits(0);
    assert_eq!(space.read("log"), "");
    let tools = |out| receipts(&space, out).into_iter().map(|it| it["tools"].clone());
    assert!(tools("idle").eq(tools("undone")), "the compilers of earlier builds count");
}

#[test]
fn what_the_rules_would_miss_is_built_from_nothing() {
    let space = c_project();
    let after = |out: &str, edit: &str, reason: &str, expected: &str| {
        space.sh(edit);
        capture(&space, out, &[]).exits(0).says("built from nothing").says(reason);
        assert_eq!(printed(&space, out), format!("base=1 head={expected}\n"));
    };
    after("header", "echo '#define SCALE 5' > head/scale.h", "scale.h has changed", "5");
    after("flags", "echo FLAGS=-DEXTRA=10 > head/flags", "flags, which", "15");
    after(
        "renamed",
        "rm head/cost.c; echo 'int cost(void) { return 7; }' > head/new.c",
        "removed",
        "17",
    );
    after(
        "damaged",
        "echo >> head/new.c; echo junk > $(echo cache/*/warm/*/Z*/main.o)",
        "altered",
        "17",
    );
}

#[test]
fn a_failed_or_killed_build_leaves_nothing_that_is_trusted() {
    let space = c_project();
    set_cost(&space, "not C");
    capture(&space, "failed", &[]).exits(3);
    set_cost(&space, "2");
    capture(&space, "mended", &[]).exits(0);
    assert_eq!(printed(&space, "mended"), "base=1 head=2\n");

    // The hook runs while a half-written object is newer than its source.
    set_cost(&space, "4");
    space.sh("rm pid");
    let args = ["run", "study.toml", "--cache", "--out", "killed"];
    let mut run = command(&space, &args).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the build hangs", || space.path("pid").exists());
    run.kill().and_then(|()| run.wait()).unwrap();
    capture(&space, "after", &[]).exits(0);
    assert!(!is_alive(&space.read("pid")));
    assert_eq!(printed(&space, "after"), "base=1 head=4\n");
}

#[test]
fn cargo_compiles_a_dependency_once_for_both_sides_and_all_edits() {
    let space = Space::new();
    let package =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    space.write("dep/Cargo.toml", package("dep"));
    space.write("dep/src/lib.rs", "pub fn one() -> u32 { 1 }\n");
    let dependency =
        format!("[dependencies]\ndep.path = '{}'\n[workspace]\n", space.path("dep").display());
    space.write("base/Cargo.toml", package("app") + &dependency);
    let main = |cost: u32| {
        format!(
            "fn main() {{\n    let side = std::fs::read_to_string(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/side\"));\n    \
             println!(\"{{}}={{}}\", side.unwrap(), dep::one() * {cost});\n}}\n"
        )
    };
    space.write("base/src/main.rs", main(1));
    space.sh("cp -r base head; printf base > base/side; printf head > head/side");
    let step = "incremental = 'target'\nshell = 'cargo build --offline 2>> @ROOT@/log; cp target/debug/app .'";
    manifest(&space, step);
    let toolchain = ["--set", "pass_env=['CARGO_HOME', 'RUSTUP_HOME', 'RUSTUP_TOOLCHAIN']"];
    let compiled = |out: &str| -> (Ran, [usize; 2]) {
        let ran = capture(&space, out, &toolchain).exits(0);
        let log = space.read("log");
        (ran, ["dep", "app"].map(|name| log.matches(&format!("Compiling {name} ")).count()))
    };
    assert_eq!(compiled("first").1, [1, 1]);
    space.write("head/src/main.rs", main(2));
    assert_eq!(compiled("edited").1, [0, 1]);
    assert_eq!(printed(&space, "edited"), "base=1 head=2\n");
    assert_eq!(space.sh("ls edited/steps/build/* | grep -c -e Cargo.lock -e target"), "2\n");

    space.write("dep/src/lib.rs", "pub fn one() -> u32 { 3 }\n");
    compiled("dependency").0.says("lib.rs, which it read, has changed");
    assert_eq!(printed(&space, "dependency"), "base=3 head=6\n");
}

#[test]
fn layouts_of_a_warm_build_are_cached_and_find_their_own_data() {
    let space = c_project();
    manifest(&space, &format!("relink = true\n{BUILD}"));
    let layouts = |out: &str| {
        capture(&space, out, &["--set", "replay.replicas=2"]).exits(0);
        space.sh("rm -rf first");
        let hits = receipts(&space, out).iter().filter(|it| it["from_cache"].is_string()).count();
        (hits, printed(&space, out))
    };
    let both = |head: &str| format!("base=1 base=1 base=1 head={head} head={head} head={head}\n");
    assert_eq!(layouts("first2"), (0, both("1")));
    space.sh("rm -rf first2");
    assert_eq!(layouts("a-much-longer-name"), (6, both("1")));
    set_cost(&space, "2");
    assert_eq!(layouts("edited"), (3, both("2")));
    assert_eq!(space.read("log"), "cost.c\n");
}
