//! What a run used beyond its cohort, and the copy of that which a pack may carry.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Blob, Digest, Version, is_default};

/// One line of `outside.jsonl`: a file beyond the cohort that a step or a verify visit read or ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OutsideFile {
    pub schema: Version,
    /// Free of links. `~` is the home directory, and `<user>` the user's name.
    pub path: String,
    /// From its first use. Null for a `private` file, and for one of over 4 GiB.
    pub sha256: Option<Digest>,
    pub bytes: u64,
    /// The package or the toolchain that owns it, where that is known.
    pub package: Option<String>,
    /// Of the package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The name of the first step that used it. Absent if that was a visit or a check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// It was there before the run, and is no part of an installed tool or package.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: bool,
    /// The run changed it, or it changes by itself as an index does. Its hash is never compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volatile: bool,
    /// It looks like a credential, or holds a secret. No pack takes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
}

/// What commands were seen to use beyond the cohort. Paths are written as in `outside.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Outside {
    /// What they read or ran, before its packages are looked up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<OutsideFile>,
    /// The symbolic links on their ways, each with its target.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, String>,
    /// The directories that they used, and the files that they only asked about.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub present: BTreeSet<String>,
    /// Why these lists may not be whole.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub gaps: BTreeSet<String>,
}

impl Outside {
    /// Leaves `files` in the order of their paths, each with its first use.
    pub fn joined(parts: impl IntoIterator<Item = Outside>) -> Outside {
        let mut all = Outside::default();
        for Outside { files, links, present, gaps } in parts {
            all.files.extend(files);
            all.links.extend(links);
            all.present.extend(present);
            all.gaps.extend(gaps);
        }
        all.files.sort_by(|a, b| a.path.cmp(&b.path));
        all.files.dedup_by(|later, first| later.path == first.path);
        all
    }
}

/// `packed-tools.json`, which `pack --with-tools` adds: the files among which the cohort can rerun.
/// The bytes of each are in `packed-tools/SHA256`. Paths are absolute, as on the packer's machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PackedTools {
    pub schema: Version,
    /// The CPU's architecture, as `uname -m` gives it.
    pub arch: String,
    /// What `~` stands for in the cohort's records.
    pub home: String,
    /// What `<user>` stands for.
    pub user: Option<String>,
    /// Where the cohort lay. A rerun sees itself there, since tools look in the directories above.
    pub cohort: String,
    /// The values of the variables that `pass_env` names, but for secrets.
    pub variables: BTreeMap<String, String>,
    /// Those may not be all that the run had, or not the same.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub other_variables: bool,
    pub entries: BTreeMap<String, PackedEntry>,
    /// The files that were used and are not packed, each with the reason.
    pub withheld: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PackedEntry {
    File {
        contents: Blob,
        /// The size of a file that was only asked about, and that is laid out as so many zeros.
        #[serde(default, skip_serializing_if = "super::is_default")]
        zeros: u64,
        executable: bool,
        /// In nanoseconds since 1970. Python holds its bytecode against this.
        modified_ns: u64,
    },
    /// A symbolic link, with its target.
    Link(String),
    Directory,
}

impl PackedTools {
    /// The path on the packer's machine that a record of the cohort means.
    pub fn real_path(&self, recorded: &str) -> String {
        let path = recorded.strip_prefix('~').map_or(recorded.into(), |it| self.home.clone() + it);
        self.user.as_ref().map_or(path.clone(), |user| path.replace("<user>", user))
    }

    /// The contents of its files, but for the empty ones.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.entries.values().filter_map(|entry| match entry {
            PackedEntry::File { contents, .. } if contents.bytes > 0 => Some(*contents),
            _ => None,
        })
    }
}
