//! Starting one command. All that can be done beforehand is done before the clock starts.

use std::ffi::{CStr, c_char};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Instant;

use rustix::fs::{Mode, OFlags};

use super::Part;
use super::wire::Request;
use crate::sys::perf::{Counter, Scope};

pub struct Child {
    /// Also its process group.
    pub pid: i32,
    pub started: Instant,
    pub counters: Vec<Counter>,
    /// Kept open, so that the cost of the last close falls outside the timed interval.
    pub streams: [OwnedFd; 3],
}

pub fn start(request: &Request) -> Result<Child, (Part, i32)> {
    fn failed<E: Into<io::Error>>(part: Part) -> impl Fn(E) -> (Part, i32) {
        move |error| (part, error.into().raw_os_error().unwrap_or(libc::ENOTSUP))
    }
    let open = |path: &CStr, flags: OFlags| {
        rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o644))
    };
    let write = OFlags::WRONLY | OFlags::CREATE;
    rustix::process::chdir(request.cwd).map_err(failed(Part::Directory))?;
    let streams = [
        open(request.stdin, OFlags::RDONLY).map_err(failed(Part::Stdin))?,
        open(request.stdout, write).map_err(failed(Part::Logs))?,
        open(request.stderr, write).map_err(failed(Part::Logs))?,
    ];
    let counters = request.counters.iter().map(|event| Counter::open(*event, Scope::Children));
    let counters = counters.collect::<io::Result<_>>().map_err(failed(Part::Counters))?;
    // The child inherits the CPUs, and so never runs an instruction elsewhere.
    let _pinned = Pinned::to(&request.cpus).map_err(failed(Part::Cpus))?;
    let (pid, started) = spawn(request, &streams).map_err(|errno| (Part::Program, errno))?;
    Ok(Child { pid, started, counters, streams })
}

/// The arguments and the environment, as `execve` takes them.
fn pointers(request: &Request) -> [Vec<*mut c_char>; 2] {
    [&request.argv, &request.env].map(|strings| {
        let all = strings.iter().map(|string| string.as_ptr().cast_mut());
        all.chain([std::ptr::null_mut()]).collect()
    })
}

/// `posix_spawn` would map a stack and reset some sixty signals on the clock. The launcher ignores
/// no signal, so `execve` resets them all.
#[cfg(target_os = "linux")]
fn spawn(request: &Request, streams: &[OwnedFd; 3]) -> Result<(i32, Instant), i32> {
    use std::ffi::c_void;
    use std::mem::MaybeUninit;
    use std::sync::atomic::AtomicI32;
    use std::sync::atomic::Ordering::SeqCst;

    use super::wait::errno;

    struct Start {
        program: *const c_char,
        lists: [Vec<*mut c_char>; 2],
        streams: [i32; 3],
        error: AtomicI32,
    }
    extern "C" fn become_command(start: *mut c_void) -> i32 {
        // SAFETY: the launcher, whose memory this is, stands still until `execve` or the exit.
        // Nothing here allocates, and the streams are above descriptor 2.
        unsafe {
            let Start { program, lists: [argv, env], streams, error } = &*start.cast::<Start>();
            let mut none = zeroed();
            libc::sigemptyset(&mut none);
            if libc::setpgid(0, 0) == 0
                && (0..).zip(streams).all(|(number, stream)| libc::dup2(*stream, number) >= 0)
                && libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut()) == 0
            {
                libc::execve(*program, argv.as_ptr().cast(), env.as_ptr().cast());
            }
            error.store(errno(), SeqCst);
            libc::_exit(127)
        }
    }
    let start = Start {
        program: request.program.as_ptr(),
        lists: pointers(request),
        streams: streams.each_ref().map(AsRawFd::as_raw_fd),
        error: AtomicI32::new(0),
    };
    let mut stack = [MaybeUninit::<u128>::uninit(); 1024];
    let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK);
    let started = Instant::now();
    // SAFETY: the stack is aligned, and it and `start` outlive the child's use of them.
    unsafe {
        let argument = (&raw const start).cast_mut().cast();
        match (
            libc::clone(become_command, top.cast(), flags | libc::SIGCHLD, argument),
            start.error.load(SeqCst),
        ) {
            (..0, _) => Err(errno()),
            (pid, 0) => Ok((pid, started)),
            (pid, error) => {
                libc::waitpid(pid, std::ptr::null_mut(), 0);
                Err(error)
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn spawn(request: &Request, streams: &[OwnedFd; 3]) -> Result<(i32, Instant), i32> {
    let [argv, env] = pointers(request);
    // SAFETY: each object is initialised before use and destroyed after, and the strings outlive
    // the call, which does not write to them.
    unsafe {
        let (mut actions, mut attributes, mut signals) = (zeroed(), zeroed(), zeroed());
        libc::posix_spawn_file_actions_init(&mut actions);
        for (number, stream) in (0..).zip(streams) {
            libc::posix_spawn_file_actions_adddup2(&mut actions, stream.as_raw_fd(), number);
        }
        libc::posix_spawnattr_init(&mut attributes);
        libc::sigemptyset(&mut signals);
        libc::posix_spawnattr_setsigmask(&mut attributes, &signals);
        libc::sigfillset(&mut signals);
        libc::posix_spawnattr_setsigdefault(&mut attributes, &signals);
        let flags = libc::POSIX_SPAWN_SETPGROUP
            | libc::POSIX_SPAWN_SETSIGMASK
            | libc::POSIX_SPAWN_SETSIGDEF;
        libc::posix_spawnattr_setflags(&mut attributes, flags as _);

        let (mut pid, program) = (0, request.program.as_ptr());
        let started = Instant::now();
        let error = libc::posix_spawn(
            &mut pid,
            program,
            &actions,
            &attributes,
            argv.as_ptr(),
            env.as_ptr(),
        );
        libc::posix_spawnattr_destroy(&mut attributes);
        libc::posix_spawn_file_actions_destroy(&mut actions);
        if error == 0 { Ok((pid, started)) } else { Err(error) }
    }
}

/// Keeps this process on some CPUs until it is dropped.
#[cfg(target_os = "linux")]
struct Pinned(rustix::thread::CpuSet);

#[cfg(target_os = "linux")]
impl Pinned {
    fn to(cpus: &[u32]) -> io::Result<Option<Pinned>> {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
        if cpus.is_empty() {
            return Ok(None);
        }
        let mut wanted = CpuSet::new();
        for cpu in cpus {
            if *cpu as usize >= CpuSet::MAX_CPU {
                return Err(rustix::io::Errno::INVAL.into());
            }
            wanted.set(*cpu as usize);
        }
        let before = Pinned(sched_getaffinity(None)?);
        sched_setaffinity(None, &wanted)?;
        // The kernel drops the CPUs that it does not have, without a word.
        if sched_getaffinity(None)?.count() != wanted.count() {
            return Err(rustix::io::Errno::INVAL.into());
        }
        Ok(Some(before))
    }
}

#[cfg(target_os = "linux")]
impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = rustix::thread::sched_setaffinity(None, &self.0);
    }
}

#[cfg(not(target_os = "linux"))]
struct Pinned;

#[cfg(not(target_os = "linux"))]
impl Pinned {
    fn to(cpus: &[u32]) -> io::Result<Option<Pinned>> {
        if cpus.is_empty() { Ok(None) } else { Err(io::ErrorKind::Unsupported.into()) }
    }
}
