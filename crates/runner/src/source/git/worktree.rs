//! `WORKTREE`: the tracked files and the untracked ones that are not ignored, as they are on disk.
//! What a sparse checkout leaves out comes from the index, since a commit has it too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::NodeKind;
use oneknob_format::error::fail;
use oneknob_format::parallel;

use super::commit::{Entry, SUBMODULE};
use super::repository::Repository;
use super::{Export, fields, promisor, records, submodule};
use crate::source::credentials;
use crate::source::path::copy;
use crate::source::writer::utf8;

#[derive(Clone, Copy, PartialEq)]
enum Listed {
    File,
    Untracked,
    Submodule,
    /// An untracked clone, which git lists without looking inside.
    Repository,
}

impl Export<'_> {
    /// `under` is empty or ends in a slash.
    pub fn work_tree(&mut self, repository: &Repository, under: &str) -> Result<()> {
        if !repository.has_work_tree {
            fail!("{} has no work tree", repository.name; help: "name a commit, or a checkout");
        }
        let index = repository.ask(&["ls-files", "-z", "--stage"])?;
        let entry =
            |record| fields(record).map(|([mode, object, _], path)| Entry { mode, object, path });
        let tracked = records(&index).map(entry).collect::<Result<Vec<_>>>()?;
        let mut listing = self.list(repository, &tracked)?;
        self.leave_out_credentials(repository, &mut listing, under);
        let untracked = listing
            .iter()
            .filter(|(_, listed)| matches!(listed, Listed::Untracked | Listed::Repository));
        self.untracked.extend(untracked.map(|(path, _)| format!("{under}{path}")));
        let flags = repository.ask(&["ls-files", "-z", "-v"])?;
        self.is_blind |= has_unwatched(repository, &flags);
        match repository.edited("dirty") {
            Ok(paths) => self.changed.extend(paths.iter().map(|path| format!("{under}{path}"))),
            // A filter that is not installed is no reason to refuse the files.
            Err(_) => self.is_blind = true,
        }
        let is_file =
            |(_, listed): &(_, Listed)| matches!(listed, Listed::File | Listed::Untracked);
        let (files, nested): (Vec<_>, Vec<_>) = listing.into_iter().partition(is_file);
        let copied = parallel::map(&files, |(path, _)| {
            let from = repository.dir.join(path);
            let Some(kind) = kind_of(&from)? else { return Ok(()) };
            copy(&from, kind, &format!("{under}{path}"), &self.writer)
        });
        copied.into_iter().collect::<Result<()>>()?;
        let on_disk = files.iter().map(|(path, _)| path.as_str());
        self.note_decrypted(
            repository,
            on_disk.filter(|it| exists(repository, it.as_bytes())),
            under,
        )?;
        self.fill_in(repository, &tracked, &flags, under)?;
        self.visited.push(repository.clone());
        for (path, listed) in nested {
            let full = format!("{under}{path}");
            let Some(inner) = submodule::checkout(repository, &path, &full) else {
                if let Some(entry) = tracked.iter().find(|entry| entry.path == path) {
                    self.recorded_submodule(repository, "HEAD", entry, under)?;
                    continue;
                }
                fail!(
                    "the submodule {full} is missing";
                    help: "run `git submodule update --init --recursive`"
                );
            };
            self.work_tree(&inner, &format!("{full}/"))?;
            if let (Listed::Submodule, Some(commit)) = (listed, inner.find("HEAD")?) {
                self.submodules.insert(full, commit);
            }
        }
        Ok(())
    }

    fn leave_out_credentials(
        &mut self,
        repository: &Repository,
        listing: &mut BTreeMap<String, Listed>,
        under: &str,
    ) {
        let untracked = listing.iter().filter(|(_, listed)| **listed == Listed::Untracked);
        let untracked = Vec::from_iter(untracked.map(|(path, _)| path.as_str()));
        for path in credentials::among(&repository.dir, &untracked) {
            listing.remove(&path);
            self.left_out.push(format!("{under}{path}"));
        }
    }

    /// Writes the files that have the skip-worktree bit and are not on the disk.
    fn fill_in(
        &mut self,
        repository: &Repository,
        tracked: &[Entry],
        flags: &[u8],
        under: &str,
    ) -> Result<()> {
        let absent: HashSet<&[u8]> =
            records(flags).filter_map(skipped).filter(|path| !exists(repository, path)).collect();
        let is_wanted = |it: &&Entry| it.mode != SUBMODULE && absent.contains(it.path.as_bytes());
        let wanted = Vec::from_iter(tracked.iter().filter(is_wanted).copied());
        if wanted.is_empty() {
            return Ok(());
        }
        promisor::fetch_missing(self.places, repository, &format!("HEAD:{}", repository.prefix))?;
        let whole = repository.ask(&["ls-files", "-z", "--stage", "--full-name", ":/"])?;
        self.check_out(repository, &whole, &wanted, under)
    }

    /// A map, since a file with a conflict is in the index several times.
    fn list(&self, repository: &Repository, tracked: &[Entry]) -> Result<BTreeMap<String, Listed>> {
        let mut listed = BTreeMap::new();
        // Where a directory has become a link, its tracked files are gone, whatever lies behind it.
        let mut linked = Ancestors::new(&repository.dir, Path::is_symlink);
        for &Entry { mode, path, .. } in tracked {
            if !linked.any_of(path.as_bytes()) {
                let is = if mode == SUBMODULE { Listed::Submodule } else { Listed::File };
                listed.insert(path.to_owned(), is);
            }
        }
        let untracked = repository.ask(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let mut cohorts = Ancestors::new(&repository.dir, |dir| self.places.is_any_cohort(dir));
        for path in records(&untracked).filter(|path| !cohorts.any_of(path)) {
            let path = utf8(path)?;
            match path.strip_suffix('/') {
                Some(dir) => listed.insert(dir.to_owned(), Listed::Repository),
                None => listed.insert(path.to_owned(), Listed::Untracked),
            };
        }
        Ok(listed)
    }
}

/// Whether git has been told not to look at some file that is there, and so would miss an edit to it.
/// `flags` is what `ls-files -v` lists, which has a small letter for assume-unchanged.
fn has_unwatched(repository: &Repository, flags: &[u8]) -> bool {
    records(flags).any(|record| match skipped(record) {
        Some(path) => exists(repository, path),
        None => record[0].is_ascii_lowercase(),
    })
}

/// The path of a record of `ls-files -v`, if it has the skip-worktree bit.
fn skipped(record: &[u8]) -> Option<&[u8]> {
    record.strip_prefix(b"S ").or(record.strip_prefix(b"s "))
}

fn exists(repository: &Repository, path: &[u8]) -> bool {
    repository.dir.join(OsStr::from_bytes(path)).symlink_metadata().is_ok()
}

/// Orders files by their `times`, but tells two committed ones apart only where one of the user's own
/// lies between them. A checkout writes in no meaningful order, and the other arm's commit has none.
pub fn ranks(times: &[i64], is_own: impl Iterator<Item = bool>) -> Vec<i64> {
    let mut own: Vec<i64> =
        times.iter().zip(is_own).filter_map(|(time, is_own)| is_own.then_some(*time)).collect();
    own.sort();
    own.dedup();
    let rank = |time| own.binary_search(time).map_or_else(|gap| 2 * gap, |at| 2 * at + 1);
    times.iter().map(|time| rank(time) as i64).collect()
}

/// Nothing for a tracked file that was deleted, or that gave way to a directory.
fn kind_of(path: &Path) -> Result<Option<NodeKind>> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() => Ok(Some(NodeKind::File)),
        Ok(found) if found.is_symlink() => Ok(Some(NodeKind::Link)),
        Ok(found) => Ok((!found.is_dir()).then_some(NodeKind::Special)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Puts one question to the directories above many paths, once for each directory.
struct Ancestors<'a, F> {
    root: &'a Path,
    question: F,
    answers: HashMap<&'a [u8], bool>,
}

impl<'a, F: Fn(&Path) -> bool> Ancestors<'a, F> {
    fn new(root: &'a Path, question: F) -> Self {
        Ancestors { root, question, answers: HashMap::new() }
    }

    fn any_of(&mut self, path: &'a [u8]) -> bool {
        memchr::memchr_iter(b'/', path).map(|end| &path[..end]).any(|dir| {
            let ask = || (self.question)(&self.root.join(OsStr::from_bytes(dir)));
            *self.answers.entry(dir).or_insert_with(ask)
        })
    }
}
