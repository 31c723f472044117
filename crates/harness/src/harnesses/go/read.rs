//! The text that `go test -bench` prints.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use oneknob_format::error::{error, fail};
use oneknob_format::records::Better;
use oneknob_format::text::quote;

use crate::readings::collect::{Collector, Column};
use crate::readings::log::{Log, fixed};
use crate::readings::{Result, number, shared_name};

const PRINTS: &str = "a benchmark must not print to stdout; use b.Log";

/// A pipe or a later command may hide the exit code that tells of these.
pub fn check_failures(log: &Log) -> Result<()> {
    let Some(line) = log.find(fixed!(r"^(?:panic: |fatal error: |FAIL\s).*")) else {
        return Ok(());
    };
    fail!("go test failed: {}", quote(log.find(fixed!(r"--- FAIL.*")).unwrap_or(line)))
}

pub fn read(files: &[PathBuf], out: &mut Collector) -> Result<()> {
    let mut runs = Runs::default();
    files.iter().try_for_each(|file| parse(&out.text_of(file)?, &mut runs, out))
}

fn parse(text: &str, runs: &mut Runs, out: &mut Collector) -> Result<()> {
    let (mut package, mut logging) = ("", false);
    for line in text.lines() {
        if line.starts_with("oneknob: ") {
            continue;
        }
        if line.contains("--- FAIL") || line == "FAIL" || line.starts_with("FAIL\t") {
            fail!("go test failed: {}", quote(line));
        }
        // What b.Log writes may look like anything, and its later lines are indented further.
        logging = fixed!(r"^ +\S+\.go:[0-9]+: ").is_match(line)
            || logging && line.starts_with("        ");
        if logging {
            continue;
        } else if let Some((_, name)) = line.split_once("--- SKIP") {
            let name = name.trim_start_matches([':', ' ']);
            if is_benchmark(name) {
                out.leave_out(&format!("{}: skipped", quote(name)));
            }
            continue;
        }
        let fields: Vec<_> = line.split_whitespace().collect();
        match fields[..] {
            _ if line.starts_with(char::is_whitespace) => {}
            ["pkg:", ref rest @ ..] => package = rest.first().unwrap_or(&""),
            ["Unit", unit, ref keys @ ..] => metadata(unit, keys, out),
            // With -v, each name also stands alone.
            [name] if is_benchmark(name) && !(out.strict && line.contains('\t')) => continue,
            [name, ref figures @ ..] if is_benchmark(name) || out.strict && is_nameless(line) => {
                // A `-8` for GOMAXPROCS stays: it cannot be told from the end of `size-1024`.
                let key =
                    if package.is_empty() { name.into() } else { format!("{package}.{name}") };
                let place = || format!("in {}: ", quote(line));
                result(&key, figures, out).map_err(|problem| problem.after(place()))?;
                runs.note(key, package.is_empty())?;
                continue;
            }
            _ => {}
        }
        if !out.strict {
            continue;
        }
        // The first benchmark runs once before `goos:`, so what it prints may stand in front.
        if fixed!(r"goos: \w+\s*$").is_match(line) {
            runs.begin()?;
            package = "";
        } else if line.trim_end().ends_with("PASS") {
            runs.end()?;
        } else if has_figures(line) {
            fail!("{} holds a result, and does not start with its name", quote(line); help: "{PRINTS}");
        } else if line.starts_with("panic: ") || line.starts_with("fatal error: ") {
            fail!("go test failed: {}", quote(line));
        }
    }
    runs.check_ended()
}

fn is_benchmark(name: &str) -> bool {
    let rest = name.strip_prefix("Benchmark");
    rest.is_some_and(|rest| rest.starts_with(|c: char| !c.is_lowercase() && c != ':'))
}

/// The result of a function called just `Benchmark`, as against the head of a table.
fn is_nameless(line: &str) -> bool {
    fixed!(r"^Benchmark\s+[0-9]+\s").is_match(line)
}

/// A name with figures, or figures as Go lays them out, after iterations padded to eight places.
fn has_figures(line: &str) -> bool {
    fixed!(r"Benchmark\S*\s+[0-9]+\s+[-0-9.]+\s+\S|[ 0-9]{7}[0-9]\t *[-0-9.]+ \S|\t *[0-9.]+ ns/op")
        .is_match(line)
}

/// The runs of test binaries, each from its `goos:` to its `PASS`. A script's bare lines are in none.
#[derive(Default)]
struct Runs {
    count: usize,
    open: bool,
    /// How many results each benchmark has in the open run.
    repeats: BTreeMap<String, usize>,
    last: String,
    /// The run of each benchmark that has no package to tell it from another binary's.
    homes: HashMap<String, usize>,
}

impl Runs {
    const RENAME: &str = "rename one; a package and its `_test` package share their names";

    fn begin(&mut self) -> Result<()> {
        self.check_ended()?;
        (self.count, self.open, self.last) = (self.count + 1, true, String::new());
        Ok(())
    }

    fn note(&mut self, key: String, has_no_package: bool) -> Result<()> {
        if !self.open {
            return Ok(());
        }
        if has_no_package && *self.homes.entry(key.clone()).or_insert(self.count) != self.count {
            let help =
                "test packages and not files, so that `pkg:` tells them apart; repeat with -count";
            return Err(shared_name(&key, help));
        }
        // The repetitions of -count follow one another.
        if key != self.last && self.repeats.contains_key(&key) {
            return Err(shared_name(&key, Self::RENAME));
        }
        *self.repeats.entry(key.clone()).or_default() += 1;
        self.last = key;
        Ok(())
    }

    /// -count repeats every benchmark equally often, so a name with more results is that of two.
    fn end(&mut self) -> Result<()> {
        self.open = false;
        let repeats = std::mem::take(&mut self.repeats);
        let least = repeats.values().min();
        match repeats.iter().find(|(_, times)| Some(*times) > least) {
            Some((key, _)) => Err(shared_name(key, Self::RENAME)),
            None => Ok(()),
        }
    }

    fn check_ended(&self) -> Result<()> {
        if !self.open {
            return Ok(());
        }
        let after = (!self.last.is_empty()).then(|| format!(" after {}", quote(&self.last)));
        Err(error!(
            "go test ended early{}: it printed `goos:`, and no closing `PASS`",
            after.unwrap_or_default();
            help: "look for a benchmark that exits or crashes, and do not filter the output"
        ))
    }
}

fn column(unit: &str) -> Column<'_> {
    match unit {
        "ns/op" | "sec/op" => Column::time(unit),
        _ => Column { keep_unit: !unit.ends_with("/op"), main: false, ..Column::new(unit, unit) },
    }
}

/// `Unit MB/s better=higher`
fn metadata(unit: &str, keys: &[&str], out: &mut Collector) {
    for key in keys {
        match *key {
            "better=higher" => out.state_direction(column(unit).metric, Better::Higher),
            "better=lower" => out.state_direction(column(unit).metric, Better::Lower),
            _ => {}
        }
    }
}

/// What follows a name: the iterations, then pairs of a value and its unit.
fn result(key: &str, figures: &[&str], out: &mut Collector) -> Result<()> {
    let Some((iterations, values)) = figures.split_first() else {
        fail!("the name has no result"; help: "{PRINTS}");
    };
    if iterations.parse::<u64>().is_err() {
        fail!("{} is not a count of iterations", quote(iterations); help: "{PRINTS}");
    }
    let is_number = |text: &&str| out.strict && number::parse(text).is_ok();
    if values.is_empty() || values.len() % 2 != 0 || values[1..].iter().step_by(2).any(is_number) {
        fail!("each value needs a unit"; help: "{PRINTS}");
    }
    for pair in values.chunks(2) {
        if pair[1] == "MB/s" {
            out.state_direction(pair[1], Better::Higher);
        }
        out.report(Some(key), column(pair[1]), number::parse(pair[0])?)?;
    }
    Ok(())
}
