//! `oneknob schema`

use anyhow::Result;
use oneknob_format::error::Code;

/// Print the JSON Schema of the manifest or of a cohort's file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob schema manifest > oneknob.schema.json
  oneknob schema results")]
pub struct Args {
    /// The file to describe
    name: Name,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    /// A study's TOML file
    Manifest,
    /// plan.json
    Plan,
    /// run.json
    Run,
    /// One line of tasks.jsonl
    Tasks,
    /// schedule.json
    Schedule,
    /// One line of visits.jsonl
    Visits,
    /// results.json
    Results,
    /// audit.json
    Audit,
    /// provenance.json
    Provenance,
    /// One line of outside.jsonl
    Outside,
    /// packed-tools.json, in a cohort that was packed with its tools
    PackedTools,
    /// omitted.json, in a cohort that was packed in part
    Omitted,
    /// bisect.json, at the top of a search
    Bisect,
    /// tune.json
    Tune,
    /// ablate.json
    Ablate,
    /// reach.json, the evidence for the verdict `untouched`
    Reach,
    /// The file that a native `call` names
    Call,
}

impl Name {
    /// The schema. The tests write it from the types, which spares every build that code.
    pub fn text(self) -> &'static str {
        match self {
            Name::Manifest => include_str!("../../schemas/manifest.json"),
            Name::Plan => include_str!("../../schemas/plan.json"),
            Name::Run => include_str!("../../schemas/run.json"),
            Name::Tasks => include_str!("../../schemas/tasks.json"),
            Name::Schedule => include_str!("../../schemas/schedule.json"),
            Name::Visits => include_str!("../../schemas/visits.json"),
            Name::Results => include_str!("../../schemas/results.json"),
            Name::Audit => include_str!("../../schemas/audit.json"),
            Name::Provenance => include_str!("../../schemas/provenance.json"),
            Name::Outside => include_str!("../../schemas/outside.json"),
            Name::PackedTools => include_str!("../../schemas/packed-tools.json"),
            Name::Omitted => include_str!("../../schemas/omitted.json"),
            Name::Bisect => include_str!("../../schemas/bisect.json"),
            Name::Tune => include_str!("../../schemas/tune.json"),
            Name::Ablate => include_str!("../../schemas/ablate.json"),
            Name::Reach => include_str!("../../schemas/reach.json"),
            Name::Call => include_str!("../../schemas/call.json"),
        }
    }
}

pub fn run(args: Args) -> Result<Code> {
    super::print(args.name.text())?;
    Ok(Code::Done)
}
