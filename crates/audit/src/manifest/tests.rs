//! No part of a plan escapes the audit.

use serde_json::{Value, json};

use super::*;
use crate::mutation::mutants;

const PROGRAM: &str = r#"
name = "n"
question = "Q?"
pass_env = ["P"]
templates = ["how"]
env = { E = ["{{knob.level}}", "x"], GONE = [], FIXED = 1.50 }
knobs = { level = 1, how = ["-c", "{{case.size.bytes}}"], patch = "", tree = "s" }
cases = [{ size = [{ name = "small", bytes = 1 }, { name = "large", bytes = 9 }], m = [[1, 2]] }]
tools.cc = { path = "cc", version = "{{tool.cc}} --version" }
replay = { rounds = 32, seed = 5, samples = 2, warmup = 3, budget = "1.5s", stop = "decided" }
analysis = { confidence = 0.9, margin = 0.02, fail_if = ["worse"], fail_beyond = 0.05 }
host = { max_steal = 0.5, allow_battery = true }
slurm = { partition = "p", time_limit = "2h", gpus = 1, args = ["--mem=1G"] }
model = { shell = "echo {{case.size.bytes}}", pattern = '(\d+)', tolerance = 0.2 }
[arms]
base = {}
level.sweep.level = [2, 3]
patched = { against = "level=2", set.patch = "x.patch" }
again = { control = true, rebuild = ["build"] }
other = { reference = true, command = "other 'a b' \"{{knob.how}}\" {{knob.how}} \\$", cwd = "/" }
[sources]
s = { path = "src", exclude = ["*.o"], patches = ["{{knob.patch}}"] }
g = { git = "https://example.org/r", rev = "v1" }
[steps]
gate = { command = ["true", 1], stdout_lacks = ["a{{case.m}}"], needs = ["g"], exclusive = true }
build = { source = "{{knob.tree}}", command = "{{tool.cc}}", outputs = ["./x"], scratch = ["t/"] }
[metrics]
size.size_of = "out.f32"
took = { pattern = 'took (\d+)', unit = "ms", better = "higher" }
ticks = { overhead = 2, bits = 32, shift = 1, frequency = 1e9, clock = "c", unit = "ns" }
[measure]
shell = "{{step.build}}/x {{knob.how}} '{{case.m}}' \"{{port}}\" {{{{ # {{knob.level}}"
metrics = ["wall", "took"]
stdin = "{{source.s}}/in"
outputs = ["out.f32", "log"]
prepare = { command = "touch log", env.E = "y", timeout = "1m" }
exit_codes = [0, 3]
cpus = "0-1,4"
service = { command = "serve {{port}}", ready = ["probe", "{{port}}"], cpus = 2 }
[[verify]]
output = "out.f32"
compare = "numeric"
atol = 0.5
expected = "{{source.s}}/out.npy"
[[verify]]
output = "stdout"
command = "check {{output}} {{baseline}}"
varies = true
arms = ["level"]
[[verify]]
artifact = "{{step.build}}/x"
compare = "different"
warn = true
"#;

const NATIVE_ENTRY: &str = r#"
name = "n"
knobs.f = "one"
arms = { a = {}, b.set.f = "two", c = { reference = true, entry = "theirs", args = ["out", 1] } }
cases.n = [4, 8]
sources.s.path = "src"
replay = { seed = 1, warmup = "1ms", sample_time = "2ms", order = [["a", "b", "c"]] }
buffers.in.file = "{{source.s}}/in.npy"
buffers.out = { role = "output", dtype = "f32", shape = ["{{case.n}}"] }
verify = { output = "out", contains = ["x"] }
[measure]
kind = "native"
library = "{{source.s}}/lib.so"
entry = "{{knob.f}}"
args = ["in", "out", "{{case.n}}"]
metrics = ["tsc"]
timeout = "5s"
"#;

const GRID: &str = r#"
name = "n"
knobs = { opt = 1, lto = false, n = 1 }
replay = { seed = 3, replicas = 2 }
analysis = { margin = "2%", undecided = "fail" }
steps.lib = { command = "cc {{knob.opt}} {{knob.lto}}", relink = true }
steps.app = { command = "cc {{step.lib}}", relink = true }
steps.data.command = "{{step.app}}/x {{replica}}"
measure.command = "{{step.app}}/x {{step.data}} {{knob.n}} {{replica}}"
[arms]
base = {}
flags.grid = { opt = [1, 3], lto = [true] }
size.sweep.n = [3, 2]
top = { against = "size", set.opt = 3 }
"#;

fn attempt(text: &str, overrides: &[&str]) -> Option<Plan> {
    let overrides = &Vec::from_iter(overrides.iter().map(|it| it.to_string()));
    let request = Request {
        stem: "study",
        overrides,
        case_filters: &[],
        drawn_seed: 7,
        allow_unpinned: false,
        stored_replicas: None,
    };
    let problems = &mut Problems::default();
    plan::build(&manifest::parse(text.as_bytes(), overrides, problems)?, &request, problems)
}

fn plan(text: &str) -> Plan {
    attempt(text, &[]).unwrap()
}

fn follows(text: &[u8], plan: &Plan) -> Result<(), String> {
    Pair { manifest: text, stored: plan }
        .compare(plan.overrides.clone())
        .map_err(|why| format!("{why:?}"))
}

/// The pointer to every single value, with another value of its type.
fn forgeries(value: &Value, pointer: &str) -> Vec<(String, Value)> {
    let below = |key: &str, value| forgeries(value, &format!("{pointer}/{key}"));
    let other = match value {
        Value::Array(items) => {
            let shorter = items.split_last().map(|(_, rest)| (pointer.to_owned(), json!(rest)));
            let each = items.iter().enumerate().flat_map(|(at, it)| below(&at.to_string(), it));
            return each.chain(shorter).collect();
        }
        Value::Object(fields) => return fields.iter().flat_map(|(k, it)| below(k, it)).collect(),
        Value::Null => json!("x"),
        Value::Bool(flag) => json!(!flag),
        Value::Number(number) if number.is_f64() => json!(number.as_f64().unwrap() + 0.001),
        Value::Number(number) => json!(number.as_i64().unwrap() + 1),
        Value::String(text) => json!(format!("{text}x")),
    };
    vec![(pointer.to_owned(), other)]
}

#[test]
fn every_value_of_a_plan_is_held_against_the_manifest() {
    // The key of a task that nothing names is only the name of its directory.
    let elsewhere = regex::Regex::new(r"^/tasks/\d+/id$").unwrap();
    let later_arm = regex::Regex::new(r"/[2367]/subject").unwrap();
    for text in [PROGRAM, NATIVE_ENTRY, GRID] {
        let honest = json!(plan(text));
        let (mut missed, mut tried) = (Vec::new(), 0);
        for (pointer, other) in forgeries(&honest, "") {
            // The cases are alike, and so are most arms.
            let repeats = pointer.starts_with("/cases/1/s") || later_arm.is_match(&pointer);
            if repeats || elsewhere.is_match(&pointer) {
                continue;
            }
            let mut forged = honest.clone();
            *forged.pointer_mut(&pointer).unwrap() = other;
            let Ok(forged) = serde_json::from_value(forged) else { continue };
            tried += 1;
            missed.extend(follows(text.as_bytes(), &forged).is_ok().then_some(pointer));
        }
        assert!(missed.is_empty() && tried > 50, "of {tried}: {missed:#?}");
    }
}

#[test]
fn any_manifest_that_has_a_plan_agrees_with_it() {
    let words = ["{{", "}}", "'", "\"", "\\", " ", "\n", "#", "~", "$", "/", ".", "[", "]", "é"];
    let honest = [PROGRAM, NATIVE_ENTRY].map(plan);
    mutants(&[PROGRAM, NATIVE_ENTRY], &words, 200, |index, bytes| {
        let text = String::from_utf8_lossy(bytes);
        attempt(&text, &[]).inspect(|plan| assert_eq!(follows(text.as_bytes(), plan), Ok(())));
        // Nor does any other panic.
        let _ = follows(bytes, &honest[index]);
    });
}

#[test]
fn overrides_are_read_as_the_run_reads_them() {
    for setting in [
        "knobs.level=1.10",
        "knobs.level=0x10",
        "knobs.level=[1e3, true]",
        "sources.g.rev=1234e56",
        "sources.g.rev=1_000",
        "sources.g.rev=2026-01-01",
        "cases.m=a=b",
        "cases.0.'x.y'=[1, 2]",
        "verify.1.varies=false",
        "env.FIXED=1_0",
        "measure.shell=[ {{knob.patch}} ] {{step.build}}",
    ] {
        let planned = attempt(PROGRAM, &[setting]).expect(setting);
        let unsaid = Plan { overrides: Vec::new(), ..planned };
        assert!(follows(PROGRAM.as_bytes(), &unsaid).is_err(), "{setting}");
    }
}

/// Each line has a manifest from the planner's tests at a released commit, and the plan made of it there.
#[test]
fn the_plans_of_released_commits_follow_from_their_manifests() {
    #[derive(serde::Deserialize)]
    struct Released {
        manifest: String,
        plan: Plan,
    }
    for commit in ["72d5508", "b709eb1"] {
        let path =
            format!("{}/../../tests/fixtures/plans/{commit}.jsonl.zst", env!("CARGO_MANIFEST_DIR"));
        let lines = zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap();
        let all = serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap);
        let outcomes = Vec::from_iter(all.map(|Released { manifest, plan }| {
            follows(manifest.as_bytes(), &plan).map_err(|why| format!("{manifest}\n{why}"))
        }));
        let wrong = Vec::from_iter(outcomes.iter().filter_map(|it| it.clone().err()));
        assert!(wrong.is_empty() && outcomes.len() > 50, "{commit}: {}", wrong.join("\n\n"));
    }
}
