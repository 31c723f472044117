//! Finding a repository that has a submodule's recorded commit.

use anyhow::{Context, Result, bail};
use oneknob_format::cohort::stays_inside;
use oneknob_format::error::fail;

use super::repository::Repository;
use super::{Export, records};

/// The `.gitmodules` of one commit or work tree.
struct Declarations(Vec<(String, String)>);

impl Export<'_> {
    /// `commit` of `parent` records the commit `wanted` at `path`, which messages call `shown`.
    /// Nothing if git would skip it, and the user has not fetched it all the same.
    pub fn submodule(
        &self,
        parent: &Repository,
        commit: &str,
        path: &str,
        wanted: &str,
        shown: &str,
    ) -> Result<Option<Repository>> {
        let declared = Declarations::of(parent, commit);
        let name = declared.name_at(&format!("{}{path}", parent.prefix));
        let is_skipped = || {
            name.is_some_and(|name| declared.skips(parent, name)) || is_outside_sparse(parent, path)
        };
        if let Some(remote) = &parent.remote {
            if is_skipped() {
                return Ok(None);
            }
            let Some(url) = name.and_then(|name| declared.setting(name, "url")) else {
                bail!("the submodule {shown} has no URL in .gitmodules");
            };
            let fetched = self.remotes.fetch(self.places, &remote.submodule(url), wanted);
            return Ok(Some(fetched.with_context(|| format!("the submodule {shown}"))?.0));
        }
        let kept = name.filter(|name| stays_inside(name)).into_iter().flat_map(|name| {
            let dirs = parent.git_dirs.iter().map(move |dir| dir.join("modules").join(name));
            dirs.filter(|dir| dir.is_dir()).map(|dir| Repository::bare(dir, shown, None))
        });
        let mut candidates = checkout(parent, path, shown).into_iter().chain(kept).peekable();
        // One that is here and lacks the commit is an error, or only some arms would have it.
        if candidates.peek().is_none() && (is_skipped() || is_unused(parent, path, wanted)) {
            return Ok(None);
        }
        match candidates.find(|candidate| matches!(candidate.find(wanted), Ok(Some(_)))) {
            Some(found) => Ok(Some(found)),
            None => fail!(
                "the submodule {shown} is missing, or lacks its recorded commit {wanted}";
                help: "with this revision checked out, run `git submodule update --init \
                 --recursive`"
            ),
        }
    }

    /// Stands in for a submodule that git skips, as git does.
    pub fn leave_empty(&mut self, parent: &Repository, path: &str, shown: &str) -> Result<()> {
        let reason = match is_outside_sparse(parent, path) {
            true => "the sparse checkout leaves it out",
            false => "it is not checked out, or has `update = none`",
        };
        self.notes.push(format!("the submodule {shown} is left empty, since {reason}"));
        self.writer.directory(shown)
    }
}

/// Whether the checkout does without the submodule at this very commit. At another, the difference
/// may be what is to be measured.
fn is_unused(parent: &Repository, path: &str, wanted: &str) -> bool {
    let question = ["ls-files", "--stage", "--", &format!(":(literal){path}")];
    let recorded = format!("160000 {wanted} ");
    parent.has_work_tree
        && parent.ask(&question).is_ok_and(|it| it.starts_with(recorded.as_bytes()))
}

fn is_outside_sparse(parent: &Repository, path: &str) -> bool {
    let question = ["ls-files", "-t", "--", &format!(":(literal){path}")];
    parent.has_work_tree && parent.ask(&question).is_ok_and(|listing| listing.starts_with(b"S "))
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
        Declarations::read(repository, &format!("--blob={commit}:.gitmodules"))
    }

    fn read(repository: &Repository, place: &str) -> Declarations {
        let listing = repository.ask(&["config", "--no-includes", "-z", "--list", place]);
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

    fn setting(&self, name: &str, key: &str) -> Option<&str> {
        let key = format!("{name}.{key}");
        self.0.iter().rfind(|(found, _)| *found == key).map(|(_, value)| value.as_str())
    }

    /// The repository's own settings outrank those that were committed.
    fn skips(&self, repository: &Repository, name: &str) -> bool {
        match repository.ask(&["config", "--get", &format!("submodule.{name}.update")]) {
            Ok(own) => own.trim_ascii() == b"none",
            Err(_) => self.setting(name, "update") == Some("none"),
        }
    }
}
