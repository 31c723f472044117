//! `oneknob pack` and `oneknob unpack`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oneknob_format::cohort::search::{SearchDir, is_search};
use oneknob_format::cohort::{Cohort, PACKED_TOOLS};
use oneknob_format::error::{Code, refuse};
use oneknob_format::records::Expansion;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, parse_size, plain, quantity, some_of};
use oneknob_report::outside;

use crate::pack::{self, Contents, Omit, Secrets, Tools};

/// Put a sealed cohort or a search into one file, to share
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob pack runs/unroll --out unroll.tar.zst
  oneknob pack runs/unroll --out whole.tar.zst --with-tools
  oneknob pack runs/unroll --out small.tar.zst --omit-logs --omit-larger-than 10MB")]
pub struct Pack {
    /// The directory of a sealed cohort, or of a search that has ended
    cohort: PathBuf,
    /// The tar.zst to write; it must not exist
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Add the compilers, libraries and data that the run used, so that it reruns on a bare machine
    #[arg(long)]
    with_tools: bool,
    /// Leave out artifacts over this size, such as 500kB or 10MiB, and keep their hashes
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    omit_larger_than: Option<u64>,
    /// Leave out the logs, which may hold local paths, and keep their hashes
    #[arg(long)]
    omit_logs: bool,
    /// Pack even the files that hold a password, a token or a key
    #[arg(long)]
    allow_secrets: bool,
}

/// Restore a packed cohort, and check its hashes
#[derive(clap::Args)]
#[command(after_help = "Example:
  oneknob unpack unroll.tar.zst --out unroll && oneknob audit unroll")]
pub struct Unpack {
    /// A file that `oneknob pack` wrote
    file: PathBuf,
    /// A new or empty directory
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// How much the pack may expand to [default: 2GiB, or 100 times its own size]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// How many files, links and directories it may hold [default: 500000]
    #[arg(long, value_name = "N")]
    max_entries: Option<u64>,
}

impl Pack {
    pub fn run(self) -> Result<Code> {
        let cohort = match is_search(&self.cohort) {
            true => SearchDir::ended(&self.cohort)?.files,
            false => Cohort::open(&self.cohort)?,
        };
        let omit = Omit { larger_than: self.omit_larger_than, logs: self.omit_logs };
        let secrets = if self.allow_secrets { Secrets::Allow } else { Secrets::Refuse };
        pack::check_target(&cohort, &self.out)?;
        let tools = match self.with_tools {
            false => Tools::None,
            true if is_search(&self.cohort) => refuse!(
                "a search is not rerun as a whole";
                help: "give --with-tools for one of the cohorts under its `probes`"
            ),
            true if cohort.path(PACKED_TOOLS).exists() => Tools::Packed,
            true => Tools::Gathered(
                super::pack_tools::find(&Sealed::open(&cohort)?, &self.cohort)?.into(),
            ),
        };
        let contents = pack::pack(&cohort, omit, secrets, tools, &self.out)?;
        let size = quantity(self.out.metadata()?.len() as f64, "bytes");
        tell(&format!("Packed {size}"), &self.out, &contents)?;
        if !is_search(&self.cohort) {
            let sealed = Sealed::fresh(&cohort)?;
            let needs = match self.with_tools {
                true => format!("Linux on {}, with bubblewrap", sealed.provenance.host.arch),
                false => {
                    outside::needs(&sealed, sealed.outside()?.as_ref())
                        + ". --with-tools packs those too"
                }
            };
            super::print(format!("To rerun it takes oneknob and {}.\n", plain(&needs)))?;
        }
        Ok(Code::Done)
    }
}

impl Unpack {
    pub fn run(self) -> Result<Code> {
        let limits = Expansion { max_size: self.max_size, max_entries: self.max_entries };
        tell("Unpacked", &self.out, &pack::unpack(&self.file, limits, &self.out)?)
    }
}

fn tell(done: &str, out: &Path, contents: &Contents) -> Result<Code> {
    let mut text = format!(
        "{done} into {}\n{} {}\n",
        plain(&out.to_string_lossy()),
        contents.kind,
        contents.id
    );
    if contents.omitted > 0 {
        let omitted = count(contents.omitted, "artifact");
        text += &format!("It lacks {omitted}, so its audit cannot be a full pass.\n");
    }
    if !contents.added.is_empty() {
        let added = plain(&some_of(&contents.added, 5)).into_owned();
        text += &format!("No pack holds {added}, which joined it after it was sealed.\n");
    }
    super::print(text)?;
    Ok(Code::Done)
}
