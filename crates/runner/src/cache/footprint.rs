//! What a step used outside its cohort. Only running it tells, so a stored result carries this
//! beside its key, and is held against the machine before it is taken.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use oneknob_format::records::{Digest, Fingerprint};
use oneknob_format::{parallel, privacy};
use serde::{Deserialize, Serialize};

use super::key::Miss;
use crate::exec::hashed_files::{HashedFile, Stamp};
use crate::exec::outside::{Access, places};
use crate::exec::study::Study;
use crate::sys::launcher::Process;
use crate::sys::watch::{Reader, Trace};

/// What a step found at a path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    shape: Shape,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    link: Option<PathBuf>,
    /// Of a file, or of a directory that was opened. A file that was only tested for counts whole,
    /// since Python tests a source and then runs its bytecode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    contents: Option<HashedFile>,
    is_opened: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Shape {
    Absent,
    Directory,
    File,
    Program,
    Other,
}

impl Found {
    /// `before` spares reading a file that is plainly untouched.
    fn at(study: &Study, path: &Path, is_opened: bool, before: Option<HashedFile>) -> Found {
        let shape = match path.metadata() {
            Err(_) => Shape::Absent,
            Ok(found) if found.is_dir() => Shape::Directory,
            Ok(found) if !found.is_file() => Shape::Other,
            Ok(found) if found.permissions().mode() & 0o111 == 0 => Shape::File,
            Ok(_) => Shape::Program,
        };
        let has_contents =
            matches!(shape, Shape::File | Shape::Program) || shape == Shape::Directory && is_opened;
        let contents = has_contents.then(|| study.tools.hashed_files.look(path, before));
        Found { shape, link: fs::read_link(path).ok(), contents, is_opened }
    }

    fn still_holds(&self, study: &Study, path: &Path) -> bool {
        let now = Found::at(study, path, self.is_opened, self.contents);
        let hash = |found: &Found| found.contents.map(|it| it.sha256);
        now.shape == self.shape && now.link == self.link && hash(&now) == hash(self)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub tools: Vec<Fingerprint>,
    /// Absent for a cohort that did not record them.
    pub selectors: Option<BTreeMap<String, Digest>>,
    /// Empty for a cohort, which does not record them.
    pub reads: BTreeMap<PathBuf, Found>,
}

impl Footprint {
    /// Whether `process` would meet the same programs and files now.
    pub fn check(&self, study: &Study, process: &Process) -> Result<(), Miss> {
        let toolbox = &study.tools;
        // These come first, since their stamps spare hashing the tools.
        let changed = self.reads.iter().filter(|(path, found)| !found.still_holds(study, path));
        let changed: Vec<_> = changed.collect();
        if let Some(tool) = self.tools.iter().find(|it| toolbox.hash(&it.path) != Some(it.sha256)) {
            return Err(Miss::Tool(tool.path.clone()));
        }
        let now = toolbox.selectors(self.tools.iter().map(|tool| &*tool.path), process);
        let before = self.selectors.as_ref().unwrap_or(&now);
        let mut paths = now.iter().chain(before.iter()).map(|(path, _)| path);
        if let Some(path) = paths.find(|path| now.get(*path) != before.get(*path)) {
            return Err(Miss::Tool(path.to_string()));
        }
        let Some((path, found)) = changed.first() else { return Ok(()) };
        let path = privacy::mask(&path.to_string_lossy());
        Err(if found.is_opened { Miss::Read(path) } else { Miss::Tested(path) })
    }

    /// Notes that `step` would have used all this, had it run. It has just been checked.
    pub fn note_as_used(&self, study: &Study, step: &str) {
        let tools =
            Vec::from_iter(self.tools.iter().map(|it| PathBuf::from(privacy::unmask(&it.path))));
        let access = |found: &Found| if found.is_opened { Access::Read } else { Access::Tested };
        let reads = self.reads.iter().map(|(path, found)| (&**path, access(found)));
        let started = tools.iter().map(|path| (&**path, Access::Started));
        study.outside.note(started.chain(reads), Some(step), &study.tools.hashed_files);
        study
            .outside
            .note_gap("steps drew on earlier builds, whose downloaded packages are not listed");
    }

    /// Adds what an `earlier` build used, which has just been checked.
    pub fn with(mut self, earlier: &Footprint) -> Footprint {
        let known: HashSet<String> = self.tools.iter().map(|tool| tool.path.clone()).collect();
        self.tools.extend(earlier.tools.iter().filter(|it| !known.contains(&it.path)).cloned());
        let selectors = self.selectors.iter().chain(&earlier.selectors).flatten();
        self.selectors = Some(selectors.map(|(path, sha256)| (path.clone(), *sha256)).collect());
        for (path, found) in &earlier.reads {
            if self.reads.get(path).is_none_or(|ours| !ours.is_opened) {
                self.reads.insert(path.clone(), found.clone());
            }
        }
        self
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

/// What these `readers` of a trace found outside the directories `own`, at the paths that nothing
/// wrote. Or else a file that has changed since `started`, of which nobody can say what they saw.
pub fn reads(
    study: &Study,
    (trace, readers): (&Trace, &[&Reader]),
    own: &[&Path],
    started: SystemTime,
) -> Result<BTreeMap<PathBuf, Found>, PathBuf> {
    let mut asked: HashMap<&Path, bool> = HashMap::new();
    asked.extend(readers.iter().flat_map(|it| &it.tested).map(|path| (&**path, false)));
    asked.extend(readers.iter().flat_map(|it| &it.files).map(|path| (&**path, true)));
    // A tool makes the directories that lead to its store or its output, if they are not there yet.
    let made = asked.keys().copied().filter(|path| places::is_in_store(path));
    let made: HashSet<&Path> =
        made.chain(trace.written.iter().map(|it| &**it)).flat_map(Path::ancestors).collect();
    let is_own = |path: &Path| own.iter().any(|dir| path.starts_with(dir));
    let mut real = RealPaths::default();
    let mut outside: BTreeMap<PathBuf, bool> = BTreeMap::new();
    for (&path, &is_opened) in &asked {
        if is_ignored(path) || trace.written.contains(path) || !is_opened && made.contains(path) {
            continue;
        }
        let found = real.of(path);
        // A directory above the build is opened to find the way, and lists the other runs.
        if !is_own(&found) && !is_ignored(&found) && !own.iter().any(|it| it.starts_with(&found)) {
            // A link outside may come to lead elsewhere, so it is kept as it was named.
            *outside.entry(if is_own(path) { found } else { path.to_owned() }).or_default() |=
                is_opened;
        }
    }
    let look = |(path, is_opened): &(PathBuf, bool)| {
        let found = Found::at(study, path, *is_opened, None);
        let is_fresh =
            path.metadata().is_ok_and(|it| it.is_file() && Stamp::of(&it).changed() >= started);
        // Bytecode counts only if it was there to be run. Otherwise Python has read the source.
        let is_bytecode = path.iter().any(|part| part == "__pycache__");
        match () {
            () if is_bytecode && (is_fresh || found.shape != Shape::File) => None,
            () if is_fresh => Some(Err(path.clone())),
            () => Some(Ok((path.clone(), found))),
        }
    };
    parallel::map(&Vec::from_iter(outside), look).into_iter().flatten().collect()
}

/// Whether a path changes by itself, or lies in a store that another tool looks after.
pub fn is_ignored(path: &Path) -> bool {
    places::is_of_kernel(path)
        || path == Path::new("/dev")
        || places::is_volatile(path)
        || places::is_in_store(path)
        || places::is_among_stand_ins(path)
}
