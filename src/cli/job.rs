//! `oneknob __job COHORT BATCH`, which a cluster runs on its nodes. Clap does not know of it, so
//! that it stays out of the help and the completions.

use anyhow::Result;
use oneknob_format::error::Code;
use oneknob_runner::run::slurm::job;

/// `None` unless this process was started as a job.
pub fn run_if_asked() -> Option<Result<Code>> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [first, cohort, batch] = &args[..] else { return None };
    let serve = || job::serve(cohort.as_ref(), &batch.to_string_lossy()).map(|()| Code::Done);
    (first == job::ARGUMENT).then(serve)
}
