//! Getting a source's bytes into the cohort: from a path, a git revision or an archive, and then
//! through its patches.

mod archive;
mod child;
mod credentials;
pub mod expansion;
pub mod extract;
mod git;
mod lfs;
mod links;
mod once;
mod patch;
mod path;
mod writer;

pub use credentials::committed_version;
pub use git::WORKTREE;
pub use git::repository::{Repository, subject_of};
pub use patch::NO_CHANGE;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::is_cohort;
use oneknob_format::cohort::search::{STUDY, is_search};
use oneknob_format::error::{Error, Interrupted, fail};
use oneknob_format::privacy;
use oneknob_format::records::{Digest, Origin, Pinned, Source, TreeEntry};

use crate::sys::{disk, signals};
use once::OncePerKey;

/// A source as it lies in its directory.
#[derive(Debug, Default)]
pub struct Exported {
    /// Sorted by path. The files are frozen.
    pub files: Vec<TreeEntry>,
    /// Of each file at its origin, before patches. Only their order means anything.
    pub times: Vec<i64>,
    pub pinned: Pinned,
    pub notes: Vec<String>,
}

/// Exports the sources of one run, from any number of threads.
pub struct Exporter {
    places: SourceDirs,
    repositories: git::Repositories,
    archives: archive::Archives,
    /// The hash that each origin had when it was first exported, by the origin's JSON.
    bases: OncePerKey<String, Option<Digest>>,
}

pub struct SourceDirs {
    /// Where the manifest's paths start.
    base: PathBuf,
    scratch: PathBuf,
    cohort: PathBuf,
}

impl Exporter {
    /// `base` is the manifest's directory, `scratch` takes clones and downloads until the caller
    /// removes it, and `cohort` is left out of any source that it lies in.
    pub fn new(base: &Path, scratch: &Path, cohort: &Path) -> Exporter {
        let absolute = |path: &Path| {
            path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.to_owned())
        };
        let places = SourceDirs {
            base: absolute(base),
            scratch: absolute(scratch),
            cohort: absolute(cohort),
        };
        Exporter {
            places,
            repositories: git::Repositories::default(),
            archives: archive::Archives::default(),
            bases: OncePerKey::default(),
        }
    }

    /// Takes note of a source of the run, before any is exported.
    pub fn expect(&mut self, source: &Source) {
        if let Origin::Git { repository, rev } = &source.origin {
            self.repositories.expect(&self.places, repository, rev);
        }
    }

    /// Holds later exports to what the run resolved before it was interrupted.
    pub fn remember(&self, source: &Source, pinned: &Pinned) {
        if let (Origin::Git { repository, rev }, Some(commit)) = (&source.origin, &pinned.commit) {
            self.repositories.remember(repository, rev, commit);
        }
        self.first_hash(&source.origin, pinned.origin_sha256);
    }

    /// Writes a source into the empty directory `dest`.
    pub fn export(&self, source: &Source, dest: &Path) -> Result<Exported> {
        let mut exported = self.export_patched(source, dest).map_err(masked)?;
        exported.pinned.unpinned_links = links::leading_out(&exported.files);
        exported.notes.extend(links::note(&exported.pinned.unpinned_links));
        exported.notes.iter_mut().for_each(|note| *note = privacy::mask(note));
        Ok(exported)
    }

    /// The commit that a revision stands for.
    pub fn commit(&self, repository: &str, rev: &str) -> Result<String> {
        self.repositories.commit(&self.places, repository, rev).map_err(masked)
    }

    /// What the `sha256` of a `path` source must be.
    pub fn hash_of_path(&self, path: &str, exclude: &[String]) -> Result<Digest> {
        path::hash(&self.places, path, exclude).map_err(masked)
    }

    /// What the `sha256` of an `archive` source must be.
    pub fn hash_of_archive(&self, location: &str, max_size: Option<u64>) -> Result<Digest> {
        self.archives.hash(&self.places, location, max_size).map_err(masked)
    }

    /// The pattern that would exclude `file` from a `path` source, if it is among its files.
    pub fn pattern_for(
        &self,
        file: &Path,
        path: &str,
        exclude: &[String],
    ) -> Result<Option<String>> {
        path::pattern_for(&self.places, file, path, exclude).map_err(masked)
    }

    fn export_patched(&self, source: &Source, dest: &Path) -> Result<Exported> {
        let places = &self.places;
        let mut exported = match &source.origin {
            Origin::Path { path, sha256, exclude } => {
                path::export(places, path, *sha256, exclude, dest)?
            }
            Origin::Git { repository, rev } => {
                self.repositories.export(places, repository, rev, dest)?
            }
            Origin::Archive { location, sha256 } => {
                self.archives.export(places, location, *sha256, source.limits, dest)?
            }
        };
        let hash = exported.pinned.origin_sha256;
        if self.first_hash(&source.origin, hash) != hash {
            fail!(
                "its files have changed since this run first copied them, so the arms would \
                 differ in more than their knob";
                help: "start a new run, and leave the files alone until capture is over"
            );
        }
        patch::apply_all(places, &source.patches, dest, &mut exported)?;
        Ok(exported)
    }

    fn first_hash(&self, origin: &Origin, hash: Option<Digest>) -> Option<Digest> {
        self.bases.first(serde_json::json!(origin).to_string(), hash)
    }
}

impl SourceDirs {
    fn locate(&self, written: &str) -> PathBuf {
        privacy::locate(&self.base, written)
    }

    /// A new empty directory, which lasts as long as the scratch directory does.
    fn fresh_dir(&self) -> Result<PathBuf> {
        let made = std::fs::create_dir_all(&self.scratch)
            .and_then(|()| tempfile::tempdir_in(&self.scratch));
        Ok(made.with_context(|| format!("cannot write in {}", self.scratch.display()))?.keep())
    }

    /// Whether a directory is this run's cohort, which may not look like one yet, another's, or a search.
    fn is_any_cohort(&self, dir: &Path) -> bool {
        dir == self.cohort || is_cohort(dir) || is_search(dir) && dir.join(STUDY).is_file()
    }
}

/// Holds the hash of a file or tree against the manifest's.
fn check_hash(what: &str, actual: Digest, expected: Option<Digest>) -> Result<()> {
    match expected {
        Some(expected) if expected != actual => fail!(
            "{what} does not have the sha256 that the manifest gives\n  expected {expected}\n  \
             found    {actual}";
            help: "if the change is meant, `oneknob pin` writes the new hash; if a stray file \
             made it, such as a report, list that in `exclude`"
        ),
        _ => Ok(()),
    }
}

/// Takes passwords and the user's name out of an error, since it goes into a receipt. A signal and
/// a full disk go into none, and keep the types by which the run knows to stay resumable.
fn masked(error: anyhow::Error) -> anyhow::Error {
    // Ctrl-C reaches git too, whose death is then no fault of the source.
    if let Err(interrupted) = signals::check() {
        return interrupted.into();
    }
    if error.is::<Interrupted>() || disk::lacks_room(&error) {
        return error;
    }
    Error::of(&error).map(privacy::mask).into()
}

/// "a, b, c and 2 more".
fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<&str> = names.iter().take(3).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
