//! Building a project's own benchmarks, and starting them as its own tools would.
//!
//! This is what `oneknob harness` does inside a step or a visit. A build leaves a list of the
//! programs that it made, and a visit starts those, narrowed to the benchmarks that are still open.

pub mod cargo;
pub mod criterion;
pub mod go;
pub mod google;
pub mod libtest;
mod pace;
pub mod pytest;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, NodeKind};
use oneknob_format::error::{error, fail};
use oneknob_format::privacy;
use oneknob_format::text::plain;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::programs::is_library;
use crate::readings::LEFT_OUT;

/// All that a build adds to the tree lies here.
pub const DIRECTORY: &str = ".oneknob";
/// What is left of cargo's target directory. The step's `incremental` keeps it out of the result.
pub const WARM: &str = ".oneknob/warm";
const PROGRAMS: &str = ".oneknob/programs.json";
/// In a program's variables, the top of the tree, which moves between a build and a visit.
const TOP: &str = "<tree>";
/// How long each benchmark is timed in a visit, unless the user says otherwise.
pub const TIME: &str = "250ms";
/// The variable that names the one benchmark to run.
pub const ONLY: &str = "ONEKNOB_ONLY";
/// Linux takes no longer argument.
const LONGEST_PATTERN: usize = 120_000;

/// The current directory is the top of the tree, and `dir` is the project's directory in it.
pub struct Build<'a> {
    pub dir: &'a Path,
    pub args: &'a [String],
}

pub struct Visit<'a> {
    /// The least for each benchmark.
    pub time: Duration,
    pub filter: Option<&'a str>,
    /// Matches the names of benchmarks that the user does not want.
    pub exclude: Option<Regex>,
    /// Empty if all are.
    pub open: Vec<String>,
    pub args: &'a [String],
}

impl Visit<'_> {
    /// A pattern for the benchmarks to run, unless that is all of them.
    fn pattern(&self, exactly: impl FnOnce(&[String]) -> String) -> Option<String> {
        let open = (!self.open.is_empty()).then(|| exactly(&self.open));
        open.filter(|it| it.len() < LONGEST_PATTERN).or(self.filter.map(str::to_owned))
    }

    fn excludes(&self, name: &str) -> bool {
        self.exclude.as_ref().is_some_and(|it| it.is_match(name))
    }

    /// The programs that cargo built and that can be timed. The runner is told of the others.
    fn programs(&self) -> Result<Vec<Program>> {
        let (unknown, known): (Vec<_>, _) =
            Program::load()?.into_iter().partition(|program| program.has_unknown_harness);
        for program in unknown {
            self.leave_out(&program.name, "this target's harness is neither Criterion nor libtest");
        }
        Ok(known)
    }

    /// Tells the runner of a benchmark that is wanted, and that gets no time.
    fn leave_out(&self, name: &str, why: &str) {
        if !self.excludes(name) {
            println!("{LEFT_OUT}`{}`: {}", plain(name), plain(why));
        }
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.9}", time.as_secs_f64())
}

/// The benchmarks that the runner still wants.
pub fn open_benchmarks() -> Result<Vec<String>> {
    let Some(path) = std::env::var_os("ONEKNOB_OPEN") else { return Ok(Vec::new()) };
    let listed = fs::read_to_string(path).context("cannot read $ONEKNOB_OPEN")?;
    Ok(listed.lines().map(str::to_owned).collect())
}

/// Matches `text` alone in the regular expressions of Rust, Go, Python and POSIX. The last allows no
/// backslash before a closing bracket or brace.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| r"\.+*?()|[{^$".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}

fn any_of(names: &[String]) -> String {
    format!("^({})$", names.iter().map(|name| escaped(name)).collect::<Vec<_>>().join("|"))
}

/// A program with benchmarks. Its paths start at the top of the tree.
#[derive(Default, Serialize, Deserialize)]
struct Program {
    path: PathBuf,
    dir: PathBuf,
    /// Go's package, or cargo's target.
    name: String,
    env: BTreeMap<String, String>,
    /// The minor version of a Criterion before 1.0.
    criterion: Option<u32>,
    /// A target of cargo's that brings its own harness. It is only named, and never started.
    #[serde(default)]
    has_unknown_harness: bool,
}

impl Program {
    fn save(programs: &[Program]) -> Result<()> {
        fs::create_dir_all(DIRECTORY)?;
        Ok(fs::write(PROGRAMS, serde_json::to_vec_pretty(programs)?)?)
    }

    fn load() -> Result<Vec<Program>> {
        let listed = fs::read(PROGRAMS).context(error!(
            "cannot read {PROGRAMS}";
            help: "run `oneknob harness build` in a step, and make that step the `cwd`"
        ))?;
        Ok(serde_json::from_slice(&listed)?)
    }

    fn set(&mut self, name: &str, value: &str, top: &Path) {
        let value = value.replace(&*top.to_string_lossy(), TOP);
        self.env.insert(name.to_owned(), privacy::mask(&value));
    }

    fn command(&self) -> Result<Command> {
        let top = std::env::current_dir()?;
        let dir: PathBuf = top.join(&self.dir).components().collect();
        let mut command = Command::new(top.join(&self.path));
        command.env("PWD", &dir).current_dir(dir);
        for (name, value) in &self.env {
            command.env(name, privacy::unmask(value).replace(TOP, &top.to_string_lossy()));
        }
        Ok(command)
    }
}

/// A build tool in `dir`. A cohort often lies in the user's checkout, whose repository a build
/// must neither describe nor refresh.
fn tool(name: &str, dir: &Path) -> Result<Command> {
    let top = std::env::current_dir()?;
    let dir: PathBuf = top.join(dir).components().collect();
    if !dir.is_dir() {
        fail!("this revision has no directory {}", dir.strip_prefix(&top)?.display());
    }
    let mut command = Command::new(name);
    command.env("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(&top));
    command.env("PWD", &dir).current_dir(dir);
    Ok(command)
}

fn name_of(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string()
}

fn cannot_start(command: &Command) -> oneknob_format::error::Error {
    error!("cannot start {}", name_of(command); help: "check that it is installed, and on PATH")
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => fail!("{} exited with {code}", name_of(command)),
        (_, signal) => fail!("{} was ended by signal {}", name_of(command), signal.unwrap_or(0)),
    }
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    check(command, status)
}

fn stdout_of(command: &mut Command) -> Result<String> {
    let ended = command.stderr(Stdio::inherit()).output().with_context(|| cannot_start(command))?;
    check(command, ended.status)?;
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

/// The stdout of a run whose results are not the visit's. What it prints is shown only if it fails.
fn quietly(command: &mut Command) -> Result<String> {
    let ended = command.output().with_context(|| cannot_start(command))?;
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    if !ended.status.success() {
        print!("{stdout}");
        eprint!("{stderr}");
    }
    check(command, ended.status).map(|()| stdout.into_owned())
}

/// The regular files under `dir`, less those in hidden directories.
fn files_under(dir: &Path) -> Result<Vec<String>> {
    let is_hidden = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
    let nodes = tree::walk(dir, |path, _| is_hidden(path))?.into_iter();
    Ok(nodes.filter(|(_, kind)| *kind == NodeKind::File).map(|(path, _)| path).collect())
}

fn holds(bytes: &[u8], text: &str) -> bool {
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
