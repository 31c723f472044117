//! Starting the libtest programs that cargo built.

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use regex::Regex;

use crate::drive::{Program, Request, any_of, cannot_start, check, stdout_of};

/// The benchmarks of a libtest program.
pub fn listed(program: &Program) -> Result<Vec<String>> {
    let list = stdout_of(program.command()?.args(["--bench", "--list"]))?;
    Ok(list.lines().filter_map(|line| line.strip_suffix(": benchmark")).map(Into::into).collect())
}

pub fn benchmarks(request: &Request) -> Result<()> {
    let programs = request.programs()?;
    let lists = programs.iter().map(listed).collect::<Result<Vec<_>>>()?;
    let mut owners = HashMap::<&str, usize>::new();
    lists.iter().flatten().for_each(|name| *owners.entry(name).or_default() += 1);
    let pattern = request.pattern(any_of).map(|pattern| Regex::new(&pattern)).transpose()?;
    for (program, list) in programs.iter().zip(&lists) {
        let shown = |name: &str| match owners.get(name) {
            Some(2..) => format!("{}::{name}", program.dir.join(&program.name).display()),
            _ => name.to_owned(),
        };
        let is_wanted = |name: &&String| {
            let name = shown(name);
            pattern.as_ref().is_none_or(|it| it.is_match(&name)) && !request.excludes(&name)
        };
        let wanted: Vec<&String> = list.iter().filter(is_wanted).collect();
        if wanted.is_empty() {
            continue;
        }
        request.has_match.set(true);
        let mut command = program.command()?;
        command
            .args(["--bench", "--exact"])
            .args(request.args)
            .args(wanted)
            .stderr(Stdio::inherit());
        let ended = command.output().with_context(|| cannot_start(&command))?;
        for line in String::from_utf8_lossy(&ended.stdout).lines() {
            match line.strip_prefix("test ").and_then(|rest| rest.split_once(' ')) {
                Some((name, rest)) if rest.trim_start().starts_with("... ignored") => {
                    request.leave_out(&shown(name), "it is marked #[ignore]");
                }
                Some((name, rest)) => writeln!(std::io::stdout(), "test {} {rest}", shown(name))?,
                None => writeln!(std::io::stdout(), "{line}")?,
            }
        }
        check(&command, ended.status)?;
    }
    Ok(())
}
