//! The command line. Each command has a file with its arguments and what it does.

mod ablate;
mod audit;
mod bisect;
mod check;
mod combine;
mod compare;
mod completions;
mod diff;
mod doctor;
mod explain;
mod gc;
mod harness;
mod history;
mod init;
mod job;
mod launch;
mod load;
mod man;
mod pack;
mod pack_tools;
mod pin;
mod plan;
pub(crate) mod preview;
mod report;
mod rerun;
mod resume;
mod revisions;
mod run;
mod schema;
mod search;
mod show;
mod sign;
pub mod slice;
mod tune;
mod vs;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use oneknob_format::error::{Code, Error};
use oneknob_format::privacy::secrets::conceal;
use oneknob_format::text::{parse_size, plain_lines};

/// Did this one change make it faster? Runs an experiment and leaves evidence that others can check.
#[derive(Parser)]
#[command(name = "oneknob", version, max_term_width = 100)]
#[command(after_help = "Examples:
  oneknob vs
  oneknob compare 'grep -c needle big.txt' 'rg -c needle big.txt'
  oneknob init && oneknob run oneknob.toml
  oneknob report runs/COHORT --out report.html

Exit codes: 0 done; 1 a gate tripped, or a rerun differs; 2 wrong usage or manifest;
3 a source, step, check or visit failed; 4 the audit failed; 5 the answer is undecided.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How large a cohort's JSON file, or a line of a .jsonl file, may be [default: 256MiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size, display_order = 900)]
    max_record: Option<u64>,
}

#[derive(Subcommand)]
enum Command {
    Vs(vs::Args),
    Bisect(bisect::Args),
    Ablate(ablate::Args),
    History(history::Args),
    Init(init::Args),
    Check(check::Args),
    Plan(plan::Args),
    Pin(pin::Args),
    Run(run::Run),
    Tune(tune::Args),
    Compare(Box<compare::Args>),
    Resume(resume::Resume),
    Rerun(rerun::Args),
    Pack(pack::Pack),
    Unpack(pack::Unpack),
    Sign(sign::Args),
    Audit(audit::Args),
    Report(report::Args),
    Show(show::Args),
    Diff(diff::Args),
    Combine(combine::Args),
    Explain(explain::Args),
    Doctor(doctor::Args),
    Gc(gc::Args),
    Harness(harness::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(subcommand, hide = true)]
    Probe(explain::Probe),
    #[command(subcommand, hide = true)]
    Remote(rerun::remote::host::Step),
}

impl Command {
    fn run(self) -> Result<Code> {
        match self {
            Command::Vs(args) => vs::run(args),
            Command::Bisect(args) => bisect::run(args),
            Command::Ablate(args) => ablate::run(args),
            Command::Tune(args) => tune::run(args),
            Command::History(args) => history::run(args),
            Command::Init(args) => init::run(args),
            Command::Check(args) => check::run(args),
            Command::Plan(args) => plan::run(args),
            Command::Pin(args) => pin::run(args),
            Command::Run(run) => run.run(),
            Command::Compare(args) => compare::run(*args),
            Command::Resume(resume) => resume.run(),
            Command::Rerun(args) => rerun::run(args),
            Command::Pack(pack) => pack.run(),
            Command::Unpack(unpack) => unpack.run(),
            Command::Sign(args) => sign::run(args),
            Command::Audit(args) => audit::run(args),
            Command::Report(args) => report::run(args),
            Command::Show(args) => show::run(args),
            Command::Diff(args) => diff::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Combine(args) => combine::run(args),
            Command::Remote(step) => step.run(),
            Command::Probe(probe) => probe.run(),
            Command::Doctor(args) => doctor::run(args),
            Command::Gc(args) => gc::run(args),
            Command::Harness(args) => harness::run(args),
            Command::Schema(args) => schema::run(args),
            Command::Completions(args) => completions::run(args),
            Command::Man(args) => man::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    match job::run_if_asked().unwrap_or_else(|| parse()?.run()) {
        Ok(code) => code.into(),
        Err(error) => explain(&error).into(),
    }
}

fn parse() -> Result<Command> {
    let arguments = Vec::from_iter(std::env::args_os());
    let error = match Cli::try_parse_from(slice::with_length_joined(compare::with_shell_joined(
        arguments.clone(),
    ))) {
        Ok(cli) => {
            cli.max_record.into_iter().for_each(oneknob_format::cohort::limit::set_record_bytes);
            return Ok(cli.command);
        }
        Err(error) => error,
    };
    match compare::advice(&arguments).filter(|_| error.use_stderr()) {
        Some(advice) => Err(advice.code(Code::Usage).into()),
        None => error.exit(),
    }
}

/// Prints a result. It is for the caller to make user text in it inert. A reader that has gone
/// away is no error, so the exit code still tells how the command ended.
fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Like [`print`] for text with styles, which only a terminal that wants them gets.
fn print_styled(text: &str) -> Result<()> {
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => print(anstream::adapter::strip_str(text).to_string()),
        _ => print(text),
    }
}

/// Prints a warning, in which the caller has made user text inert.
fn warn(message: &str) {
    let style = anstyle::AnsiColor::Yellow.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}warning{style:#}: {}", conceal(message));
}

/// The same for what is no cause for concern.
fn note(message: &str) {
    let style = anstyle::AnsiColor::Cyan.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}note{style:#}: {}", conceal(message));
}

/// Tells the user of an error, and returns its exit code.
fn explain(error: &anyhow::Error) -> Code {
    let style = anstyle::AnsiColor::Red.on_default().bold();
    let told = Error::of(error);
    let message = conceal(&told.rendered());
    let _ = writeln!(anstream::stderr(), "{style}error{style:#}: {}", plain_lines(&message));
    told.code
}

/// Prints a line of progress.
fn say(line: &str) {
    let _ = writeln!(
        anstream::stderr(),
        "{}",
        oneknob_format::text::plain(&oneknob_format::privacy::secrets::conceal(line))
    );
}
