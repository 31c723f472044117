//! Keeping git, when a command starts it in the cohort, from finding a checkout above.
//!
//! Cohorts often lie under `runs/` in the user's checkout. There `git apply` would skip a step's files
//! without a word, and `git reset --hard` would destroy the user's edits.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub const VARIABLE: &str = "GIT_CEILING_DIRECTORIES";

pub struct GitFence {
    /// The value of [`VARIABLE`].
    pub ceiling: OsString,
    _link: Option<TempDir>,
}

/// The git checkout that a directory lies in.
pub fn checkout_around(dir: &Path) -> Option<PathBuf> {
    dir.ancestors().find(|dir| dir.join(".git").exists()).map(Path::to_owned)
}

impl GitFence {
    /// `None` where there is no checkout to find.
    pub fn around(cohort: &Path) -> io::Result<Option<GitFence>> {
        if checkout_around(cohort).is_none() {
            return Ok(None);
        }
        if !cohort.as_os_str().as_encoded_bytes().contains(&b':') {
            return Ok(Some(GitFence { ceiling: cohort.into(), _link: None }));
        }
        // git splits the variable at each colon, and then follows links.
        let dir = tempfile::tempdir_in("/tmp")?;
        let link = dir.path().join("cohort");
        std::os::unix::fs::symlink(cohort, &link)?;
        Ok(Some(GitFence { ceiling: link.into(), _link: Some(dir) }))
    }
}
