//! Which files of a Python checkout serve only its developers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use oneknob_runner::measure::is_test_support;
use regex::Regex;

use super::pattern;

/// The files of a checkout, seen from the project in one directory. All paths start at the
/// checkout's top, and those of directories end in a slash or are empty.
pub struct Layout<'a> {
    pub dir: &'a str,
    pub files: BTreeSet<&'a str>,
    /// The project's directory, those of its members, and those of the workspaces above it.
    pub projects: BTreeSet<&'a str>,
}

impl<'a> Layout<'a> {
    pub fn new(dir: &'a str, files: impl IntoIterator<Item = &'a String>) -> Self {
        let files = BTreeSet::from_iter(files.into_iter().map(String::as_str));
        let marks = pattern(r"^(.*/)?(pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm)\.lock)$");
        let place =
            |file: &&'a str| Some(marks.captures(file)?.get(1).map_or("", |it| it.as_str()));
        let is_near = |place: &&str| place.starts_with(dir) || dir.starts_with(place);
        let projects = files.iter().filter_map(place).filter(is_near).chain([dir]).collect();
        Self { dir, files, projects }
    }

    /// Whether a path is in a directory such as `docs` or `examples`.
    pub fn is_among_tools(&self, path: &str) -> bool {
        self.top_directories(path).any(|(_, name)| is_for_tools(name) || is_for_tests(name))
    }

    pub fn is_test(&self, path: &str) -> bool {
        let inner = path.strip_prefix(self.dir).unwrap_or(path);
        inner.split('/').any(|name| ["tests", "conftest.py"].contains(&name))
            || self.top_directories(path).any(|(_, name)| is_for_tests(name))
    }

    /// The Python files of the project and its members, less their tests and scripts.
    pub fn modules(&self) -> impl Iterator<Item = &'a str> {
        let is_scripts = |(whole, name): (&str, &str)| {
            is_for_tools(name) && !self.files.contains(&*format!("{whole}__init__.py"))
        };
        self.files.iter().copied().filter(move |path| {
            let is_python = path.starts_with(self.dir) && path.ends_with(".py");
            is_python
                && !(path.ends_with("noxfile.py") || self.is_test(path))
                && !self.top_directories(path).any(is_scripts)
        })
    }

    /// The path and the name of each directory above `path` that lies right in a project, and is
    /// none itself. Only there does a name tell a purpose: deeper down, `format` is a part of the code.
    fn top_directories<'p>(&self, path: &'p str) -> impl Iterator<Item = (&'p str, &'p str)> {
        path.match_indices('/').filter_map(move |(end, _)| {
            let start = path[..end].rfind('/').map_or(0, |slash| slash + 1);
            let (parent, whole) = (&path[..start], &path[..=end]);
            let is_top = parent.starts_with(self.dir) && self.projects.contains(parent);
            (is_top && !self.projects.contains(whole)).then(|| (whole, &path[start..end]))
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
            r"(?ix) ^\. | (^|[^a-z]) (bench(mark)?|build|check|ci|cov(erage)?|dev(elop(ment)?)?|doc|example
              |format|lint(er|ing)?|mypy|nox(file)?|pre-commit|release|style|test(ing)?|tool|tox|typ(e|ing))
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
