//! That the knob which a variant changes reaches the measurement.

use std::collections::BTreeSet;

use super::arms::Arms;
use super::graph::{Graph, inherited};
use super::names::Slips;
use crate::manifest::{Manifest, Placeholder, Problems, Read, Use};

pub fn check(
    manifest: &Manifest,
    arms: &Arms,
    graph: &Graph,
    slips: &Slips,
    problems: &mut Problems,
) {
    let mut reaching: BTreeSet<&str> = slips.knobs.clone();
    for slot in arms.through_templates(measured(manifest)) {
        match &slot.value {
            Placeholder::Knob(name) => _ = reaching.insert(name),
            other => {
                reaching.extend(graph.named_by(other).iter().flat_map(|n| &graph[*n].reach.knobs))
            }
        }
    }
    let mut used = None;
    let changed =
        arms.all.iter().flat_map(|arm| arm.planned.changes().map(move |it| (arm, &*it.knob)));
    for (arm, knob) in changed.filter(|(_, knob)| !reaching.contains(knob)) {
        let help = if !used.get_or_insert_with(|| knobs_used(manifest)).contains(knob) {
            format!("use `{{{{knob.{knob}}}}}` in [measure], or in a step or source that it names")
        } else if slips.edges {
            continue;
        } else {
            "it is used, but by nothing that is timed; if a step uses it, name that step in \
             [measure] with `{{step.NAME}}`"
                .to_owned()
        };
        let message =
            format!("`{}` changes `{knob}`, which never reaches the measurement", arm.table);
        problems.error(arm.span, message, help);
    }
}

/// The placeholders that can change what is timed. Limits and checks cannot, nor can a buffer that
/// is not passed.
fn measured(manifest: &Manifest) -> Vec<&Use> {
    let measure = &manifest.measure;
    let mut uses = measure.uses();
    let inert = [measure.run.timeout.uses(), measure.exit_codes.uses(), measure.outputs.uses()];
    uses.retain(|slot| !inert.iter().flatten().any(|inert| std::ptr::eq(*slot, *inert)));
    uses.extend(manifest.metrics.uses());
    uses.extend(inherited(&manifest.env, &[&measure.run]));
    let passed = |name: &str| {
        let args = &measure.native.args;
        measure.keys.has("call")
            || args.iter().any(|arg| arg.literal().is_none_or(|arg| arg == name))
    };
    let buffers = manifest.buffers.iter().filter(|(name, _)| passed(name));
    uses.extend(buffers.flat_map(|(_, buffer)| buffer.uses()));
    uses
}

fn knobs_used(manifest: &Manifest) -> BTreeSet<&str> {
    let knobs = manifest.uses().into_iter().filter_map(|slot| match &slot.value {
        Placeholder::Knob(name) => Some(name.as_str()),
        _ => None,
    });
    knobs.collect()
}
