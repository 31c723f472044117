//! Repositories behind a URL, fetched into the scratch directory.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::error::Interrupted;
use oneknob_format::privacy::without_credentials;

use super::repository::Repository;
use super::{Hash, command, init_bare};
use crate::source::once::OncePerKey;
use crate::source::{Places, child};

#[derive(Clone, Debug)]
pub struct Remote {
    url: String,
    /// The manifest names it, or a repository on this machine does. A URL from anywhere else is held
    /// to git's rules for submodules, and so cannot reach local files.
    trusted: bool,
}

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
        places: &Places,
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
    /// Tells a URL, `host:path` or a bundle from a directory.
    pub fn named(places: &Places, location: &str) -> Option<Remote> {
        let local = places.locate(location);
        let has_host = location.split('/').next().is_some_and(|first| first.contains(':'));
        let url = match local.to_str() {
            Some(bundle) if local.is_file() => bundle,
            _ if has_host && !local.is_dir() => location,
            _ => return None,
        };
        Some(Remote { url: url.to_owned(), trusted: true })
    }

    /// The remote that this one's `.gitmodules` means by `url`.
    pub fn submodule(&self, url: &str) -> Remote {
        let is_local = self.url.starts_with("file://") || self.url.starts_with('/');
        Remote { url: join(&self.url, url), trusted: self.trusted && is_local }
    }

    /// Nothing if the server does not offer `rev` by that name.
    fn fetch_one(&self, places: &Places, rev: &str) -> Result<Option<(Repository, String)>> {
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

    fn fetch_all(&self, places: &Places) -> Result<Repository> {
        let (dir, name) = (places.fresh_dir()?, self.name());
        let mut git = command(&dir);
        git.args(["clone", "--quiet", "--bare", "--template=", "--", &name, "clone"]);
        self.connect(git, &dir).with_context(|| format!("cannot fetch {name}"))?;
        Ok(Repository::bare(dir.join("clone"), &name, Some(self.clone())))
    }

    fn name(&self) -> String {
        without_credentials(&self.url)
    }

    /// git is given the URL without its password, which a clone would store, and a rule that puts
    /// the password back.
    fn connect(&self, mut git: Command, dir: &Path) -> Result<()> {
        if self.name() != self.url {
            let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok());
            let index: u32 = count.unwrap_or(0);
            git.env(format!("GIT_CONFIG_KEY_{index}"), format!("url.{}.insteadOf", self.url));
            git.env(format!("GIT_CONFIG_VALUE_{index}"), self.name());
            git.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        if !self.trusted {
            git.env("GIT_PROTOCOL_FROM_USER", "0");
        }
        connect(git, dir, dir, None)
    }
}

/// Runs a git that may reach a server, with the settings of `repository` and its own files in `scratch`.
pub fn connect(
    mut git: Command,
    repository: &Path,
    scratch: &Path,
    stdin: Option<&Path>,
) -> Result<()> {
    // ssh asks on the terminal, whatever git is told.
    let has_own_ssh = ["GIT_SSH", "GIT_SSH_COMMAND"].iter().any(|v| env::var_os(v).is_some())
        || child::output(command(repository).args(["config", "core.sshCommand"])).is_ok();
    if !has_own_ssh {
        git.env("GIT_SSH_COMMAND", "ssh -o BatchMode=yes");
    }
    child::supervised(&git, scratch, stdin, u64::MAX).map(drop)
}

/// Resolves a URL that starts with `./` or `../` as git does: `base` counts as a directory.
fn join(base: &str, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let (mut base, mut rest, mut separator) = (base.trim_end_matches('/'), url, "/");
    loop {
        if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else if let (Some(after), Some(end)) =
            (rest.strip_prefix("../"), base.rfind('/').or(base.rfind(':')))
        {
            (base, separator, rest) = (&base[..end], &base[end..=end], after);
        } else {
            return format!("{base}{separator}{rest}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::join;

    #[test]
    fn relative_urls_start_at_the_parent() {
        assert_eq!(join("https://h/org/app.git/", "../lib.git"), "https://h/org/lib.git");
        assert_eq!(join("https://h/org/app", "./lib"), "https://h/org/app/lib");
        assert_eq!(join("git@h:org/app", "../../other/lib"), "git@h:other/lib");
        assert_eq!(join("git@h:org/app", "https://i/lib"), "https://i/lib");
    }
}
