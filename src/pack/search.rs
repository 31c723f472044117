//! A search's directory in a pack: its record, its study, and each probe's cohort in its place.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use oneknob_format::cohort::is_bystander;
use oneknob_format::cohort::search::{SEARCH, STUDY, SearchDir};
use oneknob_format::records::{Content, TreeEntry};

use super::{Listed, check};

/// Holds each probe's files against its provenance, and refuses any file that belongs to none.
/// Also returns the files such as a `README.md` that have joined the search itself.
pub(super) fn cohorts(dir: &SearchDir, files: &[TreeEntry]) -> Result<(Vec<Listed>, Vec<String>)> {
    let study = files.iter().find(|file| file.path == STUDY).and_then(|file| file.is.blob());
    if study.map(|blob| blob.sha256) != dir.search.study.sha256 {
        bail!("{STUDY} is missing or has changed");
    }
    let (mut claimed, mut cohorts) = (BTreeSet::from([SEARCH, STUDY]), Vec::new());
    for probe in &dir.search.probes {
        let (prefix, mut own) = (format!("{}/", probe.path), Vec::new());
        for TreeEntry { path, is } in files {
            if let Some(inner) = path.strip_prefix(&prefix) {
                claimed.insert(path);
                own.push(TreeEntry { path: inner.to_owned(), is: is.clone() });
            }
        }
        let listed =
            check(&dir.cohort(probe)?, &own).map_err(|error| error.context(probe.path.clone()))?;
        cohorts.push(Listed { prefix, ..listed });
    }
    let unclaimed =
        files.iter().filter(|it| it.is != Content::EmptyDirectory && !claimed.contains(&*it.path));
    match unclaimed.clone().find(|it| it.is.blob().is_none() || !is_bystander(&it.path)) {
        Some(file) => bail!("{} was added", file.path),
        None => Ok((cohorts, unclaimed.map(|it| it.path.clone()).collect())),
    }
}
