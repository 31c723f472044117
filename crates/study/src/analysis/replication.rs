//! Whether a finding held when its study was run again.
//!
//! Each ratio is paired within its own cohort, so the ratios of two cohorts can be compared although
//! their times cannot.

use std::collections::HashMap;

use oneknob_format::records::{Agreement, Better, Comparison, Replication, Verdict, portable_keys};
use oneknob_stats::{Estimate, shift};

/// A row for each comparison of `ours`, and then for each that only the parent has and `is_due` accepts.
pub fn rows(
    parent: &[Comparison],
    ours: &[Comparison],
    margin: f64,
    is_due: impl Fn(&Comparison) -> bool,
) -> Vec<Replication> {
    let parent = portable_keys(parent);
    let mut unmatched: HashMap<_, _> = parent.iter().copied().collect();
    let mut rows = Vec::from_iter(portable_keys(ours).into_iter().map(|(key, later)| {
        let earlier = unmatched.remove(&key);
        let outcome = earlier.map_or(Agreement::Undecided, |it| outcome(it, later, margin));
        Replication::of(later, [earlier, Some(later)], outcome)
    }));
    let lost = parent.iter().filter(|(key, row)| unmatched.contains_key(key) && is_due(row));
    rows.extend(
        lost.map(|&(_, row)| Replication::of(row, [Some(row), None], Agreement::Undecided)),
    );
    rows
}

pub fn outcome(earlier: &Comparison, later: &Comparison, margin: f64) -> Agreement {
    let directions = [earlier, later].map(direction);
    if directions[0] * directions[1] < 0.0 {
        return Agreement::Reversed;
    }
    match [earlier.verdict, later.verdict] {
        [Verdict::Untouched, Verdict::Untouched | Verdict::Equivalent]
        | [Verdict::Equivalent, Verdict::Untouched] => return Agreement::Replicated,
        [Verdict::Untouched, _] if directions[1] != 0.0 => return Agreement::Appeared,
        [_, Verdict::Untouched] if directions[0] != 0.0 => return Agreement::Vanished,
        _ => {}
    }
    let Some(([low, high], slack)) = moved(earlier, later, margin) else {
        return Agreement::Undecided;
    };
    let differs_by = |least: f64| low > least || high < -least;
    let is_equivalent = [earlier, later].map(|row| row.verdict == Verdict::Equivalent);
    // That of whichever found a change.
    let direction = directions[0] + directions[1];
    match is_equivalent {
        [true, true] if !differs_by(slack) => Agreement::Replicated,
        _ if direction == 0.0 => Agreement::Undecided,
        [false, true] if differs_by(0.0) => Agreement::Vanished,
        [true, false] if differs_by(0.0) => Agreement::Appeared,
        _ if differs_by(slack) && direction * low > 0.0 => Agreement::Larger,
        _ if differs_by(slack) => Agreement::Smaller,
        _ if directions[0] == directions[1] => Agreement::Replicated,
        _ => Agreement::Undecided,
    }
}

/// 1 for a proven rise of the metric, -1 for a proven fall, and else 0.
fn direction(row: &Comparison) -> f64 {
    let loss = if row.better == Better::Lower { 1.0 } else { -1.0 };
    match row.verdict {
        Verdict::Worse => loss,
        Verdict::Better => -loss,
        _ => 0.0,
    }
}

/// The interval of how far the change has moved, and the margin on the same scale. The scale is that
/// of the ratios' logarithms, or where one has no ratio that of the differences.
fn moved(earlier: &Comparison, later: &Comparison, margin: f64) -> Option<([f64; 2], f64)> {
    let of_ratio = |row: &Comparison| {
        let interval = row.change_interval()?.map(libm::log);
        Some(Estimate { centre: libm::log(row.change()?), interval })
    };
    if let Some((earlier, later)) = of_ratio(earlier).zip(of_ratio(later)) {
        return Some((shift(earlier, later), libm::log1p(margin)));
    }
    let of_differences = |row: &Comparison| {
        let exact = row.difference.filter(|_| row.exact).map(|difference| [difference; 2]);
        let interval = row.difference_interval.or(exact).filter(|_| row.unit == earlier.unit)?;
        Some(Estimate { centre: interval[0].midpoint(interval[1]), interval })
    };
    let (earlier, later) = of_differences(earlier).zip(of_differences(later))?;
    Some((shift(earlier, later), margin * earlier.centre.abs()))
}
