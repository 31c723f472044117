//! `oneknob explain`, and `oneknob probe`, which its manifests run.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, to_json};
use oneknob_format::error::{Code, fail, refuse};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain, shell_word};
use oneknob_report::functions::Explanation;
use serde_json::json;

use super::launch::{Completed, launch, new_cohort, settings};
use super::load::{Loaded, Selection, plan_of};
use crate::explain::{Flags, choose, probe, study};

/// Profile the two arms of a comparison, and name the functions that account for the difference
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob explain runs/first
  oneknob explain runs/first --case large --arm unrolled --format json
  oneknob explain runs/first --count

It runs the cohort's own commands, and writes a new cohort. Given such a one, it prints that again.")]
pub struct Args {
    /// The directory of a sealed cohort, which is only read
    cohort: PathBuf,
    /// Where to write the new cohort [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Override a key of the profiling study, as in `--set replay.rounds=80`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Show no progress and no notes
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// `lead`, `project_functions` and `functions`, and what is left unexplained
    Json,
}

pub fn run(args: Args) -> Result<Code> {
    let cohort = Cohort::open(&args.cohort)?;
    super::audit::demand_sound(&cohort, &args.cohort, "explained")?;
    let parent = Sealed::fresh(&cohort)?;
    if parent.plan.explains.is_some() {
        if args.flags != Flags::default() || args.out.is_some() || !args.set.is_empty() {
            refuse!(
                "{} holds profiles already", args.cohort.display();
                help: "give it alone to print them, or name the cohort that was timed"
            );
        }
        return tell(&parent, &args.cohort, args.format).map(|()| Code::Done);
    }
    if parent.run.among_packed_tools {
        refuse!(
            "{} ran in a sandbox among packed tools, and a profiler cannot", args.cohort.display();
            help: "if you trust its commands, rerun it with `--tools host`, and explain that rerun"
        );
    }
    let (row, spec) = choose(&parent, &args.flags)?;
    if !args.quiet {
        let of = row.benchmark.as_ref().map(|name| format!("{name} in ")).unwrap_or_default();
        let what = format!("{} and {} on {of}case {}", row.against, row.arm, row.case);
        let _ = writeln!(anstream::stderr(), "Profiling {}", plain(&what));
    }
    let text = study::manifest(&parent, row, spec)?.written_by("explain").into_bytes();
    let selection = Selection { set: args.set, ..Selection::default() };
    let plan = plan_of(&text, Path::new("explain.toml"), &selection)?;
    let loaded = Loaded { plan, text, dir: std::env::current_dir()? };
    let Completed { code, path, sealed } =
        launch(new_cohort(loaded, false), args.out.as_deref(), settings(false, args.quiet)?)?;
    tell(&sealed, &path, args.format)?;
    Ok(code)
}

fn tell(sealed: &Sealed, path: &Path, format: Format) -> Result<()> {
    let path = path.to_string_lossy();
    let Some(explanation) = Explanation::of(sealed) else {
        fail!(
            "the profiles were not all taken";
            help: "`oneknob report {}` says what failed", shell_word(&path)
        );
    };
    match format {
        Format::Text => super::print_styled(&explanation.summary(sealed, &path)),
        Format::Json => {
            let mut fields = json!(explanation);
            fields["cohort"] = json!(path);
            super::print(to_json(&fields)?)
        }
    }
}

/// In the manifests of `explain`: copy two arms out of a cohort, or profile a visit of one
#[derive(clap::Subcommand)]
pub enum Probe {
    /// Copy into the current directory what this JSON asks for
    Take { spec: String },
    /// Print the stacks of one visit, and write each function's part to $ONEKNOB_READINGS
    Visit {
        dir: PathBuf,
        #[arg(long, allow_hyphen_values = true)]
        arm: String,
        #[arg(long)]
        replica: Option<u32>,
    },
}

impl Probe {
    pub fn run(self) -> Result<Code> {
        match self {
            Probe::Take { spec } => {
                probe::take(serde_json::from_slice(spec.as_bytes())?, Path::new("."))?
            }
            Probe::Visit { dir, arm, replica } => {
                let readings = std::env::var_os("ONEKNOB_READINGS");
                let readings = readings.context("$ONEKNOB_READINGS is not set")?;
                let (spec, stacks) = probe::visit(&dir, &arm, replica)?;
                let (([metric, with_callees], _), own) = (spec.profiler.metrics(), stacks.own());
                let functions = spec.functions.iter().map(|name| {
                    let value = own.get(name.as_str()).unwrap_or(&0.0);
                    json!({ "metric": metric, "benchmark": name, "value": value })
                });
                let inclusive = spec.inclusive.iter().map(|name| {
                    json!({ "metric": with_callees, "benchmark": name, "value": stacks.inclusive(name) })
                });
                let total = json!({ "metric": metric, "value": stacks.total() });
                let lines = functions.chain(inclusive).chain([total]);
                std::fs::write(readings, String::from_iter(lines.map(|line| format!("{line}\n"))))?;
                super::print(stacks.folded())?;
            }
        }
        Ok(Code::Done)
    }
}
