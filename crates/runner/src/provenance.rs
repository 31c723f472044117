//! Writing the seal, which lists every file of the cohort with its hash.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use oneknob_format::cohort::{self, Cohort, task_log_path};
use oneknob_format::records::{
    Artifact, ArtifactRole, Audit, Blob, Claim, Content, Digest, Dropped, LedgerItem, Provenance,
    Results, Software, SourceSummary, Stage, Task, TaskId, Version, Work, hash_file,
};

use crate::exec::study::Study;

/// The present time as it is recorded.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}

/// The provenance, but for what the audit decides and the receipts, which are read again after it.
pub struct Draft {
    pub provenance: Provenance,
    /// The tasks whose receipts it is to repeat, in the plan's order.
    tasks: Vec<TaskId>,
    /// The files at the top of the cohort, and the stage that writes each.
    records: Vec<(&'static str, &'static str)>,
}

/// Completes a draft, and writes it.
pub fn seal(
    cohort: &Cohort,
    Draft { mut provenance, tasks, records }: Draft,
    audit: &Audit,
) -> Result<()> {
    let mut receipts = HashMap::new();
    for item in cohort.ledger_as_written()? {
        if let LedgerItem::Task(task) = item? {
            receipts.insert(task.receipt.id.clone(), task.receipt);
        }
    }
    provenance.tasks = tasks.iter().filter_map(|id| receipts.remove(id)).collect();
    for (name, stage) in records.into_iter().chain([(cohort::AUDIT, "audit")]) {
        let Blob { sha256, bytes } =
            hash_file(&cohort.path(name)).with_context(|| format!("cannot read {name}"))?;
        let (role, task) = (ArtifactRole::Record, stage.to_owned());
        provenance
            .artifacts
            .insert(name.into(), Artifact { sha256, bytes, role, task, link: None });
    }
    (provenance.audit_passed, provenance.finished) = (audit.passed, now());
    cohort.write(cohort::PROVENANCE, &provenance)
}

/// `stored` are the visits' files. Hashes come from the records that the audit holds against the
/// disk, so a file that was tampered with stays conspicuous.
pub fn draft(
    study: &Study,
    stored: &BTreeMap<String, (Stage, Blob)>,
    software: BTreeMap<String, Software>,
    results: &Results,
) -> Draft {
    let (plan, info) = (&study.plan, &study.info);
    let mut verdicts = BTreeMap::new();
    results.comparisons.iter().for_each(|row| *verdicts.entry(row.verdict).or_default() += 1);
    let (mut nodes, mut tools) = (study.ledger.nodes(), study.ledger.tools());
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    tools.sort_by(|a, b| (&a.path, &a.node).cmp(&(&b.path, &b.node)));
    let dropped = study.ledger.dropped().unwrap_or_default();
    let kept = plan.tasks.iter().filter(|task| !dropped.layouts.contains(&task.id));
    let provenance = Provenance {
        schema: Version,
        claim: Some(Claim::of(plan, results)),
        name: plan.name.clone(),
        question: plan.question.clone(),
        status: results.status,
        qualification: results.qualification,
        audit_passed: false,
        verdicts,
        started: info.started.clone(),
        finished: String::new(),
        parent: info.parent,
        overrides: plan.overrides.clone(),
        deviations: info.deviations.clone(),
        runner: info.runner.clone(),
        executor: info.executor,
        host: info.host.clone(),
        software,
        environment: info.environment.clone(),
        nodes,
        tools,
        sources: plan.tasks.iter().filter_map(|task| source_summary(study, task)).collect(),
        tasks: Vec::new(),
        secrets: BTreeMap::new(),
        artifacts: artifacts(study, stored, &dropped),
    };
    Draft {
        provenance,
        tasks: kept.map(|task| task.id.clone()).collect(),
        records: cohort::records_of(info),
    }
}

fn source_summary(study: &Study, task: &Task) -> Option<SourceSummary> {
    let Work::Source(source) = &task.work else { return None };
    let receipt = &study.ledger.task(&task.id)?.receipt;
    Some(SourceSummary {
        name: task.name.to_string(),
        task: task.id.clone(),
        origin: source.origin.clone(),
        sha256: receipt.sha256?,
        pinned: receipt.source.as_deref()?.clone(),
    })
}

fn artifacts(
    study: &Study,
    stored: &BTreeMap<String, (Stage, Blob)>,
    dropped: &Dropped,
) -> BTreeMap<String, Artifact> {
    let mut all = BTreeMap::new();
    let mut list = |path: String, Blob { sha256, bytes }, role, task: &str, link| {
        all.insert(path, Artifact { sha256, bytes, role, task: task.to_owned(), link });
    };
    for (path, (stage, blob)) in stored {
        let role = if *path == cohort::output_path(blob.sha256) {
            ArtifactRole::Output
        } else {
            ArtifactRole::Log
        };
        list(
            path.clone(),
            *blob,
            role,
            if *stage == Stage::Verify { "verify" } else { "replay" },
            None,
        );
    }
    for task in &study.plan.tasks {
        let (id, Some(done)) = (&task.id, study.ledger.task(&task.id)) else { continue };
        let role = if matches!(task.work, Work::Source(_)) {
            ArtifactRole::Source
        } else {
            ArtifactRole::Step
        };
        for entry in done.files.iter().filter(|entry| !dropped.has(id, &entry.path)) {
            let path = format!("{id}/{}", entry.path);
            match &entry.is {
                Content::File(blob) | Content::Executable(blob) => {
                    list(path, *blob, role, id, None)
                }
                Content::Link(target) => {
                    let text = Blob { sha256: Digest::of(target), bytes: target.len() as u64 };
                    list(path, text, role, id, Some(target.clone()));
                }
                Content::EmptyDirectory => {}
            }
        }
        for (stream, blob) in [("stdout", done.receipt.stdout), ("stderr", done.receipt.stderr)] {
            blob.into_iter().for_each(|blob| {
                list(task_log_path(id, stream), blob, ArtifactRole::Log, id, None)
            });
        }
    }
    all
}
