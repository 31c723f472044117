//! What oneknob needs to know of a harness.

use anyhow::Result;

use crate::drive::{Build, Request};
use crate::project::{Options, Suite, Tree};
use crate::readings::Parser;

/// A harness whose benchmarks oneknob finds, builds and paces by itself.
pub trait Harness: Parser {
    /// Its name in a sentence, such as "Google Benchmark".
    fn title(&self) -> &'static str;

    fn toolchain(&self) -> Toolchain;

    /// Whether a file holds benchmarks. `text` reads it.
    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool;

    /// Whether the project in `dir` would build or collect a file under it that holds benchmarks.
    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool;

    /// Adds what building and running a suite needs, or refuses it with a remedy.
    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()>;

    /// Builds the benchmarks in the current directory, and lists their programs for [`Harness::run`].
    fn build(&self, build: &Build) -> Result<()>;

    /// Runs each benchmark that is asked for, for as long as is asked, and lets it report.
    fn run(&self, request: &Request) -> Result<()>;

    /// The arguments that make one of its programs run this benchmark alone.
    fn arguments_for(&self, benchmark: &str) -> Vec<String>;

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
    /// The user's own build.
    Other,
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
