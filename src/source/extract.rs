//! Unpacking a stranger's tar, for archives and for packs.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use tar::{Archive, Entry, EntryType};

use super::writer::{TreeWriter, Written, utf8};
use crate::error::fail;

/// Formats that people will try, by their first bytes.
const UNSUPPORTED: [(&[u8], &str); 3] =
    [(b"\xfd7zXZ\0", "xz"), (b"BZh91AY&SY", "bzip2"), (b"PK\x03\x04", "zip")];

/// Unpacks a plain, gzip or zstd tar into the empty directory `dest`, frozen. Nothing lands outside
/// it. Of an entry's owner and mode, only the right to execute is kept.
pub fn extract(packed: impl Read, dest: &Path) -> Result<Written> {
    let writer = TreeWriter::new(dest)?;
    let mut archive = Archive::new(decompressed(packed)?);
    for entry in archive.entries()? {
        place(entry.map_err(not_a_tar)?, &writer)?;
    }
    // A compressor's checksum comes after tar's end marker.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context("its end is damaged")?;
    writer.finish()
}

fn decompressed<'a>(packed: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut packed = BufReader::with_capacity(128 << 10, packed);
    let start = packed.fill_buf()?;
    if let Some((_, name)) = UNSUPPORTED.iter().find(|(magic, _)| start.starts_with(magic)) {
        fail!(
            "it is in the {name} format, not a plain, gzip or zstd tar";
            help: "make the file a `path` source, and unpack it in a step"
        );
    }
    Ok(match start {
        [] => bail!("it is empty"),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        // A frame, or the skippable frame that parallel compressors begin with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(packed)?)
        }
        _ => Box::new(packed),
    })
}

/// The tar crate quotes a bad header, which is noise when the file is no tar at all.
fn not_a_tar(error: io::Error) -> anyhow::Error {
    let reason = error.to_string();
    let reason = reason.split([':', '\n']).next().unwrap_or_default();
    anyhow::anyhow!("it is corrupt, or not a plain, gzip or zstd tar ({reason})")
}

fn place(mut entry: Entry<impl Read>, writer: &TreeWriter) -> Result<()> {
    let kind = entry.header().entry_type();
    if kind.is_pax_global_extensions() {
        return Ok(());
    }
    let path = tidy(&entry.path_bytes())?;
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    // Old archives mark a directory only by the slash at its end.
    if kind.is_dir() || kind.is_file() && entry.path_bytes().ends_with(b"/") {
        return if path.is_empty() { Ok(()) } else { writer.directory(&path) };
    }
    let seconds = entry.header().mtime().ok().and_then(|time| time.try_into().ok());
    writer.date(&path, seconds.unwrap_or(0));
    match kind {
        EntryType::Symlink => writer.link(&path, utf8(&target)?),
        EntryType::Link => writer.duplicate(&path, &tidy(&target)?),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            if is_pax_sparse(&mut entry)? {
                fail!(
                    "{path} is a sparse file in the pax format";
                    help: "pack it without --sparse"
                );
            }
            let executable = entry.header().mode().map_err(not_a_tar)? & 0o100 != 0;
            if entry.size() != writer.file(&path, executable, &mut entry)? {
                bail!("it ends in the middle of {path}");
            }
            Ok(())
        }
        _ => bail!("{path} is not a file, a directory or a link, and cannot be frozen"),
    }
}

/// The tar crate would give such a file's map of holes as if it were the content.
fn is_pax_sparse(entry: &mut Entry<impl Read>) -> Result<bool> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")))
}

/// Drops `./` and doubled slashes. The writer refuses `..`.
fn tidy(name: &[u8]) -> Result<String> {
    let name = utf8(name)?;
    if name.starts_with('/') {
        bail!("the path {name:?} is absolute, and would lead out of the tree");
    }
    Ok(name.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/"))
}
