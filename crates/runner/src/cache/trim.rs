//! Keeping the cache under its cap, by dropping what was used longest ago.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use walkdir::WalkDir;

use super::carryover::Lease;
use super::{
    BLOBS, CARRYOVERS, Cache, DIRECTORIES, DRAFTS, ENTRIES, Entry, LATEST, OBSOLETE,
    is_own_directory, open_lock, read_record,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub results: usize,
    /// The steps for which compiled dependencies or objects are kept.
    pub carryovers: usize,
    pub bytes: u64,
}

/// The room that a file takes.
fn room(file: &Metadata) -> u64 {
    file.blocks() * 512
}

/// The room that a directory takes, or a file or a link in its place.
fn room_under(path: &Path) -> u64 {
    if !is_own_directory(path) {
        return path.symlink_metadata().map_or(0, |file| room(&file));
    }
    let files = WalkDir::new(path).into_iter().flatten();
    files.filter_map(|file| file.path().symlink_metadata().ok()).map(|file| room(&file)).sum()
}

/// An entry or a carryover.
struct Item {
    path: PathBuf,
    used: SystemTime,
    /// Without an entry's blobs, which it may share.
    bytes: u64,
    is_carryover: bool,
}

impl Cache {
    pub fn exists(&self) -> bool {
        is_own_directory(&self.dir)
    }

    fn list(&self, kind: &str) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
        let dir = Some(self.dir.join(kind)).filter(|dir| self.exists() && is_own_directory(dir));
        let entries = dir.and_then(|dir| fs::read_dir(dir).ok()).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
    }

    fn items(&self) -> Vec<Item> {
        let item = |(path, found): (PathBuf, Metadata), is_carryover| Item {
            used: found.modified().unwrap_or(UNIX_EPOCH),
            bytes: room_under(&path),
            path,
            is_carryover,
        };
        let entries = self.list(ENTRIES).map(|it| item(it, false));
        entries.chain(self.list(CARRYOVERS).map(|it| item(it, true))).collect()
    }

    pub fn usage(&self) -> Usage {
        let items = self.items();
        let files = self.list(BLOBS).chain(self.list(DRAFTS)).map(|(_, file)| room(&file));
        let carryovers = items.iter().filter(|item| item.is_carryover).count();
        let bytes = files.chain(items.iter().map(|item| item.bytes)).sum();
        Usage { results: items.len() - carryovers, carryovers, bytes }
    }

    /// Trims a cache that has outgrown its cap, with some room to spare so that this is seldom.
    pub fn keep_within_cap(&self) -> Result<()> {
        if self.usage().bytes <= self.cap { Ok(()) } else { self.trim(self.cap / 10 * 9) }
    }

    /// Drops what is damaged or left over, and what does not fit in `most` bytes. A carryover
    /// that a build is using stays.
    pub fn trim(&self, most: u64) -> Result<()> {
        let lock = open_lock(&self.dir).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot lock {}", self.dir.display()))?;
        let mut unclaimed: HashMap<PathBuf, u64> =
            self.list(BLOBS).map(|(path, file)| (path, room(&file))).collect();
        let mut items = self.items();
        items.sort_by_key(|item| std::cmp::Reverse(item.used));
        let (mut left, mut doomed) = (most, Vec::new());
        for Item { path, bytes, is_carryover, .. } in items {
            let is_directory = is_own_directory(&path);
            let blobs =
                if is_carryover { is_directory.then(Vec::new) } else { self.blobs_of(&path) };
            let shares = blobs.iter().flatten().filter_map(|blob| unclaimed.get(blob));
            let bytes = bytes + shares.sum::<u64>();
            match blobs.filter(|_| bytes <= left && most > 0) {
                Some(blobs) => {
                    left -= bytes;
                    blobs.iter().for_each(|blob| _ = unclaimed.remove(blob));
                }
                None if is_directory && is_carryover => {
                    Lease::attempt(&path)?.map(Lease::destroy).transpose()?;
                }
                None => doomed.push(path),
            }
        }
        doomed.extend(unclaimed.into_keys().chain(self.list(DRAFTS).map(|(path, _)| path)));
        let misplaced = DIRECTORIES.iter().map(|name| self.dir.join(name));
        doomed.extend(
            misplaced.filter(|dir| !is_own_directory(dir)).chain([self.dir.join(OBSOLETE)]),
        );
        let dangling = self.list(LATEST).map(|(link, _)| link).filter(|link| !link.exists());
        for path in doomed.into_iter().chain(dangling) {
            tree::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    /// Nothing for an entry that could never be taken.
    fn blobs_of(&self, entry: &Path) -> Option<Vec<PathBuf>> {
        let entry: Entry = read_record(entry).ok()??;
        let blobs = entry.blobs(&entry.finished.receipt.id).into_iter();
        let blobs = blobs.map(|(_, blob, _)| self.path(BLOBS, blob.sha256));
        let blobs = std::collections::BTreeSet::from_iter(blobs);
        blobs.iter().all(|blob| blob.is_file()).then(|| Vec::from_iter(blobs))
    }
}
