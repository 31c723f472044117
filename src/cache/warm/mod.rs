//! A directory in which one step is built again and again, for any revision of its source.
//!
//! It lives at one path, since cargo and CMake hold paths against those of their last run. Nothing
//! is ever timed from here: results are copied out, and the path in them is rewritten. Whenever it
//! is in doubt that an earlier build's files are still right, the build starts from nothing.

mod lease;
mod readers;

pub use lease::{Lease, bytes};

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::footprint::Footprint;
use super::relocate::Places;
use super::{Cache, WARM, read_record, write_record};
use crate::cohort::format::{Content, Finished, TreeEntry};
use crate::cohort::tree::{self, Access};
use crate::cohort::{Digest, times};
use crate::exec::sight::{Stamp, TICK};
use crate::exec::study::Study;
use crate::sys::launcher::Process;
use crate::sys::watch::Trace;
use crate::sys::{disk, signals};
use readers::Readers;

const STATE: &str = "state";

/// The length of the build's path, so that nearly any cohort's can take its place in a binary.
const PATH_BYTES: usize = 200;
/// Any eight bytes of the padding hold these, and hardly anything else does.
pub const PADDING: &str = "Z_Z_Z_Z";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
enum Latest {
    /// Nothing has been built.
    #[default]
    None,
    /// It is running, or was killed. Its launchers hold a lock on this file.
    Begun(PathBuf),
    Failed,
    Succeeded,
    /// Its result held the path of the directory in a way that could not be rewritten.
    Unmovable,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct State {
    latest: Latest,
    /// The source that the tree was last given.
    source: Vec<TreeEntry>,
    /// Each source file as it was put there, and each other one as a good build left it.
    stamps: BTreeMap<String, Stamp>,
    /// The source files that have been written or removed since that build.
    edited: BTreeSet<String>,
    /// These two are of all the builds that made the files, and are absent before the first.
    footprint: Option<Footprint>,
    readers: Readers,
    /// The cohort whose other tasks the files may name.
    tied_to: Option<PathBuf>,
}

pub struct Warm {
    lease: Lease,
    /// Where the step runs.
    pub tree: PathBuf,
    state: State,
    /// The build before this one was killed.
    follows_kill: bool,
}

impl Cache {
    /// Waits for the warm directory with this name. `waiting` is called if there is a wait.
    pub fn warm(&self, name: Digest, waiting: impl FnOnce()) -> Result<Warm> {
        let (dir, mut waiting) = (self.dir.join(WARM).join(name.short()), Some(waiting));
        let lease = loop {
            if let Some(lease) = Lease::attempt(&dir)? {
                break lease;
            }
            waiting.take().into_iter().for_each(|waiting| waiting());
            signals::check()?;
            std::thread::sleep(Duration::from_millis(20));
        };
        let pairs = PATH_BYTES.saturating_sub(dir.as_os_str().len() + 3).max(32) / 2;
        // A short string may share its bytes with the end of this path. A dot can stay in its place.
        let tree = dir.join("Z_".repeat(pairs) + "Z.");
        let state = read_record(&dir.join(STATE)).ok().flatten().unwrap_or_default();
        Ok(Warm { lease, tree, state, follows_kill: false })
    }
}

impl Warm {
    pub fn places(&self) -> Places {
        let name = self.tree.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Places { root: self.lease.dir.to_string_lossy().into_owned(), dirs: vec![name] }
    }

    /// For what must last as long as the build's files do.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.lease.dir.join(name)
    }

    pub fn is_unmovable(&self) -> bool {
        self.state.latest == Latest::Unmovable
    }

    /// What the builds used whose files are here. Nothing if there are none.
    pub fn footprint(&self) -> Option<&Footprint> {
        self.state.footprint.as_ref()
    }

    /// Whether a build that fails here may do so for what an earlier one has left.
    pub fn is_doubtful(&self) -> bool {
        self.state.footprint.is_some() && (self.follows_kill || self.state.readers.has_own_rules)
    }

    /// Turns the tree into `source`, with the files that `stay` from earlier builds. Returns why not,
    /// if those cannot be used; then [`Warm::start_cold`] must follow.
    pub fn update(
        &mut self,
        study: &Study,
        source: &Finished,
        process: &Process,
        stays: impl Fn(&Path) -> bool,
    ) -> Result<Option<String>> {
        if let Latest::Begun(alive) = &self.state.latest {
            self.follows_kill = true;
            await_launchers(alive, study);
        }
        let Some(footprint) = self.footprint() else {
            return Ok(Some("the cache holds no earlier build".to_owned()));
        };
        if let Err(miss) = footprint.check(study, process) {
            return Ok(Some(miss.to_string()));
        }
        if self.state.tied_to.as_ref().is_some_and(|root| root != study.cohort.root()) {
            return Ok(Some("the earlier build names other steps or sources by path".to_owned()));
        }
        if !self.await_tick()? {
            return Ok(Some("the earlier build lies in the future".to_owned()));
        }
        let was_whole = self.state.latest == Latest::Succeeded;
        self.begin(study)?;
        let doubt = match self.drop_strays(source, was_whole, stays)? {
            None => self.write_edits(study, source)?,
            doubt => doubt,
        };
        self.save()?;
        Ok(doubt.or_else(|| self.state.readers.steered_by(&self.state.edited)))
    }

    /// Empties the directory, and lets `fill` copy the source into the tree.
    pub fn start_cold(
        &mut self,
        study: &Study,
        source: &Finished,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        self.lease.clear()?;
        self.state = State { source: source.files.clone(), ..State::default() };
        self.begin(study)?;
        fill(&self.tree)?;
        self.state.stamps = self.stamps()?;
        Ok(())
    }

    fn begin(&mut self, study: &Study) -> Result<()> {
        self.state.latest = Latest::Begun(study.alive());
        self.lease.forget_size()?;
        self.save()
    }

    /// Waits until what is written now is newer than all that the last build made.
    fn await_tick(&self) -> Result<bool> {
        let saved = times::modified(&self.lease.dir.join(STATE).metadata()?);
        let deadline = Instant::now() + 2 * TICK;
        while times::modified(&tempfile::tempfile_in(&self.lease.dir)?.metadata()?) <= saved {
            if Instant::now() > deadline {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(true)
    }

    /// Removes all but the source's files and what a good build made to stay. So whatever a failed
    /// or killed build has touched is made again.
    fn drop_strays(
        &mut self,
        source: &Finished,
        was_whole: bool,
        stays: impl Fn(&Path) -> bool,
    ) -> Result<Option<String>> {
        let (now, state) = (self.stamps()?, &self.state);
        let [old, new] = [&state.source, &source.files].map(|files| by_path(files));
        let is_made = |path: &String| !old.contains_key(path) && stays(path.as_ref());
        let is_altered = |path: &&String| now.get(*path) != state.stamps.get(*path);
        let mut made = now.keys().chain(state.stamps.keys()).filter(|path| is_made(path));
        if let Some(path) = made.find(is_altered).filter(|_| was_whole) {
            return Ok(Some(format!("{path} of the earlier build has been altered")));
        }
        let mut gone = Vec::from_iter(old.keys().copied().filter(|path| !new.contains_key(path)));
        let is_stray = |path: &&String| !is_made(path) || is_altered(path);
        gone.extend(now.keys().filter(|path| !new.contains_key(path)).filter(is_stray));
        for path in gone.into_iter().map(|path| self.tree.join(path)) {
            if !path.is_dir() || path.is_symlink() {
                tree::remove(&path)?;
            }
            let emptied = path.ancestors().take_while(|dir| *dir != self.tree);
            emptied.for_each(|dir| drop(fs::remove_dir(dir)));
        }
        for entry in WalkDir::new(&self.tree).min_depth(1).contents_first(true) {
            let entry = entry?;
            let path = entry.relative_path();
            let is_listed = || path.to_str().is_some_and(|path| new.contains_key(&path.to_owned()));
            if entry.file_type().is_dir() && !stays(path) && !is_listed() {
                let _ = fs::remove_dir(entry.path());
            }
        }
        Ok(None)
    }

    /// Writes the files that differ from the source's, whatever their times say, as new ones.
    fn write_edits(&mut self, study: &Study, source: &Finished) -> Result<Option<String>> {
        let (now, state) = (self.stamps()?, &mut self.state);
        let [old, new] = [&state.source, &source.files].map(|files| by_path(files));
        let is_intact = |file: &&TreeEntry| match file.is {
            Content::EmptyDirectory => self.tree.join(&file.path).is_dir(),
            _ => {
                old.get(&file.path) == Some(&&file.is)
                    && now
                        .get(&file.path)
                        .is_some_and(|it| state.stamps.get(&file.path) == Some(it))
            }
        };
        let edits: Vec<TreeEntry> =
            source.files.iter().filter(|it| !is_intact(it)).cloned().collect();
        let paths = || old.keys().chain(new.keys()).copied();
        let is_link =
            |files: &HashMap<_, &Content>, path| matches!(files.get(path), Some(Content::Link(_)));
        let mut differing = paths().filter(|path| old.get(path) != new.get(path));
        // Times tell nothing of a link, and rules may go by which files there are.
        let reshaping = differing.find(|path| {
            let comes_or_goes = old.contains_key(path) != new.contains_key(path);
            is_link(&old, *path)
                || is_link(&new, *path)
                || comes_or_goes && state.readers.has_own_rules
        });
        if let Some(path) = reshaping {
            return Ok(Some(format!("{path} was added, removed or linked anew")));
        }
        state.edited.extend(paths().filter(|path| !new.contains_key(path)).cloned());
        state.edited.extend(edits.iter().map(|file| file.path.clone()));
        edits.iter().try_for_each(|file| tree::remove(&self.tree.join(&file.path)))?;
        let from = study.cohort.path(&source.receipt.id);
        tree::copy(&from, &edits, &self.tree, Access::Writable)?;
        let probe = times::modified(&tempfile::tempfile_in(&self.lease.dir)?.metadata()?);
        times::restore(&self.tree, &edits, &vec![probe; edits.len()])?;
        self.state.source = source.files.clone();
        self.state.stamps = self.stamps()?;
        Ok(None)
    }

    /// After a build that succeeded: what it has left undone, if anything. Otherwise its files are
    /// noted as good. `footprint` covers the earlier builds too.
    pub fn vouch(&mut self, trace: &Trace, footprint: Footprint) -> Result<Option<String>> {
        let (mut now, state) = (self.stamps()?, &mut self.state);
        let source = by_path(&state.source);
        let latest = Readers::of(trace, &self.tree, |path| source.contains_key(&path.to_owned()));
        let mut changed = std::mem::take(&mut state.edited);
        if state.readers.has_own_rules {
            let rewritten =
                now.iter().filter(|(path, stamp)| state.stamps.get(*path) != Some(stamp));
            changed.extend(rewritten.map(|(path, _)| path.clone()));
        }
        if let Some(stale) = state.readers.left_stale(&latest, &changed) {
            return Ok(Some(stale));
        }
        // A source file that the build has written must look edited next time.
        now.retain(|path, stamp| {
            !source.contains_key(path) || state.stamps.get(path) == Some(stamp)
        });
        state.readers.add(latest);
        (state.stamps, state.footprint) = (now, Some(footprint));
        Ok(None)
    }

    /// Records a build that was vouched for. With `tied_to`, its files are of no use to any other
    /// cohort.
    pub fn succeed(mut self, tied_to: Option<&Path>) -> Result<()> {
        self.state.tied_to = tied_to.map(Path::to_owned).or(self.state.tied_to.take());
        // No hash guards these files, so they must not be vouched for before they are on the disk.
        let files: Vec<PathBuf> = self.state.stamps.keys().map(|it| self.tree.join(it)).collect();
        disk::sync(&self.lease.dir, &files)?;
        self.end(Latest::Succeeded)
    }

    pub fn fail(self) -> Result<()> {
        self.end(Latest::Failed)
    }

    /// Drops the build, and keeps later runs from trying it here.
    pub fn give_up(mut self) -> Result<()> {
        self.lease.clear()?;
        self.state = State::default();
        self.end(Latest::Unmovable)
    }

    pub fn destroy(self) {
        if self.lease.is_valid() {
            let _ = self.lease.destroy();
        }
    }

    /// Whether the directory is still ours, and has room.
    pub fn is_sound(&self) -> bool {
        self.lease.is_valid() && !disk::is_full(&self.lease.dir)
    }

    fn end(mut self, latest: Latest) -> Result<()> {
        self.state.latest = latest;
        self.save()?;
        Ok(self.lease.note_size()?)
    }

    fn save(&self) -> Result<()> {
        let dir = &self.lease.dir;
        write_record(NamedTempFile::new_in(dir)?, &dir.join(STATE), &self.state)
    }

    /// Of all in the tree but its directories.
    fn stamps(&self) -> Result<BTreeMap<String, Stamp>> {
        let nodes = tree::walk(&self.tree, |_, _| false)?.into_iter();
        let files = nodes.filter(|(_, kind)| *kind != tree::NodeKind::EmptyDirectory);
        let stamp =
            |path: String| Ok((Stamp::of(&self.tree.join(&path).symlink_metadata()?), path));
        files.map(|(path, _)| stamp(path).map(|(stamp, path)| (path, stamp))).collect()
    }
}

fn by_path(files: &[TreeEntry]) -> HashMap<&String, &Content> {
    files.iter().map(|file| (&file.path, &file.is)).collect()
}

/// A killed runner's launchers need a moment to end its build. A lock that outlasts that is held by
/// a run that has resumed.
fn await_launchers(alive: &Path, study: &Study) {
    let Some(file) = File::open(alive).ok().filter(|_| alive != study.alive()) else { return };
    let deadline = Instant::now() + Duration::from_secs(5);
    while file.try_lock().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
}
