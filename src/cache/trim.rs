//! Keeping the cache under its cap, by dropping what was used longest ago.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::warm::Lease;
use super::{BLOBS, Cache, DRAFTS, ENTRIES, Entry, LATEST, WARM, read_record, warm};
use crate::cohort::tree;
use crate::sorting::Sorting;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub results: usize,
    /// The directories of incremental builds.
    pub warm: usize,
    pub bytes: u64,
}

/// The room that a file takes.
pub(super) fn room(file: &Metadata) -> u64 {
    file.blocks() * 512
}

/// An entry or a warm directory.
struct Item {
    path: PathBuf,
    used: SystemTime,
    /// Without an entry's blobs, which it may share.
    bytes: u64,
    is_warm: bool,
}

impl Cache {
    fn list(&self, kind: &str) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
        let entries = fs::read_dir(self.dir.join(kind)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
    }

    fn items(&self) -> Vec<Item> {
        let item = |(path, found): (PathBuf, Metadata), is_warm| Item {
            used: found.modified().unwrap_or(UNIX_EPOCH),
            bytes: if is_warm { warm::bytes(&path) } else { room(&found) },
            path,
            is_warm,
        };
        let entries = self.list(ENTRIES).map(|it| item(it, false));
        entries.chain(self.list(WARM).map(|it| item(it, true))).collect()
    }

    pub fn usage(&self) -> Usage {
        let items = self.items();
        let files = self.list(BLOBS).chain(self.list(DRAFTS)).map(|(_, file)| room(&file));
        let warm = items.iter().filter(|item| item.is_warm).count();
        let bytes = files.chain(items.iter().map(|item| item.bytes)).sum();
        Usage { results: items.len() - warm, warm, bytes }
    }

    /// Trims a cache that has outgrown its cap, with some room to spare so that this is seldom.
    pub fn keep_within_cap(&self) -> Result<()> {
        if self.usage().bytes <= self.cap { Ok(()) } else { self.trim(self.cap / 10 * 9) }
    }

    /// Drops what is damaged or left over, and what does not fit in `most` bytes. A warm directory
    /// that a build is using stays.
    pub fn trim(&self, most: u64) -> Result<()> {
        let lock = self.lock().and_then(|file| file.lock().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot lock {}", self.dir.display()))?;
        let mut unclaimed: HashMap<PathBuf, u64> =
            self.list(BLOBS).map(|(path, file)| (path, room(&file))).collect();
        let mut items = self.items();
        items.order_by_key(|item| std::cmp::Reverse(item.used));
        let (mut left, mut doomed) = (most, Vec::new());
        for Item { path, bytes, is_warm, .. } in items {
            let blobs = if is_warm { Some(Vec::new()) } else { self.blobs_of(&path) };
            let shares = blobs.iter().flatten().filter_map(|blob| unclaimed.get(blob));
            let bytes = bytes + shares.sum::<u64>();
            match blobs.filter(|_| bytes <= left && most > 0) {
                Some(blobs) => {
                    left -= bytes;
                    blobs.iter().for_each(|blob| _ = unclaimed.remove(blob));
                }
                None if path.is_dir() && is_warm => {
                    Lease::attempt(&path)?.map(Lease::destroy).transpose()?;
                }
                None => doomed.push(path),
            }
        }
        doomed.extend(unclaimed.into_keys().chain(self.list(DRAFTS).map(|(path, _)| path)));
        let dangling = self.list(LATEST).map(|(link, _)| link).filter(|link| !link.exists());
        for path in doomed.into_iter().chain(dangling) {
            tree::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    /// Nothing for an entry that could never be taken.
    fn blobs_of(&self, entry: &std::path::Path) -> Option<Vec<PathBuf>> {
        let entry: Entry = read_record(entry).ok()??;
        let blobs = entry.blobs(&entry.finished.receipt.id).into_iter();
        let blobs = blobs.map(|(_, blob, _)| self.path(BLOBS, blob.sha256));
        let blobs = std::collections::BTreeSet::from_iter(blobs);
        blobs.iter().all(|blob| blob.is_file()).then(|| Vec::from_iter(blobs))
    }
}
