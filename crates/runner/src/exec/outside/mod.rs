//! The record of what commands use beyond their cohort.
//!
//! Watched commands hand their traces to an [`OutsideLog`], whose findings go into the ledger. At the
//! end of the run, [`describe`] looks up who owns each file, for `outside.jsonl`.

mod changes;
mod dpkg;
mod kinds;
mod packages;
pub mod places;
pub mod resolve;

pub use changes::{Change, changes};
pub use kinds::{Installations, copy_owners, describe};

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use oneknob_format::parallel;
use oneknob_format::privacy::files::{is_named_like_credential, looks_like_credential, short_text};
use oneknob_format::privacy::scan::Scanner;
use oneknob_format::privacy::{self, secrets};
use oneknob_format::records::{Command, Digest, Outside, OutsideFile, RunInfo};
use oneknob_harness::programs::{is_machine_code, own_executable};

use super::hashed_files::{HashedFiles, Stamp};
use crate::sys::loader;
use crate::sys::watch::{Reader, Trace};
use packages::Packages;
use resolve::Resolver;

/// A command that walks a whole disk is not followed to its end.
const MOST_PATHS: usize = 200_000;

/// A larger file is seldom read whole, so hashing it could take longer than the run.
const MOST_HASHED_BYTES: u64 = 4 << 30;

/// What a command did with a path, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Tested,
    Written,
    Read,
    Started,
}

pub struct OutsideLog {
    /// Nothing in these is outside: the cohort, this very program, and what it brought into a sandbox.
    own: Vec<PathBuf>,
    /// The git checkout that the cohort lies in.
    checkout: Option<PathBuf>,
    /// What is younger than this, the run has made or changed.
    pub started: SystemTime,
    /// A pack holds nothing private.
    among_packed_tools: bool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Further directories of oneknob's own, such as its cache.
    own: Vec<PathBuf>,
    /// The paths outside that led somewhere, as they were asked for.
    asked: HashMap<PathBuf, Access>,
    /// The same, free of links.
    found: HashMap<PathBuf, Access>,
    links: HashSet<PathBuf>,
    /// What [`read_by_git_alone`] has found.
    of_git: HashSet<PathBuf>,
    gaps: BTreeSet<String>,
    commands: HashSet<Digest>,
    packages: Packages,
    unrecorded: Outside,
}

impl OutsideLog {
    pub fn new(cohort: &Path, info: &RunInfo) -> OutsideLog {
        // The recorded time is cut to whole seconds, and serves a run that was resumed. Packed tools
        // are laid out anew each time, and so are younger than that.
        let recorded =
            humantime::parse_rfc3339(&info.started).ok().map(|it| it + Duration::from_secs(1));
        let now = SystemTime::now();
        let packed = info.among_packed_tools.then(|| places::OWN_IN_SANDBOX.into());
        OutsideLog {
            own: [cohort.to_owned()].into_iter().chain(own_executable()).chain(packed).collect(),
            checkout: super::git_fence::checkout_around(cohort),
            started: recorded.filter(|_| !info.among_packed_tools).map_or(now, |it| it.min(now)),
            among_packed_tools: info.among_packed_tools,
            known: Mutex::default(),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn leave_out(&self, dir: &Path) {
        self.known().own.push(dir.to_owned());
    }

    /// Whether this command of the plan was never asked about before.
    pub fn is_first_start(&self, command: &Command) -> bool {
        self.known().commands.insert(Digest::of(format!("{command:?}")))
    }

    /// Says why the record may not be whole.
    pub fn note_gap(&self, why: &str) {
        let mut known = self.known();
        if known.gaps.insert(why.to_owned()) {
            known.unrecorded.gaps.insert(why.to_owned());
        }
    }

    /// Notes what the commands of a `step`, or else of a visit or a check, were seen to use.
    pub fn note_trace(&self, trace: &Trace, step: Option<&str>, hashes: &HashedFiles) {
        if trace.has_gaps {
            self.note_gap("some calls of a command could not be seen");
        }
        // Build tools have git look at the checkout above them, only to stamp a version.
        let checkout = self.checkout.as_deref().filter(|_| step.is_some());
        let is_for_stamp = |reader: &Reader, path: &Path| {
            let inner = checkout.and_then(|checkout| path.strip_prefix(checkout).ok());
            inner.is_some_and(|inner| {
                reader.only_describes_repository() || inner == Path::new(".git")
            })
        };
        let used = trace.readers.iter().flat_map(|reader| {
            let lists = [
                (&reader.files, Access::Read),
                (&reader.written, Access::Written),
                (&reader.tested, Access::Tested),
            ];
            let all =
                lists.into_iter().flat_map(|(paths, how)| paths.iter().map(move |it| (&**it, how)));
            all.filter(|(path, _)| !is_for_stamp(reader, path))
        });
        let started = trace.programs.iter().map(|path| (&**path, Access::Started));
        self.known().of_git.extend(read_by_git_alone(trace));
        self.note(started.chain(used), step, hashes);
    }

    /// Notes paths that are absolute, and need not exist.
    pub fn note<'p>(
        &self,
        used: impl IntoIterator<Item = (&'p Path, Access)>,
        step: Option<&str>,
        hashes: &HashedFiles,
    ) {
        let mut asked: HashMap<&Path, Access> = HashMap::new();
        for (path, access) in used {
            asked.entry(path).and_modify(|most| *most = access.max(*most)).or_insert(access);
        }
        count_modules_as_read(&mut asked);
        let (read, is_full) = {
            let mut known = self.known();
            let read = self.sift(&mut known, asked);
            (read, known.found.len() >= MOST_PATHS)
        };
        if is_full {
            self.note_gap(&format!("the commands used more than {MOST_PATHS} paths"));
        }
        if !read.is_empty() {
            let scanner = Scanner::of_known();
            let files = parallel::map(&read, |(path, file)| {
                // The system's packages are looked up only at the end, and a pack checks the rest.
                let is_public = self.among_packed_tools
                    || file.package.is_some()
                    || places::is_of_system(path)
                    || places::is_in_store(path);
                let private =
                    !is_public && (file.private || is_private(path, file.bytes, scanner.as_ref()));
                if private {
                    learn_secrets_in(path);
                }
                let is_hashed = !private && file.bytes <= MOST_HASHED_BYTES;
                let sha256 = is_hashed.then(|| hashes.look(path, None).sha256).flatten();
                OutsideFile { sha256, private, step: step.map(str::to_owned), ..file.clone() }
            });
            self.known().unrecorded.files.extend(files);
        }
    }

    /// Records the links and the paths that only had to be there, and returns the new files that were read.
    fn sift(
        &self,
        known: &mut Known,
        asked: HashMap<&Path, Access>,
    ) -> Vec<(PathBuf, OutsideFile)> {
        let own = Vec::from_iter(self.own.iter().chain(&known.own).cloned());
        let is_own = |path: &Path| {
            own.iter().any(|dir| path.starts_with(dir)) || places::is_among_stand_ins(path)
        };
        let (mut resolver, mut read) = (Resolver::knowing(&self.own[0]), Vec::new());
        let is_new = |(path, access): &(&Path, Access)| known.asked.get(*path) < Some(access);
        let mut queue =
            Vec::from_iter(asked.into_iter().filter(is_new).map(|(it, how)| (it.to_owned(), how)));
        let mut started = HashSet::new();
        while let Some((asked, access)) = queue.pop().filter(|_| known.found.len() < MOST_PATHS) {
            let Some(path) = resolver.real(&asked) else { continue };
            // The kernel opens a program's interpreter by itself, where no watch sees it.
            if access == Access::Started && started.insert(path.clone()) {
                queue.extend(
                    loader::started_with(&path)
                        .filter(|it| it.is_absolute())
                        .map(|it| (it, Access::Started)),
                );
            }
            let private = is_named_like_credential(&asked)
                || known.of_git.contains(&asked) && !is_machine_code(&path);
            if !is_own(&asked) {
                known.asked.entry(asked).and_modify(|it| *it = access.max(*it)).or_insert(access);
            }
            let Some(found) = (!is_own(&path)).then(|| path.metadata().ok()).flatten() else {
                continue;
            };
            let is_input =
                || Stamp::of(&found).changed() < self.started || places::is_in_package_store(&path);
            let (path, access) = match access {
                _ if !found.is_file() && !found.is_dir() => continue,
                _ if found.is_dir() => (path, Access::Tested),
                Access::Tested => (path, Access::Tested),
                Access::Written if !is_input() => {
                    (path.parent().unwrap_or(&path).into(), Access::Tested)
                }
                _ => (path, Access::Read),
            };
            if known.found.get(&path) >= Some(&access) {
                continue;
            }
            known.found.insert(path.clone(), access);
            let Some(name) = recorded(&path) else {
                known.unrecorded.gaps.insert("a path is not UTF-8".to_owned());
                continue;
            };
            if access == Access::Tested {
                known.unrecorded.present.insert(name);
                continue;
            }
            let (package, version) = known.packages.of(&path).unzip();
            let version = version.flatten();
            read.push((
                path,
                OutsideFile {
                    path: name,
                    bytes: found.len(),
                    package,
                    version,
                    private,
                    ..OutsideFile::default()
                },
            ));
        }
        for dir in resolver.left_again.into_iter().filter(|dir| !is_own(dir)) {
            if known.found.insert(dir.clone(), Access::Tested).is_none() {
                known.unrecorded.present.extend(recorded(&dir));
            }
        }
        for (link, target) in resolver.links.into_iter().filter(|(link, _)| !is_own(link)) {
            if known.links.insert(link.clone()) {
                known.unrecorded.links.extend(recorded(&link).zip(recorded(&target)));
            }
        }
        read
    }

    pub(super) fn take_new(&self) -> Option<Box<Outside>> {
        let unrecorded = &mut self.known().unrecorded;
        (*unrecorded != Outside::default()).then(|| std::mem::take(unrecorded).into())
    }
}

/// Python only asks for the time of a module whose bytecode it has read.
fn count_modules_as_read(asked: &mut HashMap<&Path, Access>) {
    let read = asked.iter().filter(|(_, access)| **access >= Access::Read);
    for module in Vec::from_iter(read.filter_map(|(path, _)| places::module_of_bytecode(path))) {
        // Each ending of the path, since the bytecode may lie under a prefix.
        for skipped in 0..module.iter().count() {
            let path = Path::new("/").join(PathBuf::from_iter(module.iter().skip(skipped)));
            if let Some(access) = asked.get_mut(&*path) {
                *access = Access::Read.max(*access);
            }
        }
    }
}

/// To name a version, git reads a repository's whole history, its edited files, and the user's settings.
fn read_by_git_alone(trace: &Trace) -> Vec<PathBuf> {
    let (gits, others): (Vec<_>, Vec<_>) = trace.readers.iter().partition(|it| it.program == "git");
    let mut files =
        HashSet::<&Path>::from_iter(gits.iter().flat_map(|it| &it.files).map(|it| &**it));
    for path in others.iter().filter(|_| !gits.is_empty()).flat_map(|reader| &reader.files) {
        files.remove(&**path);
    }
    files.into_iter().map(Path::to_owned).collect()
}

/// A command that has read such a file may print its values, or build them into a program.
pub fn learn_secrets_in(private: &Path) {
    if looks_like_credential(Path::new("/"), &private.to_string_lossy()) {
        secrets::learn_credentials(&short_text(private).unwrap_or_default());
    }
}

/// A path as records have it.
fn recorded(path: &Path) -> Option<String> {
    path.to_str().map(|path| privacy::mask(&secrets::conceal(path)))
}

/// Whether a file looks like a credential, or holds one of the scanner's secrets.
pub fn is_private(path: &Path, bytes: u64, scanner: Option<&Scanner>) -> bool {
    let holds_secret = |scanner: &Scanner| {
        File::open(path).is_ok_and(|file| scanner.find(file).is_ok_and(|found| found.is_some()))
    };
    // C++'s headers have no extension, like settings, and names like `stop_token`.
    let is_header = path.iter().any(|part| part == "include") && !is_named_like_credential(path);
    !is_header && looks_like_credential(Path::new("/"), &path.to_string_lossy())
        || places::is_for_root_alone(path)
        || path.iter().any(|part| part == ".git")
        || bytes <= MOST_HASHED_BYTES && scanner.is_some_and(holds_secret)
}
