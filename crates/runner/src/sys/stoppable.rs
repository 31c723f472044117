//! Long reads and writes that end when the runner is told to stop.

use std::fs::File;
use std::io::{self, Read, Write};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::signals;

/// A file that fails once a signal has come. Whoever gets the error asks [`signals::check`] first.
pub struct Stoppable<'a>(pub &'a File);

impl Read for Stoppable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let pause = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        // A read from a silent pipe would start again after the signal's handler.
        loop {
            signals::check().map_err(io::Error::other)?;
            match poll(&mut [PollFd::new(self.0, PollFlags::IN)], Some(&pause)) {
                Ok(0) | Err(Errno::INTR) => {}
                _ => return self.0.read(buffer),
            }
        }
    }
}

impl Write for Stoppable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        signals::check().map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
