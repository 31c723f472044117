//! `oneknob pin`

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::cohort::is_cohort;
use oneknob_format::error::{Code, fail, refuse};
use oneknob_format::text::plain;
use oneknob_runner::exec::command::locate_tool;
use oneknob_runner::exec::toolbox::hash_tool;
use oneknob_runner::source::Exporter;
use oneknob_runner::sys::replace::replace;
use oneknob_runner::sys::signals;

use super::load::{Loaded, Selection, load_unpinned};
use crate::pin::pin;

/// Write commits and hashes into a manifest, keeping its comments
#[derive(clap::Args)]
#[command(after_help = "Example:
  oneknob pin study.toml && git diff study.toml")]
pub struct Args {
    /// The study's TOML file, which is rewritten
    manifest: PathBuf,
}

pub fn run(Args { manifest }: Args) -> Result<Code> {
    let Loaded { text, dir, .. } = load_unpinned(&manifest, &Selection::default())?;
    let text = String::from_utf8(text)?;
    let shown = manifest.display();
    let found = manifest.metadata()?;
    if !found.is_file() || found.permissions().readonly() || is_cohort(&dir) {
        refuse!("{shown} is read-only or part of a cohort"; help: "pin a copy of it");
    }

    let _tidying = signals::tidying()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let exporter = Exporter::new(&dir, scratch.path(), scratch.path());
    let search = std::env::var_os("PATH").unwrap_or_default();
    let outcome = pin(&text, &manifest, &exporter, &|written| {
        let path = locate_tool(written, &search, &dir);
        path.metadata()
            .with_context(|| format!("it is neither on PATH nor at {}", path.display()))?;
        hash_tool(&path)
    })?;

    outcome.left.iter().for_each(|why| super::warn(&plain(why)));
    if outcome.changes.is_empty() {
        super::print(format!("Nothing to write into {}\n", plain(&shown.to_string())))?;
        return Ok(Code::Done);
    }
    if fs::read(&manifest)? != text.as_bytes() {
        fail!("{shown} was edited meanwhile, and is left as it is"; help: "pin it again");
    }
    replace(&manifest, &outcome.text).with_context(|| format!("cannot write {shown}"))?;
    let changes: String =
        outcome.changes.iter().map(|line| format!("  {}\n", plain(line))).collect();
    super::print(format!("Pinned {}\n{changes}", plain(&shown.to_string())))?;
    Ok(Code::Done)
}
