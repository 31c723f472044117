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
        let mut found = all.iter().filter_map(|(harness, files)| {
            let under = files.iter().filter(|path| path.starts_with(dir)).map(|it| it.to_string());
            let (files, other_files): (Vec<_>, _) =
                under.partition(|it| harness.takes(tree, dir, it));
            let suite = Suite { dir: dir.to_owned(), files, other_files, ..Suite::default() };
            (!suite.files.is_empty()).then_some((*harness, suite))
        });
        let Some((harness, mut suite)) = found.next() else { continue };
        suite.left_out.extend(found.map(|(other, theirs)| {
            format!(
                "the {} benchmarks in {}, which `--format {}` takes; `--format {}` accepts that",
                other.title(),
                some_of(&theirs.files, 3),
                other.format(),
                harness.format()
            )
        }));
        return harness.prepare(&mut suite, tree, options).map(|()| (harness, suite));
    }
    let kind = wanted.map(|it| format!("{} ", it.title())).unwrap_or_default();
    if let Some((harness, files)) = all.iter().find(|(_, files)| !files.is_empty()) {
        refuse!(
            "found no {kind}benchmarks in a project at or above this directory";
            help: "{} has some for {}; run this in the directory of its project", files[0], harness.title()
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
        help: "write one for Criterion, libtest, `go test -bench`, pytest-benchmark or Google Benchmark; \
               or time a command: oneknob vs {build}"
    )
}
