//! `oneknob sign`.

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::{Cohort, SIGNATURE};
use oneknob_format::error::Code;
use oneknob_format::text::plain;

/// Sign a sealed cohort with an SSH key; its id stays the same
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob sign runs/unroll --key ~/.ssh/id_ed25519
  oneknob audit runs/unroll --signers allowed_signers")]
pub struct Args {
    /// The directory of a sealed cohort
    cohort: PathBuf,
    /// A private key, or a public key whose private half is in ssh-agent
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

pub fn run(args: Args) -> Result<Code> {
    let cohort = Cohort::open(&args.cohort)?;
    super::audit::demand_sound(&cohort, &args.cohort, "signed")?;
    let replaces = cohort.path(SIGNATURE).exists();
    crate::signing::sign(&cohort, &args.key)?;
    let path = args.cohort.join(SIGNATURE);
    let instead = if replaces { ", in place of the earlier signature" } else { "" };
    let path = plain(&path.to_string_lossy()).into_owned();
    super::print(format!("Signed in {path}{instead}\nCohort {}\n", cohort.id()?))?;
    Ok(Code::Done)
}
