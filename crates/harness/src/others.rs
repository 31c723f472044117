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

const SCRIPTS: &[&str] = &[".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".jsx"];
const CPP: &[&str] = &[".cc", ".cpp", ".cxx", ".h", ".hpp"];
// Most harnesses run for a fixed time, so only a fixed amount of work can be timed from outside.
const DIVAN: &str = "--build 'cargo bench --no-run && cp $(find target/release/deps -name \"NAME-*\" -perm -100) app' \
                     -- ./app --bench --sample-count 1 --sample-size 1000";
const CALL: &str = "-- python3 -c 'import MODULE; [MODULE.FUNCTION() for _ in range(1000)]'";
const NODE: &str =
    "--build 'npm ci' -- node SCRIPT, with a script that calls the code a fixed number of times";
const CMAKE: &str = "--build 'cmake -B b -DCMAKE_BUILD_TYPE=Release && cmake --build b' -- b/PROGRAM, \
                     with a program that calls the code a fixed number of times";

const ALL: &[Other] = &[
    Other {
        title: "divan",
        endings: &[".rs"],
        signs: &["divan::bench", "divan::main"],
        flags: DIVAN,
    },
    Other {
        title: "JMH",
        endings: &[".java", ".kt", ".scala"],
        signs: &["org.openjdk.jmh"],
        flags: "--build 'mvn -q package' --format jmh -- sh -c 'java -jar target/benchmarks.jar -rf json -rff \"$ONEKNOB_READINGS\"'",
    },
    Other {
        title: "asv",
        endings: &["asv.conf.json", "asv.conf.jsonc"],
        signs: &["version"],
        flags: CALL,
    },
    Other {
        title: "pytest-codspeed",
        endings: &[".py"],
        signs: &["pytest.mark.benchmark", "pytest_codspeed"],
        flags: "-- python3 -m pytest -p no:cacheprovider FILE",
    },
    Other { title: "pyperf", endings: &[".py"], signs: &["pyperf.Runner"], flags: CALL },
    Other { title: "vitest", endings: SCRIPTS, signs: &["bench(", "bench ("], flags: NODE },
    Other {
        title: "Catch2",
        endings: CPP,
        signs: &["BENCHMARK(\"", "BENCHMARK_ADVANCED("],
        flags: CMAKE,
    },
    Other { title: "nanobench", endings: CPP, signs: &["nanobench::Bench"], flags: CMAKE },
];

/// A harness that the files under the user's directory use, with one such file.
pub fn seen_in<'a>(tree: &Tree<'a>) -> Option<(&'static Other, &'a str)> {
    let file_of = |other: &'static Other| {
        let is_named = |path: &&String| {
            path.starts_with(tree.here) && other.endings.iter().any(|it| path.ends_with(it))
        };
        let uses = |path: &&String| {
            let text = tree.text(path);
            has_code(&text, other.signs) && (other.endings != SCRIPTS || text.contains(other.title))
        };
        Some((other, tree.files.iter().filter(is_named).find(uses)?.as_str()))
    };
    ALL.iter().find_map(file_of)
}
