//! `audit.json` and `provenance.json`, the two files that close a cohort.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Claim, ExecutorKind, Fingerprint, Host, Node, Origin, Pinned, Qualification, Receipt,
    RunStatus, Runner, TaskId, Verdict, Version,
};
use crate::records::Digest;

/// What an audit found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Audit {
    pub schema: Version,
    /// Nothing is wrong, every drill that applies was rejected, and nothing is `unchecked`.
    pub passed: bool,
    pub problems: Vec<String>,
    /// What could not be checked because a pack left files out.
    pub unchecked: Vec<String>,
    /// Files such as a `README.md` or a `.DS_Store` that have joined the cohort, and are no evidence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    /// How many of each kind of thing were checked.
    pub checked: BTreeMap<String, u64>,
    /// Checks by a checker command: their receipts were confirmed, and they were not run again.
    pub attested: u64,
    pub drills: Vec<Drill>,
    /// Who has signed the cohort, where `audit --signers` found that and nothing wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Drill {
    pub name: String,
    pub outcome: DrillOutcome,
    /// What the audit said of the corruption, or why the drill does not apply.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DrillOutcome {
    Rejected,
    /// The audit missed the corruption, and so it fails.
    Accepted,
    NotApplicable,
}

/// The seal of a cohort, written last. The SHA-256 of this file is the cohort's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Provenance {
    pub schema: Version,
    /// Absent where the results have `rules` 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    pub name: String,
    pub question: Option<String>,
    pub status: RunStatus,
    pub qualification: Qualification,
    pub audit_passed: bool,
    /// How many comparisons got each verdict.
    pub verdicts: BTreeMap<Verdict, u64>,
    /// RFC 3339, in UTC.
    pub started: String,
    pub finished: String,
    /// The id of the cohort that this one reruns or explains.
    pub parent: Option<Digest>,
    pub overrides: Vec<String>,
    /// What a rerun did otherwise than its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deviations: Vec<super::Deviation>,
    pub runner: Runner,
    pub executor: ExecutorKind,
    pub host: Host,
    /// By arm, as its verify visits found it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub software: BTreeMap<String, super::Software>,
    pub environment: BTreeMap<String, String>,
    /// By name.
    pub nodes: Vec<Node>,
    /// By path and node.
    pub tools: Vec<Fingerprint>,
    pub sources: Vec<SourceSummary>,
    /// In the order of the plan, but for the layouts that were dropped. Those are in `tasks.jsonl`.
    pub tasks: Vec<Receipt>,
    /// The artifacts that hold a value which the run knew to be secret, each with what that is, such
    /// as "the value of API_TOKEN". `pack` refuses them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
    /// Every other regular file and every link, by path.
    pub artifacts: BTreeMap<String, Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceSummary {
    pub name: String,
    pub task: TaskId,
    pub origin: Origin,
    /// The tree hash, after patches.
    pub sha256: Digest,
    pub pinned: Pinned,
}

impl SourceSummary {
    /// Whether both come from one place, and had other files there.
    pub fn has_changed_to(&self, later: &SourceSummary) -> bool {
        self.origin == later.origin && self.pinned.origin_sha256 != later.pinned.origin_sha256
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Artifact {
    /// Of a link, the hash and length of its target's text.
    pub sha256: Digest,
    pub bytes: u64,
    pub role: ArtifactRole,
    /// The id of the task that made it, or the stage: `plan`, `capture`, `verify`, `replay` or
    /// `audit`.
    pub task: String,
    /// The target, if it is a symbolic link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ArtifactRole {
    /// One of the files at the top of the cohort.
    Record,
    Source,
    Step,
    Output,
    Log,
}

/// `omitted.json`, which only an unpacked cohort can have: the artifacts that its pack left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Omitted {
    pub schema: Version,
    /// Never a record. Their hashes are in the provenance.
    pub paths: Vec<String>,
}
