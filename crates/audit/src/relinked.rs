//! Layouts: that each is its step's result but for what its receipt names, and that the functions of
//! a relinked file lie where the receipt says, and elsewhere in other replicas.
//!
//! Most layouts are dropped after the run's own audit. Later audits have only their receipts.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;
use object::{Object, ObjectSymbol, SymbolKind};
use oneknob_format::cohort::TASKS;
use oneknob_format::records::{
    Content, Digest, Finished, Relinked, Task, TaskId, TaskStatus, Varied, Work,
};

use super::contents::Contents;
use super::evidence::Evidence;
use super::findings::{Checked, Findings, demand, wrong};

/// A layout that was made, with the result of its step.
struct Made<'a> {
    task: &'a Task,
    ours: &'a Finished,
    built: &'a Finished,
}

impl Made<'_> {
    /// Whether its file at `path`, or the step's, has been dropped.
    fn lacks(&self, evidence: &Evidence, contents: &Contents, path: &str) -> bool {
        [&self.task.id, &self.built.receipt.id].into_iter().any(|id| {
            evidence.ledger.dropped.has(id, path) && !contents.has(&format!("{id}/{path}"))
        })
    }
}

fn layouts(Evidence { plan, ledger, .. }: &Evidence) -> impl Iterator<Item = Made<'_>> {
    plan.tasks.iter().filter_map(|task| {
        let Work::Layout(layout) = &task.work else { return None };
        let [ours, built] = [&task.id, &layout.of].map(|id| ledger.tasks.get(id).map(|it| &*it.0));
        Some(Made {
            task,
            ours: ours.filter(|it| it.receipt.status == TaskStatus::Ok)?,
            built: built?,
        })
    })
}

pub fn check(evidence: &Evidence, contents: &Contents, findings: &mut Findings) {
    let mut addresses: BTreeMap<(&TaskId, &str), Vec<Digest>> = BTreeMap::new();
    let mut as_built = AsBuilt::default();
    let mut described = BTreeSet::new();
    for made in layouts(evidence) {
        let subject = || format!("{TASKS}: {}", made.task.id);
        let record = made.ours.receipt.layout.as_deref();
        let record = record.ok_or_else(|| wrong!("it does not say what was varied"));
        let Some(record) = findings.note(record, subject) else { continue };
        described.insert(&made.task.id);
        findings.note(check_files(evidence, contents, &made, record), subject);
        for varied in &record.varied {
            let file = format!("{}/{}", made.task.id, varied.path);
            if !made.lacks(evidence, contents, &varied.path) {
                findings.note(check_varied(contents, &file, &made, varied, &mut as_built), subject);
            }
            addresses
                .entry((&made.built.receipt.id, &varied.path))
                .or_default()
                .push(varied.addresses);
        }
        findings.count("relinked files", record.varied.len());
    }
    for ((step, path), all) in addresses {
        if all.len() > 1 && all.iter().all(|it| *it == all[0]) {
            findings
                .problem(format!("{TASKS}: {step}/{path} has the same addresses in every layout"));
        }
    }
    let mut receipts = evidence.ledger.receipts();
    if let Some(it) = receipts.find(|it| it.layout.is_some() && !described.contains(&it.id)) {
        findings.problem(format!("{TASKS}: {} is no layout, and says what was varied", it.id));
    }
}

fn check_files(
    evidence: &Evidence,
    contents: &Contents,
    made: &Made,
    record: &Relinked,
) -> Checked {
    let Made { task, ours, built } = made;
    let theirs = || built.without_links();
    let same_paths = theirs().map(|it| &it.path).eq(ours.files.iter().map(|it| &it.path));
    demand!(same_paths, "it does not have the files of its step");
    let varied: BTreeSet<&String> = record.varied.iter().map(|it| &it.path).collect();
    let repointed: BTreeSet<&String> = record.repointed.iter().collect();
    let siblings = evidence.plan.siblings(task);
    let mut differing = 0;
    for (now, was) in ours.files.iter().zip(theirs()).filter(|(now, was)| now != was) {
        let path = &now.path;
        differing += 1;
        if varied.contains(path) {
            continue;
        }
        demand!(repointed.contains(path), "its {path} is not the step's, and it does not say why");
        if made.lacks(evidence, contents, path) {
            continue;
        }
        let bytes = |id: &TaskId, is: &Content| match is {
            Content::Link(target) => Ok(target.clone().into_bytes()),
            _ => contents.whole(contents.frozen(&format!("{id}/{path}"))?),
        };
        let mut expected = bytes(&built.receipt.id, &was.is)?;
        for (step, layout) in siblings.iter().filter(|(step, layout)| step.len() == layout.len()) {
            for start in memmem::find_iter(&expected, step.as_bytes()).collect::<Vec<_>>() {
                expected[start..][..step.len()].copy_from_slice(layout.as_bytes());
            }
        }
        let is_alike = std::mem::discriminant(&now.is) == std::mem::discriminant(&was.is);
        demand!(
            is_alike && expected == bytes(&task.id, &now.is)?,
            "its {path} differs from the step's in more than a directory's name"
        );
    }
    let named = record.varied.len() + record.repointed.len();
    demand!(differing == named, Layout => "it names a file as changed that is the step's own");
    Ok(())
}

type Functions = Vec<(String, u64)>;

/// The functions of the steps' own files, by path, so that each is read once for all its layouts.
type AsBuilt = BTreeMap<String, Checked<Functions>>;

fn functions(contents: &Contents, path: &str) -> Checked<Functions> {
    let bytes = contents.whole(contents.frozen(path)?)?;
    let file = object::File::parse(&*bytes).map_err(|_| wrong!("{path} is not a program"))?;
    let code = file.symbols().filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined());
    let mut all: Functions =
        code.filter_map(|it| Some((it.name().ok()?.into(), it.address()))).collect();
    all.sort();
    Ok(all)
}

fn check_varied(
    contents: &Contents,
    file: &str,
    made: &Made,
    varied: &Varied,
    as_built: &mut AsBuilt,
) -> Checked {
    let (path, now) = (&varied.path, functions(contents, file)?);
    let listed: String = now.iter().map(|(name, address)| format!("{name}\0{address}\0")).collect();
    demand!(
        now.len() as u64 == varied.functions && Digest::of(listed) == varied.addresses,
        Layout => "the functions of its {path} do not lie where it says"
    );
    let original = format!("{}/{path}", made.built.receipt.id);
    let before = as_built.entry(original.clone()).or_insert_with(|| functions(contents, &original));
    let before = before.as_ref().map_err(Clone::clone)?;
    let moved =
        now.iter().filter(|function| before.binary_search(function).is_err()).count() as u64;
    // A symbol that was stripped from the step's file cannot show that its function stayed.
    let stripped = (now.len() as u64).saturating_sub(before.len() as u64);
    demand!(
        varied.moved > 0 && (moved.saturating_sub(stripped)..=moved).contains(&varied.moved),
        Layout => "it is not {} functions of its {path} that moved", varied.moved
    );
    Ok(())
}

/// The drill: the step's own file is passed off as one that was linked with a seed.
pub fn with_unmoved_file(evidence: &Evidence, contents: &Contents) -> Option<(Checked, String)> {
    layouts(evidence).find_map(|made| {
        let record = made.ours.receipt.layout.as_ref()?;
        let varied = record.varied.first()?;
        let outcome = if made.lacks(evidence, contents, &varied.path) {
            let mut forged = made.ours.clone();
            let unmoved = made.built.files.iter().find(|it| it.path == varied.path)?;
            *forged.files.iter_mut().find(|it| it.path == varied.path)? = unmoved.clone();
            check_files(evidence, contents, &Made { ours: &forged, ..made }, record)
        } else {
            let file = format!("{}/{}", made.built.receipt.id, varied.path);
            check_varied(contents, &file, &made, varied, &mut AsBuilt::default())
        };
        Some((outcome, format!("{TASKS}: {}", made.task.id)))
    })
}
