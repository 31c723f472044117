//! How many replicas a study has, and the seeds of their layouts.

use oneknob_format::records::{Digest, Kind, Plan, Stop};
use oneknob_format::text::count;
use oneknob_stats::signed_rank::least_units;

use super::arms::Arms;
use super::graph::Graph;
use super::intervals::Intervals;
use super::order;
use super::settings::counted;
use crate::manifest::{Manifest, Placeholder, Problems, Read, limits};

const USUAL: u32 = 16;

/// The default: enough for every row and ranking to have an interval at every look. Rounds that are
/// written, and do not reach so many, leave the rankings out of account.
pub fn usual(plan: &Plan, intervals: Intervals, stored: Option<u32>) -> u32 {
    // An early look may have a fortieth of the error rate.
    let share = if plan.replay.stop == Stop::Fixed { 1.0 } else { 40.0 };
    let [for_comparisons, for_all] = [intervals.compared, intervals.most].map(|m| {
        least_units((1.0 - plan.analysis.confidence) / m.max(1) as f64 / share).max(USUAL)
    });
    let fits = |rounds: u32| rounds >= for_all * order::block_rounds(&plan.replay.order);
    let is_usual = stored != Some(for_comparisons) && plan.replay.rounds.is_none_or(fits);
    if is_usual { for_all } else { for_comparisons }
}

/// `None` for a study without replicas, which is also what one replica is.
pub fn count_of(
    manifest: &Manifest,
    (arms, graph): (&Arms, &Graph),
    plan: &Plan,
    (usual, intervals): (u32, Intervals),
    problems: &mut Problems,
) -> Option<u32> {
    let uses = arms.through_templates(manifest.uses());
    let varies = plan.measure.kind == Kind::Python
        || graph.relinks()
        || uses.iter().any(|slot| slot.value == Placeholder::Replica);
    let (written, m) = (manifest.replay.replicas, intervals.compared.max(1));
    let level = (1.0 - plan.analysis.confidence) / m as f64;
    let Some(span) = written.map(|at| at.span) else { return varies.then_some(usual) };
    let replicas = counted(written, 1, limits::REPLICAS, problems).filter(|count| *count > 1)?;
    if !varies {
        let help = "write `relink = true` in a step, or use `{{replica}}`, as for an input's seed";
        problems.warn(span, "nothing varies by replica, so they only group the blocks", help);
    }
    let to_rank = least_units((1.0 - plan.analysis.confidence) / intervals.most.max(1) as f64);
    if replicas < least_units(level) && !plan.pairs.is_empty() {
        let message = format!("{replicas} replicas give no interval, and so no verdict");
        let help = format!("{} are needed for {}", least_units(level), count(m, "comparison"));
        match plan.analysis.is_gated() {
            true => problems.error(span, message, help),
            false => problems.warn(span, message, help),
        }
    } else if replicas < to_rank && !plan.pairs.is_empty() {
        let message =
            format!("{replicas} replicas are too few to rank the arms or to tell every effect");
        problems.warn(span, message, format!("{to_rank} are needed for that"));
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
