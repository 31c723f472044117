//! What a cohort keeps of its builds once it is sealed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Against, CallFrom, Plan, Setup, Subject, Target, TaskId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// Every step and every layout.
    All,
    /// Every step. Layouts can be linked again from those.
    #[default]
    Steps,
    /// Of each step, the files of its source and those that a visit used.
    Used,
}

/// What the run removed after its own audit. The receipts still list it, with its hashes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Dropped {
    /// Whole layouts.
    pub layouts: BTreeSet<TaskId>,
    /// For a step, paths from its directory.
    pub files: BTreeMap<TaskId, BTreeSet<String>>,
}

impl Dropped {
    pub fn has(&self, task: &TaskId, path: &str) -> bool {
        self.layouts.contains(task) || self.files.get(task).is_some_and(|it| it.contains(path))
    }

    pub fn has_any_of(&self, task: &TaskId) -> bool {
        self.layouts.contains(task) || self.files.contains_key(task)
    }
}

impl Plan {
    /// What is really kept: everything, if an audit has to read files that were built.
    pub fn kept(&self) -> Keep {
        let setups = self.cases.iter().flat_map(|case| case.all_setups());
        let mut read = setups.flat_map(Setup::audited_files);
        if read.any(|path| !path.starts_with("sources/")) { Keep::All } else { self.keep }
    }
}

impl Setup {
    /// The frozen files that an audit reads to check a visit.
    fn audited_files(&self) -> impl Iterator<Item = &String> {
        let mut files = Vec::new();
        for rule in &self.rules {
            if let Target::Artifact(path) = &rule.target {
                files.push(path);
            }
            if let Against::File(path) = &rule.against {
                files.push(path);
            }
        }
        if let Subject::Entry(entry) = &self.subject {
            files.extend(entry.buffers.values().flat_map(|buffer| &buffer.file));
            match &entry.call {
                CallFrom::File(path) => files.push(path),
                CallFrom::Manifest(call) => {
                    files.extend(call.buffers.values().flat_map(|buffer| &buffer.file))
                }
            }
        }
        files.into_iter()
    }
}
