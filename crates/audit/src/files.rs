//! Who vouches for each file: `run.json`, a task's receipt or a visit. A file that none of them
//! claims has been added.

use oneknob_format::cohort::{
    AUDIT, MANIFEST, OMITTED, PLAN, PROVENANCE, RUN, SIGNATURE, TASKS, is_bystander,
    is_of_packed_tools, output_path, records_of, task_log_path, visit_log_path,
};
use oneknob_format::records::{
    ArtifactRole, Content, Digest, Dropped, Finished, Keep, Origin, Receipt, Source, Stage, Task,
    TaskStatus, TreeEntry, Visit, Work,
};

use super::contents::Contents;
use super::evidence::Evidence;
use super::findings::{Checked, Findings, demand, wrong};
use super::store::{Store, Stored};

/// The role of a file, and the task or stage that made it.
pub type Maker<'a> = (ArtifactRole, &'a str);

pub struct Claims<'a> {
    store: &'a Store,
    /// One for each file of the store.
    makers: Vec<Option<Maker<'a>>>,
}

impl<'a> Claims<'a> {
    /// Checks the files that `run.json` and the receipts vouch for.
    pub fn of_records(store: &'a Store, evidence: &'a Evidence, findings: &mut Findings) -> Self {
        let mut claims = Claims { store, makers: vec![None; store.files().len()] };
        for (name, stage) in records_of(&evidence.run) {
            let vouched = match name {
                MANIFEST => Some(evidence.run.manifest_sha256),
                PLAN => Some(evidence.run.plan_sha256),
                _ => None,
            };
            let holds = |file: &Stored| {
                file.link.is_none() && vouched.is_none_or(|hash| hash == file.blob.sha256)
            };
            claims.claim(name, (ArtifactRole::Record, stage), RUN, holds, findings);
        }
        for task in &evidence.plan.tasks {
            if let Some((finished, _)) = evidence.ledger.tasks.get(&task.id) {
                claims.claim_task(task, finished, &evidence.ledger.dropped, findings);
            }
        }
        claims
    }

    fn claim(
        &mut self,
        path: &str,
        maker: Maker<'a>,
        record: &str,
        holds: impl FnOnce(&Stored) -> bool,
        findings: &mut Findings,
    ) {
        let Some(index) = self.store.index(path) else {
            return findings.file(path, format_args!("was removed: {record} vouches for it"));
        };
        self.makers[index] = Some(maker);
        if !holds(&self.store.files()[index]) {
            findings.file(path, format_args!("was changed: it is not what {record} vouches for"));
        }
    }

    fn claim_task(
        &mut self,
        task: &'a Task,
        finished: &Finished,
        dropped: &Dropped,
        findings: &mut Findings,
    ) {
        let role = match task.work {
            Work::Source(_) => ArtifactRole::Source,
            Work::Step(_) | Work::Layout(_) => ArtifactRole::Step,
        };
        for entry in finished.files.iter().filter(|entry| entry.is != Content::EmptyDirectory) {
            let holds = |file: &Stored| match &entry.is {
                Content::Link(target) => file.link.as_ref() == Some(target),
                content => file.link.is_none() && content.blob() == Some(file.blob),
            };
            let path = [&*task.id, &*entry.path].join("/");
            // Before the seal, what is to be dropped is still there to be checked.
            if !dropped.has(&task.id, &entry.path) || self.store.get(&path).is_some() {
                self.claim(&path, (role, &task.id), TASKS, holds, findings);
            }
        }
        let receipt = &finished.receipt;
        for (stream, blob) in [("stdout", receipt.stdout), ("stderr", receipt.stderr)] {
            let Some(blob) = blob else { continue };
            let holds = |file: &Stored| file.link.is_none() && file.blob == blob;
            let path = task_log_path(&task.id, stream);
            self.claim(&path, (ArtifactRole::Log, &task.id), TASKS, holds, findings);
        }
    }

    /// A file belongs to the stage of the first visit that names it.
    pub fn claim_visit(&mut self, visit: &Visit) {
        let outputs =
            visit.stored_outputs().map(|it| (output_path(it.sha256), ArtifactRole::Output));
        let logs = visit.logs.iter().map(|it| (visit_log_path(it.sha256), ArtifactRole::Log));
        let stage = if visit.stage == Stage::Verify { "verify" } else { "replay" };
        for (path, role) in outputs.chain(logs) {
            if let Some(index) = self.store.index(&path) {
                self.makers[index].get_or_insert((role, stage));
            }
        }
    }

    /// Complains of all that is still unclaimed.
    pub fn close(&mut self, sealed: bool, findings: &mut Findings) {
        for (file, maker) in self.store.files().iter().zip(&mut self.makers) {
            match file.path.as_str() {
                // A run that was interrupted just before its seal has left one, to be replaced.
                AUDIT => *maker = Some((ArtifactRole::Record, "audit")),
                PROVENANCE | OMITTED | SIGNATURE if sealed => {}
                path if sealed && is_of_packed_tools(path) => {}
                // A file manager may look into a cohort while it runs.
                path if is_bystander(path) && file.link.is_none() => {}
                path if maker.is_none() => {
                    findings.file(path, "was added: no receipt and no visit accounts for it");
                }
                _ => {}
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a Stored, Maker<'a>)> {
        let files = self.store.files().iter();
        files.zip(&self.makers).filter_map(|(file, maker)| Some((file, (*maker)?)))
    }
}

/// Holds each receipt against the plan and against the receipts of the tasks that it needs.
pub fn check_receipts(evidence: &Evidence, contents: &Contents, findings: &mut Findings) {
    let Evidence { plan, ledger, .. } = evidence;
    let cut_short = ledger.is_void() || ledger.failed_tasks().next().is_some();
    let mut planned = 0;
    for task in &plan.tasks {
        let outcome = match ledger.tasks.get(&task.id) {
            Some((finished, tree)) => {
                planned += 1;
                check_receipt(evidence, task, finished, *tree, contents)
            }
            None if cut_short => Ok(()),
            None => Err(wrong!("it has no receipt, and no failure explains that")),
        };
        findings.note(outcome, || format!("{TASKS}: {}", task.id));
    }
    findings.count("receipts", planned);
    if planned < ledger.tasks.len() {
        findings.problem(format!("{TASKS} holds a receipt for a task that is not in {PLAN}"));
    }
    findings.note(check_dropped(evidence), || TASKS.to_owned());
    if !ledger.is_void() {
        findings.note(check_tools(evidence), || TASKS.to_owned());
    }
}

/// Only what the plan lets go may be missing.
fn check_dropped(Evidence { plan, run, ledger, .. }: &Evidence) -> Checked {
    let Dropped { layouts, files } = &ledger.dropped;
    let keep = if run.rules.is_some() { plan.kept() } else { Keep::All };
    let mut allowed = 0;
    for task in &plan.tasks {
        allowed += usize::from(match task.work {
            Work::Layout(_) => keep != Keep::All && layouts.contains(&task.id),
            Work::Step(_) => keep == Keep::Used && files.contains_key(&task.id),
            Work::Source(_) => false,
        });
    }
    demand!(allowed == layouts.len() + files.len(), "it drops files that the plan keeps");
    Ok(())
}

fn check_receipt(
    evidence: &Evidence,
    task: &Task,
    Finished { receipt, files, .. }: &Finished,
    tree: Digest,
    contents: &Contents,
) -> Checked {
    if receipt.status == TaskStatus::Failed {
        demand!(receipt.sha256.is_none() && files.is_empty(), "it failed, yet it has a result");
        demand!(receipt.error.is_some(), "it failed, and does not say why");
        return Ok(());
    }
    demand!(files.is_sorted_by(|a, b| a.path < b.path), "its files are not sorted by path");
    demand!(receipt.sha256 == Some(tree), "its tree hash is not that of its files, {tree}");
    let clean = receipt.exit_code.is_none_or(|code| code == 0) && receipt.error.is_none();
    demand!(clean, "it is called ok, yet it failed");
    for need in &task.needs {
        let made = evidence.ledger.receipt(need).and_then(|need| need.sha256);
        let used = receipt.inputs.get(need.as_str()).copied();
        demand!(made.is_some() && made == used, "it did not start from the result of {need}");
    }
    demand!(receipt.inputs.len() <= task.needs.len(), "it has an input that it does not need");
    match &task.work {
        Work::Source(source) => check_pin(source, receipt, files),
        Work::Layout(_) => Ok(()),
        Work::Step(step) => {
            let stdout = contents.stdout_of(receipt)?;
            contents.check_patterns(&[stdout], &step.stdout_contains, &step.stdout_lacks)
        }
    }
}

/// An archive, a repository and what a patch replaced are not in the cohort, so for those the
/// receipt has the last word.
fn check_pin(source: &Source, receipt: &Receipt, files: &[TreeEntry]) -> Checked {
    let found = receipt.source.as_ref().and_then(|pinned| pinned.origin_sha256);
    if let Origin::Path { sha256, .. } | Origin::Archive { sha256, .. } = &source.origin {
        demand!(sha256.is_none() || *sha256 == found, "it does not have the hash that {PLAN} pins");
    }
    if matches!(source.origin, Origin::Path { .. }) && source.patches.is_empty() {
        let is_the_file = matches!(files, [only] if only.is.blob().map(|it| it.sha256) == found);
        demand!(is_the_file || receipt.sha256 == found, "its files are not those of its origin");
    }
    Ok(())
}

fn check_tools(Evidence { plan, ledger, run, .. }: &Evidence) -> Checked {
    for tool in &ledger.tools {
        let name = tool.name.as_ref().filter(|name| !run.replaced_tools.contains_key(*name));
        let declared = name.and_then(|name| plan.tools.get(name));
        let pin = declared.and_then(|declared| declared.sha256);
        demand!(
            pin.is_none_or(|pin| pin == tool.sha256),
            "the tool {} does not have the hash that {PLAN} pins",
            tool.path
        );
    }
    Ok(())
}
