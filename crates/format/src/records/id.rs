//! The id of a task.

use std::fmt;
use std::ops::Deref;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Also the directory of the task's result: `sources/NAME/KEY` or `steps/NAME/KEY`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct TaskId(String);

impl TaskId {
    pub fn new(kind: &str, name: &str, key: &str) -> TaskId {
        TaskId(format!("{kind}/{name}/{key}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What all the instances of a source or step share, as in `steps/build`.
    pub fn folder(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn name(&self) -> &str {
        self.folder().split_once('/').map_or("", |(_, name)| name)
    }

    pub fn key(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, key)| key)
    }
}

impl Deref for TaskId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for TaskId {
    fn borrow(&self) -> &str {
        self
    }
}

impl AsRef<Path> for TaskId {
    fn as_ref(&self) -> &Path {
        self.as_str().as_ref()
    }
}

impl From<TaskId> for String {
    fn from(id: TaskId) -> String {
        id.0
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}
