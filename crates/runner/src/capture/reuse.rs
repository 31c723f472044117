//! Taking results from a sealed cohort: steps for `--reuse`, and sources for a rerun.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::cohort::{
    Cohort, MANIFEST, PLAN, PROVENANCE, RUN, TASKS, task_log_path, times,
};
use oneknob_format::error::{damaged, refuse};
use oneknob_format::privacy::unmask;
use oneknob_format::records::{
    Caution, Digest, Dropped, Fingerprint, Finished, LedgerItem, Outside, Plan, Provenance,
    Receipt, RunInfo, Task, TaskId, TaskStatus, WarningKind, Work, hash_stream,
};

use super::step;
use crate::cache::footprint::Footprint;
use crate::cache::key::{Key, Keys, Miss};
use crate::exec::command::{passed_env_digest, passes_everything};
use crate::exec::study::Study;
use crate::exec::{blame, outside};
use crate::sys::host;

/// A sealed cohort whose records are what its provenance says.
pub struct EarlierCohort {
    pub cohort: Cohort,
    pub id: Digest,
    pub dropped: Dropped,
    pub plan: Plan,
    pub info: RunInfo,
    finished: HashMap<TaskId, Finished>,
    /// Indices into the plan's tasks, by id.
    planned: HashMap<TaskId, usize>,
    /// Ids of the steps that succeeded, by the hash of their keys.
    by_key: HashMap<Digest, TaskId>,
    /// Ids of all steps, by name.
    by_name: HashMap<String, Vec<TaskId>>,
    /// By path.
    tools: HashMap<String, Fingerprint>,
    keys: Keys,
    /// Those of the run that takes from it, once its sources are there.
    taker: OnceLock<Keys>,
    /// The files outside that its steps read, or else one of them that has changed since.
    read: OnceLock<Result<Vec<PathBuf>, String>>,
}

impl EarlierCohort {
    pub fn open(path: &Path) -> Result<EarlierCohort> {
        let cohort = Cohort::open(path)?;
        if !cohort.is_sealed() {
            let path = path.display();
            refuse!("{path} is not sealed"; help: "finish it with `oneknob resume {path}`");
        }
        let provenance: Provenance = cohort.read(PROVENANCE)?;
        for name in [MANIFEST, PLAN, RUN, TASKS] {
            let found = cohort.open_file(name).and_then(|file| hash_stream(file, |_| Ok(())));
            if found.ok().map(|blob| blob.sha256)
                != provenance.artifacts.get(name).map(|it| it.sha256)
            {
                return Err(damaged!(
                    "{name} of {} has changed since it was sealed",
                    path.display()
                )
                .into());
            }
        }
        let (mut finished, mut tools) = (HashMap::new(), HashMap::new());
        let mut dropped = Dropped::default();
        for item in cohort.ledger()? {
            match item? {
                LedgerItem::Task(task) => drop(finished.insert(task.receipt.id.clone(), *task)),
                LedgerItem::Tool(tool) => drop(tools.insert(tool.path.clone(), tool)),
                LedgerItem::Dropped(it) => dropped = it,
                LedgerItem::Node(_) | LedgerItem::Failure(_) | LedgerItem::Outside(_) => {}
            }
        }
        let (plan, mut info): (Plan, RunInfo) = (cohort.read(PLAN)?, cohort.read(RUN)?);
        // Where they were not recorded, the model has to do.
        info.host.features = info.host.features.or_else(|| host::describe().features);
        let keys = Keys::recorded(&cohort, &plan, &info, |id| finished.get(id));
        let (mut by_key, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for task in plan.tasks.iter().filter(|task| matches!(task.work, Work::Step(_))) {
            by_name.entry(task.name.to_string()).or_default().push(task.id.clone());
            if finished.get(&task.id).is_some_and(|it| it.receipt.status == TaskStatus::Ok) {
                by_key.insert(keys.key(task, |id| finished.get(id)).digest(), task.id.clone());
            }
        }
        let planned = plan.tasks.iter().enumerate().map(|(i, task)| (task.id.clone(), i)).collect();
        let (id, taker) = (cohort.id()?, OnceLock::new());
        Ok(EarlierCohort {
            cohort,
            id,
            dropped,
            plan,
            info,
            finished,
            planned,
            by_key,
            by_name,
            tools,
            keys,
            taker,
            read: OnceLock::new(),
        })
    }

    pub fn tool_paths(&self) -> impl Iterator<Item = &String> {
        self.tools.keys()
    }

    /// The receipt and files of a task that succeeded.
    pub fn result(&self, id: &TaskId) -> Option<&Finished> {
        self.finished.get(id).filter(|done| done.receipt.status == TaskStatus::Ok)
    }

    /// Why no step of this cohort can be reused under `plan`, if none can. A cohort holds only a
    /// salted hash of what `pass_env` passes, so that is no part of its keys.
    pub fn unlike(&self, plan: &Plan) -> Option<String> {
        if passes_everything(plan) || passes_everything(&self.plan) {
            Some("it takes the caller's whole environment, which is not recorded".to_owned())
        } else if passed_env_digest(plan, &self.info.started) != self.info.passed_env {
            Some("its environment differs in what `pass_env` passes".to_owned())
        } else {
            None
        }
    }

    /// Fills the empty directory of a step whose needs are done. The outer error is the run's own.
    pub(super) fn take(&self, study: &Study, task: &Task) -> Result<Result<Finished, Miss>> {
        let (found, footprint) = match self.find(study, task) {
            Ok(found) => found,
            Err(miss) => return Ok(Err(miss)),
        };
        if let Err(error) = self.copy(found, study, &task.id) {
            return Ok(Err(Miss::Damaged(blame(error)?.message)));
        }
        study.tools.adopt(&footprint.tools);
        footprint.note_as_used(study, &task.name);
        let read =
            self.read_by_steps().iter().flatten().map(|path| (&**path, outside::Access::Read));
        study.outside.note(read, Some(&task.name), &study.tools.hashed_files);
        let mut receipt = Receipt {
            id: task.id.clone(),
            inputs: step::inputs(study, task),
            reused_from: Some(self.id.into()),
            from_cache: None,
            placement: None,
            ..found.receipt.clone()
        };
        if !receipt.watched && found.receipt.reused_from.is_none() {
            let message = "was reused from a cohort that does not record all the programs that it \
                           started, so a changed compiler would have gone unnoticed";
            receipt.cautions.push(Caution::new(WarningKind::Reused, message));
        }
        Ok(Ok(Finished { receipt, ..found.clone() }))
    }

    fn find(&self, study: &Study, task: &Task) -> Result<(&Finished, Footprint), Miss> {
        let keys = self.taker.get_or_init(|| Keys::of_records(study));
        let key = keys.key(task, |id| study.ledger.task(id));
        let same_place = self.key(&task.id).is_some_and(|theirs| theirs == key);
        let id = if same_place { Some(&task.id) } else { self.by_key.get(&key.digest()) };
        let found = id.and_then(|id| self.result(id)).ok_or_else(|| self.nearest(task, &key))?;
        if self.dropped.has_any_of(&found.receipt.id) {
            return Err(Miss::Dropped);
        }
        let Receipt { tools, selectors, watched, embeds_path, .. } = &found.receipt;
        let tool = |(path, &sha256): (&String, _)| {
            let tool = self.tools.get(path).ok_or_else(|| Miss::Tool(path.into()))?;
            Ok(Fingerprint { sha256, ..tool.clone() })
        };
        let footprint = Footprint {
            tools: tools.iter().map(tool).collect::<Result<_, Miss>>()?,
            selectors: (*watched || !selectors.is_empty()).then(|| selectors.clone()),
            reads: BTreeMap::new(),
        };
        step::check(study, task, &footprint)?;
        self.read_by_steps().as_ref().map_err(|changed| Miss::Read(changed.clone()))?;
        let unfit = embeds_path.then_some(Miss::EmbedsPath).or_else(|| Miss::inherent(task));
        let unfit = unfit.or(found.receipt.installed.first().cloned().map(Miss::Installs));
        unfit.map_or(Ok((found, footprint)), Err)
    }

    /// A cohort does not say which of its steps read a file, so each is taken to have read them all.
    /// It does say which programs each one started, and those are checked step by step.
    fn read_by_steps(&self) -> &Result<Vec<PathBuf>, String> {
        self.read.get_or_init(|| {
            let real = |path: &String| Path::new(&unmask(path)).canonicalize().ok();
            let started = self.tools.values().filter(|tool| !tool.library);
            let started =
                HashSet::<PathBuf>::from_iter(started.filter_map(|tool| real(&tool.path)));
            let mut files = self.cohort.outside_files().unwrap_or_default();
            files.retain(|it| {
                it.step.is_some() && !real(&it.path).is_some_and(|it| started.contains(&it))
            });
            let read = Outside { files, ..Outside::default() };
            match outside::changes(&read).into_iter().next() {
                Some(change) => Err(change.file.path),
                None => Ok(read.files.iter().map(|file| unmask(&file.path).into()).collect()),
            }
        })
    }

    /// The key of a step that succeeded.
    fn key(&self, id: &TaskId) -> Option<Key> {
        let task = &self.plan.tasks[*self.planned.get(id)?];
        self.result(id).map(|_| self.keys.key(task, |id| self.finished.get(id)))
    }

    /// How a step differs from its counterpart: the one with its id, or else the first with its name.
    fn nearest(&self, task: &Task, key: &Key) -> Miss {
        let namesake = self.by_name.get(&*task.name).and_then(|ids| ids.first());
        let id = self.planned.get_key_value(&task.id).map(|(id, _)| id).or(namesake);
        match id.map(|id| self.key(id)) {
            Some(Some(theirs)) => key.difference(&theirs).unwrap_or(Miss::Unknown),
            Some(None) => Miss::Failed,
            None => Miss::Unknown,
        }
    }

    /// Copies a result and its logs into the empty directory of task `id`, checking every hash.
    pub fn copy(&self, found: &Finished, study: &Study, id: &TaskId) -> Result<()> {
        let theirs = &found.receipt;
        let from = self.cohort.path(&theirs.id).canonicalize().unwrap_or_default();
        let inside = found.files.is_empty() || from.starts_with(self.cohort.root());
        anyhow::ensure!(inside, "{} is missing", theirs.id);
        let to = study.cohort.path(id);
        tree::copy(&from, &found.files, &to, Access::Frozen)?;
        match &found.times[..] {
            [] => times::restore(&to, &found.files, &times::of(&from, &found.files))?,
            recorded => times::restore(&to, &found.files, recorded)?,
        }
        for (stream, blob) in [("stdout", theirs.stdout), ("stderr", theirs.stderr)] {
            let Some(blob) = blob else { continue };
            let (from, to) =
                (task_log_path(&theirs.id, stream), study.cohort.path(task_log_path(id, stream)));
            let log =
                self.cohort.open_file(&from).with_context(|| format!("cannot read {from}"))?;
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
            let mut copy = fs::File::create(&to)?;
            anyhow::ensure!(
                hash_stream(log, |bytes| copy.write_all(bytes))? == blob,
                "{from} has changed"
            );
            tree::freeze(&to)?;
        }
        Ok(())
    }
}
