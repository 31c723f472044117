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

#[derive(Clone)]
pub struct Item {
    pub text: String,
    /// Lines that keep their spacing, such as the end of a log.
    pub details: Vec<String>,
}

impl From<String> for Item {
    fn from(text: String) -> Item {
        Item { text, details: Vec::new() }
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
        matches!(self.label, "commit" | "deviations" | "to settle it")
    }
}
