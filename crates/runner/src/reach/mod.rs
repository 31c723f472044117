//! Finding out which benchmarks a change cannot reach. `docs/untouched.md` gives the method.
//!
//! A task for each arm calls [`survey`], which writes its `reach.json`. Before a case is visited,
//! [`of_case`] sets those of its arms against each other.

mod elf;
mod go;
mod hashes;
mod linked;
mod log;
mod trace;

pub use trace::Measured;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::parallel;
use oneknob_format::records::{
    Case, CodeFile, Digest, LINKS, REACH_FILE, Reach, Reached, Version, trees_among,
};
use oneknob_harness::drive::{GO_PROGRAMS, MODULES};
use oneknob_study::analysis::touch::{self, Side};
use walkdir::WalkDir;

use crate::capture::RESULT_VARIABLE;
use crate::exec::study::Study;
use crate::relink::{Kept, Store};
use linked::{Code, Surroundings};

/// The directories of the tasks that an arm needs.
pub struct Trees {
    cohort: PathBuf,
    /// By folder: the directory of the task, and that of its layout or else the same again.
    all: BTreeMap<String, [PathBuf; 2]>,
    /// That of the task which surveys them.
    own: PathBuf,
}

impl Trees {
    pub fn new(trees: &[PathBuf], layouts: &[PathBuf]) -> Result<Trees> {
        let own = std::env::var_os(RESULT_VARIABLE).context("it runs only as a step of a study")?;
        let own = Path::new(&own).canonicalize()?;
        let cohort = own.ancestors().nth(3).context("its step lies in no cohort")?.to_owned();
        let mut all = BTreeMap::new();
        for dir in trees.iter().chain(layouts) {
            let dir = dir.canonicalize()?;
            let folder = dir.parent().unwrap_or(&dir).strip_prefix(&cohort)?.display().to_string();
            all.entry(folder).or_insert_with(|| [dir.clone(), dir.clone()])[1] = dir.clone();
        }
        Ok(Trees { cohort, all, own })
    }

    /// A real path as records have it. Nothing for one that no arm has a version of its own of.
    fn name(&self, real: &Path) -> Result<Option<String>, String> {
        let Ok(inner) = real.strip_prefix(&self.cohort) else { return Ok(None) };
        let is_of_task = ["sources", "steps"].iter().any(|it| inner.starts_with(it))
            && inner.iter().count() >= 3;
        let mut dirs =
            self.all.iter().flat_map(|(folder, dirs)| dirs.iter().map(move |dir| (folder, dir)));
        match dirs.find_map(|(folder, dir)| Some((folder, real.strip_prefix(dir).ok()?))) {
            Some((folder, rest)) => {
                let rest = rest.to_str().ok_or("it uses a path that is not UTF-8")?;
                Ok(Some(format!("{folder}/{rest}").trim_end_matches('/').to_owned()))
            }
            None if is_of_task && real.exists() && !real.starts_with(&self.own) => {
                Err("it uses the files of another arm".to_owned())
            }
            None => Ok(None),
        }
    }

    /// The file that a visit finds at a path of the record.
    fn real(&self, path: &str) -> Option<PathBuf> {
        let mut trees = self.all.iter();
        trees.find_map(|(folder, [_, used])| {
            Some(used.join(path.strip_prefix(folder)?.strip_prefix('/')?))
        })
    }

    fn surroundings(&self) -> Result<Surroundings> {
        // A path that the cache has moved is filled up with slashes.
        let cohort = regex::escape(&self.cohort.to_string_lossy()).replace('/', "/+");
        let places = format!("{cohort}/+(?<folder>(?:sources|steps)/[^/]+)/[0-9a-f]{{12}}");
        let locks = self.all.values().flat_map(|[own, _]| WalkDir::new(own).max_depth(4));
        let locks = locks.flatten().filter(|entry| entry.file_name() == "Cargo.lock");
        let locks = locks
            .filter_map(|lock| fs::read_to_string(lock.path()).ok()?.parse::<toml::Table>().ok());
        let packages = locks
            .filter_map(|mut lock| lock.remove("package")?.try_into::<Vec<toml::Table>>().ok());
        let local = packages.flatten().filter(|package| !package.contains_key("source"));
        let crates =
            local.filter_map(|package| Some(package.get("name")?.as_str()?.replace('-', "_")));
        Ok(Surroundings { places: regex::bytes::Regex::new(&places)?, crates: crates.collect() })
    }
}

/// Writes the `reach.json` of the step that it runs in. A base has its `measured` command traced.
pub fn survey(trees: &Trees, measured: Option<&Measured>) -> Result<()> {
    let (surroundings, mut code) = (trees.surroundings()?, BTreeMap::new());
    for (folder, [own, used]) in &trees.all {
        let store = Store(own.join(LINKS));
        let links: Vec<Kept> = read_if_there(&store.index())?;
        let programs = Vec::from_iter(
            links.iter().flat_map(|it| it.paths.iter().map(|path| (path, &it.link))),
        );
        let hashed = parallel::map(&programs, |(path, link)| {
            let runs_only_benchmarks = path.starts_with(GO_PROGRAMS);
            linked::code(&used.join(path), (link, &store), &surroundings, runs_only_benchmarks)
        });
        for ((path, _), hashed) in programs.iter().zip(hashed) {
            match hashed {
                Ok(hashed) => _ = code.insert(format!("{folder}/{path}"), hashed),
                Err(error) => eprintln!("{path} is compared as a whole: {error:#}"),
            }
        }
        let modules: BTreeMap<String, BTreeMap<String, String>> =
            read_if_there(&used.join(MODULES))?;
        for (path, functions) in modules {
            let own = BTreeSet::from_iter(0..functions.len() as u32);
            let file = CodeFile { context: Digest::of(""), functions, own, sizes: Vec::new() };
            code.insert(format!("{folder}/{path}"), Code { file, starts: BTreeMap::new() });
        }
    }
    let traces = measured.map(|measured| trace::Tracing { measured, trees, code: &code }.all());
    let code = code.into_iter().map(|(path, code)| (path, code.file)).collect();
    let reach = Reach { schema: Version, code, traces: traces.unwrap_or_default() };
    Ok(fs::write(trees.own.join(REACH_FILE), serde_json::to_vec(&reach)?)?)
}

fn read_if_there<T: Default + serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    if path.exists() {
        read().with_context(|| format!("cannot read {}", path.display()))
    } else {
        Ok(T::default())
    }
}

/// What each variant's change reaches in a case whose tasks are done.
pub fn of_case(study: &Study, case: &Case) -> Result<Reached> {
    let done = |id: &str| study.ledger.task(id).with_context(|| format!("{id} has not run"));
    let needs =
        case.reach.iter().map(|id| done(id)?.receipt.inputs.keys().map(|it| done(it)).collect());
    let needs: Vec<Vec<_>> = needs.collect::<Result<_>>()?;
    let mut sides = BTreeMap::new();
    for ((id, needs), arm) in case.reach.iter().zip(&needs).zip(&study.plan.arms) {
        let reach = read_if_there(&study.cohort.path(id).join(REACH_FILE))?;
        let trees = trees_among(needs.iter().map(|it| &**it));
        sides.insert(&*arm.name, Side::new(reach, trees.into_iter()));
    }
    let pairs =
        study.plan.pairs.iter().map(|it| (&*it.arm, &sides[&*it.arm], &sides[&*it.against]));
    Ok(touch::reached(&case.id, pairs))
}
