//! How long a harness runs each benchmark, so that its time is that of a long, warm run.
//!
//! Go, Google Benchmark and Criterion each choose a number of calls from how long the first calls
//! took. A slow first call then becomes most of the sample, or leaves a sample of few calls. So a
//! visit calls each benchmark once in a process of its own, and gives a slow one more time.
//! Benchmarks may share what a first call sets up, and then whichever runs first pays for it. So
//! the first calls are made again for each set of benchmarks that is to share a process.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use oneknob_format::text::{plain, quantity};

use super::{BRIEF, Request};

/// A first call is at most this part of a run, as far as `MOST_STRETCH` allows.
const FIRST_CALL_PARTS: u32 = 40;
/// With the usual time this is a second, which is what Go takes by itself.
const MOST_STRETCH: u32 = 4;
/// Under [`Sharing::AsTold`], where a whole suite pays for one slow call.
const MOST_TOLD_STRETCH: u32 = 16;
pub(crate) const LEAST_CALLS: u32 = 10;
/// A call that takes longer is only made again twice.
const LONG_CALL: Duration = Duration::from_secs(1);
/// Linux takes no argument of over 128 KiB, and a pattern escapes some characters of its names.
const MOST_NAME_BYTES: usize = 40_000;

/// How long the first call of each benchmark took, by the name under which it is reported.
pub type FirstCalls = BTreeMap<String, Duration>;

/// Starts a line on stderr that goes on with the time of a first call in nanoseconds, and the name of
/// a benchmark that must run longer for it.
pub const LENGTHENED: &str = "oneknob: lengthened for a first call of ";

/// The first calls for which any side has lengthened a benchmark, by its name as it is printed.
#[derive(Default)]
pub struct SlowCalls(BTreeMap<String, Vec<Duration>>);

impl SlowCalls {
    fn line(name: &str, call: Duration) -> String {
        format!("{LENGTHENED}{} ns: {}", call.as_nanos(), plain(name))
    }

    pub fn in_lines(lines: &[String]) -> SlowCalls {
        let all = lines.iter().filter_map(|line| {
            let (nanoseconds, name) = line.strip_prefix(LENGTHENED)?.split_once(" ns: ")?;
            Some((name, Duration::from_nanos(nanoseconds.parse().ok()?)))
        });
        let mut calls = SlowCalls::default();
        all.for_each(|(name, call)| calls.0.entry(name.to_owned()).or_default().push(call));
        calls
    }

    fn of(&self, name: &str) -> impl Iterator<Item = Duration> {
        self.0.get(&*plain(name)).into_iter().flatten().copied()
    }
}

/// Which of a program's benchmarks share a process.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sharing {
    /// Those that need the same length.
    #[default]
    ByLength,
    /// All, at the greatest length that any needs.
    All,
    /// All, for no longer than was asked.
    Briefly,
    /// All, at a length that only the [`SlowCalls`] set, and that is therefore the same on every side.
    AsTold,
}

/// Some of a program's benchmarks, which one process times.
#[derive(Debug, PartialEq)]
pub struct Run {
    pub length: Duration,
    /// Empty for all that the visit's own pattern takes.
    pub names: Vec<String>,
}

/// Lengths are `time` doubled so often, so that few processes serve many benchmarks.
fn length(time: Duration, first_call: Duration) -> Duration {
    let calls = if first_call > LONG_CALL { 2 } else { LEAST_CALLS };
    let least = (first_call * FIRST_CALL_PARTS).min(time * MOST_STRETCH).max(first_call * calls);
    let mut length = time;
    while length < least {
        length *= 2;
    }
    length
}

impl Request<'_> {
    /// The runs that time one program's benchmarks. `call_once` makes the first calls of just the
    /// benchmarks that it is given, in a new process.
    pub fn runs(
        &self,
        mut first_calls: FirstCalls,
        mut call_once: impl FnMut(&[String]) -> Result<FirstCalls>,
    ) -> Result<Vec<Run>> {
        let all = first_calls.len();
        first_calls.retain(|name, _| !self.excludes(name));
        self.has_match.set(self.has_match.get() || !first_calls.is_empty());
        first_calls.iter().for_each(|(name, took)| print_first_call(name, *took));
        let mut tried = BTreeSet::from([Vec::new()]);
        loop {
            let deciding = self.deciding_calls(&first_calls, self.sharing != Sharing::AsTold);
            let runs = self.by_length(&deciding, first_calls.len() == all);
            let Some(untried) = runs.iter().find(|run| !tried.contains(&run.names)) else {
                let all = self.deciding_calls(&first_calls, true).into_iter();
                for (name, call) in all.filter(|(_, call)| length(self.time, *call) > self.time) {
                    eprintln!("{}", SlowCalls::line(&name, call));
                }
                return Ok(runs);
            };
            for (name, took) in call_once(&untried.names)? {
                print_first_call(&name, took);
                first_calls.entry(name).and_modify(|longest| *longest = took.max(*longest));
            }
            tried.insert(untried.names.clone());
        }
    }

    /// For each benchmark, the first call that sets its length. It may be one of another side, or of
    /// another benchmark in the same process.
    fn deciding_calls(&self, first_calls: &FirstCalls, counts_own: bool) -> FirstCalls {
        let need = |call: &Duration| (length(self.time, *call), *call);
        let each = first_calls.iter().map(|(name, took)| {
            let calls = self.slow_calls.of(name).chain(counts_own.then_some(*took));
            let slowest = calls.filter(|_| !self.bystanders.contains(name)).max_by_key(need);
            (name.clone(), slowest.unwrap_or_default())
        });
        let mut calls = FirstCalls::from_iter(each);
        if self.sharing != Sharing::ByLength {
            let slowest = calls.values().copied().max_by_key(need).unwrap_or_default();
            calls.values_mut().for_each(|call| *call = slowest);
        }
        calls
    }

    fn length_of(&self, name: &str, deciding_call: Duration) -> Duration {
        let needed = length(self.time, deciding_call);
        match self.sharing {
            _ if self.skipped.contains(name) => BRIEF,
            Sharing::ByLength | Sharing::All => needed,
            Sharing::AsTold => needed.min(self.time * MOST_TOLD_STRETCH),
            Sharing::Briefly => self.time,
        }
    }

    /// `are_all` says that no benchmark of the visit's own pattern is excluded.
    fn by_length(&self, deciding_calls: &FirstCalls, are_all: bool) -> Vec<Run> {
        let mut by_length: BTreeMap<Duration, Vec<&String>> = BTreeMap::new();
        for (name, call) in deciding_calls {
            by_length.entry(self.length_of(name, *call)).or_default().push(name);
        }
        if by_length.len() <= 1 && are_all {
            let length = by_length.into_keys().next().unwrap_or(self.time);
            return vec![Run { length, names: Vec::new() }];
        }
        let mut runs = Vec::new();
        for (length, names) in by_length {
            let longest = names.iter().map(|name| name.len() + 1).max().unwrap_or(1);
            let parts = names.chunks((MOST_NAME_BYTES / longest).max(1));
            runs.extend(
                parts.map(|it| Run { length, names: it.iter().copied().cloned().collect() }),
            );
        }
        runs
    }
}

/// What a visit prints is stored.
fn print_first_call(name: &str, took: Duration) {
    let shown = quantity(took.as_nanos() as f64, "ns");
    println!("oneknob: {shown} for the first call of `{}`", plain(name));
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: Duration = Duration::from_millis(250);

    #[test]
    fn a_slow_first_call_gets_a_longer_run() {
        let length = |first| length(TIME, Duration::from_millis(first)).as_millis();
        assert_eq!(
            [0, 6, 8, 50, 100, 300, 900].map(length),
            [250, 250, 500, 1000, 1000, 4000, 16000]
        );
        assert_eq!(length(1500), 4000);
    }

    #[test]
    fn benchmarks_of_one_length_share_a_process() {
        let runs = |exclude: Option<&str>, calls: &[(&str, u64)]| {
            let exclude = exclude.map(|it| regex::Regex::new(it).unwrap());
            let request = Request { time: TIME, exclude, ..Request::default() };
            let calls =
                calls.iter().map(|(name, ms)| (name.to_string(), Duration::from_millis(*ms)));
            let runs =
                request.runs(calls.collect(), |_| Ok(FirstCalls::new())).unwrap().into_iter();
            Vec::from_iter(runs.map(|run| (run.length.as_millis(), run.names.join(" "))))
        };
        assert_eq!(runs(None, &[]), [(250, String::new())]);
        assert_eq!(runs(None, &[("a", 50), ("b", 60)]), [(1000, String::new())]);
        let mixed = [("a", 1), ("b", 50), ("c", 2)];
        assert_eq!(runs(None, &mixed), [(250, "a c".into()), (1000, "b".into())]);
        assert_eq!(runs(Some("[bc]"), &mixed), [(250, "a".into())]);
        assert_eq!(runs(Some("."), &mixed), []);
    }

    #[test]
    fn a_benchmark_runs_for_as_long_as_it_does_on_any_side() {
        let runs = |sharing, told: &[u64], own| {
            let line = |ms: &u64| SlowCalls::line("a ns: b", Duration::from_millis(*ms));
            let slow_calls = SlowCalls::in_lines(&Vec::from_iter(told.iter().map(line)));
            let request = Request { time: TIME, sharing, slow_calls, ..Request::default() };
            let calls = [("a ns: b", own), ("c", 0)];
            let calls = calls.map(|(name, ms)| (name.to_owned(), Duration::from_millis(ms)));
            let runs = request.runs(calls.into(), |_| Ok(FirstCalls::new())).unwrap().into_iter();
            Vec::from_iter(runs.map(|run| (run.length.as_millis(), run.names.join(" "))))
        };
        let apart = [(250, "c".into()), (1000, "a ns: b".into())];
        assert_eq!(runs(Sharing::ByLength, &[50, 8], 0), apart);
        for (sharing, told, own, length) in [
            (Sharing::All, &[50, 8][..], 0, 1000),
            (Sharing::All, &[1500], 900, 16000),
            (Sharing::Briefly, &[50], 50, 250),
            (Sharing::AsTold, &[], 50, 250),
            (Sharing::AsTold, &[8], 50, 500),
            (Sharing::AsTold, &[900], 0, 4000),
        ] {
            assert_eq!(runs(sharing, told, own), [(length, String::new())]);
        }
    }

    #[test]
    fn a_bystander_lengthens_no_process() {
        let bystanders = ["slow".to_owned()].into();
        let request =
            Request { time: TIME, sharing: Sharing::All, bystanders, ..Request::default() };
        let calls = [("slow", 300), ("timed", 8)];
        let calls = calls.map(|(name, ms)| (name.to_owned(), Duration::from_millis(ms)));
        let runs = request.runs(calls.into(), |_| Ok(FirstCalls::new())).unwrap();
        assert_eq!(runs, [Run { length: 2 * TIME, names: Vec::new() }]);
    }

    #[test]
    fn a_shared_setup_lengthens_whichever_benchmark_would_pay_for_it() {
        // `a` and `c` load the same table, and `b` does not.
        let call_once = |names: &[String]| {
            let payer = names.iter().find(|name| *name != "b");
            let took = |name| Duration::from_millis(if Some(name) == payer { 400 } else { 0 });
            Ok(names.iter().map(|name| (name.clone(), took(name))).collect())
        };
        let request = Request { time: TIME, exclude: None, ..Request::default() };
        let runs = request.runs(call_once(&["a", "b", "c"].map(String::from)).unwrap(), call_once);
        let runs =
            runs.unwrap().into_iter().map(|run| (run.length.as_millis(), run.names.join(" ")));
        assert_eq!(Vec::from_iter(runs), [(250, "b".into()), (4000, "a c".into())]);
    }
}
