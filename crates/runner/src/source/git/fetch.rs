//! Fetching repositories behind a URL into the scratch directory.

use super::remote::Remote;
use super::repository::Repository;
use super::{Hash, command, init_bare};
use crate::source::SourceDirs;
use crate::source::once::OncePerKey;
use anyhow::{Context, Result};
use oneknob_format::error::Interrupted;

#[derive(Default)]
pub struct Remotes {
    /// A repository and the commit in it, by URL and revision.
    revisions: OncePerKey<(String, String), (Repository, String)>,
    /// Whole histories, by URL.
    clones: OncePerKey<String, Repository>,
}

impl Remotes {
    /// Fetches one commit where the server allows it, and else the whole history.
    pub fn fetch(
        &self,
        places: &SourceDirs,
        remote: &Remote,
        rev: &str,
    ) -> Result<(Repository, String)> {
        let found = self.revisions.get((remote.url.clone(), rev.to_owned()), || {
            if let Some(found) = remote.fetch_one(places, rev)? {
                return Ok(found);
            }
            let clone = self.clones.get(remote.url.clone(), || remote.fetch_all(places))?;
            let commit = clone.resolve(rev)?;
            Ok((clone, commit))
        })?;
        Ok(self.revisions.first((remote.url.clone(), found.1.clone()), found))
    }
}

impl Remote {
    /// Nothing if the server does not offer `rev` by that name.
    fn fetch_one(&self, places: &SourceDirs, rev: &str) -> Result<Option<(Repository, String)>> {
        // Anything else is an expression, or would mean something more in a refspec.
        let is_name = rev.starts_with(char::is_alphanumeric)
            && rev.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c))
            && !rev.contains("..");
        if !is_name {
            return Ok(None);
        }
        // Only a repository with the server's hash can fetch from it, and git says so only then.
        for hash in [Hash::Sha1, Hash::Sha256] {
            let dir = init_bare(places, hash)?;
            let repository = Repository::bare(dir, &self.name(), Some(self.clone()));
            let mut git = repository.git();
            git.args(["fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules"]);
            git.args(["--", &self.name(), rev]);
            match self.connect(git, &repository.dir) {
                Ok(()) => return Ok(repository.find("FETCH_HEAD")?.map(|id| (repository, id))),
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(error) if rev.len() == 64 || error.to_string().contains("mismatched") => {}
                // If the trouble is not the name, fetching everything reports it.
                Err(_) => break,
            }
        }
        Ok(None)
    }

    fn fetch_all(&self, places: &SourceDirs) -> Result<Repository> {
        let (dir, name) = (places.fresh_dir()?, self.name());
        let mut git = command(&dir);
        git.args(["clone", "--quiet", "--bare", "--template=", "--", &name, "clone"]);
        self.connect(git, &dir).with_context(|| format!("cannot fetch {name}"))?;
        Ok(Repository::bare(dir.join("clone"), &name, Some(self.clone())))
    }
}
