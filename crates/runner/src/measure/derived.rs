//! The outputs of a command that oneknob puts together, where a rule asks for them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::records::{Program, Setup, hash_file};
use walkdir::WalkDir;

use crate::exec::study::Study;

/// Whether a rule names this output, and the manifest does not mean a file of that name.
pub fn is_wanted(name: &str, setup: &Setup, program: &Program) -> bool {
    setup.rules.iter().any(|rule| rule.output() == Some(name))
        && !program.outputs.iter().any(|file| file == name)
}

/// A file's inode, and the time of its last change in seconds and nanoseconds.
pub type Stamp = (u64, i64, i64);

/// What changes when a regular file is written. `None` if there is no such file.
pub fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.ino(), file.ctime(), file.ctime_nsec()))
}

/// The files in the `scratch` paths of a setup's steps, at one moment. Each is named by its step and
/// its path there, which is the same for every arm.
pub struct ScratchFiles(BTreeMap<String, (PathBuf, Stamp)>);

impl ScratchFiles {
    /// Call this just before the command starts.
    pub fn before_run(study: &Study, setup: &Setup) -> ScratchFiles {
        let files = ScratchFiles::now(study, setup);
        if !files.0.is_empty() {
            // Let a tick of the kernel's clock pass, so that a rewrite gets another time.
            std::thread::sleep(Duration::from_millis(11));
        }
        files
    }

    fn now(study: &Study, setup: &Setup) -> ScratchFiles {
        let mut files = BTreeMap::new();
        for task in study.plan.tasks.iter().filter(|task| setup.needs.contains(&task.id)) {
            let root = study.cohort.path(&task.id);
            let paths = study.plan.step_of(task).into_iter().flat_map(|step| &step.scratch);
            for entry in paths.flat_map(|path| WalkDir::new(root.join(path))).flatten() {
                let inner = entry.path().strip_prefix(&root).unwrap_or(entry.path());
                let name = format!("{}/{}", task.name, inner.display());
                files.extend(stamp(entry.path()).map(|stamp| (name, (entry.into_path(), stamp))));
            }
        }
        ScratchFiles(files)
    }

    /// A line for each file that was written since, with the start of its hash.
    pub fn written_since(&self, study: &Study, setup: &Setup) -> Result<String> {
        let now = ScratchFiles::now(study, setup).0;
        let written = now.iter().filter(|(name, file)| self.0.get(*name) != Some(file));
        let line = |(name, (path, _)): (&String, &(PathBuf, Stamp))| {
            let blob =
                hash_file(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(format!("{} {name}\n", blob.sha256.short()))
        };
        written.map(line).collect()
    }
}
