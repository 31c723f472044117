//! `oneknob completions`

use anyhow::Result;
use clap::CommandFactory;
use oneknob_format::error::Code;

/// Print a script that completes oneknob's commands and flags
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob completions bash > ~/.local/share/bash-completion/completions/oneknob
  oneknob completions zsh > \"${fpath[1]}/_oneknob\"
  oneknob completions fish > ~/.config/fish/completions/oneknob.fish")]
pub struct Args {
    /// The shell that will load it
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<Code> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "oneknob", &mut script);
    super::print(script)?;
    Ok(Code::Done)
}
