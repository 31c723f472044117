//! All that a reader is shown must follow from the evidence, in today's cohorts and in older ones.

use serde_json::{Value, json};

use crate::audit_forger::{Forger, checked_study, pointers, reported_study};
use crate::support::{REPOSITORY, Space, TWO_ARMS};

const UNFOUNDED: &str = "plan.json does not follow from manifest.toml";

/// A cohort that the first release stored, as `out`.
fn stored(name: &str) -> Space {
    let space = Space::new();
    let pack = format!("{REPOSITORY}/tests/fixtures/format-1/{name}.tar.zst");
    space.oneknob(&["unpack", &pack, "--out", "out"]).exits(0);
    space
}

/// That cohort, and its rerun under the present rules.
fn then_and_now(name: &str) -> [Space; 2] {
    let (then, now) = (stored(name), Space::new());
    now.oneknob(&["rerun", then.path("out").to_str().unwrap(), "--out", "out"]).exits(0);
    for space in [&then, &now] {
        space.audit().exits(0);
        space.oneknob(&["report", "out"]).exits(0);
    }
    [then, now]
}

#[test]
fn a_plan_must_follow_from_the_manifest_and_its_overrides() {
    for space in then_and_now("overrides") {
        for (pointer, value, why) in [
            ("/knobs/level", json!(0), "`knobs.level` is 0 in the plan"),
            ("/arms/1/change/to", json!(8), "`arms.1.change.to` is 8"),
            ("/arms/1/change/from", json!(2), "`arms.1.change.from` is 2"),
            ("/question", json!("Is it better?"), "`question` is"),
            ("/cases/0/values/size/bytes", json!(1000), "`cases.0.values.size.bytes` is"),
            ("/cases/0/setups/1/subject/program/command/env/LEVEL", json!("1"), "env.LEVEL` is"),
            ("/analysis/margin", json!(0.5), "`analysis.margin` is 0.5 in the plan, and 0.02"),
            ("/overrides", json!([]), UNFOUNDED),
            ("/overrides/1", json!("knobs.place=~/other"), "`knobs.place` is"),
            ("/case_filters", json!([]), "`the number of cases` is"),
            ("/case_filters", json!(["x/*"]), UNFOUNDED),
        ] {
            space.forge().set("plan.json", pointer, value).gets_caught(why);
        }
        let swapped = space.forge().edit("plan.json", |plan| {
            let setups = plan["cases"][0]["setups"].as_array_mut().unwrap();
            let first = setups[0]["subject"].take();
            setups[0]["subject"] = std::mem::replace(&mut setups[1]["subject"], first);
        });
        swapped.gets_caught(UNFOUNDED);
        for (from, to) in [
            ("[2, 3]", "[2, 4]"),
            ("/dev/null", "/dev/zero"),
            ("path = \"head\"", "path = \"tail\""),
            ("prepare = ", "# prepare = "),
            ("[replay]", "[replay]\nverified_by = 'all'"),
            ("[replay]", "not TOML"),
        ] {
            space.forge().replace("manifest.toml", from, to).gets_caught(UNFOUNDED);
        }
        space.forge().write("manifest.toml", "").gets_caught(UNFOUNDED);
    }
}

#[test]
fn warnings_and_downgrades_are_held_to_the_letter() {
    let [then, now] = then_and_now("warnings");
    let added = ["exit_codes", "stderr", "two_modes"].map(|kind| {
        let count = |space: &Space| space.warnings().iter().filter(|it| *it == kind).count();
        count(&now) - count(&then)
    });
    assert_eq!(added, [1, 1, 1]);
    for space in [&then, &now] {
        let results = space.json("out/results.json");
        let warnings = results["warnings"].as_array().unwrap();
        for index in 0..warnings.len() {
            let others = [&warnings[..index], &warnings[index + 1..]].concat();
            space.forge().set("results.json", "/warnings", others).gets_caught("`warnings` lacks");
        }
        for (pointer, value, why) in [
            ("/warnings/0/message", json!("all is well"), "`warnings` lacks"),
            ("/warnings/0/kind", json!("tracing"), "`warnings` lacks"),
            ("/warnings", json!([&warnings[..], &warnings[..1]].concat()), "nothing accounts for"),
            ("/downgrades/0", json!("a formality"), "`downgrades` lacks"),
        ] {
            space.forge().set("results.json", pointer, value).gets_caught(why);
        }
    }
    let reworded = now.forge().edit("results.json", |results| {
        results["wording"] = "0".repeat(64).into();
        results["warnings"][0]["message"] = "as another release put it".into();
    });
    reworded.audit().exits(0);
    let older = now.forge().edit("results.json", |results| {
        results.as_object_mut().unwrap().remove("rules");
        results["warnings"] = then.json("out/results.json")["warnings"].take();
    });
    older.gets_caught("`rules` are older");
    now.forge().set("results.json", "/rules", 99).gets_caught("knows no rules 99");
}

#[test]
fn a_caution_must_be_among_the_warnings() {
    let space = checked_study();
    let caution = json!([{"kind": "host", "message": "stalled"}]);
    let cautious = || space.forge().visit(|visit| visit["cautions"] = caution.clone());
    let arm = space.visits("replay")[0]["arm"].as_str().unwrap().to_owned();
    let message = format!("arm {arm} on case default: stalled");
    cautious().gets_caught(&message);
    let told = cautious().edit("results.json", |results| {
        let remark = json!({"of_visits": {
            "arms": [arm], "all_arms": 1, "case": "default", "among": 1, "caution": "stalled",
        }});
        let warning =
            json!({"kind": "host", "case": "default", "message": message, "remark": remark});
        results["warnings"].as_array_mut().unwrap().push(warning);
    });
    told.audit().exits(0);
}

#[test]
fn the_provenance_may_be_laid_out_anew_and_may_not_say_more() {
    let space = stored("go");
    let seal = space.read("out/provenance.json");
    let audit = |text: String| {
        let mut forger: Forger = space.forge();
        forger.put("provenance.json", Some(text.as_bytes()));
        forger.audit()
    };
    audit(serde_json::from_str::<Value>(&seal).unwrap().to_string()).exits(0);
    for (from, to, why) in [
        ("\"name\"", "\"reviewed\": true, \"name\"", "the key `reviewed` means nothing"),
        ("\"verdicts\": {", "\"verdicts\": {\"inconclusive\": 0,", "oneknob would write"),
        ("\"status\"", "\"status\": \"failed\", \"status\"", "duplicate field"),
    ] {
        audit(seal.replacen(from, to, 1)).exits(4).says(why);
    }
}

/// Multiplies every sample of one metric, and every figure that follows from them.
fn scaled<'a>(space: &'a Space, metric: &str, factor: f64) -> Forger<'a> {
    let scale = |value: &mut Value| *value = json!(value.as_f64().unwrap() * factor);
    let forger = space.forge().edit("visits.jsonl", |lines| {
        for pointer in pointers(lines) {
            let (list, _) = pointer.rsplit_once('/').unwrap_or_default();
            let is_sample = pointer.contains("/samples/") || pointer.contains("/benchmarks/");
            if is_sample && list.ends_with(&format!("/{metric}")) {
                scale(lines.pointer_mut(&pointer).unwrap());
            }
        }
    });
    forger.edit("results.json", |results| {
        for (list, figures) in [("arms", "median min max"), ("comparisons", "difference")] {
            let rows = results[list].as_array_mut().unwrap().iter_mut();
            for row in rows.filter(|row| row["metric"] == metric) {
                figures.split(' ').for_each(|figure| scale(&mut row[figure]));
            }
        }
    })
}

#[test]
fn samples_must_be_those_that_the_command_reported() {
    let why = |metric| format!("its samples of {metric} are not those that the command reported");
    for (name, metric) in [
        ("google-benchmark", "time"),
        ("go", "time"),
        ("criterion", "time"),
        ("chrome-trace", "mm"),
        ("regex", "time"),
        ("regex", "memory"),
    ] {
        for space in then_and_now(name) {
            scaled(&space, metric, 1.0).audit().exits(0);
            scaled(&space, metric, 2.0).gets_caught(&why(metric));
        }
    }
    // Today's readers refuse these, or read them otherwise.
    for (name, metric) in [("lax-libtest", "time"), ("lax-trace", "f")] {
        let space = stored(name);
        space.audit().exits(0);
        space.oneknob(&["report", "out"]).exits(0);
        scaled(&space, metric, 1000.0).gets_caught(&why(metric));
    }
    let space = stored("overrides");
    scaled(&space, "wall", 1e6).gets_caught("do not fit the time that it took");
    scaled(&checked_study(), "wall", 0.5).gets_caught("do not fit the time that it took");
}

#[test]
fn nothing_that_was_reported_may_be_dropped_renamed_or_made_up() {
    type Edit = fn(&mut Value);
    let space = reported_study();
    let edits: [(Edit, &str); 5] = [
        (
            |visit| visit["samples"]["time"] = json!([visit["samples"]["time"][0]]),
            "of time are not",
        ),
        (|visit| visit["samples"]["more"] = json!([1]), "of more are not those"),
        (|visit| visit["raw"] = json!([]), "gives no samples"),
        (|visit| visit["round_trips"][0]["a0"] = json!(999), "its round trips are not those"),
        (
            |visit| {
                visit["readings"]["hop"][0]["start"] = json!(1990);
                visit["samples"]["hop"][0] =
                    json!(visit["samples"]["hop"][0].as_f64().unwrap() + 5.0);
            },
            "its raw readings of hop are not those",
        ),
    ];
    for (edit, why) in edits {
        space.forge().visit(edit).audit().exits(4).says(why);
    }
    let space = stored("go");
    let relabelled = space.forge().replace("visits.jsonl", "\"unit\":\"ns\"", "\"unit\":\"ps\"");
    relabelled.gets_caught("its units are not those");
}

#[test]
fn what_only_an_older_reader_would_take_gives_no_samples() {
    let space = Space::new();
    let measure = "[measure]\nkind = 'reported'\nformat = 'go'\nboundary = 'scripted'\n\
                   shell = 'echo BenchmarkA 1 5 ns/op; : {{knob.k}}'\n[replay]\nrounds = 2";
    space.run(&format!("{TWO_ARMS}{measure}")).exits(0);
    let printing = |text: &str| space.forge().output("on", "stdout", text);
    printing("BenchmarkA 1 5 ns/op\nPASS\n").audit().exits(0);
    printing("BenchmarkA 1 5 ns/op\nBenchmarkCutShort\t\n").gets_caught("gives no samples");
}
