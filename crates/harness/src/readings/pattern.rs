//! Metrics that a regular expression picks out of what a command prints.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use oneknob_format::error::error;
use oneknob_format::records::{Format, Metric, MetricOrigin};
use oneknob_format::text::quote;
use oneknob_format::units;
use regex::bytes::{Captures, Match, Regex, RegexBuilder};

use super::collect::{Collector, Column};
use super::log::Log;
use super::parser::{Parser, Stdout};
use super::{Result, number};
use crate::readings::file;

pub struct Patterns;

impl Parser for Patterns {
    fn format(&self) -> Format {
        Format::Regex
    }

    fn read(&self, files: &[PathBuf], _: &Log, out: &mut Collector) -> Result<()> {
        // Where there are no files, the patterns go over what was printed, as for any format.
        if files.is_empty() { Ok(()) } else { read(files, out) }
    }

    fn stdout(&self) -> Stdout {
        Stdout::Own
    }

    fn help_if_silent(&self) -> &'static str {
        "declare a metric with a `pattern`"
    }

    fn is_of_harness(&self) -> bool {
        false
    }
}

/// How far from a captured number its neighbours are looked at.
const REACH: usize = 40;

pub fn read(files: &[impl AsRef<Path>], out: &mut Collector) -> Result<()> {
    let patterns = out.metrics.iter().filter_map(|(name, metric)| match &metric.from {
        MetricOrigin::Pattern(pattern) => Some((name, metric, pattern)),
        _ => None,
    });
    let patterns: Vec<_> = patterns.collect();
    if patterns.is_empty() {
        return Ok(());
    }
    let texts = files.iter().map(|file| file::load(file.as_ref())).collect::<Result<Vec<_>>>()?;
    for (name, metric, pattern) in patterns {
        Pattern::new(name, metric, pattern)
            .and_then(|pattern| pattern.search(&texts, out))
            .map_err(|problem| problem.after(format!("the pattern of {}: ", quote(name))))?;
    }
    Ok(())
}

/// Where the metrics' patterns match in a text.
pub fn matches(metrics: &BTreeMap<String, Metric>, text: &[u8]) -> Result<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    for metric in metrics.values() {
        if let MetricOrigin::Pattern(pattern) = &metric.from {
            ranges.extend(compiled(pattern)?.find_iter(text).map(|found| found.range()));
        }
    }
    Ok(ranges)
}

/// Compiling takes longer than searching, and every visit has the same few patterns.
fn compiled(pattern: &str) -> Result<Regex> {
    thread_local!(static KNOWN: RefCell<HashMap<String, Regex>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        if !known.contains_key(pattern) {
            let regex = RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
            known.insert(pattern.to_owned(), regex.map_err(|error| error.to_string())?);
        }
        Ok(known[pattern].clone())
    })
}

struct Pattern<'a> {
    name: &'a str,
    metric: &'a Metric,
    regex: Regex,
    /// The group named `value`, else the first without a name, else the whole match.
    value: usize,
    /// The group named `unit`, else the last without a name.
    unit: Option<usize>,
}

impl<'a> Pattern<'a> {
    fn new(name: &'a str, metric: &'a Metric, pattern: &str) -> Result<Self> {
        let regex = compiled(pattern)?;
        let names: Vec<_> = regex.capture_names().collect();
        let named = |name| names.iter().position(|group| *group == Some(name));
        let mut unnamed = (1..names.len()).filter(|&group| names[group].is_none());
        let value = named("value").or_else(|| unnamed.next()).unwrap_or(0);
        // A group inside the number, as in `(\d+(\.\d+)?)`, is told from a unit match by match.
        let unit = named("unit").or_else(|| unnamed.next_back());
        Ok(Pattern { name, metric, regex, value, unit })
    }

    fn search(&self, texts: &[Vec<u8>], out: &mut Collector) -> Result<()> {
        let mut matched = false;
        for text in texts {
            for found in self.regex.captures_iter(text) {
                matched = true;
                self.take(text, &found, out)?;
            }
        }
        if matched {
            return Ok(());
        }
        let printed = texts.iter().map(|text| text.trim_ascii()).find(|text| !text.is_empty());
        let seen = printed.map_or("the command printed nothing".to_owned(), |text| {
            format!("the output ends with {}", quote(&text[text.len().saturating_sub(120)..]))
        });
        Err(error!("{} matches nothing; {seen}", quote(self.regex.as_str())))
    }

    fn take(&self, text: &[u8], found: &Captures, out: &mut Collector) -> Result<()> {
        let whole = found.get_match();
        let value = found.get(self.value);
        let value = value.ok_or_else(|| error!("{} has no number", quote(whole.as_bytes())))?;
        let lossy = |part: Match| String::from_utf8_lossy(part.as_bytes()).trim().to_owned();
        let number = number::parse(&lossy(value))?;
        let attached = self.attached_unit(text, whole, value)?;
        let unit = self.unit.and_then(|group| found.get(group));
        let unit = unit.filter(|unit| unit.start() >= value.end() || unit.end() <= value.start());
        let unit = unit.map(lossy).filter(|unit| !unit.is_empty()).unwrap_or(attached);
        // Kept as it is, `Kops` in one arm would be compared with `Mops` in another.
        if self.metric.unit.is_empty() && !unit.is_empty() && !units::is_known(&unit) {
            return Err(error!(
                "the unit in {} is none that oneknob converts",
                quote(whole.as_bytes());
                help: "declare it as the metric's `unit`"
            ));
        }
        let benchmark = found.name("benchmark").map(lossy);
        out.add(benchmark.as_deref(), Column::new(self.name, &unit), number)
    }

    /// Refuses a capture that is only a piece of the number in the text, as `(\d+)` is of `1,5`.
    /// What the pattern itself matches beside the capture is meant to be there. Returns the unit
    /// that follows with no space, if any.
    fn attached_unit(&self, text: &[u8], whole: Match, value: Match) -> Result<String> {
        static LEADING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)(?:\d[\d.,]*(?:[eE][-+]?)?|\B[-.])$").expect("a fixed pattern")
        });
        static TRAILING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:[.,]?[0-9]|[A-Za-z_µμ/])+").expect("a fixed pattern")
        });
        let before = &text[value.start().saturating_sub(REACH)..value.start()];
        let after = &text[value.end()..text.len().min(value.end() + REACH)];
        let leading = LEADING
            .find(before)
            .filter(|_| {
                whole.start() == value.start() || before.last().is_some_and(u8::is_ascii_digit)
            })
            .map_or(&[][..], |part| part.as_bytes());
        let trailing = TRAILING
            .find(after)
            .filter(|_| whole.end() == value.end() && !after.starts_with(b"/"))
            .map_or(&[][..], |part| part.as_bytes());
        let unit = String::from_utf8_lossy(trailing);
        if leading.is_empty()
            && (unit.is_empty() || units::is_known(&unit) || unit == self.metric.unit)
        {
            return Ok(unit.into_owned());
        }
        Err(error!(
            "it captures {}, which is only a part of {}",
            quote(value.as_bytes()),
            quote([leading, value.as_bytes(), trailing].concat());
            help: "print a plain number, or let the pattern match what stands beside it"
        ))
    }
}
