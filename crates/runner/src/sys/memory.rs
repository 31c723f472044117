//! How much memory commands may take.

use std::fs;
use std::path::Path;

/// What the host has free, or the limit of a control group around this process if that is less.
pub fn available() -> u64 {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let info = read("/proc/meminfo".as_ref());
    let kibibytes = info.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok()
    });
    let groups = read("/proc/self/cgroup".as_ref());
    let files = super::usage::groups_around(&groups, "memory")
        .flat_map(|group| ["memory.max", "memory.limit_in_bytes"].map(|name| group.join(name)));
    let limits = files.filter_map(|file| read(&file).trim().parse().ok());
    limits.chain(kibibytes.map(|it| it << 10)).min().unwrap_or(u64::MAX)
}
