//! Telling a harness on each arm for how long the others run its benchmarks.
//!
//! A slow first call gets a benchmark a longer run, and a longer run may leave more data behind.
//! So a length that one arm needs must hold for all.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::cohort::visit_log_path;
use oneknob_format::records::Visit;
use oneknob_harness::drive::LENGTHENED;

use crate::exec::study::{Study, write_lines};

/// The variable that names a file with each line in which a harness said that it lengthened a run.
pub const LENGTHS: &str = "ONEKNOB_LENGTHS";

/// Those lines, from some visits of every arm.
#[derive(Default)]
pub struct Lengths(BTreeSet<String>);

impl Lengths {
    pub fn learn(&mut self, study: &Study, visit: &Visit) -> Result<()> {
        for log in visit.logs.iter().filter(|_| !visit.benchmarks.is_empty()) {
            let path = study.cohort.path(visit_log_path(log.sha256));
            let log = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let log = String::from_utf8_lossy(&log);
            self.0.extend(log.lines().filter(|it| it.starts_with(LENGTHENED)).map(str::to_owned));
        }
        Ok(())
    }

    /// Makes the file, unless there is no line.
    pub fn share(&self, study: &Study) -> Result<Option<PathBuf>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let path = study.work.join("lengths");
        write_lines(&path, &Vec::from_iter(&self.0))?;
        Ok(Some(path))
    }
}
