//! What Rust's built-in harness prints for `#[bench]`: a median for each benchmark, and no samples.
//!
//! `test sum large ... bench:       1,234.50 ns/iter (+/- 12.25) = 800 MB/s`

use std::collections::HashMap;
use std::path::PathBuf;

use oneknob_format::error::fail;
use oneknob_format::records::Better;
use oneknob_format::text::quote;

use crate::readings::collect::{Collector, Column};
use crate::readings::log::{Log, fixed};
use crate::readings::{Result, number, shared_name};

const PRINTS: &str = "a benchmark must not print to stdout; leave out --nocapture";

pub fn read(files: &[PathBuf], log: &Log, out: &mut Collector) -> Result<()> {
    files.iter().try_for_each(|file| parse(&out.text_of(file)?, out))?;
    match log.rust_failure() {
        Some(line) => fail!("a benchmark failed: {}", quote(line)),
        None => Ok(()),
    }
}

fn parse(text: &str, out: &mut Collector) -> Result<()> {
    let (mut seen, mut run) = (HashMap::new(), Run::default());
    for line in text.lines() {
        let own = if out.strict { without_progress(line) } else { line };
        let found = own.strip_prefix("test ").and_then(|rest| rest.rsplit_once(" ... bench:"));
        let Some((name, figures)) = found else {
            if out.strict {
                run.follow(line)?;
            }
            continue;
        };
        let name = name.trim();
        if out.strict && out.has(name) {
            let help = "rename one, or give each binary a case of its own, as with `cargo bench --bench NAME`";
            return Err(shared_name(name, help));
        }
        // The first rules numbered such benchmarks, and so paired them by position.
        let key = match *seen.entry(name).and_modify(|times| *times += 1).or_insert(1) {
            1 => name.to_owned(),
            times => format!("{name} #{times}"),
        };
        let place = || format!("in {}: ", quote(line));
        result(&key, figures, out).map_err(|problem| problem.after(place()))?;
        run.results += 1;
        run.last = name;
    }
    run.check_ended()
}

/// With --quiet, each test that is passed or ignored puts a mark in front of the next result. On one
/// thread, an ignored benchmark puts its name there too.
fn without_progress(line: &str) -> &str {
    let marks = fixed!(r"^(?:test .*? \.\.\. [.i]|[.i])+test ").find(line);
    &line[marks.map_or(0, |marks| marks.end() - "test ".len())..]
}

/// The run of one binary, from `running N tests` to `test result:`. A script's bare lines are in none.
#[derive(Default)]
struct Run<'a> {
    announced: Option<&'a str>,
    results: usize,
    last: &'a str,
}

impl<'a> Run<'a> {
    /// Takes a line that is no result.
    fn follow(&mut self, line: &'a str) -> Result<()> {
        let failed = fixed!(
            r"^test .*(?:\.\.\. FAILED|result: FAILED)| --- FAILED$|Criterion\.rs ERROR: At least"
        );
        if failed.is_match(line) {
            fail!("a benchmark failed: {}", quote(line));
        } else if fixed!(r"bench: +[0-9][0-9,.]* \S+/iter").is_match(line) {
            fail!("{} holds a result, and does not start with its name", quote(line); help: "{PRINTS}");
        } else if fixed!(r"^running [0-9]+ (?:tests?|benchmarks?)\b").is_match(line) {
            self.check_ended()?;
            *self = Run { announced: Some(line), ..Run::default() };
        } else if line.starts_with("test result: ") && self.announced.take().is_some() {
            let measured = fixed!(r"([0-9]+) measured").captures(line);
            if measured.is_some_and(|measured| measured[1] != self.results.to_string()) {
                fail!(
                    "{} does not fit the results above it, which number {}", quote(line), self.results;
                    help: "{PRINTS}, and do not filter the output"
                );
            }
        } else if self.announced.is_none() && fixed!(r"^test .* \.\.\. *$").is_match(line) {
            fail!("{} has no result", quote(line); help: "look for a benchmark that exits or prints");
        }
        Ok(())
    }

    fn check_ended(&self) -> Result<()> {
        let Some(announced) = self.announced else { return Ok(()) };
        let after = (!self.last.is_empty()).then(|| format!(" after {}", quote(self.last)));
        fail!(
            "the benchmarks ended early{}: {} has no closing `test result:`",
            after.unwrap_or_default(),
            quote(announced);
            help: "look for a benchmark that exits or crashes, and do not filter the output"
        )
    }
}

fn result(key: &str, figures: &str, out: &mut Collector) -> Result<()> {
    let fields: Vec<_> = figures.split_whitespace().collect();
    let [time, unit, rest @ ..] = &fields[..] else { fail!("it has no time") };
    if !oneknob_format::units::is_time(unit) {
        fail!("{} is not a unit of time", quote(unit));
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
    let value = value.filter(|_| regular && !fraction.contains(','));
    value.ok_or_else(|| number::malformed(text))
}
