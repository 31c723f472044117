//! Holding what a visit made against the rules of its arm and case.

mod checks;
pub mod listing;
pub mod numeric;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::error::Error;
use oneknob_format::records::{
    Against, Blob, Check, Digest, Dtype, Finding, Found, Outputs, Rule, Setup, Stage, Target,
    Visit, VisitStatus, hash_stream,
};

use crate::exec::command_runner::{CommandRunner, Trouble};
use crate::exec::store::Store;
use crate::exec::study::Study;
use crate::exec::{Failed, Outcome};

/// The visits that a rule may look back on. Each is the judged visit itself where it is absent.
#[derive(Clone, Copy)]
pub struct Precedents<'a> {
    /// The baseline's verify visit.
    pub baseline: Option<&'a Visit>,
    /// This arm's verify visit.
    pub own: Option<&'a Visit>,
    /// The baseline's visit of this round.
    pub same_round: Option<&'a Visit>,
}

/// One of the two files of a check.
struct Side {
    /// For messages.
    label: String,
    /// The last part of the name that it was written under.
    name: String,
    blob: Blob,
    path: PathBuf,
    buffer: Option<(Dtype, Vec<u64>)>,
}

#[derive(Clone, Default)]
struct Ruling {
    found: Option<Found>,
    /// Why the rule does not hold, in words that follow the target's label.
    problem: Option<Error>,
    details: Error,
}

/// An arm, a rule and the hashes of both sides.
type Question = ((String, Option<u32>), usize, Digest, Option<Digest>);

/// Judges the visits of one case. The same bytes get the same ruling, so each is made once.
pub struct Verifier<'a> {
    study: &'a Study,
    /// For checkers, once there is one.
    runner: Option<CommandRunner>,
    rulings: HashMap<Question, Ruling>,
    frozen: HashMap<String, Option<Blob>>,
}

impl<'a> Verifier<'a> {
    pub fn new(study: &'a Study) -> Verifier<'a> {
        Verifier { study, runner: None, rulings: HashMap::new(), frozen: HashMap::new() }
    }

    /// Adds the findings to a visit that ran to its end, and stops at the first rule that fails it.
    pub fn check(
        &mut self,
        store: &mut Store,
        setup: &Setup,
        visit: &mut Visit,
        before: Precedents,
    ) -> Outcome {
        let mut findings = Vec::new();
        let outcome = self.apply_rules(store, setup, visit, before, &mut findings);
        visit.checks = findings;
        if let Some(runner) = &mut self.runner {
            visit.cautions.extend(runner.cautions(self.study, &[0]));
        }
        outcome
    }

    fn apply_rules(
        &mut self,
        store: &mut Store,
        setup: &Setup,
        visit: &Visit,
        before: Precedents,
        findings: &mut Vec<Finding>,
    ) -> Outcome {
        for (index, rule) in setup.rules.iter().enumerate() {
            let runs = match rule.target {
                Target::Output(_) => 1 + visit.other_outputs.len(),
                Target::Artifact(_) => usize::from(visit.stage == Stage::Verify),
            };
            for outputs in [&visit.outputs].into_iter().chain(&visit.other_outputs).take(runs) {
                if plainly_holds(rule, outputs, visit, before) {
                    continue;
                }
                let (target, against) = match self.sides(store, rule, outputs, visit, before) {
                    Ok(sides) => sides,
                    Err(trouble) => return Ok(Err(trouble.into())),
                };
                let (sha256, against_sha256) =
                    (target.blob.sha256, against.as_ref().map(|it| it.blob.sha256));
                let key = ((setup.arm.to_string(), visit.replica), index, sha256, against_sha256);
                let ruling = match self.rulings.get(&key) {
                    Some(ruling) => ruling.clone(),
                    None => self.rule(store, rule, &target, against.as_ref())?,
                };
                self.rulings.insert(key, ruling.clone());
                let finding = |found| Finding { rule: index as u32, sha256, against_sha256, found };
                findings.extend(ruling.found.map(finding));
                let Some(problem) = ruling.problem else { continue };
                let problem = problem.after(format!("{} ", target.label));
                if !rule.warn {
                    let trouble =
                        Trouble::new(VisitStatus::CheckFailed, problem.after("failed a check: "));
                    return Ok(Err(Failed { trouble, details: ruling.details }));
                }
                findings.push(finding(Found::Warning(
                    self.study.surroundings.impersonal(&problem.rendered()),
                )));
            }
        }
        Ok(Ok(()))
    }

    /// The target of a rule, and what it is held against if there is such a thing.
    fn sides(
        &mut self,
        store: &Store,
        rule: &Rule,
        outputs: &Outputs,
        visit: &Visit,
        before: Precedents,
    ) -> Result<(Side, Option<Side>), Trouble> {
        let missing = |what: String| {
            Trouble::new(VisitStatus::MissingOutput, format!("failed a check: {what}"))
        };
        let stored = |label: String, name: &str, outputs: &Outputs, of: &Visit| {
            let blob = *outputs.get(name).ok_or_else(|| format!("{label} does not exist"))?;
            let seen = of.native.as_ref().and_then(|native| native.buffers.get(name));
            let buffer = seen.and_then(|seen| Some((seen.dtype?, seen.shape.clone()?)));
            Ok(Side { label, name: last_part(name), blob, path: store.path(blob), buffer })
        };
        let target = match &rule.target {
            Target::Output(name) => stored(format!("its {name}"), name, outputs, visit),
            Target::Artifact(path) => self.frozen(path),
        };
        let target = target.map_err(missing)?;
        let against = match (&rule.against, precedent(rule, visit, before)) {
            (Against::File(path), _) => self.frozen(path),
            (_, Some((name, of))) => {
                let label = match of.arm == visit.arm {
                    true => format!("the {name} of its verify visit"),
                    false => format!("the {name} of arm {}", of.arm),
                };
                stored(label, name, &of.outputs, of)
            }
            (_, None) => Err("it has nothing to be compared with".to_owned()),
        };
        match against {
            Err(why)
                if !matches!(
                    rule.check,
                    Check::None | Check::Patterns { .. } | Check::Checker(_)
                ) =>
            {
                Err(missing(why))
            }
            against => Ok((target, against.ok())),
        }
    }

    /// A file under a source or a step.
    fn frozen(&mut self, path: &str) -> Result<Side, String> {
        let cohort = &self.study.cohort;
        let hash = || cohort.open_file(path).and_then(|file| hash_stream(file, |_| Ok(()))).ok();
        let blob = *self.frozen.entry(path.to_owned()).or_insert_with(hash);
        let blob =
            blob.ok_or_else(|| format!("{path} is not a file that its source or step keeps"))?;
        Ok(Side {
            label: path.to_owned(),
            name: last_part(path),
            blob,
            path: cohort.path(path),
            buffer: None,
        })
    }
}

fn last_part(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_owned()
}

/// The output and the visit that a rule's `against` names, if it names one.
fn precedent<'a>(
    rule: &'a Rule,
    visit: &'a Visit,
    before: Precedents<'a>,
) -> Option<(&'a str, &'a Visit)> {
    let (name, of) = match (&rule.against, &rule.target) {
        (Against::Baseline(name), _) => (name, before.baseline),
        (Against::SameRound(name), _) => (name, before.same_round),
        (Against::Own, Target::Output(name)) => (name, before.own),
        (Against::Own | Against::File(_), _) => return None,
    };
    Some((name, of.unwrap_or(visit)))
}

/// The usual case, which two hashes settle.
fn plainly_holds(rule: &Rule, outputs: &Outputs, visit: &Visit, before: Precedents) -> bool {
    let Target::Output(name) = &rule.target else { return false };
    let Some(output) = outputs.get(name) else { return false };
    let theirs = || precedent(rule, visit, before).and_then(|(name, of)| of.outputs.get(name));
    rule.check == Check::None || rule.check == Check::Bytes && theirs() == Some(output)
}
