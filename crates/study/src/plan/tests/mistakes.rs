//! Each mistake gives one error, which says what was probably meant.

use super::*;

/// Checks lines that are added to a valid study, whose last table is `[measure]`.
#[track_caller]
fn each_refused(rows: &[(&str, &str)]) {
    for (added, expected) in rows {
        refused(&format!("{ARMS}{ECHO}{added}\n"), &[expected]);
    }
}

#[test]
fn slips_of_the_pen() {
    let valid = format!("{ARMS}{ECHO}");
    for (right, wrong, expected) in [
        ("command", "comand", ["study.toml:7:1", "did you mean `command`?"]),
        ("[arms.on]", "[arm.on]", ["study.toml:4:2", "did you mean `arms`?"]),
        ("{{knob.k}}", "{{knobs.k}}", ["study.toml:7:17", "did you mean `{{knob.k}}`?"]),
        ("set =", "sett =", ["study.toml:5:1", "did you mean `set`?"]),
        ("'a'", "“a”", ["study.toml:2:", "curly quotes"]),
        ("k = 'a'", "k\u{a0}= 'a'", ["study.toml:2:", "U+00A0"]),
        ("{ k =", "{ kk =", ["unknown knob `kk`", "`k`"]),
    ] {
        refused(&valid.replace(right, wrong), &expected);
    }
    each_refused(&[
        ("[replay]\nrounds = '12'", "write 12 without the quotes"),
        ("timeout = 30", "\"30s\""),
        ("timeout = 30s", "durations in quotes"),
        ("timeout = '3 weeks'", "ms, s, m, h"),
        ("rounds = 12", "belongs in [replay]"),
        ("question = 'why'", "before the first table"),
        ("kind = 'proces'", "did you mean `process`?"),
        ("metrics = ['wal']", "did you mean `wall`?"),
        ("cpus = '3-1'", "not a set of CPUs"),
        ("stdin = '{{case.x'", "never closed"),
        ("```", "Markdown"),
        ("[[replay]]", "single brackets"),
        ("[cases]\nday = 2020-01-01", "put it in quotes"),
        ("[analysis]\nconfidence = 95", "such as 0.95"),
    ]);
}

#[test]
fn the_one_knob_rule() {
    let study = |arms: &str| {
        format!(
            "[knobs]\na = 1\nb = 1\nidle = 1\n[measure]\ncommand = 'x {{{{knob.a}}}} \
             {{{{knob.b}}}}'\n[arms.base]\n{arms}\n"
        )
    };
    for (arms, expected) in [
        ("[arms.v]\nset = { a = 2, b = 2 }", "more than one knob against `base`: `a` and `b`"),
        ("[arms.v]\nset = { a = '1' }", "changes no knob"),
        ("[arms.v]\nsweep = { a = [1, 2] }", "`v=1` changes no knob"),
        ("[arms.v]\nset = { idle = 2 }", "never reaches the measurement"),
        ("[arms.v]\nset.idle = 2\n[steps.t]\ncommand = 'x {{knob.idle}}'", "nothing that is timed"),
        ("[arms.v]", "both baselines"),
        ("[arms.v]\nset.a = 2\nagainst = 'v'", "circle"),
        ("[arms.v]\nset.a = 2\nagainst = 'bass'", "did you mean `base`?"),
        ("[arms.v]\ncontrol = true\nset.a = 2", "a control changes nothing"),
        ("[arms.v]\ncommand = 'y'", "`reference = true`"),
        ("[arms.v]\nreference = true", "needs `command` or `shell`"),
        ("set.a = 2", "no baseline"),
    ] {
        refused(&study(arms), &[expected]);
    }
    let lost = "[sources.app]\npath = '{{knob.k}}'\n[steps.s]\nsource = 'ap'\ncommand = 'x'";
    refused(&format!("{ARMS}{lost}\n[measure]\ncommand = '{{{{step.s}}}}'"), &["`app`?"]);
    refused(
        &format!("{ARMS}[measure]\ncommand = 'x'\ntimeout = '1{{{{knob.k}}}}'")
            .replace("'a'", "'s'")
            .replace("'b'", "'m'"),
        &["never reaches"],
    );
}

#[test]
fn keys_that_do_not_go_together() {
    each_refused(&[
        ("shell = 'x'", "both `command` and `shell`"),
        ("entry = 'f'", "`entry` does not apply to the kind `process`"),
        ("format = 'go'", "kind = \"reported\""),
        ("kind = 'reported'", "needs a `boundary`"),
        ("[replay]\nwarmup = '1s'", "a number of visits"),
        ("[replay]\nsample_time = '1s'", "does not apply"),
        ("[sources.s]\ngit = '.'", "needs `rev`"),
        ("[sources.s]\npath = '.'\nrev = 'x'", "does not apply"),
        ("[[verify]]\noutput = 'stdout'\natol = 1", "compare = \"numeric\""),
        ("[[verify]]\noutput = 'stdout'\ncompare = 'bytes'\nlacks = 'x'", "of its own"),
        ("[metrics.wall]", "built-in"),
        ("[metrics.t]\nevent = 'e'", "chrome-trace"),
    ]);
}

#[test]
fn names_that_lead_nowhere() {
    each_refused(&[
        ("stdin = '{{step.biuld}}/x'\n[steps.build]\ncommand = 'x'", "did you mean `build`?"),
        ("stdin = '{{port}}'", "[measure.service]"),
        ("stdin = '{{output}}'", "[[verify]]"),
        ("stdin = '{{case.a}}'\n[[cases]]\na = 1\n[[cases]]\nb = 2", "the case `2` has no `a`"),
        ("[[cases]]\na = 1\n[[cases]]\nb = '1'", "two cases have the id `1`"),
        ("[[verify]]\noutput = 'x'", "`x` is not an output"),
        ("[[verify]]\noutput = 'stdout'\narms = ['of']", "did you mean `off`?"),
        ("[[verify]]\noutput = 'stdout'\nexpected = 'a/b.txt'", "{{source.data}}/b.txt"),
        ("[[verify]]\nartifact = '{{source.s}}/../x'\n[sources.s]\npath = '.'", "no `..`"),
        ("[[verify]]\noutput = 'stdout'\ncontains = '('", "unclosed group"),
        ("[metrics.size]\nsize_of = 'x'", "`x` is not an output"),
        ("outputs = ['../x']", "inside the directory"),
        ("[steps.s]\ncommand = 'x'\noutputs = ['[']", "glob"),
        ("[steps.'a/b']\ncommand = 'x'", "cannot be the name of a step"),
        (
            "[steps]\na = { command = 'x', needs = 'b' }\nb.command = '{{step.c}}'\n\
             c = { command = 'x', needs = ['b'] }",
            "cycle: b -> c -> b",
        ),
    ]);
}

#[test]
fn rounds_must_suit_the_order_and_the_gates() {
    each_refused(&[
        ("[replay]\nrounds = 13", "such as 14"),
        ("[replay]\nrounds = 4\n[analysis]\nfail_if = ['worse']", "12 rounds are needed"),
        ("[replay]\nrounds = 4\n[analysis]\nfail_beyond = 0.1", "12 rounds are needed"),
        ("[replay]\nrounds = 3\norder = [['on', 'on']]", "every arm once"),
        ("[replay]\nseed = 9007199254740992", "2^53"),
    ]);
    let (plan, problems) = attempt(&format!("{ARMS}{ECHO}[replay]\nrounds = 4"), &[]);
    assert!(plan.is_some() && said(&problems).contains("12 rounds are needed"));
}

#[test]
fn a_qualified_study_needs_pinned_sources() {
    let study =
        |source: &str| format!("qualification = 'qualified'\n{ARMS}{ECHO}[sources.s]\n{source}");
    for source in ["path = '.'", "git = '.'\nrev = 'v1'", "git = '.'\nrev = 'WORKTREE'"] {
        refused(&study(source), &["oneknob pin"]);
    }
    plan(&study(&format!("git = '.'\nrev = '{}'", "a".repeat(40))));
    each_refused(&[("[sources.s]\narchive = 'a.tar'", "oneknob pin")]);
}

#[test]
fn a_password_is_warned_of_and_never_repeated() {
    let source = "[sources.s]\ngit = 'https://me:hunter2@example.org/r'\nrev = 'v1'";
    let (plan, problems) = attempt(&format!("{ARMS}{ECHO}{source}"), &[]);
    let mut plan = plan.unwrap();
    crate::plan::make_storable(&mut plan);
    let stored = serde_json::json!(plan);
    assert!(said(&problems).contains("holds a password"));
    assert!(!format!("{stored}{}", said(&problems)).contains("hunter2"));
}

#[test]
fn limits_are_stated() {
    let list = |n: usize| format!("{:?}", Vec::from_iter(0..n));
    let (ten, thousand) = (list(10), list(1000));
    let step = |n: usize| format!("s{n}.command = 'x {{{{case.a}}}}'\n");
    let steps: String = (0..501).map(step).collect();
    each_refused(&[
        (&format!("[cases]\na = {thousand}\nb = {thousand}\nc = {thousand}"), "limit of 200000"),
        (&format!("[arms.s]\nsweep.k = {ten}\n[replay]\norder = 'all'"), "limit of 7"),
        (&format!("[arms.s]\nsweep.k = {thousand}"), "limit of 1000 arms"),
        (&format!("[cases]\na = {thousand}\n[steps]\n{steps}"), "limit of 500000 tasks"),
        (&format!("[cases]\na = {thousand}\n[replay]\nrounds = 1000000"), "visits in all"),
        ("[replay]\nsamples = 1000001", "limit of 1000000"),
        (&format!("stdin = {}{}", "[".repeat(5000), "]".repeat(5000)), "32 levels"),
        (&format!("prepare.shell = '{}'", "$(".repeat(5000)), "32 levels"),
        (&"#".repeat(17 << 20), "limit of 16 MiB"),
    ]);
}

#[test]
fn an_override_that_only_looks_like_a_list_is_warned_of() {
    let said = |setting| said(&attempt(&format!("{ARMS}{ECHO}"), &[setting]).1);
    assert!(said("cases.size=[small, large]").contains("taken as one string"));
    assert_eq!(said("cases.size=['small', 'large']") + &said("env.K={{knob.k}}"), "");
}

#[test]
fn a_faulty_override_names_its_flag() {
    for (setting, expected) in [
        ("replay.round=4", "did you mean `rounds`?"),
        ("replay.rounds=many", "whole number"),
        ("knobs.kk=1", "`k`"),
        ("measure.command.x=1", "not a table"),
        ("rounds", "KEY=VALUE"),
    ] {
        let (plan, problems) = attempt(&format!("{ARMS}{ECHO}"), &[setting]);
        let said = said(&problems);
        assert!(plan.is_none() && said.contains("--set") && said.contains(setting), "{said}");
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_revision_that_looks_like_a_number_stays_as_it_was_typed() {
    for typed in ["1.10", "1234e56", "1_0", "12"] {
        let setting = format!("arms.on.set.k={typed}");
        let plan = attempt(&format!("{ARMS}{ECHO}"), &[&setting]).0.unwrap();
        assert_eq!(argv(&plan.cases[0].setups[1]), ["echo", typed]);
    }
}

#[test]
fn what_is_valid_and_likely_to_mislead_is_warned_of() {
    let google = "kind = 'reported'\nboundary = 'b'\nformat = 'google-benchmark'";
    for (added, expected) in [
        ("[cases]\npython = [3.9, 3.10]", "is filled in as `3.1`"),
        ("[cases]\nshare = [0.50, 3.0, 10]", ""),
        ("prepare = 'make\u{a0}-s'", "no-break space"),
        ("[metrics.m]\nunit = 'GB/s'", "less of this rate"),
        ("[metrics.m]\nunit = 'GB/s'\nbetter = 'lower'", ""),
        ("[metrics.m]\nunit = 'ns'\nshift = 4", "will count as 1 ns"),
        (&format!("{google}\nmetrics = ['time', 'flops']"), "less of the counter `flops`"),
    ] {
        let (plan, problems) = attempt(&format!("{ARMS}{ECHO}{added}\n"), &[]);
        let said = said(&problems);
        assert!(plan.is_some() && said.contains(expected), "{added}\n{said}");
        assert_eq!(said.is_empty(), expected.is_empty(), "{added}\n{said}");
    }
}

#[test]
fn what_could_only_fail_later_is_refused_at_once() {
    each_refused(&[
        ("[slurm]\nargs = ['--array=1-2']", "sbatch cannot be given `--array`"),
        ("[tools.cc]\npath = '{{knob.k}}'", "a tool's path takes no placeholder"),
        ("[replay]\nsamples = '{{knob.k}}'", "`samples` takes no placeholder"),
        ("[sources.s]\narchive = '{{knob.k}}.tgz'", "declare a source for each"),
        ("kind = 'reported'\nboundary = 'b'\nformat = 'chrome-trace'", "no metric names an event"),
    ]);
}
