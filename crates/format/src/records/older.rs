//! How earlier releases differ from this one, for whoever checks a cohort that they stored.

use super::{Kind, Plan, Remark, Subject};

const MILLISECOND: u64 = 1_000_000;

/// Gives a plan that was just made the defaults of the release that made `stored` from the same
/// manifest. A rerun keeps its parent's plan, so the release shows in the plan and not in its `rules`.
pub fn use_defaults_of(stored: &Plan, planned: &mut Plan, warmup_is_written: bool) {
    // The first release had no limit on output, and recorded no sweeps.
    if stored.max_output_bytes.is_none() && planned.max_output_bytes == Some(1 << 30) {
        planned.max_output_bytes = None;
        planned.groups.retain(|group| !group.squares.is_empty());
    }
    // Before rules 3, a visit of a function was short, and Python's collector was off.
    if stored.replay.min_calls.is_none()
        && let Some(min_calls) = planned.replay.min_calls.take()
    {
        let is_python = planned.measure.kind == Kind::Python;
        // A `sample_time` that is written asks for no more than one call.
        if min_calls > 1 {
            planned.replay.sample_time_ns = if is_python { 5 } else { 30 } * MILLISECOND;
        }
        if is_python && !warmup_is_written {
            planned.replay.warmup_ns = 20 * MILLISECOND;
        }
        for case in &mut planned.cases {
            let further = case.replicas.iter_mut().flatten().chain(&mut case.as_built);
            for setup in case.setups.iter_mut().chain(further) {
                if let Subject::Function(function) = &mut setup.subject {
                    function.gc = function.gc.filter(|is_on| !is_on);
                }
            }
        }
    }
}

/// The words that a release had for a remark, given today's. It is for cohorts that stored words alone.
pub fn words(rules: u32, remark: &Remark, today: String) -> String {
    match (rules, remark) {
        (1, Remark::NoRatio { .. }) => {
            today.replace("the differences give no verdict", "so no verdict")
        }
        _ => today,
    }
}
