//! The filter, and the thread that answers it. See `seccomp_unotify(2)`; it needs Linux 5.5.

use std::io::{self, PipeReader};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use libc::{c_long, seccomp_data, seccomp_notif, sock_filter};
use rustix::event::{PollFd, PollFlags, poll};

use super::calls::ARCHITECTURE;
use super::calls::{NAMINGS, OPENS, REMOVES, STARTS, TESTS, TESTS_AT};
use super::{Depth, Log};

/// `execve` for the 32-bit programs of both architectures.
const NARROW_EXECVE: u32 = 11;

struct Listener {
    fd: OwnedFd,
    /// Without `CAP_SYS_ADMIN`, a filter costs the right to gain privileges.
    denies_privileges: bool,
}

/// What puts the filter on its thread and returns the listener's descriptor, and what answers it until `ended` is closed.
pub(super) fn platform(
    depth: Depth,
    ended: PipeReader,
    log: Arc<Mutex<Log>>,
) -> io::Result<(impl FnOnce() -> io::Result<RawFd> + Send, impl FnOnce() + Send)> {
    let filter = filter(ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?, depth);
    log.lock().unwrap_or_else(PoisonError::into_inner).pipelines =
        (depth == Depth::Pipelines).then(Default::default);
    let (sender, receiver) = mpsc::sync_channel(1);
    let filtered = move || {
        let listener = install(&filter)?;
        let number = listener.fd.as_raw_fd();
        let _ = sender.send(listener);
        Ok(number)
    };
    let serve = move || drop(receiver.recv().map(|listener| serve(&listener, &ended, &log)));
    Ok((filtered, serve))
}

fn filter(architecture: u32, depth: Depth) -> Vec<sock_filter> {
    let op = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |field: usize| op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, field as u32, 0);
    let skip_unless = |value, count| op(libc::BPF_JMP | libc::BPF_JEQ, value, count);
    let end = |verdict| op(libc::BPF_RET, verdict, 0);
    let holding = |numbers: Vec<u32>| {
        let mut block = vec![load(offset_of!(seccomp_data, nr))];
        for number in numbers {
            block.extend([skip_unless(number, 1), end(libc::SECCOMP_RET_USER_NOTIF)]);
        }
        block.push(end(libc::SECCOMP_RET_ALLOW));
        block
    };
    // With this flag the call is an `fstat`, which is frequent and names no path.
    let passing_descriptors = |(number, flags): (c_long, usize)| {
        [
            load(offset_of!(seccomp_data, nr)),
            skip_unless(number as u32, 3),
            load(offset_of!(seccomp_data, args) + flags * size_of::<u64>()),
            op(libc::BPF_JMP | libc::BPF_JSET, libc::AT_EMPTY_PATH as u32, 1),
            end(libc::SECCOMP_RET_ALLOW),
        ]
    };
    let held = match depth {
        Depth::Files => [STARTS, REMOVES, OPENS, TESTS, TESTS_AT].concat(),
        Depth::Pipelines => {
            let namings = Vec::from_iter(NAMINGS.iter().map(|it| it.0));
            [STARTS, &namings, OPENS, TESTS, TESTS_AT, &[libc::SYS_exit_group]].concat()
        }
    };
    let mut native =
        [(libc::SYS_newfstatat, 3), (libc::SYS_statx, 2)].map(passing_descriptors).concat();
    if depth == Depth::Pipelines {
        // `close(0)`, and no other `close`.
        native.extend([
            load(offset_of!(seccomp_data, nr)),
            skip_unless(libc::SYS_close as u32, 3),
            load(offset_of!(seccomp_data, args)),
            skip_unless(0, 1),
            end(libc::SECCOMP_RET_USER_NOTIF),
        ]);
    }
    native.extend(holding(held.into_iter().map(|number| number as u32).collect()));
    let choice =
        vec![load(offset_of!(seccomp_data, arch)), skip_unless(architecture, native.len() as u8)];
    [choice, native, holding(vec![NARROW_EXECVE])].concat()
}

fn install(filter: &[sock_filter]) -> io::Result<Listener> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Older kernels would take the filter for a sandbox, and slow the build with mitigations.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only copies the program, and returns a descriptor that nothing else owns.
    let with = |flags: libc::c_ulong| unsafe {
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    };
    // Since Linux 5.19 a signal need not interrupt a call that is being answered.
    let attempt =
        || with(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| with(flags));
    attempt().map(|fd| Listener { fd, denies_privileges: false }).or_else(|_| {
        rustix::thread::set_no_new_privs(true)?;
        attempt().map(|fd| Listener { fd, denies_privileges: true })
    })
}

/// When this returns the listener is closed, and held calls fail instead of waiting for ever.
fn serve(listener: &Listener, ended: &PipeReader, log: &Mutex<Log>) -> io::Result<()> {
    /// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`: hand the CPU over directly, where Linux 6.6 can.
    const SYNC_WAKE_UP: u64 = 1;
    let fd = listener.fd.as_raw_fd();
    // SAFETY: this request takes a number.
    unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    // A call whose thread was killed or interrupted is withdrawn.
    let outcome = |code: i32| match io::Error::last_os_error() {
        _ if code == 0 => Ok(true),
        error if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => Ok(false),
        error => Err(error),
    };
    loop {
        let mut ready =
            [PollFd::new(&listener.fd, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[0].revents().contains(PollFlags::IN) {
            return Ok(());
        }
        // SAFETY: the struct is plain data, which the kernel wants zeroed.
        let mut call: seccomp_notif = unsafe { zeroed() };
        // SAFETY: the request fills in this very struct.
        if !outcome(unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })? {
            continue;
        }
        let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = log.note(&call, listener.denies_privileges) {
            // A bad address fails the call itself, and a thread that has gone did nothing.
            let harmless = [libc::EFAULT, libc::ESRCH, libc::ENOENT, libc::ENAMETOOLONG];
            log.trace.has_gaps |= !harmless.contains(&error.raw_os_error().unwrap_or(0));
        }
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let reply = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // Nothing starts while the launcher ends its command, for which it must still open files.
        if log.trace.privileged.is_none() || !STARTS.contains(&call.data.nr.into()) {
            // SAFETY: the request only reads this struct.
            outcome(unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) })?;
        }
    }
}
