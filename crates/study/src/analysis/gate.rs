//! Gates: what each comparison says to `fail_if` and `fail_beyond`, and how the gate ends.

use oneknob_format::records::{
    Analysis, ArmRole, Better, Comparison, Gate, Plan, Stop, Verdict, Warning,
};
use oneknob_format::text::{change, percent};

use super::Timed;
use super::figures::subject;

/// So that a loss of exactly the allowed fraction is within it, however that is rounded.
const ROUNDING: f64 = 1e-12;

/// Whether a loss of more than `allowed` is proven.
fn is_beyond(row: &Comparison, allowed: f64) -> bool {
    match (row.change_interval(), row.better) {
        (Some([low, _]), Better::Lower) => low > 1.0 + allowed,
        (Some([_, high]), Better::Higher) => high < 1.0 - allowed,
        (None, _) => row.excess.is_some_and(|[proven, _]| proven > 0.0),
    }
}

fn is_within(row: &Comparison, allowed: f64) -> bool {
    row.greatest_loss().is_some_and(|bound| bound <= allowed + ROUNDING)
        || row.excess.is_some_and(|[_, bound]| bound <= 0.0)
}

/// What a variant's comparison says to the gate, if there is one.
pub(super) fn of_row(analysis: &Analysis, row: &Comparison) -> Option<Gate> {
    let has_verdict = !matches!(row.verdict, Verdict::Inconclusive | Verdict::Failed);
    analysis.is_gated().then(|| match analysis.fail_beyond {
        _ if row.verdict == Verdict::Untouched => Gate::Passed,
        _ if analysis.fail_if.contains(&row.verdict) => Gate::Tripped,
        Some(allowed) if is_beyond(row, allowed) => Gate::Tripped,
        Some(allowed) if is_within(row, allowed) => Gate::Passed,
        None if has_verdict => Gate::Passed,
        // Only a gain in rare runs keeps it from being equivalent.
        None if row.rare_runs() == Some(Verdict::Better) && is_within(row, analysis.margin) => {
            Gate::Passed
        }
        _ => Gate::Undecided,
    })
}

/// Whether a comparison needs no more rounds. A verdict is not enough while the gate is open, and
/// the gate is enough only where each benchmark stops by itself and no verdict can still trip it.
pub(super) fn is_settled(plan: &Plan, row: &Comparison) -> bool {
    let gate_is_all = plan.replay.stop == Stop::Each && plan.analysis.fail_if.is_empty();
    match row.gate {
        Some(Gate::Undecided) => false,
        Some(_) if gate_is_all => true,
        _ => row.verdict != Verdict::Inconclusive,
    }
}

pub(super) fn outcome(
    plan: &Plan,
    cases: &[Timed],
    comparisons: &[Comparison],
    warnings: &[Warning],
    has_failed: bool,
) -> Option<Gate> {
    let gravest = comparisons.iter().filter_map(|row| row.gate).max();
    let variants = || plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant);
    let mut series = cases.iter().flat_map(|timed| timed.schedule.series.iter());
    let is_lacking = series.any(|series| {
        variants().any(|pair| series.is_of(&pair.against) && !series.is_of(&pair.arm))
    });
    let is_held = warnings.iter().any(|warning| warning.kind.holds_gate());
    plan.analysis.is_gated().then_some(match gravest {
        Some(Gate::Tripped) => Gate::Tripped,
        Some(Gate::Passed) if !has_failed && !is_lacking && !is_held => Gate::Passed,
        _ => Gate::Undecided,
    })
}

/// A line for each comparison that trips the gate.
pub(super) fn tripped(analysis: &Analysis, comparisons: &[Comparison]) -> Vec<String> {
    let line = |row: &Comparison| {
        let why = match analysis.fail_beyond {
            Some(limit) if !analysis.fail_if.contains(&row.verdict) => {
                format!("loses more than the {} of `fail_beyond`", percent(limit))
            }
            _ => format!("is {}, which `fail_if` lists", row.verdict),
        };
        let size = row.change().map(|ratio| format!(" ({})", change(ratio))).unwrap_or_default();
        let subject = subject(&row.case, row.benchmark.as_deref(), &row.metric);
        format!("{subject}: {} against {}{size} {why}", row.arm, row.against)
    };
    comparisons.iter().filter(|row| row.gate == Some(Gate::Tripped)).map(line).collect()
}
