//! What `compare` prints and exports, by hyperfine's flags.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anstream::ColorChoice;
use anyhow::{Context, Result};
use oneknob_format::cohort::{self};
use oneknob_format::error::refuse;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, plain_lines};
use oneknob_report as report;
use oneknob_report::times::{Layout, Markup, Timed, Times, Unit};
use oneknob_runner::sys::replace::{Replacement, replace};

use crate::cli::{print, print_styled};

#[derive(clap::Args)]
#[group(id = "telling_flags")]
#[command(next_help_heading = "Output")]
pub struct Flags {
    /// Where stdout goes: null, pipe, inherit, or a FILE that gets the last run's. Give one for all
    /// commands, or one for each [default: the cohort]
    #[arg(long, value_name = "WHERE")]
    output: Vec<PathBuf>,
    /// Print what each timed run wrote, once all have ended
    #[arg(long, conflicts_with = "output")]
    show_output: bool,
    /// Print each command's mean and spread, in this unit
    #[arg(short = 'u', long, value_enum, value_name = "UNIT")]
    time_unit: Option<Unit>,
    /// Print them, and export tables, in this order
    #[arg(long, value_enum, value_name = "ORDER")]
    sort: Option<Sort>,
    /// Colours and progress
    #[arg(long, value_enum, default_value = "auto")]
    style: Style,
    /// Write hyperfine's `results`, beside the verdicts; `-` is stdout
    #[arg(long, value_name = "FILE")]
    export_json: Option<PathBuf>,
    /// Write hyperfine's columns, in seconds
    #[arg(long, value_name = "FILE")]
    export_csv: Option<PathBuf>,
    /// Write a table of times and verdicts
    #[arg(long, value_name = "FILE")]
    export_markdown: Option<PathBuf>,
    /// The same in AsciiDoc
    #[arg(long, value_name = "FILE")]
    export_asciidoc: Option<PathBuf>,
    /// The same for Org mode
    #[arg(long, value_name = "FILE")]
    export_orgmode: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Auto,
    Command,
    MeanTime,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Style {
    Auto,
    Basic,
    Full,
    Nocolor,
    Color,
    None,
}

#[derive(Clone, Copy)]
enum Export {
    Json,
    Csv,
    Table(Markup),
}

impl Flags {
    /// Sets the colours, and returns whether progress is unwanted.
    pub fn set_style(&self) -> bool {
        match self.style {
            Style::Basic | Style::Nocolor => ColorChoice::Never.write_global(),
            Style::Full | Style::Color => ColorChoice::Always.write_global(),
            Style::Auto | Style::None => {}
        }
        matches!(self.style, Style::Basic | Style::Color | Style::None)
    }

    pub fn is_silent(&self) -> bool {
        self.style == Style::None
    }

    pub fn discards(&self) -> bool {
        self.output.iter().any(|it| is(it, "null"))
    }

    pub fn note(&self) -> Option<String> {
        let note = "stdout goes to a file, for which a program skips no more work than for a pipe";
        self.output.iter().any(|it| is(it, "pipe")).then(|| note.into())
    }

    fn exports(&self) -> impl Iterator<Item = (&Path, Export)> {
        let all = [
            (&self.export_json, Export::Json),
            (&self.export_csv, Export::Csv),
            (&self.export_markdown, Export::Table(Markup::Markdown)),
            (&self.export_asciidoc, Export::Table(Markup::Asciidoc)),
            (&self.export_orgmode, Export::Table(Markup::Org)),
        ];
        all.into_iter().filter_map(|(path, export)| Some((path.as_deref()?, export)))
    }

    /// Refuses now what would fail after the runs. `compares` is whether stdout must agree.
    pub fn check(&self, commands: usize, compares: bool) -> Result<()> {
        if self.output.len() > 1 && self.output.len() != commands {
            let (given, commands) = (self.output.len(), count(commands, "command"));
            refuse!(
                "--output is given {given} times for {commands}";
                help: "give it once, or once for each command"
            );
        }
        if self.discards() && (compares || self.output.iter().any(|it| !is(it, "null"))) {
            refuse!(
                "--output null holds for all commands, and leaves nothing to check or keep";
                help: "give it alone, or end one command with `> /dev/null`"
            );
        }
        let files = self.output.iter().map(|it| &**it).filter(|it| is_file(it));
        for path in self.exports().map(|(path, _)| path).filter(|it| !is(it, "-")).chain(files) {
            if let Err(error) = Replacement::of(path) {
                refuse!(
                    "cannot write {}: {error}",
                    path.display();
                    help: "name a file in a directory that exists"
                );
            }
        }
        Ok(())
    }

    /// Tells of the cohort that was just sealed at `path`.
    pub fn tell(&self, sealed: &Sealed, path: &Path, timed: &[Timed]) -> Result<()> {
        self.pass_on_output(sealed, timed)?;
        let is_shown =
            self.time_unit.is_some() || self.sort.is_some() || sealed.plan.pairs.is_empty();
        let is_wanted = is_shown || self.exports().next().is_some();
        let times = is_wanted.then(|| Times::of(sealed, timed)).transpose()?;
        let layout = |by_mean| Layout { unit: self.time_unit, by_mean };
        if !self.is_silent() {
            let by_mean = self.sort.is_some_and(|sort| sort != Sort::Command);
            let table = times.as_ref().filter(|_| is_shown).map(|it| it.table(layout(by_mean)));
            print_styled(&report::summary(sealed, path, table)?)?;
        }
        let Some(times) = times.filter(|times| !times.is_empty()) else { return Ok(()) };
        for (path, export) in self.exports() {
            let bytes = match export {
                Export::Json => times.json()?,
                Export::Csv => times.csv()?,
                Export::Table(markup) => {
                    times.markup(markup, layout(self.sort == Some(Sort::MeanTime))).into()
                }
            };
            if is(path, "-") { print(bytes)? } else { replace(path, bytes)? }
        }
        Ok(())
    }

    fn pass_on_output(&self, sealed: &Sealed, timed: &[Timed]) -> Result<()> {
        if !self.show_output && self.output.iter().all(|it| !is(it, "inherit") && !is_file(it)) {
            return Ok(());
        }
        let mut last = std::collections::BTreeMap::new();
        sealed.timed_visits(|visit| {
            let index = timed.iter().find(|it| it.arm == visit.arm).map_or(0, |it| it.index);
            let stdout = visit.outputs.get("stdout").filter(|it| it.bytes > 0);
            let stdout = stdout.map(|it| cohort::output_path(it.sha256));
            match self.output.get(index).or(self.output.first()) {
                Some(file) if is_file(file) => {
                    let kept = last.entry(file).or_insert((index, None));
                    if kept.0 <= index {
                        *kept = (index, stdout);
                    }
                }
                Some(other) if !is(other, "inherit") => {}
                _ => {
                    let shown = |name: &str| -> Result<String> {
                        let bytes = sealed.read(name)?.unwrap_or_default();
                        Ok(plain_lines(&String::from_utf8_lossy(&bytes)).into_owned())
                    };
                    stdout.iter().try_for_each(|name| print(shown(name)?))?;
                    for log in &visit.logs {
                        let _ =
                            write!(io::stderr(), "{}", shown(&cohort::visit_log_path(log.sha256))?);
                    }
                }
            }
            Ok(())
        })?;
        for (file, (_, stdout)) in last {
            let mut from = stdout.map(|name| File::open(sealed.cohort.path(name))).transpose()?;
            let written = Replacement::of(file)?.write(|to| {
                Ok(from.iter_mut().try_for_each(|from| io::copy(from, to).map(drop))?)
            });
            written.with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(())
    }
}

fn is_file(output: &Path) -> bool {
    !["null", "pipe", "inherit"].iter().any(|word| is(output, word))
}

fn is(path: &Path, word: &str) -> bool {
    path.as_os_str() == word
}
