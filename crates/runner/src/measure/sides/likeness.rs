//! Telling another version of a file from a file that only shares its name.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Only so many bytes of each file are compared.
const START: u64 = 64 << 10;

/// Whether two files have at least half of all their words in common. Empty files are like nothing.
pub fn are_alike(one: &Path, other: &Path) -> bool {
    let start = |path| {
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(START).read_to_end(&mut bytes)).ok()?;
        Some(bytes)
    };
    start(one).zip(start(other)).is_some_and(|(one, other)| share_most_words(&one, &other))
}

fn share_most_words(one: &[u8], other: &[u8]) -> bool {
    let [one, other]: [HashSet<&[u8]>; 2] = [one, other]
        .map(|text| text.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty()).collect());
    let shared = one.intersection(&other).count();
    shared > 0 && 2 * shared >= one.union(&other).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_alike_and_a_wrapper_is_not() {
        assert!(share_most_words(b"#define N 100\n", b"#define N 200\r\n"));
        assert!(!share_most_words(b"#!/bin/sh\nexec docker run zcat", b"#!/bin/sh\nexec gzip -cd"));
        assert!(!share_most_words(b"", b"\n"));
    }
}
