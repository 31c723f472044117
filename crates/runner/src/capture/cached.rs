//! A run's use of the cache: taking a task's result from it, or running the task and storing that.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use oneknob_format::cohort::times;
use oneknob_format::records::{
    Digest, Finished, Layout, Receipt, Step, Task, TaskId, TaskStatus, TreeEntry, Work,
};

use super::step::{self, Ran, Reuse};
use super::watched::WatchedRunner;
use super::{discard, label, layout};
use crate::cache::carryover::Carryover;
use crate::cache::key::{Key, Keys, Miss};
use crate::cache::relocate::Places;
use crate::cache::{Cache, Entry};
use crate::exec::study::Study;
use crate::exec::toolchains::family;
use crate::sys::signals;

pub struct Caching<'a> {
    study: &'a Study,
    cache: &'a Cache,
    keys: Keys,
    tasks: HashMap<&'a TaskId, &'a Task>,
    has_grown: AtomicBool,
    /// What was said of each step, so that its thousand tasks do not all say it.
    said: Mutex<HashSet<(String, String)>>,
}

impl<'a> Caching<'a> {
    pub fn new(study: &'a Study, cache: &'a Cache) -> Caching<'a> {
        study.outside.leave_out(cache.dir());
        let tasks = study.plan.tasks.iter().map(|task| (&task.id, task)).collect();
        let (keys, has_grown) = (Keys::of_run(study), AtomicBool::new(false));
        Caching { study, cache, keys, tasks, has_grown, said: Mutex::default() }
    }

    fn key(&self, task: &Task) -> Key {
        self.keys.key(task, |id| self.study.ledger.task(id))
    }

    /// A layout is as unfit to be stored as its step is.
    fn unfit(&self, task: &Task) -> Option<Miss> {
        Miss::inherent(if let Work::Layout(layout) = &task.work {
            self.tasks[&layout.of]
        } else {
            task
        })
    }

    /// Names something after this project, so that another's is not taken for it.
    fn name(&self, what: impl std::fmt::Display) -> Digest {
        Digest::of(format!("{}\0{what}", self.study.info.origin))
    }

    fn places(&self, task: &Task) -> Places {
        let (mut dirs, mut listed) = (vec![task.id.clone()], HashSet::new());
        let mut next = 0;
        while let Some(task) = dirs.get(next).map(|id| self.tasks[id]) {
            dirs.extend(task.needs.iter().filter(|id| listed.insert(*id)).cloned());
            next += 1;
        }
        let dirs = dirs.into_iter().map(String::from).collect();
        Places { root: self.study.cohort.root().to_string_lossy().into_owned(), dirs }
    }

    fn say(&self, task: &Task, words: String) {
        let first = (task.name.to_string(), words.clone());
        if self.said.lock().is_ok_and(|mut said| said.insert(first)) {
            self.study.progress.note(&format!("{} {words}", label(task)));
        }
    }

    /// Fills the task's empty directory from the cache, or leaves it for the task to be run.
    pub fn take(&self, task: &Task) -> Result<Option<Finished>> {
        if self.unfit(task).is_some() {
            return Ok(None);
        }
        match self.try_take(task)? {
            Ok(finished) => {
                self.study.progress.working_on(|| format!("{}: from the cache", label(task)));
                return Ok(Some(finished));
            }
            Err(Miss::Unknown) => {}
            Err(miss) => self.say(task, format!("is not in the cache: {miss}")),
        }
        Ok(None)
    }

    fn try_take(&self, task: &Task) -> Result<Result<Finished, Miss>> {
        let (study, slot) = (self.study, self.name(&task.id));
        let found = self
            .cache
            .find(&self.key(task), slot)
            .and_then(|entry| step::check(study, task, &entry.footprint).map(|()| entry));
        let entry = match found {
            Ok(entry) => entry,
            Err(miss) => return Ok(Err(miss)),
        };
        let footprint = entry.footprint.clone();
        let taken = self.cache.take(entry, &study.cohort, &task.id, &self.places(task), slot)?;
        let Ok(finished) = taken else {
            discard(study, task)?;
            return super::start_afresh(study, task).map(|()| taken);
        };
        study.tools.adopt(&footprint.tools);
        footprint.note_as_used(study, &task.name);
        let receipt = Receipt { inputs: step::inputs(study, task), ..finished.receipt };
        Ok(Ok(Finished { receipt, ..finished }))
    }

    /// Runs a step, with what its earlier builds have handed on if it can use any such thing.
    pub fn run(&self, runner: &mut WatchedRunner, task: &Task, step: &Step) -> Result<Ran> {
        let mut carryover = None;
        if self.may_carry_over(task, step) && runner.will_watch(self.study) {
            self.has_grown.store(true, Ordering::Relaxed);
            let opened = self.carryover(task, step);
            signals::check()?;
            let say = |error: &_| self.say(task, format!("reuses no dependencies: {error:#}"));
            carryover = opened.inspect_err(say).ok();
            self.study.progress.working_on(|| label(task));
        }
        step::run(self.study, runner, task, step, Reuse::Cache(carryover.as_mut()))
    }

    /// Builds that share a carryover take turns, so a step gets one only if it may run a compiler.
    fn may_carry_over(&self, task: &Task, step: &Step) -> bool {
        let is_sign =
            |file: &TreeEntry| [".go", "Cargo.toml"].iter().any(|it| file.path.ends_with(it));
        let mut needs = task.needs.iter().filter_map(|id| self.study.ledger.task(id));
        let named = || step::foreseen(self.study, step, &self.study.cohort.path(&task.id));
        let compiles = !step.incremental.is_empty()
            || needs.any(|need| need.files.iter().any(is_sign))
            || named().iter().any(|program| matches!(family(program), "cargo" | "go"));
        compiles && Miss::inherent(task) != Some(Miss::Secret)
    }

    fn carryover(&self, task: &Task, step: &Step) -> Result<Carryover> {
        let study = self.study;
        // cargo does not compile a package again for every change of its configuration.
        let source = step::source(study, step);
        let files = source.iter().flat_map(|source| &source.files);
        let settings = files.filter(|file| file.path.contains(".cargo/config"));
        let key = self.key(task).apart_from_source().digest();
        let name = Digest::of(serde_json::to_vec(&(key, Vec::from_iter(settings)))?);
        let waiting =
            || study.progress.working_on(|| format!("{}: waiting for its turn", label(task)));
        let mut carryover = self.cache.carryover(name, waiting)?;
        let process = step::process(study, step, &study.cohort.path(&task.id), &study.work);
        if let Some(why) = carryover.check(study, &process)? {
            self.say(task, format!("compiles its dependencies anew: {why}"));
        }
        Ok(carryover)
    }

    /// Makes a layout, and notes what its linker used.
    pub fn relink(&self, runner: &mut WatchedRunner, task: &Task, layout: &Layout) -> Result<Ran> {
        let (study, dir) = (self.study, self.study.cohort.path(&task.id));
        let step = study.plan.step_of(task).context("the plan has a layout of no step")?;
        let (mut finished, mut seen) = layout::run(study, runner, task, layout)?;
        let process = step::process(study, step, &dir, &study.work);
        let own = [study.cohort.root()];
        seen.record(study, &process, &own, &mut finished.receipt);
        Ok(Ran { footprint: seen.footprint(study, &own, &finished.receipt), finished })
    }

    /// The cache's own trouble is never the run's.
    pub fn store(&self, task: &Task, Ran { finished, footprint }: Ran) -> Result<Finished> {
        if finished.receipt.status != TaskStatus::Ok {
            return Ok(finished);
        }
        let installs = finished.receipt.installed.first().cloned().map(Miss::Installs);
        let footprint =
            self.unfit(task).or(installs).map_or(footprint, |miss| Err(miss.to_string()));
        let stored = footprint.and_then(|footprint| {
            let times = times::of(&self.study.cohort.path(&task.id), &finished.files);
            let entry = Entry {
                key: self.key(task),
                footprint,
                finished: Finished { times, ..finished.clone() },
                places: self.places(task),
                embedding: BTreeSet::new(),
            };
            self.has_grown.store(true, Ordering::Relaxed);
            let stored = self.cache.store(entry, &self.study.cohort, self.name(&task.id));
            stored.map_err(|error| format!("{error:#}"))
        });
        signals::check()?;
        stored.unwrap_or_else(|why| self.say(task, format!("is not cached: {why}")));
        Ok(finished)
    }

    pub fn trim(&self) {
        if self.has_grown.load(Ordering::Relaxed)
            && let Err(error) = self.cache.keep_within_cap()
        {
            self.study.progress.note(&format!("the cache is not trimmed: {error:#}"));
        }
    }
}
