//! Error rates of whole seeded studies, with recorded times standing in for the clock.

use crate::analysis::history::History;
use crate::analysis::schedule;
use crate::cohort::format::{Record, Stage, Verdict, Visit};
use crate::plan::tests::{ARMS, ECHO, plan};

const STUDIES: usize = 1000;

fn trace(name: &str) -> Vec<f64> {
    let data = std::env::var("ONEKNOB_TEST_DATA").expect("ONEKNOB_TEST_DATA names the timings");
    let text = std::fs::read_to_string(format!("{data}/noise/{name}.txt")).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

/// The shares of studies that call the arm `on` better and worse, when its times are multiplied by
/// `effect`. Each study has a seed and a window of `trace` of its own.
fn rates(trace: &[f64], replay: &str, effect: f64) -> [f64; 2] {
    let mut plan = plan(&format!("{ARMS}{ECHO}[replay]\n{replay}"));
    let visits = 2 * plan.replay.rounds.unwrap() as usize;
    let mut verdicts = Vec::new();
    for study in 0..STUDIES {
        plan.replay.seed = study as u64;
        let mut times = trace[study * (trace.len() - visits) / STUDIES..].iter();
        let mut histories = [History::new(&plan)];
        let visit = |stage, arm: &str, time: f64| {
            let samples = [("wall".to_owned(), vec![time])].into();
            Record::Visit(Visit { stage, arm: arm.to_owned(), samples, ..Visit::default() }.into())
        };
        for arm in ["off", "on"] {
            histories[0].learn(&plan, visit(Stage::Verify, arm, 1.0));
        }
        let mut schedule = schedule::untimed(&plan, &histories);
        schedule::add_rounds(&mut schedule, &plan, &histories, None);
        let ([mut history], case) = (histories, &schedule.cases[0]);
        let mut blocks = case.rounds.chunks(2);
        let look = loop {
            for arm in blocks.next().unwrap().iter().flatten() {
                let time = times.next().unwrap() * if arm == "on" { effect } else { 1.0 };
                history.learn(&plan, visit(Stage::Replay, arm, time));
            }
            if let Some(look) = history.ending(&plan, schedule.m, case) {
                break look;
            }
        };
        let paired = history.compare(&plan, schedule.m, look, &case.series[0], &plan.pairs[0]);
        verdicts.push(paired.unwrap().verdict);
    }
    let share =
        |verdict| verdicts.iter().filter(|it| **it == verdict).count() as f64 / STUDIES as f64;
    [share(Verdict::Better), share(Verdict::Worse)]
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
    let [better, worse] = rates(&trace, "rounds = 16", 1.0);
    assert!(better + worse <= tolerated() && better + worse > 0.0, "{better} {worse}");
}

#[test]
#[ignore = "needs recorded timings in ONEKNOB_TEST_DATA"]
fn recorded_noise_is_seldom_taken_for_an_effect_and_does_not_hide_one() {
    for name in ["quiet", "load"] {
        let trace = trace(name);
        for replay in ["rounds = 16", "rounds = 64", "rounds = 100\nstop = 'decided'"] {
            let [better, worse] = rates(&trace, replay, 1.0);
            println!("{name}, {replay:?}: {:.1}% called different", 100.0 * (better + worse));
            assert!(better + worse <= tolerated(), "{name}, {replay}: {better} {worse}");
        }
        let [better, worse] = rates(&trace, "rounds = 64", 1.2);
        assert!(better == 0.0 && worse > 0.9, "{name}: {better} {worse}");
    }
}
