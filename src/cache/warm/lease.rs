//! The sole right to one warm directory, and the room that it takes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::cache::trim::room;
use crate::cohort::tree;
use crate::sys::lock;

const LOCK: &str = "lock";
/// Holds the directory's size while no build is changing it, which spares trimming a walk.
const SIZE: &str = "bytes";

pub struct Lease {
    pub dir: PathBuf,
    lock: File,
}

impl Lease {
    /// Nothing if another process or thread has it.
    pub fn attempt(dir: &Path) -> io::Result<Option<Lease>> {
        fs::create_dir_all(dir)?;
        let lock = lock::try_exclusive(&dir.join(LOCK))?;
        Ok(lock.map(|lock| Lease { dir: dir.to_owned(), lock }).filter(Lease::is_valid))
    }

    /// It is not once the directory has been removed.
    pub fn is_valid(&self) -> bool {
        let both = self.lock.metadata().ok().zip(self.dir.join(LOCK).metadata().ok());
        both.is_some_and(|(ours, named)| ours.ino() == named.ino())
    }

    /// Removes all but the lock.
    pub fn clear(&self) -> io::Result<()> {
        // Without its state, whatever a kill leaves of the rest counts for nothing.
        tree::remove(&self.dir.join(super::STATE))?;
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if entry.file_name() != LOCK {
                tree::remove(&entry.path())?;
            }
        }
        Ok(())
    }

    pub fn destroy(self) -> io::Result<()> {
        self.clear()?;
        fs::remove_file(self.dir.join(LOCK))?;
        // Another run may have moved in already.
        let _ = fs::remove_dir(&self.dir);
        Ok(())
    }

    pub fn forget_size(&self) -> io::Result<()> {
        tree::remove(&self.dir.join(SIZE))
    }

    pub fn note_size(&self) -> io::Result<()> {
        fs::write(self.dir.join(SIZE), format!("{}\n", measure(&self.dir)))
    }
}

/// The room that a warm directory takes.
pub fn bytes(dir: &Path) -> u64 {
    let noted = fs::read_to_string(dir.join(SIZE)).ok();
    noted.and_then(|text| text.strip_suffix('\n')?.parse().ok()).unwrap_or_else(|| measure(dir))
}

fn measure(dir: &Path) -> u64 {
    let files = WalkDir::new(dir).into_iter().flatten();
    files.filter_map(|file| file.path().symlink_metadata().ok()).map(|file| room(&file)).sum()
}
