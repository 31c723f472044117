//! From a study to the manifest of a probe: a chain of commits, and the pace of any probe.

use oneknob_format::records::{Against, Check, Digest, Kind, Plan, Stop, Target};
use oneknob_stats::signed_rank::least_units;

use crate::manifest::{Amount, Arm, Duration, Fraction, Manifest, Put, Rule, at, escaped, limits};
use crate::plan::Intervals;

/// How closely a probe is to look.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The chance of a wrong interval that it may take.
    pub alpha: f64,
    pub margin: f64,
    /// A factor on the study's rounds or budget. The replicas grow with its root.
    pub effort: u32,
}

/// The name of a commit's arm. Names sort as their places do, since the last is `most`.
pub fn arm_name(place: usize, most: usize, commit: &str) -> String {
    format!("{place:0width$}-{commit:.10}", width = most.to_string().len())
}

/// The arms of commits that are numbered one after another.
pub fn numbered(commits: &[String]) -> Vec<(String, String)> {
    let arm = |(place, id): (usize, &String)| (arm_name(place, commits.len() - 1, id), id.clone());
    commits.iter().enumerate().map(arm).collect()
}

/// The study with these arms in place of its own, each a name and a commit. Each arm is compared with
/// the one before it.
pub fn chain(study: &Manifest, knob: &str, arms: &[(String, String)]) -> Manifest {
    let mut chain = study.clone();
    clear_arms(&mut chain);
    for (index, (name, commit)) in arms.iter().enumerate() {
        let against = (index > 1).then(|| at(arms[index - 1].0.clone()));
        let mut arm = Arm { against, ..Arm::default() };
        let knobs = if index == 0 { &mut chain.knobs } else { &mut arm.set };
        knobs.put(knob, commit.as_str());
        chain.arms.put(name, arm);
    }
    chain
}

/// Takes out a study's arms, and all that speaks of them.
pub fn clear_arms(study: &mut Manifest) {
    study.arms.clear();
    study.verify.retain(|rule| rule.arms.is_none());
    study.analysis.same_output = false;
    // The default order has blocks of two rounds.
    study.replay.order = None;
    study.replay.rounds = study.replay.rounds.map(|rounds| at(rounds.value.next_multiple_of(2)));
}

/// Outputs change over a history, so a difference from the oldest commit's only warns. A rule
/// that says what is right without that counterpart still fails a commit.
pub fn tolerate_outputs(chain: &mut Manifest, plan: &Plan) {
    for rule in &mut chain.verify {
        rule.warn |= rule.expected.is_none() && rule.contains.is_empty() && rule.lacks.is_empty();
    }
    let setups = plan.cases.iter().filter_map(|case| case.setups.last());
    for planned in setups.flat_map(|setup| setup.rules.iter()) {
        let (Target::Output(output), Against::Baseline(_)) = (&planned.target, &planned.against)
        else {
            continue;
        };
        let names = |rule: &Rule| rule.output.as_ref().and_then(|it| it.literal()) == Some(output);
        if planned.check == Check::Bytes && !chain.verify.iter().any(names) {
            chain.verify.push(Rule::warning_for(&escaped(output)));
        }
    }
}

/// The seed of a search's probe. The study's own seed is drawn anew each time, unless it is written.
pub fn seed_of(plan: &Plan, probe: usize) -> u64 {
    let [a, b, c, d, e, f, ..] = Digest::of(format!("{}\0probe\0{probe}", plan.replay.seed)).0;
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

/// Makes a probe of a manifest, whose study has this plan. The seed also picks its layouts.
pub fn make_probe(chain: &mut Manifest, plan: &Plan, pace: Pace, seed: u64) {
    chain.analysis = Default::default();
    chain.analysis.confidence = Some(at(Amount(1.0 - pace.alpha)));
    chain.analysis.margin = Some(at(Fraction { value: pace.margin, in_percent: false }));
    let (planned, replay) = (&plan.replay, &mut chain.replay);
    replay.seed = Some(at(seed));
    if !replay.keys.has("stop") && replay.stop == Stop::Fixed {
        replay.stop = if plan.measure.kind == Kind::Reported { Stop::Each } else { Stop::Decided };
    }
    // With the very fewest units, one outlier would leave no verdict.
    let comparisons = ((chain.arms.len() - 1) * plan.cases.len()) as u64;
    let comparisons = comparisons.max(Intervals::planned(plan, plan.cases.len()).most);
    let units = least_units(pace.alpha / comparisons as f64) + 2;
    let replicas = planned.replicas.map(|count| count * pace.effort.isqrt());
    let replicas = replicas.map(|count| count.max(units).min(limits::REPLICAS));
    replay.replicas = replicas.map(|count| at(count.into())).or(replay.replicas);
    let harder = |rounds: u32| {
        let rounds = (rounds * pace.effort).max(2 * units).min(limits::ROUNDS / 2);
        at(rounds.next_multiple_of(2 * replicas.unwrap_or(1)).into())
    };
    replay.rounds = planned.rounds.map(harder);
    if planned.rounds.is_none() {
        replay.budget = Some(Duration(planned.budget_ns * u64::from(pace.effort)));
        replay.max_rounds = planned.max_rounds.map(harder);
    }
}
