//! What oneknob needs to know of a format, to read what a command reported in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use oneknob_format::records::{Command, Format};

use super::Result;
use super::collect::Collector;
use super::log::Log;

pub trait Parser: Sync {
    fn format(&self) -> Format;

    /// Hands each number in these files to `out`. The log is empty when a stored visit is read again.
    fn read(&self, files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()>;

    fn stdout(&self) -> Stdout;

    /// What to do about a command that reported nothing.
    fn help_if_silent(&self) -> &'static str;

    /// Whether the format is that of a harness, which chooses how often to call the code.
    fn is_of_harness(&self) -> bool {
        true
    }

    /// Fails if the log tells of a failure, whose exit code a pipe may have hidden.
    fn check_failures(&self, _log: &Log) -> Result<()> {
        Ok(())
    }

    /// The variables that make a command write its results to `readings`.
    fn steering(&self, _command: &Command, _readings: &Path) -> Vec<(&'static str, OsString)> {
        Vec::new()
    }

    /// The file in the command's directory that results go to, unless it is told otherwise.
    fn usual_file(&self) -> Option<&'static str> {
        None
    }

    /// Whether a file in a directory of results is one to read.
    fn is_result(&self, _file: &Path) -> bool {
        true
    }

    /// Checks that these files are all of a run's results, and adds those that belong with them.
    fn complete(&self, files: Vec<PathBuf>, _readings: &Path, _log: &Log) -> Result<Vec<PathBuf>> {
        Ok(files)
    }

    /// One file to store in place of many small ones, which [`Parser::read`] must take too.
    fn joined(&self, _files: &[PathBuf]) -> Result<Option<String>> {
        Ok(None)
    }
}

/// What a command that reports in some format has on its stdout.
#[derive(Clone, Copy, PartialEq)]
pub enum Stdout {
    /// Whatever its own work prints.
    Own,
    /// The results if it starts like JSON, and else its own output.
    JsonOrOwn,
    /// The results, in the lines that start with one of these, among its own output.
    Lines(&'static [&'static str]),
    /// The harness's report for people.
    Report,
    /// The results if it starts like JSON, and else such a report.
    JsonOrReport,
}
