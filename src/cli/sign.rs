//! `oneknob sign`.

use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::signature_of;
use oneknob_format::error::Code;
use oneknob_format::text::plain;

use super::audit::Evidence;

/// Sign a sealed cohort or a search with an SSH key; its id stays the same
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob sign runs/unroll --key ~/.ssh/id_ed25519
  oneknob audit runs/unroll --signers allowed_signers")]
pub struct Args {
    /// The directory of a sealed cohort, or of a search that has ended
    cohort: PathBuf,
    /// A private key, or a public key whose private half is in ssh-agent
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

pub fn run(args: Args) -> Result<Code> {
    let evidence = Evidence::open(&args.cohort)?;
    evidence.demand_sound(&args.cohort, "signed")?;
    let (files, signed) = evidence.identified_by();
    let replaces = files.path(signature_of(signed)).exists();
    crate::signing::sign(files, signed, &args.key)?;
    let path = args.cohort.join(signature_of(signed));
    let instead = if replaces { ", in place of the earlier signature" } else { "" };
    let path = plain(&path.to_string_lossy()).into_owned();
    super::print(format!("Signed in {path}{instead}\n{}\n", evidence.id_line()?))?;
    Ok(Code::Done)
}
