//! `oneknob plan`

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::to_json;
use oneknob_format::error::Code;
use oneknob_format::text::plain;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::run;
use oneknob_study::plan;

use super::load::{Loaded, Selection, preview};

/// Show each arm's one difference, the tasks and the orders, and run nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob plan study.toml
  oneknob plan study.toml --case 'large*' --all
  oneknob plan study.toml --format dot | dot -Tsvg > tasks.svg")]
pub struct Args {
    /// The study's TOML file
    manifest: PathBuf,
    /// How to show it
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// List every task, case and round, where text shows the first few
    #[arg(long)]
    all: bool,
    /// Say which steps `run --reuse` would take from this cohort, and why not the others; as text
    #[arg(long, value_name = "COHORT", conflicts_with = "format")]
    reuse: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// What a run stores as plan.json
    Json,
    /// The task graph, for Graphviz
    Dot,
}

pub fn run(args: Args) -> Result<Code> {
    let earlier = args.reuse.as_deref().map(EarlierCohort::open).transpose()?;
    let Loaded { mut plan, text, dir } = preview(&args.manifest, &args.selection)?;
    let reuse = earlier.map(|earlier| (earlier, plan.clone()));
    plan::make_storable(&mut plan);
    match args.format {
        Format::Text => super::print_styled(&super::preview::text(&plan, args.all))?,
        Format::Json => super::print(to_json(&plan)?)?,
        Format::Dot => super::print(super::preview::dot(&plan))?,
    }
    if let Some((earlier, typed)) = reuse {
        let lines = run::foresee_reuse(typed, &text, &dir, &earlier)?;
        let lines: String = lines.iter().map(|line| format!("  {}\n", plain(line))).collect();
        super::print(format!("\nReuse of {}\n{lines}", earlier.id.short()))?;
    }
    Ok(Code::Done)
}
