//! A rerun against the copies that it keeps of its parent's provenance and results.
//!
//! The parent's id is the hash of the first copy, which lists the hash of the second. So neither can
//! be altered while the rerun still names the same parent.

use std::collections::{BTreeMap, HashSet};

use oneknob_format::cohort::{PARENT_PROVENANCE, PARENT_RESULTS, PLAN};
use oneknob_format::records::{
    Agreement, Better, Comparison, Deviation, Replication, Verdict, portable_keys,
};

use super::evidence::Evidence;
use super::findings::{Checked, demand, same_count, wrong};
use super::store::Store;

/// The copies are the parent's, and the plan differs from its plan only as the deviations say.
pub fn check_descent(Evidence { plan, run, parent, .. }: &Evidence, store: &Store) -> Checked {
    let Some(parent) = parent else {
        let is_plain = run.deviations.is_empty() && run.replaced_tools.is_empty();
        demand!(is_plain, "it has deviations, and is no rerun");
        return Ok(());
    };
    for (copy, due) in [(PARENT_PROVENANCE, run.parent), (PARENT_RESULTS, parent.results)] {
        let found = store.get(copy).map(|file| file.blob.sha256);
        demand!(found == due, "{copy} is not that of the cohort which it reruns");
    }
    let (mut overrides, mut filters) = (parent.overrides.clone(), Vec::new());
    for deviation in &run.deviations {
        match deviation {
            Deviation::Set(setting) => overrides.push(setting.clone()),
            Deviation::Case(filter) => filters.push(filter.clone()),
            Deviation::Tool { name, path } => {
                demand!(run.replaced_tools.get(name) == Some(path), "{name} was not replaced so")
            }
        }
    }
    let follows = match overrides.len() > parent.overrides.len() || !filters.is_empty() {
        true => plan.overrides == overrides && (filters.is_empty() || plan.case_filters == filters),
        false => parent.plan == Some(run.plan_sha256),
    };
    demand!(follows, "{PLAN} differs from the parent's in more than the deviations");
    Ok(())
}

pub fn check_replication(evidence: &Evidence, stated: Option<&[Replication]>) -> Checked {
    let Evidence { plan, results, parent, .. } = evidence;
    let (parent, stated) = match (parent, stated) {
        (Some(parent), Some(stated)) => (parent, stated),
        (None, None) => return Ok(()),
        _ => {
            return Err(
                wrong!(Replication => "every rerun has `replication`, and nothing else has"),
            );
        }
    };
    let keyed = [&parent.comparisons, &results.comparisons].map(|rows| portable_keys(rows));
    let [theirs, ours] = keyed.each_ref().map(|rows| BTreeMap::from_iter(rows.iter().copied()));
    let cases: HashSet<&str> = plan.cases.iter().map(|case| &*case.id).collect();
    let lost =
        keyed[0].iter().filter(|(key, row)| cases.contains(&*row.case) && !ours.contains_key(key));
    let due = Vec::from_iter(keyed[1].iter().chain(lost).copied());
    same_count("rows of `replication`", stated.len(), due.len())?;
    for (stated, (key, named)) in stated.iter().zip(due) {
        let both = [&theirs, &ours].map(|rows| rows.get(&key).copied());
        let judged = both[0].zip(both[1]).and_then(|(a, b)| outcome(a, b, plan.analysis.margin));
        let outcome = judged.unwrap_or(Agreement::Undecided);
        demand!(
            *stated == Replication::of(named, both, outcome),
            Replication => "`replication` of {} against {} in case {} should have the figures of the \
                            two cohorts, and be {outcome}", named.arm, named.against, named.case
        );
    }
    Ok(())
}

/// `None` where it is undecided.
fn outcome(before: &Comparison, after: &Comparison, margin: f64) -> Option<Agreement> {
    let rises = |row: &Comparison| {
        let is_proven = matches!(row.verdict, Verdict::Better | Verdict::Worse);
        is_proven.then_some((row.verdict == Verdict::Worse) == (row.better == Better::Lower))
    };
    if rises(before).zip(rises(after)).is_some_and(|(before, after)| before != after) {
        return Some(Agreement::Reversed);
    }
    if [before.verdict, after.verdict].contains(&Verdict::Untouched) {
        let is_level =
            |row: &Comparison| matches!(row.verdict, Verdict::Untouched | Verdict::Equivalent);
        let is_same = is_level(before) && is_level(after);
        let (vanished, appeared) = (
            rises(before).and(Some(Agreement::Vanished)),
            rises(after).and(Some(Agreement::Appeared)),
        );
        return vanished.or(appeared).or(is_same.then_some(Agreement::Replicated));
    }
    // Each as its lower end, its centre and its upper end.
    let ratio = |row: &Comparison| {
        let [low, high] = row.change_interval()?;
        Some([low, row.change()?, high].map(libm::log))
    };
    let difference = |row: &Comparison| match row.difference_interval {
        Some([low, high]) => Some([low, low.midpoint(high), high]),
        None => row.difference.filter(|_| row.exact).map(|exact| [exact; 3]),
    };
    let (old, new, slack) = match ratio(before).zip(ratio(after)) {
        Some((old, new)) => (old, new, libm::log1p(margin)),
        None if before.unit != after.unit => return None,
        None => (difference(before)?, difference(after)?, margin * difference(before)?[1].abs()),
    };
    let has_risen = new[1] > old[1];
    let (under, over) = if has_risen { (old, new) } else { (new, old) };
    let proven = over[1] - under[1] - libm::hypot(over[1] - over[0], under[2] - under[1]);
    let resized =
        |rises: bool| if rises == has_risen { Agreement::Larger } else { Agreement::Smaller };
    match ([before.verdict, after.verdict], rises(before), rises(after)) {
        ([Verdict::Equivalent, Verdict::Equivalent], ..) => {
            (proven <= slack).then_some(Agreement::Replicated)
        }
        ([_, Verdict::Equivalent], Some(_), _) => (proven > 0.0).then_some(Agreement::Vanished),
        ([Verdict::Equivalent, _], _, Some(_)) => (proven > 0.0).then_some(Agreement::Appeared),
        (_, Some(rises), _) | (_, _, Some(rises)) if proven > slack => Some(resized(rises)),
        (_, Some(_), Some(_)) => Some(Agreement::Replicated),
        _ => None,
    }
}
