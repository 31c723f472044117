//! Every file and link of the cohort, hashed once. All later checks look paths up here, so no path
//! that a record names is ever handed to the file system unless the walk found a regular file there.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use oneknob_format::cohort::Cohort;
use oneknob_format::cohort::tree::{self, NodeKind};
use oneknob_format::parallel;
use oneknob_format::records::{Artifact, Blob, Digest, hash_stream};

use super::findings::{Checked, Findings, Trouble, demand, wrong};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub struct Stored {
    pub path: String,
    /// Of a link, the hash and length of its target's text.
    pub blob: Blob,
    pub link: Option<String>,
    /// A pack left it out, so the rest is only what the provenance says of it.
    pub omitted: bool,
}

pub struct Store {
    root: PathBuf,
    /// Sorted by path.
    files: Vec<Stored>,
}

pub fn blob_of(bytes: &[u8]) -> Blob {
    Blob { sha256: Digest::of(bytes), bytes: bytes.len() as u64 }
}

impl Store {
    /// `None` if the cohort cannot even be listed.
    pub fn survey(cohort: &Cohort, findings: &mut Findings) -> Option<Store> {
        let root = cohort.root();
        let mut nodes = tree::walk(root, |_, _| false)
            .map_err(|error| {
                let message = format!("{error:#}").replace(&*root.to_string_lossy(), ".");
                findings.problem(message);
            })
            .ok()?;
        nodes.retain(|(_, kind)| *kind != NodeKind::EmptyDirectory);
        let shared = Shared::default();
        let seen = parallel::map(&nodes, |(path, kind)| look_at(&root.join(path), *kind, &shared));
        let mut files = Vec::with_capacity(nodes.len());
        for ((path, _), seen) in nodes.into_iter().zip(seen) {
            match seen {
                Ok((blob, link)) => files.push(Stored { path, blob, link, omitted: false }),
                Err(error) => findings.file(&path, format_args!("cannot be read: {error}")),
            }
        }
        let links = files.iter().filter(|file| file.link.is_some()).count();
        findings.count("files", files.len() - links);
        findings.count("links", links);
        Some(Store { root: root.to_owned(), files })
    }

    /// Lets the provenance stand in for files that are not here.
    pub fn assume<'a>(&mut self, omitted: impl Iterator<Item = (&'a String, &'a Artifact)>) {
        self.files.extend(omitted.map(|(path, artifact)| Stored {
            path: path.clone(),
            blob: Blob { sha256: artifact.sha256, bytes: artifact.bytes },
            link: artifact.link.clone(),
            omitted: true,
        }));
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// Forgets the regular files at these paths, and returns the paths.
    pub fn set_aside(&mut self, is_meant: impl Fn(&str) -> bool) -> Vec<String> {
        let aside = self.files.extract_if(.., |file| file.link.is_none() && is_meant(&file.path));
        aside.map(|file| file.path).collect()
    }

    pub fn files(&self) -> &[Stored] {
        &self.files
    }

    pub fn index(&self, path: &str) -> Option<usize> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok()
    }

    pub fn get(&self, path: &str) -> Option<&Stored> {
        self.index(path).map(|index| &self.files[index])
    }

    /// The regular file that `path` leads to. An absolute link counts as inside if it goes through
    /// the place where the cohort was made, whose hash is `location`.
    pub fn resolve(&self, path: &str, location: Digest) -> Checked<&Stored> {
        let leaves = || wrong!("{path} leads out of the cohort, where an audit does not read");
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut behind: Vec<&str> = Vec::new();
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            match part {
                "" | "." => continue,
                ".." => drop(behind.pop().ok_or_else(leaves)?),
                _ => behind.push(part),
            }
            let here = self.get(&behind.join("/"));
            let Some(mut target) = here.and_then(|file| file.link.as_deref()) else { continue };
            links += 1;
            demand!(links <= MAX_LINKS, "{path} is a loop of links");
            behind.pop();
            if target.starts_with('/') {
                target = below(target, location).ok_or_else(leaves)?;
                behind.clear();
            }
            ahead.extend(target.rsplit('/'));
        }
        self.get(&behind.join("/")).ok_or_else(|| wrong!("{path} is not a file of the cohort"))
    }

    pub fn open(&self, path: &str) -> Checked<File> {
        File::open(self.place(path)?).map_err(|error| wrong!("{path} cannot be read: {error}"))
    }

    /// Where a regular file lies, for a reader that opens it itself.
    pub fn place(&self, path: &str) -> Checked<PathBuf> {
        match self.get(path) {
            Some(file) if file.omitted => Err(Trouble::Omitted(path.to_owned())),
            Some(file) if file.link.is_none() => Ok(self.root.join(path)),
            _ => Err(wrong!("{path} is not a file of the cohort")),
        }
    }
}

/// The hashes of files with several names, by device and inode. Layouts share most of their files.
type Shared = Mutex<HashMap<(u64, u64), Blob>>;

fn hash_once(path: &Path, shared: &Shared) -> io::Result<Blob> {
    let file = File::open(path)?;
    let identity =
        Some(file.metadata()?).filter(|it| it.nlink() > 1).map(|it| (it.dev(), it.ino()));
    let known = || shared.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(blob) = identity.and_then(|identity| known().get(&identity).copied()) {
        return Ok(blob);
    }
    let blob = hash_stream(file, |_| Ok(()))?;
    if let Some(identity) = identity {
        known().insert(identity, blob);
    }
    Ok(blob)
}

fn look_at(path: &Path, kind: NodeKind, shared: &Shared) -> io::Result<(Blob, Option<String>)> {
    match kind {
        NodeKind::File => Ok((hash_once(path, shared)?, None)),
        NodeKind::Link => {
            let target = fs::read_link(path)?.into_os_string();
            Ok((blob_of(target.as_bytes()), Some(target.to_string_lossy().into_owned())))
        }
        _ => Err(io::Error::other("it is a FIFO, a socket or a device")),
    }
}

/// The rest of an absolute path after the directory whose path has this hash.
fn below(path: &str, directory: Digest) -> Option<&str> {
    let path = Path::new(path);
    let top = path.ancestors().find(|top| Digest::of(top.as_os_str().as_bytes()) == directory)?;
    path.strip_prefix(top).ok()?.to_str()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_inside_the_cohort_and_never_out_of_it() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(dir.path().join("a/b")).unwrap();
        std::fs::write(dir.path().join("a/file"), "x").unwrap();
        for (link, target) in [
            ("deep", "a/b"),
            ("moved", "/old/place/a/file"),
            ("absolute", "/elsewhere/a/file"),
            ("up", "../a/file"),
            ("loop", "loop"),
        ] {
            symlink(target, dir.path().join(link)).unwrap();
        }
        let cohort = Cohort::at(dir.path()).unwrap();
        let store = Store::survey(&cohort, &mut Findings::default()).unwrap();
        let resolve = |path| store.resolve(path, Digest::of("/old/place")).map(|file| &file.path);
        for path in ["a/./file", "deep/../file", "moved"] {
            assert_eq!(resolve(path).unwrap(), "a/file");
        }
        for (path, why) in [("absolute", "leads out"), ("up", "leads out"), ("loop", "loop of")] {
            assert!(format!("{:?}", resolve(path).unwrap_err()).contains(why), "{path}");
        }
        assert!(store.open("moved").is_err());
    }
}
