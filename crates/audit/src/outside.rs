//! `outside.jsonl` against the ledger, and the tools of a pack against both.

use std::collections::HashSet;

use oneknob_format::cohort::{
    Cohort, OUTSIDE, PACKED_TOOLS, TASKS, is_of_packed_tools, packed_path,
};
use oneknob_format::records::{OutsideFile, PackedEntry, PackedTools};

use super::evidence::Evidence;
use super::findings::{Checked, Findings, demand, same_count};
use super::store::Store;

/// What kind of file each is, and who owns it, rests on the word of the machine that ran it.
pub fn check(evidence: &Evidence, stated: &[OutsideFile]) -> Checked {
    let seen = &evidence.ledger.outside.files;
    same_count("files", stated.len(), seen.len())?;
    for (stated, seen) in stated.iter().zip(seen) {
        let [ours, theirs] = [stated, seen].map(|it| (&it.path, it.sha256, it.bytes, &it.step));
        demand!(ours == theirs, Outside => "it does not list {} as {TASKS} does", seen.path);
    }
    Ok(())
}

/// Each packed file has the bytes that its name says, and those that the run recorded for its path.
pub fn check_packed_tools(
    cohort: &Cohort,
    store: &Store,
    evidence: &Evidence,
    findings: &mut Findings,
) {
    let tools = store.get(PACKED_TOOLS).map(|_| cohort.read::<PackedTools>(PACKED_TOOLS));
    let Ok(tools) = tools.transpose().map_err(|error| findings.problem(error)) else { return };
    let mut listed = HashSet::from([PACKED_TOOLS.to_owned()]);
    for blob in tools.iter().flat_map(PackedTools::blobs) {
        let path = packed_path(blob.sha256);
        match store.get(&path) {
            Some(file) if file.link.is_none() && file.blob == blob => {}
            Some(_) => findings.file(&path, "was changed: it does not have the hash in its name"),
            None => findings.file(&path, format_args!("was removed: {PACKED_TOOLS} lists it")),
        }
        listed.insert(path);
    }
    let present = store.files().iter().filter(|file| is_of_packed_tools(&file.path));
    for file in present.filter(|file| !listed.contains(&file.path)) {
        findings.file(&file.path, format_args!("was added: {PACKED_TOOLS} does not list it"));
    }
    let Some(tools) = tools else { return };
    let mut differs = |path: &str, record: &str| {
        findings
            .problem(format!("{PACKED_TOOLS}: {path} is not what {record} says that the run used"));
    };
    for used in evidence.outside.iter().filter(|file| !file.volatile) {
        let path = tools.real_path(&used.path);
        let holds = match tools.entries.get(&path) {
            Some(PackedEntry::File { contents, .. }) => {
                contents.bytes == used.bytes && used.sha256.is_none_or(|it| it == contents.sha256)
            }
            Some(_) => false,
            None => tools.withheld.contains_key(&path),
        };
        if !holds {
            differs(&used.path, OUTSIDE);
        }
    }
    for (link, target) in &evidence.ledger.outside.links {
        let due = PackedEntry::Link(tools.real_path(target));
        if tools.entries.get(&tools.real_path(link)).is_some_and(|entry| *entry != due) {
            differs(link, TASKS);
        }
    }
    findings.count("packed_files", listed.len() - 1);
}
