//! Building a frozen tree from names that nobody has vouched for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use oneknob_format::cohort::tree::Access;
use oneknob_format::error::error;
use oneknob_format::records::{Content, TreeEntry, hash_stream};

use super::once::lock;
use crate::sys::signals;

/// Writes files into an empty directory and hashes them on the way.
///
/// No link exists on the disk until every file and directory does, so nothing can be written
/// through one, even where the file system takes two spellings for one name.
pub struct TreeWriter<'a> {
    root: &'a Path,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<String, Content>,
    /// The directories that have something in them. They exist on the disk.
    parents: HashSet<String>,
    times: HashMap<String, i64>,
}

/// A tree that has been written.
pub struct Written {
    /// Sorted by path.
    pub files: Vec<TreeEntry>,
    /// What [`TreeWriter::date`] was told of each, or else 0.
    pub times: Vec<i64>,
}

impl<'a> TreeWriter<'a> {
    pub fn new(root: &'a Path) -> Result<TreeWriter<'a>> {
        fs::create_dir_all(root).with_context(|| format!("cannot create {}", root.display()))?;
        Ok(TreeWriter { root, state: Mutex::default() })
    }

    /// Writes a file, and returns its length.
    pub fn file(&self, path: &str, executable: bool, bytes: impl Read) -> Result<u64> {
        signals::check()?;
        self.make_room(path)?;
        let is = write_frozen(&self.root.join(path), executable, bytes)
            .with_context(|| format!("cannot copy {path}"))?;
        let length = is.blob().map_or(0, |blob| blob.bytes);
        lock(&self.state).entries.insert(path.to_owned(), is);
        Ok(length)
    }

    /// Writes a copy of a file that is already in the tree.
    pub fn duplicate(&self, path: &str, original: &str) -> Result<()> {
        let is = lock(&self.state).entries.get(original).cloned();
        match is {
            Some(Content::Link(target)) => self.link(path, &target),
            Some(is @ (Content::File(_) | Content::Executable(_))) => {
                let bytes = File::open(self.root.join(original))?;
                self.file(path, matches!(is, Content::Executable(_)), bytes).map(drop)
            }
            _ => bail!("{path} is a hard link to {original}, which is not a file before it"),
        }
    }

    /// Gives a further name to a file that is already in the tree. Returns whether the disk allows that.
    pub fn hard_link(&self, path: &str, original: &str) -> Result<bool> {
        signals::check()?;
        self.make_room(path)?;
        let mut state = lock(&self.state);
        let is = state.entries.get(original).filter(|is| is.blob().is_some()).cloned();
        let is =
            is.filter(|_| fs::hard_link(self.root.join(original), self.root.join(path)).is_ok());
        Ok(is.map(|is| state.entries.insert(path.to_owned(), is)).is_some())
    }

    pub fn link(&self, path: &str, target: &str) -> Result<()> {
        self.make_room(path)?;
        lock(&self.state).entries.insert(path.to_owned(), Content::Link(target.to_owned()));
        Ok(())
    }

    pub fn directory(&self, path: &str) -> Result<()> {
        if lock(&self.state).parents.contains(path) {
            return Ok(());
        }
        self.make_room(path)?;
        fs::create_dir_all(self.root.join(path))
            .with_context(|| format!("cannot create {path}"))?;
        lock(&self.state).entries.insert(path.to_owned(), Content::EmptyDirectory);
        Ok(())
    }

    /// Takes note of when a file was last written at its origin.
    pub fn date(&self, path: &str, time: i64) {
        lock(&self.state).times.insert(path.to_owned(), time);
    }

    /// Makes the links, and lists the tree.
    pub fn finish(self) -> Result<Written> {
        let State { entries, times, .. } = std::mem::take(&mut *lock(&self.state));
        for (path, is) in &entries {
            if let Content::Link(target) = is {
                symlink(target, self.root.join(path))
                    .with_context(|| format!("cannot make the link {path}"))?;
            }
        }
        let times = entries.keys().map(|path| times.get(path).copied().unwrap_or(0)).collect();
        let files = entries.into_iter().map(|(path, is)| TreeEntry { path, is }).collect();
        Ok(Written { files, times })
    }

    /// Checks a path and makes its directory. As in tar, an entry replaces an earlier one.
    fn make_room(&self, path: &str) -> Result<()> {
        if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            bail!(
                "the path {path:?} is absolute or has `..` in it, and could lead out of the tree"
            );
        }
        let mut state = lock(&self.state);
        if state.parents.contains(path) {
            bail!("{path} is both a directory and a link or file");
        }
        match state.entries.remove(path) {
            Some(Content::File(_) | Content::Executable(_)) => {
                fs::remove_file(self.root.join(path))?;
            }
            Some(Content::EmptyDirectory) => fs::remove_dir(self.root.join(path))?,
            Some(Content::Link(_)) | None => {}
        }
        match path.rsplit_once('/') {
            Some((parent, _)) if !state.parents.contains(parent) => {
                self.make_parents(&mut state, path)
            }
            _ => Ok(()),
        }
    }

    fn make_parents(&self, state: &mut State, path: &str) -> Result<()> {
        for parent in path.match_indices('/').map(|(end, _)| &path[..end]) {
            if state.parents.contains(parent) {
                continue;
            }
            match state.entries.remove(parent) {
                Some(Content::Link(_)) => bail!("the path {path} goes through the link {parent}"),
                Some(Content::EmptyDirectory) => {}
                Some(_) => bail!("the path {path} goes through the file {parent}"),
                None => fs::create_dir(self.root.join(parent))
                    .with_context(|| format!("cannot create {parent}"))?,
            }
            state.parents.insert(parent.to_owned());
        }
        Ok(())
    }
}

/// Creates a file that is read-only from the start.
pub fn write_frozen(path: &Path, executable: bool, bytes: impl Read) -> Result<Content> {
    let mode = Access::Frozen.mode(executable);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    let blob = hash_stream(bytes, |piece| file.write_all(piece))?;
    Ok(if executable { Content::Executable(blob) } else { Content::File(blob) })
}

/// A name as text, since JSON could hold no other.
pub fn utf8(name: &[u8]) -> Result<&str> {
    std::str::from_utf8(name).map_err(|_| {
        error!(
            "the name \"{}\" is not UTF-8",
            name.escape_ascii();
            help: "rename it"
        )
        .into()
    })
}
