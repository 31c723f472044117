//! Laying out a pack's tools as a private root directory. The list of them is a stranger's data.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, PACKED_TOOLS, packed_path};
use oneknob_format::error::damaged;
use oneknob_format::records::{PackedEntry, PackedTools};

use crate::exec::outside::places::OWN_IN_SANDBOX;
use crate::sys::signals;

/// What the sandbox mounts, and so nothing of a pack's may be.
pub const MOUNTED: [&str; 4] = [OWN_IN_SANDBOX, "/dev", "/proc", "/sys"];

/// The files may repeat each other's bytes, but not without end.
const MOST_GROWTH: u64 = 20;

/// Refuses a list with a path that could lead out of the root, or that would fill the disk.
pub fn check(tools: &PackedTools) -> Result<()> {
    let is_link = |path: &Path| {
        matches!(path.to_str().and_then(|it| tools.entries.get(it)), Some(PackedEntry::Link(_)))
    };
    let is_plain = |path: &str| {
        let parts = path.strip_prefix('/').map(|rest| rest.split('/'));
        parts.is_some_and(|mut parts| parts.all(|part| !["", ".", ".."].contains(&part)))
    };
    let place = format!("{}/cohort", tools.cohort);
    let paths = tools.entries.keys().filter(|path| *path != "/").chain([&place]);
    for path in paths {
        if !is_plain(path) || Path::new(path).ancestors().skip(1).any(is_link) {
            return Err(damaged!("{PACKED_TOOLS} has {path}, which is no plain path").into());
        }
    }
    if is_mounted(&tools.cohort) && !tools.cohort.starts_with("/dev/shm/") {
        return Err(damaged!("{PACKED_TOOLS} puts the cohort in {}", tools.cohort).into());
    }
    let sum = |sizes: &mut dyn Iterator<Item = u64>| sizes.fold(0, u64::saturating_add);
    let distinct = std::collections::HashSet::<_>::from_iter(tools.blobs());
    let stored = sum(&mut distinct.iter().map(|blob| blob.bytes));
    if sum(&mut tools.blobs().map(|blob| blob.bytes)) / MOST_GROWTH > stored.max(100 << 20) {
        return Err(damaged!("{PACKED_TOOLS} repeats its files over {MOST_GROWTH} times").into());
    }
    Ok(())
}

fn is_mounted(path: &str) -> bool {
    MOUNTED.iter().any(|dir| Path::new(path).starts_with(dir))
}

/// Fills the empty directory `root` from a list that has passed [`check`]. The files are copies,
/// since commands may write to them.
pub fn lay_out(cohort: &Cohort, tools: &PackedTools, root: &Path) -> Result<()> {
    let inside = |path: &str| root.join(path.trim_start_matches('/'));
    let parent_of = |path: &PathBuf| fs::create_dir_all(path.parent().unwrap_or(root));
    // No link exists until all else is written, so none can lead a write astray.
    let (links, others): (Vec<_>, Vec<_>) = (tools.entries.iter().filter(|it| !is_mounted(it.0)))
        .partition(|(_, entry)| matches!(entry, PackedEntry::Link(_)));
    for (name, entry) in others {
        signals::check()?;
        let path = inside(name);
        let write = || -> io::Result<()> {
            let PackedEntry::File { contents, zeros, executable, modified_ns } = entry else {
                return fs::create_dir_all(&path);
            };
            parent_of(&path)?;
            let mut file = File::create_new(&path)?;
            if contents.bytes > 0 {
                io::copy(&mut cohort.open_file(&packed_path(contents.sha256))?, &mut file)?;
            } else {
                file.set_len(*zeros)?;
            }
            file.set_permissions(Permissions::from_mode(if *executable { 0o755 } else { 0o644 }))?;
            file.set_modified(UNIX_EPOCH + Duration::from_nanos(*modified_ns))
        };
        write().with_context(|| format!("cannot lay out {name}"))?;
    }
    for dir in MOUNTED.into_iter().chain([&*tools.cohort]) {
        fs::create_dir_all(inside(dir))?;
    }
    links.iter().try_for_each(|(name, _)| parent_of(&inside(name)))?;
    add_basics(tools, root)?;
    for (name, entry) in links {
        let PackedEntry::Link(target) = entry else { continue };
        match symlink(target, inside(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made.with_context(|| format!("cannot lay out {name}"))?,
        }
    }
    Ok(())
}

/// What programs expect of any system, and no pack has: a place for temporary files, a user and a host.
fn add_basics(tools: &PackedTools, root: &Path) -> io::Result<()> {
    let is_link = |path: &str| matches!(tools.entries.get(path), Some(PackedEntry::Link(_)));
    for dir in ["/tmp", "/etc"].into_iter().filter(|dir| !is_link(dir)) {
        fs::create_dir_all(root.join(&dir[1..]))?;
    }
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let name = tools.user.as_deref().unwrap_or("user");
    for (file, text) in [
        ("etc/passwd", format!("{name}:x:{user}:{group}::{}:/bin/sh\n", tools.home)),
        ("etc/group", format!("{name}:x:{group}:\n")),
        ("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n".to_owned()),
    ] {
        if let Ok(mut file) = File::create_new(root.join(file)) {
            file.write_all(text.as_bytes())?;
        }
    }
    Ok(())
}
