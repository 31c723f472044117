//! This process's own memory.

/// Hands what was freed back to the system. glibc would keep it, in a pool for each thread, while
/// the next stage asks for more.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
