//! How many replicas a study has, and the seeds of their layouts.

use oneknob_format::records::{Digest, Kind, Plan, Stop};
use oneknob_format::text::count;
use oneknob_stats::signed_rank::least_units;

use super::arms::Arms;
use super::graph::Graph;
use super::settings::{comparisons, counted};
use crate::manifest::{Manifest, Placeholder, Problems, Read, limits};

const USUAL: u32 = 16;

/// `None` for a study without replicas, which is also what one replica is.
pub fn count_of(
    manifest: &Manifest,
    (arms, graph): (&Arms, &Graph),
    plan: &Plan,
    cases: usize,
    problems: &mut Problems,
) -> Option<u32> {
    let uses = arms.through_templates(manifest.uses());
    let varies = plan.measure.kind == Kind::Python
        || graph.relinks()
        || uses.iter().any(|slot| slot.value == Placeholder::Replica);
    let (written, m) = (manifest.replay.replicas, comparisons(plan, cases).max(1));
    let level = (1.0 - plan.analysis.confidence) / m as f64;
    let Some(span) = written.map(|at| at.span) else {
        // An early look may have a fortieth of the error rate.
        let level = if plan.replay.stop == Stop::Fixed { level } else { level / 40.0 };
        return varies.then(|| least_units(level).max(USUAL));
    };
    let replicas = counted(written, 1, limits::REPLICAS, problems).filter(|count| *count > 1)?;
    if !varies {
        let help = "write `relink = true` in a step, or use `{{replica}}`, as for an input's seed";
        problems.warn(span, "nothing varies by replica, so they only group the blocks", help);
    }
    if replicas < least_units(level) && !plan.pairs.is_empty() {
        let message = format!("{replicas} replicas give no interval, and so no verdict");
        let help = format!("{} are needed for {}", least_units(level), count(m, "comparison"));
        match plan.analysis.is_gated() {
            true => problems.error(span, message, help),
            false => problems.warn(span, message, help),
        }
    }
    Some(replicas)
}

/// It is the same for all arms. A drawn seed plays no part, so that a layout can be reused.
pub fn layout_seed(manifest: &Manifest, replica: u32) -> u64 {
    let seed = manifest.replay.seed.map_or(0, |seed| seed.value);
    let [a, b, c, d, ..] = Digest::of(format!("{seed}\0layout\0{replica}")).0;
    // Go takes a seed of 0 for none.
    u64::from(u32::from_be_bytes([a, b, c, d]) >> 1) + 1
}
