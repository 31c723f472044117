//! Files outside a step's directory that are copies or other versions of files inside it.
//!
//! They go into the step's receipt. Whether they matter is known only once every arm is built.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use oneknob_format::privacy;
use oneknob_format::records::hash_file;
use oneknob_harness::programs::{is_machine_code, is_program};
use walkdir::WalkDir;

use crate::cache::footprint;
use crate::exec::hashed_files::Stamp;
use crate::measure::are_alike;
use crate::measure::compiled::{Traits, is_compiled_source, is_named_after};
use crate::sys::watch::Trace;

/// What a compiler or a linker looks for along a list of directories.
const SEARCHED_ENDINGS: [&str; 6] = ["a", "cuh", "h", "hh", "hpp", "hxx"];

pub struct Namesakes<'a> {
    pub trace: &'a Trace,
    pub started: SystemTime,
    /// The step's directory.
    pub dir: &'a Path,
    /// All the directories that are not outside.
    pub own: &'a [&'a Path],
}

impl Namesakes<'_> {
    /// The programs, libraries and copies of its own files that the step has left outside.
    pub fn installed(&self) -> Vec<String> {
        // A file that is renamed into place is not opened there, but tools look at the place first.
        let tested = self.trace.readers.iter().flat_map(|it| &it.tested).map(|path| &**path);
        let touched = BTreeSet::from_iter(tested.chain(self.trace.written.iter().map(|it| &**it)));
        let is_new = |path: &&Path| {
            path.metadata().is_ok_and(|it| it.is_file() && Stamp::of(&it).changed() >= self.started)
        };
        let new = self.outside(touched.into_iter().filter(is_new));
        let (code, rest): (BTreeSet<_>, _) =
            new.into_iter().partition(|it| is_program(it) || is_machine_code(it));
        let copies = self.pairs(&rest).filter(|(ours, theirs)| are_alike(ours, theirs));
        let all = BTreeSet::from_iter(code.iter().chain(copies.map(|(_, theirs)| theirs)));
        all.into_iter().map(|path| masked(path)).collect()
    }

    /// Its own files, each with the other version from outside that it used instead.
    pub fn passed_over(&self) -> BTreeMap<String, String> {
        let is_searched = |path: &&Path| {
            path.extension().is_some_and(|it| SEARCHED_ENDINGS.iter().any(|ending| it == *ending))
        };
        let readers = self.trace.readers.iter();
        let opened =
            Vec::from_iter(readers.map(|it| {
                BTreeSet::from_iter(it.files.iter().map(|it| &**it).filter(is_searched))
            }));
        let all = BTreeSet::from_iter(opened.iter().flatten().copied());
        let real: HashMap<&Path, PathBuf> =
            all.iter().filter_map(|path| Some((*path, path.canonicalize().ok()?))).collect();
        let outside = self.outside(all.into_iter());
        // One compiler may take the tree's header, and the next an installed one.
        let is_taken_alone = |ours: &Path, theirs: &Path| {
            let ours = ours.canonicalize().unwrap_or_default();
            opened.iter().any(|files| {
                let reads = |wanted: &Path| {
                    files.iter().any(|it| real.get(it).is_some_and(|it| it == wanted))
                };
                reads(theirs) && !reads(&ours)
            })
        };
        let is_passed_over = |(ours, theirs): &(PathBuf, &PathBuf)| {
            // Making an archive reads it, so that tells nothing.
            (is_archive(ours)
                || are_alike(ours, theirs) && !is_c_library(theirs) && is_taken_alone(ours, theirs))
                && hash_file(ours).ok() != hash_file(theirs).ok()
        };
        let named = |(ours, theirs): (PathBuf, &PathBuf)| {
            Some((ours.strip_prefix(self.dir).ok()?.to_str()?.to_owned(), masked(theirs)))
        };
        let archives = outside.iter().filter(|path| is_archive(path));
        let compiled =
            archives.flat_map(|it| self.sources_in(it).into_iter().map(move |ours| (ours, it)));
        self.pairs(&outside).filter(is_passed_over).chain(compiled).filter_map(named).collect()
    }

    /// The step's sources whose code an archive holds, if it is named after one of them.
    fn sources_in(&self, archive: &Path) -> Vec<PathBuf> {
        let files = WalkDir::new(self.dir).into_iter().flatten().map(|it| it.into_path());
        let mut sources = Vec::from_iter(files.filter(|path| is_compiled_source(path)));
        let is_named = sources.iter().any(|source| is_named_after(archive, source));
        let bytes = is_named.then(|| fs::read(archive).ok()).flatten();
        sources.retain(|source| bytes.as_ref().is_some_and(|it| Traits::of(source).show_in(it)));
        sources
    }

    fn outside<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> BTreeSet<PathBuf> {
        let is_outside = |path: &Path| {
            !self.own.iter().any(|dir| path.starts_with(dir)) && !footprint::is_ignored(path)
        };
        let real = paths.filter(|it| is_outside(it)).filter_map(|it| it.canonicalize().ok());
        real.filter(|path| is_outside(path)).collect()
    }

    /// Each file of the step's with each of these files that has its name.
    fn pairs<'p>(
        &self,
        outside: &'p BTreeSet<PathBuf>,
    ) -> impl Iterator<Item = (PathBuf, &'p PathBuf)> {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for path in outside {
            by_name.entry(path.file_name().unwrap_or_default()).or_default().push(path);
        }
        let tree = (!outside.is_empty()).then(|| WalkDir::new(self.dir).sort_by_file_name());
        let files = tree.into_iter().flatten().flatten().filter(|it| it.file_type().is_file());
        files.flat_map(move |ours| {
            let theirs = by_name.get(ours.file_name()).cloned().unwrap_or_default();
            theirs.into_iter().map(move |theirs| (ours.path().to_owned(), theirs))
        })
    }
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "a")
}

/// A project carries copies of the C library's headers for the systems that lack them.
fn is_c_library(header: &Path) -> bool {
    fs::read_to_string(header).is_ok_and(|text| text.contains("#include <features.h>"))
}

fn masked(path: &Path) -> String {
    privacy::mask(&path.to_string_lossy())
}
