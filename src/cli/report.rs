//! `oneknob report`.

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::search::{SearchDir, is_search};
use oneknob_format::cohort::{self, Cohort};
use oneknob_format::error::{Code, refuse};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::plain_lines;
use oneknob_report as report;
use oneknob_report::Format;
use oneknob_report::combined::Combined;
use oneknob_runner::sys::replace::Replacement;

/// Print a cohort's results, for people or for other tools
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob report runs/unroll
  oneknob report runs/unroll --out report.html
  oneknob report runs/unroll --format markdown | gh pr comment --body-file -
  oneknob report runs/unroll --format sha256sum | (cd runs/unroll && sha256sum -c)")]
pub struct Args {
    /// The directory of a sealed cohort, or of a search
    cohort: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Output {
    /// [default: text, or what the extension of --out stands for]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file in place of stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace the file if it is not empty
    #[arg(long, requires = "out")]
    force: bool,
}

pub enum Subject<'a> {
    Combined(Combined<'a>),
    Cohort(Box<Sealed>),
    /// With its path as the user wrote it.
    Search(Box<SearchDir>, String),
}

impl Subject<'_> {
    fn text(&self) -> Result<String> {
        match self {
            Subject::Combined(combined) => Ok(combined.text()),
            Subject::Cohort(sealed) => report::text(sealed),
            Subject::Search(dir, path) => report::search::text(dir, path),
        }
    }

    fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        match self {
            Subject::Combined(combined) => combined.write(format, out),
            Subject::Cohort(sealed) => report::write(sealed, format, out),
            Subject::Search(dir, path) => report::write_search(dir, path, format, out),
        }
    }
}

pub fn run(args: Args) -> Result<Code> {
    let subject = match is_search(&args.cohort) {
        true => Subject::Search(
            SearchDir::ended(&args.cohort)?.into(),
            args.cohort.to_string_lossy().into(),
        ),
        false => Subject::Cohort(Sealed::open(&Cohort::open(&args.cohort)?)?.into()),
    };
    args.output.write(&subject)
}

impl Output {
    pub fn write(&self, subject: &Subject) -> Result<Code> {
        let format = match (self.format, &self.out) {
            (Some(format), _) => format,
            (None, Some(path)) => by_extension(path)?,
            (None, None) => Format::Text,
        };
        match &self.out {
            Some(path) => to_file(subject, format, path, self.force)?,
            None => to_stdout(subject, format)?,
        }
        Ok(Code::Done)
    }
}

fn by_extension(path: &Path) -> Result<Format> {
    Ok(match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "" | "txt" | "log" => Format::Text,
        "html" | "htm" => Format::Html,
        "md" => Format::Markdown,
        "json" => Format::Json,
        "csv" => Format::Csv,
        "svg" => Format::Svg,
        "tex" => Format::Latex,
        other => refuse!(
            "no format goes by `.{other}`";
            help: "name the file .html, .md, .json, .csv, .svg, .tex or .txt, or give --format"
        ),
    })
}

fn to_stdout(subject: &Subject, format: Format) -> Result<()> {
    if format == Format::Text {
        return super::print_styled(&subject.text()?);
    }
    if io::stdout().is_terminal() {
        // A list of hashes must hold names byte for byte, which a terminal must not get.
        let mut bytes = Vec::new();
        subject.write(format, &mut bytes)?;
        return super::print(&*plain_lines(&String::from_utf8_lossy(&bytes)));
    }
    let closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match stream(subject, format, io::stdout().lock()) {
        Err(error) if error.downcast_ref().is_some_and(closed) => Ok(()),
        outcome => outcome,
    }
}

fn to_file(subject: &Subject, format: Format, path: &Path, force: bool) -> Result<()> {
    let shown = path.display();
    let absolute = std::path::absolute(path)?;
    let real =
        absolute.canonicalize().or_else(|_| absolute.parent().unwrap_or(path).canonicalize());
    if real.is_ok_and(|real| real.ancestors().any(|dir| cohort::is_cohort(dir) || is_search(dir))) {
        refuse!(
            "{shown} is inside a cohort, which must not change";
            help: "write it somewhere else"
        );
    }
    if !force && fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0) {
        refuse!("{shown} is not empty"; help: "name another file, or replace it with --force");
    }
    let file = match Replacement::of(path) {
        Ok(file) => file,
        Err(error) => {
            refuse!(
                "cannot create {shown}: {error}";
                help: "name a file that you may write, in a directory that you may write"
            )
        }
    };
    let written = file.write(|out| subject.write(format, out));
    written.with_context(|| format!("cannot write {shown}"))
}

fn stream(subject: &Subject, format: Format, out: impl Write) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    subject.write(format, &mut out)?;
    Ok(out.flush()?)
}
