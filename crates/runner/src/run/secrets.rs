//! Finding the files of a cohort that hold a secret, while the run still knows its secrets.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, PARENT_PROVENANCE};
use oneknob_format::parallel;
use oneknob_format::privacy::scan::Scanner;
use oneknob_format::records::{Artifact, Digest, Provenance};

use crate::sys::signals;
use crate::sys::stoppable::Stoppable;

/// The files at the top of `cohort`, and those of its `artifacts`, that hold a secret which this
/// process knows. Each comes with the words for that secret.
pub fn holders_of_secrets(
    cohort: &Cohort,
    artifacts: &BTreeMap<String, Artifact>,
) -> Result<BTreeMap<String, String>> {
    Scanner::of_known().map_or(Ok(BTreeMap::new()), |it| holders_of(&it, cohort, artifacts))
}

/// The same, for the secrets of a scanner.
pub fn holders_of(
    scanner: &Scanner,
    cohort: &Cohort,
    artifacts: &BTreeMap<String, Artifact>,
) -> Result<BTreeMap<String, String>> {
    let mut copies: HashMap<Digest, Vec<String>> = HashMap::new();
    for (path, artifact) in artifacts {
        // The names of files and the targets of links stand in the ledger, which is searched.
        if artifact.link.is_none() && path.contains('/') && cohort.path(path).exists() {
            copies.entry(artifact.sha256).or_default().push(path.clone());
        }
    }
    let mut alike = Vec::from_iter(copies.into_values());
    for entry in fs::read_dir(cohort.root())? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            alike.push(vec![entry.file_name().to_string_lossy().into_owned()]);
        }
    }
    let found = parallel::map(&alike, |paths| {
        let found = cohort.open_file(&paths[0]).and_then(|file| scanner.find(Stoppable(&file)));
        found.with_context(|| format!("cannot read {}", paths[0]))
    });
    signals::check()?;
    let mut holders = BTreeMap::new();
    for (paths, found) in alike.into_iter().zip(found) {
        if let Some(words) = found? {
            holders.extend(paths.into_iter().map(|path| (path, words.to_owned())));
        }
    }
    Ok(holders)
}

/// The `artifacts` of a rerun that held a secret in its parent. The rerun may not know that secret.
pub fn inherited(
    cohort: &Cohort,
    artifacts: &BTreeMap<String, Artifact>,
) -> Option<BTreeMap<String, String>> {
    let parent: Provenance = cohort.read(PARENT_PROVENANCE).ok()?;
    let hashed = |(path, words)| Some((parent.artifacts.get(path)?.sha256, words));
    let known: HashMap<Digest, &String> = parent.secrets.iter().filter_map(hashed).collect();
    let held =
        |(path, it): (&String, &Artifact)| Some((path.clone(), known.get(&it.sha256)?.to_string()));
    Some(artifacts.iter().filter_map(held).collect())
}
