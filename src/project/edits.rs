//! Telling whether the benchmarks themselves differ between two revisions.

use std::path::Path;

use anyhow::Result;
use oneknob_format::text::some_of;
use oneknob_harness::Edit;
use oneknob_harness::source_text::squeezed;
use oneknob_runner::measure::is_test_support;

use super::Project;

impl Project {
    /// What a report must say if the code or the data of a benchmark was edited after `old`.
    pub(super) fn edited_benchmarks(&self, old: &str, new: &str) -> Result<Option<String>> {
        if self.adopts_benchmarks {
            return Ok(None);
        }
        let edited = self.benchmarks_among(self.checkout.touched(old, new)?, old, new);
        Ok((!edited.is_empty()).then(|| {
            format!(
                "the benchmark's own code or data was edited ({}), so the two sides may not do the same \
                 work, and a difference may be no change in speed. To be sure, commit that edit by itself \
                 and compare with that commit, or give `vs` --benchmarks head",
                some_of(&edited, 3)
            )
        }))
    }

    /// Those of the `edited` files whose edit is one of the benchmarks.
    pub(super) fn benchmarks_among(
        &self,
        mut edited: Vec<String>,
        old: &str,
        new: &str,
    ) -> Vec<String> {
        // A script that is the program may well be the code under test.
        let is_benchmark =
            self.flags.command.first().is_some_and(|program| program.contains("bench"));
        let named = self.named_paths(usize::from(!is_benchmark));
        let files = self.suite.iter().flat_map(|suite| &suite.files);
        let benchmarks = Vec::from_iter(files.map(|path| self.checkout.text(path)));
        edited.retain(|path| {
            let texts =
                || [old, new].map(|commit| self.checkout.text_at(commit, path).unwrap_or_default());
            let gist = if path.ends_with(".py") { with_indents } else { squeezed };
            let differs = || texts().map(|text| gist(&text)).windows(2).any(|it| it[0] != it[1]);
            if named.iter().any(|it| path == it || path.starts_with(&format!("{it}/"))) {
                return differs();
            }
            let Some(harness) = self.harness else { return false };
            let serves_benchmarks =
                is_benchmark_directory(path) || is_compiled_in(path, &benchmarks);
            let is_beside_benchmarks = self.is_beside_benchmarks(path);
            let edit = Edit { path, texts: &texts, serves_benchmarks, is_beside_benchmarks };
            harness.is_benchmark_edit(&edit).unwrap_or_else(|| {
                let dir = self.suite.as_ref().map_or("", |suite| &suite.dir);
                let first_text = || {
                    [old, new]
                        .iter()
                        .find_map(|it| self.checkout.text_at(it, path))
                        .unwrap_or_default()
                };
                path.starts_with(dir)
                    && (serves_benchmarks || harness.defines(path, &first_text))
                    && differs()
            })
        });
        edited
    }

    fn is_beside_benchmarks(&self, path: &str) -> bool {
        let mut files = self.suite.iter().flat_map(|suite| &suite.files);
        files.any(|file| Path::new(file).parent() == Path::new(path).parent())
    }
}

/// Whether one of these sources takes in a file of data, or a helper that lies among tests. What a
/// benchmark opens as it runs is seen in its verify visit.
fn is_compiled_in(path: &str, sources: &[String]) -> bool {
    let mut parts = path.rsplit('/');
    let (name, dir) = (parts.next().unwrap_or(path), parts.next());
    // C and C++ keep their helpers beside the library, as in `test_util.cc` with its `test_util.h`.
    let stem = stem_of(name);
    let has_word =
        |among: &str| stem.split(['_', '-']).any(|word| among.split(' ').any(|it| it == word));
    let is_c =
        [".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp"].iter().any(|it| name.ends_with(it));
    let is_named_for_tests = is_c && has_word("bench benchmark test testing tests");
    let is_unit_test = stem.ends_with("_test");
    if is_named_for_tests
        && !is_unit_test
        && has_word("common data fixtures helper helpers support util utils")
    {
        return true;
    }
    let names_it = |line: &str| {
        let is_data =
            ["include_str!", "include_bytes!", "go:embed"].iter().any(|it| line.contains(it));
        let is_code = ["#include", "#[path", "include!"].iter().any(|it| line.contains(it));
        let mut words = line.split(['"', '<', '>', ' ', '/']);
        match line.contains("go:embed") {
            true => words.any(|word| word == name || Some(word) == dir),
            false if name.ends_with(".go") => dir.is_some_and(|dir| {
                is_test_support(dir.as_ref()) && line.trim_end().ends_with(&format!("/{dir}\""))
            }),
            false if is_code && is_named_for_tests => words.any(|word| stem_of(word) == stem),
            false => {
                (is_data || is_code && is_test_support(path.as_ref()))
                    && words.any(|word| word == name)
            }
        }
    };
    sources.iter().flat_map(|source| source.lines()).any(names_it)
}

fn stem_of(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The name of the directory of benchmarks that a file lies in.
pub(super) fn benchmark_directory(path: &str) -> Option<&str> {
    let is_named = |dir: &&str| ["bench", "benches", "benchmark", "benchmarks"].contains(dir);
    path.rsplit('/').skip(1).find(is_named).filter(|_| !path.ends_with(".md"))
}

pub(super) fn is_benchmark_directory(path: &str) -> bool {
    benchmark_directory(path).is_some()
}

/// Like [`squeezed`] for Python, in which indentation is part of the code.
fn with_indents(text: &str) -> String {
    let line = |line: &str| {
        let (code, indent) = (squeezed(line), line.len() - line.trim_start().len());
        (!code.is_empty()).then(|| format!("{indent}{code}\n"))
    };
    text.lines().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_and_test_helpers_that_are_compiled_in_count_and_the_library_does_not() {
        let source =
            ["#include \"lib.h\"\n#include \"../test/gen.h\"\ninclude_str!(\"../data/a.json\")\n\
                       //go:embed corpus/*"
                .to_owned()];
        let paths = ["src/lib.h", "test/gen.h", "data/a.json", "data/b.json", "p/corpus/c.txt"];
        assert_eq!(
            paths.map(|path| is_compiled_in(path, &source)),
            [false, true, true, false, true]
        );
    }

    #[test]
    fn helpers_beside_a_library_in_c_count_and_its_unit_tests_do_not() {
        let source = ["#include \"lib.h\"\n#include \"lib-test.h\"".to_owned()];
        let paths = ["lib-test.h", "lib-test.cc", "src/lib_test_data.cc", "util_test.cc", "lib.cc"];
        assert_eq!(paths.map(|it| is_compiled_in(it, &source)), [true, true, true, false, false]);
    }

    #[test]
    fn a_go_package_of_helpers_counts_and_the_package_under_test_does_not() {
        let source = ["import (\n\t\"m/internal/testutil\"\n\t\"m/parse\"\n)".to_owned()];
        let paths = ["internal/testutil/gen.go", "parse/parse.go", "internal/testdata/x.go"];
        assert_eq!(paths.map(|path| is_compiled_in(path, &source)), [true, false, false]);
    }

    #[test]
    fn indentation_is_an_edit_of_python_and_spacing_is_not() {
        assert_eq!(with_indents("if a:\n  b = 1\n"), with_indents("if a:\n\n  # why\n  b=1"));
        assert_ne!(with_indents("if a:\n  b\n  c"), with_indents("if a:\n  b\nc"));
    }
}
