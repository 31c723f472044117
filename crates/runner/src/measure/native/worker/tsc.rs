//! The timestamp counter of x86-64. It counts reference ticks, whatever the core's clock does.

use std::time::{Duration, Instant};

use oneknob_format::error::{Error, error};
use oneknob_format::records::Tsc;

/// Its existence proves that this CPU has the counter.
pub struct Stamper {
    read: fn() -> u64,
    began: (Instant, u64),
}

impl Stamper {
    pub fn new() -> Result<Stamper, Error> {
        let read = READ.ok_or_else(|| {
            error!(
                "`tsc` is the timestamp counter of x86-64, and this CPU is {}",
                std::env::consts::ARCH;
                help: "take `tsc` out of `metrics`; `wall` works everywhere"
            )
        })?;
        Ok(Stamper { read, began: both_clocks(read) })
    }

    pub fn read(&self) -> u64 {
        (self.read)()
    }

    /// The least that two readings in a row differ by, and the rate since this was made.
    pub fn describe(&self) -> Tsc {
        const SHORTEST_BASE: Duration = Duration::from_millis(10);
        let mut overhead = u64::MAX;
        for tries in 0.. {
            let first = self.read();
            overhead = overhead.min(self.read().wrapping_sub(first));
            if tries >= 1000 && self.began.0.elapsed() >= SHORTEST_BASE {
                break;
            }
        }
        let (time, ticks) = both_clocks(self.read);
        let seconds = (time - self.began.0).as_secs_f64();
        Tsc { overhead, frequency: ticks.wrapping_sub(self.began.1) as f64 / seconds }
    }
}

/// One moment on both clocks: the tightest of a few tries, since any one may be interrupted.
fn both_clocks(read: fn() -> u64) -> (Instant, u64) {
    let tries = [(); 8].map(|()| (read(), Instant::now(), read()));
    let tightest = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    let (before, time, after) = tightest.expect("there are tries");
    (time, before.midpoint(after))
}

/// The fences keep earlier and later instructions from overlapping the reading.
#[cfg(target_arch = "x86_64")]
const READ: Option<fn() -> u64> = Some(|| {
    let (low, high): (u32, u32);
    // SAFETY: every x86-64 CPU has these instructions, and they write only the two registers.
    unsafe {
        std::arch::asm!("lfence", "rdtsc", "lfence", out("eax") low, out("edx") high, options(nostack));
    }
    u64::from(high) << 32 | u64::from(low)
});

#[cfg(not(target_arch = "x86_64"))]
const READ: Option<fn() -> u64> = None;
