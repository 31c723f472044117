//! Native entries that misbehave. Each is caught and named, and the cohort is still sealed.

use crate::native::{CALL, DOUBLE, SIGNATURE, run, space_with};
use crate::support::{Ran, Space};

const NUMERIC: &str = "[[verify]]\noutput = 'out'\ncompare = 'numeric'\natol = 1e-6\n";

/// Runs an entry that doubles `x` in the arm `off`, and runs `body` in the arm `on`.
#[track_caller]
fn faulty(body: &str, rest: &str, status: &str) -> Ran {
    let space = space_with(&format!("{SIGNATURE} {{ if (!ON) {{ {DOUBLE} return; }} {body} }}"));
    caught(&space, rest, status)
}

#[track_caller]
fn caught(space: &Space, rest: &str, status: &str) -> Ran {
    let ran = run(space, rest).exits(3);
    let lines = space.json_lines("out/visits.jsonl");
    let last = lines.iter().rfind(|line| line["status"].is_string()).unwrap();
    assert_eq!(last["status"], status, "{last}");
    assert_eq!(space.json("out/results.json")["comparisons"][0]["verdict"], "failed");
    space.oneknob(&["audit", "out"]).exits(0);
    ran
}

#[test]
fn a_write_one_element_past_the_end() {
    faulty(&format!("{DOUBLE} out[n] = 1;"), CALL, "broken_guard")
        .says("`f` wrote past the end of `out`")
        .says("index 5");
}

#[test]
fn a_write_one_element_before_the_start() {
    faulty(&format!("{DOUBLE} out[-1] = 1;"), CALL, "broken_guard")
        .says("`f` wrote before the start of `out`")
        .says("index -1");
}

#[test]
fn an_overrun_that_copies_one_guard_onto_another() {
    faulty(&format!("memcpy(out, x, 4 * (n + 1)); {DOUBLE}"), CALL, "broken_guard")
        .says("past the end of `out`");
}

#[test]
fn a_changed_input_even_if_the_next_call_changes_it_back() {
    faulty(&format!("{DOUBLE} x[3] = -x[3];"), CALL, "changed_input")
        .says("changed the input `x`, first at element 3");
}

#[test]
fn a_last_element_left_unwritten() {
    faulty(&format!("n--; {DOUBLE}"), CALL, "missing_output").says("of `out` unwritten; element 4");
}

#[test]
fn an_integer_that_every_arm_leaves_unwritten() {
    let space = space_with("void f(float *x, int *out, int64_t n) { while (--n) out[n] = 0; }");
    caught(&space, &CALL.replace("'f32'", "'i32'"), "missing_output").says("unwritten; element 0");
}

#[test]
fn a_result_that_only_the_first_call_writes() {
    faulty(
        &format!("static int done; if (done) return; done = 1; {DOUBLE}"),
        CALL,
        "missing_output",
    )
    .says("5 of 5 elements");
}

#[test]
fn a_nan() {
    faulty(&format!("{DOUBLE} out[2] = NAN;"), &format!("{CALL}{NUMERIC}"), "check_failed")
        .says("1 of 5 elements is not finite; the worst is element 2: NaN, expected 6.0");
    faulty(&format!("{DOUBLE} out[2] = NAN;"), CALL, "check_failed").says("element 2: NaN");
}

#[test]
fn a_result_that_goes_wrong_after_many_calls() {
    // However slow the machine, a visit makes a first call, one to calibrate and three timed ones.
    let body = format!("static long calls; {DOUBLE} if (++calls > 4) out[1] = 9;");
    faulty(&body, &format!("{CALL}{NUMERIC}"), "check_failed").says("element 1: 9.0, expected 4.0");
}

#[test]
fn a_result_that_is_wrong_in_one_batch_only() {
    // Poison marks a new batch: the first call is the first, so the third is the second sample.
    let body = format!("static int batch; batch += isnan(*out) != 0; {DOUBLE} *out += batch == 3;");
    faulty(&body, CALL, "check_failed").says("the largest error is 1.00e0");
}

#[test]
fn a_result_that_wavers_within_its_tolerance_unless_it_may() {
    let body = format!("static int batch; batch += isnan(*out) != 0; {DOUBLE} *out += batch == 3;");
    let rule = format!("{CALL}[[verify]]\noutput = 'out'\ncompare = 'numeric'\natol = 2\n");
    faulty(&body, &rule, "check_failed").says("of its verify visit").says("varies = true");
    let space = space_with(&format!("{SIGNATURE} {{ {body} }}"));
    run(&space, &format!("{rule}varies = true")).exits(0);
}

#[test]
fn a_guard_that_breaks_only_in_the_timed_rounds() {
    let body =
        format!("{DOUBLE} if (!strcmp(getenv(\"ONEKNOB_STAGE\"), \"replay\")) x[n + 9] = 0;");
    faulty(&body, CALL, "broken_guard").says("past the end of `x`").says("index 14");
}

#[test]
fn a_crash() {
    let body = "fputs(\"last words\\n\", stderr); *(volatile int *)n = 0;";
    faulty(body, CALL, "crashed").says("SIGSEGV").says("last words");
}

#[test]
fn a_hang() {
    // Both arms hang, since a busy machine could hold up a sound one for as long.
    let space = space_with(&format!("{SIGNATURE} {{ for (;;) pause(); }}"));
    caught(&space, &format!("timeout = '200ms'\n{CALL}"), "timeout").says("`f` passed its timeout");
}

#[test]
fn a_process_left_running() {
    let body = format!("static int done; if (!done++ && !fork()) for (;;) pause(); {DOUBLE}");
    faulty(&body, CALL, "leftover").says("left a process running");
}

#[test]
fn an_exit_with_code_0() {
    faulty("exit(0);", CALL, "exited").says("exit");
}

#[test]
fn a_missing_symbol() {
    let space =
        space_with(&format!("#if ON\n#define f renamed\n#endif\n{SIGNATURE} {{ {DOUBLE} }}"));
    caught(&space, CALL, "missing_symbol").says("k.so does not export `f`").says("renamed");
}

#[test]
fn a_symbol_that_only_a_dependency_has() {
    let space = space_with("int f(void) { return getpid(); }");
    caught(&space, "entry = 'getpid'\nargs = []", "missing_symbol").says("its dependency");
}

#[test]
#[cfg(target_os = "linux")]
fn a_library_that_needs_a_symbol_that_nothing_has() {
    faulty("void absent(void); absent();", CALL, "missing_symbol").says("undefined symbol: absent");
}

#[test]
fn a_call_file_that_cannot_be_used() {
    for (call, why) in [
        (r#"{"entry": "f", "args": [1.5]}"#, "a call file looks like"),
        (r#"{"entry": "f", "args": ["y"]}"#, "`y` is not a buffer"),
        (r#"{"entry": "f", "args": [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}"#, "at most 16"),
        (r#"{"entry": "f", "args": ["y"], "buffers": {"y": {}}}"#, "it has no size"),
        (r#"{"entry": "f", "args": ["y"], "buffers": {"y": {"file": "../y"}}}"#, "not under"),
        (
            r#"{"entry": "f", "args": ["y"],
                "buffers": {"y": {"role": "output", "dtype": "u8", "shape": [1]}}}"#,
            "nothing would check `y`",
        ),
    ] {
        let space = space_with("void f(void) {}");
        space.write("code/call.json", call);
        let rest = "call = '{{step.generate}}/call.json'
            [steps.generate]\nsource = 'code'\ncommand = 'true'";
        caught(&space, rest, "not_started").says(why);
    }
}

#[test]
fn a_library_that_cannot_be_loaded() {
    for (library, why) in [
        ("k.so", "a relative path"),
        ("{{step.build}}/absent.so", "cannot load absent.so"),
        ("{{source.code}}/k.c", "must be a shared library"),
    ] {
        let space = space_with(&format!("{SIGNATURE} {{ {DOUBLE} }}"));
        let rest = format!("{CALL}[arms.other]\nreference = true\nlibrary = '{library}'");
        caught(&space, &rest, "not_started").says(why);
    }
}

#[test]
fn a_lack_of_room_is_not_held_against_the_entry() {
    let space = space_with(
        "#include <sys/resource.h>
        void f(char *out) {
            if (access(getenv(\"ROOM\"), F_OK)) setrlimit(RLIMIT_FSIZE, &(struct rlimit){64, 64});
            memset(out, 1, 4096);
        }",
    );
    let rest = "entry = 'f'\nargs = ['out']\nenv = { ROOM = '@ROOT@/room' }
        [buffers]\nout = { role = 'output', dtype = 'u8', shape = [4096] }";
    run(&space, rest).exits(3).says("oneknob resume");
    assert!(space.visits("verify").is_empty());
    space.write("room", "");
    space.oneknob(&["resume", "out"]).exits(0);
}
