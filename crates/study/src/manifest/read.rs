//! The typed reader. One declaration of a table gives its struct, its reader, its writer and its schema.

use std::collections::BTreeMap;

use oneknob_format::records::Value;
use serde_json::{Value as Json, json};

use super::document::{Item, Node};
use super::placeholder::Use;
use super::problem::{At, Problems, Span, closest, listing};

/// Something that a manifest can hold.
pub trait Read: Sized {
    /// `name` is what messages call the node. `None` means that a problem was reported.
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self>;

    fn schema() -> Json;

    /// Adds the placeholders in it to `found`.
    fn collect<'a>(&'a self, _found: &mut Vec<&'a Use>) {}

    fn uses(&self) -> Vec<&Use> {
        let mut found = Vec::new();
        self.collect(&mut found);
        found
    }
}

pub fn mismatch<T>(
    node: &Node,
    name: &str,
    wanted: &str,
    help: impl Into<String>,
    problems: &mut Problems,
) -> Option<T> {
    if !matches!(node.item, Item::Invalid) {
        let message = format!("{name} takes {wanted}, not {}", node.item.describe());
        problems.error(node.span, message, help);
    }
    None
}

impl<T: Read> Read for Option<T> {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        Some(T::read(node, name, problems))
    }

    fn schema() -> Json {
        T::schema()
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.iter().for_each(|value| value.collect(found));
    }
}

impl<T: Read> Read for At<T> {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        Some(At { value: T::read(node, name, problems)?, span: node.span })
    }

    fn schema() -> Json {
        T::schema()
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.value.collect(found);
    }
}

/// One value may stand for a list of one.
impl<T: Read> Read for Vec<T> {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        let nodes = match &node.item {
            Item::List(nodes) => nodes,
            _ => std::slice::from_ref(node),
        };
        Some(nodes.iter().filter_map(|node| T::read(node, name, problems)).collect())
    }

    fn schema() -> Json {
        json!({ "anyOf": [{ "type": "array", "items": T::schema() }, T::schema()] })
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.iter().for_each(|value| value.collect(found));
    }
}

/// A table whose keys are the user's. Each span is that of the key.
pub type Map<T> = BTreeMap<String, At<T>>;

impl<T: Read> Read for Map<T> {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        let entries = table(node, name, problems)?.iter().filter_map(|(key, node)| {
            let value = T::read(node, &format!("`{key}`"), problems)?;
            Some((key.clone(), At { value, span: node.key }))
        });
        Some(entries.collect())
    }

    fn schema() -> Json {
        json!({ "type": "object", "additionalProperties": T::schema() })
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.values().for_each(|value| value.collect(found));
    }
}

fn table<'a>(
    node: &'a Node,
    name: &str,
    problems: &mut Problems,
) -> Option<&'a BTreeMap<String, Node>> {
    let help = match &node.item {
        Item::Table(table) => return Some(table),
        Item::List(_) => "write `[name]` with single brackets; only `cases` and `verify` repeat",
        _ => "write `{ key = value }`, or a `[table]` with its keys below it",
    };
    mismatch(node, name, "a table", help, problems)
}

/// The value of a knob or case. A faulty one is kept as text, so that its name stays known.
impl Read for Value {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        Some(match &node.item {
            Item::String(text) => Value::String(text.clone()),
            Item::Integer(number, typed) => {
                as_typed(Value::Integer(*number), typed, node, problems)
            }
            Item::Float(number, typed) => as_typed(Value::Float(*number), typed, node, problems),
            Item::Bool(value) => Value::Bool(*value),
            Item::List(_) => Value::List(Vec::read(node, name, problems)?),
            Item::Table(_) => {
                let fields = Map::<Value>::read(node, name, problems)?;
                Value::Table(fields.into_iter().map(|(key, at)| (key, at.value)).collect())
            }
            Item::Date(_) | Item::Invalid => {
                let wanted = "a string, number, boolean or list";
                mismatch::<()>(node, name, wanted, "put it in quotes", problems);
                Value::String(format!("{:?}", node.span))
            }
        })
    }

    fn schema() -> Json {
        json!({ "type": ["string", "number", "boolean", "array", "object"] })
    }
}

/// A revision such as `1.10` or `1234e56` must not turn into another by being read as a number.
fn as_typed(number: Value, typed: &str, node: &Node, problems: &mut Problems) -> Value {
    let printed = number.to_string();
    if printed != typed && matches!(node.span, Span::Flag(_)) {
        return Value::String(typed.to_owned());
    }
    if typed.strip_suffix('0') == Some(&printed) && !typed.starts_with("0.") {
        let message = format!("`{typed}` is a number, and is filled in as `{printed}`");
        problems.warn(node.span, message, "if it is meant as text, put it in quotes");
    }
    number
}

/// The keys that a table was given, whether or not their values were any good.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    /// The table's name or header.
    pub span: Span,
    given: Vec<(&'static str, Span)>,
    /// It also had a key that could not be made out.
    pub had_unknown: bool,
}

impl Keys {
    pub fn find(&self, key: &str) -> Option<Span> {
        self.given.iter().find(|(given, _)| *given == key).map(|(_, span)| *span)
    }

    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// Where `key` stands, or else the table.
    pub fn span_of(&self, key: &str) -> Span {
        self.find(key).unwrap_or(self.span)
    }

    /// Those of `keys` that were given.
    pub fn among(&self, keys: &[&'static str]) -> Vec<&'static str> {
        keys.iter().copied().filter(|key| self.has(key)).collect()
    }

    /// Reports each of `keys` that was given, since it does not apply to `what`.
    pub fn forbid(&self, keys: &[&'static str], what: &str, help: &str, problems: &mut Problems) {
        for key in self.among(keys) {
            problems.error(self.span_of(key), format!("`{key}` does not apply to {what}"), help);
        }
    }
}

/// A table's nodes under the keys that were meant.
pub struct Fields<'a> {
    span: Span,
    nodes: Vec<(&'static str, &'a Node)>,
    had_unknown: bool,
}

impl<'a> Fields<'a> {
    /// Reports unknown keys. A misspelt one is then read as what was meant, which spares the user
    /// a second error about the key that it left missing.
    pub fn of(
        node: &'a Node,
        name: &str,
        known: &[&'static str],
        problems: &mut Problems,
    ) -> Option<Fields<'a>> {
        let table = table(node, name, problems)?;
        let mut nodes = Vec::new();
        for (key, node) in table {
            if let Some(key) = known.iter().find(|known| *known == key) {
                nodes.push((*key, node));
                continue;
            }
            let home = problems.home_of.and_then(|home_of| home_of(key));
            let meant = closest(key, known.iter().copied()).filter(|_| home.is_none());
            let help = match (meant, home) {
                (Some(meant), _) => format!("did you mean `{meant}`?"),
                (_, Some(home)) => format!("`{key}` belongs {home}"),
                _ => format!("the keys here are {}", listing(known.iter().copied())),
            };
            problems.error(node.key, format!("unknown key `{key}` in {name}"), help);
            let slip = |meant: &&str| strsim::osa_distance(key, meant) <= 2;
            let stand_in = meant.filter(|meant| slip(meant) && !table.contains_key(*meant));
            nodes.extend(stand_in.map(|meant| (meant, node)));
        }
        Some(Fields { span: node.key, had_unknown: nodes.len() < table.len(), nodes })
    }

    pub fn keys(&self) -> Keys {
        let given = self.nodes.iter().map(|(key, node)| (*key, node.key));
        Keys { span: self.span, given: given.collect(), had_unknown: self.had_unknown }
    }

    pub fn read<T: Read + Default>(&self, key: &str, problems: &mut Problems) -> T {
        let node = self.nodes.iter().find(|(given, _)| *given == key);
        node.and_then(|(_, node)| T::read(node, &format!("`{key}`"), problems)).unwrap_or_default()
    }
}

/// Declares a table. Each field is a key, and its doc comment is its description in the schema.
/// The sections after `with` lend it their keys too.
macro_rules! section {
    (
        $(#[doc = $about:literal])*
        $name:ident $(with $($part:ident: $section:ident),+)? {
            $($(#[doc = $doc:literal])+ $key:ident: $kind:ty,)*
        }
    ) => {
        $(#[doc = $about])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            pub keys: Keys,
            $($(pub $part: $section,)+)?
            $($(#[doc = $doc])+ pub $key: $kind,)*
        }

        impl $name {
            pub(super) const KEYS: &[&str] = &[$(stringify!($key)),*];

            pub(super) fn from_fields(fields: &Fields, problems: &mut Problems) -> $name {
                $name {
                    keys: fields.keys(),
                    $($($part: $section::from_fields(fields, problems),)+)?
                    $($key: fields.read(stringify!($key), problems),)*
                }
            }

            pub(super) fn as_table(&self) -> toml_edit::InlineTable {
                let mut table = toml_edit::InlineTable::new();
                $($(table.extend(self.$part.as_table());)+)?
                $(add_key(&mut table, stringify!($key), &self.$key, self.keys.has(stringify!($key)));)*
                table
            }

            pub(super) fn properties() -> Vec<(&'static str, Json)> {
                let own = vec![$((stringify!($key), described::<$kind>(concat!($($doc),+)))),*];
                [own $($(, $section::properties())+)?].concat()
            }
        }

        impl Write for $name {
            fn write(&self) -> Option<toml_edit::Value> {
                Some(self.as_table().into())
            }
        }

        impl Read for $name {
            fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<$name> {
                let known = [$($($section::KEYS,)+)? $name::KEYS].concat();
                let fields = Fields::of(node, name, &known, problems)?;
                Some($name::from_fields(&fields, problems))
            }

            fn schema() -> Json {
                let properties = Json::from_iter($name::properties());
                json!({ "type": "object", "properties": properties, "additionalProperties": false })
            }

            fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
                $($(self.$part.collect(found);)+)?
                $(Read::collect(&self.$key, found);)*
            }
        }
    };
}
pub(super) use section;

pub fn described<T: Read>(doc: &str) -> Json {
    let mut schema = T::schema();
    schema["description"] = doc.trim().into();
    schema
}
