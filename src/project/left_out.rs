//! The benchmarks under a project's directory that its suite does not build.

use std::collections::BTreeSet;

use regex::Regex;

use super::detect::{Suite, cargo_manifest, workspace_root};
use super::{Checkout, Flags};
use crate::cohort::tree::is_under;

/// Each of cargo's packages and targets that `cargo bench` passes over, with the remedy. `files`
/// are all that hold benchmarks of the suite's harness.
pub(super) fn by_cargo(
    checkout: &Checkout,
    flags: &Flags,
    suite: &Suite,
    files: &[&String],
) -> Vec<String> {
    let given =
        |options: &[&str]| flags.arg.iter().any(|arg| options.iter().any(|it| arg.starts_with(it)));
    if given(&["-p", "--package", "--bench", "--exclude"]) {
        return Vec::new();
    }
    let has_manifest = |dir: &&str| checkout.path(dir).join("Cargo.toml").is_file();
    let files = files.iter().filter(|path| path.starts_with(&suite.dir));
    let packages: BTreeSet<&str> =
        files.filter_map(|path| Checkout::upwards(path).find(has_manifest)).collect();
    let root = cargo_manifest(checkout, &suite.dir);
    let excluded = strings(root.get("workspace").and_then(|it| it.get("exclude")));
    let is_member = |dir: &str| {
        let inner = &dir[suite.dir.len()..];
        inner.is_empty()
            || workspace_root(checkout, dir) == suite.dir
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
        let manifest = cargo_manifest(checkout, dir);
        let enabled = features(&manifest, flags);
        let targets = manifest.get("bench").and_then(|it| it.as_array()).into_iter().flatten();
        for target in targets.filter(|_| !given(&["--all-features"])) {
            let mut lacking = strings(target.get("required-features"));
            lacking.retain(|feature| !enabled.contains(feature));
            let name = target.get("name").and_then(|it| it.as_str()).unwrap_or_default();
            let what =
                format!("the target {name}, which needs --arg=--features={}", lacking.join(","));
            left_out.extend((!lacking.is_empty()).then(|| (name.to_owned(), what)));
        }
    }
    let exclude = flags.exclude.as_deref().and_then(|it| Regex::new(it).ok());
    left_out.retain(|(name, _)| !exclude.as_ref().is_some_and(|it| it.is_match(name)));
    left_out.into_iter().map(|(_, what)| format!("{what}; --exclude accepts that")).collect()
}

fn strings(list: Option<&toml::Value>) -> Vec<&str> {
    list.and_then(|it| it.as_array()).into_iter().flatten().filter_map(|it| it.as_str()).collect()
}

/// The default features and those that an argument names, with all that they turn on.
fn features<'a>(manifest: &'a toml::Table, flags: &'a Flags) -> BTreeSet<&'a str> {
    let words =
        flags.arg.iter().flat_map(|arg| arg.trim_start_matches("-F").split(['=', ',', ' ']));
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
