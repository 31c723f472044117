//! Two revisions of a Python project that ask for other versions of their dependencies.
//!
//! Unless the build installs each side's own, both run with those that are installed, and so such a
//! change cannot be measured.

mod declared;

use std::collections::BTreeSet;

use oneknob_format::text::some_of;
use oneknob_harness::Toolchain;
use oneknob_runner::measure::is_test_support;
use regex::Regex;

use super::Project;
use super::command::quoted;

/// What `--exclude` must match to accept the change.
const NAME: &str = "python-dependencies";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

impl Project {
    /// What a study of these commits leaves out, if they differ in the version of a dependency.
    pub(super) fn unmeasured_requirements(&self, commits: &[String]) -> Option<String> {
        let changed = (!self.installs_packages()).then(|| self.changed_requirements(commits))?;
        let remedy = match self.suite {
            Some(_) => format!("--exclude {NAME}"),
            None => "--set 'left_out=[]'".to_owned(),
        };
        (!changed.is_empty()).then(|| {
            format!(
                "the change in the version of {}, since both sides use the packages that are \
                 installed. Install each side's in its tree with --build, or accept that with {remedy}",
                some_of(&changed, 3)
            )
        })
    }

    /// The lines that fail a build which installs packages, but not one whose version differs.
    pub(super) fn installation_checks(&self, commits: &[String]) -> Vec<String> {
        if !self.installs_packages() {
            return Vec::new();
        }
        // A harness runs with the user's interpreter, which sees only the project's own directories.
        let (places, or_else) = match &self.suite {
            Some(suite) => {
                let dirs = ["", "src", "lib", "python"];
                let dirs = dirs.map(|dir| quoted(&format!("./{}{dir}", suite.dir))).join(" ");
                (format!("{dirs} -maxdepth 1"), format!(", or accept that with --exclude {NAME}"))
            }
            None => (".".to_owned(), String::new()),
        };
        let check = |name: String| {
            let record = format!("{}-[0-9]*.dist-info", name.replace('-', "?"));
            format!(
                "find {places} -iname '{record}' 2>/dev/null | grep -q . || {{ echo 'the sides ask for \
                 different versions of {name}, and this one has none of its own. Install it with \
                 `pip install --target .`{or_else}' >&2; exit 1; }}"
            )
        };
        self.changed_requirements(commits).into_iter().map(check).collect()
    }

    /// Whether `--build` seems to give each side packages of its own.
    fn installs_packages(&self) -> bool {
        let signs = r"(?s)\b(pip3?|uv)\b.*\s(--target|-t)\b|venv\b|\b(uv|poetry|pdm|pipenv) +(sync|install)";
        self.flags.build.as_ref().is_some_and(|script| pattern(signs).is_match(script))
    }

    /// The packages whose versions differ between the first commit and the last.
    fn changed_requirements(&self, commits: &[String]) -> Vec<String> {
        let runs_python = self.flags.command.first().is_some_and(|program| {
            pattern(r"(^|/)(python|pypy|pytest)[\d.]*$|\.py$").is_match(program)
        });
        let exclude = self.flags.exclude.as_deref().and_then(|it| Regex::new(it).ok());
        if !(runs_python || self.toolchain() == Some(Toolchain::Python))
            || exclude.is_some_and(|it| it.is_match(NAME))
        {
            return Vec::new();
        }
        let tree = self.checkout.tree();
        let dir = tree.python_root().unwrap_or_default();
        let files = Vec::from_iter(tree.files.iter().filter_map(|path| path.strip_prefix(dir)));
        let imported = self.imported_packages(dir);
        let [old, new] = [&commits[0], &commits[commits.len() - 1]].map(|commit| {
            let read = |file: &str| self.checkout.text_at(commit, &format!("{dir}{file}"));
            declared::versions(&files, &imported, read)
        });
        let changed = old.iter().filter(|(name, was)| new.get(*name).is_some_and(|it| it != *was));
        changed.map(|(name, _)| name.clone()).collect()
    }

    /// What the project's packages and its benchmarks import, less the harnesses.
    fn imported_packages(&self, dir: &str) -> BTreeSet<String> {
        let own = self.checkout.files.iter().filter(|path| {
            let inner = path.strip_prefix(dir).filter(|inner| inner.ends_with(".py"));
            inner.is_some_and(|it| !is_test_support(it.as_ref()) && !declared::is_for_tools(it))
        });
        let own = own.chain(self.suite.iter().flat_map(|suite| &suite.files));
        let (import, mut all) = (pattern(r"(?m)^[ \t]*(?:from|import) +(\w+)"), BTreeSet::new());
        for text in own.map(|path| self.checkout.text(path)) {
            all.extend(import.captures_iter(&text).map(|it| declared::spelled(&it[1])));
        }
        all.retain(|name| !name.starts_with("pytest") && !name.starts_with("asv"));
        all
    }
}
