//! `show`: the overview, a file's lineage, and a command that works when pasted.

use std::process::Command;

use crate::report::{id, reads};
use crate::support::{Ran, Space, TWO_ARMS};

const CHAIN: &str = r#"
    [sources.words]
    path = 'words'
    [steps.upper]
    shell = 'tr a-z A-Z < {{source.words}}/list > upper.txt'
    [steps.tag]
    shell = '{ cat {{step.upper}}/upper.txt; echo {{knob.k}}; } > tagged.txt'
    [steps.unrelated]
    command = 'true'
    [replay]
    rounds = 2
    [measure]
    command = ['head', '-n1', '{{step.tag}}/tagged.txt']
"#;

fn run(space: &Space, manifest: &str) {
    space.write("words/list", "pear\n");
    space.run(&format!("question = 'Why?'\n{TWO_ARMS}{manifest}")).exits(0);
}

/// Runs what `show` prints for these arguments, as a user with other variables would.
fn paste(space: &Space, args: &[&str]) -> Ran {
    let script = space.oneknob(&[&["show"], args].concat()).exits(0).never_says("\x1b").stdout;
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(space.root()).env("TMPDIR", space.root());
    Ran::of(shell.env("STRAY", "stray").env("TOKEN", "to ken")).exits(0)
}

#[test]
fn the_overview_fits_one_screen() {
    let space = Space::new();
    run(&space, CHAIN);
    let shown = space.oneknob(&["show", "out"]).exits(0).stdout;
    for words in ["Why?", r#"k = "a" → "b""#, "words: path words, tree", "/head, sha256", "CPU"] {
        reads(&shown, words);
    }
    reads(&shown, "audit passed");
    reads(&shown, &id(&space, "out"));
    assert!(shown.lines().count() <= 32, "{shown}");
}

#[test]
fn a_file_leads_back_to_its_sources() {
    let space = Space::new();
    run(&space, CHAIN);
    let tagged = space.sh("grep -lx b out/steps/tag/*/tagged.txt");
    let shown = space.oneknob(&["show", "out", tagged.trim()]).exits(0).never_says("unrelated");
    let at = |text| shown.stdout.find(text).unwrap_or_else(|| panic!("{text}: {}", shown.stdout));
    assert!(
        at(r#"step tag (knob.k = "b")"#) < at("tr a-z A-Z") && at("tr a-z") < at("source words")
    );

    let output = space.visits("verify")[0]["outputs"]["stdout"]["sha256"].take();
    let shown = space.oneknob(&["show", "out", output.as_str().unwrap()]).exits(0).stdout;
    reads(&shown, "stdout of arm off on case default, in 4 visits");
    reads(&shown, "source words");

    space.oneknob(&["show", "out", "upper.txt"]).exits(0).says("unchanged");
    space.oneknob(&["show", "out", "tagged.txt"]).exits(2).says("2 paths end in tagged.txt");
    space.oneknob(&["show", "out", "../study.toml"]).exits(2).says("has no file");
    space.write(tagged.trim(), "forged");
    space.oneknob(&["show", "out", tagged.trim()]).exits(4).says("has changed");
}

#[test]
fn the_command_works_when_pasted_after_a_move() {
    let space = Space::new();
    space.write("words/list", "pear\n");
    let manifest = r#"
        pass_env = ['TOKEN']
        knobs = { k = 'a' }
        arms = { off = {}, on = { set = { k = "it's $(id) \"\u001b\n" } } }
        sources.words.path = 'words'
        tools.cat.path = 'cat'
        cases.n = ['-1', '2']
        replay.rounds = 2
        verify = [{ output = 'stdout', compare = 'none' }]
        [measure]
        prepare = "sh -c 'echo ready > prepared'"
        stdin = '{{source.words}}/list'
        env = { CASE = '{{case.n}}', TZ = [] }
        shell = '{{tool.cat}} - prepared; printf "%s|" {{knob.k}} "$CASE" "$STRAY" "${TZ-none}" "$TOKEN"'
    "#;
    space.run(manifest).exits(0);
    space.sh("mv out \"it's a=b\" && rm -r words");
    let ran = paste(&space, &["it's a=b", "--case", "-1", "--arm", "on"]);
    assert_eq!(ran.stdout, "pear\nready\nit's $(id) \"\x1b\n|-1||none|to ken|");
    let under = paste(&space, &["it's a=b", "--case", "2", "--under", "env 'STRAY=by env'"]);
    assert_eq!(under.stdout, "pear\nready\na|2|by env|none|to ken|");
    space.oneknob(&["show", "it's a=b", "--arm", "on"]).exits(2).says("one of -1, 2");
    space.oneknob(&["show", "it's a=b", "--case", "2", "--arm", "of"]).exits(2).says("off, on");
}

#[test]
fn a_pasted_command_never_writes_into_the_cohort() {
    let space = Space::new();
    let manifest = r#"
        [steps.build]
        shell = 'printf "%s\n" \#!/bin/sh "mkdir -p cache; date > cache/stamp; echo ran" > tool; chmod +x tool'
        scratch = ['cache']
        [replay]
        rounds = 2
        [measure]
        cwd = '{{step.build}}'
        command = ['./tool', '{{knob.k}}']
    "#;
    run(&space, manifest);
    assert_eq!(paste(&space, &["out", "--arm", "on"]).stdout, "ran\n");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
fn a_pasted_command_gets_its_service() {
    let space = Space::new();
    let manifest = r#"
        [replay]
        rounds = 2
        [measure]
        shell = 'cat @ROOT@/served'
        [measure.service]
        shell = 'sleep 0.1; echo up > @ROOT@/served; echo listening {{knob.k}}; exec sleep 600'
        ready = { command = 'test -e @ROOT@/served' }
    "#;
    run(&space, manifest);
    space.sh("rm served");
    assert_eq!(paste(&space, &["out", "--arm", "on"]).stdout, "up\n");
}

#[test]
fn a_comparison_is_pasted_with_the_callers_directory_and_variables() {
    let space = Space::new();
    space.write("here", "found\n");
    let commands = ["cat here", "sh -c 'cat here; printf %s $STRAY'"];
    space
        .oneknob(&[&["compare", "--rounds", "2", "--out", "out"], &commands[..]].concat())
        .exits(0);
    let arm = space.json("out/plan.json")["arms"][1]["name"].take();
    assert_eq!(paste(&space, &["out", "--arm", arm.as_str().unwrap()]).stdout, "found\nstray");
}

#[test]
fn a_native_entry_gets_its_library_and_buffers() {
    let space = Space::new();
    let manifest = r#"
        [steps.build]
        shell = '''echo 'void fill(float *y, long n) { while (n--) y[n] = 1; }' > k.c
            cc -shared -fPIC -DK={{knob.k}} k.c -o k.so'''
        [buffers.y]
        role = 'output'
        dtype = 'f32'
        shape = [4]
        [replay]
        rounds = 2
        samples = 1
        warmup = '1ms'
        sample_time = '1ms'
        [measure]
        kind = 'native'
        library = '{{step.build}}/k.so'
        entry = 'fill'
        args = ['y', 4]
    "#;
    run(&space, manifest);
    let shown = space.oneknob(&["show", "out", "--arm", "on"]).exits(0).stdout;
    reads(&shown, "# entry fill # args y, 4 # buffer y: output, f32, shape [4]");
    let library = shown.lines().find_map(|line| line.strip_prefix("# library")).unwrap();
    assert!(std::path::Path::new(library.trim()).is_file(), "{shown}");
}

#[test]
fn a_knob_that_holds_a_tool_shows_its_name_and_version_also_in_a_list() {
    let tools = "tools.old = { path = '/bin/true', version = 'echo old 1.2' }
        tools.new = { path = '/bin/sleep', version = 'echo new v3.4 for this host' }
        templates = ['cc']\nmeasure.command = '{{knob.cc}} 0'\nreplay.rounds = 2\narms.a = {}";
    for (old, new, shown) in [
        ("'{{tool.old}}'", "'{{tool.new}}'", ["old 1.2", "new 3.4"]),
        ("['{{tool.old}}']", "['{{tool.new}}', '0']", ["[old 1.2]", "[new 3.4, "]),
    ] {
        let manifest = format!("{tools}\nknobs.cc = {old}\narms.b.set.cc = {new}");
        Space::new().run(&manifest).exits(0).says(shown[0]).says(shown[1]);
    }
}
