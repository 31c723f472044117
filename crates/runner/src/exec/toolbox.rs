//! Fingerprints of the programs and libraries that lie outside the cohort.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use oneknob_format::cohort::{Cohort, tree};
use oneknob_format::records::{Digest, Fingerprint, hash_file};
use oneknob_format::{parallel, privacy};

use super::hashed_files::HashedFiles;
use super::toolchains;
use crate::sys::launcher::Process;
use crate::sys::loader;

pub struct Toolbox {
    cohort: PathBuf,
    node: Option<String>,
    seen: Mutex<Seen>,
    pub hashed_files: HashedFiles,
}

type Variables = Vec<(OsString, OsString)>;

#[derive(Default)]
pub(super) struct Seen {
    /// By the path as it is recorded.
    pub tools: BTreeMap<String, Fingerprint>,
    /// Each program that was asked about, with its interpreter.
    programs: HashMap<PathBuf, Vec<(String, Digest)>>,
    /// Binaries whose libraries are known, each with the variables that steer the loader.
    listed: HashSet<(PathBuf, Variables)>,
    /// For a program and the variables that steer its search, the files that select it.
    selectors: HashMap<(String, Variables), Vec<(String, Digest)>>,
    unrecorded: Vec<Fingerprint>,
}

impl Toolbox {
    pub fn new(cohort: &Cohort, node: Option<String>, recorded: &[Fingerprint]) -> Toolbox {
        let here = recorded.iter().filter(|tool| tool.node == node);
        let tools = here.map(|tool| (tool.path.clone(), tool.clone())).collect();
        let seen = Mutex::new(Seen { tools, ..Seen::default() });
        Toolbox {
            cohort: cohort.root().to_owned(),
            node,
            seen,
            hashed_files: HashedFiles::default(),
        }
    }

    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fingerprints programs that `process` is about to start, and their interpreters.
    pub fn programs(&self, programs: &[PathBuf], process: &Process) -> BTreeMap<String, Digest> {
        self.described(programs, process, |_| None)
    }

    pub(super) fn described(
        &self,
        programs: &[PathBuf],
        process: &Process,
        mut version: impl FnMut(&Path) -> Option<String>,
    ) -> BTreeMap<String, Digest> {
        let mut seen = self.seen();
        let mut all = Vec::new();
        for program in programs {
            if !seen.programs.contains_key(program) {
                let interpreter = loader::interpreter(program, process.search_path());
                let files = [program].into_iter().chain(&interpreter);
                let found = files
                    .filter_map(|file| {
                        self.first_use(&mut seen, file, |new| new.version = version(file))
                    })
                    .collect();
                seen.programs.insert(program.clone(), found);
            }
            all.extend(seen.programs[program].iter().cloned());
        }
        all.into_iter().collect()
    }

    /// Fingerprints a measured program or library, and the shared libraries that it loads.
    pub fn measured(&self, binary: &Path, process: &Process) {
        self.programs(&[binary.to_owned()], process);
        let steering =
            process.env.iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LD_"));
        if !self.seen().listed.insert((binary.to_owned(), steering.cloned().collect())) {
            return;
        }
        let loaded = loader::interpreter(binary, process.search_path());
        for library in loader::libraries(loaded.as_deref().unwrap_or(binary), &process.env) {
            self.first_use(&mut self.seen(), &library, |new| new.library = true);
        }
    }

    /// The path under which a tool is recorded. The cohort's own files are artifacts, and have none.
    pub fn name(&self, file: &Path) -> Option<String> {
        // A link in the cohort, such as a virtual environment's python, may lead out of it.
        let file = if file.starts_with(&self.cohort) {
            file.canonicalize().ok()?
        } else {
            file.components().collect()
        };
        file.to_str().filter(|_| !file.starts_with(&self.cohort)).map(privacy::mask)
    }

    /// The hash that this run has for a tool, or would have if it used it now.
    pub fn hash(&self, path: &str) -> Option<Digest> {
        let known = self.seen().tools.get(path).map(|tool| tool.sha256);
        known.or_else(|| self.hash_now(privacy::unmask(path).as_ref()))
    }

    fn hash_now(&self, file: &Path) -> Option<Digest> {
        if file.is_dir() { hash_tool(file).ok() } else { self.hashed_files.look(file, None).sha256 }
    }

    pub fn fingerprints(&self, tools: &BTreeMap<String, Digest>) -> Vec<Fingerprint> {
        let seen = self.seen();
        tools.keys().filter_map(|path| seen.tools.get(path).cloned()).collect()
    }

    /// Records the tools of a result that was made earlier, which are known to be unchanged.
    pub fn adopt(&self, tools: &[Fingerprint]) {
        let seen = &mut *self.seen();
        for tool in tools {
            seen.tools.entry(tool.path.clone()).or_insert_with(|| {
                let new = Fingerprint { name: None, node: self.node.clone(), ..tool.clone() };
                seen.unrecorded.push(new.clone());
                new
            });
        }
    }

    /// The hashes of the files that [select](toolchains::selectors) these tools for `process`.
    pub fn selectors<'a>(
        &self,
        tools: impl Iterator<Item = &'a str>,
        process: &Process,
    ) -> BTreeMap<String, Digest> {
        let steers = |name: &OsString| toolchains::STEERING.iter().any(|it| name == it);
        let steering: Vec<_> = process.env.iter().filter(|it| steers(&it.0)).cloned().collect();
        let (mut seen, mut all) = (self.seen(), Vec::new());
        for tool in tools {
            let known =
                seen.selectors.entry((tool.to_owned(), steering.clone())).or_insert_with(|| {
                    let files = toolchains::selectors(privacy::unmask(tool).as_ref(), process);
                    let hashed = |file: &PathBuf| {
                        self.name(file).zip(self.hashed_files.look(file, None).sha256)
                    };
                    files.iter().filter_map(hashed).collect()
                });
            all.extend(known.iter().cloned());
        }
        all.into_iter().collect()
    }

    /// The hash that a file had when it was first used. One that cannot be read will fail, if at
    /// all, when it is started.
    pub(super) fn first_use(
        &self,
        seen: &mut Seen,
        file: &Path,
        describe: impl FnOnce(&mut Fingerprint),
    ) -> Option<(String, Digest)> {
        let path = self.name(file)?;
        if let Some(known) = seen.tools.get(&path) {
            return Some((path, known.sha256));
        }
        let sha256 = self.hash_now(file)?;
        let node = self.node.clone();
        let mut new = Fingerprint {
            name: None,
            path: path.clone(),
            sha256,
            directory: file.is_dir(),
            library: false,
            version: None,
            node,
        };
        describe(&mut new);
        seen.unrecorded.push(new.clone());
        seen.tools.insert(path.clone(), new);
        Some((path, sha256))
    }

    pub(super) fn take_new(&self) -> Vec<Fingerprint> {
        std::mem::take(&mut self.seen().unrecorded)
    }

    /// Hashes every fingerprinted file again, and names those that are not what they were.
    pub fn changes(&self) -> Vec<String> {
        let known: Vec<(String, Digest)> =
            self.seen().tools.values().map(|tool| (tool.path.clone(), tool.sha256)).collect();
        let change =
            |(path, before): &(String, Digest)| match hash_tool(privacy::unmask(path).as_ref()) {
                Ok(now) if now == *before => None,
                Ok(now) => Some(format!(
                    "{path} changed under the run, from {} to {}",
                    before.short(),
                    now.short()
                )),
                Err(_) => Some(format!("{path} went missing under the run")),
            };
        parallel::map(&known, change).into_iter().flatten().collect()
    }
}

/// The hash of a file, or the tree hash of a directory.
pub fn hash_tool(path: &Path) -> Result<Digest> {
    let found = path.metadata()?;
    if found.is_dir() {
        return Ok(tree::digest(&tree::snapshot(path, |_, _| false)?));
    }
    anyhow::ensure!(found.is_file(), "it is not a regular file");
    Ok(hash_file(path)?.sha256)
}
