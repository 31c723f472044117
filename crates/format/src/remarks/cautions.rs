//! The cautions of visits and receipts as warnings: each said once, and few however many there are.

use std::collections::{BTreeMap, BTreeSet};

use super::warning;
use crate::cohort::{TASKS, VISITS};
use crate::records::{
    Caution, Plan, Receipt, Remark, Task, TaskId, Visit, Warning, WarningKind, Work,
};

/// Of one kind from one arm on one case. A caution with a figure in it differs in every visit.
const MOST_OF_AN_ARM: usize = 3;
/// Of one kind from all visits, or from all tasks.
const MOST_OF_A_KIND: usize = 20;
const MOST_ARMS_NAMED: usize = 4;
const MOST_CHARACTERS: usize = 1000;

/// The first cautions of one case, each with the position of its arm.
#[derive(Default)]
pub struct Cautions {
    kept: Vec<(usize, Caution)>,
    /// The kinds of which some were not kept.
    cut: BTreeSet<WarningKind>,
}

impl Cautions {
    pub fn note(&mut self, arm: usize, visit: &Visit) {
        for caution in &visit.cautions {
            let alike = || self.kept.iter().filter(|it| it.0 == arm && it.1.kind == caution.kind);
            if alike().any(|(_, kept)| kept == caution) {
                continue;
            }
            match alike().count() < caution.kind.most_kept(MOST_OF_AN_ARM) {
                true => self.kept.push((arm, caution.clone())),
                false => _ = self.cut.insert(caution.kind),
            }
        }
    }
}

/// `cases` are in the order of the plan's.
pub fn of_visits<'a>(plan: &Plan, cases: impl Iterator<Item = &'a Cautions>) -> Vec<Warning> {
    // The cases in which the same arms met a caution share its warning.
    let (mut met, mut cut) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
    for (case, cautions) in plan.cases.iter().zip(cases) {
        let mut arms: BTreeMap<&Caution, BTreeSet<usize>> = BTreeMap::new();
        cautions.kept.iter().for_each(|(arm, it)| _ = arms.entry(it).or_default().insert(*arm));
        arms.into_iter().for_each(|who| met.entry(who).or_default().push(&case.id));
        cut.extend(&cautions.cut);
    }
    let warnings = met.into_iter().map(|((caution, arms), cases)| {
        let named = arms.iter().take(MOST_ARMS_NAMED).map(|arm| plan.arms[*arm].name.clone());
        let remark = Remark::OfVisits {
            arms: named.collect(),
            all_arms: arms.len(),
            case: cases[0].to_owned(),
            among: cases.len(),
            caution: shortened(caution),
        };
        warning(caution.kind, Some(cases[0]), remark)
    });
    bounded(warnings, cut, VISITS)
}

pub fn of_tasks<'a>(plan: &Plan, receipt: impl Fn(&TaskId) -> Option<&'a Receipt>) -> Vec<Warning> {
    let (mut met, mut fans) = (BTreeMap::<_, Vec<&Task>>::new(), BTreeMap::<_, usize>::new());
    for task in &plan.tasks {
        let kind = match task.work {
            Work::Source(_) => "source",
            Work::Step(_) => "step",
            Work::Layout(_) => "relinking step",
        };
        let name = (kind, &task.name);
        *fans.entry(name).or_default() += 1;
        for caution in
            BTreeSet::from_iter(receipt(&task.id).into_iter().flat_map(|it| &it.cautions))
        {
            met.entry((caution, name)).or_default().push(task);
        }
    }
    let warnings = met.into_iter().map(|((caution, name), tasks)| {
        let remark = Remark::OfTasks {
            work: name.0.to_owned(),
            name: name.1.clone(),
            bindings: (tasks.len() < fans[&name]).then(|| tasks[0].bindings.clone()),
            among: tasks.len(),
            caution: shortened(caution),
        };
        warning(caution.kind, None, remark)
    });
    bounded(warnings, BTreeSet::new(), TASKS)
}

fn shortened(Caution { message, .. }: &Caution) -> String {
    let end = message.char_indices().nth(MOST_CHARACTERS);
    end.map_or(message.clone(), |(end, _)| format!("{}...", &message[..end]))
}

/// The first warnings of each kind, and for each kind that is `cut` short, where the others are.
fn bounded(
    warnings: impl Iterator<Item = Warning>,
    mut cut: BTreeSet<WarningKind>,
    journal: &str,
) -> Vec<Warning> {
    let mut counts: BTreeMap<WarningKind, usize> = BTreeMap::new();
    let mut kept = Vec::from_iter(warnings.filter(|warning| {
        let count = counts.entry(warning.kind).or_default();
        *count += 1;
        *count <= warning.kind.most_kept(MOST_OF_A_KIND)
    }));
    counts.retain(|kind, count| *count > kind.most_kept(MOST_OF_A_KIND));
    cut.extend(counts.into_keys());
    let more = |kind| warning(kind, None, Remark::MoreCautions { journal: journal.into(), kind });
    kept.extend(cut.into_iter().map(more));
    kept
}
