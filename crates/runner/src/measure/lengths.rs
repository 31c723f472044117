//! Telling a harness on each arm for how long the others run its benchmarks.
//!
//! A slow first call gets a benchmark a longer run, and a longer run may leave more data behind.
//! So a length that one arm needs must hold for all.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::cohort::visit_log_path;
use oneknob_format::records::Visit;
use oneknob_harness::drive::LENGTHENED;

use crate::exec::study::{Study, write_lines};

/// The variable that names a file with each line in which a harness said that it lengthened a run.
pub const LENGTHS: &str = "ONEKNOB_LENGTHS";

/// Makes that file from the arms' first verify visits, unless they have no such line.
pub fn share(study: &Study, verified: &[Visit]) -> Result<Option<PathBuf>> {
    let mut lines = Vec::new();
    for log in verified.iter().filter(|it| !it.benchmarks.is_empty()).flat_map(|it| &it.logs) {
        let path = study.cohort.path(visit_log_path(log.sha256));
        let log = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let log = String::from_utf8_lossy(&log);
        lines.extend(log.lines().filter(|it| it.starts_with(LENGTHENED)).map(str::to_owned));
    }
    if lines.is_empty() {
        return Ok(None);
    }
    let path = study.work.join("lengths");
    write_lines(&path, &lines)?;
    Ok(Some(path))
}
