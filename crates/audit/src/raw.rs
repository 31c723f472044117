//! The samples of a command's visit, from what it reported: its stored files, stdout and stderr.
//!
//! They are read with the run's own readers, as they were under the cohort's rules. Reading a
//! harness's format is no arithmetic, and a second reader would only be a worse one.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use oneknob_format::cohort::{output_path, visit_log_path};
use oneknob_format::records::{
    Blob, Case, Format, Kind, MetricOrigin, Plan, Setup, Stage, Subject, Visit, VisitStatus,
};
use oneknob_harness::harnesses::parser;
use oneknob_harness::readings::{self, Readings, Stored};

use super::arithmetic::{agree, all_agree};
use super::contents::Contents;
use super::evidence::Evidence;
use super::findings::{Checked, demand, wrong};
use super::store::blob_of;

/// What one run of the command left.
#[derive(Clone, PartialEq)]
struct Run {
    raw: Vec<Blob>,
    stdout: Blob,
    stderr: Blob,
}

/// Many a command reports the same again and again.
const MOST_REMEMBERED: usize = 16;

pub struct Rereader<'a> {
    plan: &'a Plan,
    rules: u32,
    has_patterns: bool,
    empty: Blob,
    recent: Vec<(Run, Rc<Readings>)>,
}

impl<'a> Rereader<'a> {
    pub fn new(Evidence { plan, results, .. }: &'a Evidence) -> Self {
        let has_patterns = plan.metrics.values().any(|it| is_pattern(&it.from));
        Rereader {
            plan,
            rules: results.rules,
            has_patterns,
            empty: blob_of(b""),
            recent: Vec::new(),
        }
    }

    /// Returns how many samples it read again.
    pub fn check(&mut self, contents: &Contents, case: &Case, visit: &Visit) -> Checked<usize> {
        let setups = match visit.stage {
            Stage::AsBuilt => &case.as_built,
            _ => case.setups_in(visit.replica),
        };
        let setup = setups.iter().find(|setup| setup.arm == visit.arm);
        let Some(setup) = setup.filter(|_| visit.status == VisitStatus::Ok) else { return Ok(0) };
        let Subject::Program(_) = &setup.subject else { return Ok(0) };
        let has_wall = self.plan.measure.kind == Kind::Process;
        if let Some(wall) = visit.samples_of(None, "wall").filter(|_| has_wall) {
            let (sum, elapsed) = (wall.iter().sum::<f64>(), visit.elapsed_ns as f64);
            let fits = agree(sum, elapsed) || sum < elapsed && !runs_alone(setup);
            demand!(fits, Reading => "its samples of wall do not fit the time that it took");
        }
        self.check_reported(contents, visit)
    }

    fn check_reported(&mut self, contents: &Contents, visit: &Visit) -> Checked<usize> {
        let (runs, is_whole) = self.runs(visit);
        let read = runs.into_iter().map(|run| self.read(run, contents));
        let read: Vec<Rc<Readings>> = read.collect::<Checked<_>>()?;
        let mut series: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for readings in &read {
            let named = readings.benchmarks.iter().map(|(name, it)| (Some(name.as_str()), it));
            for (benchmark, samples) in [(None, &readings.samples)].into_iter().chain(named) {
                for (metric, values) in samples {
                    series.entry((benchmark, metric.as_str())).or_default().extend(values);
                }
            }
        }
        check_counters(&read, visit, is_whole.files)?;
        if visit.stage == Stage::Verify {
            let units: BTreeMap<_, _> = read.iter().flat_map(|it| &it.units).collect();
            let told = units.into_iter().eq(&visit.units);
            demand!(told, Reading => "its units are not those that the command reported");
        }

        let mut count = 0;
        for (benchmark, metric, recorded) in visit.series() {
            let from = self.plan.metrics.get(metric).map(|metric| &metric.from);
            let is_ours = matches!(
                from,
                Some(MetricOrigin::BuiltIn | MetricOrigin::SizeOf(_) | MetricOrigin::SizeOfFile)
            );
            if is_ours && benchmark.is_none() {
                continue;
            }
            let reported = series.remove(&(benchmark, metric)).unwrap_or_default();
            let in_order =
                if from.is_some_and(is_pattern) { is_whole.text } else { is_whole.files };
            let follows = match in_order {
                // The samples of a counter depend on the round trips of all runs together.
                _ if visit.readings.contains_key(metric) => !reported.is_empty(),
                true => all_agree(recorded, reported),
                false => all_agree(&distinct(recorded.to_vec()), distinct(reported)),
            };
            demand!(follows, Reading => "its samples of {metric} are not those that the command reported");
            count += recorded.len();
        }
        match series.into_keys().next() {
            Some((_, metric)) => Err(wrong!(Reading => "it lacks reported samples of {metric}")),
            None => Ok(count),
        }
    }

    /// Equal stdouts and stderrs are stored once for a visit, so where it ran its command several
    /// times, these may be only the distinct runs.
    fn runs(&self, visit: &Visit) -> (Vec<Run>, Whole) {
        let (times, format) = (self.plan.replay.samples.max(1) as usize, self.plan.measure.format);
        let in_files = !visit.raw.is_empty();
        let in_stdout = !in_files && self.plan.measure.kind == Kind::Reported;
        let in_text = self.has_patterns && !(in_files && format == Format::Regex);
        let outputs = [&visit.outputs].into_iter().chain(&visit.other_outputs);
        let stdouts = outputs.filter_map(|outputs| outputs.get("stdout").copied());
        let stdouts = Vec::from_iter(stdouts.filter(|_| in_stdout || in_text));
        let stderrs = if in_text { &visit.logs[..] } else { &[] };
        let each = if visit.raw.len().is_multiple_of(times) { visit.raw.len() / times } else { 1 };
        let files: Vec<&[Blob]> = visit.raw.chunks(each.max(1)).collect();

        fn nth<T: Copy>(all: &[T], index: usize) -> Option<T> {
            all.get(index).or(all.last()).copied()
        }
        let count = files.len().max(stdouts.len()).max(stderrs.len());
        let run = |index| Run {
            raw: nth(&files, index).unwrap_or_default().to_vec(),
            stdout: nth(&stdouts, index).unwrap_or(self.empty),
            stderr: nth(stderrs, index).unwrap_or(self.empty),
        };
        let is_whole = |stored: usize| times == 1 || stored == times;
        let whole = Whole {
            files: is_whole(if in_files { files.len() } else { stdouts.len() }),
            text: match in_text {
                true => is_whole(stdouts.len()) && (stderrs.is_empty() || is_whole(stderrs.len())),
                false => is_whole(files.len()),
            },
        };
        ((0..count).map(run).collect(), whole)
    }

    fn read(&mut self, run: Run, contents: &Contents) -> Checked<Rc<Readings>> {
        if let Some((_, known)) = self.recent.iter().find(|it| it.0 == run) {
            return Ok(known.clone());
        }
        let place = |path: fn(_) -> String, blob| contents.place_of(contents.stored(path, blob)?);
        let raw = run.raw.iter().map(|blob| place(output_path, *blob));
        let read = readings::reread(&Stored {
            parser: parser(self.plan.measure.format),
            metrics: &self.plan.metrics,
            raw: &raw.collect::<Checked<Vec<_>>>()?,
            stdout: &place(output_path, run.stdout)?,
            stderr: &place(visit_log_path, run.stderr)?,
            rules: self.rules,
        });
        let unreadable =
            |why| wrong!(Reading => "what its command reported gives no samples: {why}");
        let read = Rc::new(read.map_err(unreadable)?);
        if self.recent.len() == MOST_REMEMBERED {
            self.recent.remove(0);
        }
        self.recent.push((run, read.clone()));
        Ok(read)
    }
}

/// Whether every run is there in its order, for a harness's samples and for those of patterns.
#[derive(Clone, Copy)]
struct Whole {
    files: bool,
    text: bool,
}

/// Whether a visit's time is that of its command and no more.
fn runs_alone(setup: &Setup) -> bool {
    setup.service.is_none()
        && matches!(&setup.subject, Subject::Program(it) if it.prepare.is_none() && it.conclude.is_none())
}

/// Whether a visit has a sample that is held to its very value here.
pub fn has_witness(plan: &Plan, setup: &Setup, visit: &Visit) -> bool {
    let has_witness = |(_, metric, values): (_, &str, &[f64])| match plan
        .metrics
        .get(metric)
        .map(|it| &it.from)
    {
        Some(MetricOrigin::BuiltIn) => metric == "wall" && runs_alone(setup),
        Some(MetricOrigin::SizeOf(_) | MetricOrigin::SizeOfFile) => false,
        _ => !values.is_empty(),
    };
    matches!(setup.subject, Subject::Program(_)) && visit.series().any(has_witness)
}

fn is_pattern(origin: &MetricOrigin) -> bool {
    matches!(origin, MetricOrigin::Pattern(_))
}

fn distinct(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.dedup_by(|a, b| agree(*a, *b));
    values
}

/// The visit's raw readings of counters, from which its samples are known to follow.
fn check_counters(read: &[Rc<Readings>], visit: &Visit, is_whole: bool) -> Checked {
    fn fits<'a, T: PartialEq>(
        recorded: &'a [T],
        reported: impl Iterator<Item = &'a T>,
        is_whole: bool,
    ) -> bool {
        // Otherwise the last run may have been read more than once.
        reported.take(if is_whole { usize::MAX } else { recorded.len() }).eq(recorded)
    }
    let trips = read.iter().flat_map(|readings| &readings.round_trips);
    let trips_fit = fits(&visit.round_trips, trips, is_whole);
    demand!(trips_fit, Reading => "its round trips are not those that the command reported");
    let names = visit.readings.keys().chain(read.iter().flat_map(|it| it.pairs.keys()));
    for name in BTreeSet::from_iter(names) {
        let recorded = visit.readings.get(name).filter(|it| !it.is_empty());
        let reported = read.iter().filter_map(|readings| readings.pairs.get(name)).flatten();
        let fit = recorded.is_some_and(|recorded| fits(recorded, reported, is_whole));
        demand!(fit, Reading => "its raw readings of {name} are not those that the command reported");
    }
    Ok(())
}
