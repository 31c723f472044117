//! `oneknob resume`, for a run, a rerun elsewhere or a search.

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::search::is_search;
use oneknob_format::error::{Code, refuse};
use oneknob_runner::run;

use super::rerun;
use super::run::{Earlier, Pace, carry_out, finish};

/// Finish a run that was interrupted, or stopped by --until
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob resume runs/first")]
pub struct Resume {
    /// The directory of an unsealed cohort, of a search, or of a rerun on another host
    cohort: PathBuf,
    /// This oneknob runs among a pack's tools, and the one that started it reports
    #[arg(long, hide = true)]
    in_sandbox: bool,
    #[command(flatten)]
    earlier: Earlier,
    #[command(flatten)]
    pace: Pace,
}

impl Resume {
    pub fn run(self) -> Result<Code> {
        let Earlier { reuse, cache, no_cache } = &self.earlier;
        let (is_plain, has_until) =
            (reuse.is_none() && !cache && !no_cache, self.pace.until.is_some());
        if self.in_sandbox {
            let settings = self.pace.settings(&self.earlier)?;
            return finish(run::reopen_in_sandbox(&self.cohort)?, &self.cohort, settings)
                .map(|it| it.code);
        }
        // First, since its commands may have left any file there to pass it off as something else.
        if rerun::packed::is_among_packed_tools(&self.cohort) {
            if !is_plain {
                refuse!("a rerun builds everything again"; help: "leave out --reuse and --cache");
            }
            return rerun::packed::carry_out(&self.cohort, &self.pace);
        }
        if rerun::remote::is_awaited(&self.cohort) {
            if !is_plain || has_until || self.pace.jobs.is_some() {
                refuse!("a rerun on another host goes on as it began"; help: "give `resume` no flag but --quiet");
            }
            return rerun::remote::resume(&self.cohort, self.pace.quiet);
        }
        if is_search(&self.cohort) {
            if !is_plain || has_until {
                refuse!("a search goes on as it began"; help: "give `resume` no flags but --jobs and --quiet");
            }
            return super::search::resume(
                &self.cohort,
                self.pace.jobs.map(usize::from),
                self.pace.quiet,
            );
        }
        let settings = self.pace.settings(&self.earlier)?;
        carry_out(run::reopen(&self.cohort)?, &self.cohort, settings)
    }
}
