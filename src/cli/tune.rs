//! `oneknob tune`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use oneknob_format::error::{Code, refuse};
use oneknob_format::records::{Search, Studied, Tuning};
use oneknob_study::manifest;
use oneknob_study::search::tune;

use super::load::{Loaded, Selection, load};
use super::search::{Start, VariedStudy, searched_cases};
use super::slice::Slice;
use crate::project::duration;

/// Which combination of knobs is best? Searches a manifest's screens, grids and sweeps
///
/// It confirms its winner on fresh samples, against the baseline and against itself less each knob, and
/// then on the cases of `analysis.holdout`. It exits with 5 when it is undecided.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob tune flags.toml
  oneknob tune flags.toml --budget 10m --out runs/flags")]
pub struct Args {
    /// The study's TOML file
    manifest: PathBuf,
    /// The most time for the whole search, builds included [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    budget: Option<Duration>,
    #[command(flatten)]
    slice: Slice,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    start: Start,
}

pub fn run(mut args: Args) -> Result<Code> {
    // It comes first, so that a `--set` of the same key wins.
    args.selection.set.splice(..0, args.slice.length.map(|it| format!("replay.slice={}ns", it.0)));
    args.selection.refuse_secrets()?;
    let Loaded { plan, text, dir } = load(&args.manifest, &args.selection)?;
    let mut manifest = manifest::parse_again(&text, &args.selection.set);
    manifest.name = Some(plan.name.clone());
    let text = manifest.written_by("tune");
    let study =
        VariedStudy { manifest, knob: String::new(), dir, case_filters: args.selection.case };
    let studied = Studied { cache: !args.start.no_cache, ..study.record(&text, &plan) };
    let budget_ns = args.budget.map(|time| time.as_nanos() as u64);
    let tuning = Tuning { budget_ns, ..tune::begin(&study.manifest, &plan, studied) };
    if tuning.options.is_empty() {
        refuse!(
            "{} has no screen, grid or sweep to search", args.manifest.display();
            help: "add an arm such as `screen = {{ opt = \"-O3\", lto = \"-flto\" }}`; `oneknob run` compares plain arms"
        );
    }
    searched_cases(&plan)?;
    args.start.run("tune", Search::Tune(tuning), &text, &[])
}
