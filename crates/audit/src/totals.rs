//! The totals of a comparison and their sign-flip test, with the audit's own arithmetic.

use std::f64::consts::FRAC_1_SQRT_2;

use oneknob_format::records::Plan;

use super::schedule::rounds_per_block;
use crate::series::SeriesView;

pub struct Totals {
    pub ratio: f64,
    pub p: Option<f64>,
    /// Where rare runs count.
    pub interval: Option<[f64; 2]>,
}

/// `estimate` and `ranked` are what the ranks give for `ours` over `theirs`.
pub fn of(
    plan: &Plan,
    view: SeriesView,
    [ours, theirs]: [&[f64]; 2],
    (estimate, ranked): (f64, Option<[f64; 2]>),
) -> Option<Totals> {
    let block = rounds_per_block(&plan.replay.order);
    let count = plan.replay.replicas.map_or(ours.len() / block, |count| count as usize);
    let mut units = vec![[0.0; 2]; count];
    for (round, (a, b)) in ours.iter().zip(theirs).enumerate() {
        let [above, below] = units.get_mut((round / block).checked_rem(count)?)?;
        *above += if view.sign() > 0.0 { *a } else { b.recip() };
        *below += if view.sign() > 0.0 { *b } else { a.recip() };
    }
    let [above, below] = [0, 1].map(|side| units.iter().map(|unit| unit[side]).sum::<f64>());
    let ratio = Some(above / below).filter(|ratio| ratio.is_finite() && *ratio > 0.0)?;
    let mut totals = Totals { ratio, p: None, interval: None };

    let (margin, limit) = (plan.analysis.margin, plan.analysis.fail_beyond);
    let gap = ratio.max(estimate) / ratio.min(estimate) - 1.0;
    let has_gap = gap > 0.001 && (gap > margin || limit.is_some_and(|limit| gap > limit));
    let Some([mut low, mut high]) = ranked.filter(|_| has_gap && !view.series().exact) else {
        return Some(totals);
    };
    // The standard deviation of the sum under random signs, as a share of the arm's total.
    let scatter = |supposed: f64| {
        units.iter().map(|[a, b]| ((a - supposed * b) / above).powi(2)).sum::<f64>().sqrt()
    };
    let score = |supposed: f64| (ratio - supposed) / ratio / scatter(supposed);
    let p = *totals.p.insert(0.5 * libm::erfc(score(estimate).abs() * FRAC_1_SQRT_2));
    let [typical, total] = [estimate, ratio].map(|ratio| view.sign() * (ratio - 1.0));
    let matters = gap > 0.05 && gap > margin || limit.is_some_and(|it| typical <= it && it < total);
    let m = view.m.max(1) as f64;
    if p > (1.0 - plan.analysis.confidence) / m && !(matters && p <= 0.25) {
        return Some(totals);
    }
    let critical = (-2.0 * libm::log(view.look?.alpha / m / 2.0)).sqrt();
    let reach = critical * scatter(ratio);
    if ratio > estimate {
        high = high.max(ratio + ratio * reach);
        if reach < 1.0 && score(1.0) > critical {
            low = low.max(ratio - ratio * reach);
        }
    } else {
        low = low.min(ratio / (1.0 + reach));
        if reach < 1.0 && score(1.0) < -critical {
            high = high.min(ratio / (1.0 - reach));
        }
    }
    Some(Totals { interval: Some([low, high]), ..totals })
}
