//! Checking a cohort from its files alone. `docs/audit.md` says what is checked.
//!
//! It shares the planner and the harnesses' parsers with the run. All arithmetic is its own, since a
//! mistake that both shared would go unseen. Nothing here runs a command, writes a file or reads outside.

mod arithmetic;
mod arrays;
mod canonical;
mod case_visits;
mod claim;
mod conduct;
mod contents;
mod counters;
mod doubts;
mod drills;
mod effects;
mod evidence;
mod figures;
mod files;
mod findings;
mod forgery;
mod gates;
mod groups;
mod habits;
mod journal;
mod listings;
mod manifest;
mod misstate;
#[cfg(test)]
#[path = "../../../tests/support/mutation.rs"]
mod mutation;
mod native;
mod numeric;
mod outside;
mod overall;
mod python;
mod raw;
mod reach;
mod recompute;
mod relinked;
mod rerun;
mod rules;
mod samples;
mod schedule;
mod seal;
pub mod search;
mod series;
mod shapes;
mod store;
mod summary;
mod tally;
mod totals;
mod warnings;

use std::thread;

use oneknob_format::cohort::{Cohort, OUTSIDE, PROVENANCE, RESULTS, RUN, is_bystander};
use oneknob_format::records::{Audit, Drill, IdPrefix};

use contents::Contents;
use drills::Subjects;
use evidence::Evidence;
use files::Claims;
use findings::Findings;
use seal::Seal;
use store::Store;
use warnings::Expected;

/// The run's own audit, which holds the files against the receipts and the journal.
pub fn before_seal(cohort: &Cohort) -> Audit {
    let mut findings = Findings::default();
    let (store, evidence) = survey_while(cohort, &mut findings, || Evidence::read(cohort));
    let evidence = Evidence::vetted(evidence, &mut findings);
    let drills = store
        .zip(evidence)
        .and_then(|(store, evidence)| examine(cohort, &store, &evidence, None, &mut findings));
    findings.into_audit(drills.unwrap_or_else(drills::not_run))
}

/// The audit of a sealed cohort, which also checks the provenance and, if one is given, the id.
pub fn sealed(cohort: &Cohort, expect: Option<IdPrefix>) -> Audit {
    let mut findings = Findings::default();
    let (mut store, (evidence, seal)) =
        survey_while(cohort, &mut findings, || (Evidence::read(cohort), Seal::read(cohort)));
    let id = store.as_ref().and_then(|store| store.get(PROVENANCE)).map(|file| file.blob.sha256);
    if let Some((id, expected)) = id.zip(expect).filter(|(id, expected)| !expected.starts(*id)) {
        findings.problem(format!("{PROVENANCE} gives the cohort the id {id}, and not {expected}"));
    }
    let seal = seal.map_err(|error| findings.problem(error)).ok();
    if let (Some(seal), Some(store)) = (&seal, &mut store) {
        findings.added = store.set_aside(|path| is_bystander(path) && !seal.lists(path));
        seal.admit_omissions(cohort, store, &mut findings);
        seal.check_files(store, &mut findings);
        seal::check_signature(cohort, store, &mut findings);
    }
    let evidence = Evidence::vetted(evidence, &mut findings);
    let drills = match (store, evidence, seal) {
        (Some(store), Some(evidence), Some(mut seal)) => {
            seal.check_summary(cohort, &evidence, &mut findings);
            outside::check_packed_tools(cohort, &store, &evidence, &mut findings);
            examine(cohort, &store, &evidence, Some(&seal), &mut findings)
        }
        _ => None,
    };
    findings.into_audit(drills.unwrap_or_else(drills::not_run))
}

/// Hashes every file while the records are parsed, so that no CPU waits for the parser.
fn survey_while<T>(
    cohort: &Cohort,
    findings: &mut Findings,
    read: impl FnOnce() -> T,
) -> (Option<Store>, T) {
    thread::scope(|scope| {
        let store = scope.spawn(|| Store::survey(cohort, findings));
        let records = read();
        (store.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), records)
    })
}

/// Checks all that lies under the seal. Drills prove something only of a cohort that passes.
fn examine(
    cohort: &Cohort,
    store: &Store,
    evidence: &Evidence,
    seal: Option<&Seal>,
    findings: &mut Findings,
) -> Option<Vec<Drill>> {
    let results = &evidence.results;
    let mut contents = Contents::new(store, evidence.run.location);
    let followed = follow(cohort, store, evidence, &contents, seal, findings);
    // Warnings build on all the rest, and would only repeat what is wrong with it.
    let followed = followed.filter(|_| findings.is_empty()).map(|(courses, conducts)| {
        seal.iter().for_each(|seal| seal.check_software(&courses, findings));
        let expected = Expected::of(evidence, &courses, &conducts);
        let lines = expected.check(results, &results.warnings);
        let lines = findings.note(lines, || RESULTS.to_owned());
        findings.count("warnings", lines.unwrap_or(0));
        (courses, expected)
    });
    let manifest =
        findings.note(evidence.manifest.as_ref().map_err(Clone::clone), manifest::subject)?;
    let (courses, warnings) = followed.filter(|_| findings.is_empty())?;
    let subjects = Subjects { evidence, courses: &courses, manifest, warnings: &warnings };
    Some(drills::run(&subjects, &mut contents, findings))
}

/// From the receipts through the journal to the figures.
fn follow<'a>(
    cohort: &Cohort,
    store: &Store,
    evidence: &'a Evidence,
    contents: &Contents,
    seal: Option<&Seal>,
    findings: &mut Findings,
) -> Option<journal::Followed<'a>> {
    let mut claims = Claims::of_records(store, evidence, findings);
    files::check_receipts(evidence, contents, findings);
    findings.note(rerun::check_descent(evidence, store), || RUN.to_owned());
    findings.note(outside::check(evidence, &evidence.outside), || OUTSIDE.to_owned());
    relinked::check(evidence, contents, findings);
    if !schedule::check(evidence, findings) {
        return None;
    }
    let (courses, conducts) = journal::follow(cohort, evidence, contents, &mut claims, findings)?;
    claims.close(seal.is_some(), findings);
    if let Some(seal) = seal {
        seal.check_makers(&claims, findings);
    }
    summary::check(evidence, &courses, contents, findings);
    Some((courses, conducts))
}
