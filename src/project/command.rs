//! A command and a build of the user's own, which run in each side's tree.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::Project;
use super::study::path_source;
use crate::draft::{Draft, literal, unexpanded};
use crate::error::refuse;
use crate::text::shell_word;

/// The lines of the build's script that give every side the inputs which only the checkout has.
#[derive(Default)]
pub(super) struct Lent {
    pub before: Vec<String>,
    pub after: Vec<String>,
}

/// A word in a manifest's script.
pub(super) fn quoted(word: &str) -> String {
    unexpanded(&shell_word(word))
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

    /// The command's arguments that name something in the checkout, each with its path from the top.
    pub(super) fn named_paths(&self) -> Vec<(&str, String)> {
        let words = self.flags.command.iter().skip(1);
        let words = words.map(|word| {
            word.strip_prefix('-').and_then(|it| it.split_once('=')).map_or(&**word, |it| it.1)
        });
        let paths = words.filter_map(|word| Some((word, self.inside(word)?)));
        paths.filter(|(_, path)| !path.is_empty() && self.checkout.path(path).exists()).collect()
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
                    literal(&self.checkout.path(&path).to_string_lossy())
                }
                Some(path) if word.starts_with('/') => format!("{tree}/{}", unexpanded(&path)),
                _ => literal(word),
            }
        };
        Ok(self.flags.command.iter().map(word).collect())
    }

    /// Whether a path lies in a virtual environment of the user's, which no build here makes.
    fn is_environment(&self, path: &str) -> bool {
        let is_marked = |dir| self.checkout.path(dir).join("pyvenv.cfg").exists();
        self.flags.build.is_none() && super::Checkout::upwards(path).any(is_marked)
    }

    /// Makes a source of each file that the command names and that one of the commits lacks.
    pub(super) fn lend(&self, draft: &mut Draft, commits: &[String]) -> Lent {
        let mut lent = Lent::default();
        let is_tracked = |path: &str| {
            self.checkout.line(&["ls-files", "--", &format!(":(literal){path}")]).is_some()
        };
        let is_lacked =
            |path: &String| commits.iter().any(|commit| !self.checkout.has_at(commit, path));
        let mut paths: Vec<String> = self.named_paths().into_iter().map(|(_, path)| path).collect();
        paths.sort();
        paths.dedup();
        paths.retain(|path| is_lacked(path) && !self.is_environment(path));
        for (path, number) in paths.iter().zip(1..) {
            let (name, on_disk) = (format!("input{number}"), self.checkout.path(path));
            let file = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
            let inner =
                if on_disk.is_dir() { String::new() } else { format!("/{}", quoted(&file)) };
            draft.sources.insert(&name, path_source(&on_disk.canonicalize().unwrap_or(on_disk)));
            let to = quoted(&format!("./{path}"));
            // It may be what the user's own build left, and then each side must make its own.
            lent.before.extend((!is_tracked(path)).then(|| format!("rm -rf {to}")));
            let parent = path
                .rsplit_once('/')
                .map(|(dir, _)| format!("mkdir -p {} && ", quoted(&format!("./{dir}"))));
            let copy =
                format!("{}cp -R {{{{source.{name}}}}}{inner} {to}", parent.unwrap_or_default());
            lent.after.push(format!("[ -e {to} ] || {{ {copy}; }}"));
        }
        lent
    }
}
