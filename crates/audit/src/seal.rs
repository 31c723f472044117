//! `provenance.json` against the files on disk, and against the records that it summarises.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use oneknob_format::cohort::{
    AUDIT, Cohort, OMITTED, PLAN, PROVENANCE, RESULTS, RUN, SIGNATURE, TASKS, is_of_packed_tools,
    to_json,
};
use oneknob_format::records::{
    ArtifactRole, Audit, Omitted, Provenance, Receipt, SourceSummary, Task, TaskStatus, Work,
};

use super::evidence::Evidence;
use super::files::Claims;
use super::findings::Findings;
use super::store::Store;
use super::{canonical, claim, drills};

pub struct Seal {
    provenance: Provenance,
    /// What the file holds beyond that.
    surplus: Option<String>,
}

impl Seal {
    pub fn check_software(
        &self,
        courses: &[super::case_visits::CaseVisits],
        findings: &mut Findings,
    ) {
        let verified = courses.iter().flat_map(|course| &course.verified);
        if self.provenance.software != oneknob_format::records::software_of(verified) {
            findings.problem(format!("{PROVENANCE}: `software` disagrees with the visits"));
        }
    }

    pub fn read(cohort: &Cohort) -> Result<Seal> {
        let provenance = cohort.read(PROVENANCE)?;
        let surplus = canonical::check(&cohort.bytes(PROVENANCE)?, &to_json(&provenance)?).err();
        Ok(Seal { provenance, surplus })
    }

    pub fn lists(&self, path: &str) -> bool {
        self.provenance.artifacts.contains_key(path)
    }

    /// Accepts the files that a pack left out as unchecked, where they would count as removed.
    pub fn admit_omissions(&self, cohort: &Cohort, store: &mut Store, findings: &mut Findings) {
        if store.get(OMITTED).is_none() {
            return;
        }
        let paths: BTreeSet<String> = match cohort.read::<Omitted>(OMITTED) {
            Ok(omitted) => omitted.paths.into_iter().collect(),
            Err(error) => return findings.problem(error),
        };
        let mut absent = Vec::new();
        for path in paths.iter().filter(|path| store.get(path).is_none()) {
            match self.provenance.artifacts.get_key_value(path) {
                Some(listed) if listed.1.role != ArtifactRole::Record && path.contains('/') => {
                    findings.unchecked(format!("{path} was left out of the pack"));
                    absent.push(listed);
                }
                _ => findings.problem(format!("{OMITTED}: no pack leaves out {path}")),
            }
        }
        if absent.is_empty() {
            findings.file(OMITTED, "accounts for no missing file; without it the cohort is whole");
        }
        store.assume(absent.into_iter());
    }

    /// Names every file that was changed, removed or added since the seal.
    pub fn check_files(&self, store: &Store, findings: &mut Findings) {
        let mut listed = self.provenance.artifacts.iter().peekable();
        let removed = format!("was removed: {PROVENANCE} lists it");
        for file in store.files() {
            while let Some((path, _)) = listed.next_if(|(path, _)| **path < file.path) {
                findings.file(path, &removed);
            }
            let path = file.path.as_str();
            match listed.next_if(|(listed, _)| *listed == path) {
                Some((_, artifact))
                    if (artifact.sha256, artifact.bytes, &artifact.link)
                        == (file.blob.sha256, file.blob.bytes, &file.link) => {}
                Some(_) => {
                    findings.file(path, format!("was changed: it is not what {PROVENANCE} lists"));
                }
                None if path == OMITTED || path == SIGNATURE || is_of_packed_tools(path) => {}
                None if path == PROVENANCE => {
                    if let Some(why) = &self.surplus {
                        findings.file(path, format!("was changed: {why}"));
                    }
                }
                None => findings.file(path, format!("was added: {PROVENANCE} does not list it")),
            }
        }
        listed.for_each(|(path, _)| findings.file(path, &removed));
    }

    pub fn check_makers(&self, claims: &Claims, findings: &mut Findings) {
        for (file, (role, task)) in claims.iter() {
            let Some(artifact) = self.provenance.artifacts.get(&file.path) else { continue };
            if (artifact.role, artifact.task.as_str()) != (role, task) {
                let path = &file.path;
                findings.problem(format!(
                    "{PROVENANCE}: {path} should have the role {role} and the task {task}"
                ));
            }
        }
    }

    /// Every field but the time of finishing repeats something from another record.
    pub fn check_summary(&mut self, cohort: &Cohort, evidence: &Evidence, findings: &mut Findings) {
        let Evidence { plan, run, ledger, results, .. } = evidence;
        // No later check needs these, and there may be very many.
        let receipts = std::mem::take(&mut self.provenance.tasks);
        let seal = &self.provenance;
        let mut verdicts = BTreeMap::new();
        for comparison in &results.comparisons {
            *verdicts.entry(comparison.verdict).or_insert(0) += 1;
        }
        let mut nodes: Vec<_> = ledger.nodes.iter().collect();
        nodes.sort_by_key(|node| &node.name);
        let mut tools: Vec<_> = ledger.tools.iter().collect();
        tools.sort_by_key(|tool| (&tool.path, &tool.node));
        let done = || plan.tasks.iter().filter_map(|task| Some((task, ledger.receipt(&task.id)?)));
        let sources: Vec<_> = done().filter_map(|(task, receipt)| summary(task, receipt)).collect();
        let kept = done().filter(|(task, _)| !ledger.dropped.layouts.contains(&task.id));
        // The stored `passed` is never consulted; what it summed up is.
        let audit = cohort.read::<Audit>(AUDIT).map_err(|error| findings.problem(error)).ok();
        let drills = || audit.iter().flat_map(|audit| &audit.drills);
        let has_drill = |name| drills().any(|drill| drill.name == name);
        let since = [(2, drills::WARNINGS), (3, drills::TOTAL)];
        if since.into_iter().any(|(rules, name)| results.rules < rules && has_drill(name)) {
            findings.problem(format!("{RESULTS}: its `rules` are older than the run's own audit"));
        }
        let audit_agrees = audit.is_none_or(|audit| audit.problems.is_empty() == seal.audit_passed);
        let fields = [
            ("name", seal.name == plan.name, PLAN),
            ("question", seal.question == plan.question, PLAN),
            ("overrides", seal.overrides == plan.overrides, PLAN),
            ("status", seal.status == results.status, RESULTS),
            ("qualification", seal.qualification == results.qualification, RESULTS),
            ("verdicts", seal.verdicts == verdicts, RESULTS),
            ("audit_passed", audit_agrees, AUDIT),
            ("started", seal.started == run.started, RUN),
            ("parent", seal.parent == run.parent, RUN),
            ("deviations", seal.deviations == run.deviations, RUN),
            ("runner", seal.runner == run.runner, RUN),
            ("executor", seal.executor == run.executor, RUN),
            ("host", seal.host == run.host, RUN),
            ("environment", seal.environment == run.environment, RUN),
            ("nodes", seal.nodes.iter().eq(nodes), TASKS),
            ("tools", seal.tools.iter().eq(tools), TASKS),
            ("sources", seal.sources == sources, TASKS),
            ("tasks", receipts.iter().eq(kept.map(|(_, receipt)| receipt)), TASKS),
        ];
        for (field, _, record) in fields.into_iter().filter(|(_, agrees, _)| !agrees) {
            findings.problem(format!("{PROVENANCE}: `{field}` disagrees with {record}"));
        }
        findings.note(claim::check(evidence, seal.claim.as_ref()), || PROVENANCE.to_owned());
        if humantime::parse_rfc3339(&seal.finished).is_err() {
            findings.problem(format!("{PROVENANCE}: `finished` is not a time"));
        }
    }
}

/// No record vouches for a signature, so nothing else may pass under its name.
pub fn check_signature(cohort: &Cohort, store: &Store, findings: &mut Findings) {
    const MOST_BYTES: u64 = 1 << 16;
    let Some(file) = store.get(SIGNATURE) else { return };
    let is_armoured = |bytes: Vec<u8>| {
        let text = bytes.trim_ascii().strip_prefix(b"-----BEGIN SSH SIGNATURE-----");
        let body = text.and_then(|text| text.strip_suffix(b"-----END SSH SIGNATURE-----"));
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(byte);
        body.is_some_and(|body| body.iter().all(is_base64))
    };
    let is_small = file.link.is_none() && file.blob.bytes <= MOST_BYTES;
    if !is_small || !cohort.bytes(SIGNATURE).is_ok_and(is_armoured) {
        findings.file(SIGNATURE, "is not an SSH signature");
    }
}

fn summary(task: &Task, receipt: &Receipt) -> Option<SourceSummary> {
    let (Work::Source(source), TaskStatus::Ok) = (&task.work, receipt.status) else { return None };
    Some(SourceSummary {
        name: task.name.to_string(),
        task: task.id.clone(),
        origin: source.origin.clone(),
        sha256: receipt.sha256?,
        pinned: receipt.source.as_deref().cloned().unwrap_or_default(),
    })
}
