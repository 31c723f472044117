//! The verdict `untouched`: which edits reach a benchmark, and what a study does about the others.
//!
//! Each edit here is known to change what the benchmark does, or not to. A program that prints its
//! result also shows that the plain way, by running both sides.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{REPOSITORY, Ran, Space};
use crate::vs::App;
use crate::vs_long_runs::INSTALLED_BYTECODE;

const BUILD_GOOGLE_BENCHMARK: &str = "--build=c++ -O2 b.cc -lbenchmark -o b";

/// A file, a text in it with its replacement, and a word of how that reaches each benchmark.
type Edit<'a, const N: usize> = (&'a str, &'a str, &'a str, [&'a str; N]);

/// Times nothing, and returns what the journal says of each benchmark, or else of the whole command.
fn touches(app: &App, flags: &[&str]) -> Vec<String> {
    let manifest = app.vs(&[&["--print-manifest", "--replicas=2"], flags].concat()).exits(0).stdout;
    app.0.write("study.toml", manifest);
    app.0.sh("chmod -R u+w out 2> /dev/null || true; rm -rf out");
    app.oneknob(&["run", "../study.toml", "--out=../out", "--until=verify", "--cache", "--quiet"])
        .exits(0);
    let Value::Object(mut reached) = app.0.json_lines("out/visits.jsonl")[0]["reached"].take()
    else {
        panic!("the journal does not start with what is reached");
    };
    let mut all: BTreeMap<String, Value> =
        serde_json::from_value(reached["benchmarks"].take()).unwrap();
    all.extend(all.is_empty().then(|| (String::new(), reached["whole"].take())));
    // A busy host may get any benchmark timed for leftovers.
    let traced = |it: &Value| it["head"].get("leftovers").unwrap_or(&it["head"]).to_string();
    all.values().map(traced).collect()
}

#[track_caller]
fn assert_touches<const N: usize>(app: &App, flags: &[&str], edits: &[Edit<N>]) {
    for (file, old, new, expected) in edits {
        let text = std::fs::read_to_string(app.0.path(&format!("app/{file}"))).unwrap_or_default();
        assert!(text.contains(old), "{file} lacks {old}");
        app.write(file, &text.replacen(old, new, 1));
        let found = touches(app, flags);
        let is_expected =
            found.len() == N && found.iter().zip(expected).all(|(it, word)| it.contains(word));
        assert!(is_expected, "{new} in {file} gives {found:?}, and not {expected:?}");
        let outputs =
            Vec::from_iter(app.0.visits("verify").into_iter().map(|it| it["outputs"].clone()));
        let is_plain = flags.contains(&"--");
        assert!(
            !is_plain || expected[0] != UNTOUCHED || outputs[0] == outputs[1],
            "{new} in {file}"
        );
        app.sh("git checkout -q .; git clean -qfd");
    }
}

const UNTOUCHED: &str = "\"untouched\"";

const LIBRARY: &str = "
int shared_size = 3;
int shared(void) { return 5; }
int shared_idle(void) { return 6; }
";

const WORK: &str = r#"
#include "work.h"
static const int small[] = {1, 2, 3};
static const int *const tables[] = {small, small + 1};
const int *const *volatile root = tables;
static int first, second;
__attribute__((constructor)) static void start(void) { first = 7; }
int table(int i) { return root[i][1]; }
int counted(void) { return ++first + second; }
int other_count(void) { return ++second; }
int rare(void) { return 11; }
void *threaded(void *to) { *(int *)to = 13; return 0; }
int forked(void) { return 17; }
const char *word(void) { return "word"; }
const char *idle_word(void) { return "idle"; }
int idle(int n) { return n * 19; }
"#;

const HEADER: &str = "
struct pair { int a; int b; };
static inline int twice(int n) { return 2 * n; }
int table(int), counted(void), rare(void), forked(void), idle(int), shared(void);
void *threaded(void *);
const char *word(void);
extern int shared_size;
";

const MAIN: &str = r#"
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "work.h"
volatile struct pair pair;
int main(int argc, char **argv) {
    int sum = twice(argc) + table(1) + counted() + shared() + shared_size + pair.b, other;
    for (int i = 0; i < 1000000; i++) sum += i == 999999 ? rare() : argc > 5 ? idle(i) : 0;
    pthread_t thread;
    pthread_create(&thread, 0, threaded, &other);
    pthread_join(thread, 0);
    if (fork() == 0) _exit(forked());
    wait(&argc);
    for (DIR *dir = opendir("inputs"); readdir(dir);) sum++;
    printf("%d %s %c %d\n", sum + other + argc, word(), getc(fopen("linked", "r")), access("optional", F_OK));
}
"#;

const BUILD: &str = "cc -O2 -shared -fPIC shared.c -o libshared.so
cc -O2 -c work.c; ar rc work.a work.o
cc -O2 main.c work.a -pthread -L. -lshared -Wl,-rpath,\"$PWD\" -o app";

fn in_c() -> App {
    let files = [("shared.c", LIBRARY), ("work.c", WORK), ("work.h", HEADER), ("main.c", MAIN)];
    let more = [("build.sh", BUILD), ("inputs/a", "a"), ("inputs/b", "b"), ("README", "Read me")];
    let app = App::new(&[files, more].concat());
    app.sh("ln -s inputs/a linked; git add -A; git commit -qm link");
    app
}

const C_COMMAND: [&str; 4] = ["--build", "sh build.sh", "--", "./app"];

#[test]
fn in_c_code_reaches_a_command_only_where_that_enters_it() {
    assert_touches(
        &in_c(),
        &C_COMMAND,
        &[
            ("work.c", "n * 19", "n * n * 23 + \"new text\"[n]", [UNTOUCHED]),
            ("work.c", "\"idle\"", "\"a longer text\"", [UNTOUCHED]),
            ("shared.c", "return 6", "return shared() * 7", [UNTOUCHED]),
            ("work.c", "return 11", "return 12", ["rare"]),
            ("work.c", "= 13", "= 14", ["threaded"]),
            ("work.c", "return 17", "return 18", ["forked"]),
            ("work.c", "= 7", "= 8", ["start"]),
            ("work.h", "2 * n", "3 * n", ["main"]),
            ("work.h", "int a;", "long a;", ["main"]),
            ("shared.c", "return 5", "return 4", ["shared"]),
            (
                "work.c",
                "int idle(",
                "__attribute__((constructor)) void more(void) { second = 1; }\nint idle(",
                ["linked"],
            ),
            ("build.sh", "cc -O2 -c", "cc -O0 -c", ["function"]),
            ("build.sh", "cc -O2 -c", "cc -O2 -fno-asynchronous-unwind-tables -c", ["function"]),
        ],
    );
}

#[test]
fn the_edited_function_is_named_before_one_that_only_shares_its_constants() {
    let source = "
static const int digits[] = {3, 1, 4, 1}, steps[] = {5, 9, 2, 6};
__attribute__((noinline)) int digit(int n) { return digits[n]; }
__attribute__((noinline)) int step(int n) { return steps[n]; }
int main(int argc, char **argv) { return digit(argc) + step(argc) < 0; }";
    let edited = "{ static const int more[] = {7, 8}; return steps[n] * more[n]; }";
    assert_touches(
        &App::new(&[("main.c", source)]),
        &["--build", "cc -O2 main.c -o app", "--", "./app"],
        &[("main.c", "{ return steps[n]; }", edited, [r#""symbol":"step""#])],
    );
}

#[test]
fn in_c_data_and_files_reach_a_command_at_any_remove() {
    assert_touches(
        &in_c(),
        &C_COMMAND,
        &[
            ("README", "Read", "Skim", [UNTOUCHED]),
            ("inputs/b", "b", "c", [UNTOUCHED]),
            ("work.c", "2, 3}", "2, 4}", ["table"]),
            ("work.c", "small + 1", "small", ["table"]),
            ("work.c", "++first + second", "++second + first", ["counted"]),
            ("work.c", "\"word\"", "\"ward\"", ["word"]),
            ("shared.c", "= 3", "= 4", ["libshared.so"]),
            ("inputs/a", "a", "z", ["inputs/a"]),
            ("inputs/c", "", "c", ["inputs"]),
            ("optional", "", "here", ["optional"]),
        ],
    );
}

#[test]
fn a_file_reaches_a_command_however_that_learns_of_it() {
    let app = App::new(&[("d/a", ""), ("e/b", "1"), ("script", "#!./shell\n")]);
    app.sh("chmod +x script; ln -s /bin/true shell; ln -s /bin/true app; git add -A; git commit -qm links");
    for (edit, command, expected) in [
        ("echo more > d/a", &["find", "d", "-type", "f"][..], UNTOUCHED),
        ("rm d/a; ln -s ../e/b d/a", &["find", "d", "-type", "f"], "/d\""),
        ("rm d/a; mkdir d/a; touch d/a/b", &["find", "d", "-type", "f"], "/d\""),
        ("touch d/c", &["sh", "-c", "cat d/b || :"], UNTOUCHED),
        ("rm -r d; ln -s e d", &["sh", "-c", "cat d/b || :"], "/d\""),
        ("touch d/c", &["sh", "-c", "cat /proc/self/cwd/d/c || :"], "/d/c\""),
        ("mkdir new; touch new/a", &["sh", "-c", "rmdir new || :"], "/new\""),
        ("ln -sf /bin/echo shell", &["./script"], "/shell\""),
        ("ln -sf /bin/echo app", &["./app"], "/app\""),
    ] {
        app.sh(edit);
        let found = touches(&app, &[&["--"], command].concat());
        assert!(found[0].contains(expected), "{edit} gives {found:?} for {command:?}");
        app.sh("git reset -q --hard; git clean -qfd");
    }
}

#[test]
fn in_c_namesakes_are_told_apart_and_data_that_only_the_loader_sees_counts() {
    let file = |name, n| {
        format!(
            "static __attribute__((noipa)) int h(void) {{ return {n}; }}\nint {name}(void) {{ return h(); }}\n"
        )
    };
    let (x, y, z) = (file("x", 1), file("y", 2), file("z", 1));
    let library = "__thread char own[8]; int n; static int *all[2] = {[0 ... 1] = &n};\n\
                   int idle(int i) { return own[i] + *all[i]; }\nint used(void) { return 0; }";
    let main = "int x(void), used(void); int main(void) { return x() + used() > 9; }";
    let app =
        App::new(&[("x.c", &x), ("y.c", &y), ("z.c", &z), ("lib.c", library), ("main.c", main)]);
    let build = "cc -O2 -shared -fPIC lib.c -o lib.so; cc -O2 main.c $(find . -name '[xyzu].c' | sort) ./lib.so -o app";
    let flags = ["--build", build, "--", "./app"];
    let protected = "__attribute__((visibility(\"protected\"))) int used";
    assert_touches(
        &app,
        &flags,
        &[
            ("x.c", "return 1", "return 2", ["\"h\""]),
            ("lib.c", "own[8]", "own[8000]", ["linked"]),
            ("lib.c", "[2] = {[0 ... 1]", "[999] = {[0 ... 998]", ["linked"]),
            ("lib.c", "int used", protected, ["linked"]),
        ],
    );
    app.sh(
        "for n in x y z; do mkdir $n; mv $n.c $n/u.c; done; git add -A; git commit -qm namesakes",
    );
    assert_touches(&app, &flags, &[("x/u.c", "return 1", "return 2", ["function"])]);
}

/// Rust compiles a generic function in each unit that uses it, and not always alike. It names the units
/// `-cgu`, and a copy that other units may call `.llvm`. C can spell both.
#[test]
fn unlike_copies_of_a_function_reach_only_those_who_get_another() {
    let local = |name, n| {
        format!(
            "static __attribute__((noipa)) int h(void) {{ return {n}; }} int {name}(void) {{ return h(); }}"
        )
    };
    let promoted = r#"int one(void) asm("g.llvm.1"), two(void) asm("g.llvm.2");
        int one(void) { return 1; } int two(void) { return 2; }"#;
    let main = r#"int x(void), g(void) asm("g.llvm.1"); int main(void) { return x() + g() > 9; }"#;
    let app = App::new(&[
        ("x-cgu.c", &local("x", 1)),
        ("y-cgu.c", &local("y", 2)),
        ("z-cgu.c", &local("z", 1)),
        ("promoted.c", promoted),
        ("main.c", main),
    ]);
    assert_touches(
        &app,
        &["--build", "cc -O2 *.c -o app", "--", "./app"],
        &[
            ("main.c", "int main", "void unused(void) {} int main", [UNTOUCHED]),
            ("x-cgu.c", "return 1", "return 2", ["\"x\""]),
            ("main.c", "llvm.1", "llvm.2", ["main"]),
            (
                "promoted.c",
                "1; } int two(void) { return 2",
                "2; } int two(void) { return 1",
                ["main"],
            ),
        ],
    );
}

#[test]
fn the_numbers_that_lto_gives_to_copies_of_a_rust_function_do_not_count() {
    let main = r#"static int one(void) asm("_RNvC1a1f.5"), two(void) asm("_RNvC1a1f.7");
        __attribute__((used, noipa)) static int one(void) { return 1; }
        __attribute__((used, noipa)) static int two(void) { return 2; }
        int main(void) { return one() > 9; }"#;
    assert_touches(
        &App::new(&[("main.c", main)]),
        &["--build", "cc -O2 main.c -o app", "--", "./app"],
        &[
            ("main.c", "1f.5", "1f.6", [UNTOUCHED]),
            ("main.c", "return 1", "return 3", ["function"]),
            ("main.c", "return one", "return two", ["main"]),
        ],
    );
}

#[test]
fn in_c_what_the_linker_chose_counts() {
    let main = "#include <argp.h>
        extern int n, weak; extern const int __start_list[], table[]; int order, of_list(void);
        const char *idle(void) { return argp_program_bug_address; }
        int main(void) {
            argp_help(&(struct argp){0}, stdout, ARGP_HELP_BUG_ADDR, \"\");
            return n + weak + table[0] + of_list() > 999;
        }
        __attribute__((noipa)) int of_list(void) { return __start_list[0]; }";
    let unit = |n| {
        format!(
            "extern int order; __attribute__((weak)) int weak = {n};
                 __attribute__((constructor(10{n}))) static void start(void) {{ order = {n}; }}"
        )
    };
    let entry = |name, n| {
        format!(
            "static const int e __attribute__((used, section(\"list\"))) = {n}; void {name}(void) {{}}"
        )
    };
    let build = "cc -O2 -c *.c; ar rc a.a a.o; ar rc b.a b.o; ar rc c.a p.o q.o
                 cc -static main.o x.o y.o rest.o user.o a.a b.a c.a -o app";
    let app = App::new(&[
        ("main.c", main),
        ("a.c", "int n = 1;"),
        ("b.c", "int n = 2;"),
        ("x.c", &unit(1)),
        ("y.c", &unit(2)),
        ("p.c", &entry("p", 1)),
        ("q.c", &entry("q", 2)),
        ("user.c", "void p(void), q(void); void unused(void) { p(); }"),
        (
            "rest.c",
            r#"const char *argp_program_bug_address = "a@b";
            asm(".text; .globl table; .type table, @function; table: .long 10; .size table, 4");"#,
        ),
        ("build.sh", build),
    ]);
    assert_touches(
        &app,
        &C_COMMAND,
        &[
            ("user.c", "p(); }", "p(); p(); }", [UNTOUCHED]),
            ("build.sh", "a.a b.a", "b.a a.a", ["main"]),
            ("y.c", "__attribute__((weak)) ", "", ["main"]),
            ("x.c", "101", "103", ["linked"]),
            ("user.c", "{ p(); }", "{ q(); }", ["function"]),
            ("rest.c", ".long 10", ".long 11", ["main"]),
            ("rest.c", "a@b", "b@a", ["linked"]),
        ],
    );
}

/// Each project has only the one doubt, so that nothing else can get its command timed.
#[test]
fn in_c_a_name_may_lead_to_another_definition_or_to_none() {
    let callee = |name| format!("int {name}(void); int f(void) {{ return {name}(); }}");
    let (fast, slow) = (callee("fast"), callee("slow"));
    let calls = "int f(void); int fast(void) { return 0; } int slow(void) { return 1; }
                 int main(void) { return f() > 9; }";
    let tests =
        "extern int n __attribute__((weak)); int main(int argc) { return !&n == argc + 1; }";
    let compares = "void noop(void), hook(void), (*volatile to)(void) = hook;
                    int main(int argc) { return (to == noop) == argc + 1; }";
    let hooks = r#"void noop(void) {} void hook(void) __attribute__((weak, alias("noop")));"#;
    let build = "cc -c *.c; ar rc a.a a.o; ar rc b.a b.o; cc main.o user.o a.a b.a -o app";
    for ([main, a, b], edit) in [
        ([calls, &fast, &slow], ("build.sh", "a.a b.a", "b.a a.a", ["\"f\""])),
        ([tests, "int n; void pull(void) {}", ""], ("user.c", "{}", "{ pull(); }", ["main"])),
        ([compares, hooks, ""], ("user.c", "{}", "{} void hook(void) {}", ["main"])),
    ] {
        let user = "void pull(void); void unused(void) {}";
        let files =
            [("main.c", main), ("a.c", a), ("b.c", b), ("user.c", user), ("build.sh", build)];
        assert_touches(&App::new(&files), &C_COMMAND, &[edit]);
    }
}

#[test]
fn an_untouched_command_passes_a_gate_untimed_and_its_evidence_is_audited() {
    let app = in_c();
    app.write("work.c", &WORK.replace("n * 19", "n * n"));
    let vs = |flags: &[&str]| {
        app.vs(&[&["--replicas=6", "--fail-beyond=5%"], flags, &C_COMMAND].concat())
    };
    vs(&["--out=../out"]).exits(0).says("the command is untouched");
    let results = app.0.json("out/results.json");
    assert_eq!(
        (&results["comparisons"][0]["verdict"], &results["gate"]),
        (&"untouched".into(), &"passed".into())
    );
    assert_eq!((app.0.visits("verify").len(), app.0.visits("replay").len()), (2, 0));
    assert_eq!(app.0.json("out/schedule.json")["m"], 0);
    let audit = app.0.oneknob(&["audit", "out", "--format=json"]).exits(0).stdout;
    let audit: Value = serde_json::from_str(&audit).unwrap();
    let drills =
        audit["drills"].as_array().unwrap().iter().filter(|it| it["outcome"] == "rejected");
    assert_eq!(
        drills
            .filter(|it| it["name"] == "changed function" || it["name"] == "changed file")
            .count(),
        2
    );
    for format in ["markdown", "html", "csv"] {
        app.0.oneknob(&["report", "out", "--format", format]).exits(0).says("untouched");
    }
    app.oneknob(&["rerun", "../out", "--out=../again", "--expect-same"]).exits(0);
    vs(&["--out=../all", "--all", "--set=replay.rounds=12"]);
    app.0.oneknob(&["show", "all"]).says("12 rounds");
}

#[test]
fn what_cannot_be_followed_is_timed() {
    let app = App::new(&[("README", ""), ("data", "1")]);
    app.write("README", "edited");
    let vs = |more: &[&str], script: &str| {
        let flags = [&["--set=replay.rounds=2"], more, &["--", "sh", "-c", script]].concat();
        app.vs(&flags).exits(0)
    };
    vs(&[], "cat data").says("untouched");
    let is_timed = |ran: Ran| ran.says("2 rounds").never_says("is untouched");
    is_timed(vs(&[], "ln data $TMPDIR/link")).says("hard link");
    is_timed(vs(&[], "mv absent other || :")).says("moves a file");
    is_timed(vs(&[], "echo $$"));
    let slowed = r#"seq 300 | while read -r n; do :; done
        grep -q 'TracerPid:.0' /proc/self/status && t=1 || t=9
        printf '{"metric": "time", "value": %s, "unit": "ns"}\n' $t >> "$ONEKNOB_READINGS""#;
    is_timed(vs(&["--format=lines"], slowed)).says("the tracer slows it");
    vs(&["--format=lines"], &slowed.replace("t=9", "t=2")).says("is untouched");
    is_timed(vs(&["--set=measure.prepare.command=true"], "cat data"));
}

#[test]
fn bisect_passes_over_commits_that_cannot_touch_what_it_follows() {
    let app = App::new(&[("bench.sh", "echo \"BenchmarkA 1 $(cat cost) ns/op\""), ("cost", "100")]);
    app.sh("for n in 1 2 3 4 5 6; do echo $n > README; [ $n != 3 ] || echo 200 > cost; git add -A; git commit -qm $n; done");
    let bisect = |range, out| {
        app.oneknob(&["bisect", range, out, "--format=go", "--", "sh", "bench.sh"]).exits(0)
    };
    let culprit = app.sh("git rev-parse --short=10 HEAD~3");
    bisect("HEAD~6..HEAD", "--out=../out").says(&format!("Found 1 culprit: {}", culprit.trim()));
    assert_eq!(
        app.0.sh("cat out/probes/*split*/visits.jsonl | grep -c '\"replay\"' || true"),
        "0\n"
    );
    app.0.oneknob(&["audit", "out"]).exits(0);
    bisect("HEAD~3..HEAD", "--out=../none");
    assert_eq!(app.0.json("none/bisect.json")["outcome"], "no_change");
}

const RUST: &str = "
pub static TABLE: &[&[u64]] = &[&[1, 2], &[3, 4]];
pub struct Pair { pub a: u32, pub b: u32 }
pub trait Shape { fn area(&self) -> u32; fn idle(&self) -> u32; }
impl Shape for Pair { fn area(&self) -> u32 { self.a * self.b } fn idle(&self) -> u32 { self.a + 5 } }
pub fn generic<T: Into<u64>>(n: T) -> u64 { n.into() * 3 }
#[inline(never)] pub fn unentered(n: usize) -> u64 { TABLE[0][n] + 7 }
#[inline(never)] pub fn lookup(n: usize) -> u64 { std::hint::black_box(TABLE)[n][n] }
#[inline(never)] pub fn place() -> u32 { std::hint::black_box(&(\"input.rs\", 8_u32, 9_u32)).1 }
#[repr(C)] pub struct Job(&'static [u8], pub u64);
#[inline(never)] pub fn job() -> u64 { std::hint::black_box(&const { Job(c\"main.rs\".to_bytes(), 100) }).1 }
";

const RUST_MAIN: &str = r#"
use std::hint::black_box;
use app::*;
fn main() {
    let shape: &dyn Shape = black_box(&Pair { a: 2, b: 3 });
    let more = if black_box(false) { unentered(black_box(0)) + u64::from(shape.idle()) } else { 0 };
    println!("{} {} {} {} {} {more}", job(), place(), shape.area(), generic(black_box(2_u8)), lookup(black_box(1)));
}
"#;

#[test]
fn in_rust_line_numbers_and_unentered_methods_reach_nothing() {
    let manifest = "package = { name = 'app', version = '0.1.0', edition = '2021' }\nprofile.release.strip = true";
    let app =
        App::new(&[("Cargo.toml", manifest), ("src/lib.rs", RUST), ("src/main.rs", RUST_MAIN)]);
    assert_touches(
        &app,
        &["--build", "cargo build --release --offline", "--", "target/release/app"],
        &[
            ("src/lib.rs", "+ 7 }", "* n as u64\n\n}", [UNTOUCHED]),
            ("src/lib.rs", "self.a + 5", "self.b / 5", [UNTOUCHED]),
            ("src/lib.rs", "3, 4]", "3, 5]", ["lookup"]),
            ("src/lib.rs", "8_u32", "7_u32", ["place"]),
            ("src/lib.rs", "100)", "200)", ["job"]),
            ("src/lib.rs", "* 3", "* 5", ["main"]),
            ("src/lib.rs", "self.a * self.b", "self.a + self.b", ["area"]),
        ],
    );
}

const CPP: &str = r#"
#include <benchmark/benchmark.h>
#include <unistd.h>
struct Small {}; struct Large {};
template <int N> __attribute__((noinline)) int scaled(int n) { return n * N + 1; }
__attribute__((noinline)) void fail() { throw Large(); }
void BM_a(benchmark::State &state) {
    for (auto _ : state) try { fail(); } catch (Small) { benchmark::ClobberMemory(); } catch (...) {}
}
void BM_b(benchmark::State &state) { for (auto _ : state) benchmark::DoNotOptimize(scaled<3>(state.threads())); }
BENCHMARK(BM_a);
BENCHMARK(BM_b);
// As if its loop asked about a file, however few turns a busy host gives it.
void BM_c(benchmark::State &state) {
    const char *purpose = getenv("ONEKNOB_PURPOSE");
    for (int i = 0; i < 200 && purpose && purpose == std::string("long trace"); i++) access("/", F_OK);
    for (auto _ : state) benchmark::ClobberMemory();
}
BENCHMARK(BM_c);
BENCHMARK_MAIN();
"#;

#[test]
#[ignore = "needs Google Benchmark"]
fn in_cpp_a_template_and_a_catch_clause_reach_their_own_benchmarks() {
    let app = App::new(&[("b.cc", CPP)]);
    assert_touches(
        &app,
        &["--time=1ms", BUILD_GOOGLE_BENCHMARK],
        &[
            ("b.cc", "N + 1", "N + 2", [UNTOUCHED, "scaled", "the tracer slows"]),
            ("b.cc", "catch (Small)", "catch (Large)", ["BM_a", UNTOUCHED, "the tracer slows"]),
        ],
    );
}

const GO: &str = "package m
type pair struct{ a, b int32 }
var table = map[int]*[2]int{1: {1, 2}}
var words = []string{\"a\", \"b\"}
var Sink any
//go:noinline
func A(n int) int { return table[n][1] + int(first.a+second.a) }
var first = &pair{}
var second = first
var filled [2]int
//go:noinline
func B(n int) int { p := pair{1, 2}; if n > 5 { Rare(&p) }; return len(words[n]) + int(p.b) + filled[n] }
//go:noinline
func Rare(p *pair) { p.a++; scanned[p.a] = &table }
var scanned [4]any
";

const GO_TEST: &str = "package m
import \"testing\"
func BenchmarkA(b *testing.B) { for i := 0; i < b.N; i++ { A(1) }; b.ReportMetric(3, \"ns/op\") }
func BenchmarkB(b *testing.B) { B(1); b.ReportMetric(5, \"ns/op\") }
";

#[test]
#[ignore = "needs Go"]
fn in_go_an_edit_reaches_what_the_compiler_makes_of_it_and_only_that_is_timed() {
    let app = App::in_go(&[
        ("go.mod", "module m\ngo 1.21\n"),
        ("m.go", GO),
        ("m_test.go", GO_TEST),
        ("m.s", "DATA ·filled+8(SB)/8, $5\nGLOBL ·filled(SB), 16, $16\n"),
    ]);
    assert_touches(
        &app,
        &["--time=1ms"],
        &[
            (
                "m_test.go",
                "func BenchmarkA",
                "func TestNew(t *testing.T) {}\nfunc BenchmarkA",
                [UNTOUCHED; 2],
            ),
            (
                "m_test.go",
                "func BenchmarkA",
                "func BenchmarkNew(b *testing.B) { filled[0] = 1 }\nfunc BenchmarkA",
                ["main."; 2],
            ),
            ("m.go", "\"b\"}", "\"bc\"}", [UNTOUCHED, "m.B"]),
            ("m.go", "second = first", "second = &pair{}", ["m.A", UNTOUCHED]),
            ("m.s", "$5", "$6", [UNTOUCHED, "m.B"]),
            // No benchmark calls `Rare`, and yet its caller now allocates.
            ("m.go", "p.a++", "Sink = p", [UNTOUCHED, "m.B"]),
            ("m.go", "[4]any", "[1 << 20]any", ["linked"; 2]),
            ("m.go", "{1, 2}}", "{1, 3}}", ["m.init"; 2]),
        ],
    );
    app.write("m.go", &GO.replace("[n][1]", "[n][0]"));
    let ran =
        app.vs(&["--time=1ms", "--replicas=2", "--set=replay.rounds=4", "--out=../timed"]).exits(0);
    ran.says("`m.A` differs").says("is untouched");
    let visits =
        app.0.json_lines("timed/visits.jsonl").into_iter().filter(|it| it["stage"] == "replay");
    assert_eq!(
        Vec::from_iter(visits.map(|it| it["benchmarks"].as_object().unwrap().len())),
        [1; 8]
    );
}

/// Each reports a scripted time. `fill` leaves data, `pass` hands it on, and `scan` uses it. `fill` is so
/// slow that it would get a process of its own, and it is decided before `scan`, whose first rounds point
/// both ways.
const LEAVES_DATA: &str = r#"
#include <benchmark/benchmark.h>
static int filled, left;
__attribute__((noipa)) int size() { return 100; }
void fill(benchmark::State &state) { filled = size(); for (auto _ : state) state.SetIterationTime(filled * 1e-5); }
void pass(benchmark::State &state) { left = filled; for (auto _ : state) state.SetIterationTime(1e-5); }
void scan(benchmark::State &state) {
    int round = atoi(getenv("ONEKNOB_ROUND")), is_reversed = left && round < 32 && round % 4 > 1;
    for (auto _ : state) state.SetIterationTime(1e-7 * (is_reversed ? 120 - left / 10 : 10 + left));
}
BENCHMARK(fill)->UseManualTime();
BENCHMARK(pass)->UseManualTime();
BENCHMARK(scan)->UseManualTime();
BENCHMARK_MAIN();
"#;

#[test]
#[ignore = "needs Google Benchmark"]
fn a_benchmark_that_uses_what_others_leave_is_timed_in_the_whole_suite_to_its_end() {
    let (app, larger) = (App::new(&[("b.cc", LEAVES_DATA)]), LEAVES_DATA.replace("n 100", "n 200"));
    // A harmless edit to `scan` itself must not hide the other.
    for (out, edited) in
        [("out", &larger), ("both", &larger.replace("% 4 > 1", "% 4 > 1 && left != 7"))]
    {
        app.write("b.cc", edited);
        let ran = app.vs(&["--time=2ms", BUILD_GOOGLE_BENCHMARK, &format!("--out=../{out}")]);
        let ran = ran.exits(0).says("the whole suite ran together");
        assert_eq!(ran.stdout.contains("is run by scan"), out == "both", "{}", ran.stdout);
        let results = app.0.json(&format!("{out}/results.json"));
        let rows = results["comparisons"].as_array().unwrap().iter();
        let [fill, pass, scan] = Vec::from_iter(rows.filter(|it| it["metric"] == "time"))[..]
        else {
            panic!("{results}");
        };
        assert_eq!([fill, pass, scan].map(|it| &it["verdict"]), ["worse", "untouched", "worse"]);
        assert!(scan["rounds"].as_u64() > fill["rounds"].as_u64(), "{fill} {scan}");
        app.0.oneknob(&["audit", out]).exits(0);
    }
}

#[test]
#[ignore = "needs Google Benchmark"]
fn a_leak_reaches_a_later_benchmark_once_it_has_piled_up() {
    let source = r#"#include <benchmark/benchmark.h>
        static long leaked;
        __attribute__((noipa)) int leak() { return 0; }
        void call(benchmark::State &state) { for (auto _ : state) leaked += leak(), state.SetIterationTime(1e-5); }
        void walk(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(1e-5 + 1e-9 * leaked); }
        BENCHMARK(call)->UseManualTime();
        BENCHMARK(walk)->UseManualTime();
        BENCHMARK_MAIN();"#;
    let app = App::new(&[("b.cc", source)]);
    app.write("b.cc", &source.replace("return 0", "return 1"));
    let vs = app.vs(&["--time=100ms", "--fail-beyond=25%", BUILD_GOOGLE_BENCHMARK]);
    vs.exits(1).says("the change reaches walk");
}

#[test]
#[ignore = "needs Google Benchmark"]
fn what_a_benchmark_leaves_is_seen_though_its_user_or_the_whole_suite_cannot_be_traced() {
    // `load` is so slow that it would get a process of its own.
    let source = r#"#include <benchmark/benchmark.h>
        #include <unistd.h>
        static int chunks = 1;
        __attribute__((noipa)) void tune() { chunks = 1; }
        void load(benchmark::State &state) { for (auto _ : state) tune(), state.SetIterationTime(1e-3); }
        void save(benchmark::State &state) {
            rename("absent", "other");
            for (auto _ : state) state.SetIterationTime(1e-5 * chunks);
        }
        BENCHMARK(load)->UseManualTime();
        BENCHMARK(save)->UseManualTime();
        BENCHMARK_MAIN();"#;
    let untraceable = r#"if (std::string(getenv("ONEKNOB_PURPOSE") ?: "") == "trace") _exit(1);"#;
    for (doubt, why) in [("", "moves a file"), (untraceable, "exit")] {
        let source = source.replace("rename(", &format!("{doubt} rename("));
        let app = App::new(&[("b.cc", &source)]);
        app.write("b.cc", &source.replace("{ chunks = 1; }", "{ chunks = 4; }"));
        let flags = ["--time=2ms", "--replicas=8", "--fail-beyond=25%", "--out=../out"];
        let vs = app.vs(&[&flags[..], &[BUILD_GOOGLE_BENCHMARK]].concat());
        vs.exits(1).says("the whole suite ran together").says(why);
        assert_eq!(time_ratios(&app), [1.0, 4.0]);
        app.0.oneknob(&["audit", "out"]).exits(0);
    }
}

#[test]
#[ignore = "needs Google Benchmark"]
fn a_first_call_that_is_slow_on_one_side_makes_neither_side_leave_more_data() {
    let source = r#"#include <benchmark/benchmark.h>
        static long calls, entries;
        __attribute__((noipa)) double setup() { return 3e-4; }
        __attribute__((noipa)) int each() { return 1; }
        void put(benchmark::State &state) {
            for (auto _ : state) entries += each(), state.SetIterationTime(1e-5 + (calls++ ? 0 : setup()));
        }
        void scan(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(1e-9 * entries); }
        BENCHMARK(put)->UseManualTime();
        BENCHMARK(scan)->UseManualTime();
        BENCHMARK_MAIN();"#;
    let app = App::new(&[("b.cc", source)]);
    app.write("b.cc", &source.replace("return 3e-4", "return 0").replace("return 1", "return 2"));
    let flags = ["--time=4ms", "--replicas=2", "--set=replay.rounds=4", "--out=../out"];
    app.vs(&[&flags[..], &[BUILD_GOOGLE_BENCHMARK]].concat()).exits(0);
    let ratios = time_ratios(&app);
    assert!((1.8..2.2).contains(&ratios[1]), "{ratios:?}");
}

#[test]
#[ignore = "needs Google Benchmark"]
fn a_slow_first_call_hides_no_leak_from_the_glances() {
    let source = r#"#include <benchmark/benchmark.h>
        #include <cstdlib>
        static long calls, entries;
        __attribute__((noipa)) double add() { return entries += KEPT, calls++ ? 1e-4 : FIRST; }
        void put(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(add()); }
        void scan(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(1e-4 + 2e-7 * entries); }
        void pool(benchmark::State &state) {
            if (state.max_iterations > ROOM) abort();
            for (auto _ : state) state.SetIterationTime(1e-4);
        }
        BENCHMARK(put)->UseManualTime();
        BENCHMARK(scan)->UseManualTime();
        BENCHMARK(pool)->UseManualTime();
        BENCHMARK_MAIN();"#;
    let with = |(first, kept), room| {
        source.replace("FIRST", first).replace("KEPT", kept).replace("ROOM", room)
    };
    let vs = |base, head, room| {
        let app = App::new(&[("b.cc", &with(base, room))]);
        app.write("b.cc", &with(head, room));
        let flags = ["--time=5ms", "--replicas=2", "--set=replay.rounds=4", "--out=../out"];
        (app.vs(&[&flags[..], &[BUILD_GOOGLE_BENCHMARK]].concat()), app)
    };
    // The first call outlasts `--time`. Or the base alone would run 8 times as long, and so keep as much.
    for (base, head) in [(("6e-3", "0"), ("6e-3", "1")), (("3e-3", "1"), ("1e-4", "8"))] {
        let (ran, app) = vs(base, head, "9999");
        ran.exits(0).says("the whole suite ran together");
        let ratios = time_ratios(&app);
        assert!(ratios.iter().any(|ratio| *ratio > 2.0), "{ratios:?}");
    }
    // The suite cannot run together for so long, and apart it would show no loss.
    vs(("6e-3", "0"), ("6e-3", "1"), "400").0.exits(3).says("all benchmarks ran together");
}

#[test]
#[ignore = "needs Google Benchmark"]
fn a_slow_untouched_benchmark_does_not_run_the_others_until_a_cache_is_full_on_both_sides() {
    let source = r#"#include <benchmark/benchmark.h>
        static long entries;
        __attribute__((noipa)) void add() { entries += 1; }
        void put(benchmark::State &state) { for (auto _ : state) add(), state.SetIterationTime(1e-4); }
        void scan(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(entries < 1000 ? 1e-4 : 5e-4); }
        void load(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(6e-3); }
        BENCHMARK(put)->UseManualTime();
        BENCHMARK(scan)->UseManualTime();
        BENCHMARK(load)->UseManualTime();
        BENCHMARK_MAIN();"#;
    let app = App::new(&[("b.cc", source)]);
    app.write("b.cc", &source.replace("+= 1", "+= 20"));
    let flags = ["--time=5ms", "--replicas=2", "--set=replay.rounds=4", "--out=../out"];
    app.vs(&[&flags[..], &[BUILD_GOOGLE_BENCHMARK]].concat()).exits(0);
    assert_eq!(time_ratios(&app), [1.0, 5.0]);
}

#[test]
#[ignore = "needs Google Benchmark"]
fn an_untouched_benchmark_may_leave_the_data_on_which_an_edit_shows() {
    let source = r#"#include <benchmark/benchmark.h>
        static long entries;
        __attribute__((noipa)) int cost() { return 1; }
        void fill(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(entries++ ? 1e-4 : FIRST); }
        void lookup(benchmark::State &state) { for (auto _ : state) state.SetIterationTime(2e-5 * cost()); }
        BENCHMARK(fill)->UseManualTime();
        BENCHMARK(lookup)->UseManualTime();
        BENCHMARK_MAIN();"#;
    // The second outlasts `--time`. The table then fills only in a lengthened run.
    for first in ["1e-4", "6e-3"] {
        let source = source.replace("FIRST", first);
        let app = App::new(&[("b.cc", &source)]);
        app.write("b.cc", &source.replace("return 1", "return entries > 50 ? 5 : 1"));
        let flags = ["--time=5ms", "--replicas=2", "--set=replay.rounds=4", "--out=../out"];
        let ran = app.vs(&[&flags[..], &[BUILD_GOOGLE_BENCHMARK]].concat());
        ran.exits(0).says("the whole suite ran together");
        assert_eq!(time_ratios(&app), [5.0]);
    }
}

/// For each benchmark that was timed, the head's median time over the base's, to two places.
fn time_ratios(app: &App) -> Vec<f64> {
    let results = app.0.json("out/results.json");
    let rows = results["comparisons"].as_array().unwrap().iter();
    let ratios =
        rows.filter(|it| it["metric"] == "time").filter_map(|it| it["median_ratio"].as_f64());
    ratios.map(|ratio| (100.0 * ratio).round() / 100.0).collect()
}

#[test]
#[ignore = "needs Google Benchmark"]
fn what_a_benchmark_leaves_may_change_a_gated_count_and_no_time() {
    let source = r#"#include <benchmark/benchmark.h>
        static int size = 64;
        __attribute__((noipa)) void tune() { size = 64; }
        void set(benchmark::State &state) {
            for (auto _ : state) tune(), state.SetIterationTime(1e-5);
            state.counters["bytes"] = 1;
        }
        void use(benchmark::State &state) {
            for (auto _ : state) state.SetIterationTime(1e-5);
            state.counters["bytes"] = size;
        }
        BENCHMARK(set)->UseManualTime();
        BENCHMARK(use)->UseManualTime();
        BENCHMARK_MAIN();"#;
    let app = App::new(&[("b.cc", source)]);
    app.write("b.cc", &source.replace("{ size = 64; }", "{ size = 1024; }"));
    let flags = ["--time=1ms", "--replicas=8", "--set=measure.metrics=['time', 'bytes']"];
    let gate = ["--fail-beyond=25%", BUILD_GOOGLE_BENCHMARK];
    app.vs(&[&flags[..], &gate].concat()).exits(1).says("the change reaches use");
}

/// Makes every call in a file of pytest take as long. With real times, the glances would go on for minutes.
const STEADY_CLOCK: &str = "import itertools, pytest
pytestmark = pytest.mark.benchmark(timer=itertools.count().__next__)
";

const PYTHON: &str = "
import importlib, inspect, threading
import quoted, reloaded
SIZE = 10
CACHE = set()
def a():
    thread = threading.Thread(target=threaded)
    thread.start(), thread.join()
    lazy(), importlib.reload(reloaded), CACHE.add(1)
def lazy(): yield 1
def hit(): return 7
def threaded(): return 1 + len(compiled.__code__.co_names)
def compiled(): pass
class Shape:
    def b(self): return len(inspect.getsource(quoted.read_only)) + SIZE + (hit() if CACHE else 0)
    def idle(self):
        'Never called.'
        return 2
";

#[test]
#[ignore = "needs pytest-benchmark"]
fn in_python_bodies_count_by_function_and_all_else_by_module() {
    // In a loop, the tracer would slow these too much.
    let tests = "import lib\ndef test_a(benchmark): benchmark.pedantic(lib.a)\n\
                 def test_b(benchmark): benchmark.pedantic(lib.Shape().b)\n";
    let quoted = "def read_only(): return 3\n";
    let settings = "project.dependencies = ['six>1']\ntool.pytest.ini_options.addopts = '-q'";
    let app = App::new(&[
        ("pyproject.toml", settings),
        ("README", ""),
        ("lib.py", PYTHON),
        ("quoted.py", quoted),
        ("reloaded.py", quoted),
        ("test_it.py", &format!("{STEADY_CLOCK}{tests}")),
    ]);
    app.write("README", "Read me");
    let edit = ("lib.py", "return 1", "return 5", ["threaded", UNTOUCHED]);
    assert_touches(&app, &["--time=1ms"], &[edit]);
    assert_touches(
        &app,
        &["--time=1ms", INSTALLED_BYTECODE],
        &[
            ("lib.py", "return 2", "# Why.\n        return 4", [UNTOUCHED; 2]),
            ("lib.py", "pass", "print()", ["compiled", UNTOUCHED]),
            ("lib.py", "= 10", "= 11", ["<module>"; 2]),
            ("quoted.py", "return 3", "return 33", [UNTOUCHED, "quoted.py"]),
            ("reloaded.py", "return 3", "return 44", ["reloaded.py", UNTOUCHED]),
            ("lib.py", "yield 1", "return (lambda: (yield 1))()", ["<module>"; 2]),
            // Only after the first has run does the second get here.
            ("lib.py", "return 7", "return 8", ["hit"; 2]),
            ("pyproject.toml", "-q", "-v", ["pytest's settings"; 2]),
        ],
    );
    // No file that differs is used, and yet a user who installs the new version may see a change.
    app.write("pyproject.toml", &settings.replace("six>1", "six>1.1"));
    let gate = |more: &[&str]| {
        app.vs(&[&["--time=1ms", "--replicas=6", "--fail-beyond=5%", INSTALLED_BYTECODE], more]
            .concat())
    };
    let ran = gate(&[]).exits(5).says("2 benchmarks are untouched").says("version of six");
    ran.never_says("or edited");
    let accepted = gate(&["--exclude=python-dependencies", "--print-manifest"]);
    accepted.exits(0).never_says("version of six");
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn in_python_a_spawned_child_a_replaced_write_and_a_timed_import_are_followed() {
    let tests = "import importlib, multiprocessing, os, child, stubbed
def spawn():
    process = multiprocessing.get_context('spawn').Process(target=child.f)
    process.start(), process.join()
    assert process.exitcode == 0
def test_a(benchmark): benchmark.pedantic(spawn)
def test_b(benchmark, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, 'write', max)
        benchmark.pedantic(stubbed.f)
def test_c(benchmark): benchmark.pedantic(importlib.import_module, ('cold',))
def test_d(benchmark): benchmark.pedantic(int)
";
    let (tests, modules) =
        (&*format!("{STEADY_CLOCK}{tests}"), ["child.py", "stubbed.py", "cold.py"]);
    let app = App::new(
        &[modules.map(|it| (it, "def f(): return 1\n")).as_slice(), &[("test_it.py", tests)]]
            .concat(),
    );
    modules.iter().for_each(|module| app.write(module, "def f(): return 2\n"));
    let found = touches(&app, &["--time=1ms", INSTALLED_BYTECODE]);
    let expected = ["child.py", "stubbed.py", "cold.py", UNTOUCHED];
    assert!(
        found.len() == 4 && found.iter().zip(expected).all(|(it, word)| it.contains(word)),
        "{found:?}"
    );
}

#[test]
#[ignore = "needs python3"]
fn in_python_a_body_that_never_runs_can_still_change_its_module() {
    let check = r#"
from oneknob_reach import MODULE, hashes
def of(body): return hashes(f"class A:\n  def f(self):\n    {body}\n".encode())[MODULE]
assert of("return 1") == of("return 2") != of("return super().f()")
assert of("return self == 1") != of("return self is 1")
assert of("a = 1; yield") == of("b = 2; yield") != of("".join(f"a{n} = " for n in range(99)) + "1; yield")
try: of("await self")
except SyntaxError: print("refused")
"#;
    let space = Space::new();
    space.write("check.py", check);
    let modules = format!("{REPOSITORY}/crates/harness/src/python_project");
    assert_eq!(space.sh(&format!("PYTHONPATH='{modules}' python3 -B check.py")), "refused\n");
}

#[test]
#[ignore = "needs Go"]
fn in_go_a_c_library_reaches_all_that_is_linked_with_it() {
    let source = "package m\n// #cgo LDFLAGS: ./libw.a\n// int work(void);\nimport \"C\"\nfunc A() { C.work() }\n";
    let test = "package m\nimport \"testing\"\nfunc BenchmarkA(b *testing.B) { A(); b.ReportMetric(1, \"ns/op\") }\n";
    let app = App::in_go(&[
        ("go.mod", "module m\ngo 1.21\n"),
        ("m.go", source),
        ("m_test.go", test),
        ("c/w.c", "int work(void) { return 1; }"),
    ]);
    app.write("c/w.c", "int work(void) { return 2; }");
    let build = "cc -c c/w.c -o c/w.o; ar rc libw.a c/w.o";
    let found = touches(
        &app,
        &["--time=1ms", "--build", build, "--set=env.CGO_ENABLED='1'", "--set=env.CC='gcc'"],
    );
    assert!(found[0].contains("\"file\""), "{found:?}");
}
