//! Which keys need or exclude each other.

use oneknob_format::records::Kind;

use crate::manifest::{
    Arm, Compare, Env, Keys, Manifest, Map, Problems, Ready, Rule, Run, Source, limits, listing,
};

const PROGRAM: &[&str] = &[
    "command",
    "shell",
    "stdin",
    "outputs",
    "prepare",
    "conclude",
    "discard_stdout",
    "exit_codes",
    "service",
];
const NATIVE: &[&str] = &["library", "entry", "args", "call"];
const PYTHON: &[&str] =
    &["path", "interpreter", "kwargs", "setup", "setup_kwargs", "mutates", "gc"];
const REPORTED: &[&str] = &["boundary", "format", "readings"];

/// The kind that is declared, or else the one that the keys suggest, so that one missing or
/// misspelt `kind` gives one error.
pub fn kind_of(manifest: &Manifest) -> Kind {
    let measure = &manifest.measure;
    measure.kind.unwrap_or(match measure.keys.has("kind") {
        true if measure.keys.has("library") => Kind::Native,
        true if measure.keys.has("entry") => Kind::Python,
        true if measure.keys.has("boundary") => Kind::Reported,
        _ => Kind::Process,
    })
}

pub fn check(manifest: &Manifest, problems: &mut Problems) {
    if let Some(schema) = manifest.schema.filter(|schema| schema.value != 1) {
        let message = format!("this oneknob reads schema 1, not {}", schema.value);
        problems.error(schema.span, message, "use a newer oneknob, or write `schema = 1`");
    }
    check_names(&manifest.knobs, "knob", problems);
    check_names(&manifest.sources, "source", problems);
    check_names(&manifest.steps, "step", problems);
    check_names(&manifest.tools, "tool", problems);
    check_env(&manifest.env, problems);
    for name in manifest.pass_env.iter().filter(|name| name.value != "*" && !is_variable(name)) {
        let help = "list whole names with no values, or \"*\" for all; `[env]` sets a value";
        problems.error(name.span, format!("`{}` is not a variable's name", name.value), help);
    }
    manifest.sources.values().for_each(|source| check_source(source, problems));
    for tool in manifest.tools.values() {
        one_of(&tool.keys, &["path"], "a tool", "add `path = \"cc\"`", problems);
        if tool.path.as_ref().is_some_and(|path| path.contains("{{")) {
            let help = "declare each tool, and let a knob listed in `templates` pick one, as in \
                        `cc = \"{{tool.gcc}}\"`";
            problems.error(tool.keys.span_of("path"), "a tool's path takes no placeholder", help);
        }
        tool.version.iter().for_each(|version| check_run(&version.0, "`version`", problems));
    }
    for step in manifest.steps.values() {
        check_run(&step.run, "a step", problems);
        if step.keys.has("source") {
            let help = "it starts in its copy of the source; `shell = \"cd DIR; ...\"` goes deeper";
            step.keys.forbid(&["cwd"], "a step with a `source`", help, problems);
        } else {
            let help = "name the source whose revisions it builds, as in `source = \"app\"`";
            step.keys.forbid(&["incremental"], "a step without a `source`", help, problems);
        }
    }
    check_measure(manifest, problems);
    for (name, arm) in &manifest.arms {
        if name.is_empty() {
            problems.error(arm.span, "this arm has an empty name", "name it, as in `[arms.fast]`");
        }
        check_arm(arm, kind_of(manifest), problems);
    }
    manifest.verify.iter().for_each(|rule| check_rule(rule, problems));
    if let Some(model) = &manifest.model {
        check_run(&model.run, "[model]", problems);
        if let Some(step) = manifest.steps.get("model") {
            problems.error(step.span, "[model] runs as the step `model`", "rename this step");
        }
    }
}

/// These names stand in placeholders, and some are directories.
fn check_names<T>(named: &Map<T>, kind: &str, problems: &mut Problems) {
    let fits = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '+');
    for (name, at) in named {
        if !(1..=limits::NAME).contains(&name.len())
            || name.starts_with('.')
            || !name.chars().all(fits)
        {
            let help = format!("use up to {} letters, digits, `_` and `-`", limits::NAME);
            problems.error(at.span, format!("`{name}` cannot be the name of a {kind}"), help);
        }
    }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0', '*'])
}

fn check_env(env: &Env, problems: &mut Problems) {
    for (name, value) in env {
        let own = name.strip_prefix("ONEKNOB_").is_some_and(|rest| {
            rest.parse::<u32>().is_ok() || ["STAGE", "ROUND", "PAD", "READINGS"].contains(&rest)
        });
        if own {
            problems.error(value.span, format!("oneknob sets `{name}`"), "choose another name");
        } else if !is_variable(name) {
            let help = "write `NAME = \"value\"`";
            problems.error(value.span, format!("`{name}` is not a variable's name"), help);
        }
    }
}

/// Demands exactly one of `choices`.
fn one_of(keys: &Keys, choices: &[&'static str], what: &str, help: &str, problems: &mut Problems) {
    match keys.among(choices)[..] {
        [_] => {}
        [] => {
            let choices = listing(choices.iter().copied()).replace(" and ", " or ");
            problems.error(keys.span, format!("{what} needs {choices}"), help);
        }
        [first, second, ..] => {
            let message = format!("{what} has both `{first}` and `{second}`");
            problems.error(keys.span_of(second), message, "keep one of them");
        }
    }
}

fn check_run(run: &Run, what: &str, problems: &mut Problems) {
    // A helper that is written as a bare command has no keys.
    if run.command.is_none() || run.keys.has("shell") {
        let help = "add `command = [\"program\", \"argument\"]`";
        one_of(&run.keys, &["command", "shell"], what, help, problems);
    }
    check_env(&run.env, problems);
}

fn check_source(source: &Source, problems: &mut Problems) {
    let keys = &source.keys;
    one_of(keys, &["path", "git", "archive"], "a source", "add `path = \"DIR\"`", problems);
    let only = |key| format!("remove it; it is for a source with `{key}`");
    if keys.has("git") {
        let help = "add `rev = \"HEAD\"`, or a commit, tag, branch or \"WORKTREE\"";
        one_of(keys, &["rev"], "a git source", help, problems);
        keys.forbid(&["sha256"], "a git source", "a full commit id in `rev` pins it", problems);
    } else if keys.has("path") || keys.has("archive") {
        keys.forbid(&["rev"], "this source", &only("git"), problems);
    }
    if !keys.has("archive") {
        keys.forbid(&["max_size", "max_entries"], "this source", &only("archive"), problems);
    }
    if !keys.has("path") {
        keys.forbid(&["exclude"], "this source", &only("path"), problems);
    }
}

fn forbid_other_kinds(keys: &Keys, kind: Kind, problems: &mut Problems) {
    let of_libraries = !keys.among(&["library", "args", "call"]).is_empty();
    let owners: [(&[&str], &[Kind]); 7] = [
        (PROGRAM, &[Kind::Process, Kind::Reported]),
        (&["cwd"], &[Kind::Process, Kind::Reported, Kind::Python]),
        (&["library", "args", "call"], &[Kind::Native]),
        (
            &["entry"],
            if of_libraries {
                &[Kind::Native, Kind::Python]
            } else {
                &[Kind::Python, Kind::Native]
            },
        ),
        (REPORTED, &[Kind::Reported]),
        (PYTHON, &[Kind::Python]),
        (&["idle_memory"], &[Kind::Python]),
    ];
    for (owned, owners) in owners {
        if !owners.contains(&kind) {
            let help = format!("remove it, or write `kind = \"{}\"` in [measure]", owners[0]);
            keys.forbid(owned, &format!("the kind `{kind}`"), &help, problems);
        }
    }
}

fn check_measure(manifest: &Manifest, problems: &mut Problems) {
    let (measure, kind) = (&manifest.measure, kind_of(manifest));
    let keys = &measure.keys;
    forbid_other_kinds(keys, kind, problems);
    if kind == Kind::Native {
        check_env(&measure.run.env, problems);
        let help = "add `library = \"{{step.build}}/kernel.so\"`";
        one_of(keys, &["library"], "a native [measure]", help, problems);
        let help = "add `entry = \"function\"`";
        one_of(keys, &["entry", "call"], "a native [measure]", help, problems);
        check_call(keys, problems);
    } else {
        if kind == Kind::Python {
            check_env(&measure.run.env, problems);
            let help = "add `entry = \"module:function\"`";
            one_of(keys, &["entry"], "a [measure] of the kind `python`", help, problems);
        } else {
            check_run(&measure.run, "[measure]", problems);
        }
        let help = "remove it, or write `kind = \"native\"` in [measure]";
        manifest.keys.forbid(&["buffers"], &format!("the kind `{kind}`"), help, problems);
    }
    let blank = measure.boundary.as_ref().is_some_and(|words| words.trim().is_empty());
    if kind == Kind::Reported && (blank || !keys.has("boundary")) {
        let help = "say where the clock starts and stops, as in `boundary = \"around the solve\"`";
        problems.error(keys.span_of("kind"), "the kind `reported` needs a `boundary`", help);
    }
    measure.prepare.iter().for_each(|prepare| check_run(&prepare.0, "`prepare`", problems));
    measure.conclude.iter().for_each(|conclude| check_run(&conclude.0, "`conclude`", problems));
    if measure.discard_stdout && manifest.verify.iter().any(reads_stdout) {
        let help = "remove it, or the rule on `stdout`";
        problems.error(keys.span_of("discard_stdout"), "this leaves no stdout to check", help);
    }
    if let Some(service) = &measure.service {
        check_run(&service.run, "a service", problems);
        if let Some(Ready::Command(ready)) = &service.ready {
            check_run(&ready.0, "`ready`", problems);
        }
    }
    for buffer in manifest.buffers.values() {
        if !buffer.keys.has("file") && buffer.keys.among(&["dtype", "shape"]).len() < 2 {
            let message = "a buffer needs a `file`, or a `dtype` and a `shape`";
            problems.error(buffer.span, message, "add `dtype = \"f32\"` and `shape = [64, 64]`");
        }
    }
}

fn check_call(keys: &Keys, problems: &mut Problems) {
    if keys.has("call") {
        let help = "remove it; the call file gives it";
        keys.forbid(&["entry", "args"], "an entry with a `call`", help, problems);
    }
}

/// The keys by which an arm turns knobs.
pub const TURNING: &[&str] = &["sweep", "grid", "screen", "bundle", "set"];

fn check_arm(arm: &Arm, kind: Kind, problems: &mut Problems) {
    let keys = &arm.keys;
    let own = ["command", "shell", "library", "entry", "args", "call", "env", "cwd", "timeout"];
    if arm.reference {
        let help = "a reference has the baseline's knobs, and a command or entry of its own";
        keys.forbid(&[TURNING, &["against"]].concat(), "a reference", help, problems);
        if arm.control {
            keys.forbid(&["control"], "a reference", "keep one of the two", problems);
        }
        forbid_other_kinds(keys, kind, problems);
        check_call(keys, problems);
        check_env(&arm.run.env, problems);
        let callee = if kind == Kind::Python { &["entry", "path", "interpreter"] } else { NATIVE };
        if !kind.calls_in_batches() {
            check_run(&arm.run, "a reference", problems);
        } else if keys.among(callee).is_empty() {
            one_of(keys, callee, "a reference", "name what it calls in place of ours", problems);
        }
    } else {
        let help = "put what differs in a knob, and `set` it here; or add `reference = true` for \
                    an outside yardstick";
        keys.forbid(&[&own, PYTHON].concat(), "an arm that is no reference", help, problems);
    }
    if arm.control {
        let help = "a control changes nothing; remove this or `control`";
        keys.forbid(TURNING, "a control", help, problems);
    } else {
        keys.forbid(&["rebuild"], "an arm that is no control", "add `control = true`", problems);
    }
    if let [many, others @ ..] = &keys.among(TURNING)[..] {
        let help = "put the other change in an arm of its own, and name that in `against`";
        keys.forbid(others, &format!("an arm with a `{many}`"), help, problems);
    }
}

fn check_rule(rule: &Rule, problems: &mut Problems) {
    let keys = &rule.keys;
    one_of(keys, &["output", "artifact"], "a rule", "add `output = \"stdout\"`", problems);
    let patterns = if keys.has("contains") { "contains" } else { "lacks" };
    let checks = keys.among(&["compare", "command", "shell", patterns, "max_changed_lines"]);
    if let [first, second, ..] = checks[..] {
        let message = format!("a rule has both `{first}` and `{second}`");
        problems.error(keys.span_of(second), message, "give each check a [[verify]] of its own");
    }
    check_env(&rule.run.env, problems);
    if keys.among(&["command", "shell"]).is_empty() {
        let help = "remove it, or add a checker with `command` or `shell`";
        keys.forbid(&["env", "cwd", "timeout"], "a rule with no checker", help, problems);
    }
    let unreadable = rule.compare.is_none() && keys.has("compare");
    if rule.compare != Some(Compare::Numeric) && !unreadable {
        keys.forbid(&["atol", "rtol"], "this rule", "write `compare = \"numeric\"`", problems);
    }
    if keys.has(patterns) || rule.compare == Some(Compare::None) {
        let help = "remove it, or give it a [[verify]] of its own";
        keys.forbid(&["expected"], "a rule that compares nothing", help, problems);
    }
    if keys.has("artifact") {
        keys.forbid(&["varies"], "an artifact", "remove it; a step's files are frozen", problems);
    }
}

fn reads_stdout(rule: &Rule) -> bool {
    rule.output
        .as_ref()
        .is_some_and(|output| matches!(output.literal(), Some("stdout" | "printed")))
}
