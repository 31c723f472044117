//! Recording while a step runs, and adding to its result the links that made what it keeps.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::binary::{Binary, Linker};
use super::caution;
use super::record::{Kept, Link, Places, Seen, Store};
use super::stand_in::{self, CLANG, DIRECTORY, GCC, GO_TOOL, Settings};
use crate::cohort::format::{Caution, LINKS, Task, TreeEntry};
use crate::cohort::{Digest, to_json, tree};
use crate::error::{Error, error};
use crate::exec::study::Study;
use crate::sorting::Sorting;
use crate::sys::launcher::Process;

pub struct Recorder {
    /// Removed with the recorder.
    _stand_ins: TempDir,
    store: Store,
    is_warm: bool,
}

impl Recorder {
    /// Makes `process` compile with a section for each function, and record its links.
    ///
    /// An incremental build skips a link whose output is fresh. For such a build, `warm` is a
    /// directory that lasts as long as those outputs do, and holds their records.
    pub fn start(
        study: &Study,
        step_dir: &Path,
        process: &mut Process,
        warm: Option<&Path>,
    ) -> Result<Recorder> {
        // The variables below cannot hold a path with a space, a colon or a quote.
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
        let is_plain = |path: &&Path| path.as_os_str().as_bytes().iter().all(is_plain);
        // Build scripts run again when those variables change, so a warm build keeps one path.
        let stand_ins = match warm.and_then(Path::parent).filter(is_plain) {
            Some(lasting) => {
                tree::remove(&lasting.join(DIRECTORY))?;
                tempfile::Builder::new().prefix(DIRECTORY).rand_bytes(0).tempdir_in(lasting)?
            }
            None => {
                let parent = Some(&*study.work).filter(is_plain).unwrap_or(Path::new("/tmp"));
                TempDir::with_prefix_in(DIRECTORY, parent)?
            }
        };
        let dir = stand_ins.path();
        let own = study.work.join(dir.file_name().unwrap_or_default()).join("links");
        let store = Store(warm.map_or(own, Path::to_owned));
        let settings =
            Settings { store: store.clone(), places: Places::of(&study.cohort, step_dir) };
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
        // It would hand out objects that were compiled with no such sections.
        env.insert("CCACHE_DISABLE".into(), "1".into());
        process.env = env.into_iter().collect();
        Ok(Recorder { _stand_ins: stand_ins, store, is_warm: warm.is_some() })
    }

    /// Adds to the step's frozen result the links that made its files, and says which of those
    /// cannot be linked again.
    pub fn finish(
        self,
        study: &Study,
        task: &Task,
        files: &mut Vec<TreeEntry>,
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
            match self.store.record(image).map(|record| record.seen) {
                Some(Seen::Tool) => {}
                None if given.contains(&blob.sha256) => {}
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
        if self.is_warm {
            self.trim(|image| kept.keys().any(|(it, _)| *it == image))?;
        }
        let mut cautions = gather(troubles);
        if kept.is_empty() && cautions.is_empty() {
            cautions.push(caution(error!(
                "it linked no ELF program or shared library that it keeps, so no layout was varied";
                help: "set `relink` on the step that links what is timed, and list that in its `outputs`"
            )));
        }
        files.extend(self.keep(kept.into_values().collect(), &result)?);
        files.order_by(|a, b| a.path.cmp(&b.path));
        Ok(cautions)
    }

    /// Writes these links with their inputs into a step's result, and freezes them.
    fn keep(&self, mut links: Vec<Kept>, result: &Store) -> Result<Vec<TreeEntry>> {
        links.order_by(|a, b| a.paths.cmp(&b.paths));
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

    /// Drops from a lasting store all but the records that a later build may still need.
    fn trim(&self, is_kept: impl Fn(Digest) -> bool) -> Result<()> {
        let mut needed = HashSet::new();
        for (path, image) in listing(&self.store.records()) {
            let is_current = |output: &Path| {
                Binary::open(output).ok().flatten().map(|binary| binary.image()) == image
            };
            match image.and_then(|image| Some((is_kept(image), self.store.record(image)?))) {
                Some((is_kept, record)) if is_kept || is_current(&record.output) => {
                    if let Seen::Link(link) = record.seen {
                        needed.extend(link.files().map(Some));
                    }
                }
                _ => tree::remove(&path)?,
            }
        }
        let mut stale = listing(&self.store.inputs()).filter(|(_, file)| !needed.contains(file));
        Ok(stale.try_for_each(|(path, _)| tree::remove(&path))?)
    }
}

/// The files of a directory, each with the hash that its name is.
fn listing(dir: &Path) -> impl Iterator<Item = (PathBuf, Option<Digest>)> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| (entry.path(), entry.file_name().to_string_lossy().parse().ok()))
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
