//! `archive` sources: a tar on the disk or behind a URL.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::error::{error, fail};
use oneknob_format::privacy::without_credentials;
use oneknob_format::records::{Digest, Expansion, Pinned, hash_stream};

use super::expansion::{BYTES, TooLarge};
use super::extract::{HardLinks, extract};
use super::once::OncePerKey;
use super::writer::Written;
use super::{Exported, SourceDirs, check_hash, child, lfs};

#[derive(Default)]
pub struct Archives {
    downloads: OncePerKey<String, PathBuf>,
}

impl Archives {
    pub fn export(
        &self,
        places: &SourceDirs,
        location: &str,
        expected: Option<Digest>,
        limits: Expansion,
        dest: &Path,
    ) -> Result<Exported> {
        let shown = without_credentials(location);
        let (file, hash) = self.open(places, location, limits.max_size)?;
        if expected.is_none() {
            fail!("{shown} has no `sha256`"; help: "`oneknob pin` writes it into the manifest");
        }
        check_hash(&shown, hash, expected)?;
        let extracted = extract(&file, limits, HardLinks::Copies, dest).map_err(|error| {
            let key = match error.downcast_ref() {
                Some(TooLarge::Bytes(_)) => "max_size",
                Some(TooLarge::Entries(_)) => "max_entries",
                None => return error,
            };
            error!("{error}"; help: "if that is as it should be, raise `{key}` in this source")
                .into()
        });
        let Written { mut files, times } =
            extracted.with_context(|| format!("cannot unpack {shown}"))?;
        lfs::resolve(dest, &mut files, &[], "use a clone that has the data as a `git` source")?;
        let pinned = Pinned { origin_sha256: Some(hash), ..Pinned::default() };
        Ok(Exported { files, times, pinned, notes: Vec::new() })
    }

    pub fn hash(
        &self,
        places: &SourceDirs,
        location: &str,
        max_size: Option<u64>,
    ) -> Result<Digest> {
        Ok(self.open(places, location, max_size)?.1)
    }

    fn open(
        &self,
        places: &SourceDirs,
        location: &str,
        max_size: Option<u64>,
    ) -> Result<(File, Digest)> {
        let path = if location.contains("://") {
            // A small archive may take more room than the files in it.
            let most = max_size.map_or(BYTES, |size| size.saturating_add(1 << 20));
            self.downloads.get(location.to_owned(), || download(places, location, most))?
        } else {
            places.locate(location)
        };
        if !path.is_file() {
            fail!(
                "there is no file {location}";
                help: "the path of an archive starts at the manifest"
            );
        }
        let hashed = File::open(path).and_then(|file| {
            let hash = hash_stream(&file, |_| Ok(()))?.sha256;
            Ok((file, hash))
        });
        hashed.with_context(|| format!("cannot read {}", without_credentials(location)))
    }
}

fn download(places: &SourceDirs, url: &str, most_bytes: u64) -> Result<PathBuf> {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff"]);
    curl.args(["--proto", "=https,http,ftp,ftps,file", "--netrc-optional"]);
    // A server that has gone silent must not hold the run for ever.
    curl.args(["--connect-timeout", "60", "--speed-limit", "1", "--speed-time", "120"]);
    curl.arg("--url").arg(url);
    child::supervised(&curl, &places.fresh_dir()?, None, most_bytes)
        .with_context(|| format!("cannot download {}", without_credentials(url)))
}
