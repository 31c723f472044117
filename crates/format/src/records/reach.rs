//! `reach.json`, the evidence that a change cannot reach a benchmark, and what follows from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Digest, Finished, Plan, TreeEntry, Version};

/// The name of the tasks that write [`REACH_FILE`]. No step of a manifest can have it.
pub const REACH_TASK: &str = "oneknob.reach";
pub const REACH_FILE: &str = "reach.json";

/// Which benchmarks are not timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    #[default]
    Nothing,
    /// Those that no variant's change can reach.
    Untouched,
    /// Also those that some variant's change cannot reach. Their other comparisons are inconclusive.
    PartlyUntouched,
}

/// One arm's code and, if it is the base of another, what its benchmarks used.
///
/// A path starts with the folder of a task, as in `steps/build/src/lib.py`, and so holds for any arm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reach {
    pub schema: Version,
    /// By path, each program, library and module that can be compared function by function.
    pub code: BTreeMap<String, CodeFile>,
    pub traces: Vec<Traced>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CodeFile {
    /// The hash of what bears on every function: how it was linked, and the order of its initialisers.
    pub context: Digest,
    /// By symbol, 16 hex digits of the hash of its code and of all data that it refers to.
    pub functions: BTreeMap<String, String>,
    /// The places in `functions` of the project's own, as against those of its dependencies.
    pub own: BTreeSet<u32>,
    /// The bytes of machine code of each of `functions`. They only help to name one that was edited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<u64>,
}

/// What the processes of one benchmark did, from their start to their end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Traced {
    /// Null for the whole command, which then stands for each benchmark that it reports.
    pub benchmark: Option<String>,
    /// Why the lists cannot be trusted.
    pub doubt: Option<String>,
    /// The files that it opened or ran, and the links that it followed. They need not exist.
    pub read: BTreeSet<String>,
    /// Those that it only asked about.
    pub tested: BTreeSet<String>,
    /// The directories that it listed.
    pub listed: BTreeSet<String>,
    /// For each file of `code` that it only ran: the places in `functions` of those that it entered.
    pub entered: BTreeMap<String, BTreeSet<u32>>,
}

/// Whether a variant's change reaches a benchmark, and one way in which it does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Touch {
    Untouched,
    /// It enters this function, which differs.
    Function {
        symbol: String,
        path: String,
    },
    /// It runs the file at this path, whose `context` differs.
    Linked(String),
    /// It reads or lists this path, which differs.
    File(String),
    /// Its time may change otherwise when it runs with the rest of the suite than when it runs alone.
    /// This holds what its traces found.
    Leftovers(Box<Touch>),
    /// Why that is not known.
    Doubt(String),
}

/// By variant.
pub type Touches = BTreeMap<String, Touch>;

/// What the reach of a case's arms says. It comes before the case's first visit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reached {
    pub case: String,
    /// For each benchmark that has no entry of its own.
    pub whole: Touches,
    pub benchmarks: BTreeMap<String, Touches>,
    /// A change through leftover data showed in runs as long as the slowest benchmark needs. So the suite
    /// keeps to that length, even if that benchmark is untouched.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lengthened: bool,
}

impl Reached {
    pub fn of(&self, benchmark: Option<&str>) -> &Touches {
        benchmark.and_then(|name| self.benchmarks.get(name)).unwrap_or(&self.whole)
    }
}

impl Plan {
    /// Whether a benchmark that the variants touch like this is left untimed.
    pub fn skips(&self, touches: &Touches) -> bool {
        let mut pairs = self.pairs.iter().map(|it| touches.get(&it.arm) == Some(&Touch::Untouched));
        match self.replay.skip {
            Skip::Nothing => false,
            Skip::Untouched => pairs.all(|is_untouched| is_untouched),
            Skip::PartlyUntouched => pairs.any(|is_untouched| is_untouched),
        }
    }
}

/// By folder, the files that a reach speaks of, from the needs of its task. A layout stands in for its step.
pub fn trees_among<'a>(
    needs: impl Iterator<Item = &'a Finished>,
) -> BTreeMap<&'a str, &'a [TreeEntry]> {
    let (layouts, others): (Vec<_>, Vec<_>) = needs.partition(|it| it.receipt.layout.is_some());
    let mut trees = BTreeMap::new();
    trees.extend(
        others.into_iter().chain(layouts).map(|it| (it.receipt.id.folder(), &it.files[..])),
    );
    trees
}
