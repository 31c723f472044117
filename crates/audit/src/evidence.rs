//! The records of a cohort, but for the journal, as read from disk.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use anyhow::Result;
use oneknob_format::cohort::{
    Cohort, MANIFEST, PARENT_PROVENANCE, PARENT_RESULTS, PLAN, RESULTS, RUN, SCHEDULE, TASKS, tree,
};
use oneknob_format::error::damaged;
use oneknob_format::records::{
    ArmRole, Comparison, Digest, Dropped, ExecutorKind, Fingerprint, Finished, Group, LedgerItem,
    Node, Order, Outside, OutsideFile, Plan, Provenance, RULES, Receipt, Results, RunInfo,
    Schedule, Square, TaskId, TaskStatus,
};

use super::findings::{Checked, Findings, demand, wrong};
use super::manifest::{self, Forgeries};

/// What the checks need of a rerun's copies of its parent's records.
pub struct Parent {
    pub overrides: Vec<String>,
    pub plan: Option<Digest>,
    pub results: Option<Digest>,
    pub comparisons: Vec<Comparison>,
}

impl Parent {
    fn read(cohort: &Cohort) -> Result<Parent> {
        let Provenance { overrides, artifacts, .. } = cohort.read(PARENT_PROVENANCE)?;
        let [plan, results] = [PLAN, RESULTS].map(|name| artifacts.get(name).map(|it| it.sha256));
        let comparisons = cohort.read::<Results>(PARENT_RESULTS)?.comparisons;
        Ok(Parent { overrides, plan, results, comparisons })
    }
}

/// The plan is known to be consistent: its setups line up with its arms, and names are unique.
pub struct Evidence {
    pub plan: Plan,
    /// Whether the plan follows from the manifest.
    pub manifest: Checked<Forgeries>,
    pub run: RunInfo,
    pub ledger: Ledger,
    pub schedule: Schedule,
    pub results: Results,
    /// The lines of `outside.jsonl`.
    pub outside: Vec<OutsideFile>,
    pub parent: Option<Parent>,
}

#[derive(Default)]
pub struct Ledger {
    /// By id, each with the tree hash that its list of files really has.
    pub tasks: BTreeMap<TaskId, (Box<Finished>, Digest)>,
    pub tools: Vec<Fingerprint>,
    pub nodes: Vec<Node>,
    pub dropped: Dropped,
    pub failures: Vec<String>,
    pub outside: Outside,
}

impl Evidence {
    pub fn read(cohort: &Cohort) -> Result<Evidence> {
        let plan = cohort.read(PLAN)?;
        let text = cohort.bytes(MANIFEST).map_err(|error| wrong!("{error}"));
        let manifest = check_plan(&plan).and(text).and_then(|text| manifest::check(&text, &plan));
        // The longest text next, while little else is held.
        let results = cohort.read(RESULTS);
        let run: RunInfo = cohort.read(RUN)?;
        Ok(Evidence {
            plan,
            manifest,
            outside: if run.rules.is_some() { cohort.outside_files()? } else { Vec::new() },
            parent: run.keeps_parent().then(|| Parent::read(cohort)).transpose()?,
            run,
            ledger: Ledger::read(cohort)?,
            schedule: cohort.read(SCHEDULE)?,
            results: results?,
        })
    }

    /// Passes on only what the other checks can index without fear.
    pub fn vetted(read: Result<Evidence>, findings: &mut Findings) -> Option<Evidence> {
        let evidence = read.map_err(|error| findings.problem(error)).ok()?;
        let rules = evidence.results.rules;
        if !(1..=RULES).contains(&rules) {
            findings.problem(format!(
                "{RESULTS}: this oneknob knows no rules {rules}; try a newer one"
            ));
            return None;
        }
        findings.note(check_plan(&evidence.plan), || PLAN.to_owned()).map(|()| evidence)
    }

    pub fn on_cluster(&self) -> bool {
        self.run.executor != ExecutorKind::Local
    }
}

impl Ledger {
    fn read(cohort: &Cohort) -> Result<Ledger> {
        let (mut ledger, mut outside) = (Ledger::default(), Vec::new());
        for item in cohort.ledger()? {
            match item? {
                LedgerItem::Task(task) => {
                    let (id, hash) = (task.receipt.id.clone(), tree::digest(&task.files));
                    if ledger.tasks.insert(id.clone(), (task, hash)).is_some() {
                        return Err(damaged!("{TASKS}: {id} has two receipts").into());
                    }
                }
                LedgerItem::Tool(tool) => ledger.tools.push(tool),
                LedgerItem::Node(node) => ledger.nodes.push(node),
                LedgerItem::Failure(message) => ledger.failures.push(message),
                LedgerItem::Dropped(dropped) => ledger.dropped = dropped,
                LedgerItem::Outside(part) => outside.push(*part),
            }
        }
        Ok(Ledger { outside: Outside::joined(outside), ..ledger })
    }

    pub fn receipt(&self, id: &TaskId) -> Option<&Receipt> {
        self.tasks.get(id).map(|(task, _)| &task.receipt)
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.tasks.values().map(|(task, _)| &task.receipt)
    }

    pub fn succeeded(&self, id: &TaskId) -> bool {
        self.receipt(id).is_some_and(|receipt| receipt.status == TaskStatus::Ok)
    }

    pub fn failed_tasks(&self) -> impl Iterator<Item = &Receipt> {
        self.receipts().filter(|receipt| receipt.status == TaskStatus::Failed)
    }

    /// Whether something happened that voids every comparison.
    pub fn is_void(&self) -> bool {
        !self.failures.is_empty()
    }
}

/// The position of each arm by name.
fn arm_positions(plan: &Plan) -> HashMap<&str, usize> {
    plan.arms.iter().enumerate().map(|(index, arm)| (arm.name.as_str(), index)).collect()
}

fn all_differ(mut names: impl Iterator<Item = impl Eq + Hash>) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| seen.insert(name))
}

fn check_plan(plan: &Plan) -> Checked {
    let arms = || plan.arms.iter().map(|arm| &arm.name);
    let baselines = plan.arms.iter().filter(|arm| arm.role == ArmRole::Baseline).count();
    demand!(
        baselines == 1 && plan.arms[0].role == ArmRole::Baseline,
        "the first arm, and no other, must be the baseline"
    );
    demand!(all_differ(arms()), "two arms have one name");
    demand!(all_differ(plan.cases.iter().map(|case| &case.id)), "two cases have one id");
    demand!(all_differ(plan.tasks.iter().map(|task| &task.id)), "two tasks have one id");
    for case in &plan.cases {
        let as_built = [&case.as_built].into_iter().filter(|setups| !setups.is_empty());
        let mut cells = [&case.setups].into_iter().chain(&case.replicas).chain(as_built);
        let lined_up = cells.all(|setups| setups.iter().map(|setup| &setup.arm).eq(arms()))
            && case.replicas.len() + 1 == plan.replay.replicas.unwrap_or(1) as usize;
        demand!(lined_up, "case {} does not have one setup for each arm", case.id);
    }
    let known = arm_positions(plan);
    if let Order::Listed(rounds) = &plan.replay.order {
        let is_whole = |round: &Vec<String>| {
            round.len() == known.len()
                && all_differ(round.iter())
                && round.iter().all(|arm| known.contains_key(arm.as_str()))
        };
        demand!(
            !rounds.is_empty() && rounds.iter().all(is_whole),
            "a listed order must name every arm once"
        );
    }
    let confidence = plan.analysis.confidence;
    demand!(confidence > 0.0 && confidence < 1.0, "the confidence {confidence} is impossible");
    check_pairs(plan, &known)
}

/// Each variant and control is held against its base; the baseline and each variant against each
/// reference.
fn check_pairs(plan: &Plan, known: &HashMap<&str, usize>) -> Checked {
    let references: Vec<_> =
        plan.arms.iter().filter(|arm| arm.role == ArmRole::Reference).collect();
    let mut listed: BTreeSet<_> =
        plan.pairs.iter().map(|pair| (&*pair.arm, &*pair.against, pair.role)).collect();
    demand!(listed.len() == plan.pairs.len(), "a pair is listed twice");
    for arm in &plan.arms {
        let name = arm.name.as_str();
        if matches!(arm.role, ArmRole::Variant | ArmRole::Control) {
            let base = arm.against.as_deref().filter(|base| known.contains_key(base));
            let paired = base.is_some_and(|base| listed.remove(&(name, base, arm.role)));
            demand!(paired, "arm {name} is not paired with its base");
        }
        if matches!(arm.role, ArmRole::Baseline | ArmRole::Variant) {
            for reference in &references {
                let paired = listed.remove(&(name, &reference.name, ArmRole::Reference));
                demand!(paired, "arm {name} is not paired with the reference {}", reference.name);
            }
        }
    }
    for (arm, against) in check_groups(plan)? {
        let is_own = plan.arms[known[arm]].against.as_deref() == Some(against);
        let paired = is_own || listed.remove(&(arm, against, ArmRole::Variant));
        demand!(paired, "arm {arm} is not paired with its neighbour {against}");
    }
    demand!(listed.is_empty(), "it lists a pair that its arms do not call for");
    Ok(())
}

/// Returns the edges of all squares, as arm and base.
fn check_groups(plan: &Plan) -> Checked<BTreeSet<(&str, &str)>> {
    let mut edges = BTreeSet::new();
    for Group { name, arms, squares, .. } in &plan.groups {
        let known = BTreeSet::from_iter(arms.iter().filter(|arm| plan.arm_index(arm).is_some()));
        demand!(known.len() == arms.len() && arms.len() > 1, "the arms of {name} are not planned");
        for Square { knobs: [one, other], arms: [neither, first, second, both] } in squares {
            for (arm, against, knob) in [
                (first, neither, one),
                (both, second, one),
                (second, neither, other),
                (both, first, other),
            ] {
                let is_new = edges.insert((arm.as_str(), against.as_str()));
                let fits = known.contains(arm) && known.contains(against);
                let turns = || turned(plan, arm, against) == [knob.clone()];
                demand!(
                    fits && (!is_new || turns()),
                    "{arm} against {against} does not turn {knob} alone"
                );
            }
        }
    }
    Ok(edges)
}

/// The knobs in which two arms differ.
fn turned(plan: &Plan, arm: &str, against: &str) -> Vec<String> {
    let (ours, theirs) = (plan.knobs_of(arm), plan.knobs_of(against));
    let differing = ours.iter().filter(|(knob, value)| theirs.get(*knob) != Some(value));
    differing.map(|(knob, _)| (*knob).to_owned()).collect()
}
