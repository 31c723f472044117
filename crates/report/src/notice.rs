//! The pieces that a report says beside its tables.

use crate::table::Tone;

/// Things of one kind that a reader should not miss. Never empty.
pub struct Notice {
    pub title: &'static str,
    pub tone: Tone,
    pub items: Vec<Item>,
}

impl Notice {
    /// At most `most` lines, the last of which counts what is left out.
    pub fn abridged(&self, most: usize) -> Vec<Item> {
        if self.items.len() <= most {
            return self.items.clone();
        }
        let more = self.items.len() - (most - 1);
        let rest = format!("and {more} more, which the HTML and JSON reports list");
        self.items[..most - 1].iter().cloned().chain([rest.into()]).collect()
    }
}

#[derive(Clone, Default)]
pub struct Item {
    pub text: String,
    /// Lines that keep their spacing, such as the end of a log.
    pub details: Vec<String>,
    /// Its name on a page, if rows lead to it.
    pub anchor: Option<String>,
    /// Items that say the same of other cases or tasks.
    pub alike: Vec<Item>,
}

impl From<String> for Item {
    fn from(text: String) -> Item {
        Item { text, ..Item::default() }
    }
}

pub struct Fact {
    pub label: &'static str,
    pub text: String,
    pub tone: Tone,
}

impl Fact {
    /// Whether a page gives it with the answer, and not with the method.
    pub fn is_leading(&self) -> bool {
        matches!(self.label, "commit" | "deviations") || self.is_advice()
    }

    pub fn is_advice(&self) -> bool {
        self.label == "to settle it"
    }

    /// Whether it says only what holds for nearly every run, and so can wait for `show`.
    pub fn is_routine(&self) -> bool {
        match self.label {
            "resolution" | "method" => true,
            "qualification" => self.tone == Tone::Plain,
            "audit" => self.tone == Tone::Good,
            _ => false,
        }
    }
}
