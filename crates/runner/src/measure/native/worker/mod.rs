//! The process that loads the library and calls the entry. Each visit has a fresh one, so no arm
//! meets another's symbols or state, and a crash takes nothing else with it.

mod buffer;
mod calls;
mod cuda;
mod library;
mod memory;
mod meter;
#[cfg(target_arch = "x86_64")]
mod near;
mod pace;
mod protocol;
mod tsc;

pub use tsc::Stamper;

use std::path::Path;
use std::{env, fs, io};

use super::job::{JOB, Job, REPORT};

pub const ARGUMENT: &str = "__worker";

/// If this process was started as `oneknob __worker DIR`, does the job in DIR and never returns.
pub fn serve_if_asked() {
    let mut args = env::args_os().skip(1);
    let (Some(_), Some(dir)) = (args.next().filter(|first| first == ARGUMENT), args.next()) else {
        return;
    };
    let dir = Path::new(&dir);
    // SAFETY: ignoring a signal runs no code. A limit on the size of files then shows as an error,
    // and not as a crash of the entry.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let served = serve(dir);
    if let Err(error) = &served {
        // A link needs no room on a full disk. It tells the runner that the entry is not to blame.
        let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
        let _ = std::os::unix::fs::symlink(errno.to_string(), dir.join(super::job::TROUBLE));
    }
    // SAFETY: neither call takes memory of ours. What the entry printed is flushed, and the
    // library's destructors, which may hang or crash and prove nothing, are skipped.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(served.is_err().into())
    }
}

fn serve(dir: &Path) -> io::Result<()> {
    let job: Job = serde_json::from_slice(&fs::read(dir.join(JOB))?)?;
    let report = protocol::perform(&job, dir)?;
    fs::write(dir.join(REPORT), serde_json::to_vec(&report)?)
}
