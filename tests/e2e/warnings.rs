//! Arms that may not have done the work that was meant get a warning.

use crate::support::{Ran, Space, TWO_ARMS};

/// Twenty rounds of a script, in which `on` is 1 for the arm `on` and else 0.
fn run(script: &str, more: &str) -> (Vec<String>, Ran) {
    let space = Space::new();
    let ran = space.run(&format!(
        "{TWO_ARMS}[replay]\nrounds = 20\n[measure]\nexit_codes = 'any'\n\
         shell = '''on=0; [ {{{{knob.k}}}} = a ] || on=1; r=$ONEKNOB_ROUND; {script}'''\n{more}"
    ));
    let mut kinds = space.warnings();
    // These follow from real timings.
    kinds.retain(|kind| !["drift", "two_modes", "position", "rare_runs"].contains(&kind.as_str()));
    (kinds, ran.exits(0))
}

#[test]
fn arms_that_fail_at_different_rates_are_named() {
    let (kinds, ran) = run("echo x; exit $((r < 2 + 14 * on))", "");
    assert_eq!(kinds, ["exit_codes"]);
    ran.says("fail at different rates").says("16 of 20");
    assert_eq!(run("echo x; exit $((r < 5 + on))", "").0, [""; 0]);
    run("echo x; exit $((on * 3))", "").1.says("on with 3, and off with 0");
}

#[test]
fn an_arm_that_alone_writes_to_stderr_is_named() {
    let (kinds, ran) = run("echo x; [ $on = 1 ] || [ $r != 7 ] || echo oops >&2", "");
    assert_eq!(kinds, ["stderr"]);
    ran.says("off writes to stderr on case default and on does not");
    assert_eq!(run("echo x; echo took $on >&2", "").0, [""; 0]);
}

#[test]
fn a_study_that_compares_no_output_says_so() {
    let stdout = "[[verify]]\noutput = 'stdout'\n";
    for (script, more, expected) in [
        ("echo x > file", "", true),
        (": > file", "outputs = ['file']", true),
        ("echo $on", &format!("{stdout}compare = 'none'"), true),
        ("echo x > file", "outputs = ['file']", false),
        (":", &format!("{stdout}lacks = ['error']"), false),
    ] {
        let (kinds, _) = run(script, more);
        assert_eq!(kinds, Vec::from_iter(expected.then_some("unverified")), "{script} {more}");
    }
}

#[test]
fn two_modes_are_found_in_the_fewest_rounds_that_give_a_verdict() {
    let ran = Space::new().run_scripted("100 + 100 * on * (round % 3 == 2)", 12, "");
    ran.exits(0).says("on has two modes, near 100 ns and 200 ns");
}
