//! Questions to one repository on the disk.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use oneknob_format::error::fail;
use oneknob_format::privacy;

use super::remote::Remote;
use super::{command, is_object_id, records};
use crate::source::child;
use crate::source::writer::utf8;

/// In characters.
const LONGEST_SUBJECT: usize = 200;

/// A commit's subject as it is recorded.
pub fn subject_of(line: &str) -> String {
    let mut subject = privacy::mask(line);
    if let Some((end, _)) = subject.char_indices().nth(LONGEST_SUBJECT) {
        subject.replace_range(end.., "…");
    }
    subject
}

#[derive(Clone, Debug)]
pub struct Repository {
    /// What messages call it.
    pub name: String,
    /// The directory that was named: a git directory, or anywhere in a work tree.
    pub dir: PathBuf,
    pub has_work_tree: bool,
    /// The way from the top of the work tree to `dir`: empty, or ending in a slash.
    pub prefix: String,
    /// This work tree's own git directory, and the one that all work trees share.
    pub git_dirs: [PathBuf; 2],
    /// Where it was fetched from, if it is not the user's.
    pub remote: Option<Remote>,
}

impl Repository {
    /// The repository that `dir` is or lies in.
    pub fn open(dir: &Path, name: &str) -> Result<Repository> {
        let dir = dir.canonicalize()?;
        let questions = ["--is-inside-work-tree", "--git-dir", "--git-common-dir", "--show-prefix"];
        let answers = child::output(command(&dir).arg("rev-parse").args(questions))?;
        let mut answers = answers.split(|byte| *byte == b'\n');
        let mut next = || answers.next().unwrap_or_default();
        Ok(Repository {
            name: name.to_owned(),
            has_work_tree: next() == b"true",
            git_dirs: [next(), next()].map(|path| dir.join(OsStr::from_bytes(path))),
            prefix: utf8(next())?.to_owned(),
            dir,
            remote: None,
        })
    }

    /// A git directory, whatever has become of its work tree.
    pub fn bare(dir: PathBuf, name: &str, remote: Option<Remote>) -> Repository {
        Repository {
            name: name.to_owned(),
            has_work_tree: false,
            prefix: String::new(),
            git_dirs: [dir.clone(), dir.clone()],
            dir,
            remote,
        }
    }

    pub fn git(&self) -> Command {
        let mut git = command(&self.dir);
        if !self.has_work_tree {
            // A submodule's `core.worktree` may name a directory that is gone.
            git.env("GIT_DIR", &self.git_dirs[0]).env("GIT_WORK_TREE", &self.dir);
        }
        git
    }

    pub fn ask(&self, args: &[&str]) -> Result<Vec<u8>> {
        let is_sparse = || self.git_dirs[0].join("info/sparse-checkout").exists();
        if !matches!(args, ["ls-files" | "diff-index", ..]) || !is_sparse() {
            return child::output(self.git().args(args));
        }
        // To list a sparse index, git stores trees. It gets a store that only borrows the user's.
        let (store, own) = (tempfile::tempdir()?, self.git_dirs[1].join("objects"));
        fs::create_dir(store.path().join("info"))?;
        fs::write(store.path().join("info/alternates"), own.as_os_str().as_bytes())?;
        child::output(self.git().env("GIT_OBJECT_DIRECTORY", store.path()).args(args))
    }

    /// The commit that a revision or `A...B` stands for.
    pub fn resolve(&self, rev: &str) -> Result<String> {
        let Some((left, right)) = rev.split_once("...") else { return self.require(rev) };
        let end = |rev: &str| self.require(if rev.is_empty() { "HEAD" } else { rev });
        match self.object_id(&["merge-base", &end(left)?, &end(right)?])? {
            Some(commit) => Ok(commit),
            None => fail!(
                "{left} and {right} have no common ancestor in {}",
                self.name;
                help: "{}",
                self.remedy(rev)
            ),
        }
    }

    /// The commit that a single revision stands for, if there is one.
    pub fn find(&self, rev: &str) -> Result<Option<String>> {
        if rev.starts_with('-') {
            return Ok(None);
        }
        self.object_id(&["rev-parse", "--verify", "--quiet", &format!("{rev}^{{commit}}")])
    }

    fn require(&self, rev: &str) -> Result<String> {
        // git would take the tag.
        let name = rev.split(['~', '^', '@']).next().unwrap_or(rev);
        let both = ["heads", "tags"].map(|kind| format!("refs/{kind}/{name}"));
        let mut git = self.git();
        git.args(["show-ref", "--verify", "--quiet"]).args(&both);
        if name != "HEAD" && !is_object_id(name) && child::output(&mut git).is_ok() {
            let [branch, tag] = both.map(|name| self.find(&name));
            if branch? != tag? {
                fail!(
                    "{} has both a branch and a tag named {name:?}",
                    self.name;
                    help: "write \"heads/{name}\" or \"tags/{name}\""
                );
            }
        }
        match self.find(rev)? {
            Some(commit) => Ok(commit),
            None => fail!("{} has no revision {rev:?}", self.name; help: "{}", self.remedy(rev)),
        }
    }

    fn remedy(&self, rev: &str) -> String {
        if rev.contains("..") && !rev.contains("...") {
            "a merge base is written with three dots, as in \"main...HEAD\"".to_owned()
        } else if matches!(self.find(&format!("origin/{rev}")), Ok(Some(_))) {
            format!("this clone has it as \"origin/{rev}\"")
        } else if self.git_dirs[1].join("shallow").exists() {
            "the clone is shallow; `git fetch --unshallow` gets its history".to_owned()
        } else {
            "`rev` takes a commit, a tag, a branch, \"A...B\" for a merge base, or \"WORKTREE\""
                .to_owned()
        }
    }

    /// Asks a question whose answer is an object, or exit code 1 for none.
    fn object_id(&self, args: &[&str]) -> Result<Option<String>> {
        let output = child::piped(self.git().args(args), Stdio::null())?.wait_with_output()?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        child::check(output.status, &output.stderr)?;
        let answer = String::from_utf8_lossy(&output.stdout);
        Ok(Some(answer.trim().to_owned()).filter(|answer| is_object_id(answer)))
    }

    /// The tracked files that differ from HEAD, by path from `dir`. `unseen` is what does not count in
    /// a submodule: "untracked" files, or all that makes it "dirty".
    pub fn edited(&self, unseen: &str) -> Result<Vec<String>> {
        if !self.has_work_tree {
            return Ok(Vec::new());
        }
        let mut git = self.git();
        git.args(["status", "--porcelain", "-z", "--untracked-files=no", "--no-renames"]);
        let status = child::output(git.arg(format!("--ignore-submodules={unseen}")).arg("."))?;
        let start = "XY ".len() + self.prefix.len();
        let paths = records(&status).filter_map(|record| record.get(start..));
        Ok(paths.map(|path| String::from_utf8_lossy(path).into_owned()).collect())
    }

    /// What `git log --oneline` says of a commit, cut to fit a report.
    pub fn subject(&self, commit: &str) -> Result<String> {
        let format = ["--format=%s", "--encoding=UTF-8"];
        let answer = self.ask(&["rev-list", "--no-walk", format[0], format[1], commit, "--"])?;
        // The first line names the commit.
        let subject = String::from_utf8_lossy(&answer);
        Ok(subject_of(subject.lines().nth(1).unwrap_or_default()))
    }

    /// Where Git LFS looks for data: in its own store, and in that of each repository which lends
    /// this one its objects.
    pub fn lfs_stores(&self) -> Vec<PathBuf> {
        let common = &self.git_dirs[1];
        let setting = self.ask(&["config", "--path", "--get", "lfs.storage"]).unwrap_or_default();
        let set = Some(setting.trim_ascii_end()).filter(|path| !path.is_empty());
        let set = set.map(|path| common.join(OsStr::from_bytes(path)));
        let objects = common.join("objects");
        let lenders = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        let lent = lenders.lines().map(|lender| objects.join(lender).join("../lfs"));
        set.into_iter().chain([common.join("lfs")]).chain(lent).collect()
    }
}
