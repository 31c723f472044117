//! Writing whole files: durably, and in JSON that reads and diffs well.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::ser::Formatter;
use tempfile::{NamedTempFile, TempPath};

/// Replaces `path` in one step, and returns once the new bytes and their name are on the disk.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, &|out| out.write_all(bytes))
}

/// The same for what `fill` writes.
pub(super) fn write_with(
    path: &Path,
    fill: &dyn Fn(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || -> io::Result<()> {
        // The draft has a fixed name, by which a resume finds one that a crash has left.
        let name = std::path::absolute(draft_of(path))?;
        let draft =
            NamedTempFile::from_parts(File::create(&name)?, TempPath::try_from_path(&name)?);
        let mut out = BufWriter::with_capacity(1 << 16, draft.as_file());
        fill(&mut out)?;
        out.into_inner()?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(name.parent().unwrap_or(&name))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Where [`write_file`] puts the bytes first.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("draft")
}

/// JSON with a line for each top-level field and for each item of those that are lists or maps.
pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write_json(value, &mut bytes)?;
    Ok(bytes)
}

pub(super) fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let layout = Outline { depth: 0, has_items: false };
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, layout))?;
    out.write_all(b"\n")
}

struct Outline {
    depth: usize,
    has_items: bool,
}

impl Outline {
    const LEVELS: usize = 2;

    fn open<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        self.has_items = false;
        out.write_all(bracket)
    }

    fn item<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.has_items = true;
        match (self.depth <= Self::LEVELS, first) {
            (true, true) => write!(out, "\n{:1$}", "", self.depth * 2),
            (true, false) => write!(out, ",\n{:1$}", "", self.depth * 2),
            (false, true) => Ok(()),
            (false, false) => out.write_all(b", "),
        }
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if self.has_items && self.depth < Self::LEVELS {
            write!(out, "\n{:1$}", "", self.depth * 2)?;
        }
        self.has_items = true;
        out.write_all(bracket)
    }
}

impl Formatter for Outline {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_item_of_a_long_list_has_one_line() {
        let value = serde_json::json!({"a": [], "b": {"x": {"k": [1, 2], "l": {}}, "y": 3}});
        let text = String::from_utf8(super::to_json(&value).unwrap()).unwrap();
        let expected = r#"{
  "a": [],
  "b": {
    "x": {"k": [1, 2], "l": {}},
    "y": 3
  }
}
"#;
        assert_eq!(text, expected);
    }
}
