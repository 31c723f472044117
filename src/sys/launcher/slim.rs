//! Keeping the launcher's resident memory small, since it is the floor under every child's peak.

/// Lets a fork of this process hold no more of it than it goes on to touch.
#[cfg(target_os = "linux")]
pub fn prepare() {
    let _ = move_tables_to_a_file();
    split_mappings();
}

/// The loader has written into the program's tables of addresses, so a fork would hold them whole.
/// From a file, their pages come one by one.
#[cfg(target_os = "linux")]
fn move_tables_to_a_file() -> Option<()> {
    use rustix::mm::{MapFlags, ProtFlags, mmap};
    use rustix::process::{Resource, getrlimit};
    static IN_TABLES: &str = "oneknob";
    let address = &raw const IN_TABLES as usize;
    let (start, end) = read_only_ranges().into_iter().find(|it| (it.0..it.1).contains(&address))?;
    // A write past the limit would end this process.
    getrlimit(Resource::Fsize).current.is_none().then_some(())?;
    let file = rustix::fs::memfd_create(IN_TABLES, rustix::fs::MemfdFlags::CLOEXEC).ok()?;
    // SAFETY: the range is mapped and read-only, and in one step becomes a copy of itself.
    unsafe {
        let tables = std::slice::from_raw_parts(start as *const u8, end - start);
        (rustix::io::write(&file, tables) == Ok(tables.len())).then_some(())?;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        mmap(start as *mut _, tables.len(), ProtFlags::READ, flags, &file, 0).ok().map(drop)
    }
}

/// Cuts this process's read-only file mappings into small pieces.
///
/// At a page fault Linux maps all of the file that it has cached in one piece around that page,
/// which can be 2 MiB, but never goes past the end of a mapping. Advice that differs from one piece
/// to the next splits a mapping, and this advice changes nothing else: a core dump leaves such pages
/// out anyway.
#[cfg(target_os = "linux")]
fn split_mappings() {
    const PIECE: usize = 8 << 10;
    let piece = PIECE.max(crate::sys::host::page_bytes() as usize);
    for (start, end) in read_only_ranges() {
        for at in (start..end).step_by(2 * piece) {
            // SAFETY: the range is mapped, and the advice leaves its contents alone.
            unsafe { libc::madvise(at as *mut _, piece.min(end - at), libc::MADV_DONTDUMP) };
        }
    }
}

#[cfg(target_os = "linux")]
fn read_only_ranges() -> Vec<(usize, usize)> {
    let range = |line: &str| {
        let (start, end) = line.split_once(" r-")?.0.split_once('-')?;
        Some((usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter(|it| it.contains('/')).filter_map(range).collect()
}

#[cfg(not(target_os = "linux"))]
pub fn prepare() {}
