//! `path` sources: a directory or one file, as it is now.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::writer::{TreeWriter, Written, utf8};
use super::{Exported, Places, check_hash, lfs};
use crate::cohort::format::{Pinned, TreeEntry};
use crate::cohort::tree::{self, NodeKind};
use crate::cohort::{Digest, times};
use crate::error::fail;
use crate::parallel;

/// What a `path` names.
struct Listing {
    root: PathBuf,
    nodes: Vec<(String, NodeKind)>,
    /// For a single file, the name that it lands under. It differs from the node's behind a link.
    file_name: Option<String>,
}

pub fn export(
    places: &Places,
    written: &str,
    expected: Option<Digest>,
    exclude: &[String],
    dest: &Path,
) -> Result<Exported> {
    let listing = Listing::of(places, written, exclude)?;
    let writer = TreeWriter::new(dest)?;
    let copied = parallel::map(&listing.nodes, |(path, kind)| {
        copy(&listing.root.join(path), *kind, listing.file_name.as_ref().unwrap_or(path), &writer)
    });
    copied.into_iter().collect::<Result<()>>()?;
    let Written { mut files, times } = writer.finish()?;
    lfs::resolve(dest, &mut files, &[], "run `git lfs pull`, or list the file in `exclude`")?;
    let hash = listing.hash(&files);
    check_hash(written, hash, expected)?;
    let pinned = Pinned { origin_sha256: Some(hash), ..Pinned::default() };
    Ok(Exported { files, times, pinned, notes: Vec::new() })
}

pub fn hash(places: &Places, written: &str, exclude: &[String]) -> Result<Digest> {
    let listing = Listing::of(places, written, exclude)?;
    let files =
        parallel::map(&listing.nodes, |node| tree::inspect(&listing.root, node, |_| Ok(())));
    Ok(listing.hash(&files.into_iter().collect::<Result<Vec<_>>>()?))
}

pub fn pattern_for(
    places: &Places,
    file: &Path,
    written: &str,
    exclude: &[String],
) -> Result<Option<String>> {
    let Listing { root, nodes, file_name } = Listing::of(places, written, exclude)?;
    let file = file.canonicalize()?;
    let found = nodes.iter().find(|(path, _)| root.join(path) == file);
    if found.is_some() && file_name.is_some() {
        bail!("{written} is the manifest, which cannot hold its own hash");
    }
    Ok(found.map(|(path, _)| format!("/{}", globset::escape(path))))
}

/// Copies one thing from the disk into a tree, as `name`.
pub fn copy(from: &Path, kind: NodeKind, name: &str, writer: &TreeWriter) -> Result<()> {
    let unreadable = || format!("cannot read {}", from.display());
    match kind {
        NodeKind::File => {
            let file = File::open(from).with_context(unreadable)?;
            let found = file.metadata()?;
            writer.date(name, times::modified(&found));
            writer.file(name, found.permissions().mode() & 0o100 != 0, file).map(drop)
        }
        NodeKind::Link => {
            let target = fs::read_link(from).with_context(unreadable)?;
            let target = utf8(target.as_os_str().as_bytes());
            writer.link(name, target.with_context(|| format!("the target of the link {name}"))?)
        }
        NodeKind::EmptyDirectory => writer.directory(name),
        NodeKind::Special => fail!(
            "{name} is a FIFO, a socket or a device, which cannot be frozen";
            help: "remove it, or list it in `exclude`"
        ),
    }
}

impl Listing {
    fn of(places: &Places, written: &str, exclude: &[String]) -> Result<Listing> {
        let named = places.locate(written);
        let real = match named.canonicalize() {
            Ok(real) => real,
            Err(error) => fail!(
                "cannot read {written}: {error}";
                help: "the path of a source starts at the manifest"
            ),
        };
        if real.is_dir() {
            let nodes = walk(places, &real, &Exclusions::new(exclude)?)?;
            return Ok(Listing { root: real, nodes, file_name: None });
        }
        if !real.is_file() {
            fail!(
                "{written} is a FIFO, a socket or a device";
                help: "name a file or a directory"
            );
        }
        let name =
            |path: &Path| utf8(path.file_name().unwrap_or_default().as_bytes()).map(str::to_owned);
        Ok(Listing {
            nodes: vec![(name(&real)?, NodeKind::File)],
            file_name: Some(name(&named)?),
            root: real.parent().unwrap_or(&real).to_owned(),
        })
    }

    /// A single file has the hash that `sha256sum` prints.
    fn hash(&self, files: &[TreeEntry]) -> Digest {
        let single = self.file_name.as_ref().and_then(|_| files.first()?.is.blob());
        single.map_or_else(|| tree::digest(files), |blob| blob.sha256)
    }
}

fn walk(places: &Places, root: &Path, exclusions: &Exclusions) -> Result<Vec<(String, NodeKind)>> {
    let mut thinned = HashSet::new();
    let mut nodes = tree::walk(root, |path, is_dir| {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let skip = name == ".git"
            || exclusions.cover(path, is_dir)
            || is_dir && places.is_any_cohort(&root.join(path));
        if skip {
            thinned.insert(parent.to_owned());
        }
        skip
    })?;
    // Or else the first run, by making `runs/`, would change the hash.
    nodes.retain(|(path, kind)| *kind != NodeKind::EmptyDirectory || !thinned.contains(path));
    Ok(nodes)
}

/// The patterns of `exclude`, which mean what they would in a `.gitignore` at the source's top.
struct Exclusions {
    anything: GlobSet,
    directories: GlobSet,
}

impl Exclusions {
    fn new(patterns: &[String]) -> Result<Exclusions> {
        let (mut anything, mut directories) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for pattern in patterns {
            let bare = pattern.trim_end_matches('/');
            let anchored = match bare.strip_prefix('/').or(bare.strip_prefix("./")) {
                Some(rest) => rest.to_owned(),
                None if bare.contains('/') => bare.to_owned(),
                None => format!("**/{bare}"),
            };
            let glob = GlobBuilder::new(&anchored).literal_separator(true).build();
            let set = if pattern.ends_with('/') { &mut directories } else { &mut anything };
            set.add(glob.with_context(|| format!("cannot exclude {pattern:?}"))?);
        }
        Ok(Exclusions { anything: anything.build()?, directories: directories.build()? })
    }

    fn cover(&self, path: &str, is_dir: bool) -> bool {
        self.anything.is_match(path) || is_dir && self.directories.is_match(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_read_as_in_gitignore() {
        let patterns = ["*.o", "/top", "docs/*.md", "build/"].map(String::from);
        let exclusions = Exclusions::new(&patterns).unwrap();
        for path in ["a.o", "deep/er/a.o", "top", "docs/a.md"] {
            assert!(exclusions.cover(path, false), "{path}");
        }
        for path in ["a.obj", "deep/top", "docs/deep/a.md", "deep/docs/a.md", "build"] {
            assert!(!exclusions.cover(path, false), "{path}");
        }
        assert!(exclusions.cover("deep/build", true));
    }
}
