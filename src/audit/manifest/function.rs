//! The Python function that an arm calls on a case.

use std::collections::BTreeMap;

use super::document::Node;
use super::fill::{Part, Scope, parts};
use super::same;
use crate::audit::findings::Checked;
use crate::cohort::format::{Argument, Function, Text, Value};

/// `layers` are `[measure]` and, for a reference, its own table, whose keys replace the others.
pub fn check(scope: &Scope, planned: &Function, layers: &[&Node]) -> Checked {
    let key = |key| layers.iter().rev().find_map(|it| it[key].given()).unwrap_or(&Node::Absent);
    let written = Function {
        interpreter: scope.text(key("interpreter"))?.unwrap_or(Text::literal("python3")),
        path: scope.text(key("path"))?,
        entry: scope.string(key("entry"))?.unwrap_or_default(),
        kwargs: arguments(scope, key("kwargs"))?,
        setup: scope.string(key("setup"))?,
        setup_kwargs: arguments(scope, key("setup_kwargs"))?,
        mutates: key("mutates").flag()?,
        gc: match key("gc").given() {
            Some(written) => Some(written.flag()?),
            // Plans that lack it are of releases that had no such key.
            None => planned.gc.map(|_| true),
        },
        cwd: scope.text(key("cwd"))?,
        env: scope.env(layers)?,
        timeout_ns: scope.timeout(layers)?,
    };
    same("the function", planned, &written)
}

fn arguments(scope: &Scope, written: &Node) -> Checked<BTreeMap<String, Argument>> {
    let argument = |node: &Node| -> Checked<Argument> {
        let Value::String(text) = node.value() else { return Ok(Argument::Value(node.value())) };
        let lone =
            if let [Part::Slot(slot)] = parts(&text)[..] { typed(scope, slot) } else { None };
        Ok(match lone {
            None | Some(Value::String(_)) => Argument::Text(scope.text(node)?.unwrap_or_default()),
            Some(value) => Argument::Value(value),
        })
    };
    written.entries().map(|(name, node)| Ok((name.to_owned(), argument(node)?))).collect()
}

fn typed(scope: &Scope, slot: &str) -> Option<Value> {
    match slot.strip_prefix("case.").and_then(|key| key.split_once('.')) {
        _ if slot == "replica" => Some(Value::Integer(scope.replica)),
        _ if scope.is_template(slot) => None,
        Some((key, field)) => match scope.binding(&format!("case.{key}"))? {
            Value::Table(fields) => fields.get(field).cloned(),
            _ => None,
        },
        None => scope.binding(slot).cloned(),
    }
}
