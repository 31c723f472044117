//! `visits.jsonl`, read once from start to end, with each line handed to the course of its case.

use std::collections::HashMap;

use oneknob_format::cohort::{Cohort, VISITS};
use oneknob_format::records::Record;

use super::case_visits::CaseVisits;
use super::conduct::Conduct;
use super::contents::Contents;
use super::evidence::Evidence;
use super::files::Claims;
use super::findings::Findings;
use super::raw::Rereader;

/// The cases whose first records are kept for the drills. All cases have the same rules.
const SPECIMENS: usize = 32;

/// One of each for every case of the plan.
pub type Followed<'a> = (Vec<CaseVisits<'a>>, Vec<Conduct>);

/// `None` if the journal cannot be read to its end.
pub fn follow<'a>(
    cohort: &Cohort,
    evidence: &'a Evidence,
    contents: &Contents,
    claims: &mut Claims,
    findings: &mut Findings,
) -> Option<Followed<'a>> {
    let cases = &evidence.plan.cases;
    let index: HashMap<&str, usize> = cases.iter().map(|case| &*case.id).zip(0..).collect();
    let mut courses: Vec<CaseVisits> =
        (0..cases.len()).map(|i| CaseVisits::new(evidence, i)).collect();
    let mut conducts: Vec<Conduct> = cases.iter().map(|_| Conduct::default()).collect();
    let any_timed = courses.iter().any(|course| !course.schedule.rounds.is_empty());
    let telling = courses.iter_mut().filter(|it| !any_timed || !it.schedule.rounds.is_empty());
    telling.take(SPECIMENS).for_each(CaseVisits::keep_opening);

    let mut rereader = Rereader::new(evidence);
    let records = cohort.records().map_err(|error| findings.problem(error)).ok()?;
    for (line, record) in (1..).zip(records) {
        let record = record.map_err(|error| findings.problem(error)).ok()?;
        if let Record::Visit(visit) = &record {
            claims.claim_visit(visit);
            findings.count("visits", 1);
        }
        let case = record.case();
        let Some(&index) = index.get(case) else {
            findings.problem(format!("{VISITS}, line {line}: no case {case} is planned"));
            continue;
        };
        let course = &mut courses[index];
        conducts[index].take(&evidence.plan, course.schedule, &record);
        let mut misread = None;
        if let (Record::Visit(visit), false) = (&record, course.lost) {
            match rereader.check(contents, course.case, visit) {
                Ok(samples) => findings.count("reported_samples", samples),
                Err(trouble) => misread = Some((trouble, visit.arm.clone())),
            }
        }
        course.take(line, record, contents, findings);
        // What else is wrong with a visit says more.
        if let Some((trouble, arm)) = misread.filter(|_| !course.lost) {
            let (before, who) = (findings.len(), format!("arm {arm} on case {}", course.case.id));
            let visit = || format!("{VISITS}, line {line} ({who})");
            findings.note_once::<()>(Err(trouble), visit, || format!("the samples of {who}"));
            course.lost = findings.len() > before;
        }
    }
    Some((courses, conducts))
}
