//! The files in which cargo or Go keeps one compilation of one package, and finds it by a hash.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, NodeKind};

/// The directories of cargo's under `target/release` or its like.
pub const CARGO_DIRECTORIES: [&str; 3] = [FINGERPRINTS, "build", "deps"];
const FINGERPRINTS: &str = ".fingerprint";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Tool {
    Cargo,
    Go,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unit {
    pub tool: Tool,
    /// cargo's directory for a profile, or Go's cache.
    pub root: PathBuf,
    pub hash: String,
}

fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The hash in `serde-0123456789abcdef` or `libserde-0123456789abcdef.rlib`.
fn cargo_hash(name: &str) -> Option<&str> {
    let (_, hash) = name.split('.').next()?.rsplit_once('-')?;
    is_hash(hash, 16).then_some(hash)
}

impl Unit {
    /// The unit that a path is part of, whether or not it exists.
    pub fn of(path: &Path) -> Option<Unit> {
        path.ancestors().find_map(|part| {
            let (name, dir) = (part.file_name()?.to_str()?, part.parent()?);
            let unit = |tool, hash: &str| {
                Some(Unit { tool, root: dir.parent()?.to_owned(), hash: hash.to_owned() })
            };
            match name.strip_suffix("-a").filter(|hash| is_hash(hash, 64)) {
                Some(hash) if dir.ends_with(&hash[..2]) => unit(Tool::Go, hash),
                _ if CARGO_DIRECTORIES.iter().any(|it| dir.ends_with(it)) => {
                    unit(Tool::Cargo, cargo_hash(name)?)
                }
                _ => None,
            }
        })
    }

    /// Its files under `root`, which is where its own root lies now. For Go, the archive is the last.
    pub fn files(&self, root: &Path) -> Result<Vec<(String, NodeKind)>> {
        if self.tool == Tool::Go {
            let place = |hash: &str, ending| Some(format!("{}/{hash}-{ending}", hash.get(..2)?));
            let entry = place(&self.hash, 'a').context("it has no hash")?;
            // Its words are a version, its own hash, its output's, a size and a time.
            let words = fs::read_to_string(root.join(&entry))?;
            let output = words.split(' ').nth(2).filter(|hash| is_hash(hash, 64));
            let output = output.and_then(|hash| place(hash, 'd')).context("it has no output")?;
            return Ok(vec![(entry, NodeKind::File), (output, NodeKind::File)]);
        }
        let is_foreign = |path: &str| match path.split('/').collect::<Vec<_>>()[..] {
            [dir] => !CARGO_DIRECTORIES.contains(&dir),
            [_, name] => cargo_hash(name) != Some(&self.hash),
            _ => false,
        };
        let mut nodes = tree::walk(root, |path, _| is_foreign(path))?;
        nodes.retain(|(path, _)| path.contains('/'));
        Ok(nodes)
    }
}

/// The package that the files of one of cargo's units are of.
pub fn cargo_package(files: &[(String, NodeKind)]) -> Option<&str> {
    files.iter().find_map(|(path, _)| {
        let name = path.strip_prefix(FINGERPRINTS)?.split('/').nth(1)?;
        Some(name.rsplit_once('-')?.0)
    })
}
