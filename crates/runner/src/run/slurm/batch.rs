//! The files through which the submitter and its jobs speak. Each has one writer.
//!
//! ```text
//! work/slurm/NAME/    one job array, which Slurm knows by this name
//!   order.json        what each job is to do, written before it is submitted
//!   3.log             what job 3 printed
//!   3/                its tasks.jsonl and visits.jsonl, and last of all its end.json
//!   3.merged          the cohort's own records hold all of that
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oneknob_format::cohort::{self, Cohort, to_json, write_file};
use oneknob_format::error::{fail, refuse};
use oneknob_format::records::{Blob, Digest, Finished};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sys::signals;

const BATCHES: &str = "work/slurm";
const ORDER: &str = "order.json";
pub const END: &str = "end.json";

const PATIENCE_VARIABLE: &str = "ONEKNOB_SLURM_PATIENCE";

/// What the items of a batch are, and what is done with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Steps,
    ExclusiveSteps,
    Verify,
    Replay,
}

impl Kind {
    pub fn is_steps(self) -> bool {
        matches!(self, Kind::Steps | Kind::ExclusiveSteps)
    }
}

/// A step or a case.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Item {
    /// Into the plan's tasks or cases.
    pub index: usize,
    /// The lines that the journal had for this case when it was handed out. Any beyond them have
    /// been merged from this job.
    pub records: usize,
    /// The attempt that this case was then at.
    pub attempt: u32,
}

/// The lengths of a ledger and a journal, by which a reader knows that it sees all that was meant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub tasks: u64,
    pub visits: u64,
}

impl Extent {
    pub fn of(dir: &Path) -> Extent {
        // Opening makes NFS ask its server, where a bare `stat` may be answered from a cache.
        let length = |name| fs::File::open(dir.join(name)).and_then(|file| file.metadata());
        let length = |name| length(name).map_or(0, |file| file.len());
        Extent { tasks: length(cohort::TASKS), visits: length(cohort::VISITS) }
    }

    pub fn has_arrived(self, dir: &Path) -> bool {
        let here = Extent::of(dir);
        here.tasks >= self.tasks && here.visits >= self.visits
    }
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub kind: Kind,
    /// For each job, what it does, one after another.
    pub shares: Vec<Vec<Item>>,
    /// How much of the cohort's records the jobs start from.
    pub known: Extent,
}

pub struct Batch {
    pub name: String,
    pub dir: PathBuf,
    pub order: Order,
}

impl Batch {
    /// Writes down an array that is about to be submitted. Its name is all that it takes to find
    /// the jobs again, so there is no moment at which they are in the queue and unknown.
    pub fn create(cohort: &Cohort, kind: Kind, shares: Vec<Vec<Item>>) -> Result<Batch> {
        let unique = (cohort.root(), std::time::SystemTime::now(), std::process::id());
        let name = format!("oneknob-{}", &Digest::of(format!("{unique:?}")).to_string()[..16]);
        let dir = cohort.path(BATCHES).join(&name);
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let order = Order { kind, shares, known: Extent::of(cohort.root()) };
        write_file(&dir.join(ORDER), &to_json(&order)?)?;
        Ok(Batch { name, dir, order })
    }

    /// Reads a batch that another machine wrote.
    pub fn open(cohort: &Cohort, name: &str) -> Result<Batch> {
        let dir = cohort.path(BATCHES).join(name);
        Ok(Batch { name: name.to_owned(), order: await_json(&dir.join(ORDER))?, dir })
    }

    /// Every batch of a cohort that may have been submitted.
    pub fn all(cohort: &Cohort) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        for entry in fs::read_dir(cohort.path(BATCHES)).into_iter().flatten() {
            let entry = entry?;
            if entry.path().join(ORDER).exists() {
                batches.push(Batch::open(cohort, &entry.file_name().to_string_lossy())?);
            }
        }
        Ok(batches)
    }

    /// The directory that only job `number` writes.
    pub fn job_dir(&self, number: usize) -> PathBuf {
        self.dir.join(number.to_string())
    }

    pub fn log(&self, number: usize) -> PathBuf {
        self.job_dir(number).with_extension("log")
    }

    pub fn merged_mark(&self, number: usize) -> PathBuf {
        self.job_dir(number).with_extension("merged")
    }
}

/// How long a file may take to show up on another machine. NFS by default believes for up to a
/// minute that a file is not there.
pub fn patience() -> Result<Duration> {
    let Some(text) = std::env::var_os(PATIENCE_VARIABLE) else {
        return Ok(Duration::from_secs(90));
    };
    match text.to_str().and_then(|text| text.parse::<u32>().ok()) {
        Some(seconds) => Ok(Duration::from_secs(seconds.into())),
        None => refuse!(
            "{PATIENCE_VARIABLE} is {text:?}";
            help: "set it to whole seconds, as in 90"
        ),
    }
}

/// Waits until `look` finds what another machine wrote at `path`.
pub fn await_file<T>(path: &Path, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        signals::check()?;
        if started.elapsed() >= patience()? {
            fail!(
                "{} has not shown up whole on this machine",
                path.display();
                help: "keep the cohort on a file system that all nodes share, and if that is \
                 slow, raise {PATIENCE_VARIABLE} from {} seconds",
                patience()?.as_secs()
            );
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn await_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    await_file(path, || read_json(path))
}

/// Waits for a file of the size that is on record. The audit will see to its contents.
pub fn await_blob(path: &Path, blob: Option<Blob>) -> Result<()> {
    let is_whole = |found: &fs::Metadata| blob.is_none_or(|blob| blob.bytes == found.len());
    await_file(path, || fs::symlink_metadata(path).ok().filter(is_whole).map(drop))
}

/// Waits for all that a task kept.
pub fn await_result(cohort: &Cohort, Finished { receipt, files, .. }: &Finished) -> Result<()> {
    let dir = cohort.path(&receipt.id);
    if receipt.sha256.is_some() {
        await_blob(&dir, None)?;
    }
    for (stream, blob) in [("stdout", receipt.stdout), ("stderr", receipt.stderr)] {
        if blob.is_some() {
            await_blob(&cohort.path(cohort::task_log_path(&receipt.id, stream)), blob)?;
        }
    }
    files.iter().try_for_each(|file| await_blob(&dir.join(&file.path), file.is.blob()))
}
