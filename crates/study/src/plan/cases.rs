//! Cases: the cross product of each table, `--case` and `analysis.holdout`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use oneknob_format::records::{Case, Value};
use oneknob_format::text::shell_word;

use super::values::{check_flat, text_of, weight};
use crate::manifest::{At, Manifest, Map, Problems, Span, limits, suggest};

/// All cases, with no setups yet. Empty after a problem that leaves none.
pub fn expand(manifest: &Manifest, problems: &mut Problems) -> Vec<Case> {
    let mut tables: Vec<_> = manifest.cases.iter().filter(|t| check(t, problems)).collect();
    if !fits(&tables, problems) {
        return Vec::new();
    }
    // The order in which tables are written must not matter.
    tables.sort_by_key(|table| natural(&case_at(table, 0).id));
    let (mut cases, mut ids) = (Vec::new(), HashSet::new());
    for table in tables {
        for case in (0..size(table)).map(|index| case_at(table, index)) {
            if !ids.insert(case.id.clone()) {
                let help = "an id joins a case's values; change one, or drop the repeat";
                problems.error(table.span, format!("two cases have the id `{}`", case.id), help);
            }
            cases.push(case);
        }
    }
    if manifest.cases.is_empty() {
        cases.push(bare("default".into(), BTreeMap::new()));
    }
    cases
}

/// The values that a key takes in turn.
pub fn choices(value: &Value) -> &[Value] {
    match value {
        Value::List(values) => values,
        value => std::slice::from_ref(value),
    }
}

fn size(table: &Map<Value>) -> usize {
    table.values().map(|value| choices(value).len()).fold(1, usize::saturating_mul)
}

/// The case at `index` in a table's product, in which the last key changes fastest.
fn case_at(table: &Map<Value>, mut index: usize) -> Case {
    let mut values = BTreeMap::new();
    for (key, value) in table.iter().rev() {
        let choices = choices(value);
        values.insert(key.clone(), choices[index % choices.len()].clone());
        index /= choices.len();
    }
    let id = values.values().map(text_of).collect::<Vec<_>>().join("/");
    bare(id, values)
}

fn bare(id: String, values: BTreeMap<String, Value>) -> Case {
    let (setups, replicas, as_built) = Default::default();
    Case {
        id,
        values: values.into_iter().collect(),
        setups,
        replicas,
        as_built,
        reach: Box::default(),
    }
}

/// A key that sorts `9` before `10`.
fn natural(id: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = id.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
        .collect()
}

/// Whether a table gives any cases.
fn check(table: &At<Map<Value>>, problems: &mut Problems) -> bool {
    if table.is_empty() {
        let help = "give it a key, as in `size = [10, 1000]`, or remove it";
        problems.error(table.span, "this table of cases is empty", help);
    }
    for (key, values) in &table.value {
        if choices(values).is_empty() {
            let help = "list at least one value; `[[]]` is one value that is an empty list";
            problems.error(values.span, format!("`{key}` has no values, so no cases"), help);
        }
        for value in choices(values) {
            let Value::Table(fields) = value else {
                check_flat(value, &format!("a value of `{key}`"), values.span, problems);
                continue;
            };
            if !fields.contains_key("name") {
                let help = "add `name = \"...\"`, which stands for it in the case's id";
                problems.error(values.span, format!("a table in `{key}` has no `name`"), help);
            }
            for (field, value) in fields {
                check_flat(value, &format!("the field `{key}.{field}`"), values.span, problems);
            }
        }
    }
    !table.is_empty() && size(table) > 0
}

fn fits(tables: &[&At<Map<Value>>], problems: &mut Problems) -> bool {
    let (mut cases, mut bytes) = (0usize, 0usize);
    for table in tables {
        cases = cases.saturating_add(size(table));
        let copies = |(key, value): (&String, &At<Value>)| {
            let mean = weight(value) / choices(value).len();
            (key.len() + mean + 32).saturating_mul(size(table))
        };
        bytes = table.iter().map(copies).fold(bytes, usize::saturating_add);
        let over = if cases == usize::MAX {
            format!("these cases are far over the limit of {}", limits::CASES)
        } else if cases > limits::CASES {
            format!("{cases} cases are over the limit of {}", limits::CASES)
        } else if bytes > limits::PLAN_BYTES {
            format!("the cases' values are over the limit of {} MiB", limits::PLAN_BYTES >> 20)
        } else {
            continue;
        };
        let help = "a table is the cross product of its lists; shorten them, or split the study";
        problems.error(table.span, over, help);
        return false;
    }
    true
}

/// The places of the cases with this id, or else of those that match it as a glob.
fn matching(cases: &[Case], filter: &str, span: Span, problems: &mut Problems) -> Vec<usize> {
    let is_id = cases.iter().any(|case| case.id == filter);
    let glob = globset::Glob::new(filter).ok().filter(|_| !is_id).map(|g| g.compile_matcher());
    let matches = |id: &str| id == filter || glob.as_ref().is_some_and(|glob| glob.is_match(id));
    let found: Vec<usize> = (0..cases.len()).filter(|at| matches(&cases[*at].id)).collect();
    if found.is_empty() && !cases.is_empty() {
        let help = suggest(filter, "cases", cases.iter().map(|case| case.id.as_str()));
        problems.error(span, format!("no case matches `{filter}`"), help);
    }
    found
}

/// Those that `--case` picks.
pub fn select(cases: Vec<Case>, filters: &[String], problems: &mut Problems) -> Vec<Case> {
    let mut picked = vec![filters.is_empty(); cases.len()];
    for filter in filters {
        let span = problems.flag(format!("--case {}", shell_word(filter)));
        matching(&cases, filter, span, problems).into_iter().for_each(|at| picked[at] = true);
    }
    cases.into_iter().zip(picked).filter_map(|(case, picked)| picked.then_some(case)).collect()
}

/// The ids of those that `analysis.holdout` names.
pub fn held_out(manifest: &Manifest, cases: &[Case], problems: &mut Problems) -> Vec<String> {
    let written = &manifest.analysis.holdout;
    let places = written.iter().flat_map(|glob| matching(cases, glob, glob.span, problems));
    let places = BTreeSet::from_iter(places);
    if !cases.is_empty() && places.len() == cases.len() {
        let (span, message) = (written[0].span, "`holdout` leaves a search no case to look at");
        problems.error(
            span,
            message,
            "hold out only some of the cases, or add more in `[[cases]]`",
        );
    }
    places.into_iter().map(|place| cases[place].id.clone()).collect()
}
