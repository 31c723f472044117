//! What the check of totals costs and what it catches, with recorded times standing in for the clock.

use oneknob_format::records::{Comparison, Digest, Gate, Results};

use crate::analysis::error_rates::{STUDIES, share, simulate, traces};
use crate::plan::tests::{ARMS, plan};

const GATE: &str = "[analysis]\nfail_beyond = '5%'";

/// Gated studies, each with a seed and a window of `trace` of its own. A run of the variant costs
/// `times` as much with a chance of one in `every`.
fn studies(trace: &[f64], settings: &str, (every, times): (u32, f64)) -> Vec<Results> {
    let replica = if settings.contains("replicas") { "{{replica}}" } else { "" };
    let measure = format!("[measure]\ncommand = 'echo {{{{knob.k}}}} {replica}'");
    let mut plan = plan(&format!("{ARMS}{measure}\n[replay]\n{settings}"));
    let visits = 2 * plan.replay.rounds.unwrap() as usize;
    let study = |study: usize| {
        plan.replay.seed = study as u64;
        let mut window = trace[study * (trace.len() - visits) / STUDIES..].iter();
        let is_dear = |round| {
            let [a, b, c, d, ..] = Digest::of(format!("{study} {round}")).0;
            u32::from_be_bytes([a, b, c, d]) % every == 0
        };
        simulate(&plan, |arm, round| {
            window.next().unwrap() * if arm == "on" && is_dear(round) { times } else { 1.0 }
        })
    };
    (0..STUDIES).map(study).collect()
}

fn passed(studies: &[Results]) -> f64 {
    share(studies, |study| study.gate == Some(Gate::Passed))
}

/// The share of studies whose ranks alone would have passed where they ended.
fn cleared(studies: &[Results], clears: impl Fn(&Comparison) -> bool) -> f64 {
    share(studies, |study| clears(&study.comparisons[0]))
}

fn is_within_gate(row: &Comparison) -> bool {
    row.loss_bound.is_some_and(|bound| bound <= 0.05)
}

#[test]
fn the_totals_cost_harmless_edits_at_most_two_points_of_their_pass_rate() {
    for (name, trace) in ["idle", "loaded"].into_iter().zip(traces()) {
        for replay in [
            "rounds = 24",
            "rounds = 64",
            "rounds = 100",
            "rounds = 128\nreplicas = 16",
            "rounds = 400\nstop = 'decided'",
        ] {
            let all = studies(&trace, &format!("{replay}\n{GATE}"), (1, 1.0));
            let (with, without) = (passed(&all), cleared(&all, is_within_gate));
            println!("{name}, {replay:?}: {with} pass, and {without} by ranks alone");
            assert!(without > 0.5 && without - with <= 0.02, "{name}, {replay}");
            assert_eq!(share(&all, |study| study.gate == Some(Gate::Tripped)), 0.0);
        }
    }
}

#[test]
fn nor_more_under_a_gate_that_goes_by_verdicts() {
    let settings = "rounds = 100\n[analysis]\nfail_if = ['worse']\nmargin = '5%'";
    let clears = |row: &Comparison| {
        row.interval.is_some_and(|[low, high]| high < 1.0 || low >= 1.0 / 1.05 && high <= 1.05)
    };
    for (name, trace) in ["idle", "loaded"].into_iter().zip(traces()) {
        let all = studies(&trace, settings, (1, 1.0));
        let (with, without) = (passed(&all), cleared(&all, clears));
        println!("{name}, fail_if: {with} pass, and {without} by ranks alone");
        assert!(without > 0.5 && without - with <= 0.02, "{name}");
    }
}

#[test]
fn a_cost_in_rare_runs_seldom_passes_once_such_a_run_has_been_seen() {
    let [_, loaded] = traces();
    let early = "rounds = 400\nstop = 'decided'";
    for (replay, cost, most) in [
        (early, (16, 3.0), 0.02),
        ("rounds = 256\nreplicas = 16", (16, 3.0), 0.02),
        (early, (16, 20.0), 0.0),
        (early, (50, 10.0), 0.03),
        // A run that comes once in 200 is absent from 13% of the studies of 400 rounds.
        (early, (200, 50.0), 0.16),
    ] {
        let all = studies(&loaded, &format!("{replay}\n{GATE}"), cost);
        let (with, without) = (passed(&all), cleared(&all, is_within_gate));
        let trips = share(&all, |study| study.gate == Some(Gate::Tripped));
        println!("{cost:?}, {replay:?}: {with} pass, {without} by ranks alone; {trips} trip");
        assert!(with <= most && without > 0.7, "{cost:?}, {replay}");
    }
}
