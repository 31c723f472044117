//! Limits on what an archive, a pack or a journal may expand to.

use std::fs::OpenOptions;

use tar::{EntryType, Header};

use crate::sources::{Frozen, refused, sha256sum};
use crate::sources_archive::tar;
use crate::support::{REPOSITORY, Space};

/// A header that announces `size` bytes.
fn announcing(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_path("large").unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(size);
    header.set_cksum();
    header
}

/// A file of a terabyte that is all one hole.
fn sparse() -> Header {
    let mut header = announcing(EntryType::GNUSparse, 0);
    let gnu = header.as_gnu_mut().unwrap();
    gnu.set_real_size(1 << 40);
    gnu.sparse[0].set_offset(1 << 40);
    gnu.sparse[0].set_length(0);
    header.set_cksum();
    header
}

#[test]
fn a_bomb_is_refused_as_a_pack_and_as_an_archive() {
    let space = Space::new();
    let long_name =
        [announcing(EntryType::GNULongName, 1 << 33).as_bytes(), &vec![b'a'; 5 << 20][..]].concat();
    for (bytes, code, reason) in [
        (announcing(EntryType::Regular, 1 << 40).as_bytes().to_vec(), 2, "limit of 2.000 GiB"),
        (sparse().as_bytes().to_vec(), 2, "limit of 2.000 GiB"),
        (long_name, 4, "a header is over 4 MiB"),
    ] {
        space.write("bomb", zstd::encode_all(&bytes[..], 1).unwrap());
        space.oneknob(&["unpack", "bomb", "--out", "copy"]).exits(code).says(reason);
        assert!(!space.path("copy").exists());
        let keys = format!("archive = 'bomb'\nsha256 = '{}'", sha256sum(&space, "bomb"));
        refused(&space, &keys).says(reason);
    }
}

#[test]
fn hard_links_and_implied_directories_count_and_keys_move_the_limits() {
    let space = Space::new();
    let text = "x".repeat(1000);
    space.write(
        "a.tar",
        tar(&[(EntryType::Regular, "a/b/c", &text), (EntryType::Link, "d", "a/b/c")]),
    );
    let keys = format!("archive = 'a.tar'\nsha256 = '{}'\n", sha256sum(&space, "a.tar"));
    refused(&space, &format!("{keys}max_size = 1999")).says("raise `max_size`");
    refused(&space, &format!("{keys}max_entries = 3")).says("raise `max_entries`");
    let frozen = Frozen::run(&space, &format!("{keys}max_size = '2kB'\nmax_entries = 4"));
    assert_eq!(frozen.read("d"), text);
}

#[test]
fn flags_move_the_limits_on_a_pack_and_on_its_records() {
    let space = Space::new();
    let pack = format!("{REPOSITORY}/tests/fixtures/format-1/scripted.tar.zst");
    let unpack = |flag, value| space.oneknob(&["unpack", &pack, "--out", "old", flag, value]);
    unpack("--max-size", "10kB").exits(2).says("raise --max-size");
    unpack("--max-entries", "5").exits(2).says("raise --max-entries");
    unpack("--max-record", "100").exits(4).says("raise --max-record");
    unpack("--max-size", "1MB").exits(0);

    let journal = space.read("old/visits.jsonl");
    space.write("old/visits.jsonl", " ".repeat(200_000) + &journal);
    let audit = |limit| space.oneknob(&["audit", "old", "--max-record", limit]).exits(4);
    audit("100kB").says("line 1 of visits.jsonl is over the limit");
    audit("1MB").never_says("over the limit");

    for name in ["visits.jsonl", "plan.json"] {
        let (path, text) = (format!("old/{name}"), space.read(&format!("old/{name}")));
        space.write(&path, &text);
        OpenOptions::new().write(true).open(space.path(&path)).unwrap().set_len(1 << 32).unwrap();
        for command in ["audit", "report", "rerun"] {
            space.oneknob(&[command, "old"]).exits(4).says(name).says("limit of 256.0 MiB");
        }
        space.write(&path, &text);
    }
}
