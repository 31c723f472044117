//! What Rust's built-in harness prints for `#[bench]`: a median for each benchmark, and no samples.
//!
//! `test sum large ... bench:       1,234.50 ns/iter (+/- 12.25) = 800 MB/s`

use std::collections::HashMap;

use super::collect::{Collector, Column};
use super::{Result, number, quote};
use crate::cohort::format::Better;
use crate::error::error;

pub fn parse(text: &[u8], out: &mut Collector) -> Result<()> {
    let text = String::from_utf8_lossy(text);
    let mut seen = HashMap::new();
    for line in text.lines() {
        let Some(rest) = line.strip_prefix("test ") else { continue };
        if rest.ends_with("... FAILED") || rest.starts_with("result: FAILED") {
            return Err(error!("a benchmark failed: {}", quote(line)));
        }
        let Some((name, figures)) = rest.rsplit_once(" ... bench:") else { continue };
        // `cargo bench` runs several binaries, whose benchmarks may share a name and nothing else.
        let name = name.trim();
        let key = match *seen.entry(name).and_modify(|times| *times += 1).or_insert(1) {
            1 => name.to_owned(),
            times => format!("{name} #{times}"),
        };
        result(&key, figures, out)
            .map_err(|problem| problem.after(format!("in {}: ", quote(line))))?;
    }
    Ok(())
}

fn result(key: &str, figures: &str, out: &mut Collector) -> Result<()> {
    let fields: Vec<_> = figures.split_whitespace().collect();
    let [time, unit, rest @ ..] = &fields[..] else { return Err("it has no time".into()) };
    if !super::units::is_time(unit) {
        return Err(error!("{} is not a unit of time", quote(unit)));
    }
    out.report(Some(key), Column::time(unit), grouped(time)?)?;
    if let [.., "=", rate, unit @ "MB/s"] = rest {
        out.state_direction(unit, Better::Higher);
        let column = Column { keep_unit: true, ..Column::new(unit, unit) };
        out.report(Some(key), column, grouped(rate)?)?;
    }
    Ok(())
}

/// A number whose commas each stand before exactly three digits of the whole part.
fn grouped(text: &str) -> Result<f64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut groups = whole.split(',');
    let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()));
    let regular = !whole.contains(',') || leads && groups.all(|group| group.len() == 3);
    let value = number::parse(&text.replace(',', "")).ok();
    value.filter(|_| regular && !fraction.contains(',')).ok_or_else(|| number::malformed(text))
}
