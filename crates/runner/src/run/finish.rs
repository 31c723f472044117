//! The end of a run: tidy the cohort, write the results, audit it and seal it.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use oneknob_format::cohort::{self, Cohort, tree};
use oneknob_format::error::Code;
use oneknob_format::records::{
    Agreement, Dropped, Gate, LedgerItem, OutsideFile, Provenance, Results, RunStatus, Schedule,
    Undecided, Work, software_of,
};
use oneknob_format::sealed::Sealed;
use oneknob_study::analysis::{self, Facts};

use super::shrink::{self, Sharing};
use super::{Auditor, Ending, secrets};
use crate::capture::{discard, drop_scratch};
use crate::exec::outside::{self, Installations};
use crate::exec::patterns;
use crate::exec::study::Study;
use crate::packed;
use crate::provenance::{self, Draft};
use crate::replay::journal::Journal;
use crate::sys::{host, signals};

/// Writes the results, and returns the provenance but for the audit.
pub fn conclude(study: &Study, schedule: Schedule, journal: Journal) -> Result<Draft> {
    study.progress.begin("audit", 1);
    study.progress.working_on(|| "rehashing every file and recomputing every figure".to_owned());
    drop_unclaimed_outputs(study, &journal)?;
    drop_unclaimed_results(study)?;
    shrink(study, &journal)?;
    let outside = list_outside(study)?;
    let results = analysis::compute(&facts(study, outside)?, &schedule, &journal.cases);
    let software = software_of(journal.cases.iter().flat_map(|case| &case.verified));
    let stored = journal.into_stored();
    tree::remove(&study.cohort.path(cohort::WORK)).context("cannot remove the work directory")?;
    study.cohort.write(cohort::RESULTS, &results)?;
    Ok(provenance::draft(study, &stored, software, &results))
}

/// Decides what is to go after the audit, and stores the rest once. Where a visit has failed, its
/// programs are left for the user to try.
fn shrink(study: &Study, journal: &Journal) -> Result<()> {
    let is_sound =
        study.ledger.failures().is_empty() && !journal.cases.iter().any(|it| it.has_failed());
    if is_sound && study.ledger.dropped().is_none() {
        let dropped = Some(shrink::droppable(study)).filter(|it| *it != Dropped::default());
        study.record(dropped.map(LedgerItem::Dropped))?;
    }
    let dropped = study.ledger.dropped().unwrap_or_default();
    let mut sharing = Sharing::new(study.work.join("shared"));
    for done in study.plan.tasks.iter().filter_map(|task| study.ledger.task(&task.id)) {
        sharing.add(&study.cohort, &done, &dropped);
    }
    Ok(())
}

/// Writes `outside.jsonl` as far as the run has come, and returns its lines.
pub fn list_outside(study: &Study) -> Result<Vec<OutsideFile>> {
    study.record([])?;
    let used = study.ledger.outside();
    let installed = Installations::of(&used, &study.ledger.tools(), &study.surroundings.origin);
    let mut files = outside::describe(used, &installed, study.outside.started);
    if study.info.among_packed_tools {
        let packers = Cohort::at(packed::PARENT.as_ref())?.outside()?.unwrap_or_default();
        outside::copy_owners(&packers.files, &mut files);
    }
    let mut text = Vec::new();
    for file in &files {
        serde_json::to_writer(&mut text, file)?;
        text.push(b'\n');
    }
    cohort::write_file(&study.cohort.path(cohort::OUTSIDE), &text)?;
    Ok(files)
}

fn facts(study: &Study, outside: Vec<OutsideFile>) -> Result<Facts<'_>> {
    let (plan, ledger) = (&study.plan, &study.ledger);
    let mut predicted = HashMap::new();
    if let Some(model) = &plan.model {
        let tasks = plan.tasks.iter().filter(|task| task.name == "model");
        let steps = tasks.filter(|task| matches!(task.work, Work::Step(_)));
        for id in steps.map(|task| &task.id).filter(|id| ledger.succeeded(id)) {
            let printed = fs::read(study.cohort.path(cohort::task_log_path(id, "stdout")))?;
            let number = patterns::prediction(model, &printed).context(id.clone())?;
            predicted.insert(id.clone(), number);
        }
    }
    let parent =
        study.info.keeps_parent().then(|| study.cohort.read::<Results>(cohort::PARENT_RESULTS));
    Ok(Facts {
        outside,
        parent: parent.transpose()?.map(|results| results.comparisons),
        plan,
        tasks: ledger.tasks(),
        nodes: ledger.nodes(),
        failures: ledger.failures(),
        predicted,
        clock_step_ns: host::clock_step_ns(),
        page_bytes: host::page_bytes(),
    })
}

/// The audit reads everything anew, so the run first lets go of its own copy.
pub fn seal(study: Study, mut draft: Draft, audit: Auditor) -> Result<Ending> {
    let dropped = study.ledger.dropped().unwrap_or_default();
    let (cohort, progress) = study.close();
    let audit = audit(&cohort);
    signals::check()?;
    cohort.write(cohort::AUDIT, &audit)?;
    shrink::remove(&cohort, &dropped)?;
    let Provenance { secrets, artifacts, .. } = &mut draft.provenance;
    *secrets = secrets::inherited(&cohort, artifacts).unwrap_or_default();
    secrets.extend(secrets::holders_of_secrets(&cohort, artifacts)?);
    provenance::seal(&cohort, draft, &audit)?;
    progress.end();
    let sealed = Sealed::fresh(&cohort)?;
    Ok(Ending { code: exit_code(&sealed), sealed: Some(sealed) })
}

pub fn exit_code(Sealed { plan, run, results, audit, .. }: &Sealed) -> Code {
    let outcomes = results.replication.iter().flatten().map(|row| row.outcome);
    let is_same = if run.expect_same { Agreement::of_all(outcomes) } else { Some(true) };
    match (results.gate, is_same) {
        _ if !audit.passed => Code::Audit,
        _ if results.status == RunStatus::Failed => Code::Failed,
        (Some(Gate::Tripped), _) | (_, Some(false)) => Code::Gate,
        (_, None) => Code::Undecided,
        (Some(Gate::Undecided), _) if plan.analysis.undecided == Undecided::Fail => Code::Undecided,
        _ => Code::Done,
    }
}

/// Removes stored files that no visit names, as those of a visit that was interrupted. After a
/// loss of power they may not even hold what their names say.
pub fn drop_unclaimed_outputs(study: &Study, journal: &Journal) -> Result<()> {
    for dir in [cohort::OUTPUTS, cohort::VISIT_LOGS] {
        for entry in fs::read_dir(study.cohort.path(dir)).into_iter().flatten() {
            let entry = entry?;
            if !journal.stored.contains_key(&format!("{dir}/{}", entry.file_name().display())) {
                tree::remove(&entry.path()).with_context(|| format!("cannot tidy {dir}"))?;
            }
        }
    }
    Ok(())
}

/// Removes scratch paths, and all that an interrupted task left which never ran again.
fn drop_unclaimed_results(study: &Study) -> Result<()> {
    for task in &study.plan.tasks {
        match (study.ledger.task(&task.id), study.plan.step_of(task)) {
            (None, _) => discard(study, task)?,
            (Some(done), Some(step))
                if done.receipt.sha256.is_some() && !step.scratch.is_empty() =>
            {
                drop_scratch(step, &study.cohort.path(&task.id))?
            }
            _ => {}
        }
    }
    Ok(())
}
