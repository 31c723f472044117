//! The audit notices any change to a sealed cohort's files, and proves that it can fail.

use std::fs;

use crate::audit_forger::{checked_study, native_study, sha256};
use crate::support::{Space, TWO_ARMS};

/// The drills that ended in this way, by name.
fn drills(space: &Space, outcome: &str) -> Vec<String> {
    let audit = space.json("out/audit.json");
    let all = audit["drills"].as_array().unwrap();
    let named = all.iter().filter(|drill| drill["outcome"] == outcome);
    named.map(|drill| drill["name"].as_str().unwrap().to_owned()).collect()
}

/// Those that did not apply, but for the drills of gates, totals, replicas, layouts, grids and slices,
/// which have their own tests.
fn idle_drills(space: &Space) -> Vec<String> {
    let others = ["batch", "bound", "gate", "replica", "built", "interaction", "ranking", "layout"];
    let others =
        [&others[..], &["totals", "lines", "size", "changed f", "effect", "slice"]].concat();
    let mut idle = drills(space, "not_applicable");
    idle.retain(|name| !others.iter().any(|word| name.contains(word)));
    idle
}

#[test]
fn each_file_that_is_changed_removed_or_added_is_named() {
    let space = checked_study();
    let files = space.sh("cd out; find . -type f | cut -c 3-");
    assert!(files.lines().count() > 20, "{files}");
    for name in files.lines() {
        let original = fs::read(space.path(&format!("out/{name}"))).unwrap();
        let mut same_size = original.clone();
        same_size[original.len() / 2] ^= 1;
        let longer = [&original[..], b"\n"].concat();
        for bytes in [Some(&same_size[..]), Some(&longer[..]), None] {
            let mut forger = space.forge();
            forger.put(name, bytes);
            forger.audit().exits(4).says(name);
        }
        let mut forger = space.forge();
        forger.put(&format!("{name}.more"), Some(b""));
        forger.audit().exits(4).says(&format!("{name}.more was added")).says("with 1 problem");
    }
    space.audit().exits(0);
}

#[test]
fn links_and_special_files_are_named_and_never_followed() {
    let space = checked_study();
    let link = space.sh("cd out; ls sources/data/*/link");
    let link = link.trim();
    for (change, complaint) in [
        (format!("ln -sf ../../../../data/numbers.txt {link}"), format!("{link} was changed")),
        (format!("rm {link}; mkfifo {link}"), format!("{link} cannot be read")),
        ("mv results.json ..; ln -s ../results.json .".into(), "leads out of the cohort".into()),
        ("rm visits.jsonl; mkfifo visits.jsonl".into(), "visits.jsonl cannot be read".into()),
        ("mv outputs ..; ln -s ../outputs .".into(), "outputs was added".into()),
        ("ln -s loop loop".into(), "loop was added".into()),
        ("touch \"$(printf 'a\\033b')\"".into(), "a\\u{1b}b was added".into()),
    ] {
        space.sh(&format!("rm -rf copy; cp -RP out copy; cd copy; {change}"));
        space.oneknob(&["audit", "copy"]).exits(4).says(&complaint);
    }
}

#[test]
fn a_moved_cohort_passes_and_the_audit_writes_and_runs_nothing() {
    let space = Space::new();
    let study = "[measure]\nshell = 'echo {{knob.k}} >> @ROOT@/ran'\n[replay]\nrounds = 2\n\
                 [[verify]]\noutput = 'stdout'\nshell = 'echo checker >> @ROOT@/ran'";
    space.run(&format!("{TWO_ARMS}{study}")).exits(0);
    space.sh("mkdir 'far away'; mv out 'far away/é'; rm ran study.toml");
    let listing = || {
        let entries = walkdir::WalkDir::new(space.root()).into_iter().map(Result::unwrap);
        let stamp = |path| fs::symlink_metadata(path).unwrap().modified().unwrap();
        entries.map(|it| (it.path().to_owned(), stamp(it.path().to_owned()))).collect::<Vec<_>>()
    };
    let before = listing();
    let ran = space.oneknob(&["audit", "far away/é"]).exits(0);
    ran.says("Audit passed").says("8 checks attested, not rechecked");
    assert_eq!(listing(), before);
}

#[test]
fn the_hash_list_and_the_id_are_those_of_sha256sum() {
    let space = checked_study();
    space.write("sums", space.oneknob(&["report", "out", "--format", "sha256sum"]).exits(0).stdout);
    let checked = space.sh("cd out; if command -v sha256sum > /dev/null; \
                            then sha256sum -c ../sums; else shasum -a 256 -c ../sums; fi");
    assert!(checked.contains("results.json: OK") && checked.contains("code.s: OK"), "{checked}");

    let id = sha256(space.read("out/provenance.json"));
    let expect = |id: &str| space.oneknob(&["audit", "out", "--expect", id]);
    expect(&id.to_uppercase()).exits(0).says(&format!("Cohort {id}"));
    expect(&sha256("other")).exits(4).says(&format!("the id {id}, and not"));
    expect(&id[..12]).exits(2).says("64 hex digits");
    // No other check can tell a cohort whose every hash was mended.
    let _forger = space.forge().replace("audit.json", "\"passed\": true", "\"passed\": false");
    space.audit().exits(0);
    expect(&id).exits(4);
}

#[test]
fn a_stored_pass_counts_for_nothing_and_the_provenance_must_fit_the_records() {
    let space = checked_study();
    space.forge().set("results.json", "/arms/0/median", 1).gets_caught("`median` of arm off");
    for (from, to, field) in [
        ("\"diagnostic\"", "\"qualified\"", "`qualification` disagrees"),
        ("\"inconclusive\": 1", "\"better\": 1", "`verdicts` disagrees"),
        ("\"role\": \"step\"", "\"role\": \"source\"", "should have the role step"),
    ] {
        let mut forger = space.forge();
        let seal = space.read("out/provenance.json").replace(from, to);
        forger.put("provenance.json", Some(seal.as_bytes()));
        forger.gets_caught(field);
    }
}

#[test]
fn the_runs_own_audit_holds_files_against_receipts() {
    let space = Space::new();
    space.manifest(&format!(
        "{TWO_ARMS}[measure]\nshell = 'echo same; : {{{{knob.k}}}}'\n[replay]\nrounds = 2"
    ));
    space.oneknob(&["run", "study.toml", "--out", "out", "--until", "replay"]).exits(0);
    space.audit().exits(4).says("provenance.json").says("oneknob resume out");
    let output = format!("outputs/{}", sha256("same\n"));
    space.write(&format!("out/{output}"), "else\n");
    space.write("out/stray", "");
    space.oneknob(&["resume", "out"]).exits(4).says(&output).says("stray was added");
    assert_eq!(space.json("out/audit.json")["passed"], false);
    assert_eq!(drills(&space, "rejected"), [""; 0]);
    space.audit().exits(4).says(&output);
}

#[test]
fn the_drills_of_outputs_apply_to_a_native_study_with_a_numeric_rule() {
    let space = native_study();
    assert_eq!(idle_drills(&space), ["doubled samples"]);
    let again = space.oneknob(&["audit", "out", "--format", "json"]).exits(0).stdout;
    let again: serde_json::Value = serde_json::from_str(&again).unwrap();
    assert_eq!(again["drills"], space.json("out/audit.json")["drills"]);
    for (drill, complaint) in [
        ("NaN output", "element 23 is NaN"),
        ("damaged last element", "element 23 is 23.5"),
        ("truncated output", "not stored whole"),
    ] {
        let detail = again["drills"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == drill)
            .unwrap()["detail"]
            .to_string();
        assert!(detail.contains(complaint), "{detail}");
    }
}

#[test]
fn a_drill_that_cannot_apply_is_not_called_passed() {
    let space = checked_study();
    assert_eq!(idle_drills(&space), ["broken guard", "changed input"]);

    let space = Space::new();
    space
        .run(&format!("{TWO_ARMS}[measure]\ncommand = 'true {{{{knob.k}}}}'\n[replay]\nrounds = 2"))
        .exits(0);
    assert_eq!(
        idle_drills(&space),
        ["broken guard", "changed input", "NaN output", "damaged last element", "truncated output"]
    );
    space.audit().exits(0).says("not applicable: it needs an output of floats");
}

#[test]
fn an_honest_failure_passes_and_cannot_be_hidden() {
    let fails_in = |when: &str| {
        format!(
            "[[cases]]\nn = [1, 2]\n[measure]\nshell = '''k={{{{knob.k}}}} n={{{{case.n}}}}; echo why >&2\n\
             [ \"$ONEKNOB_STAGE $ONEKNOB_ROUND $k $n\" != '{when}' ]'''"
        )
    };
    for (study, keep_going) in [
        (format!("[sources.s]\ngit = '.'\nrev = 'none'\n{}", fails_in("")), false),
        (format!("[steps.gate]\nshell = 'echo no; false'\n{}", fails_in("")), false),
        (format!("[steps.gate]\ncommand = 'false'\n{}", fails_in("")), true),
        (fails_in("verify 0 a 1"), false),
        (fails_in("verify 0 b 1"), true),
        (fails_in("warmup 0 b 2"), false),
        (fails_in("replay 1 a 1"), false),
        (
            format!("{}\n[[verify]]\noutput = 'stdout'\nvaries = true", fails_in("replay 0 a 1")),
            false,
        ),
        (
            format!("{}\n[[verify]]\noutput = 'stdout'\nvaries = true", fails_in("replay 1 b 1")),
            false,
        ),
    ] {
        let space = Space::new();
        space.manifest(&format!("{TWO_ARMS}[replay]\nrounds = 2\n{study}"));
        let args = ["run", "study.toml", "--out", "out", "--keep-going"];
        space.oneknob(&args[..4 + usize::from(keep_going)]).exits(3);
        space.audit().exits(0);
        let hidden = space.forge().set("results.json", "/status", "complete");
        hidden.set("results.json", "/failures", [0; 0]).gets_caught("`status` should be failed");
    }
}

#[test]
fn what_a_pack_left_out_is_named_with_each_check_that_needed_it() {
    let space = checked_study();
    space
        .oneknob(&["pack", "out", "--out", "pack", "--omit-logs", "--omit-larger-than", "14"])
        .exits(0);
    space.sh("mv out whole");
    space.oneknob(&["unpack", "pack", "--out", "out"]).exits(0);
    let numbers = format!("outputs/{}", sha256("sum = 1.501, 2.5\n"));
    space
        .audit()
        .exits(4)
        .says("Audit incomplete")
        .never_says("passed")
        .says(&format!("{numbers} was left out of the pack"))
        .says(&format!("numbers of arm on on case default: not checked, since {numbers} was left"))
        .says("not checked, since logs/steps/build/")
        .never_says("the rule for same");
    space.forge().set("results.json", "/comparisons/0/wins", 9).gets_caught("`wins`");

    let mut forger = space.forge();
    forger.put("results.json", None);
    let omitted = space.read("out/omitted.json").replace('[', "[\"results.json\",");
    forger.put("omitted.json", Some(omitted.as_bytes()));
    forger.audit().exits(4).says("no pack leaves out results.json");
}
