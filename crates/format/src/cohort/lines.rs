//! Append-only files of JSON lines.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

/// Streams the lines of `file`. A line that does not parse, has no end or is over `most` bytes long
/// is the last item.
pub fn read<T>(
    file: impl Read,
    name: &'static str,
    most: u64,
    parse: fn(&[u8]) -> serde_json::Result<T>,
) -> impl Iterator<Item = Result<T>> {
    let mut reader = Some(BufReader::with_capacity(64 << 10, file));
    let mut line = Vec::new();
    let mut number = 0;
    std::iter::from_fn(move || {
        line.clear();
        number += 1;
        let what = || format!("line {number} of {name}");
        let problem = match reader.as_mut()?.take(most).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(length) if length as u64 == most && !line.ends_with(b"\n") => {
                reader = None;
                return Some(Err(super::limit::exceeded(&what(), most).into()));
            }
            Ok(_) if !line.ends_with(b"\n") => "it is cut short".to_owned(),
            Ok(_) => match parse(&line) {
                Ok(item) => return Some(Ok(item)),
                Err(error) => error.to_string(),
            },
            Err(error) => error.to_string(),
        };
        reader = None;
        Some(Err(super::damaged(&what(), problem)))
    })
}

pub struct Appender {
    file: File,
    path: PathBuf,
    buffer: Vec<u8>,
}

impl Appender {
    /// Opens or creates the file. A last line that a crash cut short vouches for nothing, and goes.
    pub fn open(path: &Path) -> Result<Appender> {
        let open = || -> io::Result<File> {
            let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
            let whole = whole_lines(&file)?;
            if whole < file.metadata()?.len() {
                file.set_len(whole)?;
            }
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Appender { file, path: path.to_owned(), buffer: Vec::new() })
    }

    /// Appends the items in one write. They then survive the death of this process.
    pub fn append<T: Serialize>(&mut self, items: impl IntoIterator<Item = T>) -> Result<()> {
        self.buffer.clear();
        for item in items {
            serde_json::to_writer(&mut self.buffer, &item)?;
            self.buffer.push(b'\n');
        }
        self.file.write_all(&self.buffer).with_context(|| self.cannot_write())
    }

    /// Makes all lines so far survive the loss of power, too.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

/// The length of the file up to its last line break.
fn whole_lines(file: &File) -> io::Result<u64> {
    let mut end = file.metadata()?.len();
    let mut chunk = [0; 8192];
    while end > 0 {
        let start = end.saturating_sub(chunk.len() as u64);
        let chunk = &mut chunk[..(end - start) as usize];
        file.read_exact_at(chunk, start)?;
        if let Some(last) = memchr::memrchr(b'\n', chunk) {
            return Ok(start + last as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(path: &Path) -> Vec<Result<u32>> {
        read(File::open(path).unwrap(), "log", u64::MAX, |line| serde_json::from_slice(line))
            .collect()
    }

    #[test]
    fn a_cut_line_is_an_error_until_appending_drops_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), format!("1\n2\n{}", "3".repeat(20_000))).unwrap();
        let error = numbers(file.path()).remove(2).unwrap_err();
        assert_eq!(error.to_string(), "line 3 of log cannot be read: it is cut short");

        Appender::open(file.path()).unwrap().append([4]).unwrap();
        let after: Vec<u32> = numbers(file.path()).into_iter().map(Result::unwrap).collect();
        assert_eq!(after, [1, 2, 4]);
    }
}
