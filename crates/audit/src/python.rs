//! What the interpreter of a Python visit saw: its batches, and how it used the GPU's stream.

use oneknob_format::records::{DEVICE_TIME, Plan, RESULT, Stage, Visit};

use super::arithmetic::all_agree;
use super::findings::{Checked, demand, wrong};

/// `verified` are the case's verify visits so far.
pub fn check(plan: &Plan, visit: &Visit, verified: &[Visit]) -> Checked {
    let seen = visit.python.as_deref().ok_or_else(|| wrong!("it does not say what it saw"))?;
    demand!(seen.calls > 0, "its batches have no calls");
    for (metric, totals) in [("wall", &seen.batch_ns), (DEVICE_TIME, &seen.device_ns)] {
        let recorded = visit.samples_of(None, metric).unwrap_or_default();
        let follows = all_agree(recorded, totals.iter().map(|ns| *ns as f64 / seen.calls as f64));
        demand!(follows, Reading => "its samples of {metric} do not follow from its batches");
    }
    let mut runs = [&visit.outputs].into_iter().chain(&visit.other_outputs);
    demand!(runs.all(|run| run.contains_key(RESULT)), "it lacks the output {RESULT}");
    let waits = |visit: &Visit| visit.python.as_ref().is_some_and(|seen| seen.waits);
    let blocks = plan.measure.device.is_some() && !verified.iter().any(waits);
    let alike = visit.stage == Stage::Verify || seen.blocked == blocks;
    demand!(alike, "its stream was not blocked as that of the other arms was");
    Ok(())
}
