//! What a command printed beside its readings, which differ between arms by right.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use oneknob_format::records::Metric;

use super::parser::{Parser, Stdout};
use super::{Result, find, pattern};

/// Stdout without the lines that hold readings, or a harness's own account of them.
pub fn without_readings(
    parser: &dyn Parser,
    metrics: &BTreeMap<String, Metric>,
    stdout: &Path,
) -> Result<Vec<u8>> {
    let starts = match parser.stdout() {
        Stdout::Lines(starts) => starts,
        _ if !find::printed(parser, stdout).is_empty() => return Ok(Vec::new()),
        _ => &[],
    };
    let text = fs::read(stdout).unwrap_or_default();
    let mut is_matched = vec![false; text.len()];
    for range in pattern::matches(metrics, &text)? {
        is_matched[range].fill(true);
    }
    let (mut kept, mut start) = (Vec::new(), 0);
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        let end = start + line.trim_ascii_end().len();
        let holds_reading = is_matched[start..end].contains(&true)
            || starts.iter().any(|it| line.starts_with(it.as_bytes()));
        if !holds_reading {
            kept.extend(line);
        }
        start += line.len();
    }
    Ok(kept)
}
