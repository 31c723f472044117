//! What vitest writes of its benchmarks. Version 5 made them part of tests, and changed the file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Default)]
pub struct Timed {
    pub name: String,
    pub file: String,
    /// Without its file, suites and test.
    pub own_name: String,
    /// The mean of a call, unless it was skipped.
    pub milliseconds: Option<f64>,
}

/// The flags that make this version write its results to `path`.
pub fn flags(major_version: u32, path: &Path) -> Vec<String> {
    match major_version {
        ..5 => vec!["--reporter=default".into(), format!("--outputJson={}", path.display())],
        _ => vec![
            "--reporter=default".into(),
            "--reporter=json".into(),
            format!("--outputFile={}", path.display()),
        ],
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(alias = "testResults")]
    files: Vec<File>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(alias = "name")]
    filepath: PathBuf,
    #[serde(default)]
    groups: Vec<Suite>,
    #[serde(default)]
    assertion_results: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Suite {
    /// It starts with the file's name.
    full_name: String,
    benchmarks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Test {
    ancestor_titles: Vec<String>,
    title: String,
    #[serde(default)]
    benchmarks: Vec<Comparison>,
}

#[derive(Deserialize)]
struct Comparison {
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    name: String,
    period: Option<f64>,
    /// It was read from an earlier run's file.
    #[serde(default)]
    from_store: bool,
}

/// `unrun` is what `unrun.mjs` wrote.
pub fn read(path: &Path, unrun: &Path, root: &Path) -> Result<Vec<Timed>> {
    let report: Report =
        serde_json::from_slice(&std::fs::read(path).context("vitest wrote no results")?)?;
    let mut all = Vec::new();
    for File { filepath, groups, assertion_results } in report.files {
        let file = filepath.strip_prefix(root).unwrap_or(&filepath).display().to_string();
        let mut add = |within: &str, Task { name: own_name, period, .. }: Task| {
            let name = format!("{file} > {within}{own_name}");
            all.push(Timed { name, file: file.clone(), own_name, milliseconds: period });
        };
        for Suite { full_name, benchmarks } in groups {
            let suites = full_name
                .split_once(" > ")
                .map(|(_, suites)| format!("{suites} > "))
                .unwrap_or_default();
            benchmarks.into_iter().for_each(|task| add(&suites, task));
        }
        for Test { ancestor_titles, title, benchmarks } in assertion_results {
            let within = [ancestor_titles, vec![title, String::new()]].concat().join(" > ");
            let tasks = benchmarks.into_iter().flat_map(|it| it.tasks).filter(|it| !it.from_store);
            tasks.for_each(|task| add(&within, task));
        }
    }
    let unrun: Vec<String> =
        serde_json::from_slice(&std::fs::read(unrun).context("vitest did not finish")?)?;
    all.extend(unrun.into_iter().map(|name| Timed { name, ..Timed::default() }));
    Ok(all)
}
