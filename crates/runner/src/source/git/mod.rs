//! `git` sources. The user's repository is only ever read.

mod checkout;
mod commit;
mod diff;
mod fetch;
mod promisor;
mod remote;
pub mod repository;
mod submodule;
mod worktree;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::fail;
use oneknob_format::records::{Edits, Pinned};

use super::once::OncePerKey;
use super::writer::{TreeWriter, Written};
use super::{Exported, SourceDirs, child, credentials, lfs, some_of};
use fetch::Remotes;
use remote::Remote;
use repository::Repository;

/// The revision that stands for the files on the disk.
pub const WORKTREE: &str = "WORKTREE";

/// What a hook or a wrapper may have set to point git at another repository, or at part of one.
const REDIRECTIONS: [&str; 13] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// git in `dir`, set to ask nothing, start no daemon, refresh no index and substitute no object.
pub fn command(dir: &Path) -> Command {
    let mut git = Command::new("git");
    for name in REDIRECTIONS {
        git.env_remove(name);
    }
    git.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_NO_REPLACE_OBJECTS", "1");
    git.env("GIT_TERMINAL_PROMPT", "0").env("GCM_INTERACTIVE", "never").env("LC_ALL", "C");
    git.args(["-c", "core.fsmonitor=", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    git.arg("-C").arg(dir);
    git
}

/// What a repository names its objects by.
#[derive(Clone, Copy)]
pub enum Hash {
    Sha1,
    Sha256,
}

/// A new repository in the scratch directory.
pub fn init_bare(places: &SourceDirs, hash: Hash) -> Result<PathBuf> {
    let dir = places.fresh_dir()?;
    let name = match hash {
        Hash::Sha1 => "sha1",
        Hash::Sha256 => "sha256",
    };
    child::output(command(&dir).env("GIT_DEFAULT_HASH", name).args([
        "init",
        "--quiet",
        "--bare",
        "--template=",
    ]))?;
    Ok(dir)
}

/// The repositories of one run, and what their revisions were when it first asked.
#[derive(Default)]
pub struct Repositories {
    local: OncePerKey<PathBuf, Repository>,
    remotes: Remotes,
    /// By repository and revision, as the manifest writes them.
    commits: OncePerKey<(String, String), String>,
    /// The revisions that the run takes of each local directory.
    revisions: BTreeMap<PathBuf, BTreeSet<String>>,
}

/// How a commit's files are written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// With the bytes that the repository stores, which are the same on every machine.
    Stored,
    /// As the checkout would have them: with its line ends, encodings and filters.
    CheckedOut,
    /// The same, and like the files on the disk wherever git sees no edit between the two.
    BesideWorkTree,
}

/// One export in the making.
struct Export<'a> {
    places: &'a SourceDirs,
    remotes: &'a Remotes,
    form: Form,
    writer: TreeWriter<'a>,
    submodules: BTreeMap<String, String>,
    /// Every repository that gave files.
    visited: Vec<Repository>,
    /// Of a work tree, the paths that are not as they were committed.
    changed: HashSet<String>,
    untracked: HashSet<String>,
    /// git could not tell which files have changed.
    is_blind: bool,
    /// Files that look like credentials: the untracked ones, and those that were decrypted and taken.
    left_out: Vec<String>,
    credentials: Vec<String>,
    notes: Vec<String>,
}

impl Repositories {
    pub fn expect(&mut self, places: &SourceDirs, location: &str, rev: &str) {
        if let Ok(dir) = places.locate(location).canonicalize() {
            self.revisions.entry(dir).or_default().insert(rev.to_owned());
        }
    }

    /// Revisions of a checkout that are compared must be what its user builds and runs.
    fn form(&self, places: &SourceDirs, location: &str) -> Form {
        let Ok(own) = places.locate(location).canonicalize() else { return Form::Stored };
        if self.revisions.iter().any(|(dir, revs)| own.starts_with(dir) && revs.contains(WORKTREE))
        {
            Form::BesideWorkTree
        } else if self.revisions.get(&own).is_some_and(|revs| revs.len() > 1) {
            Form::CheckedOut
        } else {
            Form::Stored
        }
    }

    pub fn remember(&self, location: &str, rev: &str, commit: &str) {
        self.commits.first((location.to_owned(), rev.to_owned()), commit.to_owned());
    }

    pub fn commit(&self, places: &SourceDirs, location: &str, rev: &str) -> Result<String> {
        self.commits.get((location.to_owned(), rev.to_owned()), || {
            match Remote::named(places, location) {
                Some(remote) => Ok(self.remotes.fetch(places, &remote, rev)?.1),
                None => self.local(places, location)?.resolve(rev),
            }
        })
    }

    pub fn export(
        &self,
        places: &SourceDirs,
        location: &str,
        rev: &str,
        dest: &Path,
    ) -> Result<Exported> {
        let mut export = Export {
            places,
            remotes: &self.remotes,
            form: self.form(places, location),
            writer: TreeWriter::new(dest)?,
            submodules: BTreeMap::new(),
            visited: Vec::new(),
            changed: HashSet::new(),
            untracked: HashSet::new(),
            is_blind: false,
            left_out: Vec::new(),
            credentials: Vec::new(),
            notes: Vec::new(),
        };
        let remote = Remote::named(places, location);
        if rev == WORKTREE {
            if remote.is_some() {
                fail!(
                    "{location} has no work tree";
                    help: "WORKTREE needs the path of a checkout"
                );
            }
            let repository = self.local(places, location)?;
            export.work_tree(&repository, "")?;
            let [changed, untracked] =
                [&export.changed, &export.untracked].map(|paths| paths.len() as u64);
            let edits = (!export.is_blind).then_some(Edits { changed, untracked });
            let mut exported = export.finish(dest, &repository, repository.find("HEAD")?)?;
            exported.pinned.edits = edits;
            return Ok(exported);
        }
        let commit = self.commit(places, location, rev)?;
        let repository = match &remote {
            Some(remote) => self.remotes.fetch(places, remote, &commit)?.0,
            None => self.local(places, location)?,
        };
        export.commit(&repository, &commit, "")?;
        if export.form != Form::BesideWorkTree {
            export.notes.extend(unused_edits(&repository));
        }
        export.finish(dest, &repository, Some(commit))
    }

    fn local(&self, places: &SourceDirs, location: &str) -> Result<Repository> {
        let dir = places.locate(location);
        if !dir.is_dir() {
            fail!(
                "there is no directory {location}";
                help: "`git` takes a URL, or a path that starts at the manifest"
            );
        }
        self.local.get(dir.clone(), || {
            Repository::open(&dir, location)
                .with_context(|| format!("cannot read {location} as a git repository"))
        })
    }
}

impl Export<'_> {
    fn finish(self, dest: &Path, top: &Repository, commit: Option<String>) -> Result<Exported> {
        let Written { mut files, times } = self.writer.finish()?;
        let is_own = |path: &String| {
            self.is_blind || self.changed.contains(path) || self.untracked.contains(path)
        };
        let times = worktree::ranks(&times, files.iter().map(|file| is_own(&file.path)));
        let stores: Vec<PathBuf> = self.visited.iter().flat_map(Repository::lfs_stores).collect();
        let remedy = "run `git lfs fetch` for this revision in a clone, and name that clone's path";
        lfs::resolve(dest, &mut files, &stores, remedy)?;
        let origin_sha256 = Some(tree::digest(&files));
        let subject = commit.as_deref().map(|commit| top.subject(commit)).transpose()?;
        let (submodules, credentials, mut notes) = (self.submodules, self.credentials, self.notes);
        let pinned =
            Pinned { commit, subject, submodules, origin_sha256, credentials, ..Pinned::default() };
        let remedy = "to take one, make it a `path` source, or name it in the command of `vs`";
        notes.extend(credentials::note(&self.left_out, remedy));
        Ok(Exported { files, times, pinned, notes })
    }
}

/// A checkout too broken to have a status is no reason to refuse its commits.
fn unused_edits(repository: &Repository) -> Option<String> {
    let edited = repository.edited("untracked").ok().filter(|edited| !edited.is_empty())?;
    Some(format!(
        "local edits in {} were not used ({}); `rev = \"{WORKTREE}\"` would take them",
        repository.name,
        some_of(&edited)
    ))
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The records of a listing that git made with `-z`.
fn records(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// Splits a record of `ls-tree` or `ls-files --stage` into its three fields and its path.
fn fields(record: &[u8]) -> Result<([&str; 3], &str)> {
    let tab = memchr::memchr(b'\t', record).context("git listed an entry with no path")?;
    let fields: Vec<&str> = std::str::from_utf8(&record[..tab])?.split(' ').collect();
    let fields = fields.try_into().ok().context("git listed an entry in an unknown form")?;
    Ok((fields, super::writer::utf8(&record[tab + 1..])?))
}
