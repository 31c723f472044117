//! The first place at which a stored plan differs from the one that its manifest gives.
//!
//! A stored plan hides the home directory, the user's name and secrets, and the id of a task is a hash
//! of values that may hold those. So two plans can agree without being equal.

use std::collections::HashMap;
use std::sync::LazyLock;

use oneknob_format::privacy::secrets::{conceal, is_marked, restored, reveal};
use oneknob_format::privacy::without_credentials;
use oneknob_format::records::Plan;
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::masks;
use crate::findings::{Checked, Fault, Trouble};

/// The lists whose order means nothing, and follows from the ids in them.
const UNORDERED: [&str; 2] = [".needs", ".rules"];

pub struct Matcher<'a> {
    manifest: &'a [u8],
    stored: &'a Plan,
    /// For a task of the new plan, its id in the stored one where that is another.
    ids: HashMap<String, String>,
}

impl<'a> Matcher<'a> {
    pub fn new(manifest: &'a [u8], stored: &'a Plan) -> Matcher<'a> {
        Matcher { manifest, stored, ids: HashMap::new() }
    }

    /// Cases and tasks are compared one at a time, so that a large plan is never copied whole.
    pub fn compare(mut self, planned: &Plan) -> Checked {
        let stored = self.stored;
        let ids = planned.tasks.iter().zip(&stored.tasks).map(|(new, old)| (&new.id, &old.id));
        let renamed = ids.filter(|(new, old)| new != old && new.folder() == old.folder());
        self.ids = renamed.map(|(new, old)| (new.to_string(), old.to_string())).collect();
        self.part("", &stored.without_cases_and_tasks(), &planned.without_cases_and_tasks())?;
        self.list("cases", &stored.cases, &planned.cases)?;
        self.list("tasks", &stored.tasks, &planned.tasks)
    }

    fn list<T: PartialEq + Serialize>(&self, path: &str, stored: &[T], planned: &[T]) -> Checked {
        self.part(&format!("the number of {path}"), &stored.len(), &planned.len())?;
        let mut pairs = stored.iter().zip(planned).enumerate().filter(|(_, (old, new))| old != new);
        pairs.try_for_each(|(index, (old, new))| self.part(&format!("{path}.{index}"), old, new))
    }

    pub fn part<T: PartialEq + Serialize>(&self, path: &str, stored: &T, planned: &T) -> Checked {
        if stored == planned {
            return Ok(());
        }
        let mut planned = json!(planned);
        self.use_stored_ids(&mut planned);
        self.value(path, &json!(stored), &planned)
    }

    fn use_stored_ids(&self, value: &mut Json) {
        static ID: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("(sources|steps)/[^/]+/[0-9a-f]{12}").expect("a fixed pattern")
        });
        let stored = |id: &Captures| self.ids.get(&id[0]).map_or(&id[0], |old| old).to_owned();
        match value {
            Json::String(text) => *text = ID.replace_all(text, stored).into_owned(),
            Json::Array(items) => items.iter_mut().for_each(|it| self.use_stored_ids(it)),
            Json::Object(fields) => fields.values_mut().for_each(|it| self.use_stored_ids(it)),
            _ => {}
        }
    }

    fn value(&self, path: &str, stored: &Json, planned: &Json) -> Checked {
        let below = |key: &str| format!("{path}.{key}").trim_start_matches('.').to_owned();
        match (stored, planned) {
            _ if stored == planned => Ok(()),
            (Json::String(old), Json::String(new)) if self.texts_agree(path, old, new) => Ok(()),
            (Json::Array(old), Json::Array(new)) if old.len() == new.len() => {
                let [mut old, mut new] = [old, new].map(Vec::from_iter);
                if UNORDERED.iter().any(|key| path.ends_with(key)) {
                    old.sort_by_cached_key(|it| it.to_string());
                    new.sort_by_cached_key(|it| it.to_string());
                }
                let mut pairs = old.into_iter().zip(new).enumerate();
                pairs.try_for_each(|(at, (old, new))| self.value(&below(&at.to_string()), old, new))
            }
            (Json::Object(old), Json::Object(new)) if old.keys().eq(new.keys()) => {
                old.iter().try_for_each(|(key, old)| self.value(&below(key), old, &new[key]))
            }
            _ => Err(self.difference(path, stored, planned)),
        }
    }

    fn texts_agree(&self, path: &str, stored: &str, planned: &str) -> bool {
        let has_secret = is_marked(stored) || is_marked(planned);
        let is_place = path.contains(".work.source.") || path.starts_with("tools.");
        let lost_credentials =
            is_place || self.stored.overrides.iter().any(|it| it.contains("://"));
        let [stored, planned] = [stored, planned].map(|text| {
            let text = if lost_credentials { without_credentials(text) } else { text.to_owned() };
            // A command doubles each `$`, but not those that a mark hides.
            let whole = || reveal(&restored(&text, self.manifest)).replace('$', "");
            if has_secret { whole() } else { text }
        });
        masks::matches(&planned, &stored)
            || is_place && masks::matches(&masks::with_stand_ins(&stored), &planned)
    }

    fn difference(&self, path: &str, stored: &Json, planned: &Json) -> Trouble {
        const LONGEST: usize = 300;
        let fault = if path.starts_with("arms") { Fault::Knob } else { Fault::Manifest };
        // Only the run knew some secrets for what they are, so the new plan may hold them unmarked.
        if is_marked(&serde_json::to_string(self.stored).unwrap_or_default()) {
            let why = "it is not quoted, since the manifest holds secrets";
            return Trouble::Wrong(fault, format!("`{path}` differs; {why}"));
        }
        let [stored, planned] = [stored, planned].map(|value| {
            let text = conceal(&masks::without_stand_ins(&value.to_string()));
            let more = if text.chars().count() > LONGEST { "..." } else { "" };
            text.chars().take(LONGEST).collect::<String>() + more
        });
        Trouble::Wrong(
            fault,
            format!("`{path}` is {stored} in the plan, and {planned} by the manifest"),
        )
    }
}
