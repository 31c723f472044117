//! The changes to a Python project that its own files do not carry: those in the versions of its
//! dependencies, and those in an extension module that nothing builds.

mod layout;
mod lists;
mod requirements;

use std::collections::BTreeSet;

use anyhow::Result;
use oneknob_format::text::some_of;
use oneknob_harness::Toolchain;
use regex::Regex;

use super::Project;
use layout::Layout;
use requirements::Requirements;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

impl Project {
    /// What a study of these commits cannot be sure to measure, and the user has not accepted.
    pub(super) fn unmeasured_in_python(&self, old: &str, new: &str) -> Result<Vec<String>> {
        let runs_python = self.flags.command.first().is_some_and(|program| {
            pattern(r"(^|/)(python|pypy|pytest)[\d.]*$|\.py$").is_match(program)
        });
        if !runs_python && self.toolchain() != Some(Toolchain::Python) {
            return Ok(Vec::new());
        }
        let tree = self.checkout.tree();
        let old_files = self.checkout.files_at(old)?;
        let files = self.checkout.files.iter().chain(&old_files);
        let layout = Layout::new(tree.python_root().unwrap_or_default(), files);
        let exclude = self.flags.exclude.as_deref().and_then(|it| Regex::new(it).ok());
        let remedy = |name: &str, found: &[String]| {
            let is_open =
                !found.is_empty() && !exclude.as_ref().is_some_and(|it| it.is_match(name));
            is_open.then(|| match self.suite {
                Some(_) => format!("--exclude {name}"),
                None => "--set 'left_out=[]'".to_owned(),
            })
        };
        let packages = self.changed_requirements(&layout, [old, new]);
        let dependencies = remedy("python-dependencies", &packages).map(|remedy| {
            format!(
                "the change in the version of {}, unless --build installs each side's in its tree. \
                 If it does, or to accept that, give {remedy}",
                some_of(&packages, 3)
            )
        });
        let files = self.edits_of_unbuilt_extension(&layout, old, new)?;
        let extensions = remedy("python-extensions", &files).map(|remedy| {
            format!(
                "the project's extension module, which the edit of {} may change. Build it beside \
                 its package with --build, or accept that with {remedy}",
                some_of(&files, 3)
            )
        });
        Ok(dependencies.into_iter().chain(extensions).collect())
    }

    /// The packages that only one commit needs, or that they need in different versions.
    fn changed_requirements(&self, layout: &Layout, commits: [&str; 2]) -> Vec<String> {
        let [old, new] = commits
            .map(|commit| Requirements::read(layout, &|file| self.checkout.text_at(commit, file)));
        if old == new {
            return Vec::new();
        }
        let imported = self.imported_packages(layout);
        let (old, new) = (old.versions(&imported), new.versions(&imported));
        let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
        Vec::from_iter(BTreeSet::from_iter(changed.map(|name| name.to_string())))
    }

    /// Anything may go into an extension module but prose, tests and the packages' Python code.
    fn edits_of_unbuilt_extension(
        &self,
        layout: &Layout,
        old: &str,
        new: &str,
    ) -> Result<Vec<String>> {
        let dir = layout.dir;
        let signs = pattern(
            r#"(?imx)cython | (ext|cffi)[-_]modules | maturin | mesonpy | nanobind | pybind11
              | rust_extensions | scikit.build | setuptools.rust | tool\.poetry\.build
              | ^build\s*=\s*["'].*\.py"#,
        );
        let builds_one = |file: &&str| signs.is_match(&self.checkout.text(&format!("{dir}{file}")));
        if self.flags.build.is_some() || !["pyproject.toml", "setup.py"].iter().any(builds_one) {
            return Ok(Vec::new());
        }
        let aside = pattern(r"^(\.[^/]*$|\.git|docs?/)|(^|/)[A-Z]+$|\.(md|rst|pyi)$");
        let module = pattern(r"^((?:src/|lib/|python/)?[^/]+/).*\.py$");
        let is_module = |path: &str| {
            let init = module.captures(path).map(|it| format!("{dir}{}__init__.py", &it[1]));
            init.is_some_and(|it| self.checkout.has_at(new, &it))
        };
        // git may list a file that was only touched. A submodule has no text.
        let is_same = |path: &str| {
            let was = self.checkout.text_at(old, path);
            was.is_some() && was == self.checkout.text_at(new, path)
        };
        let mut edited = self.checkout.touched(old, new)?;
        edited.retain(|path| {
            let inner = path.strip_prefix(dir).unwrap_or(path);
            let is_no_part = aside.is_match(inner) || layout.is_test(path);
            !(is_no_part || is_module(inner) || is_same(path))
        });
        Ok(edited)
    }

    /// What the project's packages and its benchmarks import.
    fn imported_packages(&self, layout: &Layout) -> BTreeSet<String> {
        let benchmarks = self.suite.iter().flat_map(|suite| &suite.files);
        let own = layout.modules().chain(benchmarks.map(String::as_str));
        let (import, mut all) = (pattern(r"(?m)^[ \t]*(?:from|import) +(\w+)"), BTreeSet::new());
        for text in own.map(|path| self.checkout.text(path)) {
            all.extend(import.captures_iter(&text).map(|it| lists::spelled(&it[1])));
        }
        all
    }
}
