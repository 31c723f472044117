//! The keys that may be written in more than one shape, such as a name or a list.

use oneknob_format::records;
use serde_json::{Value as Json, json};
use toml_edit::Value as Toml;

use super::document::{Item, Node};
use super::problem::{Problems, suggest};
use super::read::{Read, mismatch};
use super::scalar::Duration;
use super::write::{Write, array};

#[derive(Clone, Copy, Debug)]
pub enum Warmup {
    Visits(u64),
    Time(Duration),
}

impl Read for Warmup {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Warmup> {
        match &node.item {
            Item::String(text) if text.parse::<u64>().is_err() => {
                Duration::read(node, name, problems).map(Warmup::Time)
            }
            _ => u64::read(node, name, problems).map(Warmup::Visits),
        }
    }

    fn schema() -> Json {
        json!({ "type": ["integer", "string"] })
    }
}

impl Read for records::Order {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Self> {
        let is_list = |node: &Node| matches!(node.item, Item::List(_));
        match &node.item {
            Item::String(text) if text == "mirrored" => Some(Self::Mirrored),
            Item::String(text) if text == "random" => Some(Self::Random),
            Item::String(text) if text == "all" => Some(Self::All),
            Item::String(text) => {
                let help = suggest(text, "named orders", ["mirrored", "random", "all"]);
                problems.error(node.span, format!("`{text}` is not an order"), help);
                None
            }
            Item::List(rounds) if !rounds.is_empty() && rounds.iter().all(is_list) => {
                Vec::read(node, name, problems).map(Self::Listed)
            }
            _ => {
                let help = "write \"mirrored\", \"all\" or [[\"off\", \"on\"], [\"on\", \"off\"]]";
                mismatch(node, name, "a name or a list of lists", help, problems)
            }
        }
    }

    fn schema() -> Json {
        let round = json!({ "type": "array", "items": { "type": "string" } });
        json!({ "anyOf": [{ "enum": ["mirrored", "random", "all"] }, { "type": "array", "items": round }] })
    }
}

impl Write for Warmup {
    fn write(&self) -> Option<Toml> {
        match self {
            Warmup::Visits(count) => count.write(),
            Warmup::Time(time) => time.write(),
        }
    }
}

impl Write for records::Order {
    fn write(&self) -> Option<Toml> {
        Some(match self {
            Self::Mirrored => "mirrored".into(),
            Self::Random => "random".into(),
            Self::All => "all".into(),
            Self::Listed(rounds) => array(rounds),
        })
    }
}
