//! `oneknob pack` and `oneknob unpack`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cohort::{Cohort, MANIFEST};
use crate::error::Code;
use crate::pack::{self, Contents, Omit};
use crate::privacy::without_credentials;
use crate::text::{count, plain, quantity};

/// Put a sealed cohort into one file, to share
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob pack runs/unroll --out unroll.tar.zst
  oneknob pack runs/unroll --out small.tar.zst --omit-logs --omit-larger-than 10MB")]
pub struct Pack {
    /// The directory of a sealed cohort
    cohort: PathBuf,
    /// The tar.zst to write; it must not exist
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Leave out artifacts over this size, such as 500kB or 10MiB, and keep their hashes
    #[arg(long, value_name = "SIZE", value_parser = size)]
    omit_larger_than: Option<u64>,
    /// Leave out the logs, which may hold local paths, and keep their hashes
    #[arg(long)]
    omit_logs: bool,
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
}

impl Pack {
    pub fn run(self) -> Result<Code> {
        let cohort = Cohort::open(&self.cohort)?;
        let omit = Omit { larger_than: self.omit_larger_than, logs: self.omit_logs };
        let contents = pack::pack(&cohort, omit, &self.out)?;
        let manifest = std::fs::read(cohort.path(MANIFEST))?;
        let manifest = String::from_utf8_lossy(&manifest);
        if without_credentials(&manifest) != manifest {
            super::warn(&format!(
                "{MANIFEST} has a URL with a password or token, and is packed as written"
            ));
        }
        let size = quantity(self.out.metadata()?.len() as f64, "bytes");
        tell(&format!("Packed {size}"), &self.out, &contents)
    }
}

impl Unpack {
    pub fn run(self) -> Result<Code> {
        tell("Unpacked", &self.out, &pack::unpack(&self.file, &self.out)?)
    }
}

fn tell(done: &str, out: &Path, contents: &Contents) -> Result<Code> {
    let mut text =
        format!("{done} into {}\nCohort {}\n", plain(&out.to_string_lossy()), contents.id);
    if contents.omitted > 0 {
        let omitted = count(contents.omitted, "artifact");
        text += &format!("It lacks {omitted}, so its audit cannot be a full pass.\n");
    }
    super::print(text)?;
    Ok(Code::Done)
}

/// `K`, `M` and `G` alone are powers of 1024, as they are to `ls` and `du`.
fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    match (number.trim().parse::<f64>(), unit) {
        (Ok(number), Some(unit)) if number >= 0.0 => Ok((number * f64::from(unit)) as u64),
        _ => Err("write a size as 4096, 500kB, 10MiB or 1.5GB"),
    }
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["4096", "500kB", "10 MiB", "1.5GB", "2K"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [4096, 500_000, 10 << 20, 1_500_000_000, 2048]);
        assert!(["", "MB", "-1", "1e3", "nan", "1 mile"].iter().all(|text| size(text).is_err()));
    }
}
