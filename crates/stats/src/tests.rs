use super::signed_rank::{Walsh, critical_rank, least_units};
use super::*;

const METHOD: Method = Method {
    units: Units { block: 2, replicas: None },
    level: 0.05,
    risk: 0.05,
    margin: 0.01,
    better: Better::Lower,
    exact: false,
};

#[test]
fn intervals_agree_with_scipy() {
    #[derive(serde::Deserialize)]
    struct Vector {
        values: Vec<f64>,
        intervals: Vec<(f64, Option<[f64; 2]>)>,
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/scipy/intervals.json");
    let vectors: Vec<Vector> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(vectors.len(), 9);
    for Vector { values, intervals } in vectors {
        for (level, expected) in intervals {
            assert_eq!(Walsh::of(&values).interval(level), expected, "{} at {level}", values.len());
        }
    }
}

#[test]
fn the_estimate_is_the_median_of_the_listed_averages() {
    for n in 1..30 {
        let values: Vec<f64> = (0..n).map(|i| f64::from(i * 37 % 11) / 7.0 - 0.6).collect();
        let listed: Vec<f64> = (0..values.len())
            .flat_map(|i| (i..values.len()).map(move |j| (i, j)))
            .map(|(i, j)| (values[i] + values[j]) / 2.0)
            .collect();
        assert_eq!(Walsh::of(&values).median(), median(&listed));
    }
}

#[test]
fn the_least_units_are_the_first_with_an_interval() {
    for level in [0.05, 0.0625, 0.001, 1e-9] {
        let least = least_units(level) as usize;
        assert_eq!(critical_rank(least - 1, level), None);
        assert!(critical_rank(least, level).is_some());
    }
}

#[test]
fn the_normal_curve_continues_the_exact_ranks() {
    let [a, b, c] = [199, 200, 201].map(|units| critical_rank(units, 0.05).unwrap());
    assert!((c - b).abs_diff(b - a) <= 2, "{a} {b} {c}");
}

#[test]
fn verdicts_follow_the_interval_and_the_direction() {
    let verdict = |ratios: &[f64], better| {
        let arm: Vec<f64> = ratios.iter().cycle().take(24).map(|ratio| ratio * 50.0).collect();
        Method { better, ..METHOD }.verdict(&arm, &[50.0; 24])
    };
    assert_eq!(verdict(&[0.9, 0.92], Better::Lower), Verdict::Better);
    assert_eq!(verdict(&[0.9, 0.92], Better::Higher), Verdict::Worse);
    assert_eq!(verdict(&[1.005], Better::Lower), Verdict::Equivalent);
    assert_eq!(verdict(&[1.0], Better::Lower), Verdict::Equivalent);
    assert_eq!(verdict(&[0.9, 0.9, 1.1, 1.1], Better::Lower), Verdict::Inconclusive);
}

#[test]
fn a_zero_leaves_no_ratio_and_yet_a_verdict() {
    let (three, none) = ([3.0; 12], [0.0; 12]);
    assert_eq!(METHOD.ratios(&[(1.0, &three), (-1.0, &none)]), None);
    assert_eq!(METHOD.verdict(&three, &none), Verdict::Worse);
    assert_eq!(METHOD.verdict(&none, &three), Verdict::Better);
    assert_eq!(METHOD.verdict(&none, &none), Verdict::Equivalent);
    assert_eq!(METHOD.verdict(&three[..2], &none[..2]), Verdict::Inconclusive);
    assert_eq!(Method { exact: true, ..METHOD }.verdict(&three[..2], &none[..2]), Verdict::Worse);
}

#[test]
fn the_allowed_loss_is_a_share_of_the_bases_size() {
    let higher = Method { better: Better::Higher, ..METHOD };
    assert_eq!(METHOD.excess(&[-7.0; 12], &[-8.0; 12], 0.25), Some([-1.0; 2]));
    assert_eq!(METHOD.excess(&[-5.0; 12], &[-8.0; 12], 0.25), Some([1.0; 2]));
    assert_eq!(higher.excess(&[0.0; 12], &[8.0; 12], 0.25), Some([6.0; 2]));
}

#[test]
fn a_replicas_value_is_the_median_of_its_blocks() {
    let units = Units { block: 2, replicas: Some(2) };
    let rounds = [1.0, 3.0, 10.0, 10.0, 4.0, 4.0, 20.0, 20.0, 90.0, 90.0];
    assert_eq!(units.of(&rounds), [4.0, 15.0]);
}

#[test]
fn spread_is_laid_to_replicas_only_where_their_blocks_agree() {
    let units = Units { block: 1, replicas: Some(64) };
    let scatter = |i: usize| (i as f64 * i as f64).sin();
    let rounds = |apart: f64| Vec::from_iter((0..128).map(|i| scatter(i) + apart * (i % 2) as f64));
    assert!(!units.spread_is_between_replicas(&rounds(0.0)));
    assert!(units.spread_is_between_replicas(&rounds(5.0)));
    assert!(units.spread_is_between_replicas(&rounds(0.0)[..64]));
}

#[test]
fn a_wider_interval_needs_more_rounds() {
    assert_eq!(to_settle(20, 0.04, 0.0198), Some(200));
    assert_eq!(to_settle(20, 0.0817, 0.0198), Some(700));
    assert_eq!(to_settle(20, 0.1, 0.0), None);
}

#[test]
fn the_mean_of_equal_values_is_that_value() {
    assert_eq!(mean(&[0.1; 3]), 0.1);
    assert_eq!(mean(&[f64::MAX; 2]), f64::MAX);
    assert_eq!(mean(&[1.0, 1.0, 10.0]), 4.0);
}

fn totals(method: Method, arm: &[f64], against: &[f64]) -> Totals {
    let ratios = method.ratios(&[(1.0, arm), (-1.0, against)]).unwrap();
    let scrutiny = Scrutiny { level: 0.05, allowed: None };
    method.totals([arm, against], &ratios, Some(scrutiny)).unwrap()
}

/// 256 rounds of 100, of which one in `every` is `dear`.
fn with_dear_runs(every: usize, dear: f64) -> Vec<f64> {
    (0..256).map(|round| if round % every == 5 { dear } else { 100.0 }).collect()
}

#[test]
fn the_sign_flip_test_agrees_with_trying_every_choice_of_signs() {
    let method = Method { units: Units { block: 1, replicas: None }, ..METHOD };
    for skew in [3, 5, 8] {
        let arm = Vec::from_iter((0..16).map(|i| 100.0 + 60.0 * (f64::from(i) / 15.0).powi(skew)));
        let estimate = method.ratios(&[(1.0, &arm), (-1.0, &[100.0; 16])]).unwrap().centre.estimate;
        let sum = |signs: u32| -> f64 {
            let signed = |(at, value): (usize, &f64)| {
                (value - 100.0 * estimate) * if signs >> at & 1 == 1 { -1.0 } else { 1.0 }
            };
            arm.iter().enumerate().map(signed).sum()
        };
        let exact = (0..1 << 16).filter(|signs| sum(*signs) >= sum(0)).count() as f64 / 65536.0;
        let p = totals(method, &arm, &[100.0; 16]).p.unwrap();
        assert!((p - exact).abs() < 0.05, "{p} and {exact}");
    }
}

#[test]
fn many_dear_runs_prove_a_loss_and_one_leaves_it_open() {
    let steady = [100.0; 256];
    let often = totals(METHOD, &with_dear_runs(16, 2000.0), &steady);
    let ([low, high], verdict) = often.rare.unwrap();
    assert_eq!((often.ratio, verdict), (2.1875, Verdict::Worse));
    assert!(1.05 < low && low < often.ratio && often.ratio < high);

    let once = totals(METHOD, &with_dear_runs(256, 2000.0), &steady);
    assert_eq!(once.rare.unwrap().1, Verdict::Inconclusive);
    assert_eq!(totals(METHOD, &with_dear_runs(256, 600.0), &steady).rare, None, "only 2%");
}

#[test]
fn swapping_the_arms_or_taking_rates_mirrors_the_totals() {
    let (dear, steady) = (with_dear_runs(16, 2000.0), [100.0; 256]);
    let ([low, high], _) = totals(METHOD, &dear, &steady).rare.unwrap();
    let rates = |times: &[f64]| Vec::from_iter(times.iter().map(|time| 1e3 / time));
    let higher = Method { better: Better::Higher, ..METHOD };
    for (mirrored, expected) in [
        (totals(METHOD, &steady, &dear), Verdict::Better),
        (totals(higher, &rates(&dear), &rates(&steady)), Verdict::Worse),
    ] {
        let (ends, verdict) = mirrored.rare.unwrap();
        assert!((ends[0] * high - 1.0).abs() < 1e-9 && (ends[1] * low - 1.0).abs() < 1e-9);
        assert_eq!(verdict, expected);
    }
}

#[test]
fn dear_runs_that_both_arms_have_are_no_change() {
    let (ours, mut theirs) = (with_dear_runs(50, 2000.0), with_dear_runs(52, 2000.0));
    theirs.rotate_right(10);
    let found = totals(METHOD, &ours, &theirs);
    assert!(found.ratio > 1.05 && found.rare.is_none(), "{found:?}");
}
