//! Error rates of whole seeded studies, with recorded times standing in for the clock.

use std::collections::BTreeMap;

use oneknob_format::records::{Gate, Plan, Record, Results, Stage, Verdict, Visit};

use crate::analysis::history::History;
use crate::analysis::judge::Judge;
use crate::analysis::{Facts, compute, schedule};
use crate::plan::order;
use crate::plan::tests::{ARMS, ECHO, plan};

pub const STUDIES: usize = 400;

fn recorded(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../../tests/data/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

pub fn traces() -> [Vec<f64>; 2] {
    let times = |text: String| text.lines().map(|line| line.parse().unwrap()).collect();
    ["noise/quiet.txt", "noise/load.txt"].map(recorded).map(times)
}

/// Runs a study of one case, in which `time` gives each visit's by its arm and its round.
pub fn simulate(plan: &Plan, mut time: impl FnMut(&str, u32) -> f64) -> Results {
    simulate_cases(plan, |_, arm, round| time(arm, round))
}

/// The same for several cases, whose index comes first.
pub fn simulate_cases(plan: &Plan, mut time: impl FnMut(usize, &str, u32) -> f64) -> Results {
    let mut histories = Vec::from_iter(plan.cases.iter().map(|_| History::new(plan)));
    let visit = |stage, arm: &str, time: f64| {
        let samples = [("wall".to_owned(), vec![time])].into_iter().collect();
        Record::Visit(Visit { stage, arm: arm.into(), samples, ..Visit::default() }.into())
    };
    let verify_visits = plan.arms.len() * plan.replay.replicas.unwrap_or(1) as usize;
    for history in &mut histories {
        for arm in plan.arms.iter().cycle().take(verify_visits) {
            history.learn(plan, visit(Stage::Verify, &arm.name, 1.0));
        }
    }
    let mut schedule = schedule::untimed(plan, &histories);
    schedule::add_rounds(&mut schedule, plan, &histories, None);
    for (case, planned) in schedule.cases.iter().enumerate() {
        for (round, arms) in (0..).zip(&planned.rounds) {
            if round % 2 == 0 && !Judge::of(plan, &schedule, &histories, case).is_open() {
                break;
            }
            for arm in arms.iter() {
                histories[case].learn(plan, visit(Stage::Replay, arm, time(case, arm, round)));
            }
        }
    }
    let (tasks, nodes, failures, predicted, outside, parent) = Default::default();
    let facts = Facts {
        plan,
        tasks,
        nodes,
        failures,
        predicted,
        outside,
        parent,
        clock_step_ns: 1,
        page_bytes: 1,
    };
    compute(&facts, &schedule, &histories)
}

/// Studies that each have a seed and a window of `trace` of their own, in which the times of each
/// arm are multiplied by its `effect`.
fn studies(trace: &[f64], manifest: &str, effect: impl Fn(&str) -> f64) -> Vec<Results> {
    let mut plan = plan(manifest);
    let visits = plan.arms.len() * plan.replay.rounds.unwrap() as usize;
    let study = |study: usize| {
        plan.replay.seed = study as u64;
        let mut times = trace[study * (trace.len() - visits) / STUDIES..].iter();
        simulate(&plan, |arm, _| times.next().unwrap() * effect(arm))
    };
    (0..STUDIES).map(study).collect()
}

pub fn pairs(trace: &[f64], settings: &str, effect: f64) -> Vec<Results> {
    let manifest = format!("{ARMS}{ECHO}[replay]\n{settings}");
    studies(trace, &manifest, |arm| if arm == "on" { effect } else { 1.0 })
}

pub fn share(studies: &[Results], holds: impl Fn(&Results) -> bool) -> f64 {
    studies.iter().filter(|study| holds(study)).count() as f64 / studies.len() as f64
}

fn has_direction(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Better | Verdict::Worse)
}

fn told_apart(studies: &[Results]) -> f64 {
    share(studies, |study| has_direction(study.comparisons[0].verdict))
}

/// 5% and three standard errors.
fn tolerated() -> f64 {
    0.05 + 3.0 * (0.05 * 0.95 / STUDIES as f64).sqrt()
}

#[test]
fn identical_arms_are_seldom_told_apart_on_a_host_that_drifts_and_jumps() {
    let wander =
        |i: usize| (i as f64 / 90.0).sin() + (i / 37 % 3) as f64 + (i as f64 * i as f64).sin();
    let trace: Vec<f64> = (0..20_000).map(|i| 10.0 + wander(i)).collect();
    let rate = told_apart(&pairs(&trace, "rounds = 16", 1.0));
    assert!(rate <= tolerated() && rate > 0.0, "{rate}");
}

#[test]
fn recorded_noise_is_seldom_taken_for_an_effect_and_does_not_hide_one() {
    for trace in traces() {
        for replay in ["rounds = 16", "rounds = 100\nstop = 'decided'"] {
            let rate = told_apart(&pairs(&trace, replay, 1.0));
            println!("{replay:?}: {rate} called different");
            assert!(rate <= tolerated(), "{replay}: {rate}");
        }
        let slower = pairs(&trace, "rounds = 64", 1.2);
        let verdicts = |verdict| share(&slower, |study| study.comparisons[0].verdict == verdict);
        assert!(verdicts(Verdict::Better) == 0.0 && verdicts(Verdict::Worse) > 0.9);
    }
}

#[test]
fn a_loss_just_past_the_limit_seldom_passes_and_one_well_past_it_trips_under_either_rule() {
    for (name, trace) in ["quiet", "load"].into_iter().zip(traces()) {
        let [fixed, decided] = ["fixed", "decided"].map(|stop| {
            let settings = format!("rounds = 100\nstop = '{stop}'\n[analysis]\nfail_beyond = '5%'");
            let ends =
                |effect, gate| share(&pairs(&trace, &settings, effect), |it| it.gate == Some(gate));
            let (slips, trips) = (ends(1.0501, Gate::Passed), ends(1.12, Gate::Tripped));
            println!("{name}, {stop}: {slips} of 5.01% losses pass, {trips} of 12% losses trip");
            assert!(slips <= tolerated(), "{name}, {stop}: {slips}");
            trips
        });
        assert!(fixed > 0.5 && (fixed - decided).abs() <= 0.03, "{name}: {fixed}, {decided}");
    }
}

#[test]
fn knobs_that_multiply_are_seldom_said_to_interact() {
    let manifest = "knobs = { a = 0, b = 0 }\narms.base = {}\narms.g.grid = { a = [1], b = [1] }\n\
                    measure.command = 'echo {{knob.a}} {{knob.b}}'\nreplay.rounds = 24";
    let factor = |arm: &str, knob, by| if arm.contains(knob) { by } else { 1.0 };
    for trace in traces() {
        let studies =
            studies(&trace, manifest, |arm| factor(arm, "a=1", 1.3) * factor(arm, "b=1", 0.8));
        let rate = share(&studies, |study| has_direction(study.interactions[0].verdict));
        println!("{rate} claim an interaction");
        assert!(rate <= 0.05, "{rate}");
    }
}

/// By arm, layout and block, and then by round.
type Times = BTreeMap<(String, u32, u32), Vec<f64>>;

/// The times for each edit of a recorded program.
fn layouts(program: &str) -> BTreeMap<String, Times> {
    let mut edits: BTreeMap<_, BTreeMap<_, Vec<f64>>> = BTreeMap::new();
    for line in recorded(&format!("layouts/pairs-{program}.csv")).lines().skip(1) {
        let [edit, layout, block, arm, wall, _] = Vec::from_iter(line.split(','))[..] else {
            panic!("{line}")
        };
        let place = (arm.to_owned(), layout.parse().unwrap(), block.parse().unwrap());
        edits
            .entry(edit.to_owned())
            .or_default()
            .entry(place)
            .or_default()
            .push(wall.parse().unwrap());
    }
    edits
}

#[test]
fn over_recorded_layouts_harmless_edits_seldom_get_a_verdict_and_real_ones_do() {
    let plan = plan(&format!(
        "{ARMS}[measure]\ncommand = 'echo {{{{knob.k}}}} {{{{replica}}}}'\n[replay]\nrounds = 128"
    ));
    let (mut harmless, mut slower) = (Vec::new(), Vec::new());
    for (edit, times) in ["interp", "lua", "rust"].into_iter().flat_map(layouts) {
        let results = simulate(&plan, |arm, round| {
            let arm = if arm == "on" { "change" } else { "base_same" };
            let layout = order::replica(&plan, round).unwrap();
            times[&(arm.to_owned(), layout, round / 32)][round as usize % 2]
        });
        match edit.as_str() {
            "slow5" => slower.push(results),
            "slow3" => {}
            _ => harmless.push(results),
        }
    }
    println!("{} of {} harmless edits get a verdict", told_apart(&harmless), harmless.len());
    assert!(harmless.len() > 30 && told_apart(&harmless) <= 0.1, "{}", told_apart(&harmless));
    assert_eq!(share(&slower, |study| study.comparisons[0].verdict == Verdict::Worse), 1.0);
}
