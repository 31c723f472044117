//! `oneknob gc`

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::cohort::{PROVENANCE, is_cohort, tree};
use oneknob_format::error::Code;
use oneknob_format::text::{count, parse_size, plain, quantity};
use oneknob_runner::cache::{Cache, Usage};
use oneknob_runner::run::RUNS;
use oneknob_study::manifest::duration;

/// Show the cache of steps' results and trim it; remove old cohorts only if asked
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob gc
  oneknob gc --max-size 500MB
  oneknob gc --all
  oneknob gc --runs-older-than 30d --dry-run

The cache lies under $ONEKNOB_CACHE, by default ~/.cache/oneknob. A run trims it to
$ONEKNOB_CACHE_SIZE, by default 10GB. No cohort needs it.")]
pub struct Args {
    /// Trim the cache to this size, such as 500MB, instead of its cap
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Empty the cache
    #[arg(long, conflicts_with = "max_size")]
    all: bool,
    /// Also remove the cohorts and searches under runs/ or .runs/ that ended this long ago, such as 30d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    runs_older_than: Option<Duration>,
    /// Only show what there is, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<Code> {
    let cache = Cache::locate()?;
    let size = |bytes: u64| quantity(bytes as f64, "bytes");
    let describe = |Usage { results, carryovers, bytes }| {
        let (results, steps) = (count(results, "result"), count(carryovers, "step"));
        format!("{} in {results} and the dependencies of {steps}", size(bytes))
    };
    let before = cache.usage();
    let place = cache.dir().display().to_string();
    super::print(format!("cache    {}\ncap      {}\n", plain(&place), size(cache.cap)))?;
    super::print(format!("holds    {}\n", describe(before)))?;
    if !args.dry_run && cache.exists() {
        cache.trim(if args.all { 0 } else { args.max_size.unwrap_or(cache.cap) })?;
        match cache.usage() {
            after if after == before => super::print("trimmed  nothing\n")?,
            after => super::print(format!("trimmed  to {}\n", describe(after)))?,
        }
    }
    let Some(age) = args.runs_older_than else { return Ok(Code::Done) };
    let old = ended_before(age);
    for cohort in &old {
        if !args.dry_run {
            tree::remove(cohort).with_context(|| format!("cannot remove {}", cohort.display()))?;
        }
        let verb = if args.dry_run { "would remove" } else { "removed " };
        super::print(format!("{verb} {}\n", plain(&cohort.to_string_lossy())))?;
    }
    if old.is_empty() {
        super::print("runs     no sealed cohort or finished search is that old\n")?;
    }
    Ok(Code::Done)
}

/// A cohort or a search that can still resume is left, and so is a link and whatever is neither.
fn ended_before(age: Duration) -> Vec<PathBuf> {
    let is_old = |dir: &PathBuf| {
        let last = match () {
            () if dir.is_symlink() => return false,
            () if is_cohort(dir) => PROVENANCE,
            () => match SearchDir::ended(dir) {
                Ok(search) => search.record(),
                Err(_) => return false,
            },
        };
        let ended = dir.join(last).metadata().and_then(|file| file.modified());
        ended.ok().and_then(|time| time.elapsed().ok()).is_some_and(|elapsed| elapsed >= age)
    };
    let entries = RUNS.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut old: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_old).collect();
    old.sort();
    old
}

fn parse_age(text: &str) -> Result<Duration, String> {
    duration(text).map(|age| Duration::from_nanos(age.0))
}
