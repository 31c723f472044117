//! Proof that the audit of a search can fail: each drill forges one decision in a copy of the record.

use oneknob_format::records::{Bisection, Drill, Link, Outcome, Purpose, Verdict};

use super::Seen;
use super::decisions::{self, Fault};
use crate::search::drilled;

struct Forged {
    search: Bisection,
    seen: Vec<Seen>,
}

/// `None` if the search has nothing to forge in this way.
type Forge = fn(&mut Forged) -> Option<()>;

/// Each with the fault that the audit must find, and what a search must have for it to apply.
const DRILLS: [(&str, Forge, Fault, &str); 8] = [
    ("reversed decision", reversed_decision, Fault::Entry, "a probe with results"),
    ("dropped probe", dropped_probe, Fault::Path, "ends that differ"),
    ("wrong culprit", wrong_culprit, Fault::Culprit, "a culprit"),
    ("wrong estimate", wrong_estimate, Fault::Culprit, "a culprit with a ratio"),
    ("reused layouts", reused_layouts, Fault::Confirmation, "a confirmation"),
    ("lax confirmation", lax_confirmation, Fault::Confirmation, "a confirmation"),
    ("lost candidate", lost_candidate, Fault::Candidates, "candidates"),
    ("wrong outcome", wrong_outcome, Fault::Outcome, "an outcome"),
];

pub fn run(search: &Bisection, seen: &[Seen], problems: &mut Vec<String>) -> Vec<Drill> {
    let drill = |(name, forge, fault, needs): (&str, Forge, Fault, &str)| {
        let mut copy = Forged { search: search.clone(), seen: seen.to_vec() };
        let found = forge(&mut copy).map(|()| {
            decisions::check(&copy.search, &copy.seen).into_iter().find(|it| it.0 == fault)
        });
        drilled(name, needs, found.map(|it| it.map(|it| it.1)), problems)
    };
    DRILLS.map(drill).into()
}

fn reversed_decision(Forged { search, .. }: &mut Forged) -> Option<()> {
    let link = search.probes.iter_mut().flat_map(|probe| &mut probe.links).last()?;
    link.verdict = if link.is_change() { Verdict::Equivalent } else { Verdict::Worse };
    Some(())
}

/// Takes out the probe that showed the ends to differ, on which the next one stands.
fn dropped_probe(Forged { search, seen }: &mut Forged) -> Option<()> {
    let index = search.probes.iter().position(|probe| probe.links.iter().any(Link::is_change))?;
    search.probes.remove(index);
    seen.remove(index);
    Some(())
}

fn wrong_culprit(Forged { search, .. }: &mut Forged) -> Option<()> {
    let culprit = search.culprits.first_mut()?;
    culprit.commit = culprit.parent.clone();
    Some(())
}

fn wrong_estimate(Forged { search, .. }: &mut Forged) -> Option<()> {
    *search.culprits.first_mut()?.estimate.as_mut()? *= 1.001;
    Some(())
}

fn confirmation(search: &Bisection) -> Option<usize> {
    search.probes.iter().position(|probe| probe.purpose == Purpose::Confirm)
}

fn reused_layouts(Forged { search, seen }: &mut Forged) -> Option<()> {
    let seed = seen.first()?.seed;
    seen.get_mut(confirmation(search)?)?.seed = seed;
    Some(())
}

fn lax_confirmation(Forged { search, seen }: &mut Forged) -> Option<()> {
    seen.get_mut(confirmation(search)?)?.confidence = search.study.confidence;
    Some(())
}

fn lost_candidate(Forged { search, .. }: &mut Forged) -> Option<()> {
    let stretch = search.stretches.first_mut()?;
    stretch.after = stretch.commits.first()?.clone();
    stretch.commits.remove(0);
    Some(())
}

fn wrong_outcome(Forged { search, .. }: &mut Forged) -> Option<()> {
    let is_unchanged = search.outcome? == Outcome::NoChange;
    search.outcome = Some(if is_unchanged { Outcome::Undecided } else { Outcome::NoChange });
    Some(())
}
