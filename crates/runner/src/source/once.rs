//! Values that all threads agree on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

/// A map whose values are made once. Work on one key does not hold up the others.
pub struct OncePerKey<K, V>(Mutex<BTreeMap<K, Arc<Mutex<Option<V>>>>>);

impl<K, V> Default for OncePerKey<K, V> {
    fn default() -> Self {
        OncePerKey(Mutex::default())
    }
}

impl<K: Ord, V: Clone> OncePerKey<K, V> {
    /// The key's value, from `make` if it has none yet. An error is not kept.
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.slot(key);
        let mut value = lock(&slot);
        match &*value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(make()?).clone()),
        }
    }

    /// The key's value, which is `offered` if it had none.
    pub fn first(&self, key: K, offered: V) -> V {
        lock(&self.slot(key)).get_or_insert(offered).clone()
    }

    fn slot(&self, key: K) -> Arc<Mutex<Option<V>>> {
        Arc::clone(lock(&self.0).entry(key).or_default())
    }
}

/// A panic in another thread ends the run anyway, so poison needs no handling of its own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
