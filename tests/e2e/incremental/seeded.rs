//! After random changes, a cached build keeps the same bytes as one from nothing, or fails as it does.
//!
//! `ONEKNOB_SEED` and `ONEKNOB_ROUNDS` give other and longer sequences.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{build, manifest, package, reading_crate};
use crate::support::Space;

/// Files that can stand in for each other, of which the first is there at the start. In their text,
/// `@` becomes a number and `%` a name.
type Group = (&'static [&'static str], &'static str);

/// The text of each file that may change.
type Files = BTreeMap<&'static str, String>;

struct Changes {
    random: TestRng,
    made: u32,
}

impl Changes {
    fn pick<T: Copy>(&mut self, among: &[T]) -> Option<T> {
        let index = self.random.next_u32() as usize % among.len().max(1);
        among.get(index).copied()
    }

    /// Texts have one length, so that only their bytes tell them apart.
    fn text(&mut self, template: &str) -> String {
        self.made += 1;
        let number = (100 + self.made % 900).to_string();
        template.replace('@', &number).replace('%', &format!("n{number}"))
    }

    /// Edits, adds, renames, deletes or breaks a file of a group, and says what it did.
    fn make(&mut self, files: &mut Files, (paths, template): Group) -> String {
        let (present, absent): (Vec<_>, Vec<_>) =
            paths.iter().partition(|it| files.contains_key(*it));
        let (old, new) = (self.pick(&present), self.pick(&absent));
        match (self.random.next_u32() % 12, old, new) {
            (0..=2, Some(old), Some(new)) => {
                let text = files.remove(old).unwrap();
                files.insert(new, text);
                format!("renamed {old} to {new}")
            }
            (3..=4, Some(old), _) => files.remove(old).map(|_| format!("deleted {old}")).unwrap(),
            (5, Some(old), _) => {
                files.insert(old, "(".into()).map(|_| format!("broke {old}")).unwrap()
            }
            (6..=8, _, Some(path)) | (_, Some(path), _) | (_, None, Some(path)) => {
                files.insert(path, self.text(template));
                format!("wrote {path}")
            }
            (_, None, None) => unreachable!("a group has a file"),
        }
    }
}

/// `plain` are further flags for the builds with `--no-cache`.
fn hold_to_the_truth(space: &Space, groups: &[Group], rounds: u64, plain: &[&str]) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let seed: u64 = setting("ONEKNOB_SEED", 1);
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut changes = Changes { random, made: 0 };
    let mut files: Files =
        groups.iter().map(|(paths, text)| (paths[0], changes.text(text))).collect();
    let (mut history, mut built, mut outcomes) = (Vec::new(), files.clone(), Vec::new());
    for round in 0..setting("ONEKNOB_ROUNDS", rounds) as usize {
        for path in groups.iter().flat_map(|(paths, _)| *paths) {
            match files.get(path) {
                Some(text) if fs::read_to_string(space.path(path)).is_ok_and(|it| it == *text) => {}
                Some(text) => space.write(path, text),
                None => drop(fs::remove_file(space.path(path))),
            }
        }
        // A path that comes again tempts a cache that goes by paths, and a new one has it move files.
        let out = ["one", "two"][round / 2 % 2];
        let outcome = |flags: &[&str]| {
            let ran = build(space, out, "cache", flags).never_says("not cached");
            (ran.code, space.sh(&format!("cat {out}/steps/build/*/app 2> /dev/null | cksum")))
        };
        let (cached, truth) = (outcome(&[]), outcome(&[&["--no-cache"], plain].concat()));
        assert_eq!(cached, truth, "with seed {seed}, after {history:#?}");
        assert!(round > 0 || truth.0 == Some(0), "the project does not build");
        if truth.0 == Some(0) {
            built = files.clone();
            outcomes.push(truth.1);
        } else {
            files = built.clone();
            history.push("went back to what built".to_owned());
        }
        history.push(changes.make(&mut files, groups[round % groups.len()]));
    }
    outcomes.dedup();
    assert!(outcomes.len() > 2, "the changes hardly reached the program: {history:#?}");
}

/// The first of these on the include path counts. The last lies outside the project.
const HEADERS: Group =
    (&["app/generic/cost.h", "app/tuned/cost.h", "system/cost.h"], "#define COST @\n");
const C_PARTS: Group = (
    &["app/parts/a.c", "app/parts/b.c", "app/parts/c.c"],
    "#include \"cost.h\"\nconst char *%_file = __FILE__;\nint %(void) { return @ * COST + EXTRA; }\n",
);

fn c_project(script: &str) -> Space {
    let space = Space::new();
    space.write("app/main.c", "#include \"cost.h\"\nint main(void) { return COST + EXTRA; }\n");
    manifest(&space, &format!("incremental = '*'\noutputs = 'app'\nenv.ROOT = '@ROOT@'\n{script}"));
    space
}

#[test]
#[ignore = "needs make and ccache"]
fn under_make() {
    let space = c_project("command = 'make'\nrelink = true\n[replay]\nreplicas = 1");
    // Like many a Makefile, it knows nothing of headers or of its own flags.
    space.write(
        "app/Makefile",
        "-include flags.mk\nCPPFLAGS = -Ituned -I$(ROOT)/system -Igeneric -DEXTRA=$(or $(EXTRA),0)\n\
         app: main.o $(patsubst %.c,%.o,$(sort $(wildcard parts/*.c)))\n\t$(CC) $^ -o $@\n",
    );
    hold_to_the_truth(&space, &[HEADERS, C_PARTS, (&["app/flags.mk"], "EXTRA = @\n")], 13, &[]);
}

#[test]
#[ignore = "needs CMake, make and ccache"]
fn under_cmake() {
    let space = c_project("shell = 'cmake -B b -DCMAKE_C_FLAGS=-g; cmake --build b; cp b/app .'");
    space.write(
        "app/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.14)\nset(CMAKE_C_COMPILER_FORCED ON)\nproject(app C)\n\
         set(EXTRA 0)\ninclude(flags.cmake OPTIONAL)\nadd_compile_definitions(EXTRA=${EXTRA})\n\
         find_path(FOUND cost.h PATHS tuned $ENV{ROOT}/system generic NO_DEFAULT_PATH)\n\
         include_directories(${FOUND})\nfile(GLOB PARTS parts/*.c)\nadd_executable(app main.c ${PARTS})\n",
    );
    hold_to_the_truth(
        &space,
        &[HEADERS, C_PARTS, (&["app/flags.cmake"], "set(EXTRA @)\n")],
        8,
        &[],
    );
}

#[test]
fn under_cargo() {
    let space = Space::new();
    // Two packages of a third party: one reads a file of the project's, and one a file of the system.
    let dependencies =
        reading_crate(&space, "nosy", "OWN") + &reading_crate(&space, "sys", "SYSTEM");
    space.write("app/Cargo.toml", package("app") + "[workspace]\n[dependencies]\n" + &dependencies);
    space.write(
        "app/build.rs",
        r#"fn main() {
            let mut rules = std::collections::BTreeMap::new();
            for path in std::fs::read_dir("rules").into_iter().flatten().map(|it| it.unwrap().path()) {
                println!("cargo:rerun-if-changed={}", path.display());
                rules.insert(path.clone(), std::fs::read_to_string(path).unwrap());
            }
            println!("cargo:rustc-env=RULES={rules:?}");
        }"#,
    );
    space.write(
        "app/src/main.rs",
        r#"mod part;
        fn main() { println!("{} {} {} {}", env!("RULES"), part::COST, nosy::COST, sys::COST); }"#,
    );
    manifest(
        &space,
        "incremental = 'target'\noutputs = 'app'\nenv.SYSTEM = '@ROOT@/system/cost'\n\
         shell = 'OWN=$PWD/cost cargo build; cp target/debug/app .'",
    );
    let groups: [Group; 4] = [
        (&["app/rules/a", "app/rules/b", "app/rules/c"], "@"),
        (&["app/cost"], "@"),
        (&["system/cost"], "@"),
        (&["app/src/part.rs", "app/src/part/mod.rs"], "pub const COST: u32 = @;"),
    ];
    hold_to_the_truth(&space, &groups, 6, &[]);
}

#[test]
#[ignore = "needs Go"]
fn under_go_with_cgo() {
    let space = Space::new();
    space.write("app/go.mod", "module example.test/app\n\ngo 1.21\n");
    let main = "package main\n\n// #cgo CFLAGS: -I${SRCDIR}/tuned -I@/system -I${SRCDIR}/generic\n\
                // #include <cost.h>\nimport \"C\"\n\nvar total = int(C.COST)\n\nfunc main() { println(total) }\n";
    space.write("app/main.go", main.replace('@', space.root().to_str().unwrap()));
    // With -trimpath, Go's own cache takes a package in one directory for the same in another. The
    // builds from nothing start with a copy of the compiled runtime, only to keep the test short.
    let go = "go build -trimpath -buildvcs=false";
    manifest(
        &space,
        &format!(
            "outputs = 'app'\nshell = '[ -z \"$RUNTIME\" ] || cp -R $RUNTIME $GOCACHE; {go} -o app'"
        ),
    );
    space.sh(&format!("cd app; CC=gcc CGO_ENABLED=1 GOCACHE=$PWD/../runtime {go} runtime/cgo"));
    let parts: Group = (
        &["app/a.go", "app/b.go", "app/c.go"],
        "package main\n\nfunc init() { total = total*3 + @ }\n",
    );
    let runtime = format!("env.RUNTIME={}", space.path("runtime").display());
    hold_to_the_truth(&space, &[HEADERS, parts], 5, &["--set", &runtime]);
}
