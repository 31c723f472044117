//! The paths that a system call uses, for the tracer on Linux on x86-64.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use libc::c_long;

use super::{Observer, Use};
use crate::sys::loader::started_with;
use crate::sys::watch::calls::{OPENS, STARTS, TESTS, TESTS_AT, path_at, path_of_call};

/// As many as Linux goes through to start one program.
const MOST_INTERPRETERS: usize = 5;

/// Where a call has a path: the place of its directory among the arguments, if it takes one, and its own.
type Argument = (Option<usize>, usize);

/// The calls that neither open nor ask, and still learn something of a path by their success or failure.
fn other_uses(number: c_long) -> (&'static [Argument], Use) {
    use libc::*;
    #[allow(non_upper_case_globals, reason = "these are the C library's names")]
    match number {
        SYS_rename => (&[(None, 0), (None, 1)], Use::Moved),
        SYS_renameat | SYS_renameat2 => (&[(Some(0), 1), (Some(2), 3)], Use::Moved),
        // A directory goes only if it is empty.
        SYS_rmdir => (&[(None, 0)], Use::Listed),
        SYS_unlinkat => (&[(Some(0), 1)], Use::Listed),
        SYS_mkdir | SYS_mknod | SYS_creat | SYS_unlink | SYS_truncate | SYS_chmod | SYS_chown
        | SYS_lchown | SYS_utime | SYS_utimes | SYS_statfs | SYS_getxattr | SYS_lgetxattr
        | SYS_listxattr | SYS_llistxattr | SYS_setxattr | SYS_lsetxattr | SYS_removexattr
        | SYS_lremovexattr => (&[(None, 0)], Use::Tested),
        SYS_mkdirat
        | SYS_mknodat
        | SYS_fchmodat
        | SYS_fchmodat2
        | SYS_fchownat
        | SYS_futimesat
        | SYS_utimensat
        | SYS_name_to_handle_at => (&[(Some(0), 1)], Use::Tested),
        SYS_symlink | SYS_inotify_add_watch => (&[(None, 1)], Use::Tested),
        SYS_symlinkat => (&[(Some(1), 2)], Use::Tested),
        SYS_link => (&[(None, 0), (None, 1)], Use::Tested),
        SYS_linkat => (&[(Some(0), 1), (Some(2), 3)], Use::Tested),
        _ => (&[], Use::Tested),
    }
}

pub fn note_call(
    observer: &mut dyn Observer,
    thread: i32,
    number: c_long,
    args: [u64; 6],
) -> io::Result<()> {
    let (arguments, how) = other_uses(number);
    for (dir, name) in arguments {
        let dir = dir.map_or(libc::AT_FDCWD, |at| args[at] as i32);
        if let Some(path) = unless_bad(path_at(thread as u32, dir, args[*name]))? {
            let path = past_proc(thread, path);
            observer.note(&path, Use::Tested);
            observer.note(&path, how);
        }
    }
    if [STARTS, OPENS, TESTS, TESTS_AT].iter().any(|calls| calls.contains(&number))
        && let Some((path, flags)) = unless_bad(path_of_call(thread as u32, number, args))?
    {
        let path = past_proc(thread, path);
        if STARTS.contains(&number) {
            note_start(observer, path, &fs::read_link(format!("/proc/{thread}/cwd"))?);
        } else {
            let is_opened = OPENS.contains(&number) && flags & libc::O_PATH == 0;
            observer.note(&path, if is_opened { Use::Opened } else { Use::Tested });
        }
    }
    Ok(())
}

/// The first program is started before the tracer can see that.
pub fn note_command(observer: &mut dyn Observer, command: &Command) -> io::Result<()> {
    let (program, cwd) = (Path::new(command.get_program()), std::env::current_dir()?);
    let search = std::env::var_os("PATH").filter(|_| program.parent() == Some(Path::new("")));
    for dir in std::env::split_paths(&search.unwrap_or_default()) {
        note_start(observer, cwd.join(dir).join(program), &cwd);
    }
    Ok(())
}

/// The kernel itself reads a script's first line, and looks up each interpreter.
fn note_start(observer: &mut dyn Observer, program: PathBuf, cwd: &Path) {
    let interpreter = |it: &PathBuf| it.is_file().then(|| Some(cwd.join(started_with(it)?)))?;
    for file in std::iter::successors(Some(program), interpreter).take(1 + MOST_INTERPRETERS) {
        let mut start = [0; 2];
        let is_read = file.is_file()
            && File::open(&file).and_then(|mut it| it.read_exact(&mut start)).is_ok();
        observer.note(&file, if is_read && start == *b"#!" { Use::Opened } else { Use::Tested });
    }
}

/// A bad address or descriptor fails the call itself.
fn unless_bad<T>(named: io::Result<T>) -> io::Result<Option<T>> {
    match named {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EFAULT | libc::ENOENT)) => Ok(None),
        named => named.map(Some),
    }
}

/// A path such as `/proc/self/cwd/data` or `/dev/fd/3`, with the kernel's link in it followed for this thread.
fn past_proc(thread: i32, path: PathBuf) -> PathBuf {
    let own = Path::new("/proc").join(thread.to_string());
    let starts = [
        ("/proc/self", own.clone()),
        ("/proc/thread-self", own.clone()),
        ("/dev/fd", own.join("fd")),
    ];
    let for_thread =
        starts.iter().find_map(|(start, own)| Some(own.join(path.strip_prefix(start).ok()?)));
    let path = for_thread.unwrap_or(path);
    let in_proc = Vec::from_iter(path.ancestors().filter(|it| it.starts_with("/proc")));
    let followed = in_proc.into_iter().rev().find_map(|link| {
        let target = fs::read_link(link).ok().filter(|it| it.is_absolute())?;
        Some(PathBuf::from_iter(target.iter().chain(path.strip_prefix(link).ok()?)))
    });
    followed.unwrap_or(path)
}
