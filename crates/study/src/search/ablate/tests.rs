//! Whole ablations of made-up patches.

use std::cell::Cell;

use oneknob_format::records::{Ablation, By, Choice, Outcome, Part, Studied, Trial, Verdict};

use super::{diff, goal, next};
use crate::manifest::parse_again;
use crate::plan::tests::plan;
use crate::search::Next;
use crate::search::simulation::{Host, hosts, searches};
use crate::search::study::make_probe;
use crate::search::trial::{names_in, put_arms};

/// With the default budget of 10 s, a command of 20 ms gets about 480 rounds.
fn ablate(parts: usize, host: &mut Host, level: impl Fn(&Choice) -> Option<f64>) -> Ablation {
    let rounds = if host.is_exact() { 32 } else { 480 };
    let text = format!(
        "knobs.patch = ''\nmeasure.command = 'echo {{{{replica}}}} {{{{knob.patch}}}}'\nreplay.rounds = {rounds}"
    );
    let study = Studied { confidence: 0.95, margin: 0.02, ..Studied::default() };
    let mut ablation =
        Ablation { parts: vec![Part::default(); parts], study, ..Ablation::default() };
    let settings =
        |choice: &Choice| vec![("patch".to_owned(), Ablation::patch_name(choice).into())];
    loop {
        let request = match next(&ablation).unwrap() {
            Next::Probe(request) => request,
            Next::End(ended) => return ended,
        };
        let mut probe = parse_again(text.as_bytes(), &[]);
        put_arms(&mut probe, &request, settings);
        let unpaced = plan(&probe.to_toml());
        make_probe(&mut probe, &unpaced, request.pace, host.dice.roll() >> 11);
        let plan = plan(&probe.to_toml());
        let names = names_in(&plan, &request, settings);
        let aim = request.aim;
        let goal = |results: &_| goal(&ablation.study, &ablation.probes, aim, results);
        let trial = host.probe((request, &plan, names), |it, _| level(it), goal, (&[], 0.02));
        ablation.probes.push(trial);
    }
}

/// The product of the factors whose parts are all there.
fn product(factors: &[(&[usize], f64)], choice: &Choice) -> f64 {
    factors
        .iter()
        .filter(|it| it.0.iter().all(|part| choice.contains(part)))
        .map(|it| it.1)
        .product()
}

/// Each of `needs` is a part, and one without which it does not build.
fn exactly(factors: &[(&[usize], f64)], needs: &[[usize; 2]]) -> Ablation {
    let builds =
        |it: &Choice| needs.iter().all(|[part, needed]| !it.contains(part) || it.contains(needed));
    ablate(12, &mut Host::new(&[], 0), |it| builds(it).then(|| product(factors, it)))
}

fn found(ablation: &Ablation) -> Vec<usize> {
    assert_eq!(ablation.outcome, Some(Outcome::Found));
    ablation.kept().into_iter().collect()
}

#[test]
fn a_gain_a_loss_and_parts_that_work_only_together_are_kept_with_their_own_effects() {
    let ablation = exactly(&[(&[1], 0.7), (&[4], 1.1), (&[2, 9], 0.9)], &[]);
    assert_eq!(found(&ablation), [1, 2, 4, 9]);
    let figures =
        [1, 2, 4, 5].map(|part| ablation.parts[part].estimate.map(|it| (it * 1000.0).round()));
    assert_eq!(figures, [Some(700.0), Some(900.0), Some(1100.0), None]);
    assert_eq!(ablation.rest.unwrap().link.verdict, Verdict::Equivalent);
    assert_eq!(found(&exactly(&[(&[11], 1.3)], &[])), [11]);
    assert_eq!(exactly(&[(&[3], 1.01)], &[]).outcome, Some(Outcome::NoChange));
}

#[test]
fn of_two_parts_that_stand_in_for_each_other_one_is_kept() {
    let kept = found(&exactly(&[(&[1], 0.8), (&[10], 0.8), (&[1, 10], 1.25)], &[]));
    assert!(kept == [1] || kept == [10], "{kept:?}");
}

#[test]
fn a_change_that_is_spread_thinly_is_not_lost() {
    let parts = Vec::from_iter((0..12).map(|part| [part]));
    let factors = Vec::from_iter(parts.iter().map(|part| (&part[..], 0.992)));
    assert!(found(&exactly(&factors, &[])).len() >= 10);
    let barely = Vec::from_iter(parts[..6].iter().map(|part| (&part[..], 1.0065)));
    assert!(found(&exactly(&barely, &[])).len() >= 4);
}

#[test]
fn parts_that_need_each_other_go_or_stay_together() {
    let needs = [[0, 7], [7, 0], [2, 5], [5, 11], [11, 2], [3, 8], [4, 1]];
    let ablation = exactly(&[(&[0], 0.8), (&[3], 0.9)], &needs);
    assert_eq!(found(&ablation), [0, 3, 7, 8]);
    assert_eq!(
        (&ablation.parts[0].joined_with, ablation.parts[7].verdict),
        (&Choice::from([7]), Some(Verdict::Better))
    );
    assert_eq!(
        (ablation.parts[3].verdict, ablation.parts[8].verdict),
        (Some(Verdict::Better), None)
    );
}

#[test]
fn a_set_is_not_timed_against_the_whole_again_when_all_the_other_arms_fail() {
    let ablation = exactly(&[(&[4], 1.5)], &[[4, 3], [3, 2]]);
    assert_eq!(found(&ablation), [2, 3, 4]);
    let is_bare = |it: &&Trial| it.failure.is_none() && it.arms.len() == 2;
    let mut bare = ablation.probes.iter().filter(is_bare);
    assert!(bare.all(|it| it.arms[1].choice != ablation.kept()));
}

#[test]
fn a_part_goes_with_the_one_that_undoes_it() {
    assert_eq!(found(&exactly(&[(&[2], 2.0), (&[6], 0.5), (&[9], 1.3)], &[[6, 2]])), [9]);
}

#[test]
fn a_part_that_its_confirmation_finds_idle_goes() {
    // It seems to matter until the base is timed again, which only the ends and a confirmation do.
    let (has_narrowed, is_confirming) = (Cell::new(false), Cell::new(false));
    let level = |it: &Choice| {
        has_narrowed.set(has_narrowed.get() || it.len() == 1);
        is_confirming.set(is_confirming.get() || it.is_empty() && has_narrowed.get());
        Some(product(&[(&[0], 0.7), (&[1], if is_confirming.get() { 1.0 } else { 0.9 })], it))
    };
    assert_eq!(found(&ablate(2, &mut Host::new(&[], 0), level)), [0]);
}

#[test]
fn ablations_on_recorded_noise_find_the_parts_that_gain() {
    for (name, trace) in hosts() {
        for is_pair in [false, true] {
            let (mut right, mut wrong, mut builds) = (0, 0, Vec::new());
            for seed in 0..searches() {
                let (mut host, mut parts) = (Host::new(&trace, seed), Vec::from_iter(0..32));
                parts.sort_by_cached_key(|_| host.dice.roll());
                let real = &parts[..if is_pair { 2 } else { 3 }];
                let factors =
                    Vec::from_iter(real.chunks(if is_pair { 2 } else { 1 }).map(|it| (it, 0.95)));
                let ablation = ablate(32, &mut host, |it| Some(product(&factors, it)));
                let (is_found, real) =
                    (ablation.outcome == Some(Outcome::Found), Choice::from_iter(real.to_vec()));
                right += usize::from(is_found && ablation.kept() == real && host.built.len() <= 40);
                wrong += usize::from(is_found && !ablation.kept().is_superset(&real));
                builds.push(host.built.len());
            }
            builds.sort();
            let (median, all) = (builds[builds.len() / 2], searches());
            let gains = if is_pair { "2 gain 5% only together" } else { "3 gain 5% each" };
            println!(
                "rates: host={name}; gains={gains}; searches={all}; right={right}; wrong={wrong}; builds={median}"
            );
            assert!(right * 10 >= all * 9 && wrong * 50 <= all);
        }
    }
}

#[test]
fn a_diff_is_split_into_named_parts_and_a_hunk_moves_up_when_one_before_it_is_left_out() {
    let text = "diff --git a/a b.c b/a b.c\n--- a/a b.c\t\n+++ b/a b.c\t\n@@ -1 +1,3 @@\n x\n+@@ -1 +1 @@\n+diff --git a/z b/z\n\
                @@ -9,2 +11,2 @@ int f()\n y\n-old\n+new\n\
                diff --git \"a/q\\\"\" \"b/q\\\"\"\nnew file mode 100644\nGIT binary patch\nliteral 1\n\n\
                diff --git a/x b/y\nrename from x\nrename to y\n";
    let labels =
        |by| Vec::from_iter(diff::parts(text.as_bytes(), by).into_iter().map(|it| it.label));
    assert_eq!(
        labels(By::Hunk),
        ["a b.c:2 +2 -0", "a b.c:12 +1 -1 int f()", "q\" (new, binary)", "x → y"]
    );
    assert_eq!(labels(By::File), ["a b.c", "q\" (new, binary)", "x → y"]);
    let second = String::from_utf8(diff::select(text.as_bytes(), By::Hunk, &[1].into())).unwrap();
    assert!(
        second.ends_with("+++ b/a b.c\t\n@@ -9,2 +9,2 @@ int f()\n y\n-old\n+new\n"),
        "{second}"
    );
}
