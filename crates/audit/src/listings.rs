//! The listings of two artifacts, and the count of lines by which they differ.

use std::collections::HashMap;

use oneknob_format::records::Blob;

use super::contents::{Contents, Item};
use super::findings::{Checked, demand};

/// No run takes a longer listing.
const MOST_LINES: usize = 200_000;

/// Holds a recorded count, which may be a floor, against the two stored listings. Returns whether one
/// is a disassembly, which only a command could make again.
pub fn check(
    contents: &Contents,
    sides: [(Item, Blob); 2],
    changed: u64,
    at_least: bool,
) -> Checked<bool> {
    let mut disassembled = false;
    for (file, _) in sides.iter().filter(|(file, listing)| file.blob != *listing) {
        demand!(is_code(contents, *file)?, "the listing of a text is not that text");
        disassembled = true;
    }
    let [(_, ours), (_, theirs)] = sides;
    // A floor and an exact count are two claims.
    let claim = changed.saturating_mul(2) | u64::from(at_least);
    contents.distances.get((ours.sha256, theirs.sha256, claim), || {
        let text = |listing| -> Checked<_> {
            let text = contents.whole(contents.output(listing)?)?;
            demand!(lines(&text).count() <= MOST_LINES, "a listing has over {MOST_LINES} lines");
            Ok(text)
        };
        let found = changed_lines(&text(ours)?, &text(theirs)?, changed);
        let holds = found == changed || at_least && found > changed;
        demand!(holds, "its listings do not differ in {changed} lines");
        Ok(())
    })?;
    Ok(disassembled)
}

pub fn is_code(contents: &Contents, file: Item) -> Checked<bool> {
    let start = contents.read(file, 0, 8)?;
    let is_object =
        matches!(start[..], [0x7f, b'E', b'L', b'F', ..] | [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..]);
    Ok(is_object || start == b"!<arch>\n" || start.starts_with(b"\x50\xed\x55\xba"))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// The larger of the lines removed and added. Where that is above `limit`, any number above it.
fn changed_lines(a: &[u8], b: &[u8], limit: u64) -> u64 {
    // Each distinct line gets a number, and a note of the sides that have it.
    let mut numbers: HashMap<&[u8], usize> = HashMap::new();
    let mut sides: Vec<[bool; 2]> = Vec::new();
    let [mut a, mut b] = [(0, a), (1, b)].map(|(side, text)| {
        let number = |line| {
            let number = *numbers.entry(line).or_insert(sides.len());
            sides.resize(numbers.len(), [false; 2]);
            sides[number][side] = true;
            number
        };
        lines(text).map(number).collect::<Vec<_>>()
    });
    let longer = a.len().max(b.len());
    for lines in [&mut a, &mut b] {
        lines.retain(|line| sides[*line] == [true; 2]);
    }
    // Within the limit no line finds its match further from its own place than that.
    let reach = limit.min(longer as u64) as usize;
    (longer - matched(&a, &b, sides.len(), reach)) as u64
}

/// The length of the longest common subsequence among those that match no two lines more than about
/// `reach` apart, by the subtraction of Allison and Dix (1986), on one word of `b` after another.
fn matched(a: &[usize], b: &[usize], alphabet: usize, reach: usize) -> usize {
    const WORD: usize = 128;
    let mut occurs = vec![0u128; alphabet];
    let mut owed = vec![true; a.len()];
    let mut total = 0;
    for (index, word) in b.chunks(WORD).enumerate() {
        word.iter().zip(0..).for_each(|(line, bit)| occurs[*line] |= 1u128 << bit);
        // A bit is set at each line of `b` that makes the subsequence longer.
        let mut steps = 0u128;
        for i in (index * WORD).saturating_sub(reach)..a.len().min((index + 1) * WORD + reach) {
            let either = steps | occurs[a[i]];
            let (rest, borrowed) = either.overflowing_sub(steps << 1 | u128::from(owed[i]));
            owed[i] = borrowed | (steps >> (WORD - 1) == 1);
            steps = either & !rest;
        }
        total += steps.count_ones() as usize;
        word.iter().for_each(|line| occurs[*line] = 0);
    }
    total
}

#[cfg(test)]
mod tests {
    use oneknob_format::records::Digest;

    use super::*;

    #[test]
    fn a_block_that_moved_is_found_at_the_edge_of_the_band() {
        let lines: Vec<String> = (0..3000).map(|line| format!("{line}\n")).collect();
        for moved in [1, 128, 700] {
            let (a, b) = (lines.concat(), [&lines[moved..], &lines[..moved]].concat().concat());
            let (a, b, moved) = (a.as_bytes(), b.as_bytes(), moved as u64);
            assert_eq!([changed_lines(a, b, moved), changed_lines(b, a, moved)], [moved; 2]);
            assert!(changed_lines(a, b, moved - 1) >= moved);
        }
    }

    #[test]
    fn the_count_is_that_of_a_table_of_common_subsequences() {
        for seed in 0..100 {
            let [a, b] = ["a", "b"].map(|side| {
                let random = (0..12).flat_map(|part| Digest::of(format!("{seed}{side}{part}")).0);
                let random: Vec<u8> = random.collect();
                let letters = random[1..=usize::from(random[0]) * (seed % 4) / 2].iter();
                letters.map(|byte| b'a' + byte % 5).collect::<Vec<u8>>()
            });
            let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
            for (i, j) in (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j))) {
                let both = table[i][j] + usize::from(a[i] == b[j]);
                table[i + 1][j + 1] = both.max(table[i][j + 1]).max(table[i + 1][j]);
            }
            let expected = (a.len().max(b.len()) - table[a.len()][b.len()]) as u64;
            let text =
                |letters: &[u8]| letters.iter().flat_map(|c| [*c, b'\n']).collect::<Vec<_>>();
            assert_eq!(changed_lines(&text(&a), &text(&b), expected), expected, "{seed}");
            assert!(expected == 0 || changed_lines(&text(&a), &text(&b), expected - 1) >= expected);
        }
    }
}
