//! Mending a `perf.data` so that perf can unwind a program which another has started.
//!
//! perf remembers a process's mappings across `exec`, and its unwinder takes the lowest mapping of a
//! file for that file's base. So wherever the earlier program had the C library at a lower address,
//! which is every other time, no caller is found beyond that library. perf tells files apart by
//! their inode's generation too, so each mapping gets the number of `exec`s before it as that.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Offsets in the file's header.
const ATTRIBUTES: usize = 24;
const DATA: usize = 40;
const DATA_BYTES: usize = 48;
/// The offset in an event's attributes of the bits that say which fields its records have.
const FIELDS: usize = 24;
const HAS_TIME: u64 = 1 << 2;
/// The fields that may follow the time at the end of a record: id, CPU, stream and identifier.
const AFTER_TIME: u64 = 1 << 6 | 1 << 7 | 1 << 9 | 1 << 16;

/// Kinds of record, with the flags and offsets that matter here.
const NEW_NAME: u32 = 3;
const IS_EXEC: u16 = 1 << 13;
const FORK: u32 = 7;
const MAPPING: u32 = 10;
const HAS_BUILD_ID: u16 = 1 << 14;
const PROCESS: usize = 8;
const PARENT: usize = 12;
const GENERATION: usize = 56;

enum Event {
    Fork {
        parent: u32,
    },
    Exec,
    /// With the offset of its record.
    Mapping(usize),
}

/// Leaves a file of any other format as it is.
pub fn tell_programs_apart(path: &Path) -> io::Result<()> {
    let (data, file) = (fs::read(path)?, File::options().write(true).open(path)?);
    let mut patches = generations(&data).into_iter();
    patches.try_for_each(|(at, generation)| file.write_all_at(&generation.to_ne_bytes(), at as u64))
}

/// Where each mapping's generation lies, and what it is to be.
fn generations(data: &[u8]) -> Vec<(usize, u64)> {
    let mut events = events(data).unwrap_or_default();
    // Each CPU has written its own records.
    events.sort_by_key(|(time, ..)| *time);
    let (mut execs, mut patches) = (HashMap::new(), Vec::new());
    for (_, process, event) in events {
        let count = |process| execs.get(&process).copied().unwrap_or(0);
        match event {
            Event::Fork { parent } => _ = execs.insert(process, count(parent)),
            Event::Exec => _ = execs.insert(process, count(process) + 1),
            Event::Mapping(record) => patches.push((record + GENERATION, count(process))),
        }
    }
    patches
}

/// Each with its time and its process.
fn events(data: &[u8]) -> Option<Vec<(u64, u32, Event)>> {
    data.starts_with(b"PERFILE2").then_some(())?;
    let long = |at| field(data, at).map(u64::from_ne_bytes);
    let word = |at| field(data, at).map(u32::from_ne_bytes);
    let short = |at| field(data, at).map(u16::from_ne_bytes);
    let fields = long(long(ATTRIBUTES)? as usize + FIELDS).filter(|it| it & HAS_TIME != 0)?;
    let time_from_end = 8 * (1 + (fields & AFTER_TIME).count_ones() as usize);
    let (mut record, mut events) = (long(DATA)? as usize, Vec::new());
    let end = record + long(DATA_BYTES)? as usize;
    while record < end {
        let (flags, size) = (short(record + 4)?, short(record + 6).filter(|size| *size > 0)?);
        let next = record + usize::from(size);
        let event = match word(record)? {
            FORK => Some(Event::Fork { parent: word(record + PARENT)? }),
            NEW_NAME if flags & IS_EXEC != 0 => Some(Event::Exec),
            MAPPING if flags & HAS_BUILD_ID == 0 => Some(Event::Mapping(record)),
            _ => None,
        };
        if let Some(event) = event {
            events.push((long(next.checked_sub(time_from_end)?)?, word(record + PROCESS)?, event));
        }
        record = next;
    }
    Some(events)
}

fn field<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_s_generation_counts_the_execs_of_its_process_and_of_its_ancestors() {
        // Kind, flags, process and time. Each process's parent is 1.
        let records: [(u32, u16, u32, u64); 8] = [
            (NEW_NAME, IS_EXEC, 1, 10),
            (MAPPING, 0, 1, 20),
            (MAPPING, 0, 2, 60),
            (FORK, 0, 2, 30),
            (NEW_NAME, 0, 2, 35),
            (MAPPING, 0, 2, 40),
            (NEW_NAME, IS_EXEC, 2, 50),
            (MAPPING, HAS_BUILD_ID, 2, 70),
        ];
        let header = [0, 0, 56, 0, 96, 8 * 96, 0, 0, 0, HAS_TIME | 1 << 16, 0];
        let mut data = [&b"PERFILE2"[..], header.map(u64::to_ne_bytes).as_flattened()].concat();
        for (kind, flags, process, time) in records {
            data.extend(kind.to_ne_bytes());
            data.extend([flags, 96].map(u16::to_ne_bytes).as_flattened());
            data.extend([process, 1].map(u32::to_ne_bytes).as_flattened());
            data.extend([0, 0, 0, 0, 0, 0, 0, 0, time, 0].map(u64::to_ne_bytes).as_flattened());
        }
        let of_record = |index: usize| 96 * (index + 1) + GENERATION;
        assert_eq!(generations(&data), [(of_record(1), 1), (of_record(5), 1), (of_record(2), 2)]);
        assert!(generations(&data[..500]).is_empty());
    }
}
