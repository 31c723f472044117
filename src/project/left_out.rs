//! The benchmarks under a project's directory that its suite does not build.

use std::collections::BTreeSet;

use oneknob_format::cohort::tree::is_under;
use regex::Regex;

use super::detect::{Suite, cargo_manifest, workspace_root};
use super::{Checkout, Flags};

/// Build tags that describe the platform or the compiler, or that choose between two implementations.
const GO_TAGS: &str = "386 aix amd64 android appengine arm arm64 asan cgo darwin dragonfly freebsd gc \
                       gccgo ignore illumos ios js linux loong64 mips mips64 mips64le mipsle msan \
                       netbsd noasm openbsd plan9 ppc64 ppc64le purego race riscv64 s390x solaris \
                       tinygo unix wasip1 wasm windows zos";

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
    unless_excluded(flags, left_out)
}

/// Each file of Go benchmarks that needs a build tag which nothing sets.
pub(super) fn by_go(checkout: &Checkout, flags: &Flags, suite: &Suite) -> Vec<String> {
    let given = format!("{} {}", flags.arg.join(" "), std::env::var("GOFLAGS").unwrap_or_default());
    let unset_tag = |path: &String| {
        let text = checkout.text(path);
        let needs = text.lines().find_map(|line| line.strip_prefix("//go:build "))?;
        let is_custom = |tag: &&str| {
            tag.chars().all(|c| c.is_alphanumeric() || c == '_')
                && !GO_TAGS.split(' ').chain(given.split([' ', '=', ','])).any(|it| it == *tag)
        };
        let tag = needs.split("&&").map(str::trim).find(is_custom)?;
        Some((path.clone(), format!("{path}, which needs --arg=-tags={tag}")))
    };
    unless_excluded(flags, suite.files.iter().filter_map(unset_tag).collect())
}

/// Of names, each with the words for it, the words for those that `--exclude` does not match.
fn unless_excluded(flags: &Flags, mut left_out: Vec<(String, String)>) -> Vec<String> {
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
