// Prints each verdict of a cohort, and how many samples lie behind them:
//
//     cargo run --example read_cohort -- runs/first

use anyhow::{Context, Result};
use oneknob_format::cohort::Cohort;
use oneknob_format::sealed::Sealed;

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("name the directory of a cohort")?;
    let sealed = Sealed::open(&Cohort::open(path.as_ref())?)?;
    for row in &sealed.results.comparisons {
        // An estimate is the ratio of an arm to its base.
        let change = row.estimate.map(|ratio| format!(" ({:+.1}%)", 100.0 * (ratio - 1.0)));
        let name = row.benchmark.as_ref().unwrap_or(&row.case);
        println!("{name:?}, {}: {}{}", row.metric, row.verdict, change.unwrap_or_default());
    }
    let mut samples = 0;
    sealed.timed_visits(|visit| {
        samples += visit.series().map(|(_, _, values)| values.len()).sum::<usize>();
        Ok(())
    })?;
    println!("{samples} samples in the cohort {}", sealed.id);
    Ok(())
}
