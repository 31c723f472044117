//! Which of a checkout's packages and targets `cargo bench` builds.

use std::collections::BTreeSet;

use anyhow::Result;
use oneknob_format::cohort::tree::is_under;

use crate::project::{Options, Suite, Tree, require, upwards};

fn manifest(tree: &Tree, dir: &str) -> toml::Table {
    let text = tree.text(&format!("{dir}Cargo.toml"));
    text.trim_start_matches('\u{feff}').parse().unwrap_or_default()
}

fn is_workspace(tree: &Tree, dir: &str) -> bool {
    manifest(tree, dir).contains_key("workspace")
}

/// The directory of the `Cargo.lock` that the package in `dir` goes by.
pub fn workspace_root<'a>(tree: &Tree, dir: &'a str) -> &'a str {
    upwards(dir).find(|dir| is_workspace(tree, dir)).unwrap_or(dir)
}

pub fn takes(tree: &Tree, dir: &str, path: &str) -> bool {
    tree.nearest(path, "Cargo.toml") == Some(dir) || is_workspace(tree, dir)
}

pub fn prepare(suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
    if is_workspace(tree, &suite.dir) && !options.has_arg(&["-p", "--package", "--workspace"]) {
        suite.args.push("--workspace".to_owned());
    }
    if !options.has_arg(&["-p", "--package", "--bench", "--exclude"]) {
        for (name, what) in passed_over(suite, tree, options) {
            suite.leave_out(&name, what, options);
        }
    }
    require("cargo")
}

/// The same for a harness that has targets of its own.
pub fn prepare_bench_targets(suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
    prepare(suite, tree, options)?;
    // Naming the targets spares the build of each library's own test program.
    if !has_gated_target(suite, tree) && !options.has_arg(&["--bench", "--all-targets"]) {
        suite.args.extend(["--bench", "*"].map(str::to_owned));
    }
    Ok(())
}

fn packages<'a>(tree: &Tree, files: impl IntoIterator<Item = &'a String>) -> BTreeSet<&'a str> {
    files.into_iter().filter_map(|path| tree.nearest(path, "Cargo.toml")).collect()
}

fn bench_targets(manifest: &toml::Table) -> &[toml::Value] {
    manifest.get("bench").and_then(|it| it.as_array()).map_or(&[], |targets| targets)
}

/// Whether some benchmark of any package under the suite's directory is built only with a feature.
fn has_gated_target(suite: &Suite, tree: &Tree) -> bool {
    let dirs = tree.files.iter().filter_map(|path| path.strip_suffix("Cargo.toml"));
    dirs.filter(|dir| dir.starts_with(&suite.dir)).any(|dir| {
        bench_targets(&manifest(tree, dir)).iter().any(|it| it.get("required-features").is_some())
    })
}

/// Each package and target that `cargo bench` passes over: its name, and the words for it.
fn passed_over(suite: &Suite, tree: &Tree, options: &Options) -> Vec<(String, String)> {
    let packages = packages(tree, suite.files.iter().chain(&suite.other_files));
    let root = manifest(tree, &suite.dir);
    let excluded = strings(root.get("workspace").and_then(|it| it.get("exclude")));
    let is_member = |dir: &str| {
        let inner = &dir[suite.dir.len()..];
        inner.is_empty()
            || workspace_root(tree, dir) == suite.dir
                && !excluded
                    .iter()
                    .any(|it| is_under(inner, it.trim_start_matches("./").trim_end_matches('/')))
    };
    let mut left_out = Vec::new();
    for dir in packages.into_iter().filter(|dir| dir.starts_with(&suite.dir)) {
        if !is_member(dir) {
            left_out.push((
                dir.to_owned(),
                format!("the package in {dir}, which is outside this workspace"),
            ));
            continue;
        }
        let manifest = manifest(tree, dir);
        let enabled = features(&manifest, options);
        for target in
            bench_targets(&manifest).iter().filter(|_| !options.has_arg(&["--all-features"]))
        {
            let mut lacking = strings(target.get("required-features"));
            lacking.retain(|feature| !enabled.contains(feature));
            let name = target.get("name").and_then(|it| it.as_str()).unwrap_or_default();
            let what =
                format!("the target {name}, which needs --arg=--features={}", lacking.join(","));
            left_out.extend((!lacking.is_empty()).then(|| (name.to_owned(), what)));
        }
    }
    left_out
}

fn strings(list: Option<&toml::Value>) -> Vec<&str> {
    list.and_then(|it| it.as_array()).into_iter().flatten().filter_map(|it| it.as_str()).collect()
}

/// The default features and those that an argument names, with all that they turn on.
fn features<'a>(manifest: &'a toml::Table, options: &'a Options) -> BTreeSet<&'a str> {
    let words =
        options.args.iter().flat_map(|arg| arg.trim_start_matches("-F").split(['=', ',', ' ']));
    let mut next =
        Vec::from_iter(words.flat_map(|word| [word, word.rsplit('/').next().unwrap_or(word)]));
    next.extend((!next.contains(&"--no-default-features")).then_some("default"));
    let mut enabled = BTreeSet::new();
    while let Some(feature) = next.pop() {
        if enabled.insert(feature) {
            next.extend(strings(manifest.get("features").and_then(|it| it.get(feature))));
        }
    }
    enabled
}
