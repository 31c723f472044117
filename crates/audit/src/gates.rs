//! The gate, what each comparison says to it, and the advice on those that are open.

use std::borrow::Cow;

use oneknob_format::records::{
    Analysis, ArmRole, Better, Comparison, Gate, Plan, RunStatus, Series, Stop, Verdict,
};
use oneknob_format::text::change;

use super::evidence::Evidence;
use super::findings::same_count;
use super::findings::{Checked, demand};
use super::schedule::{least_units, rounds_per_block, rounds_per_cycle};

/// A row whose totals stand in for its ranks where rare runs count, and whether those are a gain.
fn as_judged(row: &Comparison) -> (Cow<'_, Comparison>, bool) {
    let Some([low, high]) = row.total_interval else { return (Cow::Borrowed(row), false) };
    let (is_gain, far_end) = match row.better {
        Better::Lower => (row.total_ratio < row.estimate, high - 1.0),
        Better::Higher => (row.total_ratio > row.estimate, 1.0 - low),
    };
    let loss_bound = if is_gain { row.loss_bound } else { Some(far_end) };
    let (estimate, interval) = (row.total_ratio, row.total_interval);
    (Cow::Owned(Comparison { estimate, interval, loss_bound, ..row.clone() }), is_gain)
}

fn loses_over(row: &Comparison, limit: f64) -> bool {
    match (row.interval, row.excess) {
        (Some([low, _]), _) if row.better == Better::Lower => low > 1.0 + limit,
        (Some([_, high]), _) => high < 1.0 - limit,
        (None, Some([near, _])) => near > 0.0,
        // The first rules knew no excess, and gave such a verdict only to an exact metric.
        (None, None) => row.verdict == Verdict::Worse,
    }
}

pub fn state(analysis: &Analysis, row: &Comparison) -> Option<Gate> {
    let (limit, (row, has_rare_gain)) = (analysis.fail_beyond, as_judged(row));
    if analysis.fail_if.contains(&row.verdict) || limit.is_some_and(|it| loses_over(&row, it)) {
        return Some(Gate::Tripped);
    }
    let clears = match (limit, row.loss_bound, row.excess) {
        (None, ..) if analysis.fail_if.is_empty() => return None,
        _ if row.verdict == Verdict::Untouched => true,
        (None, Some(bound), _) if has_rare_gain && bound <= analysis.margin + 1e-12 => true,
        (None, ..) => row.verdict <= Verdict::Equivalent,
        (Some(limit), Some(bound), _) => bound <= limit + 1e-12,
        (Some(_), None, excess) => excess.is_some_and(|[_, bound]| bound <= 0.0),
    };
    Some(if clears { Gate::Passed } else { Gate::Undecided })
}

pub fn lets_stop(plan: &Plan, row: &Comparison) -> bool {
    let needs_verdict =
        row.gate.is_none() || plan.replay.stop != Stop::Each || !plan.analysis.fail_if.is_empty();
    row.gate != Some(Gate::Undecided) && !(needs_verdict && row.verdict == Verdict::Inconclusive)
}

/// Whether a command that is timed as a whole has run often enough for an early end in its favour.
pub fn has_run_enough(plan: &Plan, series: &Series, row: &Comparison) -> bool {
    let runs = row.rounds.saturating_mul(plan.replay.samples);
    let is_favoured = matches!(row.verdict, Verdict::Better | Verdict::Equivalent);
    let is_too_few = match row.gate {
        Some(gate) => gate == Gate::Passed && runs < 200,
        None => is_favoured && runs < 50,
    };
    !is_too_few
        || series.exact
        || series.benchmark.is_some()
        || plan.measure.kind.calls_in_batches()
}

/// Holds the gate that is `stated` against the rows and the warnings, which have their own checks.
pub fn check(Evidence { plan, schedule, results, .. }: &Evidence, stated: Option<Gate>) -> Checked {
    let variants = || plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant);
    let is_gated =
        |row: &&Comparison| variants().any(|it| it.arm == row.arm && it.against == row.against);
    let rows = results.comparisons.iter().filter(is_gated);
    let states = Vec::from_iter(rows.map(|row| (row, state(&plan.analysis, row))));
    let tripped = Vec::from_iter(states.iter().filter(|(_, state)| *state == Some(Gate::Tripped)));
    same_count("`gates`", results.gates.len(), tripped.len())?;
    for (line, (row, _)) in results.gates.iter().zip(&tripped) {
        let size = as_judged(row).0.estimate.map(change);
        let names = [&row.metric, &row.case, &row.arm, &row.against].map(|it| it.as_str());
        let mut facts = names.into_iter().chain(row.benchmark.as_deref()).chain(size.as_deref());
        demand!(facts.all(|fact| line.contains(fact)), "a line of `gates` is not about its row");
    }
    let all_reported = schedule.cases.iter().flat_map(|case| case.series.iter()).all(|series| {
        variants().all(|pair| series.is_of(&pair.arm) || !series.is_of(&pair.against))
    });
    let clear = !states.is_empty() && states.iter().all(|(_, state)| *state == Some(Gate::Passed));
    let clear = clear && !results.warnings.iter().any(|warning| warning.kind.holds_gate());
    let ours = match () {
        () if results.rules == 1 || !plan.analysis.is_gated() => None,
        () if !tripped.is_empty() => Some(Gate::Tripped),
        () if clear && all_reported && results.status == RunStatus::Complete => Some(Gate::Passed),
        () => Some(Gate::Undecided),
    };
    let due = ours.map_or("null".to_owned(), |gate| gate.to_string());
    demand!(stated == ours, Gate => "`gate` should be {due}");
    Ok(())
}

/// Without an interval, the rounds or replicas that give one. With one, twice those at which it would
/// clear what it must, rounded up to one figure. Rounds come in whole passes through the replicas.
pub fn advise(plan: &Plan, m: u64, replicas_lie_apart: bool, row: &mut Comparison) {
    let limit = plan.analysis.fail_beyond.filter(|_| row.gate == Some(Gate::Undecided));
    if row.verdict != Verdict::Inconclusive && limit.is_none() {
        return;
    }
    let block = rounds_per_block(&plan.replay.order) as u64;
    let blocks = u64::from(row.replicas.unwrap_or(1));
    let pass = (blocks * block).checked_next_multiple_of(rounds_per_cycle(plan) as u64);
    let whole = |rounds: u64| rounds.checked_next_multiple_of(pass?);
    let Some(overreach) = overreach(&as_judged(row).0, limit, plan.analysis.margin) else {
        let units = least_units((1.0 - plan.analysis.confidence) / m.max(1) as f64);
        match row.replicas {
            Some(_) => row.replicas_needed = Some(units),
            None => row.rounds_needed = whole(units * block),
        }
        return;
    };
    let grown = |now: u32| {
        let needed = 2.0 * f64::from(now) * overreach.powi(2).max(1.0);
        let figure = 10f64.powf(needed.log10().floor());
        needed.is_finite().then(|| ((needed / figure).ceil() * figure) as u64)
    };
    match row.replicas.filter(|_| replicas_lie_apart) {
        Some(replicas) => row.replicas_needed = grown(replicas),
        None => row.rounds_needed = grown(row.rounds).and_then(whole),
    }
}

/// How many times too far the interval or the bound reaches from the estimate.
fn overreach(row: &Comparison, limit: Option<f64>, margin: f64) -> Option<f64> {
    let Some(([low, high], estimate)) = row.interval.zip(row.estimate) else {
        let [low, high] = if limit.is_some() { row.excess? } else { row.difference_interval? };
        return Some((high - low) / 2.0 / low.midpoint(high).abs());
    };
    let Some(limit) = limit else {
        let effect = estimate.ln().abs();
        return Some((high / low).ln() / 2.0 / effect.max(margin.ln_1p() - effect));
    };
    let (loss, proven) = match row.better {
        Better::Lower => (estimate - 1.0, low - 1.0),
        Better::Higher => (1.0 - estimate, 1.0 - high),
    };
    let end = if loss > limit { proven } else { row.loss_bound? };
    Some((end - loss).abs() / (limit - loss).abs())
}
