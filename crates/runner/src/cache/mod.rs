//! The results of steps, kept from run to run. `docs/cache.md` has the rules.
//!
//! Nothing here is trusted. Every record carries its own hash and every file is hashed as it is
//! taken, so nothing needs flushing, and whatever a kill or a full disk leaves is only a miss.

pub mod carryover;
mod entry;
pub mod footprint;
pub mod key;
pub mod relocate;
pub mod search;
mod trim;

pub use entry::Entry;
pub use trim::Usage;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::{fail, refuse};
use oneknob_format::records::Digest;
use oneknob_format::text::parse_size;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub const VARIABLE: &str = "ONEKNOB_CACHE";
pub const SIZE_VARIABLE: &str = "ONEKNOB_CACHE_SIZE";
const DEFAULT_SIZE: u64 = 10_000_000_000;

/// All lies under this name, so that trimming never touches a file that is not the cache's.
const LAYOUT: &str = "steps-1";

/// A record for each key.
const ENTRIES: &str = "entries";
/// The bytes of each file, under their hash.
const BLOBS: &str = "blobs";
/// For each task of each study, a link to its latest entry, which explains the next miss.
const LATEST: &str = "latest";
/// A directory for each step, with what its builds hand on to each other.
const CARRYOVERS: &str = "carryovers";
/// Files that are being written.
const DRAFTS: &str = "drafts";
const DIRECTORIES: [&str; 5] = [ENTRIES, BLOBS, LATEST, CARRYOVERS, DRAFTS];
/// Whole build trees, which the first releases kept here. Nothing reads them any more.
const OBSOLETE: &str = "warm";
/// Shared while something is stored, and exclusive while the cache is trimmed.
const LOCK: &str = "lock";

#[derive(Clone, Debug)]
pub struct Cache {
    dir: PathBuf,
    /// The size in bytes that it is trimmed to.
    pub cap: u64,
}

impl Cache {
    /// The cache that the environment names, which need not exist.
    pub fn locate() -> Result<Cache> {
        let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let caches = variable("XDG_CACHE_HOME").filter(|dir| dir.is_absolute());
        let caches = caches.or_else(|| Some(std::env::home_dir()?.join(usual)));
        let Some(dir) = variable(VARIABLE).or_else(|| Some(caches?.join("oneknob"))) else {
            refuse!("there is no home directory to hold the cache"; help: "set {VARIABLE}");
        };
        let cap = match variable(SIZE_VARIABLE).map(|size| parse_size(&size.to_string_lossy())) {
            None => DEFAULT_SIZE,
            Some(Ok(cap)) => cap,
            Some(Err(problem)) => refuse!("{SIZE_VARIABLE}: {problem}"),
        };
        Ok(Cache { dir: std::path::absolute(dir)?.join(LAYOUT), cap })
    }

    /// Makes its directories, and resolves its path.
    pub fn open(self) -> Result<Cache> {
        let open = || -> io::Result<PathBuf> {
            make_own_directory(&self.dir)?;
            DIRECTORIES.iter().try_for_each(|name| make_own_directory(&self.dir.join(name)))?;
            let _ = tree::remove(&self.dir.join(OBSOLETE));
            // In CI a cache often lies in the checkout, where it must not become a source. A full
            // disk refuses these, and still gives hits.
            let tag = "Signature: 8a477f597d28d172789f06886806bc55\n";
            for (name, text) in [(".gitignore", "*\n"), ("CACHEDIR.TAG", tag)] {
                if fs::read(self.dir.join(name)).ok().as_deref() != Some(text.as_bytes()) {
                    let path = self.dir.join(name);
                    let _ = tree::remove(&path).and_then(|()| fs::write(path, text));
                }
            }
            self.dir.canonicalize()
        };
        let dir = open().with_context(|| format!("cannot create {}", self.dir.display()))?;
        Ok(Cache { dir, ..self })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn path(&self, kind: &str, name: Digest) -> PathBuf {
        self.dir.join(kind).join(name.to_string())
    }

    /// Keeps the cache from being trimmed while files are stored that no entry names yet.
    fn hold(&self) -> io::Result<File> {
        open_lock(&self.dir).and_then(|file| file.lock_shared().map(|()| file))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.dir.join(DRAFTS))
    }
}

/// Whether a path is a directory, and no link to one. Nothing in the cache is reached through a link,
/// so nothing outside it is ever written or removed.
fn is_own_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn make_own_directory(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        fs::remove_file(path)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn open_lock(dir: &Path) -> io::Result<File> {
    let path = dir.join(LOCK);
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        tree::remove(&path)?;
    }
    File::options().append(true).create(true).open(path)
}

/// Gives a draft its name, in one step, whatever had that name before.
fn publish(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    if path.is_dir() {
        tree::remove(path)?;
    }
    Ok(draft.persist(path).map(drop)?)
}

/// Writes JSON after a line with its hash.
fn write_record(mut draft: NamedTempFile, path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string(value)?;
    draft.write_all(format!("{}\n{json}", Digest::of(&json)).as_bytes())?;
    Ok(publish(draft, path)?)
}

/// Nothing if there is no such record.
fn read_record<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.exists() {
        return Ok(None);
    }
    let text = fs::read_to_string(path)?;
    match text.split_once('\n').filter(|(sha256, json)| *sha256 == Digest::of(json).to_string()) {
        Some((_, json)) => Ok(Some(serde_json::from_slice(json.as_bytes())?)),
        None => fail!("its record has changed"),
    }
}
