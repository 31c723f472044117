//! The tracer's loop on Linux on x86-64. See `ptrace(2)`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use libc::{c_long, user_regs_struct};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{MESSAGES, Observer, Use, paths};
use crate::sys::watch::calls::{STARTS, peek};

/// `int3`.
const BREAKPOINT: u8 = 0xCC;
const SEGMENT_OF_64_BIT_CODE: u64 = 0x33;
const LONGEST_MESSAGE: u64 = 8 << 10;

/// Through these a process can get at a file without naming it, or have a stranger read it.
const UNFOLLOWED: [(c_long, &str); 8] = [
    (libc::SYS_connect, "it connects to a socket"),
    (libc::SYS_io_uring_setup, "it uses io_uring"),
    (libc::SYS_link, "it makes a hard link"),
    (libc::SYS_linkat, "it makes a hard link"),
    (libc::SYS_open_by_handle_at, "it opens a file by its handle"),
    (libc::SYS_chroot, "it changes its root"),
    (libc::SYS_pivot_root, "it changes its root"),
    (libc::SYS_mount, "it mounts a file system"),
];

pub fn follow(
    command: &mut Command,
    timeout: Option<Duration>,
    observer: &mut dyn Observer,
) -> Result<ExitStatus> {
    paths::note_command(observer, command)?;
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| request(libc::PTRACE_TRACEME, 0, 0).map(drop)) };
    let root = command.spawn().context("it cannot be started under ptrace")?.id() as i32;
    let handle = pidfd_open(Pid::from_raw(root).context("it has no id")?, PidfdFlags::empty())?;
    let (running, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(timeout.unwrap_or(Duration::MAX)) == Err(RecvTimeoutError::Timeout) {
            let _ = pidfd_send_signal(handle, Signal::KILL);
        }
    });
    let mut tracer = Tracer { observer, threads: HashSet::new(), mappings: HashMap::new() };
    let mut ending = None;
    while let Some((thread, status)) = next_stop() {
        if !libc::WIFSTOPPED(status) {
            tracer.threads.remove(&thread);
            tracer.mappings.remove(&thread);
            if thread == root {
                ending = Some(ExitStatus::from_raw(status));
                tracer.threads.iter().for_each(|left| kill(*left));
            }
        } else if ending.is_some() {
            kill(thread);
        } else {
            let signal = tracer.serve(thread, thread == root, status).unwrap_or_else(|error| {
                // A thread that was killed meanwhile does nothing more.
                if request(libc::PTRACE_GETEVENTMSG, thread, (&mut 0_u64) as *mut _ as usize)
                    .is_ok()
                {
                    tracer.observer.doubt(&format!("a process could not be followed: {error}"));
                }
                0
            });
            let _ = request(libc::PTRACE_SYSCALL, thread, signal as usize);
        }
    }
    drop(running);
    ending.context("its end was not seen")
}

fn request(what: libc::c_uint, thread: i32, data: usize) -> io::Result<c_long> {
    // SAFETY: where `data` is an address, each caller gives that of a value of the right type.
    match unsafe { libc::ptrace(what as _, thread, 0_usize, data) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// A traced thread keeps its id until its end is waited for, so no stranger can be hit.
fn kill(thread: i32) {
    // SAFETY: it takes any numbers.
    unsafe { libc::syscall(libc::SYS_tkill, thread, libc::SIGKILL) };
}

/// `None` once no thread is left.
fn next_stop() -> Option<(i32, i32)> {
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a local.
        match unsafe { libc::waitpid(-1, &mut status, libc::__WALL) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return None,
            thread => return Some((thread, status)),
        }
    }
}

/// A part of a file that a process has mapped as code.
struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
    file: PathBuf,
}

fn code_of(thread: i32) -> io::Result<Vec<Mapping>> {
    let mapping = |line: &str| {
        let (figures, file) = line.split_at(line.find('/')?);
        let [range, rights, offset, ..] = figures.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| rights.contains('x'))?;
        let [start, end, offset] = [start, end, offset].map(|it| u64::from_str_radix(it, 16).ok());
        Some(Mapping { start: start?, end: end?, offset: offset?, file: file.into() })
    };
    let maps = fs::read(format!("/proc/{thread}/maps"))?;
    Ok(String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect())
}

fn memory_of(thread: i32) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))
}

fn registers(thread: i32) -> io::Result<user_regs_struct> {
    // SAFETY: the struct is plain data.
    let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
    request(libc::PTRACE_GETREGS, thread, &raw mut registers as usize)?;
    Ok(registers)
}

struct Tracer<'a> {
    observer: &'a mut dyn Observer,
    threads: HashSet<i32>,
    /// By thread, for as long as no process has mapped any code.
    mappings: HashMap<i32, Vec<Mapping>>,
}

impl Tracer<'_> {
    /// Deals with one stop, and returns the signal that the thread is to get.
    fn serve(&mut self, thread: i32, is_root: bool, status: i32) -> io::Result<i32> {
        const CALL: i32 = libc::SIGTRAP | 0x80;
        const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_EXITKILL;
        let is_new = self.threads.insert(thread);
        match (libc::WSTOPSIG(status), status >> 16) {
            _ if is_new && is_root => {
                request(libc::PTRACE_SETOPTIONS, thread, OPTIONS as usize)?;
                self.started(thread)?;
            }
            (libc::SIGSTOP, 0) if is_new => {}
            (_, libc::PTRACE_EVENT_EXEC) => {
                // The thread that called has taken its leader's id, and its own is free again.
                let mut former = 0_u64;
                request(libc::PTRACE_GETEVENTMSG, thread, &raw mut former as usize)?;
                self.threads.retain(|it| *it == thread || *it != former as i32);
                self.started(thread)?;
            }
            (_, 1..) => {}
            (CALL, _) => self.call(thread)?,
            (libc::SIGTRAP, _) if self.has_hit_breakpoint(thread)? => {}
            (signal, _) => return Ok(signal),
        }
        Ok(0)
    }

    fn started(&mut self, thread: i32) -> io::Result<()> {
        if registers(thread)?.cs != SEGMENT_OF_64_BIT_CODE {
            self.observer.doubt("it runs a 32-bit program");
        }
        code_of(thread)?.iter().try_for_each(|it| self.plant(thread, it, Use::Started))
    }

    fn plant(&mut self, thread: i32, mapping: &Mapping, how: Use) -> io::Result<()> {
        self.mappings.clear();
        self.observer.note(&mapping.file, how);
        let all = self.observer.breakpoints(&mapping.file).iter();
        let inside = all.filter_map(|offset| offset.checked_sub(mapping.offset));
        let inside = Vec::from_iter(inside.filter(|at| *at < mapping.end - mapping.start));
        let Some((first, last)) = inside.first().zip(inside.last()) else { return Ok(()) };
        let (memory, mut code) = (memory_of(thread)?, vec![0; (last - first + 1) as usize]);
        memory.read_exact_at(&mut code, mapping.start + first)?;
        inside.iter().for_each(|at| code[(at - first) as usize] = BREAKPOINT);
        memory.write_all_at(&code, mapping.start + first)
    }

    /// Takes the breakpoint out, and puts the thread back before it.
    fn has_hit_breakpoint(&mut self, thread: i32) -> io::Result<bool> {
        let mut registers = registers(thread)?;
        let address = registers.rip.wrapping_sub(1);
        let known = self.mappings.remove(&thread).map_or_else(|| code_of(thread), Ok)?;
        let mut mappings = self.mappings.entry(thread).or_insert(known).iter();
        let Some(mapping) = mappings.find(|it| (it.start..it.end).contains(&address)) else {
            return Ok(false);
        };
        let (offset, mut original) = (address - mapping.start + mapping.offset, [0]);
        if self.observer.breakpoints(&mapping.file).binary_search(&offset).is_err() {
            return Ok(false);
        }
        self.observer.entered(&mapping.file, offset);
        File::open(&mapping.file)?.read_exact_at(&mut original, offset)?;
        if original == [BREAKPOINT] {
            return Ok(false);
        }
        memory_of(thread)?.write_all_at(&original, address)?;
        registers.rip = address;
        request(libc::PTRACE_SETREGS, thread, &raw const registers as usize).map(|_| true)
    }

    /// A thread stops before each system call and after it.
    fn call(&mut self, thread: i32) -> io::Result<()> {
        let it = registers(thread)?;
        let (number, result) = (it.orig_rax as c_long, it.rax as i64);
        let args = [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9];
        if result == -i64::from(libc::ENOSYS) {
            // The program that it names may be a script, or be missing; and its memory is about to go.
            return match STARTS.contains(&number) {
                true => paths::note_call(self.observer, thread, number, args),
                false => Ok(()),
            };
        }
        self.observer.called();
        if !STARTS.contains(&number) {
            paths::note_call(self.observer, thread, number, args)?;
        }
        match number {
            libc::SYS_getdents | libc::SYS_getdents64 if result >= 0 => {
                let dir = fs::read_link(format!("/proc/{thread}/fd/{}", args[0] as i32))?;
                self.observer.note(&dir, Use::Listed);
            }
            libc::SYS_mmap
                if args[2] as i32 & libc::PROT_EXEC != 0 && args[4] as i32 >= 0 && result >= 0 =>
            {
                let file = fs::read_link(format!("/proc/{thread}/fd/{}", args[4] as i32));
                if let Ok(file) = file {
                    let mapping =
                        Mapping { start: it.rax, end: it.rax + args[1], offset: args[5], file };
                    self.plant(thread, &mapping, Use::Loaded)?;
                }
            }
            libc::SYS_write if args[0] as i32 == MESSAGES => {
                let mut text = vec![0; args[2].min(LONGEST_MESSAGE) as usize];
                peek(thread as u32, args[1], &mut text)?;
                self.observer.message(&String::from_utf8_lossy(&text));
            }
            _ if result >= 0 || result == -i64::from(libc::EINPROGRESS) => {
                let unfollowed = UNFOLLOWED.iter().filter(|(call, _)| *call == number);
                unfollowed.for_each(|(_, why)| self.observer.doubt(why));
            }
            _ => {}
        }
        Ok(())
    }
}
