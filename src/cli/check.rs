//! `oneknob check`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::error::{Code, error};
use oneknob_format::privacy::locate;
use oneknob_format::records::{Origin, Plan, Work};
use oneknob_format::text::{count, plain};
use oneknob_runner::exec::command::locate_tool;

use super::load::{Loaded, Selection, load};

/// Report every error in a manifest, with its line and a remedy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob check study.toml
  oneknob check study.toml --set replay.rounds=20")]
pub struct Args {
    /// The study's TOML file
    manifest: PathBuf,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<Code> {
    let Loaded { plan, dir, .. } = load(&args.manifest, &args.selection)?;
    for (what, written) in missing(&plan, &dir) {
        super::warn(
            &error!(
                "{what} names {}, which is not there, so a run here would fail",
                plain(written);
                help: "paths start at the manifest, and a tool may also be on PATH"
            )
            .rendered(),
        );
    }
    super::print(format!(
        "{} is valid: {}, {}, {}\n",
        plain(&args.manifest.to_string_lossy()),
        count(plan.arms.len(), "arm"),
        count(plan.cases.len(), "case"),
        count(plan.tasks.len(), "task"),
    ))?;
    Ok(Code::Done)
}

/// The local files that a plan needs and this machine lacks, each with the table that names it.
/// They are no errors, since the study may be meant for another machine.
fn missing<'a>(plan: &'a Plan, dir: &Path) -> BTreeSet<(String, &'a str)> {
    let mut missing = BTreeSet::new();
    for task in &plan.tasks {
        let Work::Source(source) = &task.work else { continue };
        let local = match &source.origin {
            Origin::Path { path, .. } => Some(path),
            Origin::Git { repository: place, .. } | Origin::Archive { location: place, .. } => {
                Some(place).filter(|place| !place.contains(':'))
            }
        };
        let absent =
            local.into_iter().chain(&source.patches).filter(|path| !locate(dir, path).exists());
        missing.extend(absent.map(|path| (format!("[sources.{}]", task.name), path.as_str())));
    }
    let search = std::env::var_os("PATH").unwrap_or_default();
    let absent =
        plan.tools.iter().filter(|(_, tool)| !locate_tool(&tool.path, &search, dir).exists());
    missing.extend(absent.map(|(name, tool)| (format!("[tools.{name}]"), tool.path.as_str())));
    missing
}
