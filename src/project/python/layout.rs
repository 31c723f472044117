//! The Python projects of a checkout, and which of their files serve only their developers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use oneknob_runner::measure::is_test_support;
use regex::Regex;

use super::lists::LOCK_FILES;
use super::pattern;

const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

/// The files of a checkout, seen from the project in one directory. All paths start at the
/// checkout's top, and those of directories end in a slash or are empty.
pub struct Layout<'a> {
    pub dir: &'a str,
    pub files: BTreeSet<&'a str>,
    /// The directories of this project and all others.
    pub projects: BTreeSet<&'a str>,
}

impl<'a> Layout<'a> {
    pub fn new(dir: &'a str, files: impl IntoIterator<Item = &'a String>) -> Self {
        let files = BTreeSet::from_iter(files.into_iter().map(String::as_str));
        let place = |file: &&'a str| {
            let (dir, name) = file.split_at(file.rfind('/').map_or(0, |slash| slash + 1));
            (PROJECT_FILES.contains(&name) || LOCK_FILES.contains(&name)).then_some(dir)
        };
        let projects = files.iter().filter_map(place).chain([dir]).collect();
        Self { dir, files, projects }
    }

    /// The directory of the innermost project that holds a path, and the path from there.
    pub fn split<'p>(&self, path: &'p str) -> (&'p str, &'p str) {
        let mut ends = path.rmatch_indices('/').map(|(slash, _)| slash + 1);
        path.split_at(ends.find(|end| self.projects.contains(&path[..*end])).unwrap_or(0))
    }

    /// Whether a project counts without anything asking for it: it is this one, a workspace above it,
    /// or a member that is not among their tools.
    pub fn is_central(&self, project: &str) -> bool {
        self.dir.starts_with(project)
            || project.starts_with(self.dir) && !self.is_among_tools(project)
    }

    /// Whether a path is in a directory such as `docs` or `examples`.
    pub fn is_among_tools(&self, path: &str) -> bool {
        self.top_directories(path).any(|(_, name)| is_for_tools(name) || is_for_tests(name))
    }

    /// Below a project's top only `tests` says so, since packages such as `django.test` are code.
    pub fn is_test(&self, path: &str) -> bool {
        let inner = path.strip_prefix(self.dir).unwrap_or(path);
        inner.split('/').any(|name| ["tests", "conftest.py"].contains(&name))
            || self.top_directories(path).any(|(_, name)| is_for_tests(name))
    }

    /// Whether a file is a test, or lies among tools and in no package.
    pub fn is_beside_code(&self, path: &str) -> bool {
        let holds_tools = |(whole, name): (&str, &str)| {
            is_for_tools(name) && !self.files.contains(&*format!("{whole}__init__.py"))
        };
        self.is_test(path) || self.top_directories(path).any(holds_tools)
    }

    /// The Python files of the project and its members, less their tests and tools.
    pub fn modules(&self) -> impl Iterator<Item = &'a str> {
        self.files.iter().copied().filter(|path| {
            let is_python = path.starts_with(self.dir) && path.ends_with(".py");
            is_python && !path.ends_with("noxfile.py") && !self.is_beside_code(path)
        })
    }

    /// The path and the name of each directory above `path` that lies right in a project, and is
    /// none itself. Only there does a name tell a purpose: deeper down, `format` is a part of the code.
    fn top_directories<'p>(&self, path: &'p str) -> impl Iterator<Item = (&'p str, &'p str)> {
        path.match_indices('/').filter_map(move |(end, _)| {
            let start = path[..end].rfind('/').map_or(0, |slash| slash + 1);
            let (parent, whole) = (&path[..start], &path[..=end]);
            let is_top = self.projects.contains(parent) && !self.projects.contains(whole);
            (is_top && !self.dir.starts_with(whole)).then(|| (whole, &path[start..end]))
        })
    }
}

fn is_for_tests(name: &str) -> bool {
    is_test_support(Path::new(name))
}

/// Whether the name of a directory, a list or an extra says that it serves the project's developers.
pub fn is_for_tools(name: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?ix) ^\. | (^|[^a-z]) (bench(mark)?|build|check|ci|cov(er(age)?)?|dev(el(op(ment)?)?)?
              |doc(umentation)?|example|flake8|format(ting)?|lint(er|ing)?|mypy|nox(file)?|pre-commit
              |qa|quality|release|rtd|script|(code)?style|test(ing)?|tool|towncrier|tox|typ(e|ing)|website)
              s? ([^a-z]|$)",
        )
    });
    WORDS.is_match(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_word_in_the_name_of_a_module_a_package_or_a_member_hides_no_code() {
        let code = "check/__init__.py format.py lint/a.py lint/setup.py packages/format/a.py \
                    src/own/perf/a.py src/own/types.py";
        let others = "conftest.py docs/conf.py examples/one/a.py examples/one/setup.py \
                      lint/docs/conf.py noxfile.py src/own/tests/a.py test/__init__.py README.md";
        for dir in ["", "tools/"] {
            let within = |all: &str| Vec::from_iter(all.split(' ').map(|it| format!("{dir}{it}")));
            let files = [within(code), within(others)].concat();
            assert_eq!(Vec::from_iter(Layout::new(dir, &files).modules()), within(code));
        }
    }
}
