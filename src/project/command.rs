//! A command and a build of the user's own, which run in each side's tree.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::text::{shell_word, some_of};
use oneknob_harness::programs::{WRAPPERS, find_program, is_machine_code, is_program};
use oneknob_harness::project::upwards;
use oneknob_study::manifest::{Manifest, Put, escaped, escaped_from_home};
use walkdir::WalkDir;

use super::Project;
use super::study::path_source;

/// A word in a manifest's script.
pub(super) fn quoted(word: &str) -> String {
    escaped(&shell_word(word))
}

/// Whether a word may stand before the program that a wrapper starts.
fn is_wrapping(word: &str) -> bool {
    WRAPPERS.contains(&word) || word.contains('=') || word.starts_with(|c: char| !c.is_alphabetic())
}

impl Project {
    /// The path from the top that a word of the command stands for, if it stays in the checkout.
    fn inside(&self, word: &str) -> Option<String> {
        let mut path = PathBuf::new();
        for part in self.checkout.path(&self.checkout.here).join(word).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
        }
        Some(path.strip_prefix(self.checkout.top()).ok()?.to_str()?.to_owned())
    }

    /// What the command's words name in the checkout, from the word at `first` on.
    pub(super) fn named_paths(&self, first: usize) -> Vec<String> {
        let words = self.flags.command.iter().enumerate().skip(first);
        // A program's bare name is looked up on PATH, also behind a wrapper such as `env`.
        let search = std::env::var_os("PATH").unwrap_or_default();
        let is_program = |at: usize, word: &str| {
            let is_wrapped = at > 0 && self.flags.command[..at].iter().all(|it| is_wrapping(it));
            !word.contains('/')
                && (at == 0
                    || is_wrapped && find_program(word.as_ref(), &search, Path::new("/")).is_some())
        };
        let words = words.filter(|(at, word)| !is_program(*at, word)).map(|(_, word)| {
            word.strip_prefix('-').and_then(|it| it.split_once('=')).map_or(&**word, |it| it.1)
        });
        let paths = words.filter_map(|word| self.inside(word));
        let paths = paths.filter(|path| !path.is_empty() && self.checkout.path(path).exists());
        Vec::from_iter(BTreeSet::from_iter(paths))
    }

    /// The command's words. An absolute path into the checkout would be the same file on every side.
    pub(super) fn command_words(&self, tree: &str) -> Result<Vec<String>> {
        let program = &self.flags.command[0];
        if program.contains(char::is_whitespace) && !Path::new(program).exists() {
            refuse!(
                "`{program}` is one word, and no shell will split it";
                help: "leave out the quotes, or write `-- sh -c {}`", shell_word(program)
            );
        }
        let word = |word: &String| {
            let is_environment = |path: &String| self.is_environment(path);
            match self.inside(word).filter(|_| word.starts_with('/') || word.contains("/bin/")) {
                Some(path) if is_environment(&path) => {
                    escaped_from_home(&self.checkout.path(&path).to_string_lossy())
                }
                Some(path) if word.starts_with('/') => format!("{tree}/{}", escaped(&path)),
                _ => escaped_from_home(word),
            }
        };
        Ok(self.flags.command.iter().map(word).collect())
    }

    /// Whether a path lies in a virtual environment of the user's, which no build here makes.
    fn is_environment(&self, path: &str) -> bool {
        self.flags.build.is_none() && self.environment_of(path).is_some()
    }

    /// The virtual environment that a path lies in.
    fn environment_of<'p>(&self, path: &'p str) -> Option<&'p str> {
        let is_marked = |dir: &&str| self.checkout.path(dir).join("pyvenv.cfg").exists();
        Some(upwards(path).find(is_marked)?.trim_end_matches('/'))
    }

    /// Whether a path is a program in machine code, or an ignored directory that holds one. Only a
    /// side's own build may supply that.
    fn is_built(&self, path: &str) -> bool {
        let depth = if self.checkout.lists(path) { 0 } else { usize::MAX };
        let files = WalkDir::new(self.checkout.path(path)).max_depth(depth);
        files.into_iter().flatten().any(|it| is_program(it.path()) && is_machine_code(it.path()))
    }

    /// The version files that installing a Python project has generated, and that it imports.
    fn generated_versions(&self) -> Vec<String> {
        let packages = self.checkout.files.iter().filter_map(|it| it.strip_suffix("__init__.py"));
        let paths =
            packages.flat_map(|dir| ["_version.py", "version.py"].map(|it| [dir, it].concat()));
        paths
            .filter(|path| self.checkout.path(path).is_file() && !self.checkout.lists(path))
            .collect()
    }

    /// Makes a source of each file that the benchmarks need and that one of the commits lacks.
    /// Returns the lines that put them in place after the build.
    pub(super) fn lend(&self, manifest: &mut Manifest, commits: &[String]) -> Result<Vec<String>> {
        let (checkout, mut lent) = (&self.checkout, Vec::new());
        let in_submodule = |path: &str| {
            upwards(path).any(|dir| !dir.is_empty() && checkout.path(dir).join(".git").exists())
        };
        let is_lacked = |path: &String| commits.iter().any(|commit| !checkout.has_at(commit, path));
        let mut paths = self.named_paths(0);
        paths.retain(|path| is_lacked(path) && !self.is_environment(path) && !in_submodule(path));
        // A build may make an environment of its own. If it does not, the side uses the checkout's.
        for dir in BTreeSet::from_iter(paths.iter().filter_map(|path| self.environment_of(path))) {
            let (own, users) = (quoted(&format!("./{dir}")), checkout.path(dir));
            lent.push(format!("[ -e {own} ] || ln -s {} {own}", quoted(&users.to_string_lossy())));
        }
        paths.retain(|path| self.environment_of(path).is_none());
        if let Some(program) = paths.iter().find(|path| self.is_built(path))
            && self.flags.build.is_none()
        {
            refuse!(
                "{program} was built in your checkout, and each side needs its own";
                help: "say how it is built, as in --build make. If it is only an input, name a copy \
                       outside the checkout"
            );
        }
        paths.retain(|path| !self.is_built(path));
        let ignored = Vec::from_iter(paths.iter().filter(|path| !checkout.lists(path)).cloned());
        manifest.caveats.extend((!ignored.is_empty()).then(|| {
            format!(
                "git ignores {}, so each side that does not build it uses the checkout's. That is \
                 right for an input, and wrong for anything made from the code",
                some_of(&ignored, 3)
            )
        }));
        if self.suite.as_ref().is_none_or(|suite| suite.interpreter.is_some()) {
            paths.extend(self.generated_versions());
        }
        for (path, number) in paths.iter().zip(1..) {
            let (name, real) = (format!("input{number}"), checkout.path(path).canonicalize()?);
            let file = real.file_name().filter(|_| !real.is_dir());
            let inner = file.map(|file| format!("/{}", quoted(&file.to_string_lossy())));
            let from = format!("{{{{source.{name}}}}}{}", inner.unwrap_or_default());
            manifest.sources.put(name, path_source(&real));
            let to = quoted(&format!("./{path}"));
            let parent = path.rsplit_once('/').map(|(dir, _)| quoted(&format!("./{dir}")));
            lent.extend(parent.map(|parent| format!("mkdir -p {parent}")));
            lent.push(format!("[ -e {to} ] || cp -R {from} {to}"));
        }
        Ok(lent)
    }
}
