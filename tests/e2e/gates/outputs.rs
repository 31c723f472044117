//! A variant that does not do its base's work passes no gate, however quick it is.

use crate::support::{Ran, Space, TWO_ARMS};
use crate::vs::App;

const SAME_OUTPUT: &str = "same_output = true";

/// A gated study with equal times, whose arms run these scripts. `$n` differs in every visit.
fn gate(base: &str, variant: &str, more: &str) -> Ran {
    let space = Space::new();
    let ran = space.run(&format!(
        r#"{TWO_ARMS}[measure]
kind = "reported"
boundary = "scripted"
shell = '''
echo '{{"metric": "time", "value": 5}}' >> "$ONEKNOB_READINGS"
echo >> @ROOT@/visits; n=$(wc -l < @ROOT@/visits)
if [ {{{{knob.k}}}} = a ]; then {base}; else {variant}; fi
'''
[[verify]]
output = "stdout"
warn = true
[replay]
rounds = 12
[analysis]
fail_beyond = "5%"
undecided = "fail"
{more}"#
    ));
    space.oneknob(&["audit", "out"]).exits(0);
    ran
}

#[test]
fn an_output_that_differs_keeps_the_gate_open_and_the_report_says_how_to_accept_it() {
    for (base, variant) in [
        ("echo 42", "echo 41"),
        ("echo 42", ":"),
        ("echo 42", "echo $((42 + (ONEKNOB_ROUND == 7)))"),
        ("echo took $n", ":"),
        ("echo took $n", "echo no such file"),
        ("echo took $n; echo 42", "echo took $n; echo 41"),
        ("echo took $n; echo 42", "echo took $n"),
    ] {
        gate(base, variant, SAME_OUTPUT)
            .exits(5)
            .says("since a variant's output is not its base's")
            .says("--accept-output");
    }
}

#[test]
fn what_varies_on_the_base_too_is_not_counted() {
    for script in ["echo 42", ":", "echo took $n; echo 42", "seq $((n % 3 + 1))"] {
        gate(script, script, SAME_OUTPUT).exits(0);
    }
}

#[test]
fn a_rule_that_warns_does_no_more_unless_asked() {
    gate("echo 42", "echo 41", "").exits(0).says("differs from");
}

#[test]
fn a_failure_before_a_pipe_keeps_the_gate_open_unless_the_base_fails_alike() {
    gate("true | cat", "false | cat", "").exits(5).says("exits with code 1 in on and not in off");
    gate("false | cat", "sh -c 'exit 3' | cat", "").exits(5).says("|| true; } |");
    gate("false a | cat", "false b | cat", "").exits(0);
    gate("false | cat", "true | cat", "").exits(0);
    gate("true | cat", "{ false || true; } | cat", "").exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn so_does_one_in_any_script_that_the_command_starts() {
    let nested = |script: &str| format!("sh -c \"{script}\"");
    let file = |script: &str| format!("echo \"{script}\" > f; bash f");
    for (base, variant) in [
        (nested("true | cat"), nested("false | cat")),
        (nested("true | cat"), nested("ls /nowhere 2>/dev/null | wc -l >/dev/null")),
        (nested("true | cat"), nested("sh -c 'kill -SEGV \\$\\$' | cat")),
        (nested("true | cat"), nested("(exit 3) | while read x; do :; done")),
        (file("true | cat # BASH_SOURCE"), file("false | cat # BASH_SOURCE")),
        (file("cat <(true)"), file("cat <(/bin/false)")),
        ("x=`true | cat`".into(), "x=`/bin/false | cat`".into()),
    ] {
        gate(&base, &variant, "").exits(5).says("fails at the head of a pipe");
    }
    for harmless in ["yes | head -1", "{ /bin/false || true; } | cat", "x=\\$(/bin/false) || true"]
    {
        let ran = gate(":", &format!("{} >/dev/null", nested(harmless)), "").exits(0);
        assert!(!ran.stdout.contains("head of a pipe"), "{}", ran.stdout);
    }
    gate(&nested("false | cat"), &nested("false | cat"), "").exits(0);
}

#[test]
fn what_a_command_prints_beside_its_readings_is_compared() {
    for (flags, reading) in [
        (&["--format", "go"][..], "echo BenchmarkSum 1000 $2 ns/op"),
        (&["--format", "regex", "--set", "metrics.t.pattern='took (\\d+) ns'"], "echo took $2 ns"),
        (&["--format", "lines"], r#"echo "{\"metric\": \"t\", \"value\": $2}" >$ONEKNOB_READINGS"#),
    ] {
        let script = format!("set -- $(cat state); echo sum $1; {reading}");
        let app = App::new(&[("run.sh", &script), ("state", "42 100")]);
        let vs = || {
            app.vs(&[
                flags,
                &["--set=replay.rounds=16", "--fail-beyond", "5%", "--", "sh", "run.sh"],
            ]
            .concat())
        };
        app.write("state", "42 90");
        vs().exits(0);
        app.write("state", "41 90");
        vs().exits(5).says("--accept-output");
    }
}

#[test]
fn so_are_the_files_that_it_writes_in_scratch_paths() {
    let script = r#"mkdir -p made; cut -c1-2 state > made/sum; date +%N > made/log
echo '{"metric": "t", "value": 5}' >$ONEKNOB_READINGS"#;
    let app = App::new(&[("run.sh", script), ("state", "42")]);
    let flags = "--fail-beyond 5% --format lines --set steps.build.scratch=made --replicas 1 \
                 --set replay.rounds=16 --build true -- sh run.sh";
    let vs = || app.vs(&Vec::from_iter(flags.split(' ')));
    app.write("state", "42, as before");
    vs().exits(0);
    app.write("state", "41");
    vs().exits(5).says("the scratch of head").says("--accept-output");
}

#[test]
fn a_failure_before_a_pipe_counts_in_a_step_that_the_variant_needs() {
    let steps = |value: &str| {
        format!(
            "[steps.make]\nshell = '[ {{{{knob.k}}}} = {value} ] | cat > log'\n\
             [steps.copy]\nshell = 'cp {{{{step.make}}}}/log .'"
        )
    };
    let script = "cat {{step.copy}}/log";
    gate(script, script, &steps("a")).exits(5).says("fails at the head of a pipe");
    gate(script, script, &steps("neither")).exits(0);
}
