//! How many lines two listings differ in, by a minimal diff.
//!
//! The longest common subsequence is found with a bit for each line, 128 lines to an addition
//! (Crochemore, Iliopoulos, Pinzon and Reid, 2001), and only in a band around the diagonal that
//! widens until it holds the answer. The time is lines × changed lines ÷ 128.

use std::collections::HashMap;

use oneknob_format::error::Interrupted;

use crate::sys::signals;

const STRIP: usize = u128::BITS as usize;

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// The larger of the lines removed and the lines added, or nothing if that is over `most`.
pub fn changed_lines(old: &[u8], new: &[u8], most: u64) -> Result<Option<u64>, Interrupted> {
    let longer = lines(old).count().max(lines(new).count());
    let (old, new, kinds) = shared(old, new);
    let shorter = old.len().min(new.len());
    let needed = longer.saturating_sub(usize::try_from(most).unwrap_or(usize::MAX));
    let Some(allowed) = shorter.checked_sub(needed) else { return Ok(None) };
    let mut slack = allowed.min(STRIP);
    loop {
        let common = common_within(&old, &new, kinds, slack)?;
        let lost = shorter - common;
        if lost <= slack {
            return Ok(Some((longer - common) as u64));
        } else if slack == allowed {
            return Ok(None);
        }
        slack = (slack * 16).min(lost).min(allowed);
    }
}

/// The lines that both sides have, as numbers below the count that comes last. The others are in no
/// common subsequence.
fn shared(old: &[u8], new: &[u8]) -> (Vec<usize>, Vec<usize>, usize) {
    let mut numbers = HashMap::new();
    let number = |line| {
        let next = numbers.len();
        *numbers.entry(line).or_insert(next)
    };
    let mut old: Vec<usize> = lines(old).map(number).collect();
    let new: Vec<usize> = lines(new).filter_map(|line| numbers.get(line).copied()).collect();
    let mut in_new = vec![false; numbers.len()];
    new.iter().for_each(|line| in_new[*line] = true);
    old.retain(|line| in_new[*line]);
    (old, new, numbers.len())
}

/// The length of a common subsequence. It is the longest, if that leaves out at most `slack` lines
/// of the shorter side.
fn common_within(
    old: &[usize],
    new: &[usize],
    kinds: usize,
    slack: usize,
) -> Result<usize, Interrupted> {
    let removed = old.len().saturating_sub(new.len()) + slack;
    let added = new.len().saturating_sub(old.len()) + slack;
    let mut places = vec![0u128; kinds];
    let mut carries = vec![false; new.len()];
    let mut common = 0;
    for (strip, start) in old.chunks(STRIP).zip((0usize..).step_by(STRIP)) {
        signals::check()?;
        strip.iter().enumerate().for_each(|(bit, line)| places[*line] |= 1 << bit);
        let band = start.saturating_sub(removed)..new.len().min(start + STRIP + added);
        // A bit is cleared where the subsequence grows by a line.
        let mut flat = u128::MAX;
        for (line, carry) in new[band.clone()].iter().zip(&mut carries[band]) {
            let matches = flat & places[*line];
            let (sum, over) = flat.overflowing_add(matches);
            let (sum, over_again) = sum.overflowing_add(u128::from(*carry));
            (flat, *carry) = (sum | (flat ^ matches), over | over_again);
        }
        common += flat.count_zeros() as usize;
        strip.iter().for_each(|line| places[*line] = 0);
    }
    Ok(common)
}
