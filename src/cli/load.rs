//! From a manifest's path to its plan, for every command that takes one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use oneknob_format::error::refuse;
use oneknob_format::privacy::secrets;
use oneknob_format::records::Plan;
use oneknob_format::text::count;
use oneknob_study::manifest::{self, Problems, limits};
use oneknob_study::plan::{self, Request};

#[derive(clap::Args, Clone, Default)]
pub struct Selection {
    /// Override a manifest key, as in `--set replay.rounds=20`; VALUE is TOML, or else text
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Take only the cases with this id, or that match this glob; may be repeated
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub case: Vec<String>,
}

impl Selection {
    /// For a command that writes `--set` into its manifests.
    pub fn refuse_secrets(&self) -> Result<()> {
        if let Some(setting) = self.set.iter().find(|it| secrets::hide_setting(it) != **it) {
            refuse!(
                "--set {} holds a secret, and would be written into each manifest", secrets::hide_setting(setting);
                help: "hand the value on in a variable that `pass_env` names"
            );
        }
        Ok(())
    }
}

pub struct Loaded {
    pub plan: Plan,
    /// The manifest as written.
    pub text: Vec<u8>,
    /// The absolute path of the manifest's directory.
    pub dir: PathBuf,
}

/// Prints every warning and error, and returns the plan if there is no error.
pub fn load(path: &Path, selection: &Selection) -> Result<Loaded> {
    load_for(Purpose::Run, path, selection)
}

/// Like [`load`], but no source has to be pinned.
pub fn load_unpinned(path: &Path, selection: &Selection) -> Result<Loaded> {
    load_for(Purpose::Pin, path, selection)
}

/// Like [`load`], but draws no seed, so that the same manifest always gives the same plan.
pub fn preview(path: &Path, selection: &Selection) -> Result<Loaded> {
    load_for(Purpose::Preview, path, selection)
}

/// The plan of a manifest that is in no file. Messages call it `path`.
pub fn plan_of(text: &[u8], path: &Path, selection: &Selection) -> Result<Plan> {
    plan_for(Purpose::Run, text, path, selection)
}

/// The same where a single arm is meant.
pub fn plan_of_commands(text: &[u8], path: &Path, selection: &Selection) -> Result<Plan> {
    plan_for(Purpose::Time, text, path, selection)
}

/// The same for a manifest that is made from a study whose warnings have been shown.
pub fn plan_of_probe(text: &[u8], selection: &Selection) -> Result<Plan> {
    plan_for(Purpose::Probe, text, Path::new("the generated manifest"), selection)
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Probe,
    Run,
    Time,
    Pin,
    Preview,
}

fn load_for(purpose: Purpose, path: &Path, selection: &Selection) -> Result<Loaded> {
    let mut text = Vec::new();
    let read = |file: File| file.take(limits::MANIFEST_BYTES as u64 + 1).read_to_end(&mut text);
    let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let dir = match File::open(path).and_then(read).and_then(|_| parent.canonicalize()) {
        Ok(dir) => dir,
        Err(error) => {
            let help = match error.kind() {
                io::ErrorKind::IsADirectory => "name the .toml file in it",
                _ => "check the path; `oneknob init` writes a manifest to start from",
            };
            refuse!("cannot read {}: {error}", path.display(); help: "{help}");
        }
    };
    Ok(Loaded { plan: plan_for(purpose, &text, path, selection)?, text, dir })
}

fn plan_for(purpose: Purpose, text: &[u8], path: &Path, selection: &Selection) -> Result<Plan> {
    // Any reader of JSON holds 53 bits exactly.
    let random = getrandom::u64().map_err(|error| anyhow!("cannot draw a seed: {error}"))? >> 11;
    let request = Request {
        stem: &path.file_stem().unwrap_or_default().to_string_lossy(),
        overrides: &selection.set,
        case_filters: &selection.case,
        drawn_seed: if purpose == Purpose::Preview { 0 } else { random },
        allow_unpinned: purpose == Purpose::Pin,
        stored_replicas: None,
    };
    let mut problems = Problems::default();
    let manifest = manifest::parse(text, &selection.set, &mut problems);
    let plan = manifest.and_then(|manifest| plan::build(&manifest, &request, &mut problems));
    // Timing one command, or a few runs, is what the user asked for.
    problems.found.retain(|problem| purpose != Purpose::Time || !problem.is_about_verdicts);
    let path = path.to_string_lossy();
    if purpose != Purpose::Probe || plan.is_none() {
        let _ = write!(anstream::stderr(), "{}", manifest::render(&problems, &path));
    }
    match plan {
        Some(plan) => {
            let overrides = plan.overrides.iter().map(|it| secrets::hide_setting(it)).collect();
            Ok(Plan { overrides, ..plan })
        }
        None => refuse!("{path} has {}", count(problems.errors(), "error")),
    }
}
