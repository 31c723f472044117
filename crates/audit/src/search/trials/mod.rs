//! The audit of the decisions of `tune` and `ablate`.
//!
//! Each probe's entry is held against its cohort, and the search's rule is then run again on the entries.
//! What a claim rests on is also checked by itself, so that a fault in the rule cannot vouch for it.

mod drills;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use oneknob_format::cohort::search::{STUDY, SearchDir};
use oneknob_format::cohort::{self, Cohort};
use oneknob_format::records::{
    Ablation, Aim, Audit, Choice, Digest, Entrant, Goal, Link, Measured, Outcome, Plan, Provenance,
    Results, SEARCH_RULES, Search, SourceSummary, Trial, TuneOutcome, Tuning, Value, Verdict,
};
use oneknob_study::manifest::{self, Problems};
use oneknob_study::plan;
use oneknob_study::search::trial::{Observed, Request, observe};
use oneknob_study::search::{Next, ablate, tune};

/// What a probe's own cohort says, once that has passed its audit.
#[derive(Clone)]
pub struct Seen {
    plan: Plan,
    results: Results,
    sources: Vec<SourceSummary>,
    /// The hash of each patch that a source took, by the name of its file.
    patches: BTreeMap<String, Digest>,
}

impl Seen {
    pub fn read(cohort: &Cohort) -> Result<Seen> {
        let provenance: Provenance = cohort.read(cohort::PROVENANCE)?;
        let patches = provenance.sources.iter().flat_map(|source| &source.pinned.patches);
        Ok(Seen {
            plan: cohort.read(cohort::PLAN)?,
            results: cohort.read(cohort::RESULTS)?,
            patches: patches.map(|it| (file_name(&it.path).to_owned(), it.sha256)).collect(),
            sources: provenance.sources,
        })
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    /// A probe's entry is not what its cohort says.
    Entry,
    /// The rule asks for other probes, or ends otherwise.
    Rule,
    /// A confirmation shares its seed, or takes more than its share of the error rate.
    Confirmation,
    /// A held-out case was seen too early.
    Holdout,
    Source,
    Claim,
    Patch,
}

#[derive(Clone)]
struct Evidence {
    search: Search,
    seen: Vec<Seen>,
}

type Faults = Vec<(Fault, String)>;

pub fn check(dir: &SearchDir, seen: Vec<Seen>, audit: &mut Audit) -> Result<()> {
    let evidence = Evidence { search: dir.search.clone(), seen };
    if let Search::Tune(tuning) = &dir.search
        && !is_of_study(tuning, &dir.own_file(STUDY)?)
    {
        audit
            .problems
            .push(format!("the options and cases of {} are not those of {STUDY}", dir.record()));
    }
    audit.problems.extend(evidence.faults().into_iter().map(|(_, message)| message));
    if audit.problems.is_empty() {
        audit.drills = drills::run(&evidence, &mut audit.problems);
    }
    Ok(())
}

fn is_of_study(tuning: &Tuning, text: &[u8]) -> bool {
    let request = plan::Request {
        stem: &tuning.name,
        overrides: &[],
        case_filters: &tuning.study.case_filters,
        drawn_seed: 0,
        allow_unpinned: true,
        stored_replicas: None,
    };
    let problems = &mut Problems::default();
    let Some(study) = manifest::parse(text, &[], problems) else { return false };
    plan::build(&study, &request, problems).is_some_and(|plan| {
        let (begun, own) = (tune::begin(&study, &plan, Default::default()), &tuning.study);
        (&begun.options, begun.written_arms) == (&tuning.options, tuning.written_arms)
            && begun.other_arms == tuning.other_arms
            && begun.has_rules_for_arms == tuning.has_rules_for_arms
            && (&begun.searched, &begun.held_out) == (&tuning.searched, &tuning.held_out)
            && (plan.analysis.confidence, plan.analysis.margin) == (own.confidence, own.margin)
    })
}

impl Evidence {
    fn probes(&self) -> impl Iterator<Item = (&Trial, &Seen)> + Clone {
        self.search.trials().iter().zip(&self.seen)
    }

    fn faults(&self) -> Faults {
        let mut faults = Faults::new();
        let mut demand = |holds: bool, fault, message: String| {
            faults.extend((!holds).then_some((fault, message)))
        };
        let mut tried = BTreeMap::from([(true, 0), (false, 0)]);
        for (trial, seen) in self.probes() {
            let path = &trial.path;
            let has_its_arms = self.has_its_arms(trial, seen);
            demand(
                has_its_arms,
                Fault::Entry,
                format!("{path} timed other arms than are recorded"),
            );
            demand(
                has_its_arms && self.has_its_figures(trial, seen),
                Fault::Entry,
                format!("the entry of {path} does not follow from its results"),
            );
            let mut all_sources = self.seen.iter().flat_map(|it| &it.sources);
            let has_changed =
                all_sources.any(|other| seen.sources.iter().any(|it| it.has_changed_to(other)));
            demand(
                !has_changed,
                Fault::Source,
                format!("a source of {path} has other files in another probe"),
            );
            if matches!(trial.purpose, Aim::Confirm | Aim::Holdout) && trial.failure.is_none() {
                let k = *tried
                    .entry(trial.purpose == Aim::Confirm)
                    .and_modify(|k| *k += 1)
                    .or_default();
                let allowed = (1.0 - self.search.study().confidence) / f64::from(k * (k + 1));
                let is_strict = 1.0 - seen.plan.analysis.confidence <= allowed + 1e-12;
                let is_fresh = self
                    .seen
                    .iter()
                    .filter(|it| it.plan.replay.seed == seen.plan.replay.seed)
                    .count()
                    == 1;
                demand(
                    is_strict,
                    Fault::Confirmation,
                    format!("{path} takes more than its share of the error rate"),
                );
                demand(
                    is_fresh,
                    Fault::Confirmation,
                    format!("{path} shares its seed with another probe"),
                );
            }
            if let Search::Tune(tuning) = &self.search {
                let due =
                    if trial.purpose == Aim::Holdout { &tuning.held_out } else { &tuning.searched };
                let is_due = seen.plan.cases.iter().map(|case| &case.id).eq(due);
                demand(is_due, Fault::Holdout, format!("{path} timed other cases than it may see"));
            }
        }
        if faults.iter().any(|it| it.0 == Fault::Entry) {
            return faults;
        }
        let (follows, is_confirmed, has_patches) = match &self.search {
            Search::Tune(it) => {
                (it.rules == SEARCH_RULES && ends_as(tune::next(it), it), is_tuned(it), true)
            }
            Search::Ablate(it) => (
                it.rules == SEARCH_RULES && ends_as(ablate::next(it), it),
                is_ablated(it),
                self.has_patches(it),
            ),
            Search::Bisect(_) => Default::default(),
        };
        let all = [
            (
                follows,
                Fault::Rule,
                "the probes and the conclusion do not follow from the search's rule",
            ),
            (is_confirmed, Fault::Claim, "no probe confirms what the search claims"),
            (has_patches, Fault::Patch, "a patch is not the one that was timed"),
        ];
        faults.extend(
            all.into_iter()
                .filter(|it| !it.0)
                .map(|(_, fault, message)| (fault, message.to_owned())),
        );
        faults
    }

    /// Whether each arm has the knobs of its choice, and the base that is recorded.
    fn has_its_arms(&self, trial: &Trial, Seen { plan, .. }: &Seen) -> bool {
        let is_planned = |(place, arm): (usize, &Entrant)| {
            let knobs = plan.knobs_of(&arm.name);
            let has_knobs = match &self.search {
                Search::Tune(tuning) => {
                    let turned = knobs
                        .into_iter()
                        .filter(|(knob, value)| plan.knobs.get(*knob) != Some(value));
                    let chosen = BTreeMap::from_iter(
                        tuning.changes(&arm.choice).map(|it| (&*it.knob, &it.to)),
                    );
                    chosen.len() == arm.choice.len() && turned.eq(chosen)
                }
                _ => match knobs.get(&*self.search.study().knob) {
                    Some(Value::String(path)) if arm.choice.is_empty() => path.is_empty(),
                    Some(Value::String(path)) => {
                        file_name(path) == Ablation::patch_name(&arm.choice)
                    }
                    _ => false,
                },
            };
            let against = arm.against.and_then(|at| trial.arms.get(at)).map(|it| &it.name);
            let is_placed = |at: usize| {
                plan.arms[at].against.as_ref() == against && (place == 0) == arm.against.is_none()
            };
            has_knobs && plan.arm_index(&arm.name).is_some_and(is_placed)
        };
        let names = BTreeSet::from_iter(trial.arms.iter().map(|arm| &arm.name));
        names.len() == plan.arms.len() && trial.arms.iter().enumerate().all(is_planned)
    }

    /// For a probe that has its arms.
    fn has_its_figures(&self, trial: &Trial, seen: &Seen) -> bool {
        let (study, Seen { plan, results, .. }) = (self.search.study(), seen);
        let (goal, options) = match &self.search {
            Search::Tune(tuning) => (tune::goal(plan, results), &tuning.options[..]),
            _ => {
                let earlier =
                    self.search.trials().iter().take_while(|it| it.path != trial.path).count();
                (
                    ablate::goal(study, &self.search.trials()[..earlier], trial.purpose, results),
                    &[][..],
                )
            }
        };
        let is_read = |arm: &Entrant| {
            let pair = arm.against.map(|at| [&arm.name, &trial.arms[at].name]);
            arm.link
                == trial
                    .goal
                    .as_ref()
                    .zip(pair)
                    .and_then(|(goal, pair)| link(results, goal, pair, study.margin))
        };
        let arms = trial.arms.iter().map(|arm| (arm.choice.clone(), arm.against)).collect();
        let names = trial.arms.iter().map(|arm| arm.name.clone()).collect();
        let Trial { path, cohort, elapsed_ns, .. } = trial.clone();
        let observed = Observed { plan, results, names, path, cohort, elapsed_ns };
        trial.arms.iter().all(is_read)
            && observe((trial.purpose, arms), observed, goal, (options, study.margin)) == *trial
    }

    /// The same parts are the same patch in every probe, and the kept ones are the file that the search gives.
    fn has_patches(&self, ablation: &Ablation) -> bool {
        let timed = BTreeSet::from_iter(self.seen.iter().flat_map(|seen| &seen.patches));
        let by_name = BTreeMap::from_iter(timed.iter().copied());
        let kept = by_name.get(&Ablation::patch_name(&ablation.kept())).copied();
        by_name.len() == timed.len()
            && ablation
                .kept_file()
                .is_none_or(|file| kept.is_some() && ablation.patches.get(file) == kept)
    }
}

fn ends_as<R: PartialEq>(next: Option<Next<Request, R>>, record: &R) -> bool {
    matches!(next, Some(Next::End(ended)) if ended == *record)
}

fn link(results: &Results, goal: &Goal, pair: [&String; 2], margin: f64) -> Option<Link> {
    if goal.case.is_none() {
        let row = results
            .overall
            .iter()
            .find(|it| it.metric == goal.metric && [&it.arm, &it.against] == pair)?;
        return Some(Link { estimate: row.estimate, interval: row.interval, verdict: row.verdict });
    }
    let row = results.comparisons.iter().find(|it| {
        (Some(&it.case), &it.benchmark, &it.metric)
            == (goal.case.as_ref(), &goal.benchmark, &goal.metric)
            && [&it.arm, &it.against] == pair
    })?;
    Some(Link {
        estimate: row.change(),
        interval: row.change_interval(),
        verdict: super::bisect::verdict(row, margin),
    })
}

/// Whether a probe with this aim compared these two, either way round, with this result.
fn shows(trials: &[Trial], aim: Aim, pair: [&Choice; 2], measured: &Measured) -> bool {
    let such = trials.iter().filter(|it| it.path == measured.probe && it.purpose == aim);
    such.flat_map(|trial| trial.arms.iter().map(move |arm| (trial, arm))).any(|(trial, arm)| {
        let Some((against, link)) = arm.against.zip(arm.link) else { return false };
        let other = &trial.arms[against].choice;
        pair == [&arm.choice, other] && link == measured.link
            || pair == [other, &arm.choice] && link.reversed() == measured.link
    })
}

/// A winner has beaten the baseline and itself less each knob, and one that is `found` the held-out cases too.
fn is_tuned(tuning: &Tuning) -> bool {
    let is_found = tuning.outcome == Some(TuneOutcome::Found);
    if tuning.winner.is_empty() {
        return !is_found;
    }
    let is_in =
        |at: &usize| tuning.winner.get(&tuning.options[*at].knob) == Some(&tuning.options[*at].to);
    let (winner, none) =
        (Choice::from_iter((0..tuning.options.len()).filter(is_in)), Choice::new());
    let beats = |aim, other: &Choice, measured: Option<&Measured>| {
        measured.is_some_and(|it| {
            it.link.verdict == Verdict::Better && shows(&tuning.probes, aim, [&winner, other], it)
        })
    };
    let has_won = |option: &usize| {
        let less = &winner - &Choice::from([*option]);
        let arms = tuning.probes.iter().flat_map(|it| &it.arms);
        beats(
            Aim::Confirm,
            &less,
            tuning.knobs.get(&tuning.options[*option].knob).and_then(Option::as_ref),
        ) || arms.filter(|arm| arm.choice == less && arm.unusable.is_some()).count() > 1
    };
    winner.len() == tuning.winner.len()
        && beats(Aim::Confirm, &none, tuning.confirmation.as_ref())
        && winner.iter().all(has_won)
        && (!is_found
            || tuning.held_out.is_empty()
            || beats(Aim::Holdout, &none, tuning.holdout.as_ref()))
}

/// The kept parts change what the whole does, in its direction, and the rest is equivalent to nothing.
fn is_ablated(ablation: &Ablation) -> bool {
    let (all, kept, none) = (ablation.all(), ablation.kept(), Choice::new());
    let link = |aim, pair, measured: &Option<Measured>| {
        measured.as_ref().filter(|it| shows(&ablation.probes, aim, pair, it)).map(|it| it.link)
    };
    let whole = link(Aim::Ends, [&all, &none], &ablation.whole);
    match ablation.outcome {
        Some(Outcome::NoChange) => whole.is_some_and(|it| it.is_no_change()),
        Some(Outcome::Found) => {
            let own = link(Aim::Confirm, [&kept, &none], &ablation.confirmation);
            let rest = link(Aim::Confirm, [&all, &kept], &ablation.rest);
            own.zip(whole)
                .is_some_and(|(own, whole)| own.is_change() && own.verdict == whole.verdict)
                && (kept == all || rest.is_some_and(|it| it.is_no_change()))
        }
        _ => true,
    }
}
