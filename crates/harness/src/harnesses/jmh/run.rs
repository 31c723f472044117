//! Starting JMH, with one fork for each benchmark.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use oneknob_format::error::fail;
use oneknob_format::text::quote;
use regex::Regex;
use serde_json::Value;

use super::read::{HALTS, name_of};
use crate::drive::{BRIEF, Program, Request, exactly, least_calls, quietly, readings};

/// How many times the visit's time a JVM is warmed up for, so that its compilers are done.
pub const WARM_UP_FACTOR: u32 = 8;
pub const MEASURING_FACTOR: u32 = 4;

pub fn command(program: &Program) -> Result<Command> {
    let mut command = program.started_by("java")?;
    // JMH's lock and its other files would else lie in /tmp.
    command.arg(format!("-Djava.io.tmpdir={}", std::env::temp_dir().display()));
    command.arg("org.openjdk.jmh.Main");
    Ok(command)
}

pub fn benchmarks(request: &Request) -> Result<()> {
    let (mut reports, filter) = (String::new(), Regex::new(request.filter.unwrap_or(""))?);
    for program in request.programs()? {
        let has = |name: &&String| {
            name.split(' ').next().is_some_and(|it| program.benchmarks.contains_key(it))
        };
        let mut done = BTreeSet::new();
        // A build lists only methods, and a run tells their modes and parameters.
        let methods =
            program.benchmarks.keys().filter(|it| request.open.is_empty() && filter.is_match(it));
        for name in
            methods.chain(request.open.iter().filter(has)).filter(|it| !request.excludes(it))
        {
            request.has_match.set(true);
            // The methods of a group run together.
            if !done.insert(selecting(name)) {
                continue;
            }
            let mut rows = timed(&program, name, request.time_of(name))?;
            rows.retain(|row| name_of(row).is_none_or(|name| !request.excludes(&name)));
            reports += &serde_json::to_string(&rows)?;
        }
    }
    Ok(fs::write(readings(), reports)?)
}

fn timed(program: &Program, name: &str, time: Duration) -> Result<Vec<Value>> {
    let (mut command, results) = (command(program)?, tempfile::NamedTempFile::new()?);
    // In the mode `ss` an iteration is one call, and in the others at least one.
    let iterations = least_calls(time);
    let each = |factor: u32| format!("{}us", (time * factor / iterations).as_micros().max(1));
    let warm_ups = if time <= BRIEF { 0 } else { iterations };
    command
        .args(["-f", "1", "-wf", "0", "-foe", "true", "-rf", "json", "-rff"])
        .arg(results.path());
    command.args(["-wi", &warm_ups.to_string(), "-w", &each(WARM_UP_FACTOR)]);
    command.args(["-i", &iterations.to_string(), "-r", &each(MEASURING_FACTOR)]);
    command.args(program.counts_allocations.then_some(["-prof", "gc"]).into_iter().flatten());
    let log = quietly(command.args(selecting(name)))?;
    // The parser holds the rows against the forks too, but would miss those that are excluded.
    let (forks, rest): (Vec<_>, Vec<_>) = log.lines().partition(|it| it.starts_with("# Fork: "));
    rest.iter().for_each(|line| println!("{line}"));
    let rows: Vec<Value> = serde_json::from_slice(&fs::read(results.path())?)?;
    if rows.len() < forks.len() {
        fail!("JMH ran {}, and its results are missing", quote(name); help: "{HALTS}");
    }
    Ok(rows)
}

/// The arguments that select a method, or one mode of it with one value for each parameter.
fn selecting(name: &str) -> Vec<String> {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" \w+=").expect("a fixed pattern"));
    let starts = Vec::from_iter(SETTING.find_iter(name).map(|found| found.start()));
    let mut words = name[..starts.first().copied().unwrap_or(name.len())].split(' ');
    let mut args = Vec::from_iter(words.next().map(exactly));
    args.extend(words.flat_map(|mode| ["-bm", mode]).map(str::to_owned));
    // The last is the number of threads. JMH splits a value at commas, so such a parameter keeps all its values.
    let parameters = starts.windows(2).map(|it| &name[it[0] + 1..it[1]]);
    let parameters = parameters
        .filter(|it| !it.contains(',') && it.matches('=').count() == 1 && !it.ends_with('='));
    args.extend(parameters.flat_map(|it| ["-p", it]).map(str::to_owned));
    args
}

#[test]
fn a_reported_name_selects_its_mode_and_parameters() {
    assert_eq!(selecting("a.B.c"), [r"^a\.B\.c$"]);
    assert_eq!(
        selecting("a.B.c avgt list=1,2 text=two words threads=1"),
        [r"^a\.B\.c$", "-bm", "avgt", "-p", "text=two words"]
    );
}
