//! Running a base's command under the tracer, once for each of its benchmarks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use oneknob_format::records::{self, Format, Invocation, Text, Traced};
use oneknob_harness::drive::LONG_TRACE;
use oneknob_harness::harnesses::parser;
use oneknob_harness::readings::{self, Inputs, Started};

use super::Trees;
use super::linked::Code;
use super::log::Log;
use crate::measure::PURPOSE;
use crate::sys::tracer;

/// With fewer system calls than this in its loop, a benchmark runs at its own speed under the tracer.
const MANY_SYSTEM_CALLS: u64 = 100;
/// How often a long trace is made before it counts as too slow.
const TRIES: u32 = 4;

/// The measured command, as a visit would run it.
pub struct Measured {
    pub words: Vec<String>,
    pub format: Format,
    /// It is `oneknob harness run`, and so can be asked for one benchmark at a time.
    pub runs_each_alone: bool,
    /// Empty for all.
    pub benchmarks: Vec<String>,
    pub exit_codes: Vec<i32>,
    pub timeout: Option<Duration>,
}

pub struct Tracing<'a> {
    pub measured: &'a Measured,
    pub trees: &'a Trees,
    /// By path, as the record has it.
    pub code: &'a BTreeMap<String, Code>,
}

/// One run of the command.
struct Run {
    traced: Traced,
    system_calls: u64,
    calls_with_paths: u64,
    /// The mean time that it reported for each benchmark. What names no benchmark is under "".
    times: BTreeMap<String, f64>,
    benchmarks: Vec<String>,
}

impl Tracing<'_> {
    pub fn all(&self) -> Vec<Traced> {
        let Measured { runs_each_alone, benchmarks, .. } = self.measured;
        if !runs_each_alone {
            return vec![self.twice(None)];
        }
        let Run { traced: together, benchmarks, .. } = match self.run(benchmarks, "trace") {
            Ok(run) => run,
            Err(error) => return vec![doubted(None, &error)],
        };
        let mut all = Vec::from_iter(benchmarks.into_iter().map(|name| self.twice(Some(name))));
        // One benchmark may lead a later one down another path, as by warming a cache. Nothing tells
        // which one took it, so it counts for all.
        let unclaimed = all.iter().fold(together, without);
        all.iter_mut().for_each(|traced| add(traced, &unclaimed));
        all
    }

    /// One run is as long as a visit, and the other longer, to meet what happens only now and then.
    fn twice(&self, benchmark: Option<String>) -> Traced {
        let open = benchmark.clone().map_or(self.measured.benchmarks.clone(), |name| vec![name]);
        let run = |purpose| {
            let run = self.run(&open, purpose)?;
            ensure!(
                benchmark.iter().all(|name| run.benchmarks.contains(name)),
                "it does not run alone"
            );
            Ok(run)
        };
        let both = || {
            let short = run("trace")?;
            // A busy host may have slowed one trace, and hardly slows them all.
            for _ in 0..TRIES {
                let long = run("long trace")?;
                if !self.is_slowed(&short, &long, &open)? {
                    return Ok((short.traced, long.traced));
                }
            }
            bail!("the tracer slows it so much that a trace may make fewer calls than a visit")
        };
        let (mut both, other) = match both() {
            Ok(runs) => runs,
            Err(error) => return doubted(benchmark, &error),
        };
        let [short, long] = [&both, &other].map(|traced| self.own_functions(traced));
        let unsteady = short.symmetric_difference(&long).next();
        let unsteady = unsteady
            .and_then(|(path, place)| self.code[*path].file.functions.keys().nth(*place as usize));
        both.doubt =
            both.doubt.or(unsteady.map(|name| format!("only one of two runs entered `{name}`")));
        add(&mut both, &other);
        Traced { benchmark, doubt: both.doubt.or(other.doubt), ..both }
    }

    /// A harness ends a run by the clock, and each system call takes far longer under the tracer.
    fn is_slowed(&self, short: &Run, long: &Run, open: &[String]) -> Result<bool> {
        let is_paced = self.measured.runs_each_alone;
        // The watch on this step slows such calls with no tracer too, so a plain run would not tell.
        if is_paced && long.calls_with_paths > short.calls_with_paths + MANY_SYSTEM_CALLS {
            return Ok(true);
        }
        let at_start = if is_paced { short.system_calls } else { 0 };
        if long.system_calls <= at_start + MANY_SYSTEM_CALLS || long.times.is_empty() {
            return Ok(false);
        }
        let plain = self.run(open, "measure")?.times;
        let most = |name| plain.get(name).map_or(f64::MAX, |it| it * f64::from(LONG_TRACE));
        Ok(long.times.iter().any(|(name, time)| *time > most(name)))
    }

    /// A runtime's own functions, such as those of Go's collector, differ between any two runs.
    fn own_functions<'t>(&self, traced: &'t Traced) -> BTreeSet<(&'t str, u32)> {
        let entered = traced.entered.iter().flat_map(|(path, places)| {
            places.intersection(&self.code[path].file.own).map(move |place| (&**path, *place))
        });
        entered.collect()
    }

    /// The tracer follows it if that is its `purpose`.
    fn run(&self, open: &[String], purpose: &str) -> Result<Run> {
        let (Measured { words, format, .. }, dir) = (self.measured, tempfile::tempdir()?);
        let [list, reported, stdout, stderr, tmp] =
            ["open", "readings", "stdout", "stderr", "tmp"].map(|name| dir.path().join(name));
        fs::write(&list, String::from_iter(open.iter().flat_map(|name| [name, "\n"])))?;
        fs::create_dir(&tmp)?;
        let run = Invocation::Argv(words.iter().map(|word| Text::literal(word)).collect());
        let planned = records::Command { run, cwd: None, env: BTreeMap::new(), timeout_ns: None };
        let steering = parser(*format).steering(&planned, &reported).into_iter();
        let mut command = Command::new(words.first().context("it has no command")?);
        command
            .args(&words[1..])
            .envs(steering.filter(|(name, _)| std::env::var_os(name).is_none()));
        command.envs([("ONEKNOB_OPEN", &list), ("ONEKNOB_READINGS", &reported), ("TMPDIR", &tmp)]);
        command.envs([
            (PURPOSE, purpose),
            ("ONEKNOB_STAGE", "verify"),
            ("ONEKNOB_ROUND", "0"),
            ("ONEKNOB_PAD", ""),
        ]);
        command.env_remove(super::RESULT_VARIABLE).stdin(Stdio::null());
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let mut log = Log::new(self.trees, self.code);
        let ending = match purpose.ends_with("trace") {
            true => tracer::follow(&mut command, self.measured.timeout, &mut log)?,
            false => command.status()?,
        };
        let has_passed = ending.code().is_some_and(|code| self.measured.exit_codes.contains(&code));
        ensure!(has_passed, "a run to see what it executes ended with {ending}");
        let readings = readings::read(&Inputs {
            parser: parser(*format),
            metrics: &BTreeMap::new(),
            readings_file: &reported,
            declared: None,
            cwd: dir.path(),
            stdout: &stdout,
            stderr: &stderr,
            started: &Started::default(),
        });
        let readings = readings.ok().or((!self.measured.runs_each_alone).then(Default::default));
        let readings = readings.context("under the tracer it reported no benchmark")?;
        let all = readings
            .benchmarks
            .iter()
            .map(|(name, it)| (&**name, it))
            .chain([("", &readings.samples)]);
        let times = all.filter_map(|(name, samples)| {
            let times = samples.get("time")?;
            Some((name.to_owned(), times.iter().sum::<f64>() / times.len() as f64))
        });
        let (times, system_calls, calls_with_paths) =
            (times.collect(), log.system_calls, log.calls_with_paths);
        Ok(Run {
            traced: log.finish(),
            system_calls,
            calls_with_paths,
            times,
            benchmarks: readings.benchmarks.into_keys().collect(),
        })
    }
}

fn add(traced: &mut Traced, more: &Traced) {
    for (path, entered) in &more.entered {
        traced.entered.entry(path.clone()).or_default().extend(entered);
    }
    traced.read.extend(more.read.iter().cloned());
    traced.tested.extend(more.tested.iter().cloned());
    traced.listed.extend(more.listed.iter().cloned());
}

/// What `traced` used, and `other` did not.
fn without(mut traced: Traced, other: &Traced) -> Traced {
    traced.entered.retain(|path, entered| {
        let Some(others) = other.entered.get(path) else { return true };
        *entered = &*entered - others;
        !entered.is_empty()
    });
    traced.read = &traced.read - &other.read;
    traced.tested = &traced.tested - &other.tested;
    traced.listed = &traced.listed - &other.listed;
    traced
}

fn doubted(benchmark: Option<String>, error: &anyhow::Error) -> Traced {
    Traced { benchmark, doubt: Some(format!("{error:#}")), ..Traced::default() }
}
