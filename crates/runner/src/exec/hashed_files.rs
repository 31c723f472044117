//! What a file outside the cohort holds, without reading it again while it is plainly untouched.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oneknob_format::records::{Digest, hash_file};
use serde::{Deserialize, Serialize};

/// The coarsest step of any file system's times.
pub const TICK: Duration = Duration::from_secs(2);

/// What any write to a file changes. A program can put its `mtime` back, but not its `ctime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    pub bytes: u64,
    ctime_ns: u64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        let ctime_ns = file.ctime().max(0) as u64 * 1_000_000_000 + file.ctime_nsec() as u64;
        Stamp { inode: file.ino(), bytes: file.len(), ctime_ns }
    }

    pub fn changed(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.ctime_ns)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HashedFile {
    /// Of a file's bytes, or of a directory's names. Nothing if there is neither to read.
    pub sha256: Option<Digest>,
    /// Absent if the file was so new that a further write might not have changed it.
    stamp: Option<Stamp>,
}

#[derive(Default)]
pub struct HashedFiles(Mutex<HashMap<PathBuf, HashedFile>>);

impl HashedFiles {
    fn known(&self) -> MutexGuard<'_, HashMap<PathBuf, HashedFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is at `path` now. `before` is what an earlier run saw there.
    pub fn look(&self, path: &Path, before: Option<HashedFile>) -> HashedFile {
        let Ok(found) = path.metadata() else { return HashedFile::default() };
        let stamp = Stamp::of(&found);
        let mut earlier = self.known().get(path).copied().into_iter().chain(before);
        let hashed = earlier.find(|it| it.stamp == Some(stamp)).unwrap_or_else(|| {
            let is_settled = stamp.changed().elapsed().is_ok_and(|age| age > TICK);
            HashedFile { sha256: contents(path, &found), stamp: is_settled.then_some(stamp) }
        });
        self.known().insert(path.to_owned(), hashed);
        hashed
    }
}

fn contents(path: &Path, found: &Metadata) -> Option<Digest> {
    if !found.is_dir() {
        return found.is_file().then(|| hash_file(path).ok()).flatten().map(|blob| blob.sha256);
    }
    let names = fs::read_dir(path).ok()?.flatten().map(|it| it.file_name().into_encoded_bytes());
    // Python adds its cache to any directory that it imports from.
    let mut names: Vec<_> = names.filter(|name| name != b"__pycache__").collect();
    names.sort();
    Some(Digest::of(names.join(&0)))
}
