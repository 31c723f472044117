//! Finding programs, and telling them from libraries and other files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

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

/// This very program, even if its file has been replaced since it started.
pub fn own_executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    if cfg!(target_os = "linux") && !path.exists() {
        return Ok(format!("/proc/{}/exe", std::process::id()).into());
    }
    Ok(path)
}
