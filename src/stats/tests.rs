use super::signed_rank::{Walsh, critical_rank, least_units};
use super::*;

use crate::cohort::format::{Better, Verdict};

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
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/scipy/intervals.json");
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
