//! The change since a base as parts, for `ablate`.

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::{Ablation, By, Part};
use oneknob_runner::source::WORKTREE;
use oneknob_study::search::ablate::diff;

use super::Checkout;

/// Each with the name of its file.
pub type Diffs = Vec<(String, Vec<u8>)>;

impl Checkout {
    /// The parts of the user's side, and the diffs that hold them.
    pub fn parts_since(&self, base: &str, by: By) -> Result<(Vec<Part>, Diffs)> {
        let whole = self.diff(base, self.head)?;
        if by != By::Commit || whole.is_empty() {
            return Ok((diff::parts(&whole, by), vec![(Ablation::diff_name(by, 0), whole)]));
        }
        let mut labelled = self.commits_since(base)?;
        if self.head == WORKTREE {
            labelled.push(("not committed".to_owned(), self.diff("HEAD", WORKTREE)?));
        }
        let one = |(place, (label, own)): (usize, (String, Vec<u8>))| {
            let files = diff::parts(&own, By::File).into_iter().flat_map(|it| it.files).collect();
            (Part { files, label, ..Part::default() }, (Ablation::diff_name(by, place), own))
        };
        Ok(labelled.into_iter().filter(|it| !it.1.is_empty()).enumerate().map(one).unzip())
    }

    /// The patch from a commit to another, or to the work tree.
    fn diff(&self, old: &str, new: &str) -> Result<Vec<u8>> {
        match new {
            WORKTREE => self.repository.diff_to_work_tree(old, &self.files),
            _ => self.repository.diff(old, new),
        }
    }

    /// Each commit's label, and its diff from its own first parent. Where those do not lead from the base
    /// to HEAD, as after the base was merged in, the commits are taken as a rebase would take them.
    fn commits_since(&self, base: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let list = |how: &str| {
            let listing = self.line(&[
                "rev-list",
                how,
                "--topo-order",
                "--reverse",
                "HEAD",
                &format!("^{base}"),
                "--",
            ]);
            Vec::from_iter(listing.unwrap_or_default().lines().map(str::to_owned))
        };
        let line = list("--first-parent");
        let start = line.first().map_or("HEAD".to_owned(), |first| format!("{first}^"));
        let is_straight = self.repository.find(&start)?.as_deref() == Some(base);
        let own = |id: String| {
            let Some(parent) = self.repository.find(&format!("{id}^"))? else {
                return by_hunk(base);
            };
            Ok((format!("{id:.10} {}", self.repository.subject(&id)?), self.diff(&parent, &id)?))
        };
        let commits = if is_straight { line } else { list("--no-merges") };
        let mut commits = commits.into_iter().map(own).collect::<Result<Vec<_>>>()?;
        if !is_straight {
            let diffs = commits.iter().map(|it| &it.1).filter(|it| !it.is_empty());
            let Ok(rest) = self.repository.remainder(base, diffs, "HEAD") else {
                return by_hunk(base);
            };
            commits
                .push(("the lack of the base's own commits, and edits in merges".to_owned(), rest));
        }
        Ok(commits)
    }
}

fn by_hunk<T>(base: &str) -> Result<T> {
    refuse!(
        "the commits since {base:.10} were not made on it, and do not apply to it one by one";
        help: "give --by hunk or --by file, or rebase them first"
    )
}
