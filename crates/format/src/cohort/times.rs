//! The times of a task's files. No hash covers them, yet make goes by their order, and a cache such
//! as Python's `.pyc` by their exact values.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};

use crate::records::TreeEntry;

const SECOND: i64 = 1_000_000_000;

/// When a file was last written, in nanoseconds since 1970.
pub fn modified(file: &fs::Metadata) -> i64 {
    file.mtime().saturating_mul(SECOND).saturating_add(file.mtime_nsec())
}

/// The time of each entry under `dir`. One that is gone has 0, and is for its hash to miss.
pub fn of(dir: &Path, files: &[TreeEntry]) -> Vec<i64> {
    let time = |file: &TreeEntry| fs::symlink_metadata(dir.join(&file.path));
    files.iter().map(|file| time(file).map_or(0, |found| modified(&found))).collect()
}

/// Gives a copy of a task's files the `times` that are on record for them.
pub fn restore(dir: &Path, files: &[TreeEntry], times: &[i64]) -> Result<()> {
    files.iter().zip(times).try_for_each(|(file, time)| {
        set(&dir.join(&file.path), *time).with_context(|| format!("cannot date {}", file.path))
    })
}

/// Dates a tree as if its files had just been written in the order of their `ages`, and those of one
/// age at once. All are then newer than what was built before, and older than what is written next.
pub fn renew<Age: Ord + Copy>(dir: &Path, files: &[TreeEntry], ages: &[Age]) -> Result<()> {
    // The file system's clock is coarser than the process's, and may be another machine's.
    let probe = tempfile::tempfile_in(dir).and_then(|file| file.metadata());
    let now = modified(&probe.with_context(|| format!("cannot write in {}", dir.display()))?);
    let tick = tick(now);
    let mut distinct = ages.to_vec();
    distinct.sort();
    distinct.dedup();
    let behind = |age: &Age| distinct.len() - distinct.partition_point(|other| other < age);
    let times: Vec<i64> = ages.iter().map(|age| now - behind(age) as i64 * tick).collect();
    restore(dir, files, &times)
}

/// The least step between two times that a file system which has given the time `now` tells apart.
pub fn tick(now: i64) -> i64 {
    // Some file systems keep whole seconds, and the make of macOS reads no more.
    if now % SECOND == 0 || cfg!(target_os = "macos") { SECOND } else { 1000 }
}

fn set(path: &Path, time: i64) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec {
            tv_sec: time.div_euclid(SECOND),
            tv_nsec: time.rem_euclid(SECOND) as _,
        },
    };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
