//! Patterns in a series that a reader should know of. None of them changes a figure.

use super::{median, sorted};

/// How far the second half of a series lies from the first, as a ratio, if clearly by 5% or more.
pub fn drift(values: &[f64]) -> Option<f64> {
    let (early, late) = values.split_at(values.len() / 2);
    shift(early, late, 0.05)
}

/// The ratio of the medians of two groups, if they clearly differ and by at least `least`.
pub fn shift(from: &[f64], to: &[f64], least: f64) -> Option<f64> {
    // Chance alone goes past this in one series of 200. Six values a side can just reach it.
    const CLEAR: f64 = 2.8;
    if from.is_empty() || to.is_empty() || rank_score(from, to).abs() < CLEAR {
        return None;
    }
    let ratio = median(to) / median(from);
    (super::is_ratio(ratio) && ratio.ln().abs() >= least.ln_1p()).then_some(ratio)
}

/// The Mann-Whitney statistic, in standard deviations from what chance would give.
fn rank_score(from: &[f64], to: &[f64]) -> f64 {
    let from = sorted(from);
    let beaten = |value: &f64| {
        let below = from.partition_point(|other| other < value);
        (below + from.partition_point(|other| other <= value)) as f64 / 2.0
    };
    let (a, b) = (from.len() as f64, to.len() as f64);
    (to.iter().map(beaten).sum::<f64>() - a * b / 2.0) / (a * b * (a + b + 1.0) / 12.0).sqrt()
}

/// The medians of two clusters, if the samples fall into two that each hold a fifth or more, lie
/// 2% apart, and have more room between them than they take up together.
pub fn two_modes(samples: &[f64]) -> Option<[f64; 2]> {
    let sorted = sorted(samples);
    // In fewer samples, chance alone often leaves such a gap.
    let least = Some(sorted.len()).filter(|n| *n >= 10)?.div_ceil(5).max(3);
    // Each cluster is judged without its outer tenths, so that strays hide nothing.
    let core = |cluster: &[f64]| {
        [cluster[cluster.len() / 10], cluster[cluster.len() - 1 - cluster.len() / 10]]
    };
    let clearance = |split: usize| {
        let (low, high) = (core(&sorted[..split]), core(&sorted[split..]));
        (high[0] - low[1]) - 1.5 * ((low[1] - low[0]) + (high[1] - high[0]))
    };
    let splits = least..=sorted.len().checked_sub(least)?;
    let split = splits.max_by(|a, b| clearance(*a).total_cmp(&clearance(*b)))?;
    let modes = [median(&sorted[..split]), median(&sorted[split..])];
    (clearance(split) > 0.0 && modes[1] - modes[0] >= 0.02 * modes[0].abs()).then_some(modes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Evenly spread over 0 to 1, in no order.
    fn jitter(i: usize) -> f64 {
        (i as f64 * 0.618_033_988_75).fract()
    }

    #[test]
    fn a_steady_series_has_no_pattern() {
        for series in [vec![7.0; 40], (0..40).map(|i| 100.0 + 20.0 * jitter(i)).collect()] {
            assert_eq!(drift(&series), None);
            assert_eq!(two_modes(&series), None);
        }
    }

    #[test]
    fn a_rising_series_drifts() {
        let series: Vec<f64> = (0..40).map(|i| 100.0 + i as f64 + jitter(i)).collect();
        assert!((drift(&series).unwrap() - 1.18).abs() < 0.01);
        assert_eq!(two_modes(&series), None);
    }

    #[test]
    fn a_fifth_of_a_small_sample_is_a_mode_and_two_strays_are_none() {
        let series = |n: usize, slow: usize| -> Vec<f64> {
            (0..n).map(|i| if i < slow { 200.0 } else { 100.0 } + jitter(i)).collect()
        };
        for (n, slow) in [(10, 3), (12, 3), (12, 4), (12, 9), (20, 4)] {
            let modes = two_modes(&series(n, slow)).map(|modes| modes.map(f64::floor));
            assert_eq!(modes, Some([100.0, 200.0]), "{slow} of {n}");
        }
        for (n, slow) in [(8, 4), (12, 1), (12, 2), (40, 4)] {
            assert_eq!(two_modes(&series(n, slow)), None, "{slow} of {n}");
        }
    }

    #[test]
    fn two_clusters_are_found_despite_a_stray() {
        let mut series: Vec<f64> =
            (0..40).map(|i| [100.0, 100.0, 150.0][i % 3] + jitter(i)).collect();
        series.push(900.0);
        assert_eq!(two_modes(&series).unwrap().map(f64::floor), [100.0, 150.0]);
    }
}
