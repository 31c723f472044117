//! Imports run downwards only, as `docs/development.md` lays out.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// From the bottom up. A module may use those before it, in its own layer too.
const LAYERS: [(&str, &[&str]); 7] = [
    ("format", &["text", "error", "parallel", "privacy", "cohort", "readings", "remarks"]),
    ("readers", &["audit", "report"]),
    ("design", &["stats", "manifest", "plan", "analysis", "search"]),
    ("execution", &["sys", "source", "exec", "relink"]),
    ("measuring", &["verify", "measure"]),
    ("running", &["scheduler", "cache", "capture", "replay", "provenance", "run"]),
    ("commands", &["doctor", "pin", "pack", "signing", "harness", "project", "explain", "cli"]),
];

/// The layer of a module, and its place among all modules.
fn place(module: &str) -> (&'static str, usize) {
    let all = LAYERS.iter().flat_map(|(layer, modules)| modules.iter().map(move |it| (*layer, it)));
    let found = all.zip(0..).find(|((_, it), _)| **it == module);
    let ((layer, _), index) = found.unwrap_or_else(|| panic!("`{module}` has no layer"));
    (layer, index)
}

/// Each file of the product, with its module and its text less its tests.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let source = |file: walkdir::DirEntry| {
        let path = file.path().strip_prefix(&root).unwrap().to_str()?.strip_suffix(".rs")?;
        let is_test = path.split('/').any(|part| part == "tests");
        (!is_test && !["lib", "main", "mutation"].contains(&path)).then(|| {
            let text = fs::read_to_string(file.path()).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            (path.to_owned(), path.split('/').next().unwrap().to_owned(), product)
        })
    };
    files.filter_map(source).collect()
}

fn imports(text: &str) -> Vec<&str> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"(?-u)\bcrate::((?u:\{[^;]*)|\w+)", r"^(\w+)|[{,]\s*(\w+)|::\{[^}]*\}"]
            .map(|pattern| Regex::new(pattern).unwrap())
    });
    let [paths, nested] = &*PATTERNS;
    let paths = paths.captures_iter(text).map(|found| found.get(1).unwrap().as_str());
    let heads = paths.flat_map(|path| nested.captures_iter(path).collect::<Vec<_>>());
    heads.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str())).collect()
}

#[test]
fn every_module_of_a_grouped_import_is_seen() {
    let text = "use crate::{plan, sys::{disk, host}, text};\nlet it = crate::run::drive();";
    assert_eq!(imports(text), ["plan", "sys", "text", "run"]);
}

#[test]
fn imports_run_downwards_only() {
    let mut wrong = Vec::new();
    for (path, module, text) in sources() {
        let (layer, index) = place(&module);
        for used in imports(&text).into_iter().filter(|used| *used != module) {
            let (used_layer, used_index) = place(used);
            let sees_format_alone = layer == "readers" && used_layer != "format";
            if used_index > index || sees_format_alone {
                wrong.push(format!("{path} uses {used}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_design_layer_reads_no_file_and_starts_no_process() {
    let impure =
        Regex::new(r"(?-u)\b(fs|process|env|thread)::|\bInstant\b|[ &<(]Cohort\b").unwrap();
    let design = sources().into_iter().filter(|(_, module, _)| place(module).0 == "design");
    let wrong = design.filter(|(.., text)| impure.is_match(text)).map(|(path, ..)| path);
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}
