//! Files that look like credentials, which a source takes only if git tracks them or the user names them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use oneknob_format::parallel;
use oneknob_format::privacy::files::looks_like_credential;

use super::Repository;

const MOST_NAMED: usize = 10;

/// Those of the `paths` under `root` that look like credentials.
pub fn among(root: &Path, paths: &[&str]) -> Vec<String> {
    let verdicts = parallel::map(paths, |path| looks_like_credential(root, path));
    paths.iter().zip(verdicts).filter(|(_, is)| *is).map(|(path, _)| path.to_string()).collect()
}

/// Those of the `paths` under `root` that no repository tracks.
pub fn untracked(root: &Path, mut paths: Vec<String>) -> Vec<String> {
    let mut listings: BTreeMap<&Path, HashSet<Vec<u8>>> = BTreeMap::new();
    let files = Vec::from_iter(paths.iter().map(|path| root.join(path)));
    let mut tracked = files.iter().map(|file| {
        // The nearest, since the file may lie in a submodule.
        let Some(top) = file.ancestors().skip(1).find(|dir| dir.join(".git").exists()) else {
            return false;
        };
        let listed = listings.entry(top).or_insert_with(|| {
            let listing = Repository::open(top, "").and_then(|it| it.ask(&["ls-files", "-z"]));
            listing.unwrap_or_default().split(|byte| *byte == 0).map(Vec::from).collect()
        });
        file.strip_prefix(top).is_ok_and(|it| listed.contains(it.as_os_str().as_encoded_bytes()))
    });
    paths.retain(|_| tracked.next() == Some(false));
    paths
}

/// What the commit that is checked out has for a file.
pub fn committed_version(file: &Path) -> Option<Vec<u8>> {
    let name = format!("HEAD:./{}", file.file_name()?.to_str()?);
    Repository::open(file.parent()?, "").ok()?.ask(&["cat-file", "blob", &name]).ok()
}

/// Tells the user what was left out. `remedy` says how such a file is taken.
pub fn note(left_out: &[String], remedy: &str) -> Option<String> {
    let mut names = left_out[..left_out.len().min(MOST_NAMED)].join(", ");
    if left_out.len() > MOST_NAMED {
        names += &format!(" and {} more", left_out.len() - MOST_NAMED);
    }
    (!left_out.is_empty()).then(|| {
        format!("files that git does not track and that look like credentials were left out ({names}); {remedy}")
    })
}
