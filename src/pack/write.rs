//! A tar.zst with no times, no owners and a fixed order.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::Access;
use oneknob_format::cohort::{OMITTED, PACKED_TOOLS, packed_path, to_json};
use oneknob_format::records::{Content, Digest, LINKS, Omitted, TreeEntry};
use oneknob_runner::packed::Gathered;
use oneknob_runner::sys::stoppable::Stoppable;
use tar::{Builder, EntryType, Header};

const LEVEL: i32 = 9;

pub fn tar_zst(
    root: &Path,
    files: &[TreeEntry],
    omitted: &[(String, Omitted)],
    tools: Option<&Gathered>,
    out: &File,
) -> Result<()> {
    let mut zstd = zstd::Encoder::new(out, LEVEL)?;
    zstd.include_checksum(true)?;
    // The arms' copies of a source are much alike, and far apart.
    zstd.long_distance_matching(true)?;
    let mut tar = Tar(Builder::new(zstd));
    for (dir, omitted) in omitted.iter().filter(|(_, it)| !it.paths.is_empty()) {
        let json = to_json(omitted)?;
        tar.file(&format!("{dir}{OMITTED}"), false, json.len() as u64, &json[..])?;
    }
    // Every layout has most of its step's files, and every probe most of the others', so those are written once.
    let is_repeated =
        |path: &str| path.split('/').nth(3) == Some(LINKS) || path.starts_with("probes/");
    let has_repeats = files.iter().any(|file| is_repeated(&file.path));
    let mut first: HashMap<(Digest, bool), &str> = HashMap::new();
    for TreeEntry { path, is } in files {
        let key = is.blob().map(|blob| (blob.sha256, matches!(is, Content::Executable(_))));
        let twin = key.filter(|_| has_repeats).map(|key| *first.entry(key).or_insert(path));
        if let Some(twin) = twin.filter(|twin| twin != path) {
            tar.link(EntryType::Link, path, twin).with_context(|| path.clone())?;
            continue;
        }
        let appended = match is {
            Content::File(blob) | Content::Executable(blob) => {
                let executable = matches!(is, Content::Executable(_));
                File::open(root.join(path))
                    .and_then(|file| tar.file(path, executable, blob.bytes, Stoppable(&file)))
            }
            Content::Link(target) => tar.link(EntryType::Symlink, path, target),
            Content::EmptyDirectory => {
                tar.append(header(EntryType::Directory, 0o755, 0), path, io::empty())
            }
        };
        appended.with_context(|| path.clone())?;
    }
    if let Some(Gathered { tools, sources, .. }) = tools {
        let json = to_json(tools)?;
        tar.file(PACKED_TOOLS, false, json.len() as u64, &json[..])?;
        // Neighbours in a directory are much alike, and so compress well together.
        let mut sources = Vec::from_iter(sources.values());
        sources.sort_by_key(|(_, path)| path);
        for (blob, path) in sources {
            let name = packed_path(blob.sha256);
            let appended = File::open(path)
                .and_then(|file| tar.file(&name, false, blob.bytes, Stoppable(&file)));
            appended.with_context(|| path.display().to_string())?;
        }
    }
    tar.0.into_inner()?.finish()?;
    Ok(())
}

/// Writes names byte for byte. The tar crate would tidy a link's target, and so change its hash.
struct Tar<W: Write>(Builder<W>);

impl<W: Write> Tar<W> {
    fn file(&mut self, path: &str, executable: bool, size: u64, data: impl Read) -> io::Result<()> {
        let header = header(EntryType::Regular, Access::Frozen.mode(executable), size);
        let mut data = data.take(size);
        self.append(header, path, &mut data)?;
        if data.limit() > 0 {
            Err(io::Error::other("it changed while it was read"))
        } else {
            Ok(())
        }
    }

    fn link(&mut self, kind: EntryType, path: &str, target: &str) -> io::Result<()> {
        let mut header = header(kind, 0o777, 0);
        self.name(&mut header.as_old_mut().linkname, target, EntryType::GNULongLink)?;
        self.append(header, path, io::empty())
    }

    fn append(&mut self, mut header: Header, path: &str, data: impl Read) -> io::Result<()> {
        self.name(&mut header.as_old_mut().name, path, EntryType::GNULongName)?;
        header.set_cksum();
        self.0.append(&header, data)
    }

    /// A name too long for its field goes first as an entry of its own, as in GNU tar.
    fn name(&mut self, field: &mut [u8; 100], name: &str, long: EntryType) -> io::Result<()> {
        let fits = name.len().min(field.len());
        field[..fits].copy_from_slice(&name.as_bytes()[..fits]);
        if fits == name.len() {
            return Ok(());
        }
        let name = [name.as_bytes(), b"\0"].concat();
        self.append(header(long, 0o644, name.len() as u64), "././@LongLink", &name[..])
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
