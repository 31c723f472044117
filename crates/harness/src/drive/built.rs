//! The list of programs that a build leaves for the visits.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::error::error;
use oneknob_format::privacy;
use serde::{Deserialize, Serialize};

use super::DIRECTORY;

const PROGRAMS: &str = ".oneknob/programs.json";
/// In a program's variables, the top of the tree, which moves between a build and a visit.
const TOP: &str = "<tree>";

/// A program with benchmarks. Its paths start at the top of the tree.
#[derive(Default, Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    pub dir: PathBuf,
    /// Go's package, or cargo's target.
    pub name: String,
    pub env: BTreeMap<String, String>,
    /// The minor version of a Criterion before 1.0.
    pub criterion: Option<u32>,
    /// It uses the fork criterion2, which refuses `--noplot`.
    #[serde(default)]
    pub has_no_plots: bool,
    /// Those of the user's arguments that are for the program, and not for its build.
    #[serde(default)]
    pub args: Vec<String>,
    /// Its benchmarks, where the build lists them, each with the words that select it.
    #[serde(default)]
    pub benchmarks: BTreeMap<String, Vec<String>>,
    /// Its harness counts allocations.
    #[serde(default)]
    pub counts_allocations: bool,
    /// What its benchmarks were meant to cover and do not, by name, each with the reason.
    #[serde(default)]
    pub left_out: BTreeMap<String, String>,
}

impl Program {
    /// Otherwise it only stands for what is left out.
    pub fn is_built(&self) -> bool {
        !self.path.as_os_str().is_empty()
    }

    /// Puts its program's `title` before each benchmark whose name another program has too.
    pub fn tell_namesakes_apart(programs: &mut [Program], title: impl Fn(&Program) -> String) {
        let mut owners = BTreeMap::<String, usize>::new();
        for name in programs.iter().flat_map(|program| program.benchmarks.keys()) {
            *owners.entry(name.clone()).or_default() += 1;
        }
        for program in programs {
            program.name = title(program);
            let listed = std::mem::take(&mut program.benchmarks).into_iter();
            let named = listed.map(|(name, words)| match owners[&name] {
                1 => (name, words),
                _ => (format!("{}: {name}", program.name), words),
            });
            program.benchmarks = named.collect();
        }
    }

    pub fn save(programs: &[Program]) -> Result<()> {
        fs::create_dir_all(DIRECTORY)?;
        Ok(fs::write(PROGRAMS, serde_json::to_vec_pretty(programs)?)?)
    }

    pub fn load() -> Result<Vec<Program>> {
        let listed = fs::read(PROGRAMS).context(error!(
            "cannot read {PROGRAMS}";
            help: "run `oneknob harness build` in a step, and make that step the `cwd`"
        ))?;
        Ok(serde_json::from_slice(&listed)?)
    }

    pub fn set(&mut self, name: &str, value: &str, top: &Path) {
        let value = value.replace(&*top.to_string_lossy(), TOP);
        self.env.insert(name.to_owned(), privacy::mask(&value));
    }

    pub fn command(&self) -> Result<Command> {
        self.started_by(std::env::current_dir()?.join(&self.path))
    }

    /// Another program, such as an interpreter, with this one's directory, arguments and variables.
    pub fn started_by(&self, program: impl AsRef<std::ffi::OsStr>) -> Result<Command> {
        let top = std::env::current_dir()?;
        let dir: PathBuf = top.join(&self.dir).components().collect();
        let mut command = Command::new(program);
        command.args(&self.args).env("PWD", &dir).current_dir(dir);
        for (name, value) in &self.env {
            command.env(name, privacy::unmask(value).replace(TOP, &top.to_string_lossy()));
        }
        Ok(command)
    }
}
