//! The changes to a Python project that its own files do not carry: those in the versions of its
//! dependencies, and those in an extension module that nothing builds.

mod extensions;
mod imports;
mod layout;
mod lists;
mod requirements;

use std::cell::LazyCell;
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
        let [packages, files] = self.python_changes(old, new)?;
        let exclude = self.flags.exclude.as_deref().and_then(|it| Regex::new(it).ok());
        let remedy = |name: &str, found: &[String]| {
            let is_open =
                !found.is_empty() && !exclude.as_ref().is_some_and(|it| it.is_match(name));
            is_open.then(|| match self.suite {
                Some(_) => format!("--exclude {name}"),
                None => "--set 'left_out=[]'".to_owned(),
            })
        };
        let dependencies = remedy("python-dependencies", &packages).map(|remedy| {
            format!(
                "the change in the presence or version of {}, unless --build installs each side's in \
                 its tree. If it does, or to accept that, give {remedy}",
                some_of(&packages, 3)
            )
        });
        let extensions = remedy("python-extensions", &files).map(|remedy| {
            format!(
                "any extension module, which the edit of {} may change. Build it beside \
                 its package with --build, or accept that with {remedy}",
                some_of(&files, 3)
            )
        });
        Ok(dependencies.into_iter().chain(extensions).collect())
    }

    /// The packages that only one commit needs or that they need in different versions, and the
    /// edited files that may go into an extension which nothing builds.
    fn python_changes(&self, old: &str, new: &str) -> Result<[Vec<String>; 2]> {
        let (checkout, tree) = (&self.checkout, self.checkout.tree());
        let old_files = BTreeSet::from_iter(checkout.files_at(old)?);
        let touched = BTreeSet::from_iter(checkout.touched(old, new)?);
        let files = checkout.files.iter().chain(&old_files);
        let layout = Layout::new(tree.python_root().unwrap_or_default(), files);
        let text = |path: &str| checkout.text(path);
        let imported =
            LazyCell::new(|| imports::imported(&layout, &self.python_benchmarks(), text));
        let new_text = |path: &str| checkout.text_at(new, path);
        // A sparse checkout or a filter makes a file in the work tree unlike its blob, with no edit.
        let old_text = |path: &str| {
            let commit = if touched.contains(path) { old } else { new };
            old_files.contains(path).then(|| checkout.text_at(commit, path))?
        };
        let (was, is) =
            (Requirements::read(&layout, &old_text), Requirements::read(&layout, &new_text));

        let mut packages = BTreeSet::new();
        if was != is {
            let [was, is] = [&was, &is].map(|it| it.needs(&imported).asked);
            let changed = was.keys().chain(is.keys()).filter(|it| was.get(*it) != is.get(*it));
            packages.extend(changed.map(|name| name.to_string()));
        }

        let pins = |it: &str| {
            it.strip_suffix(".python-version").is_some_and(|dir| layout.dir.starts_with(dir))
        };
        if touched.iter().any(|it| pins(it) && old_text(it) != new_text(it)) {
            packages.insert("Python".to_owned());
        }

        // A change may take an extension away, as well as bring one.
        let both_texts = |path: &str| match touched.contains(path) {
            true => old_text(path).unwrap_or_default() + "\n" + &text(path),
            false => text(path),
        };
        let added = checkout.added_since(old)?;
        let added = added.iter().filter(|it| extensions::is_source(it));
        let needs_an_extension = LazyCell::new(|| {
            let owners = extensions::owners(&layout, both_texts);
            !owners.is_empty() && !owners.is_disjoint(&is.needs(&imported).projects)
        });
        // git may list a file that was only touched. A submodule has no text.
        let differs = |path: &str| match old_files.contains(path) {
            true => old_text(path).is_none_or(|was| Some(was) != new_text(path)),
            false => checkout.has_at(new, path),
        };
        let is_built = self.flags.build.as_deref().is_some_and(extensions::may_be_built_by);
        // The last tests may cost a process for each file.
        let edited = touched.iter().chain(added).filter(|it| {
            !is_built
                && *needs_an_extension
                && extensions::may_go_into_one(&layout, it, both_texts)
                && differs(it)
        });
        Ok([Vec::from_iter(packages), edited.cloned().collect()])
    }

    /// The files of the suite, or the scripts that the timed command names.
    fn python_benchmarks(&self) -> Vec<&str> {
        let suite = self.suite.iter().flat_map(|suite| &suite.files);
        let scripts = self.checkout.files.iter().filter(|path| {
            let names_it = |word: &String| path.ends_with(word.trim_start_matches("./"));
            self.flags.command.iter().filter(|word| word.ends_with(".py")).any(names_it)
        });
        suite.chain(scripts).map(String::as_str).collect()
    }
}
