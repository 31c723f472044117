//! Choosing the commit that the working tree is compared with.

use anyhow::Result;
use oneknob_format::error::{Code, Error, refuse};
use oneknob_runner::source::WORKTREE;

use super::Checkout;

const USUAL_DEFAULTS: [&str; 3] = ["main", "master", "trunk"];
const DEEPEN: &str = "the clone is shallow: run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`, \
                      or check out with `fetch-depth: 0`";

pub struct Base {
    /// As the manifest writes it.
    pub rev: String,
    pub commit: String,
    /// What follows "faster than".
    pub words: String,
}

impl Base {
    /// With no `rev`, where HEAD left the default branch.
    pub fn find(checkout: &Checkout, rev: Option<&str>) -> Result<Base> {
        if checkout.repository.find("HEAD")?.is_none() {
            refuse!("this repository has no commit yet"; help: "commit the code to compare with");
        }
        let history = History(checkout);
        let base = match rev {
            Some(rev) => history.named(rev),
            None => history.default(),
        };
        base.map_err(|error| Error::of(&error).code(Code::Usage).into())
    }

    /// For a manifest that is kept: as with no `rev`, or the last commit where that cannot be told.
    pub fn lasting(checkout: &Checkout) -> Result<Base> {
        Base::find(checkout, None).or_else(|_| Base::find(checkout, Some("HEAD")))
    }
}

struct History<'a>(&'a Checkout);

impl History<'_> {
    fn at(&self, rev: &str, words: String) -> Result<Base> {
        Ok(Base { rev: rev.to_owned(), commit: self.0.repository.resolve(rev)?, words })
    }

    fn commit(&self, rev: &str) -> Option<String> {
        self.0.repository.find(rev).ok().flatten()
    }

    fn is_shallow(&self) -> bool {
        self.0.line(&["rev-parse", "--is-shallow-repository"]).as_deref() == Some("true")
    }

    fn is_ancestor(&self, old: &str, new: &str) -> bool {
        self.0.repository.ask(&["merge-base", "--is-ancestor", old, new]).is_ok()
    }

    fn default(&self) -> Result<Base> {
        if self.is_test_merge() {
            return self.first_parent();
        }
        let branches = self.default_branches();
        let forks = branches.iter().filter_map(|branch| self.fork(branch).ok());
        // A local branch and its remote one may each be ahead of the other. On the branch itself with
        // nothing edited, only the remote one leaves anything to compare.
        let is_later =
            |a: &Base, b: &Base| a.commit != b.commit && self.is_ancestor(&b.commit, &a.commit);
        let pick = |best: Base, next: Base| {
            let is_better = match (self.is_same(&best), self.is_same(&next)) {
                (false, false) => is_later(&next, &best),
                (was, is) => was && !is,
            };
            if is_better { next } else { best }
        };
        match (forks.reduce(pick), branches.first()) {
            // A shallow clone of another branch names that one as the default.
            (Some(base), _) if !(self.is_same(&base) && self.is_shallow()) => Ok(base),
            _ if self.is_shallow() => refuse!(
                "cannot tell where HEAD left the default branch";
                help: "{DEEPEN}; or name a commit that is here, as in `oneknob vs HEAD`"
            ),
            (_, Some(branch)) => self.fork(branch),
            (_, None) => refuse!(
                "this repository has no default branch: there is no origin/HEAD, main, master or trunk";
                help: "name what to compare with, as in `oneknob vs develop` or `oneknob vs HEAD`; \
                       `git remote set-head origin --auto` records the remote's default"
            ),
        }
    }

    fn named(&self, rev: &str) -> Result<Base> {
        if rev == WORKTREE {
            refuse!("the working tree is one side already"; help: "name a commit, such as HEAD");
        }
        let is_branch = ["heads", "remotes"].iter().any(|kind| {
            self.0.line(&["show-ref", "--verify", &format!("refs/{kind}/{rev}")]).is_some()
        });
        let exact = self.at(rev, rev.to_owned()).map_err(|error| {
            let mut error = Error::of(&error);
            error.help.retain(|help| !help.starts_with("`rev`") && !help.contains("shallow"));
            match self.is_shallow() {
                true => error.help(DEEPEN),
                false if error.help.is_empty() => {
                    error.help("name a commit, a tag or a branch; a command goes after `--`")
                }
                false => error,
            }
        })?;
        if !is_branch || self.is_ancestor(&exact.commit, "HEAD") {
            return Ok(exact);
        }
        // The branch has commits that HEAD lacks, and the change is not to be charged with those.
        if self.is_test_merge() && (self.is_shallow() || self.is_ancestor("HEAD^1", &exact.commit))
        {
            return self.first_parent();
        }
        if !self.default_branches().iter().any(|branch| branch == rev) {
            return Ok(exact);
        }
        let fork = self.fork(rev)?;
        Ok(if self.is_same(&fork) { exact } else { fork })
    }

    fn fork(&self, branch: &str) -> Result<Base> {
        let rev = format!("{branch}...HEAD");
        let Ok(mut base) = self.at(&rev, branch.to_owned()) else {
            self.0.repository.resolve(branch)?;
            let help = if self.is_shallow() { DEEPEN } else { "their histories are unrelated" };
            refuse!(
                "cannot tell where HEAD left {branch}";
                help: "{help}; `oneknob vs {branch}~0` compares with its latest commit"
            );
        };
        if self.commit(branch).as_ref() != Some(&base.commit) {
            base.words = format!("where it left {branch}");
        }
        Ok(base)
    }

    fn is_same(&self, base: &Base) -> bool {
        self.0.is_at(&base.commit)
    }

    /// The default branch under each of its names that exist, the local one first.
    fn default_branches(&self) -> Vec<String> {
        let remotes = ["upstream", "origin"];
        let head_of = |remote: &&str| {
            let head =
                self.0.line(&["symbolic-ref", "-q", &format!("refs/remotes/{remote}/HEAD")])?;
            Some(head.strip_prefix(&format!("refs/remotes/{remote}/"))?.to_owned())
        };
        let existing = |name: String| {
            let all =
                [name.clone()].into_iter().chain(remotes.map(|remote| format!("{remote}/{name}")));
            Some(Vec::from_iter(all.filter(|it| self.commit(it).is_some())))
                .filter(|it| !it.is_empty())
        };
        let names = remotes.iter().filter_map(head_of).chain(USUAL_DEFAULTS.map(str::to_owned));
        let configured = std::iter::once_with(|| self.0.line(&["config", "init.defaultBranch"]));
        names.chain(configured.flatten()).find_map(existing).unwrap_or_default()
    }

    /// Whether HEAD is the merge that a forge makes of a pull request and its base, for CI.
    fn is_test_merge(&self) -> bool {
        let Some(commit) = self.0.line(&["cat-file", "commit", "HEAD"]) else { return false };
        let (headers, message) = commit.split_once("\n\n").unwrap_or((&commit, ""));
        let is_id =
            |word: &str| word.len() >= 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let words: Vec<&str> = message.split_whitespace().collect();
        let variable = |name| std::env::var(name).unwrap_or_default();
        let is_marked = matches!(words[..], ["Merge", a, "into", b] if is_id(a) && is_id(b))
            || variable("GITHUB_REF").starts_with("refs/pull/")
                && self.commit("HEAD") == Some(variable("GITHUB_SHA"))
            || variable("CI_MERGE_REQUEST_EVENT_TYPE") == "merged_result";
        is_marked && headers.lines().filter(|line| line.starts_with("parent ")).count() == 2
    }

    fn first_parent(&self) -> Result<Base> {
        if self.commit("HEAD^1").is_none() {
            refuse!(
                "HEAD is a pull request's test merge, and this shallow clone lacks its first parent";
                help: "check out with `fetch-depth: 2`, or run `git fetch --deepen=1`"
            );
        }
        self.at("HEAD^1", "the first parent of this test merge".to_owned())
    }
}
