//! `ablate.json`: a search for the parts of a patch that carry its change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Choice, Digest, Link, Measured, Outcome, Studied, Trial, Verdict, Version};

/// The record of `oneknob ablate`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Ablation {
    pub schema: Version,
    /// Tells the way in which this search chose its probes from that of other releases.
    pub rules: u32,
    /// Null until the search has ended.
    pub outcome: Option<Outcome>,
    /// In the order of the diff.
    pub parts: Vec<Part>,
    /// The whole patch against the base.
    pub whole: Option<Measured>,
    /// The kept parts against the base, on fresh samples.
    pub confirmation: Option<Measured>,
    /// The whole patch against the kept parts, which is all the others together. Null if all are kept.
    pub rest: Option<Measured>,
    /// The commit that the patch applies to.
    pub base: String,
    pub by: By,
    /// The hash of each patch file in the search's directory, by its path.
    pub patches: BTreeMap<String, Digest>,
    pub study: Studied,
    pub probes: Vec<Trial>,
}

impl Ablation {
    pub fn all(&self) -> Choice {
        (0..self.parts.len()).collect()
    }

    pub fn kept(&self) -> Choice {
        (0..self.parts.len()).filter(|part| self.parts[*part].kept).collect()
    }

    /// The file that holds the kept parts, if the search has ended with any to show.
    pub fn kept_file(&self) -> Option<&'static str> {
        match self.outcome? {
            Outcome::Found => Some("smallest.patch"),
            _ => self.confirmation.as_ref().map(|_| "unconfirmed.patch"),
        }
    }

    /// The file that holds the whole diff, or by commit that of one part.
    pub fn diff_name(by: By, part: usize) -> String {
        if by == By::Commit { format!("part-{}.patch", part + 1) } else { "whole.patch".to_owned() }
    }

    /// The name of the file that gives an arm these parts.
    pub fn patch_name(choice: &Choice) -> String {
        let places = String::from_iter(choice.iter().map(|part| format!("{part} ")));
        format!("{}.patch", &Digest::of(places).to_string()[..16])
    }
}

/// What a patch is split into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum By {
    #[default]
    Hunk,
    File,
    Commit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Part {
    /// Both names of a file that is renamed.
    pub files: Vec<String>,
    /// Says which part it is, as by its file and line.
    pub label: String,
    /// False only where the search found that it could be left out.
    pub kept: bool,
    /// The places of the parts that are judged with it as one, and share its figures.
    #[serde(default, skip_serializing_if = "Choice::is_empty")]
    pub joined_with: Choice,
    /// The kept parts against themselves less this one. Null for a part that is not kept, or without
    /// which they do not build or verify.
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Option<Verdict>,
    /// The `path` of the probe that gave those figures.
    pub probe: Option<String>,
}

impl Part {
    /// The kept parts against themselves less this one, if that was timed.
    pub fn link(&self) -> Option<Link> {
        Some(Link { estimate: self.estimate, interval: self.interval, verdict: self.verdict? })
    }
}
