//! divan, under cargo. Each benchmark gets a process of its own.

mod table;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use regex::{Captures, Regex};

use crate::cargo;
use crate::drive::{
    Build, Program, Request, edit_sources, least_calls, quietly, report, seconds, stdout_of,
};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree};
use crate::source_text::has_code;
use table::Row;

pub struct Divan;

const WARM_UP: &str = "ONEKNOB_WARM_UP";
/// A slow benchmark makes no more calls after this, even if they are few.
const LONGEST_RUN: Duration = Duration::from_secs(10);
/// In a shorter sample, the clock's own cost and steps would be much of the time.
const SHORTEST_SAMPLE_NS: f64 = 1500.0;
/// divan takes the cost of its loop off each time, and prints 0 where less than this is left.
const LEAST_NS: f64 = 0.001;

impl Harness for Divan {
    fn name(&self) -> &'static str {
        "divan"
    }

    fn title(&self) -> &'static str {
        "divan"
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Cargo
    }

    fn sign_in_program(&self) -> Option<&'static str> {
        Some("DIVAN_SAMPLE_COUNT")
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        let signs = ["divan::bench", "divan::main", "divan::{", "divan_compat::"];
        path.ends_with(".rs") && has_code(&text(), &signs)
    }

    fn takes(&self, tree: &Tree, dir: &str, path: &str) -> bool {
        cargo::takes(tree, dir, path)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        cargo::prepare_bench_targets(suite, tree, options)
    }

    fn build(&self, build: &Build) -> Result<()> {
        edit_sources(build.dir, &[".rs"], |_, source| with_warm_up(source))?;
        cargo::build(build, self, list)?;
        let mut programs = Program::load()?;
        Program::tell_namesakes_apart(&mut programs, |program| program.dir.display().to_string());
        Program::save(&programs)
    }

    fn run(&self, request: &Request) -> Result<()> {
        for program in request.programs()? {
            for name in request.among(program.benchmarks.keys())? {
                let Some(row) = timed(&program, name, request)? else {
                    request.leave_out(name, "it never calls its `Bencher`, or shares its name");
                    continue;
                };
                report(name, "time", row.nanoseconds.max(LEAST_NS), "ns")?;
                let none = program.counts_allocations.then_some([0.0; 2]);
                if let Some([count, bytes]) = row.allocations.or(none) {
                    report(name, "allocs/op", count, "")?;
                    report(name, "B/op", bytes, "")?;
                }
            }
        }
        Ok(())
    }
}

/// divan counts a benchmark's very first call, and sizes its samples by it. This makes the copy of a
/// project call each benchmark once before that.
fn with_warm_up(source: &str) -> Option<String> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"//.*|(?<path>(?:::)?\b\w*divan\w*::)main\(\)|(?<type>(?:::)?\b(?:\w+::)*Divan)::(?:from_args|default)\(\)";
        Regex::new(pattern).expect("a fixed pattern")
    });
    let edit = |found: &Captures| {
        let runner = found.name("path").map(|path| format!("{}Divan", path.as_str()));
        match runner.or(found.name("type").map(|it| it.as_str().to_owned())) {
            Some(runner) => format!(
                "::std::convert::identity({{ if ::std::env::var_os(\"{WARM_UP}\").is_some() \
                 {{ {runner}::from_args().test_benches(); }} {} }})",
                &found[0]
            ),
            None => found[0].to_owned(),
        }
    };
    let edited = START.replace_all(source, edit);
    // What a project sets on its runner would outrank the command line, unless that is read last.
    let last = ".config_with_args().main()";
    let edited = match source.contains("Divan::") {
        true => edited.replace(".main()", last).replace(".run_benches()", last),
        false => edited.into_owned(),
    };
    source.contains("fn main").then_some(edited)
}

/// Only a run names each argument and number of threads. This one calls each benchmark once.
fn list(program: &mut Program, source: &Path) -> Result<bool> {
    let tree = quietly(program.command()?.args([
        "--bench",
        "--sample-count=1",
        "--sample-size=1",
        "--min-time=0",
    ]))?;
    for (leaf, is_ignored) in table::leaves(&tree) {
        if is_ignored {
            program.left_out.insert(leaf, "it is marked `ignore`".to_owned());
            continue;
        }
        let threads = leaf.rsplit_once("::t=").filter(|(_, count)| count.parse::<u32>().is_ok());
        let words = match threads {
            Some((name, count)) => vec![format!("--threads={count}"), name.to_owned()],
            None => vec![leaf.clone()],
        };
        program.benchmarks.insert(leaf, words);
    }
    // Where nothing is allocated, divan prints no line about it.
    program.counts_allocations =
        fs::read_to_string(source).is_ok_and(|it| has_code(&it, &["AllocProfiler"]));
    Ok(true)
}

fn timed(program: &Program, name: &str, request: &Request) -> Result<Option<Row>> {
    let time = request.time_of(name);
    let run = |sample_size: Option<f64>| {
        let mut command = program.command()?;
        command.env(WARM_UP, "1").args(["--bench", "--exact"]).args(request.args);
        command.arg(format!("--sample-count={}", least_calls(time)));
        command.arg(format!("--min-time={}", seconds(time)));
        command.arg(format!("--max-time={}", seconds(LONGEST_RUN.max(time * 2))));
        command.args(sample_size.map(|size| format!("--sample-size={size}")));
        let printed = stdout_of(command.args(&program.benchmarks[name]))?;
        print!("{printed}");
        anyhow::Ok(table::only_row(&printed))
    };
    match run(None)? {
        // divan took one slow call for the usual one, or the project has fixed the size.
        Some(row) if row.nanoseconds * row.sample_size < SHORTEST_SAMPLE_NS => {
            run(Some((8.0 * SHORTEST_SAMPLE_NS / row.nanoseconds.max(0.5)).ceil()))
        }
        row => Ok(row),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_start_divan_gets_a_warm_up_and_comments_stay() {
        for (start, runner) in [
            ("divan::main()", "divan::Divan"),
            ("::codspeed_divan_compat::main()", "::codspeed_divan_compat::Divan"),
            ("Divan::from_args()", "Divan"),
        ] {
            let edited = with_warm_up(&format!("// {start}\nfn main() {{ {start}; }}")).unwrap();
            assert!(edited.starts_with(&format!("// {start}\nfn main() {{ ::std")), "{edited}");
            assert!(edited.ends_with(&format!(
                "{{ {runner}::from_args().test_benches(); }} {start} }}); }}"
            )));
        }
    }
}
