//! Taking the secrets out of a manifest before anything is made of it.

use std::collections::BTreeSet;

use oneknob_format::privacy::{secrets, urls};

use super::document::{Item, Node};

/// In a regular expression, what looks like a URL's password is more likely a pattern for one.
const PATTERNS: [&str; 6] =
    ["contains", "lacks", "pattern", "ready", "stdout_contains", "stdout_lacks"];

pub fn hide(root: &mut Node, manifest: &[u8]) {
    let Item::Table(sections) = &root.item else { return };
    let mut passed = Vec::new();
    sections.get("pass_env").into_iter().for_each(|names| strings(names, &mut passed));
    secrets::learn_variables(&Vec::from_iter(passed.iter().map(|it| it.to_string())), manifest);

    let (mut all, mut places) = (Vec::new(), Vec::new());
    strings(root, &mut all);
    if let Some(Item::Table(sources)) = sections.get("sources").map(|node| &node.item) {
        sources.values().for_each(|source| strings(source, &mut places));
    }
    let in_urls = all.iter().flat_map(|text| {
        let parts = urls::secret_parts(text, false).into_iter();
        // What stands before a password is a name, which arms may well differ in.
        parts.filter(|part| !text[part.end..].starts_with(':')).map(|part| &text[part])
    });
    let knobs = Knobs {
        secret: in_urls.filter_map(knob_named).collect(),
        locating: places.into_iter().filter_map(knob_named).collect(),
    };
    knobs.hide(root, &mut Vec::new(), manifest);
}

fn strings<'a>(node: &'a Node, found: &mut Vec<&'a str>) {
    match &node.item {
        Item::String(text) => found.push(text),
        Item::List(items) => items.iter().for_each(|item| strings(item, found)),
        Item::Table(table) => table.values().for_each(|value| strings(value, found)),
        _ => {}
    }
}

fn knob_named(text: &str) -> Option<String> {
    Some(text.strip_prefix("{{knob.")?.strip_suffix("}}")?.to_owned())
}

struct Knobs {
    /// Those that stand for a URL's password or token.
    secret: BTreeSet<String>,
    /// Those that stand for a source's whole URL.
    locating: BTreeSet<String>,
}

impl Knobs {
    fn hide(&self, node: &mut Node, path: &mut Vec<String>, manifest: &[u8]) {
        match &mut node.item {
            Item::String(text) => {
                let (Some(section), Some(key)) = (path.first(), path.last()) else { return };
                let is_knob = section == "knobs" || path.len() == 4 && section == "arms";
                let is_own = !text.is_empty() && !text.contains("{{") && !secrets::is_marked(text);
                let is_variable = path.iter().nth_back(1).is_some_and(|table| table == "env");
                let is_secret = is_knob && self.secret.contains(key)
                    || is_variable && secrets::is_value_of_secret(key, text);
                if is_secret && is_own {
                    *text = secrets::mark_of(text, manifest, true);
                } else if is_knob || !PATTERNS.contains(&key.as_str()) {
                    let locates = section == "sources" || is_knob && self.locating.contains(key);
                    *text = secrets::hide(text, manifest, locates);
                }
            }
            Item::List(items) => items.iter_mut().for_each(|item| self.hide(item, path, manifest)),
            Item::Table(table) => {
                for (key, mut value) in std::mem::take(table) {
                    // `compare` names each arm after its command.
                    let name = if *path == ["arms"] {
                        secrets::hide(&key, manifest, false)
                    } else {
                        key.clone()
                    };
                    path.push(key);
                    self.hide(&mut value, path, manifest);
                    path.pop();
                    table.insert(name, value);
                }
            }
            _ => {}
        }
    }
}
