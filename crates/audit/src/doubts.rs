//! What downgrades a qualified run, and is a warning in any other.

use oneknob_format::records::Excess;
use oneknob_format::records::{
    ArmRole, HOST_SLACK_NS, HostLimits, HostUse, Qualification, Verdict, Warning,
};
use oneknob_format::remarks;

use super::case_visits::CaseVisits;
use super::evidence::Evidence;

/// `ended` are the cases that have results.
pub fn find(evidence: &Evidence, courses: &[CaseVisits], ended: &[&CaseVisits]) -> Vec<Warning> {
    let Evidence { plan, ledger, results, .. } = evidence;
    let mut doubts = Vec::new();
    for row in &results.comparisons {
        let is_control = |arm: usize| plan.arms[arm].role == ArmRole::Control;
        let differs = matches!(row.verdict, Verdict::Better | Verdict::Worse);
        if differs && plan.arm_index(&row.arm).is_some_and(is_control) {
            doubts.push(remarks::control_differs(row));
        }
    }
    for task in &plan.tasks {
        let pinned = ledger.receipt(&task.id).and_then(|receipt| receipt.source.as_ref());
        let links = pinned.map(|it| &it.unpinned_links).filter(|links| !links.is_empty());
        doubts.extend(links.map(|links| remarks::unpinned_links(&task.name, links)));
    }
    if plan.qualification == Qualification::Qualified {
        let mut outside = plan.commands().filter(|it| it.runs_outside()).flat_map(|it| &it.cwd);
        doubts.extend(outside.next().map(remarks::unpinned_directory));
        doubts.extend(remarks::outside_data(&evidence.outside));
        let unwatched = ended.iter().filter(|course| course.host.cpu_ns == 0);
        doubts.extend(unwatched.map(|course| remarks::unwatched(&course.case.id)));
    }
    doubts.extend(LIMITS.iter().filter_map(|limit| disturbance(*limit, &plan.host, courses)));
    doubts
}

/// How far the host went, if that is past the limit.
type Limit = fn(&HostLimits, &HostUse) -> Option<(f64, Excess)>;

const LIMITS: [Limit; 5] = [
    |limits, used| {
        let size = share(used.other_cpu_ns as f64, limits.max_other_cpu, used)?;
        Some((size, Excess::OtherCpu(size, limits.max_other_cpu)))
    },
    |limits, used| {
        let size = share(used.steal_ns as f64, limits.max_steal, used)?;
        Some((size, Excess::Steal(size, limits.max_steal)))
    },
    |limits, used| {
        let (pages, limit) = (used.swap_pages, limits.max_swap_pages);
        (pages > limit).then_some((pages as f64, Excess::Swap(pages, limit)))
    },
    |limits, used| {
        let (times, limit) = (used.throttle_events, limits.max_throttle_events);
        (times > limit).then_some((times as f64, Excess::Throttled(times, limit)))
    },
    |limits, used| (used.on_battery && !limits.allow_battery).then_some((0.0, Excess::Battery)),
];

/// As a percentage.
fn share(ns: f64, limit: f64, used: &HostUse) -> Option<f64> {
    let all = used.cpu_ns as f64;
    (ns > limit * all + HOST_SLACK_NS).then_some(100.0 * ns / all)
}

/// Names the last of the cases that went furthest, or none if only the whole run went past.
fn disturbance(limit: Limit, limits: &HostLimits, courses: &[CaseVisits]) -> Option<Warning> {
    let (mut whole, mut worst, mut over) = (HostUse::default(), None, 0);
    for course in courses {
        whole.add(&course.host);
        let Some((size, excess)) = limit(limits, &course.host) else { continue };
        over += 1;
        if worst.is_none_or(|(most, _, _)| size >= most) {
            worst = Some((size, excess, &*course.case.id));
        }
    }
    let (excess, case) = match worst {
        Some((_, excess, case)) => (excess, Some(case)),
        None => (limit(limits, &whole)?.1, None),
    };
    Some(remarks::disturbed(excess, case, over, courses.len()))
}
