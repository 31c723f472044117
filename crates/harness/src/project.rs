//! A project's files as a harness sees them, and the suite of benchmarks that it finds there.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::error::refuse;
use regex::Regex;

use crate::programs::find_program;

/// A checkout. Paths start at its top, and that of a directory is empty or ends in a slash.
pub struct Tree<'a> {
    pub top: &'a Path,
    /// Where the user stands.
    pub here: &'a str,
    pub files: &'a [String],
}

impl Tree<'_> {
    pub fn path(&self, path: &str) -> PathBuf {
        self.top.join(path)
    }

    /// Empty if there is no such file.
    pub fn text(&self, path: &str) -> String {
        let bytes =
            Some(self.path(path)).filter(|it| it.is_file()).and_then(|it| std::fs::read(it).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// The nearest directory at or above `path` that has a file of this name.
    pub fn nearest<'p>(&self, path: &'p str, name: &str) -> Option<&'p str> {
        upwards(path).find(|dir| self.path(dir).join(name).is_file())
    }

    pub fn is_python_project(&self, dir: &str) -> bool {
        const MARKS: [&str; 5] =
            ["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini"];
        MARKS.iter().any(|name| self.path(dir).join(name).is_file())
    }

    /// The Python project that the user stands in.
    pub fn python_root(&self) -> Option<&str> {
        upwards(self.here).find(|dir| self.is_python_project(dir))
    }
}

/// The directory of `path`, and each directory above it, up to the top.
pub fn upwards(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..=end]).chain([""])
}

/// What the user has asked for.
pub struct Options<'a> {
    /// Each `--arg`.
    pub args: &'a [String],
    pub exclude: Option<&'a str>,
    pub has_build: bool,
    pub has_time: bool,
}

impl Options<'_> {
    /// Whether some argument starts like one of these.
    pub fn has_arg(&self, starts: &[&str]) -> bool {
        self.args.iter().any(|arg| starts.iter().any(|start| arg.starts_with(start)))
    }
}

/// The benchmarks of one harness in one project.
#[derive(Default)]
pub struct Suite {
    /// The project's directory.
    pub dir: String,
    /// Those that hold benchmarks.
    pub files: Vec<String>,
    /// Those under `dir` that hold benchmarks of the harness, and that the project does not take.
    pub other_files: Vec<String>,
    /// For the build, before the user's own.
    pub args: Vec<String>,
    /// Variables for the build and the runs.
    pub env: Vec<(&'static str, &'static str)>,
    pub interpreter: Option<PathBuf>,
    /// What follows "the harness's own loop" where a report says what was timed.
    pub boundary: &'static str,
    /// What the user is told before anything runs.
    pub remarks: Vec<String>,
    /// The benchmarks under `dir` that are not timed, and that the user has not left out on purpose.
    pub left_out: Vec<String>,
}

impl Suite {
    /// Notes that `what` is not timed, unless `--exclude` matches its name.
    pub fn leave_out(&mut self, name: &str, what: String, options: &Options) {
        let exclude = options.exclude.and_then(|it| Regex::new(it).ok());
        if !exclude.is_some_and(|it| it.is_match(name)) {
            self.left_out.push(format!("{what}; --exclude accepts that"));
        }
    }
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    find_program(name.as_ref(), &std::env::var_os("PATH")?, ".".as_ref())
}

/// Refuses a project whose build tool is missing.
pub fn require(tool: &str) -> Result<()> {
    if on_path(tool).is_none() {
        refuse!("this project needs {tool}, which is not on PATH"; help: "install it, or add it to PATH");
    }
    Ok(())
}
