//! The cases: the cross product of each table, as far as the filters pick it.

use std::collections::HashMap;

use super::document::Node;
use super::{masks, same, within, words_of};
use crate::audit::findings::{Checked, demand, wrong};
use crate::cohort::format::{Named, Plan, Value};

/// No run takes a manifest with nearly so many, and going through them must end.
const MOST_CASES: usize = 1 << 22;

pub fn check(root: &Node, plan: &Plan) -> Checked {
    let written = expand(root["cases"].items())?;
    // A filter that is an id is no glob.
    let filters = plan.case_filters.iter().map(|filter| {
        let is_id = written.iter().any(|(id, _)| id == filter);
        let glob = globset::Glob::new(filter).ok().filter(|_| !is_id);
        (filter, glob.map(|glob| glob.compile_matcher()))
    });
    let filters: Vec<_> = filters.collect();
    let mut planned: HashMap<&str, _> = plan.cases.iter().map(|it| (&*it.id, it)).collect();
    for (id, values) in &written {
        let masked = || plan.cases.iter().find(|case| masks::hides(id, &case.id));
        let is_masked = masks::may_hide(id);
        let found = planned.get(id.as_str()).copied().or_else(|| is_masked.then(masked)?);
        let id = found.map_or(id, |case| &case.id);
        let is_picked = filters.is_empty()
            || filters.iter().any(|(filter, glob)| {
                *filter == id || glob.as_ref().is_some_and(|glob| glob.is_match(id))
            });
        if is_picked {
            let case = planned.remove(id.as_str());
            let case = case.ok_or_else(|| wrong!(Manifest => "the plan lacks the case {id}"))?;
            within(format_args!("case {id}"), same("its value", &case.values, values))?;
            let joined = id_of(&case.values);
            demand!(*id == joined, Manifest => "case {id} should have the id {joined}");
        }
    }
    match planned.keys().min() {
        Some(id) => Err(wrong!(Manifest => "the manifest and its filters give no case {id}")),
        None => Ok(()),
    }
}

fn id_of(values: &Named<Value>) -> String {
    match values.is_empty() {
        true => "default".to_owned(),
        false => Vec::from_iter(values.values().map(|it| words_of(it).join(","))).join("/"),
    }
}

fn expand(tables: &[Node]) -> Checked<Vec<(String, Named<Value>)>> {
    let mut cases: Vec<Named<Value>> = Vec::from_iter(tables.is_empty().then(Named::default));
    for table in tables {
        let sizes = table.entries().map(|(_, choices)| choices.items().len());
        let size = sizes.fold(1, usize::saturating_mul);
        demand!(size <= MOST_CASES - cases.len(), "the manifest has too many cases");
        cases.extend((0..size).map(|mut index| {
            let pick = |(key, choices): (&str, &Node)| {
                let (choices, at) = (choices.items(), index);
                index /= choices.len();
                (key.to_owned(), choices[at % choices.len()].value())
            };
            table.entries().map(pick).collect()
        }));
    }
    Ok(cases.into_iter().map(|values| (id_of(&values), values)).collect())
}
