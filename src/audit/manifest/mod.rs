//! `plan.json` against `manifest.toml`, as the plan's `overrides` and `case_filters` change it.
//!
//! The planner is not asked, since the audit would then share its mistakes, and a release that plans
//! otherwise would fail every older cohort. Each key is read again here and held against its place in
//! the plan. A key that is absent stands for what it meant before it existed.
//!
//! A new key goes into [`KEYS`], and gets a line with [`same`] beside those of its table.

mod arms;
mod cases;
mod commands;
mod document;
mod fill;
mod function;
mod masks;
mod rules;
mod secrets;
mod settings;
mod setups;
mod tasks;
#[cfg(test)]
pub mod tests;

use std::borrow::Cow;
use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use super::findings::{Checked, Trouble, demand, wrong};
use crate::cohort::format::{Plan, Value};
use crate::cohort::{MANIFEST, PLAN};
use crate::privacy::secrets::conceal_urls;
use document::Node;
use tasks::Tasks;

const UNQUOTED: &str = "the difference is not quoted, since the manifest holds secrets";

const RUN: &str = "command shell env cwd timeout";
const NATIVE: &str = "library entry args call";
const PYTHON: &str = "path interpreter kwargs setup setup_kwargs mutates gc";

/// The keys of each table. `*` stands for the user's names, and a list of tables for each of them.
const KEYS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "schema name question caveats qualification pass_env templates env sources tools knobs arms",
        ],
    ),
    ("", &["cases steps measure buffers metrics verify replay analysis host slurm model"]),
    ("", &["max_output left_out"]),
    ("", &["explains"]),
    ("explains", &["cohort difference"]),
    ("sources.*", &["path git archive rev sha256 exclude patches max_size max_entries"]),
    ("tools.*", &["path sha256 version"]),
    ("tools.*.version", &[RUN]),
    ("arms.*", &[RUN, NATIVE, PYTHON, "set sweep grid against control rebuild reference"]),
    ("steps.*", &[RUN, "source needs outputs scratch exclusive stdout_contains stdout_lacks"]),
    ("steps.*", &["relink incremental"]),
    ("measure", &[RUN, NATIVE, "kind boundary format readings metrics stdin outputs prepare"]),
    ("measure", &[PYTHON, "conclude discard_stdout exit_codes cpus service device idle_memory"]),
    ("measure.prepare", &[RUN]),
    ("measure.conclude", &[RUN]),
    ("measure.service", &[RUN, "ready cpus"]),
    ("measure.service.ready", &[RUN]),
    ("buffers.*", &["role file dtype shape"]),
    ("metrics.*", &["unit better exact pattern size_of event track"]),
    ("metrics.*", &["overhead bits shift frequency clock"]),
    ("verify", &[RUN, "output artifact compare atol rtol expected arms contains lacks"]),
    ("verify", &["max_changed_lines varies warn"]),
    ("replay", &["order rounds budget max_rounds samples warmup sample_time seed stop replicas"]),
    ("replay", &["min_rounds"]),
    ("analysis", &["confidence margin fail_if fail_beyond undecided same_output"]),
    ("host", &["max_other_cpu max_steal max_swap_pages max_throttle_events allow_battery"]),
    ("slurm", &["partition account constraint time_limit gpus args"]),
    ("model", &[RUN, "metric tolerance pattern"]),
];

/// What the two files are called in a problem.
pub fn subject() -> String {
    format!("{PLAN} does not follow from {MANIFEST}")
}

/// A manifest with its overrides, and the plan that follows from it.
pub struct Written<'a> {
    root: Node,
    plan: Cow<'a, Plan>,
}

/// Stops at the first difference, since the later ones mostly repeat it.
pub fn read<'a>(bytes: &[u8], plan: &'a Plan) -> Checked<Written<'a>> {
    let (mut root, plan) = (Node::parse(bytes)?, secrets::restore(plan, bytes)?);
    plan.overrides.iter().try_for_each(|setting| root.set(setting))?;
    let written = Written { root, plan };
    written.discreetly(check(&written.root, &written.plan))?;
    Ok(written)
}

impl Written<'_> {
    /// Keeps the manifest's secrets out of a problem.
    fn discreetly(&self, outcome: Checked) -> Checked {
        outcome.map_err(|trouble| match (trouble, &self.plan) {
            (Trouble::Wrong(fault, _), Cow::Owned(_)) => Trouble::Wrong(fault, UNQUOTED.to_owned()),
            (Trouble::Wrong(fault, why), _) => Trouble::Wrong(fault, conceal_urls(&why).into()),
            (omitted, _) => omitted,
        })
    }
}

fn check(root: &Node, plan: &Plan) -> Checked {
    check_keys(root)?;
    settings::check(root, plan)?;
    let arms = arms::check(root, plan, &plan.arms)?;
    cases::check(root, plan)?;
    let tasks = Tasks::of(root, plan)?;
    setups::check(&tasks, &arms)?;
    tasks.check(&arms)
}

/// For a drill: the check of a plan whose first variant has another value for its knob.
pub fn with_relabelled_knob(written @ Written { root, plan }: &Written) -> Option<Checked> {
    let mut forged = plan.arms.clone();
    let change = forged.iter_mut().find_map(|arm| arm.change.as_mut())?;
    change.to = Value::List(vec![change.to.clone(), change.from.clone()]);
    Some(written.discreetly(arms::check(root, plan, &forged).map(drop)))
}

/// For a drill: the check of a manifest that gives the measured command one more variable.
pub fn with_other_text(written @ Written { root, plan }: &Written) -> Checked {
    let mut forged = root.clone();
    forged.set("measure.env.'a drill'=1")?;
    written.discreetly(check(&forged, plan))
}

fn known_keys(table: &str) -> Vec<&'static str> {
    let lists = KEYS.iter().filter(|(path, _)| *path == table).flat_map(|(_, lists)| *lists);
    lists.flat_map(|list| list.split(' ')).collect()
}

/// No run took a manifest with a key that it did not know.
fn check_keys(root: &Node) -> Checked {
    for (path, _) in KEYS {
        let (known, mut tables) = (known_keys(path), vec![root]);
        for step in path.split_terminator('.') {
            tables = match step {
                "*" => tables.iter().flat_map(|it| it.entries()).map(|(_, node)| node).collect(),
                _ => tables.iter().flat_map(|it| it[step].items()).collect(),
            };
        }
        for (key, _) in tables.into_iter().flat_map(Node::entries) {
            let dot = if path.is_empty() { "" } else { "." };
            demand!(known.contains(&key), "the audit knows no key `{path}{dot}{key}`");
        }
    }
    Ok(())
}

/// Holds what the plan has against what the manifest gives.
fn same<T: PartialEq + Serialize + ?Sized>(
    what: impl Display,
    planned: &T,
    written: &T,
) -> Checked {
    if planned == written || masks::same_json(&json!(written), &json!(planned)) {
        return Ok(());
    }
    Err(differs(what, planned, written))
}

fn differs<T: Serialize + ?Sized>(what: impl Display, planned: &T, written: &T) -> Trouble {
    const LONGEST: usize = 300;
    let [planned, written] = [planned, written].map(|value| {
        let text = masks::unmarked(&json!(value));
        let more = if text.chars().count() > LONGEST { "..." } else { "" };
        text.chars().take(LONGEST).collect::<String>() + more
    });
    wrong!(Manifest => "{what} is {planned} in the plan, and {written} in the manifest")
}

/// Says where a difference lies.
fn within<T>(place: impl Display, outcome: Checked<T>) -> Checked<T> {
    outcome.map_err(|trouble| match trouble {
        Trouble::Wrong(fault, why) => Trouble::Wrong(fault, format!("{place}: {why}")),
        omitted => omitted,
    })
}

/// One word for a single value, and one for each item of a list. A table stands for its name.
fn words_of(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::List(items) => items.iter().flat_map(words_of).collect(),
        Value::Table(fields) => fields.get("name").map_or(Vec::new(), words_of),
        single => vec![single.to_string()],
    }
}
