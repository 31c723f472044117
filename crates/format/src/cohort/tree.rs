//! Directories as sorted lists of entries: walking, hashing, comparing and copying them.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use walkdir::WalkDir;

use super::stays_inside;
use crate::error::fail;
use crate::parallel;
use crate::records::{Content, TreeEntry};
use crate::records::{Digest, Hasher, hash_stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    File,
    Link,
    EmptyDirectory,
    /// A FIFO, a socket or a device.
    Special,
}

/// Lists what lies under `root`, sorted by path, with no link followed. `skip` prunes by path from
/// `root`. A name that is not UTF-8 is an error, since JSON could not hold it.
pub fn walk(
    root: &Path,
    mut skip: impl FnMut(&str, bool) -> bool,
) -> Result<Vec<(String, NodeKind)>> {
    let mut nodes: Vec<(String, NodeKind)> = Vec::new();
    let mut walker = WalkDir::new(root).min_depth(1).into_iter();
    while let Some(entry) = walker.next() {
        let entry = entry.with_context(|| format!("cannot list {}", root.display()))?;
        let (path, file_type) = (entry.relative_path(), entry.file_type());
        if skip(&path.to_string_lossy(), file_type.is_dir()) {
            if file_type.is_dir() {
                walker.skip_current_dir();
            }
            continue;
        }
        let Some(path) = path.to_str() else {
            fail!("the name {path:?} is not UTF-8"; help: "rename it, or leave it out");
        };
        // The walk is depth-first, so a directory that has anything in it is followed by that.
        if let Some((last, NodeKind::EmptyDirectory)) = nodes.last()
            && is_under(path, last)
        {
            nodes.pop();
        }
        let kind = match () {
            () if file_type.is_file() => NodeKind::File,
            () if file_type.is_symlink() => NodeKind::Link,
            () if file_type.is_dir() => NodeKind::EmptyDirectory,
            () => NodeKind::Special,
        };
        nodes.push((path.to_owned(), kind));
    }
    nodes.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(nodes)
}

/// Whether `path` is `dir` or lies below it.
pub fn is_under(path: &str, dir: &str) -> bool {
    path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Hashes one thing that [`walk`] found, and shows a file's bytes to `also`.
pub fn inspect(
    root: &Path,
    (path, kind): &(String, NodeKind),
    also: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<TreeEntry> {
    let full = root.join(path);
    let read = || -> io::Result<Content> {
        Ok(match kind {
            NodeKind::File => {
                let file = File::open(&full)?;
                let executable = file.metadata()?.permissions().mode() & 0o100 != 0;
                let blob = hash_stream(file, also)?;
                if executable { Content::Executable(blob) } else { Content::File(blob) }
            }
            NodeKind::Link => {
                let target = fs::read_link(&full)?.into_os_string().into_string();
                Content::Link(target.map_err(|_| io::Error::other("its target is not UTF-8"))?)
            }
            NodeKind::EmptyDirectory => Content::EmptyDirectory,
            NodeKind::Special => {
                return Err(io::Error::other("it is a FIFO, a socket or a device"));
            }
        })
    };
    let is = read().with_context(|| format!("cannot keep {path}"))?;
    Ok(TreeEntry { path: path.clone(), is })
}

/// Walks and hashes a directory.
pub fn snapshot(root: &Path, skip: impl FnMut(&str, bool) -> bool) -> Result<Vec<TreeEntry>> {
    let nodes = walk(root, skip)?;
    parallel::map(&nodes, |node| inspect(root, node, |_| Ok(()))).into_iter().collect()
}

/// The tree hash: the SHA-256 of `KIND\0PATH\0VALUE\0` for each entry, sorted by path. `KIND` is
/// `file` or `executable` with the hash in hex, `link` with the target, or `directory` with nothing.
pub fn digest(entries: &[TreeEntry]) -> Digest {
    let mut hasher = Hasher::new();
    for TreeEntry { path, is } in entries {
        let line = match is {
            Content::File(blob) => format!("file\0{path}\0{}\0", blob.sha256),
            Content::Executable(blob) => format!("executable\0{path}\0{}\0", blob.sha256),
            Content::Link(target) => format!("link\0{path}\0{target}\0"),
            Content::EmptyDirectory => format!("directory\0{path}\0\0"),
        };
        hasher.update(line.as_bytes());
    }
    hasher.finish().sha256
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Added,
    Removed,
    Changed,
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Difference::Added => "added",
            Difference::Removed => "removed",
            Difference::Changed => "changed",
        })
    }
}

/// The files and links that differ between two trees, by path.
pub fn differences<'a>(
    before: &'a [TreeEntry],
    after: &'a [TreeEntry],
) -> Vec<(&'a str, Difference)> {
    let mut sides: BTreeMap<&str, [Option<&Content>; 2]> = BTreeMap::new();
    for (side, entries) in [before, after].into_iter().enumerate() {
        for entry in entries.iter().filter(|entry| entry.is != Content::EmptyDirectory) {
            sides.entry(&entry.path).or_default()[side] = Some(&entry.is);
        }
    }
    let differing = sides.into_iter().filter_map(|(path, sides)| match sides {
        [None, _] => Some((path, Difference::Added)),
        [_, None] => Some((path, Difference::Removed)),
        [before, after] => (before != after).then_some((path, Difference::Changed)),
    });
    differing.collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Frozen,
    Writable,
}

impl Access {
    pub fn mode(self, executable: bool) -> u32 {
        let write = if self == Access::Writable { 0o200 } else { 0 };
        write | if executable { 0o555 } else { 0o444 }
    }
}

/// Takes the right to write off a file, unless it is a hard link: its other name may be the user's.
pub fn freeze(path: &Path) -> io::Result<()> {
    let file = fs::symlink_metadata(path)?;
    if !file.is_file() || file.nlink() > 1 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(Access::Frozen.mode(file.mode() & 0o100 != 0)))
}

/// Builds the tree that `entries` describe in the empty directory `to`, from the files in `from`.
/// A file whose bytes are not the listed ones is an error.
pub fn copy(from: &Path, entries: &[TreeEntry], to: &Path, access: Access) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    // Links come last, so that no file is ever written through one.
    let (links, rest): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| matches!(entry.is, Content::Link(_)));
    // One time for all, so that `make` finds no file older than another.
    let modified = SystemTime::now();
    let place = |entry: &&TreeEntry| {
        copy_entry(from, entry, to, access, modified)
            .with_context(|| format!("cannot copy {}", from.join(&entry.path).display()))
    };
    parallel::map(&rest, place).into_iter().collect::<Result<()>>()?;
    links.iter().try_for_each(place)
}

fn copy_entry(
    from: &Path,
    entry: &TreeEntry,
    to: &Path,
    access: Access,
    modified: SystemTime,
) -> Result<()> {
    let target = to.join(&entry.path);
    let parents = || target.ancestors().skip(1).take_while(|parent| *parent != to);
    let is_link = matches!(entry.is, Content::Link(_));
    if !stays_inside(&entry.path) || is_link && parents().any(Path::is_symlink) {
        bail!("its path leads out of the tree");
    }
    if let Some(parent) = parents().next() {
        fs::create_dir_all(parent)?;
    }
    match &entry.is {
        Content::EmptyDirectory => fs::create_dir_all(&target)?,
        Content::Link(text) => symlink(text, &target)?,
        Content::File(blob) | Content::Executable(blob) => {
            let mode = access.mode(matches!(entry.is, Content::Executable(_)));
            let mut copy =
                OpenOptions::new().write(true).create_new(true).mode(mode).open(&target)?;
            let original = File::open(from.join(&entry.path))?;
            if hash_stream(original, |bytes| copy.write_all(bytes))? != *blob {
                bail!("it has changed since it was frozen");
            }
            copy.set_modified(modified)?;
        }
    }
    Ok(())
}

/// Removes a file or a whole directory, even one that a command has made read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path).or_else(|_| {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }),
    }
}

/// Makes `path` an empty directory, whatever it is now. Quick if it already is one.
pub fn make_empty(path: &Path) -> Result<()> {
    if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
        return Ok(());
    }
    let remake = remove(path).and_then(|()| fs::create_dir_all(path));
    remake.with_context(|| format!("cannot make {} an empty directory", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_the_same_entries_and_notices_a_changed_file() {
        let dir = tempfile::tempdir().unwrap();
        let from = dir.path().join("from");
        fs::create_dir_all(from.join("a/empty")).unwrap();
        fs::write(from.join("a/file"), "one").unwrap();
        symlink("..", from.join("a/up")).unwrap();
        let entries = snapshot(&from, |_, _| false).unwrap();
        let paths: Vec<&str> = entries.iter().map(|entry| entry.path.as_str()).collect();
        assert_eq!(paths, ["a/empty", "a/file", "a/up"]);

        let to = dir.path().join("to");
        copy(&from, &entries, &to, Access::Frozen).unwrap();
        assert_eq!(digest(&snapshot(&to, |_, _| false).unwrap()), digest(&entries));

        fs::write(from.join("a/file"), "two").unwrap();
        let now = snapshot(&from, |_, _| false).unwrap();
        assert_eq!(differences(&entries, &now), [("a/file", Difference::Changed)]);
        let error = copy(&from, &entries, &dir.path().join("again"), Access::Frozen).unwrap_err();
        assert!(format!("{error:#}").contains("a/file: it has changed"));
    }
}
