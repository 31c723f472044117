//! Recording while a step runs, and adding to its result the links that made what it keeps.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::{to_json, tree};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{Caution, Digest, LINKS, Task, TreeEntry};
use tempfile::TempDir;

use super::binary::{Binary, Linker};
use super::caution;
use super::record::{HiddenDirs, Kept, Link, Seen, Store};
use super::stand_in::{self, CLANG, DIRECTORY, GCC, GO_TOOL, Settings};
use crate::exec::study::Study;
use crate::sys::launcher::Process;

pub struct Recorder {
    /// These two are removed with the recorder.
    _stand_ins: TempDir,
    _links: TempDir,
    store: Store,
}

impl Recorder {
    /// Makes `process` compile with a section for each function, and record its links.
    ///
    /// ccache takes the path of the stand-ins into its keys. So where it is used, `lasting` is a
    /// directory for them that has the same path in every build.
    pub fn start(
        study: &Study,
        step_dir: &Path,
        process: &mut Process,
        lasting: Option<&Path>,
    ) -> Result<Recorder> {
        let in_lasting = lasting.filter(|dir| is_plain_path(dir)).and_then(|dir| {
            tree::remove(&dir.join(DIRECTORY)).ok()?;
            tempfile::Builder::new().prefix(DIRECTORY).rand_bytes(0).tempdir_in(dir).ok()
        });
        let parent = if is_plain_path(&study.work) { &study.work } else { Path::new("/tmp") };
        let stand_ins =
            in_lasting.map_or_else(|| TempDir::with_prefix_in(DIRECTORY, parent), Ok)?;
        let (dir, links) = (stand_ins.path(), TempDir::with_prefix_in("links", &study.work)?);
        let store = Store(links.path().to_owned());
        let settings =
            Settings { store: store.clone(), places: HiddenDirs::of(&study.cohort, step_dir) };
        stand_in::install(dir, &settings).context("cannot install the stand-ins")?;

        let [gcc, clang, go] =
            [GCC, CLANG, GO_TOOL].map(|name| dir.join(name).display().to_string());
        let mut env: BTreeMap<OsString, OsString> = process.env.drain(..).collect();
        if let Some(flags) = saved_go_flags(&env) {
            env.insert("GOFLAGS".into(), flags.into());
        }
        let clang = format!("# ^-ffunction-sections ^-Wno-unused-command-line-argument ^-B{clang}");
        for (name, ours, between) in [
            ("COMPILER_PATH", gcc, ":"),
            ("CCC_OVERRIDE_OPTIONS", clang, " "),
            ("GOFLAGS", format!("-toolexec={go}"), " "),
        ] {
            let theirs = env.remove(OsStr::new(name)).filter(|value| !value.is_empty());
            let parts: Vec<OsString> = [ours.into()].into_iter().chain(theirs).collect();
            env.insert(name.into(), parts.join(between.as_ref()));
        }
        process.env = env.into_iter().collect();
        Ok(Recorder { _stand_ins: stand_ins, _links: links, store })
    }

    /// Whether a file is the output of a link that was recorded, and that did not just serve the build.
    pub fn has_link(&self, file: &Path) -> bool {
        let seen = Binary::open(file).ok().flatten().and_then(|it| self.store.record(it.image()));
        seen.is_some_and(|seen| !matches!(seen, Seen::Tool))
    }

    /// Adds to the step's frozen result the links that made its files, and says which of those
    /// cannot be linked again. The files with the hashes `carried` came from an earlier build, and
    /// only serve this one.
    pub fn finish(
        self,
        study: &Study,
        task: &Task,
        files: &mut Vec<TreeEntry>,
        carried: &HashSet<Digest>,
    ) -> Result<Vec<Caution>> {
        let dir = study.cohort.path(&task.id);
        let result = Store(dir.join(LINKS));
        // The step may have started in a copy of another one's result.
        tree::remove(&result.0)?;
        files.retain(|entry| !tree::is_under(&entry.path, LINKS));
        // A source may hold programs as test data.
        let needs = task.needs.iter().filter_map(|id| study.ledger.task(id));
        let sources: Vec<_> = needs.filter(|need| need.receipt.source.is_some()).collect();
        let given = sources.iter().flat_map(|need| &need.files).filter_map(|it| it.is.blob());
        let given: HashSet<Digest> = given.map(|blob| blob.sha256).collect();
        // Copies of one link's output need a link each if the step gave them different RPATHs.
        let mut kept: BTreeMap<(Digest, String), Kept> = BTreeMap::new();
        let mut troubles = Vec::new();
        for entry in files.iter() {
            let (path, Some(blob)) = (entry.path.clone(), entry.is.blob()) else { continue };
            let Some(binary) = Binary::open(&dir.join(&path))? else { continue };
            let image = binary.image();
            match self.store.record(image) {
                Some(Seen::Tool) => {}
                None if given.contains(&blob.sha256) || carried.contains(&blob.sha256) => {}
                // CMake keeps copies of its probes.
                None if path.split('/').any(|part| part == "CMakeFiles") => {}
                seen => match link_of(&binary, seen) {
                    Ok(link) => {
                        let new = Kept { paths: Vec::new(), link };
                        kept.entry((image, binary.rpath())).or_insert(new).paths.push(path);
                    }
                    Err(why) => troubles.push((path, why)),
                },
            }
        }
        let mut cautions = gather(troubles);
        if kept.is_empty() && cautions.is_empty() {
            cautions.push(caution(error!(
                "it linked no ELF program or shared library that it keeps, so no layout was varied";
                help: "check that the build links what is timed. In a manifest, set `relink` on the step \
                       that does, and list the program in its `outputs`"
            )));
        }
        files.extend(self.keep(kept.into_values().collect(), &result)?);
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(cautions)
    }

    /// Writes these links with their inputs into a step's result, and freezes them.
    fn keep(&self, mut links: Vec<Kept>, result: &Store) -> Result<Vec<TreeEntry>> {
        links.sort_by(|a, b| a.paths.cmp(&b.paths));
        fs::create_dir_all(if links.is_empty() { result.0.clone() } else { result.inputs() })?;
        for file in links.iter().flat_map(|kept| kept.link.files()).collect::<HashSet<_>>() {
            fs::copy(self.store.input(file), result.input(file))?;
        }
        fs::write(result.index(), to_json(&links)?)?;
        let freeze = |TreeEntry { path, is }| {
            tree::freeze(&result.0.join(&path))?;
            Ok(TreeEntry { path: format!("{LINKS}/{path}"), is })
        };
        tree::snapshot(&result.0, |_, _| false)?.into_iter().map(freeze).collect()
    }
}

/// Whether a path can stand in a variable of a compiler's, which cannot hold a space, a colon or a quote.
pub fn is_plain_path(path: &Path) -> bool {
    path.as_os_str().as_bytes().iter().all(|it| it.is_ascii_alphanumeric() || b"/._-+".contains(it))
}

/// What `go env -w GOFLAGS` has saved, which the variable would hide.
fn saved_go_flags(env: &BTreeMap<OsString, OsString>) -> Option<String> {
    let value =
        |name: &str| env.get(OsStr::new(name)).filter(|it| !it.is_empty()).map(PathBuf::from);
    if value("GOFLAGS").is_some() {
        return None;
    }
    let configuration = value("XDG_CONFIG_HOME").or_else(|| Some(value("HOME")?.join(".config")));
    let saved = fs::read_to_string(value("GOENV").or(configuration.map(|dir| dir.join("go/env")))?);
    saved.ok()?.lines().rev().find_map(|line| line.strip_prefix("GOFLAGS=").map(str::to_owned))
}

/// The link that made a kept file, or why there is none to replay.
fn link_of(binary: &Binary, seen: Option<Seen>) -> Result<Link, Error> {
    let (linker, name) = (binary.linker(), binary.linker().name());
    match (seen, linker) {
        (_, Linker::Gold | Linker::Mold | Linker::Wild) => Err(error!(
            "{name} cannot be told where to put each function";
            help: "link with GNU ld or lld for this study, as by -fuse-ld=bfd or -fuse-ld=lld"
        )),
        (Some(Seen::Link(link)), _) if binary.bytes().len() as u64 <= link.bytes => Ok(*link),
        (Some(Seen::Link(_)), _) => Err(error!(
            "something was added to what {name} wrote";
            help: "keep the file as it is linked or stripped, and add to it in a later step"
        )),
        (Some(Seen::Trouble(why)), _) => Err(error!(
            "the link by {name} cannot be recorded: {why}";
            help: "link without that, or take `relink` off the step"
        )),
        (_, Linker::Go) => Err(error!(
            "no link by {name} that made it was seen";
            help: "build it in this step, without -toolexec and without replacing GOFLAGS"
        )),
        _ => Err(error!(
            "no link by {name} that made it was seen";
            help: "link it in this step through gcc or clang, with no path in -fuse-ld and with \
                   COMPILER_PATH and CCC_OVERRIDE_OPTIONS passed on, and change it afterwards only by stripping"
        )),
    }
}

/// One caution for all the files that have one trouble.
fn gather(troubles: Vec<(String, Error)>) -> Vec<Caution> {
    let mut by_reason: BTreeMap<String, (Error, Vec<String>)> = BTreeMap::new();
    for (path, why) in troubles {
        by_reason.entry(why.message.clone()).or_insert((why, Vec::new())).1.push(path);
    }
    by_reason.into_values().map(|(why, paths)| super::not_varied(&paths, why)).collect()
}
