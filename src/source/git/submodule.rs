//! Finding a repository that has a submodule's recorded commit.

use anyhow::{Context, Result, bail};

use super::repository::Repository;
use super::{Export, records};
use crate::cohort::stays_inside;
use crate::error::fail;

/// The `.gitmodules` of one commit.
struct Declarations(Vec<(String, String)>);

impl Export<'_> {
    /// `commit` of `parent` records the commit `wanted` at `path`, which messages call `shown`.
    pub fn submodule(
        &self,
        parent: &Repository,
        commit: &str,
        path: &str,
        wanted: &str,
        shown: &str,
    ) -> Result<Repository> {
        let declared = Declarations::of(parent, commit);
        let name = declared.name_at(&format!("{}{path}", parent.prefix));
        if let Some(remote) = &parent.remote {
            let Some(url) = name.and_then(|name| declared.url_of(name)) else {
                bail!("the submodule {shown} has no URL in .gitmodules");
            };
            let fetched = self.remotes.fetch(self.places, &remote.submodule(url), wanted);
            return Ok(fetched.with_context(|| format!("the submodule {shown}"))?.0);
        }
        let kept = name.filter(|name| stays_inside(name)).into_iter().flat_map(|name| {
            let dirs = parent.git_dirs.iter().map(move |dir| dir.join("modules").join(name));
            dirs.filter(|dir| dir.is_dir()).map(|dir| Repository::bare(dir, shown, None))
        });
        let mut candidates = checkout(parent, path, shown).into_iter().chain(kept);
        match candidates.find(|candidate| matches!(candidate.find(wanted), Ok(Some(_)))) {
            Some(found) => Ok(found),
            None => fail!(
                "the submodule {shown} is missing, or lacks its recorded commit {wanted}";
                help: "with this revision checked out, run `git submodule update --init \
                 --recursive`"
            ),
        }
    }
}

/// The repository that is checked out at `path`. Asked in an empty directory, git would answer
/// for the parent.
pub fn checkout(parent: &Repository, path: &str, shown: &str) -> Option<Repository> {
    let dir = parent.dir.join(path);
    let present = parent.has_work_tree && stays_inside(path) && dir.join(".git").exists();
    let found = present.then(|| Repository::open(&dir, shown).ok()).flatten();
    found.filter(|found| found.prefix.is_empty())
}

impl Declarations {
    /// A commit may record a submodule and declare none.
    fn of(repository: &Repository, commit: &str) -> Declarations {
        let blob = format!("--blob={commit}:.gitmodules");
        let listing = repository.ask(&["config", "--no-includes", "-z", "--list", &blob]);
        let listing = listing.unwrap_or_default();
        let settings = records(&listing).filter_map(|record| {
            let (key, value) = std::str::from_utf8(record).ok()?.split_once('\n')?;
            Some((key.strip_prefix("submodule.")?.to_owned(), value.to_owned()))
        });
        Declarations(settings.collect())
    }

    fn name_at(&self, path: &str) -> Option<&str> {
        let mut naming = self.0.iter().filter(|(_, value)| value == path);
        naming.find_map(|(key, _)| key.strip_suffix(".path"))
    }

    fn url_of(&self, name: &str) -> Option<&str> {
        let setting = self.0.iter().find(|(key, _)| key.strip_suffix(".url") == Some(name));
        setting.map(|(_, url)| url.as_str())
    }
}
