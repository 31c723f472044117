//! What one build of a step hands on to the next, whatever revision of its source that has.
//!
//! Every build runs from nothing, in its own directory. Only two things spare it work: the compiled
//! [units](unit) of third-party packages, which are put in place as cargo or Go asks for them, and
//! [ccache](ccache). Both are dropped when a tool changes, or a file that those packages read.

mod ccache;
mod supply;
mod third_party;
mod unit;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use oneknob_format::cohort::times;
use oneknob_format::cohort::tree::{self, NodeKind};
use oneknob_format::records::{Digest, TreeEntry};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::footprint::Footprint;
use super::relocate::Places;
use super::{CARRYOVERS, Cache, make_own_directory, open_lock, publish, read_record, write_record};
use crate::exec::study::Study;
use crate::sys::launcher::Process;
use crate::sys::signals;
use crate::sys::watch::{Reader, Supplier, Trace};
use supply::Supply;
pub use third_party::Build;
use third_party::ThirdParty;
use unit::Unit;

const RECORD: &str = "record";
/// The bytes of the units' files, under their hashes.
const FILES: &str = "files";
/// A unit is dropped once this many builds have not asked for it.
const PATIENCE: u64 = 16;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// How many builds have added to it.
    builds: u64,
    /// The tools of those builds, and what was read to compile the units.
    footprint: Footprint,
    units: BTreeMap<String, Stored>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    /// The numbers of the build that compiled it, and of the last that asked for it.
    made: u64,
    used: u64,
    /// Where it was compiled.
    places: Places,
    /// By their paths from the unit's root, each with the time when it was written.
    files: Vec<(TreeEntry, i64)>,
}

/// The sole right to the directory of a carryover.
pub struct Lease {
    dir: PathBuf,
    _lock: File,
}

impl Lease {
    /// Nothing if another process or thread has it.
    pub fn attempt(dir: &Path) -> io::Result<Option<Lease>> {
        make_own_directory(dir)?;
        let lock = open_lock(dir)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        // The directory may have been removed between the opening and the locking.
        let is_current = lock.metadata()?.nlink() > 0;
        Ok(is_current.then(|| Lease { dir: dir.to_owned(), _lock: lock }))
    }

    pub fn destroy(self) -> io::Result<()> {
        // Without its record, whatever a kill leaves of the rest counts for nothing.
        tree::remove(&self.dir.join(RECORD))?;
        self.clear()?;
        fs::remove_file(self.dir.join(super::LOCK))?;
        // Another run may have moved in already.
        let _ = fs::remove_dir(&self.dir);
        Ok(())
    }

    fn clear(&self) -> io::Result<()> {
        remove_all_but(&self.dir, |name| name == super::LOCK)
    }
}

fn remove_all_but(dir: &Path, stays: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !stays(&entry.file_name().to_string_lossy()) {
            tree::remove(&entry.path())?;
        }
    }
    Ok(())
}

pub struct Carryover {
    lease: Lease,
    record: Arc<Record>,
    /// The most room that ccache may take.
    ccache_bytes: u64,
    /// Of the latest attempt at the step.
    supply: Arc<Mutex<Supply>>,
}

/// What a build has taken over from earlier ones.
#[derive(Default)]
pub struct Inherited {
    /// What those builds used has gone into this one's result too.
    pub footprint: Footprint,
    /// The hashes of the files that were put in place.
    pub files: HashSet<Digest>,
}

impl Cache {
    /// Waits for the carryover with this name. `waiting` is called if there is a wait.
    pub fn carryover(&self, name: Digest, waiting: impl FnOnce()) -> Result<Carryover> {
        let (dir, mut waiting) = (self.dir.join(CARRYOVERS).join(name.short()), Some(waiting));
        let lease = loop {
            if let Some(lease) = Lease::attempt(&dir)? {
                break lease;
            }
            waiting.take().into_iter().for_each(|waiting| waiting());
            signals::check()?;
            std::thread::sleep(Duration::from_millis(20));
        };
        let record = read_record(&dir.join(RECORD)).ok().flatten().unwrap_or_default();
        let (ccache_bytes, supply) = (self.cap / 4, Arc::default());
        Ok(Carryover { lease, record: Arc::new(record), ccache_bytes, supply })
    }
}

impl Carryover {
    /// It has the same path in every build of the step, and nothing else uses it meanwhile.
    pub fn dir(&self) -> &Path {
        &self.lease.dir
    }

    /// Empties it unless `process` would meet what the earlier builds met, and then says why.
    pub fn check(&mut self, study: &Study, process: &Process) -> Result<Option<String>> {
        let miss = self.record.footprint.check(study, process).err();
        if miss.is_some() || self.record.builds == 0 {
            self.record = Arc::default();
            tree::remove(&self.dir().join(RECORD))?;
            self.lease.clear()?;
        }
        make_own_directory(&self.dir().join(FILES))?;
        Ok(miss.map(|miss| miss.to_string()))
    }

    /// Puts units in place for a step that runs at `places`, and has its own caches in `work`.
    pub fn supplier(&mut self, places: Places, work: &Path) -> Supplier {
        let supply = Supply::new(self.record.clone(), self.dir().join(FILES), places, work);
        self.supply = Arc::new(Mutex::new(supply));
        let supply = self.supply.clone();
        Box::new(move |path| supply.lock().unwrap_or_else(PoisonError::into_inner).meet(path))
    }

    /// To be called once the step has run.
    pub fn inherited(&self, trace: Option<&Trace>) -> Inherited {
        let supply = self.supply.lock().unwrap_or_else(PoisonError::into_inner);
        let footprint = match supply.placed.is_empty() && !trace.is_none_or(ccache::has_run) {
            true => Footprint::default(),
            false => self.record.footprint.clone(),
        };
        Inherited { footprint, files: supply.placed.clone() }
    }

    /// Adds what a build that has succeeded compiled of third-party packages. `footprint` tells what
    /// the given readers used.
    pub fn add(
        &self,
        build: &Build,
        footprint: impl FnOnce(Vec<&Reader>) -> Result<Footprint>,
    ) -> Result<()> {
        let supply = self.supply.lock().unwrap_or_else(PoisonError::into_inner);
        let third_party = ThirdParty::of(build, &supply);
        let compiled: BTreeSet<Unit> =
            build.trace.written.iter().filter_map(|path| supply.unit_of(path)).collect();
        let (builds, mut units) = (self.record.builds + 1, self.record.units.clone());
        for unit in &supply.asked {
            let name = supply.name(unit);
            if !compiled.contains(unit) {
                units.entry(name).and_modify(|stored| stored.used = builds);
                continue;
            }
            units.remove(&name);
            let Some(root) = supply.root_now(unit) else { continue };
            let nodes = unit.files(&root).ok().filter(|it| third_party.has(unit, &root, it));
            if let Some(nodes) = nodes {
                let files = nodes.iter().map(|node| self.store(&root, node));
                let (places, files) = (supply.places.clone(), files.collect::<Result<_>>()?);
                units.insert(name, Stored { made: builds, used: builds, places, files });
            }
        }
        units.retain(|_, stored| builds - stored.used < PATIENCE);
        let footprint = footprint(third_party.readers())?.with(&self.record.footprint);
        let record = Record { builds, footprint, units };
        write_record(NamedTempFile::new_in(self.dir())?, &self.dir().join(RECORD), &record)?;
        let files = record.units.values().flat_map(|stored| &stored.files);
        let needed: HashSet<String> =
            files.filter_map(|(file, _)| Some(file.is.blob()?.sha256.to_string())).collect();
        Ok(remove_all_but(&self.dir().join(FILES), |name| needed.contains(name))?)
    }

    fn store(&self, root: &Path, node: &(String, NodeKind)) -> Result<(TreeEntry, i64)> {
        signals::check()?;
        let files = self.dir().join(FILES);
        let mut draft = NamedTempFile::new_in(&files)?;
        let file = tree::inspect(root, node, |bytes| draft.write_all(bytes))?;
        if let Some(blob) = file.is.blob() {
            publish(draft, &files.join(blob.sha256.to_string()))?;
        }
        let written = times::modified(&root.join(&file.path).symlink_metadata()?);
        Ok((file, written))
    }
}
