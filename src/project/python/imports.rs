//! The packages that a Python project and its benchmarks import.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::layout::Layout;
use super::lists::spelled;
use super::pattern;

/// Beside the project's modules this reads the `benchmarks`, the `conftest.py` above each, and the
/// helpers that those import.
pub fn imported(
    layout: &Layout,
    benchmarks: &[&str],
    read: impl Fn(&str) -> String,
) -> BTreeSet<String> {
    let modules = BTreeSet::from_iter(layout.modules());
    let mut all =
        BTreeSet::from_iter(modules.iter().flat_map(|path| Imports::of(&read(path)).packages));
    let (mut open, mut helpers) = (benchmarks.to_vec(), BTreeMap::<_, Vec<_>>::new());
    for &path in layout.files.difference(&modules) {
        let Some(module) = path.strip_suffix(".py") else { continue };
        let is_above = |dir: &str| benchmarks.iter().any(|it| it.starts_with(dir));
        if module.strip_suffix("conftest").is_some_and(is_above) {
            open.push(path);
        } else if layout.is_test(path) || layout.is_among_tools(path) {
            let name = module.trim_end_matches("/__init__").rsplit('/').next();
            helpers.entry(name.unwrap_or(module)).or_default().push(path);
        }
    }
    while let Some(path) = open.pop() {
        let imports = Imports::of(&read(path));
        open.extend(imports.words.iter().filter_map(|it| helpers.remove(&**it)).flatten());
        all.extend(imports.packages);
    }
    all
}

struct Imports {
    packages: Vec<String>,
    /// Every name in the statements, since any may be that of a module.
    words: Vec<String>,
}

impl Imports {
    fn of(source: &str) -> Self {
        static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"(?mx) (?:^|[:;]) [\ \t]* (?: from\ +([\w.]+)\ +import (?:\ *\([^)]*|.*) | import\ +([\w.,\ ]+) )
                  | (?:importorskip|import_module|__import__) \(\s*["']([\w.]+)"#,
            )
        });
        let words = |text: &str| -> Vec<String> {
            text.split(|it: char| !it.is_alphanumeric() && it != '_').map(str::to_owned).collect()
        };
        let mut all = Self { packages: Vec::new(), words: Vec::new() };
        for (statement, [modules]) in STATEMENT.captures_iter(source).map(|it| it.extract()) {
            let tops = modules.split(',').filter_map(|it| it.trim().split(['.', ' ']).next());
            all.packages.extend(tops.filter(|it| !it.is_empty()).map(spelled));
            all.words.extend(words(statement));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_import_names_the_package() {
        for source in [
            "import A_b.c as d",
            "import os, a_b  # why",
            "def f():\r\n    from a_b.c import d\r\n",
            "try: import a_b",
            "d = pytest.importorskip('a_b.c')",
        ] {
            let packages = Imports::of(source).packages;
            assert_eq!(packages.last().map(String::as_str), Some("a-b"), "{source}");
        }
        assert!(Imports::of("from . import a\n'''Taken\nfrom b (MIT).'''").packages.is_empty());
    }

    #[test]
    fn of_the_tests_only_what_the_benchmarks_run_is_read() {
        let files = BTreeMap::from([
            ("own/__init__.py", "import a"),
            ("tests/conftest.py", "import b"),
            ("tests/speed/test_it.py", "from .. import (\n  data,\n)"),
            ("tests/data/__init__.py", "import c"),
            ("tests/test_other.py", "import d"),
            ("tests/unit/conftest.py", "import e"),
        ]);
        let names = Vec::from_iter(files.keys().map(|it| it.to_string()));
        let read = |path: &str| files[path].to_owned();
        let all = imported(&Layout::new("", &names), &["tests/speed/test_it.py"], read);
        assert_eq!(Vec::from_iter(all), ["a", "b", "c"]);
    }
}
