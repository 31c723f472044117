//! Starting the Criterion programs that cargo built.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use regex::Regex;

use crate::drive::pace::FirstCalls;
use crate::drive::{
    Build, Program, Request, any_of, cannot_start, check, edit_sources, escaped, run,
};

/// Only Criterion's samples are read, so its own analysis is cut to next to nothing.
const NO_ANALYSIS: [&str; 4] = ["--nresamples", "8", "--color", "never"];
/// Criterion prints a name of over 100 bytes cut short, with this at its end.
const CUT: &str = "...";

/// The times that a group sets outrank the command line, and are often many seconds. This edits the
/// copy of the project, so that they yield to the variables that [`benchmarks`] sets.
pub fn let_visits_set_group_times(build: &Build) -> Result<()> {
    let edit = |_: &_, source: &str| {
        source.contains("criterion").then(|| with_times_from_variables(source))
    };
    edit_sources(build.dir, &[".rs"], edit)
}

fn with_times_from_variables(source: &str) -> String {
    static SETTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"//.*|\.\s*(measurement_time|warm_up_time)\s*\(").expect("a fixed pattern")
    });
    let (mut edited, mut copied) = (String::new(), 0);
    for found in SETTER.captures_iter(source) {
        let (Some(setter), start) = (found.get(1), found.get_match().end()) else { continue };
        let mut depth = 1;
        let length = source[start..].find(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        });
        let Some(own) = length.map(|length| &source[start..start + length]) else { continue };
        if start < copied || own.trim().is_empty() {
            continue;
        }
        edited += &format!(
            "{}::std::env::var(\"ONEKNOB_{}\").ok().and_then(|it| it.parse().ok())\
             .map(::std::time::Duration::from_nanos).unwrap_or({own})",
            &source[copied..start],
            setter.as_str().to_uppercase()
        );
        copied = start + own.len();
    }
    edited + &source[copied..]
}

pub fn benchmarks(request: &Request) -> Result<()> {
    for program in request.programs()? {
        let calls = first_calls(&program, request, request.pattern(any_of))?;
        for part in
            request.runs(calls, |names| first_calls(&program, request, Some(titled(names))))?
        {
            // The warm-up outlasts the first call, from which Criterion would else plan too few.
            let (time, warm_up) =
                (part.length, part.length.div_f64(4.0).max(Duration::from_nanos(1)));
            let mut command = program.command()?;
            command.env("ONEKNOB_MEASUREMENT_TIME", time.as_nanos().to_string());
            command.env("ONEKNOB_WARM_UP_TIME", warm_up.as_nanos().to_string());
            command.arg("--bench").args(NO_ANALYSIS).args(["--sample-size", "10"]);
            command.args((!program.has_no_plots).then_some("--noplot"));
            command.arg("--measurement-time").arg(seconds(time, &program));
            command.arg("--warm-up-time").arg(seconds(warm_up, &program));
            let pattern = match part.names.is_empty() {
                true => request.pattern(any_of),
                false => Some(titled(&part.names)),
            };
            run(command.args(request.args).arg("--").args(pattern))?;
        }
    }
    Ok(())
}

/// Criterion takes fractions of a second from version 0.5.
fn seconds(time: Duration, program: &Program) -> String {
    match program.criterion {
        Some(..5) => time.as_secs_f64().ceil().to_string(),
        _ => crate::drive::seconds(time),
    }
}

/// Matches the benchmarks that Criterion prints under these titles.
fn titled(titles: &[String]) -> String {
    let pattern = |title: &String| match title.strip_suffix(CUT) {
        Some(start) => format!("^{}", escaped(start)),
        None => format!("^{}$", escaped(title)),
    };
    Vec::from_iter(titles.iter().map(pattern)).join("|")
}

/// In its test mode Criterion calls each benchmark once, between two lines of its output.
fn first_calls(
    program: &Program,
    request: &Request,
    pattern: Option<String>,
) -> Result<FirstCalls> {
    let (mut command, home) = (program.command()?, tempfile::tempdir()?);
    command.args(["--bench", "--test"]).args(request.args).arg("--").args(pattern);
    command.env("CRITERION_HOME", home.path()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| cannot_start(&command))?;
    let printed = BufReader::new(child.stdout.take().context("Criterion's output is missing")?);
    let (mut calls, mut begun) = (FirstCalls::new(), None);
    for line in printed.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if let Some((_, title)) = line.split_once("Testing ") {
            // Titles that were cut alike are numbered.
            let title = title.rfind("... #").map_or(title, |end| &title[..end + CUT.len()]);
            calls.entry(title.to_owned()).or_default();
            begun = Some((title.to_owned(), Instant::now()));
        } else if let Some((title, since)) = begun.take_if(|_| line.ends_with("Success")) {
            calls.entry(title).and_modify(|took| *took = since.elapsed().max(*took));
        }
    }
    check(&command, child.wait()?).map(|()| calls)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_versions_get_whole_seconds() {
        let given = |criterion| {
            seconds(Duration::from_millis(250), &Program { criterion, ..Program::default() })
        };
        assert_eq!([Some(4), Some(5), None].map(given), ["1", "0.250000000", "0.250000000"]);
    }

    #[test]
    fn a_groups_own_time_becomes_the_fallback_and_comments_stay() {
        let source =
            "// g.warm_up_time(\ng.measurement_time(f(1) * 2).sample_size(10); c.warm_up_time();";
        let edited = with_times_from_variables(source);
        let (before, after) =
            edited.split_once("::std::env::var(\"ONEKNOB_MEASUREMENT_TIME\")").unwrap();
        assert_eq!(before, "// g.warm_up_time(\ng.measurement_time(");
        assert!(after.ends_with(".unwrap_or(f(1) * 2)).sample_size(10); c.warm_up_time();"));
    }
}
