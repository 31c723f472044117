//! The commits that a study compared, and the arms that had each.

use std::collections::{BTreeSet, HashMap};

use oneknob_format::records::{Origin, Plan, TaskId};
use oneknob_format::sealed::Sealed;

use super::origins;
use super::words::{self, some_of};

const MOST: usize = 20;

/// One line for each commit or work tree of each git source, in the order of the arms.
pub fn lines(sealed: &Sealed) -> Vec<String> {
    let sources = sealed.provenance.sources.iter();
    let sources: Vec<_> = sources.filter(|it| matches!(it.origin, Origin::Git { .. })).collect();
    if sources.is_empty() {
        return Vec::new();
    }
    let users = users(&sealed.plan);
    // Arms that differ in a patch have one commit.
    let mut states: Vec<(&str, String, BTreeSet<usize>)> = Vec::new();
    for source in &sources {
        let (name, state) = (source.name.as_str(), words::revision(source));
        let arms = users.get(&source.task).into_iter().flatten().copied();
        match states.iter_mut().find(|known| known.0 == name && known.1 == state) {
            Some((.., known)) => known.extend(arms),
            None => states.push((name, state, arms.collect())),
        }
    }
    let is_common = |arms: &BTreeSet<usize>| [0, sealed.plan.arms.len()].contains(&arms.len());
    states.sort_by_key(|(.., arms)| (is_common(arms), arms.first().copied()));
    // A source that every arm shares, and that is one arm's commit anyway, has nothing to add.
    let own =
        BTreeSet::from_iter(states.iter().filter(|it| !is_common(&it.2)).map(|it| it.1.clone()));
    states.retain(|(_, state, arms)| !is_common(arms) || !own.contains(state));
    let has_several = states.iter().any(|state| state.0 != states[0].0);
    let line = |(name, state, arms): &(&str, String, BTreeSet<usize>)| {
        let names: Vec<&str> = arms.iter().map(|arm| &*sealed.plan.arms[*arm].name).collect();
        match (is_common(arms), has_several) {
            (true, _) => format!("source {name}: {state}"),
            (false, true) => format!("{}, source {name}: {state}", some_of(&names, 4)),
            (false, false) => format!("{}: {state}", some_of(&names, 4)),
        }
    };
    let more = states.len().saturating_sub(MOST);
    let rest = (more > 0).then(|| format!("and {more} more, which provenance.json lists"));
    states.iter().take(MOST).map(line).chain(rest).collect()
}

/// The arms that need each task, directly or through others.
pub fn users(plan: &Plan) -> HashMap<&TaskId, BTreeSet<usize>> {
    let needs: HashMap<&TaskId, _> =
        plan.tasks.iter().map(|task| (&task.id, &task.needs)).collect();
    let mut users: HashMap<&TaskId, BTreeSet<usize>> = HashMap::new();
    for case in &plan.cases {
        for (arm, setup) in case.setups.iter().enumerate().take(plan.arms.len()) {
            let mut ahead: Vec<&TaskId> = origins::needs(setup).collect();
            while let Some(id) = ahead.pop() {
                if users.entry(id).or_default().insert(arm) {
                    ahead.extend(needs.get(id).copied().into_iter().flatten());
                }
            }
        }
    }
    users
}
