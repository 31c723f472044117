//! Getting data onto the disk, telling when the disk is full, and keeping data deletable.

use std::collections::BTreeSet;
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Returns once these files under `root`, and the names that lead to them, are on the disk.
pub fn sync(root: &Path, files: &[PathBuf]) -> io::Result<()> {
    // One flush of the file system costs about as much as this many of single files.
    #[cfg(target_os = "linux")]
    if files.len() > 8 {
        return Ok(rustix::fs::syncfs(File::open(root)?)?);
    }
    let with_parents = files.iter().flat_map(|file| file.ancestors());
    let paths: BTreeSet<&Path> = with_parents.filter(|path| path.starts_with(root)).collect();
    // A link is stored with its directory.
    for path in paths.into_iter().rev().filter(|path| !path.is_symlink()) {
        rustix::fs::fsync(File::open(path)?)?;
    }
    Ok(())
}

/// Whether the file system has so little room that a command's writes may have been cut short.
pub fn is_full(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| {
        let no_bytes = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 16 << 10;
        no_bytes || disk.f_files > 0 && disk.f_favail == 0
    })
}

/// Whether an error, or one of its causes, comes from a lack of room.
pub fn lacks_room(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
}

/// Gives the owner every right to each directory from `root` down, with no link followed. Go's
/// module cache, for one, takes them away, and `rm -rf` then fails.
pub fn open_up(root: &Path) {
    let mut unseen = vec![root.to_owned()];
    while let Some(dir) = unseen.pop() {
        let Some(found) = fs::symlink_metadata(&dir).ok().filter(fs::Metadata::is_dir) else {
            continue;
        };
        let mode = found.permissions().mode();
        if mode & 0o700 != 0o700 {
            let _ = fs::set_permissions(&dir, Permissions::from_mode(mode | 0o700));
        }
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        unseen.extend(dirs.map(|entry| entry.path()));
    }
}

/// The room that these directories take, with each file counted once. Counting stops past `most`.
pub fn room_taken(dirs: impl IntoIterator<Item = PathBuf>, most: u64) -> u64 {
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    let entries = dirs.into_iter().flat_map(walkdir::WalkDir::new).flatten();
    for found in entries.filter_map(|entry| fs::symlink_metadata(entry.path()).ok()) {
        if found.nlink() == 1 || seen.insert((found.dev(), found.ino())) {
            bytes += 512 * found.blocks();
        }
        if bytes > most {
            break;
        }
    }
    bytes
}

/// Makes a named pipe that only its owner can use.
pub fn make_pipe(path: &Path) -> std::io::Result<()> {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the string outlives the call.
    match unsafe { libc::mkfifo(path.as_ptr(), 0o600) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
