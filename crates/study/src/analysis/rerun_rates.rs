//! How often `replication` and `overall` are right, in seeded studies on recorded noise.

use oneknob_format::records::{Agreement, Comparison, Verdict};

use super::error_rates::{STUDIES, simulate_cases, traces};
use super::replication::outcome;
use crate::plan::tests::{ARMS, ECHO, plan};

/// Each study has a seed and a window of the trace of its own.
fn comparisons(trace: &[f64], replay: &str, effect: f64) -> Vec<Comparison> {
    let studies = super::error_rates::pairs(trace, replay, effect);
    studies.into_iter().map(|mut study| study.comparisons.remove(0)).collect()
}

/// Each parent is set against the rerun from half a trace away.
fn share(parents: &[Comparison], reruns: &[Comparison], holds: impl Fn(Agreement) -> bool) -> f64 {
    let pairs = parents.iter().zip(reruns.iter().cycle().skip(STUDIES / 2));
    pairs.filter(|(parent, rerun)| holds(outcome(parent, rerun, 0.01))).count() as f64
        / STUDIES as f64
}

/// `benches/run.py replication` shows the lines that this prints.
#[test]
fn an_unchanged_effect_seldom_differs_and_a_halved_one_is_smaller() {
    for (noise, trace) in ["idle", "loaded"].into_iter().zip(traces()) {
        for (rounds, replay) in [(64, "rounds = 64"), (200, "rounds = 200")] {
            let [none, whole, half] = [1.0, 0.8, 0.9].map(|it| comparisons(&trace, replay, it));
            let differing = [&none, &whole].map(|it| share(it, it, Agreement::differs));
            let differing = differing[0].max(differing[1]);
            let smaller = share(&whole, &half, |it| it == Agreement::Smaller);
            println!("rates: {noise} {rounds} {differing} {smaller}");
            assert!(differing <= 0.05 && (rounds < 200 || smaller >= 0.9));
        }
    }
}

#[test]
fn the_overall_interval_holds_the_true_mean_even_where_cases_rise_and_fall_together() {
    let mut plan = plan(&format!("cases.n = [0, 1, 2, 3]\n{ARMS}{ECHO}[replay]\nrounds = 24"));
    let (trace, effects) = (&traces()[0], [0.9, 1.0, 1.05, 1.2]);
    let truth = effects.iter().product::<f64>().powf(0.25);
    for stride in [0, 48] {
        let mut held = 0;
        for study in 0..STUDIES / 2 {
            plan.replay.seed = study as u64;
            let times = &trace[study * (trace.len() - 200) / (STUDIES / 2)..];
            let results = simulate_cases(&plan, |case, arm, round| {
                let is_on = usize::from(arm == "on");
                // Which of a round's two times an arm gets is drawn by the study's number.
                let place = is_on ^ ((study * 2_654_435_761) >> (round / 2 + 7) & 1);
                times[case * stride + 2 * round as usize + place] * [1.0, effects[case]][is_on]
            });
            let overall = &results.overall[0];
            let [low, high] = overall.interval.unwrap();
            held += usize::from(low <= truth && truth <= high);
            assert_ne!(overall.verdict, Verdict::Failed);
        }
        assert!(held as f64 >= 0.92 * (STUDIES / 2) as f64, "{held} with a stride of {stride}");
    }
}
