//! Guarded memory at an address that depends only on a slot's number.
//!
//! ```text
//! | no access | slack | guard | payload | guard | slack | no access |
//! ```

use std::io;
use std::ptr::without_provenance_mut;

use oneknob_format::records::{GUARD_BYTES, guard_pattern};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

/// A multiple of every page size in use.
const FENCE: usize = 64 << 10;
/// Far from where kernels put programs, libraries and stacks.
const FIRST_ADDRESS: u64 = 0x2000_0000_0000;
const SLOT_STRIDE: u64 = (64 << 30) + 17 * FENCE as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Before,
    After,
}

/// It is never unmapped: the library may have kept the pointer, and the worker ends soon.
pub struct Region {
    payload: *mut u8,
    bytes: usize,
}

impl Region {
    /// The payload starts as zeros. Where the kernel refuses the slot's address it picks another,
    /// and only the offset within a page stays the same.
    pub fn new(slot: usize, bytes: u64) -> io::Result<Region> {
        let bytes = isize::try_from(bytes).map_err(|_| io::ErrorKind::OutOfMemory)? as usize;
        let lead = stagger(slot) + GUARD_BYTES;
        let body = (lead + bytes + GUARD_BYTES).next_multiple_of(FENCE);
        let flags = without_provenance_mut((FIRST_ADDRESS + slot as u64 * SLOT_STRIDE) as usize);
        // SAFETY: without MAP_FIXED the mapping is fresh, and every offset lies inside it.
        let payload = unsafe {
            let all =
                mmap_anonymous(flags, body + 2 * FENCE, ProtFlags::empty(), MapFlags::PRIVATE)?;
            mprotect(all.byte_add(FENCE), body, MprotectFlags::READ | MprotectFlags::WRITE)?;
            all.cast::<u8>().add(FENCE + lead)
        };
        let mut region = Region { payload, bytes };
        for side in [Side::Before, Side::After] {
            region.guard(side).copy_from_slice(&guard_pattern());
        }
        Ok(region)
    }

    pub fn address(&self) -> usize {
        self.payload.expose_provenance()
    }

    pub fn payload(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped, and the entry is not called while the slice is borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.payload, self.bytes) }
    }

    pub fn guard(&mut self, side: Side) -> &mut [u8] {
        // SAFETY: as for the payload.
        unsafe {
            let start = match side {
                Side::Before => self.payload.sub(GUARD_BYTES),
                Side::After => self.payload.add(self.bytes),
            };
            std::slice::from_raw_parts_mut(start, GUARD_BYTES)
        }
    }
}

/// Spreads payloads over a 4 KiB page as widely as their number allows (0, 2048, 1024, 3072, ...)
/// and over pages. At equal offsets they would compete for cache sets, and loads would wait for
/// stores that only seem to overlap them.
fn stagger(slot: usize) -> usize {
    usize::from((slot as u8).reverse_bits() >> 2) * 64 + slot % 8 * 4096
}
