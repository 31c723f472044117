//! Writing out a commit. `git archive` would leave files out and stamp others.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::process::Stdio;
use std::thread;

use anyhow::{Context, Result, bail};
use oneknob_format::error::fail;

use super::repository::Repository;
use super::{Export, Form, fields, promisor, records};
use crate::source::child;
use crate::source::writer::{TreeWriter, utf8};

pub const SUBMODULE: &str = "160000";
pub const LINK: &str = "120000";
pub const EXECUTABLE: &str = "100755";

/// More than any system allows in a link.
const LONGEST_TARGET: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub mode: &'a str,
    pub object: &'a str,
    pub path: &'a str,
}

impl Export<'_> {
    /// Writes what `commit` has in the repository's directory. `under` is empty or ends in a slash.
    pub fn commit(&mut self, repository: &Repository, commit: &str, under: &str) -> Result<()> {
        let Repository { name, prefix, .. } = repository;
        let tree = format!("{commit}:{prefix}");
        let listing =
            repository.ask(&["ls-tree", "-r", "-z", "--full-tree", &tree]).with_context(|| {
                match prefix.as_str() {
                    "" => format!("cannot list commit {commit} of {name}"),
                    _ => format!("{name} is no repository, and the one around it lacks {prefix}"),
                }
            })?;
        let entries = records(&listing).map(parse).collect::<Result<Vec<_>>>()?;
        let (submodules, blobs): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.mode == SUBMODULE);
        promisor::fetch_missing(self.places, repository, &tree)?;
        if self.form == Form::Stored || !repository.has_work_tree {
            write_blobs(repository, &blobs, under, &self.writer)?;
        } else {
            let whole = repository.ask(&["ls-tree", "-r", "-z", "--full-tree", commit])?;
            self.check_out(repository, &whole, &blobs, under)?;
        }
        self.visited.push(repository.clone());
        submodules
            .iter()
            .try_for_each(|entry| self.recorded_submodule(repository, commit, entry, under))
    }

    /// Writes a submodule of `commit`, as it is at the commit that `entry` records.
    pub fn recorded_submodule(
        &mut self,
        parent: &Repository,
        commit: &str,
        &Entry { object, path, .. }: &Entry,
        under: &str,
    ) -> Result<()> {
        let full = format!("{under}{path}");
        let Some(submodule) = self.submodule(parent, commit, path, object, &full)? else {
            return self.leave_empty(parent, path, &full);
        };
        self.commit(&submodule, object, &format!("{full}/"))?;
        self.submodules.insert(full, object.to_owned());
        Ok(())
    }
}

fn parse(record: &[u8]) -> Result<Entry<'_>> {
    let ([mode, _, object], path) = fields(record)?;
    if path.split('/').any(|part| part.eq_ignore_ascii_case(".git")) {
        bail!("the commit has the path {path}, which git itself refuses to check out");
    }
    Ok(Entry { mode, object, path })
}

/// Streams all the blobs, as they are stored, through one `git cat-file`.
fn write_blobs(
    repository: &Repository,
    blobs: &[Entry],
    under: &str,
    writer: &TreeWriter,
) -> Result<()> {
    let mut git =
        child::piped(repository.git().args(["cat-file", "--batch", "--buffer"]), Stdio::piped())?;
    let (Some(stdin), Some(stdout), Some(mut stderr)) =
        (git.stdin.take(), git.stdout.take(), git.stderr.take())
    else {
        bail!("git was started without its pipes");
    };
    let mut said = Vec::new();
    let written = thread::scope(|scope| {
        // If either thread fails, so does git, and the reader below finds out.
        scope.spawn(|| {
            let mut requests = BufWriter::new(stdin);
            blobs.iter().try_for_each(|blob| writeln!(requests, "{}", blob.object))
        });
        scope.spawn(|| stderr.read_to_end(&mut said));
        let mut answers = BufReader::with_capacity(128 << 10, stdout);
        blobs.iter().try_for_each(|blob| {
            write_blob(&mut answers, blob.mode, &format!("{under}{}", blob.path), writer)
        })
    });
    let status = git.wait()?;
    // When the reader gives up, git dies of the closed pipe, with nothing to add.
    if written.is_ok() || !said.is_empty() {
        child::check(status, &said).with_context(|| format!("cannot read {}", repository.name))?;
    }
    written
}

/// Reads one answer: `OBJECT blob SIZE`, the bytes, and a newline.
fn write_blob(
    answers: &mut impl BufRead,
    mode: &str,
    path: &str,
    writer: &TreeWriter,
) -> Result<()> {
    let mut header = String::new();
    answers.read_line(&mut header)?;
    let Some(Ok(size)) = header.trim_end().split_once(" blob ").map(|(_, size)| size.parse())
    else {
        fail!(
            "the repository lacks the content of {path}";
            help: "`git fsck` tells what is damaged"
        );
    };
    let read = if mode == LINK {
        let mut target = Vec::new();
        answers.take(LONGEST_TARGET.min(size)).read_to_end(&mut target)?;
        writer.link(path, utf8(&target)?)?;
        target.len() as u64
    } else {
        writer.file(path, mode == EXECUTABLE, answers.take(size))?
    };
    if read != size {
        bail!("git gave only a part of {path}");
    }
    Ok(answers.read_exact(&mut [0])?)
}
