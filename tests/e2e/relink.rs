//! `relink = true`: what is varied, what is said where nothing can be, and what the audit holds.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::support::{Space, TWO_ARMS};

const LIBRARY: &str = "
    __attribute__((noinline)) int one(int x) { return x + 1; }
    __attribute__((noinline)) int two(int x) { return one(x) * 2; }
    __attribute__((noinline)) int three(int x) { return two(x) + 3; }";
const MAIN: &str = r#"
    #include <stdio.h>
    int three(int);
    int main(int count, char **words) { return printf("%d\n", three(count)) < 0; }"#;
const PLAIN: &str = "cc -O1 main.c lib.c -o app";
const REPLICAS: usize = 3;

fn project() -> Space {
    let space = Space::new();
    space.write("app/lib.c", LIBRARY);
    space.write("app/main.c", MAIN);
    space
}

/// Both arms share the one build, and run `app` of each replica.
fn manifest(build: &str, more: &str) -> String {
    format!(
        "keep = 'all'\npass_env = ['CARGO_HOME', 'RUSTUP_HOME', 'RUSTUP_TOOLCHAIN']\n{TWO_ARMS}\
         [sources.app]\npath = 'app'\n\
         [measure]\ncommand = '{{{{step.build}}}}/app'\nenv.K = '{{{{knob.k}}}}'\n\
         [replay]\nreplicas = {REPLICAS}\nrounds = 6\n\
         [steps.build]\nsource = 'app'\nrelink = true\nshell = '''{build}'''\n{more}"
    )
}

fn layouts(space: &Space, cohort: &str) -> Vec<Value> {
    let lines = space.json_lines(&format!("{cohort}/tasks.jsonl"));
    let receipts = lines.into_iter().map(|line| line["task"]["receipt"].clone());
    let mut layouts: Vec<Value> = receipts.filter(|it| it["layout"].is_object()).collect();
    layouts.sort_by_key(|it| it["id"].to_string());
    layouts
}

fn directories(space: &Space) -> Vec<String> {
    layouts(space, "out").iter().map(|it| format!("out/{}", it["id"].as_str().unwrap())).collect()
}

/// The linker of each file whose symbols, as `nm` reads them, lie elsewhere in every replica.
fn varied(space: &Space) -> BTreeMap<String, String> {
    let mut seen: BTreeMap<(String, String), BTreeSet<String>> = BTreeMap::new();
    for (layout, dir) in layouts(space, "out").iter().zip(directories(space)) {
        for file in layout["layout"]["varied"].as_array().unwrap() {
            let [path, linker] =
                ["path", "linker"].map(|key| file[key].as_str().unwrap().to_owned());
            let symbols = space.sh(&format!("nm '{dir}/{path}' | grep -i ' t '"));
            seen.entry((path, linker)).or_default().insert(symbols);
        }
    }
    assert!(seen.values().all(|tables| tables.len() == REPLICAS), "{seen:?}");
    seen.into_keys().collect()
}

/// Runs the study, and returns its warnings about layouts.
fn cautions(space: &Space, build: &str, more: &str) -> Vec<String> {
    space.run(&manifest(build, more)).exits(0);
    let results = space.json("out/results.json");
    let warnings = results["warnings"].as_array().unwrap().iter();
    warnings.filter(|it| it["kind"] == "layout_not_varied").map(Value::to_string).collect()
}

/// Builds, and demands that nothing was varied, and that one warning says why and what to do.
fn cannot_relink(space: &Space, build: &str, why: &str, remedy: &str) {
    let said = cautions(space, build, "");
    assert!(matches!(&said[..], [it] if it.contains(why) && it.contains(remedy)), "{said:?}");
    assert_eq!(varied(space), BTreeMap::new(), "{build}");
}

/// Builds, and demands that exactly these files were varied, with no complaint.
fn relinks(space: &Space, build: &str, linker: &str, paths: &[&str]) {
    assert_eq!(cautions(space, build, ""), [""; 0]);
    let expected = paths.iter().map(|path| (path.to_string(), linker.to_owned()));
    assert_eq!(varied(space), expected.collect());
}

fn all_print(space: &Space, program: &str, expected: &str) {
    for dir in directories(space) {
        assert_eq!(space.sh(&format!("{dir}/{program}")), expected, "{dir}/{program}");
    }
}

#[test]
fn programs_are_varied_however_they_were_linked() {
    let space = project();
    let build = "cc -O1 -c lib.c; ar rcT thin.a lib.o; ar rc libfat.a lib.o
        cc -O1 main.c thin.a -o a.out; mv a.out app
        cc -O2 -g main.c -L. -lfat -o a.out; mv a.out stripped; strip stripped
        echo main.c lib.c > words; cc -O2 -s -flto @words -o lto
        cc -O1 -static main.c lib.o -o static
        rm *.a *.o";
    let programs = ["app", "lto", "static", "stripped"];
    relinks(&space, build, "GNU ld", &programs);
    programs.iter().for_each(|program| all_print(&space, program, "7\n"));
    let order = |dir: &String| space.sh(&format!("nm -n {dir}/static | grep -i ' t ' | cut -c20-"));
    let orders: BTreeSet<String> = directories(&space).iter().map(order).collect();
    assert_eq!(orders.len(), REPLICAS, "functions change places, and are not only shifted");
    let inode = |dir: &String| space.path(&format!("{dir}/main.c")).metadata().unwrap().ino();
    assert_eq!(directories(&space).iter().map(inode).collect::<BTreeSet<_>>().len(), 1);
}

#[test]
fn a_program_loads_its_own_replicas_library() {
    let space = project();
    let build = r#"cc -O1 -shared -fPIC lib.c -o libl.so
        cc main.c -L. -ll -Wl,-rpath,"$PWD" -o app
        cc main.c "$PWD/libl.so" -o by-path
        cc -O1 main.c -L. -ll '-Wl,-rpath,$ORIGIN' -o by-origin
        printf '#!/bin/sh\nexec %s/app\n' "$PWD" > wrapper; chmod +x wrapper; ln -s "$PWD/app" link"#;
    relinks(&space, build, "GNU ld", &["app", "by-origin", "by-path", "libl.so"]);
    for dir in directories(&space) {
        for program in ["app", "by-path", "by-origin", "wrapper", "link"] {
            let loaded =
                space.sh(&format!("LD_DEBUG=libs {dir}/{program} 2>&1 | grep 'init.*libl'"));
            assert!(loaded.contains(&format!("{dir}/libl.so")), "{program} of {dir}: {loaded}");
        }
    }
}

#[test]
fn a_library_of_another_step_is_that_of_the_same_replica() {
    let space = project();
    let build = "cc main.c -L{{step.lib}} -ll -Wl,-rpath,{{step.lib}} -o app";
    let more =
        "[steps.lib]\nsource = 'app'\nrelink = true\nshell = 'cc -shared -fPIC lib.c -o libl.so'";
    assert_eq!(cautions(&space, build, more), [""; 0]);
    let (programs, libraries): (Vec<_>, Vec<_>) =
        directories(&space).into_iter().partition(|dir| dir.contains("/build/"));
    let loaded = |dir: &String| {
        let listing = space.sh(&format!("ldd {dir}/app"));
        libraries.iter().find(|it| listing.contains(&format!("{it}/libl.so"))).unwrap()
    };
    assert_eq!(programs.iter().map(loaded).collect::<BTreeSet<_>>().len(), REPLICAS);
}

#[test]
fn what_cannot_be_varied_is_said_with_its_linker_and_a_remedy() {
    let unseen = "env -u COMPILER_PATH -u CCC_OVERRIDE_OPTIONS";
    for (build, why, remedy) in [
        (
            format!("{unseen} {PLAIN}"),
            "no link by GNU ld that made it was seen",
            "through gcc or clang",
        ),
        (
            format!("{PLAIN}; echo payload >> app"),
            "something was added to what GNU ld wrote",
            "later step",
        ),
        (
            format!("{unseen} cc -c main.c lib.c; cc main.o lib.o -o app"),
            "GNU ld was given no function in a section of its own",
            "-ffunction-sections",
        ),
        (
            // The script names an input that the record does not know of.
            "cc -c lib.c; echo 'INPUT(lib.o)' > more.ld; cc main.c more.ld -o app".to_owned(),
            "when its link was replayed, GNU ld exited with code 1",
            "no linker script of your own",
        ),
        (
            "echo '#!/bin/sh' > app; chmod +x app".to_owned(),
            "it linked no ELF program",
            "`outputs`",
        ),
    ] {
        cannot_relink(&project(), &build, why, remedy);
    }
}

#[test]
fn a_replay_that_gives_another_program_is_not_used() {
    let space = project();
    // This object is not copied, since its place is that of a toolchain's files.
    let build = "mkdir -p @ROOT@/sysroot; cc -c lib.c -o @ROOT@/sysroot/lib.o
        cc main.c @ROOT@/sysroot/lib.o -o app
        sed 's/+ 3/+ 4/' lib.c | cc -c -xc - -o @ROOT@/sysroot/lib.o";
    cannot_relink(&space, build, "GNU ld made another program", "run the step again");
    all_print(&space, "app", "7\n");
}

#[test]
fn layouts_come_out_the_same_from_a_reused_step_a_pack_and_a_resumed_run() {
    let space = project();
    space.run(&manifest(PLAIN, "")).exits(0);
    space.oneknob(&["pack", "out", "--out", "out.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "out.tar.zst", "--out", "unpacked"]).exits(0);
    let packed = zstd::decode_all(std::fs::File::open(space.path("out.tar.zst")).unwrap()).unwrap();
    assert_eq!(memchr::memmem::find_iter(&packed, LIBRARY).count(), 1, "a file is packed once");
    space.oneknob(&["rerun", "unpacked", "--out", "again"]).exits(0);
    // With a space, its directory cannot hold the stand-ins.
    space.oneknob(&["run", "study.toml", "--out", "a b", "--until", "capture"]).exits(0);
    space.oneknob(&["resume", "a b"]).exits(0);
    space.oneknob(&["run", "study.toml", "--out", "reused", "--reuse", "out"]).exits(0);
    assert!(space.read("reused/tasks.jsonl").contains("reused_from"));
    let made = |cohort| {
        let layouts = layouts(&space, cohort).into_iter();
        layouts
            .map(|it| (it["sha256"].clone(), it["layout"]["varied"][0]["path"].clone()))
            .collect::<Vec<_>>()
    };
    assert!(made("out").len() == REPLICAS && made("out").iter().all(|(_, path)| path == "app"));
    for cohort in ["again", "a b", "reused"] {
        assert_eq!(made(cohort), made("out"), "{cohort}");
    }
}

#[test]
fn each_layout_has_its_own_scratch_paths() {
    let space = project();
    let build = format!("{PLAIN}; mkdir tmp; echo first > tmp/log");
    let more = "scratch = ['tmp']\n[steps.use]\n\
                shell = 'cd {{step.build}}/tmp; echo next >> log; test $(wc -l < log) = 2'";
    space.run(&manifest(&build, more)).exits(0);
    assert!(directories(&space).iter().all(|dir| !space.path(dir).join("tmp").exists()));
}

#[test]
fn a_write_into_a_layout_fails_the_run() {
    for (edit, path) in
        [("chmod u+w lib.c; echo >> lib.c", "lib.c"), ("rm -f main.c; echo > main.c", "main.c")]
    {
        let more =
            format!("[steps.spoil]\nshell = ': {{{{replica}}}}; cd {{{{step.build}}}}; {edit}'");
        let ran = project().run(&manifest(PLAIN, &more));
        assert!(matches!(ran.code, Some(3 | 4)), "{ran:?}");
        ran.says(&format!("{path} was changed under the run"));
    }
}

#[test]
fn the_audit_reads_the_addresses_itself() {
    let space = project();
    space.run(&manifest(PLAIN, "")).exits(0);
    let drills = space.json("out/audit.json")["drills"].as_array().unwrap().clone();
    let drill = drills.iter().find(|it| it["name"] == "unmoved layout").unwrap();
    assert_eq!(drill["outcome"], "rejected");

    let (honest, layouts) = (space.read("out/tasks.jsonl"), layouts(&space, "out"));
    let addresses = |n: usize| layouts[n]["layout"]["varied"][0]["addresses"].as_str().unwrap();
    let all_alike = honest.replace(addresses(1), addresses(0)).replace(addresses(2), addresses(0));
    for (forged, complaint) in [
        (all_alike, "has the same addresses in every layout"),
        (honest.replace(addresses(1), addresses(0)), "do not lie where it says"),
        (honest.replace("\"moved\":", "\"moved\":1"), "functions of its app that moved"),
        (
            honest.replace("[{\"path\":\"app\",\"linker\"", "[{\"path\":\"lib.c\",\"linker\""),
            "does not say why",
        ),
    ] {
        space.write("out/tasks.jsonl", forged);
        space.oneknob(&["audit", "out"]).exits(4).says(complaint);
    }
}

#[test]
fn cargo_is_relinked_with_its_own_linker_and_flags() {
    let space = Space::new();
    let package = "[package]\nname = 'app'\nedition = '2021'\n[profile.release]\nstrip = true\n";
    space.write("app/Cargo.toml", package);
    space.write("app/build.rs", "fn main() {}");
    space.write("app/.cargo/config.toml", "build.rustflags = ['--cfg=own']");
    space.write("app/src/main.rs", "fn main() { println!(\"{}\", cfg!(own)); }");
    let build =
        "cargo build --release --offline; mv target/release/app .; rm -r target/release/deps";
    assert_eq!(cautions(&space, build, ""), [""; 0]);
    assert_eq!(Vec::from_iter(varied(&space).into_keys()), ["app"]);
    all_print(&space, "app", "true\n");
}

#[test]
#[ignore = "needs clang and lld"]
fn the_patches_of_an_arm_linker_for_errata_are_no_lost_functions() {
    let space = Space::new();
    let function = |n| format!("long v{n}; long read{n}(long *at) {{ return *at + v{n}; }}\n");
    let functions = String::from_iter((0..1500).map(function));
    space.write("app/app.c", functions + "void _start(void) {}\n");
    let build = "clang --target=aarch64-linux-gnu -O2 -nostdlib -static -fuse-ld=lld \
                 -Wl,--fix-cortex-a53-843419 app.c -o app; grep -q CortexA53843419 app";
    space.manifest(&manifest(build, "outputs = ['app']"));
    space.oneknob(&["run", "study.toml", "--until", "capture", "--out", "out"]).exits(0);
    let varied = layouts(&space, "out").into_iter().map(|it| it["layout"]["varied"][0].clone());
    assert_eq!(varied.filter(|file| file["path"] == "app").count(), REPLICAS);
}

#[test]
#[ignore = "needs clang, lld, g++, gold, CMake and ccache"]
fn other_compilers_linkers_and_build_tools() {
    let space = project();
    let build = "clang -Werror -O1 -fuse-ld=lld -flto=thin main.c lib.c -o app
        cc -O1 -fuse-ld=lld -Wl,--gc-sections,--icf=all -s main.c lib.c -o gcc";
    relinks(&space, build, "lld", &["app", "gcc"]);
    all_print(&space, "gcc", "7\n");

    let space = project();
    let throws = "#include <cstdio>\nint main() { try { throw 7; } catch (int n) { printf(\"%d\\n\", n); } }";
    space.write("app/throws.cc", throws);
    space.write(
        "app/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.14)\nproject(app C)\n\
         add_library(l SHARED lib.c)\nadd_executable(app main.c)\ntarget_link_libraries(app l)\n\
         set_target_properties(app PROPERTIES INSTALL_RPATH $ORIGIN)\ninstall(TARGETS app l DESTINATION .)",
    );
    let build = "export CCACHE_DIR=@ROOT@/ccache; g++ -O2 throws.cc -o throws
        CC=clang cmake -B b -DCMAKE_INSTALL_PREFIX=. -DCMAKE_C_COMPILER_LAUNCHER=ccache
        cmake --build b; cmake --install b; rm b/libl.so";
    relinks(&space, build, "GNU ld", &["app", "b/app", "libl.so", "throws"]);
    all_print(&space, "app", "7\n");
    all_print(&space, "throws", "7\n");

    cannot_relink(&project(), &format!("{PLAIN} -fuse-ld=gold"), "gold cannot", "-fuse-ld=bfd");
}

#[test]
#[ignore = "needs Go 1.23"]
fn go_is_relinked_with_its_own_flags() {
    let space = Space::new();
    space.write("app/go.mod", "module app\ngo 1.23\n");
    space.write("app/main.go", "package main\nvar own string\nfunc main() { println(own) }\n");
    let build =
        "GOCACHE=$TMPDIR/cache go build -buildvcs=false -ldflags='-s -X main.own=yes' -o app";
    relinks(&space, build, "Go's linker", &["app"]);
    all_print(&space, "app 2>&1", "yes\n");
}

#[test]
fn the_build_s_own_layout_gets_a_note_only_if_it_stands_out_in_every_round() {
    let with_rounds_as_built = |slow_if: &str| {
        let space = Space::new();
        space.write("app/main.c", "int f(void) { return 0; } int main(void) { return f(); }");
        let script = format!(
            "n=$(cat @ROOT@/n || echo 0); t=100; {{{{step.build}}}}/main
            if [ $ONEKNOB_STAGE{{{{knob.k}}}} = as_builtb ]; then echo $((n + 1)) > @ROOT@/n; t=$(({slow_if} ? 150 : 90)); fi
            echo BenchmarkF 1 $t ns/op"
        );
        let study = format!(
            "{}[sources.app]\npath = 'app'\n[steps.build]\nsource = 'app'\ncommand = 'cc main.c -o main'
            relink = true\n[replay]\nreplicas = 6\nrounds = 12
            [measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'scripted'\nshell = '''{script}'''",
            crate::support::TWO_ARMS
        );
        let ran = space.run(&study).exits(0);
        assert!(space.comparison()["as_built"].as_f64() > Some(1.1));
        ran
    };
    with_rounds_as_built("1").says("as built, on reads +50.0%");
    with_rounds_as_built("n != 3").never_says("Code layout");
}
