//! The device code of a CUDA binary, from `cuobjdump`, without its addresses and encodings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use object::Object;
use oneknob_format::error::{Error, error};
use oneknob_format::text::plain_lines;
use regex::Regex;

pub const TOOLS: [&str; 2] = ["cuobjdump", "/usr/local/cuda/bin/cuobjdump"];
pub const FATBIN: &[u8] = b"\x50\xed\x55\xba";

/// Whether it is a cubin or a fatbin, with no code for the host.
pub fn is_all_of(bytes: &[u8]) -> bool {
    const EM_CUDA: [u8; 2] = 190u16.to_le_bytes();
    bytes.starts_with(FATBIN)
        || bytes.starts_with(b"\x7fELF") && bytes.get(18..20) == Some(&EM_CUDA)
}

/// Whether an object, a program, a library or an archive embeds some.
pub fn is_in(bytes: &[u8]) -> bool {
    let embeds = |bytes: &[u8]| {
        object::File::parse(bytes).is_ok_and(|file| {
            [".nv_fatbin", "__nv_relfatbin"].iter().any(|it| file.section_by_name(it).is_some())
        })
    };
    match object::read::archive::ArchiveFile::parse(bytes) {
        Ok(archive) => {
            archive.members().map_while(Result::ok).any(|it| it.data(bytes).is_ok_and(embeds))
        }
        Err(_) => embeds(bytes),
    }
}

/// The machine code, or the PTX of a binary that has none.
pub fn listing(path: &Path, tools: &[&str]) -> Result<String, Error> {
    let sass = normalise(&dump(path, tools, "-sass")?);
    if !sass.is_empty() {
        return Ok(sass);
    }
    let ptx = dump(path, tools, "-ptx")?;
    let code = ptx.lines().skip_while(|line| !line.starts_with(".version")).map(str::trim_end);
    Ok(code.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect())
}

fn dump(path: &Path, tools: &[&str], what: &str) -> Result<String, Error> {
    for tool in tools {
        let mut command = Command::new(tool);
        command.arg(what).arg(Path::new(".").join(path)).env("LC_ALL", "C").stdin(Stdio::null());
        let said = match command.output() {
            Ok(it) if it.status.success() => return Ok(String::from_utf8_lossy(&it.stdout).into()),
            Ok(it) => String::from_utf8_lossy(&[it.stderr, it.stdout].concat()).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => error.to_string(),
        };
        let said = said.replace(&*path.to_string_lossy(), "the file");
        return Err(error!(
            "cuobjdump cannot list its device code: {}",
            plain_lines(said.lines().find(|line| !line.trim().is_empty()).unwrap_or_default());
            help: "put the `cuobjdump` and `nvdisasm` of the toolkit that built it on PATH"
        ));
    }
    Err(error!(
        "it holds CUDA device code, and cuobjdump is not on PATH";
        help: "install `cuobjdump` and `nvdisasm` from the CUDA toolkit"
    ))
}

fn normalise(dump: &str) -> String {
    static INSTRUCTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;?\s*(/\* 0x[0-9a-f]+ \*/)?\s*$")
            .expect("a fixed pattern")
    });
    let mut kernels: Vec<(String, Vec<(u64, &str)>)> = Vec::new();
    let mut architecture = "";
    for line in dump.lines() {
        if let Some(name) = line.trim().strip_prefix("code for ") {
            architecture = name;
        } else if let Some(name) = line.trim().strip_prefix("Function : ") {
            kernels.push((format!("{name} ({architecture})"), Vec::new()));
        } else if let (Some(found), Some((_, code))) =
            (INSTRUCTION.captures(line), kernels.last_mut())
        {
            let address = u64::from_str_radix(&found[1], 16).ok();
            code.extend(address.zip(found.get(2).map(|text| text.as_str())));
        }
    }
    kernels.iter().map(|(name, code)| render(name, code)).collect()
}

fn render(name: &str, code: &[(u64, &str)]) -> String {
    // A kernel is padded to a multiple of its alignment.
    let code = &code[..code.iter().rposition(|(_, text)| *text != "NOP").map_or(0, |at| at + 1)];
    let targets: BTreeSet<u64> =
        code.iter().filter_map(|(_, text)| Some(branch(text)?.1)).collect();
    let labels: BTreeMap<u64, usize> = targets.into_iter().zip(1..).collect();
    let mut listing = format!("{name}:\n");
    for (address, text) in code {
        if let Some(label) = labels.get(address) {
            let _ = writeln!(listing, ".L{label}:");
        }
        let text = branch(text)
            .map_or((*text).to_owned(), |(head, to)| format!("{head}.L{}", labels[&to]));
        let _ = writeln!(listing, "    {}", text.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    listing
}

/// An instruction up to the address that it goes to, and that address.
fn branch(text: &str) -> Option<(&str, u64)> {
    const BRANCHES: [&str; 8] = ["BRA", "BSSY", "CAL", "CALL", "JMP", "PBK", "PCNT", "SSY"];
    let opcode = text.split_whitespace().find(|word| !word.starts_with('@'))?.split('.').next()?;
    let (head, digits) = text.rsplit_once("0x").filter(|_| BRANCHES.contains(&opcode))?;
    Some((head, u64::from_str_radix(digits, 16).ok()?))
}
