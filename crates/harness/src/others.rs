//! Harnesses that oneknob knows by sight, and does not drive.

use crate::project::Tree;
use crate::source_text::has_code;

pub struct Other {
    pub title: &'static str,
    /// How the names of its files end.
    endings: &'static [&'static str],
    /// A line of such a file holds one of these.
    signs: &'static [&'static str],
    /// The flags of `vs` that time it.
    pub flags: &'static str,
}

const SCRIPTS: &[&str] = &[".js", ".mjs", ".cjs", ".ts", ".mts"];
const CPP: &[&str] = &[".cc", ".cpp", ".cxx", ".h", ".hpp"];
// Most harnesses run for a fixed time, so only a fixed amount of work can be timed from outside.
const CALL: &str = "-- python3 -c 'import MODULE; [MODULE.FUNCTION() for _ in range(1000)]'";
const NODE: &str =
    "--build 'npm ci' -- node SCRIPT, with a script that calls the code a fixed number of times";
const CMAKE: &str = "--build 'cmake -B b -DCMAKE_BUILD_TYPE=Release && cmake --build b' -- b/PROGRAM, \
                     with a program that calls the code a fixed number of times";

const ALL: &[Other] = &[
    Other {
        title: "JMH without Maven",
        endings: &[".java", ".kt", ".scala"],
        signs: &["org.openjdk.jmh"],
        flags: "--build './gradlew jmhJar' --format jmh -- sh -c 'java -jar build/libs/*-jmh.jar -rf json -rff \"$ONEKNOB_READINGS\"'",
    },
    Other {
        title: "bencher",
        endings: &[".rs"],
        signs: &["benchmark_main!"],
        flags: "--build 'cargo bench --no-run' --format libtest -- find target/release/deps -name 'TARGET-*' -perm -u+x -exec {} --bench ';'",
    },
    Other { title: "pyperf", endings: &[".py"], signs: &["pyperf.Runner"], flags: CALL },
    Other {
        title: "tinybench",
        endings: SCRIPTS,
        signs: &["'tinybench'", "\"tinybench\""],
        flags: NODE,
    },
    Other { title: "mitata", endings: SCRIPTS, signs: &["'mitata'", "\"mitata\""], flags: NODE },
    Other { title: "Benchmark.js", endings: SCRIPTS, signs: &["Benchmark.Suite"], flags: NODE },
    Other { title: "nanobench", endings: CPP, signs: &["nanobench::Bench"], flags: CMAKE },
];

/// A harness that the files under the user's directory use, with one such file.
pub fn seen_in<'a>(tree: &Tree<'a>) -> Option<(&'static Other, &'a str)> {
    let file_of = |other: &'static Other| {
        let is_named = |path: &&String| {
            path.starts_with(tree.here) && other.endings.iter().any(|it| path.ends_with(it))
        };
        let uses = |path: &&String| has_code(&tree.text(path), other.signs);
        Some((other, tree.files.iter().filter(is_named).find(uses)?.as_str()))
    };
    ALL.iter().find_map(file_of)
}
