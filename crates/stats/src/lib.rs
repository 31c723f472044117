//! Paired statistics. Pure: numbers in, numbers out.

mod contrast;
pub mod shape;
mod shift;
pub mod signed_rank;
mod totals;
mod units;

pub use contrast::{Method, differences};
pub use shift::{Estimate, shift};
pub use totals::{Scrutiny, Totals};
pub use units::Units;

/// Which way a value improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Better {
    Lower,
    Higher,
}

/// What an interval shows of an arm against its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Better,
    Worse,
    Equivalent,
    Inconclusive,
}

/// The middle value, or the mean of the middle two. `values` must not be empty.
pub fn median(values: &[f64]) -> f64 {
    let sorted = sorted(values);
    let (low, high) = (sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
    low.midpoint(high)
}

/// Equal values give that very value, however their sum is rounded. `values` must not be empty.
pub fn mean(values: &[f64]) -> f64 {
    let [least, greatest] = range(values);
    (values.iter().sum::<f64>() / values.len() as f64).max(least).min(greatest)
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// The least and the greatest value.
pub fn range(values: &[f64]) -> [f64; 2] {
    let widen = |[low, high]: [f64; 2], value: &f64| [low.min(*value), high.max(*value)];
    values.iter().fold([f64::INFINITY, f64::NEG_INFINITY], widen)
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    libm::exp(ratios.iter().map(|ratio| libm::log(*ratio)).sum::<f64>() / ratios.len() as f64)
}

fn is_ratio(ratio: f64) -> bool {
    ratio > 0.0 && ratio.is_finite()
}

/// About how many rounds or replicas it takes for an interval that reaches `width` from its estimate,
/// with so many `now`, to reach no further than `room`.
///
/// An interval narrows with their root. Twice the number at which that happens on average makes it
/// likely, at about four in five.
pub fn to_settle(now: u32, width: f64, room: f64) -> Option<u64> {
    let needed = 2.0 * f64::from(now) * (width / room).powi(2).max(1.0);
    // One figure is all that the estimate is good for.
    let step = 10f64.powf(needed.log10().floor());
    needed.is_finite().then(|| ((needed / step).ceil() * step) as u64)
}

#[cfg(test)]
mod tests;
