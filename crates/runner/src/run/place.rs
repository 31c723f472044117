//! Where cohorts go when the user names no directory, such that the project's own tools overlook them.

use std::fs;
use std::path::{Path, PathBuf};

/// The usual directory, and the one for projects whose build would mistake the first for their own.
pub const RUNS: [&str; 2] = ["runs", ".runs"];

/// Some of the top-level directories in which setuptools never looks for packages.
const NO_PACKAGES: [&str; 9] =
    ["benchmark", "benchmarks", "doc", "docs", "examples", "scripts", "test", "tests", "tools"];

/// The directory for cohorts, from the current one.
pub fn runs() -> &'static Path {
    let [usual, hidden] = RUNS.map(Path::new);
    let would_be_a_package = || std::env::current_dir().is_ok_and(|here| is_searched(&here));
    if !usual.exists() && would_be_a_package() { hidden } else { usual }
}

/// Makes the directory for cohorts, with files that keep git, pytest and Go out of the copies of the
/// project that it will hold. One that exists is the user's, and is left alone.
pub fn hide_runs() {
    let dir = runs();
    if fs::create_dir(dir).is_err() {
        return;
    }
    let go = go_module().map(|text| ("go.mod", text));
    let others = [(".gitignore", "*\n"), ("conftest.py", "collect_ignore_glob = [\"*\"]\n")];
    for (name, text) in others.map(|(name, text)| (name, text.to_owned())).into_iter().chain(go) {
        // If these cannot be written, nor can the cohort, and that is told.
        let _ = fs::write(dir.join(name), text);
    }
}

/// A `go.mod` that ends the module around the current directory, and keeps its version of Go.
fn go_module() -> Option<String> {
    let here = std::env::current_dir().ok()?;
    let outer = here.ancestors().find_map(|dir| fs::read_to_string(dir.join("go.mod")).ok())?;
    let version = outer.lines().find(|line| line.starts_with("go ")).unwrap_or_default();
    Some(format!("module runs\n\n{version}\n"))
}

/// Whether setuptools would take any new directory in `dir` for a package. It then refuses to build
/// the project, or ships the directory with it.
fn is_searched(dir: &Path) -> bool {
    let ends = ["pyproject.toml", "setup.py", "setup.cfg", ".git"];
    let top = dir.ancestors().find(|dir| ends.iter().any(|name| dir.join(name).exists()));
    top.into_iter().flat_map(search_roots).any(|root| {
        dir.strip_prefix(root).is_ok_and(|below| {
            let first = below.iter().next().unwrap_or_default().to_string_lossy();
            !first.starts_with('.') && !NO_PACKAGES.contains(&&*first)
        })
    })
}

/// The directories in which setuptools searches for packages that need no `__init__.py`.
fn search_roots(top: &Path) -> Vec<PathBuf> {
    let read = |name| {
        let bytes = fs::read(top.join(name)).unwrap_or_default();
        String::from_utf8_lossy(oneknob_format::text::without_bom(&bytes)).into_owned()
    };
    let pyproject = toml::Value::Table(read("pyproject.toml").parse().unwrap_or_default());
    let get = |path: &str| path.split('.').try_fold(&pyproject, |table, key| table.get(key));
    let (script, config) = (read("setup.py"), read("setup.cfg"));
    let backend = get("build-system.build-backend").and_then(toml::Value::as_str);
    let is_built = get("project").or(get("build-system")).is_some()
        || !script.is_empty()
        || config.contains("[metadata]");
    if !is_built || backend.is_some_and(|backend| !backend.starts_with("setuptools")) {
        return Vec::new();
    }
    if let Some(find) = get("tool.setuptools.packages.find") {
        let is_narrowed = find.get("include").is_some()
            || find.get("namespaces").and_then(toml::Value::as_bool) == Some(false);
        return match find.get("where").and_then(toml::Value::as_array) {
            _ if is_narrowed => Vec::new(),
            Some(dirs) => dirs.iter().filter_map(|dir| Some(top.join(dir.as_str()?))).collect(),
            None => vec![top.to_owned()],
        };
    }
    let older = (script + &config).replace(' ', "");
    let lists_its_own =
        get("tool.setuptools.packages").or(get("tool.setuptools.py-modules")).is_some()
            || ["packages=", "py_modules="].iter().any(|key| older.contains(key));
    if lists_its_own && !older.contains("find_namespace") {
        return Vec::new();
    }
    let src = top.join("src");
    vec![if src.is_dir() { src } else { top.to_owned() }]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_search_for_namespace_packages_reaches_the_cohorts() {
        let find = "[project]\n[tool.setuptools.packages.find]\n";
        for (file, text, dir, expected) in [
            ("pyproject.toml", "[project]", "", true),
            ("pyproject.toml", "[project]", "demo", true),
            ("pyproject.toml", "[project]", "tests/slow", false),
            ("pyproject.toml", "[project]", "src", true),
            ("pyproject.toml", "[tool.ruff]", "", false),
            ("pyproject.toml", "[build-system]\nbuild-backend = 'hatchling.build'", "", false),
            ("pyproject.toml", "[project]\n[tool.setuptools]\npackages = ['demo']", "", false),
            ("pyproject.toml", find, "", true),
            ("pyproject.toml", &format!("{find}where = ['.']"), "", true),
            ("pyproject.toml", &format!("{find}where = ['lib']"), "", false),
            ("pyproject.toml", &format!("{find}include = ['demo*']"), "", false),
            ("setup.py", "setup(name='demo')", "", true),
            ("setup.py", "setup(packages=find_packages())", "", false),
            ("setup.cfg", "[metadata]\n[options]\npackages = find_namespace:", "", true),
            ("setup.cfg", "[flake8]", "", false),
        ] {
            let top = tempfile::tempdir().unwrap();
            fs::write(top.path().join(file), text).unwrap();
            fs::create_dir_all(top.path().join(dir)).unwrap();
            assert_eq!(is_searched(&top.path().join(dir)), expected, "{text} in {dir:?}");
            assert!(dir != "src" || !is_searched(top.path()));
        }
    }
}
