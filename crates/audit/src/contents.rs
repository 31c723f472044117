//! The bytes of the cohort's files. Equal bytes give equal answers, so each is worked out once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::LazyLock;

use oneknob_format::cohort::{output_path, task_log_path};
use oneknob_format::records::{Blob, Digest, Receipt};
use regex::bytes::{Regex, RegexBuilder};

use super::findings::{Checked, demand, wrong};
use super::store::{Store, Stored, blob_of};
use super::tally::{Question, Tally};

/// A file that the store has, or an empty one, which is not stored.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub blob: Blob,
    file: Option<&'a Stored>,
}

/// Other bytes in the place of `removed` bytes from `at` on.
pub struct Splice {
    pub at: u64,
    pub removed: u64,
    pub inserted: Vec<u8>,
}

pub struct Memo<K, V>(RefCell<HashMap<K, Checked<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Memo(RefCell::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, work_out: impl FnOnce() -> Checked<V>) -> Checked<V> {
        if let Some(known) = self.0.borrow().get(&key) {
            return known.clone();
        }
        let answer = work_out();
        self.0.borrow_mut().insert(key, answer.clone());
        answer
    }
}

pub struct Contents<'a> {
    store: &'a Store,
    location: Digest,
    /// The one output that a drill has altered, under its new hash.
    forged: Option<(Item<'a>, Splice)>,
    regexes: Memo<String, Regex>,
    matches: Memo<(String, Digest), bool>,
    /// By the two files with their encodings, and the tolerances.
    pub tallies: Memo<Question, Tally>,
    /// By the two listings and the count that is claimed for them.
    pub distances: Memo<(Digest, Digest, u64), ()>,
    /// The hash of what follows the header of a file, or else of so many zeros.
    pub payloads: Memo<Result<Digest, u64>, Blob>,
}

impl<'a> Contents<'a> {
    pub fn new(store: &'a Store, location: Digest) -> Self {
        Contents {
            store,
            location,
            forged: None,
            regexes: Memo::default(),
            matches: Memo::default(),
            tallies: Memo::default(),
            distances: Memo::default(),
            payloads: Memo::default(),
        }
    }

    pub fn has(&self, path: &str) -> bool {
        self.store.get(path).is_some()
    }

    /// The file at `path`, which must have the bytes that a record gives it.
    pub fn stored(&self, path: impl FnOnce(Digest) -> String, blob: Blob) -> Checked<Item<'a>> {
        static EMPTY: LazyLock<Blob> = LazyLock::new(|| blob_of(b""));
        if blob == *EMPTY {
            return Ok(Item { blob, file: None });
        }
        if let Some((item, _)) = self.forged.as_ref().filter(|(item, _)| item.blob == blob) {
            return Ok(*item);
        }
        let path = path(blob.sha256);
        let file = self.store.get(&path).filter(|file| file.link.is_none());
        let file = file.ok_or_else(|| wrong!(OutputHash => "it names {path}, which is missing"))?;
        demand!(file.blob == blob, OutputHash => "{path} does not have the recorded hash and size");
        Ok(Item { blob, file: Some(file) })
    }

    pub fn output(&self, blob: Blob) -> Checked<Item<'a>> {
        self.stored(output_path, blob)
    }

    /// A file under a source or a step.
    pub fn frozen(&self, path: &str) -> Checked<Item<'a>> {
        let file = self.store.resolve(path, self.location)?;
        Ok(Item { blob: file.blob, file: Some(file) })
    }

    pub fn stdout_of(&self, receipt: &Receipt) -> Checked<Item<'a>> {
        let blob = receipt.stdout.unwrap_or_else(|| blob_of(b""));
        self.stored(|_| task_log_path(&receipt.id, "stdout"), blob)
    }

    /// Adds an altered copy of an output to this view of the store, and returns what a record must
    /// say of it. The store is the one authority on hashes, so a made-up hash is as consistent as the
    /// real one, and costs nothing however large the file is.
    pub fn forge(&mut self, original: Item<'a>, splice: Splice) -> Blob {
        let Splice { at, removed, inserted } = &splice;
        let sha256 = Digest::of(format!("{} {at} {removed} {inserted:?}", original.blob.sha256));
        let blob = Blob { sha256, bytes: original.blob.bytes - removed + inserted.len() as u64 };
        self.forged = Some((Item { blob, ..original }, splice));
        blob
    }

    /// Where it lies on the disk. What is empty is not stored.
    pub fn place_of(&self, item: Item) -> Checked<PathBuf> {
        item.file.map_or(Ok("/dev/null".into()), |file| self.store.place(&file.path))
    }

    /// The bytes from `start` on.
    pub fn open(&self, item: Item, start: u64) -> Checked<Box<dyn Read + '_>> {
        let Some(stored) = item.file else { return Ok(Box::new(io::empty())) };
        let from = |start| -> Checked<_> {
            let mut file = self.store.open(&stored.path)?;
            file.seek(SeekFrom::Start(start))?;
            Ok(file)
        };
        let forged = self.forged.as_ref().filter(|(forged, _)| forged.blob == item.blob);
        let Some((_, Splice { at, removed, inserted })) = forged else {
            return Ok(Box::new(from(start)?));
        };
        let mut spliced = from(0)?.take(*at).chain(&inserted[..]).chain(from(at + removed)?);
        io::copy(&mut spliced.by_ref().take(start), &mut io::sink())?;
        Ok(Box::new(spliced))
    }

    /// At most `limit` bytes from `start` on.
    pub fn read(&self, item: Item, start: u64, limit: u64) -> Checked<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(item, start)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn whole(&self, item: Item) -> Checked<Vec<u8>> {
        self.read(item, 0, item.blob.bytes)
    }

    pub fn regex(&self, pattern: &str) -> Checked<Regex> {
        self.regexes.get(pattern.to_owned(), || {
            let regex = RegexBuilder::new(pattern).multi_line(true).build();
            regex.map_err(|_| wrong!("`{pattern}` is not a regular expression"))
        })
    }

    /// A match in any of the `items` counts.
    pub fn check_patterns(&self, items: &[Item], contains: &[String], lacks: &[String]) -> Checked {
        let mut texts = vec![None; items.len()];
        let mut matches = |pattern: &String| {
            items.iter().zip(&mut texts).try_fold(false, |found, (item, bytes)| {
                let here = self.matches.get((pattern.clone(), item.blob.sha256), || {
                    let bytes = bytes.get_or_insert_with(|| self.whole(*item));
                    Ok(self.regex(pattern)?.is_match(bytes.as_ref().map_err(Clone::clone)?))
                });
                here.map(|here| found || here)
            })
        };
        for pattern in contains {
            demand!(matches(pattern)?, "it has no match of `{pattern}`");
        }
        for pattern in lacks {
            demand!(!matches(pattern)?, "it matches `{pattern}`, and must not");
        }
        Ok(())
    }
}
