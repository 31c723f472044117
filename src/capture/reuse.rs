//! Taking results from a sealed cohort: steps for `--reuse`, and sources for a rerun.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cohort::format::{
    Finished, LedgerItem, Plan, Provenance, Receipt, RunInfo, Step, Task, TaskStatus, Work,
};
use crate::cohort::times;
use crate::cohort::tree::{self, Access};
use crate::cohort::{Cohort, Digest, PLAN, PROVENANCE, RUN, TASKS, hash_stream, task_log_path};
use crate::error::{damaged, refuse};
use crate::exec::command::{passed_env_digest, passes_everything};
use crate::exec::study::Study;

/// A sealed cohort whose records are what its provenance says.
pub struct Donor {
    pub cohort: Cohort,
    pub id: Digest,
    plan: Plan,
    info: RunInfo,
    finished: HashMap<String, Finished>,
    /// Indices into the plan's tasks, by id.
    planned: HashMap<String, usize>,
    /// Ids of the steps that succeeded, by the hash of their [`Recipe`].
    by_recipe: HashMap<Digest, String>,
    /// Ids of all steps, by name.
    by_name: HashMap<String, Vec<String>>,
}

const OTHER_TOOLS: &str = "its tools differ";

/// All that decides a step's result but the environment of the whole run, with each task that it
/// needs standing for its contents and not for its place.
#[derive(PartialEq)]
struct Recipe([(&'static str, String); 5]);

impl Recipe {
    fn of(task: &Task, step: &Step, receipt: &Receipt) -> Recipe {
        let by_contents = |part: serde_json::Value| {
            let replace = |text: String, (id, sha256): (&String, &Digest)| {
                text.replace(id, &sha256.to_string())
            };
            receipt.inputs.iter().fold(part.to_string(), replace)
        };
        let mut inputs: Vec<&Digest> = receipt.inputs.values().collect();
        inputs.sort();
        let command = &step.command;
        let kept = (&step.outputs, &step.scratch, &step.stdout_contains, &step.stdout_lacks);
        // A control's rebuild must stay another build than the baseline's.
        let what = (&command.run, &command.cwd, &step.source, task.bindings.get("rebuild"));
        Recipe([
            ("its inputs differ", format!("{inputs:?}")),
            ("its command differs", by_contents(serde_json::json!(what))),
            ("its environment differs", by_contents(serde_json::json!(command.env))),
            (OTHER_TOOLS, format!("{:?}", receipt.tools)),
            ("what it keeps or demands differs", serde_json::json!(kept).to_string()),
        ])
    }

    fn digest(&self) -> Digest {
        Digest::of(self.0.each_ref().map(|(_, part)| part.as_str()).join("\0"))
    }
}

impl Donor {
    pub fn open(path: &Path) -> Result<Donor> {
        let cohort = Cohort::open(path)?;
        if !cohort.is_sealed() {
            let path = path.display();
            refuse!("{path} is not sealed"; help: "finish it with `oneknob resume {path}`");
        }
        let provenance: Provenance = cohort.read(PROVENANCE)?;
        for name in [PLAN, RUN, TASKS] {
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
        let mut finished = HashMap::new();
        for item in cohort.ledger()? {
            if let LedgerItem::Task(task) = item? {
                finished.insert(task.receipt.id.clone(), *task);
            }
        }
        let plan: Plan = cohort.read(PLAN)?;
        let (mut by_recipe, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for task in &plan.tasks {
            let Work::Step(step) = &task.work else { continue };
            by_name.entry(task.name.clone()).or_default().push(task.id.clone());
            if let Some(done) =
                finished.get(&task.id).filter(|it| it.receipt.status == TaskStatus::Ok)
            {
                by_recipe.insert(Recipe::of(task, step, &done.receipt).digest(), task.id.clone());
            }
        }
        let planned = plan.tasks.iter().enumerate().map(|(i, task)| (task.id.clone(), i)).collect();
        let (id, info) = (cohort.id()?, cohort.read(RUN)?);
        Ok(Donor { cohort, id, plan, info, finished, planned, by_recipe, by_name })
    }

    /// The receipt and files of a task that succeeded.
    pub fn result(&self, id: &str) -> Option<&Finished> {
        self.finished.get(id).filter(|done| done.receipt.status == TaskStatus::Ok)
    }

    /// Why no step of this cohort can be reused under `plan` and `info`, if none can.
    pub fn unlike(&self, plan: &Plan, info: &RunInfo) -> Option<String> {
        let (ours, theirs) = (&info.environment, &self.info.environment);
        if let Some(name) =
            ours.keys().chain(theirs.keys()).find(|name| ours.get(*name) != theirs.get(*name))
        {
            Some(format!("its environment differs in {name}"))
        } else if passes_everything(plan) || passes_everything(&self.plan) {
            Some("it takes the caller's whole environment, which is not recorded".to_owned())
        } else if passed_env_digest(plan, &self.info.started) != self.info.passed_env {
            Some("its environment differs in what `pass_env` passes".to_owned())
        } else {
            None
        }
    }

    /// The result that can stand in for a step that is about to run, or why there is none.
    pub fn find(&self, task: &Task, step: &Step, receipt: &Receipt) -> Result<&Finished, String> {
        let recipe = Recipe::of(task, step, receipt);
        let same_place = self.recipe(&task.id).is_some_and(|theirs| theirs == recipe);
        let id = if same_place { Some(&task.id) } else { self.by_recipe.get(&recipe.digest()) };
        let Some(found) = id.and_then(|id| self.result(id)) else {
            return Err(self.nearest(task, &recipe, receipt));
        };
        match () {
            () if found.receipt.embeds_path => Err("its result embeds its old path".to_owned()),
            () if !step.scratch.is_empty() => Err("its scratch paths were not kept".to_owned()),
            () if step.command.runs_outside() => {
                Err("it runs in a directory that is not pinned".to_owned())
            }
            () => Ok(found),
        }
    }

    fn recipe(&self, id: &str) -> Option<Recipe> {
        let task = &self.plan.tasks[*self.planned.get(id)?];
        let Work::Step(step) = &task.work else { return None };
        Some(Recipe::of(task, step, &self.result(id)?.receipt))
    }

    /// How a step differs from its counterpart: the one with its id, or else the first with its name.
    fn nearest(&self, task: &Task, recipe: &Recipe, receipt: &Receipt) -> String {
        let namesake = self.by_name.get(&task.name).and_then(|ids| ids.first());
        let Some(id) = self.planned.get_key_value(&task.id).map(|(id, _)| id).or(namesake) else {
            return "that cohort has no such step".to_owned();
        };
        let Some(theirs) = self.recipe(id) else {
            return "it did not succeed in that cohort".to_owned();
        };
        let differing = recipe.0.iter().zip(&theirs.0).find(|(ours, theirs)| ours != theirs);
        let tools = &self.finished[id].receipt.tools;
        let tool = receipt.tools.iter().find(|(path, sha256)| tools.get(path) != Some(sha256));
        match (differing.map_or("it differs", |((words, _), _)| words), tool) {
            (OTHER_TOOLS, Some((path, _))) => format!("{OTHER_TOOLS} in {path}"),
            (words, _) => words.to_owned(),
        }
    }

    /// Copies a result and its logs into the empty directory of task `id`, checking every hash.
    pub fn copy(&self, found: &Finished, study: &Study, id: &str) -> Result<()> {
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
