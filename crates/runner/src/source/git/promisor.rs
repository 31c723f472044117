//! Partial clones, which lack the contents of the commits that were never checked out.

use std::fs;

use anyhow::Result;
use oneknob_format::error::{Error, Interrupted};

use super::records;
use super::remote::connect;
use super::repository::Repository;
use crate::source::SourceDirs;

/// Fetches all that `tree` lacks at once, as a checkout would. Asked for one object after another,
/// git would make a connection and a pack for each.
pub fn fetch_missing(places: &SourceDirs, repository: &Repository, tree: &str) -> Result<()> {
    let mut outcome = Ok(());
    for remote in promisors(repository) {
        let listing = repository.ask(&["rev-list", "--objects", "--missing=print", tree, "--"])?;
        let lines = listing.split_inclusive(|byte| *byte == b'\n');
        let missing: Vec<&[u8]> = lines.filter_map(|line| line.strip_prefix(b"?")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let dir = places.fresh_dir()?;
        let wanted = dir.join("wanted");
        fs::write(&wanted, missing.concat())?;
        let mut git = repository.git();
        git.args(["-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--no-tags"]);
        git.args(["--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none"]);
        git.args(["--stdin", "--", &remote]);
        outcome = match connect(git, &repository.dir, &dir, Some(&wanted)) {
            Err(error) if !error.is::<Interrupted>() => Err(Error::of(&error)
                .after(format_args!(
                    "{} is a partial clone, and cannot fetch files: ",
                    repository.name
                ))
                .help(format!("make its remote `{remote}` reachable, or clone without --filter"))
                .into()),
            fetched => Ok(fetched?),
        };
    }
    outcome
}

/// The remotes that have promised what the clone lacks.
fn promisors(repository: &Repository) -> Vec<String> {
    let keys = r"^(remote\..*\.promisor|extensions\.partialclone)$";
    let listing = repository.ask(&["config", "-z", "--get-regexp", keys]).unwrap_or_default();
    let remotes = records(&listing).filter_map(|record| {
        match std::str::from_utf8(record).ok()?.split_once('\n')? {
            ("extensions.partialclone", remote) => Some(remote),
            (key, "true") => key.strip_prefix("remote.")?.strip_suffix(".promisor"),
            _ => None,
        }
    });
    remotes.map(str::to_owned).collect()
}
