//! What the system loads along with a program: its interpreter and its shared libraries.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};
use oneknob_harness::programs::find_program;

/// The program that a script's `#!` line names, looking through `env`.
pub fn interpreter(script: &Path, search: &OsStr) -> Option<PathBuf> {
    let line = first_line(script)?;
    let mut words = line.split_whitespace();
    let mut name = words.next()?;
    if name.ends_with("/env") {
        name = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
    }
    find_program(name.as_ref(), search, Path::new("/"))
}

/// The shared libraries that the dynamic loader finds for an ELF program or library under `env`.
/// The loader only lists them, and runs none of their code. What is opened later is not seen.
pub fn libraries(binary: &Path, env: &[(OsString, OsString)]) -> Vec<PathBuf> {
    let list = || {
        let mut command = Command::new(dynamic_loader(binary)?);
        command.arg("--list").arg(binary).env_clear().envs(env.iter().cloned());
        Some(command.stdin(Stdio::null()).output().ok()?.stdout)
    };
    let listing = list().unwrap_or_default();
    let library = |line: &str| {
        let found = line.split_once(" => ").map_or(line.trim_start(), |(_, found)| found);
        Some(PathBuf::from(found.rsplit_once(" (0x")?.0)).filter(|path| path.is_absolute())
    };
    String::from_utf8_lossy(&listing).lines().filter_map(library).collect()
}

/// The file that the kernel itself opens to start a program: its dynamic loader, or its `#!`. A
/// relative path starts at the working directory of the process.
pub fn started_with(program: &Path) -> Option<PathBuf> {
    let named =
        first_line(program).and_then(|line| line.split_whitespace().next().map(PathBuf::from));
    named.or_else(|| dynamic_loader(program))
}

/// What follows the `#!` of a script.
fn first_line(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    String::from_utf8(line.to_owned()).ok()
}

fn dynamic_loader(binary: &Path) -> Option<PathBuf> {
    let data = &ReadCache::new(File::open(binary).ok()?);
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    if let Some(path) = segments.iter().find_map(|it| it.interpreter(endian, data).ok()?) {
        return Some(OsStr::from_bytes(path).into());
    }
    // A library names no loader, and will be loaded by ours. A static program needs no library.
    let entries = segments.iter().find_map(|it| it.dynamic(endian, data).ok()?)?;
    entries.iter().find(|entry| entry.d_tag(endian) == elf::DT_NEEDED)?;
    dynamic_loader(&std::env::current_exe().ok().filter(|ours| ours != binary)?)
}
