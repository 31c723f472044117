//! Putting a stored unit in place at the moment when cargo or Go first looks for it.
//!
//! So a build finds no file that it did not ask for, and its own rules see a tree with nothing built.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::cohort::{stays_inside, times};
use oneknob_format::records::{Content, Digest, TreeEntry};

use super::unit::{Tool, Unit};
use super::{Record, Stored};
use crate::cache::relocate::{Move, Places};

#[derive(Default)]
pub struct Supply {
    record: Arc<Record>,
    files: PathBuf,
    /// The step's directory, as its cohort and its id.
    pub places: Places,
    pub dir: PathBuf,
    work: PathBuf,
    /// When each stored file was written, in order: by which build, and at what time.
    ages: Vec<(u64, i64)>,
    /// When the first unit was put in place.
    now: Option<i64>,
    /// Held open, since a build may move its target directory before it ends.
    roots: BTreeMap<PathBuf, File>,
    pub asked: BTreeSet<Unit>,
    /// The hashes of the files that were put in place.
    pub placed: HashSet<Digest>,
}

impl Supply {
    pub(super) fn new(record: Arc<Record>, files: PathBuf, places: Places, work: &Path) -> Supply {
        let of_unit = |unit: &Stored| Vec::from_iter(unit.files.iter().map(|it| (unit.made, it.1)));
        let mut ages: Vec<_> = record.units.values().flat_map(of_unit).collect();
        ages.sort();
        ages.dedup();
        let (dir, work) = (Path::new(&places.root).join(&places.dirs[0]), work.to_owned());
        Supply { record, files, places, dir, work, ages, ..Supply::default() }
    }

    /// Nothing for a path that is not the step's own.
    pub fn unit_of(&self, path: &Path) -> Option<Unit> {
        let lies_in = |unit: &Unit, dir| unit.root.strip_prefix(dir).is_ok_and(stays_inside);
        let is_own = |unit: &Unit| {
            lies_in(unit, &self.dir) || unit.tool == Tool::Go && lies_in(unit, &self.work)
        };
        Unit::of(path).filter(is_own)
    }

    /// What a unit is stored under. Those of cargo hold the path of their root.
    pub fn name(&self, unit: &Unit) -> String {
        match (unit.tool, unit.root.strip_prefix(&self.dir)) {
            (Tool::Cargo, Ok(root)) => format!("{}/{}", root.display(), unit.hash),
            _ => unit.hash.clone(),
        }
    }

    pub fn root_now(&self, unit: &Unit) -> Option<PathBuf> {
        fs::read_link(format!("/proc/self/fd/{}", self.roots.get(&unit.root)?.as_raw_fd())).ok()
    }

    /// To be called with each path that the step is about to use.
    pub fn meet(&mut self, path: &Path) {
        let Some(unit) = self.unit_of(path).filter(|unit| !self.asked.contains(unit)) else {
            return;
        };
        if !self.roots.contains_key(&unit.root) {
            // Through a link, it may be a directory of the user's.
            let real = unit.root.canonicalize().ok().filter(|it| it.starts_with(&self.places.root));
            let Some(root) = real.and_then(|real| File::open(real).ok()) else { return };
            self.roots.insert(unit.root.clone(), root);
        }
        let (record, root) = (self.record.clone(), unit.root.clone());
        let stored = record.units.get(&self.name(&unit));
        self.asked.insert(unit);
        let Some(stored) = stored else { return };
        let paths = || stored.files.iter().map(|(file, _)| root.join(&file.path));
        let is_vacant = paths().all(|path| path.symlink_metadata().is_err());
        // A unit that is damaged, or that cannot be moved here, is simply compiled.
        if is_vacant && self.place(stored, &root).is_err() {
            paths().for_each(|path| drop(tree::remove(&path)));
        }
    }

    fn place(&mut self, stored: &Stored, root: &Path) -> Result<()> {
        let now = match self.now {
            Some(now) => now,
            None => *self.now.insert(times::modified(&tempfile::tempfile_in(root)?.metadata()?)),
        };
        for (file, written) in &stored.files {
            ensure!(stays_inside(&file.path), "its path leads out of its root");
            self.write(&root.join(&file.path), &file.is, &stored.places)?;
            // cargo goes by the order of times. The files keep theirs, are newer than any checkout
            // that it has just made, and are older than all that it compiles from now on.
            let behind =
                self.ages.len() - self.ages.partition_point(|it| *it < (stored.made, *written));
            let file: &[TreeEntry] = std::slice::from_ref(file);
            times::restore(root, file, &[now - behind as i64 * times::tick(now)])?;
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, content: &Content, from: &Places) -> Result<()> {
        let moved = Move { from, to: &self.places };
        let moved = |old: Vec<u8>| match memchr::memmem::find(&old, from.root.as_bytes()) {
            Some(_) => moved.bytes(&old).context("it holds a path that cannot be rewritten"),
            None => Ok(old),
        };
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        match content {
            Content::EmptyDirectory => fs::create_dir_all(path)?,
            Content::Link(target) => {
                symlink(String::from_utf8(moved(target.clone().into_bytes())?)?, path)?;
            }
            Content::File(blob) | Content::Executable(blob) => {
                let bytes = fs::read(self.files.join(blob.sha256.to_string()))?;
                ensure!(Digest::of(&bytes) == blob.sha256, "it is damaged");
                let bytes = moved(bytes)?;
                let mode = Access::Writable.mode(matches!(content, Content::Executable(_)));
                let mut file =
                    OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
                file.write_all(&bytes)?;
                self.placed.insert(Digest::of(&bytes));
            }
        }
        Ok(())
    }
}
