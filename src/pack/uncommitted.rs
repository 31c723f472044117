//! Finding by their form the secrets that nobody has committed or published.
//!
//! Projects commit made-up passwords and keys for their tests. So a value is a secret only if it is
//! in none of the cohort's commits or archives, and not in the checkout's commit either.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, RUN};
use oneknob_format::parallel;
use oneknob_format::privacy::scan::{Scanner, values_in_file};
use oneknob_format::privacy::{locate, unmask};
use oneknob_format::records::{
    Artifact, ArtifactRole, Digest, Origin, Provenance, REACH_FILE, RunInfo, is_of_package,
};
use oneknob_harness::drive::MODULES;
use oneknob_runner::run::holders_of;
use oneknob_runner::source::{WORKTREE, committed_version};
use oneknob_runner::sys::stoppable::Stoppable;

const WORDS: &str = "what looks like a password, a token or a key";
/// So many values are also sought in programs and records. One is enough to refuse a pack.
const MOST_SOUGHT: usize = 64;
/// A shorter value is in many files by chance.
const SHORTEST_SOUGHT: usize = 8;

type Values = BTreeSet<String>;

/// Whether oneknob has written this file, with a hash for each function. Some have names like `next_token`.
pub fn lists_functions(path: &str) -> bool {
    path.starts_with("steps/") && [REACH_FILE, MODULES].iter().any(|name| path.ends_with(name))
}

/// The files of a cohort that hold such a secret, each with the words for it.
pub fn holders(cohort: &Cohort, seal: &Provenance) -> Result<BTreeMap<String, String>> {
    let files = seal.artifacts.iter().filter(|(path, it)| {
        it.role != ArtifactRole::Record
            && !lists_functions(path)
            && it.link.is_none()
            && cohort.path(path).exists()
    });
    // Published packages come with keys for their own tests.
    let (published, mut others): (Vec<_>, Vec<_>) =
        files.partition(|(path, _)| is_of_package(path) || is_pinned(seal, path));
    let hashes: HashSet<Digest> = published.iter().map(|(_, it)| it.sha256).collect();
    others.retain(|(_, it)| !hashes.contains(&it.sha256));
    let found = values_by_hash(cohort, &others)?;
    if found.is_empty() {
        return Ok(BTreeMap::new());
    }

    let mut public: Values = values_by_hash(cohort, &published)?.into_values().flatten().collect();
    others.retain(|(_, it)| found.contains_key(&it.sha256));
    let base = PathBuf::from(unmask(&cohort.read::<RunInfo>(RUN)?.origin));
    for original in others.iter().filter_map(|(path, _)| original(seal, &base, path)) {
        let committed = committed_version(&original).unwrap_or_default();
        public.extend(values_in_file(&original, &committed[..])?);
    }
    let secrets =
        Values::from_iter(found.values().flatten().filter(|it| !public.contains(*it)).cloned());
    let sought = secrets.iter().filter(|it| it.len() >= SHORTEST_SOUGHT).take(MOST_SOUGHT);
    let scanner = Scanner::of(sought.map(|it| (it.clone(), WORDS.to_owned())).collect());
    let mut holders = holders_of(&scanner, cohort, &seal.artifacts)?;
    others.retain(|(_, it)| !found[&it.sha256].is_disjoint(&secrets));
    holders.extend(others.into_iter().map(|(path, _)| (path.clone(), WORDS.to_owned())));
    Ok(holders)
}

/// The values in those of the `files` that have any. Files that are alike are read once.
fn values_by_hash(
    cohort: &Cohort,
    files: &[(&String, &Artifact)],
) -> Result<BTreeMap<Digest, Values>> {
    let distinct = BTreeMap::from_iter(files.iter().map(|(path, it)| (it.sha256, *path)));
    let found = parallel::map(&Vec::from_iter(distinct), |(hash, path)| {
        let values = cohort
            .open_file(path)
            .and_then(|file| values_in_file(Path::new(path), Stoppable(&file)));
        values.map(|values| (*hash, values)).with_context(|| format!("cannot read {path}"))
    });
    found.into_iter().filter(|it| !it.as_ref().is_ok_and(|(_, values)| values.is_empty())).collect()
}

/// Whether a file is as a commit or an archive has it.
fn is_pinned(seal: &Provenance, path: &str) -> bool {
    seal.sources.iter().any(|source| {
        let is_fixed = match &source.origin {
            Origin::Git { rev, .. } => rev != WORKTREE,
            Origin::Archive { .. } => true,
            Origin::Path { .. } => false,
        };
        let mut patched = source.pinned.patches.iter().flat_map(|patch| &patch.changed);
        is_fixed && inside(path, source.task.as_str()).is_some_and(|it| !patched.any(|of| of == it))
    })
}

/// Where a source took a file from, if that is on this machine.
fn original(seal: &Provenance, base: &Path, path: &str) -> Option<PathBuf> {
    seal.sources.iter().find_map(|source| {
        let inner = inside(path, source.task.as_str())?;
        let (Origin::Path { path: top, .. } | Origin::Git { repository: top, .. }) = &source.origin
        else {
            return None;
        };
        let top = locate(base, top);
        Some(if top.is_file() { top } else { top.join(inner) })
    })
}

fn inside<'p>(path: &'p str, dir: &str) -> Option<&'p str> {
    path.strip_prefix(dir)?.strip_prefix('/')
}
