//! What a harness prints beside its results, which is often the only sign that some are missing.

use std::path::Path;

use oneknob_format::text::without_bom;
use regex::Regex;

use super::Result;
use crate::readings::file;

/// A pattern of our own, compiled once. `^` and `$` match at every line.
macro_rules! fixed {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!("(?mR)", $pattern)).expect("a fixed pattern")
        });
        &*COMPILED
    }};
}
pub(crate) use fixed;

/// Stdout and stderr. Harnesses and their versions differ in which gets what, and scripts join them.
#[derive(Default)]
pub struct Log([String; 2]);

impl Log {
    pub fn load(stdout: &Path, stderr: &Path) -> Result<Log> {
        Ok(Log([uncoloured(&file::load(stdout)?), uncoloured(&file::load(stderr)?)]))
    }

    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn find(&self, pattern: &Regex) -> Option<&str> {
        self.streams().find_map(|text| Some(pattern.find(text)?.as_str()))
    }

    /// The matches in the stream that has more, since `tee` may copy one to the other.
    pub fn count(&self, pattern: &Regex) -> usize {
        self.streams().map(|text| pattern.find_iter(text).count()).max().unwrap_or(0)
    }

    /// The line by which cargo or a Rust program says that it failed.
    pub fn rust_failure(&self) -> Option<&str> {
        self.find(fixed!(r"^(?:error: (?:bench|test) failed|thread 'main'.* panicked at ).*"))
    }
}

/// Only whole sequences go, so that a stray escape character cannot swallow a result.
pub fn uncoloured(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(without_bom(text));
    fixed!(r"\x1b\[[0-9;]*[mK]|\x1b\(B|\x0f").replace_all(&text, "").into_owned()
}
