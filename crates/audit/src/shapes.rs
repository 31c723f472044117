//! The audit's own search for patterns in a series. `docs/statistics.md` defines them.

use super::arithmetic::spread;

fn median(values: &[f64]) -> Option<f64> {
    Some(spread(values.iter().copied())?.median)
}

/// The ratio of the medians, if the groups clearly differ, and by the fraction `least` or more.
pub fn shift(before: &[f64], after: &[f64], least: f64) -> Option<f64> {
    let ratio = median(after)? / median(before)?;
    if !(ratio > 0.0 && ratio.is_finite() && ratio.ln().abs() >= least.ln_1p()) {
        return None;
    }
    let tagged = |values: &[f64], late| Vec::from_iter(values.iter().map(|value| (*value, late)));
    let mut all = [tagged(before, false), tagged(after, true)].concat();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The pairs in which the later value is the greater, with a tie as a half.
    let (mut wins, mut below) = (0.0, 0.0);
    for tied in all.chunk_by(|a, b| a.0 == b.0) {
        let late = tied.iter().filter(|(_, late)| *late).count() as f64;
        let early = tied.len() as f64 - late;
        wins += late * (below + early / 2.0);
        below += early;
    }
    let (a, b) = (before.len() as f64, after.len() as f64);
    let deviations = (wins - a * b / 2.0) / (a * b * (a + b + 1.0) / 12.0).sqrt();
    (deviations.abs() >= 2.8).then_some(ratio)
}

/// The medians of two clusters that lie well apart.
pub fn two_modes(mut samples: Vec<f64>, rules: u32) -> Option<[f64; 2]> {
    let n = samples.len();
    let least = if rules == 1 { (n / 5).max(5) } else { n.div_ceil(5).max(3) };
    if n < 10 {
        return None;
    }
    samples.sort_unstable_by(f64::total_cmp);
    let (mut widest, mut best) = (0.0, None);
    for split in least..=n - least {
        let (trim_low, trim_high) = (split / 10, (n - split) / 10);
        let [a, b] = [samples[trim_low], samples[split - 1 - trim_low]];
        let [c, d] = [samples[split + trim_high], samples[n - 1 - trim_high]];
        let room = (c - b) - 1.5 * ((b - a) + (d - c));
        if room > 0.0 && room >= widest {
            (widest, best) = (room, Some(split));
        }
    }
    let (low, high) = samples.split_at(best?);
    let (low, high) = (median(low)?, median(high)?);
    (high - low >= 0.02 * low.abs()).then_some([low, high])
}
