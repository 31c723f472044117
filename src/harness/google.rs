//! Google Benchmark, behind whatever builds it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Build, Program, Visit, any_of, files_under, holds, run};
use crate::error::fail;
use crate::sys::loader::is_program;

/// Lists the programs in the tree that hold the library, or call into it.
pub fn build(build: &Build) -> Result<()> {
    let mut programs = Vec::new();
    for path in files_under(build.dir)?.iter().map(|path| build.dir.join(path)) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_library = name.contains(".so") || name.ends_with(".dylib");
        if is_library || !is_program(&path) || path.iter().any(|part| part == "_deps") {
            continue;
        }
        let bytes = fs::read(&path)?;
        if ["--benchmark_list_tests", "RunSpecifiedBenchmarksE"].iter().any(|it| holds(&bytes, it))
        {
            programs.push(Program { path, dir: build.dir.into(), ..Program::default() });
        }
    }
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
pub fn visit(visit: &Visit) -> Result<()> {
    let commands = match visit.args.split_first().filter(|(first, _)| !first.starts_with('-')) {
        Some((program, args)) => vec![(Command::new(program), args)],
        None => {
            let command = |program: &Program| Ok((program.command()?, visit.args));
            Program::load()?.iter().map(command).collect::<Result<_>>()?
        }
    };
    let readings = std::env::var_os("ONEKNOB_READINGS").map(PathBuf::from);
    let apart = readings.filter(|_| commands.len() > 1);
    for (index, (mut command, args)) in commands.into_iter().enumerate() {
        command.args(args).env("BENCHMARK_MIN_TIME", visit.seconds());
        command.envs(visit.pattern(any_of).map(|pattern| ("BENCHMARK_FILTER", pattern)));
        let Some(dir) = &apart else { return run(&mut command) };
        let file = dir.join(format!("{index}.json"));
        fs::create_dir_all(dir).context("cannot make $ONEKNOB_READINGS")?;
        run(command.env("BENCHMARK_OUT", &file))?;
        // A program in which nothing matches leaves an empty file.
        if fs::metadata(&file).is_ok_and(|file| file.len() == 0) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}
