//! `oneknob rerun`.

mod deviations;
pub mod packed;
pub mod readiness;
pub mod remote;

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort;
use oneknob_format::error::{Code, refuse};
use oneknob_format::privacy;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::run::{self, Parentage};

use super::load::{Loaded, Selection};
use super::run::{Earlier, New, Pace, carry_out};

/// Run a sealed cohort again from its own sources, and say whether its findings held
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob rerun runs/first --out runs/again
  oneknob rerun runs/first --expect-same --case 'large*' --set replay.rounds=80
  oneknob rerun runs/first --tool cc=/usr/bin/clang
  oneknob rerun runs/first --on me@server")]
pub struct Args {
    /// The directory of a sealed cohort, which is only read
    cohort: PathBuf,
    /// Exit with 1 if a finding differs from the parent's, or else with 5 if one is undecided
    #[arg(long)]
    expect_same: bool,
    #[command(flatten)]
    selection: Selection,
    /// Use this program in place of a declared tool, even a pinned one, or of one on PATH
    #[arg(long, value_name = "NAME=PATH")]
    tool: Vec<String>,
    /// Whose tools to use [default: packed, if the cohort came with them]
    #[arg(long, value_enum)]
    tools: Option<Tools>,
    /// Rerun it on another machine through ssh, and bring the cohort back
    #[arg(long, value_name = "HOST", conflicts_with = "until")]
    on: Option<String>,
    #[command(flatten)]
    new: New,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Tools {
    /// Those of `pack --with-tools`, in a sandbox with no other files and no network
    Packed,
    /// This machine's. The cohort's commands can then do all that you can
    Host,
}

pub fn run(mut args: Args) -> Result<Code> {
    let parent = EarlierCohort::open(&args.cohort)?;
    super::audit::demand_sound(&parent.cohort, &args.cohort, "rerun")?;
    let tools = packed::chosen(&args, &parent)?;
    let plan = deviations::plan(&parent, &args.selection)?;
    readiness::check_sources(&parent, &plan)?;
    if let Some(host) = &args.on {
        return remote::begin(&args, host, &parent, tools.is_some());
    }
    let mut deviations = deviations::of_selection(&args.selection);
    for setting in &args.tool {
        deviations.push(deviations::of_tool(setting, &parent, &plan)?);
    }
    match &tools {
        Some(tools) => oneknob_runner::packed::check_host(tools)?,
        None if args.new.is_local() => readiness::check_host(&parent, &plan, &deviations)?,
        None => {}
    }
    let other_variables = readiness::check_variables(&parent, tools.as_ref());
    args.new.keep_going |= parent.info.keep_going;
    let text = parent.cohort.bytes(cohort::MANIFEST)?;
    let loaded = Loaded { plan, text, dir: privacy::unmask(&parent.info.origin).into() };
    let sandbox_place = tools.as_ref().map(|tools| tools.cohort.clone());
    let parentage = Parentage {
        parent,
        deviations,
        expect_same: args.expect_same,
        other_variables,
        sandbox_place,
    };
    let settings = args.pace.settings(&Earlier::default())?;
    let (open, path) =
        run::create(args.new.cohort(loaded, Some(parentage)), args.new.out.as_deref())?;
    if tools.is_none() {
        return carry_out(open, &path, settings);
    }
    drop(open);
    packed::carry_out(&path, &args.pace)
}

fn refuse_with_packed_tools<T>(flag: &str) -> Result<T> {
    refuse!(
        "{flag} needs this machine's files, and a rerun among packed tools sees none of them";
        help: "if you trust the cohort's commands, add `--tools host`"
    )
}
