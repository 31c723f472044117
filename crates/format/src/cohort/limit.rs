//! How large a record of a cohort from elsewhere may be: a JSON file, or one line of a journal. Each
//! is held in memory whole.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::SeekFrom;

use crate::error::{Error, damaged};
use crate::text::quantity;

static RECORD_BYTES: AtomicU64 = AtomicU64::new(256 << 20);

pub fn record_bytes() -> u64 {
    RECORD_BYTES.load(Ordering::Relaxed)
}

/// Holds for every cohort that this process opens from now on.
pub fn set_record_bytes(bytes: u64) {
    RECORD_BYTES.store(bytes, Ordering::Relaxed);
}

pub(super) fn exceeded(what: &str, limit: u64) -> Error {
    let limit = quantity(limit as f64, "bytes");
    damaged!("{what} is over the limit of {limit} (--max-record)"; help: "if you trust it, raise --max-record")
}

/// A sparse file costs its sender nothing, however long it takes to hash.
pub(super) fn has_hole(file: &File, length: u64) -> bool {
    rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < length)
}
