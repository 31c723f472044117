//! The Python function that an arm calls on a case.

use std::collections::BTreeMap;

use oneknob_format::records::{Argument, Function, Text, Value};

use super::fill::Filler;
use crate::manifest::{self, Callable, Map, Placeholder, Run, Scalar, Template};

impl Filler<'_> {
    /// `own` is a reference's table, each key of which replaces that of [measure].
    pub fn function(&mut self, layers: &[&Run], own: Option<&manifest::Arm>) -> Function {
        let measure = &self.manifest.measure;
        let giver =
            |key| own.filter(|own| own.keys.has(key)).map_or(&measure.python, |it| &it.python);
        let entry = own.and_then(|own| own.native.entry.as_ref()).or(measure.native.entry.as_ref());
        let name = entry.and_then(|entry| {
            Callable::parse_at(&self.one(Some(entry))?, entry.span, self.problems)
        });
        let mut text = |written: Option<&Template>| self.text(written?);
        let function = Function {
            interpreter: text(giver("interpreter").interpreter.as_ref())
                .unwrap_or(Text::literal("python3")),
            path: text(giver("path").path.as_ref()),
            cwd: text(layers.iter().rev().find_map(|run| run.cwd.as_ref())),
            entry: name.map(|name| name.0).unwrap_or_default(),
            kwargs: self.arguments(&giver("kwargs").kwargs),
            setup: self.one(giver("setup").setup.as_ref()).map(|name| name.0),
            setup_kwargs: self.arguments(&giver("setup_kwargs").setup_kwargs),
            mutates: giver("mutates").mutates,
            gc: Some(giver("gc").gc.unwrap_or(true)),
            env: self.env(layers),
            timeout_ns: self.timeout(layers),
        };
        if !giver("setup").keys.has("setup") {
            let (keys, help) = (&giver("setup_kwargs").keys, "add `setup = \"module:function\"`");
            keys.forbid(&["setup_kwargs"], "an entry with no `setup`", help, self.problems);
        }
        function
    }

    fn arguments(&mut self, written: &Map<manifest::Argument>) -> BTreeMap<String, Argument> {
        let filled = written.iter().filter_map(|(name, argument)| {
            let argument = match &argument.value {
                manifest::Argument::Value(value) => Argument::Value(value.clone()),
                manifest::Argument::Template(template) => {
                    let text = self.text(template)?;
                    self.typed(template).map_or(Argument::Text(text), Argument::Value)
                }
            };
            Some((name.clone(), argument))
        });
        filled.collect()
    }

    /// The value of a placeholder that stands alone, unless that is text.
    fn typed(&mut self, template: &Template) -> Option<Value> {
        let slot = template.whole()?;
        let value = match &slot.value {
            Placeholder::Knob(name) if !self.arms.templates.contains_key(name.as_str()) => {
                self.arms.knob(self.arm, name)?.clone()
            }
            Placeholder::Case { key, field } => {
                self.case_value(slot, key, field.as_deref())?.clone()
            }
            Placeholder::Replica => Value::Integer(self.replica.max(1).into()),
            _ => return None,
        };
        Some(value).filter(|value| !matches!(value, Value::String(_)))
    }
}
