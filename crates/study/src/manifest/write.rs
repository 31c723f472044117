//! From what a manifest holds to TOML values that read as the same.

use oneknob_format::records::Value;
use toml_edit::{Array, InlineTable, Value as Toml};

use super::problem::At;
use super::read::Map;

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
