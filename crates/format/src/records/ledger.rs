//! `run.json` and `tasks.jsonl`: who ran the plan and where, and a receipt for all that was done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Blob, Caution, Deviation, Dropped, Outside, TaskId, Version, is_default};
use crate::records::Digest;

/// How this run of the plan began. In its paths `~` is the home directory and `<user>` the user's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RunInfo {
    pub schema: Version,
    pub runner: Runner,
    /// The rules that the run began under. Runs under 1 and 2 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<u32>,
    /// RFC 3339, in UTC.
    pub started: String,
    /// The id of the cohort that this one reruns.
    pub parent: Option<Digest>,
    /// Where that cohort lay, for a rerun that is resumed before its schedule is written.
    pub parent_path: Option<String>,
    /// What this rerun was told to do otherwise than its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deviations: Vec<Deviation>,
    /// By name, the path of each tool that `--tool` has replaced, here or in an earlier rerun.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced_tools: BTreeMap<String, String>,
    /// Its exit code tells whether the parent's findings held.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect_same: bool,
    /// In a rerun, the variables of `pass_env` are not known to have the values that they had in its parent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_variables: bool,
    /// Its commands run among the tools that came in its parent's pack, and see no other files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub among_packed_tools: bool,
    pub executor: ExecutorKind,
    pub keep_going: bool,
    pub host: Host,
    /// The directory of the manifest.
    pub origin: String,
    /// What every command starts with, but for its `TMPDIR`.
    pub environment: BTreeMap<String, String>,
    /// The hash of the cohort's absolute path, by which a resume notices a move.
    pub location: Digest,
    /// A slow hash of the values named in `pass_env`, salted with `started`. It tells whether two
    /// runs were given the same values, and not what they were.
    pub passed_env: Option<Digest>,
    pub manifest_sha256: Digest,
    pub plan_sha256: Digest,
}

impl RunInfo {
    /// Whether it is a rerun that keeps copies of its parent's records, as all do from rules 3 on.
    pub fn keeps_parent(&self) -> bool {
        self.parent_path.is_some() && self.rules.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Runner {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ExecutorKind {
    #[default]
    Local,
    Slurm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Host {
    /// Tells machines apart without naming them.
    pub id: Digest,
    pub os: String,
    pub kernel: String,
    pub arch: String,
    pub cpu: String,
    /// The hash of the list of its features, on which `-march=native` depends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub features: Option<Digest>,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub virtualized: bool,
    pub governor: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<super::Gpu>,
}

/// Where a cluster ran something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Placement {
    pub job: String,
    pub node: String,
}

/// One line of `tasks.jsonl`, which is append-only.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LedgerLine {
    pub schema: Version,
    #[serde(flatten)]
    pub item: LedgerItem,
}

/// A derived reader would first copy the line, with every file that it lists, into a tree of values.
impl<'de> Deserialize<'de> for LedgerLine {
    fn deserialize<D: serde::Deserializer<'de>>(line: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Line {
            schema: Version,
            task: Option<Box<Finished>>,
            tool: Option<Fingerprint>,
            node: Option<Node>,
            failure: Option<String>,
            dropped: Option<Dropped>,
            outside: Option<Box<Outside>>,
        }
        let Line { schema, task, tool, node, failure, dropped, outside } = Line::deserialize(line)?;
        let items = [
            task.map(LedgerItem::Task),
            tool.map(LedgerItem::Tool),
            node.map(LedgerItem::Node),
            failure.map(LedgerItem::Failure),
            dropped.map(LedgerItem::Dropped),
            outside.map(LedgerItem::Outside),
        ];
        let mut items = items.into_iter().flatten();
        let (Some(item), None) = (items.next(), items.next()) else {
            return Err(serde::de::Error::custom("expected one task, tool, node or failure"));
        };
        Ok(LedgerLine { schema, item })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LedgerItem {
    /// At most one for each task, written once its files are on the disk.
    Task(Box<Finished>),
    /// At most one for each path and node, from before the first use.
    Tool(Fingerprint),
    Node(Node),
    /// Something that voids every comparison, such as a tool that changed under the run.
    Failure(String),
    /// At most one, once the timing is over.
    Dropped(Dropped),
    /// What commands have used beyond the cohort since the last such line.
    Outside(Box<Outside>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finished {
    pub receipt: Receipt,
    /// All that is kept in the task's directory, by path from there. Nothing for a failed task.
    pub files: Vec<TreeEntry>,
    /// When each of the `files` was last written, in nanoseconds since 1970. No hash covers them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times: Vec<i64>,
    /// A layout may list only the files that differ from those of its step, which is then named here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub otherwise_as: Option<TaskId>,
}

impl Finished {
    /// The size of its regular file at `path`, which starts at the cohort.
    pub fn size_of(&self, path: &str) -> Option<u64> {
        let inner = path.strip_prefix(&*self.receipt.id)?.strip_prefix('/')?;
        let found = self.files.binary_search_by(|file| file.path.as_str().cmp(inner)).ok()?;
        Some(self.files[found].is.blob()?.bytes)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Receipt {
    /// The task's id in the plan, and its directory.
    pub id: TaskId,
    pub status: TaskStatus,
    /// The tree hash of what is kept; null for a failed task.
    pub sha256: Option<Digest>,
    pub elapsed_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Stored as `logs/ID.stdout`; absent if empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Blob>,
    /// Stored as `logs/ID.stderr`; absent if empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr: Option<Blob>,
    /// The tree hash of each task that it needs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Digest>,
    /// The hash of each program outside the cohort that it starts or names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, Digest>,
    /// Every program that it started was seen. Otherwise `tools` may have only those that it names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watched: bool,
    /// The hash of each file that decided which tools it got: their namesakes earlier on `PATH`, and
    /// the user's settings for rustup, cargo and Go.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub selectors: BTreeMap<String, Digest>,
    /// The hash of each lock file of its package managers as it left them, by path from its directory.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub locks: BTreeMap<String, Digest>,
    /// The programs, libraries and copies of its files that it wrote outside its own directory, where
    /// the next build may overwrite them. They are looked for only if the arms have different versions
    /// of a source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub installed: Vec<String>,
    /// Its own headers, archives and sources, each with the other version from outside that it used instead.
    /// They are looked for when `installed` is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub passed_over: BTreeMap<String, String>,
    /// The result holds the absolute path of the cohort, so it is of no use elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub embeds_path: bool,
    /// The id of the cohort that the result was copied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<Box<Digest>>,
    /// It was taken from the cache, where it has this tree hash. That differs from `sha256` if paths
    /// in it were rewritten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_cache: Option<Box<Digest>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Pinned>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Box<super::Relinked>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cautions: Vec<Caution>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Box<Placement>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    #[default]
    Ok,
    Failed,
}

/// What a source turned out to be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Pinned {
    /// For `WORKTREE`, the commit that it was based on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The start of that commit's message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// For `WORKTREE`, how it differs from that commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    /// The commit of each submodule, by path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub submodules: BTreeMap<String, String>,
    /// What `sha256` in the manifest is held against: the hash of the archive, the file or the tree,
    /// before patches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
    /// Links whose targets lie outside the source, and so are not pinned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unpinned_links: Vec<String>,
    /// The files that were taken although they look like credentials. `pack` refuses them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
}

/// Both are 0 for a clean work tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Edits {
    /// How many tracked files and submodules were changed, added or removed.
    pub changed: u64,
    /// How many untracked files were taken.
    pub untracked: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Patch {
    pub path: String,
    pub sha256: Digest,
    /// The files that it added, changed or removed.
    pub changed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TreeEntry {
    pub path: String,
    pub is: Content,
}

impl TreeEntry {
    /// Whether it is executable, and did not come with an installed package.
    pub fn is_own_program(&self) -> bool {
        matches!(self.is, Content::Executable(_)) && !is_of_package(&self.path)
    }
}

/// Whether a path lies in a package that npm or pip has installed.
pub fn is_of_package(path: &str) -> bool {
    path.split('/').any(|dir| ["node_modules", "site-packages"].contains(&dir))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File(Blob),
    Executable(Blob),
    /// A symbolic link, with its target.
    Link(String),
    EmptyDirectory,
}

impl Content {
    pub fn blob(&self) -> Option<Blob> {
        match self {
            Content::File(blob) | Content::Executable(blob) => Some(*blob),
            Content::Link(_) | Content::EmptyDirectory => None,
        }
    }
}

/// A program or library outside the cohort, hashed where it lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fingerprint {
    /// Its name in `[tools]`, if it is declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub path: String,
    pub sha256: Digest,
    /// It is a directory, and `sha256` is its tree hash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub directory: bool,
    /// A measured program loads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub library: bool,
    /// What its `version` command printed, or what a known compiler or build tool says of itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The node of a cluster that it was found on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// A node of a cluster that ran something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Node {
    pub name: String,
    pub host: Host,
}
