//! What the receipt of a layout says of its files.

use serde::{Deserialize, Serialize};

use super::{Plan, Step, Task, TaskId, Work};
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
