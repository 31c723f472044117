//! The user's checkout, and what its commits hold. Paths start at its top.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::search::{STUDY, is_search};
use oneknob_format::cohort::tree::is_under;
use oneknob_format::cohort::{PLAN, is_cohort};
use oneknob_format::error::{Code, Error, refuse};
use oneknob_format::privacy::files::looks_like_credential;
use oneknob_harness::project::Tree;
use oneknob_runner::source::{Repository, WORKTREE};

pub struct Checkout {
    /// Opened at the top of the work tree.
    pub repository: Repository,
    /// Where the user stands: empty, or ending in a slash.
    pub here: String,
    /// The revision that stands for the user's side: `WORKTREE`, or `HEAD`.
    pub head: &'static str,
    pub has_untracked: bool,
    /// The tracked files and the untracked ones that are not ignored, less cohorts, searches and credentials.
    /// They are sorted.
    pub(super) files: Vec<String>,
}

impl Checkout {
    pub fn around(dir: &Path) -> Result<Checkout> {
        let remedy =
            "revisions are compared in a git checkout; `oneknob compare` times any two commands";
        let inner = Repository::open(dir, "this repository")
            .map_err(|error| Error::of(&error).help(remedy).code(Code::Usage))?;
        if !inner.has_work_tree {
            refuse!("{} is in no work tree", dir.display(); help: "{remedy}");
        }
        let top = inner.dir.ancestors().nth(inner.prefix.matches('/').count());
        let top = top.context("the work tree has no top")?;
        if top.to_str().is_none() {
            refuse!("the path {} is not UTF-8", top.display(); help: "move the checkout");
        }
        let repository = Repository::open(top, &inner.name)?;
        let mut checkout = Checkout {
            repository,
            here: inner.prefix,
            head: WORKTREE,
            has_untracked: false,
            files: Vec::new(),
        };
        let mut untracked =
            checkout.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let ours = untracked
            .iter()
            .filter_map(|path| path.strip_suffix(PLAN).or(path.strip_suffix(STUDY)));
        let is_evidence =
            |dir: &&str| is_cohort(&top.join(dir)) || !dir.is_empty() && is_search(&top.join(dir));
        let cohorts: Vec<String> = ours.filter(is_evidence).map(Into::into).collect();
        untracked.retain(|path| !cohorts.iter().any(|dir| path.starts_with(dir)));
        untracked.retain(|path| !looks_like_credential(top, path));
        checkout.has_untracked = !untracked.is_empty();
        checkout.files = [checkout.paths(&["ls-files", "-z"])?, untracked].concat();
        checkout.files.sort();
        checkout.files.dedup();
        Ok(checkout)
    }

    /// From now on edits and untracked files are no part of the user's side.
    pub fn keep_to_commits(&mut self) -> Result<()> {
        (self.head, self.has_untracked) = ("HEAD", false);
        // That there is no commit yet is told where the base is looked for.
        if self.repository.find("HEAD")?.is_some() {
            self.files = self.files_at("HEAD")?;
            self.files.sort();
        }
        Ok(())
    }

    pub fn top(&self) -> &Path {
        &self.repository.dir
    }

    /// Whether the user's side is this very commit, as far as tracked files tell.
    pub fn is_at(&self, commit: &str) -> bool {
        self.repository.find("HEAD").is_ok_and(|head| head.as_deref() == Some(commit))
            && (self.head != WORKTREE
                || self.repository.edited("dirty").is_ok_and(|edited| edited.is_empty()))
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.top().join(path)
    }

    pub(super) fn tree(&self) -> Tree<'_> {
        Tree { top: self.top(), here: &self.here, files: &self.files }
    }

    /// Empty if there is no such file.
    pub(super) fn text(&self, path: &str) -> String {
        self.text_at(WORKTREE, path).unwrap_or_default()
    }

    /// `commit` may be the work tree.
    pub(super) fn text_at(&self, commit: &str, path: &str) -> Option<String> {
        let bytes = match commit {
            WORKTREE => {
                Some(self.path(path)).filter(|it| it.is_file()).and_then(|it| fs::read(it).ok())
            }
            _ => self.repository.ask(&["cat-file", "blob", &format!("{commit}:{path}")]).ok(),
        };
        bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(super) fn files_at(&self, commit: &str) -> Result<Vec<String>> {
        self.paths(&["ls-tree", "-r", "-z", "--name-only", commit])
    }

    pub(super) fn has_at(&self, commit: &str, path: &str) -> bool {
        match commit {
            WORKTREE => self.lists(path) && self.path(path).exists(),
            _ => self.repository.ask(&["cat-file", "-e", &format!("{commit}:{path}")]).is_ok(),
        }
    }

    /// Whether a file, or any file under a directory, is among [`Checkout::files`].
    pub(super) fn lists(&self, path: &str) -> bool {
        let first_from =
            |start: &str| self.files.get(self.files.partition_point(|file| file.as_str() < start));
        // `a.b` sorts between `a` and `a/b`.
        [path, &format!("{path}/")].into_iter().filter_map(first_from).any(|it| is_under(it, path))
    }

    /// Those of [`Checkout::files`] that `old` lacks.
    pub(super) fn added_since(&self, old: &str) -> Result<Vec<String>> {
        let old = BTreeSet::from_iter(self.files_at(old)?);
        Ok(self.files.iter().filter(|path| !old.contains(*path)).cloned().collect())
    }

    /// The files of `old` that may differ in `new`. `git diff` would write to the index.
    pub(super) fn touched(&self, old: &str, new: &str) -> Result<Vec<String>> {
        let options = ["-z", "--name-only", "--diff-filter=MDT"];
        match new {
            WORKTREE => self.paths(&[&["diff-index"], &options[..], &[old, "--"]].concat()),
            _ => self.paths(&[&["diff-tree", "-r"], &options[..], &[old, new, "--"]].concat()),
        }
    }

    /// git's answer of one line, unless it fails.
    pub(super) fn line(&self, args: &[&str]) -> Option<String> {
        let answer = self.repository.ask(args).ok()?;
        Some(String::from_utf8_lossy(&answer).trim_end().to_owned()).filter(|it| !it.is_empty())
    }

    pub(super) fn paths(&self, args: &[&str]) -> Result<Vec<String>> {
        let listing = self.repository.ask(args)?;
        Ok(String::from_utf8_lossy(&listing).split_terminator('\0').map(str::to_owned).collect())
    }
}
