//! Unpacking a stranger's tar, for archives and for packs.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail};
use oneknob_format::error::fail;
use oneknob_format::records::Expansion;
use tar::{Archive, EntryType};

use super::expansion::Tally;
use super::writer::{TreeWriter, Written, utf8};
use crate::sys::signals;
use crate::sys::stoppable::Stoppable;

/// Formats that people will try, by their first bytes.
const UNSUPPORTED: [(&[u8], &str); 3] =
    [(b"\xfd7zXZ\0", "xz"), (b"BZh91AY&SY", "bzip2"), (b"PK\x03\x04", "zip")];

/// The tar crate holds a long name, extended attributes and a map of holes in memory.
const HEADER_BYTES: u64 = 4 << 20;
/// What any entry may take beside its content, before that counts towards the limit.
const FREE_HEADER_BYTES: u64 = 4096;

type Entry<'a, 'b> = tar::Entry<'a, Metered<'b>>;

/// What a tar's hard links become.
#[derive(Clone, Copy, PartialEq)]
pub enum HardLinks {
    /// Each file can then have a time of its own.
    Copies,
    /// They take no room, and so do not count towards the limit unless the disk needs a copy.
    Links,
}

/// Unpacks a plain, gzip or zstd tar into the empty directory `dest`, frozen. Nothing lands outside
/// it. Of an entry's owner and mode, only the right to execute is kept.
pub fn extract(
    mut packed: &File,
    limits: Expansion,
    links: HardLinks,
    dest: &Path,
) -> Result<Written> {
    // Reading is quick beside writing, so what is over a limit is refused before it fills a disk.
    if packed.metadata()?.is_file() {
        packed.rewind()?;
        each_entry(packed, limits, links, |entry, path, _| match is_file(entry) {
            true => check_length(io::copy(entry, &mut io::sink())?, entry, path),
            false => Ok(()),
        })?;
        packed.rewind()?;
    }
    let writer = TreeWriter::new(dest)?;
    each_entry(packed, limits, links, |entry, path, tally| {
        let is_kept = links == HardLinks::Links && entry.header().entry_type() == EntryType::Link;
        if is_kept {
            let original = tidy(&entry.link_name_bytes().unwrap_or_default())?;
            if writer.hard_link(path, &original)? {
                return Ok(());
            }
            tally.spend(tally.size_of(&original))?;
        }
        place(entry, path, &writer)
    })?;
    writer.finish()
}

/// Shows `see` each entry with its path, for as long as they stay within the limits.
fn each_entry(
    packed: &File,
    limits: Expansion,
    links: HardLinks,
    mut see: impl FnMut(&mut Entry, &str, &mut Tally) -> Result<()>,
) -> Result<()> {
    let mut tally = Tally::new(limits, packed.metadata()?.len());
    let allowance = Cell::new(HEADER_BYTES);
    let plain = decompressed(Stoppable(packed))?;
    let mut archive = Archive::new(Metered { plain, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry.map_err(not_a_tar)?;
        let header = HEADER_BYTES - allowance.replace(u64::MAX);
        tally.spend(header.saturating_sub(FREE_HEADER_BYTES))?;
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            tally.add("", b"", 0)?;
        } else {
            let path = tidy(&entry.path_bytes())?;
            let target = entry.link_name_bytes().unwrap_or_default();
            let size = match kind {
                EntryType::Link => tally.size_of(&tidy(&target)?),
                _ => entry.size(),
            };
            tally.add(&path, &target, size)?;
            if kind != EntryType::Link || links == HardLinks::Copies {
                tally.spend(size)?;
            }
            see(&mut entry, &path, &mut tally)?;
        }
        allowance.set(HEADER_BYTES);
    }
    // A compressor's checksum comes after tar's end marker.
    allowance.set(u64::MAX);
    let mut rest = archive.into_inner().take(tally.bytes_left().saturating_add(HEADER_BYTES + 1));
    let padding = io::copy(&mut rest, &mut io::sink()).context("its end is damaged")?;
    Ok(tally.spend(padding.saturating_sub(HEADER_BYTES))?)
}

/// The plain bytes of a tar, of which no more than an allowance may be read.
struct Metered<'a> {
    plain: Box<dyn Read + 'a>,
    allowance: &'a Cell<u64>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        signals::check().map_err(io::Error::other)?;
        let read = self.plain.read(buffer)?;
        let over = || io::Error::other(format!("a header is over {} MiB", HEADER_BYTES >> 20));
        self.allowance.set(self.allowance.get().checked_sub(read as u64).ok_or_else(over)?);
        Ok(read)
    }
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

fn place(entry: &mut Entry, path: &str, writer: &TreeWriter) -> Result<()> {
    let kind = entry.header().entry_type();
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    // Old archives mark a directory only by the slash at its end.
    if kind.is_dir() || kind.is_file() && entry.path_bytes().ends_with(b"/") {
        return if path.is_empty() { Ok(()) } else { writer.directory(path) };
    }
    let seconds = entry.header().mtime().ok().and_then(|time| time.try_into().ok());
    writer.date(path, seconds.unwrap_or(0));
    match kind {
        EntryType::Symlink => writer.link(path, utf8(&target)?),
        EntryType::Link => writer.duplicate(path, &tidy(&target)?),
        _ if is_file(entry) => {
            if is_pax_sparse(entry)? {
                fail!(
                    "{path} is a sparse file in the pax format";
                    help: "pack it without --sparse"
                );
            }
            let executable = entry.header().mode().map_err(not_a_tar)? & 0o100 != 0;
            check_length(writer.file(path, executable, &mut *entry)?, entry, path)
        }
        _ => bail!("{path} is not a file, a directory or a link, and cannot be frozen"),
    }
}

fn is_file(entry: &Entry) -> bool {
    let kinds = [EntryType::Regular, EntryType::Continuous, EntryType::GNUSparse];
    kinds.contains(&entry.header().entry_type())
}

fn check_length(read: u64, entry: &Entry, path: &str) -> Result<()> {
    anyhow::ensure!(read == entry.size(), "it ends in the middle of {path}");
    Ok(())
}

/// The tar crate would give such a file's map of holes as if it were the content.
fn is_pax_sparse(entry: &mut Entry) -> Result<bool> {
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
