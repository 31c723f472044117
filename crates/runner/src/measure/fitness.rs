//! Whether a command can be timed in slices. Every study of commands finds that out, so that its
//! report can advise them; one that uses them fails if it cannot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use oneknob_format::error::error;
use oneknob_format::records::{Command, Kind, MetricOrigin, Setup, Subject, Visit, VisitStatus};
use oneknob_format::text::quantity;

use crate::exec::Failed;
use crate::exec::command_runner::Trouble;
use crate::exec::study::Study;
use crate::sys::launcher::{Cause, Exit};
use crate::sys::memory;

/// A wait is charged only roughly in slices, so a command may wait for no more than this share of its time.
const MOST_WAITING: f64 = 0.01;
/// The host may upset a run or two, so a command is refused only for what so many sliced runs show.
const LEAST_RUNS: u32 = 3;
/// The share of a charge that may be in doubt.
const MOST_DOUBT: f64 = 0.1;
/// On a busy machine the overlap of threads is a guess, whose errors cancel only between arms that
/// overlap alike. So after this many runs, the guessed share of one arm's time may be no more than
/// twice that of another, plus `GUESS_LEEWAY`.
const RUNS_FOR_GUESSES: u32 = 6;
const GUESS_LEEWAY: f64 = 0.08;

/// How often a warm-up visit that speaks against slices is made again.
pub const RETRIES: usize = 2;

const GPUS: [&str; 4] = ["/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/dxg"];

pub struct Fitness<'a> {
    study: &'a Study,
    /// Those of the arms before this one, in the first verify round of a case.
    footprints: Vec<Footprint<'a>>,
    /// The memory of the arms so far, in a round of the warm-up.
    memory: Vec<u64>,
    /// By case and arm.
    sliced: HashMap<String, BTreeMap<String, Sliced>>,
}

/// All the sliced runs of one command. It may wait in some of them only, or only for another arm.
#[derive(Default)]
struct Sliced {
    runs: u32,
    wall_ns: u64,
    guessed_ns: u64,
    waited: Tally,
    doubtful: Tally,
}

impl Sliced {
    fn overlaps_more_than(&self, other: &Sliced) -> bool {
        let guessed = |it: &Sliced| it.guessed_ns as f64 / it.wall_ns as f64;
        self.runs.min(other.runs) >= RUNS_FOR_GUESSES
            && guessed(self) > 2.0 * guessed(other) + GUESS_LEEWAY
    }
}

#[derive(Default)]
struct Tally {
    ns: u64,
    /// Those that added to it.
    runs: u32,
}

impl Tally {
    /// Returns its share of `whole_ns`, once enough runs have added to it and this one has too.
    fn add(&mut self, ns: u64, whole_ns: u64) -> f64 {
        (self.ns, self.runs) = (self.ns + ns, self.runs + u32::from(ns > 0));
        if ns > 0 && self.runs >= LEAST_RUNS { self.ns as f64 / whole_ns as f64 } else { 0.0 }
    }
}

struct Footprint<'a> {
    arm: &'a str,
    prepare: Option<&'a Command>,
    /// As they were asked for.
    read: Vec<PathBuf>,
    /// With their links resolved, and without those that each arm has for itself.
    written: BTreeSet<PathBuf>,
}

impl<'a> Fitness<'a> {
    pub fn of(study: &'a Study) -> Option<Fitness<'a>> {
        let (footprints, sliced) = Default::default();
        (study.plan.measure.kind == Kind::Process).then_some(Fitness {
            study,
            footprints,
            memory: Vec::new(),
            sliced,
        })
    }

    fn rule_out(&self, visit: &mut Visit, why: Option<String>) {
        let why = why.map(|why| self.study.surroundings.impersonal(&why));
        visit.not_for_slices = visit.not_for_slices.take().or(why);
    }

    pub fn see_unwatched(&self, visit: &mut Visit) {
        let why = "could not be watched for the files that it writes, which needs Linux and no setuid program";
        self.rule_out(visit, Some(why.to_owned()));
    }

    /// Takes what an arm's first verify visit has read, tested for and written.
    pub fn see_first(
        &mut self,
        setup: &'a Setup,
        read: [&BTreeSet<PathBuf>; 2],
        written: &BTreeSet<PathBuf>,
        visit: &mut Visit,
    ) {
        let Subject::Program(program) = &setup.subject else { return };
        self.footprints.truncate(visit.position as usize);
        let is_gpu = |path: &&PathBuf| GPUS.iter().any(|it| path.to_string_lossy().starts_with(it));
        let gpu = written.iter().filter(is_gpu).find(|device| device.exists());
        let gpu = gpu.map(|device| format!("uses a GPU, through {}", device.display()));
        let shared = written.iter().filter(|path| !is_device(path)).flat_map(|path| places(path));
        let own = Footprint {
            arm: &setup.arm,
            // In a fresh directory, what it makes is the arm's own.
            prepare: program
                .prepare
                .as_deref()
                .filter(|it| it.cwd.is_some() || program.command.cwd.is_some()),
            read: read.into_iter().flatten().cloned().collect(),
            written: shared.filter(|path| !path.starts_with(&self.study.work)).collect(),
        };
        let server = setup.service.as_ref().map(|_| "waits for a server, its service".to_owned());
        let clash = || self.footprints.iter().find_map(|other| own.clash(other));
        let why = gpu.or(server).or_else(|| self.own_clock(visit)).or_else(clash);
        self.rule_out(visit, why);
        self.footprints.push(own);
    }

    /// A clock that the command reads runs on through the other arms' slices.
    fn own_clock(&self, visit: &Visit) -> Option<String> {
        let is_safe = |metric: &str| {
            self.study.plan.metrics.get(metric).is_some_and(|it| {
                it.exact || matches!(it.from, MetricOrigin::BuiltIn | MetricOrigin::SizeOf(_))
            })
        };
        let (_, metric, _) = visit.series().find(|(_, metric, _)| !is_safe(metric))?;
        Some(format!(
            "reports `{metric}`, which is not exact and so may come from a clock of its own"
        ))
    }

    pub fn see_warm_up(&mut self, exit: &Exit, visit: &mut Visit) {
        static AVAILABLE: LazyLock<u64> = LazyLock::new(memory::available);
        self.memory.truncate(visit.position as usize);
        self.memory.push(exit.total_rss);
        let needed: u64 = self.memory.iter().sum();
        let crowded = visit.position > 0 && needed > *AVAILABLE;
        let crowded = crowded.then(|| {
            let [needed, free] = [needed, *AVAILABLE].map(|it| quantity(it as f64, "bytes"));
            format!(
                "does not fit in memory with the other arms: they take {needed}, and {free} is free"
            )
        });
        let share = exit.waited_ns as f64 / exit.wall_ns.max(1) as f64;
        self.rule_out(visit, waiting(share, exit.waited_for).or(crowded));
    }

    pub fn see_sliced(&mut self, exit: &Exit, visit: &mut Visit) {
        let arms = self.sliced.entry(visit.case.to_string()).or_default();
        let all = arms.entry(visit.arm.to_string()).or_default();
        all.runs += 1;
        all.wall_ns += exit.wall_ns;
        all.guessed_ns += exit.guessed_ns;
        let waits = waiting(all.waited.add(exit.waited_ns, all.wall_ns), exit.waited_for);
        let is_in_doubt = all.doubtful.add(exit.doubtful_ns, all.wall_ns) > MOST_DOUBT;
        let why = "runs threads or children side by side that live for less than a slice, and a busy machine hides how they overlap";
        let unlike = arms.iter().find(|(_, other)| arms[&*visit.arm].overlaps_more_than(other));
        let unlike = unlike.map(|(arm, _)| {
            format!("has more threads or children at work side by side than arm {arm}, and a busy machine hides how much they gain")
        });
        self.rule_out(visit, waits.or_else(|| is_in_doubt.then(|| why.to_owned())).or(unlike));
    }
}

impl Footprint<'_> {
    fn clash(&self, other: &Footprint) -> Option<String> {
        let arm = other.arm;
        let reads_from = |reader: &Footprint, writer: &Footprint| {
            let read = reader.read.iter().take_while(|_| !writer.written.is_empty());
            read.flat_map(|path| places(path)).find(|path| writer.written.contains(path))
        };
        if let Some(file) = self.written.intersection(&other.written).next() {
            Some(format!("writes the same file as arm {arm}, {}", file.display()))
        } else if let Some(file) = reads_from(self, other) {
            Some(format!("reads {}, which arm {arm} writes", file.display()))
        } else if let Some(file) = reads_from(other, self) {
            Some(format!("writes {}, which arm {arm} reads", file.display()))
        } else {
            let what = "has another `prepare` than arm";
            (self.prepare != other.prepare)
                .then(|| format!("{what} {arm}, and one may undo the other"))
        }
    }
}

/// Such as `/dev/null` and a process's own streams, which two commands may well share.
fn is_device(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc/self")
}

/// Where a path leads, and where its last name lies, which differ if that is a link.
fn places(path: &Path) -> [PathBuf; 2] {
    let name = path.parent().zip(path.file_name()).map(|(dir, name)| resolved(dir).join(name));
    [resolved(path), name.unwrap_or_else(|| resolved(path))]
}

/// The file may be gone by now, and its directory too.
fn resolved(path: &Path) -> PathBuf {
    let within = |known: &Path| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(within).unwrap_or_else(|| path.to_owned())
}

fn waiting(share: f64, cause: Cause) -> Option<String> {
    let what = match cause {
        Cause::Clock => "a clock",
        Cause::Disk => "a disk",
        Cause::Lock => "a lock",
        Cause::Server => "a server",
    };
    (share > MOST_WAITING).then(|| format!("waits for {what} in {:.0}% of its time", 100.0 * share))
}

/// Fails a visit that has shown its command unfit, in a study that is timed in slices.
pub fn admit(study: &Study, visit: &Visit) -> Result<(), Failed> {
    let Some(why) = visit.not_for_slices.as_ref().filter(|_| study.plan.replay.slice_ns.is_some())
    else {
        return Ok(());
    };
    let error = error!(
        "cannot be timed in slices: it {why}";
        help: "time it whole, without --slice and `replay.slice`"
    );
    Err(Trouble::new(VisitStatus::NotForSlices, error).into())
}

#[test]
fn arms_may_guess_at_much_of_their_overlap_if_they_do_so_alike() {
    let arm = |runs, guessed_ns| Sliced { runs, wall_ns: 100, guessed_ns, ..Sliced::default() };
    let is_refused = |[runs, own, other]: [u64; 3]| {
        arm(runs as u32, own).overlaps_more_than(&arm(runs as u32, other))
    };
    assert_eq!([[6, 27, 3], [6, 90, 0]].map(is_refused), [true; 2]);
    assert_eq!([[5, 27, 3], [6, 90, 50], [6, 5, 0], [6, 0, 27]].map(is_refused), [false; 4]);
}
