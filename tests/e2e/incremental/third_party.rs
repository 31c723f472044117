//! Pinned packages and standard libraries are compiled once, and the project's own every time.

use super::{build, git_crate, manifest, package, printed};
use crate::support::Space;

/// As CI restores it: with new inodes and times, in another directory, and with nothing downloaded.
fn restore_from_tar(space: &Space) {
    space.sh("tar -cf cache.tar -C cache .; rm -rf cache cargo go out
         mkdir restored; tar -xmf cache.tar -C restored");
}

#[test]
fn cargo_compiles_a_pinned_package_once_and_it_finds_its_files_in_each_cohort() {
    let space = Space::new();
    let script = r#"fn main() { println!("cargo:rerun-if-changed=build.rs");
        std::fs::write(std::env::var("OUT_DIR").unwrap() + "/data", "data").unwrap(); }"#;
    let library = r#"pub fn data() -> String {
        std::fs::read_to_string(concat!(env!("OUT_DIR"), "/data")).unwrap() }"#;
    let pinned = git_crate(&space, "pinned", script, library);
    space.write("app/local/Cargo.toml", package("local"));
    space.write("app/local/src/lib.rs", "");
    let dependencies = format!("[workspace]\n[dependencies]\nlocal.path = 'local'\n{pinned}");
    space.write("app/Cargo.toml", package("app") + &dependencies);
    manifest(
        &space,
        "incremental = '*'\nrelink = true\n\
         shell = 'mkdir target; cargo build 2>> @ROOT@/log; mv target/debug/app .; rm target/debug/deps/app-*'\n\
         [replay]\nreplicas = 2",
    );
    let compiled = |edit: u32, out: &str, cache: &str| {
        let main = format!("fn main() {{ println!(\"{{}} {edit}\", pinned::data()); }}");
        space.write("app/src/main.rs", main);
        space.sh("rm -rf out new");
        build(&space, out, cache, &[]).exits(0).never_says("not cached");
        assert_eq!(printed(&space, out), format!("data {edit}\n"));
        assert!(!space.read(&format!("{out}/tasks.jsonl")).contains("layout_not_varied"));
        space.sh("awk '/Compiling/ { print $2 }' log | sort | xargs")
    };
    assert_eq!(compiled(1, "out", "cache"), "app local pinned\n");
    assert_eq!(compiled(2, "new", "cache"), "app local\n");
    restore_from_tar(&space);
    assert_eq!(compiled(3, "out", "restored"), "app local\n");
    space.sh("for file in restored/*/carryovers/*/files/*; do echo >> $file; done");
    assert_eq!(compiled(4, "out", "restored"), "app local pinned\n");
    assert_eq!(compiled(5, "out", "restored"), "app local\n");
}

#[test]
fn a_vendored_package_is_the_projects_own() {
    let space = Space::new();
    space.write("app/Cargo.toml", package("app") + "[workspace]\n[dependencies]\ndep = '1'\n");
    space.write("app/src/main.rs", "fn main() { println!(\"{}\", dep::COST); }");
    space.write(
        "app/.cargo/config.toml",
        "source.crates-io.replace-with = 'own'\nsource.own.directory = 'vendor'\n",
    );
    space.write("app/vendor/dep/Cargo.toml", package("dep"));
    space.write("app/vendor/dep/.cargo-checksum.json", r#"{"files": {}}"#);
    manifest(
        &space,
        "incremental = 'target'\nshell = 'cargo build --offline; cp target/debug/app .'",
    );
    for cost in [1, 2] {
        space.write("app/vendor/dep/src/lib.rs", format!("pub const COST: u32 = {cost};"));
        build(&space, "out", "cache", &[]).exits(0);
        assert_eq!(printed(&space, "out"), format!("{cost}\n"));
    }
}

#[test]
#[ignore = "needs Go and Python"]
fn go_compiles_the_standard_library_and_a_module_once() {
    let space = Space::new();
    let module = "example.test/dep@v1.0.0";
    space.write(&format!("{module}/go.mod"), "module example.test/dep\n");
    space.write(
        &format!("{module}/dep.go"),
        "package dep\n\nfunc Name() string { return \"dep\" }\n",
    );
    space.write("proxy/example.test/dep/@v/v1.0.0.mod", "module example.test/dep\n");
    space.sh(&format!(
        "python3 -c \"import sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w') as it: [it.write(path) for path in sys.argv[2:]]\" \
         proxy/example.test/dep/@v/v1.0.0.zip {module}/*"
    ));
    space.write("app/go.mod", "module app\n\ngo 1.21\n\nrequire example.test/dep v1.0.0\n");
    space.write("app/own/own.go", "package own\n");
    manifest(
        &space,
        "incremental = '.gocache'\nenv.GOPROXY = 'file://@ROOT@/proxy'\nenv.GOSUMDB = 'off'\n\
         shell = 'export GOCACHE=$PWD/.gocache; go build -mod=mod -trimpath -buildvcs=false -v -o app 2>> @ROOT@/log'",
    );
    let compiled = |edit: u32, cache: &str| {
        let imports = "import \"example.test/dep\"\nimport _ \"app/own\"";
        let main =
            format!("package main\n{imports}\nfunc main() {{ println(dep.Name(), {edit}) }}\n");
        space.write("app/main.go", main);
        build(&space, "out", cache, &[]).exits(0).never_says("not cached");
        assert_eq!(printed(&space, "out"), format!("dep {edit}\n"));
        space.sh("grep -v downloading log | sort | xargs")
    };
    let first = compiled(1, "cache");
    assert!(first.contains(" runtime") && first.contains(" example.test/dep "), "{first}");
    assert_eq!(compiled(2, "cache"), "app app/own\n");
    restore_from_tar(&space);
    assert_eq!(compiled(3, "restored"), "app app/own\n");
}
