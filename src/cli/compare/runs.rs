//! How often each command runs.

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::{Order, Stop};
use oneknob_study::manifest::{Duration, Manifest, Scalar, at};

use crate::cli::slice::Slice;

/// An interval can need more rounds than `max_rounds` gives, but not more than this.
const ENOUGH: u32 = 40;

#[derive(clap::Args)]
#[group(id = "run_flags")]
pub struct Flags {
    /// Run each command exactly this often [default: until decided]
    #[arg(short, long, value_name = "N", alias = "runs", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(conflicts_with_all = ["budget", "min_runs", "max_runs"])]
    rounds: Option<u32>,
    /// Run each command at least this often
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    min_runs: Option<u32>,
    /// Run each command at most this often
    #[arg(short = 'M', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_runs: Option<u32>,
    /// The time for each command and case, unless an interval needs more runs [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = Duration::parse)]
    budget: Option<Duration>,
    #[command(flatten)]
    slice: Slice,
}

impl Flags {
    pub fn apply(&self, manifest: &mut Manifest) -> Result<()> {
        let is_alone = manifest.arms.len() == 1;
        let (least, most) = (self.min_runs.unwrap_or(1), self.max_runs.unwrap_or(u32::MAX));
        if least > most {
            refuse!("--min-runs {least} is above --max-runs {most}"; help: "swap them");
        }
        // Only an even number makes mirrored orders.
        let even = Some(most - most % 2).filter(|even| *even >= least);
        let even = even.filter(|_| !is_alone || most >= ENOUGH);
        let capped = (most < ENOUGH || even.is_none()).then(|| even.unwrap_or(most));
        let rounds = self.rounds.or(capped);
        let replay = &mut manifest.replay;
        replay.order = rounds.filter(|rounds| rounds % 2 == 1).map(|_| at(Order::Random));
        let count = |rounds: u32| at(rounds.into());
        replay.rounds = rounds.map(count);
        replay.slice = self.slice.length;
        replay.budget = self.budget.or(replay.budget);
        if self.rounds.is_none() && !is_alone && replay.order.is_none() {
            replay.stop = Stop::Decided;
        }
        if self.rounds.is_none() {
            replay.min_rounds =
                self.min_runs.or((is_alone && rounds.is_none()).then_some(10)).map(count);
            replay.max_rounds = self.max_runs.filter(|_| rounds.is_none()).map(count);
        }
        Ok(())
    }
}
