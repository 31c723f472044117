//! Compiling C and C++ through ccache, in the mode in which it hashes the preprocessor's output.
//!
//! Its direct mode misses a new header that shadows an old one. Its `base_dir` is left unset, since
//! that changes `__FILE__` and debug information: an object must be what the compiler would write.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::cohort::tree;
use oneknob_format::records::TreeEntry;
use regex::bytes::Regex;

use super::Carryover;
use crate::cache::make_own_directory;
use crate::exec::toolchains::family;
use crate::relink::is_plain_path;
use crate::sys::launcher::Process;
use crate::sys::watch::Trace;
use crate::sys::{disk, loader};

const COMPILERS: [&str; 6] = ["c++", "cc", "clang", "clang++", "g++", "gcc"];
const SOURCES: [&str; 15] =
    ["C", "S", "asm", "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "in", "inc", "inl", "s"];

pub fn has_run(trace: &Trace) -> bool {
    let is_ccache =
        |program: &PathBuf| program.canonicalize().is_ok_and(|it| family(&it) == "ccache");
    trace.programs.iter().any(is_ccache)
}

impl Carryover {
    /// Gives `process` the variables for that, if ccache is installed and can serve these `files`,
    /// which lie in `source`. `scratch` is a directory that lasts as long as the step.
    pub fn enable_ccache(
        &self,
        process: &mut Process,
        (source, files): (&Path, &[TreeEntry]),
        scratch: &Path,
    ) -> Result<()> {
        let Some(ccache) = process.find("ccache".as_ref()) else { return Ok(()) };
        let is_c = |path: &&str| path.rsplit_once('.').is_some_and(|it| SOURCES.contains(&it.1));
        let sources = Vec::from_iter(files.iter().map(|file| &*file.path).filter(is_c));
        let is_unfit = sources.is_empty()
            || sources.iter().any(|path| includes_by_assembler(&source.join(path)))
            || !is_plain_path(self.dir())
            || disk::is_full(self.dir());
        if is_unfit {
            return Ok(());
        }
        let [objects, compilers, key] =
            ["ccache", "compilers", "key"].map(|it| self.dir().join(it));
        make_own_directory(&objects)?;
        tree::remove(&compilers)?;
        fs::create_dir(&compilers)?;
        for name in compiler_names(process) {
            symlink(&ccache, compilers.join(name))?;
        }
        // The directory's name is a hash of the step, `relink` included. This takes it into the key
        // of each object, also where the build names a `CCACHE_DIR` of its own.
        tree::remove(&key)?;
        fs::write(&key, self.dir().file_name().unwrap_or_default().as_encoded_bytes())?;
        let mut search = OsString::from(compilers);
        search.extend([":".as_ref(), process.search_path()]);
        process.env.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b"CCACHE_"));
        process.env.retain(|(name, _)| name != "PATH");
        let settings: [(&str, OsString); 9] = [
            ("PATH", search),
            ("CCACHE_NODIRECT", "1".into()),
            ("CCACHE_NODEPEND", "1".into()),
            ("CCACHE_COMPILERCHECK", "content".into()),
            ("CCACHE_EXTRAFILES", key.into()),
            ("CCACHE_DIR", objects.into()),
            ("CCACHE_MAXSIZE", format!("{}k", self.ccache_bytes.div_ceil(1000).max(1)).into()),
            // No other file of settings is read then.
            ("CCACHE_CONFIGPATH", scratch.join("ccache.conf").into()),
            ("CCACHE_TEMPDIR", scratch.join("ccache").into()),
        ];
        process.env.extend(settings.map(|(name, value)| (name.into(), value)));
        Ok(())
    }
}

/// The names under which the process finds a compiler. A script may add flags that ccache never sees.
fn compiler_names(process: &Process) -> Vec<&str> {
    let chosen = process.env.iter().filter(|(name, _)| name == "CC" || name == "CXX");
    let chosen = chosen.filter_map(|(_, value)| value.to_str()).filter(|name| {
        !name.contains('/')
            && !COMPILERS.contains(name)
            && COMPILERS.contains(&family(name.as_ref()))
    });
    let is_binary = |path: PathBuf| loader::interpreter(&path, process.search_path()).is_none();
    let names = std::collections::BTreeSet::from_iter(chosen.chain(COMPILERS)).into_iter();
    names.filter(|name| process.find(name.as_ref()).is_some_and(is_binary)).collect()
}

/// The assembler's `.include` and `.incbin` read a file after the preprocessor has run, so ccache
/// misses its edits. It knows the second, but only in some spellings.
fn includes_by_assembler(file: &Path) -> bool {
    static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)\.incbin\b|\.include(\s|\\t)*\\?""#).expect("a fixed pattern")
    });
    fs::read(file).is_ok_and(|text| DIRECTIVE.is_match(&text))
}
