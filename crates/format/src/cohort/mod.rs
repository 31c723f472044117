//! The directory that one run writes: its layout, its formats, and how its bytes are hashed.

mod additions;
pub mod limit;
pub mod lines;
pub mod search;
pub mod times;
pub mod tree;
mod write;

pub use crate::records::{OUTPUTS, VISIT_LOGS, output_path, visit_log_path};
pub use additions::{PACKED_TOOLS, is_bystander, is_of_packed_tools, packed_path};
pub use write::{draft_of, to_json, write_file};

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{damaged, refuse};
use crate::records::{
    Digest, Finished, LedgerItem, LedgerLine, Outside, OutsideFile, Record, RunInfo, TaskId,
    hash_stream,
};

pub const MANIFEST: &str = "manifest.toml";
pub const PLAN: &str = "plan.json";
pub const RUN: &str = "run.json";
pub const TASKS: &str = "tasks.jsonl";
pub const SCHEDULE: &str = "schedule.json";
pub const VISITS: &str = "visits.jsonl";
pub const RESULTS: &str = "results.json";
pub const OUTSIDE: &str = "outside.jsonl";
/// A rerun's copies of its parent's records.
pub const PARENT_PROVENANCE: &str = "parent-provenance.json";
pub const PARENT_RESULTS: &str = "parent-results.json";
pub const AUDIT: &str = "audit.json";
pub const PROVENANCE: &str = "provenance.json";
/// The one file that may join a sealed cohort.
pub const SIGNATURE: &str = "provenance.json.sig";

/// The file that holds the signature of a cohort's provenance, or of a search's record.
pub fn signature_of(signed: &str) -> String {
    format!("{signed}.sig")
}

pub const OMITTED: &str = "omitted.json";
/// What a run needs only while it lasts. It is gone before the audit.
pub const WORK: &str = "work";

/// The records that come before a cohort's audit, each with the stage that writes it.
pub fn records_of(run: &RunInfo) -> Vec<(&'static str, &'static str)> {
    let mut records = vec![
        (MANIFEST, "plan"),
        (PLAN, "plan"),
        (RUN, "plan"),
        (TASKS, "capture"),
        (SCHEDULE, "replay"),
        (VISITS, "replay"),
        (RESULTS, "replay"),
    ];
    records.extend(run.rules.map(|_| (OUTSIDE, "verify")));
    if run.keeps_parent() {
        records.extend([(PARENT_PROVENANCE, "plan"), (PARENT_RESULTS, "plan")]);
    }
    records
}

/// Where a task's `stdout` or `stderr` is stored.
pub fn task_log_path(task: &TaskId, stream: &str) -> String {
    format!("logs/{task}.{stream}")
}

/// Whether a path stays under the directory that it starts in, links aside.
pub fn stays_inside(path: impl AsRef<Path>) -> bool {
    path.as_ref().components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Whether a directory is a cohort, sealed or not.
pub fn is_cohort(dir: &Path) -> bool {
    [MANIFEST, PLAN, RUN].iter().all(|name| dir.join(name).is_file())
}

#[derive(Clone, Debug)]
pub struct Cohort {
    root: PathBuf,
    /// How long a line of its journals may be.
    most_bytes: u64,
}

impl Cohort {
    /// Opens a directory that is, or with some damage once was, a cohort.
    pub fn open(path: &Path) -> Result<Cohort> {
        if ![PLAN, PROVENANCE].iter().any(|name| path.join(name).exists()) {
            let problem = if path.exists() { "is not a cohort" } else { "does not exist" };
            let help = match path.is_file() && path.extension().is_some_and(|it| it == "zst") {
                true => "open a pack first, with `oneknob unpack FILE --out DIR`",
                false => "name a directory that `oneknob run` or `oneknob unpack` wrote",
            };
            refuse!("{} {problem}", path.display(); help: "{help}");
        }
        Cohort::at(path)?.limited()
    }

    /// Holds the records to the [`limit`], before any is hashed or read.
    pub fn limited(self) -> Result<Cohort> {
        let most_bytes = limit::record_bytes();
        let journals = [TASKS, VISITS, OUTSIDE];
        let whole = [MANIFEST, PLAN, RUN, SCHEDULE, RESULTS, AUDIT, PROVENANCE, OMITTED];
        let whole = [&whole[..], &[PARENT_PROVENANCE, PARENT_RESULTS, PACKED_TOOLS]].concat();
        for name in whole.iter().copied().chain(journals) {
            let Ok(file) = self.open_file(name) else { continue };
            let length = file.metadata()?.len();
            if length > most_bytes && whole.contains(&name) {
                return Err(limit::exceeded(name, most_bytes).into());
            } else if length > most_bytes && limit::has_hole(&file, length) {
                return Err(limit::exceeded(&format!("{name} is sparse, and"), most_bytes).into());
            }
        }
        Ok(Cohort { most_bytes, ..self })
    }

    /// Takes an existing directory as this process's own cohort, whatever it holds so far.
    pub fn at(path: &Path) -> io::Result<Cohort> {
        Ok(Cohort { root: path.canonicalize()?, most_bytes: u64::MAX })
    }

    /// The absolute path, free of links.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    pub fn is_sealed(&self) -> bool {
        self.path(PROVENANCE).exists()
    }

    /// The cohort's id, which it has once it is sealed.
    pub fn id(&self) -> Result<Digest> {
        let hashed = self.open_file(PROVENANCE).and_then(|file| hash_stream(file, |_| Ok(())));
        Ok(hashed.map_err(|error| damaged(PROVENANCE, error))?.sha256)
    }

    /// Opens a regular file of the cohort. A stranger's paths and links never lead out of it.
    pub fn open_file(&self, relative: &str) -> io::Result<File> {
        let path = self.path(relative).canonicalize()?;
        if !path.starts_with(&self.root) {
            return Err(io::Error::other("it leads out of the cohort"));
        }
        if !fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path)
    }

    /// Reads a whole file. Any trouble is [`Damaged`].
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(name)
            .and_then(|mut file| io::Read::read_to_end(&mut file, &mut bytes))
            .map_err(|error| damaged(name, error))?;
        Ok(bytes)
    }

    /// Reads one of the JSON files. Any trouble is [`Damaged`].
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.bytes(name)?).map_err(|error| damaged(name, error))
    }

    /// Writes one of the JSON files, whole or not at all.
    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        write::write_with(&self.path(name), &|out| write::write_json(value, out))
    }

    /// Streams `visits.jsonl`.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        let file = self.open_file(VISITS).map_err(|error| damaged(VISITS, error))?;
        Ok(lines::read(file, VISITS, self.most_bytes, Record::parse))
    }

    /// Reads `outside.jsonl`.
    pub fn outside_files(&self) -> Result<Vec<OutsideFile>> {
        let file = self.open_file(OUTSIDE).map_err(|error| damaged(OUTSIDE, error))?;
        lines::read(file, OUTSIDE, self.most_bytes, |line| serde_json::from_slice(line)).collect()
    }

    /// All that the run used beyond the cohort. `None` before rules 3, which did not record it.
    pub fn outside(&self) -> Result<Option<Outside>> {
        if !self.path(OUTSIDE).exists() {
            return Ok(None);
        }
        let mut parts = Vec::new();
        for item in self.ledger_as_written()? {
            if let LedgerItem::Outside(part) = item? {
                parts.push(*part);
            }
        }
        Ok(Some(Outside { files: self.outside_files()?, ..Outside::joined(parts) }))
    }

    /// Streams `tasks.jsonl`, with every task's whole list of files.
    pub fn ledger(&self) -> Result<impl Iterator<Item = Result<LedgerItem>> + use<>> {
        let (mut steps, mut listed, most_bytes) = (HashMap::new(), 0, self.most_bytes);
        let complete = move |item: Result<LedgerItem>| {
            let mut task = match item? {
                LedgerItem::Task(task) => task,
                other => return Ok(other),
            };
            if let Some(id) = &task.otherwise_as {
                let step = steps.get(id).ok_or_else(|| damaged(TASKS, format!("it lacks {id}")))?;
                task.complete_from(step);
                // No file could be listed in fewer bytes.
                listed += 16 * task.files.len() as u64;
                if listed > most_bytes {
                    return Err(limit::exceeded(TASKS, most_bytes).into());
                }
            } else if task.receipt.layout.is_none() && task.receipt.source.is_none() {
                let files = task.files.clone();
                steps.insert(task.receipt.id.clone(), Finished { files, ..Finished::default() });
            }
            Ok(LedgerItem::Task(task))
        };
        Ok(self.ledger_as_written()?.map(complete))
    }

    /// Streams `tasks.jsonl`, in which a layout may list only what differs from its step.
    pub fn ledger_as_written(&self) -> Result<impl Iterator<Item = Result<LedgerItem>> + use<>> {
        let file = self.open_file(TASKS).map_err(|error| damaged(TASKS, error))?;
        let parse = |line: &[u8]| serde_json::from_slice(line).map(|line: LedgerLine| line.item);
        Ok(lines::read(file, TASKS, self.most_bytes, parse))
    }
}

fn damaged(name: &str, error: impl std::fmt::Display) -> anyhow::Error {
    damaged!("{name} cannot be read: {error}").into()
}
