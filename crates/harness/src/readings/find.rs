//! Where a harness leaves its results, and whether they are from this run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use oneknob_format::error::error;
use oneknob_format::text::{plain, without_bom};
use walkdir::WalkDir;

use super::parser::{Parser, Stdout};
use super::{Inputs, Result};

/// The results that lay in a shared place before a run, none of which may count for it.
///
/// File times lag the clock by a tick, and on a network file system they follow another clock
/// altogether, so a file is compared only with its own earlier state.
#[derive(Debug, Default)]
pub struct Started(BTreeMap<PathBuf, Stamp>);

/// The inode, the size, and the time of the last change in seconds and nanoseconds.
type Stamp = (u64, u64, i64, i64);

impl Started {
    /// Call this just before the command starts.
    pub fn now(parser: &dyn Parser, declared: Option<&Path>, cwd: &Path) -> Started {
        let files = shared_place(parser, declared, cwd).map(|place| files_in(parser, &place));
        let stamped = files.into_iter().flatten().filter_map(|file| Some((stamp(&file)?, file)));
        let earlier: BTreeMap<_, _> = stamped.map(|(stamp, file)| (file, stamp)).collect();
        if !earlier.is_empty() {
            // Let a tick of the kernel's clock pass, so that a rewrite gets another time.
            std::thread::sleep(Duration::from_millis(11));
        }
        Started(earlier)
    }

    fn is_stale(&self, file: &Path) -> bool {
        self.0.get(file).is_some_and(|earlier| Some(*earlier) == stamp(file))
    }
}

fn stamp(file: &Path) -> Option<Stamp> {
    fs::metadata(file).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// The place outside oneknob's own directory that results are looked for in.
fn shared_place(parser: &dyn Parser, declared: Option<&Path>, cwd: &Path) -> Option<PathBuf> {
    let usual = || parser.usual_file().map(|name| cwd.join(name));
    declared.map(Path::to_owned).or_else(usual)
}

/// A file itself, or the files under a directory that hold this format's results.
fn files_in(parser: &dyn Parser, place: &Path) -> Vec<PathBuf> {
    if place.is_file() {
        return vec![place.to_owned()];
    }
    let entries = WalkDir::new(place).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path().to_owned()).collect();
    files.retain(|file| parser.is_result(file) && file.is_file());
    files.sort();
    files
}

/// The files with this run's results: the declared ones, else oneknob's own, else stdout.
pub fn results(inputs: &Inputs) -> Result<Vec<PathBuf>> {
    let Inputs { parser, declared, .. } = *inputs;
    let shared = shared_place(parser, declared, inputs.cwd);
    let mut files = shared.map(|place| files_in(parser, &place)).unwrap_or_default();
    let found = files.len();
    files.retain(|file| !inputs.started.is_stale(file));
    if files.is_empty() {
        files = files_in(parser, inputs.readings_file);
    }
    match declared {
        _ if !files.is_empty() => Ok(files),
        Some(place) => {
            let name = place.strip_prefix(inputs.cwd).unwrap_or(place).to_string_lossy();
            let problem = if found > 0 { "only stale results, from before it" } else { "none" };
            Err(error!(
                "the command reported nothing: {} should hold this run's results, and has \
                 {problem}",
                plain(&name);
                help: "set `readings` to the place that the command writes to"
            ))
        }
        None => Ok(printed(parser, inputs.stdout)),
    }
}

/// Stdout, if the results may be there.
pub fn printed(parser: &dyn Parser, stdout: &Path) -> Vec<PathBuf> {
    Vec::from_iter(may_hold_results(parser, stdout).then(|| stdout.to_owned()))
}

fn may_hold_results(parser: &dyn Parser, stdout: &Path) -> bool {
    match parser.stdout() {
        Stdout::Own | Stdout::Report => false,
        Stdout::Lines(_) => true,
        Stdout::JsonOrOwn | Stdout::JsonOrReport => {
            let mut head = Vec::new();
            let read = File::open(stdout).and_then(|file| file.take(256).read_to_end(&mut head));
            let head = without_bom(&head).trim_ascii_start();
            read.is_ok() && matches!(head, [b'{' | b'[', ..] | [0x1f, 0x8b, ..])
        }
    }
}
