//! The directory of one layout: the step's files, with its programs and libraries linked anew.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result};
use memchr::memmem;
use oneknob_format::cohort::stays_inside;
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{
    Blob, Caution, Content, Digest, Finished, LINKS, Relinked, Step, TaskId, TreeEntry, Varied,
};

use super::binary::Binary;
use super::record::{HiddenDirs, Kept, Store};
use super::replay::{Proof, Replayer};
use super::{caution, not_varied};
use crate::exec::command_runner::CommandRunner;
use crate::exec::study::Study;

pub struct Request<'a> {
    /// The id of the layout, whose directory is empty.
    pub id: &'a TaskId,
    pub seed: u64,
    pub step: &'a Step,
    /// The step's own result.
    pub built: &'a Finished,
    /// For this step and each relinked one that it needs: its id, and that of its layout in this
    /// replica. The two are equally long.
    pub siblings: Vec<(&'a TaskId, &'a TaskId)>,
}

pub struct Made {
    pub files: Vec<TreeEntry>,
    pub relinked: Relinked,
    pub cautions: Vec<Caution>,
    pub tools: BTreeMap<String, Digest>,
}

/// What all layouts of one step have in common.
struct Groundwork {
    links: Vec<(Kept, Result<Proof, Error>)>,
    /// The programs and texts that name the directory of the step or of a sibling.
    pointing: HashSet<String>,
}

pub fn make(study: &Study, runner: &mut CommandRunner, request: &Request) -> Result<Made> {
    let from = study.cohort.path(&request.built.receipt.id);
    let (store, places) = (Store(from.join(LINKS)), HiddenDirs::of(&study.cohort, &from));
    let mut replayer =
        Replayer { study, runner, step: request.step, store, places, tools: BTreeMap::new() };
    let groundwork = once_for(&from, || lay_groundwork(&mut replayer, &from, request))?;
    let files = request.built.files.iter().filter(|entry| !tree::is_under(&entry.path, LINKS));
    let mut dir = Directory {
        from,
        to: study.cohort.path(request.id),
        siblings: &request.siblings,
        unplaced: files.map(|entry| (entry.path.as_str(), &entry.is)).collect(),
        files: Vec::new(),
    };
    let (mut relinked, mut cautions) = (Relinked::default(), Vec::new());
    for (Kept { paths, link }, proof) in &groundwork.links {
        let attempt = match proof {
            Ok(proof) => replayer.vary(link, proof, request.seed)?.map(|made| (proof, made)),
            Err(why) => Err(why.clone()),
        };
        match attempt {
            Ok((proof, (binary, varied))) => {
                dir.write(paths, binary.into_bytes())?;
                let named = |path: &String| Varied { path: path.clone(), ..varied.clone() };
                relinked.varied.extend(paths.iter().map(named));
                if proof.code.lumped_bytes * 2 > proof.code.own_bytes {
                    cautions.push(mostly_lumped(&paths[0]));
                }
            }
            Err(why) => {
                let why = why.map(|text| study.surroundings.impersonal(text));
                cautions.push(not_varied(paths, why));
            }
        }
    }
    relinked.varied.sort_by(|a, b| a.path.cmp(&b.path));
    relinked.repointed = dir.place_the_rest(&groundwork.pointing)?;
    dir.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(Made { files: dir.files, relinked, cautions, tools: replayer.tools.into_iter().collect() })
}

fn mostly_lumped(path: &str) -> Caution {
    caution(error!(
        "most of the code of {path} has no section for each function, and moved only as a whole";
        help: "compile it in this step and with no compiler cache, or with -ffunction-sections"
    ))
}

/// The first layout of a step does the work, while the others wait for it.
fn once_for(dir: &Path, work: impl FnOnce() -> Result<Groundwork>) -> Result<Arc<Groundwork>> {
    type Slot = Arc<Mutex<Option<Arc<Groundwork>>>>;
    static SLOTS: LazyLock<Mutex<HashMap<PathBuf, Slot>>> = LazyLock::new(Mutex::default);
    let mut slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
    let slot = slots.entry(dir.to_owned()).or_default().clone();
    drop(slots);
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    let groundwork = slot.take().map_or_else(|| work().map(Arc::new), Ok)?;
    Ok(slot.insert(groundwork).clone())
}

fn lay_groundwork(replayer: &mut Replayer, from: &Path, request: &Request) -> Result<Groundwork> {
    let index = fs::read(replayer.store.index()).context("the step has no record of its links")?;
    let mut links = Vec::new();
    for kept in serde_json::from_slice::<Vec<Kept>>(&index)? {
        let path = kept.paths.first().filter(|path| stays_inside(path));
        let binary = path.map(|path| Binary::open(&from.join(path))).transpose()?.flatten();
        let proof = replayer.prove(&kept.link, binary.context("a link names no kept program")?)?;
        links.push((kept, proof));
    }
    let mut pointing = HashSet::new();
    let files = request.built.files.iter().filter(|_| request.built.receipt.embeds_path);
    for entry in files.filter(|it| it.is.blob().is_some() && !tree::is_under(&it.path, LINKS)) {
        let bytes = fs::read(from.join(&entry.path))?;
        // Other formats may hold checksums of what they name.
        let is_editable = bytes.starts_with(&object::elf::ELFMAG) || !bytes.contains(&0);
        let is_named = |(id, _): &(&TaskId, &TaskId)| memmem::find(&bytes, id.as_bytes()).is_some();
        if is_editable && request.siblings.iter().any(is_named) {
            pointing.insert(entry.path.clone());
        }
    }
    Ok(Groundwork { links, pointing })
}

struct Directory<'a> {
    from: PathBuf,
    to: PathBuf,
    siblings: &'a [(&'a TaskId, &'a TaskId)],
    unplaced: BTreeMap<&'a str, &'a Content>,
    files: Vec<TreeEntry>,
}

impl Directory<'_> {
    /// Makes an absolute RPATH, a wrapper script or a link lead to this replica's files.
    fn repoint(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for (step, layout) in self.siblings {
            let starts: Vec<usize> = memmem::find_iter(&bytes, step.as_bytes()).collect();
            for start in starts {
                bytes.splice(start..start + step.len(), layout.bytes());
            }
        }
        bytes
    }

    fn target(&self, path: &str) -> Result<PathBuf> {
        let target = self.to.join(path);
        fs::create_dir_all(target.parent().unwrap_or(&self.to))?;
        Ok(target)
    }

    /// Puts these bytes in place of the step's files at `paths`, with their modes and times.
    fn write(&mut self, paths: &[String], bytes: Vec<u8>) -> Result<()> {
        let bytes = self.repoint(bytes);
        let blob = Blob { sha256: Digest::of(&bytes), bytes: bytes.len() as u64 };
        for path in paths {
            let was = self.unplaced.remove(path.as_str()).context("a link names no kept file")?;
            let executable = matches!(was, Content::Executable(_));
            let mut options = OpenOptions::new();
            options.write(true).create_new(true).mode(Access::Frozen.mode(executable));
            let mut file = options.open(self.target(path)?)?;
            file.write_all(&bytes)?;
            file.set_modified(self.from.join(path).metadata()?.modified()?)?;
            let is = if executable { Content::Executable(blob) } else { Content::File(blob) };
            self.files.push(TreeEntry { path: path.clone(), is });
        }
        Ok(())
    }

    /// Shares with the step all that was not linked anew, and returns the paths that had to differ.
    fn place_the_rest(&mut self, pointing: &HashSet<String>) -> Result<Vec<String>> {
        let mut repointed = Vec::new();
        for (path, was) in self.unplaced.clone() {
            let (original, target) = (self.from.join(path), self.target(path)?);
            let mut is = was.clone();
            match &mut is {
                Content::EmptyDirectory => fs::create_dir_all(&target)?,
                Content::Link(text) => {
                    *text = String::from_utf8(self.repoint(text.clone().into_bytes()))?;
                    symlink(text, &target)?;
                }
                _ if pointing.contains(path) => {
                    self.write(&[path.to_owned()], fs::read(&original)?)?;
                    repointed.push(path.to_owned());
                    continue;
                }
                // Not a symbolic link, through which `$ORIGIN` would be the step's own directory.
                _ => fs::hard_link(&original, &target)
                    .or_else(|_| fs::copy(&original, &target).map(drop))
                    .with_context(|| format!("cannot copy {path}"))?,
            }
            repointed.extend((is != *was).then(|| path.to_owned()));
            self.files.push(TreeEntry { path: path.to_owned(), is });
        }
        Ok(repointed)
    }
}
