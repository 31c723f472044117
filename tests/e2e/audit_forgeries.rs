//! Falsified figures, schedules, visits and outputs are caught, though every hash was mended.

use serde_json::{Value, json};

use crate::audit_forger::{Forger, checked_study, native_study, pointers, reported_study, sha256};
use crate::scripted::scripted;
use crate::support::Space;

#[test]
fn every_value_in_the_results_is_checked() {
    let space = reported_study();
    let results = space.json("out/results.json");
    space.forge().edit("results.json", |_| {}).audit().exits(0);
    for list in [
        "gates",
        "geometric_means",
        "comparisons",
        "arms",
        "unmatched",
        "predictions",
        "resolutions",
        "offsets",
    ] {
        let rows = results[list].as_array().unwrap();
        assert!(!rows.is_empty(), "{list}");
        for forged in [&rows[1..], &[&rows[..], &rows[..1]].concat()] {
            space
                .forge()
                .set("results.json", &format!("/{list}"), forged)
                .gets_caught("results.json: ");
        }
        // The rows of a list are checked alike, and a gate's words are for people.
        for inner in pointers(&rows[0]).iter().filter(|_| list != "gates") {
            let forged = match rows[0].pointer(inner).unwrap() {
                Value::Bool(flag) => json!(!flag),
                Value::Number(number) => match number.as_i64() {
                    Some(whole) => json!(whole + 1),
                    None => json!(number.as_f64().unwrap() * 1.000001 + 1e-7),
                },
                Value::String(word) => json!(match word.as_str() {
                    "lower" => "higher",
                    "added" => "removed",
                    "tripped" | "undecided" => "passed",
                    "passed" => "tripped",
                    _ => "better",
                }),
                Value::Null if inner.ends_with("benchmark") || inner.ends_with("clock") => {
                    json!("other")
                }
                Value::Null if inner.ends_with("gate") => json!("passed"),
                Value::Null if inner.ends_with("interval") => json!([1, 2]),
                Value::Null => json!(20),
                _ => continue,
            };
            let ran =
                space.forge().set("results.json", &format!("/{list}/0{inner}"), forged).audit();
            let caught = ran.code == Some(4) && ran.stdout.contains("results.json: ");
            assert!(caught, "/{list}/0{inner}: {ran:?}");
        }
    }
    space.forge().set("results.json", "/boundary", "less").gets_caught("`boundary`");
}

#[test]
fn a_schedule_must_follow_from_the_plan_and_its_seed() {
    let space = reported_study();
    let schedule = space.json("out/schedule.json");
    let case = &schedule["cases"][0];
    let early = json!([{"rounds": 8, "alpha": 0.005}, {"rounds": 16, "alpha": 0.045}]);
    for (pointer, value, why) in [
        ("/seed", json!(2), "its seed is not"),
        ("/m", json!(1), "m is 1, and its series make it 4"),
        ("/cases/0/rounds/0", case["rounds"][1].clone(), "round 0 should have the order"),
        ("/cases/0/padding/3", json!(5000), "its padding does not follow"),
        ("/cases/0/looks/0/alpha", json!(0.5), "do not share the error rate"),
        ("/cases/0/looks", early, "it has early looks"),
        ("/cases/0/series/0/better", json!("higher"), "the direction of hop is wrong"),
        ("/cases/0/series/0/unit", json!("s"), "the unit of hop should be"),
        ("/cases/0", schedule["cases"][1].clone(), "its cases are not those"),
    ] {
        space.forge().set("schedule.json", pointer, value).gets_caught(why);
    }
    let shrunk = space.forge().set("schedule.json", "/cases/0/series/0/compared", false);
    shrunk.set("schedule.json", "/m", 3).gets_caught("`compared` should be true for hop");
    let reseeded = space.forge().set("plan.json", "/replay/seed", 2);
    reseeded.set("schedule.json", "/seed", 2).gets_caught("should have the order");
    space.forge().set("plan.json", "/pairs", [0; 0]).gets_caught("not paired with its base");
}

#[test]
fn visits_must_be_the_scheduled_ones() {
    let space = checked_study();
    let journal = |edit: fn(&mut Vec<Value>, usize)| space.forge().journal(edit);
    journal(|_, _| {}).audit().exits(0);
    journal(|lines, at| drop(lines.remove(at))).gets_caught("position 0 is missing before it");
    journal(|lines, at| drop(lines.remove(at + 3))).gets_caught("visits are missing at its end");
    journal(|lines, at| drop(lines.remove(at - 1))).gets_caught("a warm-up visit is missing");
    journal(|lines, _| drop(lines.remove(1))).gets_caught("not every arm has passed its verify");
    journal(|lines, at| lines.insert(at, lines[at].clone())).gets_caught("already taken");
    journal(|lines, at| {
        lines.swap(at, at + 1);
        (lines[at]["position"], lines[at + 1]["position"]) = (0.into(), 1.into());
    })
    .gets_caught("is scheduled there");
    journal(|lines, at| {
        lines.push(lines[at].clone());
        lines.last_mut().unwrap()["round"] = 2.into();
    })
    .gets_caught("no such round is scheduled");
    for (field, value, why) in [
        ("attempt", json!(1), "it should be of attempt 0"),
        ("exit_code", json!(1), "it is called ok, yet it failed"),
        ("status", json!("timeout"), "it failed, yet it has samples"),
        ("case", json!("other"), "no case other is planned"),
    ] {
        space.forge().visit(|visit| visit[field] = value).gets_caught(why);
    }
    for (metric, samples, why) in [
        ("wall", json!([0]), "nothing takes no time"),
        ("wall", json!([1]), "and the evidence gives"),
        ("wall", json!([5, 6]), "it has 2 samples of wall, and must have 1"),
        ("size", json!([3]), "are not the sizes of same"),
    ] {
        let edit = |visit: &mut Value| {
            visit["samples"][metric] = samples;
            visit["elapsed_ns"] = (visit["samples"]["wall"][0].as_f64().unwrap() as u64).into();
        };
        space.forge().visit(edit).gets_caught(why);
    }
}

/// Inserts an attempt that made the first `made` timed visits and was then abandoned.
fn with_abandoned(forger: Forger<'_>, made: usize) -> Forger<'_> {
    forger.journal(|lines, first| {
        lines.retain(|line| line.get("host").is_none());
        let mut abandoned = lines[first..first + made].to_vec();
        let abandon =
            json!({"case": "default", "stage": "replay", "round": 0, "attempt": 0, "reason": ""});
        abandoned.push(json!({"schema": 1, "abandon": abandon}));
        lines[first..].iter_mut().for_each(|visit| visit["attempt"] = 1.into());
        lines.splice(first..first, abandoned);
    })
}

#[test]
fn only_an_unfinished_block_without_a_failure_may_be_abandoned() {
    let space = Space::new();
    space.run_scripted("100 + call", 4, "").exits(0);
    // Only the warning of it is missing.
    with_abandoned(space.forge(), 3).audit().says("with 1 problem").says("`warnings` lacks");
    for made in [4, 5] {
        with_abandoned(space.forge(), made).gets_caught("more or less than the unfinished block");
    }
    let fail = |visit: &mut Value| {
        (visit["status"], visit["error"], visit["samples"]) =
            ("crashed".into(), "".into(), json!({}));
    };
    with_abandoned(space.forge(), 1).visit(fail).gets_caught("it abandons a case that has failed");
    space.forge().visit(fail).gets_caught("it follows a failed visit");
}

#[test]
fn a_case_ends_at_the_first_look_that_decides_it_and_at_no_other() {
    let looks = json!([{"rounds": 20, "alpha": 0.005}, {"rounds": 24, "alpha": 0.045}]);
    let decided = |space| {
        let forger = Space::forge(space).set("plan.json", "/replay/stop", "decided");
        forger.set("schedule.json", "/cases/0/looks", looks.clone())
    };
    let (clear, unclear) = (Space::new(), Space::new());
    clear.run_scripted("100 + 20 * on", 24, "").exits(0);
    decided(&clear).gets_caught("it goes on after it was decided, in round 20");

    unclear.run_scripted("100 + on * (round / 2 % 2 * 40 - 20)", 24, "").exits(0);
    let stopped =
        decided(&unclear).journal(|lines, _| lines.retain(|it| it["round"].as_u64() < Some(20)));
    stopped.gets_caught("visits are missing at its end");
}

#[test]
fn a_case_stays_on_one_node_of_a_cluster() {
    let space = Space::new();
    space.run_scripted("100 + on", 2, "").exits(0);
    let on = |nodes: [&str; 2]| {
        let host = space.json("out/run.json")["host"].clone();
        let described = |name| json!({"schema": 1, "node": {"name": name, "host": host}});
        let forger = space.forge().set("run.json", "/executor", "slurm");
        let forger = forger.edit("tasks.jsonl", |lines| {
            lines.as_array_mut().unwrap().extend(["n1", "n2"].map(described));
        });
        let placed = forger.journal(|lines, first| {
            for (index, line) in lines[first..].iter_mut().enumerate() {
                line["placement"] = json!({"job": "1", "node": nodes[usize::from(index > 1)]});
            }
        });
        placed.audit()
    };
    // The provenance still tells of a local run, so only the complaints about visits count here.
    on(["n1", "n1"]).never_says("visits.jsonl");
    on(["n1", "n2"]).says("it ran on the node n2, and its case began on n1");
    on(["n3", "n3"]).says("the node n3, of which nothing is on record");
}

#[test]
fn a_qualification_cannot_be_gained_or_kept_past_a_limit() {
    let space = Space::new();
    space.run(&scripted("100", "[replay]\nrounds = 2")).exits(0);
    let claimed = || space.forge().set("results.json", "/qualification", "qualified");
    claimed().gets_caught("was not declared so before the run");
    let watched = |field: &str, value: Value| {
        claimed().set("plan.json", "/qualification", "qualified").journal(|lines, _| {
            lines.retain(|line| line.get("host").is_none());
            let mut host =
                json!({"case": "default", "cpu_ns": 1u64 << 40, "other_cpu_ns": 0, "steal_ns": 0});
            host[field] = value;
            lines.push(json!({"schema": 1, "host": host}));
        })
    };
    watched("steal_ns", json!(1)).audit().never_says("it is qualified");
    for (field, value, why) in [
        ("cpu_ns", json!(0), "the host went unwatched"),
        ("other_cpu_ns", json!(1u64 << 38), "`max_other_cpu`"),
        ("steal_ns", json!(1u64 << 36), "`max_steal`"),
        ("swap_pages", json!(1), "`max_swap_pages`"),
        ("throttle_events", json!(1), "`max_throttle_events`"),
        ("on_battery", json!(true), "`allow_battery`"),
    ] {
        watched(field, value).gets_caught(why);
    }
}

#[test]
fn counters_must_follow_from_their_raw_readings() {
    let space = reported_study();
    for (pointer, value, why) in [
        ("/samples/hop/0", json!(100), "do not follow from their raw readings"),
        ("/readings/hop/0/start", json!(2001), "do not follow from their raw readings"),
        ("/round_trips/0/b1", json!(6044), "do not follow from their raw readings"),
        ("/round_trips/0/b1", json!(7000), "round trips from x to y are impossible"),
        ("/readings/hop/0/end", json!(1), "a raw reading of hop is impossible"),
        ("/readings/hop/0/end_clock", json!("z"), "a raw reading of hop is impossible"),
    ] {
        space.forge().visit(|visit| *visit.pointer_mut(pointer).unwrap() = value).gets_caught(why);
    }
}

#[test]
fn outputs_are_held_against_every_kind_of_rule_again() {
    let space = checked_study();
    for (output, bytes, why) in [
        ("same", "constanT\n", "same: it differs from what it must equal"),
        ("round", "round 1\n", "round: it differs from what it must equal"),
        ("own", "load\na\nstore\n", "it equals what it must differ from"),
        ("stdout", "all is ill\n", "it has no match of `well`"),
        ("stdout", "well, wrong\n", "it matches `wrong`, and must not"),
        ("numbers", "sum = 1.5, 2.52\n", "element 1 is 2.52, expected 2.5"),
        ("numbers", "sum = NaN, 2.5\n", "element 0 is NaN"),
        ("numbers", "sum = 1.5,\n", "it ends early"),
        ("numbers", "sun = 1.5, 2.5\n", "its words differ"),
        ("numbers", "sum = 1.5, 2.5\n", "its finding should be 2 elements, 0 mismatches"),
        ("judged", "verdict, too\n", "it has no receipt from its checker"),
        ("warned", "unheard of\n", "warned: it differs"),
    ] {
        space.forge().output("on", output, bytes).gets_caught(why);
    }
    let journal = |from, to| space.forge().replace("visits.jsonl", from, to);
    journal("\"exit_code\":0", "\"exit_code\":1").gets_caught("its checker refused it");
    journal("\"changed_lines\":1", "\"changed_lines\":0").gets_caught("do not differ in 0 lines");
    let plan = |from, to| space.forge().replace("plan.json", from, to);
    plan("\"max_changed_lines\": 1", "\"max_changed_lines\": 0").gets_caught("and only 0 may");
    plan("^built$", "^broken$").gets_caught("it has no match of `^broken$`");
    plan("/link\"", "/../../../../data/link\"").gets_caught("leads out of the cohort");
}

#[test]
fn a_source_cannot_change_under_its_receipt() {
    let space = checked_study();
    let (old, new) = ("sum = 1.5, 2.5\n", "sum = 1.5, 9.5\n");
    let file = space.sh("cd out; ls sources/data/*/numbers.txt");
    let changed = || space.forge().write(file.trim(), new);
    changed().audit().exits(4).says("it is not what tasks.jsonl vouches for");
    let relisted = changed().replace("tasks.jsonl", &sha256(old), &sha256(new));
    relisted.gets_caught("its tree hash is not that of its files");
}

#[test]
fn a_native_visit_must_show_whole_guards_and_unchanged_inputs() {
    let space = native_study();
    let other = json!(sha256("other"));
    for (pointer, value, why) in [
        ("/buffers/out/guard_after", &other, "the guard after the buffer out is broken"),
        ("/buffers/x/guard_before", &other, "the guard before the buffer x is broken"),
        ("/buffers/x/sha256", &other, "the input x did not keep its bytes"),
        ("/buffers/y/sha256", &other, "the input y did not keep its bytes"),
        ("/buffers/z/sha256", &other, "the input z did not keep its bytes"),
        ("/buffers/x/role", &json!("scratch"), "the buffer x is not as it is declared"),
        ("/buffers", &json!({}), "it says nothing of the buffer x"),
        ("/batch_ns/1", &json!(1), "do not follow from its batches"),
        ("", &json!(null), "it does not say what its worker saw"),
    ] {
        let edit =
            |visit: &mut Value| *visit["native"].pointer_mut(pointer).unwrap() = value.clone();
        space.forge().visit(edit).gets_caught(why);
    }
    let sums = |last: f32| {
        let sums = (0..23).map(|i| i as f32 + 0.5).chain([last]);
        sums.flat_map(f32::to_le_bytes).collect::<Vec<u8>>()
    };
    space.forge().output("on", "out", sums(23.6)).gets_caught("element 23 is 23.6");
    space.forge().output("on", "out", &sums(0.0)[..92]).gets_caught("out is not stored whole");
}
