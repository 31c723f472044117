//! NVIDIA's driver, which must fit the kernel and so never travels in a pack.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use oneknob_format::records::PackedTools;

/// Where commands in the sandbox find the host's libraries.
pub const SEARCH_PATH: &str = "/.ok/drivers";

pub fn is_driver(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_stub = path.parent().is_some_and(|dir| dir.ends_with("stubs"));
    !is_stub && (name.starts_with("libcuda.so") || name.starts_with("libnvidia-"))
}

/// This host's libraries and devices, if the packed run used a driver.
pub fn of_host(tools: &PackedTools) -> (Vec<PathBuf>, Vec<PathBuf>) {
    if !tools.withheld.keys().any(|path| is_driver(path.as_ref())) {
        return Default::default();
    }
    let listing = Command::new("/sbin/ldconfig").arg("-p").output().map(|it| it.stdout);
    let listing = String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned();
    // Each line is like "libcuda.so.1 (libc6,x86-64) => /usr/lib/libcuda.so.1".
    let libraries =
        listing.lines().filter_map(|line| line.split_once("64) => ")).map(|it| it.1.into());
    let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    let devices = devices.filter(|it| it.file_name().to_string_lossy().starts_with("nvidia"));
    (
        libraries.filter(|it: &PathBuf| is_driver(it)).collect(),
        devices.map(|it| it.path()).collect(),
    )
}
