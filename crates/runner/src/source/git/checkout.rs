//! Writing a commit's files as the user's checkout would have them, so that two sides differ only in
//! what git calls an edit. git converts them, with an index and a directory of ours.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, NodeKind};
use oneknob_format::error::error;
use oneknob_format::parallel;

use super::commit::{EXECUTABLE, Entry, LINK};
use super::repository::Repository;
use super::{Export, Form, records};
use crate::source::path::copy;
use crate::source::{SourceDirs, child};

/// These keep git from writing beside the user's index, from running hooks, and from leaving files
/// out. Git LFS would download and store, so its pointers are resolved later.
pub(super) const SETTINGS: [&str; 9] = [
    "core.splitIndex=false",
    "core.hooksPath=/dev/null",
    "core.sparseCheckout=false",
    "core.safecrlf=false",
    "index.sparse=false",
    "filter.lfs.clean=",
    "filter.lfs.smudge=",
    "filter.lfs.process=",
    "filter.lfs.required=false",
];

/// The filters that keep a file encrypted in the repository, and plain in the checkout.
const DECRYPTING: &str = r"^filter\.(.*(crypt|secret|sops|vault).*|age)\.(smudge|process)$";

/// A command line has room for this many paths of any length.
const PATHS_AT_ONCE: usize = 200;

/// git looks at as much of a file to tell text from other data.
const FIRST_BYTES: u64 = 8000;

/// Files that git has checked out into the scratch directory.
struct Staging<'a> {
    repository: &'a Repository,
    dir: PathBuf,
}

impl Export<'_> {
    /// Writes `entries`, whose paths start at the repository's directory. `index` lists them from the
    /// top of the repository, with the attribute files around them.
    pub fn check_out(
        &mut self,
        repository: &Repository,
        index: &[u8],
        entries: &[Entry],
        under: &str,
    ) -> Result<()> {
        let staging = Staging::of(self.places, repository, index, entries).context(error!(
            "git cannot check out the files of {}", repository.name;
            help: "install the filters that its .gitattributes name"
        ))?;
        let follows_disk = self.form == Form::BesideWorkTree;
        if follows_disk {
            staging.follow_disk(entries)?;
        }
        let modes = repository.ask(&["config", "--type=bool", "core.fileMode"]).unwrap_or_default();
        let takes_disks_modes = follows_disk && modes.trim_ascii() == b"false";
        let written = parallel::map(entries, |entry| {
            let (staged, name) = (staging.path(entry), format!("{under}{}", entry.path));
            if staged.is_symlink() {
                return copy(&staged, NodeKind::Link, &name, &self.writer);
            }
            let on_disk = fs::symlink_metadata(repository.dir.join(entry.path)).ok();
            let executable = match on_disk.filter(|_| follows_disk) {
                // `core.symlinks` is false, and was not when the link was made.
                Some(found) if found.is_symlink() && entry.mode == LINK => {
                    return self.writer.link(&name, &fs::read_to_string(&staged)?);
                }
                Some(found) if found.is_file() && takes_disks_modes => {
                    found.permissions().mode() & 0o100 != 0
                }
                _ => entry.mode == EXECUTABLE,
            };
            self.writer.file(&name, executable, File::open(&staged)?).map(drop)
        });
        written.into_iter().collect::<Result<()>>()?;
        self.note_decrypted(repository, entries.iter().map(|entry| entry.path), under)?;
        Ok(tree::remove(&staging.dir)?)
    }

    /// Takes note of the files that are secret although git tracks them.
    pub fn note_decrypted<'p>(
        &mut self,
        repository: &Repository,
        paths: impl Iterator<Item = &'p str>,
        under: &str,
    ) -> Result<()> {
        let Ok(keys) = repository.ask(&["config", "-z", "--name-only", "--get-regexp", DECRYPTING])
        else {
            return Ok(());
        };
        let is_decrypting = |filter: &[u8]| {
            records(&keys).any(|key| key.starts_with(&[b"filter.", filter, b"."].concat()))
        };
        let mut git = repository.git();
        git.args(["check-attr", "-z", "--stdin", "filter"]);
        let answer = fed(&mut git, &self.places.fresh_dir()?, &ended_by_nul(paths))?;
        let fields = Vec::from_iter(answer.split(|byte| *byte == 0));
        let found = fields.chunks_exact(3).filter(|it| is_decrypting(it[2]));
        self.credentials
            .extend(found.map(|it| format!("{under}{}", String::from_utf8_lossy(it[0]))));
        Ok(())
    }
}

impl<'a> Staging<'a> {
    fn of(
        places: &SourceDirs,
        repository: &'a Repository,
        index: &[u8],
        entries: &[Entry],
    ) -> Result<Staging<'a>> {
        let staging = Staging { repository, dir: places.fresh_dir()? };
        fed(staging.git().args(["update-index", "-z", "--index-info"]), &staging.dir, index)?;
        let mut git = staging.git();
        git.args(["checkout-index", "-z", "--stdin", "--force", "--prefix"]);
        let paths = ended_by_nul(entries.iter().map(|entry| entry.path));
        fed(git.arg(staging.dir.join("files/")), &staging.dir, &paths)?;
        Ok(staging)
    }

    fn git(&self) -> Command {
        let mut git = self.repository.git();
        git.env("GIT_INDEX_FILE", self.dir.join("index"));
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        git
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        self.dir.join("files").join(&self.repository.prefix).join(entry.path)
    }

    /// A checkout need not be as git would write it today: a file keeps the line ends that its editor
    /// gave it, for one. Each file takes the form that it has on the disk, if git would commit that
    /// form as the same bytes.
    fn follow_disk(&self, entries: &[Entry]) -> Result<()> {
        let on_disk = |entry: &Entry| self.repository.dir.join(entry.path);
        let differs = parallel::map(entries, |entry| {
            let is_file = fs::symlink_metadata(on_disk(entry)).is_ok_and(|found| found.is_file());
            is_file
                && entry.mode != LINK
                && is_same(&on_disk(entry), &self.path(entry)).is_ok_and(|it| !it)
        });
        let differing = entries.iter().zip(differs).filter_map(|(entry, is)| is.then_some(entry));
        for some in Vec::from_iter(differing).chunks(PATHS_AT_ONCE) {
            let mut git = self.git();
            git.args(["hash-object", "--"]).args(some.iter().map(|entry| entry.path));
            let objects = child::output(&mut git)?;
            for (entry, object) in some.iter().zip(objects.split(|byte| *byte == b'\n')) {
                if object == entry.object.as_bytes() {
                    io::copy(
                        &mut File::open(on_disk(entry))?,
                        &mut File::create(self.path(entry))?,
                    )?;
                } else {
                    self.follow_line_ends(entry, &on_disk(entry))?;
                }
            }
        }
        Ok(())
    }

    /// The same for a file that was edited.
    fn follow_line_ends(&self, entry: &Entry, edited: &Path) -> Result<()> {
        let staged = self.path(entry);
        let (Some(old), Some(new)) = (line_end(&staged)?, line_end(edited)?) else { return Ok(()) };
        if old == new {
            return Ok(());
        }
        let (text, mut converted) = (fs::read(&staged)?, Vec::new());
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            match line.strip_suffix(old) {
                Some(bare) => converted.extend([bare, new].concat()),
                None => converted.extend(line),
            }
        }
        let mut git = self.git();
        git.args(["hash-object", "--stdin", "--path", entry.path]);
        if fed(&mut git, &self.dir, &converted)?.trim_ascii() == entry.object.as_bytes() {
            fs::write(&staged, converted)?;
        }
        Ok(())
    }
}

/// How the first line of a text file ends.
fn line_end(path: &Path) -> io::Result<Option<&'static [u8]>> {
    let mut start = Vec::new();
    File::open(path)?.take(FIRST_BYTES).read_to_end(&mut start)?;
    let end = memchr::memchr(b'\n', &start).filter(|_| !start.contains(&0));
    Ok(end.map(|end| if start[..end].ends_with(b"\r") { &b"\r\n"[..] } else { b"\n" }))
}

fn is_same(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) =
        (BufReader::new(File::open(one)?), BufReader::new(File::open(other)?));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

pub(super) fn ended_by_nul<'p>(paths: impl Iterator<Item = &'p str>) -> Vec<u8> {
    paths.flat_map(|path| path.bytes().chain([0])).collect()
}

/// The stdout of a git that reads `input`, which is kept in `dir` meanwhile.
pub(super) fn fed(git: &mut Command, dir: &Path, input: &[u8]) -> Result<Vec<u8>> {
    let file = dir.join("input");
    fs::write(&file, input)?;
    let output = child::piped(git, File::open(&file)?.into())?.wait_with_output()?;
    child::check(output.status, &output.stderr)?;
    Ok(output.stdout)
}
