//! That every placeholder names something, and stands where that has a meaning.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::Value;

use super::arms::Arms;
use super::cases::choices;
use crate::manifest::{Manifest, Map, Placeholder, Problems, Read, Use, closest, suggest};

/// What mistyped placeholders may have meant, so that they cause no second error.
#[derive(Default)]
pub struct Slips<'m> {
    pub knobs: BTreeSet<&'m str>,
    /// A step or source is named that does not exist, so an edge may be missing.
    pub edges: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Source,
    Tool,
    Knob,
    Visit,
    Checker,
    Other,
}

struct Names<'m, 'p> {
    manifest: &'m Manifest,
    /// The fields of each case key.
    keys: BTreeMap<&'m str, BTreeSet<&'m str>>,
    slips: Slips<'m>,
    problems: &'p mut Problems,
}

pub fn check<'m>(manifest: &'m Manifest, arms: &Arms, problems: &mut Problems) -> Slips<'m> {
    let starts = manifest.steps.values().filter_map(|step| step.source.as_ref()?.literal());
    let mut unknown = starts.filter(|name| !manifest.sources.contains_key(*name));
    let edges = unknown.any(|name| !manifest.steps.contains_key(name));
    let slips = Slips { edges, ..Slips::default() };
    let mut names = Names { manifest, keys: case_keys(manifest), slips, problems };
    let mut check = |uses: Vec<&Use>, place| uses.iter().for_each(|slot| names.check(slot, place));
    let in_knobs = arms.templates.values().flat_map(BTreeMap::values).flat_map(Read::uses);
    check(in_knobs.collect(), Place::Knob);
    check(arms.through_templates(manifest.sources.uses()), Place::Source);
    check(manifest.tools.uses(), Place::Tool);
    check([manifest.measure.uses(), manifest.arms.uses()].concat(), Place::Visit);
    check([manifest.env.uses(), manifest.steps.uses()].concat(), Place::Other);
    check([manifest.buffers.uses(), manifest.model.uses()].concat(), Place::Other);
    check(manifest.metrics.uses(), Place::Other);
    for rule in &manifest.verify {
        let checker = rule.run.uses();
        check(rule.uses().split_off(checker.len()), Place::Other);
        check(checker, Place::Checker);
    }
    for name in manifest.verify.iter().flat_map(|rule| rule.arms.iter().flatten()) {
        if !arms.all.is_empty() && !arms.all.iter().any(|arm| arm.answers_to(name)) {
            let help = suggest(name, "arms", arms.all.iter().map(|arm| arm.planned.name.as_str()));
            names.problems.error(name.span, format!("unknown arm `{}`", name.value), help);
        }
    }
    names.slips
}

fn case_keys(manifest: &Manifest) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut keys: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (key, values) in manifest.cases.iter().flat_map(|table| &table.value) {
        let fields = keys.entry(key.as_str()).or_default();
        for value in choices(values) {
            if let Value::Table(table) = value {
                fields.extend(table.keys().map(String::as_str));
            }
        }
    }
    keys
}

impl<'m> Names<'m, '_> {
    fn check(&mut self, slot: &Use, place: Place) {
        let manifest = self.manifest;
        if let Some(help) = misplaced(slot, place, manifest.measure.keys.has("service")) {
            return self.problems.error(slot.span, "this placeholder has no value here", help);
        }
        match &slot.value {
            Placeholder::Knob(name) if !self.knows(slot, "knob", name, &manifest.knobs) => {
                self.slips.knobs.extend(closest(name, manifest.knobs.keys().map(String::as_str)));
            }
            Placeholder::Source(name) => {
                self.slips.edges |= !self.knows(slot, "source", name, &manifest.sources);
            }
            Placeholder::Step(name) => {
                self.slips.edges |= !self.knows(slot, "step", name, &manifest.steps);
            }
            Placeholder::Tool(name) => _ = self.knows(slot, "tool", name, &manifest.tools),
            Placeholder::Case { key, field } => self.check_case(slot, key, field.as_deref()),
            _ => {}
        }
    }

    fn knows<T>(&mut self, slot: &Use, kind: &str, name: &str, known: &Map<T>) -> bool {
        if !known.contains_key(name) {
            let help =
                self.problems.suggest(name, &format!("{kind}s"), known.keys().map(String::as_str));
            self.problems.error(slot.span, format!("unknown {kind} `{name}`"), help);
        }
        known.contains_key(name)
    }

    fn check_case(&mut self, slot: &Use, key: &str, field: Option<&str>) {
        match (self.keys.get(key), field) {
            (None, _) => {
                let help = suggest(key, "keys in [[cases]]", self.keys.keys().copied());
                self.problems.error(slot.span, format!("unknown case key `{key}`"), help);
            }
            (Some(fields), Some(field)) if !fields.contains(field) => {
                let help = suggest(field, "fields", fields.iter().copied());
                self.problems.error(slot.span, format!("`{key}` has no field `{field}`"), help);
            }
            _ => {}
        }
    }
}

/// The remedy for a placeholder that has no meaning in its place.
fn misplaced(slot: &Placeholder, place: Place, has_service: bool) -> Option<&'static str> {
    use Placeholder::{Baseline, Case, Invalid, Knob, Output, Port, Replica, Tool};
    Some(match (slot, place) {
        (Invalid, _)
        | (Knob(_) | Case { .. } | Replica, Place::Source)
        | (Tool(_), Place::Tool) => None?,
        (_, Place::Source) => "a source may use only knobs, case keys and `{{replica}}`",
        (_, Place::Tool) => "a tool is the same for all arms and cases, so only `{{tool.NAME}}` is",
        (Knob(_), Place::Knob) => "a knob cannot hold another knob",
        (Port, Place::Visit) if has_service => None?,
        (Port, _) => "`{{port}}` is for [measure] and references, given a [measure.service]",
        (Output | Baseline, Place::Checker) => None?,
        (Output | Baseline, _) => "it is for the `command` or `shell` of a [[verify]] rule",
        _ => None?,
    })
}
