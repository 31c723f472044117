//! Diffs that `git apply` takes back. They are made with an index and a store of objects of ours.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::error::refuse;
use tempfile::TempDir;

use super::checkout::{SETTINGS, ended_by_nul, fed};
use super::commit::SUBMODULE;
use super::records;
use super::repository::Repository;
use crate::source::child;

const AS_PATCH: [&str; 9] = [
    "--patch",
    "--binary",
    "--full-index",
    "--find-renames",
    "--unified=3",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--ignore-submodules=none",
];

impl Repository {
    /// From one commit to another. The repository must be open at its top.
    pub fn diff(&self, old: &str, new: &str) -> Result<Vec<u8>> {
        self.patched(new, [])?.diff_from(old)
    }

    /// From a commit to the work tree, of which `files` lists, in order, all that count.
    pub fn diff_to_work_tree(&self, old: &str, files: &[String]) -> Result<Vec<u8>> {
        let index = PrivateIndex::of(self)?;
        index.feed(
            &["update-index", "-z", "--index-info"],
            &self.ask(&["ls-files", "-z", "--stage"])?,
        )?;
        let flags = self.ask(&["ls-files", "-z", "-v"])?;
        // Of a file that git is told not to look at, only the disk can tell.
        let is_watched = |record: &&[u8]| {
            record[0] == b'H' || !self.dir.join(std::ffi::OsStr::from_bytes(&record[2..])).exists()
        };
        let mut settled =
            BTreeSet::from_iter(records(&flags).filter(is_watched).map(|it| &it[2..]));
        for path in self.edited("untracked")? {
            settled.remove(path.as_bytes());
        }
        let open =
            files.iter().map(String::as_str).filter(|path| !settled.contains(path.as_bytes()));
        if let Some(path) = open.clone().find(|path| self.dir.join(path).join(".git").exists()) {
            return in_submodule(path);
        }
        index.feed(
            &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"],
            &ended_by_nul(open),
        )?;
        index.diff_from(old)
    }

    /// One patch that does to a commit what the chosen ones of a series do. It fails if they conflict.
    pub fn compose(
        &self,
        commit: &str,
        series: &[Vec<u8>],
        chosen: &BTreeSet<usize>,
    ) -> Result<Vec<u8>> {
        // A merge needs the files that each patch was made for, and the whole series writes them.
        let index = self.patched(commit, series)?;
        index.patch(commit, chosen.iter().map(|place| &series[*place]))?;
        index.diff_from(commit)
    }

    /// What it takes to get to `new`, once these patches are applied to `old`.
    pub fn remainder<'p>(
        &self,
        old: &str,
        patches: impl IntoIterator<Item = &'p Vec<u8>>,
        new: &str,
    ) -> Result<Vec<u8>> {
        let index = self.patched(old, patches)?;
        let tree = child::output(index.git().arg("write-tree"))?;
        child::output(index.git().args(["read-tree", new]))?;
        index.diff_from(String::from_utf8_lossy(&tree).trim())
    }

    fn patched<'p>(
        &self,
        commit: &str,
        patches: impl IntoIterator<Item = &'p Vec<u8>>,
    ) -> Result<PrivateIndex<'_>> {
        let index = PrivateIndex::of(self)?;
        index.patch(commit, patches)?;
        Ok(index)
    }
}

fn in_submodule<T>(path: &str) -> Result<T> {
    refuse!(
        "the change reaches into {path}, which is a repository of its own, and no patch can hold that";
        help: "commit that change by itself and compare with that commit, or run this inside {path}"
    )
}

struct PrivateIndex<'a> {
    repository: &'a Repository,
    dir: TempDir,
}

impl<'a> PrivateIndex<'a> {
    fn of(repository: &'a Repository) -> Result<PrivateIndex<'a>> {
        let dir = tempfile::tempdir().context("cannot make a temporary directory")?;
        let (info, own) = (dir.path().join("objects/info"), repository.git_dirs[1].join("objects"));
        fs::create_dir_all(&info)?;
        fs::write(info.join("alternates"), own.as_os_str().as_bytes())?;
        Ok(PrivateIndex { repository, dir })
    }

    fn git(&self) -> Command {
        let mut git = self.repository.git();
        git.env("GIT_INDEX_FILE", self.dir.path().join("index"));
        git.env("GIT_OBJECT_DIRECTORY", self.dir.path().join("objects"))
            .env_remove("GIT_DIFF_OPTS");
        git.args(
            SETTINGS.iter().chain(&["core.quotePath=false"]).flat_map(|setting| ["-c", setting]),
        );
        git
    }

    fn feed(&self, args: &[&str], input: &[u8]) -> Result<()> {
        fed(self.git().args(args), self.dir.path(), input).map(drop)
    }

    /// Starts afresh from a commit. Each patch is merged, since by its context alone a hunk could land in
    /// other lines that look the same.
    fn patch<'p>(
        &self,
        commit: &str,
        patches: impl IntoIterator<Item = &'p Vec<u8>>,
    ) -> Result<()> {
        child::output(self.git().args(["read-tree", commit]))?;
        // A union of two versions of a line is what no commit had.
        let merge = [
            "-c",
            "merge.union.driver=false",
            "apply",
            "--cached",
            "--3way",
            "--whitespace=nowarn",
            "--no-ignore-whitespace",
        ];
        patches.into_iter().try_for_each(|patch| self.feed(&merge, patch))
    }

    fn diff_from(&self, commit: &str) -> Result<Vec<u8>> {
        let diff = |options: &[&str]| {
            child::output(
                self.git().args(["diff-index", "--cached"]).args(options).args([commit, "--"]),
            )
        };
        let listing = diff(&["--raw", "-z", "--ignore-submodules=none"])?;
        for change in Vec::from_iter(records(&listing).map(String::from_utf8_lossy)).chunks_exact(2)
        {
            if change[0].split([':', ' ']).any(|field| field == SUBMODULE) {
                return in_submodule(&change[1]);
            }
        }
        diff(&AS_PATCH)
    }
}
