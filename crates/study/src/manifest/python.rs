//! The keys of the kind `python`.

use oneknob_format::records::Value;
use serde_json::{Value as Json, json};

use super::document::{Item, Node};
use super::placeholder::Use;
use super::problem::Problems;
use super::read::{Fields, Keys, Map, Read, described, section};
use super::scalar::Scalar;
use super::template::{Template, Varying};
use super::write::{Write, add_key};

section! {
    /// With `entry`, the keys that name a Python function.
    Python {
        /// python: the directory that comes first on `sys.path`.
        path: Option<Template>,
        /// python: a name on PATH, a program or a virtual environment. Default: python3.
        interpreter: Option<Template>,
        /// python: keyword arguments of the entry. A lone placeholder keeps its value's type.
        kwargs: Map<Argument>,
        /// python: an untimed `module:function` that makes the entry's inputs from the case's keys.
        setup: Option<Varying<Callable>>,
        /// python: further keyword arguments of `setup`.
        setup_kwargs: Map<Argument>,
        /// python: the entry may change its inputs, so `setup` makes them anew for each call.
        mutates: bool,
        /// python: whether the garbage collector stays on while calls are timed. Default: true.
        gc: Option<bool>,
    }
}

#[derive(Clone, Debug)]
pub enum Argument {
    Value(Value),
    Template(Template),
}

impl Read for Argument {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Argument> {
        if let Item::String(_) = node.item {
            return Template::read(node, name, problems).map(Argument::Template);
        }
        let value = Value::read(node, name, problems)?;
        if holds_placeholder(&value) {
            let help = "make the whole of it a knob, or give the placeholder a keyword of its own";
            problems.error(node.span, "a list or table here takes no placeholder", help);
        }
        Some(Argument::Value(value))
    }

    fn schema() -> Json {
        Value::schema()
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        if let Argument::Template(template) = self {
            template.collect(found);
        }
    }
}

impl Write for Argument {
    fn write(&self) -> Option<toml_edit::Value> {
        match self {
            Argument::Value(value) => value.write(),
            Argument::Template(template) => template.write(),
        }
    }
}

fn holds_placeholder(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("{{"),
        Value::List(items) => items.iter().any(holds_placeholder),
        Value::Table(fields) => fields.values().any(holds_placeholder),
        _ => false,
    }
}

/// `module:function`, each of which may have dots in it.
#[derive(Clone, Debug)]
pub struct Callable(pub String);

impl Scalar for Callable {
    const WHAT: &str = "a Python function";

    fn parse(text: &str) -> Result<Callable, String> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
        };
        let is_dotted = |names: &str| names.split('.').all(is_name);
        let (module, function) = text.split_once(':').unwrap_or((text, ""));
        match module.strip_suffix(".py").filter(|_| is_dotted(function)) {
            Some(file) => {
                let module = file.trim_start_matches("./").replace('/', ".");
                Err(format!("name the module and not its file, as in `{module}:{function}`"))
            }
            None if is_dotted(module) && is_dotted(function) => Ok(Callable(text.to_owned())),
            None => Err("write `module:function`, as in `kernels:softmax`".to_owned()),
        }
    }
}
