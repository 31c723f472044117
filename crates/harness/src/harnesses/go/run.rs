//! Running the benchmarks of Go's test binaries.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use regex::Regex;

use crate::drive::pace::FirstCalls;
use crate::drive::{Program, Request, escaped, quietly, run};

pub fn benchmarks(request: &Request) -> Result<()> {
    for program in request.programs()? {
        let pattern = request.pattern(|open| exactly(open, &program.name));
        if pattern.as_deref() == Some("") {
            continue;
        }
        let wanted = pattern.as_deref().unwrap_or(".");
        let call_once = |pattern: &str| {
            let mut once = command(&program, pattern)?;
            quietly(once.args(request.args).args([
                "-test.benchtime=1x",
                "-test.count=1",
                "-test.v",
            ]))
        };
        let printed = call_once(wanted)?;
        let (calls, skipped) = (first_calls(&printed, &program.name), skipped(&printed));
        for (name, why) in &skipped {
            request.leave_out(&format!("{}.{name}", program.name), &format!("skipped: {why}"));
        }
        if calls.is_empty() && skipped.is_empty() && !printed.contains("PASS") {
            request.leave_out(&program.name, "its TestMain ran no benchmark");
        }
        let again = |names: &[String]| {
            Ok(first_calls(&call_once(&exactly(names, &program.name))?, &program.name))
        };
        for part in request.runs(calls, again)? {
            let own = (!part.names.is_empty()).then(|| exactly(&part.names, &program.name));
            let mut timed = command(&program, own.as_deref().unwrap_or(wanted))?;
            run(timed
                .arg(format!("-test.benchtime={}ns", part.length.as_nanos()))
                .args(request.args))?;
        }
    }
    Ok(())
}

fn command(program: &Program, pattern: &str) -> Result<Command> {
    let mut command = program.command()?;
    command.args(["-test.run=^$", "-test.benchmem"]).arg(format!("-test.bench={pattern}"));
    Ok(command)
}

/// A benchmark that reports only metrics of its own has no `ns/op`.
fn first_calls(printed: &str, package: &str) -> FirstCalls {
    static RESULT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(Benchmark\S*) *\t +1\b(?:\t *([0-9.]+) ns/op)?").expect("a fixed pattern")
    });
    let call = |found: regex::Captures| {
        let nanoseconds = found.get(2).and_then(|it| it.as_str().parse::<f64>().ok());
        (
            format!("{package}.{}", &found[1]),
            Duration::from_nanos(nanoseconds.unwrap_or(0.0) as u64),
        )
    };
    RESULT.captures_iter(printed).map(call).collect()
}

/// Each skipped benchmark, with the last thing that it logged. Go names them only under `-test.v`.
fn skipped(printed: &str) -> Vec<(&str, &str)> {
    static SKIP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)(?:^ +\S+\.go:[0-9]+: (.*)\n)?^ *--- SKIP: (\S+)")
            .expect("a fixed pattern")
    });
    let found = SKIP.captures_iter(printed).filter_map(|found| {
        let why = found.get(1).map(|it| it.as_str()).filter(|why| !why.is_empty());
        Some((found.get(2)?.as_str(), why.unwrap_or("it gives no reason")))
    });
    found.collect()
}

/// Go splits a pattern at `|`, and each alternative at `/` into one for each level of a name.
fn exactly(open: &[String], package: &str) -> String {
    let own = open.iter().filter_map(|name| name.strip_prefix(package)?.strip_prefix('.'));
    let alternative = |name: &str| {
        // The last number may be GOMAXPROCS, which is no part of what is matched.
        let (name, last) = match name.rsplit_once('-') {
            Some((name, last)) if last.parse::<u32>().is_ok() => (name, format!("(-{last})?")),
            _ => (name, String::new()),
        };
        format!("^{}{last}$", name.split('/').map(escaped).collect::<Vec<_>>().join("$/^"))
    };
    own.filter(|name| name.starts_with("Benchmark")).map(alternative).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_benchmarks_are_matched_level_by_level_in_their_own_package() {
        let open = ["m.BenchmarkA/n=1.5-8", "m.BenchmarkB", "m.v2.BenchmarkC", "m/x.BenchmarkD"];
        let open = open.map(str::to_owned);
        assert_eq!(exactly(&open, "m"), r"^BenchmarkA$/^n=1\.5(-8)?$|^BenchmarkB$");
        assert_eq!(exactly(&open, "other"), "");
    }
}
