//! Changing a TOML file and keeping its look, whether it uses headers, inline tables or dotted keys.

use anyhow::Result;
use oneknob_format::text::without_bom;
use toml_edit::visit::Visit;
use toml_edit::visit_mut::VisitMut;
use toml_edit::{
    Array, DocumentMut, Formatted, InlineTable, Item, Key, KeyMut, Table, TableLike, Value,
};

pub struct Editor {
    document: DocumentMut,
    // toml_edit keeps neither of these.
    bom: String,
    has_crlf: bool,
}

impl Editor {
    pub fn parse(text: &str) -> Result<Editor> {
        let (bom, text) = text.split_at(text.len() - without_bom(text.as_bytes()).len());
        let document = text.replace("\r\n", "\n").parse()?;
        Ok(Editor { document, bom: bom.to_owned(), has_crlf: text.contains("\r\n") })
    }

    pub fn finish(&self) -> String {
        let text = format!("{}{}", self.bom, self.document);
        if self.has_crlf { text.replace('\n', "\r\n") } else { text }
    }

    pub fn keys(&self, table: &[&str]) -> Vec<String> {
        let entries = self.item(table).and_then(Item::as_table_like).map(TableLike::iter);
        entries.into_iter().flatten().map(|(key, _)| key.to_owned()).collect()
    }

    pub fn text(&self, key: &[&str]) -> Option<String> {
        self.texts(key).into_iter().next()
    }

    /// The items of a list, or a lone value.
    pub fn texts(&self, key: &[&str]) -> Vec<String> {
        let text = |value: &Value| match value {
            Value::String(text) => text.value().clone(),
            other => other.clone().decorated("", "").to_string(),
        };
        match self.item(key).and_then(Item::as_value) {
            Some(Value::Array(items)) => items.iter().map(text).collect(),
            value => value.map(text).into_iter().collect(),
        }
    }

    pub fn all_strings(&self) -> Vec<&str> {
        struct Strings<'a>(Vec<&'a str>);
        impl<'a> Visit<'a> for Strings<'a> {
            fn visit_string(&mut self, text: &'a Formatted<String>) {
                self.0.push(text.value());
            }
        }
        let mut strings = Strings(Vec::new());
        strings.visit_document(&self.document);
        strings.0
    }

    pub fn set(&mut self, key: &[&str], text: &str) {
        self.put(key, text.into());
    }

    /// Adds to a list, which may be absent or a lone value.
    pub fn append(&mut self, key: &[&str], text: &str) {
        let list = self.item(key).and_then(Item::as_array).cloned();
        let mut list = list.unwrap_or_else(|| Array::from_iter(self.texts(key)));
        list.push(text);
        self.put(key, list.into());
    }

    /// Adds a comment to the end of the line that holds `key`, after any that is there.
    pub fn comment(&mut self, key: &[&str], comment: &str) {
        let outermost = (1..=key.len()).map(|depth| &key[..depth]);
        let Some(key) =
            outermost.into_iter().find(|key| self.item(key).is_some_and(Item::is_value))
        else {
            return;
        };
        if let Some(value) = self.item_mut(key).and_then(Item::as_value_mut) {
            let old = value.decor().suffix().and_then(|old| old.as_str()).unwrap_or_default();
            let suffix = format!("{} # {comment}", old.trim_end());
            value.decor_mut().set_suffix(suffix);
        }
    }

    /// Replaces the arm that sweeps `knob` with an arm for each name and value. All of its comments
    /// go above the first.
    pub fn replace_sweep(&mut self, arm: &str, knob: &str, variants: &[(String, String)]) {
        let against = self.text(&["arms", arm, "against"]);
        let is_inline = self.item(&["arms"]).is_some_and(Item::is_value);
        let Some(arms) = self.item_mut(&["arms"]).and_then(Item::as_table_like_mut) else { return };
        let (Some(key), Some(old)) = (arms.key(arm).cloned(), arms.remove(arm)) else { return };
        let position = old.as_table().and_then(Table::position);
        let mut comments = comments_of(&key, old);
        for (name, value) in variants {
            let mut table = Table::new();
            table.extend(against.iter().map(|against| ("against", against)));
            table.extend([("set", InlineTable::from_iter([(knob, value)]))]);
            table.set_position(position);
            table.decor_mut().set_prefix(format!("\n{}", std::mem::take(&mut comments)));
            arms.insert(
                name,
                if is_inline { table.into_inline_table().into() } else { table.into() },
            );
        }
        if let Some(rules) = self.item_mut(&["verify"]) {
            SweepInRules { arm, variants }.visit_item_mut(rules);
        }
    }

    fn put(&mut self, key: &[&str], mut value: Value) {
        if let Some(old) = self.item_mut(key).and_then(Item::as_value_mut) {
            *value.decor_mut() = old.decor().clone();
            *old = value;
            return;
        }
        let Some((name, table)) = key.split_last() else { return };
        match self.item_mut(table) {
            Some(Item::Value(Value::InlineTable(table))) => {
                // The space before the closing brace belongs to whichever value is last.
                if let Some((_, last)) = table.iter_mut().last() {
                    last.decor_mut().set_suffix("");
                }
                table.insert(*name, value);
            }
            Some(Item::Table(table)) => drop(table.insert(name, value.into())),
            _ => {}
        }
    }

    fn item(&self, key: &[&str]) -> Option<&Item> {
        key.iter().try_fold(self.document.as_item(), |item, name| item.as_table_like()?.get(name))
    }

    fn item_mut(&mut self, key: &[&str]) -> Option<&mut Item> {
        let root = self.document.as_item_mut();
        key.iter().try_fold(root, |item, name| item.as_table_like_mut()?.get_mut(name))
    }
}

/// Writes a sweep's variants wherever a rule's `arms` has the sweep's name.
struct SweepInRules<'a> {
    arm: &'a str,
    variants: &'a [(String, String)],
}

impl VisitMut for SweepInRules<'_> {
    fn visit_table_like_kv_mut(&mut self, key: KeyMut, item: &mut Item) {
        let Some(value) = item.as_value_mut().filter(|_| key.get() == "arms") else { return };
        let mut list = value.as_array().cloned().unwrap_or_else(|| Array::from_iter([&*value]));
        let Some(at) = list.iter().position(|name| name.as_str() == Some(self.arm)) else { return };
        let mut names = self.variants.iter().map(|(name, _)| name);
        names.next().map(|first| list.replace(at, first));
        list.extend(names);
        if !value.is_array() {
            list.fmt();
            *list.decor_mut() = value.decor().clone();
        }
        *value = list.into();
    }
}

/// Every comment in an entry, each on a line of its own.
fn comments_of(key: &Key, item: Item) -> String {
    let mut alone = DocumentMut::new();
    alone.insert_formatted(key, item);
    let text = alone.to_string();
    text.lines().filter_map(comment_in).flat_map(|comment| [comment, "\n"]).collect()
}

fn comment_in(line: &str) -> Option<&str> {
    let mut quote = None;
    let start = line.find(|c| {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
        quote.is_none() && c == '#'
    });
    Some(&line[start?..])
}
