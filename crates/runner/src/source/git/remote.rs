//! A repository behind a URL, and how git connects to it.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use oneknob_format::privacy::without_credentials;

use super::command;
use crate::source::{SourceDirs, child};

#[derive(Clone, Debug)]
pub struct Remote {
    pub(super) url: String,
    /// The manifest names it, or a repository on this machine does. A URL from anywhere else is held
    /// to git's rules for submodules, and so cannot reach local files.
    trusted: bool,
}

impl Remote {
    /// Tells a URL, `host:path` or a bundle from a directory.
    pub fn named(places: &SourceDirs, location: &str) -> Option<Remote> {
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

    pub(super) fn name(&self) -> String {
        without_credentials(&self.url)
    }

    /// git is given the URL without its password, which a clone would store, and a rule that puts
    /// the password back.
    pub(super) fn connect(&self, mut git: Command, dir: &Path) -> Result<()> {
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
