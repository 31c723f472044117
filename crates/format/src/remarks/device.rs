//! What the two clocks of a GPU kernel say together.

use super::of_row;
use crate::records::{Comparison, DEVICE_TIME, Kind, Plan, Verdict, Warning, WarningKind};

/// For each comparison that is decided one way on the device, and another with its dispatch.
pub fn dispatch_matters(plan: &Plan, comparisons: &[Comparison]) -> Vec<Warning> {
    let words = |row: &Comparison| match row.verdict {
        Verdict::Better => Some("faster"),
        Verdict::Worse => Some("slower"),
        Verdict::Equivalent => Some("as fast"),
        Verdict::Inconclusive | Verdict::Failed => None,
    };
    let cases = comparisons.chunk_by(|a, b| a.case == b.case);
    let on_device = cases.filter(|_| plan.measure.kind == Kind::Python).flat_map(|rows| {
        rows.iter().filter(|row| row.metric == DEVICE_TIME).map(move |row| (row, rows))
    });
    let disagreements = on_device.filter_map(|(row, rows)| {
        let is_twin = |it: &&Comparison| {
            (&*it.metric, &it.arm, &it.against) == ("wall", &row.arm, &row.against)
        };
        let (device, host) = (words(row)?, words(rows.iter().find(is_twin)?)?);
        let what = format!(
            "against {}, {} is {device} on the GPU, but {host} with its dispatch (`wall`)",
            row.against, row.arm
        );
        (device != host).then(|| of_row(WarningKind::Device, row, what))
    });
    disagreements.collect()
}
