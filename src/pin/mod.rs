//! Rewriting a manifest so that it names exact bytes: commits for revisions, hashes for the rest.

mod edit;
mod knob;

use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::records::Digest;
use oneknob_runner::source::{Exporter, WORKTREE};

use edit::Editor;

/// Hashes the program that a tool's `path` names.
pub type HashTool<'a> = &'a dyn Fn(&str) -> Result<Digest>;

#[derive(Default)]
pub struct Outcome {
    pub text: String,
    /// A line for each thing that was written.
    pub changes: Vec<String>,
    /// What cannot be pinned, and why.
    pub left: Vec<String>,
}

struct Pinner<'a> {
    editor: Editor,
    /// The manifest's own file.
    file: &'a Path,
    exporter: &'a Exporter,
    outcome: Outcome,
}

/// Pins the manifest `text`, which must be valid apart from missing hashes.
pub fn pin(text: &str, file: &Path, exporter: &Exporter, hash_tool: HashTool) -> Result<Outcome> {
    let editor = Editor::parse(text)?;
    let mut pinner = Pinner { editor, file, exporter, outcome: Outcome::default() };
    for name in pinner.editor.keys(&["sources"]) {
        pinner.source(&name).with_context(|| format!("cannot pin the source {name}"))?;
    }
    for name in pinner.editor.keys(&["tools"]) {
        let path = pinner.editor.text(&["tools", &name, "path"]).unwrap_or_default();
        let hash = hash_tool(&path).with_context(|| format!("cannot pin the tool {name}"))?;
        pinner.set_hash(["tools", &name], hash);
    }
    Ok(Outcome { text: pinner.editor.finish(), ..pinner.outcome })
}

impl Pinner<'_> {
    fn source(&mut self, name: &str) -> Result<()> {
        let [path, git, archive] =
            ["path", "git", "archive"].map(|key| self.editor.text(&["sources", name, key]));
        if [&path, &git, &archive].into_iter().flatten().any(|place| place.contains("{{")) {
            self.leave(name, "where it comes from has a placeholder");
        } else if let Some(path) = path {
            self.path(name, &path)?;
        } else if let Some(repository) = git {
            self.git(name, &repository)?;
        } else if let Some(location) = archive {
            let max_size = self.editor.text(&["sources", name, "max_size"]);
            let max_size = max_size.and_then(|text| oneknob_format::text::parse_size(&text).ok());
            self.set_hash(["sources", name], self.exporter.hash_of_archive(&location, max_size)?);
        }
        Ok(())
    }

    fn path(&mut self, name: &str, path: &str) -> Result<()> {
        let key = ["sources", name, "exclude"];
        let mut exclude = self.editor.texts(&key);
        if let Some(pattern) = self.exporter.pattern_for(self.file, path, &exclude)? {
            self.editor.append(&key, &pattern);
            self.outcome.changes.push(format!(
                "sources.{name}.exclude gains {pattern:?}, since a manifest cannot hold its own hash"
            ));
            exclude.push(pattern);
        }
        self.set_hash(["sources", name], self.exporter.hash_of_path(path, &exclude)?);
        Ok(())
    }

    fn git(&mut self, name: &str, repository: &str) -> Result<()> {
        let key = ["sources", name, "rev"];
        let rev = self.editor.text(&key).unwrap_or_default();
        if let Some(knob) = knob::named_by(&rev) {
            return self.knob(name, repository, knob);
        }
        if rev.contains("{{") {
            self.leave(name, "only a `rev` that is plain text, or all one knob, can be pinned");
        } else if let Some(commit) = self.commit(name, repository, &rev)? {
            self.set_commit(&key, &rev, &commit);
        }
        Ok(())
    }

    /// Nothing if `rev` is a commit already, or can never be one.
    fn commit(&mut self, source: &str, repository: &str, rev: &str) -> Result<Option<String>> {
        if rev == WORKTREE {
            let why = "WORKTREE is whatever is on the disk at each run; commit it, and name that";
            self.leave(source, why);
            return Ok(None);
        }
        Ok(Some(self.exporter.commit(repository, rev)?).filter(|commit| commit != rev))
    }

    fn set_commit(&mut self, key: &[&str], rev: &str, commit: &str) {
        self.editor.set(key, commit);
        self.editor.comment(key, &format!("was {rev:?}"));
        self.outcome.changes.push(format!("{} = {commit}, was {rev}", key.join(".")));
    }

    fn set_hash(&mut self, [table, name]: [&str; 2], hash: Digest) {
        let key = [table, name, "sha256"];
        let old = self.editor.text(&key).and_then(|old| old.parse::<Digest>().ok());
        if old != Some(hash) {
            self.editor.set(&key, &hash.to_string());
            let was = old.map(|old| format!(", changed from {old}")).unwrap_or_default();
            self.outcome.changes.push(format!("{} = {hash}{was}", key.join(".")));
        }
    }

    fn leave(&mut self, source: &str, why: &str) {
        self.outcome.left.push(format!("the source {source} is not pinned: {why}"));
    }
}
