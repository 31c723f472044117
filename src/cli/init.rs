//! `oneknob init`

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::error::{Code, refuse};
use oneknob_format::text::{plain, shell_word};
use oneknob_runner::sys::replace::Draft;

use super::schema::Name;
use crate::project::{Base, Checkout, Flags, Project, make_paths_relative};

const MANIFEST: &str = "oneknob.toml";
/// The manifest's first line names it.
const SCHEMA: &str = "oneknob.schema.json";

/// Write a manifest that runs as it is
///
/// In a project whose benchmarks `oneknob vs` finds, it is the manifest of `oneknob vs`. Anywhere else
/// it is a short, commented example.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob init && oneknob run oneknob.toml
  oneknob init studies/unroll")]
pub struct Args {
    /// Where to write oneknob.toml, and the schema that lets an editor complete its keys
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Write the example even in a project with benchmarks
    #[arg(long)]
    example: bool,
}

pub fn run(args: Args) -> Result<Code> {
    let path = args.dir.join(MANIFEST);
    let path = path.strip_prefix(".").unwrap_or(&path);
    let mut flags = "";
    let written = fs::create_dir_all(&args.dir).and_then(|()| {
        let own = (!args.example).then(|| of_project(&args.dir)).flatten();
        let fresh = create(path, own.as_deref().unwrap_or(include_str!("init.toml")))?;
        flags = if own.is_some() { " --cache" } else { "" };
        Ok((fresh, fresh && create(&args.dir.join(SCHEMA), Name::Manifest.text())?))
    });
    let path = path.to_string_lossy();
    match written {
        Err(error) => refuse!("cannot write {path}: {error}"; help: "name a writable directory"),
        Ok((false, _)) => {
            refuse!("{path} exists already"; help: "move it, or name another directory")
        }
        Ok((true, with_schema)) => {
            let schema = if with_schema { "and" } else { "beside the existing" };
            let (shown, word) = (plain(&path), shell_word(&path));
            let next = format!("oneknob run {}{flags}", plain(&word));
            super::print(format!("Wrote {shown} {schema} {SCHEMA}. To run it:\n  {next}\n"))?;
            Ok(Code::Done)
        }
    }
}

/// The manifest of `oneknob vs`, if that would find benchmarks in `dir`.
fn of_project(dir: &Path) -> Option<String> {
    let dir = dir.canonicalize().ok()?;
    let project = Project::find(Checkout::around(&dir).ok()?, Flags::default()).ok()?;
    let base = Base::lasting(&project.checkout).ok()?;
    let mut manifest = super::vs::manifest(&project, &base).ok()?;
    // They tell of today's edits, and the manifest will outlast those.
    manifest.caveats.clear();
    make_paths_relative(&mut manifest, project.checkout.top(), &dir);
    Some(format!("#:schema ./{SCHEMA}\n{}", manifest.written_by("init")))
}

/// Whether the file was new. One that exists is left as it is.
fn create(path: &Path, text: &str) -> io::Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    let draft = Draft::within(std::path::absolute(path)?.parent().unwrap_or(path))?;
    draft.file().write_all(text.as_bytes())?;
    draft.create(path).map(|()| true)
}
