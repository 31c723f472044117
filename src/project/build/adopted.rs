//! `--benchmarks head`: the base is built with the head's version of the benchmarks.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::SELF;
use oneknob_format::text::some_of;
use oneknob_harness::Toolchain;
use oneknob_runner::measure::is_test_support;
use oneknob_study::manifest::{Manifest, Put, Tool};
use regex::Regex;

use crate::project::Project;
use crate::project::command::quoted;
use crate::project::edits::{benchmark_directory, is_benchmark_directory};

/// What a `Cargo.toml` says of its benchmarks alone.
const CARGOS_KEYS: [&str; 2] = ["bench", "dev-dependencies"];
/// The languages in which a directory's name shows where its code is imported.
const CODE_ENDINGS: &str = "c cc cjs cpp go h hpp java js mjs py ts";

impl Project {
    /// The lines that put the head's benchmarks in a side's copy.
    pub(super) fn adopt_benchmarks(
        &self,
        manifest: &mut Manifest,
        commits: &[String],
    ) -> Result<Vec<String>> {
        if !self.adopts_benchmarks {
            return Ok(Vec::new());
        }
        let (checkout, base, head) = (&self.checkout, &commits[0], &commits[commits.len() - 1]);
        let changed = [checkout.touched(base, head)?, checkout.added_since(base)?].concat();
        let mut paths = BTreeSet::from_iter(self.benchmarks_among(changed.clone(), base, head));
        // A command's benchmarks are known only by their place.
        paths.extend(
            changed.into_iter().filter(|it| self.suite.is_none() && is_benchmark_directory(it)),
        );
        let is_cargos = self.toolchain() == Some(Toolchain::Cargo);
        let is_library =
            |path: &&String| path.split('/').any(|it| it == "src") && !is_benchmark_directory(path);
        if let Some(path) = paths.iter().find(is_library).filter(|_| is_cargos) {
            refuse!(
                "{path} holds benchmarks beside the code that they time, so the base cannot take it";
                help: "move them to benches/, or commit their edit by itself and compare with that commit"
            );
        }
        if let Some((user, dir)) = self.code_that_uses(&paths) {
            refuse!(
                "{user} uses code in {dir}/, so the base cannot take the edit there without the change";
                help: "commit the edit of the benchmarks by itself, and compare with that commit"
            );
        }
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        manifest.sources.put("benchmarks", self.git_source(checkout.head));
        manifest.caveats.push(format!(
            "both sides have the head's version of {}, so no change there is measured",
            some_of(&paths, 3)
        ));
        let from = |path: &str| format!("{{{{source.benchmarks}}}}/{}", quoted(path));
        let own = |path: &str| quoted(&format!("./{path}"));
        let mut lines = Vec::from_iter(paths.iter().map(|path| {
            let (from, to, dir) =
                (from(path), own(path), own(path.rsplit_once('/').map_or("", |it| it.0)));
            match checkout.has_at(head, path) {
                true => format!(
                    "rm -f {to}; mkdir -p {dir}; cp -P {from} {to}; [ -h {to} ] || chmod u+w {to}"
                ),
                false => format!("rm -f {to}"),
            }
        }));
        let tree = checkout.tree();
        let packages =
            paths.iter().filter(|_| is_cargos).filter_map(|it| tree.nearest(it, "Cargo.toml"));
        for file in BTreeSet::from_iter(packages).into_iter().map(|dir| format!("{dir}Cargo.toml"))
        {
            manifest.tools.put("oneknob", Tool::at(SELF));
            lines.push(format!(
                "{{{{tool.oneknob}}}} harness adopt {} {}",
                own(&file),
                from(&file)
            ));
        }
        Ok(lines)
    }

    /// A file that is no test or benchmark, and imports from the directory of benchmarks in which one
    /// of these helpers lies. Also that directory's name.
    fn code_that_uses<'p>(&self, paths: &'p BTreeSet<String>) -> Option<(&String, &'p str)> {
        let defines = |path: &String| self.suite.iter().any(|it| it.files.contains(path));
        let helpers =
            paths.iter().filter(|it| !defines(it)).filter_map(|it| benchmark_directory(it));
        let dirs = BTreeSet::from_iter(helpers);
        let import = Regex::new(r#"^\s*(from |import |#include "|(\S+ )?"[^" ]+"$)|require\("#);
        let import = import.expect("a fixed pattern");
        let is_code = |path: &&String| {
            let name = path.rsplit('/').next().unwrap_or(path);
            CODE_ENDINGS.split(' ').any(|it| name.rsplit('.').next() == Some(it))
                && !(is_test_support(path.as_ref()) || defines(path))
                && !["bench", "_test.", ".test.", "test_"].iter().any(|it| name.contains(it))
        };
        self.checkout.files.iter().filter(|it| !dirs.is_empty() && is_code(it)).find_map(|path| {
            let text = self.checkout.text(path);
            let imports = text.lines().filter(|line| import.is_match(line));
            let mut words = imports.flat_map(|it| it.split(['.', '/', ' ', ',', '"', '\'']));
            Some((path, *words.find_map(|word| dirs.get(word))?))
        })
    }
}

/// Gives one `Cargo.toml` the benchmarks of another, and what they depend on.
pub fn adopt(file: &Path, from: &Path) -> Result<()> {
    let read = |path| anyhow::Ok(fs::read_to_string(path)?.parse::<toml::Table>()?);
    let (mut own, mut theirs) = (read(file)?, read(from)?);
    for key in CARGOS_KEYS {
        own.remove(key);
        own.extend(theirs.remove_entry(key));
    }
    Ok(fs::write(file, own.to_string())?)
}
