//! About how many rounds or replicas would settle a comparison that is open.

use oneknob_format::records::{Better, Comparison, Gate, Plan, Verdict};
use oneknob_stats as stats;

use super::schedule::{least_replicas, least_rounds};
use crate::plan::order;

pub(super) fn add(plan: &Plan, m: u64, between_replicas: bool, row: &mut Comparison) {
    let allowed = plan.analysis.fail_beyond.filter(|_| row.gate == Some(Gate::Undecided));
    if allowed.is_none() && row.verdict != Verdict::Inconclusive {
        return;
    }
    let reach = match allowed {
        Some(allowed) => to_limit(row, allowed),
        None => to_verdict(row, plan.analysis.margin),
    };
    let settle = |now| reach.and_then(|(width, room)| stats::to_settle(now, width, room));
    let in_whole_passes =
        |rounds: u64| rounds.checked_next_multiple_of(order::pass_rounds(plan).into());
    match (row.replicas, reach) {
        (Some(_), None) => row.replicas_needed = Some(least_replicas(plan, m).into()),
        (None, None) => row.rounds_needed = Some(least_rounds(plan, m).into()),
        (Some(replicas), _) if between_replicas => row.replicas_needed = settle(replicas),
        _ => row.rounds_needed = settle(row.rounds).and_then(in_whole_passes),
    }
}

/// How far the interval reaches from the estimate, and how far it may to exclude 1 or to fit the
/// margin. `None` if there is no interval.
fn to_verdict(row: &Comparison, margin: f64) -> Option<(f64, f64)> {
    let Some([low, high]) = row.change_interval() else {
        return row.difference_interval.map(to_zero);
    };
    let effect = row.change()?.ln().abs();
    Some(((high / low).ln() / 2.0, effect.max(margin.ln_1p() - effect)))
}

/// The same for the end of the interval, or the bound, that must get past the allowed loss.
fn to_limit(row: &Comparison, allowed: f64) -> Option<(f64, f64)> {
    let Some([low, high]) = row.change_interval() else { return row.excess.map(to_zero) };
    let (sign, near) = if row.better == Better::Lower { (1.0, low) } else { (-1.0, high) };
    let loss = |ratio: f64| sign * (ratio - 1.0);
    let estimate = loss(row.change()?);
    let end = if estimate > allowed { loss(near) } else { row.greatest_loss()? };
    Some(((end - estimate).abs(), (allowed - estimate).abs()))
}

fn to_zero([low, high]: [f64; 2]) -> (f64, f64) {
    ((high - low) / 2.0, low.midpoint(high).abs())
}
