//! What oneknob needs to know of a harness.

use anyhow::Result;

use crate::drive::{Build, Request};
use crate::project::{Options, Suite, Tree};
use crate::readings::{Driven, Parser};

/// A harness whose benchmarks oneknob finds, builds and paces by itself.
pub trait Harness: Sync {
    /// What `--format` and `oneknob harness` call it.
    fn name(&self) -> &'static str;

    /// Its name in a sentence, such as "Google Benchmark".
    fn title(&self) -> &'static str;

    fn toolchain(&self) -> Toolchain;

    /// What reads its results. Unless it has a format of its own, [`Harness::run`] reports them.
    fn parser(&self) -> &'static dyn Parser {
        &Driven
    }

    /// Whether a file holds benchmarks. `text` reads it.
    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool;

    /// Whether the project in `dir` would build or collect a file under it that holds benchmarks.
    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool;

    /// Whether it can run here. Of two harnesses that take the same files, one that can is chosen.
    fn is_installed(&self, _tree: &Tree, _dir: &str) -> bool {
        true
    }

    /// Adds what building and running a suite needs, or refuses it with a remedy.
    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()>;

    /// What must be done to the copy of a project before the user's own build.
    fn before_build(&self) -> Option<fn() -> Result<()>> {
        None
    }

    /// Text by which one of its programs is told from those of cargo's other harnesses.
    fn sign_in_program(&self) -> Option<&'static str> {
        None
    }

    /// Builds the benchmarks in the current directory, and lists their programs for [`Harness::run`].
    fn build(&self, build: &Build) -> Result<()>;

    /// Runs each benchmark that is asked for, for as long as is asked, and lets it report.
    fn run(&self, request: &Request) -> Result<()>;

    /// The arguments that make one of its programs run this benchmark alone, where a command of the
    /// user's own reports in its format.
    fn arguments_for(&self, _benchmark: &str) -> Vec<String> {
        Vec::new()
    }

    /// Where benchmarks share their files with other code: whether an edit changed the benchmarks.
    /// `None` leaves the file to be judged as a whole.
    fn is_benchmark_edit(&self, _edit: &Edit) -> Option<bool> {
        None
    }

    /// The least and most seconds that it takes for a benchmark, if it cannot be told how long to take.
    fn fixed_seconds(&self) -> Option<[f64; 2]> {
        None
    }

    /// How many benchmarks a file defines. It is asked only of a harness with fixed times.
    fn count_in(&self, _source: &str) -> usize {
        0
    }
}

/// What builds a harness's benchmarks, and so which variables and settings files reach the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toolchain {
    Cargo,
    Go,
    /// Nothing is compiled, and the first argument of a build or a run is the interpreter.
    Python,
    Maven,
    Node,
    /// The user's own build.
    Other,
}

impl Toolchain {
    /// Whether the timed code is compiled as it runs. Each process then lays it out anew.
    pub fn has_jit(self) -> bool {
        matches!(self, Toolchain::Maven | Toolchain::Node)
    }
}

/// A file that differs between two revisions.
pub struct Edit<'a> {
    pub path: &'a str,
    /// Reads the old text and the new.
    pub texts: &'a dyn Fn() -> [String; 2],
    /// It lies in a directory of benchmarks, or one of them takes it in.
    pub serves_benchmarks: bool,
    /// Some file in its directory holds benchmarks.
    pub is_beside_benchmarks: bool,
}
