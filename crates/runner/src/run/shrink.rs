//! Making a finished cohort small: each file is stored once, and what can be built again is dropped.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, tree};
use oneknob_format::records::{
    Blob, Content, Dropped, Finished, Keep, LINKS, LedgerItem, REACH_TASK, Step, TaskId, TreeEntry,
    Work, hash_file,
};

use crate::exec::study::Study;

/// What the plan's `keep` lets go.
pub fn droppable(study: &Study) -> Dropped {
    let (keep, mut dropped) = (study.plan.kept(), Dropped::default());
    let used = (keep == Keep::Used).then(|| used_files(study)).flatten();
    for task in study.plan.tasks.iter().filter(|task| study.ledger.succeeded(&task.id)) {
        match (&task.work, keep) {
            (Work::Layout(_), Keep::Steps | Keep::Used) => {
                dropped.layouts.insert(task.id.clone());
            }
            (Work::Step(step), Keep::Used) if task.name != REACH_TASK => {
                let is_used = |path: &str| match &used {
                    _ if tree::is_under(path, LINKS) => false,
                    // A directory that was opened may have been listed.
                    Some(used) => {
                        let mut places = Path::new(path).ancestors().take(2);
                        places.any(|it| used.contains(&(&*task.name, it.to_owned())))
                    }
                    None => true,
                };
                let unused = made_by(study, &task.id, step).filter(|path| !is_used(path));
                let unused = BTreeSet::from_iter(unused);
                dropped.files.extend((!unused.is_empty()).then(|| (task.id.clone(), unused)));
            }
            _ => {}
        }
    }
    dropped
}

/// The regular files of a step that are not those of its source.
fn made_by(study: &Study, id: &TaskId, step: &Step) -> impl Iterator<Item = String> + use<> {
    let [ours, source] = [Some(id), step.source.as_ref()].map(|id| study.ledger.task(id?));
    let (ours, source) = (ours.unwrap_or_default(), source.unwrap_or_default());
    let is_given = |file: &TreeEntry| {
        let found = source.files.binary_search_by(|it| it.path.cmp(&file.path));
        source.receipt.source.is_some() && found.is_ok_and(|at| source.files[at] == *file)
    };
    let made = ours.files.iter().filter(|file| file.is.blob().is_some() && !is_given(file));
    Vec::from_iter(made.map(|file| file.path.clone())).into_iter()
}

/// Each with the name of its step, so that what one replica has used is kept in all. Nothing unless
/// every arm of every case was watched.
fn used_files(study: &Study) -> Option<BTreeSet<(&str, PathBuf)>> {
    let (plan, used) = (&study.plan, study.used());
    let names: HashMap<&Path, &str> =
        plan.tasks.iter().map(|it| (it.id.as_ref(), &*it.name)).collect();
    let in_task = |path: &PathBuf| {
        let (dir, name) = path.ancestors().find_map(|dir| names.get_key_value(dir))?;
        Some((*name, path.strip_prefix(dir).ok()?.to_owned()))
    };
    let is_whole = used.setups.len() >= plan.cases.len() * plan.arms.len();
    is_whole.then(|| used.files.iter().filter_map(in_task).collect())
}

pub fn remove(cohort: &Cohort, dropped: &Dropped) -> Result<()> {
    for id in &dropped.layouts {
        tree::remove(&cohort.path(id)).with_context(|| format!("cannot remove {id}"))?;
    }
    for (id, paths) in &dropped.files {
        let dir = cohort.path(id);
        for file in paths.iter().map(|path| dir.join(path)) {
            tree::remove(&file).with_context(|| format!("cannot remove {}", file.display()))?;
            let mut parents = file.ancestors().skip(1).take_while(|parent| *parent != dir);
            let _ = parents.try_for_each(fs::remove_dir);
        }
    }
    Ok(())
}

/// Turns frozen files with the same bytes into hard links to the first. Where a link cannot be made,
/// the copy stays.
pub struct Sharing {
    /// A free name on the same file system.
    draft: PathBuf,
    /// By their bytes, and by whether they are executable.
    first: HashMap<(Blob, bool), PathBuf>,
}

impl Sharing {
    pub fn new(draft: PathBuf) -> Sharing {
        Sharing { draft, first: HashMap::new() }
    }

    /// Takes in all tasks of a sealed cohort.
    pub fn add_cohort(&mut self, cohort: &Cohort) -> Result<()> {
        for item in cohort.ledger_as_written()? {
            if let LedgerItem::Task(task) = item? {
                self.add(cohort, &task, &Dropped::default());
            }
        }
        Ok(())
    }

    pub fn add(&mut self, cohort: &Cohort, task: &Finished, dropped: &Dropped) {
        let id = &task.receipt.id;
        for TreeEntry { path, is } in task.files.iter().filter(|it| !dropped.has(id, &it.path)) {
            let Some(blob) = is.blob().filter(|blob| blob.bytes > 0) else { continue };
            let (key, file) =
                ((blob, matches!(is, Content::Executable(_))), cohort.path(id).join(path));
            let Some(ours) = frozen_inode(&file) else { continue };
            let first = self.first.entry(key).or_insert_with(|| file.clone());
            // A file that was damaged must neither spread nor be mended unseen.
            let is_intact = |file: &Path| hash_file(file).is_ok_and(|found| found == blob);
            if frozen_inode(first) != Some(ours) && is_intact(first) && is_intact(&file) {
                let _ = fs::remove_file(&self.draft);
                let _ = fs::hard_link(&*first, &self.draft)
                    .and_then(|()| fs::rename(&self.draft, &file));
            }
        }
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

/// Only a file that is still read-only may be shared, since a write would reach all of its links.
fn frozen_inode(path: &Path) -> Option<u64> {
    let found = path.symlink_metadata().ok()?;
    (found.is_file() && found.permissions().readonly()).then(|| found.ino())
}
