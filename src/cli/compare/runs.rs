//! How often each command runs.

use anyhow::{Result, anyhow};

use crate::cohort::Digest;
use crate::cohort::format::Plan;
use crate::draft::Draft;
use crate::error::refuse;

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
    #[arg(long, value_name = "DURATION")]
    budget: Option<String>,
}

impl Flags {
    /// `plan` tells the names of a draft's arms.
    pub fn apply(&self, draft: &mut Draft, plan: impl Fn(&Draft) -> Result<Plan>) -> Result<()> {
        let is_alone = draft.arms.values_mut().count() == 1;
        let (least, most) = (self.min_runs.unwrap_or(1), self.max_runs.unwrap_or(u32::MAX));
        if least > most {
            refuse!("--min-runs {least} is above --max-runs {most}"; help: "swap them");
        }
        // Only an even number makes mirrored orders.
        let even = Some(most - most % 2).filter(|even| *even >= least);
        let capped = (most < ENOUGH || even.is_none()).then(|| even.unwrap_or(most));
        let rounds = self.rounds.or(capped);
        if let Some(odd) = rounds.filter(|rounds| rounds % 2 == 1) {
            let arms = Vec::from_iter(plan(draft)?.arms.into_iter().map(|arm| arm.name));
            draft.replay.order = shuffled(&arms, if is_alone { 1 } else { odd })?;
        }
        let replay = &mut draft.replay;
        replay.rounds = rounds;
        replay.budget = self.budget.clone().or(replay.budget.take());
        if self.rounds.is_none() && !is_alone && replay.order.is_empty() {
            replay.stop = Some("decided");
        }
        if self.rounds.is_none() {
            replay.min_rounds = self.min_runs.or((is_alone && rounds.is_none()).then_some(10));
            replay.max_rounds = self.max_runs.filter(|_| rounds.is_none());
        }
        Ok(())
    }
}

/// An order drawn anew for each round, which favours no arm though it has no mirror image.
fn shuffled(arms: &[String], rounds: u32) -> Result<Vec<Vec<String>>> {
    const MOST: usize = 10_000;
    if rounds as usize * arms.len() > MOST {
        refuse!(
            "with an odd number the manifest lists each run, and holds at most {MOST}";
            help: "take --runs {}",
            rounds - 1
        );
    }
    let seed = getrandom::u64().map_err(|error| anyhow!("cannot draw a seed: {error}"))?;
    let order = |round| {
        let mut order = arms.to_vec();
        order.sort_by_cached_key(|arm| Digest::of(format!("{seed} {round} {arm}")));
        order
    };
    Ok((0..rounds).map(order).collect())
}
