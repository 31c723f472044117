//! Keeping the launcher's resident memory small, since Linux counts it in every child's peak.

/// Cuts this process's read-only mappings of files into small pieces.
///
/// At a page fault Linux maps all of the file that it has cached in one piece around that page, which
/// can be 2 MiB, but never goes past the end of a mapping. So without this, the least `max_rss` would
/// depend on how oneknob's own binary came to be cached. Advice that differs from one piece to the next
/// splits a mapping, and this advice changes nothing else: a core dump leaves such pages out anyway.
#[cfg(target_os = "linux")]
pub fn split_mappings() {
    let piece = (8 << 10).max(crate::sys::host::page_bytes() as usize);
    let range = |line: &str| {
        let (start, end) = line.split_once(" r-")?.0.split_once('-')?;
        Some((usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    for (start, end) in maps.lines().filter(|line| line.contains('/')).filter_map(range) {
        for at in (start..end).step_by(2 * piece) {
            // SAFETY: the range is mapped, and the advice leaves its contents alone.
            unsafe { libc::madvise(at as *mut _, piece.min(end - at), libc::MADV_DONTDUMP) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn split_mappings() {}
