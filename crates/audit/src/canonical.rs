//! That a JSON file holds nothing but what was read from it.
//!
//! A parser passes over an unknown key, and takes one of two that are alike, while a person who opens
//! the file sees them all. Keys may be missing, since a later release knows more of them.

use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// `read` is the parsed file, written out again.
pub fn check(file: &[u8], read: &[u8]) -> Result<(), String> {
    if file == read {
        return Ok(());
    }
    if !file.ends_with(b"}") && !file.ends_with(b"}\n") {
        return Err("it goes on after its end".to_owned());
    }
    let check =
        |read: Value| Within(&read).deserialize(&mut serde_json::Deserializer::from_slice(file));
    serde_json::from_slice(read).and_then(check).map_err(|error| error.to_string())
}

/// Takes JSON that has no more than this value.
struct Within<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for Within<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, file: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Object(_) => file.deserialize_map(self),
            Value::Array(_) => file.deserialize_seq(self),
            read if Value::deserialize(file)? == *read => Ok(()),
            read => Err(Error::custom(format_args!("oneknob would write {read}"))),
        }
    }
}

impl<'de> Visitor<'de> for Within<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("what oneknob writes there")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut read = self.0.as_array().into_iter().flatten();
        read.try_for_each(|item| items.next_element_seed(Within(item)).map(drop))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = BTreeSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            let Some(read) = self.0.get(&key) else {
                return Err(Error::custom(format_args!("the key `{key}` means nothing")));
            };
            if let Some(key) = seen.replace(key) {
                return Err(Error::custom(format_args!("the key `{key}` is repeated")));
            }
            fields.next_value_seed(Within(read))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_be_missing_or_moved_and_never_added_or_repeated() {
        let read = br#"{"a": {"x": 1, "later": null}, "b": [{"y": "z"}], "later": 2}"#;
        for (file, complaint) in [
            ("{\n\"b\":[{\"y\":\"z\"}],\"a\":{\"x\":1}}\n", ""),
            (r#"{"a": {"x": 1, "note": "faster"}}"#, "the key `note` means nothing"),
            (r#"{"a": {"x": 1, "x": 1}}"#, "the key `x` is repeated"),
            (r#"{"a": {"x": 5, "x": 1}}"#, "oneknob would write 1"),
            (r#"{"b": [["z"]]}"#, "invalid type"),
            (r#"{"b": [{"y": "z"}, {}]}"#, "trailing"),
            ("{}\n\n", "it goes on after its end"),
        ] {
            let said = check(file.as_bytes(), read).err().unwrap_or_default();
            assert!(
                said.starts_with(complaint) && said.is_empty() == complaint.is_empty(),
                "{said}"
            );
        }
    }
}
