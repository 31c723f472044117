//! `oneknob man`

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Result;
use clap::{Command, CommandFactory};
use oneknob_format::error::{Code, refuse};
use oneknob_runner::sys::replace::replace;
use oneknob_runner::sys::signals;
use oneknob_study::manifest::suggest;

/// Print a man page, or write all of them to a directory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob man compare | man -l -
  oneknob man --out ~/.local/share/man/man1")]
pub struct Args {
    /// The command to describe [default: oneknob itself]
    command: Option<String>,
    /// Write oneknob.1 and a page for each command here
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Code> {
    let mut root = super::Cli::command().disable_help_subcommand(true);
    root.build();
    if let Some(dir) = args.out {
        let write = |command: &Command| {
            let name = command.get_display_name().unwrap_or(command.get_name());
            replace(&dir.join(format!("{name}.1")), page(command)?)
        };
        let mut commands = [&root].into_iter().chain(shown(&root));
        let made = fs::create_dir_all(&dir).map_err(Into::into);
        if let Err(error) = made.and_then(|()| commands.try_for_each(write)) {
            signals::check()?;
            refuse!(
                "cannot write to {}: {error}",
                dir.display();
                help: "name a writable directory"
            );
        }
        return Ok(Code::Done);
    }
    let name = args.command.unwrap_or_default();
    let Some(command) = root.find_subcommand(&name).or(name.is_empty().then_some(&root)) else {
        let names: Vec<&str> = shown(&root).map(Command::get_name).collect();
        refuse!("there is no command `{name}`"; help: "{}", suggest(&name, "commands", names));
    };
    super::print(page(command)?)?;
    Ok(Code::Done)
}

fn shown(root: &Command) -> impl Iterator<Item = &Command> {
    root.get_subcommands().filter(|command| !command.is_hide_set())
}

fn page(command: &Command) -> io::Result<String> {
    let mut page = Vec::new();
    let man = clap_mangen::Man::new(command.clone());
    man.source(concat!("oneknob ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    // What follows a command's help is its examples, whose lines must not be joined.
    let mut page = String::from_utf8_lossy(&page).into_owned();
    for heading in ["Examples:", "Example:"] {
        page = page.replace(&format!(".SH EXTRA\n{heading}\n"), ".SH EXAMPLES\n.nf\n");
    }
    Ok(page)
}
