//! Reducing a step's directory to what is kept, and freezing that.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use memchr::memmem::Finder;
use oneknob_format::cohort::tree;
use oneknob_format::error::fail;
use oneknob_format::parallel;
use oneknob_format::records::{Content, Step, TreeEntry};

use crate::cache::search::Search;

pub struct Kept {
    pub files: Vec<TreeEntry>,
    /// A file or a link holds the cohort's absolute path.
    pub embeds_path: bool,
}

/// `locks` are kept whatever the step says.
pub fn keep(step: &Step, locks: &[String], dir: &Path, cohort: &Path) -> Result<Kept> {
    if step.outputs.is_none() && !step.incremental.is_empty() {
        // Without `outputs`, the intermediate files are not kept, unless they are said to be all.
        let intermediate = Paths::new(&step.incremental)?;
        if !intermediate.cover(".".as_ref()) {
            drop_where(dir, |path| intermediate.cover(path.as_ref()))?;
        }
    }
    if let Some(outputs) = &step.outputs {
        let Paths(mut wanted) = Paths::new(outputs)?.with(locks);
        prune(step, dir, Path::new(""), &mut wanted)
            .context("cannot drop what is not an output")?;
        if let Some(missing) = wanted.iter().find(|wanted| !wanted.found) {
            fail!(
                "it made no `{}`",
                missing.text;
                help: "`outputs` start at the step's own directory"
            );
        }
    }
    let needle = Finder::new(cohort.as_os_str().as_encoded_bytes());
    let freeze = |node: &(String, tree::NodeKind)| -> Result<(TreeEntry, bool)> {
        let mut search = Search::new(&needle);
        unlink_from_others(&dir.join(&node.0))
            .with_context(|| format!("cannot copy {}", node.0))?;
        let entry = tree::inspect(dir, node, |bytes| {
            search.feed(bytes);
            Ok(())
        })?;
        if let Content::Link(target) = &entry.is {
            search.feed(target.as_bytes());
        }
        tree::freeze(&dir.join(&entry.path))
            .with_context(|| format!("cannot freeze {}", entry.path))?;
        Ok((entry, search.found))
    };
    let nodes = tree::walk(dir, |path, _| is_scratch(step, path))?;
    let frozen = parallel::map(&nodes, freeze).into_iter().collect::<Result<Vec<_>>>()?;
    let embeds_path = frozen.iter().any(|(_, found)| *found);
    Ok(Kept { files: frozen.into_iter().map(|(entry, _)| entry).collect(), embeds_path })
}

/// Gives a hard link bytes of its own, since its other name may be the user's.
fn unlink_from_others(path: &Path) -> std::io::Result<()> {
    let found = path.symlink_metadata()?;
    if !found.is_file() || found.nlink() == 1 {
        return Ok(());
    }
    let copy = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fs::copy(path, &copy)?;
    copy.as_file().set_modified(found.modified()?)?;
    Ok(copy.persist(path).map(drop)?)
}

pub fn is_scratch(step: &Step, path: impl AsRef<Path>) -> bool {
    step.scratch.iter().any(|scratch| path.as_ref().starts_with(tidy(scratch)))
}

pub fn drop_scratch(step: &Step, dir: &Path) -> Result<()> {
    drop_where(dir, |path| is_scratch(step, path))
}

/// It finds what to remove by a walk, so that no link leads it elsewhere.
fn drop_where(dir: &Path, goes: impl Fn(&str) -> bool) -> Result<()> {
    let mut found = Vec::new();
    tree::walk(dir, |path, _| goes(path).then(|| found.push(dir.join(path))).is_some())?;
    for path in found {
        tree::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

fn tidy(path: &str) -> &str {
    path.trim_start_matches("./").trim_end_matches('/')
}

/// Paths or globs, each with all that lies under it.
struct Paths<'a>(Vec<Wanted<'a>>);

impl<'a> Paths<'a> {
    fn new(written: &'a [String]) -> Result<Paths<'a>> {
        written.iter().map(|path| Wanted::new(path)).collect::<Result<_>>().map(Paths)
    }

    fn with(mut self, plain: &'a [String]) -> Paths<'a> {
        self.0.extend(plain.iter().map(|text| Wanted { text, glob: None, found: true }));
        self
    }

    fn cover(&self, path: &Path) -> bool {
        self.0.iter().any(|wanted| path.ancestors().any(|path| wanted.matches(path)))
    }
}

struct Wanted<'a> {
    text: &'a str,
    /// Absent for a plain path.
    glob: Option<GlobMatcher>,
    found: bool,
}

impl Wanted<'_> {
    fn new(output: &str) -> Result<Wanted<'_>> {
        let text = tidy(output);
        let glob = text
            .contains(['*', '?', '[', '{'])
            .then(|| GlobBuilder::new(text).literal_separator(true).build());
        Ok(Wanted {
            text,
            glob: glob.transpose()?.map(|glob| glob.compile_matcher()),
            found: false,
        })
    }

    fn matches(&self, path: &Path) -> bool {
        self.text == "."
            || path == Path::new(self.text)
            || self.glob.as_ref().is_some_and(|glob| glob.is_match(path))
    }
}

/// Removes all under `dir/inside` that is neither wanted nor scratch. Returns whether any is left.
fn prune(step: &Step, dir: &Path, inside: &Path, wanted: &mut [Wanted]) -> std::io::Result<bool> {
    let mut any_left = false;
    for entry in fs::read_dir(dir.join(inside))? {
        let entry = entry?;
        let path = inside.join(entry.file_name());
        let mut stays = is_scratch(step, &path);
        for wanted in wanted.iter_mut() {
            wanted.found |= wanted.matches(&path);
            stays |= path.ancestors().any(|path| wanted.matches(path));
        }
        if entry.file_type()?.is_dir() && !is_scratch(step, &path) {
            // What cannot be pruned piece by piece, such as a read-only cache, may still go whole.
            stays |= prune(step, dir, &path, wanted).unwrap_or(stays);
        }
        if !stays {
            tree::remove(&entry.path())?;
        }
        any_left |= stays;
    }
    Ok(any_left)
}
