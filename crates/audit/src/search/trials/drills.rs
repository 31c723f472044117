//! Proof that the audit of `tune` and `ablate` can fail: each drill forges one decision in a copy.

use oneknob_format::records::{Aim, Digest, Drill, Outcome, Search, Trial, TuneOutcome, Verdict};

use super::{Evidence, Fault};
use crate::search::drilled;

/// `None` if the search has nothing to forge in this way.
type Forge = fn(&mut Evidence) -> Option<()>;

/// Each with the fault that the audit must find, and what a search must have for it to apply.
const DRILLS: [(&str, Forge, Fault, &str); 11] = [
    ("reversed decision", reversed_decision, Fault::Entry, "a probe with results"),
    ("relabelled arm", relabelled_arm, Fault::Entry, "a probe"),
    ("dropped probe", dropped_probe, Fault::Rule, "a probe, and time to spare"),
    ("wrong outcome", wrong_outcome, Fault::Rule, "an outcome"),
    ("wrong estimate", wrong_estimate, Fault::Claim, "a confirmed ratio"),
    ("unconfirmed choice", unconfirmed_choice, Fault::Claim, "a confirmed choice"),
    ("reused layouts", reused_layouts, Fault::Confirmation, "a confirmation"),
    ("lax confirmation", lax_confirmation, Fault::Confirmation, "a confirmation"),
    ("holdout seen early", holdout_seen_early, Fault::Holdout, "held-out cases"),
    ("edited source", edited_source, Fault::Source, "a source, and two probes"),
    ("swapped patch", swapped_patch, Fault::Patch, "a patch of the kept parts"),
];

pub(super) fn run(evidence: &Evidence, problems: &mut Vec<String>) -> Vec<Drill> {
    let drill = |(name, forge, fault, needs): (&str, Forge, Fault, &str)| {
        let mut copy = evidence.clone();
        let found = forge(&mut copy)
            .map(|()| copy.faults().into_iter().find(|it| it.0 == fault).map(|it| it.1));
        drilled(name, needs, found, problems)
    };
    DRILLS.map(drill).into()
}

fn trials(search: &mut Search) -> Option<&mut Vec<Trial>> {
    match search {
        Search::Tune(it) => Some(&mut it.probes),
        Search::Ablate(it) => Some(&mut it.probes),
        Search::Bisect(_) => None,
    }
}

fn reversed_decision(Evidence { search, .. }: &mut Evidence) -> Option<()> {
    let link = trials(search)?
        .iter_mut()
        .flat_map(|it| &mut it.arms)
        .filter_map(|it| it.link.as_mut())
        .last()?;
    link.verdict = if link.is_change() { Verdict::Equivalent } else { Verdict::Better };
    Some(())
}

fn relabelled_arm(Evidence { search, .. }: &mut Evidence) -> Option<()> {
    let arm = trials(search)?.first_mut()?.arms.last_mut()?;
    arm.choice.pop_first().map(drop)
}

fn dropped_probe(Evidence { search, seen }: &mut Evidence) -> Option<()> {
    if matches!(search, Search::Tune(tuning) if tuning.is_out_of_budget) {
        return None;
    }
    trials(search)?.pop()?;
    seen.pop().map(drop)
}

fn wrong_outcome(Evidence { search, .. }: &mut Evidence) -> Option<()> {
    match search {
        Search::Tune(it) if it.outcome? == TuneOutcome::NoGain => {
            it.outcome = Some(TuneOutcome::Undecided)
        }
        Search::Tune(it) => it.outcome = Some(TuneOutcome::NoGain),
        Search::Ablate(it) if it.outcome? == Outcome::NoChange => {
            it.outcome = Some(Outcome::Undecided)
        }
        Search::Ablate(it) => it.outcome = Some(Outcome::NoChange),
        Search::Bisect(_) => return None,
    }
    Some(())
}

fn wrong_estimate(Evidence { search, .. }: &mut Evidence) -> Option<()> {
    let confirmation = match search {
        Search::Tune(it) => &mut it.confirmation,
        Search::Ablate(it) if it.outcome == Some(Outcome::Found) => &mut it.confirmation,
        _ => return None,
    };
    *confirmation.as_mut()?.link.estimate.as_mut()? *= 0.999;
    Some(())
}

fn unconfirmed_choice(Evidence { search, .. }: &mut Evidence) -> Option<()> {
    match search {
        Search::Tune(it) if it.outcome == Some(TuneOutcome::Found) => {
            it.winner.pop_first().map(drop)
        }
        Search::Ablate(it) if it.outcome == Some(Outcome::Found) => {
            it.parts.first_mut().map(|it| it.kept ^= true)
        }
        _ => None,
    }
}

fn confirmation(search: &Search) -> Option<usize> {
    search.trials().iter().position(|it| it.purpose == Aim::Confirm && it.failure.is_none())
}

fn reused_layouts(Evidence { search, seen }: &mut Evidence) -> Option<()> {
    let seed = seen.first()?.plan.replay.seed;
    seen.get_mut(confirmation(search)?)?.plan.replay.seed = seed;
    Some(())
}

fn lax_confirmation(Evidence { search, seen }: &mut Evidence) -> Option<()> {
    seen.get_mut(confirmation(search)?)?.plan.analysis.confidence = search.study().confidence;
    Some(())
}

fn holdout_seen_early(Evidence { search, seen }: &mut Evidence) -> Option<()> {
    let Search::Tune(tuning) = search else { return None };
    let cases = &mut seen.first_mut()?.plan.cases;
    let mut held_out = cases.first()?.clone();
    held_out.id = tuning.held_out.first()?.clone();
    cases.push(held_out);
    Some(())
}

fn swapped_patch(Evidence { search, .. }: &mut Evidence) -> Option<()> {
    let Search::Ablate(ablation) = search else { return None };
    ablation.patches.insert(ablation.kept_file()?.to_owned(), Digest::of("")).map(drop)
}

fn edited_source(Evidence { seen, .. }: &mut Evidence) -> Option<()> {
    let mut edited = seen.first()?.sources.first()?.clone();
    edited.pinned.origin_sha256 = Some(Digest::of("edited"));
    seen.get_mut(1)?.sources.push(edited);
    Some(())
}
