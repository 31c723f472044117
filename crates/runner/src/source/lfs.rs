//! Git LFS pointers, which a benchmark would happily read in place of its data.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::error::fail;
use oneknob_format::records::{Blob, Content, TreeEntry};

use super::writer::write_frozen;

/// From the shortest text with the three required lines to the limit that the format sets.
const POINTER_BYTES: Range<u64> = 120..1024;

const VERSIONS: [&str; 2] =
    ["version https://git-lfs.github.com/spec/v1", "version https://hawser.github.com/spec/v1"];

/// Replaces each pointer under `root` with its data from one of `stores`. If none has it, `remedy`
/// says what to do.
pub fn resolve(
    root: &Path,
    files: &mut [TreeEntry],
    stores: &[PathBuf],
    remedy: &str,
) -> Result<()> {
    for entry in files {
        if !entry.is.blob().is_some_and(|blob| POINTER_BYTES.contains(&blob.bytes)) {
            continue;
        }
        let (name, path) = (&entry.path, root.join(&entry.path));
        let Some(wanted) = parse(&fs::read(&path)?) else { continue };
        let Some(data) = stores.iter().find_map(|store| open_object(store, wanted)) else {
            fail!("{name} is a Git LFS pointer, and its data is not here"; help: "{remedy}");
        };
        fs::remove_file(&path)?;
        entry.is = write_frozen(&path, matches!(entry.is, Content::Executable(_)), data)
            .with_context(|| format!("cannot copy {name}"))?;
        if entry.is.blob() != Some(wanted) {
            fail!(
                "the Git LFS data of {name} does not match its pointer";
                help: "run `git lfs fsck`, then fetch it again"
            );
        }
    }
    Ok(())
}

fn open_object(store: &Path, blob: Blob) -> Option<File> {
    let hex = blob.sha256.to_string();
    File::open(store.join("objects").join(&hex[..2]).join(&hex[2..4]).join(&hex)).ok()
}

fn parse(bytes: &[u8]) -> Option<Blob> {
    let text = std::str::from_utf8(bytes).ok()?;
    text.lines().next().filter(|line| VERSIONS.contains(line))?;
    let field = |key| text.lines().find_map(|line| line.strip_prefix(key));
    Some(Blob { sha256: field("oid sha256:")?.parse().ok()?, bytes: field("size ")?.parse().ok()? })
}
