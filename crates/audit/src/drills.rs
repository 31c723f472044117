//! Proof that the audit can fail: each drill plants one fault in a view of the evidence, and the
//! audit must find that very fault.
//!
//! A view holds one case. Its records go through the same checks as the real ones, and since no
//! later record can make up for a wrong one, the first few rounds are enough.

use oneknob_format::cohort::{OUTSIDE, PROVENANCE, RESULTS, VISITS};
use oneknob_format::records::{
    Agreement, Drill, DrillOutcome, Kind, MetricOrigin, Record, Touch, Traced,
};
use oneknob_format::remarks;

use super::case_visits::CaseVisits;
use super::contents::Contents;
use super::evidence::Evidence;
use super::findings::{Checked, Fault, Findings};
use super::forgery::{self, Damage, Forger};
use super::manifest::{self, Forgeries};
use super::raw::{Rereader, has_witness};
use super::warnings::Expected;
use super::{claim, misstate, outside, overall, reach, rerun, samples};

/// What has passed the audit.
pub struct Subjects<'a> {
    pub evidence: &'a Evidence,
    pub courses: &'a [CaseVisits<'a>],
    pub manifest: &'a Forgeries,
    pub warnings: &'a Expected,
}

enum Plant {
    /// Alters the records or the outputs, and returns the fault that the audit must find.
    Journal(fn(&mut Forger) -> Option<Fault>),
    Figure(Fault),
    /// Alters a copy of something, and returns what the audit says of it.
    Other(fn(&Subjects, &Contents) -> Option<(Fault, Findings)>),
}

/// Each with what a cohort must have for it to apply.
const DRILLS: &[(&str, Plant, &str)] = &[
    ("zero time", Plant::Journal(forgery::zero_time), "a visit that measured a time"),
    ("wrong median", Plant::Figure(Fault::Median), "a case with results"),
    ("wrong ratio", Plant::Figure(Fault::Ratio), "a comparison with a ratio"),
    (TOTAL, Plant::Figure(Fault::Total), "a comparison with a ratio of totals"),
    (
        "wrong test of totals",
        Plant::Figure(Fault::RareRuns),
        "a total that differs from its estimate",
    ),
    ("wrong loss bound", Plant::Figure(Fault::LossBound), "a comparison with a bound on its loss"),
    ("wrong gate", Plant::Figure(Fault::Gate), "a gate"),
    ("wrong replica ratio", Plant::Figure(Fault::Replica), "replicas"),
    ("relabelled replica", Plant::Journal(forgery::relabelled_replica), "replicas"),
    ("wrong ratio as built", Plant::Figure(Fault::AsBuilt), "a relinked step"),
    ("wrong unsliced ratio", Plant::Figure(Fault::Unsliced), "slices"),
    ("whole run among slices", Plant::Journal(forgery::whole_run), "slices"),
    ("wrong interaction", Plant::Figure(Fault::Interaction), "a grid"),
    ("wrong effect", Plant::Figure(Fault::Effect), "a grid or a screen"),
    ("wrong joint effect", Plant::Figure(Fault::JointEffect), "a grid or a screen"),
    ("wrong ranking", Plant::Figure(Fault::Ranking), "a sweep or a grid"),
    ("wrong overall", Plant::Other(wrong_overall), "a change over all cases"),
    ("wrong replication", Plant::Other(wrong_replication), "a rerun with a comparison"),
    ("missing visit", Plant::Journal(forgery::missing_visit), "two passed visits of one stage"),
    ("duplicate visit", Plant::Journal(forgery::duplicate_visit), "a passed visit"),
    ("swapped order", Plant::Journal(forgery::swapped_order), "two passed visits in one round"),
    ("broken guard", Plant::Journal(forgery::broken_guard), "a native visit with a buffer"),
    ("changed input", Plant::Journal(forgery::changed_input), "a native visit with an input"),
    ("wrong batch", Plant::Journal(forgery::halved_batches), "a visit of a Python function"),
    ("wrong output hash", Plant::Journal(forgery::wrong_hash), "a passed visit with an output"),
    (
        "NaN output",
        Plant::Journal(|forger| forger.damage_output(Damage::NotANumber)),
        "an output of floats under a numeric rule",
    ),
    ("damaged last element", Plant::Journal(|forger| forger.damage_output(Damage::Last)), COMPARED),
    ("truncated output", Plant::Journal(|forger| forger.damage_output(Damage::Cut)), COMPARED),
    (
        "doubled samples",
        Plant::Other(doubled_samples),
        "a command that reported samples, or that ran with no `prepare` and no service",
    ),
    (
        "wrong unlike lines",
        Plant::Journal(forgery::other_lines),
        "an output that differs under `same_output`",
    ),
    ("padded size", Plant::Other(padded_size), "the size of an output that layouts change"),
    ("wrong file size", Plant::Journal(wrong_file_size), "the size of a step's file"),
    ("wrong outside file", Plant::Other(wrong_outside_file), "a file that was read outside"),
    (
        "changed function",
        Plant::Other(changed_function),
        "an untouched benchmark that entered a function",
    ),
    (
        "changed file",
        Plant::Other(changed_file),
        "an untouched benchmark, and arms that differ in a file",
    ),
    ("unmoved layout", Plant::Other(unmoved_layout), "a file that was relinked"),
    ("relabelled knob", Plant::Other(relabelled_knob), "a variant"),
    ("other manifest", Plant::Other(other_manifest), "a manifest"),
    (WARNINGS, Plant::Other(altered_warnings), "results"),
    ("altered claim", Plant::Other(altered_claim), "a comparison"),
];

/// No release that works by rules 1 has this drill.
pub const WARNINGS: &str = "altered warnings";

/// Nor has any that works by rules 2 this one.
pub const TOTAL: &str = "wrong total";

const COMPARED: &str = "an output that is not empty, under a byte or numeric rule that can fail";

fn not_applicable(name: &str, detail: String) -> Drill {
    Drill { name: name.to_owned(), outcome: DrillOutcome::NotApplicable, detail }
}

pub fn not_run() -> Vec<Drill> {
    let why = "the evidence is rejected as it is";
    DRILLS.iter().map(|(name, ..)| not_applicable(name, why.to_owned())).collect()
}

pub fn run(subjects: &Subjects, contents: &mut Contents, findings: &mut Findings) -> Vec<Drill> {
    let Subjects { evidence, courses, .. } = *subjects;
    let mut specimens: Vec<&CaseVisits> =
        courses.iter().filter(|it| !it.opening().is_empty()).collect();
    specimens.sort_by_key(|course| output_bytes(course));
    let lacking = if findings.is_complete() { "" } else { ", with none of its files left out" };
    let drill = |(name, plant, needs): &(&str, Plant, &str)| {
        let tried = match plant {
            Plant::Journal(forge) => {
                specimens.iter().find_map(|course| with_journal(evidence, course, contents, *forge))
            }
            Plant::Figure(fault) => misstate::plant(evidence, courses, *fault),
            Plant::Other(forge) => forge(subjects, contents),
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

fn output_bytes(course: &CaseVisits) -> u64 {
    let outputs = course.verified.iter().flat_map(|visit| visit.outputs.values());
    outputs.fold(0, |sum, output| sum.saturating_add(output.bytes))
}

fn with_journal(
    evidence: &Evidence,
    course: &CaseVisits,
    contents: &mut Contents,
    forge: fn(&mut Forger) -> Option<Fault>,
) -> Option<(Fault, Findings)> {
    let mut records: Vec<(usize, Record)> = course.opening().to_vec();
    let fault =
        forge(&mut Forger { plan: &evidence.plan, course, records: &mut records, contents })?;
    let (mut view, mut found) = (CaseVisits::new(evidence, course.index), Findings::default());
    for (line, record) in records {
        view.take(line, record, contents, &mut found);
    }
    // Where a pack left out what the check needs, the audit has said so already.
    (found.is_complete() || found.first(fault).is_some()).then_some((fault, found))
}

fn noted<T>(fault: Fault, outcome: Checked<T>, subject: String) -> Option<(Fault, Findings)> {
    let mut found = Findings::default();
    found.note(outcome, || subject);
    found.is_complete().then_some((fault, found))
}

/// Doubles every sample of a visit, and leaves what its command reported.
fn doubled_samples(subjects: &Subjects, contents: &Contents) -> Option<(Fault, Findings)> {
    let Subjects { evidence, courses, .. } = *subjects;
    let (case, visit) = courses.iter().filter(|it| it.has_samples()).find_map(
        |CaseVisits { case, verified, .. }| {
            let mut visits = case.setups.iter().zip(verified);
            Some((
                *case,
                visits.find(|(setup, visit)| has_witness(&evidence.plan, setup, visit))?.1,
            ))
        },
    )?;
    let mut forged = visit.clone();
    let samples = [&mut forged.samples].into_iter().chain(forged.benchmarks.values_mut());
    let samples = samples.flat_map(|by_metric| by_metric.values_mut().flatten());
    samples.for_each(|sample| *sample = if *sample == 0.0 { 1.0 } else { 2.0 * *sample });
    // The samples of a counter follow from the visit's readings, so those must go along.
    let readings = forged.readings.values_mut().flatten();
    readings.for_each(|it| it.end = it.end.wrapping_add(it.end.abs_diff(it.start).max(1)));
    let outcome = Rereader::new(evidence).check(contents, case, &forged);
    noted(Fault::Reading, outcome, format!("{VISITS} (arm {} on case {})", visit.arm, case.id))
}

/// Passes off the size that a layout has as the size of what was built.
fn padded_size(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let plan = &subjects.evidence.plan;
    let sized = plan.metrics.iter().filter_map(|(name, metric)| match &metric.from {
        MetricOrigin::SizeOf(output) if plan.measure.kind != Kind::Native => Some((name, output)),
        _ => None,
    });
    let mut pairings = sized.flat_map(|it| subjects.courses.iter().map(move |course| (it, course)));
    pairings.find_map(|((metric, output), course)| {
        let unpadded = course.unpadded(0)?;
        let mut forged = course.verified.first()?.clone();
        let padded = forged.outputs.get(output)?.bytes.max(unpadded.get(output)?.bytes + 1);
        forged.samples.insert(metric.clone(), vec![padded as f64; plan.replay.samples as usize]);
        let outcome = samples::check_measured(plan, &forged, Some(unpadded));
        noted(
            Fault::Size,
            outcome,
            format!("{VISITS} (arm {} on case {})", forged.arm, forged.case),
        )
    })
}

fn wrong_file_size(forger: &mut Forger) -> Option<Fault> {
    let metric = forger.course.case.setups[0].sized.keys().next()?;
    let sample = forger.records.iter_mut().find_map(|(_, record)| match record {
        Record::Visit(visit) => visit.samples.get_mut(metric)?.first_mut(),
        Record::Event(_) => None,
    });
    *sample? += 1.0;
    Some(Fault::Size)
}

fn wrong_overall(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let mut forged = subjects.evidence.results.overall.clone();
    let figures = forged.iter_mut().filter_map(|row| match &mut row.interval {
        Some([low, _]) => Some(low),
        None => row.estimate.as_mut(),
    });
    figures.map(misstate::nudge).next()?;
    let outcome = overall::check(subjects.evidence, subjects.courses, &forged);
    noted(Fault::Overall, outcome, RESULTS.to_owned())
}

/// Says that a finding held where it did not, or else that it did not.
fn wrong_replication(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let mut forged = subjects.evidence.results.replication.clone()?;
    let outcome = &mut forged.iter_mut().min_by_key(|row| row.outcome)?.outcome;
    *outcome = match outcome {
        Agreement::Replicated => Agreement::Smaller,
        _ => Agreement::Replicated,
    };
    let outcome = rerun::check_replication(subjects.evidence, Some(&forged));
    noted(Fault::Replication, outcome, RESULTS.to_owned())
}

fn wrong_outside_file(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let mut forged = subjects.evidence.outside.clone();
    forged.iter_mut().find_map(|file| file.sha256.as_mut())?.0[0] ^= 1;
    noted(Fault::Outside, outside::check(subjects.evidence, &forged), OUTSIDE.to_owned())
}

/// Alters the evidence for a benchmark that is untouched. `alter` gets its trace, its base and its variant.
fn with_reach(
    Subjects { evidence, courses, .. }: &Subjects,
    contents: &Contents,
    alter: fn(&mut Traced, &reach::Arm, &mut reach::Arm) -> Option<()>,
) -> Option<(Fault, Findings)> {
    courses.iter().find_map(|course| {
        let reached = course.reached.as_ref()?;
        let mut arms = reach::read(evidence, course.case, contents).ok()?;
        let mut claims = reach::claims(evidence, reached).ok()?.into_iter();
        let (benchmark, places, _) = claims.find(|(.., touch)| **touch == Touch::Untouched)?;
        let [variant, base] = arms.get_disjoint_mut(places).ok()?;
        let place = base.reach.traces.iter().position(|it| it.benchmark.as_deref() == benchmark)?;
        let mut traced = base.reach.traces[place].clone();
        alter(&mut traced, base, variant)?;
        base.reach.traces[place] = traced;
        noted(Fault::Reach, reach::check(evidence, &arms, reached), VISITS.to_owned())
    })
}

/// Gives the variant another version of a function that the benchmark entered.
fn changed_function(subjects: &Subjects, contents: &Contents) -> Option<(Fault, Findings)> {
    with_reach(subjects, contents, |traced, base, variant| {
        let (path, place) = traced.entered.iter().find_map(|it| Some((it.0, *it.1.last()?)))?;
        let symbol = base.reach.code.get(path)?.functions.keys().nth(place as usize)?;
        variant.reach.code.get_mut(path)?.functions.get_mut(symbol)?.push('0');
        Some(())
    })
}

/// Has the benchmark read a file in which the arms differ.
fn changed_file(subjects: &Subjects, contents: &Contents) -> Option<(Fault, Findings)> {
    with_reach(subjects, contents, |traced, base, variant| {
        traced.read.insert(base.file_unlike(variant)?);
        Some(())
    })
}

fn unmoved_layout(subjects: &Subjects, contents: &Contents) -> Option<(Fault, Findings)> {
    let (outcome, subject) = super::relinked::with_unmoved_file(subjects.evidence, contents)?;
    noted(Fault::Layout, outcome, subject)
}

fn relabelled_knob(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let outcome = subjects.manifest.relabelled_knob.clone()?;
    noted(Fault::Knob, outcome, manifest::subject())
}

fn other_manifest(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let outcome = subjects.manifest.other_text.clone();
    noted(Fault::Manifest, outcome, manifest::subject())
}

fn altered_claim(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    noted(Fault::Claim, claim::with_other_verdict(subjects.evidence)?, PROVENANCE.to_owned())
}

/// Deletes the warnings, or adds one where there are none.
fn altered_warnings(subjects: &Subjects, _: &Contents) -> Option<(Fault, Findings)> {
    let results = &subjects.evidence.results;
    let forged = Vec::from_iter(results.warnings.is_empty().then(remarks::fixed_order));
    noted(Fault::Warning, subjects.warnings.check(results, &forged), RESULTS.to_owned())
}
