//! What the harnesses share to build a project's benchmarks, and to start them as its own tools would.
//!
//! This is what `oneknob harness` does inside a step or a visit. A build leaves a list of the
//! programs that it made, and a visit starts those, narrowed to the benchmarks that are still open.

mod built;
mod commands;
pub(crate) mod pace;

pub(crate) use built::Program;
pub(crate) use commands::{cannot_start, check, quietly, run, stdout_of, tool};
pub use pace::{LENGTHENED, Sharing, SlowCalls};

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, NodeKind};
use oneknob_format::text::plain;
use regex::Regex;

use crate::readings::LEFT_OUT;

/// All that a build adds to the tree lies here.
pub const DIRECTORY: &str = ".oneknob";
/// What is left of cargo's target directory. The step's `incremental` keeps it out of the result.
pub const WARM: &str = ".oneknob/warm";
/// Go's test programs lie under this.
pub const GO_PROGRAMS: &str = ".oneknob/go/";
/// For each module of an interpreted language, by its path: the hash of each function, by its name.
pub const MODULES: &str = ".oneknob/modules.json";
/// How long a benchmark runs where its time is not used.
pub const BRIEF: Duration = Duration::from_millis(1);
/// How long each benchmark is timed in a visit, unless the user says otherwise.
pub const TIME: &str = "250ms";
/// How many times as long as a visit the second trace of a benchmark is.
pub const LONG_TRACE: u32 = 4;
/// A glance at a benchmark is this part of a visit.
pub const GLANCE_PARTS: u32 = 25;
/// Linux takes no longer argument.
const LONGEST_PATTERN: usize = 120_000;

/// The current directory is the top of the tree, and `dir` is the project's directory in it.
pub struct Build<'a> {
    pub dir: &'a Path,
    pub args: &'a [String],
}

/// What one visit asks of a harness.
#[derive(Default)]
pub struct Request<'a> {
    /// The least for each benchmark.
    pub time: Duration,
    pub filter: Option<&'a str>,
    /// Matches the names of benchmarks that the user does not want.
    pub exclude: Option<Regex>,
    /// Empty if all are.
    pub open: Vec<String>,
    /// Those that the study does not time, and that need only be seen to run.
    pub skipped: BTreeSet<String>,
    /// Those that it does not time either, but that run like the others for the data that they leave.
    pub bystanders: BTreeSet<String>,
    /// A tracer follows the visit.
    pub is_traced: bool,
    pub sharing: Sharing,
    pub slow_calls: SlowCalls,
    pub args: &'a [String],
    /// Set by the harness, once it finds a benchmark that is wanted.
    pub has_match: Cell<bool>,
}

impl Request<'_> {
    /// A pattern for the benchmarks to run, unless that is all of them.
    pub(crate) fn pattern(&self, exactly: impl FnOnce(&[String]) -> String) -> Option<String> {
        let open = (!self.open.is_empty()).then(|| exactly(&self.open));
        open.filter(|it| it.len() < LONGEST_PATTERN).or(self.filter.map(str::to_owned))
    }

    pub(crate) fn excludes(&self, name: &str) -> bool {
        self.exclude.as_ref().is_some_and(|it| it.is_match(name))
    }

    /// Those of the `listed` benchmarks that are to run.
    pub(crate) fn among<'n>(
        &self,
        listed: impl IntoIterator<Item = &'n String>,
    ) -> Result<Vec<&'n String>> {
        let (open, filter) =
            (BTreeSet::from_iter(&self.open), Regex::new(self.filter.unwrap_or(""))?);
        let is_asked = |name: &String| {
            if open.is_empty() { filter.is_match(name) } else { open.contains(name) }
        };
        let wanted =
            Vec::from_iter(listed.into_iter().filter(|it| is_asked(it) && !self.excludes(it)));
        self.has_match.set(self.has_match.get() || !wanted.is_empty());
        Ok(wanted)
    }

    /// For how long a benchmark is measured.
    pub(crate) fn time_of(&self, name: &str) -> Duration {
        if self.skipped.contains(name) { BRIEF } else { self.time }
    }

    /// The programs that the build listed. The runner is told of what the build had to leave out.
    pub(crate) fn programs(&self) -> Result<Vec<Program>> {
        let mut programs = Program::load()?;
        for (name, why) in programs.iter().flat_map(|program| &program.left_out) {
            self.leave_out(name, why);
        }
        programs.retain(Program::is_built);
        Ok(programs)
    }

    /// Tells the runner of a benchmark that is wanted, and that gets no time.
    pub(crate) fn leave_out(&self, name: &str, why: &str) {
        if !self.excludes(name) {
            println!("{LEFT_OUT}`{}`: {}", plain(name), plain(why));
        }
    }
}

/// Reports a reading for a harness that has no format of its own.
pub(crate) fn report(benchmark: &str, metric: &str, value: f64, unit: &str) -> Result<()> {
    let line =
        serde_json::json!({"benchmark": benchmark, "metric": metric, "value": value, "unit": unit});
    let mut file = fs::OpenOptions::new().create(true).append(true).open(readings())?;
    Ok(writeln!(file, "{line}")?)
}

/// Where a visit's results go.
pub(crate) fn readings() -> PathBuf {
    std::env::var_os("ONEKNOB_READINGS").unwrap_or("/dev/stdout".into()).into()
}

/// How many calls a run of this length must have at least.
pub(crate) fn least_calls(time: Duration) -> u32 {
    if time <= BRIEF { 1 } else { pace::LEAST_CALLS }
}

/// Rewrites the files with these endings in the copy of a project.
pub(crate) fn edit_sources(
    dir: &Path,
    endings: &[&str],
    edit: impl Fn(&Path, &str) -> Option<String>,
) -> Result<()> {
    for path in files_under(dir)?.iter().filter(|path| endings.iter().any(|it| path.ends_with(it)))
    {
        let path = dir.join(path);
        let Ok(source) = fs::read_to_string(&path) else { continue };
        if let Some(edited) = edit(&path, &source).filter(|edited| *edited != source) {
            fs::write(&path, edited).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

pub(crate) fn seconds(time: Duration) -> String {
    format!("{:.9}", time.as_secs_f64())
}

/// The benchmarks in the file that a variable of the runner's names.
pub fn listed_in(variable: &str) -> Result<Vec<String>> {
    let Some(path) = std::env::var_os(variable) else { return Ok(Vec::new()) };
    let listed = fs::read_to_string(path).with_context(|| format!("cannot read ${variable}"))?;
    Ok(listed.lines().map(str::to_owned).collect())
}

/// Matches `text` alone in the regular expressions of Rust, Go, Python and POSIX. The last allows no
/// backslash before a closing bracket or brace.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| r"\.+*?()|[{^$".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}

pub(crate) fn exactly(name: &str) -> String {
    format!("^{}$", escaped(name))
}

pub(crate) fn any_of(names: &[String]) -> String {
    format!("^({})$", names.iter().map(|name| escaped(name)).collect::<Vec<_>>().join("|"))
}

/// The regular files under `dir`, less those in hidden directories.
pub(crate) fn files_under(dir: &Path) -> Result<Vec<String>> {
    let is_hidden = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
    let nodes = tree::walk(dir, |path, _| is_hidden(path))?.into_iter();
    Ok(nodes.filter(|(_, kind)| *kind == NodeKind::File).map(|(path, _)| path).collect())
}

pub(crate) fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_of_names_matches_those_alone() {
        let names = ["a.b/(1+2)", r"x|y\[z]{2}^$", "µ -&~#"].map(str::to_owned);
        let pattern = regex::Regex::new(&any_of(&names)).unwrap();
        assert!(names.iter().all(|name| pattern.is_match(name)));
        assert!(["aXb/(1+2)", "a.b/(1+2)0", "x"].iter().all(|name| !pattern.is_match(name)));
    }
}
