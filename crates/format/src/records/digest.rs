//! SHA-256, of bytes and of files.

use std::cell::RefCell;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::Digest as _;

use super::Blob;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Digest {
        let mut hasher = Hasher::new();
        hasher.update(bytes.as_ref());
        hasher.finish().sha256
    }

    /// The first twelve hex digits, for people and for directory names.
    pub fn short(&self) -> String {
        let mut hex = self.to_string();
        hex.truncate(12);
        hex
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
        f.pad(std::str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a SHA-256 hash is 64 hex digits")]
pub struct NotADigest;

impl FromStr for Digest {
    type Err = NotADigest;

    fn from_str(text: &str) -> Result<Digest, NotADigest> {
        hex::FromHex::from_hex(text).map(Digest).map_err(|_| NotADigest)
    }
}

/// The start of a cohort's id, with enough digits to stand for the whole.
#[derive(Clone, Debug)]
pub struct IdPrefix(String);

impl IdPrefix {
    pub fn starts(&self, id: Digest) -> bool {
        id.to_string().starts_with(&self.0)
    }
}

impl From<Digest> for IdPrefix {
    fn from(id: Digest) -> IdPrefix {
        IdPrefix(id.to_string())
    }
}

impl FromStr for IdPrefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<IdPrefix, &'static str> {
        let digits = text.trim().to_ascii_lowercase();
        let fits = (16..=64).contains(&digits.len());
        (fits && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
            .then_some(IdPrefix(digits))
            .ok_or("give the first 16 to 64 hex digits of the id")
    }
}

impl fmt::Display for IdPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Hashes and counts a stream of bytes.
pub struct Hasher {
    state: sha2::Sha256,
    bytes: u64,
}

impl Default for Hasher {
    fn default() -> Self {
        Self::new()
    }
}

impl Hasher {
    pub fn new() -> Hasher {
        Hasher { state: sha2::Sha256::new(), bytes: 0 }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.state.update(bytes);
    }

    pub fn finish(self) -> Blob {
        Blob { sha256: Digest(self.state.finalize().into()), bytes: self.bytes }
    }
}

/// Hashes all that `reader` gives, and shows each piece to `also`, which must not hash a stream itself.
pub fn hash_stream(
    mut reader: impl Read,
    mut also: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Blob> {
    const SIZE: usize = 128 << 10;
    const PAGE: usize = 4096;
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; SIZE + PAGE]));
    BUFFER.with_borrow_mut(|buffer| {
        // On Zen 3 the kernel's copy is much slower to an address just past a page's start,
        // which is where malloc puts a large block.
        let start = buffer.as_ptr().align_offset(PAGE);
        let buffer = &mut buffer[start..start + SIZE];
        let mut hasher = Hasher::new();
        loop {
            match reader.read(buffer) {
                Ok(0) => return Ok(hasher.finish()),
                Ok(n) => {
                    hasher.update(&buffer[..n]);
                    also(&buffer[..n])?;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    })
}

pub fn hash_file(path: &Path) -> io::Result<Blob> {
    hash_stream(File::open(path)?, |_| Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_equal_the_standard_and_survive_text() {
        let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Digest::of("abc").to_string(), abc);
        assert_eq!(abc.to_uppercase().parse::<Digest>().unwrap(), Digest::of("abc"));
        assert!(abc.replace('b', "g").parse::<Digest>().is_err());
    }

    #[test]
    fn a_stream_hashes_like_its_bytes() {
        let bytes: Vec<u8> = (0..300_000u32).map(|i| (i % 251) as u8).collect();
        let blob = hash_stream(&bytes[..], |_| Ok(())).unwrap();
        assert_eq!(blob.sha256.0[..], sha2::Sha256::digest(&bytes)[..]);
        assert_eq!(blob.bytes, 300_000);
    }
}
