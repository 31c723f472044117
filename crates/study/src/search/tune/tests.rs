//! Whole tunings of made-up programs.

use oneknob_format::records::{Aim, Choice, Studied, TuneOutcome, Tuning};

use super::{begin, goal, next, probe, settings};
use crate::manifest::{Manifest, parse_again};
use crate::plan::tests::plan_for_cases;
use crate::search::Next;
use crate::search::simulation::{Host, hosts, searches};
use crate::search::trial::{Request, names_in};

const SCREEN: &str = "screen = { a = 1, b = 1, c = 1, d = 1, e = 1, f = 1, g = 1, h = 1 }";

/// With the default budget of 3 s, a program of 6 ms gets about 480 rounds.
fn study(arms: &str, rounds: u32) -> String {
    let uses = String::from_iter(('a'..='h').map(|knob| format!(" {{{{knob.{knob}}}}}")));
    format!(
        "knobs = {{ a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0 }}\narms.base = {{}}\narms.s.{arms}\n\
         measure.command = 'echo {{{{replica}}}}{uses}'\nreplay.rounds = {rounds}"
    )
}

/// Such as "a1 c2".
fn words(tuning: &Tuning, choice: &Choice) -> String {
    Vec::from_iter(tuning.changes(choice).map(|it| format!("{}{}", it.knob, it.to))).join(" ")
}

/// `level` takes the words of a choice, and a case.
fn tune(text: &str, host: &mut Host, level: impl Fn(&str, &str) -> Option<f64>) -> Tuning {
    tune_with(text, host, level, |_, _| {})
}

/// `before` gets each request, with the number of probes that were made before it.
fn tune_with(
    text: &str,
    host: &mut Host,
    level: impl Fn(&str, &str) -> Option<f64>,
    before: impl Fn(usize, &mut Request),
) -> Tuning {
    let study = parse_again(text.as_bytes(), &[]);
    let studied = Studied { confidence: 0.95, margin: 0.01, ..Studied::default() };
    let mut tuning = begin(&study, &plan_for_cases(text, &[]), studied);
    loop {
        let mut request = match next(&tuning).unwrap() {
            Next::Probe(request) => request,
            Next::End(ended) => return ended,
        };
        before(tuning.probes.len(), &mut request);
        let cases = if request.aim == Aim::Holdout { &tuning.held_out } else { &tuning.searched };
        let plan_of = |manifest: &Manifest| Ok::<_, ()>(plan_for_cases(&manifest.to_toml(), cases));
        let plan = plan_of(&probe(&tuning, &study, &request, plan_of).unwrap()).unwrap();
        let names = names_in(&plan, &request, |choice| settings(&tuning, choice));
        let level = |choice: &Choice, case: &str| level(&words(&tuning, choice), case);
        let trial = host.probe(
            (request, &plan, names),
            level,
            |it| goal(&plan, it),
            (&tuning.options, 0.01),
        );
        tuning.probes.push(trial);
    }
}

fn winner(tuning: &Tuning) -> String {
    Vec::from_iter(tuning.winner.iter().map(|(knob, value)| format!("{knob}{value}"))).join(" ")
}

/// The product of the factors whose words, joined by `&`, are all there.
fn product(factors: &[(&str, f64)], words: &str) -> f64 {
    factors
        .iter()
        .filter(|it| it.0.split('&').all(|word| words.contains(word)))
        .map(|it| it.1)
        .product()
}

fn exactly(arms: &str, factors: &[(&str, f64)]) -> Tuning {
    tune(&study(arms, 32), &mut Host::new(&[], 0), |words, _| {
        Some(product(factors, words)).filter(|it| *it > 0.0)
    })
}

#[test]
fn the_knobs_that_gain_are_kept_each_with_its_own_effect() {
    let tuning =
        exactly(SCREEN, &[("a1", 0.9), ("d1", 1.2), ("e1", 0.95), ("h1", 0.98), ("b1", 0.999)]);
    assert_eq!((tuning.outcome, &*winner(&tuning)), (Some(TuneOutcome::Found), "a1 e1 h1"));
    assert!((tuning.confirmation.unwrap().link.estimate.unwrap() - 0.9 * 0.95 * 0.98).abs() < 1e-9);
    assert!((tuning.knobs["e"].as_ref().unwrap().link.estimate.unwrap() - 0.95).abs() < 1e-9);
    assert_eq!(tuning.paste.unwrap(), "[arms.tuned]\nbundle = { a = 1, e = 1, h = 1 }\n");
    assert_eq!(exactly(SCREEN, &[("d1", 1.2), ("b1", 0.995)]).outcome, Some(TuneOutcome::NoGain));
}

#[test]
fn knobs_that_interact_or_do_not_build_still_end_at_the_best_combination() {
    let best = |factors: &[(&str, f64)]| winner(&exactly(SCREEN, factors));
    assert_eq!(best(&[("a1&f1", 0.8)]), "a1 f1");
    // Either one does it.
    let either = best(&[("a1", 0.8), ("b1", 0.8), ("a1&b1", 1.25), ("h1", 0.9)]);
    assert!(["a1 h1", "b1 h1"].contains(&&*either), "{either}");
    assert_eq!(best(&[("a1", 0.8), ("b1", 0.9), ("a1&b1", 1.3)]), "a1");
    assert_eq!(best(&[("a1", 0.8), ("b1", 0.0), ("c1", 0.9)]), "a1 c1");
    assert_eq!(best(&[("a1", 0.8), ("b1", 0.9), ("a1&b1", 0.0), ("c1", 0.95)]), "a1 c1");
}

#[test]
fn a_knob_is_needed_only_if_the_others_fail_twice_without_it() {
    // `b` looks good in the survey, and does nothing when it is timed again.
    let ends = |failures: usize| {
        let (probe, mut host) = (std::cell::Cell::new(0), Host::new(&[], 0));
        let level = |words: &str, _: &str| {
            let now = probe.get();
            let fails = words == "a1" && (1..=failures).contains(&now);
            (!fails)
                .then(|| product(&[("a1", 0.8), ("b1", if now == 0 { 0.9 } else { 1.0 })], words))
        };
        let tuning = tune_with(&study(SCREEN, 32), &mut host, level, |made, _| probe.set(made));
        (tuning.outcome.unwrap(), winner(&tuning))
    };
    assert_eq!(ends(0), (TuneOutcome::Found, "a1".to_owned()));
    assert_eq!(ends(1), (TuneOutcome::Undecided, String::new()));
    assert_eq!(ends(2), (TuneOutcome::Found, "a1 b1".to_owned()));
}

#[test]
fn a_short_survey_ends_at_the_winner_of_a_full_one() {
    let text = study("grid = { a = [1, 2], b = [1, 2] }", 256);
    let level = |words: &str, _: &str| {
        Some(product(&[("a1", 0.94), ("a2", 0.9), ("b1", 1.05), ("b2", 0.95)], words))
    };
    for (_, trace) in hosts() {
        for seed in 0..searches() {
            let in_full = |_, request: &mut Request| {
                request.pace.effort *= if request.aim == Aim::Survey { 4 } else { 1 };
            };
            let short = tune(&text, &mut Host::new(&trace, seed), level);
            let full = tune_with(&text, &mut Host::new(&trace, seed), level, in_full);
            assert_eq!([winner(&short), winner(&full)], ["a2 b2"; 2]);
        }
    }
}

#[test]
fn grids_and_sweeps_are_searched_whole_while_they_are_small() {
    let factors = [("a1", 0.95), ("a2", 0.9), ("b3", 0.9), ("c1", 1.1), ("a1&c1", 0.7)];
    assert_eq!(winner(&exactly("sweep.a = [1, 2, 3]", &factors)), "a2");
    assert_eq!(
        winner(&exactly("grid = { a = [1, 2], b = [1, 3], c = [1] }", &factors)),
        "a1 b3 c1"
    );
    let large =
        exactly("grid = { a = [1, 2, 3], b = [1, 2, 3], d = [1, 2, 3], e = [1] }", &factors);
    assert_eq!(winner(&large), "a2 b3");
    assert!(large.probes.iter().map(|it| it.arms.len()).sum::<usize>() < 40);
}

#[test]
fn values_that_have_no_ratio_are_ranked_by_their_verdicts() {
    let best = |arms, values: [(&str, f64); 4]| {
        let level = |words: &str, _: &str| values.iter().find(|it| it.0 == words).map(|it| it.1);
        winner(&tune(&study(arms, 32), &mut Host::new(&[], 0), level))
    };
    let grid = [("", 100.0), ("a1", 10.0), ("b1", 20.0), ("a1 b1", 0.0)];
    assert_eq!(best("grid = { a = [1], b = [1] }", grid), "a1 b1");
    let sweep = [("", -10.0), ("a1", -20.0), ("a2", -90.0), ("a3", -50.0)];
    assert_eq!(best("sweep.a = [1, 2, 3]", sweep), "a2");
    // No arm of the screen beats the baseline.
    let level = |words: &str, _: &str| {
        Some(
            words
                .split_whitespace()
                .fold(-900.0, |sum, it| sum + if it < "c" { -20.0 } else { 50.0 }),
        )
    };
    assert_eq!(winner(&tune(&study(SCREEN, 32), &mut Host::new(&[], 0), level)), "a1 b1");
}

#[test]
fn a_gain_that_the_held_out_case_lacks_is_overfitted() {
    let text = study("sweep.a = [1, 2]", 32)
        + "\ncases.n = ['seen', 'unseen']\nanalysis.holdout = ['unseen']";
    let ends = |unseen: Option<f64>| {
        let level = |words: &str, case: &str| match (words, case) {
            ("a1", "seen") => Some(0.9),
            ("a1", _) => unseen,
            (_, "seen") | ("", _) => Some(1.0),
            _ => panic!("{words} was timed on {case}"),
        };
        let tuning = tune(&text, &mut Host::new(&[], 0), level);
        (tuning.outcome.unwrap(), tuning.paste.is_some())
    };
    assert_eq!(ends(Some(0.95)), (TuneOutcome::Found, true));
    assert_eq!([Some(1.0), Some(1.1), None].map(ends), [(TuneOutcome::Overfitted, false); 3]);
}

#[test]
fn tunings_on_recorded_noise_keep_the_real_gains_and_report_no_others() {
    let (text, all) = (study(SCREEN, 480), searches() as f64);
    for (name, trace) in hosts() {
        for gains in [&[][..], &[0.98; 3], &[0.98, 0.97, 0.95]] {
            let (mut found, mut no_gain, mut kept, mut covered, mut builds) =
                (0.0, 0.0, 0.0, 0.0, Vec::new());
            let (mut sample_errors, mut errors) = (Vec::new(), Vec::new());
            for seed in 0..searches() {
                let mut host = Host::new(&trace, seed);
                let mut knobs = Vec::from_iter(('a'..='h').map(|knob| format!("{knob}1")));
                knobs.sort_by_cached_key(|_| host.dice.roll());
                let factors =
                    Vec::from_iter(knobs.iter().map(|it| &**it).zip(gains.iter().copied()));
                let tuning = tune(&text, &mut host, |words, _| Some(product(&factors, words)));
                let samples = tuning.probes[0]
                    .arms
                    .iter()
                    .filter_map(|it| Some((it.link?.estimate?, &it.choice)));
                let (best, choice) = samples.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                sample_errors.push(product(&factors, &words(&tuning, choice)) - best);
                builds.push(host.built.len());
                no_gain += f64::from(tuning.outcome == Some(TuneOutcome::NoGain));
                let Some(confirmed) = &tuning.confirmation else { continue };
                let (truth, [low, high]) =
                    (product(&factors, &winner(&tuning)), confirmed.link.interval.unwrap());
                found += 1.0;
                kept += f64::from(
                    factors.iter().all(|it| winner(&tuning).contains(it.0))
                        && host.built.len() <= 30,
                );
                covered += f64::from((low..=high).contains(&truth));
                errors.push(truth - confirmed.link.estimate.unwrap());
            }
            builds.sort();
            let points = |errors: &[f64]| 100.0 * errors.iter().sum::<f64>() / errors.len() as f64;
            let gains_named =
                Vec::from_iter(gains.iter().map(|it| format!("{:.0}%", 100.0 * (1.0 - it))));
            println!(
                "rates: host={name}; gains={}; searches={all}; found={found}; no_gain={no_gain}; kept={kept}; \
                 covered={covered}; builds={}; overstated={:.2}; sample_overstated={:.2}",
                gains_named.join(", "),
                builds[builds.len() / 2],
                points(&errors),
                points(&sample_errors)
            );
            match gains {
                [] => assert!(found <= 0.05 * all),
                _ => assert!(kept >= 0.9 * all && covered >= 0.9 * found && no_gain == 0.0),
            }
        }
    }
}
