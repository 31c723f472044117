//! The system calls that are watched, and what each adds to the trace.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use libc::{c_long, seccomp_notif};
use oneknob_harness::programs::is_program;

use super::{Log, Package, Reader};
use crate::sys::disk;

pub const STARTS: &[c_long] = &[libc::SYS_execve, libc::SYS_execveat];
pub const OPENS: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_openat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
];
/// These take a path first.
pub const TESTS: &[c_long] = &[
    libc::SYS_chdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_access,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lstat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
];
/// These take a directory, and then a path.
pub const TESTS_AT: &[c_long] = &[
    libc::SYS_faccessat,
    libc::SYS_faccessat2,
    libc::SYS_newfstatat,
    libc::SYS_readlinkat,
    libc::SYS_statx,
];
pub const REMOVES: &[c_long] = &[
    libc::SYS_unlinkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
];

/// The calls that make or remove a name without opening it. Each comes with the place of that path among
/// its arguments, and whether a directory stands before it.
pub const NAMINGS: &[(c_long, usize, bool)] = &[
    (libc::SYS_linkat, 3, true),
    (libc::SYS_mkdirat, 1, true),
    (libc::SYS_renameat2, 3, true),
    (libc::SYS_symlinkat, 2, true),
    (libc::SYS_unlinkat, 1, true),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, 3, true),
    // The `libc` crate lacks the name for some C libraries on Arm.
    #[cfg(target_arch = "aarch64")]
    (38, 3, true),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, 1, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, 0, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, 1, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, 1, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, 0, false),
];

impl Log {
    pub(super) fn note(&mut self, call: &seccomp_notif, denies_privileges: bool) -> io::Result<()> {
        let (thread, number, args) = (call.pid, c_long::from(call.data.nr), call.data.args);
        if Some(call.data.arch) != ARCHITECTURE {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if let (Some(pipelines), libc::SYS_close | libc::SYS_exit_group) =
            (&mut self.pipelines, number)
        {
            match number {
                libc::SYS_close => pipelines.note_end_of_reading(thread),
                _ => pipelines.note_exit(thread, i32::from(args[0] as u8)),
            }
            return Ok(());
        }
        let naming = NAMINGS.iter().find(|it| it.0 == number);
        if let Some(&(_, at, has_dir)) = naming.filter(|_| self.pipelines.is_some()) {
            let dir = if has_dir { args[at - 1] as i32 } else { libc::AT_FDCWD };
            // `mkdir -p` asks for each directory on its way, though it is there.
            let is_new =
                |path: &PathBuf| REMOVES.contains(&number) || !path.is_dir() || path.is_symlink();
            self.trace.named.extend(path_at(thread, dir, args[at]).ok().filter(is_new));
        }
        if naming.is_some() {
            // A compiler that has filled the disk removes its output, and so leaves no sign of it.
            self.trace.disk_was_full |= REMOVES.contains(&number) && disk::is_full(&self.alive);
            return Ok(());
        }
        let (path, flags) = path_of_call(thread, number, args)?;
        if STARTS.contains(&number) {
            return self.note_start(thread, path, denies_privileges);
        }
        self.supplier.iter_mut().for_each(|supply| supply(&path));
        if flags & libc::O_PATH != 0 {
            let path = self.shared(&path);
            self.reader(thread)?.tested.push(path);
        } else if flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT) != 0 {
            let shared = self.shared(&path);
            self.trace.written.insert(path);
            self.reader(thread)?.written.push(shared);
        } else {
            self.pipelines.iter_mut().for_each(|pipelines| pipelines.note_open(thread, &path));
            let path = self.shared(&path);
            self.reader(thread)?.files.push(path);
        }
        Ok(())
    }

    fn note_start(
        &mut self,
        thread: u32,
        path: PathBuf,
        denies_privileges: bool,
    ) -> io::Result<()> {
        let shared = self.shared(&path);
        self.reader(thread)?.tested.push(shared);
        // A search of PATH tries each directory in turn.
        if !is_program(&path) {
            return Ok(());
        }
        self.threads.remove(&thread);
        self.pipelines.iter_mut().for_each(|pipelines| pipelines.note_start(thread, &path));
        if denies_privileges && is_privileged(&path) {
            self.trace.privileged = Some(path.clone());
            self.stopper.iter().for_each(|stopper| stopper.stop());
        }
        self.trace.programs.insert(path);
        Ok(())
    }

    fn shared(&mut self, path: &Path) -> Arc<Path> {
        self.paths.get(path).cloned().unwrap_or_else(|| {
            let new: Arc<Path> = path.into();
            self.paths.insert(new.clone());
            new
        })
    }

    fn reader(&mut self, thread: u32) -> io::Result<&mut Reader> {
        if !self.threads.contains_key(&thread) {
            let program = fs::read_link(format!("/proc/{thread}/exe"))?;
            let program = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let git_words = if program == "git" { strings(thread, "cmdline")? } else { Vec::new() };
            let reader =
                Reader { program, git_words, package: package(thread)?, ..Reader::default() };
            self.threads.insert(thread, self.trace.readers.len());
            self.trace.readers.push(reader);
        }
        Ok(&mut self.trace.readers[self.threads[&thread]])
    }
}

/// The path that one of the watched calls names, and the flags that it opens that with.
pub fn path_of_call(thread: u32, number: c_long, args: [u64; 6]) -> io::Result<(PathBuf, i32)> {
    let (dir, name, flags) = match number {
        libc::SYS_execveat | libc::SYS_openat => (args[0] as i32, args[1], args[2] as i32),
        libc::SYS_openat2 => {
            let mut flags = [0; 8];
            peek(thread, args[2], &mut flags)?;
            (args[0] as i32, args[1], u64::from_ne_bytes(flags) as i32)
        }
        // A descriptor that is opened with this flag also tells only that the file is there.
        _ if TESTS_AT.contains(&number) => (args[0] as i32, args[1], libc::O_PATH),
        _ if TESTS.contains(&number) => (libc::AT_FDCWD, args[0], libc::O_PATH),
        _ => (libc::AT_FDCWD, args[0], args[1] as i32),
    };
    Ok((path_at(thread, dir, name)?, flags))
}

fn strings(thread: u32, list: &str) -> io::Result<Vec<String>> {
    // These files claim to be empty, so `fs::read` would feel its way in many small reads.
    let mut bytes = Vec::with_capacity(8 << 10);
    fs::File::open(format!("/proc/{thread}/{list}"))?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned).collect())
}

/// cargo and Go each name the package in a variable of all that they start for it.
fn package(thread: u32) -> io::Result<Option<Package>> {
    let variables = strings(thread, "environ")?;
    let value = |start: &str| variables.iter().find_map(|it| Some(it.strip_prefix(start)?.into()));
    Ok(match value("TOOLEXEC_IMPORTPATH=") {
        Some(path) => Some(Package::Go { path, arguments: strings(thread, "cmdline")? }),
        None => value("CARGO_PKG_NAME=").map(Package::Cargo),
    })
}

/// The path that a thread means by the string at `address`, which starts at its descriptor `dir`.
pub fn path_at(thread: u32, dir: i32, address: u64) -> io::Result<PathBuf> {
    // No page is smaller, and the next one may not be mapped.
    const PAGE: usize = 4096;
    let mut bytes = [0; 2 * PAGE];
    let first = PAGE - address as usize % PAGE;
    peek(thread, address, &mut bytes[..first])?;
    if !bytes[..first].contains(&0) {
        peek(thread, address + first as u64, &mut bytes[first..first + PAGE])?;
    }
    let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    let name = Path::new(OsStr::from_bytes(name));
    let start = match dir {
        _ if name.is_absolute() => PathBuf::new(),
        libc::AT_FDCWD => fs::read_link(format!("/proc/{thread}/cwd"))?,
        _ => fs::read_link(format!("/proc/{thread}/fd/{dir}"))?,
    };
    Ok(start.join(name).components().collect())
}

pub fn peek(thread: u32, address: u64, into: &mut [u8]) -> io::Result<()> {
    let ours = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let theirs = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only into `into`, and checks the other address itself.
    match unsafe { libc::process_vm_readv(thread as i32, &ours, 1, &theirs, 1, 0) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn is_privileged(program: &Path) -> bool {
    use rustix::process::{getegid, geteuid};
    let Ok(file) = program.metadata() else { return false };
    let has_capabilities =
        || rustix::fs::getxattr(program, "security.capability", &mut [0; 64][..]).is_ok();
    file.mode() & libc::S_ISUID != 0 && file.uid() != geteuid().as_raw()
        || file.mode() & libc::S_ISGID != 0 && file.gid() != getegid().as_raw()
        || !geteuid().is_root() && has_capabilities()
}

/// `AUDIT_ARCH_*`: the ELF machine, with the bits for 64-bit and little-endian.
pub(super) const ARCHITECTURE: Option<u32> = match () {
    () if cfg!(target_arch = "x86_64") => Some(0xC000_003E),
    () if cfg!(target_arch = "aarch64") => Some(0xC000_00B7),
    () => None,
};
