//! When to advise slices.

use oneknob_format::records::{Comparison, Kind, Record, Stage};
use oneknob_format::sealed::Sealed;

/// Fewer whole rounds than this are no hardship.
const MANY_ROUNDS: u64 = 100;
/// A shorter command has too few slices to gain much.
const SHORTEST_NS: u64 = 50_000_000;

/// Slices help only a time.
pub fn needs_many_rounds(row: &Comparison) -> bool {
    row.unit == "ns" && row.rounds_needed.is_some_and(|rounds| rounds >= MANY_ROUNDS)
}

/// Whether whole rounds have left something open, and the verify and warm-up visits show that the
/// commands could be timed in slices.
pub fn are_advised(sealed: &Sealed) -> bool {
    let Sealed { plan, results, .. } = sealed;
    // Under older rules nobody looked.
    let was_looked_into =
        results.rules >= 3 && plan.measure.kind == Kind::Process && plan.replay.warmup_visits > 0;
    let is_fit = |record: anyhow::Result<Record>| match record {
        Ok(Record::Visit(visit)) => {
            let least_ns = SHORTEST_NS * u64::from(plan.replay.samples);
            visit.not_for_slices.is_none()
                && (visit.stage != Stage::Warmup || visit.elapsed_ns >= least_ns)
        }
        other => other.is_ok(),
    };
    was_looked_into
        && plan.replay.slice_ns.is_none()
        && results.comparisons.iter().any(needs_many_rounds)
        && sealed.cohort.records().is_ok_and(|mut records| records.all(is_fit))
}
