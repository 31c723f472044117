//! How the launchers of one round take turns: each waits on a pipe of its own, and hands the turn on
//! through the next one's.
//!
//! The runner has no part in this. So if it is suspended the commands run to their ends, and none
//! stays stopped.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

use super::wait::{TOLD_TO_STOP, Woken, pause_or_read};
use super::wire::Seat;

/// What goes from one launcher to the next.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Where the latest command did most of its work.
    pub cpu: Option<u32>,
    /// How many launchers in a row have had no command left.
    pub ended: u32,
}

pub struct Ring {
    own: File,
    next: File,
    seats: u32,
}

impl Ring {
    pub fn join(seat: &Seat) -> io::Result<Ring> {
        // Open at both ends, a pipe needs nobody else to be there yet.
        let open = |path| rustix::fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        let (own, next) = (open(seat.own)?.into(), open(seat.next)?.into());
        Ok(Ring { own, next, seats: seat.among })
    }

    /// Waits for this launcher's turn. `None` if it is to stop instead.
    pub fn take(&self) -> Option<Turn> {
        loop {
            let far = Instant::now() + Duration::from_secs(3600);
            match pause_or_read(far, self.own.as_raw_fd()) {
                _ if TOLD_TO_STOP.load(Ordering::Relaxed) => return None,
                Woken::Runner => return None,
                Woken::Signal | Woken::Time => {}
                Woken::Readable => break,
            }
        }
        let mut words = [[0; 4]; 2];
        (&self.own).read_exact(words.as_flattened_mut()).ok()?;
        let [cpu, ended] = words.map(u32::from_ne_bytes);
        Some(Turn { cpu: cpu.checked_sub(1), ended })
    }

    pub fn pass(&self, turn: Turn) -> Option<()> {
        let words = [turn.cpu.map_or(0, |cpu| cpu + 1), turn.ended].map(u32::to_ne_bytes);
        (&self.next).write_all(words.as_flattened()).ok()
    }

    /// Hands on this turn and every later one, until no launcher has a command left.
    pub fn leave(&self, mut turn: Turn) -> Option<()> {
        loop {
            turn.ended += 1;
            self.pass(turn)?;
            if turn.ended >= self.seats {
                return Some(());
            }
            turn = self.take()?;
        }
    }
}
