//! What a step used outside its cohort. Only running it tells, so a stored result carries this
//! beside its key, and is held against the machine before it is taken.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::key::Miss;
use crate::cohort::Digest;
use crate::cohort::format::{Fingerprint, Named};
use crate::exec::sight::{Sighting, Stamp};
use crate::exec::study::Study;
use crate::sys::launcher::Process;
use crate::sys::watch::Trace;
use crate::{parallel, privacy};

/// What changes by itself, and does not change what a build makes.
const VOLATILE: [&str; 11] = [
    "/dev",
    "/proc",
    "/sys",
    "/run/systemd",
    "/etc/group",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/etc/ssl",
    "/usr/lib/ssl",
];

/// Parts of the paths of other tools' stores, which those tools key by contents or by a lock file.
const STORES: [&str; 13] = [
    "/.cache/go-build/",
    "/.cache/pip/",
    "/.cache/uv/",
    "/.ccache/",
    "/.cache/ccache/",
    "/__pycache__/",
    "/git/checkouts/",
    "/git/db/",
    "/go/telemetry/",
    "/pkg/mod/",
    "/registry/cache/",
    "/registry/index/",
    "/registry/src/",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub tools: Vec<Fingerprint>,
    /// Absent for a cohort that did not record them.
    pub selectors: Option<Named<Digest>>,
    /// Empty for a cohort, which does not record them.
    pub reads: BTreeMap<PathBuf, Sighting>,
}

impl Footprint {
    /// Whether `process` would meet the same programs and files now.
    pub fn check(&self, study: &Study, process: &Process) -> Result<(), Miss> {
        let toolbox = &study.tools;
        // These come first, since their stamps spare hashing the tools.
        let changed = self.reads.iter().filter(|(path, before)| {
            toolbox.sights.look(path, Some(**before)).sha256 != before.sha256
        });
        let changed: Vec<_> = changed.map(|(path, _)| path).collect();
        if let Some(tool) = self.tools.iter().find(|it| toolbox.hash(&it.path) != Some(it.sha256)) {
            return Err(Miss::Tool(tool.path.clone()));
        }
        let now = toolbox.selectors(self.tools.iter().map(|tool| &*tool.path), process);
        let before = self.selectors.as_ref().unwrap_or(&now);
        let mut paths = now.iter().chain(before.iter()).map(|(path, _)| path);
        if let Some(path) = paths.find(|path| now.get(path) != before.get(path)) {
            return Err(Miss::Tool(path.to_string()));
        }
        let read = |path: &&PathBuf| Miss::Read(privacy::mask(&path.to_string_lossy()));
        changed.first().map(read).map_or(Ok(()), Err)
    }
}

/// Follows links and `..`, asking once for each directory.
#[derive(Default)]
pub struct RealPaths(HashMap<PathBuf, Option<PathBuf>>);

impl RealPaths {
    /// The file need not exist.
    pub fn of(&mut self, path: &Path) -> PathBuf {
        let real = match path.parent().zip(path.file_name()).filter(|_| !path.is_symlink()) {
            Some((dir, name)) => {
                let dir = self.0.entry(dir.to_owned()).or_insert_with(|| dir.canonicalize().ok());
                dir.as_ref().map(|dir| dir.join(name))
            }
            None => path.canonicalize().ok(),
        };
        real.unwrap_or_else(|| path.to_owned())
    }
}

/// The files outside the directories `own` that were read or started and not written, or else one
/// that has changed since `started`, of which nobody can say what the step saw.
pub fn reads(
    study: &Study,
    trace: &Trace,
    own: &[&Path],
    started: SystemTime,
) -> Result<BTreeMap<PathBuf, Sighting>, PathBuf> {
    let opened = trace.readers.iter().flat_map(|reader| &reader.files).map(|path| &**path);
    let asked: HashSet<&Path> = opened.chain(trace.programs.iter().map(|it| &**it)).collect();
    let is_own = |path: &Path| own.iter().any(|dir| path.starts_with(dir));
    let mut real = RealPaths::default();
    let mut outside = Vec::new();
    for path in asked.into_iter().filter(|it| !is_ignored(it) && !trace.written.contains(*it)) {
        let found = real.of(path);
        // A directory above the build is opened to find the way, and lists the other runs.
        if !is_own(&found) && !is_ignored(&found) && !own.iter().any(|it| it.starts_with(&found)) {
            // A link outside may come to lead elsewhere, so it is kept as it was named.
            outside.push(if is_own(path) { found } else { path.to_owned() });
        }
    }
    let sight = |path: &PathBuf| {
        let sighting = study.tools.sights.look(path, None);
        let fresh = path.metadata().ok().filter(|it| Stamp::of(it).changed() >= started);
        match fresh {
            None => Some(Ok((path.clone(), sighting))),
            Some(found) => found.is_file().then(|| Err(path.clone())),
        }
    };
    parallel::map(&outside, sight).into_iter().flatten().collect()
}

fn is_ignored(path: &Path) -> bool {
    let text = format!("{}/", path.display());
    VOLATILE.iter().any(|it| path.starts_with(it)) && !path.starts_with("/dev/shm")
        || STORES.iter().any(|store| text.contains(store))
        || crate::relink::is_among_stand_ins(path)
}
