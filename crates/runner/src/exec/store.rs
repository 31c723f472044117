//! Files that visits made, stored once under their hashes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use oneknob_format::cohort::{output_path, tree, visit_log_path};
use oneknob_format::records::{Blob, Digest, hash_file, hash_stream};

use super::study::Study;

pub static EMPTY: LazyLock<Blob> = LazyLock::new(|| Blob { sha256: Digest::of(""), bytes: 0 });

pub struct Store<'a> {
    study: &'a Study,
    unsynced: Vec<PathBuf>,
}

impl<'a> Store<'a> {
    pub fn new(study: &'a Study) -> Store<'a> {
        Store { study, unsynced: Vec::new() }
    }

    /// Moves a regular file into the store as an output. An empty one stays where it is.
    pub fn output(&mut self, file: &Path) -> Result<Blob> {
        self.take(file, output_path)
    }

    pub fn log(&mut self, file: &Path) -> Result<Blob> {
        self.take(file, visit_log_path)
    }

    /// Stores a copy of a file that must stay, as an output.
    pub fn copy(&mut self, file: &Path) -> Result<Blob> {
        let draft = self.study.work.join("draft");
        tree::remove(&draft)?;
        fs::copy(file, &draft).with_context(|| format!("cannot store {}", file.display()))?;
        self.output(&draft)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<Blob> {
        let draft = self.study.work.join("draft");
        let write = tree::remove(&draft).and_then(|()| fs::write(&draft, bytes));
        write.with_context(|| format!("cannot write {}", draft.display()))?;
        self.output(&draft)
    }

    fn take(&mut self, file: &Path, name: fn(Digest) -> String) -> Result<Blob> {
        let mut take = || -> io::Result<Blob> {
            let found = fs::symlink_metadata(file)?;
            if found.is_file() && found.len() == 0 {
                return Ok(*EMPTY);
            }
            let blob = hash_file(file)?;
            let stored = self.study.cohort.path(name(blob.sha256));
            if blob.bytes == 0 || stored.exists() {
                return fs::remove_file(file).map(|()| blob);
            }
            fs::create_dir_all(stored.parent().unwrap_or(&stored))?;
            // Through another name, a link could still be written to.
            if !found.is_file() || found.nlink() > 1 || fs::rename(file, &stored).is_err() {
                let draft = self.study.work.join("linked");
                let mut copy = File::create(&draft)?;
                hash_stream(File::open(file)?, |bytes| copy.write_all(bytes))?;
                fs::rename(&draft, &stored)?;
                fs::remove_file(file)?;
            }
            tree::freeze(&stored)?;
            self.unsynced.push(stored);
            Ok(blob)
        };
        take().with_context(|| format!("cannot store {}", file.display()))
    }

    /// A file that holds a stored output.
    pub fn path(&self, blob: Blob) -> PathBuf {
        match blob.bytes {
            // The one file that is always there and always empty.
            0 => self.study.alive(),
            _ => self.study.cohort.path(output_path(blob.sha256)),
        }
    }

    /// Returns once all that was stored is on the disk.
    pub fn sync(&mut self) -> Result<()> {
        if self.unsynced.is_empty() {
            return Ok(());
        }
        self.study.sync(&std::mem::take(&mut self.unsynced))
    }
}
