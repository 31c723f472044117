//! Dependencies that lie beside the repository, as with `replace m => ../m` or `path = "../m"`.
//!
//! From a side's copy such a path leads nowhere. So the dependency becomes a source that all sides
//! share, and the copy names that while it is built.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::records::SELF;
use oneknob_harness::Toolchain;
use oneknob_runner::source::WORKTREE;
use oneknob_study::manifest::{Manifest, Put, Source, Tool};
use regex::{Captures, Regex};

use crate::project::Project;
use crate::project::command::quoted;
use crate::project::study::path_source;

/// A relative path upwards, in cargo's quotes or after Go's arrow.
static UPWARDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(\bpath\s*=\s*["']|=>\s*"?)(\.\./[^"'\s]*)"#).expect("a fixed pattern")
});

impl Project {
    /// The lines that go before a build, and those that go after it.
    pub(super) fn lend_neighbours(
        &self,
        manifest: &mut Manifest,
        commits: &[String],
    ) -> [Vec<String>; 2] {
        let (mut before, mut after, mut lent) = (Vec::new(), Vec::new(), Vec::new());
        let lists_dependencies = |path: &&String| match path.rsplit('/').next() {
            Some("Cargo.toml") => self.may_build_with(Toolchain::Cargo),
            Some("go.mod") => self.may_build_with(Toolchain::Go),
            _ => false,
        };
        for file in self.checkout.files.iter().filter(lists_dependencies) {
            let own = quoted(&format!("./{file}"));
            // The first side may name another directory than the checkout does.
            let texts = [WORKTREE, &commits[0]].map(|commit| self.checkout.text_at(commit, file));
            let code = texts.iter().flatten().flat_map(|text| text.lines());
            let code = code.filter(|line| !line.trim_start().starts_with(['#', '/']));
            let paths = code.flat_map(|line| UPWARDS.captures_iter(line).flat_map(|it| it.get(2)));
            let paths = BTreeSet::from_iter(paths.map(|path| path.as_str()));
            let count = before.len();
            for path in paths {
                let Some((root, inner)) = self.neighbour(file, path) else { continue };
                let number = lent.iter().position(|it| *it == root).unwrap_or(lent.len()) + 1;
                if number > lent.len() {
                    manifest.sources.put(format!("beside{number}"), source_of(&root));
                    lent.push(root);
                }
                let (from, inner) = (quoted(path), quoted(&format!("/{}", inner.display())));
                before.push(format!(
                    "[ ! -e {own} ] || {{{{tool.oneknob}}}} harness repoint {own} {from} {{{{source.beside{number}}}}}{inner}"
                ));
            }
            after
                .extend((before.len() > count).then(|| {
                    format!("[ ! -e {own} ] || cat {{{{source.project}}}}/{own} > {own}")
                }));
        }
        if !lent.is_empty() {
            manifest.tools.put("oneknob", Tool::at(SELF));
        }
        [before, after]
    }

    /// Where a path in `file` leads to a package outside the checkout: the top of that one's own
    /// checkout, or else its directory, and the way down from there.
    fn neighbour(&self, file: &str, path: &str) -> Option<(PathBuf, PathBuf)> {
        let (top, file) = (self.checkout.top().canonicalize().ok()?, self.checkout.path(file));
        let dir = file.parent()?.join(path).canonicalize().ok()?;
        let is_package = dir.join(file.file_name()?).is_file();
        if !is_package || dir.starts_with(&top) || top.starts_with(&dir) {
            return None;
        }
        let mut own = dir.ancestors().take_while(|it| !top.starts_with(it));
        let root = own.find(|it| it.join(".git").exists()).unwrap_or(&dir);
        Some((root.to_owned(), dir.strip_prefix(root).ok()?.to_owned()))
    }
}

/// Of a checkout, what git ignores is left out.
fn source_of(dir: &Path) -> Source {
    let plain = path_source(dir);
    match dir.join(".git").exists() {
        true => Source { git: plain.path, rev: Some(WORKTREE.into()), ..Source::default() },
        false => plain,
    }
}

/// Makes a `Cargo.toml` or a `go.mod` name the directory `to` wherever it names `from`.
pub fn repoint(file: &Path, from: &str, to: &str) -> Result<()> {
    let text = std::fs::read_to_string(file)?;
    let edited = UPWARDS.replace_all(&text, |found: &Captures| match &found[1] {
        _ if &found[2] != from => found[0].to_owned(),
        start if start.ends_with(['"', '\'']) => format!("{start}{to}"),
        start => format!("{start}\"{to}\""),
    });
    Ok(std::fs::write(file, edited.as_bytes())?)
}
