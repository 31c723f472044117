//! A sealed cohort whose records are the ones that its provenance vouches for.

mod missing;
mod programs;

pub use missing::Missing;
use programs::Programs;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, Read};

use anyhow::Result;

use crate::cohort::{self, Cohort};
use crate::error::{damaged, refuse};
use crate::privacy::unmask;
use crate::records::{
    Abandon, Artifact, Audit, Content, Digest, Dropped, Event, EventLine, Keep, Late, LedgerItem,
    Omitted, Outside, Plan, Provenance, Receipt, Record, Results, RunInfo, Setup, Stage, TaskId,
    TreeEntry, Visit, VisitStatus, hash_stream,
};
use crate::remarks;
use crate::text::shell_word;

const RECORDS: [&str; 8] = [
    cohort::MANIFEST,
    cohort::PLAN,
    cohort::RUN,
    cohort::TASKS,
    cohort::SCHEDULE,
    cohort::VISITS,
    cohort::RESULTS,
    cohort::AUDIT,
];

/// The records of a finished run, each read whole. The visits are streamed.
pub struct Sealed {
    pub cohort: Cohort,
    /// The SHA-256 of `provenance.json`, which covers every other file.
    pub id: Digest,
    pub provenance: Provenance,
    pub plan: Plan,
    pub run: RunInfo,
    pub results: Results,
    /// The run's own audit.
    pub audit: Audit,
    /// The artifacts that a pack left out, sorted.
    pub omitted: Vec<String>,
    pub missing: Missing,
    /// What the run removed of its builds.
    pub dropped: Dropped,
    /// The bytes of the programs and libraries that each step built and that a visit used. Only a
    /// cohort that keeps just what was used can tell.
    pub program_bytes: HashMap<TaskId, u64>,
    /// Those of the dropped layouts, which the provenance does not repeat.
    dropped_receipts: Vec<Receipt>,
}

impl Sealed {
    /// Fails if the cohort is not sealed, or if a record is not the one that was sealed.
    pub fn open(cohort: &Cohort) -> Result<Sealed> {
        Sealed::checking(cohort, &RECORDS)
    }

    /// For the run that has just hashed the records, and need not wait for that twice.
    pub fn fresh(cohort: &Cohort) -> Result<Sealed> {
        Sealed::checking(cohort, &[])
    }

    fn checking(cohort: &Cohort, records: &[&str]) -> Result<Sealed> {
        let root = cohort.root().to_string_lossy();
        if !cohort.is_sealed() {
            refuse!(
                "{root} is not sealed: it has no {}",
                cohort::PROVENANCE;
                help: "if its run was interrupted, finish it with `oneknob resume {}`",
                shell_word(&root)
            );
        }
        let provenance: Provenance = cohort.read(cohort::PROVENANCE)?;
        for name in records {
            vouch(cohort, &provenance, name, hash(cohort, name))?;
        }
        if let Some(path) = provenance.artifacts.keys().find(|path| !cohort::stays_inside(path)) {
            return Err(damaged!("the provenance lists {path}, outside the cohort").into());
        }
        let mut omitted = match cohort.path(cohort::OMITTED).exists() {
            true => cohort.read::<Omitted>(cohort::OMITTED)?.paths,
            false => Vec::new(),
        };
        omitted.sort();
        let (mut results, plan): (_, Plan) =
            (cohort.read(cohort::RESULTS)?, cohort.read(cohort::PLAN)?);
        remarks::reword(&mut results);
        let (mut dropped, mut dropped_receipts) = (Dropped::default(), Vec::new());
        let mut program_bytes = HashMap::new();
        if plan.keep == Keep::Used || provenance.tasks.len() < plan.tasks.len() {
            let programs = Programs::of(&plan, &provenance);
            for item in cohort.ledger_as_written()? {
                match item? {
                    LedgerItem::Task(task) => {
                        program_bytes.extend(
                            programs.bytes_of(&task).map(|it| (task.receipt.id.clone(), it)),
                        );
                        dropped_receipts.push(task.receipt);
                    }
                    LedgerItem::Dropped(it) => dropped = it,
                    _ => {}
                }
            }
            dropped_receipts.retain(|receipt| dropped.layouts.contains(&receipt.id));
        }
        Ok(Sealed {
            dropped,
            dropped_receipts,
            program_bytes,
            missing: Missing::of(&plan, &results),
            cohort: cohort.clone(),
            id: cohort.id()?,
            provenance,
            plan,
            run: cohort.read(cohort::RUN)?,
            results,
            audit: cohort.read(cohort::AUDIT)?,
            omitted,
        })
    }

    /// The bytes of an artifact, once they are seen to have their hash; `None` if a pack left it out.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if self.lacks(path) {
            return Ok(None);
        }
        let limit = self.provenance.artifacts.get(path).map_or(0, |artifact| artifact.bytes);
        let mut bytes = Vec::new();
        let file = self.cohort.open_file(path);
        let read = file.and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes));
        vouch(&self.cohort, &self.provenance, path, read.map(|_| Digest::of(&bytes)))?;
        Ok(Some(bytes))
    }

    /// Holds an artifact of any size against its hash; `false` if a pack left it out.
    pub fn check(&self, path: &str, artifact: &Artifact) -> Result<bool> {
        if self.lacks(path) {
            return Ok(false);
        }
        let found = match artifact.link {
            None => hash(&self.cohort, path),
            Some(_) => fs::read_link(self.cohort.path(path))
                .map(|target| Digest::of(target.as_os_str().as_encoded_bytes())),
        };
        vouch(&self.cohort, &self.provenance, path, found).map(|()| true)
    }

    /// All that the run used beyond the cohort. `None` before rules 3, which did not record it.
    pub fn outside(&self) -> Result<Option<Outside>> {
        let Some(listed) = self.provenance.artifacts.get(cohort::OUTSIDE) else { return Ok(None) };
        self.check(cohort::OUTSIDE, listed)?;
        self.cohort.outside()
    }

    /// The receipt of every task that ran.
    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.provenance.tasks.iter().chain(&self.dropped_receipts)
    }

    /// The hash of each file that was dropped, by its task and its path from there.
    pub fn dropped_files(&self) -> Vec<(TaskId, String, Digest)> {
        let mut files = Vec::new();
        let ledger = (self.dropped != Dropped::default()).then(|| self.cohort.ledger().ok());
        // The ledger was read whole when the cohort was opened.
        for item in ledger.flatten().into_iter().flatten().flatten() {
            let LedgerItem::Task(task) = item else { continue };
            let id = &task.receipt.id;
            for TreeEntry { path, is } in
                task.files.into_iter().filter(|it| self.dropped.has(id, &it.path))
            {
                let sha256 = match is {
                    Content::Link(target) => Some(Digest::of(target)),
                    _ => is.blob().map(|blob| blob.sha256),
                };
                files.extend(sha256.map(|sha256| (id.clone(), path, sha256)));
            }
        }
        files
    }

    pub fn lacks(&self, path: &str) -> bool {
        self.omitted.binary_search_by(|omitted| omitted.as_str().cmp(path)).is_ok()
    }

    pub fn setup(&self, case: &str, arm: &str) -> Option<&Setup> {
        let case = self.plan.cases.iter().find(|each| each.id == case)?;
        case.setups.iter().find(|setup| setup.arm == arm)
    }

    /// A setup whose files the cohort still has: the first replica's, or else the one as built.
    pub fn kept_setup(&self, case: &str, arm: &str) -> Option<&Setup> {
        let case = self.plan.cases.iter().find(|each| each.id == case)?;
        let is_kept = |it: &Setup| !it.needs.iter().any(|id| self.dropped.layouts.contains(id));
        case.setups.iter().chain(&case.as_built).find(|it| it.arm == arm && is_kept(it))
    }

    /// Where the cohort and its tools are now. Other late values keep their names.
    pub fn resolve(&self, late: Late) -> String {
        let tool = |name| self.provenance.tools.iter().find(|t| t.name.as_deref() == Some(name));
        match late {
            Late::Cohort => self.cohort.root().to_string_lossy().into_owned(),
            Late::Home => unmask("~"),
            Late::Tool(name) => tool(name).map_or(name.to_owned(), |tool| unmask(&tool.path)),
            _ => late.to_string(),
        }
    }

    /// The cases that each node of a cluster timed.
    pub fn cases_by_node(&self) -> Result<HashMap<String, BTreeSet<String>>> {
        let mut cases: HashMap<_, BTreeSet<_>> = HashMap::new();
        self.timed_visits(|visit| {
            if let Some(placement) = &visit.placement {
                cases.entry(placement.node.clone()).or_default().insert(visit.case.to_string());
            }
            Ok(())
        })?;
        Ok(cases)
    }

    /// Shows `see` each verify visit. They all come before the schedule, and so before any other.
    pub fn verify_visits(&self, mut see: impl FnMut(Visit)) -> Result<()> {
        for record in self.cohort.records()? {
            match record? {
                Record::Visit(visit) if visit.stage == Stage::Verify => see(*visit),
                Record::Visit(_) => break,
                Record::Event(_) => {}
            }
        }
        Ok(())
    }

    /// Shows `see` each timed visit that succeeded and was not abandoned, in the order taken.
    pub fn timed_visits(&self, mut see: impl FnMut(&Visit) -> Result<()>) -> Result<()> {
        let abandoned = self.abandoned()?;
        for record in self.cohort.records()? {
            let Record::Visit(visit) = record? else { continue };
            let taken_back = abandoned.get(&*visit.case).is_some_and(|abandons| {
                abandons
                    .iter()
                    .any(|from| visit.attempt <= from.attempt && visit.round >= from.round)
            });
            if visit.stage == Stage::Replay && visit.status == VisitStatus::Ok && !taken_back {
                see(&visit)?;
            }
        }
        Ok(())
    }

    fn abandoned(&self) -> Result<HashMap<String, Vec<Abandon>>> {
        let mut abandoned: HashMap<_, Vec<_>> = HashMap::new();
        for record in self.cohort.records()? {
            if let Record::Event(EventLine { event: Event::Abandon(abandon), .. }) = record?
                && abandon.stage == Stage::Replay
            {
                abandoned.entry(abandon.case.clone()).or_default().push(abandon);
            }
        }
        Ok(abandoned)
    }
}

fn hash(cohort: &Cohort, path: &str) -> io::Result<Digest> {
    Ok(hash_stream(cohort.open_file(path)?, |_| Ok(()))?.sha256)
}

fn vouch(
    cohort: &Cohort,
    provenance: &Provenance,
    path: &str,
    found: io::Result<Digest>,
) -> Result<()> {
    let problem = match (found, provenance.artifacts.get(path)) {
        (Ok(found), Some(artifact)) if found == artifact.sha256 => return Ok(()),
        (Ok(_), Some(_)) => "has changed since the cohort was sealed".to_owned(),
        (Ok(_), None) => "is not listed in the provenance".to_owned(),
        (Err(error), _) => format!("cannot be read: {error}"),
    };
    let root = cohort.root().to_string_lossy();
    let help = format!("`oneknob audit {}` lists all that is wrong", shell_word(&root));
    Err(damaged!("{path} {problem}"; help: "{help}").into())
}
