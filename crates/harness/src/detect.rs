//! Finding a project's own benchmarks in its checkout.

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::text::some_of;

use crate::harnesses::ALL;
use crate::interface::{Harness, Toolchain};
use crate::others;
use crate::project::{Options, Suite, Tree, upwards};

/// The benchmarks of the nearest project at or above the user's directory that has any.
pub fn suite(
    tree: &Tree,
    options: &Options,
    wanted: Option<&'static dyn Harness>,
) -> Result<(&'static dyn Harness, Suite)> {
    let mut harnesses = wanted.map_or(ALL.to_vec(), |wanted| vec![wanted]);
    // With a build of the user's own, that build's benchmarks are the likeliest to be meant.
    harnesses.sort_by_key(|it| (it.toolchain() == Toolchain::Other) != options.has_build);
    let all = Vec::from_iter(harnesses.into_iter().map(|harness| {
        let defines = |path: &&String| harness.defines(path, &|| tree.text(path));
        (harness, Vec::from_iter(tree.files.iter().filter(defines)))
    }));
    for dir in upwards(tree.here) {
        let mut found = Vec::from_iter(all.iter().filter_map(|(harness, files)| {
            let under = files.iter().filter(|path| path.starts_with(dir)).map(|it| it.to_string());
            let (files, other_files): (Vec<_>, _) =
                under.partition(|it| harness.takes(tree, dir, it));
            let suite = Suite { dir: dir.to_owned(), files, other_files, ..Suite::default() };
            (!suite.files.is_empty()).then_some((*harness, suite))
        }));
        if found.is_empty() {
            continue;
        }
        let yields = |(harness, suite): &(&dyn Harness, Suite)| {
            let shares = |other: &Suite| other.files.iter().any(|it| suite.files.contains(it));
            found.iter().filter(|(_, other)| shares(other)).count() > 1
                && !harness.is_installed(tree, dir)
        };
        let (harness, mut suite) =
            found.remove(found.iter().position(|it| !yields(it)).unwrap_or(0));
        for (other, mut theirs) in found {
            // Two of pytest's plugins run the same tests. Under cargo a file serves one harness.
            theirs
                .files
                .retain(|it| harness.toolchain() != Toolchain::Python || !suite.files.contains(it));
            suite.left_out.extend((!theirs.files.is_empty()).then(|| {
                format!(
                    "the {} benchmarks in {}, which `--format {}` takes; `--format {}` accepts that",
                    other.title(),
                    some_of(&theirs.files, 3),
                    other.name(),
                    harness.name()
                )
            }));
        }
        return harness.prepare(&mut suite, tree, options).map(|()| (harness, suite));
    }
    let kind = wanted.map(|it| format!("{} ", it.title())).unwrap_or_default();
    let elsewhere = all.iter().find_map(|(harness, files)| {
        let has_project = |path: &&&String| upwards(path).any(|dir| harness.takes(tree, dir, path));
        Some((harness, files.iter().find(has_project)?))
    });
    if let Some((harness, path)) = elsewhere {
        refuse!(
            "found no {kind}benchmarks in a project at or above this directory";
            help: "{path} has some for {}; run this in the directory of its project", harness.title()
        );
    }
    if wanted.is_none()
        && let Some((seen, path)) = others::seen_in(tree)
    {
        refuse!(
            "found benchmarks for {} in {path}, which oneknob does not start by itself", seen.title;
            help: "time them as a command, as in: oneknob vs {}", seen.flags
        );
    }
    let has = |name: &str| tree.path(tree.here).join(name).exists();
    let build = match () {
        () if has("CMakeLists.txt") => {
            "--build 'cmake -B b -DCMAKE_BUILD_TYPE=Release && cmake --build b' -- b/PROGRAM"
        }
        () if has("Cargo.toml") => "--build 'cargo build --release' -- target/release/PROGRAM",
        () if has("go.mod") => "--build 'go build -o app' -- ./app",
        () if tree.python_root().is_some() => "-- python3 SCRIPT",
        () => "--build make -- ./PROGRAM",
    };
    refuse!(
        "found no {kind}benchmarks in this project";
        help: "write one for any of {}; or time a command: oneknob vs {build}",
              Vec::from_iter(ALL.iter().map(|it| it.title())).join(", ")
    )
}
