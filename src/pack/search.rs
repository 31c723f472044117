//! A search's directory in a pack: its record, its own files, and each probe's cohort in its place.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::cohort::{is_bystander, signature_of};
use oneknob_format::records::{Content, TreeEntry};

use super::{Listed, check};

/// Holds each probe's files against its provenance, and refuses any file that belongs to none.
/// Also returns the files such as a `README.md` that have joined the search itself.
pub(super) fn cohorts(dir: &SearchDir, files: &[TreeEntry]) -> Result<(Vec<Listed>, Vec<String>)> {
    let signature = signature_of(dir.record());
    let (mut claimed, mut cohorts) = (BTreeSet::from([dir.record()]), Vec::new());
    claimed.extend(
        files
            .iter()
            .filter(|it| it.path == signature && it.is.blob().is_some())
            .map(|it| &*it.path),
    );
    for (path, hash) in dir.own_files() {
        let found = files.iter().find(|file| file.path == path).and_then(|file| file.is.blob());
        if found.map(|blob| blob.sha256) != hash {
            bail!("{path} is missing or has changed");
        }
        claimed.insert(path);
    }
    for (probe, id) in dir.search.cohorts() {
        let (prefix, mut own) = (format!("{probe}/"), Vec::new());
        for TreeEntry { path, is } in files {
            if let Some(inner) = path.strip_prefix(&prefix) {
                claimed.insert(path);
                own.push(TreeEntry { path: inner.to_owned(), is: is.clone() });
            }
        }
        let listed = check(&dir.cohort(probe, id)?, &own)
            .map_err(|error| error.context(probe.to_owned()))?;
        cohorts.push(Listed { prefix, ..listed });
    }
    let unclaimed =
        files.iter().filter(|it| it.is != Content::EmptyDirectory && !claimed.contains(&*it.path));
    match unclaimed.clone().find(|it| it.is.blob().is_none() || !is_bystander(&it.path)) {
        Some(file) => bail!("{} was added", file.path),
        None => Ok((cohorts, unclaimed.map(|it| it.path.clone()).collect())),
    }
}
