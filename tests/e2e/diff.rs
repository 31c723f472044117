//! `diff`, and what a rerun says that it reproduced.

use crate::report::{reads, scripted};
use crate::support::Space;

/// A study that builds an object from a source, whatever its knob is called.
fn building(knob: &str, on: &str) -> String {
    format!(
        "knobs.{knob} = 'plain'
         arms = {{ off = {{}}, on = {{ set = {{ {knob} = '{on}' }} }} }}
         sources.code.path = 'code'
         replay.rounds = 2
         measure.command = ['true', '{{{{step.build}}}}']
         [steps.build]
         shell = 'cp {{{{source.code}}}}/main .; echo {{{{knob.{knob}}}}} > kernel.o'"
    )
}

fn run_into(space: &Space, out: &str, manifest: &str) {
    space.manifest(manifest);
    space.oneknob(&["run", "study.toml", "--out", out]).exits(0);
}

#[test]
fn results_are_matched_across_manifests_with_other_knobs() {
    let space = Space::new();
    space.write("code/main", "one");
    run_into(&space, "a", &building("inline", "inlined"));
    run_into(&space, "b", &building("project", "projected"));
    let diff = space.oneknob(&["diff", "a", "b"]).exits(0).stdout;
    for words in [
        "Manifest: different",
        "+knobs.project = 'plain'",
        "Sources: 1 identical",
        "Step results: 1 identical, 1 different",
        r#"identical build (knob.inline = "plain") for off and build (knob.project = "plain") for off: kernel.o, main"#,
        "for on: differs in kernel.o; identical: main",
    ] {
        reads(&diff, words);
    }
}

#[test]
fn a_changed_source_and_tool_are_named() {
    let space = Space::new();
    let manifest = building("k", "b") + "\n[tools.helper]\npath = './helper'";
    space.write("code/same", "");
    for (out, text) in [("a", "one"), ("b", "two")] {
        space.write("code/main", text);
        space.write("helper", format!("#!/bin/sh\n# {text}\n"));
        space.sh("chmod +x helper");
        run_into(&space, out, &manifest.replace("['true',", "['{{tool.helper}}',"));
    }
    let diff = space.oneknob(&["diff", "a", "b"]).exits(0).stdout;
    reads(&diff, "Manifest: identical");
    reads(&diff, "differs in main; identical: same");
    reads(&diff, "different helper:");
}

#[test]
fn verdicts_and_ratios_are_compared_and_times_are_not() {
    let space = Space::new();
    run_into(&space, "a", &scripted("['x', 'y']", 16, "[ $n$k != xb ] || v=50"));
    run_into(&space, "b", &scripted("['x', 'y']", 16, "v=700; [ $n$k != xb ] || v=900"));
    let diff = space.oneknob(&["diff", "a", "b"]).exits(0).never_says("µs").stdout;
    reads(&diff, "different x, on against off (time): faster → slower");
    reads(&diff, "identical y, on against off (time): equivalent");
    reads(&diff, "x A -50.0% -50.0% to -50.0%");
    reads(&diff, "B +28.6% +28.6% to +28.6%");
}

#[test]
fn a_rerun_names_what_it_did_not_reproduce() {
    let space = Space::new();
    space.write("code/main", "one");
    run_into(&space, "a", &(building("k", "b") + "\n[steps.stamp]\nshell = 'pwd > where'"));
    let said = space.oneknob(&["rerun", "a", "--out", "b"]).exits(0).stdout;
    reads(&said, "plan reproduced byte for byte sources reproduced byte for byte (1 source)");
    reads(&said, "orders reproduced byte for byte (1 case)");
    reads(&said, "step results not reproduced in 1 of 3 results stamp: differs in where");
    space.oneknob(&["diff", "a", "b"]).exits(0).says("B is a rerun of A");
}
