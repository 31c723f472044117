//! What the receipt of a layout says of its files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Finished, Plan, Step, Task, TaskId, TreeEntry, Work};
use crate::records::Digest;

/// In the result of a step with `relink`, the directory that holds the records of its links.
pub const LINKS: &str = ".oneknob-links";

/// How a layout differs from its step's result. Every other file is the step's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Relinked {
    /// By path. If there is none, nothing was varied.
    pub varied: Vec<Varied>,
    /// Files and links that named the directory of a relinked step, and now name its layout's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repointed: Vec<String>,
}

/// A program or library that was linked anew. With no seed its link gave the code and data of the
/// step's file again, and with the seed it kept every function of that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Varied {
    pub path: String,
    pub linker: String,
    /// The defined functions in its symbol table.
    pub functions: u64,
    /// Those that lie at another address than in the step's file. Never 0.
    pub moved: u64,
    /// The hash of `NAME\0ADDRESS\0` for each function, sorted by both. Addresses are decimal.
    pub addresses: Digest,
}

impl Finished {
    /// The files of a step that its layouts have too.
    pub fn without_links(&self) -> impl Iterator<Item = &TreeEntry> {
        self.files.iter().filter(|file| file.path.split('/').next() != Some(LINKS))
    }

    /// This layout with only the files that differ from those of `step`, if it has the same paths.
    pub fn shortened(&self, step: &Finished) -> Option<Finished> {
        let same_paths =
            step.without_links().map(|it| &it.path).eq(self.files.iter().map(|it| &it.path));
        let both = self.files.iter().zip(step.without_links());
        same_paths.then(|| Finished {
            receipt: self.receipt.clone(),
            files: both.filter(|(ours, theirs)| ours != theirs).map(|it| it.0.clone()).collect(),
            times: Vec::new(),
            otherwise_as: Some(step.receipt.id.clone()),
        })
    }

    /// Undoes [`Finished::shortened`].
    pub fn complete_from(&mut self, step: &Finished) {
        let all = step.without_links().cloned().chain(std::mem::take(&mut self.files));
        let by_path = BTreeMap::from_iter(all.map(|TreeEntry { path, is }| (path, is)));
        self.files = by_path.into_iter().map(|(path, is)| TreeEntry { path, is }).collect();
        self.otherwise_as = None;
    }
}

impl Plan {
    fn task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.iter().find(|task| task.id == *id)
    }

    /// The step that a task runs, or is a layout of.
    pub fn step_of<'a>(&'a self, task: &'a Task) -> Option<&'a Step> {
        let own = match &task.work {
            Work::Layout(layout) => self.task(&layout.of)?,
            _ => task,
        };
        match &own.work {
            Work::Step(step) => Some(step),
            _ => None,
        }
    }

    /// For a layout and each one that it needs in turn: the id of the step, and that of the layout.
    /// In the layout's files the second stands wherever the step's files have the first.
    pub fn siblings<'a>(&'a self, task: &'a Task) -> Vec<(&'a TaskId, &'a TaskId)> {
        let (mut found, mut ahead) = (Vec::new(), vec![task]);
        while let Some(task) = ahead.pop() {
            if let Work::Layout(layout) = &task.work
                && !found.contains(&(&layout.of, &task.id))
            {
                found.push((&layout.of, &task.id));
                ahead.extend(task.needs.iter().filter_map(|need| self.task(need)));
            }
        }
        found
    }
}
