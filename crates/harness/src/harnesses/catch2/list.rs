//! Naming a program's benchmarks, from the XML report of a run that calls each of them once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::drive::Program;

/// What `catch2.hpp` compiles in for each use of its macros, and reports before a benchmark's id.
static SITE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"oneknob site (?:[^\x00]*?/)?([^\x00/]+?:[0-9]+) has ").expect("a fixed pattern")
});

/// Fills in the `benchmarks` of a program, each with its test and its id, and what is `left_out`.
/// `bytes` are the program's own.
pub fn fill(program: &mut Program, report: &str, bytes: &[u8]) {
    let site_of = |found: regex::bytes::Captures| String::from_utf8_lossy(&found[1]).into_owned();
    let mut unreached = BTreeSet::from_iter(SITE.captures_iter(bytes).map(site_of));
    let (mut path, mut parents) = (Vec::new(), BTreeSet::new());
    let mut met: BTreeMap<String, (String, Vec<Vec<String>>)> = BTreeMap::new();
    for line in report.lines().map(str::trim_start) {
        let name = line.split_once(" name=\"").and_then(|(_, rest)| rest.split_once('"'));
        match (line.split([' ', '>']).next(), name.map(|(name, _)| unescaped(name))) {
            (Some("<TestCase"), Some(name)) => path = vec![name],
            (Some("<Section"), Some(name)) => {
                parents.insert(path.join("/"));
                path.push(name);
            }
            (Some("</Section"), _) => _ = path.pop(),
            (Some("<BenchmarkResults"), Some(name)) if !path.is_empty() => {
                let Some(site) = SITE.captures(name.as_bytes()) else {
                    let why = "it is made without Catch2's BENCHMARK macros".to_owned();
                    program.left_out.insert(format!("{}/{name}", path.join("/")), why);
                    continue;
                };
                let id = &name[site.get_match().end()..];
                unreached.remove(&site_of(site));
                let own = id.strip_prefix(&format!("{}/", path[0])).unwrap_or(id);
                let own = own.rsplit_once(" ##").map_or(own, |(own, _)| own);
                let entry = met.entry(format!("{}/{own}", path.join("/"))).or_default();
                entry.0 = path.join("/");
                entry.1.push(vec![path[0].clone(), id.to_owned()]);
            }
            _ => {}
        }
    }
    for (name, (place, mut times)) in met {
        // Catch2 runs the code around sections again for each of them.
        if times.len() == 1 || parents.contains(&place) {
            program.benchmarks.insert(name, times.swap_remove(0));
        } else {
            let why =
                "a loop or a generator makes several of this name, so put its value in the name";
            program.left_out.insert(name, why.to_owned());
        }
    }
    let why = "its test was skipped, failed before it, or is hidden and not tagged as a benchmark";
    program.left_out.extend(unreached.into_iter().map(|site| (site, why.to_owned())));
}

fn unescaped(text: &str) -> String {
    let entities = [("&quot;", "\""), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
    entities
        .iter()
        .fold(text.to_owned(), |text, (entity, character)| text.replace(entity, character))
}
