//! Who has read which file of a warm directory. A build tool that goes by times redoes only what it
//! was told depends on a file, and this tells whether that was all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::cache::footprint::RealPaths;
use crate::exec::toolchains::family;
use crate::sys::watch::Trace;

/// These track their own inputs: cargo its manifests, and Go everything by its contents.
const TRUSTED: [&str; 7] = ["cargo", "go", "asm", "cgo", "compile", "link", "vet"];
/// What these read affects only what they write. Any other program may steer the whole build.
const COMPILERS: [&str; 8] = ["as", "cc1", "cc1plus", "clang", "f951", "nasm", "rustc", "ccache"];
const LINKERS: [&str; 8] = ["ar", "ld", "ld.bfd", "ld.gold", "gold", "lld", "mold", "rust-lld"];
const MAKES: [&str; 5] = ["cmake", "gmake", "make", "meson", "ninja"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Readers {
    /// By the program, and then by the first file that it read, such as the one that it compiles.
    jobs: BTreeMap<String, BTreeMap<String, Job>>,
    /// The rules are the project's own and may have gaps, where cargo's and Go's are not.
    pub has_own_rules: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Job {
    runs: u32,
    /// How many of its runs read each file.
    files: BTreeMap<String, u32>,
}

fn is_compiler(program: &str) -> bool {
    // cargo compiles again all that follows from a build script that it has run.
    COMPILERS.contains(&program) || program.replace('_', "-").starts_with("build-script-")
}

impl Readers {
    /// What one build read under `tree`.
    pub fn of(trace: &Trace, tree: &Path, is_source: impl Fn(&str) -> bool) -> Readers {
        let (mut real, mut names) = (RealPaths::default(), HashMap::new());
        let mut reads = Vec::new();
        for reader in &trace.readers {
            let program = family(reader.program.as_ref());
            let mut files = Vec::new();
            for path in reader.files.iter().filter(|_| !TRUSTED.contains(&program)) {
                let name = names.entry(path).or_insert_with(|| {
                    let found = real.of(path);
                    let name = found.strip_prefix(tree).ok()?.to_str()?.to_owned();
                    let is_absent = !found.exists() && !trace.written.contains(&**path);
                    (found.is_file() || is_absent).then_some((name, is_absent))
                });
                files.extend(name.clone());
            }
            reads.push((program, files));
        }
        let is_make = |(program, files): &(&str, Vec<(String, bool)>)| {
            MAKES.contains(program) && files.iter().any(|(name, _)| is_source(name))
        };
        let is_tracked = trace.programs.iter().any(|it| matches!(family(it), "cargo" | "go"));
        let has_own_rules = !is_tracked || reads.iter().any(is_make);
        let mut readers = Readers { jobs: BTreeMap::new(), has_own_rules };
        for (program, mut files) in reads {
            let builds = is_compiler(program) || LINKERS.contains(&program);
            files.retain(|(name, is_absent)| match is_absent {
                true => !has_own_rules && !builds,
                false => is_source(name) || has_own_rules && builds,
            });
            let Some((first, _)) = files.first() else { continue };
            let job =
                readers.jobs.entry(program.into()).or_default().entry(first.clone()).or_default();
            job.runs += 1;
            for name in BTreeSet::from_iter(files.into_iter().map(|(name, _)| name)) {
                *job.files.entry(name).or_default() += 1;
            }
        }
        readers
    }

    fn all(&self) -> impl Iterator<Item = (&str, &String, &Job)> {
        let programs = self.jobs.iter();
        programs.flat_map(|(program, jobs)| jobs.iter().map(move |it| (&**program, it.0, it.1)))
    }

    /// Says which of the `edited` files may steer the build, as a Makefile with its flags does.
    pub fn steered_by(&self, edited: &BTreeSet<String>) -> Option<String> {
        self.all().filter(|(program, ..)| !is_compiler(program)).find_map(|(program, _, job)| {
            let file = job.files.keys().find(|file| edited.contains(*file))?;
            Some(format!("{file}, which {program} reads, has changed"))
        })
    }

    /// Says what the `latest` build has left undone, though it reads one of the `changed` files.
    pub fn left_stale(&self, latest: &Readers, changed: &BTreeSet<String>) -> Option<String> {
        self.all().find_map(|(program, first, job)| {
            let again = latest.jobs.get(program).and_then(|jobs| jobs.get(first));
            let runs = again.map_or(0, |job| job.runs);
            let (file, _) = job.files.iter().find(|it| *it.1 > runs && changed.contains(it.0))?;
            Some(format!(
                "{file} has changed, and the build did not run {program} on {first} again"
            ))
        })
    }

    pub fn add(&mut self, latest: Readers) {
        self.has_own_rules |= latest.has_own_rules;
        for (program, jobs) in latest.jobs {
            let ours = self.jobs.entry(program).or_default();
            for (first, job) in jobs {
                let files = &mut ours.entry(first).or_default().files;
                for (file, runs) in job.files {
                    let most = files.entry(file).or_default();
                    *most = runs.max(*most);
                }
            }
        }
    }
}
