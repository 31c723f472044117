//! Starting the programs that cargo built: Criterion's and libtest's.

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use regex::Regex;

use super::{Program, Visit, any_of, cannot_start, check, run, stdout_of};

/// Only Criterion's samples are read, so its own analysis is cut to next to nothing.
const NO_ANALYSIS: [&str; 5] = ["--noplot", "--nresamples", "8", "--color", "never"];

/// `quick` is for groups that set their own times, which outrank those of the command line.
pub fn criterion(visit: &Visit, quick: bool) -> Result<()> {
    for program in Program::load()? {
        let mut command = program.command()?;
        command.arg("--bench").args(NO_ANALYSIS).args(pace(visit, program.criterion, quick));
        run(command.args(visit.args).arg("--").args(visit.pattern(any_of)))?;
    }
    Ok(())
}

/// Criterion takes fractions of a second from 0.5, and has a quick mode from 0.4.
fn pace(visit: &Visit, minor: Option<u32>, quick: bool) -> Vec<String> {
    let (time, warm_up) = match minor {
        Some(..5) => (visit.time.as_secs().max(1).to_string(), "1".to_owned()),
        _ => (visit.seconds(), format!("{:.9}", visit.time.as_secs_f64() / 10.0)),
    };
    let flags = match minor {
        Some(..4) => ["--sample-size", "10", "--warm-up-time", &warm_up].to_vec(),
        // Quick mode ends at this spread between its two samples, or at the time.
        _ if quick || minor == Some(4) => ["--quick", "--significance-level", "0.5"].to_vec(),
        _ => ["--sample-size", "10", "--warm-up-time", &warm_up].to_vec(),
    };
    flags.into_iter().chain(["--measurement-time", &time]).map(str::to_owned).collect()
}

/// The benchmarks of a libtest program.
pub(super) fn listed(program: &Program) -> Result<Vec<String>> {
    let list = stdout_of(program.command()?.args(["--bench", "--list"]))?;
    Ok(list.lines().filter_map(|line| line.strip_suffix(": benchmark")).map(Into::into).collect())
}

pub fn libtest(visit: &Visit) -> Result<()> {
    let programs = Program::load()?;
    let lists = programs.iter().map(listed).collect::<Result<Vec<_>>>()?;
    let mut owners = HashMap::<&str, usize>::new();
    lists.iter().flatten().for_each(|name| *owners.entry(name).or_default() += 1);
    let pattern = visit.pattern(any_of).map(|pattern| Regex::new(&pattern)).transpose()?;
    for (program, list) in programs.iter().zip(&lists) {
        let shown = |name: &str| match owners.get(name) {
            Some(2..) => format!("{}::{name}", program.dir.join(&program.name).display()),
            _ => name.to_owned(),
        };
        let is_wanted =
            |name: &&String| pattern.as_ref().is_none_or(|it| it.is_match(&shown(name)));
        let wanted: Vec<&String> = list.iter().filter(is_wanted).collect();
        if wanted.is_empty() {
            continue;
        }
        let mut command = program.command()?;
        command.args(["--bench", "--exact"]).args(visit.args).args(wanted).stderr(Stdio::inherit());
        let ended = command.output().with_context(|| cannot_start(&command))?;
        for line in String::from_utf8_lossy(&ended.stdout).lines() {
            match line.strip_prefix("test ").and_then(|rest| rest.split_once(' ')) {
                Some((name, rest)) => writeln!(std::io::stdout(), "test {} {rest}", shown(name))?,
                None => writeln!(std::io::stdout(), "{line}")?,
            }
        }
        check(&command, ended.status)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_of_criterion_gets_the_flags_that_it_has() {
        let time = std::time::Duration::from_millis(10);
        let visit = Visit { time, filter: None, open: Vec::new(), args: &[] };
        let flags = |minor, quick| pace(&visit, minor, quick).join(" ");
        assert_eq!(flags(Some(3), true), "--sample-size 10 --warm-up-time 1 --measurement-time 1");
        assert_eq!(flags(Some(4), false), "--quick --significance-level 0.5 --measurement-time 1");
        assert!(flags(Some(8), false).ends_with("0.001000000 --measurement-time 0.010000000"));
        assert!(flags(None, true).starts_with("--quick"));
    }
}
