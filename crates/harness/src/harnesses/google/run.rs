//! Listing the programs that use Google Benchmark, and starting them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::error::fail;
use oneknob_format::text::nanoseconds_in;

use crate::cpp;
use crate::drive::pace::{FirstCalls, Run};
use crate::drive::{Build, Program, Request, any_of, quietly, run, seconds};

/// Lists the programs in the tree that hold the library, or call into it.
pub fn build(build: &Build) -> Result<()> {
    // Where `main` lies in a shared library, the program only registers its benchmarks.
    let signs = ["--benchmark_list_tests", "RunSpecifiedBenchmarksE", "RegisterBenchmarkInternal"];
    let programs = cpp::programs_with(&signs, build)?;
    if programs.is_empty() {
        fail!(
            "the build made no program that uses Google Benchmark";
            help: "have the build make one, or name it after `--`"
        );
    }
    Program::save(&programs)
}

/// Runs the visit's arguments as a command, or else the programs that the build listed. Variables
/// reach the harness through any wrapper, and yield to the command's own flags.
pub fn benchmarks(request: &Request) -> Result<()> {
    let own = request.args.split_first().filter(|(first, _)| !first.starts_with('-'));
    let programs = if own.is_some() { vec![Program::default()] } else { Program::load()? };
    let command = |program: &Program, length: Duration, pattern: Option<String>| {
        let mut command = own.map_or_else(|| program.command(), |it| Ok(Command::new(it.0)))?;
        command
            .args(own.map_or(request.args, |it| it.1))
            .env("BENCHMARK_MIN_TIME", seconds(length));
        command.envs(pattern.map(|pattern| ("BENCHMARK_FILTER", pattern)));
        anyhow::Ok(command)
    };
    let mut timed = Vec::new();
    for program in &programs {
        let call_once = |pattern| first_calls(command(program, Duration::from_nanos(1), pattern)?);
        let mut runs = request
            .runs(call_once(request.pattern(any_of))?, |names| call_once(Some(any_of(names))))?;
        let picks =
            |arg: &String| arg.contains("--benchmark_filter") || arg.contains("--benchmark_out");
        if request.args.iter().any(picks) {
            // Each process would run the same benchmarks, or write the same file.
            runs = Vec::from_iter(runs.pop().map(|longest| Run { names: Vec::new(), ..longest }));
        }
        for Run { length, names } in runs {
            let pattern =
                if names.is_empty() { request.pattern(any_of) } else { Some(any_of(&names)) };
            timed.push(command(program, length, pattern)?);
        }
    }
    let readings = std::env::var_os("ONEKNOB_READINGS").map(PathBuf::from);
    let Some(dir) = readings.filter(|_| timed.len() > 1) else {
        return timed.iter_mut().try_for_each(run);
    };
    fs::create_dir_all(&dir).context("cannot make $ONEKNOB_READINGS")?;
    for (index, mut command) in timed.into_iter().enumerate() {
        let file = dir.join(format!("{index}.json"));
        run(command.env("BENCHMARK_OUT", &file))?;
        // A program in which nothing matches leaves an empty file.
        if fs::metadata(&file).is_ok_and(|file| file.len() == 0) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// Runs a command that makes one call of each benchmark. Its report may hold numbers that are not
/// JSON, such as a counter's `NaN`, so it is read by its lines.
fn first_calls(mut once: Command) -> Result<FirstCalls> {
    let report = tempfile::NamedTempFile::new()?;
    quietly(once.env("BENCHMARK_OUT", report.path()).env("BENCHMARK_OUT_FORMAT", "json"))?;
    let (mut calls, mut name, mut time) = (FirstCalls::new(), None, None);
    for line in String::from_utf8_lossy(&fs::read(report.path())?).lines() {
        let Some((key, value)) = line.trim().trim_end_matches(',').split_once(": ") else {
            continue;
        };
        let text = || serde_json::from_str::<String>(value).ok();
        match key {
            "\"run_name\"" => (name, time) = (text(), None),
            // A summary of repetitions, or a fit, is no benchmark.
            "\"run_type\"" if value != "\"iteration\"" => name = None,
            "\"real_time\"" => time = value.parse::<f64>().ok(),
            "\"time_unit\"" => {
                let nanoseconds = time.zip(text().as_deref().and_then(nanoseconds_in));
                let took = nanoseconds.map_or(0, |(time, unit)| (time * unit) as u64);
                name.take().map(|name| calls.entry(name).or_insert(Duration::from_nanos(took)));
            }
            _ => {}
        }
    }
    Ok(calls)
}
