//! Seeded mutation of valid inputs, for the tests of parsers.
//!
//! Each test tries a few inputs. With `ONEKNOB_FUZZ_SECONDS` set, it goes on for that long.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

/// Numbers at the edges of what integers and floats hold.
const EDGES: &str = "0 -0 -1 1e308 -1e308 1e999 5e-324 NaN inf 255 65536 4294967296 \
    9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551615 \
    18446744073709551616 170141183460469231731687303715884105727 \
    -170141183460469231731687303715884105728";

/// Gives `test` damaged copies of the `originals`, each with its original's index. `words` are
/// pieces of the format, to be put in anywhere. Copy number n is the same in every run.
pub fn mutants(
    originals: &[impl AsRef<[u8]>],
    words: &[&str],
    quick: u64,
    mut test: impl FnMut(usize, &[u8]),
) {
    let seconds = std::env::var("ONEKNOB_FUZZ_SECONDS").ok();
    let seconds = seconds.map(|text| text.parse().expect("a whole number of seconds"));
    let end = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut tried = 0;
    while tried < quick || end.is_some_and(|end| Instant::now() < end) {
        let mut dice = Dice(tried);
        let index = tried as usize % originals.len();
        let mut bytes = originals[index].as_ref().to_vec();
        (0..=dice.below(4)).for_each(|_| mutate(&mut bytes, words, &mut dice));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| test(index, &bytes))) {
            eprintln!("input {tried}, from original {index}: {}", bytes.escape_ascii());
            resume_unwind(panic);
        }
        tried += 1;
    }
    eprintln!("tried {tried} inputs");
}

fn mutate(bytes: &mut Vec<u8>, words: &[&str], dice: &mut Dice) {
    let mut start = dice.below(bytes.len() + 1);
    let mut end = bytes.len().min(start + dice.below(5));
    let piece = match dice.below(8) {
        0 => Vec::new(),
        1 => vec![dice.below(256) as u8],
        2 | 3 => words[dice.below(words.len())].into(),
        4 => {
            let from = dice.below(bytes.len() + 1);
            let stretch = &bytes[from..bytes.len().min(from + dice.below(80))];
            stretch.repeat([1, 1, 2, 200][dice.below(4)])
        }
        5 if dice.below(4) == 0 => return bytes.truncate(start),
        // Another number in place of the next one keeps the syntax whole, and so reaches further.
        _ => {
            let in_number = |byte: &&u8| byte.is_ascii_digit() || **byte == b'.';
            start += bytes[start..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            end = start + bytes[start..].iter().take_while(in_number).count();
            start -= bytes[..start].iter().rev().take_while(in_number).count();
            let edges: Vec<&str> = EDGES.split(' ').collect();
            edges[dice.below(edges.len())].into()
        }
    };
    bytes.splice(start..end, piece);
}

/// Steele, Lea and Flood's SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d049bb133111eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }
}
