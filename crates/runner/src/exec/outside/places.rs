//! What the place of a file says about it.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The start of the name of a directory of oneknob's stand-ins for linkers.
pub const STAND_INS: &str = "oneknob-stand-ins";

/// Where a sandbox has oneknob's copy of itself.
/// It is short, since each path must fit where a name like `libc.so.6` stood.
pub const OWN_IN_SANDBOX: &str = "/.ok";

/// What describes the machine and its users, and changes by itself.
const OF_MACHINE: [&str; 5] =
    ["/run/systemd", "/etc/group", "/etc/hosts", "/etc/passwd", "/etc/resolv.conf"];

/// What else changes by itself, and does not change what a build makes.
const VOLATILE: [&str; 3] = ["/etc/ld.so.cache", "/etc/ssl", "/usr/lib/ssl"];

/// Parts of the paths of other tools' stores, which those tools key by contents or by a lock file.
const STORES: [&str; 9] = [
    "/.cache/go-build/",
    "/.cache/pip/",
    "/.cache/uv/",
    "/.ccache/",
    "/.cache/ccache/",
    "/.global-cache",
    "/.package-cache",
    "/CACHEDIR.TAG/",
    "/go/telemetry/",
];

/// The same for names that a project may have too, each with a file that the tool keeps beside it.
/// These hold downloaded packages.
const PACKAGE_STORES: [(&str, &str); 6] = [
    ("/git/checkouts/", ".package-cache"),
    ("/git/db/", ".package-cache"),
    ("/pkg/mod/", "pkg/mod/cache"),
    ("/registry/cache/", ".package-cache"),
    ("/registry/index/", ".package-cache"),
    ("/registry/src/", ".package-cache"),
];

fn is_under_any(path: &Path, dirs: &[&str]) -> bool {
    dirs.iter().any(|dir| path.starts_with(dir))
}

pub fn is_of_kernel(path: &Path) -> bool {
    let is_shared_memory = path == Path::new("/dev") || path.starts_with("/dev/shm");
    is_under_any(path, &["/dev", "/proc", "/sys"]) && !is_shared_memory
}

pub fn is_of_machine(path: &Path) -> bool {
    is_under_any(path, &OF_MACHINE) || is_under_any(path, &["/etc/hostname", "/etc/machine-id"])
}

/// As the system keeps its passwords and keys.
pub fn is_for_root_alone(path: &Path) -> bool {
    path.starts_with("/etc") && path.metadata().is_ok_and(|found| found.mode() & 0o004 == 0)
}

pub fn is_volatile(path: &Path) -> bool {
    is_under_any(path, &OF_MACHINE) || is_under_any(path, &VOLATILE)
}

pub fn is_in_package_store(path: &Path) -> bool {
    let text = format!("{}/", path.display());
    PACKAGE_STORES.iter().any(|(store, mark)| {
        text.match_indices(store).any(|(at, _)| Path::new(&text[..=at]).join(mark).exists())
    })
}

pub fn is_in_store(path: &Path) -> bool {
    let text = format!("{}/", path.display());
    // ccache keeps the user's settings among its objects.
    STORES.iter().any(|store| text.contains(store)) && !path.ends_with("ccache.conf")
        || is_in_package_store(path)
}

pub fn is_of_system(path: &Path) -> bool {
    is_under_any(path, &["/bin", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/var/cache"])
}

/// Whether it lies where only installers write.
pub fn is_installed(path: &Path) -> bool {
    const OF_LANGUAGES: [&str; 3] = ["dist-packages", "node_modules", "site-packages"];
    is_of_system(path)
        || path.iter().any(|part| OF_LANGUAGES.iter().any(|name| part == *name))
        || is_in_store(path)
}

/// The module that a file of Python's bytecode was compiled from. Under `PYTHONPYCACHEPREFIX`, the
/// result still starts with that prefix.
pub fn module_of_bytecode(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?.strip_suffix(".pyc")?.split('.').next()?;
    let dir = path.parent()?;
    let dir = if dir.ends_with("__pycache__") { dir.parent()? } else { dir };
    Some(dir.join(format!("{name}.py")))
}

/// Whether it lies in a directory of stand-ins, which lasts only as long as its step.
pub fn is_among_stand_ins(path: &Path) -> bool {
    path.iter().any(|part| part.as_bytes().starts_with(STAND_INS.as_bytes()))
}
