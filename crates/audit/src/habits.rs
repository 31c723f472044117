//! What keeps a gate from passing whatever the times: a variant whose output is not its base's, or
//! that fails at the head of a pipe where its base does not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oneknob_format::records::{
    ArmRole, Blob, Case, Caution, Found, Setup, Task, TaskId, Visit, Warning,
};
use oneknob_format::remarks;

use super::evidence::Evidence;

const LINES: usize = u32::BITS as usize;

/// The passed visits of one arm on one case.
#[derive(Default)]
pub struct Habit {
    visits: usize,
    /// For each rule that ever warned, in how many visits each line differed.
    unlike: BTreeMap<usize, [usize; LINES]>,
    latest: BTreeMap<String, Blob>,
    /// By output, how often it was another than before.
    changes: BTreeMap<String, usize>,
    ever_empty: BTreeSet<String>,
    failures: Failures,
}

/// Heads of pipes that failed in one go: each exit code, with 1 for its first time, 2 for its second.
type Failures = BTreeSet<(i32, usize)>;

fn failures<'a>(cautions: impl Iterator<Item = &'a Caution>) -> Failures {
    let mut found = Failures::new();
    for code in cautions.filter_map(|caution| caution.exit_code) {
        let last = found.range((code, 0)..=(code, usize::MAX)).next_back();
        found.insert((code, last.map_or(1, |(_, time)| time + 1)));
    }
    found
}

impl Habit {
    pub fn take(&mut self, visit: &Visit) {
        self.visits += 1;
        let mut places = BTreeSet::new();
        for finding in &visit.checks {
            let rule = finding.rule as usize;
            if let Found::UnlikeLines(bits) = finding.found {
                places.extend((0..LINES).filter(|at| bits >> at & 1 == 1).map(|at| (rule, at)));
            } else if let Found::Warning(_) = finding.found {
                self.unlike.entry(rule).or_default();
            }
        }
        places.into_iter().for_each(|(rule, at)| self.unlike.entry(rule).or_default()[at] += 1);
        for (name, blob) in visit.outputs.iter() {
            if self.latest.insert(name.to_owned(), *blob).is_some_and(|before| before != *blob) {
                *self.changes.entry(name.to_owned()).or_default() += 1;
            }
            self.ever_empty.extend((blob.bytes == 0).then(|| name.to_owned()));
        }
        self.failures.extend(failures(visit.cautions.iter()));
    }
}

pub fn warnings(
    evidence: &Evidence,
    tasks: &HashMap<&TaskId, &Task>,
    case: &Case,
    habits: &BTreeMap<usize, Habit>,
) -> Vec<Warning> {
    let (plan, mut found) = (&evidence.plan, Vec::new());
    for pair in plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant) {
        let [Some(ours), Some(theirs)] = [&pair.arm, &pair.against].map(|name| {
            let arm = plan.arm_index(name)?;
            Some((&case.setups[arm], habits.get(&arm)?))
        }) else {
            continue;
        };
        if let Some(output) = changed_output(ours, theirs).filter(|_| plan.analysis.same_output) {
            found.push(remarks::changed_output(&case.id, pair, output));
        }
        let [own, usual] = [ours.0, theirs.0].map(|setup| of_steps(evidence, tasks, setup));
        let mut new = ours.1.failures.difference(&theirs.1.failures).chain(own.difference(&usual));
        found.extend(new.next().map(|(code, _)| remarks::failed_pipe(&case.id, pair, *code)));
    }
    found
}

/// In the steps that a setup needs, and in those that they need.
fn of_steps(evidence: &Evidence, tasks: &HashMap<&TaskId, &Task>, setup: &Setup) -> Failures {
    let (mut all, mut newest) = (BTreeSet::new(), BTreeSet::from_iter(&setup.needs));
    while !newest.is_empty() {
        all.extend(newest.iter().copied());
        let needs = newest.iter().filter_map(|id| tasks.get(id)).flat_map(|task| &task.needs);
        newest = needs.filter(|id| !all.contains(id)).collect();
    }
    failures(all.iter().filter_map(|id| evidence.ledger.receipt(id)).flat_map(|it| &it.cautions))
}

fn changed_output<'a>(
    (setup, own): (&'a Setup, &Habit),
    (base_setup, base): (&Setup, &Habit),
) -> Option<&'a str> {
    for (index, rule) in setup.rules.iter().enumerate() {
        let Some((lines, name)) = own.unlike.get(&index).zip(rule.output()) else { continue };
        let twin = base_setup.rules.iter().position(|other| other.is_twin_of(rule));
        let Some((twin, usual)) = twin.and_then(|twin| Some((twin, base.unlike.get(&twin)?)))
        else {
            return Some(name);
        };
        let theirs = base_setup.rules[twin].output().unwrap_or(name);
        let base_changes = base.changes.get(theirs).copied().unwrap_or(0);
        if lines.iter().zip(usual).any(|(ours, usual)| (*ours, *usual) == (own.visits, 0))
            || own.ever_empty.contains(name) && !base.ever_empty.contains(theirs)
            || !own.changes.contains_key(name) && base_changes > base.visits / 2
        {
            return Some(name);
        }
    }
    None
}
