//! `explain`, with scripted profiles, and with the real profilers where they are allowed.

use serde_json::{Value, json};

use crate::support::{Ran, Space, TWO_ARMS};

/// Runs the command as `perf record` would, and takes the profile from the file that it writes.
const PERF: &str = r#"#!/bin/sh
action=$1
while [ "$1" != -o ] && [ "$1" != -i ]; do shift; done
[ "$action" = record ] || exec cat "$2"
export PROFILE="$2"
shift 3
exec "$@"
"#;

/// `sample NS SYMBOL...` adds one sample, whose later symbols are its callers. They lie in the file `$IN`.
const SAMPLE: &str = r#"sample() {
  { echo "  $1"; shift; printf "\t 10 %s (${IN:-/app})\n" "$@"; echo; } >> "${PROFILE:-/dev/null}"
}"#;

/// A cohort `out` whose arms run this script, from a step, with `a` or `b` as `$1`.
fn scripted(script: &str, rest: &str) -> Space {
    let space = Space::new();
    space.write("bin/perf", PERF);
    space.write("app/run", format!("{SAMPLE}\n{script}"));
    space.sh("chmod +x bin/perf");
    let study = "[sources.app]\npath = 'app'\n\
                 [steps.build]\nsource = 'app'\nshell = 'echo built >> @ROOT@/builds'\n\
                 [replay]\nrounds = 2\n\
                 [measure]\ncommand = ['sh', '{{step.build}}/run', '{{knob.k}}']\n";
    space.run(&format!("{TWO_ARMS}{study}{rest}")).exits(0);
    space
}

fn explain(space: &Space, args: &[&str]) -> Ran {
    let path = format!("{}:{}", space.path("bin").display(), std::env::var("PATH").unwrap());
    Ran::of(space.command(&[&["explain"], args].concat()).env("PATH", path))
}

/// Explains `out` into `why`. At this confidence, six blocks give a dozen series their intervals.
fn found(space: &Space, args: &[&str]) -> Value {
    let own = "out --out why --format json --set replay.rounds=12 --set analysis.confidence=0.6";
    let own = Vec::from_iter(own.split(' '));
    serde_json::from_str(&explain(space, &[&own[..], args].concat()).exits(0).stdout).unwrap()
}

fn named(found: &Value) -> Vec<&str> {
    let functions = found["functions"].as_array().unwrap().iter();
    let differ = functions.filter(|it| it["verdict"] == "worse" || it["verdict"] == "better");
    differ.map(|function| function["name"].as_str().unwrap()).collect()
}

#[test]
fn layouts_that_were_dropped_are_profiled_as_the_bytes_that_were_timed() {
    let space = scripted("", "");
    space.write(
        "app/main.c",
        "int one() { return 1; } int two() { return 2; } int main() { return K; }",
    );
    let study = "keep = 'steps'\n[knobs]\nk = '0*1'\n[arms]\na = {}\nb.set.k = '0*one()'\n\
                 [sources.app]\npath = 'app'\n[replay]\nskip = 'untouched'\nreplicas = 3\nrounds = 6\n\
                 [steps.build]\nsource = 'app'\nrelink = true\ncommand = 'cc -DK={{knob.k}} main.c -o app'\n\
                 [measure]\nshell = 'cat ${ONEKNOB_SKIPPED:-/dev/null}; . {{step.build}}/run; \
                 IN={{step.build}}/app; sample 9 two main; cksum < {{step.build}}/app >> @ROOT@/ran'\n";
    space.sh("chmod -R u+w out && rm -r out");
    space.run(study).exits(0);
    let programs = || space.sh("sort -u ran && rm ran");
    let timed = programs();
    assert_eq!(space.sh("find out -name app -type f | wc -l").trim(), "2");
    explain(&space, &["out", "--out", "why", "--set", "replay.rounds=6"]).exits(0);
    space.oneknob(&["report", "why", "--format=html"]).says("3 layouts").never_says("3 replicas");
    if cfg!(target_arch = "x86_64") {
        assert_eq!(space.json("why/plan.json")["explains"]["changed"], json!(["main"]));
    }
    let profiled = programs();
    assert!(profiled.lines().count() >= 6, "{profiled}");
    assert!(profiled.lines().all(|it| timed.contains(it)), "{profiled} against {timed}");
}

#[test]
fn the_function_that_changed_is_named_and_its_renamed_neighbour_is_not() {
    let space = scripted(
        r#"IN=$0
if [ "$1" = a ]; then
  sample 9000 _ZN3app3hot17h0123456789abcdefE main; sample 1000 parse.isra.0 main
else
  sample 9000 _ZN3app3hot17hfedcba9876543210E.llvm.7 main; sample 1500 parse main
  sample 200 '<b>' parse parse main
fi"#,
        "",
    );
    let found = found(&space, &[]);
    assert_eq!(named(&found), ["parse", "<b>"]);
    let parse = json!({
        "name": "parse", "against": 1000.0, "arm": 1500.0,
        "difference": 500.0, "interval": [500.0, 500.0], "verdict": "worse",
    });
    assert_eq!(found["functions"][0], parse);
    assert_eq!(found["functions"][2]["name"], "app::hot");
    // No hashes say which function changed. The recursive call counts once.
    let with_calls = json!({
        "name": "parse", "against": 1000.0, "arm": 1700.0, "changed": false,
        "difference": 700.0, "interval": [700.0, 700.0], "verdict": "worse",
    });
    assert_eq!((&found["lead"], &found["project_functions"][0]), (&json!("parse"), &with_calls));
    let timed = space.json("out/results.json")["comparisons"][0]["difference"].as_f64().unwrap();
    assert_eq!((&found["change"], &found["unexplained"]), (&json!(timed), &json!(timed - 700.0)));

    assert_eq!(space.read("builds"), "built\n");
    let parent = space.json("why/provenance.json")["parent"].as_str().unwrap().to_owned();
    space.oneknob(&["audit", "out", "--expect", &parent]).exits(0);
    space.oneknob(&["audit", "why"]).exits(0);
    let values = space.json("why/results.json")["arms"].as_array().unwrap().clone();
    assert!(values.iter().all(|it| it["unit"] == "sampled ns"));
    let lead = "parse takes 700 ns more";
    explain(&space, &["why"]).exits(0).says(lead).says("2 functions account for +700 ns");
    let page = space.oneknob(&["report", "why", "--format", "html"]).exits(0);
    assert_eq!(page.stdout.matches("<div data-figures=\"q ").count(), 2);
    let page = page.says(lead).never_says("largest loss").never_says("Callers are missing");
    page.says("parse: itself 1.000 µs in off, 1.500 µs in on\">▲ parse<").says("▲ &lt;b&gt;<");
}

#[test]
fn a_harness_is_compared_by_iteration_and_on_one_benchmark() {
    // Both arms run for the same time, so in total `same` would seem to gain what `slow` loses.
    let space = scripted(
        r#"IN=$0
if [ "$1" = a ]; then sample 750 same; sample 250 slow; each=400
else sample 500 same; sample 500 slow; each=600; fi
echo "BenchmarkWork-2 1000 $each ns/op"
[ "${2:-}" = '-test.bench=^BenchmarkWork$' ] || echo 'BenchmarkOther-2 1000 5 ns/op'"#,
        "kind = 'reported'\nformat = 'go'\nboundary = 'scripted'\n",
    );
    let found = found(&space, &[]);
    assert_eq!(named(&found), ["slow"]);
    assert_eq!(
        (&found["functions"][0]["difference"], &found["unexplained"]),
        (&json!(200.0), &json!(0.0))
    );
    // The project's functions have no callers here.
    assert_eq!((&found["project_functions"], &found["callers_missing"]), (&json!([]), &json!(1.0)));
    let page = space.oneknob(&["report", "why", "--format", "html"]).exits(0);
    page.says("callers are missing for 100% of the profile").says("for 100% of this graph");
    explain(&space, &["out", "--", "-v"])
        .exits(3)
        .says("also ran BenchmarkOther")
        .says("$ONEKNOB_OPEN");
    explain(&space, &["out", "--count"]).exits(2).says("leave out --count");
    explain(&space, &["out", "--benchmark", "x"]).exits(2).says("choose from BenchmarkOther");
}

#[test]
fn what_keeps_it_from_profiling_comes_with_a_remedy() {
    let space = scripted("sample 900 '[unknown]'", "");
    let warning = found(&space, &[])["warnings"][0].as_str().unwrap().to_owned();
    assert!(warning.starts_with("app has no symbols") && warning.contains("without stripping"));
    explain(&space, &["out", "--case", "x"]).exits(2).says("fits --case x");
    let bare = |args: &[&str]| Ran::of(space.command(args).env("PATH", space.path("nowhere")));
    bare(&["explain", "out"]).exits(2).says("`perf` is not on PATH").says("--count");
    bare(&["explain", "out", "--count"]).exits(2).says("apt install valgrind");
    space.write(
        "bin/perf",
        "#!/bin/sh\necho 'Error:\nNo permission to enable cpu-clock.' >&2; exit 255",
    );
    space.sh("chmod +x bin/perf");
    explain(&space, &["out"]).exits(2).says("No permission").says("perf_event_paranoid=2");
    assert!(!space.path("runs").exists());
}

#[test]
fn a_loss_comes_with_the_line_that_explains_it() {
    let study = |slow: &str| {
        let report = format!(
            r#"[ {{{{knob.k}}}}{{{{case.n}}}} = "{slow}" ] && t=2 || t=1; echo "{{\"metric\": \"t\", \"value\": $t}}" > $ONEKNOB_READINGS"#
        );
        format!(
            "{TWO_ARMS}[cases]\nn = [1, 2]\n[metrics.t]\nunit = 'ms'\n[replay]\nrounds = 16\n\
             [measure]\nkind = 'reported'\nboundary = 'scripted'\nshell = '{report}'\n"
        )
    };
    Space::new().run(&study("b2")).exits(0).says("oneknob explain out --case");
    Space::new().run(&study("a2")).exits(0).never_says("oneknob explain");
}

/// `hot` takes most of the time, and `planted` takes three times as long in the arm `on`.
/// With an argument, some time goes to the C library too.
const PROGRAM: &str = r#"#include <string.h>
namespace app {
static unsigned long spin(unsigned long n) __attribute__((always_inline));
static inline unsigned long spin(unsigned long n) {
    volatile unsigned long x = 1;
    while (n--) x = x * 3 + 1;
    return x;
}
__attribute__((noipa)) unsigned long hot(unsigned long n) { return spin(8 * n); }
__attribute__((noipa)) unsigned long planted(unsigned long n) { return spin(FACTOR * n); }
}
extern "C" void work(unsigned long n) { app::hot(n); app::planted(n); }
int main(int count, char **) {
    static char bytes[1 << 16];
    void *(*volatile fill)(void *, int, __SIZE_TYPE__) = memset;
    for (int i = 0; count > 1 && i < 4000; i++) fill(bytes, i, sizeof bytes);
    work(1000000);
}
"#;

const COMMAND: &str = "command = ['{{step.build}}/app']";
const ENTRY: &str =
    "kind = 'native'\nlibrary = '{{step.build}}/app.so'\nentry = 'work'\nargs = [1000]";

fn compiled(measure: &str) -> Space {
    let space = Space::new();
    space.write("app/app.cc", PROGRAM);
    let compile = "c++ -O2 -DFACTOR={{knob.k}} app.cc";
    let study = format!(
        "[knobs]\nk = 1\n[arms.off]\n[arms.on]\nset.k = 3\n[sources.app]\npath = 'app'\n\
         [steps.build]\nsource = 'app'\nshell = '{compile} -o app; {compile} -shared -fPIC -o app.so'\n\
         [replay]\nrounds = 2\n[measure]\n{measure}\n"
    );
    space.run(&study).exits(0);
    space
}

#[test]
#[ignore = "needs perf and a C++ compiler"]
fn perf_finds_a_planted_loss() {
    // perf's unwinder needs help to get out of the C library in a program that another has started.
    let space = compiled("shell = '{{step.build}}/app fill; true'");
    let ran = space.oneknob(&["explain", "out", "--format", "json", "--set", "replay.rounds=8"]);
    if ran.stderr.contains("perf cannot sample here") {
        return eprintln!("skipped, since perf events are not allowed");
    }
    let found: Value = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    let functions = found["functions"].as_array().unwrap();
    let planted = functions.iter().find(|function| function["name"] == "app::planted").unwrap();
    assert!(planted["arm"].as_f64() > planted["against"].as_f64(), "{found}");
    // It was built without frame pointers.
    assert!(found["callers_missing"].as_f64().unwrap() < 0.05, "{found}");
}

#[test]
#[ignore = "needs valgrind and a C++ compiler"]
fn callgrind_counts_a_planted_loss_in_a_command_and_in_one_call() {
    let count = |measure| {
        let ran = compiled(measure).oneknob(&["explain", "out", "--count", "--format", "json"]);
        let found: Value = serde_json::from_str(&ran.exits(0).stdout).unwrap();
        assert_eq!(named(&found)[0], "app::planted");
        assert_eq!(found["lead"], "app::planted", "{found}");
        found["functions"][0]["difference"].as_f64().unwrap()
    };
    let (whole, one_call) = (count(COMMAND), count(ENTRY));
    assert!(
        one_call >= 2000.0 && (whole / one_call / 1000.0 - 1.0).abs() < 0.01,
        "{whole} {one_call}"
    );
}

#[test]
#[ignore = "needs valgrind"]
fn callgrind_counts_work_once_however_often_the_program_forks_afterwards() {
    let count = |fork: &str| {
        let space = Space::new();
        let code = "#include <spawn.h>\n#include <sys/syscall.h>\n#include <sys/wait.h>\n\
            #include <unistd.h>\n\
            void work(void) { for (volatile int i = 0; i < 1000000; i++) {} }\n\
            int main(int count, char **words) {\n work();\n if (*words[1] == 'a') return 0;\n";
        space.write("app.c", format!("{code}{fork}\nwhile (wait(0) > 0) {{}}\n}}"));
        space.sh("cc app.c -o app");
        let study = "[replay]\nrounds = 2\n[measure]\ncommand = '@ROOT@/app {{knob.k}}'";
        space.run(&format!("{TWO_ARMS}{study}")).exits(0);
        space.oneknob(&["explain", "out", "--count", "--format", "json"])
    };
    let forks = "for (int i = 0; i < 2; i++) if (!fork()) work(), _exit(0);\n\
                 if (!vfork()) _exit(0);\nposix_spawn(0, \"/absent\", 0, 0, words, 0);";
    let found: Value = serde_json::from_str(&count(forks).exits(0).stdout).unwrap();
    // Each child runs as long as its parent did before, and all else is small beside that.
    let total = |side: &str| found["total"][side].as_f64().unwrap();
    assert!((2.9..3.0).contains(&(total("arm") / total("against"))), "{found}");
    // 17 is SIGCHLD.
    count("if (!syscall(SYS_clone, 17, 0, 0, 0, 0)) _exit(0);").exits(3).says("instructions twice");
}

#[test]
#[ignore = "needs Python"]
fn python_s_functions_go_by_their_own_names() {
    let space = Space::new();
    let spin = "    for _ in range(n):\n        pass\n";
    let calls = "hot(2_000_000)\nplanted({'a': 1, 'b': 3_000_000}[sys.argv[1]])\n";
    space.write(
        "app/app.py",
        format!("import sys\ndef hot(n):\n{spin}def planted(n):\n{spin}{calls}"),
    );
    let study = "[sources.app]\npath = 'app'\n[replay]\nrounds = 2\n\
                 [measure]\ncommand = ['python3', '{{source.app}}/app.py', '{{knob.k}}']\n";
    space.run(&format!("{TWO_ARMS}{study}")).exits(0);
    let ran = space.oneknob(&["explain", "out", "--format", "json", "--set", "replay.rounds=8"]);
    let found: Value = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    assert_eq!(found["functions"][0]["name"], "__main__:planted", "{found}");
    let mut ours = found["project_functions"].as_array().unwrap().iter();
    assert!(ours.any(|function| function["name"] == "__main__:planted"), "{found}");
}

#[test]
#[ignore = "needs python3"]
fn pythons_sampler_knows_each_harnesss_loop_also_in_a_fork() {
    let space = Space::new();
    space.write("sampler/sitecustomize.py", include_str!("../../src/explain/sampler.py"));
    let script = "import os, time, timeit
def spin():
    end = time.process_time() + 0.05
    while time.process_time() < end: pass
def as_codspeed(): spin()
def as_asv(): spin()
def untimed(): spin()
def batch(): as_codspeed()
batch(), untimed()
os.wait() if os.fork() else timeit.timeit(as_asv, number=1)
";
    space.write(".oneknob/run_benchmarks.py", script);
    let run = "ONEKNOB_LOOP_ONLY=1 PYTHONPATH=$PWD/sampler python3 .oneknob/run_benchmarks.py";
    let stacks = space.sh(&format!("{run}; grep -hv ^file sampler/out.*"));
    let found = ["as_codspeed", "as_asv", "untimed"].map(|name| stacks.contains(name));
    assert_eq!(found, [true, true, false]);
}
