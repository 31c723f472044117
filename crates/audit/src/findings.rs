//! What an audit has found so far.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{Audit, Drill};
use oneknob_format::text::count;

/// Past this, problems are only counted.
const MAX_PROBLEMS: usize = 1000;

/// The kind of a problem. A drill counts only if it is rejected for the kind that it planted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    MissingVisit,
    DuplicateVisit,
    SwappedOrder,
    ZeroTime,
    BrokenGuard,
    ChangedInput,
    OutputHash,
    Bytes,
    NotFinite,
    Tolerance,
    Length,
    Median,
    Ratio,
    Total,
    RareRuns,
    Size,
    Lines,
    LossBound,
    Gate,
    Replica,
    AsBuilt,
    Unsliced,
    Slices,
    Interaction,
    Effect,
    JointEffect,
    Ranking,
    Layout,
    Reading,
    Knob,
    Manifest,
    Warning,
    Claim,
    Overall,
    Replication,
    Outside,
    Reach,
    Other,
}

/// Why one check did not pass.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Wrong(Fault, String),
    /// It needs this file, which a pack left out.
    Omitted(String),
}

impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Trouble {
        Trouble::Wrong(Fault::Other, format!("a file cannot be read: {error}"))
    }
}

pub type Checked<T = ()> = Result<T, Trouble>;

/// A [`Trouble::Wrong`], from an optional `Fault =>` and a format string.
macro_rules! wrong {
    ($fault:ident => $($message:tt)*) => {
        $crate::findings::Trouble::Wrong(
            $crate::findings::Fault::$fault,
            format!($($message)*),
        )
    };
    ($($message:tt)*) => { $crate::findings::wrong!(Other => $($message)*) };
}
pub(crate) use wrong;

/// Returns [`wrong!`] unless the condition holds.
macro_rules! demand {
    ($holds:expr, $($message:tt)*) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::findings::wrong!($($message)*));
        }
    }};
}
pub(crate) use demand;

#[derive(Default)]
pub struct Findings {
    problems: Vec<(Fault, String)>,
    untold: usize,
    /// The files that a problem has named as changed, removed or added.
    files: BTreeSet<String>,
    unchecked: BTreeSet<String>,
    checked: BTreeMap<&'static str, u64>,
    pub attested: u64,
    /// Files that have joined the cohort, and are no evidence.
    pub added: Vec<String>,
}

impl Findings {
    pub fn problem(&mut self, message: impl ToString) {
        self.push(Fault::Other, message.to_string());
    }

    fn push(&mut self, fault: Fault, message: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push((fault, message));
        } else {
            self.untold += 1;
        }
    }

    /// Several records vouch for most files, and one complaint about each file is enough.
    pub fn file(&mut self, path: &str, complaint: impl std::fmt::Display) {
        if self.files.insert(path.to_owned()) {
            self.problem(format!("{path} {complaint}"));
        }
    }

    pub fn unchecked(&mut self, message: String) {
        self.unchecked.insert(message);
    }

    /// Takes the outcome of a check on `subject`.
    pub fn note<T>(&mut self, outcome: Checked<T>, subject: impl FnOnce() -> String) -> Option<T> {
        outcome.map_err(|trouble| self.add(trouble, subject)).ok()
    }

    /// Like `note` for a check that many visits repeat: a gap in it is told once, under `gap`.
    pub fn note_once<T>(
        &mut self,
        outcome: Checked<T>,
        subject: impl FnOnce() -> String,
        gap: impl FnOnce() -> String,
    ) -> Option<T> {
        match outcome {
            Err(Trouble::Omitted(_)) => self.note(outcome, gap),
            _ => self.note(outcome, subject),
        }
    }

    fn add(&mut self, trouble: Trouble, subject: impl FnOnce() -> String) {
        match trouble {
            Trouble::Wrong(fault, why) => self.push(fault, format!("{}: {why}", subject())),
            Trouble::Omitted(path) => {
                self.unchecked(format!("{}: not checked, since {path} was left out", subject()));
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unchecked.is_empty()
    }

    pub fn count(&mut self, what: &'static str, n: usize) {
        if n > 0 {
            *self.checked.entry(what).or_default() += n as u64;
        }
    }

    pub fn len(&self) -> usize {
        self.problems.len() + self.untold
    }

    pub fn is_empty(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn first(&self, fault: Fault) -> Option<&str> {
        self.problems.iter().find(|(kind, _)| *kind == fault).map(|(_, message)| message.as_str())
    }

    pub fn into_audit(self, drills: Vec<Drill>) -> Audit {
        let mut problems: Vec<String> = self.problems.into_iter().map(|(_, text)| text).collect();
        if self.untold > 0 {
            problems.push(format!("and {}", count(self.untold, "further problem")));
        }
        Audit {
            passed: problems.is_empty() && self.unchecked.is_empty(),
            problems,
            unchecked: self.unchecked.into_iter().collect(),
            checked: self.checked.into_iter().map(|(what, n)| (what.to_owned(), n)).collect(),
            attested: self.attested,
            added: self.added,
            drills,
            ..Audit::default()
        }
    }
}

pub fn same_count(what: &str, stated: usize, ours: usize) -> Checked {
    demand!(stated == ours, "the number of {what} is {stated}, and should be {ours}");
    Ok(())
}
