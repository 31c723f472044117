//! `path` sources: a directory or one file, as it is now.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use oneknob_format::cohort::times;
use oneknob_format::cohort::tree::{self, NodeKind};
use oneknob_format::error::{Error, fail};
use oneknob_format::parallel;
use oneknob_format::records::{Digest, Pinned, TreeEntry};

use super::writer::{TreeWriter, Written, utf8};
use super::{Exported, SourceDirs, check_hash, credentials, lfs};
use crate::sys::signals;

/// What a `path` names.
struct Listing {
    root: PathBuf,
    nodes: Vec<(String, NodeKind)>,
    /// For a single file, the name that it lands under. It differs from the node's behind a link.
    file_name: Option<String>,
    /// The untracked files that look like credentials: those that the user has named, and the rest.
    named_credentials: Vec<String>,
    left_out: Vec<String>,
}

pub fn export(
    places: &SourceDirs,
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
    let remedy = "to take one, name it in the source, as in `exclude = [\"!.env\"]`, or in the command of `vs`";
    let note = credentials::note(&listing.left_out, remedy);
    check_hash(written, hash, expected).map_err(|error| {
        note.iter().fold(Error::of(&error), |error, note| error.help(note.clone()))
    })?;
    let credentials = listing.named_credentials;
    let pinned = Pinned { origin_sha256: Some(hash), credentials, ..Pinned::default() };
    Ok(Exported { files, times, pinned, notes: Vec::from_iter(note) })
}

pub fn hash(places: &SourceDirs, written: &str, exclude: &[String]) -> Result<Digest> {
    let listing = Listing::of(places, written, exclude)?;
    let go_on = |_: &[u8]| signals::check().map_err(io::Error::other);
    let files = parallel::map(&listing.nodes, |node| tree::inspect(&listing.root, node, go_on));
    Ok(listing.hash(&files.into_iter().collect::<Result<Vec<_>>>()?))
}

pub fn pattern_for(
    places: &SourceDirs,
    file: &Path,
    written: &str,
    exclude: &[String],
) -> Result<Option<String>> {
    let Listing { root, nodes, file_name, .. } = Listing::of(places, written, exclude)?;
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
    fn of(places: &SourceDirs, written: &str, exclude: &[String]) -> Result<Listing> {
        let named = places.locate(written);
        let real = match named.canonicalize() {
            Ok(real) => real,
            Err(error) => fail!(
                "cannot read {written}: {error}";
                help: "the path of a source starts at the manifest"
            ),
        };
        if real.is_dir() {
            let exclusions = Exclusions::new(exclude)?;
            let mut nodes = walk(places, &real, &exclusions)?;
            let paths = Vec::from_iter(nodes.iter().map(|(path, _)| path.as_str()));
            let (named_credentials, left_out): (Vec<_>, Vec<_>) =
                credentials::untracked(&real, credentials::among(&real, &paths))
                    .into_iter()
                    .partition(|path| exclusions.take(path));
            nodes.retain(|(path, _)| left_out.binary_search(path).is_err());
            return Ok(Listing { root: real, nodes, file_name: None, named_credentials, left_out });
        }
        if !real.is_file() {
            fail!(
                "{written} is a FIFO, a socket or a device";
                help: "name a file or a directory"
            );
        }
        let name =
            |path: &Path| utf8(path.file_name().unwrap_or_default().as_bytes()).map(str::to_owned);
        let (root, real_name) = (real.parent().unwrap_or(&real), name(&real)?);
        let file_name = name(&named)?;
        let found = credentials::untracked(root, credentials::among(root, &[&real_name]));
        Ok(Listing {
            nodes: vec![(real_name, NodeKind::File)],
            named_credentials: found.iter().map(|_| file_name.clone()).collect(),
            file_name: Some(file_name),
            root: root.to_owned(),
            left_out: Vec::new(),
        })
    }

    /// A single file has the hash that `sha256sum` prints.
    fn hash(&self, files: &[TreeEntry]) -> Digest {
        let single = self.file_name.as_ref().and_then(|_| files.first()?.is.blob());
        single.map_or_else(|| tree::digest(files), |blob| blob.sha256)
    }
}

fn walk(
    places: &SourceDirs,
    root: &Path,
    exclusions: &Exclusions,
) -> Result<Vec<(String, NodeKind)>> {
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
    globs: GlobSet,
    /// One for each of the `globs`.
    patterns: Vec<Pattern>,
}

struct Pattern {
    /// It starts with `!`.
    takes: bool,
    only_directories: bool,
}

impl Exclusions {
    fn new(written: &[String]) -> Result<Exclusions> {
        let (mut globs, mut patterns) = (GlobSetBuilder::new(), Vec::new());
        for pattern in written {
            let bare = pattern.strip_prefix('!').unwrap_or(pattern).trim_end_matches('/');
            let anchored = match bare.strip_prefix('/').or(bare.strip_prefix("./")) {
                Some(rest) => rest.to_owned(),
                None if bare.contains('/') => bare.to_owned(),
                None => format!("**/{bare}"),
            };
            let glob = GlobBuilder::new(&anchored).literal_separator(true).build();
            globs.add(glob.with_context(|| format!("cannot exclude {pattern:?}"))?);
            let takes = pattern.starts_with('!');
            patterns.push(Pattern { takes, only_directories: pattern.ends_with('/') });
        }
        Ok(Exclusions { globs: globs.build()?, patterns })
    }

    /// The last pattern that matches decides.
    fn deciding(&self, path: &str, is_dir: bool) -> Option<&Pattern> {
        let matching = self.globs.matches(path).into_iter().map(|at| &self.patterns[at]);
        matching.rev().find(|pattern| is_dir || !pattern.only_directories)
    }

    fn cover(&self, path: &str, is_dir: bool) -> bool {
        self.deciding(path, is_dir).is_some_and(|pattern| !pattern.takes)
    }

    /// Whether a pattern with `!` names this file.
    fn take(&self, path: &str) -> bool {
        self.deciding(path, false).is_some_and(|pattern| pattern.takes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_read_as_in_gitignore() {
        let patterns = ["*.o", "/top", "docs/*.md", "build/", "!kept.o"].map(String::from);
        let exclusions = Exclusions::new(&patterns).unwrap();
        for path in ["a.o", "deep/er/a.o", "top", "docs/a.md"] {
            assert!(exclusions.cover(path, false), "{path}");
        }
        for path in ["a.obj", "deep/top", "docs/deep/a.md", "deep/docs/a.md", "build", "kept.o"] {
            assert!(!exclusions.cover(path, false), "{path}");
        }
        assert!(exclusions.cover("deep/build", true));
        assert!(exclusions.take("deep/kept.o") && !exclusions.take("a.obj"));
    }
}
