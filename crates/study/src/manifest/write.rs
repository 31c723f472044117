//! From a [`Manifest`] to TOML that reads as the same manifest, laid out as a person would.

use oneknob_format::records::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value as Toml};

use super::problem::At;
use super::read::Map;
use super::sections::Manifest;

/// Something that a manifest can hold, on its way back into TOML.
pub trait Write {
    /// Whether a list of one is written without its brackets.
    const STANDS_ALONE: bool = false;

    /// `None` if its key is to be left out.
    fn write(&self) -> Option<Toml>;
}

/// Adds a key to a table, unless it has its default value and was never given.
pub fn add_key<T: Write + Default>(table: &mut InlineTable, key: &str, value: &T, is_given: bool) {
    let text = |value: &T| value.write().map(|toml| toml.to_string());
    if is_given || text(value) != text(&T::default()) {
        table.extend(value.write().map(|toml| (key, toml)));
    }
}

pub fn array<T: Write>(items: &[T]) -> Toml {
    Array::from_iter(items.iter().filter_map(T::write)).into()
}

impl<T: Write> Write for Option<T> {
    fn write(&self) -> Option<Toml> {
        self.as_ref()?.write()
    }
}

impl<T: Write> Write for At<T> {
    fn write(&self) -> Option<Toml> {
        self.value.write()
    }
}

impl<T: Write> Write for Vec<T> {
    fn write(&self) -> Option<Toml> {
        match &self[..] {
            [only] if T::STANDS_ALONE => only.write(),
            items => Some(array(items)),
        }
    }
}

impl<T: Write> Write for Map<T> {
    fn write(&self) -> Option<Toml> {
        // The order of the keys names the cases, and the arms of a grid.
        let mut entries = Vec::from_iter(self);
        entries.sort_by_key(|(_, value)| value.span);
        let entries = entries.into_iter().filter_map(|(name, value)| Some((name, value.write()?)));
        Some(InlineTable::from_iter(entries).into())
    }
}

impl Write for Value {
    fn write(&self) -> Option<Toml> {
        Some(match self {
            Value::Bool(flag) => (*flag).into(),
            Value::Integer(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::String(text) => text.into(),
            Value::List(items) => array(items),
            Value::Table(fields) => {
                let fields = fields.iter().filter_map(|(name, value)| Some((name, value.write()?)));
                InlineTable::from_iter(fields).into()
            }
        })
    }
}

/// The tables in which each name has a table of its own, as in `[arms.base]`.
const OF_NAMES: [&str; 6] = ["arms", "buffers", "metrics", "sources", "steps", "tools"];

impl Manifest {
    /// It has none of the comments of a file that it was read from.
    pub fn to_toml(&self) -> String {
        let mut root: Table = self.as_table().into_table();
        for (key, item) in root.iter_mut() {
            *item = match std::mem::take(item).into_table() {
                Ok(mut table) if OF_NAMES.contains(&key.get()) => {
                    table.set_implicit(true);
                    for (_, inner) in table.iter_mut() {
                        *inner =
                            std::mem::take(inner).into_table().map_or_else(|it| it, Item::Table);
                    }
                    Item::Table(table)
                }
                Ok(table) => Item::Table(table),
                Err(other) => {
                    other.into_array_of_tables().map_or_else(|it| it, Item::ArrayOfTables)
                }
            };
        }
        root.fmt();
        DocumentMut::from(root).to_string()
    }

    /// The same, under a comment that names the command which wrote it.
    pub fn written_by(&self, command: &str) -> String {
        let toml = self.to_toml();
        format!("# Written by `oneknob {command}`. Edit it, and give it to `oneknob run`.\n{toml}")
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Arm, Put, Run, escaped};
    use super::*;

    #[test]
    fn a_manifest_is_laid_out_as_a_person_would_write_it() {
        let (mut manifest, mut variant) = (Manifest::default(), Arm::default());
        variant.set.put("k", "\"]\n[x]");
        manifest.arms.put("a", Arm::default());
        manifest.arms.put("b c", variant);
        manifest.measure.run = Run::words([escaped("{{x}}")]);
        let text = manifest.written_by("vs");
        let read: toml::Table = text.parse().unwrap();
        assert_eq!(read["arms"]["b c"]["set"]["k"].as_str(), Some("\"]\n[x]"));
        assert!(text.contains("\n[arms.a]\n\n[arms.\"b c\"]\nset = { k = "), "{text}");
        assert!(text.ends_with("\n[measure]\ncommand = [\"{{{{x}}\"]\n"), "{text}");
    }
}
