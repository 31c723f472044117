//! Containers with no spare room, for what a large study has once in each task or case.

use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};


/// Text that takes 16 bytes, and no allocation if it has fewer.
pub type Name = ecow::EcoString;

/// A small map, sorted by key. A `BTreeMap` takes room for eleven entries even if it holds one.
/// Adding a key is quick only at the end, so a large one is made by `collect`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named<V>(Vec<(Name, V)>);

impl<V> Named<V> {
    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| key.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&V> {
        self.find(name).ok().map(|index| &self.0[index].1)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        self.find(name).ok().map(|index| &mut self.0[index].1)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.find(name).is_ok()
    }

    /// The value of `name`, which starts as the default.
    pub fn entry(&mut self, name: &str) -> &mut V
    where
        V: Default,
    {
        let index = self.find(name).unwrap_or_else(|index| self.add(index, name, V::default()));
        &mut self.0[index].1
    }

    pub fn insert(&mut self, name: &str, value: V) {
        match self.find(name) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => _ = self.add(index, name, value),
        }
    }

    fn add(&mut self, index: usize, name: &str, value: V) -> usize {
        if self.0.len() < 4 {
            self.0.reserve_exact(1);
        }
        self.0.insert(index, (name.into(), value));
        index
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> + Clone {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(key, _)| keep(key));
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<V> Default for Named<V> {
    fn default() -> Self {
        Named(Vec::new())
    }
}

/// Of two values with one key, the later stays.
impl<K: Into<Name>, V> FromIterator<(K, V)> for Named<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Named::of(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<V> Named<V> {
    fn of(mut entries: Vec<(Name, V)>) -> Self {
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Named(fitted(entries))
    }
}

impl<'a, V> IntoIterator for &'a Named<V> {
    type Item = (&'a str, &'a V);
    type IntoIter =
        std::iter::Map<std::slice::Iter<'a, (Name, V)>, fn(&'a (Name, V)) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<V: Serialize> Serialize for Named<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Named<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(Vec<(Name, V)>);
        impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
            type Value = Named<V>;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Named<V>, A::Error> {
                while let Some(entry) = map.next_entry()? {
                    self.0.push(entry);
                }
                Ok(Named::of(self.0))
            }
        }
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

/// Reads a list. Left to grow, it would have room for four items at least.
pub fn exact<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    Vec::deserialize(list).map(fitted)
}

/// A short list moves, since shrinking it in place would leave a gap too small for most uses.
pub fn fitted<T>(mut list: Vec<T>) -> Vec<T> {
    if list.len() == list.capacity() || list.len() > 16 {
        return list;
    }
    let mut fitted = Vec::with_capacity(list.len());
    fitted.append(&mut list);
    fitted
}

/// The last few lists that differed, so that equal ones are stored once.
pub struct Shelf<T>(Vec<Arc<[T]>>);

impl<T: PartialEq> Shelf<T> {
    const ROOM: usize = 24;

    pub fn new() -> Self {
        Shelf(Vec::new())
    }

    pub fn share(&mut self, list: &mut Arc<[T]>) {
        match self.0.iter().rfind(|known| known[..] == list[..]) {
            Some(known) => *list = known.clone(),
            None => {
                self.0.drain(..self.0.len().saturating_sub(Self::ROOM - 1));
                self.0.push(list.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_map_is_read_and_written_as_a_btree_map_is() {
        let text = r#"{"b": 1, "a name of more than fifteen bytes": 2, "b": 3, "A": 4}"#;
        let mut ours: Named<u8> = serde_json::from_str(text).unwrap();
        let mut theirs: BTreeMap<String, u8> = serde_json::from_str(text).unwrap();
        for name in ["b", "aa", "c", ""] {
            *ours.entry(name) += 1;
            *theirs.entry(name.into()).or_default() += 1;
        }
        assert_eq!(serde_json::to_string(&ours).unwrap(), serde_json::to_string(&theirs).unwrap());
    }
}
