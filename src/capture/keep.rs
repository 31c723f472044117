//! Reducing a step's directory to what is kept, and freezing that.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use memchr::memmem::Finder;

use crate::cohort::format::{Content, Step, TreeEntry};
use crate::cohort::tree;
use crate::error::fail;
use crate::parallel;

pub struct Kept {
    pub files: Vec<TreeEntry>,
    /// A file or a link holds the cohort's absolute path.
    pub embeds_path: bool,
}

pub fn keep(step: &Step, dir: &Path, cohort: &Path) -> Result<Kept> {
    if let Some(outputs) = &step.outputs {
        let mut wanted =
            outputs.iter().map(|output| Wanted::new(output)).collect::<Result<Vec<_>>>()?;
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
        let mut search = Search { needle: &needle, seam: Vec::new(), found: false };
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

pub fn is_scratch(step: &Step, path: impl AsRef<Path>) -> bool {
    step.scratch.iter().any(|scratch| path.as_ref().starts_with(tidy(scratch)))
}

/// Removes a step's scratch paths. It finds them by a walk, so that no link leads it elsewhere.
pub fn drop_scratch(step: &Step, dir: &Path) -> Result<()> {
    let mut found = Vec::new();
    tree::walk(dir, |path, _| {
        is_scratch(step, path).then(|| found.push(dir.join(path))).is_some()
    })?;
    for path in found {
        tree::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

fn tidy(path: &str) -> &str {
    path.trim_start_matches("./").trim_end_matches('/')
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

/// Looks for a needle in a stream, across the seams between its pieces too.
struct Search<'a> {
    needle: &'a Finder<'a>,
    seam: Vec<u8>,
    found: bool,
}

impl Search<'_> {
    fn feed(&mut self, piece: &[u8]) {
        let reach = self.needle.needle().len();
        self.seam.extend_from_slice(&piece[..piece.len().min(reach)]);
        self.found =
            self.found || self.needle.find(&self.seam).or(self.needle.find(piece)).is_some();
        if piece.len() > reach {
            self.seam = piece[piece.len() - reach..].to_vec();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_needle_is_found_wherever_the_stream_is_cut() {
        let needle = Finder::new("/a/path");
        for size in 1..30 {
            for (text, expected) in [("some text /a/path and more", true), ("/a/pa text th", false)]
            {
                let mut search = Search { needle: &needle, seam: Vec::new(), found: false };
                text.as_bytes().chunks(size).for_each(|piece| search.feed(piece));
                assert_eq!(search.found, expected, "{text} in pieces of {size}");
            }
        }
    }
}
