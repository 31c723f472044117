//! What the system loads along with a program: its interpreter and its shared libraries.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};

/// Programs that start the command among their words.
pub const WRAPPERS: [&str; 8] =
    ["chrt", "env", "nice", "numactl", "setarch", "taskset", "time", "timeout"];

/// Finds a program as a shell would. A name with a slash is a path from `cwd`.
pub fn find_program(name: &OsStr, search: &OsStr, cwd: &Path) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(cwd.join(name));
    }
    std::env::split_paths(search).map(|dir| cwd.join(dir).join(name)).find(|it| is_program(it))
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether a file is named like a shared library.
pub fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').skip(1).any(|ending| ending == "so" || ending == "dylib")
}

/// Whether a file is a program, a library or an object, in ELF or Mach-O.
pub fn is_machine_code(path: &Path) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && matches!(&start, b"\x7fELF" | b"\xcf\xfa\xed\xfe")
}

/// The program that a script's `#!` line names, looking through `env`.
pub fn interpreter(script: &Path, search: &OsStr) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = std::str::from_utf8(line).ok()?.split_whitespace();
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
