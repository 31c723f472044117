//! Fingerprints of the programs and libraries that lie outside the cohort.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::desk::Desk;
use super::study::Study;
use crate::cohort::format::{Fingerprint, Named, Tool};
use crate::cohort::{Cohort, Digest, hash_file, tree};
use crate::error::{Error, fail};
use crate::parallel;
use crate::privacy;
use crate::sys::launcher::Process;
use crate::sys::loader;

pub struct Toolbox {
    cohort: PathBuf,
    node: Option<String>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// By the path as it is recorded.
    hashes: BTreeMap<String, Digest>,
    /// Each program that was asked about, with its interpreter.
    programs: HashMap<PathBuf, Vec<(String, Digest)>>,
    /// Binaries whose libraries are known, each with the variables that steer the loader.
    listed: HashSet<(PathBuf, Vec<(OsString, OsString)>)>,
    unrecorded: Vec<Fingerprint>,
}

impl Toolbox {
    pub fn new(cohort: &Cohort, node: Option<String>, recorded: &[Fingerprint]) -> Toolbox {
        let here = recorded.iter().filter(|tool| tool.node == node);
        let hashes = here.map(|tool| (tool.path.clone(), tool.sha256)).collect();
        let seen = Mutex::new(Seen { hashes, ..Seen::default() });
        Toolbox { cohort: cohort.root().to_owned(), node, seen }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fingerprints programs that `process` is about to start, and their interpreters.
    pub fn programs(&self, programs: &[PathBuf], process: &Process) -> Named<Digest> {
        let mut seen = self.seen();
        let mut all = Vec::new();
        for program in programs {
            if !seen.programs.contains_key(program) {
                let interpreter = loader::interpreter(program, process.search_path());
                let files = [program].into_iter().chain(&interpreter);
                let found =
                    files.filter_map(|file| self.first_use(&mut seen, file, |_| {})).collect();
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

    /// The hash that a file had when it was first used. The cohort's own files are artifacts, and
    /// one that cannot be read will fail, if at all, when it is started.
    fn first_use(
        &self,
        seen: &mut Seen,
        file: &Path,
        describe: impl FnOnce(&mut Fingerprint),
    ) -> Option<(String, Digest)> {
        // A link in the cohort, such as a virtual environment's python, may lead out of it.
        let file = if file.starts_with(&self.cohort) {
            file.canonicalize().ok()?
        } else {
            file.components().collect()
        };
        if file.starts_with(&self.cohort) {
            return None;
        }
        let path = privacy::mask(file.to_str()?);
        if let Some(sha256) = seen.hashes.get(&path) {
            return Some((path, *sha256));
        }
        let sha256 = hash_tool(&file).ok()?;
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
        seen.unrecorded.push(new);
        seen.hashes.insert(path.clone(), sha256);
        Some((path, sha256))
    }

    pub(super) fn take_new(&self) -> Vec<Fingerprint> {
        std::mem::take(&mut self.seen().unrecorded)
    }

    /// Hashes every fingerprinted file again, and names those that are not what they were.
    pub fn changes(&self) -> Vec<String> {
        let known: Vec<(String, Digest)> = self.seen().hashes.clone().into_iter().collect();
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

/// Fingerprints the declared tools. One that is missing or is not the pinned one fails the run.
pub fn declare(study: &Study) -> Result<()> {
    for (name, tool) in &study.plan.tools {
        let path = &study.surroundings.tools()[name];
        if study.tools.seen().hashes.contains_key(&privacy::mask(&path.to_string_lossy())) {
            // Known from before a resume, or under another name; only the pin is left to check.
            if let Some(problem) = mismatch(name, tool, path).err() {
                study.fail(Error::of(&problem))?;
            }
            continue;
        }
        let version = match mismatch(name, tool, path) {
            Ok(()) => version(study, name, tool)?,
            Err(problem) => Err(Error::of(&problem)),
        };
        match version {
            Ok(version) => drop(study.tools.first_use(&mut study.tools.seen(), path, |new| {
                (new.name, new.version) = (Some(name.clone()), version);
            })),
            Err(problem) => study.rule_out_cancellation().and_then(|()| study.fail(problem))?,
        }
    }
    study.record([])
}

fn mismatch(name: &str, tool: &Tool, path: &Path) -> Result<()> {
    let unreadable = || format!("tool {name} is neither on PATH nor at {}", path.display());
    path.metadata().with_context(unreadable)?;
    let Some(pinned) = tool.sha256 else { return Ok(()) };
    let found = hash_tool(path).with_context(|| format!("tool {name} cannot be read"))?;
    if found != pinned {
        fail!(
            "tool {name} at {} has the hash {found}, and is pinned to {pinned}",
            path.display();
            help: "install the pinned one, or change `sha256` in [tools.{name}]"
        );
    }
    Ok(())
}

/// What the tool's `version` command prints, or why it failed.
fn version(study: &Study, name: &str, tool: &Tool) -> Result<Result<Option<String>, Error>> {
    const LONGEST: usize = 2000;
    let Some(command) = &tool.version else { return Ok(Ok(None)) };
    let mut desk = Desk::open(study, "version")?;
    let process = study.surroundings.process(command, &desk.files.place());
    if let (_, Some(trouble)) = desk.run(&process)? {
        let details = desk.files.explain(study, &process)?;
        let failed = trouble.error.after(format!("the version command of tool {name} "));
        return Ok(Err(details.after(failed.rendered() + "\n")));
    }
    let printed = [std::fs::read(&desk.files.stdout)?, std::fs::read(&desk.files.stderr)?].concat();
    let printed = String::from_utf8_lossy(&printed[..printed.len().min(LONGEST)]);
    Ok(Ok(Some(study.surroundings.impersonal(printed.trim()))))
}
