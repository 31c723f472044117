//! One stored result: putting it into the cache, and taking it into a cohort.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use memchr::memmem::Finder;
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::cohort::{Cohort, task_log_path, times};
use oneknob_format::error::fail;
use oneknob_format::parallel;
use oneknob_format::records::{
    Blob, Content, Digest, Finished, Receipt, TaskId, TreeEntry, hash_file, hash_stream,
};
use serde::{Deserialize, Serialize};

use super::footprint::Footprint;
use super::key::{Key, Miss};
use super::relocate::{Move, Places};
use super::search::Search;
use super::{BLOBS, Cache, ENTRIES, LATEST, SIZE_VARIABLE, publish, read_record, write_record};
use crate::exec::blame;
use crate::sys::signals;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub key: Key,
    pub footprint: Footprint,
    pub finished: Finished,
    /// Where it was made.
    pub places: Places,
    /// The files that hold the path of that cohort. Storing finds them.
    pub embedding: BTreeSet<Digest>,
}

impl Entry {
    /// The files and logs that are stored by their hashes, with their paths in a cohort.
    pub(super) fn blobs(&self, id: &TaskId) -> Vec<(String, Blob, bool)> {
        let Finished { receipt, files, .. } = &self.finished;
        let logs = [("stdout", receipt.stdout), ("stderr", receipt.stderr)].into_iter();
        let logs =
            logs.filter_map(|(stream, blob)| Some((task_log_path(id, stream), blob?, false)));
        let files = files.iter().filter_map(|TreeEntry { path, is }| {
            Some((format!("{id}/{path}"), is.blob()?, matches!(is, Content::Executable(_))))
        });
        files.chain(logs).collect()
    }
}

impl Cache {
    /// The entry for a key, or how the key differs from the latest one that was used in `slot`.
    pub fn find(&self, key: &Key, slot: Digest) -> Result<Entry, Miss> {
        match read_record::<Entry>(&self.path(ENTRIES, key.digest())) {
            Ok(Some(entry)) if entry.key == *key => Ok(entry),
            Ok(Some(_)) => Err(Miss::Damaged("it is another step's".to_owned())),
            Err(error) => Err(Miss::Damaged(format!("{error:#}"))),
            Ok(None) => {
                let latest = read_record::<Entry>(&self.path(LATEST, slot)).ok().flatten();
                Err(latest.and_then(|entry| key.difference(&entry.key)).unwrap_or(Miss::Unknown))
            }
        }
    }

    /// Stores a result that lies in `cohort`, in place of any other with its key.
    pub fn store(&self, mut entry: Entry, cohort: &Cohort, slot: Digest) -> Result<()> {
        let blobs = entry.blobs(&entry.finished.receipt.id);
        if blobs.iter().map(|(_, blob, _)| blob.bytes).sum::<u64>() > self.cap {
            fail!("it is larger than the cache, whose size {SIZE_VARIABLE} sets");
        }
        let _held = self.hold()?;
        let root = Finder::new(&entry.places.root);
        let embedding = parallel::map(&blobs, |(path, blob, _)| -> Result<Option<Digest>> {
            signals::check()?;
            Ok(self.store_blob(&cohort.path(path), *blob, &root)?.then_some(blob.sha256))
        });
        entry.embedding =
            embedding.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        write_record(self.draft()?, &self.path(ENTRIES, entry.key.digest()), &entry)?;
        self.mark_used(&entry.key, slot);
        Ok(())
    }

    /// Returns whether the file holds `root`.
    fn store_blob(&self, file: &Path, blob: Blob, root: &Finder) -> Result<bool> {
        let stored = self.path(BLOBS, blob.sha256);
        let is_stored = hash_file(&stored).is_ok_and(|found| found == blob);
        let mut draft = (!is_stored).then(|| self.draft()).transpose()?;
        let mut search = Search::new(root);
        let found = hash_stream(File::open(file)?, |bytes| {
            search.feed(bytes);
            draft.iter_mut().try_for_each(|draft| draft.as_file_mut().write_all(bytes))
        })?;
        if found != blob {
            fail!("{} has changed since it was frozen", file.display());
        }
        draft.into_iter().try_for_each(|draft| publish(draft, &stored))?;
        Ok(search.found)
    }

    /// Only the order of trimming and the words for a miss depend on this.
    fn mark_used(&self, key: &Key, slot: Digest) {
        let (name, link) = (key.digest(), self.path(LATEST, slot));
        let _ = File::open(self.path(ENTRIES, name)).map(|it| it.set_modified(SystemTime::now()));
        let target = PathBuf::from(format!("../{ENTRIES}/{name}"));
        if fs::read_link(&link).ok().as_ref() != Some(&target) {
            let _ = tree::remove(&link).and_then(|()| symlink(target, &link));
        }
    }

    /// Copies a result and its logs into the empty directory of task `id`, the first among `places`.
    /// The outer error is the cohort's own trouble.
    pub fn take(
        &self,
        entry: Entry,
        cohort: &Cohort,
        id: &TaskId,
        places: &Places,
        slot: Digest,
    ) -> Result<Result<Finished, Miss>> {
        if let Err(error) = self.copy(&entry, cohort, id) {
            return Ok(Err(Miss::Damaged(blame(error)?.message)));
        }
        let Entry { key, finished: Finished { receipt, mut files, times, .. }, embedding, .. } =
            entry;
        let suspect =
            |file: &TreeEntry| file.is.blob().is_none_or(|it| embedding.contains(&it.sha256));
        let moved = Move { from: &entry.places, to: places };
        if let Err(stuck) = moved.apply(&cohort.path(id), &mut files, suspect)? {
            return Ok(Err(Miss::Unmovable(stuck)));
        }
        self.mark_used(&key, slot);
        let (sha256, from_cache) = (Some(tree::digest(&files)), receipt.sha256.map(Box::new));
        Ok(Ok(Finished {
            receipt: Receipt { id: id.clone(), sha256, from_cache, ..receipt },
            files,
            times,
            otherwise_as: None,
        }))
    }

    fn copy(&self, entry: &Entry, cohort: &Cohort, id: &TaskId) -> Result<()> {
        let place = |(path, blob, executable): &(String, Blob, bool)| -> Result<()> {
            let (target, mode) = (cohort.path(path), Access::Frozen.mode(*executable));
            fs::create_dir_all(target.parent().unwrap_or(&target))?;
            let stored = File::open(self.path(BLOBS, blob.sha256));
            let stored = stored.with_context(|| format!("cannot read {path}"))?;
            let mut copy =
                OpenOptions::new().write(true).create_new(true).mode(mode).open(target)?;
            if hash_stream(stored, |bytes| copy.write_all(bytes))? != *blob {
                fail!("{path} has changed");
            }
            Ok(())
        };
        parallel::map(&entry.blobs(id), place).into_iter().collect::<Result<()>>()?;
        let rest = entry.finished.files.iter().filter(|file| file.is.blob().is_none());
        let dir = cohort.path(id);
        tree::copy(&dir, &Vec::from_iter(rest.cloned()), &dir, Access::Frozen)?;
        times::restore(&dir, &entry.finished.files, &entry.finished.times)
    }
}
