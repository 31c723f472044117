//! `oneknob compare`: writes a manifest for some commands, and runs it. It takes hyperfine's flags.

mod lines;
mod metrics;
mod parameters;
mod python;
mod runs;
mod study;
mod telling;
mod variables;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use oneknob_format::error::{Code, Error, error, fail, refuse};
use oneknob_format::privacy::mask;
use oneknob_format::text::plain;
use oneknob_study::manifest::at;

use super::launch::{launch, launch_aside, new_cohort, settings};
use super::load::{Loaded, Selection, plan_of_commands};
use lines::Shell;
use parameters::Parameters;
use study::Commands;
use variables::Variables;

/// Time commands against the first one, with no manifest
///
/// The commands run in this directory, with your environment. The cohort holds the manifest that
/// stands for them, to grow a study from. The flags are hyperfine's.
#[derive(clap::Args)]
#[command(override_usage = "oneknob compare [OPTIONS] <COMMAND>...")]
#[command(after_help = "Examples:
  oneknob compare 'grep -c needle big.txt' 'rg -c needle big.txt'
  oneknob compare -n old -n new -L size 10,1000 './old {size}' './new {size}'
  oneknob compare --check 'sort words | uniq' 'sort -u words'
  oneknob compare --prepare 'make clean' -P jobs 1 8 'make -j{jobs}'
  oneknob compare --python words:by_hand words:with_counter --setup words:text -L length 10,1000")]
pub struct Args {
    /// The baseline, then the others. One that repeats an earlier one is an A/A control
    #[arg(value_name = "COMMAND", required = true, num_args = 1..)]
    commands: Vec<String>,
    /// Name a command; the first name goes to the first command, and so on
    #[arg(short, long, alias = "command-name")]
    name: Vec<String>,
    /// Make this command the baseline
    #[arg(long, value_name = "COMMAND")]
    reference: Option<String>,
    /// Name that command
    #[arg(long, value_name = "NAME", requires = "reference")]
    reference_name: Option<String>,
    #[command(flatten)]
    parameters: parameters::Flags,
    /// Set variables, as in 'A=1 B="x y"'; give it once for all commands, or once for each
    #[arg(long, value_name = "ASSIGNMENTS")]
    env: Vec<String>,
    /// What gets verdicts: a list of wall, user, sys, max_rss, cycles and instructions, or
    /// hyperfine's names and presets [default: wall]
    #[arg(long, value_name = "METRICS")]
    metrics: Option<String>,
    /// Run this once, before all else. With --python, a MODULE:FUNCTION that makes the inputs
    #[arg(short, long, value_name = "COMMAND")]
    setup: Vec<String>,
    /// Run this, untimed, before each run; give one for all commands, or one for each
    #[arg(short, long, value_name = "COMMAND")]
    prepare: Vec<String>,
    /// The same, after each run
    #[arg(short = 'C', long, value_name = "COMMAND")]
    conclude: Vec<String>,
    /// Run this after all runs, once for each value of the parameters that it names
    #[arg(short, long, value_name = "COMMAND")]
    cleanup: Option<String>,
    /// Unscored runs of each command before a case [default: 1]
    #[arg(short, long, value_name = "N")]
    warmup: Option<u32>,
    /// Run the commands with `sh -e`, or with the shell that is named. Its start is part of the time
    #[arg(short = 'S', long, num_args = 0..=1, require_equals = true, value_name = "SHELL")]
    shell: Option<Option<String>>,
    /// Run no shell, even for a command with a shell operator
    #[arg(short = 'N', conflicts_with = "shell")]
    no_shell: bool,
    /// Accept any exit code, or those in a comma-separated list
    #[arg(short, long, num_args = 0..=1, require_equals = true, value_name = "CODES")]
    ignore_failure: Option<Option<String>>,
    /// Give the commands this file as standard input
    #[arg(long, value_name = "FILE")]
    input: Option<String>,
    /// Fail, rather than warn, if a command's stdout differs from the first one's
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    runs: runs::Flags,
    /// Where to write the cohort [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Override a key of the manifest, as in `--set analysis.fail_beyond=0.05`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// After a command fails at one value of a parameter, still time the other cases
    #[arg(short, long)]
    keep_going: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    telling: telling::Flags,
    #[command(flatten)]
    python: python::Python,
}

pub fn run(args: Args) -> Result<Code> {
    let dir = std::env::current_dir().context("cannot find the current directory")?;
    let Some(cwd) = dir.to_str() else {
        refuse!("the path {} is not UTF-8", dir.display(); help: "run this in another directory");
    };
    let quiet = args.telling.set_style() || args.quiet;
    let study = Commands::of(&args)?;
    args.telling.check(study.commands.len(), args.check)?;
    let (mut manifest, notes) = study.manifest(&mask(cwd))?;
    let selection = Selection { set: args.set.clone(), case: Vec::new() };
    let path = Path::new("the generated manifest");
    args.runs.apply(&mut manifest)?;
    let metrics = args.metrics.as_deref().map(metrics::named).transpose()?.unwrap_or_default();
    manifest.measure.metrics = metrics.into_iter().map(|name| at(name.to_owned())).collect();
    let text = manifest.written_by("compare").into_bytes();
    let plan = plan_of_commands(&text, path, &selection)?;
    notes.iter().filter(|_| !args.telling.is_silent()).for_each(|note| super::note(note));
    let timed = study.timed(&plan);
    let cleanups = study.cleanups()?;
    let new_cohort = new_cohort(Loaded { plan, text, dir }, args.keep_going);
    let ended = match &args.out {
        Some(out) => launch(new_cohort, Some(out), settings(false, quiet)?),
        None => launch_aside(new_cohort, settings(false, quiet)?),
    };
    let told =
        ended.and_then(|it| args.telling.tell(&it.sealed, &it.path, &timed).map(|()| it.code));
    let cleaned = cleanups.iter().try_for_each(|(words, variables)| clean_up(words, variables));
    told.and_then(|code| cleaned.map(|()| code))
}

/// It comes after the study, so nothing of it is evidence.
fn clean_up(words: &[String], variables: &Variables) -> Result<()> {
    let line = plain(&words.join(" ")).into_owned();
    let mut command = Command::new(&words[0]);
    command.envs(variables.iter().cloned());
    let status = command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null()).status();
    let status = status.with_context(|| format!("cannot start the cleanup `{line}`"))?;
    if !status.success() {
        fail!(
            "the cleanup `{line}` ended with {status}";
            help: "the figures stand; if that is no failure, add `|| true` to it"
        );
    }
    Ok(())
}

/// `--shell` alone means `sh -e`, so the next word is its value only if that names a shell.
pub fn with_shell_joined(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_none_or(|command| command != "compare") {
        return arguments;
    }
    let flags = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    for at in 2..flags {
        let word = arguments[at].to_string_lossy().into_owned();
        // Short flags that take no value may stand before the `S`, and the name right after it.
        let short = word.strip_prefix('-').map(|it| it.trim_start_matches(['i', 'k', 'q']));
        let attached =
            if word == "--shell" { Some("") } else { short.and_then(|it| it.strip_prefix('S')) };
        let next = arguments.get(at + 1).and_then(|it| it.to_str());
        match attached {
            Some("") if next.is_some_and(Shell::is_named_by) => {
                let name = arguments.remove(at + 1);
                arguments[at].extend(["=".into(), name]);
            }
            Some(name) if Shell::is_named_by(name) => {
                arguments[at] = format!("{}={name}", &word[..word.len() - name.len()]).into();
            }
            _ => continue,
        }
        break;
    }
    arguments
}

/// What to tell someone who has left out `compare`.
pub fn advice(arguments: &[OsString]) -> Option<Error> {
    let words = Vec::from_iter(arguments.iter().skip(1).map(|word| word.to_string_lossy()));
    let first = words.first()?;
    let is_line = first.contains([' ', '/']) || first.starts_with('-') && words.len() > 1;
    let line =
        Vec::from_iter(words.iter().map(|word| oneknob_format::text::shell_word(word))).join(" ");
    let would_parse = || {
        let again = ["oneknob".into(), "compare".into()].into_iter().chain(arguments[1..].to_vec());
        <super::Cli as clap::Parser>::try_parse_from(with_shell_joined(again.collect())).is_ok()
    };
    (is_line && would_parse()).then(|| {
        error!("a command comes first"; help: "to time commands, write `oneknob compare {line}`")
    })
}
