//! A manifest that a command writes: typed data, serialised as a person would lay it out.
//!
//! Fields that take placeholders are manifest text. What a user typed goes through [`literal`].

use std::path::Path;

use serde::{Serialize, Serializer};

use crate::cohort::format::{Device, Explains, Format, Kind};
use crate::privacy::{mask, replace_home};

/// Text that stands for itself in a manifest, with the home directory as a placeholder.
pub fn literal(text: &str) -> String {
    replace_home(&unexpanded(text), "{{home}}")
}

/// The same for the keys that take no `{{home}}`.
pub fn unexpanded(text: &str) -> String {
    text.replace("{{", "{{{{")
}

/// A table that keeps the order in which it was filled.
#[derive(Clone)]
pub struct Table<T>(Vec<(String, T)>);

impl<T> Table<T> {
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn insert(&mut self, name: impl Into<String>, value: T) {
        self.0.push((name.into(), value));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| known == name)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(Vec::new())
    }
}

impl<T, const N: usize> From<[(&str, T); N]> for Table<T> {
    fn from(entries: [(&str, T); N]) -> Self {
        Table(entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// The keys are those of `docs/manifest.md`. What is empty or false is left out.
#[derive(Clone, Default, Serialize)]
pub struct Draft {
    pub name: String,
    pub question: Option<String>,
    pub caveats: Vec<String>,
    pub left_out: Vec<String>,
    pub pass_env: Vec<String>,
    pub templates: Vec<String>,
    pub explains: Option<Explains>,
    pub env: Table<String>,
    pub sources: Table<Source>,
    pub tools: Table<Tool>,
    pub knobs: Table<toml::Value>,
    #[serde(skip_serializing_if = "Table::is_empty")]
    pub arms: Table<Arm>,
    pub cases: Table<Vec<toml::Value>>,
    pub steps: Table<Step>,
    pub measure: Measure,
    pub metrics: Table<Metric>,
    pub verify: Vec<Rule>,
    pub replay: Replay,
    pub analysis: Analysis,
}

#[derive(Clone, Default, Serialize)]
pub struct Source {
    pub path: Option<String>,
    pub git: Option<String>,
    pub rev: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Tool {
    pub path: String,
}

#[derive(Clone, Default, Serialize)]
pub struct Arm {
    pub control: bool,
    pub against: Option<String>,
    pub set: Table<toml::Value>,
    pub sweep: Table<Vec<String>>,
    pub grid: Table<Vec<String>>,
}

/// A command's words, or else its script.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Run {
    pub command: Vec<String>,
    pub shell: Option<String>,
}

impl Run {
    pub fn words(command: Vec<String>) -> Run {
        Run { command, shell: None }
    }

    pub fn script(shell: String) -> Run {
        Run { command: Vec::new(), shell: Some(shell) }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Step {
    pub source: Option<String>,
    #[serde(flatten)]
    pub run: Run,
    pub cwd: Option<String>,
    pub outputs: Vec<String>,
    pub scratch: Vec<String>,
    pub incremental: Vec<String>,
    pub relink: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Measure {
    pub kind: Option<Kind>,
    pub format: Option<Format>,
    pub metrics: Vec<String>,
    pub boundary: Option<String>,
    #[serde(flatten)]
    pub run: Run,
    pub cwd: Option<String>,
    pub prepare: Option<Run>,
    pub conclude: Option<Run>,
    pub discard_stdout: bool,
    pub stdin: Option<String>,
    pub exit_codes: Option<toml::Value>,
    pub interpreter: Option<String>,
    pub entry: Option<String>,
    pub kwargs: Table<String>,
    pub setup: Option<String>,
    pub mutates: bool,
    pub device: Option<Device>,
    pub env: Table<String>,
}

#[derive(Clone, Serialize)]
pub struct Metric {
    pub unit: &'static str,
    pub exact: bool,
}

#[derive(Clone, Serialize)]
pub struct Rule {
    pub output: String,
    pub warn: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Replay {
    pub stop: Option<&'static str>,
    pub replicas: Option<u32>,
    pub order: Option<&'static str>,
    pub rounds: Option<u32>,
    pub min_rounds: Option<u32>,
    pub budget: Option<String>,
    pub max_rounds: Option<u32>,
    pub warmup: Option<u32>,
}

#[derive(Clone, Default, Serialize)]
pub struct Analysis {
    pub confidence: Option<f64>,
    pub margin: Option<String>,
    pub fail_beyond: Option<String>,
    pub undecided: Option<&'static str>,
    pub same_output: Option<bool>,
}

impl Draft {
    /// Makes the paths under `top` start at `dir`, which lies under it too, so that they hold in any clone.
    pub fn localise(&mut self, top: &Path, dir: &Path) {
        let up = "../".repeat(dir.strip_prefix(top).map_or(0, |dir| dir.iter().count()));
        let top = mask(&top.to_string_lossy());
        let sources =
            self.sources.values_mut().flat_map(|it| it.path.iter_mut().chain(&mut it.git));
        for path in sources.chain(self.tools.values_mut().map(|tool| &mut tool.path)) {
            if let Ok(rest) = Path::new(path).strip_prefix(&top) {
                let relative = format!("{up}{}", rest.display());
                *path = if relative.is_empty() {
                    ".".into()
                } else {
                    relative.trim_end_matches('/').into()
                };
            }
        }
    }

    /// The manifest under a comment that names the command which wrote it.
    pub fn text(&self, writer: &str) -> String {
        let written = toml::to_string(self).expect("a draft holds only what TOML can");
        let mut document: toml_edit::DocumentMut = written.parse().expect("it was just written");
        tidy(document.as_table_mut(), &[]);
        let body = document.to_string();
        format!("# Written by `oneknob {writer}`. Edit it, and give it to `oneknob run`.\n{body}")
    }
}

/// A draft's text with each `KEY=VALUE` of `--set` written in. The manifest's reader has accepted them.
pub fn with_settings(text: &str, settings: &[String]) -> String {
    use toml_edit::{Item, Key, Value};
    let mut document: toml_edit::DocumentMut = text.parse().expect("a draft is TOML");
    for setting in settings {
        let split = |(at, _)| Some((Key::parse(&setting[..at]).ok()?, &setting[at + 1..]));
        let Some((keys, typed)) = setting.match_indices('=').find_map(split) else { continue };
        let mut item = document.as_item_mut();
        for key in keys.iter().map(Key::get) {
            item = match (item.is_array() || item.is_array_of_tables(), key.parse::<usize>()) {
                (true, Ok(index)) => &mut item[index],
                (true, Err(_)) => &mut item[0][key],
                (false, _) => &mut item[key],
            };
        }
        let is_filled_in = matches!(keys[0].get(), "knobs" | "cases")
            || keys.len() == 4 && keys[0].get() == "arms";
        let stays_text = |value: &Value| match value {
            Value::Datetime(_) => true,
            // A revision such as `1.10` must not become 1.1.
            Value::Integer(number) if is_filled_in => number.value().to_string() != typed,
            Value::Float(number) if is_filled_in => format!("{:?}", number.value()) != typed,
            // A key that takes text, as in `sources.app.rev=1234`.
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => {
                !is_filled_in && item.is_str()
            }
            _ => false,
        };
        let value = typed.parse().ok().filter(|value| !stays_text(value));
        *item = Item::Value(value.unwrap_or_else(|| typed.into()));
    }
    document.to_string()
}

/// Drops what says nothing, and puts small tables on one line.
fn tidy(table: &mut toml_edit::Table, path: &[&str]) {
    use toml_edit::{Item, Value};
    table.retain(|key, item| {
        let path = [path, &[key]].concat();
        if let Item::ArrayOfTables(tables) = item {
            tables.iter_mut().for_each(|table| tidy(table, &path));
        }
        match item {
            Item::Table(inner) => {
                tidy(inner, &path);
                // The baseline is the arm that declares nothing.
                let stays = !inner.is_empty() || matches!(path[..], ["arms", _]);
                inner.set_implicit(matches!(
                    path[..],
                    ["arms" | "sources" | "tools" | "steps" | "metrics"]
                ));
                if matches!(path[..], ["arms", _, "set" | "sweep" | "grid"] | ["measure", _]) {
                    item.make_value();
                }
                stays
            }
            Item::Value(Value::Array(list)) => !list.is_empty(),
            Item::Value(Value::Boolean(flag)) => *flag.value(),
            _ => true,
        }
    });
    table.fmt();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_reads_as_a_person_would_write_it() {
        let set = Table::from([("k", "\"]\n[x]".into())]);
        let draft = Draft {
            name: "n".into(),
            knobs: [("k", "a".into())].into(),
            arms: [("z", Arm::default()), ("a b", Arm { set, ..Arm::default() })].into(),
            measure: Measure { run: Run::words(vec![literal("{{x}}")]), ..Measure::default() },
            ..Draft::default()
        };
        let text = draft.text("vs");
        let read: toml::Table = text.parse().unwrap();
        assert_eq!(read["arms"]["a b"]["set"]["k"].as_str(), Some("\"]\n[x]"));
        assert!(text.contains("\n\n[arms.z]\n\n[arms.\"a b\"]\nset = { k = "), "{text}");
        assert!(text.ends_with("\n[measure]\ncommand = [\"{{{{x}}\"]\n"), "{text}");
    }
}
