//! Listings: an artifact as text that two arms can be compared by, line for line.

mod device;
mod disassembly;
mod distance;

pub use distance::changed_lines;

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use oneknob_format::error::{Error, error};
use oneknob_format::text::{plain, plain_lines};

use distance::lines;

const DISASSEMBLERS: [&str; 2] = ["objdump", "llvm-objdump"];

/// A listing is stored for each arm, so one that no rule demands stays short.
struct Limit {
    bytes: u64,
    lines: usize,
}

const DEMANDED: Limit = Limit { bytes: 32 << 20, lines: 200_000 };
const OFFERED: Limit = Limit { bytes: 2 << 20, lines: 20_000 };

/// The listing of a file: text as it is, and code disassembled. If it has none, that is an error
/// only when a rule has `demanded` one.
pub fn text_of(path: &Path, demanded: bool) -> Result<Option<Vec<u8>>> {
    let name = plain(&path.file_name().unwrap_or_default().to_string_lossy()).into_owned();
    let limit = if demanded { DEMANDED } else { OFFERED };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit.bytes + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    match listing(path, bytes, &limit, &DISASSEMBLERS) {
        Ok(text) => Ok(Some(text)),
        Err(reason) if demanded => Err(reason.after(format!("{name} has no listing: ")).into()),
        Err(_) => Ok(None),
    }
}

fn listing(path: &Path, bytes: Vec<u8>, limit: &Limit, tools: &[&str]) -> Result<Vec<u8>, Error> {
    let too_large = || {
        error!(
            "it is over the limit of {} MiB or {} lines",
            limit.bytes >> 20,
            limit.lines;
            help: "name the one object file that changes, or list one function in a step"
        )
    };
    let text = if bytes.len() as u64 > limit.bytes {
        return Err(too_large());
    } else if device::is_all_of(&bytes) {
        device::listing(path, &device::TOOLS)?.into_bytes()
    } else if device::is_in(&bytes) {
        // Fat binaries are mostly built with CUDA's runtime inside, whose code would come first.
        (device::listing(path, &device::TOOLS)? + &disassemble(path, tools)?).into_bytes()
    } else if is_code(&bytes) {
        disassemble(path, tools)?.into_bytes()
    } else if !bytes.contains(&0) && str::from_utf8(&bytes).is_ok() {
        bytes
    } else {
        return Err(error!(
            "it is neither UTF-8 text nor ELF or Mach-O code";
            help: "turn it into text in a step, and name that file"
        ));
    };
    if lines(&text).count() > limit.lines { Err(too_large()) } else { Ok(text) }
}

pub fn is_code(bytes: &[u8]) -> bool {
    let magics: [&[u8]; 4] = [b"\x7fELF", b"!<arch>\n", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe"];
    magics.iter().chain([&device::FATBIN]).any(|magic| bytes.starts_with(magic))
}

/// Tries each tool in turn, since GNU objdump usually knows only its host's architecture.
fn disassemble(path: &Path, tools: &[&str]) -> Result<String, Error> {
    let mut problem = error!(
        "no disassembler is on PATH";
        help: "install {} (binutils or LLVM)",
        DISASSEMBLERS.join(" or ")
    );
    for tool in tools {
        let mut command = Command::new(tool);
        command.args(["-d", "-r", "-z", "-C", "--no-show-raw-insn"]).arg(Path::new(".").join(path));
        // With that variable set, a disassembler asks servers for debugging symbols.
        command.env("LC_ALL", "C").env_remove("DEBUGINFOD_URLS").stdin(Stdio::null());
        let said = match command.output() {
            Ok(output) if output.status.success() => {
                match disassembly::normalise(&String::from_utf8_lossy(&output.stdout)) {
                    Some(listing) => return Ok(listing),
                    None => "it finds no instructions".to_owned(),
                }
            }
            Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => error.to_string(),
        };
        let said = said.replace(&*path.to_string_lossy(), "the file");
        problem = error!(
            "{tool} cannot disassemble it: {}",
            plain_lines(said.lines().find(|line| !line.trim().is_empty()).unwrap_or_default());
            help: "write the listing in a step, with the target's own tools, and name that file"
        );
    }
    Err(problem)
}

#[cfg(test)]
mod tests;
