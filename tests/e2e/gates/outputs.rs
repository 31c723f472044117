//! A variant that does not do its base's work passes no gate, however quick it is.

use crate::support::{Ran, Space, TWO_ARMS};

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
fn so_does_one_in_a_step_that_the_variant_needs() {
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
