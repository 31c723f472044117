//! Arms, cases, fan-out, rules and metrics.

use oneknob_format::records::{Task, TaskId, Work};
use serde_json::json;

use super::*;

fn tasks<'a>(plan: &'a Plan, name: &str) -> Vec<&'a Task> {
    plan.tasks.iter().filter(|task| task.name == name).collect()
}

/// Each rule of an arm on the first case, as `[target, check, against]`.
fn rules(plan: &Plan, arm: &str) -> serde_json::Value {
    let rules = &plan.cases[0].setups[plan.arm_index(arm).unwrap()].rules;
    rules.iter().map(|rule| json!([rule.target, rule.check, rule.against])).collect()
}

pub const EVERY_ROLE: &str = "
[knobs]
opt = '-O1'
threads = 1
[arms.z-base]
[arms.fast]
set = { opt = '-O2' }
[arms.t]
against = 'fast'
sweep = { threads = [2, 4] }
[arms.again]
control = true
rebuild = ['compile']
[arms.cat]
reference = true
command = 'cat {{step.input}}/data'
[[cases]]
size = [10, 9]
mode = ['r', 'w']
[sources.app]
path = 'app'
[steps.compile]
source = 'app'
command = 'cc {{knob.opt}} -c a.c'
[steps.link]
command = 'cc {{step.compile}}/a.o'
[steps.input]
shell = 'seq {{case.size}} > data'
[steps.gate]
command = '{{step.link}}/a.out --test {{case.mode}}'
[measure]
command = '{{step.link}}/a.out {{knob.threads}} {{step.input}}/data'
";

#[test]
fn arms_are_ordered_by_role_and_paired_with_their_bases() {
    let plan = plan(EVERY_ROLE);
    let names: Vec<_> = plan.arms.iter().map(|arm| &arm.name).collect();
    assert_eq!(names, ["z-base", "fast", "t=2", "t=4", "again", "cat"]);
    let pairs: Vec<_> = plan.pairs.iter().map(|p| format!("{}/{}", p.arm, p.against)).collect();
    assert_eq!(
        pairs.join(" "),
        "fast/z-base t=2/fast t=4/fast again/z-base z-base/cat fast/cat t=2/cat t=4/cat"
    );
    assert_eq!(json!(plan.arms[3].change), json!({ "knob": "threads", "from": 1, "to": 4 }));
}

#[test]
fn steps_fan_out_over_just_what_reaches_them() {
    let plan = plan(EVERY_ROLE);
    let counts = ["app", "compile", "link", "input", "gate"].map(|name| tasks(&plan, name).len());
    assert_eq!(counts, [1, 3, 3, 2, 6]);
    let program = |arm: usize| argv(&plan.cases[0].setups[arm]).remove(0);
    assert_eq!(program(1), program(2), "a run-time knob shares the build");
    assert_ne!(program(0), program(1), "a build knob does not");
    assert_ne!(program(0), program(4), "nor does a control that rebuilds an earlier step");
    assert_eq!(program(0).len(), program(4).len());
    for (at, task) in plan.tasks.iter().enumerate() {
        let earlier = |id: &TaskId| plan.tasks[..at].iter().any(|task| task.id == *id);
        assert!(task.needs.iter().all(earlier) && !earlier(&task.id), "{}", task.id);
    }
}

#[test]
fn the_order_of_tables_and_keys_does_not_matter() {
    let more = "[[cases]]\nsize = 100\nmode = 'r'\n[[verify]]\noutput = 'stdout'\nlacks = 'x'\n\
                [[verify]]\noutput = 'stdout'\ncontains = 'y'\n";
    let text = format!("{EVERY_ROLE}{more}");
    let reverse_keys = |table: &str| {
        let (header, keys) = table.split_once('\n').unwrap_or((table, ""));
        format!("[{header}\n{}\n", keys.lines().rev().collect::<Vec<_>>().join("\n"))
    };
    let tables = text.rsplit("\n[").filter(|table| !table.is_empty());
    assert_eq!(plan(&tables.map(reverse_keys).collect::<String>()), plan(&text));
}

#[test]
fn cases_are_products_that_add_up() {
    let cases = "[[cases]]\nz = [2, 1]\na = [{ name = 'p', dims = [3, 4] }, { name = 'q', dims = 5 }]\n\
                 [[cases]]\na = { name = 'r', dims = [] }\nz = [[7, 8]]\n";
    let study = plan(&format!(
        "{ARMS}{cases}[measure]\ncommand = '{{{{knob.k}}}} {{{{case.a}}}} {{{{case.a.dims}}}}'"
    ));
    let ids: Vec<_> = study.cases.iter().map(|case| &case.id).collect();
    assert_eq!(ids, ["p/2", "p/1", "q/2", "q/1", "r/7,8"]);
    assert_eq!(argv(&study.cases[0].setups[1]), ["b", "p", "3", "4"]);
    assert_eq!(plan(&format!("{ARMS}{ECHO}")).cases[0].id, "default");
}

#[test]
fn a_knob_can_pick_a_revision_a_patch_or_a_source() {
    let measure = "[measure]\ncommand = '{{step.s}}/x'\n[steps.s]\ncommand = 'make'\n";
    for source in [
        "source = 'a'\n[sources.a]\ngit = '.'\nrev = '{{knob.k}}'",
        "source = 'a'\n[sources.a]\npath = '.'\npatches = ['{{knob.k}}.patch']",
        "source = '{{knob.k}}'\n[sources.a]\npath = 'a'\n[sources.b]\npath = 'b'",
    ] {
        let plan = plan(&format!("{ARMS}{measure}{source}"));
        let start = |task: &&Task| match &task.work {
            Work::Step(step) => step.source.clone().unwrap(),
            _ => panic!(),
        };
        let starts: Vec<_> = tasks(&plan, "s").iter().map(start).collect();
        assert!(plan.tasks.len() == 4 && starts[0] != starts[1], "{source}");
    }
}

#[test]
fn outputs_equal_the_baselines_unless_a_rule_names_them() {
    let rule = "[[verify]]\noutput = 'stdout'\ncompare = 'different'\n";
    let plan = plan(&format!("{ARMS}{ECHO}outputs = ['./out.{{{{knob.k}}}}']\n{rule}"));
    let (stdout, theirs) = (json!({ "output": "stdout" }), json!({ "baseline": "stdout" }));
    let file = |name: &str| json!([{ "output": name }, "bytes", { "baseline": "out.a" }]);
    assert_eq!(rules(&plan, "off"), json!([[stdout, "none", theirs], file("out.a")]));
    assert_eq!(rules(&plan, "on"), json!([[stdout, "different", theirs], file("out.b")]));
}

#[test]
fn an_output_that_varies_for_one_arm_varies_for_the_baseline() {
    let rule = "[[verify]]\noutput = 'stdout'\nvaries = true\narms = ['on']\n";
    let plan = plan(&format!("{ARMS}{ECHO}{rule}"));
    let expected = json!([[{ "output": "stdout" }, "bytes", { "same_round": "stdout" }]]);
    assert_eq!([rules(&plan, "off"), rules(&plan, "on")], [expected.clone(), expected]);
}

#[test]
fn an_artifact_is_held_against_the_baselines() {
    let plan = plan(&format!(
        "{EVERY_ROLE}[[verify]]\nartifact = '{{{{step.compile}}}}/a.o'\nmax_changed_lines = 1"
    ));
    let path = |arm: &str| rules(&plan, arm)[0][0]["artifact"].clone();
    assert_ne!(path("fast"), path("z-base"));
    assert_eq!(rules(&plan, "fast")[0][2]["file"], path("z-base"));
    assert!(path("cat").is_null(), "a reference has no artifacts");
}

#[test]
fn a_native_entry_gets_its_buffers_and_checks() {
    let native = "[cases]\nshape = [[2, 3]]\ntol = 0.5\n[sources.d]\npath = 'd'\n\
        [measure]\nkind = 'native'\nlibrary = '{{source.d}}/k.so'\nentry = 'f_{{knob.k}}'\n\
        args = ['y', '{{case.shape}}']\nmetrics = ['tsc']\n\
        [buffers]\ny = { role = 'output', dtype = 'f32', shape = '{{case.shape}}' }\n\
        unused = { role = 'output', dtype = 'u8', shape = [1] }\n\
        [[verify]]\noutput = 'y'\ncompare = 'numeric'\natol = '{{case.tol}}'\n\
        expected = '{{source.d}}/y.f64'";
    let plan = plan(&format!("{ARMS}{native}"));
    let entry = &json!(plan.cases[0].setups[1].subject)["entry"];
    assert_eq!(entry["call"]["manifest"], json!({ "entry": "f_b", "args": ["y", 2, 3] }));
    let y = json!({ "role": "output", "file": null, "dtype": "f32", "shape": [2, 3] });
    assert_eq!(entry["buffers"], json!({ "y": y }));
    let numeric =
        json!({ "atol": 0.5, "rtol": 0.0, "actual": "buffer", "expected": { "raw": "f64" } });
    let (y, file) = (json!({ "output": "y" }), format!("{}/y.f64", plan.tasks[0].id));
    assert_eq!(
        rules(&plan, "on"),
        json!([[y, { "numeric": numeric }, { "file": file }], [y, "bytes", "own"]])
    );
    assert_eq!(plan.metrics["tsc"].unit, "reference ticks");
    assert_eq!((plan.replay.samples, plan.replay.warmup_ns), (7, 100_000_000));
}

#[test]
fn each_kind_has_its_default_metrics() {
    let process = plan(&format!("{ARMS}{ECHO}"));
    assert_eq!(Vec::from_iter(process.metrics.keys()), ["max_rss", "sys", "user", "wall"]);
    assert_eq!(process.measure.metrics, ["wall"]);
    let reported = format!("{ARMS}{ECHO}kind = 'reported'\nboundary = 'the loop'\n");
    assert!(plan(&reported).measure.metrics.is_empty());
    assert_eq!(rules(&plan(&reported), "on"), json!([]));
    assert_eq!(plan(&(reported + "[metrics.cycles]")).measure.metrics, ["cycles"]);
}

#[test]
fn a_model_runs_for_every_arm_but_references() {
    let plan = plan(&format!("{EVERY_ROLE}[model]\ncommand = 'mca {{{{step.compile}}}}/a.s'"));
    let predicted: Vec<_> = plan.cases[0].setups.iter().map(|s| s.model.is_some()).collect();
    assert_eq!(predicted, [true, true, true, true, true, false]);
    assert_eq!(tasks(&plan, "model").len(), 3);
}

#[test]
fn overrides_are_toml_or_else_text() {
    let text = format!("{ARMS}{ECHO}[[cases]]\nn = 1\n[sources.s]\ngit = '.'\nrev = 'main'");
    let overrides = ["replay.rounds=20", "replay.budget=1s", "knobs.k=x=y z", "cases.n=[3, 4]"];
    let (plan, problems) = attempt(&text, &[&overrides[..], &["sources.s.rev=12e34"]].concat());
    let plan = plan.unwrap_or_else(|| panic!("{}", said(&problems)));
    assert_eq!((plan.replay.rounds, plan.replay.budget_ns), (Some(20), 1_000_000_000));
    assert_eq!(argv(&plan.cases[1].setups[0]), ["echo", "x=y z"]);
    assert_eq!(json!(plan.tasks[0].work)["source"]["origin"]["git"]["rev"], "12e34");
}

#[test]
fn a_long_chain_of_steps_needs_no_deep_stack() {
    let step = |n: usize| format!("s{n} = {{ command = 'true', needs = 's{}' }}\n", n + 1);
    let chain: String = (0..5_000).map(step).collect();
    let plan = plan(&format!("{ARMS}{ECHO}[steps]\n{chain}s5000.command = 'true'"));
    assert_eq!((plan.tasks.len(), plan.tasks[0].name.as_str()), (5_001, "s5000"));
}
