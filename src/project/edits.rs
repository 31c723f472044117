//! Telling whether the benchmarks themselves differ between two revisions.

use anyhow::Result;

use super::detect::defines;
use super::{Harness, Project};

const MOST_NAMED: usize = 3;

pub(super) fn some_of(paths: &[String]) -> String {
    let named = paths[..paths.len().min(MOST_NAMED)].join(", ");
    match paths.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

impl Project {
    /// What a report must say if the code or the data of a benchmark was edited after `old`.
    pub(super) fn edited_benchmarks(&self, old: &str, new: &str) -> Result<Option<String>> {
        // A script that is the program may well be the code under test.
        let is_benchmark =
            self.flags.command.first().is_some_and(|program| program.contains("bench"));
        let named = self.named_paths(usize::from(!is_benchmark));
        let mut edited = self.checkout.touched(old, new)?;
        edited.retain(|path| {
            let texts =
                || [old, new].map(|commit| self.checkout.text_at(commit, path).unwrap_or_default());
            let differs =
                || texts().map(|text| squeezed(&text)).windows(2).any(|it| it[0] != it[1]);
            if named.iter().any(|it| path == it || path.starts_with(&format!("{it}/"))) {
                return differs();
            }
            let is_apart = is_benchmark_directory(path);
            match self.harness() {
                Some(Harness::Libtest) if path.ends_with(".rs") && !is_apart => {
                    let [old, new] = texts().map(|text| bench_functions(&text));
                    old.iter().any(|function| !new.contains(function))
                }
                Some(harness) => {
                    let dir = self.suite.as_ref().map_or("", |suite| &suite.dir);
                    let is_own = || {
                        is_apart
                            || defines(harness, path, || {
                                self.checkout.text_at(old, path).unwrap_or_default()
                            })
                    };
                    path.starts_with(dir) && is_own() && differs()
                }
                None => false,
            }
        });
        Ok((!edited.is_empty()).then(|| {
            format!(
                "the benchmark's own code or data was edited ({}), so the two sides may not do the same \
                 work, and a difference may be no change in speed. To be sure, commit that edit by itself \
                 and compare with that commit",
                some_of(&edited)
            )
        }))
    }
}

fn is_benchmark_directory(path: &str) -> bool {
    let is_named = |dir| ["bench", "benches", "benchmark", "benchmarks"].contains(&dir);
    path.rsplit('/').skip(1).any(is_named) && !path.ends_with(".md")
}

/// Text without its spacing and its lines of comment, so that formatting is no edit.
fn squeezed(text: &str) -> String {
    let is_comment =
        |line: &&str| ["//", "# "].iter().any(|mark| line.trim_start().starts_with(mark));
    text.lines().filter(|line| !is_comment(line)).flat_map(str::split_whitespace).collect()
}

/// Each `#[bench]` function, in a file that may also hold the code under test.
fn bench_functions(source: &str) -> Vec<String> {
    let function = |rest: &str| {
        let mut depth = 0;
        let end = rest.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == '}' && depth == 0
        });
        rest[..end.unwrap_or(rest.len())].to_owned()
    };
    squeezed(source).split("#[bench]").skip(1).map(function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bench_function_is_told_from_the_code_around_it() {
        let source = "fn f() { 1 }\n#[bench]\nfn b(b: &mut B) {\n  // why\n  b.iter(|| { f() })\n}\nfn g() {}";
        assert_eq!(bench_functions(source), ["fnb(b:&mutB){b.iter(||{f()})"]);
    }
}
