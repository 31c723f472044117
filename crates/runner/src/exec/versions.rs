//! Asking tools for their versions, and holding the declared ones to their pins.

use super::command_runner::CommandRunner;
use super::outside::Access;
use super::study::Study;
use super::toolbox::hash_tool;
use super::toolchains;
use crate::sys::launcher::Process;
use anyhow::{Context, Result};
use oneknob_format::error::{Error, fail};
use oneknob_format::privacy;
use oneknob_format::records::{Digest, Tool};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Fingerprints the programs of a step, and asks those that are known to tell for their versions.
pub fn of_step(study: &Study, programs: &[PathBuf], process: &Process) -> BTreeMap<String, Digest> {
    const PATIENCE: Duration = Duration::from_secs(20);
    // Only one thread at a time is inside, so the command runner's name is its own.
    study.tools.described(programs, process, |program| {
        let arguments = toolchains::version_arguments(program)?.iter().map(OsString::from);
        let mut runner = CommandRunner::open(study, "version").ok()?;
        let asking = Process {
            program: program.to_owned(),
            argv: [program.into()].into_iter().chain(arguments).collect(),
            env: process.env.iter().filter(|(name, _)| name != "ONEKNOB_OUT").cloned().collect(),
            cwd: runner.files.cwd.clone(),
            timeout: Some(PATIENCE),
        };
        runner.run(&asking).ok().filter(|(_, trouble)| trouble.is_none())?;
        // Some go on to print another program's version on stdout.
        let logs = [&runner.files.stderr, &runner.files.stdout]
            .map(|log| fs::read(log).unwrap_or_default());
        let printed = String::from_utf8_lossy(&logs.join(&b'\n')).into_owned();
        let line = printed.lines().find(|line| toolchains::has_version(line))?;
        Some(study.surroundings.impersonal(line.trim()))
    })
}

/// Fingerprints the declared tools. One that is missing or is not the pinned one fails the run.
pub fn declare(study: &Study) -> Result<()> {
    for (name, tool) in &study.plan.tools {
        let path = &study.surroundings.tools()[name];
        let is_replaced = study.info.replaced_tools.contains_key(name);
        let tool = &Tool { sha256: tool.sha256.filter(|_| !is_replaced), ..tool.clone() };
        // Its hash covers all of it, so a pack must hold all of it.
        let parts = walkdir::WalkDir::new(path).into_iter().flatten().map(|it| it.into_path());
        let parts = Vec::from_iter(parts);
        let access = if path.is_dir() { Access::Tested } else { Access::Read };
        study.outside.note(parts.iter().map(|it| (&**it, access)), None, &study.tools.hashed_files);
        if study.tools.seen().tools.contains_key(&privacy::mask(&path.to_string_lossy())) {
            // Known from before a resume, or under another name; only the pin is left to check.
            if let Some(problem) = mismatch(name, tool, path).err() {
                study.fail(Error::of(&problem))?;
            }
            continue;
        }
        let version = match mismatch(name, tool, path) {
            Ok(()) => version(study, name, tool)?,
            Err(problem) => Err(Error::of(&problem)),
        };
        match version {
            Ok(version) => drop(study.tools.first_use(&mut study.tools.seen(), path, |new| {
                (new.name, new.version) = (Some(name.clone()), version);
            })),
            Err(problem) => study.rule_out_cancellation().and_then(|()| study.fail(problem))?,
        }
    }
    study.record([])
}

fn mismatch(name: &str, tool: &Tool, path: &Path) -> Result<()> {
    let unreadable = || format!("tool {name} is neither on PATH nor at {}", path.display());
    path.metadata().with_context(unreadable)?;
    let Some(pinned) = tool.sha256 else { return Ok(()) };
    let found = hash_tool(path).with_context(|| format!("tool {name} cannot be read"))?;
    if found != pinned {
        fail!(
            "tool {name} at {} has the hash {found}, and is pinned to {pinned}",
            path.display();
            help: "install the pinned one, or change `sha256` in [tools.{name}]; a rerun takes another with `--tool {name}=PATH`"
        );
    }
    Ok(())
}

/// What the tool's `version` command prints, or why it failed.
fn version(study: &Study, name: &str, tool: &Tool) -> Result<Result<Option<String>, Error>> {
    const LONGEST: usize = 2000;
    let Some(command) = &tool.version else { return Ok(Ok(None)) };
    let mut runner = CommandRunner::open(study, "version")?;
    let process = study.surroundings.process(command, &runner.files.place());
    if let (_, Some(trouble)) = runner.run_noted(study, command, &process)? {
        let details = runner.files.explain(study, &process)?;
        let failed = trouble.error.after(format!("the version command of tool {name} "));
        return Ok(Err(details.after(failed.rendered() + "\n")));
    }
    let printed = [fs::read(&runner.files.stdout)?, fs::read(&runner.files.stderr)?].concat();
    let printed = String::from_utf8_lossy(&printed[..printed.len().min(LONGEST)]);
    Ok(Ok(Some(study.surroundings.impersonal(printed.trim()))))
}
