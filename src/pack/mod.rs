//! A sealed cohort as one file, and back.

mod search;
mod secrets;
#[cfg(test)]
mod tests;
mod uncommitted;
mod write;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::search::{SearchDir, is_search};
use oneknob_format::cohort::{
    Cohort, OMITTED, PACKED_TOOLS, PROVENANCE, SIGNATURE, is_bystander, is_of_packed_tools,
    packed_path, tree,
};
use oneknob_format::error::{Code, damaged, error, refuse};
use oneknob_format::parallel;
use oneknob_format::records::{
    Artifact, ArtifactRole, Content, Digest, Expansion, Omitted, Provenance, TreeEntry,
};
use oneknob_format::text::{count, shell_word};
use oneknob_runner::packed::Gathered;
use oneknob_runner::run::Sharing;
use oneknob_runner::source::expansion::TooLarge;
use oneknob_runner::source::extract::{HardLinks, extract};
use oneknob_runner::sys::replace::Draft;
use oneknob_runner::sys::{disk, signals};

use secrets::Holders;

/// What a pack leaves out. Records and links are always kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Omit {
    pub larger_than: Option<u64>,
    pub logs: bool,
}

/// What to do about a file that holds a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Refuse,
    Allow,
}

/// Which tools go with a cohort.
pub enum Tools {
    None,
    /// Those that it came with.
    Packed,
    Gathered(Box<Gathered>),
}

/// What a pack holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Contents {
    /// "Cohort" or "Search".
    pub kind: &'static str,
    pub id: Digest,
    /// How many artifacts it lacks.
    pub omitted: usize,
    /// The files such as a `README.md` that have joined the cohort, and are not packed.
    pub added: Vec<String>,
}

/// Refuses an `out` that [`pack`] would refuse, before any long work is done for it.
pub fn check_target(cohort: &Cohort, out: &Path) -> Result<()> {
    let (_made, _draft) = draft_of(out, cohort)?;
    Ok(())
}

/// Writes a tar.zst whose bytes depend only on the cohort's files, on `omit` and on the `tools`.
pub fn pack(
    cohort: &Cohort,
    omit: Omit,
    secrets: Secrets,
    tools: Tools,
    out: &Path,
) -> Result<Contents> {
    let shown = cohort.root().to_string_lossy();
    if !cohort.is_sealed() && !is_search(cohort.root()) {
        refuse!(
            "{shown} is not sealed";
            help: "finish it with `oneknob resume {}`",
            shell_word(&shown)
        );
    }
    let (_made, draft) = draft_of(out, cohort)?;
    let damaged = |error| as_damage(error, &shown, "`oneknob audit` lists all that is wrong");
    let mut files = snapshot(cohort.root()).map_err(damaged)?;
    let (contents, cohorts) = survey(cohort, &files).map_err(damaged)?;

    let mut holders = Holders::default();
    if secrets == Secrets::Refuse {
        cohorts.iter().try_for_each(|it| holders.add_cohort(cohort, &it.prefix, &it.provenance))?;
        if is_search(cohort.root()) {
            holders.add_search(cohort)?;
        }
    }

    let (mut omitted, mut dropped) = (Vec::new(), BTreeSet::new());
    for Listed { prefix, provenance, mut excused, .. } in cohorts {
        let left_out = provenance.artifacts.into_iter().filter(|(_, it)| omit.covers(it));
        excused.extend(left_out.map(|(path, _)| path));
        dropped.extend(excused.iter().map(|path| format!("{prefix}{path}")));
        dropped.insert(format!("{prefix}{OMITTED}"));
        omitted
            .push((prefix, Omitted { paths: excused.into_iter().collect(), ..Omitted::default() }));
    }
    holders.refuse(|path| !dropped.contains(path))?;
    dropped.extend(contents.added.iter().cloned());
    let is_unwanted = |path: &str| is_of_packed_tools(path) && !matches!(tools, Tools::Packed);
    files.retain(|file| !dropped.contains(&file.path) && !is_unwanted(&file.path));
    let gathered = if let Tools::Gathered(gathered) = &tools { Some(&**gathered) } else { None };
    let written = write::tar_zst(cohort.root(), &files, &omitted, gathered, draft.file());
    signals::check()?;
    written
        .and_then(|()| Ok(draft.create(out)?))
        .with_context(|| format!("cannot write {}", out.display()))?;
    Ok(Contents { omitted: omitted.iter().map(|(_, it)| it.paths.len()).sum(), ..contents })
}

/// Restores a cohort in `out`, and holds every file against its provenance. After a failure or
/// a signal `out` is as it was.
pub fn unpack(pack: &Path, limits: Expansion, out: &Path) -> Result<Contents> {
    let file = match File::open(pack) {
        Ok(file) if !pack.is_dir() => file,
        Ok(_) => refuse!(
            "{} is a directory",
            pack.display();
            help: "name a file that `pack` wrote"
        ),
        Err(error) => refuse!("cannot read {}: {error}", pack.display()),
    };
    let existed = out.symlink_metadata().is_ok();
    if existed && !fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_none()) {
        refuse!("{} is not empty", out.display(); help: "name a new or empty directory");
    }
    let _made = match Made::up_to(out) {
        Ok(made) => made,
        Err(error) => refuse!("cannot create {}: {error}", out.display()),
    };
    restore(&file, &pack.to_string_lossy(), limits, out).inspect_err(|_| {
        for entry in fs::read_dir(out).into_iter().flatten().flatten() {
            let _ = tree::remove(&entry.path());
        }
    })
}

fn restore(pack: &File, shown: &str, limits: Expansion, out: &Path) -> Result<Contents> {
    let damaged = |error| as_damage(error, shown, "get another copy; nothing was unpacked");
    let written = extract(pack, limits, HardLinks::Links, out).map_err(|error| {
        let flag = match error.downcast_ref() {
            Some(TooLarge::Bytes(_)) => "--max-size",
            Some(TooLarge::Entries(_)) => "--max-entries",
            None => return damaged(error),
        };
        let refusal =
            error!("cannot unpack {shown}: {error}"; help: "if you trust it, raise {flag}");
        refusal.code(Code::Usage).into()
    })?;
    let cohort = Cohort::at(out)?.limited()?;
    let (contents, cohorts) = survey(&cohort, &written.files).map_err(damaged)?;
    // A pack may hold each copy of a file, where the run had linked them to one.
    let mut sharing = Sharing::new(out.join(".shared"));
    for Listed { prefix, .. } in cohorts {
        let cohort = Cohort::at(&out.join(prefix))?.limited()?;
        // A ledger that cannot be read is for the audit to name.
        let _ = sharing.add_cohort(&cohort);
    }
    signals::check()?;
    Ok(contents)
}

fn snapshot(root: &Path) -> Result<Vec<TreeEntry>> {
    let inspect = |node: &_| {
        signals::check()?;
        tree::inspect(root, node, |_| signals::check().map_err(io::Error::other))
    };
    parallel::map(&tree::walk(root, |_, _| false)?, inspect).into_iter().collect()
}

/// The directories that had to be made for a path. Those that are still empty go when this does.
struct Made {
    dirs: Vec<PathBuf>,
    _tidying: signals::Tidying,
}

impl Made {
    fn up_to(dir: &Path) -> io::Result<Made> {
        let _tidying = signals::tidying()?;
        let missing = dir.ancestors().take_while(|dir| dir.symlink_metadata().is_err());
        let made = Made { dirs: missing.map(Path::to_owned).collect(), _tidying };
        fs::create_dir_all(dir).map(|()| made)
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        self.dirs.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

impl Omit {
    fn covers(&self, artifact: &Artifact) -> bool {
        let unwanted = self.logs && artifact.role == ArtifactRole::Log
            || self.larger_than.is_some_and(|limit| artifact.bytes > limit);
        unwanted && artifact.role != ArtifactRole::Record && artifact.link.is_none()
    }
}

/// A file beside `out` that takes its name once it is whole.
fn draft_of(out: &Path, cohort: &Cohort) -> Result<(Made, Draft)> {
    if out.symlink_metadata().is_ok() {
        refuse!("{} exists", out.display(); help: "remove it, or name another file");
    }
    let absolute = std::path::absolute(out)?;
    let dir = absolute.parent().unwrap_or(&absolute);
    let existing = dir.ancestors().find_map(|dir| dir.canonicalize().ok());
    if existing.is_some_and(|dir| dir.starts_with(cohort.root())) {
        refuse!(
            "{} lies in the cohort, which is sealed",
            out.display();
            help: "name a file outside"
        );
    }
    match Made::up_to(dir).and_then(|made| Ok((made, Draft::within(dir)?))) {
        Ok(draft) => Ok(draft),
        Err(error) => refuse!("cannot create {}: {error}", out.display()),
    }
}

/// A cohort whose files are as its provenance lists them.
struct Listed {
    /// Where it lies in the pack: empty, or ending in a slash.
    prefix: String,
    provenance: Provenance,
    /// The artifacts that are missing because a pack left them out.
    excused: BTreeSet<String>,
    added: Vec<String>,
}

/// Checks the cohort at `top`, or each cohort of the search there.
fn survey(top: &Cohort, files: &[TreeEntry]) -> Result<(Contents, Vec<Listed>)> {
    let (kind, (cohorts, mut added), id) = if is_search(top.root()) {
        let dir = SearchDir::open(top.root())?;
        ("Search", search::cohorts(&dir, files)?, dir.id()?)
    } else {
        ("Cohort", (vec![check(top, files)?], Vec::new()), top.id()?)
    };
    added
        .extend(cohorts.iter().flat_map(|it| it.added.iter().map(|path| it.prefix.clone() + path)));
    Ok((
        Contents { kind, id, added, omitted: cohorts.iter().map(|it| it.excused.len()).sum() },
        cohorts,
    ))
}

/// Holds a cohort's files against its provenance.
fn check(cohort: &Cohort, files: &[TreeEntry]) -> Result<Listed> {
    let provenance: Provenance = cohort.read(PROVENANCE)?;
    let mut excused = BTreeSet::new();
    let mut missing: BTreeSet<&String> = provenance.artifacts.keys().collect();
    let (mut problems, mut added) = (Vec::new(), Vec::new());
    for TreeEntry { path, is } in files {
        missing.remove(path);
        match (is, provenance.artifacts.get(path)) {
            (Content::EmptyDirectory, None) => {}
            (Content::File(_) | Content::Executable(_), None)
                if path == PROVENANCE || path == SIGNATURE => {}
            (Content::File(_) | Content::Executable(_), None) if path == OMITTED => {
                excused.extend(cohort.read::<Omitted>(OMITTED)?.paths);
            }
            (Content::File(_) | Content::Executable(_), None) if is_bystander(path) => {
                added.push(path.clone())
            }
            (Content::File(blob), None)
                if path == PACKED_TOOLS || *path == packed_path(blob.sha256) => {}
            (_, None) => problems.push(format!("{path} was added")),
            (_, Some(artifact)) if is_as_listed(is, artifact) => {}
            (_, Some(_)) => problems.push(format!("{path} has changed")),
        }
    }
    excused.retain(|path| {
        missing.contains(path) && provenance.artifacts[path].role != ArtifactRole::Record
    });
    let lost = missing.into_iter().filter(|path| !excused.contains(*path));
    problems.extend(lost.map(|path| format!("{path} is missing")));
    match problems.as_slice() {
        [] => Ok(Listed { prefix: String::new(), provenance, excused, added }),
        [only] => anyhow::bail!("{only}"),
        [first, rest @ ..] => anyhow::bail!("{first}, and {}", count(rest.len(), "other problem")),
    }
}

fn is_as_listed(is: &Content, artifact: &Artifact) -> bool {
    match (is, &artifact.link) {
        (Content::Link(target), Some(listed)) => target == listed,
        (_, None) => is.blob().is_some_and(|blob| blob.sha256 == artifact.sha256),
        (_, Some(_)) => false,
    }
}

fn as_damage(error: anyhow::Error, what: &str, remedy: &str) -> anyhow::Error {
    if let Err(interrupted) = signals::check() {
        return interrupted.into();
    }
    if disk::lacks_room(&error) {
        return error;
    }
    // A remedy for the author of a source is of no use to someone who was handed a cohort.
    (damaged!("{what} is damaged: {error:#}"; help: "{remedy}")).into()
}
