//! Rewriting the paths that a build has put into its result, so that a program that names its data
//! or its libraries finds those of its own arm, in its own cohort.
//!
//! A binary must keep its length, so there the new path is filled up with slashes.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use memchr::memmem;
use object::{Object, ObjectSection};
use oneknob_format::cohort::tree::Access;
use oneknob_format::parallel;
use oneknob_format::records::{Blob, Content, Digest, TreeEntry};
use serde::{Deserialize, Serialize};

/// Directories under one root: a task's own, and then those of all that it needs, directly or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub root: String,
    pub dirs: Vec<String>,
}

pub struct Move<'a> {
    pub from: &'a Places,
    pub to: &'a Places,
}

/// The path of a file in which an old path has to stay.
pub type Stuck = String;

impl Move<'_> {
    /// Rewrites those of the frozen `files` in `dir` that are `suspect`, and their entries.
    pub fn apply(
        &self,
        dir: &Path,
        files: &mut [TreeEntry],
        suspect: impl Fn(&TreeEntry) -> bool + Sync,
    ) -> Result<Result<(), Stuck>> {
        let rewritten = parallel::map(files, |file| match suspect(file) {
            true => self.file(dir, file).with_context(|| format!("cannot rewrite {}", file.path)),
            false => Ok(Some(file.is.clone())),
        });
        for (file, is) in files.iter_mut().zip(rewritten) {
            let Some(is) = is? else { return Ok(Err(file.path.clone())) };
            file.is = is;
        }
        Ok(Ok(()))
    }

    fn file(&self, dir: &Path, file: &TreeEntry) -> std::io::Result<Option<Content>> {
        let path = dir.join(&file.path);
        let old = match &file.is {
            Content::EmptyDirectory => return Ok(Some(Content::EmptyDirectory)),
            Content::Link(target) if self.is_relative_to_moved(target) => return Ok(None),
            Content::Link(target) => target.clone().into_bytes(),
            Content::File(_) | Content::Executable(_) => fs::read(&path)?,
        };
        let Some(new) = self.bytes(&old) else { return Ok(None) };
        if new == old {
            return Ok(Some(file.is.clone()));
        }
        let modified = path.symlink_metadata()?.modified()?;
        fs::remove_file(&path)?;
        if matches!(file.is, Content::Link(_)) {
            let target = String::from_utf8_lossy(&new).into_owned();
            symlink(&target, &path)?;
            return Ok(Some(Content::Link(target)));
        }
        let executable = matches!(file.is, Content::Executable(_));
        let mode = Access::Frozen.mode(executable);
        let mut copy = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
        copy.write_all(&new)?;
        copy.set_modified(modified)?;
        let blob = Blob { sha256: Digest::of(&new), bytes: new.len() as u64 };
        Ok(Some(if executable { Content::Executable(blob) } else { Content::File(blob) }))
    }

    fn is_relative_to_moved(&self, target: &str) -> bool {
        let mut moved = self.from.dirs.iter().zip(&self.to.dirs).filter(|(old, new)| old != new);
        let names = |old: &str| target.split('/').any(|part| old.rsplit('/').next() == Some(part));
        !target.starts_with('/') && moved.any(|(old, _)| names(old))
    }

    /// Nothing if an old path would be left where a program can use it.
    pub fn bytes(&self, old: &[u8]) -> Option<Vec<u8>> {
        let (root, is_text) = (self.from.root.as_bytes(), is_text(old));
        let debug = debug_sections(old);
        let is_harmless = |at: usize| debug.iter().any(|section| section.contains(&at));
        let (mut new, mut copied) = (Vec::with_capacity(old.len()), 0);
        for start in memmem::find_iter(old, root) {
            let after = &old[start + root.len()..];
            let slashes = after.iter().take_while(|byte| **byte == b'/').count();
            let rest = &after[slashes..];
            // Another directory whose name begins alike, or one that lasted only for its step.
            let goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
            if start < copied || after.first().is_some_and(goes_on) || rest.starts_with(b"work/") {
                continue;
            }
            let mut dirs = self.from.dirs.iter().zip(&self.to.dirs);
            let found = dirs.find(|(from, _)| rest.starts_with(from.as_bytes()));
            let replaced = found.and_then(|(from, to)| {
                let length = root.len() + slashes + from.len();
                let path = match is_text {
                    true => format!("{}/{to}", self.to.root),
                    false => self.padded(from, to, length, old.get(start + length))?,
                };
                Some((path, length))
            });
            match replaced {
                Some((path, length)) => {
                    new.extend_from_slice(&old[copied..start]);
                    new.extend_from_slice(path.as_bytes());
                    copied = start + length;
                }
                None if is_harmless(start) => {}
                None => return None,
            }
        }
        new.extend_from_slice(&old[copied..]);
        Some(new)
    }

    /// A linker lets a short string share the end of a longer one, so the last byte must stay.
    fn padded(&self, from: &str, to: &str, length: usize, next: Option<&u8>) -> Option<String> {
        let slashes = length.checked_sub(self.to.root.len() + to.len())?;
        let path = format!("{}{}{to}", self.to.root, "/".repeat(slashes));
        let keeps_end = next != Some(&0) || path.bytes().last() == from.bytes().last();
        (slashes > 0 && keeps_end).then_some(path)
    }
}

/// Whether the bytes may grow or shrink. An archive of text has lengths in it too.
fn is_text(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    !bytes.starts_with(b"!<") && !bytes.iter().any(is_control)
}

/// Where an object file, or each member of an archive of them, holds what only a debugger reads.
fn debug_sections(bytes: &[u8]) -> Vec<Range<usize>> {
    let of_object = |start: usize| {
        let file = object::File::parse(&bytes[start..]).ok()?;
        let debug = file.sections().filter(|it| it.name().is_ok_and(|it| it.starts_with(".debug")));
        let ranges = debug.filter_map(|section| section.file_range());
        let shifted = |at: u64| start.saturating_add(at as usize);
        Some(ranges.map(|(at, size)| shifted(at)..shifted(at.saturating_add(size))).collect())
    };
    let starts: Vec<usize> = match bytes.starts_with(b"!<arch>") {
        true => memmem::find_iter(bytes, b"`\n\x7fELF").map(|header_end| header_end + 2).collect(),
        false => vec![0],
    };
    starts.into_iter().filter_map(of_object).flat_map(|ranges: Vec<_>| ranges).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(from: (&str, &str), to: (&str, &str), text: &str) -> Option<String> {
        let [from, to] =
            [from, to].map(|(root, dir)| Places { root: root.into(), dirs: vec![dir.into()] });
        let bytes = Move { from: &from, to: &to }.bytes(text.as_bytes())?;
        Some(String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn text_takes_any_path_and_a_binary_keeps_its_length() {
        let (short, long) = (("/a", "s/1"), ("/long", "s/2"));
        assert_eq!(moved(short, long, "cd /a/s/1/x\n").unwrap(), "cd /long/s/2/x\n");
        assert_eq!(moved(short, long, "/a/s/1/x\0"), None);
        assert_eq!(moved(long, short, "/long/s/2/x\0").unwrap(), "/a////s/1/x\0");
        assert_eq!(moved(short, long, "/a////s/1/x\0").unwrap(), "/long/s/2/x\0");
    }

    #[test]
    fn what_cannot_be_rewritten_safely_is_refused() {
        let (old, new) = (("/a", "s/1"), ("/b", "s/2"));
        assert_eq!(moved(old, new, "/a/s/1\0"), None, "\"1\" may be stored in its end");
        assert_eq!(moved(old, new, "/a/s/9/x"), None);
        assert_eq!(moved(old, new, "/a2/s/1 /a/work/tmp").unwrap(), "/a2/s/1 /a/work/tmp");
    }
}
