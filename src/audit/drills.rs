//! Proof that the audit can fail: each drill plants one fault in a view of the evidence, and the
//! audit must find that very fault.
//!
//! A view holds one case. Its records go through the same checks as the real ones, and since no
//! later record can make up for a wrong one, the first few rounds are enough.

use super::contents::Contents;
use super::course::Course;
use super::evidence::Evidence;
use super::findings::{Fault, Findings};
use super::forgery::{self, Damage, Forger};
use super::misstate;
use crate::cohort::format::{Drill, DrillOutcome, Record};

enum Plant {
    /// Alters the records or the outputs, and returns the fault that the audit must find.
    Journal(fn(&mut Forger) -> Option<Fault>),
    Figure(Fault),
}

/// Each with what a cohort must have for it to apply.
const DRILLS: [(&str, Plant, &str); 19] = [
    ("zero time", Plant::Journal(forgery::zero_time), "a visit that measured a time"),
    ("wrong median", Plant::Figure(Fault::Median), "a case with results"),
    ("wrong ratio", Plant::Figure(Fault::Ratio), "a comparison with a ratio"),
    ("wrong loss bound", Plant::Figure(Fault::LossBound), "a comparison with a bound on its loss"),
    ("wrong gate", Plant::Figure(Fault::Gate), "a gate"),
    ("wrong replica ratio", Plant::Figure(Fault::Replica), "replicas"),
    ("relabelled replica", Plant::Journal(forgery::relabelled_replica), "replicas"),
    ("wrong ratio as built", Plant::Figure(Fault::AsBuilt), "a relinked step"),
    ("wrong interaction", Plant::Figure(Fault::Interaction), "a grid"),
    ("wrong ranking", Plant::Figure(Fault::Ranking), "a sweep or a grid"),
    ("missing visit", Plant::Journal(forgery::missing_visit), "two passed visits of one stage"),
    ("duplicate visit", Plant::Journal(forgery::duplicate_visit), "a passed visit"),
    ("swapped order", Plant::Journal(forgery::swapped_order), "two passed visits in one round"),
    ("broken guard", Plant::Journal(forgery::broken_guard), "a native visit with a buffer"),
    ("changed input", Plant::Journal(forgery::changed_input), "a native visit with an input"),
    ("wrong output hash", Plant::Journal(forgery::wrong_hash), "a passed visit with an output"),
    (
        "NaN output",
        Plant::Journal(|forger| forger.damage_output(Damage::NotANumber)),
        "an output of floats under a numeric rule",
    ),
    ("damaged last element", Plant::Journal(|forger| forger.damage_output(Damage::Last)), COMPARED),
    ("truncated output", Plant::Journal(|forger| forger.damage_output(Damage::Cut)), COMPARED),
];

const COMPARED: &str = "an output that is not empty, under a byte or numeric rule that can fail";

fn not_applicable(name: &str, detail: String) -> Drill {
    Drill { name: name.to_owned(), outcome: DrillOutcome::NotApplicable, detail }
}

pub fn not_run() -> Vec<Drill> {
    let why = "the evidence is rejected as it is";
    DRILLS.iter().map(|(name, ..)| not_applicable(name, why.to_owned())).collect()
}

pub fn run(
    evidence: &Evidence,
    courses: &[Course],
    contents: &mut Contents,
    findings: &mut Findings,
) -> Vec<Drill> {
    let mut specimens: Vec<&Course> =
        courses.iter().filter(|it| !it.opening().is_empty()).collect();
    specimens.sort_by_cached_key(|course| output_bytes(course));
    let lacking = if findings.is_complete() { "" } else { ", with none of its files left out" };
    let drill = |(name, plant, needs): &(&str, Plant, &str)| {
        let tried = match plant {
            Plant::Journal(forge) => {
                specimens.iter().find_map(|course| with_journal(evidence, course, contents, *forge))
            }
            Plant::Figure(fault) => misstate::plant(evidence, courses, *fault),
        };
        let Some((fault, found)) = tried else {
            return not_applicable(name, format!("it needs {needs}{lacking}"));
        };
        let (outcome, detail) = match found.first(fault) {
            Some(complaint) => (DrillOutcome::Rejected, complaint),
            None => {
                findings.problem(format!("the audit did not notice the drill `{name}`"));
                (DrillOutcome::Accepted, "the audit did not notice it")
            }
        };
        Drill { name: (*name).to_owned(), outcome, detail: detail.to_owned() }
    };
    DRILLS.iter().map(drill).collect()
}

fn output_bytes(course: &Course) -> u64 {
    let outputs = course.verified.iter().flat_map(|visit| visit.outputs.values());
    outputs.fold(0, |sum, output| sum.saturating_add(output.bytes))
}

fn with_journal(
    evidence: &Evidence,
    course: &Course,
    contents: &mut Contents,
    forge: fn(&mut Forger) -> Option<Fault>,
) -> Option<(Fault, Findings)> {
    let mut records: Vec<(usize, Record)> = course.opening().to_vec();
    let fault =
        forge(&mut Forger { plan: &evidence.plan, course, records: &mut records, contents })?;
    let (mut view, mut found) = (Course::new(evidence, course.index), Findings::default());
    for (line, record) in records {
        view.take(line, record, contents, &mut found);
    }
    // Where a pack left out what the check needs, the audit has said so already.
    (found.is_complete() || found.first(fault).is_some()).then_some((fault, found))
}
