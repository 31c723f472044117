//! The lock files with which a step's package managers chose its dependencies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use oneknob_format::records::{Digest, Finished, Receipt, hash_file};

use crate::exec::toolchains::lock_files;

/// Those at the top of `dir`, and beside each project's manifest in the step's `source`.
pub fn find(dir: &Path, source: Option<&Finished>, receipt: &Receipt) -> BTreeMap<String, Digest> {
    let kinds = receipt.tools.keys().filter_map(|program| lock_files(program.as_ref()));
    let mut paths = BTreeSet::new();
    for (manifest, names) in BTreeSet::from_iter(kinds) {
        let files = source.iter().flat_map(|source| &source.files);
        let projects = files.filter_map(|file| file.path.strip_suffix(manifest));
        for project in projects.filter(|dir| dir.ends_with('/')).chain([""]) {
            paths.extend(names.iter().map(|name| format!("{project}{name}")));
        }
    }
    paths.retain(|path| dir.join(path).symlink_metadata().is_ok_and(|file| file.is_file()));
    let hashed = |path: String| Some((hash_file(&dir.join(&path)).ok()?.sha256, path));
    paths.into_iter().filter_map(hashed).map(|(sha256, path)| (path, sha256)).collect()
}

/// The paths of those that the step made or changed, which no source holds and so are kept.
pub fn resolved(source: Option<&Finished>, receipt: &Receipt) -> Vec<String> {
    let given = |path: &str| {
        let file = source?.files.iter().find(|file| file.path == *path)?;
        Some(file.is.blob()?.sha256)
    };
    let made = receipt.locks.iter().filter(|(path, sha256)| given(path) != Some(**sha256));
    made.map(|(path, _)| path.to_owned()).collect()
}
