//! Telling which of the packages that a build compiled owe nothing to the project.
//!
//! Such a package is pinned by a lock file or belongs to the standard library, and nothing that was
//! started for it has touched a file of the project's, or even looked for one.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use oneknob_format::cohort::tree::NodeKind;
use oneknob_format::records::Receipt;

use super::supply::Supply;
use super::unit::{self, CARGO_DIRECTORIES, Tool, Unit};
use crate::exec::study::Study;
use crate::exec::toolchains::family;
use crate::relink::Recorder;
use crate::sys::watch::{Package, Reader, Trace};

/// A step that has succeeded, and whose files are still as it left them.
pub struct Build<'a> {
    pub study: &'a Study,
    pub trace: &'a Trace,
    pub receipt: &'a Receipt,
    pub recorder: Option<&'a Recorder>,
}

pub struct ThirdParty<'a> {
    recorder: Option<&'a Recorder>,
    /// Each package, with all that was started for it.
    packages: HashMap<(Tool, &'a str), Vec<&'a Reader>>,
    /// The ids that Go's compiler was told to give their archives.
    go_builds: HashSet<&'a str>,
}

impl<'a> ThirdParty<'a> {
    pub fn of(build: &Build<'a>, supply: &Supply) -> ThirdParty<'a> {
        let mut packages: HashMap<_, Vec<&Reader>> = HashMap::new();
        for reader in &build.trace.readers {
            let package = match &reader.package {
                Some(Package::Cargo(name)) => (Tool::Cargo, name.as_str()),
                Some(Package::Go { path, .. }) => (Tool::Go, path.as_str()),
                None => continue,
            };
            packages.entry(package).or_default().push(reader);
        }
        let (locked, bounds) =
            (locked_crates(build, &supply.dir), Bounds::new(build.study, supply));
        // Its server does the reading, and not in any package's name.
        let has_sccache = build.trace.programs.iter().any(|program| family(program) == "sccache");
        packages.retain(|(tool, name), readers| {
            let is_pinned = match tool {
                Tool::Cargo => locked.contains(*name) && !has_sccache,
                Tool::Go => is_pinned_go(readers, &bounds),
            };
            is_pinned && readers.iter().all(|reader| bounds.hold(reader))
        });
        let readers = packages.values().flatten().filter(|reader| reader.program == "compile");
        let go_builds = readers.filter_map(|reader| {
            let id = arguments(reader).iter().skip_while(|it| *it != "-buildid").nth(1)?;
            id.split('/').next()
        });
        ThirdParty { recorder: build.recorder, go_builds: go_builds.collect(), packages }
    }

    /// Whether a unit, which has these files under `root`, is of such a package.
    pub fn has(&self, unit: &Unit, root: &Path, files: &[(String, NodeKind)]) -> bool {
        if unit.tool == Tool::Go {
            let id = files.last().and_then(|(archive, _)| go_build_id(&root.join(archive)));
            return id.is_some_and(|id| self.go_builds.contains(&*id));
        }
        // A layout needs the record of a link, which only a build that makes the link has.
        let is_linked = |(path, kind): &(String, NodeKind)| {
            *kind == NodeKind::File && self.recorder.is_some_and(|it| it.has_link(&root.join(path)))
        };
        unit::cargo_package(files)
            .is_some_and(|name| self.packages.contains_key(&(Tool::Cargo, name)))
            && !files.iter().any(is_linked)
    }

    /// Those whose reads nothing else checks. Go hashes what its own tools read.
    pub fn readers(&self) -> Vec<&'a Reader> {
        let is_gos = |reader: &Reader| ["asm", "cgo", "compile"].contains(&&*reader.program);
        self.packages.values().flatten().copied().filter(|reader| !is_gos(reader)).collect()
    }
}

/// Where in the cohort the programs of a third-party package may go.
struct Bounds<'a> {
    cohort: &'a Path,
    step: PathBuf,
    /// These hold only what is temporary or compiled. cargo has the loader search its whole root.
    readable: HashSet<PathBuf>,
    /// What is written elsewhere would be missing from a build that reuses the package.
    writable: HashSet<PathBuf>,
}

impl<'a> Bounds<'a> {
    fn new(study: &'a Study, supply: &Supply) -> Bounds<'a> {
        let mut readable = HashSet::from([study.work.clone()]);
        let mut writable = readable.clone();
        for Unit { tool, root, .. } in &supply.asked {
            readable.insert(root.clone());
            if *tool == Tool::Cargo {
                writable.extend(CARGO_DIRECTORIES.map(|dir| root.join(dir)));
            }
        }
        Bounds { cohort: study.cohort.root(), step: supply.dir.clone(), readable, writable }
    }

    fn hold(&self, reader: &Reader) -> bool {
        let is_within = |path: &Path, dirs: &HashSet<PathBuf>| {
            !path.starts_with(self.cohort) || dirs.iter().any(|dir| path.starts_with(dir))
        };
        // Resolving a path tests each directory on the way.
        let is_on_the_way =
            |path: &Path| self.readable.iter().chain([&self.step]).any(|dir| dir.starts_with(path));
        let [mut read, mut written, mut tested] = [&reader.files, &reader.written, &reader.tested]
            .map(|paths| paths.iter().map(|path| without_dots(path)));
        read.all(|path| is_within(&path, &self.readable))
            && written.all(|path| is_within(&path, &self.writable))
            && tested.all(|path| is_within(&path, &self.readable) || is_on_the_way(&path))
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}

/// The names that the step's lock files know only as packages of a registry or of git.
fn locked_crates(build: &Build, dir: &Path) -> HashSet<String> {
    #[derive(serde::Deserialize)]
    struct Lock {
        package: Vec<Locked>,
    }
    #[derive(serde::Deserialize)]
    struct Locked {
        name: String,
        source: Option<String>,
    }
    let paths = build.receipt.locks.keys().filter(|path| path.ends_with("Cargo.lock"));
    let locks = paths.filter_map(|path| toml::from_slice(&fs::read(dir.join(path)).ok()?).ok());
    let (pinned, local): (Vec<_>, Vec<_>) =
        locks.flat_map(|lock: Lock| lock.package).partition(|it| it.source.is_some());
    let names = pinned.into_iter().map(|it| it.name);
    names.filter(|name| local.iter().all(|it| it.name != *name)).collect()
}

fn arguments(reader: &Reader) -> &[String] {
    match &reader.package {
        Some(Package::Go { arguments, .. }) => arguments,
        _ => &[],
    }
}

/// Whether a package is standard, or lies in the module cache, where a directory has a version.
fn is_pinned_go(readers: &[&Reader], bounds: &Bounds) -> bool {
    let is_standard = |reader: &&Reader| {
        reader.program == "compile" && arguments(reader).contains(&"-std".into())
    };
    let files = readers.iter().flat_map(|reader| &reader.files);
    let mut sources = files
        .filter(|path| path.extension().is_some_and(|it| it == "go"))
        .filter(|path| !path.starts_with(bounds.cohort))
        .peekable();
    readers.iter().any(is_standard)
        || sources.peek().is_some() && sources.all(|path| path.to_string_lossy().contains("@v"))
}

/// The first half of the id in the header of an archive of Go's, which stands for its inputs.
fn go_build_id(archive: &Path) -> Option<String> {
    let mut header = Vec::new();
    File::open(archive).ok()?.take(1024).read_to_end(&mut header).ok()?;
    let header = String::from_utf8_lossy(header.strip_prefix(b"!<arch>")?);
    Some(header.split_once("\nbuild id \"")?.1.split_once('/')?.0.to_owned())
}
