//! The commits that `GOOD..BAD` stands for.

use anyhow::Result;
use oneknob_format::error::{Code, Error, error, refuse};
use oneknob_format::records::Commit;
use oneknob_runner::source::{Repository, subject_of};

pub struct Range {
    pub good: String,
    pub bad: String,
    /// GOOD is no ancestor of BAD, so `good` is the commit at which they parted.
    pub starts_at_fork: bool,
    /// Those of the range, and their parents. Each comes after its own parents.
    pub commits: Vec<Commit>,
}

impl Range {
    /// As in git, an end that is left out is HEAD.
    pub fn find(repository: &Repository, typed: &str) -> Result<Range> {
        let Some((left, right)) = typed.split_once("...").or(typed.split_once("..")) else {
            refuse!(
                "`{typed}` is no range";
                help: "write the older end, two dots and the newer, as in {typed}..HEAD"
            );
        };
        let [left, right] = [left, right].map(|end| if end.is_empty() { "HEAD" } else { end });
        let as_usage = |error: anyhow::Error| {
            let mut told = Error::of(&error).code(Code::Usage);
            // That remedy is for a manifest's key.
            told.help.retain(|remedy| !remedy.starts_with("`rev`"));
            told.help("each end is a commit, a tag or a branch; `git log --oneline` lists commits")
        };
        let resolve = |rev: &str| repository.resolve(rev).map_err(as_usage);
        let (old, bad) = (resolve(left)?, resolve(right)?);
        if old == bad {
            refuse!(
                "the range {typed} is empty: both ends are {bad:.10}";
                help: "name an older commit first, as in {left}~10..{right}"
            );
        }
        let good = resolve(&format!("{old}...{bad}"))?;
        if good == bad {
            refuse!(
                "the ends of {typed} are in the wrong order: {right} is an ancestor of {left}";
                help: "write the older first, {right}..{left}, whether it is the faster or the slower"
            );
        }
        Ok(Range {
            commits: list(repository, &good, &bad)?,
            starts_at_fork: good != old,
            good,
            bad,
        })
    }
}

fn list(repository: &Repository, good: &str, bad: &str) -> Result<Vec<Commit>> {
    let options = ["--topo-order", "--reverse", "--boundary", "--encoding=UTF-8"];
    let range = ["--format=%m%x00%ct%x00%H%x00%P%x00%s", bad, &format!("^{good}"), "--"];
    let listing = repository.ask(&[&["rev-list"], &options[..], &range].concat())?;
    let (mut outside, mut inside) = (Vec::new(), Vec::new());
    for line in String::from_utf8_lossy(&listing).split('\n').filter(|line| line.contains('\0')) {
        let [mark, time, id, parents, subject] = Vec::from_iter(line.splitn(5, '\0'))[..] else {
            return Err(error!("git lists a commit as {line:?}").into());
        };
        let commit =
            Commit { commit: id.to_owned(), subject: subject_of(subject), parents: Vec::new() };
        match mark {
            "-" => outside.push((id == good, time.parse().unwrap_or(0u64), commit)),
            _ => inside.push(Commit {
                parents: parents.split_whitespace().map(Into::into).collect(),
                ..commit
            }),
        }
    }
    outside.sort_by_key(|(is_good, time, _)| (*is_good, *time));
    Ok(outside.into_iter().map(|(.., commit)| commit).chain(inside).collect())
}
