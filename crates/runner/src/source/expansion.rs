//! What a tar may expand to, counted from its headers before any of it is written.

use std::collections::HashMap;

use oneknob_format::records::Expansion;
use oneknob_format::text::quantity;

/// By default a tar may expand to this, or to so many times its own size if that is more.
pub const BYTES: u64 = 2 << 30;
const RATIO: u64 = 100;
const ENTRIES: u64 = 500_000;
/// Names are held in memory, so a long one counts as an entry for each so many bytes.
const NAME_BYTES: usize = 256;

/// A limit that a tar is over. The caller knows the flag or key that raises it.
#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("it expands to more than the limit of {}", quantity(*.0 as f64, "bytes"))]
    Bytes(u64),
    #[error("it expands to more than the limit of {0} files, links and directories")]
    Entries(u64),
}

pub struct Tally {
    most_bytes: u64,
    most_entries: u64,
    bytes: u64,
    entries: u64,
    /// Of each path so far, since a hard link may become a copy.
    sizes: HashMap<String, u64>,
}

impl Tally {
    /// For a tar that takes `packed` bytes as it is.
    pub fn new(limits: Expansion, packed: u64) -> Tally {
        Tally {
            most_bytes: limits.max_size.unwrap_or(BYTES.max(packed.saturating_mul(RATIO))),
            most_entries: limits.max_entries.unwrap_or(ENTRIES),
            bytes: 0,
            entries: 0,
            sizes: HashMap::new(),
        }
    }

    /// Counts an entry and the directories that it implies, but not yet its bytes. A sparse file's `size` has its holes.
    pub fn add(&mut self, path: &str, target: &[u8], size: u64) -> Result<(), TooLarge> {
        for parent in path.rmatch_indices('/').map(|(end, _)| &path[..end]) {
            if self.sizes.contains_key(parent) {
                break;
            }
            self.sizes.insert(parent.to_owned(), 0);
            self.name(parent.len())?;
        }
        self.name(path.len() + target.len())?;
        self.sizes.insert(path.to_owned(), size);
        Ok(())
    }

    pub fn spend(&mut self, bytes: u64) -> Result<(), TooLarge> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.most_bytes { Err(TooLarge::Bytes(self.most_bytes)) } else { Ok(()) }
    }

    pub fn size_of(&self, path: &str) -> u64 {
        self.sizes.get(path).copied().unwrap_or(0)
    }

    pub fn bytes_left(&self) -> u64 {
        self.most_bytes.saturating_sub(self.bytes)
    }

    fn name(&mut self, length: usize) -> Result<(), TooLarge> {
        self.entries += 1 + (length / NAME_BYTES) as u64;
        match self.entries > self.most_entries {
            true => Err(TooLarge::Entries(self.most_entries)),
            false => Ok(()),
        }
    }
}
