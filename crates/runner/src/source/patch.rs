//! Applying a source's patches, the same way on every machine.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::{error, fail};
use oneknob_format::privacy;
use oneknob_format::records::{Digest, Patch, TreeEntry};

use super::{Exported, SourceDirs, child, git};
use crate::sys::disk;

/// These outrank the source's own `.gitattributes`, which would have git convert what it patches.
const NO_CONVERSIONS: &str = "* -text -eol -ident -filter -working-tree-encoding\n";

/// The patch of changes that cancel out. Any other that changes nothing is taken for a mistake.
pub const NO_CHANGE: &[u8] = b"These changes cancel out.\n";

pub fn apply_all(
    places: &SourceDirs,
    patches: &[String],
    dest: &Path,
    exported: &mut Exported,
) -> Result<()> {
    for written in patches {
        let bytes = fs::read(places.locate(written)).map_err(|error| {
            error!(
                "cannot read the patch {written}: {error}";
                help: "its path starts at the manifest"
            )
        })?;
        if bytes != NO_CHANGE {
            Patcher::new(places, dest, hash_of(&bytes))?.apply(written, &bytes)?;
        }
        let after = tree::snapshot(dest, |_, _| false)?;
        let differences = tree::differences(&exported.files, &after);
        let changed: Vec<String> = differences.iter().map(|(path, _)| (*path).to_owned()).collect();
        if changed.is_empty() && bytes != NO_CHANGE {
            fail!("the patch {written} changes nothing"; help: "take it out of `patches`");
        }
        let mut rewritten = after.iter().filter(|entry| changed.binary_search(&entry.path).is_ok());
        rewritten.try_for_each(|entry| tree::freeze(&dest.join(&entry.path)))?;
        let path = privacy::mask(written);
        exported.pinned.patches.push(Patch { path, sha256: Digest::of(&bytes), changed });
        let time = |entry: &TreeEntry| {
            let before = exported.files.binary_search_by(|other| other.path.cmp(&entry.path));
            before.map_or(0, |index| exported.times[index])
        };
        exported.times = after.iter().map(time).collect();
        exported.files = after;
    }
    Ok(())
}

/// A binary patch names its files by their objects, which git works out with the repository's hash.
fn hash_of(patch: &[u8]) -> git::Hash {
    let names = patch.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"index "));
    let mut lengths = names.map(|names| names.iter().take_while(|c| c.is_ascii_hexdigit()).count());
    if lengths.any(|length| length > 40) { git::Hash::Sha256 } else { git::Hash::Sha1 }
}

/// `git apply`, with an empty repository of its own. Left to find one, git would take any that the
/// cohort lies in, skip every file as outside the current directory, and report success.
struct Patcher {
    repository: PathBuf,
    tree: PathBuf,
}

impl Patcher {
    fn new(places: &SourceDirs, tree: &Path, hash: git::Hash) -> Result<Patcher> {
        let repository = git::init_bare(places, hash)?;
        fs::create_dir_all(repository.join("info"))?;
        fs::write(repository.join("info/attributes"), NO_CONVERSIONS)?;
        Ok(Patcher { repository, tree: tree.canonicalize()? })
    }

    fn apply(&self, name: &str, patch: &[u8]) -> Result<()> {
        // git reads a copy, so that what it applies is what was hashed.
        let copy = self.repository.join("patch");
        fs::write(&copy, patch).context("cannot copy a patch")?;
        let mut git = git::command(&self.tree);
        git.env("GIT_DIR", &self.repository).env("GIT_WORK_TREE", &self.tree);
        git.args(["apply", "--whitespace=nowarn", "--no-ignore-whitespace"]).arg(&copy);
        match child::output(&mut git) {
            Err(error) if !disk::lacks_room(&error) => fail!(
                "the patch {name} does not apply: {error:#}";
                help: "make it with `git diff --relative` at the top of the source, or with \
                 `diff -ru a b`"
            ),
            applied => applied.map(drop),
        }
    }
}
